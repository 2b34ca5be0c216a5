"""`xtir compile`: writes a module's code and weights to one file."""

from __future__ import annotations

import argparse
import os
import time
from pathlib import Path

from xtir import compiler
from xtir.backends.runtime.executable import Executable
from xtir.dialects.errors import XtirError
from xtir.dialects.files import suffix_of
from xtir.dialects.symbols import load_library
from xtir.script.module import IRModule
from xtir.tools.sources import apply_script_file, is_artifact, read_module
from xtir.tools.timing import report


def compile_module(mod: IRModule, options: argparse.Namespace) -> Executable:
    scripted = options.schedule not in ("default", "none")
    with compiler.target_for(mod, options.target) as target:
        mod = apply_script_file(mod, options.schedule) if scripted else mod
    schedule, emulate = None if scripted else options.schedule, getattr(options, "emulate", False)
    return compiler.compile(mod, target, schedule=schedule, progress=True, emulate=emulate)


def run(options: argparse.Namespace) -> None:
    start, output = time.perf_counter(), options.output or f"{Path(options.file).stem}.xtir"
    if is_artifact(options.file):
        raise XtirError(f"{options.file} is compiled already")
    if output == "-" or os.path.realpath(output) == os.path.realpath(options.file):
        raise XtirError("--output takes the name of a file other than the source")
    if options.size and suffix_of(options.file) != ".onnx":
        raise XtirError("--size fixes the sizes of an ONNX model only")
    for library in options.library:
        load_library(library)
    executable = compile_module(read_module(options.file, sizes=dict(options.size)), options)
    executable.export_library(output)
    report("compile", f"{time.perf_counter() - start:.2f} s")
    report("output", f"{', '.join(executable) or 'no functions'} in {output}")
