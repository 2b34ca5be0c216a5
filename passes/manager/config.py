"""The keys of a `PassContext`'s config."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from xtir.dialects.support.errors import XtirError, did_you_mean


@dataclass(frozen=True, eq=False)
class PassConfig(Mapping[str, Any]):
    """The options of one pass. A dict of some of them may stand for it."""

    def __post_init__(self) -> None:
        for option in fields(self):
            checked = _checked_value(
                self[option.name], option.default, f"{type(self).__name__}.{option.name}"
            )
            object.__setattr__(self, option.name, checked)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


@dataclass(frozen=True, eq=False)
class HoistIfThenElseConfig(PassConfig):
    support_block_scope_hoisting: bool = False


@dataclass(frozen=True, eq=False)
class HoistExpressionConfig(PassConfig):
    hoisted_conditionals: int = 7
    hoisted_let_bindings: int = 7


@dataclass(frozen=True, eq=False)
class InjectDoubleBufferConfig(PassConfig):
    split_loop: int = 1


@dataclass(frozen=True, eq=False)
class LoopPartitionConfig(PassConfig):
    partition_const_loop: bool = True
    no_unroll_loop_with_extent_one: bool = True
    unroll_loop_with_partition_hint_no_interval: bool = False


_KINDS = {bool: "true or false", int: "a whole number", list: "a list"}


def _checked_options(given: Mapping[str, Any], defaults: PassConfig, key: str) -> PassConfig:
    for name in given:
        if name not in defaults:
            hint = did_you_mean(str(name), defaults) or f"; it has {', '.join(defaults)}"
            raise XtirError(f"the config {key} has no option {name!r}{hint}")
    return replace(
        defaults, **{name: _checked_value(given[name], defaults[name], f"{key}.{name}") for name in given}
    )


def _checked_value(value: object, default: object, key: str) -> object:
    if isinstance(default, PassConfig) and isinstance(value, Mapping):
        return _checked_options(value, default, key)
    if isinstance(default, list) and isinstance(value, list | tuple):
        return list(value)
    if isinstance(default, int) and isinstance(value, int) and value >= 0:
        return type(default)(value)
    raise XtirError(f"the config {key} takes {_KINDS.get(type(default), 'a dict')}, not {value!r}")


CONFIG: dict[str, tuple[Any, str]] = {
    "strict_math": (False, "Leave out the graph passes and the instructions that change rounding."),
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
    "tirx.add_lower_pass": ([], "Pairs `(place, pass)` to add to `lower-s-tir`."),
    "relax.add_lower_pass": ([], "Pairs `(place, pass)` to add to `lower-relax`."),
    "s_tir.lwp_max_depth": (0, "How many levels below the outermost loops are profiled."),
    "s_tir.lwp_min_height": (0, "How many levels of loops a profiled loop has inside it, at least."),
    "s_tir.lwp_disable_func_prof": (False, "Profile loops only, and not whole functions."),
    "s_tir.instr_siblings": (False, "Also profile each deeper loop that has other loops beside it."),
    "s_tir.HoistIfThenElse": (HoistIfThenElseConfig(), "Options of that pass."),
    "s_tir.HoistExpression": (HoistExpressionConfig(), "Options of that pass."),
    "s_tir.InjectDoubleBuffer": (InjectDoubleBufferConfig(), "Options of that pass."),
    "s_tir.LoopPartition": (LoopPartitionConfig(), "Options of that pass."),
}
"""The default and the meaning of each key of a `PassContext`'s config."""

HINTS = (
    "relax.FuseOps.max_depth", "relax.backend.use_cuda_graph", "s_tir.reset_start_id", "tirx.RemoveNoOp",
    "tirx.StmtSimplify", "tirx.UnrollLoop", "tirx.debug_keep_trivial_loop", "tirx.disable_assert",
    "tirx.disable_cse_tir", "tirx.enable_buffer_level_predication", "tirx.enable_debug",
    "tirx.enable_fast_math", "tirx.is_entry_func", "tirx.merge_static_smem", "tirx.noalias",
)  # fmt: skip
"""Keys of TVM's that a program is right without. They are kept for a user's passes, and xtir's read none."""


def checked_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """`config` with each value in the type of its default, and with the options that it leaves out."""
    checked: dict[str, Any] = {}
    for key, value in config.items():
        if key in HINTS:
            checked[key] = value
        elif key in CONFIG:
            checked[key] = _checked_value(value, CONFIG[key][0], key)
        else:
            raise XtirError(f"unknown config key {key!r}{did_you_mean(str(key), [*CONFIG, *HINTS])}")
    return checked
