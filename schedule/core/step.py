"""One step of a schedule: a `sched` op, applied by its rewrite pattern to one function."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeVar

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xtir.dialects import stir
from xtir.dialects.core import edits
from xtir.dialects.kernels.rewriting import OpT, find
from xtir.dialects.sched import SchedOp
from xtir.dialects.sched.arguments import leaves, map_leaves
from xtir.dialects.sched.signatures import DECLARED
from xtir.dialects.support import plugins
from xtir.schedule.core.errors import ScheduleError

FunctionT = TypeVar("FunctionT", bound=Callable[..., object])


class Mark(Enum):
    """What `sample_compute_location` gives in place of a loop."""

    INLINE = "inline"
    ROOT = "root"

    def __repr__(self) -> str:
        return self.value


Referent = Operation | int | Mark
"""What a handle stands for."""


@dataclass
class Step:
    """What a primitive works on. It may leave `function` in any state when it raises a `ScheduleError`."""

    op: SchedOp
    function: FuncOp
    targets: Mapping[SSAValue, Referent]
    """For each handle of the op."""
    checked: bool
    """False if the user has switched off the proofs that results are kept."""
    random: random.Random
    results: list[Referent] | None = None
    """None until the step is done."""
    decision: int | list[int] | None = None
    """What a sampling primitive drew. The trace records it."""
    successors: dict[Operation, Operation] = field(default_factory=dict)
    """The handles on each key go to its value."""
    guard: edits.Guard | None = None

    def claim(self, ops: Sequence[OpT]) -> list[OpT]:
        """Announce edits of `ops`, if they may be outside the loop nests that the handles point into.

        Their nests may be replaced by copies, so this returns the ops to edit. An edit that was not announced
        is as right, but costs a copy of the whole function.
        """
        return list(ops)

    def blocks_named(self, label: str) -> list[stir.BlockOp]:
        """In no particular order."""
        return [block for block in find(self.function, stir.BlockOp) if block.label == label]


@dataclass(frozen=True)
class Primitive:
    """What `@primitive` registers."""

    rewrite: Callable[..., Any]
    moves: bool
    """It may give a parallel or vectorized loop new dependences."""
    lists_loops: bool
    """When it is refused, the message lists the other values of `loop` that would be accepted."""
    only_marks: bool
    """It changes nothing but the kind or the annotations of the op that it is given."""
    reports_edits: bool
    """It makes no edit behind the rewriter's back, so it needs no copy of what it leaves alone."""


PRIMITIVES: dict[type[SchedOp], Primitive] = {}
_TAKE_ROOT = ("payload", "block_or_loop", "scope_block")


@dataclass
class StepPattern(RewritePattern):
    """Matches the `sched` op of a step, once, and rewrites the function that its handles point into."""

    step: Step

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        step = self.step
        if op is not step.op or step.results is not None:
            return
        arguments = map_leaves(step.op.arguments, self._resolved)
        _refuse_marks_and_root(step.op, arguments)
        with edits.Reporting(rewriter, step.function, step.guard):
            results = PRIMITIVES[type(step.op)].rewrite(step, **arguments)
        if step.op.MANY:
            step.results = list(results)
        elif step.op.RESULT is None:
            step.results = []
        else:
            step.results = [results]

    def _resolved(self, value: object) -> object:
        return self.step.targets[value] if isinstance(value, SSAValue) else value


def primitive(
    kind: type[SchedOp] | Callable[..., object],
    *,
    moves: bool = False,
    lists_loops: bool = False,
    only_marks: bool = False,
) -> Callable[[FunctionT], FunctionT]:
    """Make a function the pattern of an op. It gets a `Step`, then the arguments, with handles resolved.

    `kind` is the op, or its declaration among `sched.Primitives`, which gets the function's docstring.
    """

    def register(rewrite: FunctionT) -> FunctionT:
        if isinstance(kind, type):
            PRIMITIVES[kind] = Primitive(rewrite, moves, lists_loops, only_marks, reports_edits=False)
            return rewrite
        op = DECLARED[kind]
        assert list(inspect.signature(rewrite).parameters) == ["step", *op.PARAMETERS], op.name
        PRIMITIVES[op] = Primitive(rewrite, moves, lists_loops, only_marks, reports_edits=True)
        kind.__doc__ = rewrite.__doc__
        return rewrite

    return register


def known_primitives() -> dict[str, type[SchedOp]]:
    """The ops that have a pattern, those of plugins included."""
    plugins.load()
    return {kind.primitive(): kind for kind in PRIMITIVES}


def _refuse_marks_and_root(op: SchedOp, arguments: Mapping[str, object]) -> None:
    for key, value in arguments.items():
        for leaf in leaves(value):
            if type(leaf) is Mark and op.primitive() != "compute_at":
                raise ScheduleError("got a sampled location that is no loop", remedy="Pass it to compute_at.")
            if type(leaf) is FuncOp and not op.PURE and key not in _TAKE_ROOT:
                raise ScheduleError("cannot take the root block", remedy="Pass one of the blocks inside it.")
