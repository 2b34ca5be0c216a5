"""The lanewise ops as OpenCL C. Where C leaves a case undefined, the executor's answer is built in.

Integers are held in signed types and computed in unsigned ones, which wrap. A bfloat16 is held in a float,
and so is a float16 unless the kernel computes with such.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xtir.dialects.dtypes import DType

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


class Arithmetic:
    def __init__(self, computes_in_half: bool) -> None:
        self.computes_in_half = computes_in_half

    def type(self, dtype: DType) -> str:
        if not dtype.is_float:
            return _INTEGERS.get(dtype.bits, "bool")
        return "double" if dtype.bits == 64 else "half" if self._is_half(dtype) else "float"

    def _is_half(self, dtype: DType) -> bool:
        return dtype.name == "float16" and self.computes_in_half

    def constant(self, value: float, dtype: DType) -> str:
        if dtype.bits == 1:
            return "true" if value else "false"
        if not dtype.is_float:
            suffix = "L" * (dtype.bits == 64)
            text = f"{value + 1}{suffix} - 1" if value == -(1 << dtype.bits - 1) else f"{value}{suffix}"
            return (
                f"(({self.type(dtype)})({text}))" if dtype.bits < 32 else f"({text})" if value < 0 else text
            )
        text = "NAN" if math.isnan(value) else "INFINITY" if math.isinf(value) else repr(abs(float(value)))
        text = "-" * (math.copysign(1, value) < 0) + text + "f" * (math.isfinite(value) and dtype.bits < 64)
        is_plain = self.type(dtype) == "float" or (math.isfinite(value) and dtype.bits == 64)
        return f"(({self.type(dtype)}){text})" if not is_plain else f"({text})" if text[0] == "-" else text

    def _rounded(self, text: str, dtype: DType) -> str:
        if dtype.bits != 16 or self._is_half(dtype):
            return text
        return f"round_to_{'half' if dtype.name == 'float16' else 'bfloat'}({text})"

    def _unsigned(self, text: str, dtype: DType) -> str:
        """Zero-extended to at least 32 bits, as C would make a signed int of anything narrower."""
        return "(uint)" * (dtype.bits < 32) + (f"(u{self.type(dtype)})" if dtype.bits > 1 else "") + text

    def compare(self, predicate: str, a: str, b: str, dtype: DType) -> str:
        if not dtype.is_float:
            if predicate[0] == "u" or dtype.bits == 1:
                a, b = (self._unsigned(x, dtype) if predicate[0] == "u" else f"-{x}" for x in (a, b))
            return f"{a} {_RELATIONS[predicate[-2:]]} {b}"
        unordered = f"isunordered({a}, {b})"
        special = {"true": "true", "false": "false", "uno": unordered, "ord": f"!{unordered}"}
        special |= {"one": f"islessgreater({a}, {b})", "une": f"{a} != {b}"}
        if predicate in special:
            return special[predicate]
        return f"{a} {_RELATIONS[predicate[1:]]} {b}" + f" || {unordered}" * (predicate[0] == "u")

    def _bitcast(self, x: str, source: DType, result: DType) -> str:
        if source.name == "bfloat16":
            return self._bitcast(f"(short)(as_uint({x}) >> 16)", result, result) if not result.is_float else x
        return (
            f"as_float((uint)(ushort){x} << 16)"
            if result.name == "bfloat16"
            else f"as_{self.type(result)}({x})"
        )

    def _converted(self, name: str, x: str, source: DType, result: DType) -> str:
        type = self.type(result)
        if name == "bitcast":
            return self._bitcast(x, source, result)
        if name.startswith("fpto"):
            if result.bits == 1:
                return f"{x} >= 1" if name == "fptoui" else f"{x} <= -1"
            return f"({type})convert_{'u' * (name == 'fptoui')}{type}_sat_rtz({x})"
        if result.bits == 1:
            return f"{x} & 1"
        if not source.is_float:
            x = (
                self._unsigned(x, source)
                if name in ("extui", "uitofp")
                else f"-{x}"
                if source.bits == 1
                else x
            )
        return self._rounded(f"({type}){x}", result) if result.is_float else f"({type}){x}"

    def _of_integers(self, name: str, operands: Sequence[str], dtype: DType) -> str:
        a, b = (
            f"-{x}" if dtype.bits == 1 and name.endswith("si") else x for x in (operands[0], operands[-1])
        )
        left, right, last = self._unsigned(a, dtype), self._unsigned(b, dtype), dtype.bits - 1
        if name in _INTEGER_OPERATORS:
            return f"{left} {_INTEGER_OPERATORS[name]} {right}"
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
            "ctlz": f"clz({left})" + f" - {32 - dtype.bits}" * (dtype.bits < 32),
        }[name]

    def apply(self, name: str, operands: Sequence[str], source: DType, result: DType) -> str:
        """`name` is the op's without its dialect, and `source` is the type of its first operand."""
        a, b = operands[0], operands[-1]
        if name == "select":
            return f"{a} ? {operands[1]} : {b}"
        if name.startswith(("ext", "trunci", "truncf", "fpto")) or name.endswith(("tofp", "cast")):
            return self._converted(name, a, source, result)
        if not result.is_float:
            text = self._of_integers(name, operands, result)
            return f"({text}) & 1" if result.bits == 1 else f"({self.type(result)})({text})"
        if name in ("maximumf", "minimumf"):
            return f"isnan({a}) || {a} {'>' if name == 'maximumf' else '<'} {b} ? {a} : {b}"
        if name in _FLOAT_OPERATORS or name == "negf":
            return f"-{a}" if name == "negf" else self._rounded(f"{a} {_FLOAT_OPERATORS[name]} {b}", result)
        operands = [f"(float){x}" if self._is_half(result) else x for x in operands]
        if name == "ldexp":
            operands[1] = f"convert_int_sat({b})"
        return self._rounded(f"{_FUNCTIONS.get(name, name)}({', '.join(operands)})", result)
