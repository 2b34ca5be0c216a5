"""Each point of a function in terms of its loops: what is known there, and which elements are accessed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import cast

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.core.nodes import members_of
from xtir.dialects.index import LANE, ZERO, Call, Expr, Facts, Var, const, simplify
from xtir.dialects.index.expr import flat_index, indices_at, negate, variables
from xtir.dialects.kernels import function, scalar
from xtir.dialects.kernels.launch import LaunchOp
from xtir.dialects.kernels.rewriting import home_of, parent_of, users, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.text_order import TextOrder

Accessor = tirx.AccessOp | tirx.OpaqueAccessOp


@dataclass(eq=False, slots=True)
class Loop:
    """A counted loop; or the iterations of a `while` or the lanes of a vector access, seen as one."""

    op: Operation | None
    var: Var
    start: Expr
    stop: Expr
    step: int = 1

    @property
    def extent(self) -> Expr:
        if self.step == 1:
            return self.stop - self.start
        return (self.stop - self.start).ceildiv(self.step)


@dataclass(frozen=True, eq=False)
class Guard:
    """A reason why a region may not run. Unless it is `exact`, `conditions` are only necessary for it."""

    conditions: Sequence[Expr]
    exact: bool
    depth: int
    """How many loops are around it."""


@dataclass(eq=False, slots=True)
class Context:
    """What is known at one place. It never changes."""

    facts: Facts
    loops: tuple[Loop, ...] = ()
    guards: tuple[Guard, ...] = ()
    bindings: dict[Var, Expr] = field(default_factory=dict)

    def resolve(self, expr: Expr) -> Expr:
        """`expr` with block axes and scalar `tirx.index` results replaced by what they stand for."""
        if not expr.terms:
            return expr
        expr = expr.substitute(self.bindings)
        values: dict[Var, Expr] = {}
        for variable in expr.vars:
            if type(variable.value) is not OpResult:
                continue
            op = variable.value.op
            if isinstance(op, tirx.IndexOp) and not op.lanes:
                values[variable] = self.resolve(op.exprs[0])
            elif isinstance(op, arith.ConstantOp):
                values[variable] = const(scalar.constant_value(variable.value))
        if not values:
            return expr
        return expr.substitute(values)

    def entering(self, loop: Loop) -> Context:
        facts = self.facts.with_range(loop.var, loop.start, loop.stop)
        return Context(facts, (*self.loops, loop), self.guards, self.bindings)

    def guarded(self, conditions: Iterable[Expr], exact: bool = True) -> Context:
        resolved = [self.resolve(condition) for condition in conditions]
        if not resolved and exact:
            return self
        guards = (*self.guards, Guard(resolved, exact, len(self.loops)))
        return Context(self.facts.assume(resolved), self.loops, guards, self.bindings)


def variables_in(exprs: Iterable[Expr]) -> frozenset[Var]:
    return frozenset().union(*[e.vars for e in exprs])


def has_calls(exprs: Iterable[Expr]) -> bool:
    """Whether any has a division, a minimum or a maximum."""
    for expr in exprs:
        for monomial in expr.terms:
            for atom in monomial:
                if type(atom) is Call:
                    return True
    return False


def bounds_of(loops: Iterable[Loop]) -> list[Expr]:
    """The start and the stop of each."""
    return [bound for loop in loops for bound in (loop.start, loop.stop)]


def conditions_in(guards: Iterable[Guard]) -> list[Expr]:
    return [condition for guard in guards for condition in guard.conditions]


def conditions_of(value: SSAValue, holds: bool) -> tuple[list[Expr], bool]:
    """Index conditions that follow from a boolean being `holds`, and whether they are equivalent to it."""
    op = value.owner
    if isinstance(op, tirx.TestOp):
        if holds:
            return list(op.exprs), True
        return negate(op.exprs), True
    decides_both = arith.AndIOp if holds else arith.OrIOp
    if isinstance(op, decides_both):
        left, is_left_exact = conditions_of(op.lhs, holds)
        right, is_right_exact = conditions_of(op.rhs, holds)
        return left + right, is_left_exact and is_right_exact
    return [], False


@dataclass(eq=False)
class Site:
    """A place in a function, which is reached once for each iteration of its loops that passes its guards."""

    context: Context
    analysis: Analysis

    @property
    def loops(self) -> tuple[Loop, ...]:
        return self.context.loops

    @property
    def facts(self) -> Facts:
        return self.context.facts

    def simplified(self, exprs: Iterable[Expr]) -> tuple[Expr, ...]:
        """`exprs` in terms of the loops."""
        context = self.context
        return tuple([simplify(context.resolve(e), context.facts, fold_variables=True) for e in exprs])

    def shared_depth(self, other: Site) -> int:
        """How many loops are around both."""
        depth = 0
        for own, theirs in zip(self.context.loops, other.context.loops):
            if own is not theirs:
                break
            depth += 1
        return depth

    def varying(self, exprs: Iterable[Expr], depth: int) -> set[Var]:
        """The variables of `exprs` that may change while the first `depth` loops stand still."""
        loops = self.context.loops
        used = variables_in(exprs)
        found = {loop.var for loop in loops[depth:]} & used
        for variable in used.difference([loop.var for loop in loops]):
            if self.analysis.depth_of(variable) > depth:
                found.add(variable)
        return found

    def loaded(self, exprs: Iterable[Expr], depth: int = 0) -> set[Var]:
        """Those of the varying variables that are computed from data."""
        others = variables_in(exprs).difference([loop.var for loop in self.context.loops])
        return {variable for variable in others if self.analysis.depth_of(variable) > depth}


@dataclass(eq=False)
class Access(Site):
    """A load, a store or what a call touches, on the parameter or allocation behind any views."""

    op: Accessor
    buffer: SSAValue
    own_indices: Sequence[Expr]
    """In the op's own buffer. The lanes of a vector and the axes of a box are loops of the access."""

    writes: bool

    @cached_property
    def indices(self) -> tuple[Expr, ...]:
        buffer = self.op.buffer
        indices = self.own_indices
        while buffer is not self.buffer:
            alias = buffer.owner
            assert isinstance(alias, tirx.ViewOp | tirx.ReshapeOp)
            if isinstance(alias, tirx.ViewOp):
                indices = alias.source_indices(indices)
            else:
                indices = indices_at(flat_index(indices, alias.shape), buffers.shape_of(alias.source))
            buffer = alias.source
        return self.simplified(indices)

    @property
    def verb(self) -> str:
        return "writes" if self.writes else "reads"

    @property
    def in_bounds(self) -> list[Expr]:
        """The conditions under which it does not fail."""
        conditions: list[Expr] = []
        for index, extent in zip(self.indices, buffers.shape_of(self.buffer)):
            conditions += [index, self.context.resolve(extent) - 1 - index]
        return conditions

    def before(self, other: Access) -> bool:
        """Whether it comes first in the text."""
        return self.analysis.position.precedes(self.op, other.op)

    def __str__(self) -> str:
        return name_of(self.buffer)


