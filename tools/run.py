"""`xtir run`: compiles one function of a file, runs it, and reports its speed.

What Relax functions need is loaded only for them.
"""

from __future__ import annotations

import argparse
import time
from contextlib import suppress

from xtir.backends.runtime import mpi
from xtir.backends.runtime.executable import Executable
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.libraries import load_library
from xtir.loading import load
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.tools.paths import RANK
from xtir.tools.reports import Preparation
from xtir.tools.run_kernel import compile_and_run_kernel, run_loaded_kernel
from xtir.tools.sources import choose_function, is_artifact, read_module


def run(options: argparse.Namespace) -> None:
    if mpi.is_launched():  # the others would wait for ever for a rank that failed before it joined
        with suppress(XtirError):
            mpi.world()
    if options.output == "-":
        raise XtirError("--output takes a file name, since the report goes to the standard output")
    for library in options.library:
        load_library(library)
    if RANK in options.file:
        options.file = options.file.replace(RANK, str(mpi.own_rank()))
    if is_artifact(options.file):
        _run_artifact(options)
    else:
        _run_source(options)


def _run_source(options: argparse.Namespace) -> None:
    start = time.perf_counter()
    mod = read_module(options.file, options.function)
    name = choose_function(list(mod), options.function, options.file)
    if isinstance(mod[name], PrimFunc):
        compile_and_run_kernel(IRModule({name: mod[name]}, mod.attrs), options, start)
        return
    from xtir.tools.run_graph import compile_graph

    executable = compile_graph(mod, name, options)
    _run_graph(executable, name, options, Preparation("compile", time.perf_counter() - start), mod)


def _run_artifact(options: argparse.Namespace) -> None:
    needs_source = options.check or options.emulate or options.target or options.database
    if needs_source or options.schedule != "default":
        raise XtirError(
            "--check, --emulate, --target, --database and --schedule need the source, "
            f"and {options.file} is compiled"
        )
    start = time.perf_counter()
    executable = load(options.file)
    preparation = Preparation("load", time.perf_counter() - start)
    name = choose_function(list(executable), options.function, options.file)
    if executable[name].signature.result is None:
        run_loaded_kernel(executable, name, options, preparation)
    else:
        _run_graph(executable, name, options, preparation, None)


def _run_graph(
    executable: Executable,
    name: str,
    options: argparse.Namespace,
    preparation: Preparation,
    source: IRModule | None,
) -> None:
    from xtir.tools.run_graph import run_graph
    from xtir.tools.run_ranks import run_ranks

    if executable[name].signature.ranks is None:
        run_graph(executable, name, options, preparation, source)
    else:
        run_ranks(executable, name, options, preparation, source)
