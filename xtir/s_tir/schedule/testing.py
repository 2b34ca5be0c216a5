"""Assertions for tests of schedules."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from xtir.dialects.core.parsing import parse_mlir
from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.trace import Trace
from xtir.script.equality import assert_structural_equal

__all__ = ["assert_structural_equal_ignore_global_symbol", "verify_trace_roundtrip"]


def assert_structural_equal_ignore_global_symbol(
    func1: PrimFunc, func2: PrimFunc, *args: Any, **kwargs: Any
) -> None:
    assert_structural_equal(
        func1.without_attr("global_symbol"), func2.without_attr("global_symbol"), *args, **kwargs
    )


def _replay(trace: Trace, text_format: str, sch: Schedule) -> None:
    if text_format == "json":
        Trace.apply_json_to_schedule(json.loads(json.dumps(trace.as_json())), sch)
    elif text_format == "mlir":
        Trace.from_module(parse_mlir(trace.as_script())).apply_to_schedule(sch)
    elif text_format == "python":
        exec("\n".join(trace.as_python()), {"sch": sch, "IndexMap": IndexMap})
    else:
        raise XtirError(f'text_format is "python", "json" or "mlir", not {text_format!r}')


def verify_trace_roundtrip(
    sch: Schedule,
    mod: PrimFunc | IRModule,
    *,
    debug_mask: str | int = "all",
    text_format: str | Sequence[str] = ("python", "json"),
) -> Schedule:
    """Assert that the trace of `sch`, written in each format, makes the same of `mod` again."""
    replayed = sch
    for name in [text_format] if isinstance(text_format, str) else text_format:
        replayed = Schedule(mod, debug_mask=debug_mask)
        _replay(sch.trace, name, replayed)
        assert_structural_equal(replayed.mod, sch.mod)
        if replayed.trace.as_python() != sch.trace.as_python():
            raise AssertionError(
                f"the replay from {name} has another trace:\n{replayed.trace}\nand not\n{sch.trace}"
            )
    return replayed
