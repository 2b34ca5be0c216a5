"""The primitive that computes an attention tile by tile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO, Expr, Var, const, maximum, minimum, simplify_conditions
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.index.ranges import interval
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, find, instantiate
from xtir.dialects.sched import Primitives
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.tirx.annotations import SIDE
from xtir.dialects.tirx.control import yielded
from xtir.passes.analysis.accesses import Analysis, conditions_of, is_temporary
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.lookups import scope_of, whole_nest
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.attention import Attention, Operand, computation
from xtir.schedule.primitives.edits.blocks import NewBlock
from xtir.schedule.primitives.edits.buffers import declare, discard
from xtir.schedule.primitives.edits.nests import simplify_body

BlockT = TypeVar("BlockT")


class TileBlocks(NamedTuple, Generic[BlockT]):
    """The first blocks that `online_softmax` gives."""

    query: BlockT
    sums_init: BlockT
    rows_init: BlockT
    key: BlockT
    value: BlockT
    scores_init: BlockT
    scores: BlockT
    logits: BlockT
    last_peak: BlockT
    peak: BlockT
    decay: BlockT
    weights: BlockT
    total: BlockT
    rescale: BlockT
    sums: BlockT
    rows_end: BlockT
    sums_end: BlockT


def _padded(extent: Expr, multiple: int) -> Expr:
    return extent.ceildiv(multiple) * multiple


def visible_conditions(attention: Attention) -> list[Expr]:
    """Where one of them fails, the logit is minus infinity."""
    logits = attention.logits
    op = logits.plain(logits.store.value).owner
    if not isinstance(op, arith.SelectOp | tirx.IfOp):
        return []
    if isinstance(op, arith.SelectOp):
        arms = [op.lhs, op.rhs]
    else:
        arms = [yielded(region.block) for region in op.regions]
    for holds, hidden in zip((False, True), arms):
        if scalar.constant_value(logits.plain(hidden)) == -math.inf:
            conditions, _ = conditions_of(op.operands[0], holds)
            inner = [c for c in conditions if not any(_is_computed(v, logits.block) for v in c.vars)]
            return [condition.substitute(logits.axes) for condition in inner]
    return []


def _is_computed(variable: Var, block: stir.BlockOp) -> bool:
    return variable.value.owner is not block.body and block.is_ancestor(variable.value.owner)


class _Tiling:
    """Emits the loops over tiles in the place of the last block."""

    def __init__(self, attention: Attention, rows: int, keys: int, splits: int, wide_weights: bool) -> None:
        self.attention = attention
        self.label = attention.last.block.label
        self.wide = buffers.dtype_of(attention.last.store.buffer)
        self.weight_type = self.wide if wide_weights else self._dtype(attention.value)
        self.rows = const(rows)
        self.keys = const(keys)
        self.splits = splits
        self.row_count = product(axis.stop for axis in attention.rows)
        self.key_count = attention.step.stop
        self.depth = _padded(attention.depth.stop, SIDE)
        self.features = _padded(attention.feature.stop, SIDE)
        self.after = Emitter.before(whole_nest(attention.last.block))
        emitter = self.after
        extents = [(axis.name.removeprefix("v_"), axis.stop) for axis in attention.outer]
        extents += [("split", const(splits)), ("tile", self.row_count.ceildiv(rows))]
        self.loops: list[tirx.ForOp] = []
        for name, extent in extents:
            self.loops.append(emitter.add(tirx.ForOp.get(name, extent)))
            emitter = emitter.into(self.loops[-1].body)
        self.emitter = emitter
        *outer, self.split, self.tile = self.loops
        self.outer = {axis.var: loop.var.expr for axis, loop in zip(attention.outer, outer)}
        self.query = self._buffer(emitter, "query", [self.rows, self.depth], self._dtype(attention.query))
        self.sums = self._buffer(emitter, "sums", [self.rows, self.features], self.wide)
        self.peak = self._buffer(emitter, "peak", [self.rows], self.wide)
        self.total = self._buffer(emitter, "total", [self.rows], self.wide)

    @staticmethod
    def _dtype(operand: Operand) -> DType:
        return dtypes.of(operand.value.type)

    def _buffer(self, emitter: Emitter, name: str, shape: Sequence[Expr], dtype: DType) -> SSAValue:
        return emitter.value(tirx.AllocOp.get(name, dtype, shape, "local"))

    def _block(
        self,
        emitter: Emitter,
        name: str,
        shape: Sequence[Expr],
        outer: Sequence[tirx.ForOp] = (),
        kinds: str = "",
    ) -> NewBlock:
        return NewBlock(emitter, f"{self.label}_{name}", shape, outer, kinds)

    def _row(self, within: Expr) -> Expr:
        return self.tile.var.expr * self.rows + within

    def _axes_at(self, row: Expr) -> dict[Var, Expr]:
        """The outer axes and the axes of the rows."""
        axes = dict(self.outer)
        extents = [axis.stop for axis in self.attention.rows]
        for number, axis in enumerate(self.attention.rows):
            axes[axis.var] = row // product(extents[number + 1 :])
            if number:
                axes[axis.var] %= axis.stop
        return axes

    def _compute(
        self,
        block: NewBlock,
        operand: Operand,
        axes: dict[Var, Expr],
        inside: Sequence[Expr],
        otherwise: float,
    ) -> SSAValue:
        """The operand where the conditions `inside` hold. They and `axes` may use the outer loops."""
        own = {v: e.substitute(axes).substitute(block.counters) for v, e in operand.part.axes.items()}
        facts = Analysis(block.op, root=block.op).inside(block.op.body).facts
        conditions = simplify_conditions(
            [condition.substitute(block.counters) for condition in inside], facts
        )
        ops = computation(operand.value, operand.part.block)
        body = block.body
        if not conditions:
            return instantiate(ops, own, body).get(operand.value, operand.value)
        loads = [load for op in ops for load in find(op, tirx.LoadOp)]
        if all(load in self.attention.score_loads for load in loads):
            value = instantiate(ops, own, body).get(operand.value, operand.value)
            return body.op(
                "arith.select", body.test(conditions), value, body.constant(otherwise, self._dtype(operand))
            )
        branch = body.add(tirx.IfOp.get(body.test(conditions), [operand.value.type]))
        taken = body.into(branch.then_body)
        taken.add(tirx.YieldOp.get(instantiate(ops, own, taken).get(operand.value, operand.value)))
        other = body.into(branch.else_body)
        other.add(tirx.YieldOp.get(other.constant(otherwise, self._dtype(operand))))
        return branch.results[0]

    def start(self) -> list[stir.BlockOp]:
        attention = self.attention
        query = self._block(self.emitter, "query", [self.rows, self.depth], self.loops)
        i, d = query.axes
        axes = self._axes_at(self._row(i)) | {attention.depth.var: d}
        inside = [self.row_count - 1 - self._row(i), attention.depth.stop - 1 - d]
        query.store(self._compute(query, attention.query, axes, inside, 0), self.query, i, d)
        sums = self._block(self.emitter, "sums_init", [self.rows, self.features])
        sums.store(0, self.sums, *sums.axes)
        rows = self._block(self.emitter, "rows_init", [self.rows])
        rows.store(-math.inf, self.peak, *rows.axes)
        rows.store(0, self.total, *rows.axes)
        return [query.op, sums.op, rows.op]

    def _visible_tiles(self) -> tuple[Expr, Expr]:
        """The first tile of keys that a row of this tile may see, and the one after the last."""
        step = self.attention.step.var
        within = Var("row")
        axes = self._axes_at(self._row(within.expr))
        facts = Analysis(self.tile).inside(self.tile.body).facts
        first = ZERO
        stop = self.key_count
        for condition in visible_conditions(self.attention):
            sign = condition.stride(step)
            rest = condition.substitute(axes | {step: ZERO})
            bounds = interval(rest, {within: (ZERO, self.rows)}, facts)
            if bounds is not None and sign == 1:
                first = maximum(first, -bounds[1])
            elif bounds is not None and sign == -1:
                stop = minimum(stop, bounds[1] + 1)
        return first // self.keys, stop.ceildiv(self.keys)

    def steps(self) -> list[stir.BlockOp]:
        """Each split takes every `splits`-th tile of the keys."""
        first, stop = self._visible_tiles()
        if self.splits > 1:
            first += self.split.var.expr
        count = (stop - first).ceildiv(self.splits)
        if not Analysis(self.tile).inside(self.tile.body).facts.proves(count):
            count = maximum(count, ZERO)
        loop = self.emitter.add(tirx.ForOp.get("step", count))
        emitter = self.emitter.into(loop.body)
        start = (first + loop.var.expr * self.splits) * self.keys
        outer = [*self.loops, loop]
        attention = self.attention
        key = self._buffer(emitter, "key", [self.keys, self.depth], self._dtype(attention.key))
        value = self._buffer(emitter, "value", [self.keys, self.features], self._dtype(attention.value))
        scores = self._buffer(emitter, "scores", [self.rows, self.keys], self.wide)
        weights = self._buffer(emitter, "weights", [self.rows, self.keys], self.weight_type)
        decay = self._buffer(emitter, "decay", [self.rows], self.wide)
        shift = self._buffer(emitter, "shift", [self.rows], self.wide)
        blocks: list[stir.BlockOp] = []
        for name, buffer, operand, axis in (
            ("key", key, attention.key, attention.depth),
            ("value", value, attention.value, attention.feature),
        ):
            fetch = self._block(emitter, name, buffers.shape_of(buffer), outer)
            j, d = fetch.axes
            axes = self._axes_at(ZERO) | {attention.step.var: start + j, axis.var: d}
            inside = [self.key_count - 1 - start - j, axis.stop - 1 - d]
            blocks.append(fetch.store(self._compute(fetch, operand, axes, inside, 0), buffer, j, d))
        blocks += self._logits(emitter, outer, start, key, scores)
        blocks += self._softmax(emitter, scores, weights, decay, shift)
        rescale = self._block(emitter, "rescale", [self.rows, self.features])
        i, f = rescale.axes
        blocks.append(rescale.update("arith.mulf", rescale.load(decay, i), self.sums, i, f))
        sums = self._block(emitter, "sums", [self.rows, self.features, self.keys], kinds="SSR")
        i, f, j = sums.axes
        term = self._product(sums, sums.load(weights, i, j), sums.load(value, j, f))
        return [*blocks, sums.update("arith.addf", term, self.sums, i, f)]

    def _product(self, block: NewBlock, *factors: SSAValue) -> SSAValue:
        widened = [block.body.cast(factor, dtypes.of(factor.type), self.wide) for factor in factors]
        return block.body.op("arith.mulf", *widened)

    def _logits(
        self, emitter: Emitter, outer: list[tirx.ForOp], start: Expr, key: SSAValue, scores: SSAValue
    ) -> list[stir.BlockOp]:
        attention = self.attention
        seed = self._block(emitter, "scores_init", [self.rows, self.keys])
        seed.store(0, scores, *seed.axes)
        sums = self._block(emitter, "scores", [self.rows, self.keys, self.depth], kinds="SSR")
        i, j, d = sums.axes
        sums.update(
            "arith.addf", self._product(sums, sums.load(self.query, i, d), sums.load(key, j, d)), scores, i, j
        )
        logits = self._block(emitter, "logits", [self.rows, self.keys], outer)
        i, j = logits.axes
        axes = self._axes_at(self._row(i)) | {attention.step.var: start + j}
        inside = [self.key_count - 1 - start - j]
        if len(find(attention.logits.block, tirx.LoadOp)) > len(attention.score_loads):
            inside.append(self.row_count - 1 - self._row(i))
        logit = Operand(attention.logits, attention.logits.store.value)
        logits.store(self._compute(logits, logit, axes, inside, -math.inf), scores, i, j)
        for load in find(logits.op, tirx.LoadOp):
            if load.buffer is attention.scores.store.buffer:
                load.retarget(scores, [i, j])
        return [seed.op, sums.op, logits.op]

    def _softmax(
        self, emitter: Emitter, scores: SSAValue, weights: SSAValue, decay: SSAValue, shift: SSAValue
    ) -> list[stir.BlockOp]:
        """While a row has seen only minus infinity, its weights are zero, and not the NaN of a difference."""
        tile = [self.rows, self.keys]
        last = self._block(emitter, "last_peak", [self.rows])
        last.store(last.load(self.peak, *last.axes), decay, *last.axes)
        peak = self._block(emitter, "peak", tile, kinds="SR")
        peak.update("arith.maximumf", peak.load(scores, *peak.axes), self.peak, peak.axes[0])

        rows = self._block(emitter, "decay", [self.rows])
        (i,) = rows.axes
        largest = rows.load(self.peak, i)
        is_blind = rows.body.op(
            "arith.cmpf", largest, rows.body.constant(-math.inf, self.wide), predicate="oeq"
        )
        subtracted = rows.body.op("arith.select", is_blind, rows.body.constant(0, self.wide), largest)
        factor = rows.exp_of_difference(rows.load(decay, i), subtracted)
        rows.store(subtracted, shift, i)
        rows.store(factor, decay, i)
        rows.update("arith.mulf", factor, self.total, i)

        each = self._block(emitter, "weights", tile)
        weight = each.exp_of_difference(each.load(scores, *each.axes), each.load(shift, each.axes[0]))
        each.store(weight, scores, *each.axes)
        each.store(weight, weights, *each.axes)
        total = self._block(emitter, "total", tile, kinds="SR")
        total.update("arith.addf", total.load(scores, *total.axes), self.total, total.axes[0])
        return [last.op, peak.op, rows.op, each.op, total.op]

    def _whole(self, name: str, *shape: Expr) -> SSAValue:
        """A buffer for all the tiles."""
        last = self.attention.last
        outer = [axis.stop for axis in self.attention.outer]
        name = f"{self.label}_{name}"
        return declare(name, last.store.buffer, scope_of(last.block), "global", [*outer, *shape], self.wide)

    def _place(self, block: NewBlock, *within: Expr) -> list[Expr]:
        """Of a block under the loops over tiles, in a buffer from `_whole`."""
        return [index.substitute(block.counters) for index in (*self.outer.values(), *within)]

    def _over_result(self, name: str, *steps: Expr) -> tuple[NewBlock, list[Expr], list[Expr]]:
        """A block after the tiles, with an axis for each of the result. Also those, and its row's place."""
        attention = self.attention
        spatial = [*attention.outer, *attention.rows, attention.feature]
        kinds = "S" * len(spatial) + "R" * len(steps)
        block = NewBlock(self.after, name, [*(axis.stop for axis in spatial), *steps], kinds=kinds)
        element = block.axes[: len(spatial)]
        outer = len(attention.outer)
        row = flat_index(element[outer:-1], [axis.stop for axis in attention.rows])
        return block, element, [*element[:outer], row]

    def _store_result(self, block: NewBlock, value: SSAValue) -> stir.BlockOp:
        attention = self.attention
        last = attention.last
        spatial = [*attention.outer, *attention.rows, attention.feature]
        axes = {axis.var: index for axis, index in zip(spatial, block.axes)}
        if not is_temporary(last.store.buffer):  # with no key, it stays as it is
            block.only_if([self.key_count - 1])
        return block.store(value, last.store.buffer, *(e.substitute(axes) for e in last.indices(last.store)))

    def finish_whole(self) -> list[stir.BlockOp]:
        rows = self._block(self.emitter, "rows_end", [self.rows])
        (i,) = rows.axes
        rows.store(
            rows.body.op("arith.divf", rows.body.constant(1, self.wide), rows.load(self.total, i)),
            self.total,
            i,
        )
        padded = self._whole("padded", self.tile.stop * self.rows, self.features)
        end = self._block(self.emitter, "sums_end", [self.rows, self.features], self.loops)
        i, f = end.axes
        mean = end.body.op("arith.mulf", end.load(self.sums, i, f), end.load(self.total, i))
        end.store(mean, padded, *self._place(end, self._row(i), f))
        result, element, row = self._over_result(self.label)
        return [rows.op, end.op, self._store_result(result, result.load(padded, *row, element[-1]))]

    def finish_splits(self) -> list[stir.BlockOp]:
        """Each split leaves its peak, its total and its sums."""
        splits = const(self.splits)
        split = self.split.var.expr
        peaks = self._whole("peaks", self.row_count, splits)
        totals = self._whole("totals", self.row_count, splits)
        partials = self._whole("partials", self.row_count, splits, self.attention.feature.stop)
        rows = self._block(self.emitter, "rows_end", [self.rows], self.loops)
        (i,) = rows.axes
        rows.store(rows.load(self.peak, i), peaks, *self._place(rows, self._row(i), split))
        rows.store(rows.load(self.total, i), totals, *self._place(rows, self._row(i), split))
        rows.only_if([self.row_count - 1 - self._row(i)])
        end = self._block(self.emitter, "sums_end", [self.rows, self.features], self.loops)
        i, f = end.axes
        end.store(end.load(self.sums, i, f), partials, *self._place(end, self._row(i), split, f))
        end.only_if([self.row_count - 1 - self._row(i), self.attention.feature.stop - 1 - f])

        return [rows.op, end.op, *self._combine(peaks, totals, partials)]

    def _combine(self, peaks: SSAValue, totals: SSAValue, partials: SSAValue) -> list[stir.BlockOp]:
        """Each element finds its row's peak and total anew, so that one kernel takes all four blocks."""
        attention = self.attention
        splits = const(self.splits)
        shape = [axis.stop for axis in (*attention.rows, attention.feature)]
        top, norm, mixed = (self._whole(name, *shape) for name in ("top", "norm", "mixed"))
        block, element, row = self._over_result(f"{self.label}_top", splits)
        blocks = [block.reduce("arith.maximumf", block.load(peaks, *row, block.axes[-1]), top, *element)]
        for name, source, target in (("norm", totals, norm), ("mixed", partials, mixed)):
            block, element, row = self._over_result(f"{self.label}_{name}", splits)
            place = [*row, block.axes[-1]]
            decay = block.exp_of_difference(block.load(peaks, *place), block.load(top, *element))
            if source is partials:
                place.append(element[-1])
            term = block.body.op("arith.mulf", block.load(source, *place), decay)
            blocks.append(block.reduce("arith.addf", term, target, *element))
        block, element, _ = self._over_result(self.label)
        mean = block.body.op("arith.divf", block.load(mixed, *element), block.load(norm, *element))
        return [*blocks, self._store_result(block, mean)]


