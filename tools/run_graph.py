"""`xtir run` on a Relax function."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np

from xtir.backends.runtime import mpi
from xtir.backends.runtime.executable import Executable
from xtir.compiler.ranks import meshes_of
from xtir.dialects.executor.graphs import result_difference, signature_of
from xtir.dialects.executor.samples import sample_inputs
from xtir.dialects.kernels import function
from xtir.dialects.signature import Signature, Sizes, Tree
from xtir.dialects.support.errors import ExecutionError, XtirError
from xtir.passes.manager.module import IRModule
from xtir.reference import execute_graph
from xtir.tools.archives import Region, write_archive
from xtir.tools.arguments import named_sizes, read_arguments
from xtir.tools.compile import compile_module
from xtir.tools.profile import report_profile, work_of_model
from xtir.tools.reports import Preparation, report, report_function, report_time
from xtir.tools.timing import time_calls


def chosen_sizes(
    signature: Signature, options: argparse.Namespace, known: Sizes | None = None
) -> dict[str, int]:
    """Those of `--size`, which must fit any that are `known` from the inputs."""
    chosen = dict(options.size)
    for size, value in named_sizes(signature, chosen).items():
        if known is not None and known[size] != value:
            raise XtirError(f"--size {size.value}={value} does not fit the inputs, where it is {known[size]}")
    return chosen


def read_leaves(signature: Signature, path: str, region: Region | None = None) -> list[Any]:
    """In a file, the fields of a tuple `t` are `t[0]`, `t[1]`, ..."""
    dtypes = {leaf.name: leaf.dtype if leaf.is_tensor else None for leaf in signature.leaves}
    given = read_arguments(path, dtypes, region)
    for name in dtypes:
        if name not in given:
            raise XtirError(f"{path} has no array {name}, which is an input of {signature.name}")
    return signature.accept([given[leaf.name] for leaf in signature.leaves])


def _inputs(signature: Signature, options: argparse.Namespace) -> tuple[list[Any], Sizes]:
    """The arguments and the symbolic sizes."""
    chosen = chosen_sizes(signature, options)
    if options.inputs is None:
        arguments = sample_inputs(signature, options.seed, chosen)
        return arguments, signature.check(*arguments)[1]
    leaves = read_leaves(signature, options.inputs)
    known = signature.relate(leaves)
    chosen_sizes(signature, options, known)
    return signature.arguments_of(leaves), known


def _fields(tree: Tree | None, value: Any) -> list[Any]:
    if isinstance(tree, tuple):
        return [leaf for field, item in zip(tree, value) for leaf in _fields(field, item)]
    return [np.asarray(value)]


def updated_arrays(signature: Signature, arguments: Sequence[object]) -> list[int]:
    """The numbers of the arguments that a call may change."""
    if not signature.written:
        return []
    return [number for number, value in enumerate(arguments) if isinstance(value, np.ndarray)]


def expected_result(source: IRModule, name: str, arguments: list[Any]) -> Any:
    try:
        return execute_graph(source, name, *arguments)
    except ExecutionError as error:
        raise XtirError(f"check failed: in the reference executor, {error.message}", error.location) from None


def _result_names(signature: Signature, count: int) -> Sequence[str]:
    if len(set(signature.output_names)) == count:
        return signature.output_names
    if count == 1:
        return ["output"]
    return [f"output_{number}" for number in range(count)]


def report_result(signature: Signature, result: Any, expected: Any, options: argparse.Namespace) -> None:
    fields = _fields(signature.result, result)
    outputs = dict(zip(_result_names(signature, len(fields)), fields))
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
    preparation: Preparation,
    source: IRModule | None,
) -> None:
    signature: Signature = executable[name].signature
    arguments, known = _inputs(signature, options)
    report_function(signature, known, preparation)
    expected = None
    if options.check and source is not None:
        expected = expected_result(source, name, arguments)
    measured = time_calls(executable, name, arguments, updated_arrays(signature, arguments))
    report_time(executable, measured)
    if options.profile:
        work = {}
        if source is not None:
            with executable.binary.target:
                work = work_of_model(source, name, {size.value: value for size, value in known.items()})
        report_profile(executable, work)
    report_result(signature, measured.result, expected, options)


def compile_graph(mod: IRModule, name: str, options: argparse.Namespace) -> Executable:
    """A mistake should not have to wait for the compiler, so the call is checked first."""
    op = mod[name].op
    if function.is_private(op):
        raise XtirError(f"{name} is private, so it cannot be called from outside its module", op)
    if meshes := meshes_of(mod):
        mpi.require_ranks(meshes, name, op)
    else:
        _inputs(signature_of(op), options)
    return compile_module(mod, options)
