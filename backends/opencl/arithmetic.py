"""The lanewise ops as OpenCL C. Where C leaves a case undefined, the executor's answer is built in.

Integers are held in signed types and computed in unsigned ones, which wrap. A bfloat16 is held in a float,
and so is a float16 unless the kernel computes with such.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xtir.dialects.support.dtypes import DType

HELPERS = {
    "floor_divide": (
        "long floor_divide(long a, long b) {\n"
        "  return b == 0 ? 0 : b == -1 ? (long)-(ulong)a : a / b - (a % b != 0 && (a < 0) != (b < 0));\n}"
    ),
    "floor_modulo": (
        "long floor_modulo(long a, long b) {\n"
        "  return b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);\n}"
    ),
    "round_to_half": (
        "float round_to_half(float x) {\n"
        "  ushort bits;\n  vstore_half_rte(x, 0, (half *)&bits);\n  return vload_half(0, (half *)&bits);\n}"
    ),
    "round_to_bfloat": (
        "float round_to_bfloat(float x) {\n  uint bits = as_uint(x);\n"
        "  return as_float((isnan(x) ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);\n}"
    ),
}
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_FLOAT_OPERATORS = {"addf": "+", "subf": "-", "mulf": "*", "divf": "/"}
_INTEGER_OPERATORS = {"addi": "+", "subi": "-", "muli": "*", "andi": "&", "ori": "|", "xori": "^"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FUNCTIONS = {"powf": "pow", "absf": "fabs", "roundeven": "rint"}
ON_VECTORS = frozenset((*_FLOAT_OPERATORS, "negf", "absf", "sqrt", "fma", "copysign", "floor", "ceil"))
"""For float32, these have the same text on a vector."""
MOVES = frozenset(("extf", "truncf", "select"))
"""These need no arithmetic of a float16."""
_CONVERSIONS = frozenset((
    "extf", "truncf", "extsi", "extui", "trunci", "fptosi", "fptoui", "sitofp", "uitofp",
    "index_cast", "bitcast",
))  # fmt: skip


def _signed(text: str, dtype: DType) -> str:
    """As a signed number, a set bit is -1."""
    if dtype.bits == 1:
        return f"-{text}"
    return text


def _grouped(literal: str) -> str:
    if literal.startswith("-"):
        return f"({literal})"
    return literal


class Arithmetic:
    def __init__(self, computes_in_half: bool) -> None:
        self.computes_in_half = computes_in_half

    def type(self, dtype: DType) -> str:
        if not dtype.is_float:
            return _INTEGERS.get(dtype.bits, "bool")
        if dtype.bits == 64:
            return "double"
        if self._is_half(dtype):
            return "half"
        return "float"

    def _is_half(self, dtype: DType) -> bool:
        return dtype.name == "float16" and self.computes_in_half

    def constant(self, value: float, dtype: DType) -> str:
        if dtype.bits == 1:
            return "true" if value else "false"
        if dtype.is_float:
            return self._float_constant(float(value), dtype)
        suffix = "L" if dtype.bits == 64 else ""
        text = f"{value}{suffix}"
        if value == -(1 << (dtype.bits - 1)):  # C reads it as the negation of a number that is too large
            text = f"{value + 1}{suffix} - 1"
        if dtype.bits < 32:
            return f"(({self.type(dtype)})({text}))"
        return _grouped(text)

    def _float_constant(self, value: float, dtype: DType) -> str:
        if math.isnan(value):
            text = "NAN"
            type = "float"
        elif math.isinf(value):
            text = "INFINITY"
            type = "float"
        elif dtype.bits == 64:
            text = repr(abs(value))
            type = "double"
        else:
            text = f"{abs(value)!r}f"
            type = "float"
        if math.copysign(1, value) < 0:
            text = f"-{text}"
        if type != self.type(dtype):
            return f"(({self.type(dtype)}){text})"
        return _grouped(text)

    def _rounded(self, text: str, dtype: DType) -> str:
        """A 16-bit float that is held in a float is rounded after each op."""
        if dtype.name == "bfloat16":
            return f"round_to_bfloat({text})"
        if dtype.name == "float16" and not self.computes_in_half:
            return f"round_to_half({text})"
        return text

    def _unsigned(self, text: str, dtype: DType) -> str:
        """Zero-extended to at least 32 bits, as C would make a signed int of anything narrower."""
        if dtype.bits > 1:
            text = f"(u{self.type(dtype)}){text}"
        if dtype.bits < 32:
            text = f"(uint){text}"
        return text

    def compare(self, predicate: str, a: str, b: str, dtype: DType) -> str:
        if dtype.is_float:
            return self._compare_floats(predicate, a, b)
        relation = _RELATIONS[predicate[-2:]]
        if predicate.startswith("u"):
            return f"{self._unsigned(a, dtype)} {relation} {self._unsigned(b, dtype)}"
        return f"{_signed(a, dtype)} {relation} {_signed(b, dtype)}"

    @staticmethod
    def _compare_floats(predicate: str, a: str, b: str) -> str:
        unordered = f"isunordered({a}, {b})"
        special = {
            "true": "true",
            "false": "false",
            "uno": unordered,
            "ord": f"!{unordered}",
            "one": f"islessgreater({a}, {b})",
            "une": f"{a} != {b}",
        }
        if predicate in special:
            return special[predicate]
        related = f"{a} {_RELATIONS[predicate[1:]]} {b}"
        if predicate.startswith("u"):
            return f"{related} || {unordered}"
        return related

    def _bitcast(self, x: str, source: DType, result: DType) -> str:
        if source.name == "bfloat16":
            if result is source:
                return x
            x = f"(short)(as_uint({x}) >> 16)"
        elif result.name == "bfloat16":
            if source.is_float:
                x = f"as_short({x})"
            return f"as_float((uint)(ushort){x} << 16)"
        return f"as_{self.type(result)}({x})"

    def _truncated(self, name: str, x: str, result: DType) -> str:
        """A float as an integer, saturating."""
        type = self.type(result)
        if result.bits == 1:
            return f"{x} >= 1" if name == "fptoui" else f"{x} <= -1"
        saturating = f"u{type}" if name == "fptoui" else type
        return f"({type})convert_{saturating}_sat_rtz({x})"

    def _converted(self, name: str, x: str, source: DType, result: DType) -> str:
        if name == "bitcast":
            return self._bitcast(x, source, result)
        if name in ("fptosi", "fptoui"):
            return self._truncated(name, x, result)
        if result.bits == 1:
            return f"{x} & 1"
        if name in ("extui", "uitofp"):
            x = self._unsigned(x, source)
        else:
            x = _signed(x, source)
        return self._rounded(f"({self.type(result)}){x}", result)

    def _of_integers(self, name: str, operands: Sequence[str], dtype: DType) -> str:
        if name.endswith("si"):
            operands = [_signed(operand, dtype) for operand in operands]
        a = operands[0]
        b = operands[-1]
        left = self._unsigned(a, dtype)
        right = self._unsigned(b, dtype)
        if name in _INTEGER_OPERATORS:
            return f"{left} {_INTEGER_OPERATORS[name]} {right}"
        if name == "ctlz" and dtype.bits < 32:
            return f"clz({left}) - {32 - dtype.bits}"
        last = dtype.bits - 1
        return {
            "divsi": f"{b} == 0 ? 0 : {b} == -1 ? -{left} : {a} / {b}",
            "remsi": f"{b} == 0 || {b} == -1 ? 0 : {a} % {b}",
            "divui": f"{b} == 0 ? 0 : {left} / {right}",
            "remui": f"{b} == 0 ? 0 : {left} % {right}",
            "floordivsi": f"floor_divide({a}, {b})",
            "floormod": f"floor_modulo({a}, {b})",
            "maxsi": f"{a} > {b} ? {a} : {b}",
            "minsi": f"{a} < {b} ? {a} : {b}",
            "maxui": f"max({left}, {right})",
            "minui": f"min({left}, {right})",
            "shli": f"{right} > {last} ? 0 : {left} << {right}",
            "shrui": f"{right} > {last} ? 0 : {left} >> {right}",
            "shrsi": f"{a} >> ({right} > {last} ? {last} : {right})",
            "ctpop": f"popcount({left})",
            "ctlz": f"clz({left})",
        }[name]

    def _of_floats(self, name: str, operands: Sequence[str], dtype: DType) -> str:
        a = operands[0]
        b = operands[-1]
        if name == "negf":
            return f"-{a}"
        if name == "maximumf":
            return f"isnan({a}) || {a} > {b} ? {a} : {b}"
        if name == "minimumf":
            return f"isnan({a}) || {a} < {b} ? {a} : {b}"
        if name in _FLOAT_OPERATORS:
            return self._rounded(f"{a} {_FLOAT_OPERATORS[name]} {b}", dtype)
        arguments = list(operands)
        if self._is_half(dtype):
            arguments = [f"(float){operand}" for operand in operands]
        if name == "ldexp":
            arguments[1] = f"convert_int_sat({b})"
        return self._rounded(f"{_FUNCTIONS.get(name, name)}({', '.join(arguments)})", dtype)

    def apply(self, name: str, operands: Sequence[str], source: DType, result: DType) -> str:
        """`name` is the op's without its dialect, and `source` is the type of its first operand."""
        if name == "select":
            condition, if_true, if_false = operands
            return f"{condition} ? {if_true} : {if_false}"
        if name in _CONVERSIONS:
            return self._converted(name, operands[0], source, result)
        if result.is_float:
            return self._of_floats(name, operands, result)
        text = self._of_integers(name, operands, result)
        if result.bits == 1:
            return f"({text}) & 1"
        return f"({self.type(result)})({text})"
