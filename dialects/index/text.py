"""Writes index expressions and conditions as text, in MLIR's or in Python's spelling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xtir.dialects.index.expr import Atom, Expr, Key, Monomial, Var, operands_of

OR = 1
AND = 2
COMPARE = 4
SUM = 9
PRODUCT = 10
PRIMARY = 12
"""Precedences, on Python's scale."""

Text = tuple[str, int]
"""Text, and the precedence of its outermost operator."""

MLIR = {"floordiv": "floordiv", "mod": "mod", "min": "min", "max": "max", "true": "true", "false": "false"}
PYTHON = {"floordiv": "//", "mod": "%", "min": "min", "max": "max", "true": "True", "false": "False"}


def wrap(text: Text, least: int) -> str:
    """`text`, in parentheses if it binds less tightly than `least`."""
    spelling, precedence = text
    return spelling if precedence >= least else f"({spelling})"


def _sign(number: int) -> str:
    return "-" if number < 0 else "+"


@dataclass
class Writer:
    """Terms come out by falling coefficient and then by `rank`, whatever order they were built in."""

    name: Callable[[Var], str]
    rank: Callable[[Var], Any]
    words: dict[str, str]
    number: Callable[[int], str] = str

    def _atom(self, atom: Atom) -> Text:
        if isinstance(atom, Var):
            return self.name(atom), PRIMARY
        word = self.words[atom.kind]
        lhs = self.expr(atom.lhs)
        rhs = self.expr(atom.rhs)
        if atom.divides:
            return f"{wrap(lhs, PRODUCT)} {word} {wrap(rhs, PRIMARY)}", PRODUCT
        # A constant comes last.
        (_, first), (_, second) = sorted([(not atom.lhs.terms, lhs[0]), (not atom.rhs.terms, rhs[0])])
        return f"{word}({first}, {second})", PRIMARY

    def _term(self, factors: Sequence[Text], coefficient: int) -> Text:
        first, *rest = factors
        others = [wrap(factor, PRIMARY) for factor in rest]
        if coefficient != 1:
            others.append(self.number(coefficient))
        if not others:
            return first
        return " * ".join([first[0], *others]), PRODUCT

    def _terms(self, expr: Expr) -> list[tuple[str, Text]]:
        """The sign and the text of each term, in order."""
        # Each atom is written once, or the time would be exponential in the depth of the expression.
        atoms = dict.fromkeys(atom for monomial in expr.terms for atom in monomial)
        texts = {atom: self._atom(atom) for atom in atoms}
        places = {atom: (sorted(map(self.rank, atom.vars)), texts[atom][0]) for atom in atoms}

        def place(monomial: Monomial) -> Key:
            coefficient = expr.terms[monomial]
            return coefficient < 0, -len(monomial), -abs(coefficient), sorted(places[a] for a in monomial)

        found: list[tuple[str, Text]] = []
        for monomial in sorted(expr.terms, key=place):
            factors = [texts[atom] for atom in sorted(monomial, key=places.__getitem__)]
            coefficient = expr.terms[monomial]
            found.append((_sign(coefficient), self._term(factors, abs(coefficient))))
        return found

    def expr(self, expr: Expr) -> Text:
        if not expr.terms:
            return self.number(expr.offset), PRIMARY
        if expr.atom is not None:
            return self._atom(expr.atom)
        parts = self._terms(expr)
        sign, first = parts[0]
        if sign == "-":
            first = self.number(expr.offset), PRIMARY
        else:
            del parts[0]
            if expr.offset:
                parts.append((_sign(expr.offset), (self.number(abs(expr.offset)), PRIMARY)))
        if not parts:
            return first
        return first[0] + "".join(f" {sign} {text[0]}" for sign, text in parts), SUM

    def _comparison(self, condition: Expr, equality: bool) -> Text:
        if not condition.terms:
            return self.words["true" if condition.offset >= 0 else "false"], PRIMARY
        small = Expr({m: -c for m, c in condition.terms.items() if c < 0}, 0)
        large = condition + small
        if equality and small.terms:
            return f"{self.expr(small)[0]} == {self.expr(large)[0]}", COMPARE
        if small.terms:
            return f"{self.expr(small)[0]} < {self.expr(large + 1)[0]}", COMPARE
        bound = self.number(-large.offset)
        value = self.expr(large - large.offset)[0]
        if equality:
            return f"{value} == {bound}", COMPARE
        return f"{bound} <= {value}", COMPARE

    def conditions(self, conditions: Sequence[Expr]) -> Text:
        pending = [part for condition in conditions for part in operands_of("min", condition)]
        parts: list[Text] = []
        while pending:
            condition = pending.pop(0)
            options = operands_of("max", condition)
            if len(options) > 1:
                parts.append((" or ".join(sorted(self.conditions([o])[0] for o in options)), OR))
            elif condition.terms and -condition in pending:
                pending.remove(-condition)
                texts = self._comparison(condition, True), self._comparison(-condition, True)
                parts.append(min(texts, key=lambda text: (len(text[0]), text[0])))
            else:
                parts.append(self._comparison(condition, False))
        if not parts:
            return self.words["true"], PRIMARY
        if len(parts) == 1:
            return parts[0]
        return " and ".join(wrap(part, AND) for part in parts), AND
