"""Lowers loads and stores: contiguous, masked, strided, or gathered and scattered."""

from __future__ import annotations

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i1, i8, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.backends.llvm.code import llvm_type, mangled
from xtir.backends.llvm.indices import Indices, split_lanes
from xtir.dialects import buffers, dtypes, llvmx, tirx
from xtir.dialects.errors import XtirError
from xtir.dialects.index import LANE, Expr
from xtir.dialects.indexed import IndexedOp
from xtir.dialects.rewriting import walk
from xtir.dialects.tirx.memory import root_buffer

_SHUFFLED_STRIDES = (-1, 2, 3, 4)
"""For these, loading the whole stretch and picking lanes is cheaper than a gather."""
_LONGEST_NARROW_STRETCH = 128
"""Most CPUs have no masked load of 8- or 16-bit lanes, and LLVM takes seconds to emulate a longer one."""


def steering(function: Operation) -> set[SSAValue]:
    """The values, and the buffers whose elements, may reach a branch or an index."""
    reached, sources = list[SSAValue](), dict[SSAValue, list[SSAValue]]()
    for op in walk(function):
        operands = list(op.operands)
        owner = op.parent_op() if isinstance(op, tirx.YieldOp) else op
        if isinstance(op, tirx.IfOp | tirx.AssertOp) or isinstance(owner, tirx.WhileOp):
            reached += operands
        elif isinstance(op, IndexedOp):
            reached += operands[op.fixed :]
        assert owner is not None
        for target in [root_buffer(op.buffer)] if isinstance(op, tirx.StoreOp) else owner.results:
            sources.setdefault(target, []).extend(operands)
    for value in reached:
        reached += sources.pop(value, ())
    return set(reached)


class Memory:
    def __init__(self, indices: Indices) -> None:
        self.indices = indices
        self.code = indices.code

    @staticmethod
    def _element(buffer: SSAValue) -> Attribute:
        dtype = buffers.dtype_of(buffer)
        return i8 if dtype is dtypes.BOOL else llvm_type(dtype.value)

    def _address(self, buffer: SSAValue, index: Expr) -> SSAValue:
        base, element, moving = self.indices.lookup(buffer), self._element(buffer), index - index.offset
        if moving.terms:
            base = self.indices.remembered(
                (base, moving), lambda: self.code.offset(base, element, self.indices.value(moving))
            )
        return self.code.offset(base, element, index.offset)

    @staticmethod
    def _index(op: tirx.AccessOp | tirx.PlaceOp) -> tuple[Expr, Expr]:
        if len(op.exprs) != 1:
            raise XtirError("convert-tirx-to-llvm needs buffers of one axis; run flatten-buffer first", op)
        return split_lanes(op.exprs[0])

    def _scattered(self, op: tirx.AccessOp, mask: SSAValue | None) -> tuple[SSAValue, SSAValue]:
        varying, uniform = self._index(op)
        offsets = self.indices.value(varying, self.indices.lane_type(varying, op.lanes))
        operands = self._address(op.buffer, uniform), offsets
        pointers = self.code.op(
            llvmx.GetElementPtrOp, operands, llvmx.PointersType(op.lanes), elem_type=self._element(op.buffer)
        )
        return pointers, self.code.constant(1, dtypes.vector(i1, op.lanes)) if mask is None else mask

    def _masked_load(self, kind: str, address: SSAValue, mask: SSAValue, element: Attribute) -> SSAValue:
        type = dtypes.vector(element, dtypes.lanes(mask.type))
        name = f"masked.{kind}.{mangled(type)}.{mangled(address.type)}"
        return self.code.intrinsic(name, [address, mask, self.code.constant(0, type)], type)

    def load(self, op: tirx.LoadOp, mask: SSAValue | None) -> SSAValue:
        code, element, lanes = self.code, self._element(op.buffer), op.lanes
        varying, uniform = self._index(op)
        stride = varying.stride(LANE) if varying.vars == {LANE} else None
        if not lanes or stride == 1:
            address = self._address(op.buffer, uniform)
            value = (
                code.load(address, dtypes.vector(element, lanes))
                if mask is None
                else self._masked_load("load", address, mask, element)
            )
        elif stride in _SHUFFLED_STRIDES and (
            buffers.dtype_of(op.buffer).bytes >= 4 or lanes * abs(stride) <= _LONGEST_NARROW_STRETCH
        ):
            first = min(0, stride * (lanes - 1))
            picks = [lane * stride - first for lane in range(lanes)]
            off = code.constant(0, dtypes.vector(i1, lanes))
            on = code.constant(1, off.type) if mask is None else mask
            spread = code.shuffle(
                on, off, [picks.index(n) if n in picks else lanes for n in range(lanes * abs(stride))]
            )
            stretch = self._masked_load("load", self._address(op.buffer, uniform + first), spread, element)
            value = code.shuffle(stretch, stretch, picks)
        else:
            value = self._masked_load("gather", *self._scattered(op, mask), element)
        return code.compare("ne", value, 0) if buffers.dtype_of(op.buffer) is dtypes.BOOL else value

    def store(self, op: tirx.StoreOp, value: SSAValue, mask: SSAValue | None) -> None:
        value = self.code.convert("zext", value, self._element(op.buffer))
        varying, uniform = self._index(op)
        if op.lanes and varying != LANE.expr:
            kind, (address, mask) = "scatter", self._scattered(op, mask)
        else:
            kind, address = "store", self._address(op.buffer, uniform)
        if mask is None:
            self.code.store(value, address)
        else:
            self.code.intrinsic(
                f"masked.{kind}.{mangled(value.type)}.{mangled(address.type)}", [value, address, mask], None
            )

    def address(self, op: tirx.AddressOp) -> SSAValue:
        return self.code.op(llvm.PtrToIntOp, [self._address(op.buffer, self._index(op)[1])], i64)

    def prefetch(self, op: tirx.PrefetchOp) -> None:
        for_reading, into_level_two, data = (self.code.constant(flag, i32) for flag in (0, 2, 1))
        address = self._address(op.buffer, self._index(op)[1])
        self.code.intrinsic("prefetch.p0", [address, for_reading, into_level_two, data], None)
