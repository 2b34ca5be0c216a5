"""Places the fewest barriers under which threads that run freely give the results of lockstep."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import gpux, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.rewriting import ancestors, walk
from xtir.passes.analysis.accesses import Access, Accessor, Analysis
from xtir.passes.analysis.threads import LaunchNest, may_cross
from xtir.passes.gpu.support.convergence import converge
from xtir.passes.pipelining import COMMITTED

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
    before: Operation


def _lands_late(op: Operation) -> bool:
    """Whether it is a store that is, or will become, an asynchronous copy."""
    if isinstance(op, tirx.StoreOp) and isinstance(op.value.owner, gpux.AsyncCopyOp):
        return True
    return tirx.is_write(op) and any(COMMITTED in outer.attributes for outer in ancestors(op))


class _Scan:
    def __init__(
        self, kernel: LaunchNest, wanted: Callable[[SSAValue], bool], exempt: Exemption | None
    ) -> None:
        self.kernel, self.exempt, self.analysis = kernel, exempt, Analysis(kernel.root)
        accesses = self.analysis.accesses(kernel.root)
        written = {access.buffer for access in accesses if access.writes and wanted(access.buffer)}
        self.accesses = {access.op: access for access in accesses if access.buffer in written}
        self.deferred = [access for access in self.accesses.values() if _lands_late(access.op)]
        self.relevant = {op for inner in self.accesses for op in (inner, *ancestors(inner))}
        self.relevant |= {
            a for op in walk(kernel.root) if isinstance(op, tirx.OpaqueOp) for a in (op, *ancestors(op))
        }
        self.places: list[Operation] = []
        """The ops that get a barrier before them."""
        self.warps_suffice = False
        self._verdicts: dict[tuple[_Pending, Access], bool] = {}

    def first_hazard(self) -> Operation | None:
        try:
            self._block(self.kernel.body, [], record=True)
        except _Hazard as hazard:
            return hazard.before
        return None

    def _block(self, block: Block, pending: list[_Pending], record: bool) -> list[_Pending]:
        """What is pending after the block. Without `record`, its own accesses are only checked."""
        for op in (op for op in block.ops if op in self.relevant or op in self.places):
            if op in self.places or self._is_barrier(op):
                pending = []
            if isinstance(op, Accessor) and (access := self.accesses.get(op)) is not None:
                self._check(pending, access)
                pending = pending + [_Pending(access)] * record
            elif isinstance(op, gpux.WaitGroupOp) and record:
                pending = pending + [_Pending(access, landed=op) for access in self.deferred]
            elif isinstance(op, tirx.ForOp | tirx.WhileOp):
                pending = self._loop(op, pending, record)
            else:
                for region in op.regions:  # lockstep runs both arms of a branch, and either may not run
                    pending = list(dict.fromkeys(pending + self._block(region.block, pending, record)))
        return pending

    def _is_barrier(self, op: Operation) -> bool:
        return isinstance(op, gpux.BarrierOp) and (self.warps_suffice or not op.is_for_warp)

    def _loop(self, loop: Operation, pending: list[_Pending], record: bool) -> list[_Pending]:
        def iteration(pending: list[_Pending], record: bool) -> list[_Pending]:
            for region in loop.regions:
                pending = self._block(region.block, pending, record)
            return pending

        after, extent = iteration(pending, record), loop.extent if isinstance(loop, tirx.ForOp) else None
        own = [entry for entry in after if loop.is_ancestor(entry.landed or entry.access.op)]
        if record and own and (extent is None or extent != 1):
            body = loop.regions[-1].block.ops
            is_last = extent is not None and any(op in self.places or self._is_barrier(op) for op in body)
            iteration([entry._replace(carrier=loop, is_last=is_last) for entry in own], record=False)
        runs = extent is not None and self.analysis.at(loop).facts.evident(extent - 1)
        return after if runs else list(dict.fromkeys(pending + after))

    def _check(self, pending: list[_Pending], access: Access) -> None:
        for entry in pending:
            if entry.access.buffer is access.buffer and (entry.access.writes or access.writes):
                if (entry, access) not in self._verdicts:
                    self._verdicts[entry, access] = self._conflicts(entry, access)
                if self._verdicts[entry, access]:
                    raise _Hazard(self._place(entry, access.op))

    def _conflicts(self, entry: _Pending, access: Access) -> bool:
        first, carrier = entry.access, entry.carrier
        if entry.landed is not None:
            return access not in self.deferred
        if self.exempt is not None and self.exempt(first.op, access.op, carrier):
            return False
        threads = self.kernel.threads
        same = [op for op in ancestors(carrier or first.op) if op not in threads]
        depth = self.analysis.depth(self.kernel.root)
        return may_cross(first, access, depth, threads, same, carrier if entry.is_last else None)

    @staticmethod
    def _place(entry: _Pending, op: Operation) -> Operation:
        """The outermost statement around `op` that starts after the pending access."""
        earlier = entry.carrier or entry.landed or entry.access.op
        while (parent := op.parent_op()) is not None and not parent.is_ancestor(earlier):
            op = parent
        return op


def synchronize(
    kernel: LaunchNest, wanted: Callable[[SSAValue], bool], scope: str, exempt: Exemption | None = None
) -> None:
    """Put barriers of `scope` between the conflicting accesses of different threads to `wanted` buffers."""
    if kernel.size() == 1:
        return
    scan = _Scan(kernel, wanted, exempt)
    scan.warps_suffice = scope == "warp"
    while scan.accesses and (place := scan.first_hazard()) is not None:
        assert place not in scan.places
        scan.places.append(place)
    for place in sorted(scan.places, key=lambda op: -scan.analysis.depth(op)) if len(scan.places) > 1 else ():
        scan.places.remove(place)
        if scan.first_hazard() is not None:
            scan.places.append(place)
    for barrier in [_barrier_before(place, scope) for place in scan.places]:
        converge(barrier, kernel)


def _barrier_before(op: Operation, scope: str) -> tirx.OpaqueOp:
    return Emitter.before(op).add(gpux.BarrierOp.get(scope))
