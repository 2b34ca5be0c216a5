"""Turns the bound loops of each kernel into one launch of each axis."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import buffers, edits, gpux, scalar, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import ZERO, Expr, maximum, simplify, simplify_conditions
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import (
    ancestors,
    canonicalize,
    erase,
    find,
    free_values,
    is_pure,
    move,
    replace_value,
    substitute,
    walk,
)
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES, WARP_SIZE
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
    may_cross,
    same_axis_around,
    threads_around,
)
from xtir.passes.gpu.support import memory
from xtir.passes.gpu.support.admission import Admission
from xtir.passes.gpu.support.barriers import synchronize
from xtir.passes.gpu.support.convergence import converge_explicit, is_uneven
from xtir.passes.infrastructure import FunctionPass, require_lowered

_LARGEST_OWN_BYTES = 32 << 10
"""A larger temporary that no one has asked to be shared goes to global memory."""
_ORDER = (*BLOCK_AXES[::-1], *THREAD_AXES[::-1])


def _adopt_buffers(root: tirx.ForOp) -> None:
    """What is declared before a launch by hand, in a scope of the GPU, belongs to the kernel."""
    if not any(loop.kind == "launch" for loop in bound_loops(root)):
        return
    for alloc in dict.fromkeys(root_buffer(value).owner for value in free_values(root)):
        if isinstance(alloc, tirx.AllocOp) and not buffers.scope_of(alloc.buffer).startswith("global"):
            users = users_of(alloc.buffer)
            views = [op for op in users if isinstance(op, tirx.ReshapeOp) and not root.is_ancestor(op)]
            is_next_to = root.kind == "launch" and alloc.parent is root.parent
            if is_next_to and all(root.is_ancestor(op) or op in views for op in users):
                assert root.body.first_op is not None
                move([alloc, *views], Emitter.before(root.body.first_op))
            elif any(
                tirx.is_write(op) and root.is_ancestor(op) and any(p.is_lockstep for p in threads_around(op))
                for op in users
            ):
                name = name_of(alloc.buffer)
                raise XtirError(
                    f"{name} does not outlive a launch; declare it inside, or make it global", alloc
                )


@dataclass
class _Temporary:
    """What the loops say of a buffer, before they are gone."""

    declared_under: list[tirx.ForOp]
    varies: list[str]
    """The axes along which threads have different contents in it."""


class _Unifier:
    def __init__(self, admission: Admission) -> None:
        self.root, analysis = admission.root, admission.analysis
        self.loops, self.reductions = bound_loops(self.root), admission.reductions
        self.extents = {loop: analysis.at(loop).resolve(loop.stop) for loop in self.loops}
        self.chains = {op: threads_around(op) for op in walk(self.root) if op.regions or op.operands}
        self.temporaries = {
            alloc.buffer: _Temporary(
                threads_around(alloc),
                [
                    p.axis
                    for p in admission.variance.of(alloc.buffer)
                    if p in self.loops and not p.is_lockstep
                ],
            )
            for alloc in find(self.root, tirx.AllocOp)
        }
        self.uneven = {op for op in walk(self.root) if is_uneven(op, admission.variance)}
        """The loops that threads may run a different number of times."""
        self.common: dict[SSAValue, _Temporary] = {}
        """The temporaries that are not a thread's own."""
        self.own: set[SSAValue] = set()
        self.kernel = self._launch(analysis)

    def _launch(self, analysis: Analysis) -> LaunchNest:
        sizes: dict[str, list[Expr]] = {}
        for loop in (loop for loop in self.loops if not same_axis_around(loop)):
            size = bound_outside(self.extents[loop], self.root, analysis.at(loop).facts)
            assert size is not None
            sizes.setdefault(loop.axis, []).append(size)
        emitter, facts, loops = Emitter.before(self.root), analysis.at(self.root).facts, list[tirx.ForOp]()
        for axis in (axis for axis in _ORDER if axis in sizes):
            loops.append(
                emitter.add(tirx.ForOp.get(axis.replace(".", "_"), simplify(maximum(*sizes[axis]), facts)))
            )
            loops[-1].set_kind("launch", axis)
            emitter = emitter.into(loops[-1].body)
        return LaunchNest(loops)

    def run(self) -> None:
        kernel, stores = self.kernel, [op for op in walk(self.root) if tirx.is_write(op)]
        self._require_whole_warps()
        outer = {loop: same_axis_around(loop) for loop in self.loops}
        move([self.root], Emitter(kernel.body.add_op, self.root.location))
        for update, loops in self.reductions.values():
            self._allreduce(update, loops)
        for loop in self.loops:
            self._dissolve(loop, self.extents[outer[loop][0]] if outer[loop] else None)
        analysis = Analysis(kernel.root)
        shapes = {op: memory.steady_shape(op, kernel, analysis) for op in find(kernel.root, tirx.AllocOp)}
        for alloc, shape in reversed(shapes.items()):
            assert kernel.body.first_op is not None
            facts, scope = self.temporaries[alloc.buffer], buffers.scope_of(alloc.buffer)
            self._place(memory.redeclare(alloc, Emitter.before(kernel.body.first_op), scope, shape), facts)
        self._leave_to_one_thread(stores)
        converge_explicit(kernel)
        synchronize(kernel, self._is_global, "global", self._needs_no_barrier)

    def _is_global(self, buffer: SSAValue) -> bool:
        return not memory.declared_in(self.kernel, buffer) and buffer not in self.own

    def _require_whole_warps(self) -> None:
        for op in walk(self.root):
            if isinstance(op, gpux.MmaOp | gpux.LdMatrixOp):
                if self.kernel.extent(THREAD_AXES[0]) != WARP_SIZE:
                    raise XtirError(
                        f"a kernel with tensor cores binds {WARP_SIZE} threads to threadIdx.x", op
                    )

    def _allreduce(self, update: Update, loops: list[tirx.ForOp]) -> None:
        store, type = update.store, buffers.dtype_of(update.store.buffer)
        neutral = Emitter.before(update.load).constant(scalar.neutral(update.combiner, type), type)
        replace_value(update.load.value, neutral)
        emitter = Emitter.before(store)
        total = emitter.value(gpux.AllreduceOp.get(update.combiner, store.value, [p.axis for p in loops]))
        move([update.load], emitter)
        edits.set_operand(store, 1, emitter.op(update.combiner, update.load.value, total))

    def _dissolve(self, loop: tirx.ForOp, active: Expr | None) -> None:
        """`active` threads share out the loop, if it is inside another on its axis."""
        emitter, facts = Emitter.before(loop), Analysis(loop).at(loop).facts
        position = self.kernel.index(loop.axis)
        if active is not None and not facts.proves(active - loop.stop):
            rounds = emitter.add(tirx.ForOp.get(f"{loop.label}_round", loop.stop.ceildiv(active), "unrolled"))
            emitter, position = emitter.into(rounds.body), rounds.var.expr * active + position
            facts = facts.with_range(rounds.var, ZERO, rounds.stop)
        substitute({loop.var: position})
        move(loop.body.ops, emitter.guard(simplify_conditions([loop.stop - 1 - position], facts)))
        erase(loop)
        for other in self.extents:
            self.extents[other] = self.extents[other].substitute({loop.var: position})

    def _reducing(self, store: Operation) -> list[tirx.ForOp]:
        return self.reductions[store][1] if store in self.reductions else []  # pyright: ignore[reportArgumentType]

    def _is_threads_own(self, alloc: tirx.AllocOp, facts: _Temporary) -> bool:
        """Whether each thread itself writes all that it reads."""
        analysis = Analysis(alloc)
        accesses, depth = analysis.accesses_to(alloc.buffer), analysis.depth(self.kernel.root)
        for write in (access for access in accesses if access.writes):
            reducing = self._reducing(write.op)
            taken = [loop.axis for loop in facts.declared_under]
            if any(p.axis in taken or self.extents[p] != self.kernel.extent(p.axis) for p in reducing):
                return False
            inner = [p for p in self.chains[write.op] if p not in (*facts.declared_under, *reducing)]
            axes = [p.axis for p in inner if not (p.is_lockstep and buffers.is_per_thread(alloc.buffer))]
            across = [loop for loop in self.kernel.threads if loop.axis in axes]
            if across and any(not read.writes and may_cross(write, read, depth, across) for read in accesses):
                return False
        return True

    def _place(self, alloc: tirx.AllocOp, facts: _Temporary) -> None:
        kernel, asked = self.kernel, buffers.is_shared(alloc.buffer)
        if not asked and self._is_threads_own(alloc, facts):
            alloc = memory.keep_own_part(alloc, Analysis(alloc).accesses_to(alloc.buffer), kernel)
            if (size := memory.bytes_of(alloc)) is not None and size <= _LARGEST_OWN_BYTES:
                self.own.add(memory.redeclare(alloc, Emitter.before(alloc), "local").buffer)
            else:
                self.own.add(self._to_workspace(alloc, THREAD_AXES))
            return
        launched = sorted((loop.axis for loop in facts.declared_under if loop.is_lockstep), reverse=True)
        axes = [axis for axis in THREAD_AXES if axis in facts.varies or (axis in launched and not asked)]
        size = memory.bytes_of(alloc, kernel.size(axes))
        if not asked and (size is None or size > _LARGEST_OWN_BYTES):
            self.common[self._to_workspace(alloc, axes)] = facts
            return
        if buffers.scope_of(alloc.buffer) == "warp":
            warp = kernel.position(launched[::-1]) // WARP_SIZE
            alloc = memory.separate(alloc, kernel.size(launched).ceildiv(WARP_SIZE), warp)
        alloc = alloc if asked else memory.redeclare(alloc, Emitter.before(alloc), "shared")
        self.common[memory.separate(alloc, kernel.size(axes), kernel.position(axes)).buffer] = facts

    def _to_workspace(self, alloc: tirx.AllocOp, threads: list[str] | tuple[str, ...]) -> SSAValue:
        kernel, axes = self.kernel, [*threads, *BLOCK_AXES]
        for axis in axes:
            alloc = memory.separate(alloc, kernel.extent(axis), kernel.index(axis))
        return memory.redeclare(alloc, Emitter.before(kernel.root), "global").buffer

    def _idle_axes(self, store: Operation) -> frozenset[str]:
        """Along these, every thread would make the same store to the same memory."""
        if (buffer := root_buffer(store.operands[0])) in self.own:
            return frozenset()
        facts = self.common.get(buffer) or _Temporary([], [])
        same = [*facts.declared_under, *self._reducing(store)]
        used = {*facts.varies, *(p.axis for p in self.chains[store] if p.is_lockstep or p not in same)}
        return frozenset(p.axis for p in self.kernel.threads if p.stop != 1 and p.axis not in used)

    def _leave_to_one_thread(self, stores: list[Operation]) -> None:
        idle: dict[Operation, frozenset[str]] = {
            op: self._idle_axes(op) for op in stores if isinstance(op, tirx.StoreOp)
        }

        def only_serves(op: Operation, axes: frozenset[str]) -> bool:
            effects = [o for o in walk(op) if tirx.is_write(o) or isinstance(o, tirx.OpaqueOp)]
            return (
                not op.results and op not in self.kernel.loops and all(idle.get(o) == axes for o in effects)
            )

        units: dict[Operation, frozenset[str]] = {}
        for store, axes in ((store, axes) for store, axes in idle.items() if axes):
            unit: Operation = store
            while (parent := unit.parent_op()) is not None and only_serves(parent, axes):
                unit = parent
            units[unit] = axes
        for unit, axes in units.items():
            run = [unit]
            while (op := run[0].prev_op) is not None and (is_pure(op) or isinstance(op, tirx.LoadOp)):
                if not all(any(own.is_ancestor(use.operation) for own in run) for use in op.results[0].uses):
                    break
                run.insert(0, op)
            first = [-self.kernel.index(axis) for axis in THREAD_AXES if axis in axes]
            move(run, Emitter.after(unit).guard(first))

    def _needs_no_barrier(self, first: Operation, second: Operation, carrier: Operation | None) -> bool:
        chains = [*self.chains[first], *self.chains[second]]
        if not chains or not all(loop.is_lockstep for loop in chains):
            return self._are_independent(first, second, carrier)
        # Threads that each go round a loop as often as they like have no place in it where all could wait.
        around = [op for op in ancestors(first) if op.is_ancestor(second)]
        return any(op in self.uneven for op in around)

    def _are_independent(self, first: Operation, second: Operation, carrier: Operation | None) -> bool:
        """The loops around both have been proved so, in each pass through them."""
        chain, axes = self.chains[first], {loop.axis for loop in self.kernel.threads if loop.stop != 1}
        if chain != self.chains[second] or not axes <= {loop.axis for loop in chain}:
            return False
        return (carrier is None or self.chains.get(carrier) == chain) and not any(
            op in self.reductions or root_buffer(op.operands[0]) in self.common for op in (first, second)
        )


