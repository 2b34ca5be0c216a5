"""Gives every accessed buffer one axis."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import buffers, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, maximum, simplify
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.names import name_of, set_name
from xtir.dialects.rewriting import remove_dead_code
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns, require_lowered


class _Flatten(OpPattern[tirx.AccessOp | tirx.PrefetchOp]):
    root = (tirx.AccessOp, tirx.PrefetchOp)

    def __init__(self, function: FuncOp) -> None:
        self.function = function
        self.analysis = Analysis(function)
        self.flat: dict[SSAValue, SSAValue] = {}

    def rewrite(self, op: tirx.AccessOp | tirx.PrefetchOp, rewriter: PatternRewriter) -> None:
        root = root_buffer(op.buffer)
        if root not in self.flat:
            self.flat[root] = root if len(buffers.shape_of(root)) == 1 else self._flatten(root)
        index = flat_index(op.exprs, buffers.shape_of(op.buffer))
        op.set_exprs([simplify(index, self.analysis.facts_for(op))])
        op.operands[0] = self.flat[root]

    def _flatten(self, buffer: SSAValue) -> SSAValue:
        shape, name = buffers.shape_of(buffer), name_of(buffer)
        if isinstance(old := buffer.owner, tirx.AllocOp):
            facts = self.analysis.at(old).facts
            size = product(e if facts.evident(e) else maximum(e, ZERO) for e in shape)
            return Emitter.before(old).value(
                tirx.AllocOp.get(name, buffers.dtype_of(buffer), [size], buffers.scope_of(buffer))
            )
        first = next(op for op in self.function.body.ops if not isinstance(op, tirx.AssumeShapeOp))
        flat = Emitter.before(first).value(tirx.ReshapeOp.get(buffer, [product(shape)]))
        set_name(flat, f"{name}_flat")
        return flat


@dataclass(frozen=True)
class FlattenBuffer(FunctionPass):
    """Rewrites every access to one row-major index. Parameters keep their shapes, behind a `tirx.reshape`.

    Runs after `lower-match-buffer` and `lower-opaque-block`.
    """

    name = "flatten-buffer"

    def run(self, function: FuncOp) -> None:
        require_lowered(
            function, self.name, {tirx.ViewOp: "lower-match-buffer", stir.BlockOp: "lower-opaque-block"}
        )
        apply_patterns(function, _Flatten(function))
        remove_dead_code(function)
