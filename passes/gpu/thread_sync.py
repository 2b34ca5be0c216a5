"""Inserts the barriers that threads need in order to share a buffer."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import buffers
from xtir.dialects.errors import ArgumentError
from xtir.dialects.tirx.intrinsics import THREAD_AXES, WARP_SIZE
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import LaunchNest, crossing, has_warps
from xtir.passes.gpu.support.barriers import synchronize
from xtir.passes.gpu.support.memory import declared_in
from xtir.passes.infrastructure import FunctionPass

_SCOPES = ("shared", "shared.dyn", "warp", "global")


def _stays_in_warps(kernel: LaunchNest, wanted: list[SSAValue]) -> bool:
    """Whether threads that share an element are always in one warp."""
    if not has_warps():
        return False
    if (kernel.size().constant or WARP_SIZE + 1) <= WARP_SIZE:
        return True
    if WARP_SIZE % (kernel.extent(THREAD_AXES[0]).constant or WARP_SIZE + 1):
        return False
    analysis = Analysis(kernel.root)
    accesses, depth = [a for b in wanted for a in analysis.accesses_to(b)], analysis.depth(kernel.root)
    outer = (loop for loop in kernel.threads if loop.axis != THREAD_AXES[0])
    return not any(crossing(accesses, depth, loop, declared_inside=True) for loop in outer)


@dataclass(frozen=True)
class ThreadSync(FunctionPass):
    """Puts a barrier between two accesses to a buffer of `storage-scope` that different threads may make.

    The scope is "shared", "shared.dyn", "warp" or "global". The indices decide, so a pipeline whose stages
    use different versions gets one barrier in each step. A barrier is taken out of any branch that threads
    take differently. For "warp" only the warp waits, where that is proved to be enough. Barriers that are
    there already stay as they are. Runs after `unify-thread-binding`.
    """

    name = "thread-sync"

    storage_scope: str = "shared"

    def __post_init__(self) -> None:
        if self.storage_scope not in _SCOPES:
            raise ArgumentError(f"storage_scope is one of {', '.join(_SCOPES)}, not {self.storage_scope!r}")

    def run(self, function: FuncOp) -> None:
        for kernel in LaunchNest.all(function, self.name):
            used = dict.fromkeys(access.buffer for access in Analysis(function).accesses(kernel.root))
            scopes = {b: buffers.scope_of(b) if declared_in(kernel, b) else "global" for b in used}
            if wanted := [buffer for buffer, scope in scopes.items() if scope == self.storage_scope]:
                whole_block = self.storage_scope == "warp" and not _stays_in_warps(kernel, wanted)
                synchronize(kernel, wanted.__contains__, "shared" if whole_block else self.storage_scope)
