"""Overlaps the iterations of a loop: each statement runs a number of iterations behind the first."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from xtir.dialects import buffers, edits, gpux, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError, warn
from xtir.dialects.index import (
    ONE,
    ZERO,
    Expr,
    const,
    maximum,
    simplify,
    simplify_conditions,
)
from xtir.dialects.ir import to_attribute
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import (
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
from xtir.passes.analysis.accesses import (
    Access,
    Analysis,
    users_of,
)
from xtir.passes.analysis.dependence import conflicting_pairs, may_carry, may_meet
from xtir.passes.analysis.loops import is_private
from xtir.passes.temporaries import can_have_versions, pass_layouts_on, use_version, with_versions

ASYNC = "async_scope"
"""A loop annotation: `lower-async-dma` may hand the copies in it to a copy routine."""
COMMITTED = "async_committed"
"""Beside `ASYNC`: the pipeline waits for the copies, so they may still be under way when the loop ends."""
MOST_STAGES = 64


@dataclass(eq=False)
class Unit:
    """A statement of the loop, with the ops that prepare it. Iteration i of it runs in step `i + stage`."""

    ops: list[Operation]
    stage: int = 0
    order: int = 0
    is_async: bool = False

    @property
    def time(self) -> tuple[int, int]:
        return self.stage, self.order


def units_of(loop: tirx.ForOp) -> list[Unit]:
    """The statements of a loop. Buffers that it declares, and values after the last one, are in none."""
    for view in [op for op in loop.body.ops if isinstance(op, tirx.ViewOp)]:
        inline_view(view)
    units, ops, timers = list[Unit](), list[Operation](), 0
    for op in (op for op in loop.body.ops if not isinstance(op, tirx.AllocOp)):
        ops.append(op)
        timers += isinstance(op, tirx.StartTimerOp) - isinstance(op, tirx.StopTimerOp)
        if timers:  # all that one timer measures is one statement
            continue
        unused_call = isinstance(op, tirx.OpaqueOp) and all(r.first_use is None for r in op.results)
        if unused_call or is_statement(op) and not isinstance(op, tirx.CheckIndexOp | tirx.OpaqueAccessOp):
            units.append(Unit(ops, order=len(units)))
            ops = []
    if units:
        units[-1].ops += ops
    return units


@dataclass
class Pipeline:
    """Checks when it is made, and raises an `XtirError` if results could change. `emit` then rewrites."""

    loop: tirx.ForOp
    units: list[Unit]

    def __post_init__(self) -> None:
        loop = self.loop
        if loop.kind not in ("serial", "unrolled"):
            raise XtirError(f"it is {loop.kind}; annotate a serial loop", loop)
        if any(isinstance(op, tirx.ForOp) and op.is_lockstep for op in ancestors(loop)):
            raise XtirError("its threads are launched already; pipeline loops under thread bindings", loop)
        for block in (block for block in find(loop, stir.BlockOp) if block.kinds):
            raise XtirError(f'block "{block.label}" is not opaque; run convert-blocks-to-opaque first', block)
        self.analysis = Analysis(loop)
        self.owner = {a: unit for unit in self.units for a in self.analysis.accesses(*unit.ops)}
        self.borrowed = {unit: self._borrowed(unit) for unit in self.units}
        self.versions: dict[SSAValue, int] = {}
        for buffer in dict.fromkeys(access.buffer for access in self.owner if access.writes):
            self._check(buffer, [access for access in self.owner if access.buffer is buffer])
        for alloc in (op for op in loop.body.ops if isinstance(op, tirx.AllocOp)):
            if any(loop.is_ancestor(operand.owner) for operand in alloc.operands):
                raise XtirError(f"the size of {name_of(alloc.buffer)} changes between iterations", alloc)

    def _borrowed(self, unit: Unit) -> list[Operation]:
        """The ops of earlier units that `unit` repeats: values that it uses, and checks that it relies on."""
        earlier = [op for other in self.units[: self.units.index(unit)] for op in other.ops]
        needed = {value.owner for op in unit.ops for value in free_values(op)}
        written, found = {access.buffer for access in self.owner if access.writes}, list[Operation]()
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

    def _check(self, buffer: SSAValue, accesses: list[Access]) -> None:
        depth, times = self.analysis.depth(self.loop), [self.owner[access].time for access in accesses]
        declared = isinstance(buffer.owner, Operation) and self.loop.is_ancestor(buffer.owner)
        private = declared or is_private(self.analysis, buffer, self.loop)
        if private:
            (first, early), (last, late) = min(times), max(times)
            if (count := last - first + (late >= early)) > 1:
                if not can_have_versions(buffer):
                    raise XtirError(
                        f"{name_of(buffer)} needs {count} versions, but has a view or goes to a call",
                        self.loop,
                    )
                self.versions[buffer] = count
        for a, b in conflicting_pairs(accesses):
            p, q = self.owner[a], self.owner[b]
            within = p.time > q.time and a.before(b) and may_meet(a, b, depth + 1)
            if within or (not private and p.time > (q.stage + 1, q.order) and may_carry(a, b, depth)):
                numbers = [self.units.index(unit) for unit in (p, q)]
                raise XtirError(
                    f"statement {numbers[1]} would touch an element of {a} before statement {numbers[0]} "
                    f"{'of the same' if within else 'of an earlier'} iteration; give it a later stage",
                    b.op,
                )

    def _slack(self, unit: Unit) -> int:
        """For how many steps what an asynchronous unit puts in shared memory stays unused; 0 if none."""
        filled = {access.buffer for access, own in self.owner.items() if own is unit and access.writes}
        if not unit.is_async or not all(buffers.is_shared(b) and b in self.versions for b in filled):
            return 0
        others = (
            own for a, own in self.owner.items() if a.buffer in filled and not (own is unit and a.writes)
        )
        return max(min((other.stage - unit.stage for other in others), default=0), 0)

    def emit(self, unrolled: int = 1) -> list[tirx.ForOp]:
        """Replace the loop by a prologue, a body in groups of `unrolled` steps, and an epilogue."""
        loop, emitter = self.loop, Emitter.before(self.loop)
        facts = self.analysis.at(loop).facts
        self.late = {unit: slack for unit in self.units if (slack := self._slack(unit))}
        first_use = min((unit.stage + slack for unit, slack in self.late.items()), default=0)
        canonicalize(loop)
        for block in find(loop, stir.BlockOp):
            pass_layouts_on(block)
            edits.pop_attribute(block, stir.DIM_ALIGN)
        move([op for op in loop.body.ops if isinstance(op, tirx.AllocOp)], emitter)
        for buffer, count in self.versions.items():
            assert isinstance(alloc := buffer.owner, tirx.AllocOp)
            versions = with_versions(alloc, count, Emitter.before(alloc))
            for user in (op for op in users_of(buffer) if not isinstance(op, stir.OrderOp)):
                use_version(user, versions, loop.var.expr % count)
            replace_value(buffer, versions)
            erase(alloc)
        lag, count = const(max(unit.stage for unit in self.units)), loop.stop
        spans = [(ZERO, lag), (lag, count), (simplify(maximum(lag, count), facts), count + lag)]
        parts: list[tirx.ForOp] = []
        for number, (start, stop) in enumerate(spans):
            group = unrolled if number == 1 else 1
            part = emitter.add(tirx.ForOp.get(loop.label, (stop - start).ceildiv(group), loop.kind))
            part.attributes = {
                k: v for k, v in loop.attributes.items() if not k.startswith("software_pipeline_")
            }
            inside = facts.with_range(part.var, ZERO, part.stop)
            for step in (start + part.var.expr * group + offset for offset in range(group)):
                body = emitter.into(part.body)
                if self.late and not inside.proves(first_use - 1 - step):  # one group of copies in each step
                    body.add(gpux.WaitGroupOp.get(max(min(self.late.values()) - 1, 0)))
                for unit in sorted(self.units, key=lambda unit: unit.order):
                    conditions = [stop - 1 - step, step - unit.stage, count - 1 - step + unit.stage]
                    self._place(unit, step - unit.stage, simplify_conditions(conditions, inside), body)
                if self.late:
                    body.add(gpux.CommitGroupOp())
            parts.append(part)
        erase(loop)
        return parts

    def _place(self, unit: Unit, iteration: Expr, conditions: list[Expr], emitter: Emitter) -> None:
        if conditions != [const(-1)]:
            emitter = emitter.guard(conditions)
            if unit.is_async:
                scope = emitter.add(tirx.ForOp.get("scope", ONE))
                scope.attributes[ASYNC], emitter = to_attribute(1), emitter.into(scope.body)
                scope.attributes |= {COMMITTED: to_attribute(1)} if unit in self.late else {}
            instantiate([*self.borrowed[unit], *unit.ops], {self.loop.var: iteration}, emitter)


def refuse(error: XtirError, what: str, strict: bool) -> None:
    """Raise, or else warn: an annotation is a wish, and the loop is right as it stands."""
    if strict:
        raise XtirError(f"{what}: {error.message}", error.location) from None
    warn(f"{what}: {error.message}", error.location)
