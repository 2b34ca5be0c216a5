"""Exact arithmetic on the numbers with which a model computes its shapes, which may hold symbolic sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from xtir.dialects.index import ZERO, Expr, const, maximum, minimum
from xtir.dialects.relax import sizes

_LARGEST_DENOMINATOR = 1 << 10
"""A float takes part only if it is a multiple of one over this, so that products with sizes are exact."""


class Unknown(Exception):
    """The value depends on data, or on the sizes in a way that no expression describes."""


@dataclass(frozen=True)
class Ratio:
    """A number of any dtype, as a size expression over a positive integer."""

    numerator: Expr
    denominator: int = 1
    roundings: int = 0
    """How often the float that this stands for may have been rounded."""

    @staticmethod
    def of(value: Ratio | Expr | float) -> Ratio:
        if isinstance(value, Ratio):
            return value
        if isinstance(value, Expr):
            return Ratio(value)
        if not math.isfinite(value):
            raise Unknown
        fraction = Fraction(value)
        if fraction.denominator > _LARGEST_DENOMINATOR:
            raise Unknown
        return Ratio(const(fraction.numerator), fraction.denominator)

    def whole(self) -> Expr:
        """The value, which must be a whole number for all sizes."""
        quotient, remainder = self.numerator.split_multiple(self.denominator)
        if remainder != 0:
            raise Unknown
        return quotient

    def constant(self) -> int:
        """The value, which must be the same whole number for all sizes."""
        number = sizes.simplified(self.whole()).constant
        if number is None:
            raise Unknown
        return number

    def is_zero(self) -> bool:
        return _equal(self, Ratio(ZERO))


def truncated_quotient(dividend: Expr, divisor: Expr) -> Expr:
    """The quotient rounded toward zero, whatever the signs turn out to be."""
    quotient, remainder = dividend.divide(divisor)
    if remainder == 0:
        return quotient
    # Of these four quotients, only one has no zero in it, and dividing by zero gives zero.
    total = ZERO
    for dividend_sign, divisor_sign in itertools.product((1, -1), repeat=2):
        dividend_part = sizes.simplified(maximum(dividend * dividend_sign, ZERO))
        divisor_part = sizes.simplified(maximum(divisor * divisor_sign, ZERO))
        total += dividend_part // divisor_part * dividend_sign * divisor_sign
    return total


def _truncated_remainder(a: Ratio, b: Ratio) -> Expr:
    dividend = a.whole()
    divisor = b.whole()
    return dividend - truncated_quotient(dividend, divisor) * divisor


def _add(a: Ratio, b: Ratio) -> Ratio:
    numerator = a.numerator * b.denominator + b.numerator * a.denominator
    return Ratio(numerator, a.denominator * b.denominator)


def _subtract(a: Ratio, b: Ratio) -> Ratio:
    numerator = a.numerator * b.denominator - b.numerator * a.denominator
    return Ratio(numerator, a.denominator * b.denominator)


def _multiply(a: Ratio, b: Ratio) -> Ratio:
    return Ratio(a.numerator * b.numerator, a.denominator * b.denominator)


def _negative(a: Ratio) -> Ratio:
    return Ratio(-a.numerator, a.denominator)


def _absolute(a: Ratio) -> Ratio:
    return Ratio(maximum(a.numerator, -a.numerator), a.denominator)


def _is_nonnegative(value: Expr) -> bool:
    """The answer must be the same for all sizes."""
    if sizes.holds(value):
        return True
    if sizes.holds(-value - 1):
        return False
    raise Unknown


def _at_least(a: Ratio, b: Ratio) -> bool:
    return _is_nonnegative(_subtract(a, b).numerator)


def _greater(a: Ratio, b: Ratio) -> bool:
    return _is_nonnegative(_subtract(a, b).numerator - 1)


def _equal(a: Ratio, b: Ratio) -> bool:
    verdict = sizes.equal(a.numerator * b.denominator, b.numerator * a.denominator)
    if verdict is None:
        raise Unknown
    return verdict


_ARITHMETIC: dict[str, Callable[..., Ratio]] = {
    "Add": _add,
    "Sub": _subtract,
    "Mul": _multiply,
    "negative": _negative,
    "abs": _absolute,
}
"""The functions whose results may be fractions, by their names in a `stages.Term`."""

_WHOLE_VALUED: dict[str, Callable[..., Expr | int]] = {
    "floor": lambda a: a.numerator // a.denominator,
    "ceil": lambda a: a.numerator.ceildiv(a.denominator),
    "floordiv": lambda a, b: a.whole() // b.whole(),
    "floormod": lambda a, b: a.whole() % b.whole(),
    "truncmod": _truncated_remainder,
    "min": lambda a, b: minimum(a.whole(), b.whole()),
    "max": lambda a, b: maximum(a.whole(), b.whole()),
    "GE": _at_least,
    "GT": _greater,
    "LE": lambda a, b: _at_least(b, a),
    "LT": lambda a, b: _greater(b, a),
    "EQ": _equal,
    "NE": lambda a, b: not _equal(a, b),
    "Not": Ratio.is_zero,
    "And": lambda a, b: a.constant() & b.constant(),
    "bitwise_and": lambda a, b: a.constant() & b.constant(),
    "bitwise_or": lambda a, b: a.constant() | b.constant(),
}
"""The functions whose results are whole numbers or bools."""


def has_function(name: str) -> bool:
    """Whether `apply` knows the function."""
    return name in _ARITHMETIC or name in _WHOLE_VALUED


def apply(name: str, operands: Sequence[Ratio]) -> Ratio:
    """The result of a function, given by its name in a `stages.Term`."""
    if name in _ARITHMETIC:
        return _with_roundings(name, operands, _ARITHMETIC[name](*operands))
    return Ratio.of(_WHOLE_VALUED[name](*operands))


def float_quotient(dividend: Ratio, divisor: Ratio) -> Ratio:
    """A division of floats, whose divisor must be an exact positive constant."""
    if divisor.numerator.terms or divisor.numerator.offset <= 0 or divisor.roundings:
        raise Unknown
    numerator = dividend.numerator * divisor.denominator
    denominator = dividend.denominator * divisor.numerator.offset
    return _with_roundings("div", [dividend, divisor], Ratio(numerator, denominator))


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def _with_roundings(name: str, operands: Sequence[Ratio], result: Ratio) -> Ratio:
    """Counts the roundings of a float, as long as they cannot move it off or past a whole number.

    They can in `n / 49 * 49`, or in `n / 3 + m / 3`. They cannot in `n / 3 + 1`.
    """
    rounded = [operand for operand in operands if operand.roundings]
    exact = [operand for operand in operands if not operand.roundings]
    if len(rounded) > 1:
        raise Unknown
    if rounded and name == "Mul":
        factor = exact[0].numerator.constant
        if factor is None or not _is_power_of_two(factor):
            raise Unknown

    common_factor = math.gcd(result.denominator, result.numerator.offset, *result.numerator.terms.values())
    numerator = result.numerator // common_factor
    denominator = result.denominator // common_factor
    if rounded:
        roundings = rounded[0].roundings + 1
    elif _is_power_of_two(denominator):
        roundings = 0
    else:
        roundings = 1
    return Ratio(numerator, denominator, roundings)
