"""Pipelines the loops that are annotated with stages."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.ir import from_attribute
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.support.pipelining import MOST_STAGES, SoftwarePipeline, StagedStatement, refuse, units_of

_STAGE, _ORDER, _ASYNC = (f"software_pipeline_{name}" for name in ("stage", "order", "async_stages"))


def _numbers(loop: tirx.ForOp, key: str, default: Iterable[int]) -> list[int]:
    if key not in loop.attributes:
        return list(default)
    found = from_attribute(loop.attributes[key])
    if not isinstance(found, list) or not all(isinstance(number, int) and number >= 0 for number in found):
        raise XtirError(f"{key} must be a list of numbers from 0", loop)
    return found


@dataclass
class _Inject(OpPattern[tirx.ForOp]):
    root = tirx.ForOp
    strict: bool
    continuations: set[Operation] = field(default_factory=set)
    """The bodies and the epilogues of the pipelines so far."""

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if _STAGE not in op.attributes and _ORDER not in op.attributes:
            return
        try:
            pipeline = SoftwarePipeline(op, self._staged(op))
        except XtirError as error:
            refuse(error, f"the loop {op.label} cannot be pipelined", self.strict)
            return
        _, body, epilogue = pipeline.emit()
        self.continuations.update([body, epilogue])

    def _staged(self, loop: tirx.ForOp) -> list[StagedStatement]:
        units = units_of(loop)
        whole: list[StagedStatement] = []  # with the three loops of an inner pipeline as one statement
        for unit in units:
            if unit.ops[0] not in self.continuations:
                whole.append(StagedStatement(list(unit.ops)))
            else:
                whole[-1].ops += unit.ops
        stages = _numbers(loop, _STAGE, ())
        if len(stages) == len(whole):
            units = whole
        order = _numbers(loop, _ORDER, range(len(stages)))
        if not units or len(stages) != len(units) or len(order) != len(units):
            raise XtirError(
                f"{_STAGE} and {_ORDER} need a number for each of its {len(whole)} statements", loop
            )
        if len(set(order)) < len(order) or max(stages) >= MOST_STAGES:
            raise XtirError(f"the orders must all differ, and the stages be below {MOST_STAGES}", loop)
        copies = _numbers(loop, _ASYNC, ())
        return [
            StagedStatement(unit.ops, stage, place, stage in copies)
            for unit, stage, place in zip(units, stages, order)
        ]


@dataclass(frozen=True)
class InjectSoftwarePipeline(FunctionPass):
    """Overlaps the iterations of each loop that has the annotation `software_pipeline_stage`.

    That lists a stage for each statement of the loop: statements of stage s run s iterations behind, in the
    order that `software_pipeline_order` gives. The loop becomes a prologue, a body and an epilogue, and a
    temporary that lives across stages gets as many versions as it needs. A pipeline inside another counts as
    one statement or as three. The statements of `software_pipeline_async_stages` are marked for
    `lower-async-dma` and `inject-ptx-async-copy`; if they fill shared memory, each step waits for the copies
    that it needs and commits its own.

    Stages that could change a result are an error; without `strict` they are a warning, and the loop stays.
    Runs after `convert-blocks-to-opaque`.
    """

    name = "inject-software-pipeline"
    strict: bool = True

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Inject(self.strict), inner_first=True)
