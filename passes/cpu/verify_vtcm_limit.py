"""Checks that the scratch buffers of a function fit their memory."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects.ir import from_attribute
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.support.target import Target
from xtir.passes.analysis.lifetimes import VTCM, Scratch
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.context import PassContext


@dataclass(frozen=True)
class VerifyVTCMLimit(FunctionPass):
    """Refuses a function if the `global.vtcm` buffers that one thread uses at once do not fit.

    The capacity in bytes is the option `vtcm-capacity` of the function's target, or else of `default-target`,
    or else of the current one, or else the config `tirx.vtcm_capacity`. Zero is no limit. The pass changes
    nothing, and runs before `lower-vtcm-alloc`.
    """

    name = "verify-vtcm-limit"
    namespace = "s_tir."
    default_target: str | None = None

    def __post_init__(self) -> None:
        if self.default_target is not None:  # Python also passes a Target or a dict
            object.__setattr__(self, "default_target", str(Target(self.default_target)))

    def _capacity(self, function: FuncOp) -> int:
        targets = [self.default_target, Target.current()]
        if "target" in function.attributes:
            targets.insert(0, from_attribute(function.attributes["target"]))
        for target in targets:
            if target is not None and (capacity := Target(target).attrs.get("vtcm-capacity")):
                return capacity
        return PassContext.current().option("tirx.vtcm_capacity")

    def run(self, function: FuncOp) -> None:
        capacity = self._capacity(function)
        if not capacity:
            return
        scratch = Scratch(function)
        if scratch.unbounded:
            op = scratch.unbounded[0]
            raise XtirError(
                f"the size of {name_of(op.buffer)} has no bound, so it may not fit {capacity} bytes "
                f"of {VTCM}; tile the loops that use it",
                op,
            )
        if scratch.bytes > capacity:
            names = ", ".join(name_of(op.buffer) for arena in scratch.arenas.values() for op in arena.offsets)
            raise XtirError(
                f"the {VTCM} buffers ({names}) need {scratch.bytes} bytes, but the capacity is {capacity}; "
                "use smaller tiles, or raise the target's vtcm-capacity",
                function,
            )
