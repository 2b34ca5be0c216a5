"""The primitives that give a block a copy of a buffer, laid out by the block's own axes."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import show
from xtir.dialects.index import Expr, Var, simplify
from xtir.dialects.index.digits import is_injective
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.sched import Primitives
from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, Context, variables_in
from xtir.passes.analysis.images import Image, Span
from xtir.schedule.core.errors import Advice, Remedy, ScheduleError, describe
from xtir.schedule.core.lookups import ChosenBuffer, chosen_buffer, numbered_buffer, whole_nest
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.buffers import require_own_values, require_transparent
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.buffers import (
    cache_names,
    declare,
    redirect,
    start_for,
    whole,
    without_views,
)
from xtir.schedule.primitives.edits.nests import emit_over, simplify_body
from xtir.schedule.primitives.edits.relayout import Relayout


class _Staging:
    """One element of a buffer for each value of some axes of a block."""

    def __init__(self, block: stir.BlockOp, buffer: SSAValue) -> None:
        self.buffer = without_views(buffer)
        self.stage = Stage(block)
        self.accesses: list[Access] = [a for a in self.stage.facts.accesses if a.buffer is self.buffer]
        if any(isinstance(access.op, tirx.OpaqueAccessOp) for access in self.accesses):
            require_transparent(self.buffer)
        self.writes = any(access.writes for access in self.accesses)
        first = self.accesses[0]
        self.element = first.op.exprs
        used = variables_in(self.element)
        self.axes = [axis for axis in block.axes if axis.var in used]
        for other in self.accesses:
            if other.op.exprs != self.element:
                problem = (
                    f"needs {describe(block)} to use one element of {first}, "
                    f"not also {first}[{show(*other.op.exprs)}]"
                )
                raise ScheduleError(problem, other.op, remedy=self._plain_cache())
        if first.op.lanes or first.varying(self.element, 0) - {axis.var for axis in self.axes}:
            problem = f"needs the indices of {first} to follow from the axes of {describe(block)}"
            raise ScheduleError(problem, first.op, remedy=self._plain_cache())
        self.facts = self.stage.facts.analysis.inside(block.body).facts

    def _plain_cache(self) -> Remedy:
        primitive = "cache_write" if self.writes else "cache_read"
        return remedies.cache_instead(self.stage.block, primitive, name_of(self.buffer))

    def simplify_element(self) -> None:
        """Drop the axes that the indices do not depend on, as j in `i + j // 8` if it is below 8."""
        self.element = tuple(simplify(index, self.facts) for index in self.element)
        self.axes = [axis for axis in self.axes if axis.var in variables_in(self.element)]

    def require_injective(self, indices: Sequence[Expr], what: str, remedy: Advice) -> None:
        if not is_injective(indices, [axis.var for axis in self.axes], self.facts):
            problem = (
                f"cannot prove that {what}[{show(*indices)}] is a different element for each value of "
                "its axes"
            )
            raise ScheduleError(problem, self.accesses[0].op, remedy=remedy)

    def _require_faithful(self, step: Step) -> None:
        """The copy touches an element for each instance, so the block must do so too."""
        block = self.stage.block
        first = self.accesses[0]
        writes = [access for access in self.accesses if access.writes]
        if writes:
            self.require_injective(self.element, str(first), self._plain_cache())
            if step.checked:
                own = [access for access in self.stage.accesses if access.buffer is self.buffer]
                require_own_values(block, own, len(self.stage.nest_context.loops))
        if all(access.op.parent is not block.body for access in writes or self.accesses):
            inside = whole(buffers.shape_of(first.op.buffer)).contains(self.element)
            if writes or not self.facts.proves_all(inside):
                problem = f"would copy elements of {first} that {describe(block)} uses under a condition only"
                raise ScheduleError(problem, first.op, remedy=self._plain_cache())

    def _region(self, context: Context) -> Image:
        """The values of its axes in the instances that run."""
        domain = self.stage.domain(context)
        spans: list[Span] = []
        conditions = list(domain.conditions)
        for axis, span in zip(self.stage.block.axes, domain.spans):
            if axis in self.axes:
                spans.append(span)
            else:
                conditions += span.nonempty()
        return Image(spans, conditions, True)

    def _copy_block(self, name: str, staged: SSAValue, indices: Sequence[Expr]) -> stir.BlockOp:
        copy = stir.BlockOp.get(name)
        copy.location = self.accesses[0].op.location
        axes: dict[Var, Expr] = {}
        for number, axis in enumerate(self.axes):
            axes[axis.var] = copy.add_axis(f"v{number}", "S", axis.start, axis.stop, axis.start).expr
        source = (self.buffer, [e.substitute(axes) for e in self.element])
        target = (staged, [e.substitute(axes) for e in indices])
        if self.writes:
            source, target = target, source
        body = Emitter(copy.body.add_op, copy.location)
        body.add(tirx.StoreOp.get(body.value(tirx.LoadOp.get(*source)), *target))
        return copy

    def _place_of_copy(self, early: bool) -> Emitter:
        statement = whole_nest(self.stage.block)
        if self.writes:
            return Emitter.after(statement)
        if early and not any(access.writes for access in self.stage.analysis.accesses_to(self.buffer)):
            statement = start_for(statement)
        return Emitter.before(statement)

    def insert(
        self,
        step: Step,
        names: tuple[str, str],
        storage: str,
        indices: Sequence[Expr],
        shape: Sequence[Expr],
        early: bool = False,
    ) -> stir.BlockOp:
        """Make the block use `indices` of a new buffer, and return the block that copies."""
        block = self.stage.block
        self._require_faithful(step)
        context = self.stage.nest_context
        region = self._region(context)
        buffer_name, block_name = names
        staged = declare(buffer_name, self.buffer, self.stage.scope, storage, shape)
        copy = self._copy_block(block_name, staged, indices)
        emit_over(copy, region, context, self._place_of_copy(early), keep_units=True)
        for access in self.accesses:
            assert isinstance(access.op, tirx.AccessOp)
            access.op.retarget(staged, indices)
        for op in block.body.ops:
            if isinstance(op, stir.OrderOp):
                redirect(op, self.buffer, staged)
        simplify_body(block)
        return copy


@primitive(Primitives.reindex, moves=True)
def reindex(step: Step, block: stir.BlockOp, buffer: ChosenBuffer) -> stir.BlockOp:
    """Stages a buffer in a new one that has an axis for each block axis that indexes it, in their order.

        C[i, j] = A[j, i + 1]    ->    A_reindex[i, j] = A[j, i + 1]    # returned
                                       C[i, j] = A_reindex[i, j]

    The block uses one element of the buffer. If it writes it, that element differs for each value of those
    axes, and the block does not read what was there before.
    """
    staging = _Staging(block, chosen_buffer(block, buffer))
    staging.simplify_element()
    buffer_name = f"{name_of(staging.buffer)}_reindex"
    block_name = buffer_name if staging.writes else f"{buffer_name}_reindex"
    indices = [axis.var.expr - axis.start for axis in staging.axes]
    shape = [axis.extent for axis in staging.axes]
    return staging.insert(step, (buffer_name, block_name), buffers.scope_of(staging.buffer), indices, shape)


def _cache(
    step: Step, block: stir.BlockOp, buffer: SSAValue, storage_scope: str, index_map: IndexMap
) -> stir.BlockOp:
    staging = _Staging(block, buffer)
    extents = [axis.extent for axis in block.axes]
    layout = Relayout(step.function, index_map, extents, staging.stage.nest_context.facts, block)
    indices = layout.forward([axis.var.expr - axis.start for axis in block.axes])
    for axis in block.axes:
        if axis not in staging.axes and axis.var in variables_in(indices):
            problem = f"needs a map that leaves out axis {axis.name}, which does not index {name_of(buffer)}"
            raise ScheduleError(problem, block)
    staging.require_injective(indices, "the cache", "Keep every digit of each axis, as in (i // 4, i % 4).")
    names = cache_names(staging.buffer, storage_scope)
    return staging.insert(step, names, storage_scope, indices, layout.shape, early=True)


@primitive(Primitives.reindex_cache_read, moves=True)
def reindex_cache_read(
    step: Step, block: stir.BlockOp, read_buffer_index: int | str, storage_scope: str, index_map: IndexMap
) -> stir.BlockOp:
    """A `cache_read` for this block alone, whose layout is `index_map` of the block's axes.

        B[i, j] = A[i, j]    ->    A_local[j, i] = A[i, j]    # with lambda i, j: (j, i)
                                   B[i, j] = A_local[j, i]

    The map is one-to-one on the axes that index the buffer, and uses no other. See also `reindex`.
    """
    return _cache(step, block, numbered_buffer(block, "reads", read_buffer_index), storage_scope, index_map)


@primitive(Primitives.reindex_cache_write, moves=True)
def reindex_cache_write(
    step: Step, block: stir.BlockOp, write_buffer_index: int | str, storage_scope: str, index_map: IndexMap
) -> stir.BlockOp:
    """A `cache_write` whose layout is `index_map` of the block's axes, as for `reindex_cache_read`.

    The copy back runs over the block's axes, so the written elements need not form a box.
    """
    return _cache(step, block, numbered_buffer(block, "writes", write_buffer_index), storage_scope, index_map)
