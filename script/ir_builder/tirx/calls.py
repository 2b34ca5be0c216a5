"""Calls of C functions and GPU intrinsics, and the pointers that they take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from xtir.dialects import buffers, dtypes, tirx
from xtir.dialects.dtypes import DType
from xtir.dialects.errors import ScriptError
from xtir.dialects.index import ZERO
from xtir.dialects.index.expr import product
from xtir.dialects.tirx import intrinsics
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.ir_builder.tirx.buffers import BufferData, BufferValue, load_of
from xtir.script.ir_builder.tirx.expr import PrimExpr, cast, convert, split_dtype
from xtir.script.ir_builder.tirx.frames import SBlockFrame
from xtir.script.ir_builder.tirx.lowering import Lowering

INTRINSICS = (
    "tvm_mma_sync tvm_bmma_sync tvm_load_matrix_sync tvm_store_matrix_sync tvm_fill_fragment "
    "ptx_mma ptx_mma_sp ptx_ldmatrix ptx_cp_async mma_store mma_fill"
).split() + sorted(intrinsics.KNOWN)
_ACCESS = {1: ("reads",), 2: ("writes",), 3: ("reads", "writes")}


@dataclass(eq=False)
class Pointer:
    """The address of an element: at `indices`, or `offset` elements into the buffer."""

    buffer: SSAValue
    indices: Sequence[Any] | None
    offset: Any = 0
    access: Sequence[str] = _ACCESS[3]

    def emit(self, lower: Lowering) -> SSAValue:
        if self.indices is not None:
            places = [lower.index(index) for index in self.indices]
        else:
            flat, shape = lower.index(self.offset), buffers.shape_of(self.buffer)
            digits = [flat // product(shape[axis + 1 :]) for axis in range(len(shape))]
            places = digits[:1] + [digit % extent for digit, extent in zip(digits[1:], shape[1:])]
        return lower.emitter.value(tirx.AddressOp.get(self.buffer, places))


@dataclass(eq=False)
class Size:
    """`T.index_argument(n)`: an argument of `T.call_kernel` that the kernel uses in shapes and indices."""

    value: Any


def address_of(place: Any) -> Pointer:
    """The address of `A[i, j]`, or of the first element of `A`."""
    if isinstance(place, BufferValue):
        return Pointer(place.value, None)
    return Pointer(*load_of(place).args[:2])


def access_ptr(
    buffer: BufferValue, access_mask: Any, ptr_type: str = "handle", offset: Any = 0, **_: Any
) -> Pointer:
    mask = {"r": 1, "w": 2, "rw": 3, "wr": 3}.get(access_mask, access_mask)
    if mask not in _ACCESS:
        raise ScriptError('the access of a pointer is "r", "w" or "rw"')
    return Pointer(buffer.value, None, offset, _ACCESS[mask])


def tvm_access_ptr(ptype: Any, data: Any, offset: Any, extent: Any, rw_mask: int) -> Pointer:
    """`A.access_ptr` as TVM prints it."""
    if not isinstance(data, BufferData):
        raise ScriptError("T.tvm_access_ptr takes A.data for a buffer A")
    first, *rest = offset.args if getattr(offset, "op", None) == "add" else [offset]
    if getattr(first, "op", None) == "offset":
        offset = rest[0] if rest else 0
    elif isinstance(data.buffer.value.owner, tirx.ViewOp):
        raise ScriptError("the offset of a pointer into a view A starts with A.elem_offset")
    return access_ptr(data.buffer, rw_mask, offset=offset)


def _footprint(buffer: SSAValue, access: Sequence[str], lower: Lowering) -> list[tirx.OpaqueAccessOp]:
    """What a call may touch through a pointer: the regions that the block declares, or all of `buffer`."""
    block, shape = IRBuilder.current().find(SBlockFrame), buffers.shape_of(buffer)
    declared = {} if block is None else block.regions
    source = buffer.owner.source if isinstance(buffer.owner, tirx.ViewOp) else buffer
    known = [kind for kind in _ACCESS[3] if (kind, source) in declared]
    found: list[tirx.OpaqueAccessOp] = []
    for kind in [kind for kind in known if kind in access] or access:
        boxes = [box(lower) for box in declared.get((kind, buffer), ())] or [([ZERO] * len(shape), shape)]
        found += [tirx.OpaqueAccessOp.get(kind[:-1], buffer, *box) for box in boxes]
    return found


class Call(PrimExpr):
    def __init__(self, callee: str, arguments: Sequence[Any], dtype: Any, intrinsic: bool) -> None:
        self.void = str(dtype) in ("", "void", "handle")
        type, lanes = (dtypes.INT32, 0) if self.void else split_dtype(dtype)
        super().__init__("emitted", [id(self)], type, lanes)
        self.callee, self.intrinsic = callee, intrinsic
        self.arguments = [
            a if isinstance(a, str | Pointer | BufferData | Size) else convert(a) for a in arguments
        ]
        for number, argument in enumerate(self.arguments) if not intrinsic else ():
            if isinstance(argument, PrimExpr) and not argument.type.is_float and argument.type.bits < 32:
                self.arguments[number] = cast(argument, dtypes.INT32)  # as C does

    def emit(self, lower: Lowering) -> SSAValue:
        if self.void:
            raise ScriptError(f"{self.callee} gives no value")
        return self.emit_call(lower, self.type).results[0]

    def emit_call(self, lower: Lowering, type: DType | None) -> tirx.CallOp:
        values: list[SSAValue | str] = []
        touched: dict[tuple[object, ...], tirx.OpaqueAccessOp] = {}
        for argument in self.arguments:
            if isinstance(argument, Pointer):
                values.append(argument.emit(lower))
                ops = _footprint(argument.buffer, argument.access, lower)
            elif isinstance(argument, BufferData):
                values.append(argument.buffer.value)
                ops = _footprint(argument.buffer.value, _ACCESS[3], lower)
            elif isinstance(argument, Size):
                values.append(lower.emitter.index(lower.index(argument.value)))
                ops = []
            else:
                values.append(argument if isinstance(argument, str) else lower.value(argument))
                ops = []
            for op in ops:
                if touched.setdefault((op.mode, op.buffer, op.exprs), op) is not op:
                    op.erase()
        for op in sorted(touched.values(), key=lambda op: op.mode.data):
            lower.emitter.add(op)
        result = None if type is None else dtypes.vector(type.value, self.lanes)
        return lower.emitter.add(tirx.CallOp.get(self.callee, values, result, self.intrinsic))


def call_extern(*arguments: Any, dtype: Any = None) -> Call:
    """`T.call_extern("float32", "cbrtf", x)`; the type may also be given as `dtype`."""
    given = arguments if dtype is None else (dtype, *arguments)
    if len(given) < 2 or not isinstance(given[1], str):
        raise ScriptError("T.call_extern takes a result type, the name of a function, and its arguments")
    return Call(given[1], given[2:], given[0], False)


def intrinsic(name: str) -> Callable[..., Call]:
    def call(*arguments: Any, dtype: Any = "void") -> Call:
        number = intrinsics.typed_argument(name)
        if dtype == "void" and number is not None and number < len(arguments):
            dtype = convert(arguments[number]).dtype
        return Call(name, arguments, dtype, True)

    return call
