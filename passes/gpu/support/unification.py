"""Turns the bound loops of one kernel into one launch of each axis."""

from __future__ import annotations

from functools import partial

from xdsl.ir import Operation

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.gpux import BLOCK_AXES, THREAD_AXES, WARP_SIZE
from xtir.dialects.index import ZERO, Expr, maximum, simplify, simplify_conditions
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import (
    ancestors,
    canonicalize,
    erase,
    find,
    free_values,
    move,
    replace_value,
    substitute,
    walk,
)
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis, users_of
from xtir.passes.analysis.cooperation import first_collective, thread_loops
from xtir.passes.analysis.reductions import Update
from xtir.passes.analysis.threads import (
    LaunchNest,
    bound_loops,
    bound_outside,
    is_bound,
    kernel_roots,
    same_axis_around,
    threads_around,
)
from xtir.passes.gpu.support.admission import Admission
from xtir.passes.gpu.support.barriers import synchronize
from xtir.passes.gpu.support.convergence import converge_explicit
from xtir.passes.gpu.support.placement import Bindings, Placement

_ORDER = (*BLOCK_AXES[::-1], *THREAD_AXES[::-1])


def _is_written_by_launch(op: Operation, root: tirx.ForOp) -> bool:
    return tirx.is_write(op) and root.is_ancestor(op) and any(loop.is_lockstep for loop in threads_around(op))


def _adopt_buffers(root: tirx.ForOp) -> None:
    """What is declared before a launch by hand, in a scope of the GPU, belongs to the kernel."""
    if not any(loop.kind == "launch" for loop in bound_loops(root)):
        return
    for alloc in dict.fromkeys(root_buffer(value).owner for value in free_values(root)):
        if not isinstance(alloc, tirx.AllocOp) or buffers.scope_of(alloc.buffer).startswith("global"):
            continue
        users = users_of(alloc.buffer)
        outside = [op for op in users if not root.is_ancestor(op)]
        is_next_to_launch = root.kind == "launch" and alloc.parent is root.parent
        if is_next_to_launch and all(isinstance(op, tirx.ReshapeOp) for op in outside):
            assert root.body.first_op is not None
            move([alloc, *outside], Emitter.before(root.body.first_op))
        elif any(_is_written_by_launch(op, root) for op in users):
            name = name_of(alloc.buffer)
            raise XtirError(f"{name} does not outlive a launch; declare it inside, or make it global", alloc)


def _emit_launch(root: tirx.ForOp, bindings: Bindings, analysis: Analysis) -> LaunchNest:
    """An empty nest before `root`, with as many iterations on each axis as its longest loop has."""
    sizes: dict[str, list[Expr]] = {}
    for loop in bindings.loops:
        if not same_axis_around(loop):
            size = bound_outside(bindings.extents[loop], root, analysis.at(loop).facts)
            assert size is not None
            sizes.setdefault(loop.axis, []).append(size)
    emitter = Emitter.before(root)
    facts = analysis.at(root).facts
    loops: list[tirx.ForOp] = []
    for axis in sorted(sizes, key=_ORDER.index):
        loop = emitter.add(tirx.ForOp.get(axis.replace(".", "_"), simplify(maximum(*sizes[axis]), facts)))
        loop.set_kind("launch", axis)
        loops.append(loop)
        emitter = emitter.into(loop.body)
    return LaunchNest(loops)


def _require_whole_warps(root: tirx.ForOp, kernel: LaunchNest) -> None:
    if kernel.extent(THREAD_AXES[0]) == WARP_SIZE:
        return
    for op in walk(root):
        if isinstance(op, gpux.MmaOp | gpux.LdMatrixOp | gpux.WarpgroupMmaOp):
            raise XtirError(f"a kernel with tensor cores binds {WARP_SIZE} threads to threadIdx.x", op)


def _make_allreduce(update: Update, loops: list[tirx.ForOp]) -> None:
    """The threads combine their terms, and each then updates the element by the total."""
    store = update.store
    dtype = buffers.dtype_of(store.buffer)
    neutral = Emitter.before(update.load).constant(scalar.neutral(update.combiner, dtype), dtype)
    replace_value(update.load.value, neutral)
    emitter = Emitter.before(store)
    total = emitter.value(gpux.AllreduceOp.get(update.combiner, store.value, [loop.axis for loop in loops]))
    move([update.load], emitter)
    edits.set_operand(store, 1, emitter.op(update.combiner, update.load.value, total))


