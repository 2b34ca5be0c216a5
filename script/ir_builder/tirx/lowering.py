"""Turns the builder's expressions into index expressions and ops.

Subscripts, extents and comparisons of loop variables and sizes are 64-bit index arithmetic. A value
wraps in its own type, so it is written as an index expression only where bounds show no difference.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core.indexed import var
from xtir.dialects.index import LANE, ZERO, Expr, Facts, const, maximum, minimum
from xtir.dialects.index.expr import negate
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.lanes import picked, reinterpreted
from xtir.dialects.kernels.scalar import OPCODES, opcode_for
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import BOOL, INDEX, INT32, INT64
from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.tirx.expr import COMPARISONS, Operand, PrimExpr, Var, convert

_RING = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_ORDERED = {"floordiv": operator.floordiv, "floormod": operator.mod, "min": minimum, "max": maximum}
_ORDERED |= {"truncdiv": operator.floordiv, "truncmod": operator.mod}
_INDEX_OPS = {*_RING, *_ORDERED, "cast", "ramp", "broadcast", "shl", "shr", "and"}
_CONNECTIVES = {"and", "or", "not", "logical_and", "logical_or"}

_MOST_CONDITIONS = 64
_LONGEST_SHIFT = 30

Mode = Literal["value", "comparison", "subscript"]


def _is_integer(type: dtypes.DType) -> bool:
    return not type.is_float and type is not BOOL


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
            if isinstance(item, float):
                return repr(item)  # which tells -0.0 from 0.0
            return item
        for link in _chain(item, lambda link: link.op in OPCODES and id(link) not in self._numbers):
            if id(link) not in self._numbers:
                parts = id(link) if isinstance(link, Var) else self._number(link.args)
                form = link.op, link.type, link.lanes, parts
                self._numbers[id(link)] = link, self._forms.setdefault(form, len(self._forms))
        return self._numbers[id(item)][1]

    def index(self, value: Operand) -> Expr:
        """A subscript or an extent. What is not index arithmetic is computed, and becomes a variable."""
        expr = convert(value)
        if expr.type.is_float:
            raise ScriptError(f"an index must be an integer, but this is a {expr.type}")
        *operands, _ = _chain(expr, self._is_new_sum)
        for operand in operands:
            self._index(operand)
        return self._index(expr)

    def _is_new_sum(self, expr: PrimExpr) -> bool:
        if expr.op not in _RING or expr.type not in (INT32, INT64):
            return False
        return self.as_index(expr, "subscript") is None and self._number(expr) not in self._subscripts

    def _index(self, expr: PrimExpr) -> Expr:
        if (found := self.as_index(expr, "subscript")) is not None:
            return found
        # One statement stores nothing before its end, so `A[p[0] : p[0] + 4]` has one `p[0]`, and length 4.
        number = self._number(expr)
        if number not in self._subscripts:
            self._subscripts[number] = self._computed_index(expr)
        return self._subscripts[number]

    def _computed_index(self, expr: PrimExpr) -> Expr:
        if expr.op in _RING and expr.type in (INT32, INT64):
            a, b = map(self.index, expr.args)
            if not _is_too_large(expr.op, a, b):
                return _RING[expr.op](a, b)
        if expr.op == "broadcast":
            return self.index(expr.args[0])
        if expr.op == "ramp":
            base, stride = map(self.index, expr.args)
            return base + stride * LANE.expr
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
        if not _is_integer(expr.type):
            return None

        def is_new(link: PrimExpr) -> bool:
            return (id(link), mode) not in self._indices

        for link in _chain(expr, lambda link: link.op in _INDEX_OPS and is_new(link)):
            if is_new(link):
                self._indices[id(link), mode] = link, self._exact_index(link, mode)
        return self._indices[id(expr), mode][1]

    def _exact_index(self, expr: PrimExpr, mode: Mode) -> Expr | None:
        if not _is_integer(expr.type):
            return None
        found = self._as_index(expr, mode)
        if expr.op == "cast" and expr.type.bits < expr.args[0].type.bits:
            mode = "value"  # the program asks for the narrow type, so it wraps anywhere
        if found is None or not self._fits(found, expr.type, mode):
            return None
        return found

    def _leaf(self, expr: PrimExpr) -> SSAValue:
        if isinstance(expr, Var):
            return self.size(expr)
        return expr.args[0]

    def _as_index(self, expr: PrimExpr, mode: Mode) -> Expr | None:
        if expr.op == "const" and abs(expr.args[0]) < 1 << 63:
            return const(expr.args[0])
        if expr.op == "index":
            return expr.args[0]
        if expr.op in ("value", "size") and self._leaf(expr).type == INDEX:
            return var(self._leaf(expr)).expr
        if expr.op not in _INDEX_OPS:
            return None
        a = self.as_index(expr.args[0], mode)
        b = self.as_index(expr.args[-1], mode)
        if a is None or b is None or _is_too_large(expr.op, a, b):
            return None
        return self._combine(expr.op, a, b)

    def _combine(self, op: str, a: Expr, b: Expr) -> Expr | None:
        if op in ("cast", "broadcast"):
            return a
        if op == "ramp":
            return a + b * LANE.expr
        if op in _RING:
            return _RING[op](a, b)
        if op.startswith("trunc") and min(self.limits.bounds(a)[0], self.limits.bounds(b)[0]) < 0:
            return None
        if op in _ORDERED:
            return _ORDERED[op](a, b)
        if b.terms or b.offset < 0:
            return None
        return _bitwise(op, a, b.offset)

    def conditions(self, expr: PrimExpr) -> list[Expr] | None:
        """A boolean expression as index conditions, if it compares index expressions only."""
        for link in _chain(expr, lambda link: link.op in _CONNECTIVES and id(link) not in self._conditions):
            if id(link) not in self._conditions:
                self._conditions[id(link)] = link, _concise(self._as_conditions(link))
        return self._conditions[id(expr)][1]

    def _as_conditions(self, expr: PrimExpr) -> list[Expr] | None:
        op = expr.op
        if op == "const" and expr.args[0]:
            return []
        if op == "const":
            return [const(-1)]
        if op in COMPARISONS:
            a, b = (self.as_index(arg, "comparison") for arg in expr.args)
            if a is None or b is None:
                return None
            return _relation(op, a, b)
        if op not in _CONNECTIVES:
            return None
        first = self.conditions(expr.args[0])
        last = self.conditions(expr.args[-1])
        if first is None or last is None:
            return None
        if op == "not":
            return negate(first)
        if op.endswith("and"):
            return first + last
        return [maximum(minimum(*first or [ZERO]), minimum(*last or [ZERO]))]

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
        op = expr.op
        if op == "const":
            return self.emitter.constant(expr.args[0], expr.type)
        if (emit_itself := getattr(expr, "emit", None)) is not None:  # a call, or a fact of a buffer's layout
            return emit_itself(self)
        if op == "broadcast":
            return self.emitter.broadcast(self.value(expr.args[0]), expr.lanes)
        if (found := self._index_arithmetic(expr)) is not None:
            return found
        if op in ("value", "size"):
            return self._leaf(expr)
        if op == "load":
            return self._load(expr)
        if op == "if_then_else" and not expr.args[0].lanes:
            return self._branch(expr, *expr.args)
        if op.startswith("logical_") and not expr.lanes and _reads_memory(expr.args[1]):
            lhs, rhs = expr.args
            if op == "logical_and":
                return self._branch(expr, lhs, rhs, convert(False))
            return self._branch(expr, lhs, convert(True), rhs)
        return self._apply(expr, [self.value(a) for a in expr.args if isinstance(a, PrimExpr)])

    def _index_arithmetic(self, expr: PrimExpr) -> SSAValue | None:
        """The value, if it is an index expression or a test of some."""
        emit = self.emitter
        if expr.type is BOOL and (conditions := self.conditions(expr)) is not None:
            return emit.test(conditions, expr.lanes)
        if expr.op == "ramp":
            found = self.index(expr)
        else:
            found = self.as_index(expr, "value")
        if found is None:
            return None
        if not found.terms:
            return emit.constant(found.offset, expr.type, expr.lanes)
        return emit.op("arith.index_cast", emit.index(found, expr.lanes), to=expr.type.value)

    def _load(self, expr: PrimExpr) -> SSAValue:
        buffer, indices, mask = expr.args
        if not isinstance(buffer, SSAValue):  # a `te` tensor
            buffer = self.size(buffer)
        places = [self.index(index) for index in indices]
        if mask is not None:
            mask = self.value(mask)
        return self.emitter.value(tirx.LoadOp.get(buffer, places, expr.lanes, mask))

    def _apply(self, expr: PrimExpr, operands: list[SSAValue]) -> SSAValue:
        emit = self.emitter
        op = expr.op.removeprefix("logical_")
        type = expr.type
        source = expr.args[0].type
        if op in OPCODES:
            return emit.op(str(opcode_for(op, type)), *operands)
        if op in COMPARISONS and source.is_float:
            return emit.op("arith.cmpf", *operands, predicate=_predicate(op, source))
        if op in COMPARISONS:
            return emit.op("arith.cmpi", *operands, predicate=_predicate(op, source))
        match op:
            case "cast":
                return emit.cast(operands[0], source, type)
            case "reinterpret":
                return reinterpreted(emit, operands[0], type)
            case "not":
                return emit.op("arith.xori", operands[0], emit.constant(1, BOOL))
            case "select" | "if_then_else":
                return emit.op("arith.select", *operands)
            case "shuffle" if expr.lanes and len(operands) == 2 and _are_like_vectors(*operands):
                return emit.value(tirx.ShuffleOp.get(operands[0], operands[1], expr.args[-1]))
            case "shuffle":
                return picked(emit, operands, expr.args[-1])
            case "dot":
                sums, lhs, rhs = operands
                is_unsigned = expr.args[1].type.kind == "uint"
                return emit.value(tirx.DotOp.get(sums, lhs, rhs, is_unsigned, expr.args[-1]))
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


def _are_like_vectors(first: SSAValue, second: SSAValue) -> bool:
    return first.type == second.type and dtypes.lanes(first.type) > 0


def _bitwise(op: str, value: Expr, bits: int) -> Expr | None:
    """A shift by a constant, or `and` with a mask of low bits, as arithmetic."""
    if op == "and":
        if (bits + 1).bit_count() != 1:
            return None
        return value % (bits + 1)
    if bits > _LONGEST_SHIFT:
        return None
    if op == "shl":
        return value * (1 << bits)
    return value // (1 << bits)


def _relation(op: str, a: Expr, b: Expr) -> list[Expr]:
    equal = [a - b, b - a]
    if op == "ne":
        return negate(equal)
    return {"lt": [b - a - 1], "le": [b - a], "gt": [a - b - 1], "ge": [a - b], "eq": equal}[op]


def _concise(conditions: list[Expr] | None) -> list[Expr] | None:
    """Without repeats and those that always hold; None if they are still too many."""
    if conditions is None:
        return None
    kept = list(dict.fromkeys(c for c in conditions if c.terms or c.offset < 0))
    if len(kept) + sum(len(list(condition.calls())) for condition in kept) > _MOST_CONDITIONS:
        return None
    return kept


def _predicate(op: str, type: dtypes.DType) -> str:
    if type.is_float and op == "ne":
        return "une"
    if type.is_float:
        return f"o{op}"
    if op in ("eq", "ne"):
        return op
    if type.kind == "int":
        return f"s{op}"
    return f"u{op}"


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
    pending = [expr]
    seen: set[int] = set()
    while pending:
        inner = pending.pop()
        if inner.op == "load":
            return True
        if id(inner) not in seen:
            seen.add(id(inner))
            pending += [a for a in inner.args if isinstance(a, PrimExpr)]
    return False