class Analysis:
    """Contexts and accesses of one function, computed on demand. An edit makes it stale around that place.

    With a `root` block, that block's axes are loops over their declared ranges, and nothing is outside.
    """

    def __init__(self, op: Operation, root: stir.BlockOp | None = None) -> None:
        while type(op) is not FuncOp:
            parent = parent_of(op)
            assert parent is not None
            op = parent
        self.function = op
        self.root: Operation = root or op
        context = Context(_entry_facts(op))
        if root is not None:
            for axis in root.axes:
                context = context.entering(Loop(None, axis.var, axis.start, axis.stop))
        self._contexts: dict[Block, Context] = {self.root.regions[0].block: context}
        self._accesses: dict[Operation, Access] = {}

    def at(self, op: Operation) -> Context:
        """What holds just before `op`."""
        assert op.parent is not None
        return self.inside(op.parent)

    def inside(self, block: Block) -> Context:
        context = self._contexts.get(block)
        if context is None:
            op = block.parent_op()
            assert op is not None
            context = self._enter(op, block, self.at(op))
            self._contexts[block] = context
        return context

    def _enter(self, op: Operation, block: Block, outer: Context) -> Context:
        if type(op) is tirx.ForOp:
            start, stop, step = op.exprs
            return outer.entering(Loop(op, op.var, outer.resolve(start), outer.resolve(stop), step.offset))
        if type(op) is stir.BlockOp:
            bindings = outer.bindings | {axis.var: outer.resolve(axis.binding) for axis in op.axes}
            inner = outer.guarded(op.predicate)
            return Context(inner.facts, inner.loops, inner.guards, bindings)
        if isinstance(op, stir.InitOp):
            return outer.guarded(op.conditions)
        if isinstance(op, tirx.IfOp):
            return outer.guarded(*conditions_of(op.operands[0], block is op.then_body))
        assert isinstance(op, tirx.WhileOp)
        if block is op.header:
            return outer.entering(Loop(op, Var("iteration"), ZERO, Var("iterations").expr)).guarded([], False)
        return self.inside(op.header).guarded(*conditions_of(yielded(op.header), True)).guarded([], False)

    def depth(self, op: Operation) -> int:
        """How many loops are around `op`."""
        return len(self.at(op).loops)

    def depth_of(self, variable: Var) -> int:
        """How many loops are around the definition of a variable."""
        if not isinstance(variable.value, SSAValue):
            return 0
        block = home_of(variable.value)
        if block is None or (self.root is not self.function and not self.root.is_ancestor(block)):
            return 0
        return len(self.inside(block).loops)

    @cached_property
    def position(self) -> TextOrder:
        """The place of each op in the text."""
        return TextOrder(self.root)

    def _over_box(self, op: tirx.OpaqueAccessOp) -> tuple[Context, Sequence[Expr]]:
        context = self.at(op)
        indices: list[Expr] = []
        for start, size in zip(op.origin, op.sizes):
            counter = Var("element")
            context = context.entering(Loop(op, counter, ZERO, context.resolve(size)))
            indices.append(start + counter.expr)
        return context.guarded([], op.mode.data == "fill"), indices

    def _over_lanes(self, op: tirx.AccessOp) -> tuple[Context, Sequence[Expr]]:
        context = self.at(op)
        lanes = op.lanes
        if not lanes and op.mask is None:
            return context, op.exprs
        lane = Var("lane")
        if lanes:
            context = context.entering(Loop(op, lane, ZERO, const(lanes)))
        if op.mask is not None:
            conditions, exact = conditions_of(op.mask, True)
            context = context.guarded([c.substitute({LANE: lane.expr}) for c in conditions], exact)
        return context, [e.substitute({LANE: lane.expr}) for e in op.exprs]

    def access(self, op: Accessor) -> Access:
        found = self._accesses.get(op)
        if found is None:
            if type(op) is tirx.OpaqueAccessOp:
                context, indices = self._over_box(op)
            else:
                context, indices = self._over_lanes(cast(tirx.AccessOp, op))
            found = Access(context, self, op, root_buffer(op.buffer), indices, tirx.is_write(op))
            self._accesses[op] = found
        return found

    def site(self, block: Block) -> Site:
        return Site(self.inside(block), self)

    def accesses(self, *roots: Operation) -> list[Access]:
        """The loads and stores in `roots`, in the order of the text."""
        return [self.access(op) for root in roots for op in accessors_in(root)]

    def accesses_to(self, buffer: SSAValue) -> list[Access]:
        """The loads and stores of a buffer and of its views, in the order of the text."""
        found = [op for op in users_of(buffer) if isinstance(op, Accessor) and op in self.position]
        return [self.access(op) for op in self.position.sorted(set(found))]

    def facts_for(self, op: IndexedOp) -> Facts:
        """The facts at `op`, extended to the block axes and the `lane` in its expressions."""
        context = self.at(op)
        facts = context.facts
        if op.lanes:
            facts = facts.with_range(LANE, ZERO, const(op.lanes))
        if not context.bindings:
            return facts
        for axis in variables(op.exprs):
            binding = context.bindings.get(axis)
            if binding is not None:
                facts = facts.with_range(axis, binding, binding + 1)
        return facts

    def writes_in(self, roots: Iterable[Operation], buffers: Collection[SSAValue]) -> list[Access]:
        """The writes in `roots` to some buffers, in the order of the text."""
        ops = [op for root in roots for op in accessors_in(root)]
        return [self.access(op) for op in ops if tirx.is_write(op) and root_buffer(op.buffer) in buffers]


