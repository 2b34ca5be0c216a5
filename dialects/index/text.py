"""Writes index expressions and conditions as text, in MLIR's or in Python's spelling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xtir.dialects.index.expr import Atom, Expr, Var, operands_of

OR, AND, COMPARE, SUM, PRODUCT, PRIMARY = 1, 2, 4, 9, 10, 12
"""Precedences, on Python's scale."""

Text = tuple[str, int]
"""Text, and the precedence of its outermost operator."""

MLIR = {"floordiv": "floordiv", "mod": "mod", "min": "min", "max": "max", "true": "true", "false": "false"}
PYTHON = {"floordiv": "//", "mod": "%", "min": "min", "max": "max", "true": "True", "false": "False"}


def wrap(text: Text, least: int) -> str:
    """`text`, in parentheses if it binds less tightly than `least`."""
    return text[0] if text[1] >= least else f"({text[0]})"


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
        word, lhs, rhs = self.words[atom.kind], self.expr(atom.lhs), self.expr(atom.rhs)
        if atom.divides:
            return f"{wrap(lhs, PRODUCT)} {word} {wrap(rhs, PRIMARY)}", PRODUCT
        first, second = sorted([(not atom.lhs.terms, lhs[0]), (not atom.rhs.terms, rhs[0])])
        return f"{word}({first[1]}, {second[1]})", PRIMARY

    def _term(self, factors: Sequence[Text], coefficient: int) -> Text:
        first, *rest = factors
        others = [wrap(factor, PRIMARY) for factor in rest] + [self.number(coefficient)] * (coefficient != 1)
        return (" * ".join([first[0], *others]), PRODUCT) if others else first

    def expr(self, expr: Expr) -> Text:
        # Each atom is written once, or the time would be exponential in the depth of the expression.
        texts = {atom: self._atom(atom) for atom in dict.fromkeys(a for m in expr.terms for a in m)}

        def order(atom: Atom) -> tuple[Any, ...]:
            return sorted(map(self.rank, atom.vars)), texts[atom][0]

        terms = sorted(
            expr.terms.items(), key=lambda t: (t[1] < 0, -len(t[0]), -abs(t[1]), sorted(map(order, t[0])))
        )
        parts = [(c < 0, self._term([texts[a] for a in sorted(m, key=order)], abs(c))) for m, c in terms]
        if not parts or parts[0][0]:
            parts.insert(0, (False, (self.number(expr.offset), PRIMARY)))
        elif expr.offset:
            parts.append((expr.offset < 0, (self.number(abs(expr.offset)), PRIMARY)))
        if len(parts) == 1:
            return parts[0][1]
        return parts[0][1][0] + "".join(f" {'+-'[minus]} {text[0]}" for minus, text in parts[1:]), SUM

    def _comparison(self, condition: Expr, equality: bool) -> Text:
        if not condition.terms:
            return self.words["true" if condition.offset >= 0 else "false"], PRIMARY
        small = Expr({m: -c for m, c in condition.terms.items() if c < 0}, 0)
        large = condition + small
        if equality and small.terms:
            return f"{self.expr(small)[0]} == {self.expr(large)[0]}", COMPARE
        if small.terms:
            return f"{self.expr(small)[0]} < {self.expr(large + 1)[0]}", COMPARE
        bound, value = self.number(-large.offset), self.expr(large - large.offset)[0]
        return f"{value} == {bound}" if equality else f"{bound} <= {value}", COMPARE

    def conditions(self, conditions: Sequence[Expr]) -> Text:
        pending = [part for condition in conditions for part in operands_of("min", condition)]
        parts: list[Text] = []
        while pending:
            condition = pending.pop(0)
            if len(options := operands_of("max", condition)) > 1:
                parts.append((" or ".join(sorted(self.conditions([o])[0] for o in options)), OR))
            elif condition.terms and -condition in pending:
                pending.remove(-condition)
                texts = self._comparison(condition, True), self._comparison(-condition, True)
                parts.append(min(texts, key=lambda text: (len(text[0]), text[0])))
            else:
                parts.append(self._comparison(condition, False))
        if len(parts) <= 1:
            return parts[0] if parts else (self.words["true"], PRIMARY)
        return " and ".join(wrap(part, AND) for part in parts), AND
