"""Launches the bound loops whose threads work together."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.passes.analysis.launching import (
    launch_cooperating_threads,
)
from xtir.passes.manager.base import FunctionPass


@dataclass(frozen=True)
class LaunchCooperatingThreads(FunctionPass):
    """Makes a `launch` of each loop that is bound to `threadIdx` in a kernel whose threads work together.

    They do if the kernel holds a barrier or a warp instruction, or if a thread reads from a shared buffer
    what another wrote, and would miss that if the loop ran in order. The shared and local buffers that only
    this kernel uses move into it. A loop inside another on its axis runs on the same threads, and a reduction
    across threads stays bound. Runs early, as other passes take a bound loop for a serial one.
    """

    name = "launch-cooperating-threads"

    def run(self, function: FuncOp) -> None:
        launch_cooperating_threads(function)
