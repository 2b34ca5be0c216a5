"""The options and the instruments that passes run under."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from xtir.dialects.errors import XtirError, did_you_mean

if TYPE_CHECKING:
    from xtir.script.module import IRModule

CONFIG: dict[str, tuple[Any, str]] = {
    "strict_math": (False, "Leave out the graph passes that change rounding."),
    "tirx.disable_vectorize": (False, "Run vectorized loops in order."),
    "tirx.disable_storage_rewrite": (False, "Leave out `storage-rewrite`."),
    "tirx.use_async_copy": (False, "Add `lower-async-dma` on a CPU. A GPU always has its copies."),
    "tirx.instrument_bound_checkers": (False, "Add `instrument-bound-checkers`."),
    "tirx.instrument_lwp": (False, "Add `instrument-profile-intrinsics`."),
    "tirx.s_tir.ldg32": (False, "Add `inject-ptx-ldg32` on a GPU."),
    "tirx.vtcm_capacity": (
        0,
        "The bytes of `global.vtcm` memory, if the target does not say; 0 is no limit.",
    ),
    "tirx.add_lower_pass": ([], "Pairs `(phase, pass)` to add to the default pipeline."),
    "s_tir.lwp_max_depth": (0, "How many levels below the outermost loops are profiled."),
    "s_tir.HoistIfThenElse": ({"support_block_scope_hoisting": False}, "Options of that pass."),
    "s_tir.HoistExpression": (
        {"hoisted_conditionals": 7, "hoisted_let_bindings": 7},
        "Options of that pass.",
    ),
    "s_tir.InjectDoubleBuffer": ({"split_loop": 1}, "Options of that pass."),
    "s_tir.LoopPartition": (
        {
            "partition_const_loop": True,
            "no_unroll_loop_with_extent_one": True,
            "unroll_loop_with_partition_hint_no_interval": False,
        },
        "Options of that pass.",
    ),
}
"""The default and the meaning of each key of a `PassContext`'s config."""

_KINDS = {bool: "true or false", int: "a whole number", list: "a list", dict: "a dict"}


def _checked(value: Any, default: Any, key: str) -> Any:
    if isinstance(default, dict) and isinstance(value, Mapping):
        for name in (name for name in value if name not in default):
            hint = did_you_mean(str(name), default) or f"; it has {', '.join(default)}"
            raise XtirError(f"the config {key} has no option {name!r}{hint}")
        return {name: _checked(value.get(name, own), own, f"{key}.{name}") for name, own in default.items()}
    if isinstance(default, list) and isinstance(value, list | tuple):
        return list(value)
    if isinstance(default, int) and isinstance(value, int) and value >= 0:
        return type(default)(value)
    raise XtirError(f"the config {key} takes {_KINDS[type(default)]}, not {value!r}")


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


class _Entered(threading.local):
    def __init__(self) -> None:
        self.stack: list[PassContext] = []


_entered = _Entered()


def _instruments(given: Iterable[PassInstrument] | None) -> list[PassInstrument]:
    found = list(given or ())
    for other in (other for other in found if not isinstance(other, PassInstrument)):
        raise XtirError(f"{other!r} is not an instrument; decorate its class with @pass_instrument")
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
        self.required_pass, self.disabled_pass = list(required_pass or ()), list(disabled_pass or ())
        self.instruments = _instruments(instruments)
        self.config: dict[str, Any] = {}
        for key, value in (config or {}).items():
            if key not in CONFIG:
                raise XtirError(f"unknown config key {key!r}{did_you_mean(str(key), CONFIG)}")
            self.config[key] = _checked(value, CONFIG[key][0], key)

    @staticmethod
    def current() -> PassContext:
        return _entered.stack[-1] if _entered.stack else PassContext()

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

    def run(self, info: PassInfo, transform: Callable[[IRModule], IRModule], mod: IRModule) -> IRModule:
        """`transform(mod)`, as the instruments want it."""
        if not self.requires(info) and not all([each.should_run(mod, info) for each in self.instruments]):  # noqa: C419
            return mod
        for instrument in self.instruments:
            instrument.run_before_pass(mod, info)
        mod = transform(mod)
        for instrument in self.instruments:
            instrument.run_after_pass(mod, info)
        return mod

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
        _entered.stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _entered.stack.pop()
        self._leave(self.instruments)
