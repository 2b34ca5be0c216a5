"""The lines of a kernel in the making: its variables, and its index expressions."""

from __future__ import annotations

import itertools
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.backends.opencl.arithmetic import Arithmetic
from xtir.dialects.core.indexed import IndexedOp, definition_order
from xtir.dialects.index import LANE, Expr, Facts, Var, const, simplify
from xtir.dialects.index.expr import Atom
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import fits_32_bits

VECTOR_LENGTHS = (2, 4, 8, 16)
_DIVISIONS = {"floordiv": ("/", "floor_divide"), "mod": ("%", "floor_modulo")}
"""C's operator, which serves for positive numbers, and the helper for any."""


@dataclass
class CValue:
    """The text of each lane, or of a scalar; and of the whole, if that is one of OpenCL's vectors."""

    lanes: list[str]
    whole: str | None = None

    @property
    def scalar(self) -> str:
        return self.lanes[0]

    def lane(self, number: int) -> str:
        """A scalar is the same in every lane."""
        return self.lanes[number % len(self.lanes)]

    def vector(self, type: str) -> str:
        if self.whole is not None:
            return self.whole
        parts = self.lanes
        if len(set(parts)) == 1:
            parts = [self.scalar]
        return f"({type}{len(self.lanes)})({', '.join(parts)})"


def identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:32].strip("_0123456789")


def _term_order(term: tuple[Sequence[Atom], int]) -> tuple[bool, int, list[tuple[int, ...]]]:
    """Positive terms first, by falling size, and then as their variables are defined."""
    monomial, factor = term
    definitions = sorted(definition_order(variable) for atom in monomial for variable in atom.vars)
    return factor < 0, -abs(factor), definitions


def _added(text: str, sign: int) -> str:
    return f"- {text}" if sign < 0 else f"+ {text}"


def _grouped(text: str) -> str:
    if text.isidentifier() or text.isdecimal():
        return text
    return f"({text})"


class KernelText:
    """Each name ends in a number of its own, so no user's name can be a word of the language."""

    def __init__(self, analysis: Analysis, arithmetic: Arithmetic) -> None:
        self.analysis = analysis
        self.arithmetic = arithmetic
        self.lines: list[str] = []
        self.values: dict[SSAValue, CValue] = {}
        self.known = ChainMap[str, CValue]()
        """By its text, what has been computed in the open scopes and cannot have changed."""
        self.op: IndexedOp | None = None
        """The latest op with index expressions."""
        self._numbers = itertools.count(1)
        self._depth = 1

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def scope(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._depth += 1
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self._depth -= 1
        self.line("}")

    def name(self, value: SSAValue | None = None) -> str:
        number = next(self._numbers)
        if value is not None and (stem := identifier(name_of(value, ""))):
            return f"{stem}_{number}"
        return f"v{number}"

    def let(self, type: str, text: str, value: SSAValue | None = None) -> str:
        name = self.name(value)
        self.line(f"{type} {name} = {text};")
        return name

    def scalars(self, dtype: DType, texts: Sequence[str]) -> CValue:
        names = {text: self.let(self.arithmetic.type(dtype), text) for text in dict.fromkeys(texts)}
        return CValue([names[text] for text in texts])

    def vector(self, type: str, length: int, text: str) -> CValue:
        name = self.let(f"{type}{length}", text)
        return CValue([f"{name}.s{lane:x}" for lane in range(length)], name)

    def get(self, value: SSAValue) -> CValue:
        number = scalar.constant_value(value)
        if number is None:
            return self.values[value]
        literal = self.arithmetic.constant(number, dtypes.of(value.type))
        return CValue([literal] * max(dtypes.lanes(value.type), 1))

    @property
    def facts(self) -> Facts:
        assert self.op is not None
        return self.analysis.facts_for(self.op)

    def at_lane(self, expr: Expr, lane: int) -> Expr:
        if LANE not in expr.vars:
            return expr
        return simplify(expr.substitute({LANE: const(lane)}), self.facts)

    def index(self, expr: Expr, lane: int = 0) -> str:
        """In 32 bits where the bounds allow it, as phones have no wider unit."""
        expr = self.at_lane(expr, lane)
        facts = self.facts
        type = "int" if fits_32_bits(expr, facts) else "long"
        return self._sum(expr, type, lane, facts)

    def _sum(self, expr: Expr, type: str, lane: int, facts: Facts) -> str:
        parts: list[str] = []
        for monomial, coefficient in sorted(expr.terms.items(), key=_term_order):
            factors = [self._atom(atom, type, lane, facts) for atom in monomial]
            if type == "long":
                factors[0] = f"(long){factors[0]}"
            if abs(coefficient) != 1:
                factors.append(str(abs(coefficient)))
            parts.append(_added(" * ".join(factors), coefficient))
        if expr.offset or not parts:
            parts.append(_added(str(abs(expr.offset)), expr.offset))
        return " ".join(parts).removeprefix("+ ")

    def _atom(self, atom: Atom, type: str, lane: int, facts: Facts) -> str:
        if isinstance(atom, Var):
            return self.get(atom.value).lane(lane)
        lhs = self._sum(atom.lhs, type, lane, facts)
        rhs = self._sum(atom.rhs, type, lane, facts)
        if not atom.divides:
            return f"{atom.kind}(({type})({lhs}), ({type})({rhs}))"
        operator, helper = _DIVISIONS[atom.kind]
        if facts.evident(atom.lhs) and facts.evident(atom.rhs - 1):
            return f"({_grouped(lhs)} {operator} {_grouped(rhs)})"
        return f"({type}){helper}({lhs}, {rhs})"

    def test(self, conditions: Sequence[Expr], lane: int = 0) -> str:
        parts = [
            f"{self.index(condition - condition.offset, lane)} >= {-condition.offset}"
            for condition in conditions
        ]
        return " && ".join(parts) or "true"
