"""The quick constructors give the ops that xDSL's own do."""

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import f32, i1
from xdsl.ir import Block, Region

from xtir.dialects.core.nodes import append_new, members_of, new_op, walk


def built(create, append):
    block, inner = Block(arg_types=[f32, i1]), Block()
    number, condition = block.args
    append(inner, total := create(arith.AddfOp, [number, number], [f32], []))
    append(inner, create(scf.YieldOp, [], [], []))
    append(block, create(arith.MulfOp, [number, number], [f32], []))
    append(block, create(scf.IfOp, [condition], [], [Region(inner), Region()]))
    assert total.parent_op() is block.last_op
    return block


def test_ops_are_as_xdsl_makes_them():
    ours = built(
        lambda kind, operands, types, regions: new_op(kind, operands, types, {}, regions), append_new
    )
    theirs = built(
        lambda kind, operands, types, regions: kind.create(
            operands=operands, result_types=types, regions=regions
        ),
        Block.add_op,
    )
    assert ours.is_structurally_equivalent(theirs)
    assert walk(ours) == list(ours.walk()) and list(reversed(ours.ops)) == list(ours.ops)[::-1]
    for own, other in zip(walk(ours), walk(theirs)):
        own.verify()
        assert all(hasattr(own, field) for field in vars(other))
    assert [(use.operation.name, use.index) for use in ours.args[0].uses] == [
        (use.operation.name, use.index) for use in theirs.args[0].uses
    ]
    ours.erase_op(ours.first_op)
    assert ours.args[0].uses.get_length() == 2


def test_members_are_instances():
    kinds = (scf.IfOp | scf.ForOp, arith.FloatingPointLikeBinaryOperation)
    for op in walk(built(lambda kind, *parts: new_op(kind, *parts[:2], {}, parts[2]), append_new)):
        assert members_of(kinds)[type(op)] == isinstance(op, kinds)
