"""Recognizes the five blocks of an attention, from the sum of weighted values that ends it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import arith, math
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO, Expr, Var, simplify
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.rewriting import enclosing, find, free_values, is_statement, walk
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.control import yielded
from xtir.passes.analysis.accesses import Analysis, conditions_of, is_temporary, users_of
from xtir.passes.analysis.reductions import update_of
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import own_nest, statements_between, whole_nest
from xtir.schedule.primitives.checks.stages import Stage

_LOWEST_HALF = -65504
_FORM = (
    "It takes five blocks: S += Q * K, X = f(S), M = max(M, X), L += exp(X - M), "
    "and O += exp(X - M) / L * V. Inline the other stages between them first."
)


def _refusal(problem: str, op: Operation) -> ScheduleError:
    return ScheduleError(f"needs {problem}", op, remedy=_FORM)


def computation(value: SSAValue, block: stir.BlockOp) -> list[Operation]:
    """The ops of a block's body that a value is computed by."""
    needed = {value.owner}
    found: list[Operation] = []
    for op in reversed(list(block.body.ops)):
        if op in needed:
            needed.update(operand.owner for operand in free_values(op))
            found.append(op)
    return found[::-1]


def _loads(value: SSAValue, block: stir.BlockOp) -> list[tirx.LoadOp]:
    return [load for op in computation(value, block) for load in find(op, tirx.LoadOp)]


def _unwidened(value: SSAValue) -> SSAValue:
    return value.owner.input if isinstance(value.owner, arith.ExtFOp) else value


@dataclass
class Part:
    """One of the blocks. `axes` gives its axes in terms of those of the last, or of the depth."""

    block: stir.BlockOp
    store: tirx.StoreOp
    axes: dict[Var, Expr]

    @staticmethod
    def of(block: stir.BlockOp) -> Part:
        """The block must run each of its instances once, in a nest of its own."""
        Stage(block)
        statements = [op for op in block.body.ops if is_statement(op) and op is not block.init]
        if len(statements) != 1 or not isinstance(store := statements[0], tirx.StoreOp) or store.lanes:
            raise _refusal(f"{describe(block)} to be one store", block)
        nest = own_nest(block)
        loops = {(loop.var.expr, loop.stop) for loop in nest if loop.is_canonical and loop.stop != 1}
        axes = [(axis.binding, axis.stop) for axis in block.axes if axis.stop != 1]
        is_plain = len(loops) == len(axes) == sum(loop.extent != 1 for loop in nest) and loops == set(axes)
        is_plain &= not block.predicate and all(axis.start == 0 for axis in block.axes)
        is_plain &= all(loop.kind == "serial" for loop in nest)
        if not is_plain or not isinstance(whole_nest(block).parent_op(), FuncOp):
            raise _refusal(f"{describe(block)} to have a plain loop for each axis, and to stand alone", block)
        own = {axis.var: ZERO if axis.stop == 1 else axis.var.expr for axis in block.axes}
        return Part(block, store, own)

    @property
    def steps(self) -> list[stir.Axis]:
        return [axis for axis in self.block.axes if axis.kind == "R" and axis.stop != 1]

    def indices(self, op: tirx.AccessOp) -> list[Expr]:
        return [index.substitute(self.axes) for index in op.exprs]

    def producer(self, load: tirx.LoadOp) -> Part:
        """The block that alone writes what `load` reads, with its spatial axes at that element."""
        writes = [op for op in users_of(load.buffer) if tirx.is_write(op)]
        blocks = {enclosing(op, stir.BlockOp) for op in writes}
        block = blocks.pop() if len(blocks) == 1 else None
        if block is None or not is_temporary(load.buffer):
            raise _refusal(f"{name_of(load.buffer)} to be a temporary that one block writes", load)
        part = Part.of(block)
        spatial = [axis for axis in block.axes if axis.kind != "R" and axis.stop != 1]
        written = part.indices(part.store)
        moving = [
            (index, extent) for index, extent in zip(written, buffers.shape_of(load.buffer)) if extent != 1
        ]
        if len(moving) != len(spatial) or set(moving) != {(axis.var.expr, axis.stop) for axis in spatial}:
            raise _refusal(f"{describe(block)} to write all of {name_of(load.buffer)}, by its axes", block)
        place = dict(zip(written, self.indices(load)))
        part.axes |= {axis.var: place[axis.var.expr] for axis in spatial}
        return part

    def term(self, combiner: str) -> SSAValue:
        """What it accumulates. A sum starts from zero, and a maximum from below any logit that matters."""
        update = update_of(self.store)
        seeds = [] if self.block.init is None else find(self.block.init, tirx.StoreOp)
        if update is not None and [op.name for op in update.chain] == [combiner] and len(seeds) == 1:
            seed = scalar.constant_value(seeds[0].value)
            is_neutral = seed == 0 if combiner == "arith.addf" else seed is not None and seed <= _LOWEST_HALF
            is_same = (seeds[0].buffer, seeds[0].exprs) == (self.store.buffer, self.store.exprs)
            is_along_steps = not any(
                axis.var in index.vars for axis in self.steps for index in self.store.exprs
            )
            if is_neutral and is_same and is_along_steps and len(self.steps) == 1:
                return next(value for value in update.chain[0].operands if value is not update.load.value)
        raise _refusal(f"{describe(self.block)} to reduce one axis by {combiner}, from its init", self.block)

    def run_along(self, step: stir.Axis) -> None:
        if self.steps[0].stop != step.stop:
            raise _refusal(f"{describe(self.block)} to run over the same keys as the sum", self.block)
        self.axes[self.steps[0].var] = step.var.expr

    def plain(self, value: SSAValue) -> SSAValue:
        """The value behind changes of precision, and behind conditions that always hold."""
        op = value.owner
        if isinstance(op, arith.ExtFOp | arith.TruncFOp):
            return self.plain(op.input)
        if isinstance(op, tirx.IfOp):
            conditions, is_exact = conditions_of(op.condition, True)
            if is_exact and Analysis(self.block, root=self.block).at(op).facts.proves_all(conditions):
                return self.plain(yielded(op.then_body))
        return value

    def load(self, value: SSAValue) -> tirx.LoadOp | None:
        op = self.plain(value).owner
        return op if isinstance(op, tirx.LoadOp) else None

    def exponential(self, value: SSAValue) -> tuple[tirx.LoadOp, tirx.LoadOp] | None:
        """The loads of `exp(X - M)`."""
        op = self.plain(value).owner
        difference = self.plain(op.operand).owner if isinstance(op, math.ExpOp) else None
        if not isinstance(difference, arith.SubfOp):
            return None
        logit = self.load(difference.lhs)
        peak = self.load(difference.rhs)
        return None if logit is None or peak is None else (logit, peak)

    def fraction(self, value: SSAValue) -> tuple[list[SSAValue], list[SSAValue]]:
        """The factors above and below the line."""
        value = self.plain(value)
        op = value.owner
        if not isinstance(op, arith.MulfOp | arith.DivfOp):
            return ([] if scalar.constant_value(value) == 1 else [value]), []
        above, below = self.fraction(op.lhs)
        more_above, more_below = self.fraction(op.rhs)
        if isinstance(op, arith.DivfOp):
            return above + more_below, below + more_above
        return above + more_above, below + more_below

    def reads_as(self, load: tirx.LoadOp, other: Part, theirs: tirx.LoadOp) -> bool:
        return load.buffer is theirs.buffer and self.indices(load) == other.indices(theirs)


