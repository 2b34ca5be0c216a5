"""Finds the values of the small tensors in which a model computes its shapes, in terms of symbolic sizes."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.executor.graphs import run_operator
from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum
from xtir.dialects.relax import sizes, stages
from xtir.dialects.relax.syntax import RelaxOp
from xtir.dialects.relax.values import checking_ops
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ExecutionError, XtirError
from xtir.script.ir_builder.relax.frames import add

Conditions = dict[Expr, str]
"""What the sizes must satisfy for exact arithmetic to give what the model's types do, with messages."""

_MOST_ELEMENTS = 1024
_FINEST = 1 << 10
"""A float takes part only if it is a multiple of one over this, so that products with sizes are exact."""


def expect(condition: Expr, message: str) -> None:
    """`condition` must be at least zero. If that depends on the sizes, each call checks it."""
    if sizes.holds(condition):
        return
    if sizes.holds(-condition - 1):
        raise XtirError(message)
    for op in checking_ops(stages.Equality.of_condition(condition, message)):
        add(op)


class _Unknown(Exception):
    """The value depends on data, or on the sizes in a way that no expression describes."""


class _Ratio(NamedTuple):
    over: Expr
    under: int = 1
    roundings: int = 0
    """How often the float that this stands for may have been rounded."""

    @property
    def whole(self) -> Expr:
        quotient, rest = self.over.split_multiple(self.under)
        if rest != 0:
            raise _Unknown
        return quotient


def _ratio(value: Any) -> _Ratio:
    if isinstance(value, _Ratio | Expr):
        return value if isinstance(value, _Ratio) else _Ratio(value)
    number = value.item() if isinstance(value, np.generic) else value
    if not math.isfinite(number) or (fraction := Fraction(number)).denominator > _FINEST:
        raise _Unknown
    return _Ratio(const(fraction.numerator), fraction.denominator)


def _truncated(over: Expr, under: Expr) -> Expr:
    """The quotient rounded toward zero, whatever the signs turn out to be."""
    quotient, rest = over.divide(under)
    if rest == 0:
        return quotient
    # Of these four quotients, only one has no zero in it, and dividing by zero gives zero.
    total = ZERO
    for sign, other_sign in itertools.product((1, -1), repeat=2):
        dividend = sizes.simplified(maximum(over * sign, ZERO))
        divisor = sizes.simplified(maximum(under * other_sign, ZERO))
        total += dividend // divisor * sign * other_sign
    return total


def _at_least(a: _Ratio, b: _Ratio, strictly: bool = False) -> bool:
    difference = a.over * b.under - b.over * a.under - int(strictly)
    if not (holds := sizes.holds(difference)) and not sizes.holds(-difference - 1):
        raise _Unknown
    return holds


def _equal(a: _Ratio, b: _Ratio) -> bool:
    if (verdict := sizes.equal(a.over * b.under, b.over * a.under)) is None:
        raise _Unknown
    return verdict


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: _Ratio(a.over * b.under + b.over * a.under, a.under * b.under),
    "Sub": lambda a, b: _Ratio(a.over * b.under - b.over * a.under, a.under * b.under),
    "Mul": lambda a, b: _Ratio(a.over * b.over, a.under * b.under),
    "negative": lambda a: _Ratio(-a.over, a.under),
    "abs": lambda a: _Ratio(maximum(a.over, -a.over), a.under),
    "floor": lambda a: a.over // a.under,
    "ceil": lambda a: a.over.ceildiv(a.under),
    "floordiv": lambda a, b: a.whole // b.whole,
    "floormod": lambda a, b: a.whole % b.whole,
    "truncmod": lambda a, b: a.whole - _truncated(a.whole, b.whole) * b.whole,
    "min": lambda a, b: minimum(a.whole, b.whole),
    "max": lambda a, b: maximum(a.whole, b.whole),
    "GE": _at_least,
    "GT": lambda a, b: _at_least(a, b, True),
    "LE": lambda a, b: _at_least(b, a),
    "LT": lambda a, b: _at_least(b, a, True),
    "EQ": _equal,
    "NE": lambda a, b: not _equal(a, b),
    "Not": lambda a: _equal(a, _Ratio(ZERO)),
    **dict.fromkeys(("And", "bitwise_and"), lambda a, b: _constant(a) & _constant(b)),
    "bitwise_or": lambda a, b: _constant(a) | _constant(b),
}


