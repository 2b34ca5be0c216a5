"""`xtir run`: compiles one function of a file, runs it, and reports its speed."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xdsl.dialects.func import FuncOp

from xtir import compiler
from xtir.dialects import function
from xtir.dialects.errors import ExecutionError, XtirError, did_you_mean
from xtir.dialects.executor import execute
from xtir.dialects.executor.samples import copies, mismatch
from xtir.dialects.indexed import show, var
from xtir.dialects.parsing import parse_mlir
from xtir.dialects.signature import Signature
from xtir.dialects.symbols import load_library
from xtir.script import from_source
from xtir.script.module import IRModule, PrimFunc
from xtir.tools.archives import write_archive
from xtir.tools.arguments import by_name, given_arguments, seeded_arguments
from xtir.tools.files import read_text
from xtir.tools.flops import count_flops
from xtir.tools.timing import time_calls


def _load(path: str, wanted: str | None) -> IRModule:
    """A module that holds only the function to run."""
    text, suffix = read_text(path), Path(path).suffix
    if suffix == ".mlir":
        function.verify_op(module := parse_mlir(text, path))
        mod = IRModule.from_op(module)
    elif suffix == ".py":
        found = from_source(text, filename=path)
        mod = IRModule({found.name: found}) if isinstance(found, PrimFunc) else found
        if isinstance(found, PrimFunc) and wanted in (None, "main"):
            mod = IRModule.from_expr(found)
    else:
        raise XtirError(f"cannot tell the language of {path}; its name must end in .py or .mlir")
    names = list(mod)
    if not names:
        raise XtirError(f"{path} has no function")
    name = wanted if wanted is not None else names[0] if len(names) == 1 else "main"
    if name not in mod:
        if wanted is None:
            raise XtirError(f"{path} has several functions; choose one with --function: {', '.join(names)}")
        hint = did_you_mean(name, names) or f"; it has {', '.join(names)}"
        raise XtirError(f"{path} has no function {name!r}{hint}")
    return IRModule({name: mod[name]}, mod.attrs)


def _apply_script(mod: IRModule, path: str) -> IRModule:
    if Path(path).suffix != ".mlir":
        raise XtirError(f"--schedule takes default, none or a transform script (.mlir), not {path!r}")
    function.verify_op(script := parse_mlir(read_text(path), path))
    from xtir.schedule.interpreter import apply_script

    return apply_script(mod, script)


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


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"


def _report(label: str, text: str) -> None:
    print(f"{label:<9}{text}", flush=True)


def run(options: argparse.Namespace) -> None:
    if options.output == "-":
        raise XtirError("--output takes a file name, since the report goes to the standard output")
    for library in options.library:
        load_library(library)
    start = time.perf_counter()
    mod = _load(options.file, options.function)
    ((name, original),) = mod.functions_items()
    scripted = options.schedule not in ("default", "none")
    with compiler.target_for(mod, options.target) as target:
        mod = _apply_script(mod, options.schedule) if scripted else mod
    seconds, op = time.perf_counter() - start, mod[name].op
    if options.check and _layout(op) != _layout(original.op):
        raise XtirError(f"--check cannot compare results, as the script changes the parameters of {name}")

    if options.inputs is None:
        arguments = seeded_arguments(op, options.seed, dict(options.size))
    else:
        arguments = given_arguments(op, options.inputs, dict(options.size))
    arguments, sizes = Signature(op).check(arguments)

    start = time.perf_counter()
    kernel = compiler.compile(mod, target, schedule=None if scripted else options.schedule)[name]
    seconds += time.perf_counter() - start
    values = [f"{show(var(a).expr)}={sizes[var(a)]}" for a in op.args if var(a) in sizes]
    _report("function", f"{name} with {', '.join(values)}" if values else name)
    _report("compile", f"{seconds:.2f} s")

    results, seconds, calls = time_calls(kernel, op, arguments)
    _report("run", _duration(seconds) + (f" (median of {calls} calls)" if calls > 1 else " (one call)"))
    own_sizes = {var(a): sizes[var(b)] for a, b in zip(original.op.args, op.args) if var(b) in sizes}
    if flops := count_flops(original.op, own_sizes):
        _report("speed", f"{flops / seconds / 1e9:.2f} GFLOP/s ({flops:,} floating-point operations)")
    else:
        why = "no floating-point operations" if flops == 0 else "the operations cannot be counted"
        _report("speed", f"no GFLOP/s ({why})")
    if options.check:
        _check(original.op, arguments, results)
        _report("check", "passed")
    if options.output is not None:
        parameters = by_name(function.parameters(op))
        written = {key: result for (key, p), result in zip(parameters.items(), results) if p.written}
        write_archive(options.output, written)
        _report("output", f"{', '.join(written) or 'no arrays'} in {options.output}")
