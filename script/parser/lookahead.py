"""What statements may do to names, as far as their text tells."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xtir.dialects.support.caching import cached_property


def _parts(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Tuple):
        return node.elts
    return [node]


def assigned(node: ast.AST) -> set[str]:
    """The names that `node` and the statements in it assign to."""
    targets: list[ast.expr] = []
    for inner in ast.walk(node):
        if isinstance(inner, ast.Assign):
            targets += inner.targets
        elif isinstance(inner, ast.AugAssign):
            targets.append(inner.target)
    return {part.id for target in targets for part in _parts(target) if isinstance(part, ast.Name)}


def is_size_type(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Attribute) and node.attr in ("int32", "int64")


def declarations(function: ast.FunctionDef) -> Iterator[tuple[str, ast.expr]]:
    """For each `n = T.int64()` or the like at the top level of a function, the name and the callee."""
    for statement in function.body:
        if not isinstance(statement, ast.Assign):
            continue
        for name, value in zip(_parts(statement.targets[0]), _parts(statement.value)):
            if isinstance(name, ast.Name) and isinstance(value, ast.Call) and not value.args:
                yield name.id, value.func


def calls(node: ast.AST) -> Iterator[tuple[str, set[str]]]:
    """For each call of a plain name, such as a macro's, that name and the plain names passed to it."""
    for call in ast.walk(node):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            yield call.func.id, {argument.id for argument in arguments if isinstance(argument, ast.Name)}


@dataclass
class _Positions:
    """The last statement that does each thing."""

    assigns: dict[str, int]
    passes: dict[str, dict[str, int]]
    """By the name that is passed, then by the callee."""
    defines: dict[str, dict[ast.FunctionDef, int]]


class Lookahead:
    """The statements of a scope after `position`. An `if` on a Python value goes on with those of `outer`."""

    def __init__(self, nodes: Sequence[ast.stmt], outer: Lookahead | None = None) -> None:
        self.nodes = nodes
        self.outer = outer
        self.position = 0

    @cached_property
    def _last(self) -> _Positions:
        last = _Positions({}, defaultdict(dict), defaultdict(dict))
        for position, node in enumerate(self.nodes):
            if hasattr(node, "body"):
                last.assigns.update(dict.fromkeys(assigned(node), position))
            if isinstance(node, ast.FunctionDef):
                last.defines[node.name][node] = position
            for callee, passed in calls(node):
                for name in passed:
                    last.passes[name][callee] = position
        return last

    def assigns(self, name: str) -> bool:
        """Whether a nested statement assigns to `name`."""
        if self._last.assigns.get(name, -1) > self.position:
            return True
        return self.outer is not None and self.outer.assigns(name)

    def callees_given(self, name: str) -> Iterator[str]:
        yield from (callee for callee, at in self._last.passes[name].items() if at > self.position)
        if self.outer is not None:
            yield from self.outer.callees_given(name)

    def definitions_of(self, name: str) -> Iterator[ast.FunctionDef]:
        yield from (node for node, at in self._last.defines[name].items() if at > self.position)
        if self.outer is not None:
            yield from self.outer.definitions_of(name)
