"""Lowers the loads and stores of a kernel. A GPU has only aligned vectors of up to 16 bytes, and no masks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeVar

from xdsl.dialects import llvm
from xdsl.dialects.builtin import UnitAttr, i8, i32, i64
from xdsl.ir import Attribute, Block, SSAValue

from xtir.backends.cuda.swizzles import CHUNK_BYTES, LINE_BYTES, Swizzle
from xtir.backends.llvm.code import POINTER, integer
from xtir.backends.llvm.indices import Indices
from xtir.backends.llvm.memory import MemoryLowering
from xtir.dialects import gpux, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import LANE, Expr, const, simplify
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import is_vector
from xtir.passes.analysis.threads import fits_32_bits, is_written

WIDEST_BYTES = 16
Result = TypeVar("Result", SSAValue, None)
"""What an access gives: a load its value, a store nothing."""


class NarrowIndices(Indices):
    """Computes in 32 bits where the bounds allow it, as 64 take two registers and two instructions."""

    def fits(self, expr: Expr) -> bool:
        return fits_32_bits(expr, self.facts())

    def value(self, expr: Expr, type: Attribute = i64) -> SSAValue:
        if type != i64 or not expr.terms or not self.fits(expr):
            return super().value(expr, type)
        return self.remembered((expr, "wide"), lambda: self.code.resize(self.value(expr, i32), i64))


class DeviceMemory(MemoryLowering):
    def __init__(self, indices: Indices, swizzles: dict[SSAValue, Swizzle]) -> None:
        super().__init__(indices)
        self.swizzles = swizzles

    def unswizzled(self, buffer: SSAValue, offset: Expr) -> SSAValue:
        """The address at which the hardware starts, when it applies the swizzle itself."""
        return self._address(buffer, offset)

    def _swizzled(self, buffer: SSAValue, offset: Expr, swizzle: Swizzle) -> SSAValue:
        code = self.code
        place = self.indices.value(
            swizzle.in_panels(offset, self.indices.facts()) * swizzle.element_bytes, i32
        )
        line = code.binary("lshr", place, (LINE_BYTES // CHUNK_BYTES).bit_length() - 1)
        place = code.binary("xor", place, code.binary("and", line, swizzle.width_bytes - CHUNK_BYTES))
        return code.offset(self.indices.lookup(buffer), i8, place)

    def pointer(self, op: tirx.AccessOp, lane: int = 0) -> SSAValue:
        """The address of one lane."""
        varying, uniform = self._index(op)
        swizzle = self.swizzles.get(root_buffer(op.buffer))
        if any(v is not LANE and is_vector(v) for v in varying.vars):
            if swizzle is not None:
                raise XtirError("a buffer that warpgroups read cannot be gathered from or scattered to", op)
            offsets = self.indices.value(varying, dtypes.vector(i64, op.lanes))
            base = self._address(op.buffer, uniform)
            return self.code.offset(base, self._element(op.buffer), self.code.extract(offsets, lane))
        index = varying.substitute({LANE: const(lane)})
        if any(index.calls()):
            index = simplify(index, self.indices.facts())
        if swizzle is not None:
            return self._swizzled(op.buffer, uniform + index, swizzle)
        return self._address(op.buffer, uniform + index)

    def _is_in_registers(self, op: tirx.AccessOp) -> bool:
        return self.indices.lookup(op.buffer).type == POINTER

    def _width(self, op: tirx.AccessOp) -> int:
        """How many lanes one instruction can take."""
        varying, uniform = self._index(op)
        if varying != LANE.expr:
            return 1
        if self._is_in_registers(op):  # which have no alignment
            return op.lanes
        width = math.gcd(op.lanes, WIDEST_BYTES // buffers.dtype_of(op.buffer).bytes)
        while uniform.split_multiple(width)[1] != 0:
            width //= 2
        return width

    def _alignment(self, op: tirx.AccessOp, width: int) -> Attribute:
        element_bytes = buffers.dtype_of(op.buffer).bytes
        if self._is_in_registers(op):
            return integer(element_bytes)
        return integer(element_bytes * width)

    def _read(self, op: tirx.LoadOp, pointer: SSAValue, width: int) -> SSAValue:
        type = self._element(op.buffer)
        if width > 1:
            type = dtypes.vector(type, width)
        value = self.code.op(
            llvm.LoadOp, [pointer], type, alignment=self._alignment(op, width), ordering=integer(0)
        )
        is_marked = any(isinstance(use.operation, gpux.ReadOnlyOp) for use in op.value.uses)
        if is_marked and not is_written(op.buffer):
            value.owner.attributes["invariant"] = UnitAttr()  # a property upstream, which xDSL's op lacks
        return value

    def _write(self, op: tirx.StoreOp, value: SSAValue, pointer: SSAValue, width: int) -> None:
        self.code.op(llvm.StoreOp, [value, pointer], None, alignment=self._alignment(op, width))

    def _either(
        self, condition: SSAValue, first: Callable[[], Result], second: Callable[[], Result]
    ) -> Result:
        """Emit a branch. It gives a value if its arms do."""
        code = self.code
        arms = [code.new_block(), code.new_block()]
        code.branch(condition, *arms)
        values: list[Result] = []
        ends: list[Block] = []
        for arm, emit in zip(arms, (first, second)):
            code.block = arm
            with self.indices.scope():
                values.append(emit())
            ends.append(code.block)
        done = code.new_block()
        for value, end in zip(values, ends):
            code.block = end
            if value is None:
                code.jump(done)
            else:
                code.jump(done, value)
        code.block = done
        if values[0] is None:
            return values[0]
        return done.insert_arg(values[0].type, 0)

    def _masked(
        self, op: tirx.AccessOp, mask: SSAValue, whole: Callable[[], Result], by_lane: Callable[[], Result]
    ) -> Result:
        """Wide instructions serve when all the lanes are on."""
        if self._width(op) == 1 or self._is_in_registers(op):
            return by_lane()
        lanes = [self.code.extract(mask, lane) for lane in range(op.lanes)]
        return self._either(reduce(partial(self.code.binary, "and"), lanes), whole, by_lane)

    def _joined(self, op: tirx.LoadOp, scalars: Sequence[SSAValue]) -> SSAValue:
        vector = self.code.undefined(dtypes.vector(self._element(op.buffer), op.lanes))
        for lane, scalar in enumerate(scalars):
            vector = self.code.insert(vector, scalar, lane)
        return vector

    def _load_whole(self, op: tirx.LoadOp) -> SSAValue:
        width = self._width(op)
        pointers = [self.pointer(op, lane) for lane in range(0, op.lanes, width)]
        parts = {pointer: self._read(op, pointer, width) for pointer in dict.fromkeys(pointers)}
        if width == 1:
            return self._joined(op, [parts[pointer] for pointer in pointers])
        if width == op.lanes:
            return parts[pointers[0]]
        scalars = [self.code.extract(parts[pointer], lane) for pointer in pointers for lane in range(width)]
        return self._joined(op, scalars)

    def _load_lane(self, op: tirx.LoadOp, mask: SSAValue, lane: int) -> SSAValue:
        zero = self.code.constant(0, self._element(op.buffer))
        is_on = self.code.extract(mask, lane)
        return self._either(is_on, lambda: self._read(op, self.pointer(op, lane), 1), lambda: zero)

    def _load_by_lane(self, op: tirx.LoadOp, mask: SSAValue) -> SSAValue:
        return self._joined(op, [self._load_lane(op, mask, lane) for lane in range(op.lanes)])

    def load(self, op: tirx.LoadOp, mask: SSAValue | None) -> SSAValue:
        if not op.lanes:
            value = self._read(op, self.pointer(op), 1)
        elif mask is None:
            value = self._load_whole(op)
        else:
            value = self._masked(
                op, mask, partial(self._load_whole, op), partial(self._load_by_lane, op, mask)
            )
        if buffers.dtype_of(op.buffer) is dtypes.BOOL:
            return self.code.compare("ne", value, 0)
        return value

    def _store_part(self, op: tirx.StoreOp, value: SSAValue, first: int, width: int) -> None:
        if width == 1:
            value = self.code.extract(value, first)
        elif width < op.lanes:
            value = self.code.shuffle(value, value, range(first, first + width))
        self._write(op, value, self.pointer(op, first), width)

    def _store_whole(self, op: tirx.StoreOp, value: SSAValue) -> None:
        width = self._width(op)
        for first in range(0, op.lanes, width):
            self._store_part(op, value, first, width)

    def _store_by_lane(self, op: tirx.StoreOp, value: SSAValue, mask: SSAValue) -> None:
        for lane in range(op.lanes):
            self._either(
                self.code.extract(mask, lane), partial(self._store_part, op, value, lane, 1), lambda: None
            )

    def store(self, op: tirx.StoreOp, value: SSAValue, mask: SSAValue | None) -> None:
        value = self.code.convert("zext", value, self._element(op.buffer))
        if not op.lanes:
            self._write(op, value, self.pointer(op), 1)
        elif mask is None:
            self._store_whole(op, value)
        else:
            self._masked(
                op, mask, partial(self._store_whole, op, value), partial(self._store_by_lane, op, value, mask)
            )

    def prefetch(self, op: tirx.PrefetchOp) -> None:
        """A GPU hides latency with its other warps."""
