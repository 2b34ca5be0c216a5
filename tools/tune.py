"""`xtir tune`: searches for faster schedules of a file's kernels, and keeps them in a database."""

from __future__ import annotations

import argparse
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path

from xtir.dialects.kernels.rewriting import clone
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.files import suffix_of, will_write, write_whole
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.schedule.search.tasks import ExtractedTask
from xtir.tools.reports import duration, report
from xtir.tools.sources import choose_function, is_artifact, read_module
from xtir.tuning.api import extract_tasks, search
from xtir.tuning.benchmark import file_names
from xtir.tuning.tuner import Search

_COMMON_FAILURES = 3


def _executor(options: argparse.Namespace) -> AbstractContextManager[Executor | None]:
    if not options.mpi:
        return nullcontext()
    try:
        from mpi4py.futures import MPIPoolExecutor
    except (ImportError, RuntimeError) as error:
        raise XtirError(
            f'--mpi needs mpi4py and an MPI library; run `pip install "xtir[mpi]"` ({error})'
        ) from None
    return MPIPoolExecutor(options.workers)


def _tuned_seconds(search: Search) -> float:
    if search.winner is None:
        return search.default_seconds
    return search.default_seconds * search.winner.rank


def _row(search: Search) -> str:
    task = search.task
    if search.default is None:
        reason = search.error or "not reached"
        return f"{'-':>10} {'-':>10} {'-':>9} {task.weight:6} {0:7}  {task.task_name}: {reason}"
    if search.winner is not None:
        verdict = f"from {search.winner.space}"
    elif 1 < search.best < math.inf:
        verdict = f"keeps its default; the best candidate has {1 / search.best:.2f}x its speed"
    else:
        verdict = "keeps its default"
    figures = _figures(search.default_seconds, _tuned_seconds(search))
    return f"{figures} {task.weight:6} {search.trials:7}  {task.task_name}, {verdict}"


def _figures(before: float, after: float) -> str:
    return f"{duration(before):>10} {duration(after):>10} {before / after:8.2f}x"


def _report(searches: Sequence[Search]) -> None:
    print(f"{'default':>10} {'tuned':>10} {'speed-up':>9} {'calls':>6} {'trials':>7}  kernel")
    for own in sorted(searches, key=lambda own: -own.task.weight * own.default_seconds):
        print(_row(own))
    measured = [own for own in searches if own.default is not None]
    if len(searches) > 1 and measured:
        before = sum(own.task.weight * own.default_seconds for own in measured)
        after = sum(own.task.weight * _tuned_seconds(own) for own in measured)
        print(f"{_figures(before, after)}  in all")
    failures: Counter[str] = Counter()
    for own in searches:
        new_records = own.records[len(own.records) - own.trials :]
        failures.update(record.error for record in new_records if record.error)
    for message, count in failures.most_common(_COMMON_FAILURES):
        report("failed", f"{count} x {message.splitlines()[0][:150]}")


def _script_paths(tasks: Sequence[ExtractedTask], options: argparse.Namespace) -> list[str]:
    """Where `--export` puts the script of each task. It is checked before the search, which may be long."""
    export = options.export
    if export is None:
        return []
    if not Path(export).absolute().parent.is_dir():
        raise XtirError(f"cannot write {export}: it must be in a folder that exists")
    if suffix_of(export) == ".mlir":
        if len(tasks) > 1:
            raise XtirError(f"{options.file} has {len(tasks)} kernels; give --export a folder")
        return [export]
    if os.path.exists(export) and not os.path.isdir(export):
        raise XtirError(f"--export takes a folder or a name that ends in .mlir, and {export} is neither")
    paths = [os.path.join(export, f"{stem}.mlir") for stem in file_names([task.task_name for task in tasks])]
    for path in paths:
        will_write(path, "--export")
    return paths


def _export(searches: Sequence[Search], export: str, paths: Sequence[str]) -> None:
    """To a folder, each kernel goes with its script."""
    for own, path in zip(searches, paths):
        record = own.winner or own.default
        if record is None:
            continue
        if suffix_of(export) == ".mlir":
            write_whole(path, record.trace.as_script().encode())
            continue
        module = record.trace.as_module()
        kernel = clone(own.task.mod["main"].op)
        kernel.sym_visibility = None
        module.body.block.add_op(kernel)
        Path(export).mkdir(exist_ok=True)
        write_whole(path, f"{module}\n".encode())


def run(options: argparse.Namespace) -> None:
    start = time.monotonic()
    if is_artifact(options.file):
        raise XtirError(f"tuning needs the source, and {options.file} is compiled")
    mod = read_module(options.file, options.function)
    if options.function is not None:
        name = choose_function(list(mod), options.function, options.file)
        if not isinstance(mod[name], PrimFunc):
            raise XtirError(
                "--function takes a PrimFunc; all the Relax functions of a module are tuned together"
            )
        mod = IRModule({name: mod[name]}, mod.attrs)
    tasks = extract_tasks(mod, options.target, sizes=dict(options.size))
    scripts = _script_paths(tasks, options)
    if find_spec("sklearn") is None:
        report("note", 'the cost model learns from measurements after `pip install "xtir[tune]"`')
    path = options.database
    try:
        with _executor(options) as executor:
            database, searches = search(
                tasks,
                None,
                options.trials,
                budget=options.budget,
                database=path,
                space=options.space,
                executor=executor,
                num_tuning_cores=options.workers,
                timeout=options.timeout,
                seed=options.seed,
                progress=not options.quiet,
                plot=options.plot,
            )
    except KeyboardInterrupt:
        print(
            f"interrupted; the finished trials are in {path}, and the same command goes on", file=sys.stderr
        )
        raise
    _report(searches)
    report("time", f"{time.monotonic() - start:.1f} s for {sum(own.trials for own in searches)} trials")
    report("database", f"{len(database)} trials in {path}")
    if options.export is not None:
        _export(searches, options.export, scripts)
        report("export", options.export)
