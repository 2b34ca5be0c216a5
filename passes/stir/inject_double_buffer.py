"""Fills a temporary for the next iteration while this one uses it."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.kernels.rewriting import ancestors, walk
from xtir.dialects.support.errors import XtirError
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import is_temporary, users_of
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.support.pipelining import MOST_STAGES, SoftwarePipeline, refuse, units_of

_SCOPE = "double_buffer_scope"


def _home(producer: Operation) -> tirx.ForOp:
    """The innermost loop around `producer` and every use of the temporaries that it fills."""
    filled = {root_buffer(op.operands[0]) for op in walk(producer) if tirx.is_write(op)}
    users = [user for buffer in filled for user in users_of(buffer)]
    if filled and all(map(is_temporary, filled)):
        for loop in ancestors(producer):
            if isinstance(loop, tirx.ForOp) and loop.extent != 1 and all(map(loop.is_ancestor, users)):
                return loop
    raise XtirError("it must fill a temporary that is used in one loop around it", producer)


@dataclass
class _Inject(OpPattern[Operation]):
    root = tirx.ForOp, stir.BlockOp
    split_loop: int
    strict: bool
    changed: bool = False

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if self.changed or _SCOPE not in op.attributes:
            return
        self.changed = True
        marked = [op]
        try:
            loop = _home(op)
            marked = [
                other for other in walk(loop.body) if _SCOPE in other.attributes and _home(other) is loop
            ]
            units = units_of(loop)
            for unit in units:
                fills = any(own.is_ancestor(other) for own in unit.ops for other in marked)
                if not fills:
                    unit.stage = 1
            if not any(unit.stage for unit in units):
                raise XtirError(f"no other statement of the loop {loop.label} uses what it fills", op)
            pipeline = SoftwarePipeline(loop, units)
        except XtirError as error:
            refuse(error, "this cannot be double buffered", self.strict)
            pipeline = None
        for other in marked:
            edits.pop_attribute(other, _SCOPE)
        if pipeline is not None:
            pipeline.emit(max(self.split_loop, 1))


@dataclass(frozen=True)
class InjectDoubleBuffer(FunctionPass):
    """Runs each block or loop with the annotation `double_buffer_scope` one iteration ahead of its consumers.

    The temporary that it fills gets two versions. The steady part of the loop is unrolled `split-loop` times,
    which comes from the config if unset; at 2, each copy uses fixed versions.

    If that could change a result it is an error; without `strict` it is a warning, and the loop stays. Runs
    after `convert-blocks-to-opaque`.
    """

    name = "inject-double-buffer"
    split_loop: int | None = None
    strict: bool = True

    def run(self, function: FuncOp) -> None:
        copies = self.option("split_loop")
        if not 0 <= copies <= MOST_STAGES:
            raise XtirError(f"split_loop is from 0 to {MOST_STAGES}, not {copies}")
        pattern = _Inject(copies, self.strict, changed=True)
        while pattern.changed:  # a pipeline copies the marked statements of the loops around it
            pattern.changed = False
            apply_patterns(function, pattern, inner_first=True)
