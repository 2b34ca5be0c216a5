"""Loads a square tile along its rows and transposes it in registers, where a vector would have to gather."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import buffers, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import LANE, const
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import enclosing, find, replace_value
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.register_tiles import TILE_SIZES
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns, require_lowered


def _transpose(rows: list[SSAValue], emitter: Emitter) -> list[SSAValue]:
    """Swap the off-diagonal squares of each size in turn."""
    count, size = len(rows), 1
    while size < count:
        low = [lane + (count - size) * bool(lane & size) for lane in range(count)]
        for top in (row for row in range(count) if not row & size):
            pair = rows[top], rows[top + size]
            rows[top] = emitter.value(tirx.ShuffleOp.get(*pair, low))
            rows[top + size] = emitter.value(tirx.ShuffleOp.get(*pair, [pick + size for pick in low]))
        size *= 2
    return rows


class _Stage(OpPattern[tirx.LoadOp]):
    root = tirx.LoadOp

    def rewrite(self, op: tirx.LoadOp, rewriter: PatternRewriter) -> None:
        inner = enclosing(op, tirx.ForOp)
        outer = None if inner is None else enclosing(inner, tirx.ForOp)
        if (
            inner is None
            or outer is None
            or inner.kind != "vectorized"
            or outer.kind == "parallel"
            or op.lanes
        ):
            return
        size = inner.stop.constant
        if (
            size not in TILE_SIZES
            or not inner.is_canonical
            or outer.exprs != inner.exprs
            or len(op.exprs) != 1
        ):
            return
        (index,) = op.exprs
        if (
            index.stride(outer.var) != 1
            or index.stride(inner.var) in (0, 1)
            or index.linear_in(inner.var) is None
        ):
            return
        if any(root_buffer(store.buffer) is root_buffer(op.buffer) for store in find(outer, tirx.StoreOp)):
            return
        analysis = Analysis(op)
        guards = analysis.at(op).guards[len(analysis.at(outer).guards) :]
        conditions = [condition for guard in guards for condition in guard.conditions]
        used = [v.value for e in (index, *conditions) for v in e.vars - {inner.var, outer.var}]
        if not all(guard.exact for guard in guards) or any(
            outer.is_ancestor(v.owner) for v in (op.buffer, *used)
        ):
            return
        if find(outer, tirx.CheckIndexOp):  # the early loads would come before their checks
            return
        emitter, rows = Emitter.before(outer), []
        for row in range(size):
            place, *enabled = (
                e.substitute({inner.var: const(row), outer.var: LANE.expr}) for e in (index, *conditions)
            )
            mask = emitter.test(enabled, size) if enabled else None
            rows.append(emitter.value(tirx.LoadOp.get(op.buffer, [place], size, mask)))
        name, dtype = f"{name_of(op.buffer)}_tile", buffers.dtype_of(op.buffer)
        tile = emitter.value(tirx.AllocOp.get(name, dtype, [const(size * size)], "local"))
        for column, value in enumerate(_transpose(rows, emitter)):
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
