"""The errors that xtir raises for bad input, and how they show a source location."""

from __future__ import annotations

import difflib
import linecache
import warnings
from collections.abc import Iterable

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, LocationAttr, StringAttr
from xdsl.ir import Operation
from xdsl.utils.exceptions import DiagnosticException

from xtir.dialects.support.settings import Setting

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
    return FileLineColLoc(StringAttr(filename), IntAttr(line), IntAttr(column))


def location_of(op: Operation | None) -> FileLineColLoc | None:
    """The position of `op`, or of the nearest enclosing op that has one."""
    while op is not None:
        if isinstance(op.location, FileLineColLoc):
            return op.location
        op = op.parent_op()
    return None


def source_line(at: FileLineColLoc) -> str:
    name = at.filename.data
    line = at.line.data
    if name in _SOURCES:
        return "".join(_SOURCES[name][line - 1 : line]).rstrip()
    return linecache.getline(name, line).rstrip()


def quote(place: Operation | FileLineColLoc | None) -> str:
    """`file:line   text` for an op or a position, or nothing if there is no position."""
    at = location_of(place) if isinstance(place, Operation) else place
    if at is None:
        return ""
    return f"{at.filename.data}:{at.line.data}   {source_line(at).strip()[:_WIDEST_QUOTE]}".rstrip()


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about the unknown `name`."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


class XtirError(DiagnosticException):
    """Bad input. The message starts with its position, where one is known."""

    def __init__(self, message: str, at: Operation | LocationAttr | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location: FileLineColLoc | None = None
        if isinstance(at, Operation):
            self.location = location_of(at)
        elif isinstance(at, FileLineColLoc):
            self.location = at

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


def warn(message: str, at: Operation | FileLineColLoc | None = None) -> None:
    text = str(XtirError(message, at))
    for log in WARNING_LOGS.all():
        log.append(text)
    warnings.warn(text, XtirWarning, stacklevel=2)
