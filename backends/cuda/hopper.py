"""Lowers the products of warpgroups, bulk copies, and the ops that order them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import BlockArgument, Operation, SSAValue

from xtir.backends.cuda import warps
from xtir.backends.cuda.memory import DeviceMemory
from xtir.backends.cuda.swizzles import CHUNK_BYTES, Swizzle
from xtir.backends.cuda.tensor_maps import MappedTensor
from xtir.backends.llvm.code import integer, llvm_type
from xtir.dialects import gpux, nvvm, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.gpux import SHARED_ALIGNMENT, THREAD_AXES, WARP_SIZE
from xtir.dialects.gpux.hopper import WARPS_IN_GROUP, Factor
from xtir.dialects.index import ZERO, Expr, Var, simplify
from xtir.dialects.index.expr import product, variables
from xtir.dialects.kernels.rewriting import find, users
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import LaunchNest, Variance, is_written

_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
_ADDRESS_MASK = 0x3FFF
"""A descriptor counts in chunks of 16 bytes."""


class Mapping(NamedTuple):
    """A tensor map among the parameters of a kernel."""

    tensor: MappedTensor
    shape: tuple[Expr, ...]
    """In terms of the kernel's arguments."""


def _index(value: SSAValue, at: Operation, analysis: Analysis) -> Expr:
    return analysis.at(at).resolve(var(value).expr)


def _is_multiple(expr: Expr, factor: int) -> bool:
    return expr.split_multiple(factor)[1] == 0


def mapping_of(op: gpux.BulkCopyOp, swizzles: dict[SSAValue, Swizzle], analysis: Analysis) -> Mapping:
    source = root_buffer(op.source)
    size = buffers.dtype_of(source).bytes
    shape = tuple(_index(extent, op, analysis) for extent in op.shape)
    kernel = analysis.function.body.block
    is_known = all(variable.value.owner is kernel for variable in variables(shape))
    if not isinstance(source, BlockArgument) or is_written(source) or not is_known:
        raise XtirError("a bulk copy reads an argument that the kernel does not write, of a known shape", op)
    if product(shape) != product(buffers.shape_of(source)):
        raise XtirError(f"the extents of this bulk copy must multiply to the size of {name_of(source)}", op)
    along_rows = shape[-1], _index(op.corner[-1], op, analysis), ZERO + op.extents[-1]
    if not all(_is_multiple(elements * size, CHUNK_BYTES) for elements in along_rows):
        raise XtirError("the rows of a bulk copy's tensor and of its box must start on 16 bytes", op)
    swizzle = swizzles.get(root_buffer(op.target))
    if swizzle is None:
        return Mapping(MappedTensor(source.index, size, op.extents, 0), shape)
    box = (*op.extents[:-1], swizzle.width)
    return Mapping(MappedTensor(source.index, size, box, swizzle.width_bytes), shape)


