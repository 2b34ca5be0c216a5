"""`xtir.execute`: the reference executors, which define what programs compute."""

from __future__ import annotations

from typing import Any

from xtir.dialects import executor
from xtir.script.module import Function, IRModule


def execute(function: Any, /, *arguments: Any, **named: Any) -> Any:
    """Run a `PrimFunc` in place; or return the result of a Relax function, or of a module's Relax `main`."""
    if isinstance(function, Function) or (
        isinstance(function, IRModule) and isinstance(function.functions.get("main"), Function)
    ):
        from xtir.passes.executor import execute_graph

        return execute_graph(IRModule.from_expr(function), "main", *arguments, **named)
    return executor.execute(function, *arguments, **named)
