"""`xtir.compile`: schedule, lower and load a module."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from xtir.backends.runtime.executable import Executable
from xtir.dialects.errors import XtirError
from xtir.dialects.rewriting import paused_gc
from xtir.dialects.target import Target
from xtir.loading import executable_of
from xtir.passes.infrastructure import Pass
from xtir.passes.pipeline import get_tir_pipeline
from xtir.passes.sequences import Sequential, Transform
from xtir.script.module import BaseFunc, IRModule

if TYPE_CHECKING:
    from xtir.schedule.search.database import Database


def target_for(mod: IRModule, given: str | Mapping[str, Any] | Target | None = None) -> Target:
    """The given target, or else the functions' own, or else the current one, or else this host."""
    if given is not None:
        return Target(given)
    own = {Target(func.attrs["target"]) for func in mod.functions.values() if "target" in func.attrs}
    if len(own) > 1:
        raise XtirError("the functions name different targets; pass the one to compile for as `target`")
    return own.pop() if own else Target.current() or Target("llvm")


def scheduled(mod: IRModule) -> IRModule:
    from xtir.schedule.dlight.apply import ApplyDefaultSchedule, default_rules

    target = Target.current(allow_none=False)
    assert target is not None
    others = [
        name
        for name, f in mod.prim_funcs.items()
        if Target(f.attrs.get("target", target)).kind != target.kind
    ]
    mod = mod.with_functions({name: mod[name].without_attr("target") for name in others})
    return ApplyDefaultSchedule(*default_rules())(mod)


def compile(
    mod: IRModule | BaseFunc[Any],
    target: str | Mapping[str, Any] | Target | None = None,
    *,
    schedule: str | None = None,
    tir_pipeline: Transform | str = "default",
    progress: bool | None = None,
    emulate: bool = False,
    database: Database | str | os.PathLike[str] | None = None,
) -> Executable:
    """Compile a module, or one function under the name `main`.

    `target` defaults to the functions' own, then to `Target.current()`, then to this host. PrimFuncs
    compile as they are written; with `schedule="default"`, the target's DLight rules schedule them first.
    The private kernels of Relax functions are always scheduled. `tir_pipeline` lowers the kernels: a pass, or
    a name in `PIPELINE_MAP`. A long compile reports its `progress` on the standard error stream, by default
    if that is a terminal. With `emulate`, the code for a GPU runs on the GPU executor, which checks it.
    A tuning `database` implies `schedule="default"`, and has its winners replace the rules' schedules.
    """
    if database is not None:
        from xtir.schedule.search.database import Database

        with database if isinstance(database, Database) else Database(database, create=False):
            options: Any = {"tir_pipeline": tir_pipeline, "progress": progress, "emulate": emulate}
            return compile(mod, target, schedule=schedule or "default", **options)
    if schedule not in (None, "none", "default"):
        raise XtirError(f'schedule must be "default" or "none", not {schedule!r}')
    lower = get_tir_pipeline(tir_pipeline) if isinstance(tir_pipeline, str) else tir_pipeline
    if not callable(lower):
        raise XtirError(f"tir_pipeline must be a pass or the name of a pipeline, not {lower!r}")
    if not isinstance(lower, Pass):
        lower = Sequential([lower])
    mod = IRModule.from_expr(mod)
    if len(mod.prim_funcs) < len(mod.functions):
        from xtir.models import for_this_rank

        mod = for_this_rank(mod)
    target = target_for(mod, target)
    if not target.is_gpu and len(mod.prim_funcs) < len(mod.functions):
        from xtir.models import gpu_of

        target, host = (target, None) if (gpu := gpu_of(mod)) is None else (gpu, target)
    else:
        host = None
    if emulate and not target.is_gpu:
        raise XtirError(f'emulate is for a GPU target such as "cuda", not {target}')
    with target:
        if (has_graphs := len(mod.prim_funcs) < len(mod.functions)) or target.is_gpu:
            from xtir.models import Options, Progress, compile_graphs

            options = Options(target, lower, schedule == "default", emulate, Progress(progress), host)
            if has_graphs:
                return executable_of(compile_graphs(mod, options), emulate)
            from xtir.gpu import compile_functions

            return executable_of(compile_functions(mod, options.schedule_all, options), emulate)
        with paused_gc():
            lowered = lower(scheduled(mod) if schedule == "default" else mod)
            return Executable.of_kernels({name: func.op for name, func in lowered.functions_items()}, target)
