"""Inserts the barriers that threads need in order to share a buffer."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects.core import buffers
from xtir.dialects.gpux import THREAD_AXES, WARP_SIZE
from xtir.dialects.support.errors import ArgumentError
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import LaunchNest, crossing, has_warps
from xtir.passes.gpu.support.barriers import synchronize
from xtir.passes.gpu.support.memory import declared_in
from xtir.passes.gpu.support.nests import launch_nests
from xtir.passes.manager.base import FunctionPass

_SCOPES = ("shared", "shared.dyn", "warp", "global")


def _stays_in_warps(kernel: LaunchNest, wanted: list[SSAValue]) -> bool:
    """Whether threads that share an element are always in one warp."""
    if not has_warps():
        return False
    threads = kernel.size().constant
    if threads and threads <= WARP_SIZE:
        return True
    row_length = kernel.extent(THREAD_AXES[0]).constant
    if not row_length or WARP_SIZE % row_length:
        return False
    analysis = Analysis(kernel.root)
    accesses = [access for buffer in wanted for access in analysis.accesses_to(buffer)]
    depth = analysis.depth(kernel.root)
    across_rows = [loop for loop in kernel.threads if loop.axis != THREAD_AXES[0]]
    return not any(crossing(accesses, depth, loop, declared_inside=True) for loop in across_rows)


def _scope_in(kernel: LaunchNest, buffer: SSAValue) -> str:
    """What comes from outside a kernel is global memory, whichever scope it names."""
    if declared_in(kernel, buffer):
        return buffers.scope_of(buffer)
    return "global"


@dataclass(frozen=True)
class ThreadSync(FunctionPass):
    """Puts a barrier between two accesses to a buffer of `storage-scope` that different threads may make.

    The scope is "shared", "shared.dyn", "warp" or "global". The indices decide, so a pipeline whose stages
    use different versions gets one barrier in each step. A barrier is taken out of any branch that threads
    take differently. For "warp" only the warp waits, where that is proved to be enough. Barriers that are
    there already stay as they are. Runs after `unify-thread-binding`, or on threads launched by hand.
    """

    name = "thread-sync"

    storage_scope: str = "shared"

    def __post_init__(self) -> None:
        if self.storage_scope not in _SCOPES:
            raise ArgumentError(f"storage_scope is one of {', '.join(_SCOPES)}, not {self.storage_scope!r}")

    def run(self, function: FuncOp) -> None:
        for kernel in launch_nests(function, self.name):
            used = dict.fromkeys(access.buffer for access in Analysis(function).accesses(kernel.root))
            wanted = [buffer for buffer in used if _scope_in(kernel, buffer) == self.storage_scope]
            if not wanted:
                continue
            scope = self.storage_scope
            if scope == "warp" and not _stays_in_warps(kernel, wanted):
                scope = "shared"
            synchronize(kernel, wanted.__contains__, scope)