@primitive(Primitives.online_softmax)
def online_softmax(
    step: Step, block: stir.BlockOp, rows: int, keys: int, splits: int, wide_weights: bool
) -> list[stir.BlockOp]:
    """Computes an attention in tiles of `rows` by `keys`, so that its scores are never stored.

        S[i, j] += Q[i, d] * K[j, d]                    for each tile of rows:
        X[i, j] = f(S[i, j])                                for each tile of keys:
        M[i] = max(M[i], X[i, j])                   ->          the tile's X; the largest so far, M
        L[i] += exp(X[i, j] - M[i])                             scale L and O by exp(last M - M)
        O[i, f] += exp(X[i, j] - M[i]) / L[i] * V[j, f]         add exp(X - M) to L, and times V to O
                                                            O /= L

    `block` is the last of these five, which are not scheduled. Its axes that the keys and the values lack are
    the rows; features are padded to a multiple of 16. Where `f` selects minus infinity by a condition on the
    indices, tiles that it hides are skipped, and their values not read. The weights are rounded to the type
    of the values, unless `wide_weights`. With `splits` above 1, so many parts of the keys run apart, and four
    blocks combine them.

    It gives the new blocks in their order. The last writes the result, and takes the place of `block`.
    """
    if min(rows, keys, splits) < 1:
        raise ScheduleError("needs rows, keys and splits of at least 1")
    (block,) = step.claim([block])
    attention = Attention.of(block)
    if buffers.dtype_of(attention.scores.store.buffer) is not buffers.dtype_of(attention.last.store.buffer):
        raise ScheduleError("needs the scores and the weighted values to be summed in one type", block)
    tiling = _Tiling(attention, rows, keys, splits, wide_weights)
    blocks = [*tiling.start(), *tiling.steps()]
    blocks += tiling.finish_splits() if splits > 1 else tiling.finish_whole()
    results = [part.store.buffer for part in attention.parts[:-1]]
    for part in attention.parts:
        erase(whole_nest(part.block))
    for buffer in results:
        discard(buffer)
    for new in blocks:
        simplify_body(new)
    step.successors[block] = blocks[-1]
    return blocks
