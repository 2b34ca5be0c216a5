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
Key = tuple[Any, ...]
"""Nested tuples of integers, which order atoms and expressions."""
_RANK = {"floordiv": 1, "mod": 2, "min": 3, "max": 4}
_serials = itertools.count()
LARGEST_MERGED_DIVISOR = 1 << 40
"""Nested divisions become one only up to this, lest its dividend leave 64 bits."""


class Var:
    """A variable, equal only to itself. `value` is what it stands for, usually an SSA value."""

    __slots__ = ("expr", "key", "value", "vars")

    def __init__(self, value: Any = None, serial: int | None = None) -> None:
        self.value = value
        self.key: Key = (0, next(_serials) if serial is None else serial)
        self.vars: frozenset[Var] = frozenset((self,))
        self.expr = Expr({(self,): 1}, 0)

    def __repr__(self) -> str:
        if isinstance(self.value, str) and self.value:
            return self.value
        return getattr(self.value, "name_hint", None) or f"v{self.key[1]}"


class Call:
    """floordiv, mod, min or max of two expressions. Built by the operators, which canonicalize."""

    __slots__ = ("_hash", "key", "kind", "lhs", "rhs", "vars")

    def __init__(self, kind: Kind, lhs: Expr, rhs: Expr) -> None:
        self.kind: Kind = kind
        self.lhs = lhs
        self.rhs = rhs
        self.key: Key = (_RANK[kind], lhs.key, rhs.key)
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
_NO_VARIABLES: frozenset[Var] = frozenset()


def atom_key(atom: Atom) -> Key:
    """The sort key of atoms: by creation, never by hash."""
    return atom.key


def _monomial_key(monomial: Monomial) -> Key:
    return tuple([atom.key for atom in monomial])


def _without_zeros(terms: dict[Monomial, int]) -> dict[Monomial, int]:
    if 0 not in terms.values():
        return terms
    return {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}


