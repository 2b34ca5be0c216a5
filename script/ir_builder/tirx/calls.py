"""Calls of C functions and GPU intrinsics, and the pointers that they take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from xtir.dialects import gpux, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx import intrinsics
from xtir.dialects.tirx.memory import root_buffer
from xtir.script.ir_builder.attributes import plain
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.tirx.buffers import handle
from xtir.script.ir_builder.tirx.elements import BufferData, BufferValue, Window, first_lane, load_of
from xtir.script.ir_builder.tirx.expr import DTypeLike, Operand, PrimExpr, cast, convert, split_dtype
from xtir.script.ir_builder.tirx.frames import SBlockFrame, function_frame
from xtir.script.ir_builder.tirx.lowering import Lowering
from xtir.script.ir_builder.tirx.pointers import READS_AND_WRITES, BufferPointer, pointer_into

INTRINSICS = [
    *intrinsics.WARP_CALLS,
    intrinsics.ASYNC_COPY,
    "tvm_bmma_sync",
    "ptx_mma_sp",
    *sorted(gpux.CALLS),
]
FUNCTION_CALL = "call_function"


@dataclass(eq=False)
class IndexArgument:
    """`T.index_argument(n)`: an argument of `T.call_kernel` that the kernel uses in shapes and indices."""

    value: Operand


Argument = str | BufferPointer | BufferData | IndexArgument | PrimExpr


def address_of(place: BufferValue | Operand) -> BufferPointer:
    """The address of `A[i, j]`, or of the first element of `A`."""
    if isinstance(place, BufferValue):
        return place.access_ptr("rw")
    element = convert(place)
    if element.op == "reinterpret":  # an element of a buffer in memory of another type
        element = element.args[0]
    buffer, indices, _ = load_of(element).args
    return BufferPointer(buffer, [first_lane(index) for index in indices])


def _memory_of(data: object) -> object:
    """A buffer stands for its memory, and so does its handle."""
    if isinstance(data, BufferValue):
        return data.data
    if isinstance(data, handle) and data.buffer is not None:
        return data.buffer.data
    return data


def _past_own_offset(offset: Operand) -> Operand | None:
    """What a sum adds to the `A.elem_offset` that it starts with."""
    match offset:
        case PrimExpr(op="offset", args=(_, None)):
            return 0
        case PrimExpr(op="add", args=(first, rest)) if (before := _past_own_offset(first)) is not None:
            return rest if isinstance(before, int) else convert(before) + rest
    return None


def tvm_access_ptr(
    ptype: object, data: object, offset: Operand, extent: object, rw_mask: int
) -> BufferPointer:
    """`A.access_ptr` as TVM prints it."""
    memory = _memory_of(data)
    if not isinstance(memory, BufferData):
        raise ScriptError("T.tvm_access_ptr takes A.data for a buffer A")
    buffer = memory.buffer.value
    if (rest := _past_own_offset(offset)) is not None:
        offset = rest
    elif isinstance(buffer.owner, tirx.ViewOp):
        raise ScriptError("the offset of a pointer into a view A starts with A.elem_offset")
    return pointer_into(buffer, rw_mask, offset, getattr(ptype, "dtype", ptype))


def isnullptr(pointer: object) -> PrimExpr:
    """False: every buffer has memory."""
    if not isinstance(pointer, handle | BufferData | BufferPointer):
        raise ScriptError("T.isnullptr takes a handle, a pointer, or A.data for a buffer A")
    return convert(False)


def _footprint(buffer: SSAValue, access: Sequence[str], lower: Lowering) -> list[tirx.OpaqueAccessOp]:
    """What a call may touch through a pointer: the regions that the block declares, or all of `buffer`."""
    block = IRBuilder.current().find(SBlockFrame)
    declared = {} if block is None else block.regions
    source = buffer
    if isinstance(buffer.owner, tirx.ViewOp):
        source = buffer.owner.source
    declared_kinds = [kind for kind in access if (kind, source) in declared]
    shape = buffers.shape_of(buffer)
    whole = ([ZERO] * len(shape), shape)
    found: list[tirx.OpaqueAccessOp] = []
    for kind in declared_kinds or access:
        boxes = [box(lower) for box in declared.get((kind, buffer), ())]
        for origin, sizes in boxes or [whole]:
            found.append(tirx.OpaqueAccessOp.get(kind.removesuffix("s"), buffer, origin, sizes))
    return found


def _require_declared_layout(buffer: SSAValue) -> None:
    root = root_buffer(buffer)
    if root in function_frame().declared_strides:
        raise ScriptError(
            f"a call cannot take {name_of(root)}, as the array that it runs on does not have the declared "
            "strides; give the padding an extent instead"
        )


def _argument(given: object, is_intrinsic: bool) -> Argument:
    given = _memory_of(given)
    if isinstance(given, BufferPointer):
        _require_declared_layout(given.buffer)
    elif isinstance(given, BufferData):
        _require_declared_layout(given.buffer.value)
    if isinstance(given, str | BufferPointer | BufferData | IndexArgument):
        return given
    expr = convert(given)
    if not is_intrinsic and not expr.lanes and not expr.type.is_float and expr.type.bits < 32:
        return cast(expr, dtypes.INT32)  # as C does
    return expr


def _emit_argument(argument: Argument, lower: Lowering) -> tuple[SSAValue | str, list[tirx.OpaqueAccessOp]]:
    """Its value, and what the call may touch through it."""
    match argument:
        case BufferPointer():
            return argument.emit(lower), _footprint(argument.buffer, argument.access, lower)
        case BufferData():
            return argument.buffer.value, _footprint(argument.buffer.value, READS_AND_WRITES, lower)
        case IndexArgument():
            return lower.emitter.index(lower.index(argument.value)), []
        case str():
            return argument, []
    return lower.value(argument), []


class ExternalCall(PrimExpr):
    """A call of a C function or of a GPU intrinsic."""

    def __init__(self, callee: str, arguments: Sequence[object], dtype: DTypeLike, intrinsic: bool) -> None:
        self.void = str(dtype) in ("", "void", "handle")
        type, lanes = split_dtype(dtypes.INT32 if self.void else dtype)
        super().__init__("emitted", [id(self)], type, lanes)
        self.callee = callee
        self.intrinsic = intrinsic
        self.arguments = [_argument(argument, intrinsic) for argument in arguments]

    def emit(self, lower: Lowering) -> SSAValue:
        if self.void:
            raise ScriptError(f"{self.callee} gives no value")
        return self.emit_call(lower, self.type).results[0]

    def emit_call(self, lower: Lowering, type: DType | None) -> tirx.OpaqueOp:
        values: list[SSAValue | str] = []
        touched: dict[tuple[object, ...], tirx.OpaqueAccessOp] = {}
        for argument in self.arguments:
            value, accesses = _emit_argument(argument, lower)
            values.append(value)
            for op in accesses:
                if touched.setdefault((op.mode, op.buffer, op.exprs), op) is not op:
                    op.erase()
        for op in sorted(touched.values(), key=lambda op: op.mode.data):
            lower.emitter.add(op)
        result = None
        if type is not None:
            result = dtypes.vector(type.value, self.lanes)
        if self.intrinsic and self.callee in gpux.CALLS:
            return lower.emitter.add(gpux.from_call(self.callee, values, result))
        return lower.emitter.add(tirx.CallOp.get(self.callee, values, result, self.intrinsic))


def call_extern(*arguments: Any, dtype: DTypeLike | None = None) -> ExternalCall:
    """`T.call_extern("float32", "cbrtf", x)`; the type may also be given as `dtype`."""
    if dtype is not None:
        arguments = (dtype, *arguments)
    if len(arguments) < 2 or not isinstance(arguments[1], str):
        raise ScriptError("T.call_extern takes a result type, the name of a function, and its arguments")
    result_type, callee, *passed = arguments
    return ExternalCall(callee, passed, result_type, intrinsic=False)


def intrinsic(name: str) -> Callable[..., ExternalCall]:
    def call(*arguments: Any, dtype: DTypeLike = "void") -> ExternalCall:
        number = gpux.CALLS.get(name, gpux.GpuOp).TYPED_ARGUMENT
        if dtype == "void" and number is not None and number < len(arguments):
            dtype = convert(arguments[number]).dtype
        return ExternalCall(name, arguments, dtype, intrinsic=True)

    return call


def tvm_storage_sync(
    storage_scope: str, is_load: object = False, num_blocks: object = -1, dtype: DTypeLike = "void"
) -> ExternalCall:
    """A barrier for the threads of a block. The other arguments are for one across blocks."""
    if storage_scope == "global" and plain(num_blocks) != -1:
        raise ScriptError("the blocks of a kernel cannot wait for each other; end the kernel here instead")
    return ExternalCall("tvm_storage_sync", [storage_scope], "void", intrinsic=True)


def call_ffi_kernel(*arguments: Any, launch_params: Sequence[str], ret_ty: object = None) -> ExternalCall:
    """A launch as TVM's `SplitHostDevice` prints it. The sizes at the end are the kernel's own again."""
    if len(arguments) <= len(launch_params) or not isinstance(arguments[0], str):
        raise ScriptError(
            "T.call_ffi_kernel takes a name, the kernel's arguments, and one for each launch_param"
        )
    return call_function(*arguments[: len(arguments) - len(launch_params)])


def call_function(name: str, *arguments: Any) -> ExternalCall:
    """A call of another PrimFunc of the module, which takes its place when the module is whole."""
    passed: list[Any] = [name]
    for argument in arguments:
        if isinstance(argument, Window):
            raise ScriptError("a function takes a whole buffer, or a view that T.match_buffer has made")
        is_size = isinstance(argument, int | PrimExpr) and convert(argument).type in (
            dtypes.INT32,
            dtypes.INT64,
        )
        passed.append(IndexArgument(argument) if is_size else argument)
    return ExternalCall(FUNCTION_CALL, passed, "void", intrinsic=True)


class OwnModule:
    """What the name of a module's class means in its PrimFuncs: `Module.f(...)` calls another of them."""


class Family:
    """The intrinsics that TVM keeps under one name, such as `T.ptx_legacy`."""

    def __init__(self, name: str) -> None:
        self._name = name
        for callee, spelling in intrinsics.SPELLINGS.items():
            family, _, member = spelling.partition(".")
            if family == name:
                setattr(self, member, intrinsic(callee))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"T.{self._name}.{name} cannot be used: this GPU intrinsic is not supported")
