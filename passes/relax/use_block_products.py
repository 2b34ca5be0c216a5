"""Packs weights that are quantized in blocks, and multiplies them on integers where the graph allows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.core import edits
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, find, replace_value
from xtir.dialects.relax import types
from xtir.dialects.relax.kernels import GraphKernel, operator_kernel
from xtir.dialects.relax.stages import Applied, Tensor
from xtir.dialects.support.dtypes import FLOAT32
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.annotations import SHORT_SUMS
from xtir.passes.analysis.products import block_product_in
from xtir.passes.relax.support import block_stages
from xtir.passes.relax.support.block_formats import Decoding, Format
from xtir.passes.relax.support.block_stages import Rounding
from xtir.passes.relax.support.graphs import Constness, CPUPass, Graphs
from xtir.passes.relax.support.tracing import Formula, Untraceable

_GROUPS = (32, 16)


class _Packed(NamedTuple):
    format: Format
    arrays: list[relax.Array]


def _is(op: object, name: str) -> bool:
    return isinstance(op, relax.OperatorOp) and op.OPERATOR.name == name


def _erase_if_unused(op: Operation) -> None:
    """And then what only it has used."""
    is_plain = isinstance(op, relax.OperatorOp | relax.ConstantOp | relax.CallTIROp)
    if not is_plain or op.parent is None or op.results[0].first_use is not None:
        return
    sources = [value.owner for value in op.operands]
    erase(op)
    for source in sources:
        if isinstance(source, Operation):
            _erase_if_unused(source)


class _Replacer:
    def __init__(self, graphs: Graphs, target: Target) -> None:
        self.graphs = graphs
        self.target = target
        self.is_constant = Constness()
        self.packed: dict[Hashable, _Packed] = {}
        self.kernels: dict[Hashable, tuple[GraphKernel, str, Applied]] = {}
        self.quantized: dict[tuple[SSAValue, Rounding], list[SSAValue]] = {}

    def _traced(
        self, matrix: SSAValue, column_axis: int, group: int
    ) -> tuple[Formula, SSAValue, tuple[int, int]]:
        (type,) = types.tensors(matrix.type)
        if len(type.shape) != 2 or type.dtype is not FLOAT32 or type.device:
            raise Untraceable
        columns, steps = (type.shape[axis].constant for axis in (column_axis, 1 - column_axis))
        if not columns or not steps or steps % group:
            raise Untraceable
        formula = Formula(self.graphs, [columns, steps // group, group])
        column, number, place = (index.expr for index in formula.indices)
        indices = [number * group + place]
        indices.insert(column_axis, column)
        return formula, formula.element(matrix, indices), (steps, columns)

    def _pack(self, matrix: SSAValue, block_size: int | None) -> _Packed | None:
        """`block_size` is that of the activations, if they are rounded."""
        on_integers = block_size is not None
        for group in (group for group in _GROUPS if (block_size or group) % group == 0):
            try:
                formula, weight, shape = self._traced(matrix, 1, group)
                key = shape, group, formula.key(), on_integers
                if key not in self.packed:
                    decoding = Decoding(formula, weight, shape, group, self.target, on_integers)
                    self.packed[key] = _Packed(decoding.format, decoding.packed())
            except Untraceable:
                continue
            return self.packed[key]
        return None

    def _call(
        self,
        before: Operation,
        define: partial[Any],
        operands: Sequence[SSAValue],
        short_steps: int = 0,
    ) -> SSAValue:
        """Of the kernel whose stages `define` gives for the operands."""
        key = define.func, define.args, tuple(value.type for value in operands)
        if key not in self.kernels:
            given = [leaf for value in operands for leaf in types.tensors(value.type)]
            tensors = [Tensor(own.shape, own.dtype, f"x{n}") for n, own in enumerate(given)]
            results = define(*tensors)
            results = results if isinstance(results, list) else [results]
            fields = tuple(relax.TensorType.of(own.shape, own.dtype) for own in results)
            applied = Applied(
                tensors, results, fields[0] if len(fields) == 1 else relax.TupleType(fields), []
            )
            kernel = operator_kernel(define.func.__name__, applied)
            if short_steps and (blocks := block_product_in(kernel.op)):
                blocks[0].attributes[SHORT_SUMS] = to_attribute(short_steps)
            self.kernels[key] = kernel, self.graphs.add_kernel(kernel.op, self.graphs.graphs[0]), applied
        kernel, name, applied = self.kernels[key]
        emitter = Emitter.before(before)
        sizes = [emitter.value(relax.SizesOp.get(size)) for size in kernel.sizes]
        return emitter.value(
            relax.CallTIROp.get(name, [*(operands[n] for n in kernel.inputs), *sizes], applied.type)
        )

    def _on_floats(self, op: relax.OperatorOp) -> SSAValue | None:
        packed = self._pack(op.operands[1], None)
        if packed is None:
            return None
        define = partial(block_stages.product_of_floats, packed.format)
        return self._call(op, define, [op.operands[0], *_constants(op, packed)])

    def _on_integers(self, op: relax.OperatorOp) -> SSAValue | None:
        rounded = op.operands[0].owner
        if not isinstance(rounded, relax.OperatorOp) or not _is(rounded, "round_in_blocks"):
            return None
        block_size = rounded.options["block_size"]
        packed = None if rounded.applied().equalities else self._pack(op.operands[1], block_size)
        if packed is None:
            return None
        rounding = Rounding.of(packed.format, block_size)
        if (rounded.result, rounding) not in self.quantized:
            parts = self._call(rounded, partial(block_stages.quantized, rounding), rounded.operands)
            emitter = Emitter.before(rounded)
            self.quantized[rounded.result, rounding] = [
                emitter.value(relax.ItemOp.get(parts, n)) for n in range(3)
            ]
        operands = [*self.quantized[rounded.result, rounding], *_constants(op, packed)]
        dot = packed.format.dot
        short_steps = dot.steps if dot.chain else 0
        return self._call(op, partial(block_stages.product, packed.format), operands, short_steps)

    def replace_product(self, op: relax.OperatorOp) -> None:
        dtypes = {own.dtype for value in (*op.operands, op.result) for own in types.tensors(value.type)}
        if dtypes != {FLOAT32} or op.applied().equalities or relax.array_of(op.operands[1]):
            return
        if not self.is_constant(op.operands[1]) or self.is_constant(op.operands[0]):
            return
        product = self._on_integers(op) or self._on_floats(op)
        if product is not None:
            product.name_hint = op.result.name_hint
            replace_value(op.result, product)
            _erase_if_unused(op)

    def replace_table(self, op: relax.OperatorOp) -> None:
        """Have a lookup decode the packed weights, so that the others need not be kept."""
        table = op.operands[0]
        for group in _GROUPS:
            try:
                formula, _, shape = self._traced(table, 0, group)
            except Untraceable:
                continue
            key = shape, group, formula.key()
            if packed := self.packed.get((*key, True)) or self.packed.get((*key, False)):
                decoded = self._call(op, partial(block_stages.decoded, packed.format), _constants(op, packed))
                edits.set_operand(op, 0, decoded)
                assert isinstance(table.owner, Operation)
                _erase_if_unused(table.owner)
                return


def _constants(before: Operation, packed: _Packed) -> list[SSAValue]:
    return [Emitter.before(before).value(relax.ConstantOp.get(array)) for array in packed.arrays]


@dataclass(frozen=True)
class UseBlockProducts(CPUPass):
    """Runs a matmul of `round_in_blocks` and quantized weights on the CPU's dot products of integers.

    The weights are decoded from constants by operators or kernels without reductions or branches. The pass
    reads the format off that formula: a weight must be `scale * code + offset` in float32, with a code of at
    most 8 bits, and a scale and an offset that 16 or 32 steps share. The codes are packed anew, in planes
    of 1, 2, 4 or 8 bits, and the scales keep their types. A `take` of the same weights reads the packed ones.

    Beside activations that are not rounded, or on a CPU with no dot products, codes of less than 7 bits are
    packed too, and decoded for a product of floats. This changes rounding. It does nothing for a GPU.
    """

    name = "use-block-products"
    runs_without = "strict_math"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        replacer = _Replacer(graphs, target)
        ops = [op for graph in graphs.graphs for op in find(graph, relax.OperatorOp)]
        for op in ops:
            if _is(op, "matmul"):
                replacer.replace_product(op)
        for op in ops:
            if _is(op, "take") and replacer.packed and op.parent is not None:
                replacer.replace_table(op)
