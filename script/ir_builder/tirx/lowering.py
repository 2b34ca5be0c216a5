"""Turns the builder's expressions into index expressions and ops.

Subscripts, extents and comparisons of loop variables and sizes are 64-bit index arithmetic. A value
wraps in its own type, so it is written as an index expression only where bounds show no difference.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal

from xdsl.ir import SSAValue

from xtir.dialects import dtypes, tirx
from xtir.dialects.dtypes import BOOL, INDEX, INT32, INT64
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import ScriptError
from xtir.dialects.index import LANE, ZERO, Expr, Facts, const, maximum, minimum
from xtir.dialects.index.expr import negate
from xtir.dialects.indexed import var
from xtir.script.ir_builder.tirx.expr import COMPARISONS, PrimExpr, Var, convert

OPCODES: dict[str, tuple[str | None, str | None, str | None]] = {
    # floats, signed integers, unsigned integers
    "add": ("arith.addf", "arith.addi", "arith.addi"),
    "sub": ("arith.subf", "arith.subi", "arith.subi"),
    "mul": ("arith.mulf", "arith.muli", "arith.muli"),
    "div": ("arith.divf", None, None),
    "neg": ("arith.negf", None, None),
    "floordiv": (None, "arith.floordivsi", "arith.divui"),
    "floormod": (None, "tirx.floormod", "arith.remui"),
    "truncdiv": (None, "arith.divsi", "arith.divui"),
    "truncmod": (None, "arith.remsi", "arith.remui"),
    "min": ("arith.minimumf", "arith.minsi", "arith.minui"),
    "max": ("arith.maximumf", "arith.maxsi", "arith.maxui"),
    "and": (None, "arith.andi", "arith.andi"),
    "or": (None, "arith.ori", "arith.ori"),
    "xor": (None, "arith.xori", "arith.xori"),
    "shl": (None, "arith.shli", "arith.shli"),
    "shr": (None, "arith.shrsi", "arith.shrui"),
}
_RING = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_ORDERED = {"floordiv": operator.floordiv, "floormod": operator.mod, "min": minimum, "max": maximum}
_ORDERED |= {"truncdiv": operator.floordiv, "truncmod": operator.mod}
_INDEX_OPS = {*_RING, *_ORDERED, "cast", "ramp", "broadcast", "shl", "shr", "and"}
_CONNECTIVES = {"and", "or", "not", "logical_and", "logical_or"}

_MOST_CONDITIONS = 64

Mode = Literal["value", "comparison", "subscript"]


def opcode_for(op: str, type: dtypes.DType) -> str | None:
    return OPCODES[op][0 if type.is_float else 1 if type.kind == "int" else 2]


def _chain(expr: PrimExpr, starts_with_operand: Callable[[PrimExpr], bool]) -> Iterator[PrimExpr]:
    """The first operand of `expr`, that one's first operand, and so on: the innermost first, `expr` last.

    A long `a + b + c + ...` leans left. With its links remembered in this order, no recursion goes deep.
    """
    links = [expr]
    while starts_with_operand(links[-1]):
        links.append(links[-1].args[0])
    return reversed(links)


class Lowering:
    """Emits expressions at one point. `limits` bounds the index variables, and `size` resolves a `Var`."""

    def __init__(self, emitter: Emitter, limits: Facts, size: Callable[[Any], SSAValue]) -> None:
        self.emitter = emitter
        self.limits = limits
        self.size = size
        self._values: dict[int, tuple[PrimExpr, SSAValue]] = {}
        self._indices: dict[tuple[int, Mode], tuple[PrimExpr, Expr | None]] = {}
        self._conditions: dict[int, tuple[PrimExpr, list[Expr] | None]] = {}
        self._numbers: dict[int, tuple[PrimExpr, int]] = {}
        self._forms: dict[Any, int] = {}
        self._subscripts: dict[int, Expr] = {}

    def _number(self, item: Any) -> Any:
        """A key that two expressions share if they are written alike."""
        if isinstance(item, list | tuple):
            return tuple(map(self._number, item))
        if not isinstance(item, PrimExpr):
            return repr(item) if isinstance(item, float) else item
        for link in _chain(item, lambda link: link.op in OPCODES and id(link) not in self._numbers):
            if id(link) not in self._numbers:
                parts = id(link) if isinstance(link, Var) else self._number(link.args)
                form = link.op, link.type, link.lanes, parts
                self._numbers[id(link)] = link, self._forms.setdefault(form, len(self._forms))
        return self._numbers[id(item)][1]

    def index(self, value: Any) -> Expr:
        """A subscript or an extent. What is not index arithmetic is computed, and becomes a variable."""
        expr = convert(value)
        if expr.type.is_float:
            raise ScriptError(f"an index must be an integer, but this is a {expr.type}")
        return [self._index(link) for link in _chain(expr, self._is_new_sum)][-1]

    def _is_new_sum(self, expr: PrimExpr) -> bool:
        if expr.op not in _RING or expr.type not in (INT32, INT64):
            return False
        return self.as_index(expr, "subscript") is None and self._number(expr) not in self._subscripts

    def _index(self, expr: PrimExpr) -> Expr:
        if (found := self.as_index(expr, "subscript")) is not None:
            return found
        # One statement stores nothing before its end, so `A[p[0] : p[0] + 4]` has one `p[0]`, and length 4.
        if (number := self._number(expr)) not in self._subscripts:
            self._subscripts[number] = self._computed_index(expr)
        return self._subscripts[number]

    def _computed_index(self, expr: PrimExpr) -> Expr:
        if expr.op in _RING and expr.type in (INT32, INT64):
            a, b = map(self.index, expr.args)
            if not _is_too_large(expr.op, a, b):
                return _RING[expr.op](a, b)
        if expr.op in ("ramp", "broadcast"):
            return self.index(expr.args[0]) + sum(self.index(a) * LANE.expr for a in expr.args[1:])
        computed = self.value(expr)
        if expr.type.kind != "int":
            computed = self.emitter.cast(computed, expr.type, INT64)
        return var(self.emitter.op("arith.index_cast", computed, to=INDEX)).expr

    def _fits(self, found: Expr, type: dtypes.DType, mode: Mode) -> bool:
        if type is INT64 or (type is INT32 and (mode == "subscript" or found.atom is not None)):
            return True
        low, high = self.limits.bounds(found)
        if type is INT32 and mode == "comparison" and high - low == float("inf"):
            return True
        return type.limits[0] <= low and high <= type.limits[1]

    def as_index(self, expr: PrimExpr, mode: Mode) -> Expr | None:
        """`expr` as an index expression, if it is made of index variables only and cannot wrap."""
        if expr.type.is_float or expr.type is BOOL:
            return None
        for link in _chain(
            expr, lambda link: link.op in _INDEX_OPS and (id(link), mode) not in self._indices
        ):
            if (id(link), mode) not in self._indices:
                found = None if link.type.is_float or link.type is BOOL else self._as_index(link, mode)
                exact = "value" if link.op == "cast" and link.type.bits < link.args[0].type.bits else mode
                fits = found is not None and self._fits(found, link.type, exact)
                self._indices[id(link), mode] = link, found if fits else None
        return self._indices[id(expr), mode][1]

    def _as_index(self, expr: PrimExpr, mode: Mode) -> Expr | None:
        op = expr.op
        if op == "const":
            return const(expr.args[0]) if abs(expr.args[0]) < 1 << 63 else None
        if op in ("value", "size"):
            value = self.size(expr) if isinstance(expr, Var) else expr.args[0]
            return var(value).expr if value.type == INDEX else None
        if op not in _INDEX_OPS:
            return None
        operands = [self.as_index(a, mode) for a in expr.args]
        a, b = operands[0], operands[-1]
        if a is None or b is None or _is_too_large(op, a, b):
            return None
        if op in ("cast", "broadcast", "ramp"):
            return a + b * LANE.expr if op == "ramp" else a
        if op.startswith("trunc") and min(self.limits.bounds(a)[0], self.limits.bounds(b)[0]) < 0:
            return None
        if op in _RING or op in _ORDERED:
            return (_RING | _ORDERED)[op](a, b)
        if b.terms or b.offset < 0:
            return None
        if op == "and":
            return a % (b + 1) if b.offset & (b.offset + 1) == 0 else None
        return None if b.offset > 30 else a * (1 << b.offset) if op == "shl" else a // (1 << b.offset)

    def conditions(self, expr: PrimExpr) -> list[Expr] | None:
        """A boolean expression as index conditions, if it compares index expressions only."""
        for link in _chain(expr, lambda link: link.op in _CONNECTIVES and id(link) not in self._conditions):
            if id(link) not in self._conditions:
                found = self._as_conditions(link)
                if found is not None:
                    found = list(dict.fromkeys(c for c in found if c.terms or c.offset < 0))
                    size = len(found) + sum(1 for c in found for _ in c.calls())
                    found = found if size <= _MOST_CONDITIONS else None
                self._conditions[id(link)] = link, found
        return self._conditions[id(expr)][1]

    def _as_conditions(self, expr: PrimExpr) -> list[Expr] | None:
        op = expr.op
        if op == "const":
            return [] if expr.args[0] else [const(-1)]
        if op in COMPARISONS:
            a, b = (self.as_index(arg, "comparison") for arg in expr.args)
            if a is None or b is None:
                return None
            equal = [a - b, b - a]
            table = {"lt": [b - a - 1], "le": [b - a], "gt": [a - b - 1], "ge": [a - b], "eq": equal}
            return negate(equal) if op == "ne" else table[op]
        if op not in _CONNECTIVES:
            return None
        parts = [self.conditions(arg) for arg in expr.args]
        first, last = parts[0], parts[-1]
        if first is None or last is None:
            return None
        if op == "not":
            return negate(first)
        return (
            first + last
            if op.endswith("and")
            else [maximum(minimum(*first or [ZERO]), minimum(*last or [ZERO]))]
        )

    def value(self, expr: PrimExpr) -> SSAValue:
        for link in _chain(expr, self._is_new_operation):
            if id(link) not in self._values:
                self._values[id(link)] = link, self._value(link)
        return self._values[id(expr)][1]

    def _is_new_operation(self, expr: PrimExpr) -> bool:
        """Whether `_value` is yet to be called, and will start with the value of the first operand."""
        if id(expr) in self._values or not (expr.op in OPCODES or expr.op in _CONNECTIVES):
            return False
        if expr.type is BOOL:
            return self.conditions(expr) is None
        return self.as_index(expr, "value") is None

    def _value(self, expr: PrimExpr) -> SSAValue:
        emit, op, type = self.emitter, expr.op, expr.type
        if op == "const":
            return emit.constant(expr.args[0], type)
        if (own := getattr(expr, "emit", None)) is not None:  # a call, or a fact of a buffer's layout
            return own(self)
        if op == "broadcast":
            return emit.broadcast(self.value(expr.args[0]), expr.lanes)
        if type is BOOL and (conditions := self.conditions(expr)) is not None:
            return emit.test(conditions, expr.lanes)
        if (found := self.index(expr) if op == "ramp" else self.as_index(expr, "value")) is not None:
            if not found.terms:
                return emit.constant(found.offset, type, expr.lanes)
            return emit.op("arith.index_cast", emit.index(found, expr.lanes), to=type.value)
        if op in ("value", "size"):
            return self.size(expr) if isinstance(expr, Var) else expr.args[0]
        if op == "load":
            buffer, indices, mask = expr.args
            buffer = buffer if isinstance(buffer, SSAValue) else self.size(buffer)  # a `te` tensor
            places = [self.index(index) for index in indices]
            return emit.value(
                tirx.LoadOp.get(buffer, places, expr.lanes, None if mask is None else self.value(mask))
            )
        if op == "if_then_else" and not expr.args[0].lanes:
            return self._branch(expr, *expr.args)
        if op.startswith("logical_") and not expr.lanes and _reads_memory(expr.args[1]):
            arms = (expr.args[1], convert(False)) if op == "logical_and" else (convert(True), expr.args[1])
            return self._branch(expr, expr.args[0], *arms)
        return self._apply(expr, [self.value(a) for a in expr.args if isinstance(a, PrimExpr)])

    def _apply(self, expr: PrimExpr, operands: list[SSAValue]) -> SSAValue:
        emit, op, type = self.emitter, expr.op.removeprefix("logical_"), expr.type
        source = expr.args[0].type
        if op in OPCODES:
            return emit.op(str(opcode_for(op, type)), *operands)
        if op in COMPARISONS and source.is_float:
            return emit.op("arith.cmpf", *operands, predicate="une" if op == "ne" else f"o{op}")
        if op in COMPARISONS:
            sign = "" if op in ("eq", "ne") else "s" if source.kind == "int" else "u"
            return emit.op("arith.cmpi", *operands, predicate=sign + op)
        match op:
            case "cast":
                return emit.cast(operands[0], source, type)
            case "reinterpret":
                same = source.value == type.value
                return operands[0] if same else emit.op("arith.bitcast", operands[0], to=type.value)
            case "not":
                return emit.op("arith.xori", operands[0], emit.constant(1, BOOL))
            case "select" | "if_then_else":
                return emit.op("arith.select", *operands)
            case "shuffle":
                return emit.value(tirx.ShuffleOp.get(operands[0], operands[1], expr.args[2]))
            case "dot4":
                return emit.value(tirx.Dot4Op.create(operands=operands, result_types=[operands[0].type]))
            case "reduce":
                return emit.value(tirx.ReduceOp.get(expr.args[1], operands[0]))
        return emit.op(op, *operands)

    def _branch(self, expr: PrimExpr, condition: PrimExpr, *arms: PrimExpr) -> SSAValue:
        type = dtypes.vector(expr.type.value, expr.lanes)
        branch = self.emitter.add(tirx.IfOp.get(self.value(condition), [type]))
        for region, arm in zip(branch.regions, arms):
            inner = self.emitter.into(region.block)
            value = Lowering(inner, self.limits, self.size).value(arm)
            inner.add(tirx.YieldOp.get(inner.broadcast(value, expr.lanes)))
        return branch.results[0]


def _largest(expr: Expr) -> int:
    return max(2, abs(expr.offset), *map(abs, expr.terms.values()))


def _is_too_large(op: str, a: Expr, b: Expr) -> bool:
    """Multiplying sums out, or nesting divisions of shared operands, can grow without bound."""
    if op in _RING and _largest(a) * _largest(b) >> 62 and _largest(_RING[op](a, b)) >> 63:
        return True
    if op == "mul":
        degree = sum(max(map(len, e.terms), default=0) for e in (a, b))
        return len(a.terms) * len(b.terms) > 16 or degree > 16
    return sum(1 for e in (a, b) for _ in e.calls()) > 256


def _reads_memory(expr: PrimExpr) -> bool:
    pending, seen = [expr], set[int]()
    while pending:
        if (inner := pending.pop()).op == "load":
            return True
        if id(inner) not in seen:
            seen.add(id(inner))
            pending += [a for a in inner.args if isinstance(a, PrimExpr)]
    return False
