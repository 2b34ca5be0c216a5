"""The limits on the size of a function's text."""

from __future__ import annotations

import ast
import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from xtir.dialects.support.errors import ScriptError
from xtir.script.parser.expressions import Origin

MOST_STATEMENTS = 50_000
"""As a function is written, and also after its macros are expanded."""

TOO_MANY_STATEMENTS = f"the function has more than {MOST_STATEMENTS:,} statements"

DEEPEST_EXPRESSION = 2_500
"""Python 3.12 builds no syntax tree that is much deeper."""

_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.IfExp, ast.Call)
_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.operator)
_FRAMES = 4_000
"""Enough for the 200 brackets and 100 indentations that Python's own parser takes."""


@contextmanager
def deep_stack() -> Iterator[None]:
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, _FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    for field in ("body", "orelse"):
        for inner in getattr(node, field, ()):
            yield inner
            yield from _statements(inner)


@deep_stack()
def check_text(function: ast.FunctionDef, origin: Origin) -> None:
    """Refuse a function that is too long or too deep, before any time goes into building it."""
    excess = next(itertools.islice(_statements(function), MOST_STATEMENTS, None), None)
    if excess is not None:
        raise ScriptError(TOO_MANY_STATEMENTS, origin.locate(excess))
    pending: list[tuple[ast.AST, int]] = [(function, 0)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, _OPERATORS):
            depth += 1
            if depth > DEEPEST_EXPRESSION:
                raise ScriptError(
                    f"this expression is more than {DEEPEST_EXPRESSION:,} operators deep; "
                    "use a loop, or give a part of it a name",
                    origin.locate(node),
                )
        if not isinstance(node, _LEAVES):
            pending += [(child, depth) for child in ast.iter_child_nodes(node)]
