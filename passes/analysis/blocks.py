"""What a block does, proved from its accesses and not taken from the kinds of its axes."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.caching import cached_property
from xtir.dialects.index import Expr, Var
from xtir.dialects.index.digits import invert
from xtir.passes.analysis.accesses import Access, Analysis, Site
from xtir.passes.analysis.dependence import Meeting, conflicting_pairs, may_precede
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
        axes, found = self.block.axes, set()
        for first, second in conflicting_pairs(self.accesses):
            meeting = Meeting(first, second, 0)
            for loop in meeting.free:
                if loop.op is None and loop.var not in found and meeting.possible((), earlier=loop):
                    found.add(loop.var)
        return [axis for axis in axes if axis.var in found]

    @cached_property
    def is_self_contained(self) -> bool:
        """Whether its results owe nothing to what its outputs held, if its carrying axes run in full."""
        return all(is_covered(read, 0, self.writes) for read in self.self_reads)

    @cached_property
    def updates(self) -> list[Update] | None:
        """Its stores, if each accumulates with a regroupable combiner and any init sets their seeds."""
        init = self.block.init
        seeds = [a for a in self.writes if init is not None and init.is_ancestor(a.op)]
        stores = [a for a in self.writes if a not in seeds]
        updates = [u for a in stores if isinstance(a.op, tirx.StoreOp) and (u := update_of(a.op))]
        if len(updates) < len(stores) or {a.op for a in self.self_reads} != {u.load for u in updates}:
            return None
        if len({(a.buffer, u.combiner) for a, u in zip(stores, updates)}) != len(self.outputs):
            return None
        return None if init is not None and any(axis.kind != "R" for axis in self.carrying) else updates

    def inverse(self, access: Access, element: Sequence[Expr]) -> dict[Var, Expr]:
        """The axes of any instance in which `access` touches `element`, as far as they follow from it."""
        targets = [Var("element") for _ in element]
        solved = invert(access.indices, targets, self.unknowns(access), access.facts)
        axes, values = {axis.var for axis in self.block.axes}, dict(zip(targets, element))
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
    block = facts.block
    if not facts.carrying or _in_axis_order(analysis, facts, depth):
        return True
    if facts.updates is None:
        return False
    seeds = [] if block.init is None else [a for a in analysis.accesses(block.init) if a.writes]
    updates = [analysis.access(update.store) for update in facts.updates]
    return not any(may_precede(a, seed, depth) for a in updates for seed in seeds if a.buffer is seed.buffer)


def _in_axis_order(analysis: Analysis, facts: BlockFacts, depth: int) -> bool:
    """Each carrying axis has loops of its own, after those of the one before, and rises with them."""
    site, values = instances(analysis, facts.block)
    loops, previous = site.loops[depth:], -1
    for number, (axis, value) in enumerate(zip(facts.block.axes, values)):
        own = [n for n, loop in enumerate(loops) if loop.var in value.vars and axis in facts.carrying]
        for n in own:
            shared = any(loops[n].var in other.vars for m, other in enumerate(values) if m != number)
            stride = value.stride(loops[n].var) or 0
            low, high = site.facts.bounds(value.partition(loop.var for loop in loops[n + 1 :])[0])
            if shared or n < previous or not high - low < stride * loops[n].step:
                return False
            previous = n
    return True
