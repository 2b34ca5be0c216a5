"""Checks that values are defined before they are used, which xDSL's verifier leaves out."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.nodes import precedes


def dominates(value: SSAValue, op: Operation) -> bool:
    """Whether `value` can be used by `op`."""
    owner = value.owner
    block = owner.parent if isinstance(owner, Operation) else owner
    inside = None if block is None else block.find_ancestor_op_in_block(op)
    return inside is not None and (not isinstance(owner, Operation) or precedes(owner, inside))


def first_undominated(root: Operation) -> tuple[Operation, SSAValue] | None:
    """The first use in `root` of a value that is out of scope. Only single-block regions are checked."""
    visible: set[SSAValue] = set()

    def visit(op: Operation) -> tuple[Operation, SSAValue] | None:
        for operand in op.operands:
            if operand not in visible:
                if not dominates(operand, root):
                    return op, operand
                visible.add(operand)
        for region in op.regions:
            if (block := region.first_block) is None or block is not region.last_block:
                continue
            defined: list[SSAValue] = list(block.args)
            visible.update(defined)
            for inner in block.ops:
                if found := visit(inner):
                    return found
                defined += inner.results
                visible.update(inner.results)
            visible.difference_update(defined)
        return None

    return visit(root)


def verify_outermost(op: Operation) -> None:
    """Check the uses in `op` if it stands directly in a function, so that each use is checked once."""
    parent = op.parent_op()
    if parent is not None and parent.has_trait(IsolatedFromAbove) and (found := first_undominated(op)):
        raise VerifyException(f"%{found[1].name_hint or '?'} does not dominate its use in {found[0].name}")
