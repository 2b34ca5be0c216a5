"""The statements of TVMScript that are not about buffers: functions, loops, blocks and checks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core.buffers import shape_of
from xtir.dialects.index import ZERO, Expr
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support.dtypes import INT64
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import set_name
from xtir.passes.manager.module import set_function_attribute
from xtir.script.ir_builder.attributes import annotations_of, plain
from xtir.script.ir_builder.base import IRBuilder, listed
from xtir.script.ir_builder.tirx import frames
from xtir.script.ir_builder.tirx.buffers import LocalScalar
from xtir.script.ir_builder.tirx.calls import ExternalCall
from xtir.script.ir_builder.tirx.elements import BufferRegion, BufferValue, Window
from xtir.script.ir_builder.tirx.expr import (
    AxisValue,
    DTypeLike,
    Operand,
    PrimExpr,
    Value,
    Var,
    cast,
    convert,
    split_dtype,
    truth,
)
from xtir.script.ir_builder.tirx.frames import (
    ForFrame,
    LoopSpec,
    SBlockFrame,
    function_frame,
    innermost,
    lowering,
)
from xtir.script.ir_builder.tirx.lowering import Lowering
from xtir.script.ir_builder.tirx.reducers import Allreduce, CommReducer, ReduceScope


def prim_func(is_private: bool = False, s_tir: bool = True, *, private: bool = False) -> frames.PrimFuncFrame:
    """A frame that builds one function."""
    return frames.PrimFuncFrame(is_private or private)


def func_ret(ret_type: Any) -> Any:
    """Declare the type of the result, which can only be none: results go to buffers."""
    if ret_type not in (None, "", "void") and getattr(ret_type, "fields", None) != []:
        raise ScriptError("a prim_func returns nothing; write the result to a buffer parameter")
    function_frame()
    return ret_type


@contextmanager
def frame_scope(frames: Any) -> Iterator[Any]:
    """Open a list of frames, each inside the one before. Gives their targets; for one frame, its own."""
    with ExitStack() as stack:
        targets = [stack.enter_context(frame) for frame in listed(frames)]
        if len(targets) == 1:
            yield targets[0]
        else:
            yield tuple(targets)


_BLOCK_SUFFIX = ContextVar("block_suffix", default="")


@contextmanager
def block_name_suffix_context(block_suffix: str) -> Iterator[None]:
    """Blocks that are opened inside get a suffix to their names. The innermost suffix counts."""
    token = _BLOCK_SUFFIX.set(str(block_suffix))
    try:
        yield
    finally:
        _BLOCK_SUFFIX.reset(token)


def func_name(name: str) -> None:
    function_frame().rename(name)


def func_attr(attrs: Mapping[str, object]) -> None:
    """Add attributes to the function."""
    for key, value in annotations_of(attrs).items():
        set_function_attribute(function_frame().op, key, value)


def _bounds(start: Operand, stop: Operand | None, dtype: DTypeLike | None) -> tuple[Operand, Operand]:
    if stop is None:
        return _bounds(0, start, dtype)
    if dtype is None:
        return start, stop
    return cast(start, dtype), cast(stop, dtype)


def _loop(kind: str) -> Callable[..., ForFrame]:
    def loop(
        start: Operand,
        stop: Operand | None = None,
        *,
        annotations: Mapping[str, object] | None = None,
        step: Operand | None = None,
        dtype: DTypeLike | None = None,
    ) -> ForFrame:
        if step is None:
            step = 1
        return ForFrame([LoopSpec(*_bounds(start, stop, dtype), step, kind, None, annotations)])

    loop.__doc__ = f"A {kind} loop over `range(start)` or `range(start, stop, step)`."
    return loop


serial, parallel, vectorized, unroll = map(_loop, ("serial", "parallel", "vectorized", "unrolled"))


def thread_binding(
    start: Operand,
    stop: Any = None,
    thread: str | None = None,
    *,
    annotations: Mapping[str, object] | None = None,
    step: Any = 1,
) -> ForFrame:
    """A loop over a GPU thread axis. On the CPU it runs in order."""
    if thread is None and isinstance(stop, str):
        thread = stop
        stop = None
    if not isinstance(thread, str):
        raise ScriptError('T.thread_binding needs a thread, such as thread="threadIdx.x"')
    return ForFrame([LoopSpec(*_bounds(start, stop, None), step, "thread_binding", thread, annotations)])


class EnvThread(Var):
    """A variable that has a value inside the `T.launch_thread` that takes it."""

    def __init__(self, thread_tag: str) -> None:
        super().__init__("", "int32")
        self.thread_tag = thread_tag


def env_thread(thread_tag: str, dtype: DTypeLike = "int32") -> EnvThread:
    return EnvThread(thread_tag)


_THREAD_AXIS = re.compile(r"(blockIdx|threadIdx|vthread)\.[xyz]|vthread")


class LaunchFrame(ForFrame):
    """Without `with`, it is around the statements that follow it."""

    def __init__(self, thread: str | Var, extent: Operand) -> None:
        self.variable: Var | None = None
        if isinstance(thread, EnvThread):
            self.variable = thread
            thread = thread.thread_tag
        elif isinstance(thread, Var):  # where an attribute comes first, TVM prints no more than `blockIdx_x`
            self.variable = thread
            thread = re.sub(r"_([xyz])(_\d+)?$", r".\1", thread.name)
        if not isinstance(thread, str) or not _THREAD_AXIS.fullmatch(thread):
            raise ScriptError(f'T.launch_thread needs a thread such as "threadIdx.x", not {thread!r}')
        kind = "thread_binding" if thread.startswith("vthread") else "launch"
        super().__init__([LoopSpec(0, extent, 1, kind, thread)])

    def open(self, builder: IRBuilder) -> Any:
        counter = super().open(builder)
        if self.variable is not None:
            (value,) = self.loops
            frames.function_frame().bound[self.variable] = value
            set_name(value, self.variable.name or "thread")
        return counter

    def close(self, builder: IRBuilder) -> None:
        super().close(builder)
        frames.function_frame().bound.pop(self.variable, None)


def launch_thread(thread: str | Var, extent: Operand) -> LaunchFrame:
    """Threads that run the statements together, and may meet at `T.tvm_storage_sync`."""
    return LaunchFrame(thread, extent)


def grid(*extents: Any, dtype: DTypeLike | None = None) -> ForFrame:
    """A nest of serial loops; an extent may be a pair `(start, length)`."""
    if not extents:
        raise ScriptError("T.grid needs at least one extent")
    specs: list[LoopSpec] = []
    for extent in extents:
        if isinstance(extent, tuple | list):
            start, length = extent
            specs.append(LoopSpec(*_bounds(start, start + length, dtype)))
        else:
            specs.append(LoopSpec(*_bounds(extent, None, dtype)))
    return ForFrame(specs)


def Range(begin: object, end: Any) -> tuple[Any, Any]:
    """The domain of an axis."""
    return begin, end


def sblock(name: str = "", no_realize: bool = False, exec_scope: str = "") -> SBlockFrame:
    """A block."""
    if not isinstance(name, str):
        raise ScriptError("the name of a block is a string")
    if exec_scope:
        raise ScriptError("a block has no exec_scope; bind its loops to threads")
    if name:
        name += _BLOCK_SUFFIX.get()
    return SBlockFrame(name)


def _block(what: str) -> SBlockFrame:
    return innermost(SBlockFrame, f"{what} must stand directly in a T.sblock")


def _add_axis(kind: str, start: Expr, stop: Expr, binding: PrimExpr, wide: bool) -> Value:
    block = _block("an axis")
    bound = block.in_loop_terms(block.outside().index(binding))
    variable = block.op.add_axis("v", kind, block.in_loop_terms(start), block.in_loop_terms(stop), bound)
    function_frame().set_range(variable, bound, bound)
    if wide:
        return AxisValue(variable.value, INT64)
    return AxisValue(variable.value, function_frame().index_type(binding))


def _axis(kind: str) -> Any:
    def declare(dom: Any, binding: Operand, dtype: str = "int32") -> Value:
        if not isinstance(dom, tuple | list):
            dom = (0, dom)
        start, stop = dom
        lower = _block("an axis").outside()
        wide = function_frame().index_type(start, stop) is INT64 or dtype == "int64"
        return _add_axis(kind, lower.index(start), lower.index(stop), convert(binding), wide)

    return staticmethod(declare)


class axis:
    """Declares the axes of a block: `T.axis.spatial(extent, binding)`, or `(start, stop)` for the extent."""

    spatial = S = _axis("S")
    reduce = R = _axis("R")
    scan = _axis("C")
    opaque = _axis("O")

    @staticmethod
    def remap(kinds: str, bindings: Sequence[Operand], dtype: str = "int32") -> Value | list[Value]:
        """One axis for each loop variable, with the range of its loop."""
        if len(kinds) != len(bindings) or not set(kinds) <= set("SR"):
            raise ScriptError(
                f"T.axis.remap needs one letter, S or R, for each of its {len(bindings)} loop variables"
            )
        loops: dict[SSAValue, tirx.ForOp] = {}
        for frame in IRBuilder.current().frames:
            if isinstance(frame, ForFrame):
                loops |= frame.loops
        axes: list[Value] = []
        for kind, binding in zip(kinds, map(convert, bindings)):
            if binding.op != "value" or binding.args[0] not in loops:
                raise ScriptError("T.axis.remap takes loop variables; use T.axis.spatial for an expression")
            loop = loops[binding.args[0]]
            axes.append(_add_axis(kind, loop.start, loop.stop, binding, dtype == "int64"))
        if len(axes) == 1:
            return axes[0]
        return axes


def where(predicate: Operand) -> None:
    """Run the block only where `predicate` holds."""
    block = _block("T.where")
    condition = truth(predicate)
    lower = block.outside()
    conditions = lower.conditions(condition)
    if conditions is None:
        conditions = [lower.index(condition) - 1]
        for axis in block.op.axes:  # the ops just emitted stand outside the block
            for use in tuple(axis.var.value.uses):
                if not block.op.is_ancestor(use.operation):
                    use.operation.operands[use.index] = Emitter.before(use.operation).index(axis.binding)
    block.op.set_axes(block.op.axes, [*block.op.predicate, *map(block.in_loop_terms, conditions)])


def _box(region: object, buffer: SSAValue, lower: Lowering) -> frames.Box:
    if isinstance(region, BufferRegion) and not isinstance(region.buffer, Window):
        indices: Sequence[Any] = region.indices
    elif isinstance(region, PrimExpr) and not region.lanes:
        indices = region.args[1]
    else:
        return [ZERO] * len(shape_of(buffer)), list(shape_of(buffer))
    origin: list[Expr] = []
    sizes: list[Expr] = []
    for index in indices:
        if not isinstance(index, slice):
            index = slice(index, convert(index) + 1)
        start = lower.index(index.start)
        origin.append(start)
        sizes.append(lower.index(index.stop) - start)
    return origin, sizes


def _buffer_of(region: object, access: str) -> SSAValue:
    if isinstance(region, BufferRegion | LocalScalar):
        return region.buffer.value
    if isinstance(region, BufferValue):
        return region.value
    if isinstance(region, PrimExpr) and region.op == "load":
        return region.args[0]
    raise ScriptError(f"T.{access} takes elements or slices of buffers")


def _declare(access: str, regions: Sequence[object]) -> None:
    block = _block(f"T.{access}")
    declared = block.declared.setdefault(access, [])
    for region in regions:
        if isinstance(region, list | tuple):
            _declare(access, region)
            continue
        while isinstance(region, PrimExpr) and region.op in ("reinterpret", "cast", "shr"):
            region = region.args[0]  # an element of a buffer in memory of another type
        if isinstance(region, PrimExpr) and region.op == "unallocated":
            continue
        buffer = _buffer_of(region, access)
        block.regions.setdefault((access, buffer), []).append(partial(_box, region, buffer))
        if buffer not in declared:
            declared.append(buffer)


def reads(*regions: object) -> None:
    """Number the buffers that the block reads. The regions themselves are derived from the body."""
    _declare("reads", regions)


def writes(*regions: object) -> None:
    """Number the buffers that the block writes. The regions themselves are derived from the body."""
    _declare("writes", regions)


def sblock_attr(attrs: Mapping[str, object]) -> None:
    """Annotate the enclosing block."""
    annotations = annotations_of(attrs)
    if (block := IRBuilder.current().find(SBlockFrame)) is not None:
        block.op.attributes |= annotations
        return
    attributes = function_frame().op.attributes
    earlier = attributes.get(function.ROOT_ANNOTATIONS)
    if isinstance(earlier, DictionaryAttr):
        annotations = {**earlier.data, **annotations}
    attributes[function.ROOT_ANNOTATIONS] = DictionaryAttr(annotations)


def init() -> frames.InitFrame:
    """The statements that start a reduction."""
    return frames.InitFrame()


def If(condition: Operand) -> frames.IfFrame:
    return frames.IfFrame(condition)


def Then() -> frames.BranchFrame:
    return frames.BranchFrame(0)


def Else() -> frames.BranchFrame:
    return frames.BranchFrame(1)


def While(condition: Operand) -> frames.WhileFrame:
    return frames.WhileFrame(condition)


def Assert(condition: Operand, message: Any = "assertion failed") -> None:
    """End the call with an error unless `condition` holds."""
    if isinstance(message, tuple | list) and len(message) == 2:  # TVM prints (error class, [parts])
        message = "".join(map(str, message[1]))
    lower = lowering()
    lower.emitter.add(tirx.AssertOp.get(lower.value(truth(condition)), str(message)))


def check_index(index: Operand, extent: Operand, subject: str) -> None:
    """End the call with an error unless `0 <= index < extent`."""
    lower = lowering()
    lower.emitter.add(tirx.CheckIndexOp.get(lower.index(index), lower.index(extent), str(subject)))


def evaluate(value: Operand | Allreduce) -> None:
    """Make a call for its effect. Any other expression has none."""
    if isinstance(value, ExternalCall):
        value.emit_call(lowering(), None)
    elif isinstance(value, Allreduce):
        value.emit()
    elif value is not None:
        convert(value)


def assume(condition: Operand) -> None:
    """A promise that nothing checks, for the pass `UseAssumeToReduceBranches`."""
    lower = lowering()
    holds = truth(condition)
    if not holds.lanes:
        lower.emitter.add(tirx.AssumeOp.create(operands=[lower.value(holds)]))


class _Undefined(PrimExpr):
    def emit(self, lower: Lowering) -> SSAValue:
        return lower.emitter.value(tirx.UndefOp.create(result_types=[self.type.value]))


def undef(dtype: str = "int32") -> PrimExpr:
    """A number whose value does not matter."""
    return _Undefined("emitted", ["undef"], split_dtype(dtype)[0])


def start_profile_intrinsic(id: object) -> None:
    """Start the timer of this name or number."""
    lowering().emitter.add(tirx.StartTimerOp.get(str(plain(id))))


def end_profile_intrinsic(id: object) -> None:
    lowering().emitter.add(tirx.StopTimerOp.get(str(plain(id))))


def _leave(word: str) -> None:
    for frame in reversed(IRBuilder.current().frames):
        if isinstance(frame, frames.InitFrame):
            break
        if isinstance(frame, frames.LoopFrame):
            return frame.exits.leave(lowering().emitter, for_good=word == "break")
    raise ScriptError(f"`{word}` must stand in a loop, and cannot leave a T.init")


def break_loop() -> None:
    """End the innermost loop."""
    _leave("break")


def continue_loop() -> None:
    """Go on with the next iteration of the innermost loop."""
    _leave("continue")


def static_assert(condition: Operand, message: str = "") -> None:
    """Refuse the program unless a Python value is true."""
    if condition:
        return
    if message:
        raise ScriptError(f"static assertion failed: {message}")
    raise ScriptError("static assertion failed")


_SCOPES = ("async_scope", "double_buffer_scope")
_QUEUES = _COMMIT, _WAIT, _PENDING = (
    "async_commit_queue_scope",
    "async_wait_queue_scope",
    "async_wait_inflight_count",
)
_DROPPED = (
    "pragma_",
    "device_scope",
    "device_id",
    "device_type",
    "fragment_",
    "volatile_scope",
    "storage_alignment",
)


def attr(node_or_dict: Any, attr_key: str | None = None, value: Operand | None = None) -> frames.HintFrame:
    """TVM's attribute statement. A scope becomes an annotated loop of one iteration; a pragma is dropped."""
    if isinstance(node_or_dict, CommReducer) and attr_key == "reduce_scope":
        return ReduceScope(node_or_dict)
    given: Any = node_or_dict if attr_key is None else {attr_key: value}
    values = {str(key): item for key, item in given.items()}
    for key in values:
        if not key.startswith((*_DROPPED, *_SCOPES, *_QUEUES)):
            raise ScriptError(
                f"T.attr is not supported with the key {key!r}, only with a pragma or {_SCOPES}"
            )
    annotations = {key: 1 for key in values if key in _SCOPES}
    if _COMMIT in values or _PENDING in values:
        return frames.QueueFrame(annotations, values.get(_PENDING), commits=_COMMIT in values)
    return frames.HintFrame(annotations)
