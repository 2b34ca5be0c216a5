"""Expands elementary functions into polynomials, which vectorize where calls to libm would not.

Scalars get the same expansion as vectors, so vectorizing a loop does not change its accuracy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, replace_value
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import FLOAT32, FLOAT64
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.annotations import FAST_EXP
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.context import PassContext
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.tirx.support import elementary
from xtir.passes.tirx.support.numbers import Number

_SMALL_POWERS: dict[float, Callable[[Number], Number]] = {
    1.0: lambda x: x,
    2.0: lambda x: x * x,
    3.0: lambda x: x * x * x,
    -1.0: lambda x: 1.0 / x,
}
_SINGLE_PRECISION: dict[str, Callable[..., Number]] = {
    "math.exp": elementary.exp,
    "math.log": elementary.log,
    "math.tanh": elementary.tanh,
    "math.erf": elementary.erf,
    "math.powf": elementary.power,
}
_ON_CPUS: dict[str, Callable[..., Number]] = {
    "math.expm1": elementary.expm1,
    "math.log1p": elementary.log1p,
    "math.sin": elementary.sin,
    "math.cos": elementary.cos,
}
"""In single precision too. A GPU's own library has these inline."""
_ANY_PRECISION: dict[str, Callable[..., Number]] = {
    "tirx.sigmoid": elementary.sigmoid,
    "math.rsqrt": lambda x: 1.0 / x.apply("math.sqrt"),
}


def takes_fast_exp(op: Operation) -> bool:
    is_single_exp = op.name == "math.exp" and dtypes.of(op.results[0].type) is FLOAT32
    return is_single_exp and any(FAST_EXP in outer.attributes for outer in ancestors(op))


def _is_only_added_to_one(op: Operation) -> bool:
    """As the erf of a GELU is."""
    users = [use.operation for use in op.results[0].uses]
    return all(user.name == "arith.addf" and 1 in map(scalar.constant_value, user.operands) for user in users)


def _single_precision(op: Operation, target: Target | None) -> Callable[..., Number] | None:
    if op.name in _ON_CPUS:
        return None if target is not None and target.is_gpu else _ON_CPUS[op.name]
    if (
        op.name == "math.erf"
        and _is_only_added_to_one(op)
        and not PassContext.current().option("strict_math")
    ):
        return elementary.erf_beside_one
    return _SINGLE_PRECISION[op.name]


class _Expand(OpPattern[Operation]):
    root = tuple(scalar.OPS[name] for name in (*_SINGLE_PRECISION, *_ON_CPUS, *_ANY_PRECISION))

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        type = dtypes.of(op.results[0].type)
        operands = list(op.operands)
        target = Target.current()
        if takes_fast_exp(op) and target is not None and target.kind == "cuda":
            return
        if op.name == "math.powf" and (exponent := scalar.constant_value(operands[1])) in _SMALL_POWERS:
            expansion = _SMALL_POWERS[exponent]
            operands.pop()
        elif op.name in _ANY_PRECISION:
            expansion = _ANY_PRECISION[op.name]
        elif type is FLOAT64 or (expansion := _single_precision(op, target)) is None:
            return
        emitter = Emitter.before(op)
        computed_in = FLOAT64 if type is FLOAT64 else FLOAT32
        values = [Number(operand, emitter).to(computed_in) for operand in operands]
        replace_value(op.results[0], expansion(*values).to(type).value)
        rewriter.erase(op)


@dataclass(frozen=True)
class ExpandMath(FunctionPass):
    """Expands exp, log, tanh, erf, pow, sigmoid and rsqrt into arithmetic; for a CPU, four more.

    Those are expm1, log1p, sin and cos. An erf that is only added to 1 gets a shorter form, unless
    `strict_math` is set.

    16-bit floats are computed in float32. For float64, sigmoid, rsqrt and small constant powers are
    expanded, and the rest is left to the C library. For CUDA, `exp` stays in a loop annotated `fast_exp`.
    """

    name = "expand-math"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Expand())
