"""Turns vectorized loops into ops on vectors, with masks for the lanes that a branch turns off."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import IndexedOp, var
from xtir.dialects.index import LANE, ONE, ZERO, Expr, const
from xtir.dialects.index.expr import negate
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import canonicalize, enclosing, find, instantiate, move, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import remark
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import VECTOR_REDUCE
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis, is_vector
from xtir.passes.analysis.reductions import Update, update_of
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.context import PassContext
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.tirx.serialize_dependent_loops import SerializeDependentLoops

_MOST_LANES = 256
_MOST_IRREGULAR_LANES = 64
"""LLVM takes many seconds over longer vectors with masks or gathers, if the CPU has none for their type."""
_STRIP_LANES = 16


class _Scalar(Exception):
    """The loop has something that has no vector form."""


@dataclass
class _Mask:
    """The lanes that are on: those that meet `conditions` and have `value` set."""

    conditions: tuple[Expr, ...] = ()
    value: SSAValue | None = None
    first_lane_on: bool = True
    """Then whatever is the same in every lane can be done once, as a scalar."""

    def narrowed(self, value: SSAValue, emitter: Emitter) -> _Mask:
        if self.value is not None:
            value = emitter.op("arith.andi", self.value, value)
        return _Mask(self.conditions, value, False)


def _varies(*exprs: Expr) -> bool:
    return any(is_vector(variable) for expr in exprs for variable in expr.vars)


class _Vectorizer:
    def __init__(self, loop: tirx.ForOp, lanes: int, update: Update | None) -> None:
        self.loop = loop
        self.lanes = lanes
        self.update = update
        self.values: dict[SSAValue, SSAValue] = {}
        self.per_lane: set[SSAValue] = set()

    def get(self, value: SSAValue, emitter: Emitter) -> SSAValue:
        if value is self.loop.value:
            return emitter.index(LANE.expr, self.lanes)
        return self.values.get(value, value)

    def lanes_for(self, exprs: Sequence[Expr]) -> int:
        if _varies(*exprs):
            return self.lanes
        return 0

    def exprs(self, op: IndexedOp) -> list[Expr]:
        renamed = {var(o): var(self.values[o]).expr for o in op.operands[op.fixed :] if o in self.values}
        return [e.substitute({**renamed, self.loop.var: LANE.expr}) for e in op.exprs]

    def mask(self, mask: _Mask, emitter: Emitter) -> SSAValue | None:
        if not mask.conditions:
            return mask.value
        test = emitter.test(mask.conditions, self.lanes)
        if mask.value is None:
            return test
        return emitter.op("arith.andi", test, mask.value)

    def body(self, block: Block, emitter: Emitter, mask: _Mask) -> SSAValue | None:
        """Emit the ops of `block`, and return what it yields."""
        for op in block.ops:
            emitter.location = op.location
            if isinstance(op, tirx.YieldOp):
                return self.get(yielded(block), emitter)
            if (result := self.op(op, emitter, mask)) is not None:
                self.values[op.results[0]] = result
        return None

    def op(self, op: Operation, emitter: Emitter, mask: _Mask) -> SSAValue | None:
        if self.update is not None and op in (self.update.load, self.update.store):
            return self.accumulate(self.update, op, emitter, mask)
        match op:
            case tirx.AccessOp():
                return self.access(op, emitter, mask)
            case tirx.IfOp():
                return self.branch(op, emitter, mask)
            case IndexedOp():
                return self.indexed(op, emitter, mask)
            case arith.ConstantOp() | tirx.UndefOp():
                return instantiate([op], {}, emitter)[op.results[0]]
            case tirx.AssumeOp():
                return None
        if op.name not in scalar.OPS:
            raise _Scalar(op.name)
        operands = [self.get(operand, emitter) for operand in op.operands]
        return emitter.op(op.name, *operands, to=op.results[0].type, predicate=scalar.predicate_of(op))

    def indexed(self, op: IndexedOp, emitter: Emitter, mask: _Mask) -> SSAValue | None:
        exprs = self.exprs(op)
        match op:
            case tirx.TestOp():
                return emitter.test(exprs, self.lanes_for(exprs))
            case tirx.IndexOp():
                return emitter.index(exprs[0], self.lanes_for(exprs))
            case tirx.ForOp() if not _varies(*exprs):
                start, stop, step = exprs
                kind = "unrolled" if op.kind == "unrolled" else "serial"
                loop = emitter.add(tirx.ForOp.get(op.label, stop, kind, start, step))
                self.values[op.value] = loop.value
                self.body(op.body, emitter.into(loop.body), mask)
            case tirx.AllocOp() if exprs and not _varies(*exprs):
                self.per_lane.add(op.buffer)
                shape = [*exprs[:-1], exprs[-1] * self.lanes]
                return emitter.value(
                    tirx.AllocOp.get(name_of(op.buffer), buffers.dtype_of(op.buffer), shape, "local")
                )
            case tirx.PrefetchOp():
                # Only for the first lane: a hint for each would cost more than it saves.
                if not _varies(*(index.substitute({LANE: ZERO}) for index in exprs)):
                    instantiate([op], {self.loop.var: ZERO}, emitter, dict(self.values))
            case tirx.CheckIndexOp() if mask.first_lane_on and not _varies(*exprs):
                index, extent = exprs
                emitter.add(tirx.CheckIndexOp.get(index, extent, op.subject.data))
            case _:
                raise _Scalar(op.name)
        return None

    def access(self, op: tirx.AccessOp, emitter: Emitter, mask: _Mask) -> SSAValue | None:
        buffer = self.get(op.buffer, emitter)
        indices = self.exprs(op)
        if op.buffer in self.per_lane:
            indices[-1] = indices[-1] * self.lanes + LANE.expr
        same_place = mask.first_lane_on and not _varies(*indices)
        if not isinstance(op, tirx.StoreOp):
            if same_place:
                return emitter.value(tirx.LoadOp.get(buffer, indices))
            return emitter.value(tirx.LoadOp.get(buffer, indices, self.lanes, self.mask(mask, emitter)))
        stored = self.get(op.value, emitter)
        if same_place and not dtypes.lanes(stored.type):
            emitter.add(tirx.StoreOp.get(stored, buffer, indices))
        else:
            enabled = self.mask(mask, emitter)
            emitter.add(tirx.StoreOp.get(emitter.broadcast(stored, self.lanes), buffer, indices, enabled))
        return None

    def accumulate(self, update: Update, op: Operation, emitter: Emitter, mask: _Mask) -> SSAValue | None:
        """Each lane starts from the identity; the store combines the lanes, and then the old value."""
        dtype = buffers.dtype_of(update.store.buffer)
        indices = self.exprs(update.store)
        if _varies(*indices) or not mask.first_lane_on:
            raise _Scalar("accumulation")
        identity = emitter.constant(scalar.neutral(update.combiner, dtype), dtype, self.lanes)
        if op is update.load:
            return identity
        terms = self.get(update.store.value, emitter)
        if (enabled := self.mask(mask, emitter)) is not None:
            terms = emitter.op("arith.select", enabled, terms, identity)
        total = emitter.value(tirx.ReduceOp.get(update.combiner, terms))
        old = emitter.value(tirx.LoadOp.get(update.store.buffer, indices))
        emitter.add(tirx.StoreOp.get(emitter.op(update.combiner, old, total), update.store.buffer, indices))
        return None

    def branch(self, op: tirx.IfOp, emitter: Emitter, mask: _Mask) -> SSAValue | None:
        condition = self.get(op.condition, emitter)
        if not dtypes.lanes(condition.type):
            return self.uniform_branch(op, condition, emitter, mask)
        test = condition.owner
        if isinstance(test, tirx.TestOp):
            if op.else_body.first_op is None:
                return self.guarded(op.then_body, test.exprs, emitter, mask)
            then_mask = _Mask((*mask.conditions, *test.exprs), mask.value, False)
            else_mask = _Mask((*mask.conditions, *negate(test.exprs)), mask.value, False)
        else:
            opposite = emitter.op("arith.xori", condition, emitter.constant(1, dtypes.BOOL))
            then_mask = mask.narrowed(condition, emitter)
            else_mask = mask.narrowed(opposite, emitter)
        if_true = self.body(op.then_body, emitter, then_mask)
        if_false = self.body(op.else_body, emitter, else_mask)
        if if_true is None or if_false is None:
            return None
        return emitter.op("arith.select", condition, if_true, if_false)

    def uniform_branch(
        self, op: tirx.IfOp, condition: SSAValue, emitter: Emitter, mask: _Mask
    ) -> SSAValue | None:
        types = [dtypes.vector(type, self.lanes) for type in op.result_types]
        branch = emitter.add(tirx.IfOp.get(condition, types))
        for old, new in zip(op.regions, branch.regions):
            inner = emitter.into(new.block)
            result = self.body(old.block, inner, mask)
            if result is not None:
                inner.add(tirx.YieldOp.get(inner.broadcast(result, self.lanes)))
        return next(iter(branch.results), None)

    def guarded(self, block: Block, conditions: Sequence[Expr], emitter: Emitter, mask: _Mask) -> None:
        """A guard that fails from some lane on is a scalar branch on lane 0, and a mask inside it."""
        varying = [c for c in conditions if _varies(c)]
        never_rising = [c for c in conditions if not _varies(c) or (c.stride(LANE) or 0) < 0]
        first_lane = [c.substitute({LANE: ZERO}) for c in never_rising]
        first_lane = [c for c in first_lane if not _varies(c)]
        on = mask.first_lane_on and len(first_lane) == len(conditions)
        self.body(block, emitter.guard(first_lane), _Mask((*mask.conditions, *varying), mask.value, on))


def _sole_update(loop: tirx.ForOp) -> Update | None:
    """The loop's last store, if it accumulates, and any others are an init in the first iteration."""
    stores = find(loop, tirx.StoreOp)
    if not stores or find(loop, tirx.OpaqueAccessOp):
        return None
    *inits, last = stores
    update = update_of(last)
    if update is None:
        return None
    buffer = root_buffer(last.buffer)
    if [load for load in find(loop, tirx.LoadOp) if root_buffer(load.buffer) is buffer] != [update.load]:
        return None
    if inits and enclosing(last, tirx.ForOp) is not loop:
        return None  # an init would come between two updates of the first iteration
    analysis = Analysis(loop)
    is_first = loop.start - loop.var.expr
    if all(root_buffer(init.buffer) is buffer and analysis.at(init).facts.proves(is_first) for init in inits):
        return update
    return None


