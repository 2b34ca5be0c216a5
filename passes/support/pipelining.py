"""Overlaps the iterations of a loop: each statement runs a number of iterations behind the first."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.index import ONE, ZERO, Expr, Facts, const, maximum, simplify, simplify_conditions
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import (
    ancestors,
    canonicalize,
    erase,
    find,
    free_values,
    inline_view,
    instantiate,
    is_statement,
    move,
    replace_value,
)
from xtir.dialects.support.errors import XtirError, warn
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, Analysis, users_of
from xtir.passes.analysis.dependence import conflicting_pairs, may_carry, may_meet
from xtir.passes.analysis.loops import is_private
from xtir.passes.support.temporaries import can_have_versions, pass_layouts_on, use_version, with_versions

ASYNC = "async_scope"
"""A loop annotation: `lower-async-dma` may hand the copies in it to a copy routine."""
COMMITTED = "async_committed"
"""Beside `ASYNC`: the pipeline waits for the copies, so they may still be under way when the loop ends."""
MOST_STAGES = 64


@dataclass(eq=False)
class StagedStatement:
    """A statement of the loop, with the ops that prepare it. Iteration i of it runs in step `i + stage`."""

    ops: list[Operation]
    stage: int = 0
    order: int = 0
    is_async: bool = False

    @property
    def time(self) -> tuple[int, int]:
        return self.stage, self.order


def _ends_statement(op: Operation) -> bool:
    if isinstance(op, tirx.OpaqueOp):
        return all(result.first_use is None for result in op.results)
    return is_statement(op) and not isinstance(op, tirx.CheckIndexOp | tirx.OpaqueAccessOp)


def statements_in(body: Block) -> list[Operation]:
    return [op for op in body.ops if _ends_statement(op)]


def units_of(loop: tirx.ForOp) -> list[StagedStatement]:
    """The statements of a loop. Buffers that it declares, and values after the last one, are in none."""
    for view in [op for op in loop.body.ops if isinstance(op, tirx.ViewOp)]:
        inline_view(view)
    units: list[StagedStatement] = []
    ops: list[Operation] = []
    open_timers = 0
    for op in loop.body.ops:
        if isinstance(op, tirx.AllocOp):
            continue
        ops.append(op)
        if isinstance(op, tirx.StartTimerOp):
            open_timers += 1
        elif isinstance(op, tirx.StopTimerOp):
            open_timers -= 1
        if not open_timers and _ends_statement(op):  # all that one timer measures is one statement
            units.append(StagedStatement(ops, order=len(units)))
            ops = []
    if units:
        units[-1].ops += ops
    return units


@dataclass
class SoftwarePipeline:
    """Checks when it is made, and raises an `XtirError` if results could change. `emit` then rewrites."""

    loop: tirx.ForOp
    units: list[StagedStatement]

    def __post_init__(self) -> None:
        loop = self.loop
        if loop.kind not in ("serial", "unrolled"):
            raise XtirError(f"it is {loop.kind}; annotate a serial loop", loop)
        if any(isinstance(op, tirx.ForOp) and op.is_lockstep for op in ancestors(loop)):
            raise XtirError("its threads are launched already; pipeline loops under thread bindings", loop)
        for block in find(loop, stir.BlockOp):
            if block.kinds:
                message = f'block "{block.label}" is not opaque; run convert-blocks-to-opaque first'
                raise XtirError(message, block)
        self.analysis = Analysis(loop)
        self.owner = {a: unit for unit in self.units for a in self.analysis.accesses(*unit.ops)}
        self.borrowed = {unit: self._borrowed(unit) for unit in self.units}
        self.versions: dict[SSAValue, int] = {}
        for buffer in dict.fromkeys(access.buffer for access in self.owner if access.writes):
            self._check(buffer, [access for access in self.owner if access.buffer is buffer])
        for op in loop.body.ops:
            if isinstance(op, tirx.AllocOp) and any(loop.is_ancestor(size.owner) for size in op.operands):
                raise XtirError(f"the size of {name_of(op.buffer)} changes between iterations", op)

    def _borrowed(self, unit: StagedStatement) -> list[Operation]:
        """The ops of earlier units that `unit` repeats: values that it uses, and checks that it relies on."""
        earlier = [op for other in self.units[: self.units.index(unit)] for op in other.ops]
        needed = {value.owner for op in unit.ops for value in free_values(op)}
        written = {access.buffer for access in self.owner if access.writes}
        found: list[Operation] = []
        for op in reversed(earlier):
            if op in needed or isinstance(op, tirx.CheckIndexOp):
                if find(op, tirx.OpaqueOp) or any(a.buffer in written for a in self.analysis.accesses(op)):
                    raise XtirError(
                        "statements share a value that depends on what the loop writes; put it in a buffer",
                        op,
                    )
                needed.update(value.owner for value in free_values(op))
                found.append(op)
        return found[::-1]

    def _reads_in_background(self, buffer: SSAValue, accesses: list[Access]) -> bool:
        """Whether the last statement to use a shared buffer may still be reading it one step later."""
        last = max((self.owner[access] for access in accesses), key=lambda unit: unit.time)
        return last.is_async and buffers.is_shared(buffer)

    def _count_versions(self, buffer: SSAValue, accesses: list[Access]) -> None:
        times = [self.owner[access].time for access in accesses]
        first_stage, first_order = min(times)
        last_stage, last_order = max(times)
        count = last_stage - first_stage
        if last_order >= first_order:  # the last use of one version comes after the next one is begun
            count += 1
        if last_stage > first_stage and self._reads_in_background(buffer, accesses):
            count += 1
        if count <= 1:
            return
        if not can_have_versions(buffer):
            message = f"{name_of(buffer)} needs {count} versions, but has a view or goes to a call"
            raise XtirError(message, self.loop)
        self.versions[buffer] = count

    def _check(self, buffer: SSAValue, accesses: list[Access]) -> None:
        depth = self.analysis.depth(self.loop)
        declared = isinstance(buffer.owner, Operation) and self.loop.is_ancestor(buffer.owner)
        private = declared or is_private(self.analysis, buffer, self.loop)
        if private:
            self._count_versions(buffer, accesses)
        for a, b in conflicting_pairs(accesses):
            first = self.owner[a]
            second = self.owner[b]
            if first.time > second.time and a.before(b) and may_meet(a, b, depth + 1):
                which = "the same"
            elif not private and first.time > (second.stage + 1, second.order) and may_carry(a, b, depth):
                which = "an earlier"
            else:
                continue
            raise XtirError(
                f"statement {self.units.index(second)} would touch an element of {a} before statement "
                f"{self.units.index(first)} of {which} iteration; give it a later stage",
                b.op,
            )

    def _slack(self, unit: StagedStatement) -> int:
        """For how many steps what an asynchronous unit puts in shared memory stays unused; 0 if none."""
        filled = {access.buffer for access, own in self.owner.items() if own is unit and access.writes}
        if not unit.is_async or not all(buffers.is_shared(b) and b in self.versions for b in filled):
            return 0
        others = (
            own for a, own in self.owner.items() if a.buffer in filled and not (own is unit and a.writes)
        )
        return max(min((other.stage - unit.stage for other in others), default=0), 0)

    def _make_versions(self, emitter: Emitter) -> None:
        """Take the temporaries out of the loop, and give each iteration in flight its own version."""
        for block in find(self.loop, stir.BlockOp):
            pass_layouts_on(block)
            edits.pop_attribute(block, stir.DIM_ALIGN)
        move([op for op in self.loop.body.ops if isinstance(op, tirx.AllocOp)], emitter)
        for buffer, count in self.versions.items():
            alloc = buffer.owner
            assert isinstance(alloc, tirx.AllocOp)
            versions = with_versions(alloc, count, Emitter.before(alloc))
            for user in users_of(buffer):
                if not isinstance(user, stir.OrderOp):
                    use_version(user, versions, self.loop.var.expr % count)
            replace_value(buffer, versions)
            erase(alloc)

    def emit(self, unrolled: int = 1) -> list[tirx.ForOp]:
        """Replace the loop by a prologue, a body in groups of `unrolled` steps, and an epilogue."""
        loop = self.loop
        emitter = Emitter.before(loop)
        facts = self.analysis.at(loop).facts
        self.late = {unit: slack for unit in self.units if (slack := self._slack(unit))}
        canonicalize(loop)
        self._make_versions(emitter)
        lag = const(max(unit.stage for unit in self.units))
        prologue = self._emit_steps(ZERO, lag, 1, facts, emitter)
        body = self._emit_steps(lag, loop.stop, unrolled, facts, emitter)
        epilogue_start = simplify(maximum(lag, loop.stop), facts)
        epilogue = self._emit_steps(epilogue_start, loop.stop + lag, 1, facts, emitter)
        erase(loop)
        return [prologue, body, epilogue]

    def _emit_steps(self, start: Expr, stop: Expr, group: int, facts: Facts, emitter: Emitter) -> tirx.ForOp:
        loop = self.loop
        part = emitter.add(tirx.ForOp.get(loop.label, (stop - start).ceildiv(group), loop.kind))
        part.attributes = {k: v for k, v in loop.attributes.items() if not k.startswith("software_pipeline_")}
        inside = facts.with_range(part.var, ZERO, part.stop)
        first_use = min((unit.stage + slack for unit, slack in self.late.items()), default=0)
        for offset in range(group):
            step = start + part.var.expr * group + offset
            body = emitter.into(part.body)
            if self.late and not inside.proves(first_use - 1 - step):  # one group of copies in each step
                body.add(gpux.WaitGroupOp.get(max(min(self.late.values()) - 1, 0)))
            for unit in sorted(self.units, key=lambda unit: unit.order):
                iteration = step - unit.stage
                conditions = [stop - 1 - step, iteration, loop.stop - 1 - iteration]
                self._place(unit, iteration, simplify_conditions(conditions, inside), body)
            if self.late:
                body.add(gpux.CommitGroupOp())
        return part

    def _place(
        self, unit: StagedStatement, iteration: Expr, conditions: list[Expr], emitter: Emitter
    ) -> None:
        if conditions == [const(-1)]:
            return
        emitter = emitter.guard(conditions)
        if unit.is_async:
            scope = emitter.add(tirx.ForOp.get("scope", ONE))
            scope.attributes[ASYNC] = to_attribute(1)
            if unit in self.late:
                scope.attributes[COMMITTED] = to_attribute(1)
            emitter = emitter.into(scope.body)
        instantiate([*self.borrowed[unit], *unit.ops], {self.loop.var: iteration}, emitter)


def refuse(error: XtirError, what: str, strict: bool) -> None:
    """Raise, or else warn: an annotation is a wish, and the loop is right as it stands."""
    if strict:
        raise XtirError(f"{what}: {error.message}", error.location) from None
    warn(f"{what}: {error.message}", error.location)
