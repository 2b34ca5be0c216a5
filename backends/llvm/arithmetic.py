"""Lowers the lanewise ops. Where LLVM leaves a case undefined, the executor's answer is built in."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import f32, i1, i16, i32
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.backends.llvm.code import Code, llvm_type, mangled
from xtir.dialects import dtypes, scalar, tirx
from xtir.dialects.dtypes import DType
from xtir.dialects.errors import XtirError
from xtir.dialects.target import Target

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
_DIVISIONS = ("divsi", "remsi", "floordivsi", "floormod", "divui", "remui")


def constant(code: Code, value: float, type: Attribute) -> SSAValue:
    if dtypes.of(type).name == "bfloat16":
        value = struct.unpack("<I", struct.pack("<f", value))[0] >> 16
    return code.constant(value, llvm_type(type))


def _widen(code: Code, value: SSAValue, type: DType, half_too: bool) -> SSAValue:
    if type.name == "bfloat16":
        return code.convert("bitcast", code.binary("shl", code.convert("zext", value, i32), 16), f32)
    return code.convert("fpext", value, f32) if half_too and type.name == "float16" else value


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
    if name in ("bitcast", "index_cast"):
        element = llvm_type(type.value)
        return (
            code.convert(name, operands[0], element)
            if name == "bitcast"
            else code.resize(operands[0], element)
        )
    source = dtypes.of(op.operands[0].type)
    native = opcode.startswith("arith.") and not name.startswith("fpto")
    floats = 1 if name == "ldexp" else len(operands)
    operands = [
        *(_widen(code, operand, source, not native) for operand in operands[:floats]),
        *operands[floats:],
    ]
    if (predicate := scalar.predicate_of(op)) is not None:
        return code.compare(predicate, *operands)
    constants = [scalar.constant_value(operand) for operand in op.operands]
    result = _compute(code, op, name, operands, constants, f32 if type.name == "bfloat16" else type.value)
    if type.name == "bfloat16":
        return _to_bfloat16(code, result)
    return code.convert("fptrunc", result, type.value) if type.name == "float16" else result


def _compute(
    code: Code,
    op: Operation,
    name: str,
    operands: Sequence[SSAValue],
    constants: Sequence[float | None],
    element: Attribute,
) -> SSAValue:
    a, b = operands[0], operands[-1]
    if name in _INSTRUCTIONS:
        return code.binary(_INSTRUCTIONS[name], a, b)
    if name in _INTRINSICS:
        return code.intrinsic(f"{_INTRINSICS[name]}.{mangled(a.type)}", operands, a.type)
    if name in _CONVERSIONS:
        return code.convert(_CONVERSIONS[name], a, element)
    if name in _DIVISIONS:
        return divide(code, name, a, b, bool(constants[-1]) and constants[-1] != -1)
    match name:
        case "negf":
            return code.op(llvm.FNegOp, [a], a.type)
        case "maximumf" | "minimumf":
            ordered = [c is not None and c == c for c in constants]
            a, b = (b, a) if ordered[-1] else (a, b)
            if not any(ordered) and dtypes.of(a.type).bits > 16:
                return code.intrinsic(f"{name[:-1]}.{mangled(a.type)}", [a, b], a.type, any_zero=True)
            # The comparison fails on a NaN and gives b, which is right unless a was the NaN.
            choice = code.select(code.compare("ogt" if name == "maximumf" else "olt", a, b), a, b)
            return choice if any(ordered) else code.select(code.compare("uno", a, a), a, choice)
        case "ldexp":
            return code.intrinsic(f"ldexp.{mangled(a.type)}.{mangled(b.type)}", [a, b], a.type)
        case "fptosi" | "fptoui":
            type = dtypes.vector(element, dtypes.lanes(a.type))
            return code.intrinsic(f"{name}.sat.{mangled(type)}.{mangled(a.type)}", [a], type)
        case "ctlz":
            return code.intrinsic(f"ctlz.{mangled(a.type)}", [a, code.constant(0, i1)], a.type)
        case "shli" | "shrui" | "shrsi":
            last = code.constant(dtypes.of(a.type).bits - 1, a.type)
            if name == "shrsi":
                return code.binary("ashr", a, code.intrinsic(f"umin.{mangled(a.type)}", [b, last], a.type))
            shifted = code.binary("shl" if name == "shli" else "lshr", a, b)
            return code.select(code.compare("ule", b, last), shifted, code.constant(0, a.type))
        case "sigmoid" | "rsqrt":
            raise XtirError(f"{op.name} has no instruction; run expand-math first", op)
    return _call_libm(code, "pow" if name == "powf" else name, operands)


def divide(code: Code, name: str, a: SSAValue, b: SSAValue, safe: bool) -> SSAValue:
    """Division that never traps: by zero it gives zero, and the one overflow wraps. `safe` rules both out."""
    unsigned, zero = name.endswith("ui"), code.constant(0, a.type)
    if not safe:
        special = code.compare("eq", b, 0) if unsigned else code.compare("ule", code.binary("add", b, 1), 1)
        a = code.select(special, code.binary("mul", a, b), a)
        b = code.select(special, code.constant(1, a.type), b)
    if not name.startswith("floor"):
        return code.binary("su"[unsigned] + name[:3], a, b)
    remainder = code.binary("srem", a, b)
    differs = code.binary(
        "and", code.compare("ne", remainder, 0), code.compare("slt", code.binary("xor", remainder, b), 0)
    )
    if name == "floormod":
        return code.binary("add", remainder, code.select(differs, b, zero))
    return code.binary(
        "add", code.binary("sdiv", a, b), code.convert("sext", differs, dtypes.element(a.type))
    )


def _call_libm(code: Code, name: str, operands: Sequence[SSAValue]) -> SSAValue:
    type = operands[0].type
    element, lanes = dtypes.element(type), dtypes.lanes(type)
    name = code.library + name + "f" * (element == f32)
    if not lanes:
        return code.call(name, operands, type)
    result = code.undefined(type)
    for lane in range(lanes):
        result = code.insert(
            result, code.call(name, [code.extract(o, lane) for o in operands], element), lane
        )
    return result


def reduce(code: Code, op: Operation, combiner: str, vector: SSAValue) -> SSAValue:
    """Fold the upper half onto the lower until one lane is left."""
    type, spare = dtypes.of(op.results[0].type), []
    while (lanes := dtypes.lanes(vector.type)) > 1:
        half = lanes // 2
        spare += [code.extract(vector, lanes - 1)] if lanes % 2 else []
        halves = [code.shuffle(vector, vector, range(start, start + half)) for start in (0, half)]
        vector = lanewise(code, op, combiner, halves, type)
    total = code.extract(vector, 0)
    for value in spare:
        total = lanewise(code, op, combiner, [total, value], type)
    return total


def has_instruction(op: Operation) -> bool:
    """Whether the current target has an instruction for an op that also has an expansion."""
    target = Target.current()
    if target is None or not isinstance(op, tirx.Dot4Op):
        return False
    return target.has_byte_dots and dtypes.lanes(op.result.type) == 16


def dot4(code: Code, sums: SSAValue, unsigned: SSAValue, signed: SSAValue) -> SSAValue:
    repeated = code.shuffle(unsigned, unsigned, [0, 1, 2, 3] * dtypes.lanes(sums.type))
    return code.intrinsic("x86.avx512.vpdpbusd.512", [sums, repeated, signed], sums.type)
