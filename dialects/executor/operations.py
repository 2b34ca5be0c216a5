"""What each lanewise op computes, on NumPy scalars and arrays. Integers are held as signed ones."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xtir.dialects.dtypes import DType

_ERF = np.vectorize(math.erf, otypes=[np.float64])
_IN_NUMPY = (
    "exp exp2 expm1 log log2 log10 log1p sqrt cbrt tanh sin cos tan sinh cosh "
    "asin acos atan asinh acosh atanh atan2 floor ceil trunc copysign"
)
_REAL: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    "erf": _ERF,
    "powf": np.power,
    "absf": np.abs,
    "fmod": np.fmod,
    "ldexp": lambda x, n: np.ldexp(x, n.astype(np.int32)),
    "roundeven": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "fma": lambda a, b, c: a * b + c,
}
"""Computed in double precision, then rounded."""

_DIRECT: dict[str, Callable[..., Any]] = {
    "addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide, "negf": np.negative,
    "maximumf": np.maximum, "minimumf": np.minimum, "addi": np.add, "subi": np.subtract, "muli": np.multiply,
    "floordivsi": np.floor_divide, "floormod": np.mod, "remsi": np.fmod,
    "maxsi": np.maximum, "minsi": np.minimum,
    "divsi": lambda a, b: np.floor_divide(a - np.fmod(a, b), b), "andi": np.bitwise_and, "ori": np.bitwise_or,
    "xori": np.bitwise_xor, "shli": np.left_shift, "shrsi": np.right_shift, "select": np.where,
}  # fmt: skip
_UNSIGNED: dict[str, Callable[..., Any]] = {
    "divui": np.floor_divide, "remui": np.mod, "maxui": np.maximum, "minui": np.minimum,
    "shrui": np.right_shift, "ctpop": np.bitwise_count,
}  # fmt: skip


def _unsigned(value: Any) -> Any:
    return value.astype(f"u{value.dtype.itemsize}")


def _signed(value: Any) -> Any:
    return -value.astype(np.int8) if value.dtype == np.bool_ else value


def _compare(predicate: str, a: Any, b: Any, floats: bool) -> Any:
    if not floats:
        a, b = (_unsigned(a), _unsigned(b)) if predicate[0] == "u" else (_signed(a), _signed(b))
        return getattr(operator, predicate[-2:])(a, b)
    unordered = (a != a) | (b != b)
    special = {"true": unordered | True, "false": unordered & False, "uno": unordered, "ord": ~unordered}
    if predicate in special:
        return special[predicate]
    related = getattr(operator, predicate[1:])(a, b)
    return related | unordered if predicate[0] == "u" else related & ~unordered


def _to_integer(value: Any, result: DType, signed: bool) -> Any:
    """Truncate, saturating; NaN gives zero."""
    limits = np.iinfo(f"{'i' if signed else 'u'}{result.bytes}")
    real = np.trunc(np.nan_to_num(value.astype(np.float64), nan=0.0))
    inside = (real > float(limits.min)) & (real < float(limits.max))
    bound = np.where(real > 0, limits.dtype.type(limits.max), limits.dtype.type(limits.min))
    return np.where(inside, np.where(inside, real, 0).astype(limits.dtype), bound)


def _leading_zeros(value: Any, bits: int) -> Any:
    smeared = _unsigned(value).astype(np.uint64)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> np.uint64(shift)
    return bits - np.bitwise_count(smeared).astype(np.int64)


def compute(opcode: str, predicate: str | None, operands: Sequence[Any], result: DType) -> Any:
    name, first = opcode.partition(".")[2], operands[0]
    if predicate is not None:
        return _compare(predicate, first, operands[1], name == "cmpf")
    if name in _DIRECT:
        if result.kind == "bool" and name != "select":  # arithmetic on one bit
            return _DIRECT[name](*map(_signed, operands)) & 1 != 0
        value = _DIRECT[name](*operands)
    elif name in _UNSIGNED:
        value = _UNSIGNED[name](*map(_unsigned, operands))
    elif name in _REAL:
        value = _REAL[name](*(operand.astype(np.float64) for operand in operands))
    elif name in ("fptosi", "fptoui"):
        value = _to_integer(first, result, name == "fptosi")
    elif name == "bitcast":
        return first.view(result.numpy)
    elif name == "ctlz":
        value = _leading_zeros(first, result.bits)
    elif name == "trunci" and result.kind == "bool":
        value = first & 1
    else:
        value = _unsigned(first) if name in ("extui", "uitofp") else _signed(first)
    if result.name == "bfloat16":
        value = value.astype(np.float32)
    return value.astype(result.numpy, copy=False)
