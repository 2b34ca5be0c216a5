"""Lowers loads and stores: contiguous, masked, strided, or gathered and scattered."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i1, i8, i32, i64
from xdsl.ir import Attribute, SSAValue

from xtir.backends.llvm.code import llvm_type, mangled
from xtir.backends.llvm.indices import Indices, split_lanes
from xtir.dialects import llvmx, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import LANE, Expr, const
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError

_MOST_STRETCHES = 4
"""Loading stretches of so many vectors in all, and picking lanes, is cheaper than a gather."""
_LONGEST_NARROW_STRETCH = 128
"""Most CPUs have no masked load of 8- or 16-bit lanes, and LLVM takes seconds to emulate a longer one."""


def _stretches(offsets: Sequence[int]) -> list[range] | None:
    """Whole vectors of memory that hold all the offsets, if a few do."""
    lanes = len(offsets)
    found: list[range] = []
    for offset in sorted(set(offsets)):
        if found and offset < found[-1].stop:
            continue
        if found and offset < found[-1].stop + lanes:
            found[-1] = range(found[-1].start, found[-1].stop + lanes)
        else:
            found.append(range(offset, offset + lanes))
    vectors = sum(map(len, found)) // lanes
    return found if vectors <= _MOST_STRETCHES and len(found) <= lanes // 2 else None


class MemoryLowering:
    def __init__(self, indices: Indices) -> None:
        self.indices = indices
        self.code = indices.code

    @staticmethod
    def _element(buffer: SSAValue) -> Attribute:
        dtype = buffers.dtype_of(buffer)
        return i8 if dtype is dtypes.BOOL else llvm_type(dtype.value)

    def _address(self, buffer: SSAValue, index: Expr) -> SSAValue:
        base = self.indices.lookup(buffer)
        element = self._element(buffer)
        moving = index - index.offset

        def moved() -> SSAValue:
            return self.code.offset(base, element, self.indices.value(moving))

        start = self.indices.remembered((base, moving), moved) if moving.terms else base
        return self.code.offset(start, element, index.offset)

    @staticmethod
    def _index(op: tirx.AccessOp | tirx.PlaceOp) -> tuple[Expr, Expr]:
        if len(op.exprs) != 1:
            raise XtirError("convert-tirx-to-llvm needs buffers of one axis; run flatten-buffer first", op)
        return split_lanes(op.exprs[0])

    def _pointers(self, op: tirx.AccessOp) -> SSAValue:
        """The address of each lane."""
        varying, uniform = self._index(op)
        offsets = self.indices.value(varying, self.indices.lane_type(varying, op.lanes))
        operands = [self._address(op.buffer, uniform), offsets]
        element = self._element(op.buffer)
        return self.code.op(llvmx.GetElementPtrOp, operands, llvmx.PointersType(op.lanes), elem_type=element)

    def _active(self, mask: SSAValue | None, lanes: int) -> SSAValue:
        return self.code.constant(1, dtypes.vector(i1, lanes)) if mask is None else mask

    def _masked_load(self, kind: str, address: SSAValue, mask: SSAValue, element: Attribute) -> SSAValue:
        type = dtypes.vector(element, dtypes.lanes(mask.type))
        name = f"masked.{kind}.{mangled(type)}.{mangled(address.type)}"
        return self.code.intrinsic(name, [address, mask, self.code.constant(0, type)], type)

    def _masked_store(self, kind: str, value: SSAValue, address: SSAValue, mask: SSAValue) -> None:
        name = f"masked.{kind}.{mangled(value.type)}.{mangled(address.type)}"
        self.code.intrinsic(name, [value, address, mask], None)

    def _load_picked(
        self, op: tirx.LoadOp, start: Expr, offsets: Sequence[int], stretch: range, mask: SSAValue | None
    ) -> SSAValue:
        """Loads a stretch, but for the elements that no lane wants, and gives each lane in it its own."""
        code = self.code
        lanes = op.lanes
        lane_at = {offset: lane for lane, offset in enumerate(offsets)}
        off = code.constant(0, dtypes.vector(i1, lanes))
        spread = code.shuffle(
            self._active(mask, lanes), off, [lane_at.get(place, lanes) for place in stretch]
        )
        address = self._address(op.buffer, start + stretch.start)
        loaded = self._masked_load("load", address, spread, self._element(op.buffer))
        return code.shuffle(
            loaded, loaded, [stretch.index(place) if place in stretch else 0 for place in offsets]
        )

    def _load_shuffled(self, op: tirx.LoadOp, mask: SSAValue | None) -> SSAValue | None:
        """If the lanes lie in a fixed pattern, in a few short stretches."""
        varying, uniform = self._index(op)
        if varying.vars != {LANE}:
            return None
        offsets = [varying.substitute({LANE: const(lane)}).offset for lane in range(op.lanes)]
        stretches = _stretches(offsets)
        if stretches is None or (mask is not None and len(set(offsets)) < len(offsets)):
            return None
        if buffers.dtype_of(op.buffer).bytes < 4 and sum(map(len, stretches)) > _LONGEST_NARROW_STRETCH:
            return None
        first, *others = stretches
        value = self._load_picked(op, uniform, offsets, first, mask)
        for stretch in others:
            picks = [lane + op.lanes * (place in stretch) for lane, place in enumerate(offsets)]
            value = self.code.shuffle(value, self._load_picked(op, uniform, offsets, stretch, mask), picks)
        return value

    def _load_stored(self, op: tirx.LoadOp, mask: SSAValue | None) -> SSAValue:
        """The elements as memory has them."""
        element = self._element(op.buffer)
        varying, uniform = self._index(op)
        stride = varying.stride(LANE) if varying.vars == {LANE} else None
        if not op.lanes or stride == 1:
            address = self._address(op.buffer, uniform)
            if mask is None:
                return self.code.load(address, dtypes.vector(element, op.lanes))
            return self._masked_load("load", address, mask, element)
        if (shuffled := self._load_shuffled(op, mask)) is not None:
            return shuffled
        return self._masked_load("gather", self._pointers(op), self._active(mask, op.lanes), element)

    def load(self, op: tirx.LoadOp, mask: SSAValue | None) -> SSAValue:
        value = self._load_stored(op, mask)
        if buffers.dtype_of(op.buffer) is dtypes.BOOL:
            return self.code.compare("ne", value, 0)
        return value

    def store(self, op: tirx.StoreOp, value: SSAValue, mask: SSAValue | None) -> None:
        value = self.code.convert("zext", value, self._element(op.buffer))
        varying, uniform = self._index(op)
        if op.lanes and varying != LANE.expr:
            self._masked_store("scatter", value, self._pointers(op), self._active(mask, op.lanes))
        elif mask is None:
            self.code.store(value, self._address(op.buffer, uniform))
        else:
            self._masked_store("store", value, self._address(op.buffer, uniform), mask)

    def address(self, op: tirx.AddressOp) -> SSAValue:
        _, index = self._index(op)
        return self.code.op(llvm.PtrToIntOp, [self._address(op.buffer, index)], i64)

    def prefetch(self, op: tirx.PrefetchOp) -> None:
        for_reading = self.code.constant(0, i32)
        into_level_two = self.code.constant(2, i32)
        as_data = self.code.constant(1, i32)
        _, index = self._index(op)
        address = self._address(op.buffer, index)
        self.code.intrinsic("prefetch.p0", [address, for_reading, into_level_two, as_data], None)
