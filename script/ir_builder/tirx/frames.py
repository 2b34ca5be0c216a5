"""The frames of a primitive function: the function itself, loops, blocks and branches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FileLineColLoc, StringAttr, i64
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.core.indexed import var
from xtir.dialects.index import ZERO, Atom, Expr, Facts, const
from xtir.dialects.index import Var as IndexVar
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, find, is_statement, move, replace_value
from xtir.dialects.support.dtypes import INDEX, INT32, INT64, DType
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import name_of, set_name
from xtir.dialects.tirx.intrinsics import ASYNC_COPY
from xtir.passes.manager.module import PrimFunc
from xtir.script.ir_builder.attributes import annotations_of
from xtir.script.ir_builder.base import IRBuilder, IRBuilderFrame
from xtir.script.ir_builder.ir import IRModuleFrame
from xtir.script.ir_builder.tirx.exits import Exits
from xtir.script.ir_builder.tirx.expr import Operand, PrimExpr, Value, Var, convert, truth
from xtir.script.ir_builder.tirx.lowering import Lowering

FrameT = TypeVar("FrameT", bound=IRBuilderFrame)

Box = tuple[list[Expr], list[Expr]]
"""The origin and the sizes of a region."""


class BodyFrame(IRBuilderFrame):
    """A frame that statements are appended to."""

    body: Block


def innermost(kind: type[FrameT], misuse: str) -> FrameT:
    """The top frame, which must be of `kind`."""
    frames = IRBuilder.current().frames
    if not frames or not isinstance(frames[-1], kind):
        raise ScriptError(misuse)
    return frames[-1]


def function_frame() -> PrimFuncFrame:
    if (frame := IRBuilder.current().find(PrimFuncFrame)) is None:
        raise ScriptError("this can only be used in a prim_func")
    return frame


def lowering(emitter: Emitter | None = None) -> Lowering:
    """Emits expressions at the end of the innermost frame, or through `emitter`."""
    frame = function_frame()
    if emitter is None:
        body = innermost(BodyFrame, "a statement cannot stand here").body
        emitter = Emitter(body.add_op, IRBuilder.current().location)
    return Lowering(emitter, Facts(frame.limits), frame.size)


class PrimFuncFrame(BodyFrame):
    def __init__(self, private: bool) -> None:
        super().__init__()
        self.op = FuncOp("main", ([], []), visibility="private" if private else None)
        self.body = self.op.body.block
        self.limits: dict[Atom, tuple[float, float]] = {}
        self.bound: dict[object, SSAValue] = {}
        """The values of variables, and the buffers of `te` tensors."""
        self.sizes_by_name: dict[str, Var] = {}
        self.derived: dict[Var, Callable[[], SSAValue]] = {}
        """The variables that stand for strides and offsets, which are computed when they are used."""
        self.declared_strides: dict[SSAValue, list[Expr]] = {}
        """Those of the parameters that are not declared contiguous. The code still gets arrays that are."""
        self.strided: list[SSAValue] = []
        """Those parameters, and the ones that leave a stride open."""
        self.queue_ops: list[Operation] = []
        """The commits and the waits that `T.attr` has made."""
        self.scalars: dict[SSAValue, DType] = {}
        self.unmatched: dict[SSAValue, None] = {}
        """The `T.handle` parameters that have no `T.match_buffer` yet."""
        self._sizes: dict[SSAValue, FileLineColLoc] = {}
        self.statements = 0

    def open(self, builder: IRBuilder) -> Self:
        if not all(isinstance(frame, IRModuleFrame) for frame in builder.frames):
            raise ScriptError("a prim_func cannot be defined inside another function")
        self.op.location = builder.location
        return self

    def has_value(self, variable: Var) -> bool:
        return variable in self.bound or variable in self.derived

    def size(self, variable: Any) -> SSAValue:
        """The argument for a symbolic size, which is added on its first use."""
        if variable in self.derived and variable not in self.bound:
            return self.derived[variable]()
        if variable not in self.bound:
            if type(variable) is not Var or variable.type not in (INT32, INT64) or variable.lanes:
                raise ScriptError(f"the variable {variable.name} has no value")
            argument = self.body.insert_arg(INDEX, len(self._sizes))
            self.bound[variable] = argument
            set_name(argument, variable.name or "n")
            self._sizes[argument] = IRBuilder.current().location
            self.limits[var(argument)] = (0, float("inf"))
        return self.bound[variable]

    def pass_size(self, variable: Var, argument: SSAValue) -> None:
        """Shapes have used `variable` as a size, and it turns out to be the scalar parameter `argument`."""
        if (size := self.bound[variable]) not in self._sizes:
            raise ScriptError(f"{name_of(size)} is a parameter already")
        del self._sizes[size]
        replace_value(size, argument)
        self.body.erase_arg(self.body.args[self.body.args.index(size)])

    def index_type(self, *extents: Operand) -> DType:
        """The type of a variable that ranges over `extents`; a 64-bit one is remembered for printing."""
        if any(convert(extent).type.bits == 64 for extent in extents):
            self.op.attributes[function.INDEX_TYPE] = i64
            return INT64
        return INT32

    def set_range(self, variable: IndexVar, lowest: Expr, highest: Expr) -> None:
        facts = Facts(self.limits)
        self.limits[variable] = facts.bounds(lowest)[0], facts.bounds(highest)[1]

    def close(self, builder: IRBuilder) -> None:
        for handle in self.unmatched:
            raise ScriptError(f"the handle {name_of(handle)} needs a T.match_buffer", self.op)
        if not any(call.callee.data == ASYNC_COPY for call in find(self.op, tirx.CallOp)):
            for op in self.queue_ops:  # any other copy is complete when its statement ends
                erase(op)
        self._unwrap_root_block()
        Emitter(self.body.add_op, self.op.location).add(ReturnOp())
        function.update_signature(self.op, self.scalars)
        implied = {size.value for size in function.sizes(self.op)}
        for size, where in self._sizes.items():
            if size not in implied:
                raise ScriptError(f"{name_of(size)} has no value: no parameter has it in its shape", where)
        if self.strided:
            numbers = [n for n, p in enumerate(function.parameters(self.op)) if p.value in self.strided]
            self.op.attributes[function.STRIDED] = to_attribute(numbers)
        function.check_supported(self.op)
        function.verify_op(self.op)
        builder.result = PrimFunc(self.op)
        if (parent := builder.find(IRModuleFrame)) is not None:
            parent.define(self.op.sym_name.data, builder.result)

    def _unwrap_root_block(self) -> None:
        """The function is its own root block."""
        statements = [op for op in self.body.ops if is_statement(op)]
        if len(statements) != 1:
            return
        (root,) = statements
        if not isinstance(root, stir.BlockOp) or root.label != "root" or root.exprs or root.init is not None:
            return
        move([op for op in root.body.ops if not isinstance(op, stir.OrderOp)], Emitter.before(root))
        if root.attributes:
            self.op.attributes[function.ROOT_ANNOTATIONS] = DictionaryAttr(root.attributes)
        erase(root)

    def rename(self, name: str) -> None:
        self.op.sym_name = StringAttr(name)


@dataclass
class LoopSpec:
    start: Operand
    stop: Operand
    step: Operand = 1
    kind: str = "serial"
    thread: str | None = None
    annotations: Mapping[str, object] | None = None


class LoopVariable(PrimExpr):
    """The value of a loop that counts down or by a symbolic step, in terms of a forward counter."""

    def __init__(self, value: PrimExpr, counter: Value) -> None:
        super().__init__(value.op, value.args, value.type)
        self.rename = counter.rename


class LoopFrame(BodyFrame):
    """A frame that `break` and `continue` can leave."""

    exits: Exits

    def close(self, builder: IRBuilder) -> None:
        self.exits.finish()


class ForFrame(LoopFrame):
    """One loop, or a nest of them."""

    def __init__(self, specs: Sequence[LoopSpec]) -> None:
        super().__init__()
        self.specs = specs
        self.loops: dict[SSAValue, tirx.ForOp] = {}

    def open(self, builder: IRBuilder) -> Any:
        lower = lowering()
        variables: list[PrimExpr] = []
        for spec in self.specs:
            loop, variable = self._loop(spec, lower)
            variables.append(variable)
            self.loops[loop.value] = loop
            self.body = loop.body
            self.exits = Exits(loop)
            lower = lowering(lower.emitter.into(loop.body))
        if len(variables) == 1:
            return variables[0]
        return variables

    def _loop(self, spec: LoopSpec, lower: Lowering) -> tuple[tirx.ForOp, PrimExpr]:
        start, stop, step = map(lower.index, (spec.start, spec.stop, spec.step))
        if step == 0:
            raise ScriptError("the step of a loop cannot be zero")
        forward = not step.terms and step.offset > 0
        if not forward:
            stop = -((start - stop) // step)
            start = ZERO
            step = const(1)
        loop = lower.emitter.add(tirx.ForOp.get("i", stop, start=start, step=step))
        loop.set_kind(spec.kind, spec.thread)
        loop.attributes = annotations_of(spec.annotations)
        frame = function_frame()
        frame.set_range(loop.var, start, stop - 1)
        counter = Value(loop.value, frame.index_type(spec.start, spec.stop))
        if forward:
            return loop, counter
        return loop, LoopVariable(counter * spec.step + spec.start, counter)


def thread_loops_around() -> list[tirx.ForOp]:
    """The open loops that are bound to an axis of a GPU, outermost first."""
    frames = [frame for frame in IRBuilder.current().frames if isinstance(frame, ForFrame)]
    return [loop for frame in frames for loop in frame.loops.values() if loop.thread is not None]


class SBlockFrame(BodyFrame):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.op = stir.BlockOp.get(name)
        self.body = self.op.body
        self.declared: dict[str, list[SSAValue]] = {}
        self.regions: dict[tuple[str, SSAValue], list[Callable[[Lowering], Box]]] = {}
        """The declared regions. They count only where the body does not tell."""

    def open(self, builder: IRBuilder) -> Self:
        lowering().emitter.add(self.op)
        return self

    def outside(self) -> Lowering:
        """Emits in front of the block, where its bindings and predicate are evaluated."""
        return lowering(Emitter.before(self.op))

    def in_loop_terms(self, expr: Expr) -> Expr:
        return expr.substitute({axis.var: axis.binding for axis in self.op.axes})

    def _keep_explicit_regions(self, access: str, declared: list[SSAValue]) -> None:
        numbers = self.op.attributes.get(stir.EXPLICIT_REGIONS[access])
        if not isinstance(numbers, ArrayAttr):
            return
        chosen = from_attribute(numbers)
        for number, buffer in enumerate(declared):
            if number not in chosen:
                continue
            for box in self.regions[access, buffer]:
                lower = lowering(Emitter(self.body.add_op, self.op.location))
                lower.emitter.add(tirx.OpaqueAccessOp.get(access.removesuffix("s"), buffer, *box(lower)))

    def _has_order(self, access: str, declared: list[SSAValue]) -> bool:
        """Whether the body alone gives the buffers the numbers that were declared."""
        derived = stir.block_buffers(self.op, access)
        common = [buffer for buffer in declared if buffer in derived]
        if common != derived[: len(common)]:
            return False
        return access == "writes" or self.op.init is None or common == declared

    def close(self, builder: IRBuilder) -> None:
        for access, declared in self.declared.items():
            self._keep_explicit_regions(access, declared)
            if self._has_order(access, declared):
                continue
            order = stir.OrderOp.get(access, [b for b in declared if not self.op.is_ancestor(b.owner)])
            if self.body.first_op is None:
                Emitter(self.body.add_op).add(order)
            else:
                Emitter.before(self.body.first_op).add(order)


class InitFrame(BodyFrame):
    def open(self, builder: IRBuilder) -> Self:
        block = innermost(SBlockFrame, "T.init must stand directly in a block").op
        if block.init is not None:
            raise ScriptError("a block has one T.init")
        init = lowering().emitter.add(stir.InitOp.get())
        self.body = init.body
        # The init runs first wherever it is written, as in TVM.
        first = next(op for op in block.body.ops if not isinstance(op, tirx.AllocOp | tirx.ViewOp))
        if first is not init:
            move([init], Emitter.before(first))
        return self


class HintFrame(BodyFrame):
    """Groups statements under annotations, or under a hint that xtir has no use for."""

    def __init__(self, annotations: Mapping[str, object]) -> None:
        super().__init__()
        self.annotations = annotations_of(annotations)

    @property
    def has_effect(self) -> bool:
        return bool(self.annotations)

    def open(self, builder: IRBuilder) -> Self:
        self.body = innermost(BodyFrame, "a statement cannot stand here").body
        if self.annotations:
            loop = lowering().emitter.add(tirx.ForOp.get("scope", const(1)))
            loop.attributes = self.annotations
            self.body = loop.body
        return self


class QueueFrame(HintFrame):
    """Waits for all but the `pending` last groups of asynchronous copies, or makes a group of those in it."""

    def __init__(self, annotations: Mapping[str, object], pending: Operand | None, commits: bool) -> None:
        super().__init__(annotations)
        self.pending = pending
        self.commits = commits

    @property
    def has_effect(self) -> bool:
        return True

    def open(self, builder: IRBuilder) -> Self:
        if self.pending is not None:
            lower = lowering()
            count = lower.as_index(convert(self.pending), "subscript")
            fewest = 0 if count is None else max(lower.limits.bounds(count)[0], 0)
            function_frame().queue_ops.append(lower.emitter.add(gpux.WaitGroupOp.get(int(fewest))))
        return super().open(builder)

    def close(self, builder: IRBuilder) -> None:
        if self.commits:
            function_frame().queue_ops.append(lowering().emitter.add(gpux.CommitGroupOp()))


class IfFrame(IRBuilderFrame):
    def __init__(self, condition: Operand) -> None:
        super().__init__()
        self.condition = _scalar_condition(condition)

    def open(self, builder: IRBuilder) -> Self:
        lower = lowering()
        self.op = lower.emitter.add(tirx.IfOp.get(lower.value(self.condition)))
        return self


class BranchFrame(BodyFrame):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number

    def open(self, builder: IRBuilder) -> Self:
        branch = innermost(IfFrame, "T.Then and T.Else must stand directly in a T.If").op
        self.body = branch.regions[self.number].block
        return self


class WhileFrame(LoopFrame):
    def __init__(self, condition: Operand) -> None:
        super().__init__()
        self.condition = _scalar_condition(condition)

    def open(self, builder: IRBuilder) -> Self:
        emitter = lowering().emitter
        loop = emitter.add(tirx.WhileOp.get())
        header = lowering(emitter.into(loop.header))
        header.emitter.add(tirx.YieldOp.get(header.value(self.condition)))
        self.body = loop.body
        self.exits = Exits(loop)
        return self


def _scalar_condition(value: Operand) -> PrimExpr:
    condition = truth(value)
    if condition.lanes:
        raise ScriptError("a branch cannot depend on a vector; use T.Select")
    return condition
