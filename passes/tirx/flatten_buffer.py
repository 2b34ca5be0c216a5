"""Gives every accessed buffer one axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.index import ONE, ZERO, Expr, maximum, simplify
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import remove_dead_code, replace_value
from xtir.dialects.support.names import name_of, set_name
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.support.temporaries import alignments


def _strides(buffer: SSAValue, shape: Sequence[Expr]) -> list[Expr]:
    """The size of the buffer, then the stride of each axis: row-major, and padded as `storage_align` asks."""
    aligned: dict[int, tuple[int, int]] = {}
    if isinstance(buffer.owner, tirx.AllocOp):
        aligned = {axis: (factor, offset) for axis, factor, offset in alignments(buffer.owner)}
    strides = [ONE]
    for axis in reversed(range(len(shape))):
        if axis in aligned:
            factor, offset = aligned[axis]
            strides[0] += (offset - strides[0]) % factor
        strides.insert(0, strides[0] * shape[axis])
    return strides


def _is_image(alloc: tirx.AllocOp) -> bool:
    """Its shape gives the width of the image, so it keeps that as a parameter does."""
    is_outermost = isinstance(alloc.parent_op(), FuncOp)
    return buffers.is_texture(alloc.buffer) and is_outermost and not alignments(alloc)


class _Flatten(OpPattern[Operation]):
    root = (tirx.AccessOp, tirx.PlaceOp, tirx.OpaqueAccessOp, tirx.OpaqueOp)

    def __init__(self, function: FuncOp) -> None:
        self.function = function
        self.analysis = Analysis(function)
        self.flat: dict[SSAValue, SSAValue] = {}
        self.strides: dict[SSAValue, list[Expr]] = {}

    def _strides_of(self, buffer: SSAValue) -> list[Expr]:
        if buffer not in self.strides:
            self.strides[buffer] = _strides(buffer, buffers.shape_of(buffer))[1:]
        return self.strides[buffer]

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if isinstance(op, IndexedOp):
            strides = self._strides_of(op.operands[0])
            places = [sum(map(Expr.__mul__, op.exprs, strides), ZERO)]
            if isinstance(op, tirx.OpaqueAccessOp):
                places.append(sum(((size - 1) * stride for size, stride in zip(op.sizes, strides)), ONE))
                if op.mode.data == "fill" and places[1] != product(op.sizes):
                    op.mode = StringAttr("write")
            op.set_exprs([simplify(place, self.analysis.facts_for(op)) for place in places])
        if isinstance(op, tirx.OffsetOp) and isinstance(root_buffer(op.buffer), BlockArgument):
            replace_value(op.result, Emitter.before(op).index(op.exprs[0]))  # a parameter stays where it is
            rewriter.erase(op)
            return
        for number, operand in enumerate(op.operands):
            if buffers.is_buffer(operand):
                edits.set_operand(op, number, self._flat(root_buffer(operand)))

    def _flat(self, root: SSAValue) -> SSAValue:
        if self._strides_of(root) == [ONE]:
            return root
        if root not in self.flat:
            self.flat[root] = self._flatten(root)
        return self.flat[root]

    def _flatten(self, buffer: SSAValue) -> SSAValue:
        shape = buffers.shape_of(buffer)
        name = name_of(buffer)
        old = buffer.owner
        if isinstance(old, tirx.AllocOp) and _is_image(old):
            return Emitter.after(old).value(tirx.ReshapeOp.get(buffer, [product(shape)]))
        if isinstance(old, tirx.AllocOp):
            facts = self.analysis.at(old).facts
            size = _strides(buffer, [e if facts.evident(e) else maximum(e, ZERO) for e in shape])[0]
            alloc = tirx.AllocOp.get(name, buffers.dtype_of(buffer), [size], buffers.scope_of(buffer))
            return Emitter.before(old).value(alloc)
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
