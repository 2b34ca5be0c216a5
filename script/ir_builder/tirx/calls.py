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
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.tirx.buffers import BufferData, BufferValue, load_of
from xtir.script.ir_builder.tirx.expr import DTypeLike, Operand, PrimExpr, cast, convert, split_dtype
from xtir.script.ir_builder.tirx.frames import SBlockFrame
from xtir.script.ir_builder.tirx.lowering import Lowering
from xtir.script.ir_builder.tirx.pointers import READS_AND_WRITES, BufferPointer, pointer_into

INTRINSICS = (
    "tvm_mma_sync tvm_bmma_sync tvm_load_matrix_sync tvm_store_matrix_sync tvm_fill_fragment "
    "ptx_mma ptx_mma_sp ptx_ldmatrix ptx_cp_async mma_store mma_fill"
).split() + sorted(gpux.CALLS)


@dataclass(eq=False)
class IndexArgument:
    """`T.index_argument(n)`: an argument of `T.call_kernel` that the kernel uses in shapes and indices."""

    value: Operand


Argument = str | BufferPointer | BufferData | IndexArgument | PrimExpr


def address_of(place: BufferValue | Operand) -> BufferPointer:
    """The address of `A[i, j]`, or of the first element of `A`."""
    if isinstance(place, BufferValue):
        return BufferPointer(place.value, None)
    buffer, indices, _ = load_of(place).args
    return BufferPointer(buffer, indices)


def tvm_access_ptr(
    ptype: object, data: BufferData, offset: Operand, extent: object, rw_mask: int
) -> BufferPointer:
    """`A.access_ptr` as TVM prints it."""
    if not isinstance(data, BufferData):
        raise ScriptError("T.tvm_access_ptr takes A.data for a buffer A")
    match offset:
        case PrimExpr(op="offset"):
            offset = 0
        case PrimExpr(op="add", args=(PrimExpr(op="offset"), rest)):
            offset = rest
        case _ if isinstance(data.buffer.value.owner, tirx.ViewOp):
            raise ScriptError("the offset of a pointer into a view A starts with A.elem_offset")
    return pointer_into(data.buffer.value, rw_mask, offset)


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


def _argument(given: Argument | Operand, is_intrinsic: bool) -> Argument:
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

    def __init__(
        self, callee: str, arguments: Sequence[Argument | Operand], dtype: DTypeLike, intrinsic: bool
    ) -> None:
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
