"""`xtir.compile`: schedule, lower and load a module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xtir.backends.runtime.executable import Executable
from xtir.dialects.errors import XtirError
from xtir.dialects.rewriting import paused_gc
from xtir.dialects.target import Target
from xtir.passes.pipeline import LowerSTir
from xtir.script.module import IRModule, PrimFunc


def target_for(mod: IRModule, given: str | Mapping[str, Any] | Target | None = None) -> Target:
    """The given target, or else the functions' own, or else the current one, or else this host."""
    if given is not None:
        return Target(given)
    own = {Target(func.attrs["target"]) for func in mod.functions.values() if "target" in func.attrs}
    if len(own) > 1:
        raise XtirError("the functions name different targets; pass the one to compile for as `target`")
    return own.pop() if own else Target.current() or Target("llvm")


def compile(
    mod: IRModule | PrimFunc,
    target: str | Mapping[str, Any] | Target | None = None,
    *,
    schedule: str | None = None,
) -> Executable:
    """Compile a module, or one function under the name `main`.

    `target` defaults to the functions' own, then to `Target.current()`, then to this host. Functions
    compile as they are written; with `schedule="default"`, the target's DLight rules schedule them first.
    """
    if schedule not in (None, "none", "default"):
        raise XtirError(f'schedule must be "default" or "none", not {schedule!r}')
    mod = IRModule.from_expr(mod)
    target = target_for(mod, target)
    with target, paused_gc():
        if schedule == "default":
            from xtir.schedule.dlight.apply import ApplyDefaultSchedule
            from xtir.schedule.dlight.cpu import default_rules

            mod = ApplyDefaultSchedule(*default_rules())(mod)
        return Executable({name: func.op for name, func in LowerSTir()(mod).functions_items()}, target)
