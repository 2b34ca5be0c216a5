"""Loads a square tile along its rows and transposes it in registers, where a vector would have to gather."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import LANE, ZERO, Expr, const, minimum
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.lanes import transposed
from xtir.dialects.kernels.rewriting import enclosing, find, replace_value
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.register_tiles import TILE_SIZES
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns


def _square_around(load: tirx.LoadOp) -> tuple[tirx.ForOp, tirx.ForOp] | None:
    """Two loops of one length: the outer walks along a row of the buffer, and the vectorized one across."""
    inner = enclosing(load, tirx.ForOp)
    if inner is None or inner.kind != "vectorized" or load.lanes or len(load.exprs) != 1:
        return None
    if not inner.is_canonical or inner.stop.constant not in TILE_SIZES:
        return None
    outer = enclosing(inner, tirx.ForOp)
    if outer is None or outer.kind == "parallel" or outer.exprs != inner.exprs:
        return None
    (index,) = load.exprs
    if (
        index.stride(outer.var) != 1
        or index.stride(inner.var) in (0, 1)
        or index.linear_in(inner.var) is None
    ):
        return None
    return outer, inner


def _conditions_for_early_load(load: tirx.LoadOp, outer: tirx.ForOp, inner: tirx.ForOp) -> list[Expr] | None:
    """Under which an element may be loaded before the loops; None if it may not be."""
    if any(root_buffer(store.buffer) is root_buffer(load.buffer) for store in find(outer, tirx.StoreOp)):
        return None
    if find(outer, tirx.CheckIndexOp):  # the early loads would come before their checks
        return None
    analysis = Analysis(load)
    guards = analysis.at(load).guards[len(analysis.at(outer).guards) :]
    if not all(guard.exact for guard in guards):
        return None
    conditions = [condition for guard in guards for condition in guard.conditions]
    used = [v.value for e in (*load.exprs, *conditions) for v in e.vars - {inner.var, outer.var}]
    if any(outer.is_ancestor(value.owner) for value in (load.buffer, *used)):
        return None
    return conditions


class _Stage(OpPattern[tirx.LoadOp]):
    root = tirx.LoadOp

    def rewrite(self, op: tirx.LoadOp, rewriter: PatternRewriter) -> None:
        square = _square_around(op)
        if square is None:
            return
        outer, inner = square
        conditions = _conditions_for_early_load(op, outer, inner)
        if conditions is None:
            return
        size = inner.stop.offset
        emitter = Emitter.before(outer)
        # A masked load from a page that is not there takes hundreds of cycles, so it aims at a real row.
        ends = [c for c in conditions if c.stride(inner.var) == -1 and outer.var not in c.vars]
        last_rows = [end.substitute({inner.var: ZERO}) for end in ends]
        rows: list[SSAValue] = []
        for row in range(size):
            at_row = {inner.var: const(row), outer.var: LANE.expr}
            mask = None
            if conditions:
                mask = emitter.test([condition.substitute(at_row) for condition in conditions], size)
            place = op.exprs[0].substitute(
                at_row | {inner.var: minimum(const(row), *last_rows) if row else ZERO}
            )
            rows.append(emitter.value(tirx.LoadOp.get(op.buffer, [place], size, mask)))
        name = f"{name_of(op.buffer)}_tile"
        tile = emitter.value(
            tirx.AllocOp.get(name, buffers.dtype_of(op.buffer), [const(size * size)], "local")
        )
        for column, value in enumerate(transposed(rows, emitter)):
            emitter.add(tirx.StoreOp.get(value, tile, [LANE.expr + column * size]))
        staged = Emitter.before(op).value(tirx.LoadOp.get(tile, [outer.var.expr * size + inner.var.expr]))
        replace_value(op.value, staged)
        rewriter.erase(op)


@dataclass(frozen=True)
class StageTransposedLoads(FunctionPass):
    """Replaces a strided load in a vectorized loop by row loads and shuffles.

    It applies where the loop just outside has the same length (4, 8 or 16) and walks the buffer with
    stride one. Runs after `flatten-buffer`.
    """

    name = "stage-transposed-loads"

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
        apply_patterns(function, _Stage())