class HopperLowering:
    """`maps` has the parameter for each bulk copy."""

    def __init__(
        self, memory: DeviceMemory, nest: LaunchNest, analysis: Analysis, maps: dict[Operation, SSAValue]
    ) -> None:
        self.memory = memory
        self.indices = memory.indices
        self.code = memory.code
        self.get = memory.indices.lookup
        self.nest = nest
        self.analysis = analysis
        self.maps = maps

    def _group_offset(self, op: gpux.WarpgroupMmaOp, factor: Factor, between_warps: int) -> Expr:
        """The offset that the first warp of the group has."""
        offset = _index(factor.offset, op, self.analysis)
        facts = self.analysis.at(op).facts
        rows = next((loop for loop in self.nest.threads if loop.axis == THREAD_AXES[1]), None)
        has_warps = self.nest.extent(THREAD_AXES[0]) == WARP_SIZE
        if rows is None or not has_warps or not _is_multiple(rows.stop, WARPS_IN_GROUP):
            problem = f"warpgroups need {WARP_SIZE} threads on threadIdx.x, and a multiple of"
            raise XtirError(f"{problem} {WARPS_IN_GROUP} warps on threadIdx.y", op)
        variance = Variance(self.nest.root, buffers.is_per_thread)
        others = [variable.value for variable in offset.vars if variable is not rows.var]
        assert op.parent is not None
        is_alike = {loop.axis for loop in variance.of(op.parent, *others)} <= {THREAD_AXES[2]}
        first = Var("group").expr * WARPS_IN_GROUP
        start = offset.substitute({rows.var: first})
        for warp in range(1, WARPS_IN_GROUP):
            distance = simplify(offset.substitute({rows.var: first + warp}) - start, facts)
            is_alike &= distance == warp * between_warps
        if not is_alike:
            problem = "four neighbouring warps on threadIdx.y must all run this product"
            raise XtirError(f"{problem}, on neighbouring rows of its left factor and the same right one", op)
        return simplify(
            offset.substitute({rows.var: rows.var.expr // WARPS_IN_GROUP * WARPS_IN_GROUP}), facts
        )

    def _require_aligned(self, op: Operation, factor: Factor, offset: Expr, window: Sequence[int]) -> None:
        swizzle = self.memory.swizzles[root_buffer(factor.buffer)]
        facts = self.analysis.at(op).facts
        row = simplify(offset // swizzle.columns % swizzle.rows, facts)
        column = simplify(offset % swizzle.columns, facts)
        grain = window[1] if factor.is_k_last else swizzle.width
        is_aligned = all(
            simplify(place % multiple, facts) == 0 for place, multiple in ((row, 8), (column, grain))
        )
        room = [swizzle.rows - window[0] - row, swizzle.columns - window[1] - column]
        if not is_aligned or not facts.proves_all(room):
            problem = f"a warpgroup must read a window inside one tile of {name_of(factor.buffer)}"
            raise XtirError(f"{problem}, from a multiple of 8 rows and of {grain} columns", op)

    def _descriptor(self, op: gpux.WarpgroupMmaOp, factor: Factor, warps_differ: bool) -> SSAValue:
        code = self.code
        swizzle = self.memory.swizzles[root_buffer(factor.buffer)]
        window = list(factor.window)
        between_warps = 0
        if warps_differ and factor.is_k_last:
            between_warps = window[0] * swizzle.columns
            window[0] *= WARPS_IN_GROUP
        elif warps_differ:
            between_warps = window[1]
            window[1] *= WARPS_IN_GROUP
        offset = self._group_offset(op, factor, between_warps)
        self._require_aligned(op, factor, offset, window)
        start = self.memory.unswizzled(factor.buffer, swizzle.in_panels(offset, self.analysis.at(op).facts))
        chunk = code.binary(
            "and", code.binary("lshr", code.op(llvm.PtrToIntOp, [start], i64), 4), _ADDRESS_MASK
        )
        between_panels = 1 if factor.is_k_last else swizzle.rows * swizzle.width_bytes // CHUNK_BYTES
        between_eight_rows = 8 * swizzle.width_bytes // CHUNK_BYTES
        fields = between_panels << 16 | between_eight_rows << 32 | _SWIZZLE_MODES[swizzle.width_bytes] << 62
        return code.binary("or", chunk, fields)

    def multiply(self, op: gpux.WarpgroupMmaOp) -> SSAValue:
        store = op.result.get_user_of_unique_use()
        if not isinstance(store, tirx.StoreOp) or not buffers.is_per_thread(store.buffer):
            raise XtirError("the sums of a warpgroup's product go straight to a local buffer", op)
        a, b = op.factors
        descriptors = [
            self._descriptor(op, a, warps_differ=True),
            self._descriptor(op, b, warps_differ=False),
        ]
        sums = self.get(op.c)
        registers = warps.registers_of(self.code, sums, dtypes.element(sums.type))
        factors = buffers.dtype_of(a.buffer).name
        instruction = nvvm.WgmmaOp.get(factors, descriptors, registers, a.is_k_last, b.is_k_last)
        return warps.vector_of(self.code, warps.fields_of(self.code, self.code.add(instruction)), sums.type)

    def _pin_sums(self) -> None:
        """LLVM does not know that products go on writing their sums, and must not move a use of them."""
        code = self.code
        products = find(self.nest.root, gpux.WarpgroupMmaOp)
        stores = users(*(product.result for product in products))
        for buffer in dict.fromkeys(op.buffer for op in stores if isinstance(op, tirx.StoreOp)):
            size = product(buffers.shape_of(buffer)).offset
            element = llvm_type(buffers.dtype_of(buffer).value)
            places = [code.offset(self.get(buffer), element, number) for number in range(size)]
            pinned = code.add(nvvm.pin([code.load(place, element) for place in places]))
            for value, place in zip(warps.fields_of(code, pinned), places):
                code.store(value, place)

    def _mbarrier(self, barriers: SSAValue, slot: SSAValue) -> SSAValue:
        return self.code.offset(self.get(barriers), i64, self.get(slot))

    def copy(self, op: gpux.BulkCopyOp) -> None:
        """A swizzled tile takes one instruction for each panel."""
        code = self.code
        offset = _index(op.offset, op, self.analysis)
        rows = math.prod(op.extents[:-1])
        columns = width = op.extents[-1]
        grain = SHARED_ALIGNMENT // buffers.dtype_of(op.target).bytes
        if (swizzle := self.memory.swizzles.get(root_buffer(op.target))) is not None:
            if (rows, columns) != (swizzle.rows, swizzle.columns):
                raise XtirError("a bulk copy fills a whole tile of a buffer that warpgroups read", op)
            width = swizzle.width
            grain = rows * columns
        if not _is_multiple(offset, grain):
            raise XtirError(f"this bulk copy must start on a multiple of {grain} shared elements", op)
        column, *outer = (code.resize(self.get(start), i32) for start in reversed(op.corner))
        barrier = self._mbarrier(op.barriers, op.slot)
        for first in range(0, columns, width):
            target = self.memory.unswizzled(op.target, offset + first * rows)
            corner = [code.binary("add", column, first), *outer]
            code.op(nvvm.BulkCopyOp, [target, self.maps[op], *corner, barrier], None)

    def synchronize(self, op: gpux.SynchronizingOp) -> None:
        code = self.code
        match op:
            case gpux.WarpgroupFenceOp():
                self._pin_sums()
                code.op(nvvm.WgmmaFenceOp, [], None)
            case gpux.WarpgroupCommitOp():
                code.op(nvvm.WgmmaCommitOp, [], None)
            case gpux.WarpgroupWaitOp():
                code.op(nvvm.WgmmaWaitOp, [], None, group=integer(op.pending.value.data))
                self._pin_sums()
            case gpux.MbarrierOp():
                operands = [self._mbarrier(op.barriers, op.slot), self.get(op.number)]
                code.op(_MBARRIER_INSTRUCTIONS[type(op)], operands, None)
            case _:
                code.op(nvvm.ProxyFenceOp, [], None, kind=nvvm.ProxyKind("async"))


_MBARRIER_INSTRUCTIONS = {
    gpux.MbarrierInitOp: nvvm.MbarrierInitOp,
    gpux.MbarrierArriveOp: nvvm.MbarrierArriveOp,
    gpux.MbarrierWaitOp: nvvm.MbarrierWaitOp,
}
