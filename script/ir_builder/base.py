"""The builder and its stack of frames."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC, FileLineColLoc

from xtir.dialects.support.errors import ScriptError, XtirError, location

FrameT = TypeVar("FrameT", bound="IRBuilderFrame")
T = TypeVar("T")


class _Active(threading.local):
    def __init__(self) -> None:
        self.builders: list[IRBuilder] = []


_active = _Active()


def active_builders() -> Sequence[IRBuilder]:
    """This thread's builders, outermost first."""
    return _active.builders


def listed(value: Any) -> list[Any]:
    """The items of a list or a tuple, or else the value alone."""
    if isinstance(value, list | tuple):
        return list(value)
    return [value]


class Extent(int):
    """A constant extent. TVM's programs read its `value`."""

    @property
    def value(self) -> int:
        return int(self)


class Span(NamedTuple):
    """A stretch of source text. Lines and columns count from 1."""

    source_name: str
    line: int
    end_line: int
    column: int
    end_column: int


class IRBuilder:
    """Collects what is built inside `with IRBuilder() as builder:`; `builder.get()` then returns it."""

    def __init__(self) -> None:
        self.frames: list[IRBuilderFrame] = []
        self.location: Any = UNKNOWN_LOC
        """The source position that new ops get."""
        self.result: Any = None

    def __enter__(self) -> Self:
        _active.builders.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.builders.pop()
        self.frames.clear()

    @staticmethod
    def is_in_scope() -> bool:
        return bool(_active.builders)

    @staticmethod
    def current() -> IRBuilder:
        if not _active.builders:
            raise ScriptError(
                "this can only be used in a @T.prim_func or an @R.function, or inside `with IRBuilder():`"
            )
        return _active.builders[-1]

    def get(self) -> Any:
        """The function or module that was built."""
        if self.result is None:
            raise ScriptError("the builder has not finished a function or a module")
        return self.result

    @contextmanager
    def with_source_span(self, span: Span | FileLineColLoc | None) -> Iterator[None]:
        """Ops built inside get this position, and so do errors. The innermost span counts."""
        outer = self.location
        if isinstance(span, FileLineColLoc):
            self.location = span
        elif span is not None:
            self.location = location(str(span.source_name), span.line, span.column)
        try:
            yield
        except XtirError as error:
            if error.location is None and isinstance(self.location, FileLineColLoc):
                error.location = self.location
            raise
        finally:
            self.location = outer

    @staticmethod
    def name(name: str, value: T) -> T:
        """Name a variable or a buffer, and return it."""
        if (rename := getattr(value, "rename", None)) is not None:
            rename(name)
        return value

    @staticmethod
    def name_many(names: Sequence[str], values: Sequence[T]) -> list[T]:
        if len(names) != len(values):
            raise ScriptError(f"{len(names)} names are given for {len(values)} values")
        return [IRBuilder.name(name, value) for name, value in zip(names, values)]

    def find(self, kind: type[FrameT]) -> FrameT | None:
        """The innermost open frame of a kind."""
        for frame in reversed(self.frames):
            if isinstance(frame, kind):
                return frame
        return None


class IRBuilderFrame:
    """One level of nesting, open for the length of a `with` statement."""

    def __init__(self) -> None:
        self._callbacks: list[Callable[[], None]] = []

    def add_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback` when the frame closes; the latest one runs first."""
        self._callbacks.append(callback)

    def open(self, builder: IRBuilder) -> Any:
        """Start the frame, which is not on the stack yet. The result is the target of `as`."""
        return self

    def close(self, builder: IRBuilder) -> None:
        """Finish the frame, which has left the stack."""

    def __enter__(self) -> Any:
        builder = IRBuilder.current()
        target = self.open(builder)
        builder.frames.append(self)
        return target

    def __exit__(self, error: object, *_: object) -> None:
        builder = IRBuilder.current()
        try:
            while error is None and self._callbacks:
                self._callbacks.pop()()
        finally:
            del builder.frames[builder.frames.index(self) :]
        if error is None:
            self.close(builder)


class CallerFrame(IRBuilderFrame, ABC):
    """The frame of a function that may call the other functions of its module."""

    @abstractmethod
    def call(self, callee: object, arguments: Sequence[object]) -> Any:
        """Emit a call, and return its result."""


def emit_call(callee: object, arguments: Sequence[object]) -> Any:
    """Call a function from the one that is being built."""
    if IRBuilder.is_in_scope():
        frame = IRBuilder.current().find(CallerFrame)
        if frame is not None:
            return frame.call(callee, arguments)
    raise ScriptError("this can only be used in a Relax function, such as inside `with R.function():`")