class Expr:
    """`offset` plus a sum of products of atoms, each with a non-zero coefficient."""

    __slots__ = ("_hash", "_key", "_vars", "offset", "terms")

    def __init__(self, terms: dict[Monomial, int], offset: int) -> None:
        self.terms = terms
        self.offset = offset
        self._hash: int | None = None
        self._key: Key | None = None
        self._vars: frozenset[Var] | None = None

    @property
    def key(self) -> Key:
        if self._key is None:
            terms = [(_monomial_key(monomial), factor) for monomial, factor in self.terms.items()]
            self._key = (tuple(sorted(terms)), self.offset)
        return self._key

    @property
    def vars(self) -> frozenset[Var]:
        found = self._vars
        if found is None:
            found = _NO_VARIABLES
            for monomial in self.terms:
                for atom in monomial:
                    found = found | atom.vars
            self._vars = found
        return found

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

    @property
    def has_calls(self) -> bool:
        for monomial in self.terms:
            for atom in monomial:
                if type(atom) is Call:
                    return True
        return False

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
            others: list[Atom] = []
            for factor in monomial:
                if factor == atom:
                    continue
                if atom in factor.vars:
                    return None
                others.append(factor)
            if len(others) == len(monomial):
                rest[monomial] = coefficient
            elif len(others) + 1 < len(monomial):
                return None
            elif others:
                slope[tuple(others)] = coefficient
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
        involved: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms.items():
            if all(chosen.isdisjoint(atom.vars) for atom in monomial):
                rest[monomial] = coefficient
            else:
                involved[monomial] = coefficient
        return Expr(involved, 0), Expr(rest, self.offset)

    def map_atoms(self, replace: Callable[[Atom], Expr | None]) -> Expr:
        """Replace each top-level atom for which `replace` gives an expression."""
        terms: dict[Monomial, int] = {}
        offset = self.offset
        is_changed = False
        for monomial, coefficient in self.terms.items():
            if len(monomial) == 1:
                value = replace(monomial[0])
            else:
                value = _mapped_product(monomial, replace)
            if value is None:
                terms[monomial] = terms.get(monomial, 0) + coefficient
                continue
            if coefficient == 1 and not self.offset and len(self.terms) == 1:
                return value
            is_changed = True
            offset += coefficient * value.offset
            for inner, factor in value.terms.items():
                terms[inner] = terms.get(inner, 0) + factor * coefficient
        if not is_changed:
            return self
        return Expr(_without_zeros(terms), offset)

    def substitute(self, mapping: Mapping[Var, Expr]) -> Expr:
        """Replace all the variables in `mapping` at once."""
        if not self.terms or not mapping:
            return self

        def replace(atom: Atom) -> Expr | None:
            if isinstance(atom, Var):
                return mapping.get(atom)
            if mapping.keys().isdisjoint(atom.vars):
                return None
            return apply(atom.kind, atom.lhs.substitute(mapping), atom.rhs.substitute(mapping))

        return self.map_atoms(replace)

    def evaluate(self, values: Mapping[Var, int]) -> int:
        """The number for these values of all the variables."""
        total = self.offset
        for monomial, term in self.terms.items():
            for atom in monomial:
                if isinstance(atom, Var):
                    term *= values[atom]
                else:
                    lhs = const(atom.lhs.evaluate(values))
                    rhs = const(atom.rhs.evaluate(values))
                    term *= apply(atom.kind, lhs, rhs).offset
            total += term
        return total

    def _plus(self, other: Expr, sign: int) -> Expr:
        offset = self.offset + other.offset * sign
        if not other.terms:
            return Expr(self.terms, offset)
        terms = self.terms.copy()
        for monomial, coefficient in other.terms.items():
            total = terms.get(monomial, 0) + coefficient * sign
            if total:
                terms[monomial] = total
            else:
                del terms[monomial]
        return Expr(terms, offset)

    def __add__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            return Expr(self.terms, self.offset + other) if other else self
        return self._plus(other, 1)

    __radd__ = __add__

    def __neg__(self) -> Expr:
        return Expr({m: -c for m, c in self.terms.items()}, -self.offset)

    def __sub__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            return Expr(self.terms, self.offset - other) if other else self
        return self._plus(other, -1)

    def __rsub__(self, other: int) -> Expr:
        return -self + other

    def _scaled(self, factor: int) -> Expr:
        if factor == 0:
            return ZERO
        if factor == 1:
            return self
        return Expr({m: c * factor for m, c in self.terms.items()}, self.offset * factor)

    def __mul__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            return self._scaled(other)
        if not other.terms:
            return self._scaled(other.offset)
        if not self.terms:
            return other._scaled(self.offset)
        terms: dict[Monomial, int] = {}
        for left, a in (*self.terms.items(), ((), self.offset)):
            for right, b in (*other.terms.items(), ((), other.offset)):
                monomial = tuple(sorted(left + right, key=atom_key))
                terms[monomial] = terms.get(monomial, 0) + a * b
        offset = terms.pop(())
        return Expr(_without_zeros(terms), offset)

    __rmul__ = __mul__

    def __floordiv__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            return _floordiv(self, other)
        if not other.terms:
            return _floordiv(self, other.offset)
        return ZERO if self == 0 else Call("floordiv", self, other).expr

    def __mod__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            return _mod(self, other)
        if not other.terms:
            return _mod(self, other.offset)
        return ZERO if self == 0 else Call("mod", self, other).expr

    def ceildiv(self, other: Expr | int) -> Expr:
        """The quotient rounded up, for a positive divisor."""
        return (self + other - 1) // other

    def split_multiple(self, factor: int) -> tuple[Expr, Expr]:
        """`(q, r)` such that this is `q * factor + r`; `q` takes the terms that `factor` divides."""
        quotient: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms.items():
            if coefficient % factor:
                rest[monomial] = coefficient
            else:
                quotient[monomial] = coefficient // factor
        return Expr(quotient, self.offset // factor), Expr(rest, self.offset % factor)

    def divide(self, divisor: Expr) -> tuple[Expr, Expr]:
        """Polynomial division: `(q, r)` such that this is `q * divisor + r`."""
        if divisor == 0:
            return ZERO, self
        if not divisor.terms:
            return self.split_multiple(divisor.offset)
        lead = max(divisor.terms, key=lambda monomial: (len(monomial), _monomial_key(monomial)))
        quotient = ZERO
        rest = self
        while (term := _term_over(rest, lead, divisor.terms[lead])) is not None:
            quotient += term
            rest -= term * divisor
        return quotient, rest

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self.offset == other.offset and self.terms == other.terms
        return not self.terms and self.offset == other

    def __hash__(self) -> int:
        if not self.terms:
            return hash(self.offset)
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.offset))
        return self._hash

    def __repr__(self) -> str:
        terms: list[str] = []
        for monomial, coefficient in self.terms.items():
            factors = list(map(repr, monomial))
            if coefficient != 1:
                factors.append(str(coefficient))
            terms.append(" * ".join(factors))
        if self.offset or not terms:
            terms.append(str(self.offset))
        return " + ".join(terms)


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


