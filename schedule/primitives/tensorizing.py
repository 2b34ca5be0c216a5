"""The primitive that replaces a loop nest by an intrinsic."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import IndexedOp, show, var
from xtir.dialects.index import LANE, ONE, ZERO, Expr, Var, simplify
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, find, instantiate, is_statement, walk
from xtir.dialects.sched import Primitives
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.names import name_of, set_name
from xtir.passes.analysis.accesses import Analysis, users_of, variables_in
from xtir.passes.analysis.regions import image_within
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import container_of, statement_of, statements_between
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.intrinsics.registry import TensorIntrin
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.edits.bodies import inline_views
from xtir.schedule.primitives.edits.buffers import whole
from xtir.schedule.primitives.edits.nests import equalities
from xtir.schedule.primitives.nesting import blockize_loop

_COMMUTATIVE = ("arith.addf", "arith.addi", "arith.mulf", "arith.muli")
"""Their operands may come in the other order."""


def _statements(body: Block) -> Iterator[Operation]:
    """The statements, looking through loops of one iteration and blocks that always run."""
    for op in body.ops:
        runs_once = isinstance(op, tirx.ForOp) and op.extent == 1
        always_runs = isinstance(op, stir.BlockOp) and not op.predicate
        if runs_once or always_runs:
            yield from _statements(op.regions[0].block)
        elif is_statement(op) and not isinstance(op, ReturnOp):
            yield op


class _Matcher:
    """Compares a block with a description, and finds the window that each parameter stands for."""

    def __init__(self, block: stir.BlockOp, desc: FuncOp) -> None:
        self.block = block
        self.mine = Analysis(block, root=block)
        self.theirs = Analysis(desc)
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
            difference = f"it has {_kinds(mine)} where that has {_kinds(theirs)}"
            raise self.refuse(difference, mine[0] if mine else self.block)
        for a, b in zip(mine, theirs):
            if isinstance(a, tirx.ForOp) and isinstance(b, tirx.ForOp):
                if a.extent != b.extent or a.step != b.step:
                    raise self.refuse(
                        f"loop {a.label} has {show(a.extent)} iterations, not {show(b.extent)}", a
                    )
                self.loops[b.var] = a.var.expr - a.start + b.start
            elif isinstance(a, stir.BlockOp) and isinstance(b, stir.BlockOp):
                self.indices(a, b, a.predicate, b.predicate)
            elif isinstance(a, stir.InitOp) and isinstance(b, stir.InitOp):
                self.indices(a, b, a.conditions, b.conditions)
            else:
                self.op(a, b, a, b)
            for own, other in zip(a.regions, b.regions):
                self.statements(list(_statements(own.block)), list(_statements(other.block)))

    def indices(self, a: Operation, b: Operation, mine: Sequence[Expr], theirs: Sequence[Expr]) -> None:
        """The two lists of expressions must be equal."""
        wanted = [e.substitute(self.loops) for e in self.resolved(self.theirs, b, theirs)]
        if self.resolved(self.mine, a, mine) != wanted:
            raise self.refuse("a condition or an index is another", a)

    @staticmethod
    def resolved(analysis: Analysis, op: Operation, exprs: Sequence[Expr]) -> list[Expr]:
        context = analysis.at(op)
        units = {loop.var: loop.start for loop in context.loops if loop.op is not None and loop.extent == 1}
        return [simplify(context.resolve(e).substitute(units), context.facts) for e in exprs]

    def value(self, mine: SSAValue, theirs: SSAValue, statement: Operation, other: Operation) -> None:
        if mine.type == theirs.type == INDEX:
            self.indices(statement, other, [var(mine).expr], [var(theirs).expr])
        elif (
            isinstance(mine.owner, Operation)
            and isinstance(theirs.owner, Operation)
            and mine.type == theirs.type
        ):
            self.op(mine.owner, theirs.owner, statement, other)
        else:
            raise self.refuse(f"it computes with {name_of(mine, 'a value')} of type {mine.type}", statement)

    def operands(
        self, operands: list[SSAValue], b: Operation, statement: Operation, other: Operation
    ) -> None:
        for mine, theirs in zip(operands, b.operands):
            if not buffers.is_buffer(mine):
                self.value(mine, theirs, statement, other)

    def op(self, a: Operation, b: Operation, statement: Operation, other: Operation) -> None:
        if a.name != b.name or _settings(a) != _settings(b):
            raise self.refuse(f"it has {_kind(a)} where that has {_kind(b)}", a)
        if isinstance(a, tirx.AccessOp) and isinstance(b, tirx.AccessOp):
            if _stores_between(a, statement) != _stores_between(b, other) or not self.block.is_ancestor(a):
                raise self.refuse("it loads at another time", a)
            self.access(a, b)
        elif isinstance(a, tirx.TestOp) and isinstance(b, tirx.TestOp):
            self.indices(a, b, a.exprs, b.exprs)
        elif isinstance(a, IndexedOp) or any(map(buffers.is_buffer, a.operands)):
            raise self.refuse(f"{_kind(a)} cannot be compared", a)
        operands = list(a.operands)
        if isinstance(a, IndexedOp):
            del operands[a.fixed :]
        if a.name in _COMMUTATIVE and _makers(a) != _makers(b):
            operands.reverse()
        windows = dict(self.windows)
        try:
            self.operands(operands, b, statement, other)
        except ScheduleError as difference:
            if a.name not in _COMMUTATIVE:
                raise
            self.windows = windows
            try:
                self.operands(operands[::-1], b, statement, other)
            except ScheduleError:
                raise difference from None
        if not a.results:
            return
        for own, theirs in zip(a.regions, b.regions):
            assert own.block.last_op is not None and theirs.block.last_op is not None
            self.statements(list(_statements(own.block)), list(_statements(theirs.block)))
            self.op(own.block.last_op, theirs.block.last_op, statement, other)

    def _is_window(self, parameter: SSAValue, buffer: SSAValue, origin: list[Expr]) -> bool:
        """Whether the parameter can stand for that part of the buffer, during all of an instance."""
        for variable in variables_in(origin):
            if variable.value.owner is not self.block.body and self.block.is_ancestor(variable.value.owner):
                return False
        if self.block.is_ancestor(buffer.owner):
            return False
        return self.windows.setdefault(parameter, (buffer, origin)) == (buffer, origin)

    def access(self, a: tirx.AccessOp, b: tirx.AccessOp) -> None:
        buffer = a.buffer
        described = self.theirs.access(b)
        parameter = described.buffer
        for what in (buffers.dtype_of, buffers.scope_of):
            if what(buffer) != what(parameter):
                raise self.refuse(
                    f"{name_of(buffer)} is {what(buffer)}, and {name_of(parameter)} is {what(parameter)}", a
                )
        mine = self.resolved(self.mine, a, a.exprs)
        theirs = [e.substitute(self.loops) for e in self.resolved(self.theirs, b, described.indices)]
        offsets = [ZERO] * (len(mine) - len(theirs)) + theirs
        origin = [index - offset for index, offset in zip(mine, offsets)]
        if len(mine) < len(theirs) or not self._is_window(parameter, buffer, origin):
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


def _kinds(ops: list[Operation]) -> str:
    return ", ".join(map(_kind, ops)) or "nothing"


def _settings(op: Operation) -> dict[str, Attribute]:
    return {key: value for key, value in op.properties.items() if key != "exprs"}


def _makers(op: Operation) -> list[type]:
    return [type(operand.owner) for operand in op.operands]


def _offset(view: SSAValue, indices: list[Expr], emitter: Emitter) -> Expr:
    return var(emitter.value(tirx.OffsetOp.get(view, indices))).expr


def _require_contiguous(view: SSAValue, name: str, emitter: Emitter) -> None:
    """The strides are final only after lowering, so a call that counts on them is guarded at run time."""
    shape = buffers.shape_of(view)
    first = _offset(view, [ZERO] * len(shape), emitter)
    strides: list[Expr] = []
    wanted: list[Expr] = []
    for axis, extent in enumerate(shape[:-1]):
        neighbour = [ZERO] * len(shape)
        neighbour[axis] = ONE
        stride = _offset(view, neighbour, emitter) - first
        if extent != 1:
            strides.append(stride)
            wanted.append(product(shape[axis + 1 :]))
    message = f"the intrinsic {name} needs {name_of(view)} to be contiguous; stage it in a buffer of its own"
    emitter.add(tirx.AssertOp.get(emitter.test(equalities(strides, wanted)), message))


def _counts_on_layout(parameter: SSAValue) -> bool:
    """Whether an implementation passes a pointer to several rows, and asks for no stride."""
    uses = users_of(parameter)
    is_passed = any(isinstance(op, tirx.OpaqueAccessOp) for op in uses)
    asks = any(isinstance(op, tirx.OffsetOp) and any(index != 0 for index in op.exprs) for op in uses)
    return is_passed and not asks and len(buffers.shape_of(parameter)) > 1


def _require_distinct_windows(matcher: _Matcher, desc: FuncOp) -> None:
    for parameter in desc.args:
        if parameter not in matcher.windows:
            raise ScheduleError(f"has a description that does not use its parameter {name_of(parameter)}")
    written = {access.buffer for access in matcher.theirs.accesses(desc) if access.writes}
    for parameter, other in itertools.permutations(desc.args, 2):
        buffer, _ = matcher.windows[parameter]
        if other in written and matcher.windows[other][0] is buffer:
            problem = f"would pass {name_of(buffer)} as two parameters, of which one is written"
            raise ScheduleError(problem, matcher.block, remedy=remedies.CACHE_INPUT)


@primitive(Primitives.tensorize, moves=True)
def tensorize(step: Step, block_or_loop: Operation, tensor_intrin: str, preserve_unit_iters: bool) -> None:
    """Replaces what a block or a loop computes by the implementation of a `TensorIntrin`.

    A loop is blockized first. The body is the intrinsic's description, loop for loop and op for op, with a
    window of a buffer of the same type and scope for each parameter. Loops of one iteration and the kinds
    of axes do not count. An init of the outer block stays.
    """
    intrinsic = TensorIntrin.get(tensor_intrin)
    assert intrinsic is not None
    desc = intrinsic.desc.op
    impl = intrinsic.impl.op
    block = block_or_loop
    if isinstance(block, tirx.ForOp):
        block = blockize_loop(step, block, preserve_unit_iters)
    if not isinstance(block, stir.BlockOp):
        raise ScheduleError("cannot take the root block", remedy="Pass one of the loops or blocks inside it.")
    inline_views(block)
    matcher = _Matcher(block, desc)
    statements = [op for op in _statements(block.body) if op is not block.init]
    matcher.statements(statements, list(_statements(desc.body.block)))
    _require_distinct_windows(matcher, desc)

    for op in reversed(list(block.body.ops)):
        if not isinstance(op, stir.InitOp | stir.OrderOp | tirx.AllocOp):
            erase(op)
    body = Emitter(block.body.add_op, block.location)
    head = body if block.init is None else Emitter.before(block.init)
    views: dict[SSAValue, SSAValue] = {}
    for described, parameter in zip(desc.args, impl.args):
        buffer, origin = matcher.windows[described]
        views[parameter] = head.value(tirx.ViewOp.get(buffer, origin, buffers.shape_of(parameter)))
        set_name(views[parameter], name_of(parameter))
    on_cpu = any(call.intrinsic is None for call in find(impl, tirx.CallOp))
    for parameter, view in views.items():
        if on_cpu and _counts_on_layout(parameter):
            _require_contiguous(view, tensor_intrin, body)
    instantiate([op for op in impl.body.ops if not isinstance(op, ReturnOp)], {}, body, dict(views))
    for view in views.values():
        _wrap_long_vectors(view)
    _sharpen_footprints(desc, matcher.theirs, list(views.values()))


def _wrap_long_vectors(view: SSAValue) -> None:
    """TVM's implementations load a whole tile as `B[0, T.Ramp(0, 1, 64)]`, which goes on in the next rows."""
    shape = buffers.shape_of(view)
    for op in users_of(view):
        if not isinstance(op, tirx.AccessOp) or op.buffer is not view or len(shape) < 2:
            continue
        if op.lanes > shape[-1].offset and op.exprs[-1].stride(LANE):
            flat = sum((index * product(shape[axis + 1 :]) for axis, index in enumerate(op.exprs)), ZERO)
            first, *others = (flat // product(shape[axis + 1 :]) for axis in range(len(shape)))
            op.set_exprs([first, *(index % extent for index, extent in zip(others, shape[1:]))])


def _sharpen_footprints(desc: FuncOp, analysis: Analysis, views: list[SSAValue]) -> None:
    """The description tells better than a pointer what a call does with a window."""
    for parameter, view in zip(desc.args, views):
        writes = [access for access in analysis.accesses_to(parameter) if access.writes]
        context = analysis.inside(desc.body.block)
        everything = whole(buffers.shape_of(parameter))
        images = [image_within(write.indices, write, context) for write in writes]
        fills = any(image is not None and image.includes(everything, context.facts) for image in images)
        for op in users_of(view):
            if isinstance(op, tirx.OpaqueAccessOp) and tirx.is_write(op):
                if not writes:
                    edits.set_property(op, "mode", StringAttr("read"))
                elif fills and op.parent is view.owner.parent and op.sizes == buffers.shape_of(view):
                    edits.set_property(op, "mode", StringAttr("fill"))