def _constant(value: _Ratio) -> int:
    if (number := sizes.simplified(value.whole).constant) is None:
        raise _Unknown
    return number


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def _with_roundings(op: str, operands: Sequence[_Ratio], result: _Ratio) -> _Ratio:
    """Counts the roundings of a float, as long as they cannot move it off or past a whole number.

    They can in `n / 49 * 49`, or in `n / 3 + m / 3`. They cannot in `n / 3 + 1`.
    """
    rounded = [operand for operand in operands if operand.roundings]
    exact = [operand for operand in operands if not operand.roundings]
    if len(rounded) > 1:
        raise _Unknown
    if rounded and op == "Mul" and not _is_power_of_two(exact[0].over.constant or 0):
        raise _Unknown
    common = math.gcd(result.under, result.over.offset, *result.over.terms.values())
    over = result.over // common
    under = result.under // common
    if rounded:
        return _Ratio(over, under, rounded[0].roundings + 1)
    return _Ratio(over, under, 0 if _is_power_of_two(under) else 1)


class _Stages:
    """Evaluates the definition of one operator on operands that hold sizes."""

    def __init__(self, operands: dict[stages.Tensor, Any], dtype: dtypes.DType) -> None:
        self.operands = operands
        self.dtype = dtype
        self.conditions: Conditions = {}

    def element(self, tensor: stages.Tensor, place: Sequence[int]) -> _Ratio:
        if not all(0 <= index < size.offset for index, size in zip(place, tensor.shape)):
            raise _Unknown
        if tensor.body is None:
            return _ratio(self.operands[tensor][tuple(place)])
        if any(size.terms for size in tensor.steps):
            raise _Unknown
        steps = itertools.product(*(range(size.offset) for size in tensor.steps))
        values = [self.term(tensor.body(*map(const, (*place, *step)))) for step in steps]
        combine = _FUNCTIONS[
            {"sum": "Add", "prod": "Mul"}.get(tensor.combiner or "sum", tensor.combiner or "")
        ]
        return self._cast(
            reduce(lambda a, b: _ratio(combine(a, b)), values or [_Ratio(ONE * (tensor.combiner == "prod"))]),
            tensor.dtype,
        )

    def _cast(self, value: _Ratio, dtype: dtypes.DType) -> _Ratio:
        if dtype is dtypes.BOOL:
            return _ratio(not _equal(value, _Ratio(ZERO)))
        if dtype.bits < 32:
            raise _Unknown
        if dtype.is_float:
            digits = np.finfo(dtype.numpy).nmant + 1
            largest = (1 << digits) >> 2 * max(value.roundings - 1, 0)
            if digits < sizes.BEYOND.bit_length():
                self._limit(value.over, -largest, largest, dtype)
            return value
        whole = _truncated(value.over, const(value.under))
        if not whole.terms:
            return _Ratio(const(dtype.wrap(whole.offset)))
        if dtype is not dtypes.INT64:
            low, high = dtype.limits
            self._limit(whole, int(low), min(int(high), sizes.BEYOND), dtype)
        return _Ratio(whole)

    def _limit(self, value: Expr, low: int, high: int, dtype: dtypes.DType) -> None:
        if not value.terms:
            return
        message = (
            f"the model computes a shape in {dtype}, which needs {sizes.show(value)} to be from {low} "
            f"to {high}; fix the shapes with shape_dict"
        )
        self.conditions[value - low] = message
        self.conditions[high - value] = message

    def term(self, term: Any) -> _Ratio:
        if not isinstance(term, stages.Term):
            return _ratio(term)
        match term.op, term.args:
            case "load", (tensor, *place):
                return self.element(tensor, [_constant(self.term(index)) for index in place])
            case "Cast", (dtype, value):
                return self._cast(self.term(value), dtype)
            case (("Select" | "if_then_else"), (condition, then, otherwise)):
                return self.term(then if _constant(self.term(condition)) else otherwise)
            case "div", (lhs, rhs):
                a, b = self.term(lhs), self.term(rhs)
                if not self.dtype.is_float:
                    return _Ratio(_truncated(a.whole, b.whole))
                if b.over.terms or b.over.offset <= 0 or b.roundings:
                    raise _Unknown
                return _with_roundings("div", [a, b], _Ratio(a.over * b.under, a.under * b.over.offset))
        if term.op not in _FUNCTIONS:
            raise _Unknown
        operands = [self.term(operand) for operand in term.args]
        result = _ratio(_FUNCTIONS[term.op](*operands))
        if term.op in ("Add", "Sub", "Mul", "negative", "abs"):
            return _with_roundings(term.op, operands, result)
        return result


