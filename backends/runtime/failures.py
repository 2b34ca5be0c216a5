"""The checks that compiled code can fail, and the errors that they become."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xtir.backends.llvm.abi import FAILURE_BITS
from xtir.dialects.support.errors import BoundsError, ExecutionError, location, location_of

if TYPE_CHECKING:
    from xdsl.dialects.builtin import LocationAttr
    from xdsl.ir import Operation

Position = tuple[str, int, int]
"""A file, a line and a column."""


class FailureRecord(NamedTuple):
    kind: str
    """One of "error", "bounds" and "launch"."""
    text: str
    """The message, the axis whose bounds are checked, or the symbol of the kernel that is launched."""
    position: Position | None


def position_of(place: Operation | LocationAttr | None) -> Position | None:
    at = location_of(place)
    if at is None:
        return None
    return at.filename.data, at.line.data, at.column.data


def failures_of(table: Iterable[Any]) -> list[FailureRecord]:
    """From the arrays of attributes that a converter has numbered."""
    failures: list[FailureRecord] = []
    for entry in table:
        kind, text, at = entry.data
        failures.append(FailureRecord(kind.data, text.data, position_of(at)))
    return failures


def stored_failures(table: Iterable[Any]) -> list[FailureRecord]:
    """From JSON."""
    return [FailureRecord(*entry) for entry in table]


def error_for(
    failures: Sequence[FailureRecord], status: int, launched_at: Position | None = None
) -> ExecutionError:
    index, number = divmod(status, 1 << FAILURE_BITS)
    failure = failures[number - 1]
    position = failure.position or launched_at
    at = None if position is None else location(*position)
    if failure.kind == "bounds":
        return BoundsError(f"index {index} is out of bounds for {failure.text}", at)
    return ExecutionError(failure.text, at)
