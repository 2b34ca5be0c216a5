"""Finds the kernels that are written for threads which run together, and not as loops which run in order."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.kernels.rewriting import ancestors, find, walk
from xtir.dialects.tirx.intrinsics import THREAD_AXES
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Access, Analysis, bounds_of, conditions_in
from xtir.passes.analysis.dependence import Meeting
from xtir.passes.analysis.reductions import update_of
from xtir.passes.analysis.regions import covers, is_covered
from xtir.passes.analysis.threads import bound_loops, kernel_roots, threads_around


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
        elif gpux.is_collective(op):
            return op
    return None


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


def cooperates(root: tirx.ForOp) -> bool:
    """Whether threads under `root` meet, or pass values, in a way that only a launch gives a meaning."""
    if first_collective(root) is not None:
        return True
    return any(exchanged_buffer(loop) is not None for loop in thread_loops(root) if not loop.is_lockstep)


def kernels_by_hand(function: Operation) -> list[tirx.ForOp]:
    """The outermost bound loops whose threads are launched, or have to be."""
    found: list[tirx.ForOp] = []
    for root in kernel_roots(function):
        if any(loop.is_lockstep for loop in bound_loops(root)) or cooperates(root):
            found.append(root)
    return found