class Shapes:
    def __init__(self) -> None:
        self._found: dict[SSAValue, Any] = {}
        self._conditions: defaultdict[SSAValue, Conditions] = defaultdict(dict)

    def values(self, value: SSAValue) -> np.ndarray[Any, Any] | None:
        """The elements of a tensor, as numbers and sizes; or None if they are known only at run time.

        Adds the checks under which they are right.
        """
        try:
            found = self._array(value)
            if found.dtype == object:
                items = [sizes.simplified(item.whole) for item in found.flat]
                found = _objects([item if item.terms else item.offset for item in items], found.shape)
        except (_Unknown, RecursionError):
            return None
        for condition, message in self._conditions[value].items():
            expect(condition, message)
        return found

    @staticmethod
    def follows_from_sizes(value: SSAValue) -> bool:
        """Whether it depends on symbolic sizes, and on no input's data."""
        pending = [value.owner]
        seen: set[RelaxOp] = set()
        while pending:
            op = pending.pop()
            if not isinstance(op, relax.ConstantOp | relax.OperatorOp | relax.ItemOp):
                return False
            if op not in seen:
                seen.add(op)
                pending += [operand.owner for operand in op.operands]
        return any(size.terms for op in seen for size in op.used_sizes())

    def _array(self, value: SSAValue) -> Any:
        if value not in self._found:
            try:
                self._found[value] = self._evaluate(value)
            except (_Unknown, ExecutionError):
                self._found[value] = None
        if self._found[value] is None:
            raise _Unknown
        return self._found[value]

    def _evaluate(self, value: SSAValue) -> Any:
        op = value.owner
        if isinstance(op, relax.ConstantOp):
            return op.value.data.require()
        if isinstance(op, relax.ItemOp):
            fields = self._array(op.source)
            self._conditions[value] = self._conditions[op.source]
            return fields[op.index.data]
        if not isinstance(op, relax.OperatorOp):
            raise _Unknown
        applied = op.applied()
        shapes: list[Any] = [[size.constant for size in result.shape] for result in applied.results]
        if any(None in shape or math.prod(n or 0 for n in shape) > _MOST_ELEMENTS for shape in shapes):
            raise _Unknown
        operands = [self._array(operand) for operand in op.operands]
        for operand in op.operands:
            self._conditions[value] |= self._conditions[operand]
        if not any(size.terms for size in op.used_sizes()) and all(
            array.dtype != object for array in operands
        ):
            return run_operator(op, operands, {})
        evaluator = _Stages(dict(zip(applied.operands, operands)), applied.results[0].dtype)
        found = [
            _narrowed(r, [evaluator.element(r, place) for place in np.ndindex(*shape)], shape)
            for r, shape in zip(applied.results, shapes)
        ]
        self._conditions[value] |= evaluator.conditions
        return found if isinstance(value.type, relax.TupleType) else found[0]


def _objects(items: Sequence[Any], shape: Sequence[Any]) -> np.ndarray[Any, Any]:
    array = np.empty(len(items), object)
    for number, item in enumerate(items):
        array[number] = item
    return array.reshape(shape)


def _narrowed(tensor: stages.Tensor, items: Sequence[_Ratio], shape: Sequence[Any]) -> np.ndarray[Any, Any]:
    """A plain array if no size is left in it."""
    if any(item.over.terms for item in items):
        return _objects(items, shape)
    numbers = [
        item.over.offset / item.under if tensor.dtype.is_float else tensor.dtype.wrap(item.over.offset)
        for item in items
    ]
    return np.array(numbers, tensor.dtype.numpy).reshape(shape)