def _is_regular(loop: tirx.ForOp) -> bool:
    """Whether the vector form needs no masks, gathers or scatters."""
    if loop.stop.offset.bit_count() != 1 or find(loop, tirx.IfOp):
        return False
    indices = [index for access in find(loop, tirx.AccessOp) for index in access.exprs]
    owners = [v.value.owner for index in indices for v in index.vars - {LANE}]
    if any(isinstance(owner, Operation) and loop.is_ancestor(owner) for owner in owners):
        return False
    return all(index.stride(loop.var) in (0, 1) for index in indices)


def _has_vectors(loop: tirx.ForOp) -> bool:
    return any(dtypes.lanes(value.type) for op in walk(loop) for value in (*op.operands, *op.results))


def _strip_mine(loop: tirx.ForOp, lanes: int, kind: str) -> None:
    """Make `loop` the inner loop, of a constant length, of a new one."""
    emitter = Emitter.before(loop)
    outer = emitter.add(tirx.ForOp.get(f"{loop.label}_outer", loop.stop.ceildiv(lanes), kind))
    body = list(loop.body.ops)
    position = outer.var.expr * lanes + loop.var.expr
    instantiate(body, {loop.var: position}, emitter.into(loop.body).guard([loop.stop - 1 - position]))
    for op in reversed(body):
        edits.erase(op)
    loop.set_exprs([ZERO, const(lanes), ONE])
    move([loop], emitter.into(outer.body))


