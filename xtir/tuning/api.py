"""`tune_tir`, `tune_relax`, and the functions that use their results."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from xtir import compiler, runtime
from xtir.backends.llvm.needs import needs_of, unmet_need
from xtir.backends.runtime.executable import Executable
from xtir.dialects.support.errors import XtirError, warn
from xtir.dialects.support.target import Target, TargetLike
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.manager.module import BaseFunc, Function, IRModule, PrimFunc
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.apply import ApplyTargetRules
from xtir.schedule.dlight.rule import SCOPED_RULES, ScheduleRule
from xtir.schedule.search.database import Database, Tuned
from xtir.schedule.search.spaces import spaces_for
from xtir.schedule.search.tasks import ExtractedTask
from xtir.tuning.extraction import extract
from xtir.tuning.progress import SearchProgress, check_plot, write_plot
from xtir.tuning.tuner import Limits, Search, Tuner
from xtir.tuning.workers import Workers

Place = str | os.PathLike[str]
Module = IRModule | BaseFunc
_USUAL_BUDGET = 60
_DATABASE_NAME = "tuning.db"
_TVM_CHOICES = {
    "builder": ("local",),
    "runner": ("local",),
    "cost_model": ("xgb", "random", "mlp", "none"),
    "measure_callbacks": ("default",),
    "task_scheduler": ("gradient", "round-robin"),
    "strategy": ("evolutionary", "replay-trace", "replay-func"),
    "module_equality": ("structural", "ignore-tensor", "anchor-block"),
}
"""TVM has several of each, by name. They are accepted, and xtir uses the one that it has."""


def _limit(name: str, value: float | None, least: float, *, whole: bool = True) -> float:
    """None is no limit."""
    if value is None:
        return math.inf
    kind = numbers.Integral if whole else numbers.Real
    if not isinstance(value, kind) or not least <= float(value) < math.inf:
        wanted = "a whole number" if whole else "a number"
        raise XtirError(f"{name} must be {wanted} from {least} on, not {value!r}")
    return float(value)


def _database(database: Database | Place | None, work_dir: Place | None) -> Database:
    if database in ("json", "memory"):  # TVM's kinds
        database = None
    if database is None and work_dir is not None:
        try:
            Path(work_dir).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise XtirError(f"cannot make the folder {work_dir}: {error.strerror}") from None
        database = Path(work_dir, _DATABASE_NAME)
    return database if isinstance(database, Database) else Database(database)


def _require_here(target: Target) -> None:
    if target.is_gpu and not getattr(runtime, target.kind)().exist:
        raise XtirError(
            "tuning measures on the target, and there is no GPU to use here; `xtir space` needs none"
        )
    missing = unmet_need(needs_of(target))
    if missing is not None:
        raise XtirError(f"tuning measures on the target, and this machine lacks {missing}")


def _check_choices(choices: Mapping[str, object]) -> None:
    for key, choice in choices.items():
        if key not in _TVM_CHOICES:
            raise TypeError(f"tuning has no option {key!r}")
        if choice not in _TVM_CHOICES[key]:
            raise XtirError(f"{key} must be one of {', '.join(_TVM_CHOICES[key])}; xtir has only its own")


def search(
    tasks: Sequence[ExtractedTask],
    work_dir: Place | None = None,
    max_trials_global: int | None = None,
    *,
    budget: float | None = None,
    max_trials_per_task: int | None = None,
    num_trials_per_iter: int | None = None,
    database: Database | Place | None = None,
    space: str | ScheduleRule | Callable[[Schedule], object] = "all",
    executor: Executor | None = None,
    num_tuning_cores: int | str | None = None,
    timeout: float = 20,
    seed: int | None = None,
    progress: bool | None = None,
    plot: Place | None = None,
    **choices: object,
) -> tuple[Database, list[Search]]:
    _check_choices(choices)
    if isinstance(num_tuning_cores, str):
        if num_tuning_cores not in ("physical", "logical"):
            raise XtirError(
                f'num_tuning_cores is a number, "physical" or "logical", not {num_tuning_cores!r}'
            )
        num_tuning_cores = None
    if budget is None and max_trials_global is None and max_trials_per_task is None:
        budget = _USUAL_BUDGET
    limits = Limits(
        _limit("budget", budget, 0, whole=False),
        _limit("max_trials_global", max_trials_global, 0),
        _limit("max_trials_per_task", max_trials_per_task, 0),
        num_trials_per_iter,
        _limit("timeout", timeout or 0, 0.001, whole=False),
    )
    _limit("num_trials_per_iter", num_trials_per_iter, 1)
    _limit("num_tuning_cores", num_tuning_cores, 1)
    spaces = spaces_for("all" if space == "post-order-apply" else space)
    if not tasks:
        raise XtirError("there is no kernel to tune: each is marked tirx.is_scheduled, or never launched")
    if plot is not None:
        check_plot(os.fspath(plot))
    if executor is None:
        _require_here(tasks[0].target)

    database = _database(database, work_dir)
    workers = Workers(executor, num_tuning_cores, tasks[0].target.num_cores)
    shown = SearchProgress(progress, limits.seconds, min(limits.trials, limits.trials_per_task * len(tasks)))
    try:
        tuner = Tuner(tasks, spaces, database, workers, limits, seed, shown)
        tuner.run()
    finally:
        shown.close()
        workers.close()
    if not any(own.default for own in tuner.searches):
        first = tuner.searches[0]
        raise XtirError(
            f"{first.task.task_name} cannot be tuned, as its default schedule fails: {first.error}"
        )
    if plot is not None:
        write_plot(os.fspath(plot), shown.history)
    return database, tuner.searches


def _with_params(mod: Module, params: Any) -> IRModule:
    """`params` has values for parameters of `main`, by name."""
    mod = IRModule.of(mod)
    if not params:
        return mod
    if "main" not in mod or not isinstance(mod["main"], Function):
        raise XtirError("params are for a module whose main is a Relax function")
    return mod.with_functions({"main": mod["main"].bind_params(params)})


def is_named(kernel: str, op_names: Sequence[str] | None) -> bool:
    return op_names is None or any(name in kernel for name in op_names)


def extract_tasks(
    mod: Module,
    target: TargetLike | None = None,
    params: object = None,
    module_equality: str = "structural",
    *,
    sizes: Mapping[str, int] | None = None,
) -> list[ExtractedTask]:
    """The distinct kernels that a module runs. `sizes` gives each symbolic size the value to tune at."""
    mod = _with_params(mod, params)
    with compiler.target_for(mod, target) as chosen:
        return extract(mod, chosen, sizes or {})


def tune_tir(
    mod: Module,
    target: TargetLike | None = None,
    work_dir: Place | None = None,
    max_trials_global: int | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    **options: Any,
) -> Database:
    """Search for faster schedules of each PrimFunc. docs/tuning.md has the options."""
    database, _ = search(extract_tasks(mod, target, sizes=sizes), work_dir, max_trials_global, **options)
    return database


def tune_relax(
    mod: Module,
    params: object = None,
    target: TargetLike | None = None,
    work_dir: Place | None = None,
    max_trials_global: int | None = None,
    max_trials_per_task: int | None = None,
    op_names: Sequence[str] | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    **options: Any,
) -> Database:
    """Tune a model's kernels, or those with one of `op_names` in their name, by their shares of its time."""
    tasks = extract_tasks(mod, target, params, sizes=sizes)
    if op_names is not None:
        tasks = [task for task in tasks if is_named(task.task_name, op_names)]
        if not tasks:
            raise XtirError(f"no kernel has one of {list(op_names)} in its name")
    database, _ = search(
        tasks, work_dir, max_trials_global, max_trials_per_task=max_trials_per_task, **options
    )
    return database


