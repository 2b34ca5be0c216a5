"""The preconditions that primitives share when they move a block or rebuild its loops."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import stir
from xtir.dialects.core.buffers import is_buffer
from xtir.dialects.core.indexed import show
from xtir.dialects.core.nodes import precedes
from xtir.dialects.index import Expr, Var
from xtir.dialects.kernels.rewriting import free_values, home_of
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, Accessor, Analysis, Context
from xtir.passes.analysis.blocks import BlockFacts, axis_out_of_range, instances, keeps_order
from xtir.passes.analysis.images import Image
from xtir.passes.analysis.regions import image_within
from xtir.schedule.core.conflicts import owner, require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import container_of, scope_of, statement_of, statements_between, whole_nest
from xtir.schedule.primitives.checks import remedies


def scope_analysis(op: Operation) -> Analysis:
    """An analysis in terms of the axes of the block around `op`, so that new code stays closed in it."""
    scope = scope_of(op)
    if not isinstance(scope, stir.BlockOp):
        return Analysis(op)
    require_declared_ranges(scope_analysis(scope), scope)
    return Analysis(op, root=scope)


def require_declared_ranges(analysis: Analysis, block: stir.BlockOp) -> None:
    axis = axis_out_of_range(analysis, block)
    if axis is not None:
        raise ScheduleError(
            f"cannot prove that axis {axis.name} of {describe(block)} stays from {show(axis.start)} "
            f"to below {show(axis.stop)}",
            block,
            detail=f"It is bound to {show(axis.binding)}.",
            remedy="Declare the range that the axis really takes, or add a T.where that keeps it inside.",
        )


def _require_closed(analysis: Analysis, block: stir.BlockOp) -> None:
    """What the block computes may depend on the loops around it through its axes only."""
    used = free_values(*block.body.ops)
    for axis in block.axes:
        used += [variable.value for variable in axis.start.vars | axis.stop.vars]
    outside = len(analysis.inside(analysis.root.regions[0].block).loops)
    for value in used:
        if is_buffer(value) or isinstance(value.owner, arith.ConstantOp):
            continue
        home = home_of(value)
        if home is None or block.is_ancestor(home):
            continue
        if analysis.root.is_ancestor(home) and len(analysis.inside(home).loops) > outside:
            problem = (
                f"needs {describe(block)} to depend on its loops through its axes only, "
                f"but it uses {name_of(value, 'a value')}"
            )
            remedy = "Bind an axis to that variable, or compute the value inside the block."
            raise ScheduleError(problem, block, remedy=remedy)


class Stage:
    """A block whose body means the same under any loops that give its axes the same values."""

    def __init__(self, block: stir.BlockOp) -> None:
        self.block = block
        self.scope = scope_of(block)
        self.analysis = scope_analysis(block)
        _require_closed(self.analysis, block)
        require_declared_ranges(self.analysis, block)
        self.facts = BlockFacts(block)

    @cached_property
    def accesses(self) -> list[Access]:
        """Its accesses to outside buffers, in terms of the loops."""
        return [self.analysis.access(access.op) for access in self.facts.accesses]

    @property
    def nest_context(self) -> Context:
        """What holds just outside the loops that the block has to itself."""
        return self.analysis.at(whole_nest(self.block))

    def others(self, buffer: SSAValue) -> list[Access]:
        """The accesses to `buffer` from elsewhere in the scope."""
        return [a for a in self.analysis.accesses_to(buffer) if not self.block.is_ancestor(a.op)]

    def domain(self, outer: Context) -> Image:
        """The values of the axes that really run during one pass through a region around the block."""
        site, values = instances(self.analysis, self.block)
        image = image_within(values, site, outer)
        if image is None:
            raise ScheduleError(
                f"cannot describe the instances of {describe(self.block)} that run as one range for "
                "each axis",
                self.block,
                detail=f"Its axes are bound to {show(*values)}.",
                remedy=(
                    remedies.earlier(
                        "Use this primitive before the steps that made the loops irregular.",
                        *remedies.RESHAPES,
                        "rolling_buffer",
                        "pad_einsum",
                    )
                ),
            )
        return image

    def require_sole_writer(self, buffer: SSAValue) -> None:
        for other in self.others(buffer):
            if other.writes:
                problem = (
                    f"needs {describe(self.block)} to be the only writer of {other}, "
                    f"but {owner(other)} writes it too"
                )
                remedy = (
                    remedies.earlier(
                        "Do this step before decompose_reduction and decompose_padding.",
                        "decompose_reduction",
                        "decompose_padding",
                    ),
                    "Give each writer its own buffer.",
                )
                raise ScheduleError(problem, other.op, remedy=remedy)

    def require_axis_order(self, outer: Context, domain: Image) -> None:
        """The present loops must give what running each instance once, in the order of the axes, gives."""
        if not domain.once and (self.facts.carrying or self.facts.self_reads):
            problem = (
                f"cannot keep the result of {describe(self.block)}, whose instances may run more than once"
            )
            raise ScheduleError(problem, self.block, remedy="Bind an axis to each loop around the block.")
        if not keeps_order(self.analysis, self.facts, len(outer.loops)):
            names = ", ".join(axis.name for axis in self.facts.carrying)
            raise ScheduleError(
                f"would change the order of the steps of {describe(self.block)} along {names}",
                self.block,
                detail=(
                    "Those steps depend on each other, and are not a sum, product, "
                    "minimum or maximum that starts with its init."
                ),
                remedy="Give each of these axes loops of its own, rising and in the order of the axes.",
            )


class Relocation:
    """The way from a block to another place: within one pass through the innermost region that holds both."""

    def __init__(self, stage: Stage, place: Operation) -> None:
        block = stage.block
        if scope_of(place) is not stage.scope:
            problem = (
                f"cannot move {describe(block)} out of {describe(stage.scope)} into "
                f"{describe(scope_of(place))}"
            )
            raise ScheduleError(
                problem, block, remedy=remedies.other_loop("Choose a place directly in the same block.")
            )
        if place.is_ancestor(block):
            raise ScheduleError(f"finds {describe(block)} under {describe(place)} already", block)
        self.stage = stage
        self.container: Block = container_of(block, place)
        self.context = stage.analysis.inside(self.container)
        self.depth = len(self.context.loops)
        self.source = statement_of(block, self.container)
        self.target = statement_of(place, self.container)
        passed = stage.analysis.accesses(*statements_between(self.source, self.target))
        self.passed = [access for access in passed if not block.is_ancestor(access.op)]
        """The accesses of the statements from the one place to the other, the block's own left out."""

    def require_direction(self, place: Operation, *, forward: bool) -> None:
        if self.source is self.target or precedes(self.source, self.target) != forward:
            order = "before" if forward else "after"
            raise ScheduleError(
                f"needs {describe(self.stage.block)} to run {order} {describe(place)}", self.stage.block
            )

    def ahead(self) -> list[Accessor]:
        """For a move backward: the accesses that ran first, and still must. The others must not have."""
        order = self.stage.analysis.position
        behind = [access for access in self.passed if order.precedes(self.stage.block, access.op)]
        remedy = remedies.earlier(
            f"Move {describe(self.stage.block)} before other blocks join its loops.", *remedies.MOVES
        )
        require_none_precedes(
            behind, self.stage.accesses, self.depth, "after the move they are the other way round", remedy
        )
        return [access.op for access in self.passed if access not in behind]


def require_solved(stage: Stage, inverse: Mapping[Var, Expr], access: Access) -> None:
    """The element that an access touches must tell each axis of its block."""
    for axis in stage.block.axes:
        if axis.var not in inverse:
            raise ScheduleError(
                f"cannot tell axis {axis.name} of {describe(stage.block)} from the element that "
                f"it {access.verb}",
                access.op,
                detail=f"Several of its values may give one element of {access}[{show(*access.op.exprs)}].",
                remedy=remedies.move(stage.block),
            )


def starts_its_chains(stage: Stage, domain: Image, context: Context) -> bool:
    """Whether the block's results follow from its inputs alone, in each pass through the common region."""
    if not stage.facts.self_reads:
        return True
    starts: list[Expr] = []
    for axis, span in zip(stage.block.axes, domain.spans):
        if axis in stage.facts.carrying:
            starts += [axis.start - low for low in span.lows]
    return stage.facts.is_self_contained and context.facts.proves_all(starts)
