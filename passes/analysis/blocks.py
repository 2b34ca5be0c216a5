"""What a block does, proved from its accesses and not taken from the kinds of its axes."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.index import Expr, Var
from xtir.dialects.index.digits import invert
from xtir.dialects.support.caching import cached_property
from xtir.passes.analysis.accesses import Access, Analysis, Site, variables_in
from xtir.passes.analysis.dependence import Meeting, distinct_pairs, may_precede
from xtir.passes.analysis.reductions import Update, update_of
from xtir.passes.analysis.regions import is_covered


class BlockFacts:
    """Facts about a block's body, with its axes anywhere in their declared ranges."""

    def __init__(self, block: stir.BlockOp) -> None:
        self.block = block
        self.analysis = Analysis(block, root=block)
        self.accesses = [a for a in self.analysis.accesses(block) if not block.is_ancestor(a.buffer.owner)]
        self.writes = [access for access in self.accesses if access.writes]
        self.outputs: list[SSAValue] = list({access.buffer: None for access in self.writes})
        self.self_reads = [a for a in self.accesses if not a.writes and a.buffer in self.outputs]
        self.inputs = [access for access in self.accesses if access.buffer not in self.outputs]

    @cached_property
    def carrying(self) -> list[stir.Axis]:
        """The axes along which two instances may conflict. Those that differ in another are independent."""
        found: set[Var] = set()
        for first, second in distinct_pairs(self.accesses):
            meeting = Meeting(first, second, 0)
            for loop in meeting.free:
                if loop.op is None and loop.var not in found and meeting.possible((), earlier=loop):
                    found.add(loop.var)
        return [axis for axis in self.block.axes if axis.var in found]

    @cached_property
    def is_self_contained(self) -> bool:
        """Whether its results owe nothing to what its outputs held, if its carrying axes run in full."""
        return all(is_covered(read, 0, self.writes) for read in self.self_reads)

    @cached_property
    def updates(self) -> list[Update] | None:
        """Its stores, if each accumulates with a regroupable combiner and any init sets their seeds."""
        init = self.block.init
        updates: list[Update] = []
        combiners: set[tuple[SSAValue, str]] = set()
        for write in self.writes:
            if init is not None and init.is_ancestor(write.op):
                continue
            if not isinstance(write.op, tirx.StoreOp):
                return None
            update = update_of(write.op)
            if update is None:
                return None
            updates.append(update)
            combiners.add((write.buffer, update.combiner))
        if {read.op for read in self.self_reads} != {update.load for update in updates}:
            return None
        if len(combiners) != len(self.outputs):
            return None
        if init is not None and any(axis.kind != "R" for axis in self.carrying):
            return None
        return updates

    def inverse(self, access: Access, element: Sequence[Expr]) -> dict[Var, Expr]:
        """The axes of any instance in which `access` touches `element`, as far as they follow from it."""
        targets = [Var("element") for _ in element]
        solved = invert(access.indices, targets, self.unknowns(access), access.facts)
        axes = {axis.var for axis in self.block.axes}
        values = dict(zip(targets, element))
        return {axis: value.substitute(values) for axis, value in solved.items() if axis in axes}

    @staticmethod
    def unknowns(access: Access) -> list[Var]:
        loaded = sorted(access.loaded(access.indices), key=lambda variable: variable.key)
        return [*(loop.var for loop in access.loops), *loaded]


def instances(analysis: Analysis, block: stir.BlockOp) -> tuple[Site, tuple[Expr, ...]]:
    """Where the body of `block` runs, and the values of its axes there."""
    site = analysis.site(block.body)
    return site, site.simplified(axis.var.expr for axis in block.axes)


def axis_out_of_range(analysis: Analysis, block: stir.BlockOp) -> stir.Axis | None:
    """An axis whose binding is not proved to stay within its declared range."""
    site, values = instances(analysis, block)
    for axis, value in zip(block.axes, values):
        start, stop = map(site.context.resolve, (axis.start, axis.stop))
        if not site.facts.proves_all([value - start, stop - 1 - value]):
            return axis
    return None


def keeps_order(analysis: Analysis, facts: BlockFacts, depth: int) -> bool:
    """Whether the loops from `depth` on give the result of running the instances in the order of the axes."""
    if not facts.carrying or _in_axis_order(analysis, facts, depth):
        return True
    if facts.updates is None:
        return False
    init = facts.block.init
    if init is None:
        return True
    seeds = [access for access in analysis.accesses(init) if access.writes]
    for update in facts.updates:
        write = analysis.access(update.store)
        if any(seed.buffer is write.buffer and may_precede(write, seed, depth) for seed in seeds):
            return False
    return True


def _in_axis_order(analysis: Analysis, facts: BlockFacts, depth: int) -> bool:
    """Each carrying axis has loops of its own, after those of the one before, and rises with them."""
    site, values = instances(analysis, facts.block)
    loops = site.loops[depth:]
    previous = -1
    for number, (axis, value) in enumerate(zip(facts.block.axes, values)):
        if axis not in facts.carrying:
            continue
        of_other_axes = variables_in([*values[:number], *values[number + 1 :]])
        for place, loop in enumerate(loops):
            if loop.var not in value.vars:
                continue
            if loop.var in of_other_axes or place < previous:
                return False
            stride = value.stride(loop.var) or 0
            inner_part, _ = value.partition(inner.var for inner in loops[place + 1 :])
            low, high = site.facts.bounds(inner_part)
            if not high - low < stride * loop.step:
                return False
            previous = place
    return True
