"""Each point of a function in terms of its loops: what is known there, and which elements are accessed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import buffers, dtypes, function, scalar, stir, tirx
from xtir.dialects.caching import cached_property
from xtir.dialects.index import LANE, ZERO, Expr, Facts, Var, const, simplify
from xtir.dialects.index.expr import flat_index, negate, product, variables
from xtir.dialects.indexed import IndexedOp
from xtir.dialects.launch import LaunchOp
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import walk
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.text_order import TextOrder

Accessor = tirx.AccessOp | tirx.OpaqueAccessOp


@dataclass(frozen=True, eq=False)
class Loop:
    """A counted loop; or the iterations of a `while` or the lanes of a vector access, seen as one."""

    op: Operation | None
    var: Var
    start: Expr
    stop: Expr
    step: int = 1

    @property
    def extent(self) -> Expr:
        return (self.stop - self.start).ceildiv(self.step)


@dataclass(frozen=True, eq=False)
class Guard:
    """A reason why a region may not run. Unless it is `exact`, `conditions` are only necessary for it."""

    conditions: Sequence[Expr]
    exact: bool
    depth: int
    """How many loops are around it."""


@dataclass(frozen=True, eq=False)
class Context:
    facts: Facts
    loops: tuple[Loop, ...] = ()
    guards: tuple[Guard, ...] = ()
    bindings: dict[Var, Expr] = field(default_factory=dict)

    def resolve(self, expr: Expr) -> Expr:
        """`expr` with block axes and scalar `tirx.index` results replaced by what they stand for."""
        expr = expr.substitute(self.bindings)
        owners = {v: getattr(v.value, "owner", None) for v in expr.vars}
        values = {
            v: self.resolve(op.exprs[0])
            for v, op in owners.items()
            if isinstance(op, tirx.IndexOp) and not op.lanes
        }
        values |= {
            v: const(scalar.constant_value(v.value))
            for v, op in owners.items()
            if isinstance(op, arith.ConstantOp)
        }
        return expr.substitute(values)

    def entering(self, loop: Loop) -> Context:
        return Context(
            self.facts.with_range(loop.var, loop.start, loop.stop),
            (*self.loops, loop),
            self.guards,
            self.bindings,
        )

    def guarded(self, conditions: Iterable[Expr], exact: bool = True) -> Context:
        resolved = [self.resolve(condition) for condition in conditions]
        if not resolved and exact:
            return self
        guards = (*self.guards, Guard(resolved, exact, len(self.loops)))
        return Context(self.facts.assume(resolved), self.loops, guards, self.bindings)


def conditions_of(value: SSAValue, holds: bool) -> tuple[list[Expr], bool]:
    """Index conditions that follow from a boolean being `holds`, and whether they are equivalent to it."""
    op = value.owner
    if isinstance(op, tirx.TestOp):
        return list(op.exprs) if holds else negate(op.exprs), True
    if isinstance(op, arith.AndIOp if holds else arith.OrIOp):
        (a, a_exact), (b, b_exact) = (conditions_of(operand, holds) for operand in op.operands)
        return a + b, a_exact and b_exact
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
        return tuple(simplify(self.context.resolve(e), self.facts, fold_variables=True) for e in exprs)

    def shared_depth(self, other: Site) -> int:
        """How many loops are around both."""
        pairs = list(zip(self.loops, other.loops))
        return next((n for n, (a, b) in enumerate(pairs) if a is not b), len(pairs))

    def varying(self, exprs: Iterable[Expr], depth: int) -> set[Var]:
        """The variables of `exprs` that may change while the first `depth` loops stand still."""
        inner = {loop.var for loop in self.loops[depth:]}
        used = frozenset().union(*[e.vars for e in exprs])
        return {v for v in used if v in inner or self.analysis.depth_of(v) > depth}

    def loaded(self, exprs: Iterable[Expr], depth: int = 0) -> set[Var]:
        """Those of the varying variables that are computed from data."""
        return self.varying(exprs, depth) - {loop.var for loop in self.loops}


@dataclass(eq=False)
class Access(Site):
    """A load, a store or what a call touches, on the parameter or allocation behind any views."""

    op: Accessor
    buffer: SSAValue
    own_indices: Sequence[Expr]
    """In the op's own buffer. The lanes of a vector and the axes of a box are loops of the access."""

    @property
    def writes(self) -> bool:
        return tirx.is_write(self.op)

    @cached_property
    def indices(self) -> tuple[Expr, ...]:
        buffer, indices = self.op.buffer, self.own_indices
        while isinstance(alias := buffer.owner, tirx.ViewOp | tirx.ReshapeOp):
            if isinstance(alias, tirx.ViewOp):
                indices = alias.source_indices(indices)
            else:
                flat, shape = flat_index(indices, alias.shape), buffers.shape_of(alias.source)
                digits = [flat // product(shape[axis + 1 :]) for axis in range(len(shape))]
                indices = digits[:1] + [digit % extent for digit, extent in zip(digits[1:], shape[1:])]
            buffer = alias.source
        return self.simplified(indices)

    @property
    def in_bounds(self) -> list[Expr]:
        """The conditions under which it does not fail."""
        shape = map(self.context.resolve, buffers.shape_of(self.buffer))
        return [c for index, extent in zip(self.indices, shape) for c in (index, extent - 1 - index)]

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
        while not isinstance(op, FuncOp):
            parent = op.parent_op()
            assert parent is not None
            op = parent
        self.function = op
        self.root: Operation = root or op
        context = Context(function.entry_facts(op))
        for axis in root.axes if root else ():
            context = context.entering(Loop(None, axis.var, axis.start, axis.stop))
        self._contexts: dict[Block, Context] = {self.root.regions[0].block: context}
        self._accesses: dict[Operation, Access] = {}

    def at(self, op: Operation) -> Context:
        """What holds just before `op`."""
        assert op.parent is not None
        return self.inside(op.parent)

    def inside(self, block: Block) -> Context:
        if (context := self._contexts.get(block)) is None:
            op = block.parent_op()
            assert op is not None
            context = self._contexts[block] = self._enter(op, block, self.at(op))
        return context

    def _enter(self, op: Operation, block: Block, outer: Context) -> Context:
        if isinstance(op, tirx.ForOp):
            return outer.entering(Loop(op, op.var, outer.resolve(op.start), outer.resolve(op.stop), op.step))
        if isinstance(op, stir.BlockOp):
            bindings = outer.bindings | {axis.var: outer.resolve(axis.binding) for axis in op.axes}
            return replace(outer.guarded(op.predicate), bindings=bindings)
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
        owner = getattr(variable.value, "owner", None)
        block = owner.parent if isinstance(owner, Operation) else owner
        if block is None or (self.root is not self.function and not self.root.is_ancestor(block)):
            return 0
        return len(self.inside(block).loops)

    @cached_property
    def position(self) -> TextOrder:
        """The place of each op in the text."""
        return TextOrder(self.root)

    def access(self, op: Accessor) -> Access:
        if op in self._accesses:
            return self._accesses[op]
        if isinstance(op, tirx.OpaqueAccessOp):
            context, indices = self.at(op), []
            for start, size in zip(op.origin, op.sizes):
                context = context.entering(Loop(op, counter := Var("element"), ZERO, context.resolve(size)))
                indices.append(start + counter.expr)
            context = context.guarded([], op.mode.data == "fill")
        else:
            context, lane = self.at(op), Var("lane")
            if op.lanes:
                context = context.entering(Loop(op, lane, ZERO, const(op.lanes)))
            if op.mask is not None:
                conditions, exact = conditions_of(op.mask, True)
                context = context.guarded([c.substitute({LANE: lane.expr}) for c in conditions], exact)
            indices = [e.substitute({LANE: lane.expr}) for e in op.exprs]
        self._accesses[op] = Access(context, self, op, root_buffer(op.buffer), indices)
        return self._accesses[op]

    def site(self, block: Block) -> Site:
        return Site(self.inside(block), self)

    def accesses(self, *roots: Operation) -> list[Access]:
        """The loads and stores in `roots`, in the order of the text."""
        return [self.access(op) for root in roots for op in walk(root) if isinstance(op, Accessor)]

    def accesses_to(self, buffer: SSAValue) -> list[Access]:
        """The loads and stores of a buffer and of its views, in the order of the text."""
        found, aliases = [], [buffer]
        for alias in aliases:
            for op in {use.operation: None for use in alias.uses}:
                if isinstance(op, tirx.ViewOp | tirx.ReshapeOp):
                    aliases.append(op.buffer)
                elif isinstance(op, Accessor) and op in self.position:
                    found.append(op)
        return [self.access(op) for op in sorted(found, key=self.position.__getitem__)]

    def facts_for(self, op: IndexedOp) -> Facts:
        """The facts at `op`, extended to the block axes and the `lane` in its expressions."""
        context = self.at(op)
        facts = context.facts.with_range(LANE, ZERO, const(op.lanes)) if op.lanes else context.facts
        for axis in variables(op.exprs) if context.bindings else ():
            if (binding := context.bindings.get(axis)) is not None:
                facts = facts.with_range(axis, binding, binding + 1)
        return facts


def is_temporary(buffer: SSAValue) -> bool:
    return isinstance(buffer.owner, tirx.AllocOp)


def users_of(buffer: SSAValue) -> list[Operation]:
    """The ops that use a buffer or one of its aliases."""
    users = list({use.operation: None for use in buffer.uses})
    return users + [
        u for op in users if isinstance(op, tirx.ViewOp | tirx.ReshapeOp) for u in users_of(op.buffer)
    ]


def has_fixed_layout(buffer: SSAValue) -> bool:
    """Whether a reshape counts on its declared layout, or a call that does not ask for offsets."""
    kinds = set(map(type, users_of(buffer)))
    return tirx.ReshapeOp in kinds or (
        tirx.OffsetOp not in kinds and bool(kinds & {tirx.CallOp, LaunchOp, tirx.AddressOp})
    )


def is_vector(variable: Var) -> bool:
    """Whether an index variable differs from lane to lane."""
    return variable is LANE or (
        isinstance(variable.value, SSAValue) and bool(dtypes.lanes(variable.value.type))
    )
