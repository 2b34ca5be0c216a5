"""Decides which bound loops of a kernel can run on the GPU's axes with the results of running in order."""

from __future__ import annotations

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.errors import XtirError, warn
from xtir.dialects.rewriting import walk
from xtir.dialects.tirx.intrinsics import BLOCK_AXES
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT, obstacle
from xtir.passes.analysis.reductions import Update, update_of
from xtir.passes.analysis.threads import (
    Variance,
    bound_loops,
    bound_outside,
    crossing,
    is_bound,
    same_axis_around,
)


class Admission:
    """Makes serial, with a warning, each loop under `root` that cannot. That may be `root` itself."""

    def __init__(self, root: tirx.ForOp) -> None:
        self.root, self.analysis = root, Analysis(root)
        self.variance = Variance(root, lambda _: True)
        self.reductions: dict[tirx.StoreOp, tuple[Update, list[tirx.ForOp]]] = {}
        """The updates that several threads make to one element, with the loops over those threads."""
        for loop in bound_loops(root):
            if is_bound(root) and (problem := self._problem(loop)) is not None:
                if loop.kind == "launch":
                    raise XtirError(f"{loop.axis} cannot be launched here: {problem}", loop)
                message = f"the loop {loop.label} runs in order and not on {loop.axis}, because {problem}"
                warn(message, loop)
                loop.set_kind("serial")

    def _problem(self, loop: tirx.ForOp) -> str | None:
        context, outer = self.analysis.at(loop), same_axis_around(loop)
        if outer:
            if loop.axis in BLOCK_AXES or len(outer) > 1 or "launch" in (loop.kind, outer[0].kind):
                return f"the loop {outer[0].label} around it has that axis"
            if (problem := self._not_cooperative(loop, outer[0])) is not None:
                return problem
        elif bound_outside(context.resolve(loop.stop), self.root, context.facts) is None:
            return "its length has no bound that is known before the launch"
        if loop.kind == "launch":
            return None
        return self._blocks_meet(loop) if loop.axis in BLOCK_AXES else self._threads_meet(loop)

    def _not_cooperative(self, loop: tirx.ForOp, outer: tirx.ForOp) -> str | None:
        """The threads of `outer` can share out `loop` if all of them would do the same in it."""
        used = [value for op in walk(loop) for value in op.operands]
        written = [access.buffer for access in self.analysis.accesses(loop) if access.writes]
        if outer in self.variance.of(loop.body, *used) or not all(
            outer.is_ancestor(b.owner) for b in written
        ):
            return (
                f"what it does differs between the iterations of {outer.label}, which has that axis too; "
                "to fetch together, bind the outer loop before compute_at, and give the cache a shared scope"
            )
        return None

    def _blocks_meet(self, loop: tirx.ForOp) -> str | None:
        """Blocks cannot wait for each other, so no two may conflict at any time during the launch."""
        accesses = self.analysis.accesses(self.root)
        written = {
            a.buffer
            for a in accesses
            if a.writes and (loop.is_ancestor(a.op) or not self.root.is_ancestor(a.buffer.owner))
        }
        accesses = [access for access in accesses if access.buffer in written]
        for access in (access for access in accesses if not loop.is_ancestor(access.op)):
            return f"{access} is used outside it in the same kernel; bind blockIdx in the outermost loops"
        if ASSUME_INDEPENDENT in loop.attributes:
            return None
        found = crossing(accesses, self.analysis.depth(self.root), loop)
        return found and f"it may be that one iteration {found}"

    def _threads_meet(self, loop: tirx.ForOp) -> str | None:
        updates: list[Update] = []

        def is_reduced(buffer: SSAValue) -> bool:
            ops = [a.op for a in self.analysis.accesses_to(buffer) if loop.is_ancestor(a.op)]
            update = update_of(ops[-1]) if isinstance(ops[-1], tirx.StoreOp) else None
            if update is None or ops != [update.load, update.store] or update.store.parent is None:
                return False
            updates.append(update)
            return loop not in self.variance.of(update.store.parent, *update.load.operands[1:])

        found = obstacle(self.analysis, loop, privatize=False, ignored=is_reduced)
        threads = (other for other in bound_loops(self.root) if other.axis not in BLOCK_AXES)
        if updates and any(self.analysis.at(other).resolve(other.stop).terms for other in threads):
            return "a reduction across threads needs a constant number of them; split the loop first"
        if found is None:
            for update in updates:
                self.reductions.setdefault(update.store, (update, []))[1].append(loop)
        elif ASSUME_INDEPENDENT not in loop.attributes:
            return f"it may be that one iteration {found}"
        return None
