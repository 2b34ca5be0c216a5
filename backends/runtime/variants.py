"""Calls the variant of a function that fits the arguments, and has one compiled if none does."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from xtir.dialects.signature import Signature
from xtir.dialects.signature.variants import FIX_SHAPES, FIX_VALUES, Arguments, Inputs, Variant
from xtir.dialects.support.errors import ArgumentError, ExecutionError, XtirError

_MOST_KEPT = 64
_NOT_STORED = (
    "this artifact has no variant for such a call; make one on the compiled model before export_library, "
    "which stores the variants that have been used"
)
Function = Callable[..., Any]
Compiler = Callable[[Arguments, Variant | None, bool], tuple[Variant, Function] | None]
"""From a call, the variant that failed on it, and whether that asked for fixed shapes, to another variant."""


class VariedFunction:
    """`kept` has the variants so far. Later ones are more specific, and go first."""

    def __init__(self, usual: Any, inputs: Inputs, kept: Sequence[tuple[Variant, Function]] = ()) -> None:
        self._usual = usual
        self.inputs = inputs
        self.kept = list(kept)
        self.compiler: Compiler | None = None
        self._compiling = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return VariedFunction, (self._usual, self.inputs, self.kept)

    @property
    def signature(self) -> Signature:
        return self._usual.signature

    def __call__(self, /, *arguments: object, **named: object) -> Any:
        given = self.inputs.named(arguments, named) if self.kept else None
        variant, function = (None, None) if given is None else self._fitting(given)
        while True:
            try:
                return self._usual(*arguments, **named) if function is None else function(**given or {})
            except (ArgumentError, ExecutionError) as error:
                given = self.inputs.named(arguments, named)
                if given is None:
                    raise
                variant, function = self._other(given, variant, error)

    def _fitting(self, given: Arguments) -> tuple[Variant | None, Function | None]:
        return next((pair for pair in reversed(self.kept) if pair[0].fits(given)), (None, None))

    def _other(self, given: Arguments, failed: Variant | None, error: XtirError) -> tuple[Variant, Function]:
        asks_for_shapes = FIX_SHAPES in error.message
        is_asked_for = asks_for_shapes or FIX_VALUES in error.message
        if not is_asked_for and (failed is not None or not isinstance(error, ArgumentError)):
            raise error
        if self.compiler is None:
            if is_asked_for or not given.keys().isdisjoint(self.inputs.optional):
                raise type(error)(f"{error.message}\n  {_NOT_STORED}", error.location) from None
            raise error
        with self._compiling:
            variant, function = self._fitting(given)
            if variant is not None and function is not None and variant is not failed:
                return variant, function  # another thread has made it
            made = self.compiler(given, failed, asks_for_shapes)
            if made is None:
                raise error
            self.kept = [*self.kept[1 - _MOST_KEPT :], made]
        return made
