"""Has Hopper's copy engine fill tiles of shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.gpux import SHARED_ALIGNMENT, THREAD_AXES
from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, erase, find, is_statement
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import BULK_COPY, PERMUTED
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Access, Analysis, is_vector, variables_in
from xtir.passes.analysis.bulk_copies import BoxCopy, box_copy
from xtir.passes.analysis.threads import LaunchNest, Variance
from xtir.passes.gpu.support.memory import declared_in
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.support.temporaries import alignments

_MOST_TILES = 31
"""One bit of a register stands for each."""


def _only_in_first_thread(emitter: Emitter, kernel: LaunchNest) -> Emitter:
    return emitter.guard([-kernel.index(axis) for axis in THREAD_AXES if kernel.extent(axis) != 1])


class _Tiles:
    """A buffer that bulk copies fill, with an mbarrier for each of its tiles, such as a pipeline's stages.

    Each copy is one phase of its tile's barrier. Every thread keeps the parity of the latest, so that it can
    wait for that copy any number of times.
    """

    def __init__(self, buffer: SSAValue, kernel: LaunchNest) -> None:
        alloc = buffer.owner
        assert isinstance(alloc, tirx.AllocOp)
        edits.pop_attribute(alloc, PERMUTED)
        self.buffer = buffer
        self.outer_shape = alloc.shape[:-2]
        self.count = product(self.outer_shape)
        name = name_of(buffer)
        emitter = Emitter.after(alloc)
        self.barriers = emitter.value(
            tirx.AllocOp.get(f"{name}_full", dtypes.named("uint64"), [self.count], "shared")
        )
        self.parities = emitter.value(tirx.AllocOp.get(f"{name}_parities", dtypes.INT32, [], "local"))
        emitter.add(tirx.StoreOp.get(emitter.constant(-1, dtypes.INT32), self.parities, []))
        first = _only_in_first_thread(emitter, kernel)
        slots = first.add(tirx.ForOp.get("slot", self.count, "unrolled"))
        each = first.into(slots.body)
        each.add(gpux.MbarrierInitOp.get(self.barriers, slots.value, each.constant(1, dtypes.INT32)))
        first.add(gpux.AsyncFenceOp())
        emitter.add(gpux.BarrierOp.get("shared"))

    def slot(self, indices: Sequence[Expr]) -> Expr:
        return flat_index(indices[:-2], self.outer_shape)

    def wait(self, slot: Expr, emitter: Emitter) -> None:
        parities = emitter.value(tirx.LoadOp.get(self.parities, []))
        shifted = emitter.op("arith.shrui", parities, _as_int32(slot, emitter))
        parity = emitter.op("arith.andi", shifted, emitter.constant(1, dtypes.INT32))
        emitter.add(gpux.MbarrierWaitOp.get(self.barriers, emitter.index(slot), parity))

    def begin_phase(self, slot: Expr, emitter: Emitter) -> None:
        bit = emitter.op("arith.shli", emitter.constant(1, dtypes.INT32), _as_int32(slot, emitter))
        parities = emitter.op("arith.xori", emitter.value(tirx.LoadOp.get(self.parities, [])), bit)
        emitter.add(tirx.StoreOp.get(parities, self.parities, []))

    def copy(self, copy: BoxCopy, emitter: Emitter) -> None:
        indices = copy.store.exprs
        tile = buffers.shape_of(self.buffer)[-2:]
        slot = emitter.index(self.slot(indices))
        offset = emitter.index(self.slot(indices) * product(tile))
        geometry = [emitter.index(number) for number in (*copy.shape, *copy.corner)]
        op = gpux.BulkCopyOp.get([self.buffer, offset, self.barriers, slot, copy.source, *geometry], copy.box)
        emitter.add(gpux.MbarrierArriveOp.get(self.barriers, slot, emitter.constant(op.bytes, dtypes.INT32)))
        shape = buffers.shape_of(copy.source)
        emitter.add(tirx.OpaqueAccessOp.get("read", copy.source, [ZERO] * len(shape), shape))
        sizes = [*(const(1) for _ in self.outer_shape), *tile]
        emitter.add(tirx.OpaqueAccessOp.get("fill", self.buffer, [*indices[:-2], ZERO, ZERO], sizes))
        emitter.add(op)

    def wait_for_all(self, emitter: Emitter) -> None:
        slots = emitter.add(tirx.ForOp.get("slot", self.count, "unrolled"))
        self.wait(slots.var.expr, emitter.into(slots.body))


def _as_int32(index: Expr, emitter: Emitter) -> SSAValue:
    return emitter.op("arith.index_cast", emitter.index(index), to=dtypes.INT32.value)


def _checked(nest: tirx.ForOp, kernel: LaunchNest, variance: Variance) -> BoxCopy:
    copy = box_copy(nest)
    target = copy.store.buffer
    name = name_of(target)
    loops = find(nest, tirx.ForOp)
    shape = buffers.shape_of(target)
    fills_tile = copy.store.exprs[-2:] == tuple(loop.var.expr for loop in loops)
    fills_tile &= shape[-2:] == tuple(loop.stop for loop in loops)
    fills_tile &= not any(loop.var in index.vars for loop in loops for index in copy.store.exprs[:-2])
    alloc = target.owner
    if not isinstance(alloc, tirx.AllocOp) or not declared_in(kernel, target) or alignments(alloc):
        raise XtirError(f"a bulk copy fills a temporary with no storage_align, which {name} is not", nest)
    tile_bytes = product(shape[-2:]).offset * buffers.dtype_of(target).bytes
    if not fills_tile or tile_bytes % SHARED_ALIGNMENT:
        problem = f"a bulk copy fills the last two axes of {name}, of a multiple of {SHARED_ALIGNMENT} bytes"
        raise XtirError(f"{problem}; place it with compute_at", nest)
    if not 0 < (product(shape[:-2]).constant or 0) <= _MOST_TILES:
        raise XtirError(f"bulk copies fill up to {_MOST_TILES} tiles of a buffer, and {name} has more", nest)
    if Analysis(nest).writes_in([kernel.root], [root_buffer(copy.source)]):
        raise XtirError(f"a bulk copy cannot read {name_of(copy.source)}, which its kernel writes", nest)
    used = [variable.value for index in (*copy.corner, *copy.store.exprs) for variable in index.vars]
    if variance.of(nest.body, *used):
        raise XtirError("a bulk copy is the same for all threads; place it outside what only some run", nest)
    return copy


def _runs(copies: dict[tirx.ForOp, BoxCopy]) -> list[list[tirx.ForOp]]:
    """The copies to different buffers that follow each other."""
    runs: list[list[tirx.ForOp]] = []
    for nest, copy in copies.items():
        previous = nest.prev_op
        while previous is not None and not is_statement(previous):
            previous = previous.prev_op
        follows = bool(runs) and previous is runs[-1][-1]
        if follows and all(copies[other].store.buffer is not copy.store.buffer for other in runs[-1]):
            runs[-1].append(nest)
        else:
            runs.append([nest])
    return runs


def _reading_statement(read: Access, nests: Sequence[tirx.ForOp], kernel: LaunchNest) -> Operation:
    """The outermost statement around a read in which it stays in one tile, and no tile is filled."""
    used = [variable.value for index in read.op.exprs[: len(read.indices) - 2] for variable in index.vars]
    statement: Operation = read.op
    while isinstance(statement.prev_op, tirx.OpaqueAccessOp):  # those of one op stay together
        statement = statement.prev_op
    for outer in ancestors(read.op):
        if outer in kernel.loops or any(outer.is_ancestor(inner) for inner in nests):
            break
        if any(outer.is_ancestor(value.owner) for value in used):
            break
        statement = outer
    return statement


def _wait_before_reads(tiles: _Tiles, nests: Sequence[tirx.ForOp], kernel: LaunchNest) -> None:
    waits: dict[tuple[Operation, Expr], None] = {}
    for access in Analysis(kernel.root).accesses_to(tiles.buffer):
        if any(nest.is_ancestor(access.op) for nest in nests):
            continue
        outer = access.op.exprs[: len(tiles.outer_shape)]
        in_one_tile = not any(map(is_vector, variables_in(outer)))
        if isinstance(access.op, tirx.OpaqueAccessOp):
            in_one_tile = all(size == 1 for size in access.op.sizes[:-2])
        if access.writes or access.op.buffer is not tiles.buffer or not in_one_tile:
            problem = f"what bulk copies fill is only read, a tile at a time, and {access} is not"
            raise XtirError(problem, access.op)
        waits[_reading_statement(access, nests, kernel), flat_index(outer, tiles.outer_shape)] = None
    for statement, slot in waits:
        tiles.wait(slot, Emitter.before(statement))


def _inject(kernel: LaunchNest) -> None:
    nests = [loop for loop in find(kernel.root, tirx.ForOp) if BULK_COPY in loop.attributes]
    if not nests:
        return
    variance = Variance(kernel.root, buffers.is_per_thread)
    copies = {nest: _checked(nest, kernel, variance) for nest in nests}
    runs = _runs(copies)
    targets = dict.fromkeys(copy.store.buffer for copy in copies.values())
    tiles = {buffer: _Tiles(buffer, kernel) for buffer in targets}
    for buffer, own in tiles.items():
        _wait_before_reads(own, [nest for nest in nests if copies[nest].store.buffer is buffer], kernel)
        own.wait_for_all(Emitter(kernel.body.add_op, kernel.root.location))
    for run in runs:
        # Past the barrier, no thread reads these tiles, and none waits for their earlier phases.
        emitter = Emitter.before(run[-1])
        stores = [copies[nest].store for nest in run]
        for store in stores:
            own = tiles[store.buffer]
            own.wait(own.slot(store.exprs), emitter)
            own.begin_phase(own.slot(store.exprs), emitter)
        emitter.add(gpux.BarrierOp.get("shared"))
        first = _only_in_first_thread(emitter, kernel)
        for nest, store in zip(run, stores):
            tiles[store.buffer].copy(copies[nest], first)
        for nest in run:
            erase(nest)


@dataclass(frozen=True)
class InjectBulkCopy(FunctionPass):
    """Makes a `gpux.bulk_copy` of each nest of two loops with the annotation `bulk_copy`.

    The nest copies a box of a tensor, whose rows start on 16 bytes, to the last two axes of a shared buffer,
    with zeros outside the tensor. Any other is an error. One thread starts the copy after a barrier, and
    each statement that reads a tile waits for its mbarrier first. So a software pipeline's copies run in the
    background. Runs after `unify-thread-binding` and before `thread-sync`.
    """

    name = "inject-bulk-copy"

    def run(self, function: FuncOp) -> None:
        marked = [loop for loop in find(function, tirx.ForOp) if BULK_COPY in loop.attributes]
        if not marked:
            return
        require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
        kernels = LaunchNest.all(function, self.name)
        for loop in marked:
            if not any(kernel.root.is_ancestor(loop) for kernel in kernels):
                raise XtirError("a bulk copy stands inside a kernel; bind the loops around it", loop)
        for kernel in kernels:
            _inject(kernel)
