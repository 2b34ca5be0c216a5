"""Places the fewest barriers under which threads that run freely give the results of lockstep."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import gpux, tirx
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, find
from xtir.passes.analysis.accesses import Access, Analysis
from xtir.passes.analysis.threads import LaunchNest, may_cross
from xtir.passes.gpu.support.convergence import converge
from xtir.passes.support.pipelining import COMMITTED

Exemption = Callable[[Operation, Operation, Operation | None], bool]
"""Whether two ops are known to need no barrier, within an iteration or across those of a loop."""


class _Pending(NamedTuple):
    """An access with no barrier after it yet."""

    access: Access
    carrier: Operation | None = None
    """The loop in an earlier iteration of which it was made."""
    is_last: bool = False
    """That is the iteration just before."""
    landed: Operation | None = None
    """For an asynchronous copy from any time: the wait at which it may have arrived."""


@dataclass
class _Hazard(Exception):
    """Ends a scan: a barrier is needed before this op."""

    before: Operation


def _lands_late(op: Operation) -> bool:
    """Whether it is a store that is, or will become, an asynchronous copy."""
    if isinstance(op, tirx.StoreOp) and isinstance(op.value.owner, gpux.AsyncCopyOp):
        return True
    return tirx.is_write(op) and any(COMMITTED in outer.attributes for outer in ancestors(op))


def _union(first: list[_Pending], second: list[_Pending]) -> list[_Pending]:
    return list(dict.fromkeys(first + second))


def _statement_after(entry: _Pending, op: Operation) -> Operation:
    """The outermost statement around `op` that starts after the pending access."""
    earlier = entry.carrier or entry.landed or entry.access.op
    while (parent := op.parent_op()) is not None and not parent.is_ancestor(earlier):
        op = parent
    return op


class _Scan:
    """Goes through a kernel in order, with the accesses that no barrier has followed yet."""

    def __init__(
        self, kernel: LaunchNest, wanted: Callable[[SSAValue], bool], scope: str, exempt: Exemption | None
    ) -> None:
        self.kernel = kernel
        self.exempt = exempt
        self.warps_suffice = scope == "warp"
        self.analysis = Analysis(kernel.root)
        accesses = self.analysis.accesses(kernel.root)
        written = {access.buffer for access in accesses if access.writes and wanted(access.buffer)}
        self.accesses: dict[Operation, Access] = {a.op: a for a in accesses if a.buffer in written}
        self.deferred = [access for access in self.accesses.values() if _lands_late(access.op)]
        self.relevant: set[Operation] = set()
        """The accesses, the barriers and the waits, and the statements around them."""
        for op in (*self.accesses, *find(kernel.root, tirx.OpaqueOp)):
            self.relevant.update([op, *ancestors(op)])
        self.places: list[Operation] = []
        """The ops that get a barrier before them."""
        self._verdicts: dict[tuple[_Pending, Access], bool] = {}

    def first_hazard(self) -> Operation | None:
        try:
            self._block(self.kernel.body, [], record=True)
        except _Hazard as hazard:
            return hazard.before
        return None

    def _orders(self, op: Operation) -> bool:
        """Whether it is a barrier, or gets one before it."""
        if op in self.places:
            return True
        return isinstance(op, gpux.BarrierOp) and (self.warps_suffice or not op.is_for_warp)

    def _block(self, block: Block, pending: list[_Pending], record: bool) -> list[_Pending]:
        """What is pending after the block. Without `record`, its own accesses are only checked."""
        for op in block.ops:
            if op not in self.relevant:
                continue
            if self._orders(op):
                pending = []
            if op in self.accesses:
                self._check(pending, self.accesses[op])
                if record:
                    pending = [*pending, _Pending(self.accesses[op])]
            elif isinstance(op, gpux.WaitGroupOp) and record:
                pending = pending + [_Pending(access, landed=op) for access in self.deferred]
            elif isinstance(op, tirx.ForOp | tirx.WhileOp):
                pending = self._loop(op, pending, record)
            else:
                for region in op.regions:  # lockstep runs both arms of a branch, and either may not run
                    pending = _union(pending, self._block(region.block, pending, record))
        return pending

    def _iteration(self, loop: Operation, pending: list[_Pending], record: bool) -> list[_Pending]:
        for region in loop.regions:
            pending = self._block(region.block, pending, record)
        return pending

    def _loop(self, loop: tirx.ForOp | tirx.WhileOp, pending: list[_Pending], record: bool) -> list[_Pending]:
        after = self._iteration(loop, pending, record)
        if record:
            self._check_later_iterations(loop, after)
        if isinstance(loop, tirx.ForOp) and self.analysis.at(loop).facts.evident(loop.extent - 1):
            return after
        return _union(pending, after)  # it may not run at all

    def _check_later_iterations(self, loop: tirx.ForOp | tirx.WhileOp, after: list[_Pending]) -> None:
        """With a barrier in each iteration, what is pending can meet the next iteration alone."""
        own = [entry for entry in after if loop.is_ancestor(entry.landed or entry.access.op)]
        if not own or (isinstance(loop, tirx.ForOp) and loop.extent == 1):
            return
        is_last = isinstance(loop, tirx.ForOp) and any(map(self._orders, loop.body.ops))
        self._iteration(loop, [entry._replace(carrier=loop, is_last=is_last) for entry in own], record=False)

    def _check(self, pending: list[_Pending], access: Access) -> None:
        for entry in pending:
            if entry.access.buffer is not access.buffer or not (entry.access.writes or access.writes):
                continue
            if (entry, access) not in self._verdicts:
                self._verdicts[entry, access] = self._conflicts(entry, access)
            if self._verdicts[entry, access]:
                raise _Hazard(_statement_after(entry, access.op))

    def _conflicts(self, entry: _Pending, access: Access) -> bool:
        if entry.landed is not None:
            return access not in self.deferred
        if self.exempt is not None and self.exempt(entry.access.op, access.op, entry.carrier):
            return False
        threads = self.kernel.threads
        same = [op for op in ancestors(entry.carrier or entry.access.op) if op not in threads]
        next_of = entry.carrier if entry.is_last else None
        return may_cross(entry.access, access, self.analysis.depth(self.kernel.root), threads, same, next_of)

    def drop_needless_places(self) -> None:
        """A later barrier may have made an earlier one needless. The innermost are tried first."""
        if len(self.places) < 2:
            return
        for place in sorted(self.places, key=lambda op: -self.analysis.depth(op)):
            self.places.remove(place)
            if self.first_hazard() is not None:
                self.places.append(place)


def synchronize(
    kernel: LaunchNest, wanted: Callable[[SSAValue], bool], scope: str, exempt: Exemption | None = None
) -> None:
    """Put barriers of `scope` between the conflicting accesses of different threads to `wanted` buffers."""
    if kernel.size() == 1:
        return
    scan = _Scan(kernel, wanted, scope, exempt)
    if not scan.accesses:
        return
    while (place := scan.first_hazard()) is not None:
        assert place not in scan.places
        scan.places.append(place)
    scan.drop_needless_places()
    barriers = [Emitter.before(place).add(gpux.BarrierOp.get(scope)) for place in scan.places]
    for barrier in barriers:
        converge(barrier, kernel)