def _mapped_product(monomial: Monomial, replace: Callable[[Atom], Expr | None]) -> Expr | None:
    factors = [replace(atom) for atom in monomial]
    if all(factor is None for factor in factors):
        return None
    return product(atom.expr if factor is None else factor for atom, factor in zip(monomial, factors))


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _term_over(expr: Expr, factors: Monomial, factor: int) -> Expr | None:
    """The first term that is a multiple of `factors` times `factor`, divided by that."""
    for monomial, coefficient in expr.terms.items():
        others = _without(monomial, factors)
        if others is not None and coefficient % factor == 0:
            if not others:
                return const(coefficient // factor)
            return Expr({others: coefficient // factor}, 0)
    return None


def _inner_calls(expr: Expr, kind: Kind) -> list[tuple[Call, int, int]]:
    """The terms that are one call of `kind` by a constant: the call, that constant, the coefficient."""
    found: list[tuple[Call, int, int]] = []
    for monomial, coefficient in expr.terms.items():
        atom = monomial[0]
        if isinstance(atom, Call) and atom.kind == kind and len(monomial) == 1 and not atom.rhs.terms:
            found.append((atom, atom.rhs.offset, coefficient))
    found.sort(key=lambda term: term[0].key)
    return found


def _floordiv(value: Expr, divisor: int) -> Expr:
    if divisor == 0:
        return ZERO
    if divisor < 0:
        return _floordiv(-value, -divisor)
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
    if divisor == 0:
        return ZERO
    if divisor < 0:
        return -_mod(-value, -divisor)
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
        is_lhs_less = lhs.offset <= rhs.offset
        if kind == "min":
            return lhs if is_lhs_less else rhs
        return rhs if is_lhs_less else lhs
    if lhs.key > rhs.key:
        return Call(kind, lhs, rhs).expr
    return Call(kind, rhs, lhs).expr


def minimum(*values: Expr) -> Expr:
    return reduce(lambda a, b: _extreme("min", a, b), values)


def maximum(*values: Expr) -> Expr:
    return reduce(lambda a, b: _extreme("max", a, b), values)


def apply(kind: Kind, lhs: Expr, rhs: Expr) -> Expr:
    """The canonical form of `kind(lhs, rhs)`."""
    if kind == "floordiv":
        return lhs // rhs
    if kind == "mod":
        return lhs % rhs
    return _extreme(kind, lhs, rhs)


def operands_of(kind: Kind, expr: Expr) -> list[Expr]:
    """The expressions of which `expr` is the min or the max, with nested ones flattened."""
    atom = expr.atom
    if isinstance(atom, Call) and atom.kind == kind:
        return operands_of(kind, atom.lhs) + operands_of(kind, atom.rhs)
    return [expr]


def conjunction(conditions: Sequence[Expr]) -> Expr:
    """One condition that holds exactly when all of these do."""
    return minimum(*conditions) if conditions else ZERO


def _opposite(condition: Expr) -> list[Expr]:
    found: list[Expr] = []
    for option in operands_of("max", condition):
        found.append(maximum(*[-part - 1 for part in operands_of("min", option)]))
    return found


def negate(conditions: Sequence[Expr]) -> list[Expr]:
    """The conjunction that holds exactly when `conditions` does not."""
    if not conditions:
        return [const(-1)]
    if len(conditions) == 1:
        return _opposite(conditions[0])
    return [maximum(*[conjunction(_opposite(condition)) for condition in conditions])]


def flat_index(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """The row-major position of `indices` in `shape`."""
    flat = ZERO
    for index, extent in zip(indices, shape, strict=True):
        flat = flat * extent + index
    return flat


def indices_at(offset: Expr, shape: Sequence[Expr]) -> list[Expr]:
    """The inverse of `flat_index`."""
    indices = [offset // product(shape[axis + 1 :]) for axis in range(len(shape))]
    for axis in range(1, len(shape)):
        indices[axis] %= shape[axis]
    return indices
