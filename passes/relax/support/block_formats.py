"""Finds the format of quantized weights in the formula that decodes them, and packs them for dot products.

A weight must come out as `scale * code + offset`, where the code is an integer of at most 8 bits, and the
scale and the offset are the same for a group of steps. Those two are formulas of fields, such as a float16
for 256 steps and a small integer for 32. Each field is kept in its own type, at its own rate.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.index import Expr, const
from xtir.dialects.index.integers import ceil_div
from xtir.dialects.kernels import scalar
from xtir.dialects.relax.operators.unpacking import LARGEST_CODE
from xtir.dialects.relax.stages import Tensor, Term, Value, cast
from xtir.dialects.support import dots, dtypes
from xtir.dialects.support.dots import Dot
from xtir.dialects.support.dtypes import FLOAT32, INT8, INT16, UINT8, DType, aligned_empty
from xtir.dialects.support.target import Target, thread_count
from xtir.passes.analysis.value_ranges import Range, ValueRanges
from xtir.passes.relax.support.tracing import Formula, Untraceable

_VECTORS = 2
"""Of a panel. A tile has two sums for each, one of integers and one of floats."""
_PLANES = {1: (1,), 2: (2,), 3: (2, 1), 4: (4,), 5: (4, 1), 6: (4, 2), 7: (8,), 8: (8,)}
"""For codes of so many bits, the parts that are stored apart, from the low bits up."""
_PACKED_AT_ONCE = 256
"""Columns."""
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "addf": operator.add, "addi": operator.add, "subf": operator.sub, "subi": operator.sub,
    "mulf": operator.mul, "divf": operator.truediv, "negf": operator.neg,
}  # fmt: skip

Factor = float | int | tuple[Any, ...]
"""A number; or the number of a field, alone in a tuple; or a name in `_ARITHMETIC` and its operands."""


class Field(NamedTuple):
    dtype: DType
    run: int
    """So many groups share an element."""


@dataclass(frozen=True)
class Format:
    """A matrix of `steps` by `columns` in panels. Equal formats share their kernels."""

    steps: int
    columns: int
    group: int
    planes: tuple[int, ...]
    shift: int
    """A code is what is stored, plus this."""
    fields: tuple[Field, ...]
    scale: Factor
    offset: Factor
    dot: Dot

    @property
    def width(self) -> int:
        return _VECTORS * self.dot.lanes

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, self.width)

    @property
    def groups(self) -> int:
        return self.steps // self.group

    @property
    def code_type(self) -> DType:
        return INT8 if self.dot.rhs is INT8 else UINT8

    def tensors(self) -> list[Tensor]:
        """The planes, and then the fields. A byte of a plane serves neighbouring dot products of a column."""
        found: list[Tensor] = []
        for bits in self.planes:
            shape = self.panels, ceil_div(self.steps // self.dot.depth, 8 // bits), self.width, self.dot.depth
            found.append(Tensor(tuple(map(const, shape)), self.code_type if bits == 8 else UINT8, "plane"))
        for dtype, run in self.fields:
            shape = self.panels, ceil_div(self.groups, run), self.width
            found.append(Tensor(tuple(map(const, shape)), dtype, "field"))
        return found

    def term(self, factor: Factor, tensors: Sequence[Tensor], panel: Expr, group: Expr, lane: Expr) -> Value:
        """A factor as an element of a stage."""
        if not isinstance(factor, tuple):
            return cast(float(factor), FLOAT32)
        if len(factor) == 1:
            (number,) = factor
            return cast(
                tensors[len(self.planes) + number][panel, group // self.fields[number].run, lane], FLOAT32
            )
        name, *operands = factor
        term: Term = _ARITHMETIC[name](*(self.term(part, tensors, panel, group, lane) for part in operands))
        return term


def combined(name: str, lhs: Factor, rhs: Factor) -> Factor:
    """Without the arithmetic that a scale of 1 or an offset of 0 would leave."""
    if name in ("mulf", "divf") and lhs == 0:
        return 0
    if name == "mulf" and lhs == 1:
        return rhs
    if name[:3] in ("add", "sub") and rhs == 0:
        return lhs
    if name[:3] == "add" and lhs == 0:
        return rhs
    return name, lhs, rhs


def _dot_for(target: Target, bits: int, group: int, on_integers: bool) -> Dot:
    if not on_integers:
        if _PLANES[bits] == (8,):  # `pack-weights` can lay out whole bytes
            raise Untraceable
        return dots.multiply_add(target)
    for dot in dots.for_codes(dots.dots_of(target)):
        is_exact = 2 * dot.chain * ((1 << bits) - 1) * LARGEST_CODE <= INT16.limits[1]
        if is_exact and group % dot.steps == 0:
            return dot
    raise Untraceable


class Decoding:
    """Of a formula whose indices are a column, a group, and a step in that group."""

    def __init__(
        self,
        formula: Formula,
        weight: SSAValue,
        shape: tuple[int, int],
        group: int,
        target: Target,
        on_integers: bool,
    ) -> None:
        self.formula = formula
        self.ranges = ValueRanges(formula.facts)
        self.groups = shape[0] // group
        self.fields: dict[SSAValue, Field] = {}
        self.code, (low, high), scale, offset = self._affine(weight)
        bits = max(high - low, 1).bit_length()
        if bits not in _PLANES:
            raise Untraceable
        dot = _dot_for(target, bits, group, on_integers)
        shift = low + 128 if dot.rhs is INT8 and bits == 8 else low
        fields = tuple(self.fields.values())
        self.format = Format(*shape, group, _PLANES[bits], shift, fields, scale, offset, dot)

    def _is_shared(self, value: SSAValue) -> bool:
        return not self.formula.varies_with(value, self.formula.indices[-1])

    def _field(self, value: SSAValue, dtype: DType) -> Factor:
        run = 1
        while run < self.groups and not self.formula.varies_with(value, self.formula.indices[1], 2 * run):
            run *= 2
        if self.fields.setdefault(value, Field(dtype, run)).dtype is not dtype:
            raise Untraceable
        return (list(self.fields).index(value),)

    def _integer_field(self, value: SSAValue, limits: Range) -> Factor:
        for dtype in (UINT8, INT8, INT16):
            if dtype.limits[0] <= limits[0] and limits[1] <= dtype.limits[1]:
                return self._field(value, dtype)
        raise Untraceable

    def _factor(self, value: SSAValue) -> Factor:
        """Of a value that a group shares."""
        op = value.owner
        assert isinstance(op, Operation)
        if isinstance(op, arith.ConstantOp):
            return float(scalar.constant_value(value))
        if not dtypes.of(value.type).is_float:
            return self._integer_field(value, self.ranges.of(value))
        if dtypes.of(value.type) is not FLOAT32:
            raise Untraceable
        name = op.name.removeprefix("arith.")
        if name in _ARITHMETIC:
            return name, *map(self._factor, op.operands)
        if isinstance(op, arith.ExtFOp):
            return self._field(op.input, dtypes.of(op.input.type))
        if isinstance(op, arith.SIToFPOp | arith.UIToFPOp) and not isinstance(
            op.input.owner, arith.ConstantOp
        ):
            return self._integer_field(op.input, self._converted_range(op))
        return self._field(value, FLOAT32)

    def _converted_range(self, op: arith.SIToFPOp | arith.UIToFPOp) -> Range:
        return self.ranges.of(op.input) if isinstance(op, arith.SIToFPOp) else self.ranges.unsigned(op.input)

    def _affine(self, value: SSAValue) -> tuple[SSAValue, Range, Factor, Factor]:
        """The code, its range, and the scale and the offset that make a value of it."""
        op = value.owner
        assert isinstance(op, Operation)
        name = op.name.removeprefix("arith.")
        varying = [operand for operand in op.operands if not self._is_shared(operand)]
        is_affine = (
            name in _ARITHMETIC and len(varying) == 1 and (name != "divf" or varying[0] is op.operands[0])
        )
        if not dtypes.of(value.type).is_float:
            if not is_affine or self.ranges.unwrapped(value) is None or _has_constant(op):
                return value, self.ranges.of(value), 1, 0
        elif dtypes.of(value.type) is not FLOAT32:
            raise Untraceable
        elif isinstance(op, arith.SIToFPOp):
            return self._affine(op.input)
        elif isinstance(op, arith.UIToFPOp):
            return op.input, self._converted_range(op), 1, 0
        elif not is_affine:
            raise Untraceable

        code, limits, scale, offset = self._affine(varying[0])
        if name == "negf" or (name[:3] == "sub" and varying[0] is op.operands[1]):
            scale, offset = combined("mulf", scale, -1), combined("mulf", offset, -1)
            name = "addf"
        for other in op.operands:
            if other is not varying[0]:
                offset = combined(name, offset, self._factor(other))
                if name in ("mulf", "divf"):
                    scale = combined(name, scale, self._factor(other))
        return code, limits, scale, offset

    def packed(self) -> list[relax.Array]:
        """The values of the format's tensors. The last panel is filled with copies of the last column."""
        format = self.format
        tensors = format.tensors()
        arrays = [aligned_empty([size.offset for size in own.shape], own.dtype) for own in tensors]
        groups = np.arange(format.groups)[:, None, None]
        places = np.arange(format.group)[:, None]
        count = _PACKED_AT_ONCE // format.width

        def pack(first: int) -> None:
            panels = slice(first, min(first + count, format.panels))
            columns = np.arange(panels.start * format.width, panels.stop * format.width)
            columns = np.minimum(columns, format.columns - 1)
            codes, *fields = self.formula.evaluate([self.code, *self.fields], columns, groups, places)
            stored = codes.astype(np.uint8, order="C").reshape(-1, format.dot.depth, len(columns))
            stored -= np.uint8(format.shift % 256)
            for number, bits in enumerate(format.planes):
                part = stored >> sum(format.planes[:number]) if number else stored
                _fill_plane(arrays[number][panels], part, bits)
            for values, field, array in zip(fields, format.fields, arrays[len(format.planes) :]):
                array[panels] = (
                    values[:: field.run, 0].reshape(array.shape[1], -1, format.width).swapaxes(0, 1)
                )

        with ThreadPoolExecutor(thread_count()) as pool:
            list(pool.map(pack, range(0, format.panels, count)))
        return [relax.Array(relax.TensorType.of(own.shape, own.dtype), a) for own, a in zip(tensors, arrays)]


def _has_constant(op: Operation) -> bool:
    return any(isinstance(operand.owner, arith.ConstantOp) for operand in op.operands)


def _fill_plane(plane: np.ndarray, stored: np.ndarray, bits: int) -> None:
    """With the low bits of `stored`, whose axes are the dot products, their steps and the columns."""
    panels, length, width, depth = plane.shape
    joined = np.zeros((length, depth, panels * width), np.uint8)
    for place in range(8 // bits):
        part = stored[place :: 8 // bits]
        joined[: len(part)] |= (part & (1 << bits) - 1) * np.uint8(1 << place * bits)
    for step in range(depth):
        plane[..., step] = joined[:, step].reshape(length, panels, width).swapaxes(0, 1)
