"""Evaluates the definition of one operator on operands whose elements hold symbolic sizes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from xtir.dialects.index import ONE, ZERO, Expr, const
from xtir.dialects.relax import sizes, stages
from xtir.dialects.support import dtypes
from xtir.importers.common import ratios
from xtir.importers.common.ratios import Ratio, Unknown

Conditions = dict[Expr, str]
"""What must be at least zero for exact arithmetic to give what the model's types do, with messages."""

_COMBINERS = {"sum": "Add", "prod": "Mul", "min": "min", "max": "max"}
"""The function that each kind of reduction applies."""


def _reduced(combiner: str, values: Sequence[Ratio]) -> Ratio:
    if not values:
        return Ratio(ONE if combiner == "prod" else ZERO)
    result = values[0]
    for value in values[1:]:
        result = ratios.apply(_COMBINERS[combiner], [result, value])
    return result


class Evaluator:
    """Gives the elements of an operator's results, and collects the conditions under which they are right."""

    def __init__(self, operands: Mapping[stages.Tensor, np.ndarray], result_dtype: dtypes.DType) -> None:
        self.conditions: Conditions = {}
        self._operands = operands
        self._result_dtype = result_dtype

    def element(self, tensor: stages.Tensor, indices: Sequence[int]) -> Ratio:
        """An element of an operand, a result, or a stage between them."""
        if not all(0 <= index < extent.offset for index, extent in zip(indices, tensor.shape)):
            raise Unknown
        if tensor.body is None:
            return Ratio.of(self._operands[tensor].item(tuple(indices)))
        if any(extent.terms for extent in tensor.steps):
            raise Unknown

        step_ranges = [range(extent.offset) for extent in tensor.steps]
        values: list[Ratio] = []
        for step in itertools.product(*step_ranges):
            arguments = [const(index) for index in (*indices, *step)]
            values.append(self._term(tensor.body(*arguments)))
        return self._cast(_reduced(tensor.combiner or "sum", values), tensor.dtype)

    def _term(self, term: stages.Value | np.generic) -> Ratio:
        if isinstance(term, np.generic):
            return Ratio.of(term.item())
        if not isinstance(term, stages.Term):
            return Ratio.of(term)
        match term.op, term.args:
            case "load", (tensor, *index_terms):
                indices = [self._term(index).constant() for index in index_terms]
                return self.element(tensor, indices)
            case "Cast", (dtype, value):
                return self._cast(self._term(value), dtype)
            case (("Select" | "if_then_else"), (condition, then, otherwise)):
                if self._term(condition).constant():
                    return self._term(then)
                return self._term(otherwise)
            case "div", (dividend, divisor):
                return self._divide(self._term(dividend), self._term(divisor))
        if not ratios.has_function(term.op):
            raise Unknown
        return ratios.apply(term.op, [self._term(operand) for operand in term.args])

    def _divide(self, dividend: Ratio, divisor: Ratio) -> Ratio:
        if self._result_dtype.is_float:
            return ratios.float_quotient(dividend, divisor)
        return Ratio(ratios.truncated_quotient(dividend.whole(), divisor.whole()))

    def _cast(self, value: Ratio, dtype: dtypes.DType) -> Ratio:
        if dtype is dtypes.BOOL:
            return Ratio.of(not value.is_zero())
        if dtype.bits < 32:
            raise Unknown
        if dtype.is_float:
            self._require_precision(value, dtype)
            return value

        whole = ratios.truncated_quotient(value.numerator, const(value.denominator))
        if not whole.terms:
            return Ratio(const(dtype.wrap(whole.offset)))
        if dtype is not dtypes.INT64:
            low, high = dtype.limits
            self._require_range(whole, int(low), min(int(high), sizes.BEYOND), dtype)
        return Ratio(whole)

    def _require_precision(self, value: Ratio, dtype: dtypes.DType) -> None:
        """The numerator must fit the float's significand, less two bits for each rounding but the first."""
        significand_bits = np.finfo(dtype.numpy).nmant + 1
        holds_every_size = significand_bits >= sizes.BEYOND.bit_length()
        if holds_every_size:
            return
        lost_bits = 2 * max(value.roundings - 1, 0)
        largest = (1 << significand_bits) >> lost_bits
        self._require_range(value.numerator, -largest, largest, dtype)

    def _require_range(self, value: Expr, low: int, high: int, dtype: dtypes.DType) -> None:
        if not value.terms:
            return
        message = (
            f"the model computes a shape in {dtype}, which needs {sizes.show(value)} to be from {low} "
            f"to {high}"
        )
        self.conditions[value - low] = message
        self.conditions[high - value] = message