def unify(root: tirx.ForOp) -> None:
    for block in (op for op in (*walk(root), *ancestors(root)) if isinstance(op, stir.BlockOp)):
        if block.kinds or block.init is not None:
            raise XtirError(f'block "{block.label}" is not opaque; run convert-blocks-to-opaque first', block)
    for loop in thread_loops(root):
        if not loop.is_lockstep and (meeting := first_collective(loop)) is not None:
            raise XtirError("these threads work together; run launch-cooperating-threads first", meeting)
    for loop in bound_loops(root):
        canonicalize(loop)
    for inner in (
        *bound_loops(root),
        *find(root, tirx.AllocOp),
    ):  # lanes have no threads or buffers of their own
        for loop in (op for op in ancestors(inner) if isinstance(op, tirx.ForOp) and op.kind == "vectorized"):
            loop.set_kind("serial" if loop.is_ancestor(root) else "unrolled")
    _adopt_buffers(root)
    admission = Admission(root)
    if is_bound(root):
        _Unifier(admission).run()
    else:
        for inner in kernel_roots(root):
            unify(inner)


@dataclass(frozen=True)
class UnifyThreadBinding(FunctionPass):
    """Makes each outermost bound loop a kernel: one launch for each axis, with all statements inside.

    A shorter loop gets a guard, and a loop inside another on its axis is shared out among the threads. What
    all threads would store alike is left to one. An update that threads make to one element becomes
    `thread_allreduce`. A temporary goes to registers if each thread reads only what it wrote, and else to
    shared memory, with a version for each thread that fills it differently; one that is large or of symbolic
    size goes to global memory. Barriers for global memory are placed here, and the others by `thread-sync`.

    A bound loop that is not proved to keep its results becomes serial, with a warning that says why. Runs
    after `convert-blocks-to-opaque` and `lower-match-buffer`.
    """

    name = "unify-thread-binding"

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {tirx.ViewOp: "lower-match-buffer"})
        for root in kernel_roots(function):
            unify(root)
