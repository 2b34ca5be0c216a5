"""Prints SSA values as TVMScript expressions, recovering the signs that `arith` does not keep."""

from __future__ import annotations

import keyword
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects import arith
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.dialects import buffers, dtypes, scalar, tirx
from xtir.dialects.dtypes import BOOL, INT32, INT64, DType
from xtir.dialects.index import LANE, Expr, Var, text
from xtir.dialects.index.text import AND, COMPARE, OR, PRIMARY, PRODUCT, SUM, wrap
from xtir.dialects.indexed import definition_order
from xtir.dialects.names import name_of
from xtir.dialects.target import Target
from xtir.dialects.tirx import intrinsics
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.values import LANEWISE

_INFIX = {
    "add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "divf": ("/", PRODUCT),
    "floordivsi": ("//", PRODUCT), "divui": ("//", PRODUCT),
    "floormod": ("%", PRODUCT), "remui": ("%", PRODUCT),
    "or": ("|", 5), "xor": ("^", 6), "and": ("&", 7),
    "shl": ("<<", 8), "shrsi": (">>", 8), "shrui": (">>", 8),
}  # fmt: skip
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
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_INDEX_WORDS = text.PYTHON | {
    "min": "T.min",
    "max": "T.max",
    "true": "T.bool(True)",
    "false": "T.bool(False)",
}


def _escaped(character: str) -> str:
    return '\\"' if character == '"' else repr(character)[1:-1]


def literal(value: Any) -> str:
    """A Python value of an attribute as source text."""
    match value:
        case str():
            return f'"{"".join(map(_escaped, value))}"'
        case float() if not math.isfinite(value):
            return f'T.float64("{value}")'
        case list() | tuple():
            return f"[{', '.join(map(literal, value))}]"
        case Mapping():
            return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
        case Target():
            return f"T.target({literal(value.attrs)})"
        case Attribute():
            return literal(str(value))
    return repr(value)


class Names:
    """Hands out Python identifiers that are unique among those in scope."""

    def __init__(self, *reserved: str) -> None:
        self.taken = {name: (name, 0) for name in ("T", "I", "range", *reserved)}
        """The stem and the number of each, oldest first."""
        self._next: dict[str, int] = {}
        """By stem, where the search for a free number starts."""

    def fresh(self, hint: str) -> str:
        stem = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", hint))
        if not stem.isidentifier() or keyword.iskeyword(stem):
            stem = f"_{stem}"
        number = self._next.get(stem, 0)
        name = f"{stem}_{number}" if number else stem
        while name in self.taken:
            number += 1
            name = f"{stem}_{number}"
        self.taken[name] = stem, number
        self._next[stem] = number + 1
        return name

    def keep_first(self, count: int) -> None:
        """Free the later names, as their scope ends."""
        while len(self.taken) > count:
            _, (stem, number) = self.taken.popitem()
            self._next[stem] = number


class Printed(NamedTuple):
    text: str
    precedence: int
    type: DType

    def at(self, least: int) -> str:
        return wrap((self.text, self.precedence), least)


def _call(name: str, type: DType, *arguments: str) -> Printed:
    return Printed(f"T.{name}({', '.join(arguments)})", PRIMARY, type)


def _stride(expr: Expr) -> tuple[SSAValue, int] | None:
    """The buffer and the axis, if `expr` is the distance from its first element to the next along it."""
    ops = {expr.stride(v): getattr(v.value, "owner", None) for v in expr.vars}
    there, here = ops.get(1), ops.get(-1)
    if isinstance(there, tirx.OffsetOp) and isinstance(here, tirx.OffsetOp) and there.buffer is here.buffer:
        moved = [(axis, index) for axis, index in enumerate((*there.exprs, *here.exprs)) if index != 0]
        if len(expr.terms) == 2 and not expr.offset and len(moved) == 1 and moved[0][1] == 1:
            return (there.buffer, moved[0][0]) if moved[0][0] < len(there.exprs) else None
    return None


