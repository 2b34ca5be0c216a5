"""Reads index expressions as mixed-radix numbers: which variables they determine, and how to invert them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from xtir.dialects.index.expr import Atom, Call, Expr, Monomial, Var, atom_key
from xtir.dialects.index.facts import Facts
from xtir.dialects.index.simplify import simplify, single_values

_IsUnknown = Callable[[Atom], bool]


class _Digit(NamedTuple):
    """An expression as `atom * weight + rest`."""

    atom: Atom
    weight: Expr
    rest: Expr

    @property
    def sign(self) -> int:
        return -1 if not self.weight.terms and self.weight.offset < 0 else 1

    def heaviness(self) -> tuple[int, int, int]:
        terms = self.weight.terms
        return max(map(len, terms), default=0), sum(map(abs, terms.values())), abs(self.weight.offset)


def _digit(expr: Expr, atom: Atom, unknown: _IsUnknown) -> _Digit | None:
    """None unless the weight of `atom` is known."""
    weight: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in expr.terms.items():
        if atom not in monomial:
            rest[monomial] = coefficient
            continue
        position = monomial.index(atom)
        others = monomial[:position] + monomial[position + 1 :]
        if any(map(unknown, others)):
            return None
        weight[others] = coefficient
    scalar = weight.pop((), 0)
    return _Digit(atom, Expr(weight, scalar), Expr(rest, expr.offset))


def _digits(expr: Expr, unknown: _IsUnknown) -> list[_Digit]:
    """One for each unknown atom that has a known weight; the heaviest first."""
    atoms = {atom for monomial in expr.terms for atom in monomial if unknown(atom)}
    found: list[_Digit] = []
    for atom in sorted(atoms, key=atom_key):
        digit = _digit(expr, atom, unknown)
        if digit is not None:
            found.append(digit)
    found.sort(key=_Digit.heaviness)
    return found[::-1]


def _split(expr: Expr, unknown: _IsUnknown) -> tuple[dict[Monomial, int], dict[Monomial, int]]:
    """The terms that have an unknown factor, and the others."""
    moving: dict[Monomial, int] = {}
    fixed: dict[Monomial, int] = {}
    for monomial, coefficient in expr.terms.items():
        if any(map(unknown, monomial)):
            moving[monomial] = coefficient
        else:
            fixed[monomial] = coefficient
    return moving, fixed


def _unknown_part(expr: Expr, unknown: _IsUnknown) -> Expr:
    return Expr(_split(expr, unknown)[0], 0)


def _quotient(remainder: Call, facts: Facts) -> Expr:
    return simplify(remainder.lhs // remainder.rhs, facts)


class _TwoPoints:
    """What is found to be equal at two points, each of which has its own facts."""

    def __init__(
        self, first: Facts, second: Facts, varying: Collection[Var], shared: Collection[Var]
    ) -> None:
        self.first = first
        self.second = second
        self.free: set[Atom] = set(varying)
        self.shared = frozenset(shared)
        self.known: set[Atom] = set()

    def unknown(self, atom: Atom) -> bool:
        return atom not in self.known and not self.free.isdisjoint(atom.vars)

    def peel(self, a: Expr, b: Expr) -> tuple[Expr, Expr] | None:
        """Drop a digit that outweighs the rest on both sides, and so must be equal."""
        moving_a, fixed_a = _split(a, self.unknown)
        if not moving_a:
            return None
        moving_b, fixed_b = _split(b, self.unknown)
        if fixed_a != fixed_b:
            return None
        b = Expr(moving_b, b.offset)
        for digit in _digits(Expr(moving_a, a.offset), self.unknown):
            other = _digit(b, digit.atom, self.unknown)
            if (
                other is None
                or other.weight != digit.weight
                or not digit.atom.vars & self.free <= self.shared
            ):
                continue
            if self._outweighs(digit, other.rest):
                self.known.add(digit.atom)
                self.free.discard(digit.atom)
                return digit.rest, other.rest
        return None

    def _outweighs(self, digit: _Digit, other_rest: Expr) -> bool:
        low = min(self.first.bounds(digit.rest)[0], self.second.bounds(other_rest)[0])
        if math.isinf(low):
            return False
        limit = digit.weight * digit.sign + int(low) - 1
        return self.first.proves(limit - digit.rest) and self.second.proves(limit - other_rest)

    def fixes_dividend(self, remainder: Call) -> bool:
        """Whether the quotient that belongs to a known remainder is known too."""
        if not self.free.isdisjoint(remainder.rhs.vars) or not self.first.evident(remainder.rhs - 1):
            return False
        quotient = _quotient(remainder, self.first)
        return quotient == _quotient(remainder, self.second) and _unknown_part(quotient, self.unknown) == 0


def _remainders(atoms: Collection[Atom]) -> list[Call]:
    found = [atom for atom in atoms if isinstance(atom, Call) and atom.kind == "mod"]
    return sorted(found, key=atom_key)


def determined(
    first: Sequence[Expr],
    first_facts: Facts,
    second: Sequence[Expr],
    second_facts: Facts,
    varying: Collection[Var],
    shared: Collection[Var],
) -> set[Atom]:
    """The atoms that have equal values at two points, given that `first` at one equals `second` at the other.

    Only `varying` variables may differ between the points; `shared` ones exist at both.
    """
    points = _TwoPoints(first_facts, second_facts, varying, shared)
    pairs = list(zip(first, second))
    joined: set[Atom] = set()
    has_progress = True
    while has_progress and points.free:
        has_progress = False
        for number in range(len(pairs)):
            while (rest := points.peel(*pairs[number])) is not None:
                pairs[number] = rest
                has_progress = True
        for call in _remainders(points.known - joined):
            if points.fixes_dividend(call):
                joined.add(call)
                pairs.append((call.lhs, call.lhs))
                has_progress = True
    return points.known


def is_injective(exprs: Sequence[Expr], variables: Collection[Var], facts: Facts) -> bool:
    """Whether different values of `variables` always give different values of `exprs`."""
    moving = set(variables).difference(single_values(variables, facts))
    exprs = [simplify(e, facts, fold_variables=True) for e in exprs]
    return moving <= determined(exprs, facts, exprs, facts, moving, moving)


class _Inversion:
    """Guesses the values of variables from those of expressions, by reading off digits."""

    def __init__(self, variables: Collection[Var], facts: Facts) -> None:
        self.variables = frozenset(variables)
        self.facts = facts
        self.solved: dict[Atom, Expr] = dict(single_values(variables, facts).items())

    def unknown(self, atom: Atom) -> bool:
        if atom in self.solved:
            return False
        return any(variable not in self.solved for variable in atom.vars & self.variables)

    def value(self, expr: Expr) -> Expr:
        variables = {atom: value for atom, value in self.solved.items() if isinstance(atom, Var)}

        def replace(atom: Atom) -> Expr:
            if atom in self.solved:
                return self.solved[atom]
            return atom.expr.substitute(variables)

        return expr.map_atoms(replace)

    def read_digits(self, expr: Expr, target: Expr) -> None:
        moving = _unknown_part(expr, self.unknown)
        target -= self.value(expr - moving)
        for digit in _digits(moving, self.unknown):
            low = self.facts.bounds(_unknown_part(digit.rest, self.unknown) * digit.sign)[0]
            if math.isinf(low):
                break
            shifted = target * digit.sign - int(low)
            weight = self.value(digit.weight) * digit.sign
            self.solved[digit.atom] = shifted // weight
            target = (shifted % weight + int(low)) * digit.sign

    def solve(self, equations: list[tuple[Expr, Expr]]) -> None:
        joined: set[Call] = set()
        while equations:
            equations.sort(key=lambda equation: -len(_unknown_part(equation[0], self.unknown).terms))
            self.read_digits(*equations.pop())
            for call in _remainders(self.solved.keys() - joined):
                quotient = _quotient(call, self.facts)
                if _unknown_part(quotient, self.unknown) == 0:
                    joined.add(call)
                    dividend = self.value(quotient) * self.value(call.rhs) + self.solved[call]
                    equations.append((call.lhs, dividend))


def invert(
    exprs: Sequence[Expr], targets: Sequence[Var], variables: Collection[Var], facts: Facts
) -> dict[Var, Expr]:
    """Those of `variables` that can be recovered from `targets`, the values of `exprs`."""
    exprs = [simplify(e, facts, fold_variables=True) for e in exprs]
    inversion = _Inversion(variables, facts)
    inversion.solve([(expr, target.expr) for expr, target in zip(exprs, targets)])
    forward = dict(zip(targets, exprs))
    proved: dict[Var, Expr] = {}
    for variable in variables:
        guess = inversion.solved.get(variable)
        if guess is None:
            continue
        if facts.proves_equal(simplify(guess.substitute(forward), facts), variable.expr):
            proved[variable] = guess
    return proved
