"""`xtir compile`: writes a module's code and weights to one file: an artifact, or a library for C."""

from __future__ import annotations

import argparse
import time

from xtir import compiler
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.library.export import LibraryFile
from xtir.compiler.libraries import compile_library
from xtir.compiler.ranks import for_rank, meshes_of
from xtir.dialects.relax.distributed import spmd_of
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.files import suffix_of, will_write
from xtir.dialects.support.libraries import load_library
from xtir.passes.manager.module import IRModule
from xtir.tools.paths import RANK
from xtir.tools.reports import report
from xtir.tools.sources import is_artifact, read_module, scripted


def compile_module(mod: IRModule, options: argparse.Namespace) -> Executable:
    mod, target, schedule = scripted(mod, options.target, options.schedule)
    emulate = getattr(options, "emulate", False)
    return compiler.compile(mod, target, schedule=schedule, progress=True, emulate=emulate)


def _is_for_one_rank(mod: IRModule) -> bool:
    found = [spmd_of(func.op) for func in mod.functions.values()]
    return any(spmd is not None and spmd.rank is not None for spmd in found)


def _write_artifacts(mod: IRModule, options: argparse.Namespace) -> tuple[list[str], list[str]]:
    """Gives the names of the functions, and those of the files."""
    output = options.output
    meshes = meshes_of(mod)
    files = 1
    if RANK in output:
        files = max((mesh.size for mesh in meshes), default=1)
    paths = [output.replace(RANK, str(rank)) for rank in range(files)]
    names: list[str] = []
    for path in paths:
        will_write(path, "--output")
    for rank, path in enumerate(paths):
        own = mod
        if meshes:
            own = for_rank(mod, rank)
        if RANK not in output and _is_for_one_rank(own):
            raise XtirError(
                f"the ranks need code or weights of their own; put {RANK} in the name of --output"
            )
        executable = compile_module(own, options)
        names = list(executable)
        executable.export_library(path)
    return names, paths


def _write_library(mod: IRModule, options: argparse.Namespace) -> list[str]:
    if meshes_of(mod):
        raise XtirError(
            "the ranks of a mesh communicate through Python, which a library lacks; write a .xtir"
        )
    mod, target, schedule = scripted(mod, options.target, options.schedule)
    return compile_library(mod, options.output, target, cpus=options.cpus, schedule=schedule, progress=True)


def run(options: argparse.Namespace) -> None:
    start = time.perf_counter()
    output = options.output
    if is_artifact(options.file):
        raise XtirError(f"{options.file} is compiled already")
    if output == "-":
        raise XtirError("--output takes a file name, since the report goes to the standard output")
    if options.size and suffix_of(options.file) not in (".onnx", ".pt2"):
        raise XtirError("--size fixes the sizes of an ONNX or PyTorch model only")
    library = LibraryFile.at(output)
    if library is not None:
        will_write(library.header)
    elif options.cpus is not None:
        raise XtirError("--cpus is for a .so, a .a or a .o; an artifact is for one --target")
    for needed in options.library:
        load_library(needed)
    mod = read_module(options.file, sizes=dict(options.size))
    if library is None:
        names, paths = _write_artifacts(mod, options)
    else:
        names, paths = _write_library(mod, options), [library.path, library.header]
    report("compile", f"{time.perf_counter() - start:.2f} s")
    report("output", f"{', '.join(names) or 'no functions'} in {', '.join(paths)}")
