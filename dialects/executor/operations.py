"""What each lanewise op computes, on NumPy scalars and arrays. Integers are held as signed ones."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtir.dialects.support.dtypes import DType

Array = NDArray[Any]
Numbers = Any
"""A Python integer, or a NumPy scalar or array. NumPy's stubs have no type for what mixing those gives."""

_ERF = np.vectorize(math.erf, otypes=[np.float64])
_IN_NUMPY = (
    "exp exp2 expm1 log log2 log10 log1p sqrt cbrt tanh sin cos tan sinh cosh "
    "asin acos atan asinh acosh atanh atan2 floor ceil trunc copysign"
)
_REAL: dict[str, Callable[..., Numbers]] = {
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

_DIRECT: dict[str, Callable[..., Numbers]] = {
    "addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide, "negf": np.negative,
    "maximumf": np.maximum, "minimumf": np.minimum, "addi": np.add, "subi": np.subtract, "muli": np.multiply,
    "floordivsi": np.floor_divide, "floormod": np.mod, "remsi": np.fmod,
    "maxsi": np.maximum, "minsi": np.minimum,
    "divsi": lambda a, b: np.floor_divide(a - np.fmod(a, b), b), "andi": np.bitwise_and, "ori": np.bitwise_or,
    "xori": np.bitwise_xor, "shli": np.left_shift, "shrsi": np.right_shift, "select": np.where,
}  # fmt: skip
_UNSIGNED: dict[str, Callable[..., Numbers]] = {
    "divui": np.floor_divide, "remui": np.mod, "maxui": np.maximum, "minui": np.minimum,
    "shrui": np.right_shift, "ctpop": np.bitwise_count,
}  # fmt: skip


def _unsigned(value: Numbers) -> Numbers:
    return value.view(f"u{value.dtype.itemsize}")


def _signed(value: Numbers) -> Numbers:
    """As a signed number, a set bit is -1."""
    if value.dtype == np.bool_:
        return -value.astype(np.int8)
    return value


def _compare_integers(predicate: str, a: Numbers, b: Numbers) -> Numbers:
    relation = getattr(operator, predicate[-2:])
    if predicate.startswith("u"):
        return relation(_unsigned(a), _unsigned(b))
    return relation(_signed(a), _signed(b))


def _compare_floats(predicate: str, a: Numbers, b: Numbers) -> Numbers:
    unordered = (a != a) | (b != b)
    special = {"true": unordered | True, "false": unordered & False, "uno": unordered, "ord": ~unordered}
    if predicate in special:
        return special[predicate]
    related = getattr(operator, predicate[1:])(a, b)
    if predicate.startswith("u"):
        return related | unordered
    return related & ~unordered


def _to_integer(value: Numbers, result: DType, signed: bool) -> Numbers:
    """Truncate, saturating; NaN gives zero."""
    limits = np.iinfo(f"int{8 * result.bytes}" if signed else f"uint{8 * result.bytes}")
    real = np.trunc(np.nan_to_num(value.astype(np.float64), nan=0.0))
    inside = (real > float(limits.min)) & (real < float(limits.max))
    bound = np.where(real > 0, limits.dtype.type(limits.max), limits.dtype.type(limits.min))
    return np.where(inside, np.where(inside, real, 0).astype(limits.dtype), bound)


def _leading_zeros(value: Numbers, bits: int) -> Numbers:
    smeared = _unsigned(value).astype(np.uint64)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> np.uint64(shift)
    return bits - np.bitwise_count(smeared).astype(np.int64)


def _convert(name: str, value: Numbers, result: DType) -> Numbers:
    if name in ("fptosi", "fptoui"):
        return _to_integer(value, result, signed=name == "fptosi")
    if name == "trunci" and result.kind == "bool":
        return value & 1
    if name in ("extui", "uitofp"):
        return _unsigned(value)
    return _signed(value)


def compute(opcode: str, predicate: str | None, operands: Sequence[Numbers], result: DType) -> Numbers:
    name = opcode.partition(".")[2]
    if predicate is not None:
        compare = _compare_floats if name == "cmpf" else _compare_integers
        return compare(predicate, operands[0], operands[1])
    if name == "bitcast":
        return operands[0].view(result.numpy)
    if name in _DIRECT:
        if result.kind == "bool" and name != "select":  # arithmetic on one bit
            return _DIRECT[name](*map(_signed, operands)) & 1 != 0
        value = _DIRECT[name](*operands)
    elif name in _UNSIGNED:
        value = _UNSIGNED[name](*map(_unsigned, operands))
    elif name in _REAL:
        value = _REAL[name](*(operand.astype(np.float64) for operand in operands))
    elif name == "ctlz":
        value = _leading_zeros(operands[0], result.bits)
    else:
        value = _convert(name, operands[0], result)
    if result.name == "bfloat16":
        value = value.astype(np.float32)
    return value.astype(result.numpy, copy=False)
