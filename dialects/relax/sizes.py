"""Symbolic sizes: index expressions over names that a function's parameters bind, or its ops define."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterable, Sequence
from functools import cache, lru_cache

from xdsl.parser import AttrParser
from xdsl.printer import Printer

from xtir.dialects.index import LANE, ONE, Expr, Facts, Var, const, maximum, minimum, simplify, text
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


def fresh(hint: str, taken: Container[Var]) -> Var:
    """A size for an op to define. Its name is no identifier, so a script cannot come to declare it too."""
    stem = hint.partition("#")[0]
    candidates = (symbol(f"{stem}#{number}") for number in itertools.count())
    return next(size for size in candidates if size not in taken)


def _name(size: Var) -> str:
    return str(size.value)


def symbols(exprs: Iterable[Expr]) -> list[Var]:
    """The sizes that `exprs` use, in an order that depends on nothing but the expressions."""
    found: dict[Var, None] = {}
    for expr in exprs:
        if expr.terms:
            found |= dict.fromkeys(sorted(expr.vars, key=_name))
    return list(found)


def facts(*exprs: Expr) -> Facts:
    return Facts({v: (0, float("inf")) for e in exprs for v in e.vars})


def simplified(expr: Expr | int) -> Expr:
    expr = const(expr)
    return _simplified(expr) if expr.has_calls else expr


@lru_cache(maxsize=1024)
def _simplified(expr: Expr) -> Expr:
    known = facts(expr)
    expr = simplify(expr, known)
    return shortened(expr, known) if count_calls(expr) > 1 else expr


def holds(condition: Expr) -> bool:
    """Whether `condition >= 0` for all sizes."""
    if not condition.terms:
        return condition.offset >= 0
    return facts(condition).proves(condition)


def equal(lhs: Expr, rhs: Expr) -> bool | None:
    """Whether the two are equal for all sizes, or for none; None if that depends on the sizes."""
    difference = lhs - rhs
    if not difference.terms:
        return difference.offset == 0
    if holds(difference) and holds(-difference):
        return True
    if holds(difference - 1) or holds(-difference - 1):
        return False
    return None


@lru_cache(maxsize=1024)
def may_stretch(size: Expr, other: Expr) -> bool:
    """Whether `size` may be 1 where `other` is not."""
    if holds(size - 2) or holds(-size):
        return False
    return not facts(size, other).assume([size - 1, 1 - size]).proves_all([other - 1, 1 - other])


def either_stretched(lhs: Expr, rhs: Expr) -> Expr:
    """The extent to which two broadcast, if each may be the 1: the larger, unless one is zero."""
    return simplified(minimum(maximum(lhs, rhs), minimum(lhs, rhs, ONE) * BEYOND))


def new_in(own: Sequence[Expr], source: Sequence[Expr]) -> dict[Var, int]:
    """The sizes that stand alone in `own` where `source` does not have them, each with its first place."""
    found: dict[Var, int] = {}
    for place, (size, other) in enumerate(zip(own, source)):
        if isinstance(size.atom, Var) and size.atom not in other.vars:
            found.setdefault(size.atom, place)
    return found


def _solve_one(pairs: Sequence[tuple[Expr, Expr]], missing: set[Var], found: dict[Var, Expr]) -> bool:
    for formal, actual in pairs:
        left = formal.vars & missing
        if len(left) != 1:
            continue
        (size,) = left
        stride = formal.stride(size)
        if stride:
            rest = (formal - size.expr * stride).substitute(found)
            found[size] = simplified((actual - rest) // stride)
            missing.remove(size)
            return True
    return False


def solve(pairs: Sequence[tuple[Expr, Expr]], unknown: Iterable[Var]) -> dict[Var, Expr]:
    """Values for as many `unknown` as follow from making the first of each pair equal to the second."""
    missing = set(unknown)
    found: dict[Var, Expr] = {}
    if missing:
        plain_first = sorted(pairs, key=lambda pair: pair[0].atom is None)
        while missing and _solve_one(plain_first, missing, found):
            pass
    return found


def _spelling(variable: Var) -> str:
    name = _name(variable)
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name not in _KEYWORDS:
        return name
    escaped = re.sub(r'["\\\x00-\x1f]', lambda match: f"\\{ord(match[0]):02X}", name)
    return f'"{escaped}"'


_MLIR = text.Writer(_spelling, _name, text.MLIR)
_PLAIN = text.Writer(_name, _name, text.PYTHON)


def show(*exprs: Expr) -> str:
    """Sizes as a message shows them."""
    return ", ".join(_PLAIN.expr(e)[0] for e in exprs)


def parse_size(parser: AttrParser) -> Expr:
    def variable() -> Var | None:
        name = parser.parse_optional_str_literal() or parser.parse_optional_identifier()
        return None if name is None else symbol(name)

    start = parser.pos
    size = Reader(parser, variable).expr()
    if LANE in size.vars:
        parser.raise_error("`lane` is not a size", start)
    return size


def parse_sizes(parser: AttrParser) -> tuple[Expr, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_size(parser)))


def print_size(printer: Printer, size: Expr) -> None:
    printer.print_string(_MLIR.expr(size)[0])


def print_sizes(printer: Printer, sizes: Sequence[Expr]) -> None:
    printer.print_string(f"[{', '.join(_MLIR.expr(size)[0] for size in sizes)}]")
