"""The elementwise operators of `topi`. They take numbers too, and bring their operands to one dtype."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from xtir.dialects.relax import OPERATORS
from xtir.script.ir_builder.tirx.expr import PrimExpr
from xtir.script.ir_builder.tirx.expr import cast as cast_scalar
from xtir.script.te import Tensor
from xtir.script.te_operators import apply, as_tensor, broadcast, converted, unified

_UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp floor isfinite isinf isnan log
    logical_not negative round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc
""".split()
_BINARY = """
    add atan2 bitwise_and bitwise_or bitwise_xor divide equal floor_divide floor_mod greater greater_equal
    left_shift less less_equal log_add_exp logical_and logical_or logical_xor maximum minimum mod multiply
    not_equal power right_shift subtract
""".split()


def _named(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    """`emit_te` names a kernel after its function."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = OPERATORS[name.removeprefix("fast_")].definition.__doc__
    return function


def _unary(name: str) -> Callable[..., Tensor]:
    return _named(lambda x: broadcast(name.removeprefix("fast_"), x), name)


def _binary(name: str) -> Callable[..., Tensor]:
    return _named(lambda lhs, rhs: broadcast(name, lhs, rhs), name)


def identity(x: Tensor) -> Tensor:
    return apply("astype", x, dtype=x.dtype)


def cast(x: Any, dtype: str) -> Tensor | PrimExpr:
    return apply("astype", x, dtype=dtype) if isinstance(x, Tensor) else cast_scalar(x, dtype)


def log2(x: Tensor) -> Tensor:
    return apply("log", x) / math.log(2)


def log10(x: Tensor) -> Tensor:
    return apply("log", x) / math.log(10)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    return apply("clip", x, min=a_min, max=a_max)


def where(condition: Tensor, x: Any, y: Any) -> Tensor:
    return apply("where", converted(as_tensor(condition), "bool"), *unified(x, y))


def elemwise_sum(xs: list[Tensor]) -> Tensor:
    return sum(xs[1:], xs[0])


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _unary(name) for name in (*_UNARY, "fast_erf", "fast_exp", "fast_tanh")},
    **{name: _binary(name) for name in _BINARY},
    **{f.__name__: f for f in (identity, cast, log2, log10, clip, where, elemwise_sum)},
}