class Operand(NamedTuple):
    """The queries, the keys or the values, as a block computes an element of them."""

    part: Part
    value: SSAValue


def _depends_on(operand: Operand, last: stir.BlockOp) -> set[Var]:
    """The variables of `Part.axes` that its value changes with."""
    facts = Analysis(last, root=last).inside(last.body).facts
    used: set[Var] = set()
    for op in computation(operand.value, operand.part.block):
        for inner in walk(op):
            exprs: Sequence[Expr] = getattr(inner, "exprs", ())
            if not exprs:
                exprs = [e for variable, e in operand.part.axes.items() if variable.value in inner.operands]
                used.update(variable for expr in exprs for variable in expr.vars)
                continue
            for expr in exprs:
                used |= simplify(expr.substitute(operand.part.axes), facts).vars
    return used


class _Softmax(NamedTuple):
    logits: Part
    peak: Part
    total: Part


def _softmax_in(last: Part, weight: SSAValue) -> _Softmax:
    above, below = last.fraction(weight)
    exponential = last.exponential(above[0]) if len(above) == 1 else None
    divisor = last.load(below[0]) if len(below) == 1 else None
    if exponential is None or divisor is None:
        raise _refusal(f"{describe(last.block)} to weigh values by a softmax", last.block)
    logit, largest = exponential
    (step,) = last.steps
    softmax = _Softmax(last.producer(logit), last.producer(largest), last.producer(divisor))
    compared = softmax.peak.load(softmax.peak.term("arith.maximumf"))
    summed = softmax.total.exponential(softmax.total.term("arith.addf"))
    softmax.peak.run_along(step)
    softmax.total.run_along(step)
    is_of_rows = not any(step.var in index.vars for load in (largest, divisor) for index in load.exprs)
    if compared is None or not softmax.peak.reads_as(compared, last, logit) or not is_of_rows:
        raise _refusal(
            f"{describe(softmax.peak.block)} to find the largest logit of a row", softmax.peak.block
        )
    if summed is None or not all(map(softmax.total.reads_as, summed, [last] * 2, exponential)):
        raise _refusal(f"{describe(softmax.total.block)} to sum the same exponentials", softmax.total.block)
    return softmax


