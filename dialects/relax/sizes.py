"""Symbolic sizes: index expressions over names that a function's parameters bind."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

from xdsl.parser import AttrParser
from xdsl.printer import Printer

from xtir.dialects.index import LANE, Expr, Facts, Var, const, simplify, text
from xtir.dialects.index.expr import count_calls
from xtir.dialects.index.pieces import shortened
from xtir.dialects.index.reader import Reader

_KEYWORDS = ("min", "max", "mod", "floordiv", "lane")
BEYOND = 1 << 48
"""No extent is this large."""


@cache
def symbol(name: str) -> Var:
    """The size called `name`. It is never negative."""
    return Var(name)


def symbols(exprs: Iterable[Expr]) -> list[Var]:
    """The sizes that `exprs` use, in an order that depends on nothing but the expressions."""
    return list(dict.fromkeys(v for e in exprs for v in sorted(e.vars, key=lambda v: str(v.value))))


def facts(*exprs: Expr) -> Facts:
    return Facts({v: (0, float("inf")) for e in exprs for v in e.vars})


def simplified(expr: Expr | int) -> Expr:
    expr = const(expr)
    return _simplified(expr) if any(expr.calls()) else expr


@lru_cache(maxsize=1024)
def _simplified(expr: Expr) -> Expr:
    known = facts(expr)
    expr = simplify(expr, known)
    return shortened(expr, known) if count_calls(expr) > 1 else expr


def holds(condition: Expr) -> bool:
    """Whether `condition >= 0` for all sizes."""
    return facts(condition).proves(condition) if condition.terms else condition.offset >= 0


def equal(lhs: Expr, rhs: Expr) -> bool | None:
    """Whether the two are equal for all sizes, or for none; None if that depends on the sizes."""
    difference = lhs - rhs
    if not difference.terms:
        return difference.offset == 0
    if holds(difference) and holds(-difference):
        return True
    return False if holds(difference - 1) or holds(-difference - 1) else None


def solve(pairs: Sequence[tuple[Expr, Expr]], unknown: Iterable[Var]) -> dict[Var, Expr]:
    """Values for as many `unknown` as follow from making the first of each pair equal to the second."""
    missing, found = set(unknown), dict[Var, Expr]()
    pending = sorted(pairs, key=lambda pair: pair[0].atom is None)
    while True:
        for formal, actual in pending:
            if len(left := formal.vars & missing) == 1 and (
                stride := formal.stride(size := next(iter(left)))
            ):
                found[size] = simplified((actual - (formal - size.expr * stride).substitute(found)) // stride)
                missing.remove(size)
                break
        else:
            return found


def _spelling(variable: Var) -> str:
    name = str(variable.value)
    plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name not in _KEYWORDS
    return name if plain else '"' + re.sub(r'["\\\x00-\x1f]', lambda m: f"\\{ord(m[0]):02X}", name) + '"'


_MLIR = text.Writer(_spelling, lambda v: str(v.value), text.MLIR)
_PLAIN = text.Writer(lambda v: str(v.value), lambda v: str(v.value), text.PYTHON)


def show(*exprs: Expr) -> str:
    """Sizes as a message shows them."""
    return ", ".join(_PLAIN.expr(e)[0] for e in exprs)


def parse_size(parser: AttrParser) -> Expr:
    def variable() -> Var | None:
        name = parser.parse_optional_str_literal() or parser.parse_optional_identifier()
        return None if name is None else symbol(name)

    start, size = parser.pos, Reader(parser, variable).expr()
    return parser.raise_error("`lane` is not a size", start) if LANE in size.vars else size


def parse_sizes(parser: AttrParser) -> tuple[Expr, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_size(parser)))


def print_size(printer: Printer, size: Expr) -> None:
    printer.print_string(_MLIR.expr(size)[0])


def print_sizes(printer: Printer, sizes: Sequence[Expr]) -> None:
    printer.print_string(f"[{', '.join(_MLIR.expr(size)[0] for size in sizes)}]")
