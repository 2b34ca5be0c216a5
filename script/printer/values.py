"""Prints SSA values as TVMScript expressions, recovering the signs that `arith` does not keep."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import UnrealizedConversionCastOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import gpux, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import definition_order
from xtir.dialects.index import LANE, Expr, Var, text
from xtir.dialects.index.text import AND, COMPARE, OR, PRIMARY, PRODUCT, SUM, wrap
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.launch import LaunchOp
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import BOOL, INT32, INT64, DType
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.intrinsics import SPELLINGS
from xtir.dialects.tirx.vectors import LANEWISE
from xtir.script.printer.syntax import Names, literal

_UNARY = PRIMARY - 1
_NOT = AND + 1
_BITWISE_AND = 7

_INFIX = {
    "add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "divf": ("/", PRODUCT),
    "floordivsi": ("//", PRODUCT), "divui": ("//", PRODUCT),
    "floormod": ("%", PRODUCT), "remui": ("%", PRODUCT),
    "or": ("|", 5), "xor": ("^", 6), "and": ("&", _BITWISE_AND),
    "shl": ("<<", 8), "shrsi": (">>", 8), "shrui": (">>", 8),
}  # fmt: skip
_CONNECTIVES = {"andi": ("and", AND), "ori": ("or", OR)}

_CALLS = {opcode: name for name, opcode in scalar.FUNCTIONS.items()} | {
    **{f"arith.{name}{suffix}": name for name in ("min", "max") for suffix in ("imumf", "si", "ui")},
    **{"arith.divsi": "truncdiv", "arith.remsi": "truncmod", "math.ctpop": "popcount", "math.ctlz": "clz"},
}
_SIGNED = (
    "floordivsi",
    "floormod",
    "divsi",
    "remsi",
    "shrsi",
    "minsi",
    "maxsi",
    "extsi",
    "sitofp",
    "index_cast",
)
_UNSIGNED = ("divui", "remui", "shrui", "minui", "maxui", "extui", "uitofp")
_COMBINERS = ("add", "mul", "min", "max", "and", "or", "xor")

_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_INDEX_WORDS = text.PYTHON | {
    "min": "T.min",
    "max": "T.max",
    "true": "T.bool(True)",
    "false": "T.bool(False)",
}


class Printed(NamedTuple):
    text: str
    precedence: int
    type: DType

    def at(self, least: int) -> str:
        return wrap((self.text, self.precedence), least)


def _call(name: str, type: DType, *arguments: str) -> Printed:
    return Printed(f"T.{name}({', '.join(arguments)})", PRIMARY, type)


def _cast(printed: Printed, type: DType, lanes: int) -> Printed:
    return _call("Cast", type, type_name(type, lanes), printed.text)


def _stride(expr: Expr) -> tuple[SSAValue, int] | None:
    """The buffer and the axis, if `expr` is the distance from its first element to the next along it."""
    if len(expr.terms) != 2 or expr.offset:
        return None
    by_coefficient = {expr.stride(v): getattr(v.value, "owner", None) for v in expr.vars}
    there = by_coefficient.get(1)
    here = by_coefficient.get(-1)
    if not isinstance(there, tirx.OffsetOp) or not isinstance(here, tirx.OffsetOp):
        return None
    if there.buffer is not here.buffer or any(index != 0 for index in here.exprs):
        return None
    moved = [axis for axis, index in enumerate(there.exprs) if index != 0]
    if len(moved) != 1 or there.exprs[moved[0]] != 1:
        return None
    return there.buffer, moved[0]


def _modes(call: Operation, buffer: SSAValue) -> set[str]:
    """How a call touches a buffer: "r", "w" or both."""
    modes: set[str] = set()
    earlier = call.prev_op
    while isinstance(earlier, tirx.OpaqueAccessOp):
        if earlier.buffer is buffer:
            modes.add("w" if tirx.is_write(earlier) else "r")
        earlier = earlier.prev_op
    return modes


def _unsigned(type: DType) -> DType:
    if type.kind == "int":
        return dtypes.DTYPES[f"uint{type.bits}"]
    return type


def _differs_by_lane(exprs: Sequence[Expr]) -> bool:
    return any(v is LANE or dtypes.lanes(v.value.type) for expr in exprs for v in expr.vars)


def _index_number(number: int) -> str:
    if abs(number) >> 31:
        return f"T.int64({number})"
    return str(number)


def type_name(type: DType, lanes: int) -> str:
    if lanes:
        return f'"{type}x{lanes}"'
    return f'"{type}"'


def _conversion(short: str, source: Printed, type: DType, lanes: int) -> Printed:
    if short == "bitcast":
        return _call("reinterpret", type, type_name(type, lanes), source.text)
    if short == "trunci" and type is BOOL:
        return Printed(f"{source.at(_BITWISE_AND)} & 1 != 0", COMPARE, BOOL)
    if short == "fptoui":
        type = _unsigned(type)
    return _cast(source, type, lanes)


class ValuePrinter:
    def __init__(self, index_type: DType) -> None:
        self.index_type = index_type
        self.names = Names()
        self.bound: dict[SSAValue, Printed] = {}

    def bind(self, value: SSAValue, type: DType, default: str = "v") -> str:
        name = self.names.fresh(name_of(value, default))
        self.bound[value] = Printed(name, PRIMARY, type)
        return name

    def name(self, value: SSAValue) -> str:
        return self.bound[value].text

    def _writer(self, lanes: int, type: DType | None) -> text.Writer:
        def name(variable: Var) -> str:
            if variable is LANE:
                return f"T.Ramp({self.extent(Expr({}, 0))}, {self.extent(Expr({}, 1))}, {lanes})"
            if type is None:
                return self.value(variable.value).at(PRIMARY)
            return self.typed(variable.value, type).at(PRIMARY)

        return text.Writer(name, definition_order, _INDEX_WORDS, _index_number)

    def index(self, expr: Expr, lanes: int = 0, type: DType | None = None) -> text.Text:
        """An index expression; with `type`, its variables are cast to that."""
        if type is None and LANE in expr.vars:
            parts = expr.linear_in(LANE)
            if parts is not None and not _differs_by_lane(parts):
                stride, base = parts
                return f"T.Ramp({self.extent(base)}, {self.extent(stride)}, {lanes})", PRIMARY
        return self._writer(lanes, type).expr(expr)

    def extent(self, expr: Expr) -> str:
        """An expression that decides the type of a variable, so that a constant shows its width."""
        if not expr.terms and self.index_type is INT64:
            return f"T.int64({expr.offset})"
        return self.index(expr)[0]

    def conditions(self, conditions: Sequence[Expr], lanes: int = 0) -> text.Text:
        return self._writer(lanes, None).conditions(conditions)

    def place(self, buffer: SSAValue, indices: Sequence[Expr], lanes: int = 0) -> str:
        parts = [self.index(index, lanes)[0] for index in indices]
        if lanes and parts and not _differs_by_lane(indices):
            parts[-1] = f"T.Broadcast({parts[-1]}, {lanes})"
        return f"{self.name(buffer)}[{', '.join(parts) or '()'}]"

    def typed(self, value: SSAValue, type: DType) -> Printed:
        """`value` as an expression of `type`."""
        if value not in self.bound and isinstance(value.owner, arith.ConstantOp):
            return self._constant(scalar.constant_value(value), type)
        found = self.value(value)
        if found.type is type:
            return found
        return _cast(found, type, dtypes.lanes(value.type))

    def _constant(self, number: float, type: DType) -> Printed:
        if type.is_float and math.isfinite(number):
            return _call(type.name, type, repr(number))
        if type.is_float:
            return _call(type.name, type, f'"{number}"')
        if type is BOOL:
            return _call(type.name, type, str(bool(number)))
        wrapped = type.wrap(int(number))
        if wrapped >= 1 << 63:  # TVM reads no literal this large
            return _call("reinterpret", type, f'"{type}"', f"T.int64({INT64.wrap(wrapped)})")
        if type is not INT32:
            return _call(type.name, type, str(wrapped))
        return Printed(str(wrapped), _UNARY if number < 0 else PRIMARY, type)

    def value(self, value: SSAValue) -> Printed:
        if value in self.bound:
            return self.bound[value]
        op = value.owner
        assert isinstance(op, Operation)
        type = dtypes.of(value.type)
        lanes = dtypes.lanes(value.type)
        match op:
            case arith.ConstantOp():
                return self.typed(value, type)
            case tirx.LoadOp():
                return self._load(op, lanes)
            case tirx.UndefOp() if type is INT32:
                return _call("undef", type)
            case tirx.UndefOp():
                return _call("undef", type, f'"{type}"')
            case tirx.IndexOp():
                return self._index_value(op.exprs[0], lanes, INT64)
            case tirx.TestOp():
                return self._splat(Printed(*self.conditions(op.exprs, lanes), BOOL), op.exprs, lanes)
            case tirx.IfOp():
                a, b = self._operands([yielded(op.then_body), yielded(op.else_body)])
                return _call("if_then_else", a.type, self.value(op.condition).text, a.text, b.text)
            case tirx.OpaqueOp():
                return Printed(self.call(op), PRIMARY, type)
            case tirx.AddressOp():
                return _call("address_of", INT64, self.place(op.buffer, op.exprs))
            case tirx.OffsetOp():
                return self._offset(op)
            case UnrealizedConversionCastOp():
                return self.value(op.operands[0])
        return self._across_lanes(op, lanes) or self._lanewise(op, type, lanes)

    def _load(self, op: tirx.LoadOp, lanes: int) -> Printed:
        place = self.place(op.buffer, op.exprs, lanes)
        type = buffers.dtype_of(op.buffer)
        if op.mask is None:
            return Printed(place, PRIMARY, type)
        return _call("masked_load", type, place, self.value(op.mask).text)

    def _offset(self, op: tirx.OffsetOp) -> Printed:
        name = self.name(op.buffer)
        terms = [f"{name}.elem_offset"]
        for axis, index in enumerate(op.exprs):
            if index != 0:
                terms.append(f"{wrap(self.index(index), PRIMARY)} * {name}.strides[{axis}]")
        if len(terms) == 1:
            return Printed(terms[0], PRIMARY, INT32)
        return Printed(" + ".join(terms), SUM, INT32)

    def _across_lanes(self, op: Operation, lanes: int) -> Printed | None:
        match op:
            case tirx.BroadcastOp():
                inner = self.value(op.scalar)
                return _call("Broadcast", inner.type, inner.text, str(lanes))
            case tirx.DotOp():
                sums, lhs, rhs = (dtypes.of(type) for type in op.operand_types)
                if op.unsigned:
                    lhs = dtypes.named(f"u{lhs}")
                texts = [self.typed(*pair).text for pair in zip(op.operands, (sums, lhs, rhs))]
                if op.rows > 1:
                    texts.append(f"rows={op.rows}")
                return _call("dot", sums, *texts)
            case tirx.Dot4Op():
                operands = zip(op.operands, map(dtypes.named, ("int32", "uint8", "int8")))
                return _call("dot4", INT32, *(self.typed(*pair).text for pair in operands))
            case tirx.ShuffleOp():
                a, b = self._operands(op.operands)
                return _call("Shuffle", a.type, f"[{a.text}, {b.text}]", str(op.picks))
            case tirx.ReduceOp():
                short = op.combiner.data.removeprefix("arith.")
                (vector,) = self._operands(op.operands, short)
                combiner = next(name for name in _COMBINERS if short.startswith(name))
                return _call("vector_reduce", vector.type, f'"{combiner}"', vector.text)
        return None

    def _argument(self, op: tirx.OpaqueOp, item: SSAValue | str | int) -> str:
        if not isinstance(item, SSAValue):
            return literal(item)
        address = item.owner
        if isinstance(address, tirx.AddressOp) and not any(index != 0 for index in address.exprs):
            modes = _modes(op, address.buffer)
            if len(modes) == 1:
                return f'{self.name(address.buffer)}.access_ptr("{modes.pop()}")'
        takes_indices = isinstance(op, LaunchOp) or (isinstance(op, gpux.GpuOp) and op.TAKES_BUFFERS)
        if item.type == dtypes.INDEX and takes_indices:
            return f"T.index_argument({self.value(item).text})"
        if buffers.is_buffer(item):
            return f"{self.name(item)}.data"
        return self.value(item).text

    def call(self, op: tirx.OpaqueOp) -> str:
        callee, given = op.as_call()
        arguments = [self._argument(op, item) for item in given]
        result = None
        if op.results:
            result = type_name(dtypes.of(op.results[0].type), dtypes.lanes(op.results[0].type))
        if isinstance(op, tirx.CallOp) and op.calls_llvm:
            name = "call_llvm_pure_intrin" if result else "call_llvm_intrin"
            return f"T.{name}({', '.join([result or literal('void'), literal(callee), *arguments])})"
        if isinstance(op, tirx.CallOp) and op.intrinsic is None:
            arguments = [result or '"int32"', literal(callee), *arguments]
            return f"T.call_extern({', '.join(arguments)})"
        if result is not None:
            arguments.append(f"dtype={result}")
        return f"T.{SPELLINGS.get(callee, callee)}({', '.join(arguments)})"

    def _splat(self, printed: Printed, exprs: Sequence[Expr], lanes: int) -> Printed:
        if lanes and not _differs_by_lane(exprs):
            return _call("Broadcast", printed.type, printed.text, str(lanes))
        return printed

    def _index_value(self, expr: Expr, lanes: int, type: DType) -> Printed:
        if (found := _stride(expr)) is not None:
            buffer, axis = found
            stride = Printed(f"{self.name(buffer)}.strides[{axis}]", PRIMARY, INT32)
            if type is INT32:
                return stride
            return _cast(stride, type, 0)
        if not expr.terms:
            return self._splat(self._constant(expr.offset, type), [expr], lanes)
        width = INT64
        if type.bits <= 32 and self.index_type is INT32:
            if all(v is LANE or self.value(v.value).type is INT32 for v in expr.vars):
                width = INT32
        printed = Printed(*self.index(expr, lanes, width), width)
        if width is not type or (LANE in expr.vars and width is not self.index_type):
            printed = _cast(printed, type, lanes)
        return self._splat(printed, [expr], lanes)

    def _operands(self, values: Sequence[SSAValue], short: str = "") -> list[Printed]:
        """The operands in one type: the sign that the op implies, or else the sign they already have."""
        with_own_type = [v for v in values if v in self.bound or not isinstance(v.owner, arith.ConstantOp)]
        printed = {value: self.value(value) for value in with_own_type}
        has_unsigned = any(operand.type.kind == "uint" for operand in printed.values())
        type = dtypes.of(values[0].type)
        if short in _UNSIGNED or (short not in _SIGNED and has_unsigned):
            type = _unsigned(type)
        operands: list[Printed] = []
        for value in values:
            if value not in printed:
                operands.append(self.typed(value, type))
            elif printed[value].type is type:
                operands.append(printed[value])
            else:
                operands.append(_cast(printed[value], type, dtypes.lanes(value.type)))
        return operands

    def _lanewise(self, op: Operation, type: DType, lanes: int) -> Printed:
        opcode = scalar.opcode(op)
        short = opcode.partition(".")[2]
        if (predicate := scalar.predicate_of(op)) is not None:
            return self._comparison(op, predicate)
        if short == "select":
            a, b = self._operands(op.operands[1:])
            return _call("Select", a.type, self.value(op.operands[0]).text, a.text, b.text)
        if short == "index_cast":
            return self._index_cast(op.operands[0], type, lanes)
        operands = self._operands(op.operands, short)
        first = operands[0]
        if opcode in LANEWISE:
            return _conversion(short, first, type, lanes)
        if opcode in _CALLS:
            return _call(_CALLS[opcode], first.type, *(operand.text for operand in operands))
        if short == "negf":
            return Printed(f"-{first.at(PRIMARY)}", _UNARY, type)
        if type is BOOL and short == "xori" and scalar.constant_value(op.operands[1]) == 1:
            return Printed(f"not {first.at(COMPARE)}", _NOT, BOOL)
        symbol, precedence = _INFIX.get(short) or _INFIX[short[:-1]]
        if type is BOOL and short in _CONNECTIVES:
            symbol, precedence = _CONNECTIVES[short]
        if type is INT32 and all(isinstance(v.owner, arith.ConstantOp) for v in op.operands):
            first = _call("int32", type, first.text)  # Python would compute it without wrapping
        joined = f"{first.at(precedence)} {symbol} {operands[1].at(precedence + 1)}"
        return Printed(joined, precedence, first.type)

    def _index_cast(self, source: SSAValue, type: DType, lanes: int) -> Printed:
        if isinstance(source.owner, tirx.IndexOp) and source not in self.bound:
            return self._index_value(source.owner.exprs[0], lanes, type)
        if dtypes.element(source.type) == dtypes.INDEX:
            return self.typed(source, type)
        return self._operands([source], "index_cast")[0]

    def _comparison(self, op: Operation, predicate: str) -> Printed:
        on_integers = scalar.opcode(op) == "arith.cmpi"
        same_sign_as = ""
        if on_integers:
            same_sign_as = {"s": "minsi", "u": "minui"}.get(predicate[0], "")
        a, b = self._operands(op.operands, same_sign_as)
        if predicate == "une" and op.operands[0] is op.operands[1]:  # TVM's `!=` is false for a NaN
            return _call("isnan", BOOL, a.text)
        x = a.at(COMPARE + 1)
        y = b.at(COMPARE + 1)
        relation = predicate[-2:]
        if on_integers or predicate in ("oeq", "olt", "ole", "ogt", "oge", "une"):
            return Printed(f"{x} {_RELATIONS[relation]} {y}", COMPARE, BOOL)
        if relation in _OPPOSITES:
            return Printed(f"not {x} {_RELATIONS[_OPPOSITES[relation]]} {y}", _NOT, BOOL)
        differ = f"{x} < {y} or {x} > {y}"
        ordered = f"{x} == {x} and {y} == {y}"
        rare = {"one": differ, "ueq": f"not ({differ})", "ord": ordered, "uno": f"not ({ordered})"}
        return Printed(rare.get(predicate, f"T.bool({predicate == 'true'})"), OR, BOOL)
