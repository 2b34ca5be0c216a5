"""How deep functions may call each other, which is the same on every target and executor."""

from __future__ import annotations

from collections.abc import Collection, Generator, Mapping
from typing import Any

DEEPEST_CALLS = 1000
TOO_DEEP = f"calls are nested more than {DEEPEST_CALLS} deep"

Frame = Generator["Frame", Any, Any]
"""An interpreted call. It yields each call that it makes, and is sent the result."""


def recursive_functions(callees: Mapping[str, Collection[str]]) -> set[str]:
    """Those that are recursive, or lead to one that is. Only their calls count, as others may be inlined."""
    found = set(callees)
    while finite := {name for name in found if found.isdisjoint(callees[name])}:
        found -= finite
    return found


def run_frames(outermost: Frame) -> Any:
    """The result of a call. Python's own stack would not be deep enough."""
    stack = [outermost]
    result = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as end:
            stack.pop()
            result = end.value
    return result
