"""Applies one step to a draft of its function, and checks the result. A refusal leaves no trace."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from xtir.dialects import stir, tirx
from xtir.dialects.kernels.function import verify_op
from xtir.dialects.kernels.rewriting import OpT, find
from xtir.dialects.sched import SchedOp
from xtir.dialects.support.errors import XtirError
from xtir.schedule.core import invariants
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import scope_of
from xtir.schedule.core.step import PRIMITIVES, Referent, Step, StepPattern
from xtir.schedule.core.threads_by_hand import KernelsByHand
from xtir.schedule.core.versions import Draft, NeedsWholeFunction, Version, WholeDraft, WorkingFunction
from xtir.schedule.core.views import flags_of

Targets = Mapping[SSAValue, Referent]


@dataclass(frozen=True)
class Checks:
    enable_check: bool = True
    verify: bool = False
    """Run every op's verifier after each step."""
    check_results: bool = False


@dataclass
class _Query(Step):
    """A step that changes nothing."""

    working: WorkingFunction | None = None

    def blocks_named(self, label: str) -> list[stir.BlockOp]:
        assert self.working is not None
        return self.working.blocks_named(label)


@dataclass
class _Edit(Step):
    draft: Draft | WholeDraft | None = None
    by_hand: KernelsByHand = field(default_factory=KernelsByHand)

    def claim(self, ops: Sequence[OpT]) -> list[OpT]:
        if not isinstance(self.draft, Draft):
            return list(ops)
        self.remember(self.draft.claim(ops))
        return [cast(OpT, self.draft.copies.get(op, op)) for op in ops]

    def remember(self, roots: Iterable[Operation]) -> None:
        if self.checked:
            self.by_hand.remember(roots)


def _rewrite(step: Step) -> None:
    try:
        StepPattern(step).match_and_rewrite(step.op, PatternRewriter(InsertPoint.at_end(Block())))
    except ScheduleError:
        raise
    except XtirError as error:
        raise ScheduleError(f"fails: {error.message}") from None


def apply_query(
    op: SchedOp, version: Version | None, targets: Targets, checks: Checks, generator: random.Random
) -> Step:
    """For an op that is pure, or that has no handle into any function."""
    if version is None:
        step = Step(op, FuncOp("none", ((), ())), targets, checks.enable_check, generator)
    else:
        working = version.function
        step = _Query(op, working.op, targets, checks.enable_check, generator, working=working)
    _rewrite(step)
    return step


def apply_edit(
    op: SchedOp, version: Version, targets: Targets, checks: Checks, generator: random.Random
) -> tuple[Step, Draft | WholeDraft]:
    """The finished step, and the draft that the caller must commit or abandon."""
    if PRIMITIVES[type(op)].reports_edits and not version.function.shared:
        draft = Draft(version)
        try:
            return _attempt(op, version, draft, targets, checks, generator), draft
        except NeedsWholeFunction:
            draft.abandon()
        except BaseException:
            draft.abandon()
            raise
    whole = WholeDraft(version)
    return _attempt(op, version, whole, targets, checks, generator), whole


def apply_in_place(
    op: SchedOp,
    version: Version,
    statement: Operation,
    targets: Targets,
    checks: Checks,
    generator: random.Random,
) -> Step:
    """For a primitive that only marks an op of `statement`. The caller takes the mark back if this raises."""
    step = _Edit(op, version.function.op, targets, checks.enable_check, generator)
    step.remember([statement])
    _rewrite(step)
    if checks.enable_check:
        step.by_hand.check([statement], op.primitive())
    return step


def copied(targets: Targets, copies: Mapping[Operation, Operation]) -> dict[SSAValue, Referent]:
    return {
        handle: copies[target] if isinstance(target, Operation) else target
        for handle, target in targets.items()
    }


def _attempt(
    op: SchedOp,
    version: Version,
    draft: Draft | WholeDraft,
    targets: Targets,
    checks: Checks,
    generator: random.Random,
) -> Step:
    step = _Edit(op, draft.function, {}, checks.enable_check, generator, draft=draft)
    if isinstance(draft, Draft):
        step.guard = draft
        step.claim([target for target in targets.values() if isinstance(target, Operation)])
    else:
        step.remember([draft.function])
    step.targets = copied(targets, draft.copies)
    _rewrite(step)

    changed = draft.changed()
    if not PRIMITIVES[type(op)].only_marks:
        for root in changed:
            invariants.require_scoping(root)
    if checks.enable_check:
        step.by_hand.check(changed, op.primitive())
    if checks.verify:
        verify_op(draft.function)
        for block in find(draft.function, stir.BlockOp):
            flags_of(block)
    if checks.enable_check and PRIMITIVES[type(op)].moves:
        invariants.require_independent_iterations(changed, version, draft.copies)
    if checks.check_results:
        invariants.require_same_results(version.copy({}), draft.function)
    return step


def loops_that_would_work(op: SchedOp, version: Version, targets: Targets, checks: Checks) -> str:
    """A sentence that lists the other values of `loop` with which a refused step would be accepted."""
    copies: dict[Operation, Operation] = {}
    trial = Version.of(version.copy(copies), shared=False)
    targets = copied(targets, copies)
    handle = op.arguments["loop"]
    given = targets[handle]
    if not isinstance(given, tirx.ForOp):
        return ""
    scope = scope_of(given)
    labels: dict[str, list[str]] = {}
    for loop in find(scope, tirx.ForOp):
        is_related = "block" in op.PARAMETERS or loop.is_ancestor(given) or given.is_ancestor(loop)
        if not is_related or loop is given or loop.extent == 1 or scope_of(loop) is not scope:
            continue
        try:
            _, draft = apply_edit(op, trial, {**targets, handle: loop}, checks, random.Random(1))
        except ScheduleError:
            continue
        draft.abandon()
        innermost = [scope, *find(loop, stir.BlockOp)][-1]
        labels.setdefault(describe(innermost), []).append(loop.label)
    if not labels:
        return ""
    listing = "; ".join(f"{', '.join(names)} around {block}" for block, names in labels.items())
    return f"These loops would work: {listing}."
