"""Turns the product of two quantized matrices into a product of their bytes, and corrections to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.emitter import Emitter
from xtir.dialects.relax import types
from xtir.dialects.rewriting import erase, replace_value
from xtir.dialects.target import Target
from xtir.passes.graphs import CPUPass, Graphs
from xtir.passes.infrastructure import OpPattern, apply_patterns


def _made_by(name: str, value: SSAValue) -> list[SSAValue]:
    op = value.owner
    return list(op.operands) if isinstance(op, relax.OperatorOp) and op.OPERATOR.name == name else []


def _dtype(value: SSAValue) -> str:
    return types.leaves(value.type)[0].dtype.name


def _quantized(value: SSAValue, axis: int) -> tuple[SSAValue, SSAValue | None] | None:
    """The bytes that were widened, and their zero point, if that is constant along the summed `axis`."""
    wide, zero = _made_by("subtract", value) or (value, None)
    (narrow,), extents = _made_by("astype", wide) or [wide], [] if zero is None else types.dims(zero.type)
    fits = wide.type == value.type and (len(extents) < -axis or extents[axis] == 1)
    return (narrow, zero) if fits and _dtype(narrow) in ("int8", "uint8") else None


class _Factor(OpPattern[relax.OperatorOp]):
    root = relax.OPERATORS["matmul"].op

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        import numpy as np

        emitter, lhs, rhs = Emitter.before(op), _quantized(op.operands[0], -1), _quantized(op.operands[1], -2)
        if lhs is None or rhs is None or {_dtype(v) for v in (*op.operands, op.result)} != {"int32"}:
            return
        (a, a_zero), (b, b_zero) = lhs, rhs
        weights = relax.array_of(b)
        if (
            weights is None
            or weights.values is None
            or weights.values.ndim != 2
            or len(types.dims(a.type)) < 2
        ):
            return

        def emit(name: str, *operands: Any, **options: Any) -> SSAValue:
            made = (
                relax.Array.copy_of(np.asarray(v)) if isinstance(v, np.ndarray | np.generic) else v
                for v in operands
            )
            values = [
                emitter.value(relax.ConstantOp.get(v)) if isinstance(v, relax.Array) else v for v in made
            ]
            return emitter.value(relax.OPERATORS[name].build(values, **options))

        def shifted(zero: SSAValue | None, by: int) -> Any:
            return zero if not by else np.int32(by) if zero is None else emit("add", zero, np.int32(by))

        if _dtype(a) == "int8":
            a = emit("astype", emit("add", emit("astype", a, dtype="int32"), np.int32(128)), dtype="uint8")
            a_zero = shifted(a_zero, 128)
        known = None if b_zero is None else relax.array_of((_made_by("astype", b_zero) or [b_zero])[0])
        shift = -128 * (_dtype(b) == "uint8")
        is_centred = known is not None and known.values is not None and (known.values == -shift).all()
        b_zero, signed = (
            None if is_centred else shifted(b_zero, shift),
            weights.values.astype("int32") + shift,
        )
        result = emit("matmul", a, signed.astype("int8") if shift else b, out_dtype="int32")
        if a_zero is not None:
            sums: Any = signed.sum(0, dtype="int32")
            if b_zero is not None:
                sums = emit("subtract", sums, emit("multiply", b_zero, np.int32(len(signed))))
            result = emit("subtract", result, emit("multiply", a_zero, sums))
        if b_zero is not None:
            sums = emit("sum", emit("astype", a, dtype="int32"), axis=-1, keepdims=True)
            result = emit("subtract", result, emit("multiply", sums, b_zero))
        if result.type == op.result.type:
            replace_value(op.result, result)
            erase(op)


@dataclass(frozen=True)
class FactorZeroPoints(CPUPass):
    """Rewrites `(int32(a) - za) @ (int32(b) - zb)`, for bytes `a` and constant `b`, around uint8 times int8.

    That is what a CPU's dot-product instructions take. The result is exact. It leaves the old operands to
    `dead-code-elimination`, and does nothing for a GPU.
    """

    name = "factor-zero-points"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Factor())
