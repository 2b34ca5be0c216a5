"""Decides which bound loops of a kernel can run on the GPU's axes with the results of running in order."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from xtir.dialects import tirx
from xtir.dialects.gpux import BLOCK_AXES
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.support.errors import XtirError, warn
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT, obstacle
from xtir.passes.analysis.reductions import Update, update_of
from xtir.passes.analysis.threads import (
    Variance,
    bound_loops,
    bound_outside,
    crossing,
    same_axis_around,
)


class CrossThreadUpdate(NamedTuple):
    """An update that several threads make to one element."""

    update: Update
    loops: list[tirx.ForOp]
    """The loops over those threads."""


class Admission:
    """Makes serial, with a warning, each loop under `root` that cannot. That may be `root` itself."""

    def __init__(self, root: tirx.ForOp) -> None:
        self.root = root
        self.analysis = Analysis(root)
        self.variance = Variance(root, lambda _: True)
        self.reductions: dict[Operation, CrossThreadUpdate] = {}
        """By their stores."""
        for loop in bound_loops(root):
            problem = self._problem(loop)
            if problem is None:
                continue
            if loop.kind == "launch":
                raise XtirError(f"{loop.axis} cannot be launched here: {problem}", loop)
            warn(f"the loop {loop.label} runs in order and not on {loop.axis}, because {problem}", loop)
            loop.set_kind("serial")
            if loop is root:  # the loops inside become kernels of their own
                return

    def _problem(self, loop: tirx.ForOp) -> str | None:
        problem = self._problem_with_axis(loop)
        if problem is not None or loop.kind == "launch":
            return problem
        if loop.axis in BLOCK_AXES:
            return self._blocks_meet(loop)
        return self._threads_meet(loop)

    def _problem_with_axis(self, loop: tirx.ForOp) -> str | None:
        outer = same_axis_around(loop)
        if not outer:
            context = self.analysis.at(loop)
            if bound_outside(context.resolve(loop.stop), self.root, context.facts) is None:
                return "its length has no bound that is known before the launch"
            return None
        if loop.axis in BLOCK_AXES or len(outer) > 1 or "launch" in (loop.kind, outer[0].kind):
            return f"the loop {outer[0].label} around it has that axis"
        if not self._is_cooperative(loop, outer[0]):
            return (
                f"what it does differs between the iterations of {outer[0].label}, which has that axis too; "
                "to fetch together, bind the outer loop before compute_at, and give the cache a shared scope"
            )
        return None

    def _is_cooperative(self, loop: tirx.ForOp, outer: tirx.ForOp) -> bool:
        """The threads of `outer` can share out `loop` if all of them would do the same in it."""
        used = [value for op in walk(loop) for value in op.operands]
        if outer in self.variance.of(loop.body, *used):
            return False
        written = [access.buffer for access in self.analysis.accesses(loop) if access.writes]
        return all(outer.is_ancestor(buffer.owner) for buffer in written)

    def _blocks_meet(self, loop: tirx.ForOp) -> str | None:
        """Blocks cannot wait for each other, so no two may conflict at any time during the launch."""
        accesses = self.analysis.accesses(self.root)
        written: set[SSAValue] = set()
        for access in accesses:
            outlives_kernel = not self.root.is_ancestor(access.buffer.owner)
            if access.writes and (outlives_kernel or loop.is_ancestor(access.op)):
                written.add(access.buffer)
        accesses = [access for access in accesses if access.buffer in written]
        for access in accesses:
            if not loop.is_ancestor(access.op):
                return f"{access} is used outside it in the same kernel; bind blockIdx in the outermost loops"
        if ASSUME_INDEPENDENT in loop.attributes:
            return None
        dependence = crossing(accesses, self.analysis.depth(self.root), loop)
        if dependence is None:
            return None
        return f"it may be that one iteration {dependence}"

    def _sole_update(self, buffer: SSAValue, loop: tirx.ForOp) -> Update | None:
        """The update of `buffer`, if `loop` does nothing else with it."""
        ops = [access.op for access in self.analysis.accesses_to(buffer) if loop.is_ancestor(access.op)]
        if not isinstance(ops[-1], tirx.StoreOp):
            return None
        update = update_of(ops[-1])
        if update is None or ops != [update.load, update.store]:
            return None
        return update

    def _has_symbolic_threads(self) -> bool:
        threads = [loop for loop in bound_loops(self.root) if loop.axis not in BLOCK_AXES]
        return any(self.analysis.at(loop).resolve(loop.stop).terms for loop in threads)

    def _threads_meet(self, loop: tirx.ForOp) -> str | None:
        updates: list[Update] = []

        def is_reduced(buffer: SSAValue) -> bool:
            update = self._sole_update(buffer, loop)
            if update is None or update.store.parent is None:
                return False
            updates.append(update)
            return loop not in self.variance.of(update.store.parent, *update.load.operands[1:])

        dependence = obstacle(self.analysis, loop, privatize=False, ignored=is_reduced)
        if updates and self._has_symbolic_threads():
            return "a reduction across threads needs a constant number of them; split the loop first"
        if dependence is None:
            for update in updates:
                self.reductions.setdefault(update.store, CrossThreadUpdate(update, [])).loops.append(loop)
        elif ASSUME_INDEPENDENT not in loop.attributes:
            return f"it may be that one iteration {dependence}"
        return None
