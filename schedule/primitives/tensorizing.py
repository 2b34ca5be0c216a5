"""The primitive that replaces a loop nest by an intrinsic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import buffers, edits, stir, tirx
from xtir.dialects.dtypes import INDEX
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr, Var, const, simplify
from xtir.dialects.index.expr import product
from xtir.dialects.indexed import IndexedOp, show, var
from xtir.dialects.names import name_of, set_name
from xtir.dialects.rewriting import erase, find, inline_view, instantiate, is_statement, walk
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Analysis, users_of
from xtir.passes.analysis.regions import image_within
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import container_of, statement_of, statements_between
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.intrinsics.registry import TensorIntrin
from xtir.schedule.primitives.edits.buffers import whole
from xtir.schedule.primitives.nesting import blockize_loop

_COMMUTATIVE = ("arith.addf", "arith.addi", "arith.mulf", "arith.muli")
"""Their operands may come in the other order, if the kinds of the operands show that."""


def _statements(body: Block) -> Iterator[Operation]:
    """The statements, looking through loops of one iteration and blocks that always run."""
    for op in body.ops:
        if isinstance(op, tirx.ForOp) and op.extent == 1 or isinstance(op, stir.BlockOp) and not op.predicate:
            yield from _statements(op.regions[0].block)
        elif is_statement(op) and not isinstance(op, ReturnOp):
            yield op


class _Matcher:
    """Compares a block with a description, and finds the window that each parameter stands for."""

    def __init__(self, block: stir.BlockOp, desc: FuncOp) -> None:
        self.block, self.mine, self.theirs = block, Analysis(block, root=block), Analysis(desc)
        self.loops: dict[Var, Expr] = {}
        self.windows: dict[SSAValue, tuple[SSAValue, list[Expr]]] = {}

    def refuse(self, difference: str, op: Operation) -> ScheduleError:
        remedy = (
            "Split and reorder the loops to match, as tile_with_tensor_intrin does, and decompose any init."
        )
        return ScheduleError(
            f"finds that {describe(self.block)} differs from the description: {difference}", op, remedy=remedy
        )

    def statements(self, mine: list[Operation], theirs: list[Operation]) -> None:
        if [op.name for op in mine] != [op.name for op in theirs]:
            names = (", ".join(_kind(op) for op in side) or "nothing" for side in (mine, theirs))
            raise self.refuse("it has {} where that has {}".format(*names), mine[0] if mine else self.block)
        for a, b in zip(mine, theirs):
            if isinstance(a, tirx.ForOp) and isinstance(b, tirx.ForOp):
                if a.extent != b.extent or a.step != b.step:
                    raise self.refuse(
                        f"loop {a.label} has {show(a.extent)} iterations, not {show(b.extent)}", a
                    )
                self.loops[b.var] = a.var.expr - a.start + b.start
            elif isinstance(a, stir.BlockOp | stir.InitOp) and isinstance(b, stir.BlockOp | stir.InitOp):
                self.indices(
                    a, b, *(op.predicate if isinstance(op, stir.BlockOp) else op.conditions for op in (a, b))
                )
            else:
                self.op(a, b, a, b)
            for own, other in zip(a.regions, b.regions):
                self.statements(list(_statements(own.block)), list(_statements(other.block)))

    def indices(self, a: Operation, b: Operation, mine: Sequence[Expr], theirs: Sequence[Expr]) -> None:
        """The two lists of expressions must be equal."""
        found, wanted = self.resolved(self.mine, a, mine), self.resolved(self.theirs, b, theirs)
        if found != [e.substitute(self.loops) for e in wanted]:
            raise self.refuse("a condition or an index is another", a)

    @staticmethod
    def resolved(analysis: Analysis, op: Operation, exprs: Sequence[Expr]) -> list[Expr]:
        context = analysis.at(op)
        units = {loop.var: loop.start for loop in context.loops if loop.op is not None and loop.extent == 1}
        return [simplify(context.resolve(e).substitute(units), context.facts) for e in exprs]

    def value(self, mine: SSAValue, theirs: SSAValue, statement: Operation, other: Operation) -> None:
        a, b = mine.owner, theirs.owner
        if mine.type == theirs.type == INDEX:
            self.indices(statement, other, [var(mine).expr], [var(theirs).expr])
        elif isinstance(a, Operation) and isinstance(b, Operation) and mine.type == theirs.type:
            self.op(a, b, statement, other)
        else:
            raise self.refuse(f"it computes with {name_of(mine, 'a value')} of type {mine.type}", statement)

    def op(self, a: Operation, b: Operation, statement: Operation, other: Operation) -> None:
        properties = [{key: value for key, value in op.properties.items() if key != "exprs"} for op in (a, b)]
        if a.name != b.name or properties[0] != properties[1]:
            raise self.refuse(f"it has {_kind(a)} where that has {_kind(b)}", a)
        if isinstance(a, tirx.AccessOp) and isinstance(b, tirx.AccessOp):
            if _stores_between(a, statement) != _stores_between(b, other) or not self.block.is_ancestor(a):
                raise self.refuse("it loads at another time", a)
            self.access(a, b)
        elif isinstance(a, tirx.TestOp) and isinstance(b, tirx.TestOp):
            self.indices(a, b, a.exprs, b.exprs)
        elif isinstance(a, IndexedOp) or any(map(buffers.is_buffer, a.operands)):
            raise self.refuse(f"{_kind(a)} cannot be compared", a)
        operands = list(a.operands)[: a.fixed if isinstance(a, IndexedOp) else None]
        makers = [[type(value.owner) for value in op.operands] for op in (a, b)]
        if a.name in _COMMUTATIVE and makers[0] != makers[1]:
            operands.reverse()
        for mine, theirs in zip(operands, b.operands):
            if not buffers.is_buffer(mine):
                self.value(mine, theirs, statement, other)
        for own, theirs in zip(a.regions, b.regions) if a.results else ():
            assert own.block.last_op is not None and theirs.block.last_op is not None
            self.statements(list(_statements(own.block)), list(_statements(theirs.block)))
            self.op(own.block.last_op, theirs.block.last_op, statement, other)

    def access(self, a: tirx.AccessOp, b: tirx.AccessOp) -> None:
        buffer, parameter = a.buffer, self.theirs.access(b).buffer
        for what in (buffers.dtype_of, buffers.scope_of):
            if what(buffer) != what(parameter):
                raise self.refuse(
                    f"{name_of(buffer)} is {what(buffer)}, and {name_of(parameter)} is {what(parameter)}", a
                )
        mine = self.resolved(self.mine, a, a.exprs)
        theirs = [
            e.substitute(self.loops) for e in self.resolved(self.theirs, b, self.theirs.access(b).indices)
        ]
        origin = [x - y for x, y in zip(mine, [*[ZERO] * (len(mine) - len(theirs)), *theirs])]
        inside = any(
            v.value.owner is not self.block.body and self.block.is_ancestor(v.value.owner)
            for e in origin
            for v in e.vars
        )
        if (
            inside
            or len(mine) < len(theirs)
            or self.block.is_ancestor(buffer.owner)
            or self.windows.setdefault(parameter, (buffer, origin)) != (buffer, origin)
        ):
            raise self.refuse(
                f"{name_of(buffer)}[{show(*mine)}] is not a window for {name_of(parameter)}[{show(*theirs)}]",
                a,
            )


def _kind(op: Operation) -> str:
    if isinstance(op, arith.ConstantOp):
        return f"the constant {op.value}"
    return {"tirx.for": "a loop", "stir.block": "a predicate", "stir.init": "an init"}.get(op.name, op.name)


def _stores_between(load: Operation, statement: Operation) -> int:
    container = container_of(load, statement)
    ends = (statement_of(load, container), statement_of(statement, container))
    ops = [op for outer in statements_between(*ends) for op in walk(outer)]
    return sum(map(tirx.is_write, ops[ops.index(load) + 1 : ops.index(statement)]))


def _require_contiguous(view: SSAValue, name: str, emitter: Emitter) -> None:
    """The strides are final only after lowering, so a call that counts on them is guarded at run time."""
    shape = buffers.shape_of(view)
    places = [[const(int(n == axis)) for n in range(len(shape))] for axis in range(-1, len(shape) - 1)]
    first, *others = (var(emitter.value(tirx.OffsetOp.get(view, place))).expr for place in places)
    gaps = [
        other - first - product(shape[axis + 1 :]) for axis, other in enumerate(others) if shape[axis] != 1
    ]
    message = f"the intrinsic {name} needs {name_of(view)} to be contiguous; stage it in a buffer of its own"
    emitter.add(tirx.AssertOp.get(emitter.test([gap * sign for gap in gaps for sign in (1, -1)]), message))


@primitive(Primitives.tensorize, moves=True)
def tensorize(step: Step, block_or_loop: Operation, tensor_intrin: str, preserve_unit_iters: bool) -> None:
    """Replaces what a block or a loop computes by the implementation of a `TensorIntrin`.

    A loop is blockized first. The body is the intrinsic's description, loop for loop and op for op, with a
    window of a buffer of the same type and scope for each parameter. Loops of one iteration and the kinds
    of axes do not count. An init of the outer block stays.
    """
    intrinsic = TensorIntrin.get(tensor_intrin)
    assert intrinsic is not None
    block = block_or_loop
    if isinstance(block, tirx.ForOp):
        block = blockize_loop(step, block, preserve_unit_iters)
    if not isinstance(block, stir.BlockOp):
        raise ScheduleError("cannot take the root block", remedy="Pass one of the loops or blocks inside it.")
    for view in find(block, tirx.ViewOp)[::-1]:
        inline_view(view)
    desc, impl, matcher = intrinsic.desc.op, intrinsic.impl.op, _Matcher(block, intrinsic.desc.op)
    matcher.statements(
        [op for op in _statements(block.body) if op is not block.init], list(_statements(desc.body.block))
    )
    written = {access.buffer for access in matcher.theirs.accesses(desc) if access.writes}
    for parameter in desc.args:
        if parameter not in matcher.windows:
            raise ScheduleError(f"has a description that does not use its parameter {name_of(parameter)}")
        rivals = [
            p
            for p in written
            if p is not parameter and matcher.windows[p][0] is matcher.windows[parameter][0]
        ]
        if rivals:
            problem = (
                f"would pass {name_of(matcher.windows[parameter][0])} as two parameters, "
                "of which one is written"
            )
            raise ScheduleError(problem, block, remedy="Copy the input with cache_read first.")

    for op in [op for op in block.body.ops if not isinstance(op, stir.InitOp | stir.OrderOp | tirx.AllocOp)][
        ::-1
    ]:
        erase(op)
    head = Emitter(block.body.add_op, block.location) if block.init is None else Emitter.before(block.init)
    body, views = Emitter(block.body.add_op, block.location), {}
    for described, parameter in zip(desc.args, impl.args):
        views[parameter] = head.value(
            tirx.ViewOp.get(*matcher.windows[described], buffers.shape_of(parameter))
        )
        set_name(views[parameter], name_of(parameter))
    on_cpu = any(call.intrinsic is None for call in find(impl, tirx.CallOp))
    for parameter, view in views.items():
        strides = [
            op
            for op in users_of(parameter)
            if isinstance(op, tirx.OffsetOp) and any(e != 0 for e in op.exprs)
        ]
        passed = any(isinstance(op, tirx.OpaqueAccessOp) for op in users_of(parameter))
        if on_cpu and passed and not strides and len(buffers.shape_of(view)) > 1:
            _require_contiguous(view, tensor_intrin, body)
    instantiate([op for op in impl.body.ops if not isinstance(op, ReturnOp)], {}, body, dict(views))
    _sharpen_footprints(desc, matcher.theirs, list(views.values()))


def _sharpen_footprints(desc: FuncOp, analysis: Analysis, views: list[SSAValue]) -> None:
    """The description tells better than a pointer what a call does with a window."""
    for parameter, view in zip(desc.args, views):
        writes = [access for access in analysis.accesses_to(parameter) if access.writes]
        context, everything = analysis.inside(desc.body.block), whole(buffers.shape_of(parameter))
        images = [image_within(write.indices, write, context) for write in writes]
        fills = any(image is not None and image.includes(everything, context.facts) for image in images)
        for op in users_of(view):
            if isinstance(op, tirx.OpaqueAccessOp) and tirx.is_write(op):
                if not writes:
                    edits.set_property(op, "mode", StringAttr("read"))
                elif fills and op.parent is view.owner.parent and op.sizes == buffers.shape_of(view):
                    edits.set_property(op, "mode", StringAttr("fill"))
