"""`xtir run` on a Relax function."""

from __future__ import annotations

import argparse
import time
from typing import Any

import numpy as np

from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.graph import Graph
from xtir.compiler.ranks import meshes_of
from xtir.dialects import function, relax
from xtir.dialects.errors import ExecutionError, XtirError
from xtir.dialects.relax.interface import Interface, Known, shapes_of
from xtir.passes.executor import execute_graph, interface_of, result_difference, sample_inputs
from xtir.script.module import IRModule
from xtir.tools.archives import write_archive
from xtir.tools.arguments import read_arguments
from xtir.tools.compile import compile_module
from xtir.tools.profile import report_profile, work_of_model
from xtir.tools.timing import report, report_time, time_calls


def chosen_sizes(
    interface: Interface, options: argparse.Namespace, known: Known | None = None
) -> dict[str, int]:
    """Those of `--size`, which must fit any that are `known` from the inputs."""
    chosen, names = dict(options.size), [size.value for size in interface.sizes]
    for name in (name for name in chosen if name not in names):
        listed = f"; its sizes are {', '.join(names)}" if names else "; its shapes are all constant"
        raise XtirError(f"{interface.name} has no symbolic size {name!r}{listed}")
    for size, value in (known or {}).items():
        if value != chosen.get(size.value, value):
            raise XtirError(
                f"--size {size.value}={chosen[size.value]} does not fit the inputs, where it is {value}"
            )
    return chosen


def _inputs(interface: Interface, options: argparse.Namespace) -> tuple[list[Any], Any]:
    """The arguments and the symbolic sizes. In a file, the fields of a tuple `t` are `t[0]`, `t[1]`, ..."""
    chosen = chosen_sizes(interface, options)
    if options.inputs is None:
        arguments = sample_inputs(interface, options.seed, chosen)
        return arguments, interface.solve(shapes_of(interface.collect(arguments, {})))
    dtypes = {label: getattr(leaf, "dtype", None) for label, leaf in zip(interface.labels, interface.leaves)}
    given = read_arguments(options.inputs, dtypes)
    for label in (label for label in dtypes if label not in given):
        raise XtirError(f"{options.inputs} has no array {label}, which is an input of {interface.name}")
    flat = Interface(interface.name, interface.labels, interface.leaves)
    leaves = flat.collect(
        [given[label] if dtype else given[label].tolist() for label, dtype in dtypes.items()], {}
    )
    known = flat.solve(shapes_of(leaves))
    chosen_sizes(interface, options, known)
    return interface.assembled(leaves, known), known


def _fields(type: Any, value: Any) -> list[Any]:
    if isinstance(type, relax.TupleType):
        return [leaf for field, item in zip(type.data, value) for leaf in _fields(field, item)]
    return [np.asarray(value)]


def report_function(interface: Interface, known: Known, preparation: tuple[str, float]) -> None:
    values = ", ".join(f"{size.value}={known[size]}" for size in interface.sizes)
    report("function", f"{interface.name} with {values}" if values else interface.name)
    report(preparation[0], f"{preparation[1]:.2f} s")


def expected_result(source: IRModule | None, name: str, arguments: list[Any]) -> Any:
    try:
        return None if source is None else execute_graph(source, name, *arguments)
    except ExecutionError as error:
        raise XtirError(f"check failed: in the reference executor, {error.message}", error.location) from None


def report_result(graph: Graph, result: Any, expected: Any, options: argparse.Namespace) -> None:
    fields = _fields(graph.result_type, result)
    names = graph.output_names if len(set(graph.output_names)) == len(fields) else []
    numbered = ["output"] if len(fields) == 1 else [f"output_{n}" for n in range(len(fields))]
    outputs = dict(zip(names or numbered, fields))
    for name, array in outputs.items():
        report("result", f"{name}: {array.dtype} of shape {array.shape}")
    if expected is not None:
        if (difference := result_difference(expected, result)) is not None:
            raise XtirError(f"check failed: {difference} as in the reference executor")
        report("check", "passed")
    if options.output is not None:
        write_archive(options.output, outputs)
        report("output", f"{', '.join(outputs) or 'no arrays'} in {options.output}")


def run_graph(
    executable: Executable,
    name: str,
    options: argparse.Namespace,
    preparation: tuple[str, float],
    source: IRModule | None = None,
) -> None:
    graph: Graph = executable[name]
    if hasattr(graph, "mesh"):
        from xtir.tools.run_ranks import run_ranks

        return run_ranks(executable, name, options, preparation, source)
    interface = graph.interface
    arguments, known = _inputs(interface, options)
    report_function(interface, known, preparation)
    expected = expected_result(source, name, arguments) if options.check else None
    arrays = [number for number, value in enumerate(arguments) if isinstance(value, np.ndarray)]
    result, seconds, calls = time_calls(executable, name, arguments, arrays if interface.updated else [])
    report_time(executable, seconds, calls)
    if options.profile:
        with executable.binary.target:
            sizes = {size.value: known[size].offset for size in interface.sizes}
            report_profile(executable, None if source is None else work_of_model(source, name, sizes))
    return report_result(graph, result, expected, options)


def compile_and_run(mod: IRModule, name: str, options: argparse.Namespace, start: float) -> None:
    if function.is_private(op := mod[name].op):
        raise XtirError(f"{name} is private, so it cannot be called from outside its module", op)
    if meshes := meshes_of(mod):  # a mistake should not have to wait for the compiler
        from xtir.backends.runtime import mpi

        mpi.require_ranks(meshes, name, op)
    else:
        _inputs(interface_of(op), options)
    executable = compile_module(mod, options)
    run_graph(executable, name, options, ("compile", time.perf_counter() - start), mod)
