"""Immutable, canonical integer polynomials over variables, floordiv, mod, min and max.

Arithmetic is exact. Division rounds down, and dividing by zero gives zero for both the quotient and
the remainder. A *condition* is an expression that stands for `expression >= 0`; a sequence of them is
a conjunction, and `max` makes a disjunction.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, Literal

Kind = Literal["floordiv", "mod", "min", "max"]
_RANK = {"floordiv": 1, "mod": 2, "min": 3, "max": 4}
_serials = itertools.count()
LARGEST_MERGED_DIVISOR = 1 << 40
"""Nested divisions become one only up to this, lest its dividend leave 64 bits."""


class Var:
    """A variable, equal only to itself. `value` is what it stands for, usually an SSA value."""

    __slots__ = ("expr", "key", "value", "vars")

    def __init__(self, value: Any = None, serial: int | None = None) -> None:
        self.value = value
        self.key: tuple[Any, ...] = (0, next(_serials) if serial is None else serial)
        self.vars: frozenset[Var] = frozenset((self,))
        self.expr = Expr({(self,): 1}, 0)

    def __repr__(self) -> str:
        name = self.value if isinstance(self.value, str) else getattr(self.value, "name_hint", None)
        return name or f"v{self.key[1]}"


class Call:
    """floordiv, mod, min or max of two expressions. Built by the operators, which canonicalize."""

    __slots__ = ("_hash", "key", "kind", "lhs", "rhs", "vars")

    def __init__(self, kind: Kind, lhs: Expr, rhs: Expr) -> None:
        self.kind: Kind = kind
        self.lhs, self.rhs = lhs, rhs
        self.key: tuple[Any, ...] = (_RANK[kind], lhs.key, rhs.key)
        self.vars: frozenset[Var] = lhs.vars | rhs.vars
        self._hash = hash(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.key == other.key

    @property
    def expr(self) -> Expr:
        return Expr({(self,): 1}, 0)

    @property
    def divides(self) -> bool:
        return self.kind in ("floordiv", "mod")

    def __repr__(self) -> str:
        return f"{self.kind}({self.lhs}, {self.rhs})"


Atom = Var | Call
Monomial = tuple[Atom, ...]


def atom_key(atom: Atom) -> tuple[Any, ...]:
    """The sort key of atoms: by creation, never by hash."""
    return atom.key


class Expr:
    """`offset` plus a sum of products of atoms, each with a non-zero coefficient."""

    __slots__ = ("_key", "_vars", "offset", "terms")

    def __init__(self, terms: dict[Monomial, int], offset: int) -> None:
        self.terms = terms
        self.offset = offset
        self._key: tuple[Any, ...] | None = None
        self._vars: frozenset[Var] | None = None

    @property
    def key(self) -> tuple[Any, ...]:
        if self._key is None:
            terms = sorted((tuple([a.key for a in m]), c) for m, c in self.terms.items())
            self._key = (tuple(terms), self.offset)
        return self._key

    @property
    def vars(self) -> frozenset[Var]:
        if self._vars is None:
            self._vars = frozenset().union(*[a.vars for m in self.terms for a in m])
        return self._vars

    @property
    def constant(self) -> int | None:
        """The value, if the expression has no variables."""
        return None if self.terms else self.offset

    @property
    def value(self) -> int:
        """The number, as TVM's `IntImm` gives it."""
        if self.terms:
            raise TypeError(f"{self} is symbolic")
        return self.offset

    def __int__(self) -> int:
        return self.value

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is nothing else."""
        if len(self.terms) == 1 and not self.offset:
            ((monomial, coefficient),) = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    def calls(self) -> Iterator[Call]:
        """Every call in the expression, inner ones first."""
        for monomial in self.terms:
            for atom in monomial:
                if isinstance(atom, Call):
                    yield from atom.lhs.calls()
                    yield from atom.rhs.calls()
                    yield atom

    def linear_in(self, atom: Atom) -> tuple[Expr, Expr] | None:
        """`(a, b)` such that this is `a * atom + b` and neither contains `atom`."""
        slope: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        scalar = 0
        for monomial, coefficient in self.terms.items():
            others = tuple([a for a in monomial if a != atom])
            if len(others) + 1 < len(monomial) or any(atom in a.vars for a in others):
                return None
            if len(others) == len(monomial):
                rest[monomial] = coefficient
            elif others:
                slope[others] = coefficient
            else:
                scalar = coefficient
        return Expr(slope, scalar), Expr(rest, self.offset)

    def stride(self, var: Var) -> int | None:
        """How much the expression grows with `var`, if that is a constant."""
        if var not in self.vars:
            return 0
        parts = self.linear_in(var)
        return None if parts is None else parts[0].constant

    def partition(self, variables: Iterable[Var]) -> tuple[Expr, Expr]:
        """The terms that involve any of `variables`, and the rest."""
        chosen = self.vars.intersection(variables)
        terms = {m: c for m, c in self.terms.items() if any(not a.vars.isdisjoint(chosen) for a in m)}
        return Expr(terms, 0), Expr({m: c for m, c in self.terms.items() if m not in terms}, self.offset)

    def map_atoms(self, replace: Callable[[Atom], Expr | None]) -> Expr:
        """Replace each top-level atom for which `replace` gives an expression."""
        terms: dict[Monomial, int] = {}
        offset, changed = self.offset, False
        for monomial, coefficient in self.terms.items():
            factors = [replace(atom) for atom in monomial]
            if all(factor is None for factor in factors):
                terms[monomial] = terms.get(monomial, 0) + coefficient
                continue
            changed = True
            value = reduce(Expr.__mul__, [a.expr if f is None else f for a, f in zip(monomial, factors)])
            offset += coefficient * value.offset
            for m, c in value.terms.items():
                terms[m] = terms.get(m, 0) + c * coefficient
        return Expr({m: c for m, c in terms.items() if c}, offset) if changed else self

    def substitute(self, mapping: Mapping[Var, Expr]) -> Expr:
        """Replace all the variables in `mapping` at once."""
        if mapping.keys().isdisjoint(self.vars):
            return self

        def replace(atom: Atom) -> Expr | None:
            if isinstance(atom, Var):
                return mapping.get(atom)
            if mapping.keys().isdisjoint(atom.vars):
                return None
            return apply(atom.kind, atom.lhs.substitute(mapping), atom.rhs.substitute(mapping))

        return self.map_atoms(replace)

    def __add__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            return Expr(self.terms, self.offset + other) if other else self
        terms = dict(self.terms)
        for monomial, coefficient in other.terms.items():
            if total := terms.get(monomial, 0) + coefficient:
                terms[monomial] = total
            else:
                del terms[monomial]
        return Expr(terms, self.offset + other.offset)

    __radd__ = __add__

    def __neg__(self) -> Expr:
        return Expr({m: -c for m, c in self.terms.items()}, -self.offset)

    def __sub__(self, other: Expr | int) -> Expr:
        return self + -other

    def __rsub__(self, other: int) -> Expr:
        return -self + other

    def __mul__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else ZERO
            return Expr({m: c * other for m, c in self.terms.items()}, self.offset * other)
        if not other.terms:
            return self * other.offset
        if not self.terms:
            return other * self.offset
        terms: dict[Monomial, int] = {}
        for left, a in (*self.terms.items(), ((), self.offset)):
            for right, b in (*other.terms.items(), ((), other.offset)):
                monomial = tuple(sorted(left + right, key=atom_key))
                terms[monomial] = terms.get(monomial, 0) + a * b
        offset = terms.pop(())
        return Expr({m: c for m, c in terms.items() if c}, offset)

    __rmul__ = __mul__

    def __floordiv__(self, other: Expr | int) -> Expr:
        divisor = other if isinstance(other, int) else other.constant
        if divisor is not None:
            return _floordiv(self, divisor)
        return ZERO if self == 0 else Call("floordiv", self, const(other)).expr

    def __mod__(self, other: Expr | int) -> Expr:
        divisor = other if isinstance(other, int) else other.constant
        if divisor is not None:
            return _mod(self, divisor)
        return ZERO if self == 0 else Call("mod", self, const(other)).expr

    def ceildiv(self, other: Expr | int) -> Expr:
        """The quotient rounded up, for a positive divisor."""
        return (self + other - 1) // other

    def split_multiple(self, factor: int) -> tuple[Expr, Expr]:
        """`(q, r)` such that this is `q * factor + r`; `q` takes the terms that `factor` divides."""
        quotient = {m: c // factor for m, c in self.terms.items() if c % factor == 0}
        rest = {m: c for m, c in self.terms.items() if c % factor}
        return Expr(quotient, self.offset // factor), Expr(rest, self.offset % factor)

    def divide(self, divisor: Expr) -> tuple[Expr, Expr]:
        """Polynomial division: `(q, r)` such that this is `q * divisor + r`."""
        if not divisor.terms:
            return self.split_multiple(divisor.offset) if divisor.offset else (ZERO, self)
        lead = max(divisor.terms, key=lambda m: (len(m), [a.key for a in m]))
        quotient, rest = ZERO, self
        while True:
            for monomial, coefficient in rest.terms.items():
                others = _without(monomial, lead)
                if others is not None and coefficient % divisor.terms[lead] == 0:
                    term = (Expr({others: 1}, 0) if others else ONE) * (coefficient // divisor.terms[lead])
                    quotient, rest = quotient + term, rest - term * divisor
                    break
            else:
                return quotient, rest

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self.offset == other.offset and self.terms == other.terms
        return not self.terms and self.offset == other

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.offset)) if self.terms else hash(self.offset)

    def __repr__(self) -> str:
        terms = [" * ".join([*map(repr, m), *([str(c)] * (c != 1))]) for m, c in self.terms.items()]
        return " + ".join(terms + [str(self.offset)] * bool(self.offset or not terms))


ZERO = Expr({}, 0)
ONE = Expr({}, 1)
LANE = Var("lane", serial=1 << 62)
"""The position within a vector, in the index expressions of an op on vectors."""


def const(value: Expr | int) -> Expr:
    """`value` as an expression."""
    return value if isinstance(value, Expr) else Expr({}, value)


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(Expr.__mul__, factors, ONE)


def count_calls(expr: Expr) -> int:
    return sum(1 for _ in expr.calls())


def variables(exprs: Iterable[Expr]) -> list[Var]:
    """The variables of `exprs`, oldest first."""
    return sorted(frozenset().union(*[e.vars for e in exprs]), key=atom_key)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _inner_calls(expr: Expr, kind: Kind) -> Iterator[tuple[Call, int, int]]:
    """The terms that are one call of `kind` by a constant: the call, that constant, the coefficient."""
    for (atom, *others), coefficient in sorted(expr.terms.items(), key=lambda t: t[0][0].key):
        if not others and isinstance(atom, Call) and atom.kind == kind and not atom.rhs.terms:
            yield atom, atom.rhs.offset, coefficient


def _floordiv(value: Expr, divisor: int) -> Expr:
    if divisor <= 0:
        return _floordiv(-value, -divisor) if divisor else ZERO
    quotient, rest = value.split_multiple(divisor)
    if not rest.terms:
        return quotient
    if (common := math.gcd(divisor, *rest.terms.values())) > 1:
        return quotient + _floordiv(rest.split_multiple(common)[0], divisor // common)
    for call, inner, coefficient in _inner_calls(rest, "floordiv"):
        # (x // a + y) // b = (x + y * a) // (a * b)
        if coefficient == 1 and inner * divisor <= LARGEST_MERGED_DIVISOR:
            return quotient + _floordiv(call.lhs + (rest - call.expr) * inner, inner * divisor)
    for call, inner, _ in _inner_calls(rest, "mod"):
        if rest.atom == call and inner % divisor == 0:  # x % (a * b) // a = x // a % b
            return quotient + _mod(_floordiv(call.lhs, divisor), inner // divisor)
    return quotient + Call("floordiv", rest, const(divisor)).expr


def _mod(value: Expr, divisor: int) -> Expr:
    if divisor <= 0:
        return -_mod(-value, -divisor) if divisor else ZERO
    rest = value.split_multiple(divisor)[1]
    if not rest.terms:
        return rest
    if (common := math.gcd(divisor, *rest.terms.values())) > 1:
        scaled, offset = rest.split_multiple(common)
        return _mod(scaled, divisor // common) * common + offset
    for call, inner, coefficient in _inner_calls(rest, "mod"):
        if inner * coefficient % divisor == 0:  # the inner mod only removes multiples of the divisor
            return _mod(rest + (call.lhs - call.expr) * coefficient, divisor)
    return Call("mod", rest, const(divisor)).expr


def _extreme(kind: Kind, lhs: Expr, rhs: Expr) -> Expr:
    if lhs.terms == rhs.terms:
        return lhs if (lhs.offset <= rhs.offset) == (kind == "min") else rhs
    return (Call(kind, lhs, rhs) if lhs.key > rhs.key else Call(kind, rhs, lhs)).expr


def minimum(*values: Expr) -> Expr:
    return reduce(lambda a, b: _extreme("min", a, b), values)


def maximum(*values: Expr) -> Expr:
    return reduce(lambda a, b: _extreme("max", a, b), values)


def apply(kind: Kind, lhs: Expr, rhs: Expr) -> Expr:
    """The canonical form of `kind(lhs, rhs)`."""
    if kind == "floordiv":
        return lhs // rhs
    return lhs % rhs if kind == "mod" else _extreme(kind, lhs, rhs)


def operands_of(kind: Kind, expr: Expr) -> list[Expr]:
    """The expressions of which `expr` is the min or the max, with nested ones flattened."""
    atom = expr.atom
    if isinstance(atom, Call) and atom.kind == kind:
        return operands_of(kind, atom.lhs) + operands_of(kind, atom.rhs)
    return [expr]


def negate(conditions: Sequence[Expr]) -> list[Expr]:
    """The conjunction that holds exactly when `conditions` does not."""
    if not conditions:
        return [const(-1)]
    alternatives = [
        [maximum(*[-c - 1 for c in operands_of("min", option)]) for option in operands_of("max", condition)]
        for condition in conditions
    ]
    return alternatives[0] if len(alternatives) == 1 else [maximum(*[minimum(*a) for a in alternatives])]


def flat_index(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """The row-major position of `indices` in `shape`."""
    flat = ZERO
    for index, extent in zip(indices, shape, strict=True):
        flat = flat * extent + index
    return flat
