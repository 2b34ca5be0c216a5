"""Pipelines the loops that are annotated with stages."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeGuard

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.stir.lower_opaque_block import dissolve
from xtir.passes.support.intrinsics import lower_intrinsics
from xtir.passes.support.pipelining import (
    MOST_STAGES,
    SoftwarePipeline,
    StagedStatement,
    refuse,
    statements_in,
    units_of,
)

_STAGE, _ORDER, _ASYNC = (f"software_pipeline_{name}" for name in ("stage", "order", "async_stages"))


def _numbers(loop: tirx.ForOp, key: str, default: Iterable[int]) -> list[int]:
    if key not in loop.attributes:
        return list(default)
    found = from_attribute(loop.attributes[key])
    if not isinstance(found, list) or not all(isinstance(number, int) and number >= 0 for number in found):
        raise XtirError(f"{key} must be a list of numbers from 0", loop)
    return found


def _groups_statements(op: Operation, is_alone: bool) -> TypeGuard[stir.BlockOp]:
    """Whether it is a plain block that is all of a loop's body, or that has several statements."""
    if not isinstance(op, stir.BlockOp) or op.kinds or op.predicate or op.init is not None:
        return False
    return is_alone or len(statements_in(op.body)) > 1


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

    def _whole(self, loop: tirx.ForOp) -> list[StagedStatement]:
        """The statements, with the three loops of an inner pipeline as one."""
        whole: list[StagedStatement] = []
        for unit in units_of(loop):
            if unit.ops[0] not in self.continuations:
                whole.append(StagedStatement(list(unit.ops)))
            else:
                whole[-1].ops += unit.ops
        return whole

    def _open_blocks(self, loop: tirx.ForOp, count: int) -> None:
        """Dissolve the blocks that only group statements, if the loop then has `count` of those."""
        opened: list[stir.BlockOp] = []
        statements = statements_in(loop.body)
        while True:
            continued = sum(op in self.continuations for op in statements)
            if count in (len(statements), len(statements) - continued):
                break
            groups = [op for op in statements if _groups_statements(op, is_alone=len(statements) == 1)]
            if not groups:
                return
            opened += groups
            inside: dict[Operation, list[Operation]] = {block: statements_in(block.body) for block in groups}
            statements = [inner for op in statements for inner in inside.get(op, [op])]
        for block in opened:
            dissolve(block)

    def _staged(self, loop: tirx.ForOp) -> list[StagedStatement]:
        stages = _numbers(loop, _STAGE, ())
        self._open_blocks(loop, len(stages))
        whole = self._whole(loop)
        units = whole if len(stages) == len(whole) else units_of(loop)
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
    one statement or as three. A block that is the whole body counts as its statements, and so do blocks of
    several statements, if the stages are that many. The statements of `software_pipeline_async_stages` are
    marked for `lower-async-dma` and `inject-ptx-async-copy`; if they fill shared memory, each step waits for
    the copies that it needs and commits its own.

    Stages that could change a result are an error; without `strict` they are a warning, and the loop stays.
    Runs after `convert-blocks-to-opaque`.
    """

    name = "inject-software-pipeline"
    strict: bool = True

    def run(self, function: FuncOp) -> None:
        if any(_STAGE in loop.attributes for loop in find(function, tirx.ForOp)):
            lower_intrinsics(function)
        apply_patterns(function, _Inject(self.strict), inner_first=True)
