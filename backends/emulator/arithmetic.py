"""What each instruction that only computes does, for all threads at once.

A value is an array with an element for each thread, or with one for all.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from xtir.backends.emulator import floats, integers
from xtir.backends.emulator.floats import ROUNDINGS, is_float, numpy_type
from xtir.backends.emulator.instructions import Instruction
from xtir.dialects.executor.operations import Array

Function = Callable[..., Array]


class Computation(NamedTuple):
    function: Function
    source_types: Sequence[str]


COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
"""Those of atomics and of reductions across a warp."""
_LOGIC: dict[str, Function] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
}
_ON_INTEGERS: dict[str, Function] = {
    **_LOGIC,
    "add": np.add,
    "sub": np.subtract,
    "div": integers.divide,
    "rem": np.fmod,
    "abs": np.abs,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "popc": integers.count_ones,
    "clz": integers.leading_zeros,
    "brev": integers.reversed_bits,
    "prmt": integers.permute_bytes,
    "lop3": integers.by_truth_table,
}
_WITH_COUNTS: dict[str, tuple[Function, int]] = {
    "shl": (integers.shift_left, 1),
    "shr": (integers.shift_right, 1),
    "bfe": (integers.extract_field, 1),
    "bfi": (integers.insert_field, 2),
}
"""With the number of operands of the instruction's type. The others count bits."""
PRODUCTS: dict[str, Function] = {
    "lo": np.multiply,
    "hi": integers.high_product,
    "wide": integers.wide_product,
}
_IN_FLOAT64: dict[str, Function] = {
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
"""An approximation is taken to be as good as it could be."""
_RELATIONS: dict[str, Function] = {
    "eq": operator.eq,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "lo": operator.lt,
    "ls": operator.le,
    "hi": operator.gt,
    "hs": operator.ge,
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_CLASSES: dict[str, Function] = {"finite": np.isfinite, "infinite": np.isinf, "notanumber": np.isnan}
_TO_INTEGRAL: dict[str, Function] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def _halves(value: Array, type: str) -> Array:
    return np.ascontiguousarray(value).view(numpy_type(type.removesuffix("x2"))).reshape(-1, 2)


def _on_pairs(function: Function, type: str) -> Function:
    """`function`, on both halves of the registers if the type is a pair."""
    if not type.endswith("x2"):
        return function

    def on_pairs(*operands: Array) -> Array:
        result = function(*[_halves(operand, type) for operand in operands])
        return np.ascontiguousarray(result).view(numpy_type(type)).reshape(-1)

    return on_pairs


def _with_modifiers(function: Function, instruction: Instruction) -> Function:
    """Applies `.ftz`, `.sat` and `.relu` around a function that gives floats."""
    if not any(map(instruction.has, ("ftz", "sat", "relu"))):
        return function

    def modified(*operands: Array) -> Array:
        if instruction.has("ftz"):
            result = floats.flushed(function(*map(floats.flushed, operands)))
        else:
            result = function(*operands)
        if instruction.has("sat"):
            return floats.saturated(result)
        if instruction.has("relu"):
            return floats.extreme(result, np.zeros(1, result.dtype), is_maximum=True, keeps_nan=True)
        return result

    return modified


def _through_float64(function: Function, rounding: str, *operands: Array) -> Array:
    result = function(*[operand.astype(np.float64) for operand in operands])
    return floats.rounded(result, operands[0].dtype, rounding)


def _float_function(instruction: Instruction) -> Function:
    name = instruction.name
    rounding = instruction.choice(ROUNDINGS, "rn")
    if name in _IN_FLOAT64:
        return partial(_through_float64, _IN_FLOAT64[name], rounding)
    if name in ("min", "max"):
        return partial(floats.extreme, is_maximum=name == "max", keeps_nan=instruction.has("NaN"))
    functions: dict[str, Function] = {
        "add": partial(floats.add, rounding=rounding),
        "sub": lambda a, b: floats.add(a, -b, rounding),
        "mul": partial(floats.multiply, rounding=rounding),
        "fma": partial(floats.fused_multiply_add, rounding=rounding),
        "mad": partial(floats.fused_multiply_add, rounding=rounding),
        "abs": np.abs,
        "neg": np.negative,
        "copysign": lambda sign, magnitude: np.copysign(magnitude, sign),
    }
    return functions.get(name) or instruction.refuse()


def _on_floats(instruction: Instruction, type: str) -> Computation:
    instruction.expect_only(*ROUNDINGS, "ftz", "sat", "relu", "approx", "full", "NaN")
    function = _with_modifiers(_float_function(instruction), instruction)
    return Computation(_on_pairs(function, type), [type] * 3)


def _integer_product(instruction: Instruction, type: str) -> Computation:
    instruction.expect_only(*PRODUCTS)
    product = PRODUCTS[instruction.choice(PRODUCTS, "lo")]
    if instruction.name == "mul":
        return Computation(product, [type, type])
    sum_type = type
    if instruction.has("wide"):
        sum_type = f"{type[0]}{2 * int(type[1:])}"
    return Computation(lambda a, b, c: product(a, b) + c, [type, type, sum_type])


def _on_integers(instruction: Instruction, type: str) -> Computation:
    name = instruction.name
    if name in ("mul", "mad"):
        return _integer_product(instruction, type)
    if name == "shf":
        shift = partial(integers.funnel_shift, is_left=instruction.has("l"), clamps=instruction.has("clamp"))
        return Computation(shift, [type] * 3)
    if name == "dp4a":
        return Computation(integers.dot_of_bytes, [*instruction.types, "s32"])
    instruction.expect_only()
    if name in _WITH_COUNTS:
        function, count = _WITH_COUNTS[name]
        return Computation(function, [*[type] * count, "u32", "u32"])
    if name not in _ON_INTEGERS:
        instruction.refuse()
    return Computation(_on_pairs(_ON_INTEGERS[name], type), [type] * 4)


def _compare(instruction: Instruction, type: str) -> Computation:
    """A pair of numbers gives a row of two results."""
    instruction.expect_only(*_RELATIONS, "and", "or", "xor", "ftz")
    relation = _RELATIONS[instruction.modifiers[0]]
    if instruction.modifiers[0] == "ne" and not is_float(type):
        relation = operator.ne
    logic = instruction.choice(_LOGIC)

    def compare(a: Array, b: Array, other: Array | None = None) -> Array:
        if instruction.has("ftz"):
            a = floats.flushed(a)
            b = floats.flushed(b)
        if type.endswith("x2"):
            return relation(_halves(a, type), _halves(b, type))
        if other is None:
            return relation(a, b)
        return _LOGIC[logic](relation(a, b), other)

    is_split = isinstance(instruction.operands[0], list)
    if type.endswith("x2") != is_split or (is_split and logic):
        instruction.refuse()
    return Computation(compare, [type, type, "pred"])


def _set(instruction: Instruction) -> Computation:
    result_type, type = instruction.types
    compare = _compare(instruction, type)
    true = np.array(1 if is_float(result_type) else -1).astype(numpy_type(result_type))
    return compare._replace(function=lambda *operands: np.where(compare.function(*operands), true, true * 0))


def _to_integer(value: Array, type: np.dtype, to_integral: Function) -> Array:
    """It saturates. NaN gives 0, or only the top bit if either type has 64 bits."""
    limits = np.iinfo(type)
    whole = to_integral(value.astype(np.float64))
    result = np.maximum(whole, limits.min).astype(type)
    result[whole >= limits.max] = limits.max
    is_wide = max(value.itemsize, type.itemsize) == 8
    floats.bits_of(result)[np.isnan(whole)] = 1 << (limits.bits - 1) if is_wide else 0
    return result


def _to_tf32(value: Array) -> Array:
    """To nearest, with ties away from zero."""
    nearest = ((floats.bits_of(value) + 0x1000) >> 13 << 13).view(np.float32)
    return np.where(np.isfinite(value), nearest, value)


def _to_float(value: Array, type: np.dtype, instruction: Instruction) -> Array:
    if integral := instruction.choice(_TO_INTEGRAL):
        value = _TO_INTEGRAL[integral](value.astype(np.float64))
    rounding = instruction.choice(ROUNDINGS, "rn")
    if rounding == "rn" and value.dtype.kind in "iuf" and type.kind == "f":
        return value.astype(type)
    return floats.rounded(value.astype(np.float64), type, rounding)


def _clipped(value: Array, type: np.dtype) -> Array:
    own = np.iinfo(value.dtype)
    wanted = np.iinfo(type)
    return np.clip(value, max(own.min, wanted.min), min(own.max, wanted.max)).astype(type)


def _conversion(instruction: Instruction, target: str, source: str) -> Function:
    type = numpy_type(target)
    if target == "tf32":
        return _to_tf32
    if is_float(target):
        return _with_modifiers(partial(_to_float, type=type, instruction=instruction), instruction)
    if is_float(source):
        to_integral = _TO_INTEGRAL[instruction.choice(_TO_INTEGRAL, "rzi")]
        return partial(_to_integer, type=type, to_integral=to_integral)
    if instruction.has("sat"):
        return partial(_clipped, type=type)
    return lambda value: value.astype(type)


def _convert(instruction: Instruction) -> Computation:
    instruction.expect_only(*ROUNDINGS, *_TO_INTEGRAL, "rna", "ftz", "sat", "relu")
    target, source = instruction.types
    convert = _conversion(instruction, target.removesuffix("x2"), source)
    if not target.endswith("x2"):
        return Computation(convert, [source])

    def convert_pair(high: Array, low: Array) -> Array:
        return floats.bits_of(convert(high)).astype(np.uint32) << 16 | floats.bits_of(convert(low))

    return Computation(convert_pair, [source, source])


def computation_of(instruction: Instruction) -> Computation:
    """Refuses an instruction that it does not know."""
    if not instruction.types:
        instruction.refuse()
    type = instruction.types[-1]
    match instruction.name:
        case "cvt":
            return _convert(instruction)
        case "setp":
            return _compare(instruction, type)
        case "set":
            return _set(instruction)
        case "selp":
            return Computation(lambda a, b, condition: np.where(condition, a, b), [type, type, "pred"])
        case "testp":
            instruction.expect_only(*_CLASSES)
            return Computation(_CLASSES[instruction.modifiers[0]], [type])
    if is_float(type):
        return _on_floats(instruction, type)
    return _on_integers(instruction, type)
