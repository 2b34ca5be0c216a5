"""Gives the terms of an operator's definition their dtypes, and emits them as ops.

An `Element` is a term whose dtype is known. That has to come first: a temporary is allocated, and a branch is
opened, before what they hold is emitted. Arithmetic on indices and sizes stays an index expression.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr, Var, const, maximum, minimum
from xtir.dialects.index.expr import conjunction, negate
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax.stages import is_half
from xtir.dialects.support.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT32, INT64, DType


class Scope:
    """Emits elements at one point, each once. `variables` and `buffers` say what their leaves stand for."""

    def __init__(
        self, emitter: Emitter, variables: Mapping[Var, Expr], buffers: Mapping[object, SSAValue]
    ) -> None:
        self.emitter = emitter
        self.variables = variables
        self.buffers = buffers
        self._values: dict[Element, SSAValue] = {}
        self._places: dict[Element, Expr] = {}

    def value(self, element: Element) -> SSAValue:
        if element not in self._values:
            self._values[element] = element.emit(self)
        return self._values[element]

    def place(self, element: Element) -> Expr:
        """A subscript. One that is no index expression is computed, and becomes a variable."""
        index = element.as_index()
        if index is not None:
            return index.substitute(self.variables)
        if element not in self._places:
            computed = self.emitter.op("arith.index_cast", self.value(element), to=INDEX)
            self._places[element] = var(computed).expr
        return self._places[element]


class Element(ABC):
    """A scalar of a known dtype, which can be emitted as ops."""

    dtype: DType
    operands: Sequence[Element] = ()

    @abstractmethod
    def emit(self, scope: Scope) -> SSAValue: ...

    def as_index(self) -> Expr | None:
        """Its value as an index expression, if it is one."""
        return None

    def as_conditions(self) -> list[Expr] | None:
        """Index expressions that are all at least zero just where it is true, if it is such a test."""
        return None

    def parts(self) -> Iterator[Element]:
        """This and each element in it, once, from left to right."""
        pending: list[Element] = [self]
        seen: set[Element] = set()
        while pending:
            part = pending.pop()
            if part not in seen:
                seen.add(part)
                yield part
                pending += reversed(part.operands)


class Literal(Element):
    def __init__(self, value: float, dtype: DType) -> None:
        self.dtype = dtype
        self.value: float
        if dtype.is_float:
            self.value = float(value)
        elif dtype is BOOL:
            self.value = int(bool(value))
        else:
            self.value = dtype.wrap(int(value))

    def emit(self, scope: Scope) -> SSAValue:
        return scope.emitter.constant(self.value, self.dtype)

    def as_index(self) -> Expr | None:
        if self.dtype.is_float or self.dtype is BOOL or abs(self.value) >= 1 << 63:
            return None
        return const(int(self.value))

    def as_conditions(self) -> list[Expr] | None:
        if self.dtype is not BOOL:
            return None
        if self.value:
            return []
        return [const(-1)]


class _IndexValue(Element):
    """An index expression that is used as a number."""

    dtype = INT64

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def emit(self, scope: Scope) -> SSAValue:
        index = scope.emitter.index(self.expr.substitute(scope.variables))
        return scope.emitter.op("arith.index_cast", index, to=INT64.value)

    def as_index(self) -> Expr | None:
        return self.expr


def _is_always_met(condition: Expr) -> bool:
    return not condition.terms and condition.offset >= 0


class IndexTest(Element):
    """Whether some index expressions are all at least zero."""

    dtype = BOOL

    def __init__(self, conditions: Sequence[Expr]) -> None:
        distinct = dict.fromkeys(conditions)
        self.conditions = [condition for condition in distinct if not _is_always_met(condition)]

    def emit(self, scope: Scope) -> SSAValue:
        conditions = [condition.substitute(scope.variables) for condition in self.conditions]
        return scope.emitter.test(conditions)

    def as_conditions(self) -> list[Expr] | None:
        return self.conditions


class Lookup(Element):
    """An element of the buffer that `source` stands for."""

    def __init__(self, source: object, dtype: DType, places: Sequence[Element]) -> None:
        self.source = source
        self.dtype = dtype
        self.operands = places

    def emit(self, scope: Scope) -> SSAValue:
        places = [scope.place(place) for place in self.operands]
        return scope.emitter.value(tirx.LoadOp.get(scope.buffers[self.source], places))


class Conversion(Element):
    def __init__(self, source: Element, dtype: DType) -> None:
        self.operands = (source,)
        self.dtype = dtype

    def emit(self, scope: Scope) -> SSAValue:
        (source,) = self.operands
        return scope.emitter.cast(scope.value(source), source.dtype, self.dtype)


@dataclass(eq=False)
class Lanewise(Element):
    """One op of `arith` or `math` on its operands."""

    opcode: str
    dtype: DType
    operands: Sequence[Element] = ()
    predicate: str | None = None

    def emit(self, scope: Scope) -> SSAValue:
        operands = [scope.value(operand) for operand in self.operands]
        return scope.emitter.value(scalar.create(self.opcode, operands, None, self.predicate))


class _Bitcast(Element):
    def __init__(self, source: Element, dtype: DType) -> None:
        self.operands = (source,)
        self.dtype = dtype

    def emit(self, scope: Scope) -> SSAValue:
        (source,) = self.operands
        return scope.emitter.op("arith.bitcast", scope.value(source), to=self.dtype.value)


class Alternative(Element):
    """One of two elements of one dtype. The other is not evaluated."""

    def __init__(self, condition: Element, then: Element, otherwise: Element) -> None:
        self.operands = (condition, then, otherwise)
        self.dtype = then.dtype

    def emit(self, scope: Scope) -> SSAValue:
        condition, *arms = self.operands
        branch = scope.emitter.add(tirx.IfOp.get(scope.value(condition), [self.dtype.value]))
        for region, arm in zip(branch.regions, arms):
            inner = Scope(scope.emitter.into(region.block), scope.variables, scope.buffers)
            inner.emitter.add(tirx.YieldOp.get(inner.value(arm)))
        return branch.results[0]


Operand = Element | float
"""A Python number has no dtype until it stands beside an element."""


def of_index(expr: Expr) -> Element:
    if expr.terms:
        return _IndexValue(expr)
    return Literal(expr.offset, INT64)


def _of_float(value: float) -> Element:
    """A float32, unless that would change the number."""
    with np.errstate(over="ignore"):
        is_changed = float(np.float32(value)) != value and not math.isnan(value)
    dtype = FLOAT64 if is_changed else FLOAT32
    return Literal(value, dtype)


def converted(operand: Operand, dtype: DType) -> Element:
    """The operand in `dtype`. An integer constant is converted at once, with no op."""
    if not isinstance(operand, Element):
        if dtype.is_float or isinstance(operand, int):
            return Literal(operand, dtype)
        operand = _of_float(operand)
    if operand.dtype is dtype:
        return operand
    if isinstance(operand, Literal) and not operand.dtype.is_float:
        return Literal(operand.value, dtype)
    return Conversion(operand, dtype)


def _wider(a: DType, b: DType) -> DType:
    """A float over an integer, then the one with more bits, then the unsigned one."""
    if a is not b and is_half(a) and is_half(b):
        return FLOAT32
    return max(a, b, key=lambda dtype: (dtype.is_float, dtype.bits, dtype.kind == "uint"))


def _unified(operands: Sequence[Operand]) -> list[Element]:
    """The operands in one dtype. A number takes that of the elements beside it, if that is of its kind."""
    known = [operand.dtype for operand in operands if isinstance(operand, Element)]
    dtype = reduce(_wider, known, BOOL)
    for operand in operands:
        if isinstance(operand, float) and not dtype.is_float:
            dtype = FLOAT32
        elif type(operand) is int and dtype is BOOL:
            dtype = INT32
    return [converted(operand, dtype) for operand in operands]


_ON_INDICES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "min": minimum,
    "max": maximum,
}


def _folded_tests(name: str, a: Element, b: Element) -> Element | None:
    """The result as a test of indices, if the operands are such."""
    lhs = a.as_conditions()
    rhs = b.as_conditions()
    if lhs is None or rhs is None:
        return None
    if name == "and":
        return IndexTest(lhs + rhs)
    if name == "or":
        return IndexTest([maximum(conjunction(lhs), conjunction(rhs))])
    return None


def _folded_indices(name: str, a: Element, b: Element) -> Element | None:
    """The result as a constant or an index expression, if the operands are such."""
    lhs = a.as_index()
    rhs = b.as_index()
    if lhs is None or rhs is None:
        return None
    are_constants = not lhs.terms and not rhs.terms
    if are_constants and name == "and":
        return Literal(lhs.offset & rhs.offset, a.dtype)
    if are_constants and name == "shr" and 0 <= rhs.offset < a.dtype.bits:
        return Literal(lhs.offset >> rhs.offset, a.dtype)
    if name not in _ON_INDICES:
        return None
    result = _ON_INDICES[name](lhs, rhs)
    if not result.terms:
        return Literal(result.offset, a.dtype)
    # An index expression is exact, so it cannot stand for arithmetic that may wrap.
    coefficients = [result.offset, *result.terms.values()]
    if any(abs(coefficient) >= 1 << 62 for coefficient in coefficients):
        return None
    return _IndexValue(result)


def binary(name: str, a: Element, b: Element) -> Element:
    """`name` is one of `scalar.OPCODES`, and the operands have one dtype."""
    if a.dtype is BOOL:
        folded = _folded_tests(name, a, b)
    else:
        folded = _folded_indices(name, a, b)
    if folded is not None:
        return folded
    opcode = str(scalar.opcode_for(name, a.dtype))
    return Lanewise(opcode, a.dtype, (a, b))


def _index_conditions(relation: str, gap: Expr) -> list[Expr]:
    """That the left operand, which exceeds the right one by `gap`, stands in a relation to it."""
    if relation == "ne":
        return negate([gap, -gap])
    conditions = {
        "lt": [-gap - 1],
        "le": [-gap],
        "gt": [gap - 1],
        "ge": [gap],
        "eq": [gap, -gap],
    }
    return conditions[relation]


def _predicate(relation: str, dtype: DType) -> str:
    """The predicate of `arith.cmpf` or `arith.cmpi`. Of the relations, only "ne" holds for a NaN."""
    if dtype.is_float:
        return "une" if relation == "ne" else f"o{relation}"
    if relation in ("eq", "ne"):
        return relation
    if dtype.kind == "int":
        return f"s{relation}"
    return f"u{relation}"


def _compared(relation: str, a: Element, b: Element) -> Element:
    lhs = a.as_index()
    rhs = b.as_index()
    if lhs is not None and rhs is not None:
        return IndexTest(_index_conditions(relation, lhs - rhs))
    opcode = "arith.cmpf" if a.dtype.is_float else "arith.cmpi"
    return Lanewise(opcode, BOOL, (a, b), _predicate(relation, a.dtype))


def _quotient(a: Element, b: Element) -> Element:
    if a.dtype.is_float:
        return binary("div", a, b)
    return binary("truncdiv", a, b)


def _remainder(a: Element, b: Element) -> Element:
    if a.dtype.is_float:
        return _function("fmod", a, b)
    return binary("truncmod", a, b)


def _negative(x: Element) -> Element:
    if isinstance(x, Literal):
        return Literal(-x.value, x.dtype)
    if x.dtype.is_float:
        return Lanewise("arith.negf", x.dtype, (x,))
    return binary("sub", Literal(0, x.dtype), x)


def _absolute(x: Element) -> Element:
    if x.dtype.is_float:
        return _function("fabs", x)
    if x.dtype.kind == "int":
        return binary("max", x, _negative(x))
    return x


def _inverted(x: Element) -> Element:
    conditions = x.as_conditions()
    if conditions is not None:
        return IndexTest(negate(conditions))
    return binary("xor", x, Literal(-1, x.dtype))


def _function(name: str, *operands: Element) -> Element:
    """One of `scalar.FUNCTIONS`. Integers are converted to float32, unless it would only round them."""
    dtype = operands[0].dtype
    if dtype.is_float:
        return Lanewise(scalar.FUNCTIONS[name], dtype, operands)
    if name in ("floor", "ceil", "round", "trunc"):
        return operands[0]
    floats = [converted(operand, FLOAT32) for operand in operands]
    return _function(name, *floats)


def _compared_to_infinity(relation: str, x: Element) -> Element:
    """Compares the magnitude of `x`."""
    return _compared(relation, _absolute(x), Literal(math.inf, x.dtype))


_BINARY = {
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
    "floordiv": "floordiv",
    "floormod": "floormod",
    "min": "min",
    "max": "max",
    "And": "and",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "shift_left": "shl",
    "shift_right": "shr",
}
"""By the names of terms, their names in `scalar.OPCODES`."""
_FUNCTIONS: dict[str, Callable[..., Element]] = {
    **{name: partial(_function, name) for name in scalar.FUNCTIONS},
    **{name: partial(binary, opcode) for name, opcode in _BINARY.items()},
    **{name: partial(_compared, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")},
    "div": _quotient,
    "truncmod": _remainder,
    "negative": _negative,
    "abs": _absolute,
    "Not": _inverted,
    "bitwise_not": _inverted,
    "float_bits": lambda x: _Bitcast(x, INT64 if x.dtype is FLOAT64 else INT32),
    "from_bits": lambda x: _Bitcast(x, FLOAT32),
    "code": lambda x: x,
    "coded": lambda x: x,
    "isnan": lambda x: _compared("ne", x, x),
    "isinf": partial(_compared_to_infinity, "eq"),
    "isfinite": partial(_compared_to_infinity, "lt"),
}
"""By the names of terms. Each takes operands of one dtype."""


def _widened(operand: Operand) -> Operand:
    if isinstance(operand, Element) and is_half(operand.dtype):
        return converted(operand, FLOAT32)
    return operand


def applied(name: str, operands: Sequence[Operand]) -> Element:
    """The function of a term on its operands. Arithmetic on 16-bit floats is done in float32."""
    if name not in ("Select", "if_then_else"):
        widened = [_widened(operand) for operand in operands]
        function = _FUNCTIONS[name]
        return function(*_unified(widened))
    condition = converted(operands[0], BOOL)
    then, otherwise = _unified(operands[1:])
    if name == "if_then_else":
        return Alternative(condition, then, otherwise)
    return Lanewise("arith.select", then.dtype, (condition, then, otherwise))
