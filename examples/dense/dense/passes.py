"""A plain xDSL pass from `dense` to `linalg`, and a pass on xtir's own IR."""

import math
from dataclasses import dataclass

from xdsl.builder import ImplicitBuilder
from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import AffineMapAttr, FloatAttr, ModuleOp, f32
from xdsl.dialects.func import FuncOp
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Block, Region
from xdsl.ir.affine import AffineMap
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from dense.dialect import LayerOp
from xtir.plugin import FunctionPass, OpPattern, apply_patterns


class _LowerLayer(OpPattern[LayerOp]):
    root = LayerOp

    def rewrite(self, op: LayerOp, rewriter: PatternRewriter) -> None:
        zero = arith.ConstantOp(FloatAttr(0, f32))
        body = Block(arg_types=[f32])
        with ImplicitBuilder(body) as (sum,):
            positive = arith.MaximumfOp(sum, zero)
            linalg.YieldOp(arith.DivfOp(positive, arith.ConstantOp(op.divisor)))
        maps = [AffineMapAttr(AffineMap.identity(2))]
        axes = [IteratorTypeAttr.parallel()] * 2
        steps = [
            zero,
            linalg.FillOp([zero.result], [op.output], []),
            linalg.MatmulOp([op.input, op.weights], [op.output], []),
            linalg.GenericOp([], [op.output], Region(body), maps, axes),
        ]
        rewriter.replace(op, steps, [])


@dataclass(frozen=True)
class ConvertDenseToLinalg(ModulePass):
    name = "convert-dense-to-linalg"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, _LowerLayer())


class _Multiply(OpPattern[arith.DivfOp]):
    root = arith.DivfOp

    def rewrite(self, op: arith.DivfOp, rewriter: PatternRewriter) -> None:
        if isinstance(constant := op.rhs.owner, arith.ConstantOp) and op.result.type == f32:
            fraction, exponent = math.frexp(divisor := constant.value.value.data)
            if fraction == 0.5 and abs(exponent) < 100:
                inverse = arith.ConstantOp(FloatAttr(1 / divisor, f32))
                rewriter.replace(op, [inverse, arith.MulfOp(op.lhs, inverse)])


@dataclass(frozen=True)
class MultiplyByInverse(FunctionPass):
    """Replaces a division by a power of two with a multiplication, which rounds the same."""

    name = "multiply-by-inverse"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Multiply())
