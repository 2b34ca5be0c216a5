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
from xtir.backends.llvm.machine import needs_of, unmet_need
from xtir.backends.runtime.executable import Executable
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target, TargetLike
from xtir.passes.manager.module import BaseFunc, IRModule
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.rule import ScheduleRule
from xtir.schedule.search.database import Database
from xtir.schedule.search.spaces import spaces_for
from xtir.schedule.search.tasks import ExtractedTask
from xtir.tuning.extraction import extract
from xtir.tuning.progress import SearchProgress, check_plot, write_plot
from xtir.tuning.tuner import Limits, Search, Tuner
from xtir.tuning.workers import Workers

Place = str | os.PathLike[str]
Module = IRModule | BaseFunc
_USUAL_BUDGET = 60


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
    if database is None and work_dir is not None:
        try:
            Path(work_dir).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise XtirError(f"cannot make the folder {work_dir}: {error.strerror}") from None
        database = Path(work_dir, "tuning.db")
    return database if isinstance(database, Database) else Database(database)


def _require_here(target: Target) -> None:
    if target.is_gpu and not getattr(runtime, target.kind)().exist:
        raise XtirError(
            "tuning measures on the target, and there is no GPU to use here; `xtir space` needs none"
        )
    missing = unmet_need(needs_of(target))
    if missing is not None:
        raise XtirError(f"tuning measures on the target, and this machine lacks {missing}")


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
    num_tuning_cores: int | None = None,
    timeout: float = 20,
    seed: int | None = None,
    progress: bool | None = None,
    plot: Place | None = None,
) -> tuple[Database, list[Search]]:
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
    spaces = spaces_for(space)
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


def _no_params(params: object) -> None:
    if params:
        raise XtirError("params must be empty; weights stay arguments, or are constants of the module")


def extract_tasks(
    mod: Module,
    target: TargetLike | None = None,
    params: object = None,
    *,
    sizes: Mapping[str, int] | None = None,
) -> list[ExtractedTask]:
    """The distinct kernels that a module runs. `sizes` gives each symbolic size the value to tune at."""
    _no_params(params)
    mod = IRModule.from_expr(mod)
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
        tasks = [task for task in tasks if any(name in task.task_name for name in op_names)]
        if not tasks:
            raise XtirError(f"no kernel has one of {list(op_names)} in its name")
    database, _ = search(
        tasks, work_dir, max_trials_global, max_trials_per_task=max_trials_per_task, **options
    )
    return database


def compile_tir(database: Database, mod: Module, target: TargetLike | None = None) -> Schedule | None:
    """The winner's schedule; None for a function that the database does not know."""
    mod = IRModule.from_expr(mod)
    return database.query_schedule(mod, compiler.target_for(mod, target))


def compile_relax(
    database: Database, mod: Module, target: TargetLike | None = None, params: object = None
) -> Executable:
    _no_params(params)
    return compiler.compile(mod, target, database=database)