class _Vectorize(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        reduces = VECTOR_REDUCE in op.attributes and op.kind == "serial" and _sole_update(op) is not None
        if op.kind != "vectorized" and not reduces:
            return
        op.set_kind("serial")
        if _has_vectors(op) or PassContext.current().option("tirx.disable_vectorize"):
            return
        canonicalize(op)
        if op.stop.terms or op.stop.offset > _MOST_LANES:
            _strip_mine(op, _STRIP_LANES, "serial")
        elif op.stop.offset > _MOST_IRREGULAR_LANES and not _is_regular(op):
            _strip_mine(op, _STRIP_LANES, "unrolled")
        update = None
        if reduces:
            update = _sole_update(op)  # again, as cutting it into strips copies the body
            if update is None:
                return
        count = op.stop.offset
        if count < 2:
            return
        lanes = 1 << (count - 1).bit_length()
        mask = _Mask()
        if count < lanes:
            mask = _Mask((count - 1 - LANE.expr,))
        scratch = Block()
        try:
            _Vectorizer(op, lanes, update).body(op.body, Emitter(scratch.add_op), mask)
        except _Scalar as obstacle:
            remark(f"the loop {op.label} stays scalar, as its {obstacle} has no vector form")
            scratch.drop_all_references()
            return
        move(scratch.ops, Emitter.before(op))
        rewriter.erase(op)


@dataclass(frozen=True)
class VectorizeLoop(FunctionPass):
    """Replaces each vectorized loop by ops on vectors, one lane an iteration.

    Branches that differ between lanes become masks. A loop of unknown length or of more than 256
    iterations (64, if it needs masks or gathers) is first cut into strips of 16. A loop becomes serial if
    it holds a `while`, an assertion, or an inner bound or a bounds check that differs between lanes.
    A serial loop with the annotation `vector_reduce` that accumulates into one element is vectorized too.
    Runs after `lower-opaque-block`. It first runs `serialize-dependent-loops`, unless that has been done and
    `proved` is set.
    """

    name = "vectorize-loop"
    _: KW_ONLY
    proved: bool = False

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
        if not self.proved:
            SerializeDependentLoops().run(function)
        apply_patterns(function, _Vectorize(), inner_first=True)