def _scores_in(logits: Part) -> tuple[Part, list[tirx.LoadOp]]:
    """The product that the logits are made of, and their loads of it."""
    loads = find(logits.block, tirx.LoadOp)
    for load in loads:
        writers = [enclosing(op, stir.BlockOp) for op in users_of(load.buffer) if tirx.is_write(op)]
        if not any(writer is not None and writer.init is not None for writer in writers):
            continue
        own = [other for other in loads if other.buffer is load.buffer]
        if logits.block.init is None and all(other.exprs == load.exprs for other in own):
            return logits.producer(load), own
    raise _refusal(f"{describe(logits.block)} to compute a logit from one element of a product", logits.block)


def _require_apart(parts: Sequence[Part]) -> None:
    """The blocks follow each other, only they use their results, and their inputs do not change."""
    nests = [whole_nest(part.block) for part in parts]
    span = statements_between(nests[0], nests[-1])
    if len(set(nests)) < len(nests) or [op for op in span if op in nests] != nests:
        raise _refusal("five blocks, in this order", parts[-1].block)
    own = [part.store.buffer for part in parts]
    for buffer in own[:-1]:
        for user in users_of(buffer):
            if not any(nest.is_ancestor(user) for nest in nests):
                raise _refusal(f"nothing else to use {name_of(buffer)}", user)
    analysis = Analysis(nests[0])
    inputs = {access.buffer for access in analysis.accesses(*nests)}.difference(own)
    for write in analysis.writes_in(span, inputs):
        readers = [access for access in analysis.accesses(*nests) if access.buffer is write.buffer]
        if any(reader.before(write) for reader in readers):
            raise _refusal(f"{write} to stay the same while it is used", write.op)


@dataclass
class Attention:
    """`last` sums over `step`. Of its other axes, `rows` share the keys and values, and `outer` do not."""

    parts: list[Part]
    scores: Part
    logits: Part
    score_loads: list[tirx.LoadOp]
    last: Part
    query: Operand
    key: Operand
    value: Operand
    depth: stir.Axis
    step: stir.Axis
    feature: stir.Axis
    outer: list[stir.Axis]
    rows: list[stir.Axis]

    @staticmethod
    def of(block: stir.BlockOp) -> Attention:
        last = Part.of(block)
        product = last.term("arith.addf").owner
        if not isinstance(product, arith.MulfOp):
            raise _refusal(f"{describe(block)} to sum products", block)
        weight, weighted = product.operands
        if not any(isinstance(op, math.ExpOp) for op in computation(weight, block)):
            weight, weighted = weighted, weight
        softmax = _softmax_in(last, weight)
        scores, score_loads = _scores_in(softmax.logits)
        parts = [scores, *softmax, last]
        _require_apart(parts)
        term = scores.term("arith.addf").owner
        if not isinstance(term, arith.MulfOp):
            raise _refusal(f"{describe(scores.block)} to sum products", scores.block)
        (step,) = last.steps
        query, key = (Operand(scores, _unwidened(factor)) for factor in term.operands)
        if step.var in _depends_on(query, block):
            query, key = key, query
        value = Operand(last, _unwidened(weighted))
        results = {part.store.buffer for part in parts}
        inputs = [load for part, each in (query, key, value) for load in _loads(each, part.block)]
        inputs += [load for load in find(softmax.logits.block, tirx.LoadOp) if load not in score_loads]
        if step.var in _depends_on(query, block) or any(load.buffer in results for load in inputs):
            raise _refusal("the queries, the keys and the values to come from outside", scores.block)

        spatial = [axis for axis in block.axes if axis.kind != "R" and axis.stop != 1]
        of_logits = {variable for index in softmax.logits.axes.values() for variable in index.vars}
        features = [axis for axis in spatial if axis.var not in of_logits]
        (depth,) = scores.steps
        if len(features) != 1 or features[0].stop.terms or depth.stop.terms:
            raise _refusal("one axis of features for the keys and one for the values, of fixed sizes", block)
        if last.store.buffer in inputs or [axis.kind for axis in Stage(block).facts.carrying] != ["R"]:
            raise _refusal(f"each element that {describe(block)} writes to have one sum", block)
        shared = _depends_on(key, block) | _depends_on(value, block)
        rows = [axis for axis in spatial if axis.var not in shared and axis is not features[0]]
        rows.sort(key=lambda axis: not axis.stop.terms)
        rows = [axis for axis in rows if axis is rows[0] or not axis.stop.terms]  # a divisor is a constant
        outer = [axis for axis in spatial if axis not in (*rows, *features)]
        operands = query, key, value
        return Attention(
            parts, scores, softmax.logits, score_loads, last, *operands, depth, step, features[0], outer, rows
        )
