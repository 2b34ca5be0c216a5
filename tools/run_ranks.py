"""`xtir run` on a function with a mesh. Every rank runs this, and the first one reports."""

from __future__ import annotations

import argparse
import math
import statistics
import time
from typing import Any

import numpy as np

from xtir.backends.runtime import mpi
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.sharded import ShardedGraph
from xtir.dialects import relax
from xtir.dialects.errors import XtirError
from xtir.dialects.executor.samples import sample_values
from xtir.dialects.relax import types
from xtir.dialects.relax.interface import Interface, Known, evaluate, shapes_of
from xtir.dialects.relax.meshes import Sharding
from xtir.passes.executor import sample_sizes
from xtir.script.module import IRModule
from xtir.tools.arguments import read_arguments
from xtir.tools.profile import report_profile
from xtir.tools.run_graph import chosen_sizes, expected_result, report_function, report_result
from xtir.tools.timing import BUDGET_SECONDS, interruptible, report, report_time


def _region(graph: ShardedGraph, number: int, shape: tuple[int, ...]) -> tuple[slice, ...]:
    sharding = getattr(graph.whole.leaves[number], "sharding", None) or Sharding.replicated(graph.mesh)
    sharding.check(shape, graph.whole.labels[number])
    return sharding.region(shape, graph.rank)


def _seeded(graph: ShardedGraph, options: argparse.Namespace) -> tuple[list[Any], Known]:
    """Each shard has a seed of its own, so no rank makes more than it holds."""
    whole, leaves = graph.whole, list[Any]()
    known = sample_sizes(whole, chosen_sizes(whole, options), graph.mesh.size)
    for number, leaf in enumerate(whole.leaves):
        if isinstance(leaf, relax.TensorType):
            region = _region(graph, number, whole.shape(leaf, known))
            random = np.random.default_rng([options.seed, number, *(part.start for part in region)])
            leaves.append(
                sample_values(random, leaf.dtype, [part.stop - part.start for part in region], False)
            )
        else:
            leaves.append(evaluate(types.dims(leaf), known))
    return leaves, known


def _read(graph: ShardedGraph, options: argparse.Namespace) -> tuple[list[Any], Known]:
    whole, shapes = graph.whole, dict[str, tuple[int, ...]]()

    def region(label: str, shape: tuple[int, ...]) -> tuple[slice, ...]:
        return _region(graph, whole.labels.index(label), shapes.setdefault(label, shape))

    dtypes = {label: getattr(leaf, "dtype", None) for label, leaf in zip(whole.labels, whole.leaves)}
    given = read_arguments(options.inputs, dtypes, region)
    for label in (label for label in dtypes if label not in given):
        raise XtirError(f"{options.inputs} has no array {label}, which is an input of {whole.name}")
    flat = Interface(whole.name, whole.labels, whole.leaves)
    leaves = flat.collect(
        [given[label] if dtype else given[label].tolist() for label, dtype in dtypes.items()], {}
    )
    known = flat.solve([shapes[label] if dtypes[label] else leaf for label, leaf in zip(dtypes, leaves)])
    chosen_sizes(whole, options, known)
    return leaves, known


def _slowest(graph: ShardedGraph, arguments: list[Any]) -> tuple[Any, float]:
    own = [a.copy() if graph.interface.updated and isinstance(a, np.ndarray) else a for a in arguments]
    mpi.world().agree()
    start, result = time.perf_counter(), graph(*own)
    return result, max(mpi.world().collect(time.perf_counter() - start))


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 10**6 else f"{count:,} bytes"


def run_ranks(
    executable: Executable, name: str, options: argparse.Namespace, preparation: tuple[str, float],
    source: IRModule | None,
) -> None:  # fmt: skip
    graph: ShardedGraph = executable[name]
    leaves, known = (_seeded if options.inputs is None else _read)(graph, options)
    arguments = graph.interface.assembled(leaves, graph.interface.solve(shapes_of(leaves)))
    with interruptible():
        result, first = _slowest(graph, arguments)
        samples: list[float] = []
        while first < BUDGET_SECONDS and sum(samples) < BUDGET_SECONDS and len(samples) < 1000:
            samples.append(_slowest(graph, arguments)[1])
    result, checks = graph.gather(result), options.check and source is not None
    wholes = list(map(graph.joined, graph.whole.parameters, arguments)) if checks else []
    weights = {array.ctypes.data: array.nbytes for array in executable.binary.constants}
    held = sum(getattr(leaf, "nbytes", 0) for leaf in leaves), sum(weights.values()), graph.bytes_sent
    inputs, constants, sent = map(max, zip(*mpi.world().collect(held)))
    if graph.rank:
        return
    tensors = (leaf for leaf in graph.whole.leaves if isinstance(leaf, relax.TensorType))
    total = sum(math.prod(graph.whole.shape(leaf, known)) * leaf.dtype.bytes for leaf in tensors)
    report_function(graph.whole, known, preparation)
    report(
        "ranks",
        f"{graph.mesh.size} on the mesh {list(graph.mesh.shape)}; the figures are each rank's, at most",
    )
    report(
        "holds", f"{_bytes(inputs)} of the arguments' {_bytes(total)}, and {_bytes(constants)} of constants"
    )
    report("sends", f"{_bytes(sent)} a call")
    report_time(executable, statistics.median(samples or [first]), len(samples) or 1)
    if options.profile:
        report_profile(executable)
    report_result(graph, result, expected_result(source, name, wholes) if checks else None, options)
