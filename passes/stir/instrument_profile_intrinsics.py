"""Puts timers around a function and its outer loops."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, find
from xtir.dialects.support.errors import location_of
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.context import PassContext
from xtir.passes.manager.patterns import OpPattern, apply_patterns

_LEAST_WORK = 1000
"""A timer takes about as long as a hundred ops, so it would distort a loop that runs fewer than this."""
_SHORT_LOOP = 16
"""What a loop of unknown length is taken for inside another, where its timer may run very often."""


def _work(op: Operation, unknown: float) -> float:
    inner = sum(_work(inner, unknown) for region in op.regions for inner in region.ops)
    if isinstance(op, tirx.ForOp) and not op.extent.terms:
        if op.extent.offset <= 0:
            return 1
        return 1 + inner * op.extent.offset
    if isinstance(op, tirx.ForOp | tirx.WhileOp):
        return (1 + inner) * unknown
    return 1 + inner


def _height(op: Operation) -> int:
    """How many levels of loops it has inside."""
    inside = (inner for region in op.regions for inner in region.ops)
    return max((_height(inner) + isinstance(inner, tirx.ForOp) for inner in inside), default=0)


def _description(loop: tirx.ForOp) -> str:
    text = f"loop {loop.label}"
    if loop.kind != "serial":
        text = f"{loop.kind} {text}"
    location = location_of(loop)
    if location is not None and location.line.data:
        text += f", line {location.line.data}"
    return text


def _time(first: Operation, last: Operation, label: str) -> None:
    Emitter.before(first).add(tirx.StartTimerOp.get(label))
    Emitter.after(last).add(tirx.StopTimerOp.get(label))


@dataclass
class _TimeLoop(OpPattern[tirx.ForOp]):
    root = tirx.ForOp
    max_depth: int
    min_height: int
    siblings: bool
    paths: dict[Operation, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def _is_wanted(self, op: tirx.ForOp, around: Sequence[tirx.ForOp]) -> bool:
        if _height(op) < self.min_height or any(loop.kind == "vectorized" for loop in around):
            return False
        if len(around) <= self.max_depth:
            return all(loop in self.paths for loop in around)
        assert op.parent is not None
        return self.siblings and sum(isinstance(other, tirx.ForOp) for other in op.parent.ops) > 1

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        around = [loop for loop in ancestors(op) if isinstance(loop, tirx.ForOp)]
        if op in self.paths or not self._is_wanted(op, around):
            return
        outer = ""
        unknown_length = math.inf
        if around:
            outer = next((f"{self.paths[loop]}." for loop in around if loop in self.paths), "")
            unknown_length = _SHORT_LOOP
        if _work(op, unknown_length) < _LEAST_WORK:
            return
        self.counts[outer] += 1
        self.paths[op] = f"{outer}{self.counts[outer]}"
        _time(op, op, f"{self.paths[op]} {_description(op)}")


@dataclass(frozen=True)
class InstrumentProfileIntrinsics(FunctionPass):
    """Times each function, and its loops down to `max-depth` levels below the outermost ones.

    That is the config `s_tir.lwp_max_depth` if unset. Short loops get no timer, and a function that has
    timers gets no more. `xtir run --profile` and `Executable.profile` show the times.
    """

    name = "instrument-profile-intrinsics"
    runs_with = "tirx.instrument_lwp"
    max_depth: int | None = None

    def run(self, function: FuncOp) -> None:
        if find(function, tirx.TimerOp):
            return
        option = PassContext.current().option
        depth = option("s_tir.lwp_max_depth") if self.max_depth is None else self.max_depth
        apply_patterns(
            function, _TimeLoop(depth, option("s_tir.lwp_min_height"), option("s_tir.instr_siblings"))
        )
        body = [op for op in function.body.ops if not isinstance(op, tirx.AssumeShapeOp | ReturnOp)]
        if body and not option("s_tir.lwp_disable_func_prof"):
            _time(body[0], body[-1], "total")
