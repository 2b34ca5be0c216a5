"""Views of index expressions and of SSA values, with the classes and the fields of TVM's expressions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from xtir.dialects import index, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import definition_order, show, var
from xtir.dialects.index.expr import Monomial, product
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import BOOL, DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.control import yielded
from xtir.script.ir_builder.tirx import expr as built
from xtir.script.ir_builder.tirx.operators import NAMES

Source = index.Expr | SSAValue
_UNSIGNED_OPERAND = ("arith.extui", "arith.uitofp")


class DataType(str):
    """A name such as "float32x4"."""

    @property
    def bits(self) -> int:
        return built.split_dtype(self)[0].bits

    @property
    def lanes(self) -> int:
        return built.split_dtype(self)[1] or 1

    @property
    def dtype(self) -> Self:
        return self


class _Kind(type):
    """Calling the class of a view builds such an expression, as its namesake in TVMScript does."""

    def __call__(cls, *arguments: Any) -> Any:
        build = NAMES.get(cls.__name__)
        if build is None:
            raise XtirError(f"a {cls.__name__} cannot be built by its class; write it in TVMScript")
        return build(*arguments)

    def __instancecheck__(cls, instance: object) -> bool:
        if isinstance(instance, index.Expr):
            instance = of_index(instance, dtypes.INT32)
        elif isinstance(instance, built.PrimExpr) and instance.op == "const":
            return issubclass(FloatImm if instance.type.is_float else IntImm, cls)
        elif isinstance(instance, built.PrimExpr) and cls is Expr:
            return True
        return super().__instancecheck__(instance)


def _arithmetic(name: str, apply: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    def method(self: Expr, other: object) -> object:
        own, theirs = self.index_expr, index_of(other)
        if own is None or theirs is None:
            operands = (other, self) if reflected else (self, other)
            return built.binary(name, *map(built.convert, operands))
        return of_index(apply(theirs, own) if reflected else apply(own, theirs), self.type)

    return method


def _ordering(compare: Callable[[float, float], bool]) -> Callable[[Expr, object], bool]:
    def method(self: Expr, other: object) -> bool:
        own, theirs = self.index_expr, index_of(other)
        if isinstance(self, FloatImm) and isinstance(other, int | float):
            return compare(self.value, other)
        if own is None or theirs is None or (own - theirs).terms:
            raise XtirError(f"which of {self} and {other} is larger is known only at run time")
        return compare((own - theirs).offset, 0)

    return method


class Expr(metaclass=_Kind):
    """An index expression also has the members of `xtir.dialects.index.Expr`."""

    _source: Any
    type: DType
    index_type: DType
    """The type in which the function spells its indices."""

    @classmethod
    def of(cls, source: Source, type: DType, index_type: DType) -> Self:
        view = object.__new__(cls)
        vars(view).update(_source=source, type=type, index_type=index_type)
        return view

    @property
    def index_expr(self) -> index.Expr | None:
        if isinstance(self._source, index.Expr):
            return self._source
        return index.const(self.value) if isinstance(self, IntImm) else None

    @property
    def _op(self) -> Any:
        return self._source.owner

    @property
    def dtype(self) -> DataType:
        lanes = 0 if isinstance(self._source, index.Expr) else dtypes.lanes(self._source.type)
        return DataType(built.dtype_name(self.type, lanes))

    ty = dtype

    def _operand(self, number: int, like: DType | None = None) -> Expr:
        return of_value(self._op.operands[number], like or self.type, self.index_type)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(index.Expr, name) or self.index_expr is None:
            raise AttributeError(f"a {type(self).__name__} has no {name}")
        if name == "value":
            raise AttributeError(f"{self} is not a constant, so it has no value")
        return getattr(self.index_expr, name)

    def as_expr(self) -> built.PrimExpr:
        """For the IR builder."""
        raise XtirError(f"the value {self} belongs to its function, and cannot be used in another")

    def same_as(self, other: object) -> bool:
        return self == other

    def __eq__(self, other: object) -> bool:
        if isinstance(self, FloatImm) and isinstance(other, int | float):
            return self.value == other
        if self.index_expr is not None:
            return self.index_expr == index_of(other)
        return isinstance(other, Expr) and self._source is other._source

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        if isinstance(self, IntImm | FloatImm):
            return hash(self.value)
        return hash(self._source)

    def __bool__(self) -> bool:
        if not isinstance(self, IntImm | FloatImm):
            raise XtirError(f"{self} is known only at run time")
        return bool(self.value)

    def __repr__(self) -> str:
        if isinstance(self._source, index.Expr):
            return show(self._source)
        fields = (repr(getattr(self, name)) for name in self.FIELDS)
        return f"{type(self).__name__}({', '.join(fields)})"

    FIELDS: ClassVar[tuple[str, ...]] = ()

    __add__, __radd__ = _arithmetic("add", operator.add), _arithmetic("add", operator.add, reflected=True)
    __sub__, __rsub__ = _arithmetic("sub", operator.sub), _arithmetic("sub", operator.sub, reflected=True)
    __mul__, __rmul__ = _arithmetic("mul", operator.mul), _arithmetic("mul", operator.mul, reflected=True)
    __floordiv__ = _arithmetic("floordiv", operator.floordiv)
    __rfloordiv__ = _arithmetic("floordiv", operator.floordiv, reflected=True)
    __mod__ = _arithmetic("floormod", operator.mod)
    __rmod__ = _arithmetic("floormod", operator.mod, reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_ordering, (operator.lt, operator.le, operator.gt, operator.ge))


def index_of(value: object) -> index.Expr | None:
    """The index expression that a view, an integer or an index variable stands for."""
    match value:
        case index.Expr():
            return value
        case index.Var():
            return value.expr
        case int():
            return index.const(value)
        case built.PrimExpr(op="const") if not value.type.is_float:
            return index.const(value.args[0])
    return value.index_expr if type(type(value)) is _Kind else None  # pyright: ignore[reportAttributeAccessIssue]


class _Constant(Expr):
    FIELDS = ("value",)

    @property
    def value(self) -> Any:
        if isinstance(self._source, index.Expr):
            return self._source.offset
        number = scalar.constant_value(self._source)
        return number if self.type.is_float else self.type.wrap(number)

    def as_expr(self) -> built.PrimExpr:
        return built.constant(self.value, self.type)

    def __float__(self) -> float:
        return float(self.value)


class IntImm(_Constant):
    def __index__(self) -> int:
        return self.value


class FloatImm(_Constant):
    pass


class Variable(Expr, built.Var):  # pyright: ignore[reportIncompatibleMethodOverride, reportIncompatibleVariableOverride]
    """A loop variable, an axis, a size or a parameter. It is a `tirx.Var`."""

    op = "size"
    args = ()
    lanes = 0
    FIELDS = ("name",)

    @property
    def ssa_value(self) -> SSAValue:
        return self._source if isinstance(self._source, SSAValue) else self._source.atom.value

    @property
    def name(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return name_of(self.ssa_value)

    def as_expr(self) -> built.PrimExpr:
        return self

    def __repr__(self) -> str:
        return self.name


class BinaryOp(Expr):
    FIELDS = ("a", "b")

    def _side(self, number: int) -> Expr:
        if isinstance(self._source, index.Expr):
            _, *sides = _split(self._source)
            return of_index(sides[number], self.type, self.index_type)
        return self._operand(number)

    @property
    def a(self) -> Expr:
        return self._side(0)

    @property
    def b(self) -> Expr:
        return self._side(1)

    def as_expr(self) -> built.PrimExpr:
        return NAMES[type(self).__name__](self.a.as_expr(), self.b.as_expr())


class Add(BinaryOp): ...


class Sub(BinaryOp): ...


class Mul(BinaryOp): ...


class Div(BinaryOp): ...


class Mod(BinaryOp): ...


class FloorDiv(BinaryOp): ...


class FloorMod(BinaryOp): ...


class Min(BinaryOp): ...


class Max(BinaryOp): ...


class BitwiseAnd(BinaryOp): ...


class BitwiseOr(BinaryOp): ...


class BitwiseXor(BinaryOp): ...


class LShift(BinaryOp): ...


class RShift(BinaryOp): ...


class _Logical(BinaryOp):
    """Its source may also be index conditions, each of which says that an expression is not negative."""

    def _side(self, number: int) -> Expr:
        if isinstance(self._source, SSAValue):
            return self._operand(number, _type_of(self._op.operands[0], None))
        *earlier, condition = self._source
        if earlier:
            return of_conditions((tuple(earlier), (condition,))[number], self.index_type)
        subtracted = index.Expr({term: -factor for term, factor in condition.terms.items() if factor < 0}, 0)
        larger = condition + subtracted + 1
        if not subtracted.terms:
            return of_index(
                (index.const(-condition.offset), condition - condition.offset)[number], self.index_type
            )
        return of_index((subtracted, larger)[number], self.index_type)

    @property
    def dtype(self) -> DataType:
        return DataType("bool") if isinstance(self._source, tuple) else super().dtype


class And(_Logical): ...


class Or(_Logical): ...


class EQ(_Logical): ...


class NE(_Logical): ...


class LT(_Logical): ...


class LE(_Logical): ...


class GT(_Logical): ...


class GE(_Logical): ...


class Not(Expr):
    FIELDS = ("a",)

    @property
    def a(self) -> Expr:
        return self._operand(0)


class Cast(Expr):
    FIELDS = ("dtype", "value")

    @property
    def value(self) -> Expr:
        own = dtypes.of(self._op.operands[0].type)
        if scalar.opcode(self._op) in _UNSIGNED_OPERAND and own.kind == "int":
            own = dtypes.named(f"u{own}")
        return self._operand(0, own)


class Select(Expr):
    FIELDS = ("condition", "true_value", "false_value")

    @property
    def condition(self) -> Expr:
        return self._operand(0)

    @property
    def true_value(self) -> Expr:
        return self._operand(1)

    @property
    def false_value(self) -> Expr:
        return self._operand(2)


class Broadcast(Expr):
    FIELDS = ("value", "lanes")

    @property
    def value(self) -> Expr:
        return self._operand(0)

    @property
    def lanes(self) -> int:
        return self.dtype.lanes


class Ramp(Expr):
    """An index that grows with the lane of a vector access."""

    FIELDS = ("base", "stride")

    def _part(self, number: int) -> Expr:
        return of_index(self._source.linear_in(index.LANE)[number], self.type, self.index_type)

    @property
    def stride(self) -> Expr:
        return self._part(0)

    @property
    def base(self) -> Expr:
        return self._part(1)


class Op(NamedTuple):
    """What a `Call` calls, such as "tirx.exp"."""

    name: str

    @staticmethod
    def get(name: str) -> Op:
        return Op(name)

    def same_as(self, other: object) -> bool:
        return self == other


_FUNCTIONS = {opcode: name for name, opcode in scalar.FUNCTIONS.items()}


class Call(Expr):
    """Any op that has no class of its own."""

    FIELDS = ("op", "args")

    @property
    def _op(self) -> Any:
        return self._source if isinstance(self._source, Operation) else self._source.owner

    @property
    def dtype(self) -> DataType:
        return DataType("void") if isinstance(self._source, Operation) else super().dtype

    @property
    def op(self) -> Op:
        op = self._op
        if isinstance(op, tirx.CallOp) and op.intrinsic is None:
            return Op("tirx.call_extern")
        if isinstance(op, tirx.IfOp):
            return Op("prim.if_then_else")
        if isinstance(op, tirx.OpaqueOp):
            return Op(f"tirx.{op.as_call()[0]}")
        opcode = scalar.opcode(op)
        return Op(f"tirx.{_FUNCTIONS[opcode]}" if opcode in _FUNCTIONS else opcode)

    @property
    def args(self) -> list[Expr | Buffer]:
        operands = list(self._op.operands)
        if isinstance(self._op, tirx.IfOp):
            operands += [yielded(region.block) for region in self._op.regions]
        return [
            Buffer(value, self.index_type)
            if buffers.is_buffer(value)
            else of_value(value, self.type, self.index_type)
            for value in operands
        ]


class TensorLoad(Expr):
    FIELDS = ("source", "indices")

    @property
    def source(self) -> Buffer:
        return Buffer(self._op.buffer, self.index_type)

    buffer = source

    @property
    def indices(self) -> list[Expr]:
        return [of_index(each, self.index_type) for each in self._op.exprs]

    def __repr__(self) -> str:
        return f"{self.source.name}[{show(*self._op.exprs)}]"


@dataclass(frozen=True)
class Buffer:
    value: SSAValue
    index_type: DType

    @property
    def name(self) -> str:
        return name_of(self.value)

    @property
    def dtype(self) -> DataType:
        return DataType(buffers.dtype_of(self.value))

    @property
    def shape(self) -> list[Expr]:
        return [of_index(extent, self.index_type) for extent in buffers.shape_of(self.value)]

    def scope(self) -> str:
        return buffers.scope_of(self.value)

    def offset_of(self, indices: list[Any]) -> list[Expr]:
        """The place of an element in the flat buffer, as the one entry of a list."""
        shape = buffers.shape_of(self.value)
        flat = index.ZERO
        for axis, each in enumerate(map(index_of, indices)):
            if each is None:
                raise XtirError("offset_of takes index expressions")
            flat += each * product(shape[axis + 1 :])
        return [of_index(flat, self.index_type)]

    def same_as(self, other: object) -> bool:
        return self == other

    def __repr__(self) -> str:
        return self.name


_OF_CALLS: dict[str, type[BinaryOp]] = {"floordiv": FloorDiv, "mod": FloorMod, "min": Min, "max": Max}
_OF_NAMES: dict[str, type[BinaryOp]] = {
    "add": Add, "sub": Sub, "mul": Mul, "div": Div, "truncdiv": Div, "truncmod": Mod, "floordiv": FloorDiv,
    "floormod": FloorMod, "min": Min, "max": Max, "and": BitwiseAnd, "or": BitwiseOr, "xor": BitwiseXor,
    "shl": LShift, "shr": RShift,
}  # fmt: skip
_OF_OPCODES = {opcode: kind for name, kind in _OF_NAMES.items() for opcode in scalar.OPCODES[name] if opcode}
_OF_PREDICATES = {"eq": EQ, "ne": NE, "lt": LT, "le": LE, "gt": GT, "ge": GE}
_CASTS = ("index_cast", "extsi", "extui", "trunci", "extf", "truncf", "sitofp", "uitofp", "fptosi", "fptoui")


def _term_order(term: tuple[Monomial, int]) -> tuple[object, ...]:
    """As they are printed: outer variables first, and what is subtracted last."""
    monomial, factor = term
    return factor < 0, min(definition_order(variable) for atom in monomial for variable in atom.vars)


def _split(expr: index.Expr) -> tuple[type[BinaryOp], index.Expr, index.Expr]:
    """The outermost operator of an expression that is no variable and no constant, and its operands."""
    if expr.offset:
        if expr.offset > 0:
            return Add, expr - expr.offset, index.const(expr.offset)
        return Sub, expr - expr.offset, index.const(-expr.offset)
    monomial, factor = sorted(expr.terms.items(), key=_term_order)[-1]
    last = index.Expr({monomial: abs(factor)}, 0)
    if len(expr.terms) > 1:
        return (Add, expr - last, last) if factor > 0 else (Sub, expr + last, last)
    if factor != 1:
        return Mul, index.Expr({monomial: 1}, 0), index.const(factor)
    if len(monomial) > 1:
        return Mul, index.Expr({monomial[:-1]: 1}, 0), monomial[-1].expr
    call = expr.atom
    assert isinstance(call, index.Call)
    return _OF_CALLS[call.kind], call.lhs, call.rhs


def of_index(expr: index.Expr, type: DType, index_type: DType | None = None) -> Expr:
    index_type = index_type or type
    if not expr.terms:
        return IntImm.of(expr, type, index_type)
    if index.LANE in expr.vars and expr.linear_in(index.LANE) is not None:
        return Ramp.of(expr, type, index_type)
    if not isinstance(expr.atom, index.Var):
        return _split(expr)[0].of(expr, type, index_type)
    value = expr.atom.value
    if isinstance(value, SSAValue) and isinstance(value.owner, Operation):
        return of_value(value, type, index_type)
    return Variable.of(expr, type, index_type)


def of_conditions(conditions: tuple[index.Expr, ...], index_type: DType) -> Expr:
    if not any(condition.terms for condition in conditions):
        return IntImm.of(
            index.const(all(condition.offset >= 0 for condition in conditions)), BOOL, index_type
        )
    kind = And
    if len(conditions) == 1:
        kind = LT if min(conditions[0].terms.values()) < 0 else LE
    return kind.of(conditions, BOOL, index_type)  # pyright: ignore[reportArgumentType]


def _type_of(value: SSAValue, like: DType | None) -> DType:
    """Integers have no signs in the IR, so a value gets that of its buffer or of what uses it."""
    if isinstance(value.owner, tirx.LoadOp):
        return buffers.dtype_of(value.owner.buffer)
    if like is not None and like.value == dtypes.element(value.type):
        return like
    return dtypes.of(value.type)


def _kind_of(op: Operation, type: DType) -> type[Expr]:
    opcode = scalar.opcode(op)
    predicate = scalar.predicate_of(op) if opcode in scalar.PREDICATES else None
    if predicate is not None:
        return _OF_PREDICATES.get(predicate[-2:], Call)
    if type is BOOL and opcode == "arith.xori" and scalar.constant_value(op.operands[1]) == 1:
        return Not
    if type is BOOL and opcode in ("arith.andi", "arith.ori"):
        return And if opcode == "arith.andi" else Or
    if opcode.removeprefix("arith.") in _CASTS:
        return Cast
    constant = FloatImm if type.is_float else IntImm
    others = {
        "arith.constant": constant,
        "arith.select": Select,
        "tirx.load": TensorLoad,
        "tirx.broadcast": Broadcast,
    }
    return _OF_OPCODES.get(opcode) or others.get(opcode, Call)


def of_value(value: SSAValue, like: DType | None, index_type: DType) -> Expr:
    """A value that has a name in the text is looked through."""
    op = value.owner
    is_index = dtypes.element(value.type) == dtypes.INDEX
    type = (like or index_type) if is_index else _type_of(value, like)
    if not isinstance(op, Operation):
        return Variable.of(var(value).expr if is_index else value, type, index_type)
    if isinstance(op, tirx.IndexOp):
        return of_index(op.exprs[0], type, index_type)
    if isinstance(op, tirx.TestOp):
        return of_conditions(op.exprs, index_type)
    if isinstance(op, arith.IndexCastOp) and (is_index or type is index_type):
        return of_value(op.input, type, index_type)
    return _kind_of(op, type).of(value, type, index_type)
