"""The builder and its stack of frames."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC

from xtir.dialects.errors import ScriptError

FrameT = TypeVar("FrameT", bound="IRBuilderFrame")
T = TypeVar("T")


class _Active(threading.local):
    def __init__(self) -> None:
        self.builders: list[IRBuilder] = []


_active = _Active()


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
            raise ScriptError("this can only be used in a @T.prim_func, or inside `with IRBuilder():`")
        return _active.builders[-1]

    def get(self) -> Any:
        """The function or module that was built."""
        if self.result is None:
            raise ScriptError("the builder has not finished a function or a module")
        return self.result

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
        return next((frame for frame in reversed(self.frames) if isinstance(frame, kind)), None)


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
