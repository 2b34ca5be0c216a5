"""Reads quantization back from the plain operators that importers spell it with."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.executor.graphs import run_operator
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import types
from xtir.dialects.support.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from xtir.dialects.support.target import Target
from xtir.passes.analysis.register_tiles import lanes_for
from xtir.passes.relax.support.graphs import emit_constant

CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")
PRODUCTS = tuple(relax.OPERATORS[name].op for name in ("matmul", *CONVOLUTIONS))
BYTES = (INT8, UINT8)
STEPS_OF_A_DOT = 4
"""Every instruction that multiplies bytes takes a multiple of so many steps."""
_MOST_EVALUATED = 1 << 25
_DEEPEST_CONSTANT = 12
_FEWEST_COLUMNS = 8

Values = NDArray[Any]


def dtype_of(value: SSAValue) -> DType:
    return types.tensors(value.type)[0].dtype


def name_of_maker(value: SSAValue) -> str | None:
    op = value.owner
    return op.OPERATOR.name if isinstance(op, relax.OperatorOp) else None


def made_by(name: str, value: SSAValue) -> list[SSAValue]:
    """The operands of the operator that gives `value`, if it has this name."""
    op = value.owner
    if isinstance(op, relax.OperatorOp) and op.OPERATOR.name == name:
        return list(op.operands)
    return []


def known(value: SSAValue, depth: int = 0) -> Values | None:
    """The elements of a constant, or of what a few views and elementwise operators make of constants."""
    array = relax.array_of(value)
    if array is not None:
        return array.require()
    op = value.owner
    if not isinstance(op, relax.OperatorOp) or depth == _DEEPEST_CONSTANT:
        return None
    if not (op.OPERATOR.is_view or op.OPERATOR.is_elementwise or op.OPERATOR.name == "permute_dims"):
        return None
    if (
        any(size.terms for size in op.used_sizes())
        or product(types.dims(value.type)).offset > _MOST_EVALUATED
    ):
        return None
    operands: list[Values] = []
    for operand in op.operands:
        values = known(operand, depth + 1)
        if values is None:
            return None
        operands.append(values)
    result = run_operator(op, operands, {})
    return result if isinstance(result, np.ndarray) else None


def is_single(value: SSAValue) -> bool:
    return all(extent == 1 for extent in types.dims(value.type))


def known_number(value: SSAValue) -> Any:
    """The number in a known tensor of one element, or None."""
    values = known(value) if is_single(value) else None
    return None if values is None else values.item()


class Centered(NamedTuple):
    """`int32(bytes) - zero`."""

    bytes: SSAValue
    zero: SSAValue | None


def centered(value: SSAValue) -> Centered | None:
    wide, zero = made_by("subtract", value) or (value, None)
    narrow = made_by("astype", wide)
    if dtype_of(value) is not INT32 or wide.type != value.type:
        return None
    if not narrow or dtype_of(narrow[0]) not in BYTES:
        return None
    return Centered(narrow[0], zero)


class Dequantized(NamedTuple):
    """`float32(int32(bytes) - zero) * scale`, with a zero point and a scale that are known."""

    bytes: SSAValue
    zero: Values
    scale: Values


def dequantized(value: SSAValue) -> Dequantized | None:
    factors = made_by("multiply", value)
    if not factors or dtype_of(value) is not FLOAT32 or factors[0].type != value.type:
        return None
    integers = made_by("astype", factors[0])
    found = centered(integers[0]) if integers else None
    if found is None:
        return None
    zero = np.zeros((), "int32") if found.zero is None else known(found.zero)
    scale = known(factors[1])
    if zero is None or scale is None or not (np.isfinite(scale) & (scale > 0)).all():
        return None
    low, high = dtype_of(found.bytes).limits
    return Dequantized(found.bytes, zero, scale) if ((low <= zero) & (zero <= high)).all() else None


class Rounded(NamedTuple):
    """`round(steps) + zero`, saturated to bytes."""

    steps: SSAValue
    zero: int


def rounded(value: SSAValue) -> Rounded | None:
    source = made_by("astype", value)
    if not source or dtype_of(value) not in BYTES or dtype_of(source[0]) is not FLOAT32:
        return None
    whole, shift = made_by("add", source[0]) or (source[0], None)
    zero = 0.0 if shift is None else known_number(shift)
    steps = made_by("round", whole)
    low, high = dtype_of(value).limits
    if not steps or whole.type != source[0].type or zero not in range(low, high + 1):
        return None
    return Rounded(steps[0], int(zero))


def has_usual_layouts(op: relax.OperatorOp) -> bool:
    """Whether a product is one of two matrices, or a convolution with its channels and its filters first."""
    if op.OPERATOR.name == "matmul":
        return all(len(types.dims(operand.type)) > 1 for operand in op.operands)
    options = op.options
    layout = options["data_layout"]
    is_plain = layout.isalpha() and layout.startswith("NC") and options["out_layout"] in (None, layout)
    return is_plain and options["kernel_layout"] == f"OI{layout[2:]}"


def suits_dots(op: relax.OperatorOp, target: Target) -> bool:
    """Whether a product has enough columns, in each of its groups, to fill the vectors of dot products."""
    shape = types.dims(op.operands[1].type)
    if op.OPERATOR.name == "matmul":
        columns = shape[-1].constant if len(shape) > 1 else 1
        groups = 1
    else:
        options = op.options
        layouts = [options["data_layout"], options["kernel_layout"], options["out_layout"] or "C"]
        if not all(layout.isalpha() for layout in layouts) or any(size.terms for size in shape):
            return False
        groups = options["groups"]
        columns = shape[layouts[1].index("O")].offset // groups
        if groups > 1 and shape[layouts[1].index("I")].offset % STEPS_OF_A_DOT:
            return False
    lanes = target.vector_bytes // INT32.bytes
    if columns is None:
        return True
    if groups > 1 and columns % lanes:
        return False
    return columns >= _FEWEST_COLUMNS and lanes_for(columns, INT32.bytes, target) == lanes


class Operators:
    """Emits operators before an op. An operand that is no value becomes a constant."""

    def __init__(self, before: relax.OperatorOp) -> None:
        self.emitter = Emitter.before(before)

    def value(self, given: SSAValue | Values | np.generic) -> SSAValue:
        return given if isinstance(given, SSAValue) else emit_constant(self.emitter, given)

    def __call__(self, name: str, *operands: SSAValue | Values | np.generic, **options: object) -> SSAValue:
        return relax.emit_operator(self.emitter, name, *map(self.value, operands), **options)

    def cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        return value if dtype_of(value) is dtype else self("astype", value, dtype=dtype.name)

    def like(self, op: relax.OperatorOp, *operands: SSAValue | Values, **changes: object) -> SSAValue:
        """The operator of `op`, with its options but for the `changes`."""
        return self(op.OPERATOR.name, *operands, **(op.options | changes))
