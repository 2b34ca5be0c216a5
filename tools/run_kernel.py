"""`xtir run` on a PrimFunc."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.func import FuncOp

from xtir import compiler
from xtir.backends.runtime.executable import Executable
from xtir.dialects.core.indexed import show
from xtir.dialects.executor import execute
from xtir.dialects.executor.samples import copies, mismatch
from xtir.dialects.kernels import function
from xtir.dialects.kernels.signatures import kernel_signature
from xtir.dialects.signature import Signature
from xtir.dialects.support.errors import ExecutionError, XtirError
from xtir.passes.analysis.kernels import updated_in_place
from xtir.passes.manager.module import IRModule
from xtir.tools.archives import write_archive
from xtir.tools.arguments import by_name, chosen_arguments
from xtir.tools.flops import count_flops, sizes_in
from xtir.tools.reports import Preparation, report, report_function, report_time
from xtir.tools.sources import scripted
from xtir.tools.timing import time_calls


def _layout(op: FuncOp) -> list[str]:
    return [show(*parameter.shape or ()) for parameter in function.parameters(op)]


def _check(original: FuncOp, arguments: Sequence[Any], results: Sequence[Any]) -> None:
    expected = copies(arguments)
    try:
        execute(original, *expected)
    except ExecutionError as error:
        raise XtirError(f"check failed: in the reference executor, {error.message}", error.location) from None
    difference = mismatch(original, expected, results)
    if difference is not None:
        raise XtirError(f"check failed: {difference} as in the reference executor")
    report("check", "passed")


def _save(signature: Signature, results: Sequence[Any], path: str | None) -> None:
    if path is None:
        return
    leaves = by_name(signature)
    written = {name: result for name, result in zip(leaves, results) if leaves[name].written}
    write_archive(path, written)
    report("output", f"{', '.join(written) or 'no arrays'} in {path}")


def _report_speed(flops: int | None, seconds: float) -> None:
    if flops is None:
        report("speed", "no GFLOP/s (the operations cannot be counted)")
    elif flops == 0:
        report("speed", "no GFLOP/s (no floating-point operations)")
    else:
        report("speed", f"{flops / seconds / 1e9:.2f} GFLOP/s ({flops:,} floating-point operations)")


def run_loaded_kernel(
    executable: Executable, name: str, options: argparse.Namespace, preparation: Preparation
) -> None:
    signature = executable[name].signature
    arguments, sizes = chosen_arguments(signature, options)
    report_function(signature, sizes, preparation)
    measured = time_calls(executable, name, arguments, signature.written)
    report_time(executable, measured)
    if options.profile:
        from xtir.tools.profile import report_profile

        report_profile(executable, {})
    _save(signature, measured.result, options.output)


def compile_and_run_kernel(mod: IRModule, options: argparse.Namespace, start: float) -> None:
    """The module has one function, and `start` is when it began to be read."""
    (name,) = mod
    original = mod[name].op
    mod, target, schedule = scripted(mod, options.target, options.schedule)
    seconds = time.perf_counter() - start
    op = mod[name].op
    if options.check and _layout(op) != _layout(original):
        raise XtirError(f"--check cannot compare results, as the script changes the parameters of {name}")

    signature = kernel_signature(op)
    arguments, sizes = chosen_arguments(signature, options)  # a mistake should not wait for the compiler

    start = time.perf_counter()
    executable = compiler.compile(mod, target, schedule=schedule, emulate=options.emulate)
    seconds += time.perf_counter() - start
    report_function(signature, sizes, Preparation("compile", seconds))

    measured = time_calls(executable, name, arguments, updated_in_place(op))
    report_time(executable, measured)
    own_sizes = sizes_in(original, op, sizes)
    if not options.emulate:
        _report_speed(count_flops(original, own_sizes), measured.seconds)
    if options.profile:
        from xtir.tools.profile import Work, report_profile

        work = Work(unscheduled=original if schedule == "default" else None)
        report_profile(executable, {name: work.add(original, own_sizes)})
    if options.check:
        _check(original, arguments, measured.result)
    _save(signature, measured.result, options.output)
