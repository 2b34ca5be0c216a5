"""The options and the instruments that passes run under."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.settings import Setting
from xtir.passes.manager.config import CONFIG, checked_config
from xtir.passes.manager.module import IRModule


def plain_name(name: str) -> str:
    """What "s_tir.LoopPartition", "LoopPartition" and "loop-partition" have in common."""
    return name.rpartition(".")[2].replace("-", "").lower()


@dataclass(frozen=True)
class PassInfo:
    """`Sequential` leaves a pass out below its `opt_level`, and runs the `required` ones before it."""

    opt_level: int
    name: str
    required: Sequence[str] = ()


class PassInstrument:
    """Watches the passes of a `PassContext`. Override any of the methods."""

    def enter_pass_ctx(self) -> None:
        """Called as the `with` statement starts."""

    def exit_pass_ctx(self) -> None:
        """Called as it ends."""

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """If false, the pass is left out, unless the context requires it."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        """Called with the input of a pass."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        """Called with its result."""


_ENTERED: Setting[PassContext] = Setting()


def _instruments(given: Iterable[PassInstrument] | None) -> list[PassInstrument]:
    found = list(given or ())
    for instrument in found:
        if not isinstance(instrument, PassInstrument):
            raise XtirError(f"{instrument!r} is not an instrument; decorate its class with @pass_instrument")
    return found


class PassContext:
    """Options for the passes that this thread runs inside `with PassContext(...):`."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[PassInstrument] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(required_pass, str) or isinstance(disabled_pass, str):
            raise XtirError("required_pass and disabled_pass are lists of names")
        self.opt_level = opt_level
        self.required_pass = list(required_pass or ())
        self.disabled_pass = list(disabled_pass or ())
        self.instruments = _instruments(instruments)
        self.config = checked_config(config or {})

    @staticmethod
    def current() -> PassContext:
        return _ENTERED.innermost() or PassContext()

    @staticmethod
    def list_configs() -> dict[str, dict[str, Any]]:
        return {key: {"type": type(value).__name__, "default": value} for key, (value, _) in CONFIG.items()}

    def option(self, key: str) -> Any:
        return self.config.get(key, CONFIG[key][0])

    def override_instruments(self, instruments: Iterable[PassInstrument]) -> None:
        replacements = _instruments(instruments)
        self._leave(self.instruments)
        self.instruments = replacements
        self._start()

    def requires(self, info: PassInfo) -> bool:
        return plain_name(info.name) in map(plain_name, self.required_pass)

    def enables(self, info: PassInfo) -> bool:
        """Whether a sequence runs this pass."""
        if plain_name(info.name) in map(plain_name, self.disabled_pass):
            return False
        return info.opt_level <= self.opt_level or self.requires(info)

    def adjusted(
        self, config: Mapping[str, Any] | None = None, disabled_pass: Iterable[str] = ()
    ) -> AbstractContextManager[PassContext]:
        """For a `with` statement inside this context: the same, with more config or fewer passes."""
        inner = copy.copy(self)
        inner.config = self.config | checked_config(config or {})
        inner.disabled_pass = [*self.disabled_pass, *disabled_pass]
        return _ENTERED.entered(inner)

    def cache_key(self) -> str:
        """All that passes may read here. The passes that the config adds are in their pipeline's key."""
        config = {key: value for key, value in self.config.items() if not isinstance(value, list)}
        return repr((self.opt_level, self.required_pass, self.disabled_pass, sorted(config.items())))

    def _start(self) -> None:
        for number, instrument in enumerate(self.instruments):
            try:
                instrument.enter_pass_ctx()
            except BaseException:
                self._leave(self.instruments[:number])
                raise

    @staticmethod
    def _leave(instruments: Sequence[PassInstrument]) -> None:
        for instrument in instruments:
            instrument.exit_pass_ctx()

    def __enter__(self) -> Self:
        self._start()
        _ENTERED.enter(self)
        return self

    def __exit__(self, *_: object) -> None:
        _ENTERED.leave()
        self._leave(self.instruments)
