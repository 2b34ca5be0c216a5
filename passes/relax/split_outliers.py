"""Takes the few weights that could overflow a 16-bit sum out of a product of bytes, to be added apart."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.relax import types
from xtir.dialects.support.dots import choose_dot
from xtir.dialects.support.dtypes import INT8, INT32, UINT8
from xtir.dialects.support.target import Target
from xtir.passes.analysis.register_tiles import FMA_PER_CYCLE
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import CPUPass, Graphs, erase_unused_constant
from xtir.passes.relax.support.outlier_kernel import Sparse, outlier_kernel
from xtir.passes.relax.support.quantized import PRODUCTS, STEPS_OF_A_DOT, Operators, dtype_of, suits_dots
from xtir.passes.relax.support.short_sums import outliers_in, short_dots, without_outliers

# In cycles, for one row.
_TERM_CYCLES = 1.1
"""Of an outlier, times the lanes of a vector."""
_RESULT_CYCLES = 8
"""To store a vector of the outliers' sums, and to add it later."""
_STEP_CYCLES = 0.15
"""To turn one byte of the data."""
_SYMBOLIC_EXCESS = 2.0
"""Rows that are computed for each that is wanted, where a call may have very few."""
_SAMPLED_WEIGHTS = 1 << 16


def _sparse(op: relax.OperatorOp, target: Target) -> Sparse | None:
    data, weights, result = (tuple(types.dims(value.type)) for value in (*op.operands, op.result))
    unit = target.vector_bytes // INT32.bytes, target.num_cores
    if op.OPERATOR.name == "matmul":
        return Sparse(data, result, (), (), (), *unit) if len(weights) == 2 and len(data) > 1 else None
    options = op.options
    layout = options["data_layout"]
    spatial = options["kernel_layout"][2:]
    if layout != f"N{spatial}C" or options["out_layout"] not in (None, layout) or options["groups"] > 1:
        return None
    if not options["kernel_layout"].startswith("OI") or any(width != 0 for width in options["padding"]):
        return None
    window = tuple(size.offset for size in weights[2:])
    strides, dilation = (
        tuple(options[name] * len(window))[: len(window)] for name in ("strides", "dilation")
    )
    return Sparse(data, result, window, strides, dilation, *unit)


def _best_chain(matrix: NDArray[np.int8], channels: int, sparse: Sparse, target: Target) -> int | None:
    """The length of the 16-bit sums with which the product should be fastest; None if it is with none."""
    steps, columns = matrix.shape
    sample = matrix[:, :: max(matrix.size // _SAMPLED_WEIGHTS, 1)]
    computed_rows = _SYMBOLIC_EXCESS
    if sparse.rows.constant:
        computed_rows = sparse.blocks.offset * sparse.vectors * sparse.lanes / sparse.rows.offset
    multiplying = matrix.size / (FMA_PER_CYCLE * sparse.lanes)
    widened = choose_dot(target, UINT8, INT8, steps=channels, rows=None)
    cycles: dict[int | None, float] = {None: multiplying * (widened.cost if widened else 1)}
    for dot in short_dots(target):
        if channels % dot.steps == 0:
            terms = outliers_in(sample, dot.chain) * matrix.size / sample.size
            apart = (terms * _TERM_CYCLES + columns * _RESULT_CYCLES) / sparse.lanes + steps * _STEP_CYCLES
            if not terms and not outliers_in(matrix, dot.chain):
                apart = 0
            cycles[dot.chain] = multiplying * dot.cost + apart * computed_rows
    return min(cycles, key=cycles.__getitem__)


class _Parts(NamedTuple):
    """The weights with no outliers, and the arrays that list those, as `outlier_kernel` takes them."""

    weights: relax.Array
    listed: list[relax.Array]


def _listed(outliers: NDArray[np.int8], columns: int) -> list[relax.Array]:
    column, step = np.nonzero(outliers.T)
    places = (step // STEPS_OF_A_DOT).astype("int32")
    weights = np.zeros((len(step), STEPS_OF_A_DOT), "int8")
    weights[np.arange(len(step)), step % STEPS_OF_A_DOT] = outliers[step, column]
    starts = np.searchsorted(column, np.arange(columns + 1)).astype("int32")
    return [relax.Array.copy_of(array) for array in (starts, places, weights)]


def _split(weights: NDArray[np.int8], sparse: Sparse, target: Target) -> _Parts | None:
    order = [*range(2, weights.ndim), 1, 0] if sparse.window else [0, 1]
    by_step = weights.transpose(order)
    matrix = np.ascontiguousarray(by_step.reshape(-1, by_step.shape[-1]))
    chain = _best_chain(matrix, by_step.shape[-2], sparse, target)
    if chain is None:
        return None
    rest = without_outliers(matrix, chain)
    outliers = matrix - rest
    if not outliers.any():
        return None
    kept = relax.Array.copy_of(rest.reshape(by_step.shape).transpose(np.argsort(order)))
    return _Parts(kept, _listed(outliers, sparse.groups * sparse.width))


@dataclass
class _Split(OpPattern[relax.OperatorOp]):
    root = PRODUCTS
    graphs: Graphs
    graph: relax.FuncOp
    target: Target
    parts: dict[relax.Array, _Parts | None] = field(default_factory=dict)

    def _sums_of_outliers(self, data: SSAValue, parts: _Parts, sparse: Sparse, emit: Operators) -> SSAValue:
        name = self.graphs.add_kernel(outlier_kernel(sparse), self.graph)
        lists = [emit.emitter.value(relax.ConstantOp.get(array)) for array in parts.listed]
        sizes = [emit.emitter.value(relax.SizesOp.get(size)) for size in sparse.passed]
        type = relax.TensorType.of(sparse.result, INT32)
        return emit.emitter.value(relax.CallTIROp.get(name, [data, *lists, *sizes], type))

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        data, weights = op.operands
        array = relax.array_of(weights)
        if [dtype_of(value) for value in (data, weights, op.result)] != [UINT8, INT8, INT32]:
            return
        if array is None or not array.count or not suits_dots(op, self.target) or op.applied().equalities:
            return
        sparse = _sparse(op, self.target)
        if sparse is None or sparse.rows == 0 or types.tensors(op.result.type)[0].device:
            return
        if array not in self.parts:
            self.parts[array] = _split(array.require(), sparse, self.target)
        parts = self.parts[array]
        if parts is None:
            return
        emit = Operators(op)
        apart = self._sums_of_outliers(data, parts, sparse, emit)
        rest = emit.like(op, data, emit.emitter.value(relax.ConstantOp.get(parts.weights)))
        replace_value(op.result, emit("add", rest, apart))
        erase(op)
        erase_unused_constant(weights)


@dataclass(frozen=True)
class SplitOutliers(CPUPass):
    """Makes constant int8 weights safe for `vpmaddubsw`, on an x86 CPU that has no VNNI.

    That instruction multiplies twice as many bytes as its exact neighbour, but its sums have 16 bits. The few
    weights with which some data could overflow them become zeros, and a sparse kernel adds their products.
    The result is exact. Weights with too many outliers stay as they are, and are multiplied in 16 bits. A
    convolution needs its channels last and no padding.
    """

    name = "split-outliers"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        if short_dots(target):
            for graph in graphs.graphs:
                apply_patterns(graph, _Split(graphs, graph, target))
