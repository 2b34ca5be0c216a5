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

from xtir.dialects import dtypes, scalar, tirx
from xtir.dialects.dtypes import INDEX
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import (
    LANE,
    Atom,
    Expr,
    Var,
)
from xtir.dialects.tirx.vectors import LANEWISE
from xtir.passes.analysis.accesses import (
    is_vector,
)

_INDEX_OPS = {
    "floordiv": "arith.floordivsi",
    "mod": "tirx.floormod",
    "min": "arith.minsi",
    "max": "arith.maxsi",
}
_DIVISIONS = ("arith.divsi", "arith.remsi", "arith.floordivsi", "arith.divui", "arith.remui", "tirx.floormod")


class Numbers:
    """Where upstream leaves a case undefined, such as a division by zero, xtir's answer is built in.

    With `by_lane`, an op that xDSL does not define on vectors is done once for each lane.
    """

    def __init__(self, emitter: Emitter, by_lane: bool, callees: dict[str, func.FuncOp]) -> None:
        self.emitter, self.by_lane, self.callees = emitter, by_lane, callees

    def into(self, block: Block) -> Numbers:
        return Numbers(self.emitter.into(block), self.by_lane, self.callees)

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

    def shuffle(self, lhs: SSAValue, rhs: SSAValue, picks: Sequence[int]) -> SSAValue:
        type = VectorType(dtypes.element(lhs.type), [len(picks)])
        return self.emitter.value(
            vector.ShuffleOp(lhs, rhs, DenseArrayBase.from_list(i64, picks), result_type=type)
        )

    def plain(
        self, name: str, *given: SSAValue | float, to: Attribute | None = None, predicate: str | None = None
    ) -> SSAValue:
        """The op as upstream defines it. A number takes the type of the last operand that is a value."""
        values = [operand for operand in given if isinstance(operand, SSAValue)]
        lanes, element = max(dtypes.lanes(value.type) for value in values), dtypes.element(values[-1].type)
        operands = [
            self.broadcast(o if isinstance(o, SSAValue) else self.constant(o, element), lanes) for o in given
        ]
        op = scalar.create(name, operands, to, predicate)
        if isinstance(op, tirx.LanewiseOp):
            type, properties = op.result.type, {k: v for k, v in op.properties.items() if k != "opcode"}
            op.erase()
            op = LANEWISE[name].create(operands=operands, result_types=[type], properties=properties)
            try:
                op.verify()
            except VerifyException:
                if self.by_lane:
                    op.erase()
                    return self.gathered(
                        type,
                        lambda n: self.plain(
                            name, *(self.lane(o, n) for o in operands), to=to, predicate=predicate
                        ),
                    )
                if name == "arith.select":  # xDSL's own syntax leaves out the type of the condition
                    op.erase()
                    op = UnregisteredOp.with_name(name).create(operands=operands, result_types=[type])
        return self.emitter.value(op)

    def compare(self, predicate: str, lhs: SSAValue, rhs: SSAValue | float) -> SSAValue:
        return self.plain(
            "arith.cmpf" if dtypes.of(lhs.type).is_float else "arith.cmpi", lhs, rhs, predicate=predicate
        )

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
        a, b = operands[0], operands[-1]
        if name in _DIVISIONS:
            return self._divide(name, a, b)
        match name:
            case "arith.shli" | "arith.shrui":
                return self.select(self.compare("uge", b, dtypes.of(b.type).bits), 0, self.plain(name, a, b))
            case "arith.shrsi":
                return self.plain(name, a, self.plain("arith.minui", b, dtypes.of(b.type).bits - 1))
            case "arith.fptosi" | "arith.fptoui":
                return self._saturated(name, a, to)
            case "tirx.sigmoid":
                exp = self.plain("math.exp", self.plain("arith.negf", a))
                return self.plain("arith.divf", 1, self.plain("arith.addf", exp, 1))
            case "tirx.fmod" | "tirx.ldexp":
                return self._from_libm(name.removeprefix("tirx."), operands)
        return self.plain(name, *operands, to=to, predicate=predicate)

    def _divide(self, name: str, a: SSAValue, b: SSAValue) -> SSAValue:
        source = b.owner.source if isinstance(b.owner, vector.BroadcastOp) else b
        if (scalar.constant_value(source) or -1) < 0:
            # By zero it gives zero, and by -1 it cannot overflow: a * b / 1 is right for both.
            special = (
                self.compare("eq", b, 0)
                if name.endswith("ui")
                else self.compare("ule", self.plain("arith.addi", b, 1), 1)
            )
            a, b = self.select(special, self.plain("arith.muli", a, b), a), self.select(special, 1, b)
        if name != "tirx.floormod":
            return self.plain(name, a, b)
        return self.plain("arith.subi", a, self.plain("arith.muli", self.plain("arith.floordivsi", a, b), b))

    def _saturated(self, name: str, value: SSAValue, to: Attribute) -> SSAValue:
        bits, signed = dtypes.of(to).bits, name == "arith.fptosi"
        least, most = (-1 << bits - 1, (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
        result = self.plain(name, value, to=to)
        for predicate, bound, answer in (("oge", most + 1, most), ("ole", least, least), ("uno", 0, 0)):
            result = self.select(self.compare(predicate, value, bound), answer, result)
        return result

    def _from_libm(self, name: str, operands: Sequence[SSAValue]) -> SSAValue:
        type = operands[0].type
        if dtypes.lanes(type):
            return self.gathered(type, lambda n: self._from_libm(name, [self.lane(o, n) for o in operands]))
        if type in (f32, f64):
            return self.call(name + "f" * (type == f32), operands, [type]).results[0]
        wide = [self.plain("arith.extf", o, to=f32) if o.type == type else o for o in operands]
        return self.plain("arith.truncf", self._from_libm(name, wide), to=type)

    def index(self, expr: Expr, lookup: Callable[[Var], SSAValue], lanes: int = 0) -> SSAValue:
        """A scalar, unless it differs between the `lanes`."""

        def atom_value(atom: Atom) -> SSAValue:
            if atom is LANE:
                numbers = DenseIntOrFPElementsAttr.from_list(VectorType(INDEX, [lanes]), list(range(lanes)))
                return self.emitter.value(arith.ConstantOp(numbers))
            if isinstance(atom, Var):
                return lookup(atom)
            return self.apply(
                _INDEX_OPS[atom.kind], [self.index(e, lookup, lanes) for e in (atom.lhs, atom.rhs)], INDEX
            )

        terms = [self.constant(expr.offset)] if expr.offset or not expr.terms else []
        for monomial, coefficient in expr.terms.items():
            factors = [
                *map(atom_value, monomial),
                *([self.constant(coefficient)] if coefficient != 1 else []),
            ]
            terms.append(reduce(partial(self.plain, "arith.muli"), factors))
        return reduce(
            partial(self.plain, "arith.addi"), sorted(terms, key=lambda term: dtypes.lanes(term.type))
        )

    def test(self, conditions: Sequence[Expr], lookup: Callable[[Var], SSAValue], lanes: int = 0) -> SSAValue:
        def holds(condition: Expr) -> SSAValue:
            count = condition + LANE.expr + 1
            if lanes and not any(map(is_vector, count.vars)):
                return self.emitter.value(
                    vector.CreateMaskOp([self.index(count, lookup)], VectorType(i1, [lanes]))
                )
            return self.compare("sge", self.index(condition, lookup, lanes), 0)

        parts = list(map(holds, conditions)) or [self.constant(1, i1)]
        return self.broadcast(reduce(partial(self.plain, "arith.andi"), parts), lanes)
