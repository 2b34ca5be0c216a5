"""The keys of a `PassContext`'s config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xtir.dialects.support.errors import XtirError, did_you_mean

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
    "tirx.add_lower_pass": ([], "Pairs `(place, pass)` to add to `lower-s-tir`."),
    "relax.add_lower_pass": ([], "Pairs `(place, pass)` to add to `lower-relax`."),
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


def _checked_options(given: Mapping[str, Any], defaults: dict[str, Any], key: str) -> dict[str, Any]:
    for name in given:
        if name not in defaults:
            hint = did_you_mean(str(name), defaults) or f"; it has {', '.join(defaults)}"
            raise XtirError(f"the config {key} has no option {name!r}{hint}")
    return {
        name: _checked_value(given.get(name, default), default, f"{key}.{name}")
        for name, default in defaults.items()
    }


def _checked_value(value: object, default: object, key: str) -> object:
    if isinstance(default, dict) and isinstance(value, Mapping):
        return _checked_options(value, default, key)
    if isinstance(default, list) and isinstance(value, list | tuple):
        return list(value)
    if isinstance(default, int) and isinstance(value, int) and value >= 0:
        return type(default)(value)
    raise XtirError(f"the config {key} takes {_KINDS[type(default)]}, not {value!r}")


def checked_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """`config` with each value in the type of its default, and with the options that it leaves out."""
    checked: dict[str, Any] = {}
    for key, value in config.items():
        if key not in CONFIG:
            raise XtirError(f"unknown config key {key!r}{did_you_mean(str(key), CONFIG)}")
        default, _ = CONFIG[key]
        checked[key] = _checked_value(value, default, key)
    return checked
