"""The lines of a kernel in the making: its variables, and its index expressions."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Operation, SSAValue

from xtir.backends.opencl.arithmetic import Arithmetic
from xtir.dialects import dtypes, scalar
from xtir.dialects.dtypes import DType
from xtir.dialects.index import LANE, Expr, Facts, Var, const, simplify
from xtir.dialects.index.expr import Atom
from xtir.dialects.indexed import definition_order
from xtir.dialects.names import name_of
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import fits_32_bits

VECTOR_LENGTHS = (2, 4, 8, 16)


@dataclass
class Value:
    """The text of each lane, or of a scalar; and of the whole, if that is one of OpenCL's vectors."""

    lanes: list[str]
    whole: str | None = None

    def lane(self, number: int) -> str:
        return self.lanes[number % len(self.lanes)]

    def vector(self, type: str) -> str:
        parts = self.lanes[:1] if len({*self.lanes}) == 1 else self.lanes
        return self.whole or f"({type}{len(self.lanes)})({', '.join(parts)})"


def identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:32].strip("_0123456789")


class Text:
    """Each name ends in a number of its own, so no user's name can be a word of the language."""

    def __init__(self, analysis: Analysis, arithmetic: Arithmetic) -> None:
        self.analysis, self.arithmetic = analysis, arithmetic
        self.lines, self.values, self.count, self.depth = list[str](), dict[SSAValue, Value](), 0, 1
        self.known = ChainMap[Any, Any]()
        """What has been computed in the open scopes, and cannot have changed."""
        self.op: Any = None

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    @contextmanager
    def scope(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self.depth, self.known = self.depth + 1, self.known.new_child()
        yield
        self.depth, self.known = self.depth - 1, self.known.parents
        self.line("}")

    def name(self, value: SSAValue | None = None) -> str:
        self.count += 1
        stem = identifier(name_of(value, "")) if value is not None else ""
        return f"{stem}_{self.count}" if stem else f"v{self.count}"

    def let(self, type: str, text: str, value: SSAValue | None = None) -> str:
        self.line(f"{type} {(name := self.name(value))} = {text};")
        return name

    def scalars(self, dtype: DType, texts: Sequence[str]) -> Value:
        names = {text: self.let(self.arithmetic.type(dtype), text) for text in dict.fromkeys(texts)}
        return Value([names[text] for text in texts])

    def vector(self, type: str, length: int, text: str) -> Value:
        name = self.let(f"{type}{length}", text)
        return Value([f"{name}.s{lane:x}" for lane in range(length)], name)

    def get(self, value: SSAValue) -> Value:
        if (number := scalar.constant_value(value)) is None:
            return self.values[value]
        return Value(
            [self.arithmetic.constant(number, dtypes.of(value.type))] * max(dtypes.lanes(value.type), 1)
        )

    @property
    def facts(self) -> Facts:
        assert isinstance(self.op, Operation)
        return self.analysis.facts_for(self.op)  # pyright: ignore[reportArgumentType]

    def at_lane(self, expr: Expr, lane: int) -> Expr:
        return simplify(expr.substitute({LANE: const(lane)}), self.facts) if LANE in expr.vars else expr

    def index(self, expr: Expr, lane: int = 0) -> str:
        """In 32 bits where the bounds allow it, as phones have no wider unit."""
        expr, facts = self.at_lane(expr, lane), self.facts
        return self._sum(expr, "int" if fits_32_bits(expr, facts) else "long", lane, facts)

    def _sum(self, expr: Expr, type: str, lane: int, facts: Facts) -> str:
        parts: list[str] = []
        for monomial, factor in sorted(
            expr.terms.items(), key=lambda term: (term[1] < 0, -abs(term[1]), _order(term[0]))
        ):
            factors = [self._atom(atom, type, lane, facts) for atom in monomial]
            factors[0] = "(long)" * (type == "long") + factors[0]
            parts.append(
                f"{'-+'[factor > 0]} {' * '.join(factors + [str(abs(factor))] * (abs(factor) != 1))}"
            )
        if expr.offset or not parts:
            parts.append(f"{'-+'[expr.offset >= 0]} {abs(expr.offset)}")
        return " ".join(parts).removeprefix("+ ")

    def _atom(self, atom: Atom, type: str, lane: int, facts: Facts) -> str:
        if isinstance(atom, Var):
            return self.get(atom.value).lane(lane)
        a, b = (self._sum(side, type, lane, facts) for side in (atom.lhs, atom.rhs))
        if not atom.divides:
            return f"{atom.kind}(({type})({a}), ({type})({b}))"
        if facts.evident(atom.lhs) and facts.evident(atom.rhs - 1):
            a, b = (text if text.isidentifier() or text.isdecimal() else f"({text})" for text in (a, b))
            return f"({a} {'%' if atom.kind == 'mod' else '/'} {b})"
        return f"({type})floor_{'modulo' if atom.kind == 'mod' else 'divide'}({a}, {b})"

    def test(self, conditions: Sequence[Expr], lane: int = 0) -> str:
        return " && ".join(f"{self.index(c - c.offset, lane)} >= {-c.offset}" for c in conditions) or "true"


def _order(monomial: Sequence[Atom]) -> list[tuple[int, ...]]:
    return sorted(definition_order(variable) for atom in monomial for variable in atom.vars)