def _dissolve(loop: tirx.ForOp, position: Expr, active: Expr | None) -> Expr:
    """Replace a loop by its body for the thread at `position`, and return the value of its counter there.

    `active` threads share out the loop, if it is inside another on its axis.
    """
    emitter = Emitter.before(loop)
    facts = Analysis(loop).at(loop).facts
    if active is not None and not facts.proves(active - loop.stop):
        rounds = emitter.add(tirx.ForOp.get(f"{loop.label}_round", loop.stop.ceildiv(active), "unrolled"))
        emitter = emitter.into(rounds.body)
        position = rounds.var.expr * active + position
        facts = facts.with_range(rounds.var, ZERO, rounds.stop)
    substitute({loop.var: position})
    move(loop.body.ops, emitter.guard(simplify_conditions([loop.stop - 1 - position], facts)))
    erase(loop)
    return position


def _dissolve_loops(
    bindings: Bindings, kernel: LaunchNest, outer: dict[tirx.ForOp, list[tirx.ForOp]]
) -> None:
    """`outer` has the loops around each that are on its axis."""
    for loop in bindings.loops:
        active = None
        if outer[loop]:
            active = bindings.extents[outer[loop][0]]
        counter = {loop.var: _dissolve(loop, kernel.index(loop.axis), active)}
        bindings.extents = {other: extent.substitute(counter) for other, extent in bindings.extents.items()}


def _needs_no_barrier(
    placement: Placement, first: Operation, second: Operation, carrier: Operation | None
) -> bool:
    bindings = placement.bindings
    chain = bindings.chains[first]
    loops = [*chain, *bindings.chains[second]]
    if loops and all(loop.is_lockstep for loop in loops):
        # Threads that each go round a loop as often as they like have no place in it where all could wait.
        return any(op in bindings.uneven and op.is_ancestor(second) for op in ancestors(first))
    # Bound loops around both have been proved independent, in each pass through them.
    launched_axes = {loop.axis for loop in placement.kernel.threads if loop.stop != 1}
    if chain != bindings.chains[second] or not launched_axes <= {loop.axis for loop in chain}:
        return False
    if carrier is not None and bindings.chains.get(carrier) != chain:
        return False
    return not any(
        op in bindings.reductions or root_buffer(op.operands[0]) in placement.common for op in (first, second)
    )


def _launch(admission: Admission) -> None:
    root = admission.root
    bindings = Bindings(admission)
    kernel = _emit_launch(root, bindings, admission.analysis)
    _require_whole_warps(root, kernel)
    stores = find(root, tirx.StoreOp)
    outer = {loop: same_axis_around(loop) for loop in bindings.loops}
    move([root], Emitter(kernel.body.add_op, root.location))
    for update, loops in bindings.reductions.values():
        _make_allreduce(update, loops)
    _dissolve_loops(bindings, kernel, outer)
    placement = Placement(kernel, bindings)
    placement.leave_to_one_thread(stores)
    converge_explicit(kernel)
    synchronize(kernel, placement.is_global, "global", partial(_needs_no_barrier, placement))


def _require_earlier_passes(root: tirx.ForOp) -> None:
    for op in (*walk(root), *ancestors(root)):
        if isinstance(op, stir.BlockOp) and (op.kinds or op.init is not None):
            raise XtirError(f'block "{op.label}" is not opaque; run convert-blocks-to-opaque first', op)
    for loop in thread_loops(root):
        if not loop.is_lockstep and (meeting := first_collective(loop)) is not None:
            raise XtirError("these threads work together; run launch-cooperating-threads first", meeting)


def _devectorize_around(op: Operation, root: tirx.ForOp) -> None:
    """Lanes have no threads or buffers of their own."""
    for loop in ancestors(op):
        if isinstance(loop, tirx.ForOp) and loop.kind == "vectorized":
            loop.set_kind("serial" if loop.is_ancestor(root) else "unrolled")


def unify(root: tirx.ForOp) -> None:
    _require_earlier_passes(root)
    for loop in bound_loops(root):
        canonicalize(loop)
    for op in (*bound_loops(root), *find(root, tirx.AllocOp)):
        _devectorize_around(op, root)
    _adopt_buffers(root)
    admission = Admission(root)
    if is_bound(root):
        _launch(admission)
    else:
        for inner in kernel_roots(root):
            unify(inner)
