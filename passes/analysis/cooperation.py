"""Finds the kernels that are written for threads which run together, and not as loops which run in order."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.kernels.rewriting import ancestors, find, is_statement, walk
from xtir.dialects.tirx.intrinsics import THREAD_AXES, WARP_CALLS
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Access, Analysis, bounds_of, conditions_in
from xtir.passes.analysis.dependence import Meeting
from xtir.passes.analysis.reductions import update_of
from xtir.passes.analysis.regions import covers, is_covered
from xtir.passes.analysis.threads import Variance, bound_loops, kernel_roots, same_axis_around, threads_around


def thread_loops(root: Operation) -> list[tirx.ForOp]:
    """The loops over `threadIdx`, launched or not."""
    return [loop for loop in bound_loops(root) if loop.axis in THREAD_AXES]


def _is_launched_warp(loop: tirx.ForOp) -> bool:
    return loop.is_lockstep and loop.axis == THREAD_AXES[0] and loop.extent == gpux.WARP_SIZE


def first_collective(root: Operation) -> Operation | None:
    """An op at which threads meet. Lowering gives the tensor cores their own lanes, which do not count."""
    for op in walk(root):
        if isinstance(op, gpux.MmaOp | gpux.LdMatrixOp | gpux.WarpgroupMmaOp):
            if not any(loop.is_lockstep for loop in threads_around(op)):
                return op
        elif isinstance(op, gpux.ShuffleOp) and any(map(_is_launched_warp, threads_around(op))):
            continue
        elif gpux.is_collective(op) or _is_called_by_lanes(op):
            return op
    return None


def is_warp_call(op: Operation) -> bool:
    return isinstance(op, tirx.CallOp) and op.callee.data in WARP_CALLS


def only_calls_for_a_warp(loop: tirx.ForOp) -> bool:
    """Whether it is a loop over lanes as TVM's `mma` intrinsics have it. That is no kernel by hand."""
    if loop.axis != THREAD_AXES[0] or same_axis_around(loop):
        return False
    statements = [op for op in loop.body.ops if is_statement(op) and not isinstance(op, tirx.OpaqueAccessOp)]
    return bool(statements) and all(map(is_warp_call, statements))


def _is_called_by_lanes(op: Operation) -> bool:
    """Whether it is one of TVM's calls for a warp, among other statements for its lanes."""
    if not is_warp_call(op):
        return False
    return any(loop.axis == THREAD_AXES[0] and not only_calls_for_a_warp(loop) for loop in threads_around(op))


def _follows(access: Access, loop: tirx.ForOp) -> bool:
    """Whether the iteration of `loop` may decide which element it touches, or whether it does."""
    depth = access.analysis.depth(loop)
    guards = [guard for guard in access.context.guards if guard.depth > depth]
    if not all(guard.exact for guard in guards):
        return True
    exprs = list(access.indices)
    exprs += conditions_in(guards)
    exprs += bounds_of(access.loops[depth + 1 :])
    return any(loop.var in expr.vars for expr in exprs) or bool(access.loaded(exprs, depth))


def _is_shared_out(op: Operation, loop: tirx.ForOp) -> bool:
    """Whether it is part of a cooperative fetch, which each iteration of `loop` does as a whole."""
    return any(inner.axis == loop.axis and inner is not loop for inner in threads_around(op))


def _passes_a_value(write: Access, read: Access, loop: tirx.ForOp) -> bool:
    """Whether a thread may read what another wrote, and would miss that if the loop ran in order."""
    depth = write.analysis.depth(loop)
    if not write.before(read):
        return False
    meeting = Meeting(write, read, depth)
    own = meeting.shared[0]
    if own not in meeting.free:
        return False
    is_inside = loop.is_ancestor(write.buffer.owner)
    if is_inside and write.indices == read.indices and is_covered(read, depth + 1):
        return False
    if covers(write, read, depth + 1):
        return False
    return meeting.possible((), later=own) or (is_inside and meeting.possible((), earlier=own))


def exchanged_buffer(loop: tirx.ForOp) -> SSAValue | None:
    """A shared buffer through which the iterations of `loop` pass values to each other."""
    if loop.extent == 1:
        return None
    analysis = Analysis(loop)
    ops = [op for op in find(loop, tirx.AccessOp) if buffers.is_shared(root_buffer(op.buffer))]
    for store in filter(tirx.is_write, ops):
        buffer = root_buffer(store.buffer)
        loads = [op for op in ops if root_buffer(op.buffer) is buffer and not tirx.is_write(op)]
        if not loads or _is_shared_out(store, loop):
            continue
        write = analysis.access(store)
        if _follows(write, loop) and any(_passes_a_value(write, analysis.access(op), loop) for op in loads):
            return buffer
    return None


def reduced_across(loop: tirx.ForOp) -> tirx.StoreOp | None:
    """An update that all the threads of `loop` make to one element."""
    if loop.extent == 1:
        return None
    analysis = Analysis(loop)
    for store in find(loop, tirx.StoreOp):
        if update_of(store) is None:
            continue
        blocks = [op for op in ancestors(store) if isinstance(op, stir.BlockOp) and loop.is_ancestor(op)]
        if buffers.is_per_thread(root_buffer(store.buffer)) and first_collective(loop) is not None:
            blocks = [block for block in blocks if block.init is not None]  # the others are partial results
        for block in blocks:
            bindings = [analysis.at(block).resolve(axis.binding) for axis in block.axes if axis.kind == "R"]
            moves = any(loop.var in index.vars for index in analysis.access(store).indices)
            if not moves and any(loop.var in binding.vars for binding in bindings):
                return store
        buffer = root_buffer(store.buffer)
        if buffers.is_shared(buffer):
            is_common = not _is_shared_out(store, loop)
        else:
            is_common = not buffers.is_per_thread(buffer) and not loop.is_ancestor(buffer.owner)
        if is_common and not _follows(analysis.access(store), loop):
            return store
    return None


def _changes_in_unison(loop: tirx.ForOp) -> bool:
    """Whether all threads read an element, and replace it alike. In order, each would change it again."""
    if loop.extent == 1:
        return False
    loads = find(loop, tirx.LoadOp)
    read = {root_buffer(load.buffer) for load in loads}
    stores = [op for op in find(loop, tirx.StoreOp) if root_buffer(op.buffer) in read]
    stores = [op for op in stores if not isinstance(root_buffer(op.buffer).owner, tirx.AllocOp)]
    if not stores:
        return False
    analysis = Analysis(loop)
    variance = Variance(loop, lambda _: True)
    for store in stores:
        assert store.parent is not None
        write = analysis.access(store)
        if _follows(write, loop) or update_of(store) or loop in variance.of(store.parent, *store.operands):
            continue
        reads = [analysis.access(op) for op in loads if root_buffer(op.buffer) is write.buffer]
        if any(read.before(write) and read.indices == write.indices for read in reads):
            return True
    return False


def cooperates(root: tirx.ForOp) -> bool:
    """Whether threads under `root` meet, or pass values, in a way that only a launch gives a meaning."""
    if first_collective(root) is not None:
        return True
    loops = [loop for loop in thread_loops(root) if not loop.is_lockstep]
    return any(exchanged_buffer(loop) is not None or _changes_in_unison(loop) for loop in loops)


def kernels_by_hand(function: Operation) -> list[tirx.ForOp]:
    """The outermost bound loops whose threads are launched, or have to be."""
    found: list[tirx.ForOp] = []
    for root in kernel_roots(function):
        if any(loop.is_lockstep for loop in bound_loops(root)) or cooperates(root):
            found.append(root)
    return found
