"""Lowers the lanewise ops. Where LLVM leaves a case undefined, the executor's answer is built in."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import f32, i1, i16, i32
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.backends.llvm.code import Code, llvm_type, mangled
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target

_INSTRUCTIONS = {
    "addf": "fadd", "subf": "fsub", "mulf": "fmul", "divf": "fdiv", "addi": "add", "subi": "sub",
    "muli": "mul", "andi": "and", "ori": "or", "xori": "xor",
}  # fmt: skip
_INTRINSICS = {
    "maxsi": "smax", "minsi": "smin", "maxui": "umax", "minui": "umin", "absf": "fabs", "fma": "fmuladd",
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "roundeven", "copysign", "ctpop")},
}  # fmt: skip
_CONVERSIONS = {
    "extsi": "sext", "extui": "zext", "trunci": "trunc", "extf": "fpext", "truncf": "fptrunc",
    "sitofp": "sitofp", "uitofp": "uitofp",
}  # fmt: skip
_TRUNCATING = {"divsi": "sdiv", "remsi": "srem", "divui": "udiv", "remui": "urem"}
_DIVISIONS = (*_TRUNCATING, "floordivsi", "floormod")


def constant(code: Code, value: float, type: Attribute) -> SSAValue:
    if dtypes.of(type).name == "bfloat16":
        value = struct.unpack("<I", struct.pack("<f", value))[0] >> 16
    return code.constant(value, llvm_type(type))


def _widen(code: Code, value: SSAValue, type: DType, half_too: bool) -> SSAValue:
    if type.name == "bfloat16":
        return code.convert("bitcast", code.binary("shl", code.convert("zext", value, i32), 16), f32)
    if half_too and type.name == "float16":
        return code.convert("fpext", value, f32)
    return value


def _to_bfloat16(code: Code, value: SSAValue) -> SSAValue:
    """Round to nearest, ties to even; a NaN stays one."""
    bits = code.convert("bitcast", value, i32)
    odd = code.binary("and", code.binary("lshr", bits, 16), 1)
    rounded = code.binary("add", code.binary("add", bits, odd), 0x7FFF)
    kept = code.select(code.compare("uno", value, value), code.binary("or", bits, 1 << 22), rounded)
    return code.convert("trunc", code.binary("lshr", kept, 16), i16)


def lanewise(code: Code, op: Operation, opcode: str, operands: Sequence[SSAValue], type: DType) -> SSAValue:
    """The op `opcode` on lowered operands. `op` gives their types and any predicate."""
    name = opcode.partition(".")[2]
    if name == "select":
        return code.select(*operands)
    if name == "bitcast":
        return code.convert("bitcast", operands[0], llvm_type(type.value))
    if name == "index_cast":
        return code.resize(operands[0], llvm_type(type.value))
    source = dtypes.of(op.operands[0].type)
    has_half_form = opcode.startswith("arith.") and not name.startswith("fpto")
    floats = 1 if name == "ldexp" else len(operands)
    widened = [_widen(code, operand, source, half_too=not has_half_form) for operand in operands[:floats]]
    operands = [*widened, *operands[floats:]]
    if (predicate := scalar.predicate_of(op)) is not None:
        return code.compare(predicate, *operands)
    constants = [scalar.constant_value(operand) for operand in op.operands]
    if type.name == "bfloat16":
        return _to_bfloat16(code, _compute(code, op, name, operands, constants, f32))
    result = _compute(code, op, name, operands, constants, type.value)
    if type.name == "float16":
        return code.convert("fptrunc", result, type.value)
    return result


def _compute(
    code: Code,
    op: Operation,
    name: str,
    operands: Sequence[SSAValue],
    constants: Sequence[float | None],
    element: Attribute,
) -> SSAValue:
    """`constants` has the value of each operand that is one, and `element` is the type of the result."""
    a = operands[0]
    b = operands[-1]
    if name in _INSTRUCTIONS:
        return code.binary(_INSTRUCTIONS[name], a, b)
    if name in _INTRINSICS:
        return code.intrinsic(f"{_INTRINSICS[name]}.{mangled(a.type)}", operands, a.type)
    if name in _CONVERSIONS:
        return code.convert(_CONVERSIONS[name], a, element)
    if name in _DIVISIONS:
        return divide(code, name, a, b, safe=constants[-1] not in (None, 0, -1))
    match name:
        case "negf":
            return code.op(llvm.FNegOp, [a], a.type)
        case "maximumf" | "minimumf":
            return _extreme(code, name.removesuffix("f"), a, b, constants)
        case "ldexp":
            return code.intrinsic(f"ldexp.{mangled(a.type)}.{mangled(b.type)}", [a, b], a.type)
        case "fptosi" | "fptoui" if _lacks_saturating_cast(a, element):
            return _saturating_cast(code, a, dtypes.of(element), is_signed=name == "fptosi")
        case "fptosi" | "fptoui":
            type = dtypes.vector(element, dtypes.lanes(a.type))
            return code.intrinsic(f"{name}.sat.{mangled(type)}.{mangled(a.type)}", [a], type)
        case "ctlz":
            return code.intrinsic(f"ctlz.{mangled(a.type)}", [a, code.constant(0, i1)], a.type)
        case "shli" | "shrui" | "shrsi":
            return _shift(code, name, a, b)
        case "sigmoid" | "rsqrt":
            raise XtirError(f"{op.name} has no instruction; run expand-math first", op)
        case "powf":
            return _call_libm(code, "pow", operands)
    return _call_libm(code, name, operands)


def _lacks_saturating_cast(value: SSAValue, element: Attribute) -> bool:
    """For x86, LLVM would convert one lane at a time."""
    target = Target.current()
    is_x86 = target is not None and not target.is_gpu and target.architecture == "x86_64"
    is_of_floats = dtypes.lanes(value.type) > 0 and dtypes.element(value.type) == f32
    return is_x86 and is_of_floats and 8 <= dtypes.of(element).bits <= 32


def _saturating_cast(code: Code, value: SSAValue, type: DType, is_signed: bool) -> SSAValue:
    """Of float32. A NaN gives zero."""
    low, high = (type if is_signed else dtypes.named(f"u{type}")).limits
    clamped = code.select(code.compare("ogt", value, low), value, code.constant(low, value.type))
    if is_signed:
        clamped = code.select(code.compare("ord", value, value), clamped, code.constant(0, value.type))
    if type.bits < 32:
        clamped = code.select(code.compare("olt", clamped, high), clamped, code.constant(high, value.type))
        return code.convert("trunc", code.convert("fptosi", clamped, i32), type.value)
    whole = code.convert("fptosi" if is_signed else "fptoui", clamped, i32)
    return code.select(code.compare("olt", clamped, high + 1), whole, code.constant(high, whole.type))


def _is_number(constant: float | None) -> bool:
    return constant is not None and not math.isnan(constant)


def _extreme(code: Code, name: str, a: SSAValue, b: SSAValue, constants: Sequence[float | None]) -> SSAValue:
    """The "maximum" or the "minimum", which is NaN if either operand is."""
    a_is_number = _is_number(constants[0])
    b_is_number = _is_number(constants[-1])
    if not a_is_number and not b_is_number and dtypes.of(a.type).bits > 16:
        return code.intrinsic(f"{name}.{mangled(a.type)}", [a, b], a.type, any_zero=True)
    if b_is_number:
        a, b = b, a
    # The comparison fails on a NaN and gives b, which is right unless a was the NaN.
    choice = code.select(code.compare("ogt" if name == "maximum" else "olt", a, b), a, b)
    if a_is_number or b_is_number:
        return choice
    return code.select(code.compare("uno", a, a), a, choice)


def _shift(code: Code, name: str, value: SSAValue, count: SSAValue) -> SSAValue:
    """A count outside the width shifts all the bits out."""
    last = code.constant(dtypes.of(value.type).bits - 1, value.type)
    if name == "shrsi":
        capped = code.intrinsic(f"umin.{mangled(value.type)}", [count, last], value.type)
        return code.binary("ashr", value, capped)
    instruction = "shl" if name == "shli" else "lshr"
    if dtypes.of(value.type).bits == 64:
        # For PTX, LLVM would drop the selection below, and take only the low 32 bits of the count.
        capped = code.intrinsic(
            f"umin.{mangled(value.type)}", [count, code.constant(64, value.type)], value.type
        )
        half = code.binary("lshr", capped, 1)
        return code.binary(
            instruction, code.binary(instruction, value, half), code.binary("sub", capped, half)
        )
    shifted = code.binary(instruction, value, count)
    return code.select(code.compare("ule", count, last), shifted, code.constant(0, value.type))


def divide(code: Code, name: str, a: SSAValue, b: SSAValue, safe: bool) -> SSAValue:
    """Division that never traps: by zero it gives zero, and the one overflow wraps. `safe` rules both out."""
    zero = code.constant(0, a.type)
    if not safe:
        if name.endswith("ui"):
            is_special = code.compare("eq", b, 0)
        else:
            is_special = code.compare("ule", code.binary("add", b, 1), 1)  # 0 or -1
        a = code.select(is_special, code.binary("mul", a, b), a)
        b = code.select(is_special, code.constant(1, a.type), b)
    if name in _TRUNCATING:
        return code.binary(_TRUNCATING[name], a, b)
    remainder = code.binary("srem", a, b)
    is_inexact = code.compare("ne", remainder, 0)
    signs_differ = code.compare("slt", code.binary("xor", remainder, b), 0)
    rounds_down = code.binary("and", is_inexact, signs_differ)
    if name == "floormod":
        return code.binary("add", remainder, code.select(rounds_down, b, zero))
    quotient = code.binary("sdiv", a, b)
    return code.binary("add", quotient, code.convert("sext", rounds_down, dtypes.element(a.type)))


def _call_libm(code: Code, name: str, operands: Sequence[SSAValue]) -> SSAValue:
    type = operands[0].type
    element = dtypes.element(type)
    symbol = code.library + name
    if element == f32:
        symbol += "f"
    if not dtypes.lanes(type):
        return code.call(symbol, operands, type)
    result = code.undefined(type)
    for lane in range(dtypes.lanes(type)):
        value = code.call(symbol, [code.extract(operand, lane) for operand in operands], element)
        result = code.insert(result, value, lane)
    return result


def reduce(code: Code, op: Operation, combiner: str, vector: SSAValue) -> SSAValue:
    """Fold the upper half onto the lower until one lane is left."""
    type = dtypes.of(op.results[0].type)
    odd_lanes: list[SSAValue] = []
    while (lanes := dtypes.lanes(vector.type)) > 1:
        half = lanes // 2
        if lanes % 2:
            odd_lanes.append(code.extract(vector, lanes - 1))
        halves = [code.shuffle(vector, vector, range(start, start + half)) for start in (0, half)]
        vector = lanewise(code, op, combiner, halves, type)
    total = code.extract(vector, 0)
    for value in odd_lanes:
        total = lanewise(code, op, combiner, [total, value], type)
    return total