def _modes(call: Operation, buffer: SSAValue) -> Iterator[str]:
    while isinstance(earlier := call.prev_op, tirx.OpaqueAccessOp):
        yield from [earlier.mode.data] * (earlier.buffer is buffer)
        call = earlier


def _unsigned(type: DType) -> DType:
    return dtypes.DTYPES[f"uint{type.bits}"] if type.kind == "int" else type


def type_name(type: DType, lanes: int) -> str:
    return f'"{type}x{lanes}"' if lanes else f'"{type}"'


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
            value = variable.value
            return (self.value(value) if type is None else self.typed(value, type)).at(PRIMARY)

        return text.Writer(
            name, definition_order, _INDEX_WORDS, lambda n: f"T.int64({n})" if abs(n) >> 31 else str(n)
        )

    def index(self, expr: Expr, lanes: int = 0, type: DType | None = None) -> text.Text:
        """An index expression; with `type`, its variables are cast to that."""
        parts = expr.linear_in(LANE) if LANE in expr.vars else None
        if parts is None or type is not None or any(dtypes.lanes(v.value.type) for v in expr.vars - {LANE}):
            return self._writer(lanes, type).expr(expr)
        return f"T.Ramp({self.extent(parts[1])}, {self.extent(parts[0])}, {lanes})", PRIMARY

    def extent(self, expr: Expr) -> str:
        """An expression that decides the type of a variable, so that a constant shows its width."""
        return (
            f"T.int64({expr.offset})" if not expr.terms and self.index_type is INT64 else self.index(expr)[0]
        )

    def conditions(self, conditions: Sequence[Expr], lanes: int = 0) -> text.Text:
        return self._writer(lanes, None).conditions(conditions)

    def place(self, buffer: SSAValue, indices: Sequence[Expr], lanes: int = 0) -> str:
        parts = [self.index(index, lanes)[0] for index in indices]
        if (
            lanes
            and parts
            and not any(v is LANE or dtypes.lanes(v.value.type) for i in indices for v in i.vars)
        ):
            parts[-1] = f"T.Broadcast({parts[-1]}, {lanes})"
        return f"{self.name(buffer)}[{', '.join(parts) or '()'}]"

    def typed(self, value: SSAValue, type: DType) -> Printed:
        """`value` as an expression of `type`."""
        if value not in self.bound and isinstance(value.owner, arith.ConstantOp):
            return self._constant(scalar.constant_value(value), type)
        found = self.value(value)
        return (
            found
            if found.type is type
            else _call("Cast", type, type_name(type, dtypes.lanes(value.type)), found.text)
        )

    def _constant(self, number: float, type: DType) -> Printed:
        if type.is_float:
            return _call(type.name, type, repr(number) if math.isfinite(number) else f'"{number}"')
        if type.wrap(int(number)) >> 63 > 0:  # TVM reads no literal this large
            return _call("reinterpret", type, f'"{type}"', f"T.int64({INT64.wrap(int(number))})")
        shown = str(bool(number)) if type is BOOL else str(type.wrap(int(number)))
        return (
            Printed(shown, PRIMARY - (number < 0), type) if type is INT32 else _call(type.name, type, shown)
        )

    def value(self, value: SSAValue) -> Printed:
        if value in self.bound:
            return self.bound[value]
        op, type, lanes = value.owner, dtypes.of(value.type), dtypes.lanes(value.type)
        assert isinstance(op, Operation)
        match op:
            case arith.ConstantOp():
                return self.typed(value, type)
            case tirx.LoadOp():
                loaded = Printed(self.place(op.buffer, op.exprs, lanes), PRIMARY, buffers.dtype_of(op.buffer))
                return (
                    loaded
                    if op.mask is None
                    else _call("masked_load", loaded.type, loaded.text, self.value(op.mask).text)
                )
            case tirx.UndefOp():
                return _call("undef", type, *[f'"{type}"'] * (type is not INT32))
            case tirx.IndexOp():
                return self._index_value(op.exprs[0], lanes, INT64)
            case tirx.TestOp():
                return self._splat(Printed(*self.conditions(op.exprs, lanes), BOOL), op.exprs, lanes)
            case tirx.IfOp():
                arms = self._operands([yielded(op.then_body), yielded(op.else_body)])
                return _call(
                    "if_then_else", arms[0].type, self.value(op.condition).text, arms[0].text, arms[1].text
                )
            case tirx.BroadcastOp():
                inner = self.value(op.scalar)
                return _call("Broadcast", inner.type, inner.text, str(lanes))
            case tirx.CallOp():
                return Printed(self.call(op), PRIMARY, type)
            case tirx.AddressOp():
                return _call("address_of", INT64, self.place(op.buffer, op.exprs))
            case tirx.OffsetOp():
                name = self.name(op.buffer)
                steps = [
                    f"{wrap(self.index(e), PRIMARY)} * {name}.strides[{n}]"
                    for n, e in enumerate(op.exprs)
                    if e != 0
                ]
                return Printed(" + ".join([f"{name}.elem_offset", *steps]), SUM if steps else PRIMARY, INT32)
            case tirx.Dot4Op():
                operands = zip(op.operands, map(dtypes.named, ("int32", "uint8", "int8")))
                return _call("dot4", INT32, *(self.typed(*pair).text for pair in operands))
            case tirx.ShuffleOp():
                a, b = self._operands(op.operands)
                return _call("Shuffle", a.type, f"[{a.text}, {b.text}]", str(op.picks))
            case tirx.ReduceOp():
                short = op.combiner.data.removeprefix("arith.")
                (vector,) = self._operands(op.operands, short)
                return _call(
                    "vector_reduce",
                    vector.type,
                    f'"{short[:2] if short == "ori" else short[:3]}"',
                    vector.text,
                )
        if op.name == "builtin.unrealized_conversion_cast":
            return self.value(op.operands[0])
        return self._lanewise(op, scalar.opcode(op), type, lanes)

    def call(self, op: tirx.CallOp) -> str:
        def argument(item: SSAValue | str) -> str:
            if isinstance(item, str):
                return literal(item)
            if isinstance(address := item.owner, tirx.AddressOp) and not any(e != 0 for e in address.exprs):
                modes = {mode[0].replace("f", "w") for mode in _modes(op, address.buffer)}
                if len(modes) == 1:
                    return f'{self.name(address.buffer)}.access_ptr("{modes.pop()}")'
            if item.type == dtypes.INDEX and op.callee.data == intrinsics.KERNEL:
                return f"T.index_argument({self.value(item).text})"
            return f"{self.name(item)}.data" if buffers.is_buffer(item) else self.value(item).text

        arguments = [argument(item) for item in op.arguments]
        result = (
            type_name(dtypes.of(op.results[0].type), dtypes.lanes(op.results[0].type)) if op.results else ""
        )
        if op.intrinsic is not None:
            return f"T.{op.callee.data}({', '.join(arguments + [f'dtype={result}'] * bool(result))})"
        return (
            f"T.call_extern({', '.join([result or literal('int32'), literal(op.callee.data), *arguments])})"
        )

    def _splat(self, printed: Printed, exprs: Sequence[Expr], lanes: int) -> Printed:
        varies = any(v is LANE or dtypes.lanes(v.value.type) for e in exprs for v in e.vars)
        return _call("Broadcast", printed.type, printed.text, str(lanes)) if lanes and not varies else printed

    def _index_value(self, expr: Expr, lanes: int, type: DType) -> Printed:
        if (stride := _stride(expr)) is not None:
            text = f"{self.name(stride[0])}.strides[{stride[1]}]"
            return Printed(text, PRIMARY, type) if type is INT32 else _call("Cast", type, f'"{type}"', text)
        if not expr.terms:
            return self._splat(self._constant(expr.offset, type), [expr], lanes)
        narrow = type.bits <= 32 and self.index_type is INT32
        narrow = narrow and all(v is LANE or self.value(v.value).type is INT32 for v in expr.vars)
        printed = Printed(*self.index(expr, lanes, INT32 if narrow else INT64), INT32 if narrow else INT64)
        if printed.type is not type or (LANE in expr.vars and printed.type is not self.index_type):
            printed = _call("Cast", type, type_name(type, lanes), printed.text)
        return self._splat(printed, [expr], lanes)

    def _operands(self, values: Sequence[SSAValue], short: str = "") -> list[Printed]:
        """The operands in one type: the sign that the op implies, or else the sign they already have."""
        type = dtypes.of(values[0].type)
        printed = {
            v: self.value(v) for v in values if not isinstance(v.owner, arith.ConstantOp) or v in self.bound
        }
        if short in _UNSIGNED or (
            short not in _SIGNED and any(p.type.kind == "uint" for p in printed.values())
        ):
            type = _unsigned(type)
        return [
            printed[v] if v in printed and printed[v].type is type else self.typed(v, type) for v in values
        ]

    def _lanewise(self, op: Operation, opcode: str, type: DType, lanes: int) -> Printed:
        short, source = opcode.partition(".")[2], op.operands[0]
        if (predicate := scalar.predicate_of(op)) is not None:
            return self._comparison(op, predicate)
        if short == "select":
            a, b = self._operands(op.operands[1:])
            return _call("Select", a.type, self.value(source).text, a.text, b.text)
        if short == "index_cast" and isinstance(source.owner, tirx.IndexOp) and source not in self.bound:
            return self._index_value(source.owner.exprs[0], lanes, type)
        if short == "index_cast" and dtypes.element(source.type) == dtypes.INDEX:
            return self.typed(source, type)
        operands = self._operands(op.operands, short)
        first = operands[0]
        if short == "index_cast":
            return first
        if opcode in LANEWISE:
            type = _unsigned(type) if short == "fptoui" else type
            if type is BOOL and short == "trunci":
                return Printed(f"{first.at(7)} & 1 != 0", COMPARE, BOOL)
            return _call(
                "reinterpret" if short == "bitcast" else "Cast", type, type_name(type, lanes), first.text
            )
        if opcode in _CALLS:
            return _call(_CALLS[opcode], first.type, *(operand.text for operand in operands))
        if short == "negf":
            return Printed(f"-{first.at(PRIMARY)}", PRIMARY - 1, type)
        if type is BOOL and short == "xori" and scalar.constant_value(op.operands[1]) == 1:
            return Printed(f"not {first.at(COMPARE)}", AND + 1, BOOL)
        symbol, precedence = _INFIX.get(short) or _INFIX[short[:-1]]
        if type is BOOL and short in ("andi", "ori"):
            symbol, precedence = ("and", AND) if short == "andi" else ("or", OR)
        if type is INT32 and all(isinstance(v.owner, arith.ConstantOp) for v in op.operands):
            first = _call("int32", type, first.text)  # Python would compute it without wrapping
        return Printed(
            f"{first.at(precedence)} {symbol} {operands[1].at(precedence + 1)}", precedence, first.type
        )

    def _comparison(self, op: Operation, predicate: str) -> Printed:
        integers = scalar.opcode(op) == "arith.cmpi"
        a, b = self._operands(
            op.operands, {"s": "minsi", "u": "minui"}.get(predicate[0], "") if integers else ""
        )
        if predicate == "une" and op.operands[0] is op.operands[1]:  # TVM's `!=` is false for a NaN
            return _call("isnan", BOOL, a.text)
        x, y, relation = a.at(COMPARE + 1), b.at(COMPARE + 1), predicate[-2:]
        if (
            integers
            or predicate == "une"
            or (predicate[0] == "o" and relation in _RELATIONS and relation != "ne")
        ):
            return Printed(f"{x} {_RELATIONS[relation]} {y}", COMPARE, BOOL)
        if relation in _OPPOSITES:
            return Printed(f"not {x} {_RELATIONS[_OPPOSITES[relation]]} {y}", AND + 1, BOOL)
        differ, ordered = f"{x} < {y} or {x} > {y}", f"{x} == {x} and {y} == {y}"
        rare = {"one": differ, "ueq": f"not ({differ})", "ord": ordered, "uno": f"not ({ordered})"}
        return Printed(rare.get(predicate, f"T.bool({predicate == 'true'})"), OR, BOOL)
