"""`xtir run`: compiles one function of a file, runs it, and reports its speed."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from xdsl.dialects.func import FuncOp

from xtir import compiler
from xtir.backends.runtime import mpi
from xtir.dialects import function
from xtir.dialects.errors import ExecutionError, XtirError
from xtir.dialects.executor import execute
from xtir.dialects.executor.samples import copies, mismatch
from xtir.dialects.indexed import show, var
from xtir.dialects.signature import Signature
from xtir.dialects.symbols import load_library
from xtir.loading import load
from xtir.passes.analysis.kernels import updated_in_place
from xtir.script.module import IRModule, PrimFunc
from xtir.tools.archives import write_archive
from xtir.tools.arguments import by_name, chosen_arguments
from xtir.tools.flops import count_flops
from xtir.tools.paths import RANK
from xtir.tools.profile import Work, report_profile
from xtir.tools.sources import apply_script_file, choose_function, is_artifact, read_module
from xtir.tools.timing import report, report_function, report_time, time_calls


def _layout(op: FuncOp) -> list[str]:
    return [show(*parameter.shape or ()) for parameter in function.parameters(op)]


def _check(original: FuncOp, arguments: Sequence[Any], results: Sequence[Any]) -> None:
    expected = copies(arguments)
    try:
        execute(original, *expected)
    except ExecutionError as error:
        raise XtirError(f"check failed: in the reference executor, {error.message}", error.location) from None
    if (difference := mismatch(original, expected, results)) is not None:
        raise XtirError(f"check failed: {difference} as in the reference executor")


def run(options: argparse.Namespace) -> None:
    if mpi.is_launched():  # the others would wait for ever for a rank that failed before it joined
        with suppress(XtirError):
            mpi.world()
    if options.output == "-":
        raise XtirError("--output takes a file name, since the report goes to the standard output")
    for library in options.library:
        load_library(library)
    start = time.perf_counter()
    if RANK in options.file:
        options.file = options.file.replace(RANK, str(mpi.own_rank()))
    if is_artifact(options.file):
        return _run_artifact(options, start)
    mod = read_module(options.file, options.function)
    name = choose_function(list(mod), options.function, options.file)
    if isinstance(mod[name], PrimFunc):
        return _run_kernel(IRModule({name: mod[name]}, mod.attrs), options, start)
    from xtir.tools.run_graph import compile_and_run

    return compile_and_run(mod, name, options, start)


def _run_artifact(options: argparse.Namespace, start: float) -> None:
    if (
        options.check
        or options.emulate
        or options.target
        or options.database
        or options.schedule != "default"
    ):
        raise XtirError(
            "--check, --emulate, --target, --database and --schedule need the source, "
            f"and {options.file} is compiled"
        )
    executable = load(options.file)
    name, took = (
        choose_function(list(executable), options.function, options.file),
        time.perf_counter() - start,
    )
    signature = executable[name].signature
    if signature.result is not None:
        from xtir.tools.run_graph import run_graph

        return run_graph(executable, name, options, ("load", took))
    arguments, sizes = chosen_arguments(signature, options)
    report_function(signature, sizes, ("load", took))
    results, seconds, calls = time_calls(executable, name, arguments, signature.written)
    report_time(executable, seconds, calls)
    if options.profile:
        report_profile(executable)
    return _save(signature, results, options.output)


def _save(signature: Signature, results: Sequence[Any], path: str | None) -> None:
    if path is not None:
        written = {
            key: result for (key, leaf), result in zip(by_name(signature).items(), results) if leaf.written
        }
        write_archive(path, written)
        report("output", f"{', '.join(written) or 'no arrays'} in {path}")


def _report_speed(flops: int | None, seconds: float) -> None:
    if flops:
        report("speed", f"{flops / seconds / 1e9:.2f} GFLOP/s ({flops:,} floating-point operations)")
    else:
        why = "no floating-point operations" if flops == 0 else "the operations cannot be counted"
        report("speed", f"no GFLOP/s ({why})")


def _run_kernel(mod: IRModule, options: argparse.Namespace, start: float) -> None:
    ((name, original),) = mod.functions_items()
    scripted = options.schedule not in ("default", "none")
    with compiler.target_for(mod, options.target) as target:
        mod = apply_script_file(mod, options.schedule) if scripted else mod
    seconds, op = time.perf_counter() - start, mod[name].op
    if options.check and _layout(op) != _layout(original.op):
        raise XtirError(f"--check cannot compare results, as the script changes the parameters of {name}")

    signature = Signature.of_kernel(op)
    arguments, sizes = chosen_arguments(signature, options)

    start = time.perf_counter()
    executable = compiler.compile(
        mod, target, schedule=None if scripted else options.schedule, emulate=options.emulate
    )
    seconds += time.perf_counter() - start
    report_function(signature, sizes, ("compile", seconds))

    results, seconds, calls = time_calls(executable, name, arguments, updated_in_place(op))
    report_time(executable, seconds, calls)
    own_sizes = {var(a): sizes[var(b)] for a, b in zip(original.op.args, op.args) if var(b) in sizes}
    if not options.emulate:
        _report_speed(count_flops(original.op, own_sizes), seconds)
    if options.profile:
        report_profile(executable, {name: Work().add(original.op, own_sizes)})
    if options.check:
        _check(original.op, arguments, results)
        report("check", "passed")
    _save(signature, results, options.output)
