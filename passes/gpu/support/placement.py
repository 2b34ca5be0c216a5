"""Decides where each temporary of a kernel lives, and which threads make each store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.gpux import BLOCK_AXES, THREAD_AXES, WARP_SIZE
from xtir.dialects.index import Expr
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import (
    ancestors,
    find,
    is_pure,
    move,
    walk,
)
from xtir.dialects.tirx.annotations import BULK_COPY
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import (
    LaunchNest,
    bound_loops,
    may_cross,
    threads_around,
)
from xtir.passes.gpu.support import memory
from xtir.passes.gpu.support.admission import Admission
from xtir.passes.gpu.support.convergence import is_uneven

_LARGEST_OWN_BYTES = 32 << 10
"""A larger temporary that no one has asked to be shared goes to global memory."""


@dataclass
class Temporary:
    declared_under: list[tirx.ForOp] = field(default_factory=list)
    varies: list[str] = field(default_factory=list)
    """The axes along which threads have different contents in it."""


class Bindings:
    """What the bound loops of a kernel say of its ops and buffers, kept for when those loops are gone."""

    def __init__(self, admission: Admission) -> None:
        root = admission.root
        self.loops = bound_loops(root)
        self.reductions = admission.reductions
        self.extents = {loop: admission.analysis.at(loop).resolve(loop.stop) for loop in self.loops}
        self.chains = {op: threads_around(op) for op in walk(root) if op.regions or op.operands}
        """The loops over threads around each op."""
        self.uneven = {op for op in walk(root) if is_uneven(op, admission.variance)}
        """The loops that threads may run a different number of times."""
        self.temporaries: dict[SSAValue, Temporary] = {}
        for alloc in find(root, tirx.AllocOp):
            varying = admission.variance.of(alloc.buffer)
            axes = [loop.axis for loop in self.loops if loop in varying and not loop.is_lockstep]
            self.temporaries[alloc.buffer] = Temporary(threads_around(alloc), axes)

    def reducing(self, store: Operation) -> list[tirx.ForOp]:
        """The loops whose threads all update the element of `store`."""
        if store in self.reductions:
            return self.reductions[store].loops
        return []


def _is_small(alloc: tirx.AllocOp, copies: Expr | int = 1) -> bool:
    size = memory.bytes_of(alloc, copies)
    return size is not None and size <= _LARGEST_OWN_BYTES


class Placement:
    """Puts each temporary in registers, in shared memory or in a workspace."""

    def __init__(self, kernel: LaunchNest, bindings: Bindings) -> None:
        self.kernel = kernel
        self.bindings = bindings
        self.own: set[SSAValue] = set()
        """The temporaries of which each thread has its own."""
        self.common: dict[SSAValue, Temporary] = {}
        """The others."""
        analysis = Analysis(kernel.root)
        shapes = {op: memory.steady_shape(op, kernel, analysis) for op in find(kernel.root, tirx.AllocOp)}
        for alloc, shape in reversed(shapes.items()):
            assert kernel.body.first_op is not None
            temporary = bindings.temporaries[alloc.buffer]
            scope = buffers.scope_of(alloc.buffer)
            alloc = memory.redeclare(alloc, Emitter.before(kernel.body.first_op), scope, shape)
            if not buffers.is_shared(alloc.buffer) and self._is_threads_own(alloc, temporary):
                self.own.add(self._place_own(alloc))
            else:
                self.common[self._place_common(alloc, temporary)] = temporary

    def _is_threads_own(self, alloc: tirx.AllocOp, temporary: Temporary) -> bool:
        """Whether each thread itself writes all that it reads."""
        analysis = Analysis(alloc)
        accesses = analysis.accesses_to(alloc.buffer)
        reads = [access for access in accesses if not access.writes]
        depth = analysis.depth(self.kernel.root)
        for write in accesses:
            if not write.writes:
                continue
            if not all(
                self._gives_all_the_total(loop, temporary) for loop in self.bindings.reducing(write.op)
            ):
                return False
            across = self._threads_sharing(write.op, alloc.buffer, temporary)
            if across and any(may_cross(write, read, depth, across) for read in reads):
                return False
        return True

    def _gives_all_the_total(self, reducing: tirx.ForOp, temporary: Temporary) -> bool:
        if any(loop.axis == reducing.axis for loop in temporary.declared_under):
            return False
        return self.bindings.extents[reducing] == self.kernel.extent(reducing.axis)

    def _threads_sharing(self, store: Operation, buffer: SSAValue, temporary: Temporary) -> list[tirx.ForOp]:
        """The launches whose threads each make a part of the stores to one instance of the buffer."""
        whole = [*temporary.declared_under, *self.bindings.reducing(store)]
        axes: set[str] = set()
        for loop in self.bindings.chains[store]:
            if loop not in whole and not (loop.is_lockstep and buffers.is_per_thread(buffer)):
                axes.add(loop.axis)
        return [loop for loop in self.kernel.threads if loop.axis in axes]

    def _place_own(self, alloc: tirx.AllocOp) -> SSAValue:
        alloc = memory.keep_own_part(alloc, Analysis(alloc).accesses_to(alloc.buffer), self.kernel)
        if _is_small(alloc):
            return memory.redeclare(alloc, Emitter.before(alloc), "local").buffer
        return self._to_workspace(alloc, THREAD_AXES)

    def _place_common(self, alloc: tirx.AllocOp, temporary: Temporary) -> SSAValue:
        """It gets a version for each thread that fills it differently."""
        kernel = self.kernel
        launched = sorted(loop.axis for loop in temporary.declared_under if loop.is_lockstep)
        if buffers.is_shared(alloc.buffer):
            axes = [axis for axis in THREAD_AXES if axis in temporary.varies]
        else:
            axes = [axis for axis in THREAD_AXES if axis in temporary.varies or axis in launched]
            if not _is_small(alloc, kernel.size(axes)):
                return self._to_workspace(alloc, axes)
            alloc = memory.redeclare(alloc, Emitter.before(alloc), "shared")
        if buffers.scope_of(alloc.buffer) == "warp":
            warps = kernel.size(launched).ceildiv(WARP_SIZE)
            alloc = memory.separate(alloc, warps, kernel.position(launched) // WARP_SIZE)
        return memory.separate(alloc, kernel.size(axes), kernel.position(axes)).buffer

    def _to_workspace(self, alloc: tirx.AllocOp, thread_axes: Sequence[str]) -> SSAValue:
        for axis in (*thread_axes, *BLOCK_AXES):
            alloc = memory.separate(alloc, self.kernel.extent(axis), self.kernel.index(axis))
        return memory.redeclare(alloc, Emitter.before(self.kernel.root), "global").buffer

    def is_global(self, buffer: SSAValue) -> bool:
        """Whether it is global memory in which threads may meet."""
        return not memory.declared_in(self.kernel, buffer) and buffer not in self.own

    def _idle_axes(self, store: tirx.StoreOp) -> frozenset[str]:
        """Along these, every thread would make the same store to the same memory."""
        buffer = root_buffer(store.buffer)
        is_bulk_copy = any(BULK_COPY in outer.attributes for outer in ancestors(store))  # it picks its thread
        if buffer in self.own or is_bulk_copy:
            return frozenset()
        temporary = self.common.get(buffer, Temporary())
        alike = [*temporary.declared_under, *self.bindings.reducing(store)]
        used = set(temporary.varies)
        used.update(
            loop.axis for loop in self.bindings.chains[store] if loop.is_lockstep or loop not in alike
        )
        return frozenset(
            loop.axis for loop in self.kernel.threads if loop.stop != 1 and loop.axis not in used
        )

    def leave_to_one_thread(self, stores: Sequence[tirx.StoreOp]) -> None:
        """Guard each store that has idle axes, with as much around it as serves only such stores."""
        idle: dict[Operation, frozenset[str]] = {store: self._idle_axes(store) for store in stores}

        def only_serves(op: Operation, axes: frozenset[str]) -> bool:
            if op.results or op in self.kernel.loops:
                return False
            effects = [
                inner for inner in walk(op) if tirx.is_write(inner) or isinstance(inner, tirx.OpaqueOp)
            ]
            return all(idle.get(effect) == axes for effect in effects)

        statements: dict[Operation, frozenset[str]] = {}
        for statement, axes in idle.items():
            if not axes:
                continue
            while (parent := statement.parent_op()) is not None and only_serves(parent, axes):
                statement = parent
            statements[statement] = axes
        for statement, axes in statements.items():
            is_first_thread = [-self.kernel.index(axis) for axis in THREAD_AXES if axis in axes]
            move(_with_own_values(statement), Emitter.after(statement).guard(is_first_thread))


def _with_own_values(statement: Operation) -> list[Operation]:
    """The statement, after the ops just before it that compute values for it alone."""
    run = [statement]
    while (op := run[0].prev_op) is not None and (is_pure(op) or isinstance(op, tirx.LoadOp)):
        users = [use.operation for use in op.results[0].uses]
        if not all(any(own.is_ancestor(user) for own in run) for user in users):
            break
        run.insert(0, op)
    return run
