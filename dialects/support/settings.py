"""What `with` statements put in force: the target, the context of passes, tuning databases and so on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_STACKS: ContextVar[Mapping[object, tuple[Any, ...]]] = ContextVar("xtir", default=MappingProxyType({}))


class Setting(Generic[T]):
    """A stack of values, of which each thread and each asyncio task has its own."""

    def all(self) -> tuple[T, ...]:
        """The values that are in force, the outermost first."""
        return _STACKS.get().get(self, ())

    def innermost(self) -> T | None:
        values = self.all()
        return values[-1] if values else None

    def enter(self, value: T) -> None:
        _STACKS.set({**_STACKS.get(), self: (*self.all(), value)})

    def leave(self) -> None:
        _STACKS.set({**_STACKS.get(), self: self.all()[:-1]})

    @contextmanager
    def entered(self, value: T) -> Iterator[T]:
        self.enter(value)
        try:
            yield value
        finally:
            self.leave()