def compile_tir(database: Database, mod: Module, target: TargetLike | None = None) -> Schedule | None:
    """The winner's schedule; None for a function that the database does not know."""
    mod = IRModule.of(mod)
    return database.query_schedule(mod, compiler.target_for(mod, target))


def compile_relax(
    database: Database, mod: Module, target: TargetLike | None = None, params: object = None
) -> Executable:
    return compiler.compile(_with_params(mod, params), target, database=database)


def apply_database(mod: IRModule, work_dir: Path | None, enable_warning: bool) -> IRModule:
    """Schedule the PrimFuncs that have been tuned, by the database in `work_dir` or else the current one."""
    entered = [rule.database for rule in SCOPED_RULES.all() if isinstance(rule, Tuned)]
    if work_dir is not None:
        database = Database(work_dir / _DATABASE_NAME, create=False)
    elif entered:
        database = entered[-1]
    else:
        raise XtirError("MetaScheduleApplyDatabase needs a work_dir, or to run inside `with database:`")
    target = compiler.target_for(mod).resolved()
    tuned: dict[str, PrimFunc] = {}
    for name, func in mod.prim_funcs.items():
        if database.query_tuning_record(func, target) is not None:
            tuned[name] = func
        elif enable_warning and not func.attrs.get(IS_SCHEDULED):
            warn(f"the database has no record of {name}")
    with database, target:
        return mod.with_functions(ApplyTargetRules()(IRModule(tuned)).functions)
