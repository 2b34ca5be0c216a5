"""About what one op costs, for the passes, rules and cost models that weigh work against memory."""

from __future__ import annotations

from xdsl.ir import Operation

_POLYNOMIALS = {
    "tirx.sigmoid",
    *(f"math.{name}" for name in "exp expm1 log log1p tanh erf powf sin cos".split()),
}
_OPS_OF_A_POLYNOMIAL = 50
_SLOW_OPS = {"arith.divf": 8, "math.sqrt": 8, "math.rsqrt": 16, "arith.divsi": 40, "arith.remsi": 40}


def expanded_size(op: Operation) -> int:
    """About how many ops `op` becomes."""
    return _OPS_OF_A_POLYNOMIAL if op.name in _POLYNOMIALS else 1


def op_cost(op: Operation) -> int:
    """In the time of a plain instruction."""
    return _SLOW_OPS.get(op.name) or expanded_size(op)
