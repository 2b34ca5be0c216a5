"""Matches several patterns at once, which are tied together by who uses whom."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from xtir.dialects.support.errors import ScriptError
from xtir.passes.manager.module import Function
from xtir.relax.dpl.pattern import USES, DFPattern, Matches, Use
from xtir.script.ir_builder.relax import nodes, rebuilding
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.frames import block_frame


def _variables_in(expr: Any) -> list[Any]:
    """The arguments of an expression in order. Those of a kernel's call are in a tuple after its name."""
    if isinstance(expr, nodes.TupleGetItem):
        return [expr.tuple_value]
    parts = (
        expr.args if isinstance(expr, nodes.Call) else expr.fields if isinstance(expr, nodes.Tuple) else ()
    )
    found: list[Any] = []
    for part in parts:
        if isinstance(part, nodes.Tuple):
            found += part.fields
        elif not isinstance(part, str):
            found.append(part)
    return found


class _Search:
    """Gives each pattern a variable of its own, by walking along the uses from one that has its variable."""

    def __init__(self, uses: Sequence[Use], bindings: Mapping[Var, Any]) -> None:
        self.uses = uses
        self.bindings = bindings
        self.arguments = {variable: _variables_in(value) for variable, value in bindings.items()}
        self.users: dict[Var, list[Var]] = {}
        for user, arguments in self.arguments.items():
            for argument in arguments:
                if isinstance(argument, Var):
                    self.users.setdefault(argument, []).append(user)
        self.patterns = list(dict.fromkeys(end for use in uses for end in (use.producer, use.user)))

    def _next(self, chosen: Mapping[DFPattern, Var]) -> tuple[DFPattern, Sequence[Any]]:
        for use in self.uses:
            if use.user in chosen and use.producer not in chosen:
                return use.producer, self.arguments.get(chosen[use.user], [])
        for use in self.uses:
            if use.producer in chosen and use.user not in chosen:
                return use.user, self.users.get(chosen[use.producer], [])
        return next(use.user for use in self.uses if use.user not in chosen), list(self.bindings)

    def _holds(self, use: Use, chosen: Mapping[DFPattern, Var]) -> bool:
        producer, user = chosen[use.producer], chosen[use.user]
        arguments = self.arguments.get(user, [])
        if use.index >= 0:
            arguments = arguments[use.index : use.index + 1]
        if use.is_only and any(other is not user for other in self.users.get(producer, [])):
            return False
        return any(argument is producer for argument in arguments)

    def ways(self, chosen: dict[DFPattern, Var], found: Matches) -> Iterator[dict[DFPattern, Var]]:
        if len(chosen) == len(self.patterns):
            yield chosen
            return
        pattern, candidates = self._next(chosen)
        for variable in candidates:
            if not isinstance(variable, Var) or variable in chosen.values():
                continue
            extended = chosen | {pattern: variable}
            decided = [use for use in self.uses if use.producer in extended and use.user in extended]
            if all(self._holds(use, extended) for use in decided):
                for matches in pattern.ways(variable, found, self.bindings):
                    yield from self.ways(extended, matches)


class PatternContext:
    """Collects the constraints between the patterns that are made inside its `with` statement."""

    def __init__(self, incremental: bool = False) -> None:
        self._uses = list(USES.innermost() or ()) if incremental else []

    def __enter__(self) -> Self:
        USES.enter(self._uses)
        return self

    def __exit__(self, *_: object) -> None:
        USES.leave()

    def matches_in(self, bindings: Mapping[Var, Any]) -> Iterator[dict[DFPattern, Var]]:
        if not self._uses:
            raise ScriptError("the context has no constraints; make its patterns inside its `with` statement")
        return _Search(self._uses, bindings).ways({}, {})

    def match_dfb(self, dfb: nodes.DataflowBlock) -> dict[DFPattern, Var] | None:
        """The variable of each pattern in the first match, if there is one."""
        return next(self.matches_in({binding.var: binding.value for binding in dfb.bindings}), None)


def rewrite_bindings(
    ctx: PatternContext, rewriter: Callable[[Any, Any], Mapping[Var, Any]], func: Function
) -> Function:
    """`rewriter(matches, bindings)` gives new values for some matched variables, until nothing changes."""

    def sweep(current: Function) -> Function | None:
        changed: set[Var] = set()

        def rewrite(block: nodes.BindingBlock) -> None:
            if not isinstance(block, nodes.DataflowBlock):
                return
            bindings = {binding.var: binding.value for binding in nodes.bindings_for(block_frame().block.ops)}
            for matches in ctx.matches_in(bindings):
                if changed.isdisjoint(matches.values()) and (replacements := rewriter(matches, bindings)):
                    changed.update(replacements)
                    rebuilding.replace_bindings(replacements)

        result = rebuilding.rebuilt(
            current, lambda: rebuilding.emit_sequence(current.body, nodes.emit_binding, rewrite)
        )
        return result if changed else None

    return rebuilding.until_unchanged(func, sweep)
