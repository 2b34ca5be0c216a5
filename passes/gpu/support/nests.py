"""Gives the kernels of a function as nests of launches, also where they are launched as TVM does it."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp

from xtir.passes.analysis.launching import launch_cooperating_threads
from xtir.passes.analysis.threads import LaunchNest, bound_loops, kernel_roots
from xtir.passes.gpu.support.unification import unify


def launch_nests(function: FuncOp, needed_by: str) -> list[LaunchNest]:
    """TVM launches an axis anywhere in a kernel, and any number of times. Such a kernel is unified first."""
    launch_cooperating_threads(function)
    for root in kernel_roots(function):
        if any(loop.is_lockstep for loop in bound_loops(root)) and LaunchNest.misfit(root) is not None:
            unify(root)
    return LaunchNest.all(function, needed_by)
