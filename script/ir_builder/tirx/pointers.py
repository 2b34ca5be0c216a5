"""The addresses of elements, which only calls can take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO
from xtir.dialects.index.expr import product
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import name_of
from xtir.script.ir_builder.attributes import plain
from xtir.script.ir_builder.tirx.expr import DTypeLike, Operand, convert, split_dtype
from xtir.script.ir_builder.tirx.lowering import Lowering

READS_AND_WRITES = ("reads", "writes")
_ACCESSES = {
    **dict.fromkeys((1, "r"), ("reads",)),
    **dict.fromkeys((2, "w"), ("writes",)),
    **dict.fromkeys((3, "rw", "wr"), READS_AND_WRITES),
}


@dataclass(eq=False)
class BufferPointer:
    """The address of an element: at `indices`, or `offset` elements into the buffer."""

    buffer: SSAValue
    indices: Sequence[Operand] | None
    offset: Operand = 0
    access: Sequence[str] = READS_AND_WRITES

    def emit(self, lower: Lowering) -> SSAValue:
        if self.indices is not None:
            places = [lower.index(index) for index in self.indices]
        elif isinstance(self.buffer.owner, tirx.ViewOp) and self.buffer.owner.shape:
            # Its rows need not follow each other, but the elements of a row do.
            places = [ZERO for _ in self.buffer.owner.shape[1:]] + [lower.index(self.offset)]
        else:
            flat = lower.index(self.offset)
            shape = buffers.shape_of(self.buffer)
            places = [flat // product(shape[axis + 1 :]) for axis in range(len(shape))]
            for axis in range(1, len(shape)):
                places[axis] %= shape[axis]
        return lower.emitter.value(tirx.AddressOp.get(self.buffer, places))


def pointer_into(
    buffer: SSAValue, access_mask: str | int, offset: Operand, dtype: DTypeLike | None = None
) -> BufferPointer:
    """`offset` counts elements of `dtype`, by default those of the buffer."""
    access_mask = plain(access_mask)
    if access_mask not in _ACCESSES:
        raise ScriptError('the access of a pointer is "r", "w" or "rw"')
    if dtype is not None:
        type, lanes = split_dtype(dtype)
        stored = buffers.dtype_of(buffer)
        ratio, rest = divmod(type.bytes * (lanes or 1), stored.bytes)
        if rest:
            raise ScriptError(f"a pointer to {dtype} cannot point into the {stored} of {name_of(buffer)}")
        if ratio > 1:
            offset = convert(offset) * ratio
    return BufferPointer(buffer, None, offset, _ACCESSES[access_mask])
