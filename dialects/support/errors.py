"""The errors that xtir raises for bad input, and how they show a source location.

xDSL is imported on use, so that a process that only runs compiled code does not load it.
"""

from __future__ import annotations

import difflib
import linecache
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from xtir.dialects.support.settings import Setting

if TYPE_CHECKING:
    from xdsl.dialects.builtin import FileLineColLoc, LocationAttr
    from xdsl.ir import Operation

_SOURCES: dict[str, list[str]] = {}
_WIDEST_QUOTE = 200
_MOST_LINES = 1_000_000


def remember_source(filename: str, text: str) -> None:
    """Keep the text that locations in `filename` refer to, for input that is not a file on disk."""
    if text.count("\n") > _MOST_LINES:
        raise XtirError(f"{filename} has more than {_MOST_LINES:,} lines")
    _SOURCES[filename] = text.split("\n")


def location(filename: str, line: int, column: int) -> FileLineColLoc:
    """A source position; lines and columns count from 1."""
    from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr

    return FileLineColLoc(StringAttr(filename), IntAttr(line), IntAttr(column))


def location_of(place: Operation | LocationAttr | None) -> FileLineColLoc | None:
    """The position that `place` is or has, or else that of the nearest enclosing op that has one."""
    import xdsl.dialects.builtin as builtin
    import xdsl.ir as ir

    while isinstance(place, ir.Operation):
        if isinstance(place.location, builtin.FileLineColLoc):
            return place.location
        place = place.parent_op()
    return place if isinstance(place, builtin.FileLineColLoc) else None


def source_line(at: FileLineColLoc) -> str:
    name = at.filename.data
    line = at.line.data
    if name in _SOURCES:
        return "".join(_SOURCES[name][line - 1 : line]).rstrip()
    return linecache.getline(name, line).rstrip()


def quote(place: Operation | FileLineColLoc | None) -> str:
    """`file:line   text` for an op or a position, or nothing if there is no position."""
    at = location_of(place)
    if at is None:
        return ""
    return f"{at.filename.data}:{at.line.data}   {source_line(at).strip()[:_WIDEST_QUOTE]}".rstrip()


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about the unknown `name`."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


class _Diagnostic(Exception):
    """Stands in for xDSL's `DiagnosticException` until there is IR."""


class XtirError(_Diagnostic):
    """Bad input. The message starts with its position, where one is known."""

    def __init__(self, message: str, at: Operation | LocationAttr | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location: FileLineColLoc | None = None if at is None else location_of(at)

    def __str__(self) -> str:
        at = self.location
        if at is None:
            return self.message
        if not at.line.data:  # a place in something other than text, such as a node of a model
            return f"{at.filename.data}: {self.message}"
        text = f"{at.filename.data}:{at.line.data}:{at.column.data}: {self.message}"
        line = source_line(at).replace("\t", " ")
        if not line:
            return text
        column = max(at.column.data - 1, 0)
        first = max(0, column - _WIDEST_QUOTE // 2)
        return f"{text}\n  {line[first : first + _WIDEST_QUOTE]}\n  {' ' * (column - first)}^"


def report_as_diagnostics() -> None:
    """From now on an `XtirError` is a `DiagnosticException`, which xDSL's tools report with no traceback."""
    from xdsl.utils.exceptions import DiagnosticException

    XtirError.__bases__ = (DiagnosticException,)


class ScriptError(XtirError):
    """A TVMScript program or a use of the IR builder is malformed."""


class ArgumentError(XtirError, TypeError, ValueError):
    """The arguments of a call do not fit the function's signature."""


class ExecutionError(XtirError, RuntimeError):
    """A running function failed an assertion or ran out of memory."""


class BoundsError(ExecutionError, IndexError):
    """A running function computed an index outside its buffer."""


class RaceError(ExecutionError):
    """On the GPU executor, two threads used one element, one wrote it, and nothing ordered them."""


class XtirWarning(UserWarning):
    """The program compiles and is right, but not in the way that it asked for."""


WARNING_LOGS: Setting[list[str]] = Setting()
"""Each list that is entered gets the text of every warning, whatever Python's filters do with it."""


REMARK_LOGS: Setting[list[str]] = Setting()
"""Each list that is entered gets the text of every remark."""


def remark(message: str) -> None:
    """Note that much work is left to scalar or serial code, and why."""
    for log in REMARK_LOGS.all():
        log.append(message)


def warn(message: str, at: Operation | FileLineColLoc | None = None) -> None:
    text = str(XtirError(message, at))
    for log in WARNING_LOGS.all():
        log.append(text)
    warnings.warn(text, XtirWarning, stacklevel=2)
