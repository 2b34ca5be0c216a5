"""Builds numbers and indices from the ops of `arith`, `math` and `vector` alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from xdsl.dialects import arith, func, vector
from xdsl.dialects.builtin import (
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    UnregisteredOp,
    VectorType,
    f32,
    f64,
    i1,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import tirx
from xtir.dialects.index import LANE, Atom, Expr, Var
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.errors import XtirError
from xtir.dialects.tirx.vectors import LANEWISE
from xtir.passes.analysis.accesses import is_vector

Lookup = Callable[[Var], SSAValue]
"""The new value of an index variable."""

_INDEX_OPS = {
    "floordiv": "arith.floordivsi",
    "mod": "tirx.floormod",
    "min": "arith.minsi",
    "max": "arith.maxsi",
}
_DIVISIONS = ("arith.divsi", "arith.remsi", "arith.floordivsi", "arith.divui", "arith.remui", "tirx.floormod")


def _verifies(op: Operation) -> bool:
    try:
        op.verify()
    except VerifyException:
        return False
    return True


class UpstreamBuilder:
    """Where upstream leaves a case undefined, such as a division by zero, xtir's answer is built in.

    With `by_lane`, an op that xDSL does not define on vectors is done once for each lane.
    """

    def __init__(self, emitter: Emitter, by_lane: bool, callees: dict[str, func.FuncOp]) -> None:
        self.emitter = emitter
        self.by_lane = by_lane
        self.callees = callees
        """The declarations of the C functions that have been called."""

    def into(self, block: Block) -> UpstreamBuilder:
        return UpstreamBuilder(self.emitter.into(block), self.by_lane, self.callees)

    def constant(self, number: float, type: Attribute = INDEX) -> SSAValue:
        if dtypes.element(type) == INDEX:
            value = self.emitter.value(arith.ConstantOp(IntegerAttr(int(number), INDEX)))
        else:
            value = self.emitter.value(scalar.constant(number, dtypes.of(type)))
        return self.broadcast(value, dtypes.lanes(type))

    def broadcast(self, value: SSAValue, lanes: int) -> SSAValue:
        if dtypes.lanes(value.type) == lanes:
            return value
        return self.emitter.value(vector.BroadcastOp(value, VectorType(value.type, [lanes])))

    def lane(self, value: SSAValue, number: int) -> SSAValue:
        if not dtypes.lanes(value.type):
            return value
        return self.emitter.value(vector.ExtractOp(value, [number], dtypes.element(value.type)))

    def gathered(self, type: Attribute, lane: Callable[[int], SSAValue]) -> SSAValue:
        result = self.constant(0, type)
        for number in range(dtypes.lanes(type)):
            result = self.emitter.value(vector.InsertOp(lane(number), result, [number]))
        return result

    def _lanes_of(self, operands: Sequence[SSAValue], number: int) -> list[SSAValue]:
        return [self.lane(operand, number) for operand in operands]

    def shuffle(self, lhs: SSAValue, rhs: SSAValue, picks: Sequence[int]) -> SSAValue:
        type = VectorType(dtypes.element(lhs.type), [len(picks)])
        mask = DenseArrayBase.from_list(i64, picks)
        return self.emitter.value(vector.ShuffleOp(lhs, rhs, mask, result_type=type))

    def _operands(self, given: Sequence[SSAValue | float]) -> list[SSAValue]:
        """All with the same lanes. A number takes the type of the last operand that is a value."""
        values = [operand for operand in given if isinstance(operand, SSAValue)]
        lanes = max(dtypes.lanes(value.type) for value in values)
        element = dtypes.element(values[-1].type)
        operands: list[SSAValue] = []
        for operand in given:
            if not isinstance(operand, SSAValue):
                operand = self.constant(operand, element)
            operands.append(self.broadcast(operand, lanes))
        return operands

    def plain(
        self, name: str, *given: SSAValue | float, to: Attribute | None = None, predicate: str | None = None
    ) -> SSAValue:
        """The op as upstream defines it."""
        operands = self._operands(given)
        own = scalar.create(name, operands, to, predicate)
        if not isinstance(own, tirx.LanewiseOp):
            return self.emitter.value(own)
        type = own.result.type
        properties = {key: value for key, value in own.properties.items() if key != "opcode"}
        own.erase()
        op = LANEWISE[name].create(operands=operands, result_types=[type], properties=properties)
        if _verifies(op):
            return self.emitter.value(op)
        if self.by_lane:
            op.erase()
            on_scalars = partial(self.plain, name, to=to, predicate=predicate)
            return self.gathered(type, lambda lane: on_scalars(*self._lanes_of(operands, lane)))
        if name == "arith.select":  # xDSL's own syntax leaves out the type of the condition
            op.erase()
            op = UnregisteredOp.with_name(name).create(operands=operands, result_types=[type])
        return self.emitter.value(op)

    def compare(self, predicate: str, lhs: SSAValue, rhs: SSAValue | float) -> SSAValue:
        name = "arith.cmpf" if dtypes.of(lhs.type).is_float else "arith.cmpi"
        return self.plain(name, lhs, rhs, predicate=predicate)

    def select(self, condition: SSAValue, if_true: SSAValue | float, if_false: SSAValue) -> SSAValue:
        return self.plain("arith.select", condition, if_true, if_false)

    def call(self, name: str, operands: Sequence[SSAValue], results: Sequence[Attribute]) -> Operation:
        declared = func.FuncOp.external(name, [operand.type for operand in operands], results)
        if self.callees.setdefault(name, declared).function_type != declared.function_type:
            raise XtirError(f"{name} is called with two different signatures", self.emitter.location)
        return self.emitter.add(func.CallOp(name, operands, results))

    def apply(
        self, name: str, operands: Sequence[SSAValue], to: Attribute, predicate: str | None = None
    ) -> SSAValue:
        """The lanewise op `name` as xtir defines it."""
        if name in _DIVISIONS:
            return self._divide(name, operands[0], operands[1])
        match name:
            case "arith.shli" | "arith.shrui":
                value, amount = operands
                is_too_far = self.compare("uge", amount, dtypes.of(amount.type).bits)
                return self.select(is_too_far, 0, self.plain(name, value, amount))
            case "arith.shrsi":
                value, amount = operands
                return self.plain(
                    name, value, self.plain("arith.minui", amount, dtypes.of(value.type).bits - 1)
                )
            case "arith.fptosi" | "arith.fptoui":
                return self._saturated(name, operands[0], to)
            case "tirx.sigmoid":
                exp = self.plain("math.exp", self.plain("arith.negf", operands[0]))
                return self.plain("arith.divf", 1, self.plain("arith.addf", exp, 1))
            case "tirx.fmod" | "tirx.ldexp":
                return self._from_libm(name.removeprefix("tirx."), operands)
        return self.plain(name, *operands, to=to, predicate=predicate)

    def _divide(self, name: str, dividend: SSAValue, divisor: SSAValue) -> SSAValue:
        if not _is_positive_constant(divisor):
            # By zero it gives zero, and by -1 it cannot overflow: a * b / 1 is right for both.
            if name.endswith("ui"):
                is_special = self.compare("eq", divisor, 0)
            else:
                is_special = self.compare("ule", self.plain("arith.addi", divisor, 1), 1)
            dividend = self.select(is_special, self.plain("arith.muli", dividend, divisor), dividend)
            divisor = self.select(is_special, 1, divisor)
        if name != "tirx.floormod":
            return self.plain(name, dividend, divisor)
        quotient = self.plain("arith.floordivsi", dividend, divisor)
        return self.plain("arith.subi", dividend, self.plain("arith.muli", quotient, divisor))

    def _saturated(self, name: str, value: SSAValue, to: Attribute) -> SSAValue:
        count = 1 << dtypes.of(to).bits
        least = -count // 2 if name == "arith.fptosi" else 0
        most = least + count - 1
        result = self.plain(name, value, to=to)
        for predicate, bound, answer in (("oge", most + 1, most), ("ole", least, least), ("uno", 0, 0)):
            result = self.select(self.compare(predicate, value, bound), answer, result)
        return result

    def _from_libm(self, name: str, operands: Sequence[SSAValue]) -> SSAValue:
        type = operands[0].type
        if dtypes.lanes(type):
            return self.gathered(type, lambda lane: self._from_libm(name, self._lanes_of(operands, lane)))
        if type == f64:
            return self.call(name, operands, [type]).results[0]
        if type == f32:
            return self.call(f"{name}f", operands, [type]).results[0]
        widened: list[SSAValue] = []
        for operand in operands:
            if operand.type == type:
                operand = self.plain("arith.extf", operand, to=f32)
            widened.append(operand)
        return self.plain("arith.truncf", self._from_libm(name, widened), to=type)

    def _atom(self, atom: Atom, lookup: Lookup, lanes: int) -> SSAValue:
        if atom is LANE:
            numbers = DenseIntOrFPElementsAttr.from_list(VectorType(INDEX, [lanes]), list(range(lanes)))
            return self.emitter.value(arith.ConstantOp(numbers))
        if isinstance(atom, Var):
            return lookup(atom)
        sides = [self.index(atom.lhs, lookup, lanes), self.index(atom.rhs, lookup, lanes)]
        return self.apply(_INDEX_OPS[atom.kind], sides, INDEX)

    def index(self, expr: Expr, lookup: Lookup, lanes: int = 0) -> SSAValue:
        """A scalar, unless it differs between the `lanes`."""
        terms: list[SSAValue] = []
        if expr.offset or not expr.terms:
            terms.append(self.constant(expr.offset))
        for monomial, coefficient in expr.terms.items():
            factors = [self._atom(atom, lookup, lanes) for atom in monomial]
            if coefficient != 1:
                factors.append(self.constant(coefficient))
            terms.append(reduce(partial(self.plain, "arith.muli"), factors))
        scalars_first = sorted(terms, key=lambda term: dtypes.lanes(term.type))
        return reduce(partial(self.plain, "arith.addi"), scalars_first)

    def _holds(self, condition: Expr, lookup: Lookup, lanes: int) -> SSAValue:
        enabled_lanes = condition + LANE.expr + 1
        if lanes and not any(map(is_vector, enabled_lanes.vars)):
            count = self.index(enabled_lanes, lookup)
            return self.emitter.value(vector.CreateMaskOp([count], VectorType(i1, [lanes])))
        return self.compare("sge", self.index(condition, lookup, lanes), 0)

    def test(self, conditions: Sequence[Expr], lookup: Lookup, lanes: int = 0) -> SSAValue:
        parts = [self._holds(condition, lookup, lanes) for condition in conditions] or [self.constant(1, i1)]
        return self.broadcast(reduce(partial(self.plain, "arith.andi"), parts), lanes)


def _is_positive_constant(value: SSAValue) -> bool:
    if isinstance(value.owner, vector.BroadcastOp):
        value = value.owner.source
    number = scalar.constant_value(value)
    return number is not None and number > 0