def _entry_facts(op: FuncOp) -> Facts:
    """Those of `function.entry_facts`, which are kept while the arguments and their shapes stay the same."""
    body = op.body.block
    known = vars(op).get("_entry_facts")
    if known is not None:
        arguments, shapes, facts = known
        if arguments is body.args and all(
            stated.parent is body and stated.exprs is exprs for stated, exprs in shapes
        ):
            return Facts(facts.limits, facts.known, facts.impossible)
    shapes = [(stated, stated.exprs) for stated in function.stated_shapes(op)]
    vars(op)["_entry_facts"] = (body.args, shapes, function.entry_facts(op))
    return _entry_facts(op)


def accessors_in(root: Operation) -> list[Accessor]:
    is_accessor = members_of((tirx.AccessOp, tirx.OpaqueAccessOp))
    return cast(list[Accessor], [op for op in walk(root) if is_accessor[type(op)]])


def is_temporary(buffer: SSAValue) -> bool:
    return type(buffer.owner) is tirx.AllocOp


def users_of(buffer: SSAValue) -> list[Operation]:
    """The ops that use a buffer or one of its aliases."""
    direct = users(buffer)
    found = list(direct)
    for op in direct:
        if isinstance(op, tirx.ViewOp | tirx.ReshapeOp):
            found += users_of(op.buffer)
    return found


def has_fixed_layout(buffer: SSAValue) -> bool:
    """Whether a reshape counts on its declared layout, or a call that does not ask for offsets."""
    kinds = set(map(type, users_of(buffer)))
    return tirx.ReshapeOp in kinds or (
        tirx.OffsetOp not in kinds and bool(kinds & {tirx.CallOp, LaunchOp, tirx.AddressOp})
    )


def is_vector(variable: Var) -> bool:
    """Whether an index variable differs from lane to lane."""
    if variable is LANE:
        return True
    return isinstance(variable.value, SSAValue) and bool(dtypes.lanes(variable.value.type))
