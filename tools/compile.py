"""`xtir compile`: writes a module's code and weights to one file."""

from __future__ import annotations

import argparse
import time

from xtir import compiler
from xtir.backends.runtime.executable import Executable
from xtir.compiler.ranks import for_rank, meshes_of
from xtir.dialects.errors import XtirError
from xtir.dialects.files import suffix_of, will_write
from xtir.dialects.relax.distributed import spmd_of
from xtir.dialects.symbols import load_library
from xtir.script.module import IRModule
from xtir.tools.paths import RANK
from xtir.tools.sources import apply_script_file, is_artifact, read_module
from xtir.tools.timing import report


def compile_module(mod: IRModule, options: argparse.Namespace) -> Executable:
    scripted = options.schedule not in ("default", "none")
    with compiler.target_for(mod, options.target) as target:
        mod = apply_script_file(mod, options.schedule) if scripted else mod
    schedule, emulate = None if scripted else options.schedule, getattr(options, "emulate", False)
    return compiler.compile(mod, target, schedule=schedule, progress=True, emulate=emulate)


def run(options: argparse.Namespace) -> None:
    start, output = time.perf_counter(), options.output
    if is_artifact(options.file):
        raise XtirError(f"{options.file} is compiled already")
    if output == "-":
        raise XtirError("--output takes a file name, since the report goes to the standard output")
    if options.size and suffix_of(options.file) != ".onnx":
        raise XtirError("--size fixes the sizes of an ONNX model only")
    for library in options.library:
        load_library(library)
    mod = read_module(options.file, sizes=dict(options.size))
    meshes = meshes_of(mod)
    ranks = range(max(mesh.size for mesh in meshes) if meshes and RANK in output else 1)
    paths, names = [output.replace(RANK, str(rank)) for rank in ranks], list[str]()
    for path in paths:
        will_write(path, "--output")
    for rank, path in enumerate(paths):
        own = for_rank(mod, rank) if meshes else mod
        if RANK not in output and any(
            (s := spmd_of(f.op)) and s.rank is not None for f in own.functions.values()
        ):
            raise XtirError(
                f"the ranks need code or weights of their own; put {RANK} in the name of --output"
            )
        names = list(executable := compile_module(own, options))
        executable.export_library(path)
    report("compile", f"{time.perf_counter() - start:.2f} s")
    report("output", f"{', '.join(names) or 'no functions'} in {', '.join(paths)}")
