"""`xtir run` on a function with a mesh. Every rank runs this, and the first one reports."""

from __future__ import annotations

import argparse
import math
from dataclasses import replace
from typing import Any

import numpy as np

from xtir.backends.runtime import mpi
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.sharded import ShardedFunction
from xtir.dialects.executor.samples import sample_sizes, sample_values
from xtir.dialects.signature import Leaf, Sizes
from xtir.passes.manager.module import IRModule
from xtir.tools.profile import report_profile
from xtir.tools.reports import Preparation, report, report_function, report_time
from xtir.tools.run_graph import chosen_sizes, expected_result, read_leaves, report_result, updated_arrays
from xtir.tools.timing import Measurement, measure, stopwatch_for


def _region(graph: ShardedFunction, leaf: Leaf, shape: tuple[int, ...]) -> tuple[slice, ...]:
    sharding = graph.sharding(leaf)
    sharding.check(shape, leaf.name)
    return sharding.region(shape, graph.rank)


def _seeded(graph: ShardedFunction, options: argparse.Namespace) -> tuple[list[Any], Sizes]:
    """Each shard has a seed of its own, so no rank makes more than it holds."""
    whole = graph.whole
    known = sample_sizes(whole, chosen_sizes(whole, options), graph.mesh.size)
    leaves: list[Any] = []
    for number, leaf in enumerate(whole.leaves):
        dims = whole.dims_at(leaf, known)
        if leaf.is_tensor:
            region = _region(graph, leaf, dims)
            random = np.random.default_rng([options.seed, number, *(part.start for part in region)])
            shape = [part.stop - part.start for part in region]
            leaves.append(sample_values(random, leaf.dtype, shape, False))
        else:
            leaves.append(dims if leaf.kind == "shape" else dims[0])
    return leaves, known


def _read(graph: ShardedFunction, options: argparse.Namespace) -> tuple[list[Any], Sizes]:
    whole = graph.whole
    by_name = {leaf.name: leaf for leaf in whole.leaves}
    dims: dict[str, tuple[int, ...]] = {}

    def region(name: str, shape: tuple[int, ...]) -> tuple[slice, ...]:
        dims[name] = shape
        return _region(graph, by_name[name], shape)

    leaves = read_leaves(whole, options.inputs, region)
    for leaf, value in zip(whole.leaves, leaves):
        if not leaf.is_tensor:
            dims[leaf.name] = leaf.dims_of(value)
    known = whole.solve([dims[leaf.name] for leaf in whole.leaves])
    chosen_sizes(whole, options, known)
    return leaves, known


def _measure_slowest(executable: Executable, name: str, arguments: list[Any]) -> Measurement:
    """The ranks start each call together, and its time is that of the last to finish."""
    world = mpi.world()
    restored = updated_arrays(executable[name].signature, arguments)
    own, _ = stopwatch_for(executable, name, arguments, restored)

    def prepare() -> None:
        own.prepare()
        world.agree()

    return measure(executable, replace(own, prepare=prepare, agree=lambda time: max(world.collect(time))))


def _bytes(count: int) -> str:
    if count >= 10**6:
        return f"{count / 1e6:,.1f} MB"
    return f"{count:,} bytes"


def run_ranks(
    executable: Executable,
    name: str,
    options: argparse.Namespace,
    preparation: Preparation,
    source: IRModule | None,
) -> None:
    graph: ShardedFunction = executable[name]
    if options.inputs is None:
        leaves, known = _seeded(graph, options)
    else:
        leaves, known = _read(graph, options)
    arguments = graph.signature.arguments_of(leaves)
    measured = _measure_slowest(executable, name, arguments)
    result = graph.gather(measured.result)
    wholes = []
    if options.check:
        wholes = graph.gather_arguments(arguments)
    weights = {array.ctypes.data: array.nbytes for array in executable.binary.constants}
    held = sum(getattr(leaf, "nbytes", 0) for leaf in leaves), sum(weights.values()), graph.bytes_sent
    inputs, constants, sent = map(max, zip(*mpi.world().collect(held)))
    if graph.rank:
        return
    tensors = (leaf for leaf in graph.whole.leaves if leaf.is_tensor)
    total = sum(math.prod(graph.whole.dims_at(leaf, known)) * leaf.dtype.bytes for leaf in tensors)
    mesh = graph.mesh
    report_function(graph.whole, known, preparation)
    report("ranks", f"{mesh.size} on the mesh {list(mesh.shape)}; the figures are each rank's, at most")
    report(
        "holds", f"{_bytes(inputs)} of the arguments' {_bytes(total)}, and {_bytes(constants)} of constants"
    )
    report("sends", f"{_bytes(sent)} a call")
    report_time(executable, measured)
    if options.profile:
        report_profile(executable, {})
    expected = None
    if options.check and source is not None:
        expected = expected_result(source, name, wholes)
    report_result(graph.signature, result, expected, options)
