"""One step of a schedule: a `sched` op, applied by its rewrite pattern to a copy of one function."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeVar

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xtir.dialects import edits, plugins, stir, tirx
from xtir.dialects.rewriting import ancestors
from xtir.dialects.sched import SchedOp
from xtir.dialects.sched.arguments import map_leaves
from xtir.schedule.errors import ScheduleError

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class Mark(Enum):
    """What `sample_compute_location` gives in place of a loop."""

    INLINE = "inline"
    ROOT = "root"

    def __repr__(self) -> str:
        return self.value


@dataclass
class Step:
    """What a primitive works on. It may leave `function` in any state when it raises a `ScheduleError`."""

    function: FuncOp
    lookup: Callable[[SSAValue], Any]
    """The op in `function`, or the integer, that a handle stands for."""
    checked: bool
    """False if the user has switched off the proofs that results are kept."""
    random: random.Random
    results: list[Any] = field(default_factory=list)
    decision: Any = None
    """What a sampling primitive drew. The trace records it."""
    successors: dict[Operation, Operation] = field(default_factory=dict)
    """The handles on each key go to its value."""


@dataclass
class Primitive(RewritePattern):
    """Matches one op of the `sched` dialect, and rewrites the function that its handles point into."""

    kind: type[SchedOp]
    rewrite: Callable[..., Any]
    moves: bool
    """It may give a parallel or vectorized loop new dependences."""
    lists_loops: bool
    """When it is refused, the message lists the other values of `loop` that would be accepted."""
    step: Step | None = None

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, self.kind) and (step := self.step) is not None:
            arguments = map_leaves(op.arguments, lambda v: step.lookup(v) if isinstance(v, SSAValue) else v)
            _refuse_root(op, arguments)
            with edits.Reporting(rewriter, step.function):
                results = self.rewrite(step, **arguments)
            step.results = results if op.MANY else [] if op.RESULT is None else [results]


PRIMITIVES: dict[type[SchedOp], Primitive] = {}
_TAKE_ROOT = ("payload", "block_or_loop", "scope_block")


def primitive(
    kind: type[SchedOp], *, moves: bool = False, lists_loops: bool = False
) -> Callable[[FunctionT], FunctionT]:
    """Make a function the pattern of an op. It gets a `Step`, then the arguments, with handles resolved."""

    def register(rewrite: FunctionT) -> FunctionT:
        PRIMITIVES[kind] = Primitive(kind, rewrite, moves, lists_loops)
        return rewrite

    return register


def known_primitives() -> dict[str, type[SchedOp]]:
    """The ops that have a pattern, those of plugins included."""
    plugins.load()
    return {kind.primitive(): kind for kind in PRIMITIVES}


def _refuse_root(op: SchedOp, arguments: dict[str, Any]) -> None:
    leaves: list[Any] = []
    map_leaves(arguments, leaves.append)
    if op.primitive() != "compute_at" and any(isinstance(leaf, Mark) for leaf in leaves):
        raise ScheduleError("got a sampled location that is no loop", remedy="Pass it to compute_at.")
    for key, value in arguments.items() if not op.PURE else ():
        if key not in _TAKE_ROOT and any(
            isinstance(v, FuncOp) for v in (value if isinstance(value, list) else [value])
        ):
            raise ScheduleError("cannot take the root block", remedy="Pass one of the blocks inside it.")


def scope_of(op: Operation) -> stir.BlockOp | FuncOp:
    """The block around `op`, or else the function."""
    return next(parent for parent in ancestors(op) if isinstance(parent, stir.BlockOp | FuncOp))


def loops_around(op: Operation) -> list[tirx.ForOp]:
    """The loops between `op` and its scope, outermost first."""
    scope = scope_of(op)
    return [loop for loop in ancestors(op) if isinstance(loop, tirx.ForOp) and scope.is_ancestor(loop)][::-1]
