"""The ops of Relax that name, group and check values, and compute no elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from xtir.dialects.core.indexed import parse_value
from xtir.dialects.core.nodes import new_op
from xtir.dialects.index import Expr, Var
from xtir.dialects.index.expr import product
from xtir.dialects.relax import types
from xtir.dialects.relax.arrays import Array, ArrayAttr
from xtir.dialects.relax.function import check_condition
from xtir.dialects.relax.stages import Equality
from xtir.dialects.relax.syntax import RelaxOp, parse_operands, parse_result, print_operands, print_result
from xtir.dialects.relax.types import ShapeType, SizeType, TensorType, TupleType
from xtir.dialects.support.dtypes import INT64
from xtir.dialects.support.errors import XtirError

_MOST_BOUND = 2 * types.MOST_AXES


def _print_value(printer: Printer, value: SSAValue, after: str = "") -> None:
    printer.print_string(" ")
    printer.print_ssa_value(value)
    printer.print_string(after)


@irdl_op_definition
class ConstantOp(RelaxOp):
    """A tensor whose values are known. Text leaves out the values of a long one, such as a weight.

    %c = relax.constant <[2], f32, [1.0, 2.5]>
    """

    name = "relax.constant"
    value = prop_def(ArrayAttr)
    result = result_def()
    traits = traits_def(Pure())

    @classmethod
    def get(cls, array: Array) -> Self:
        return new_op(cls, [], [array.type], {"value": ArrayAttr(array)})

    def check(self) -> None:
        types.prove(self.value.data.type, self.result.type, "the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.get(ArrayAttr.parse_parameter(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self.value.print_parameter(printer)


def array_of(value: SSAValue) -> Array | None:
    """The values of a constant, if `value` is one and has them."""
    op = value.owner
    if isinstance(op, ConstantOp) and op.value.data.values is not None:
        return op.value.data
    return None


def scalar_values(op: Operation) -> tuple[float | None, ...]:
    """The number in each operand that is a constant of one element. Kernels hold these in their code."""
    found: list[float | None] = []
    for operand in op.operands:
        array = array_of(operand)
        found.append(array.require().item() if array is not None and array.count == 1 else None)
    return tuple(found)


@irdl_op_definition
class SizesOp(RelaxOp):
    """A shape or a single size as a value. Its type says all there is to know about it.

    %s = relax.sizes : !relax.shape<[n, 4]>
    """

    name = "relax.sizes"
    result = result_def(ShapeType | SizeType)
    traits = traits_def(Pure())
    assembly_format = "attr-dict `:` type($result)"

    @classmethod
    def get(cls, sizes: Expr | Sequence[Expr]) -> Self:
        type = SizeType(sizes) if isinstance(sizes, Expr) else ShapeType(tuple(sizes))
        return cls.create(result_types=[type])


@irdl_op_definition
class TupleOp(RelaxOp):
    """Several values as one.

    %t = relax.tuple(%a, %b)
    """

    name = "relax.tuple"
    fields = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())

    @classmethod
    def get(cls, fields: Sequence[SSAValue]) -> Self:
        return cls.create(operands=fields, result_types=[TupleType(tuple(field.type for field in fields))])

    def check(self) -> None:
        types.prove(TupleType(tuple(self.operand_types)), self.result.type, "the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.get(parse_operands(parser))

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)


def forwarded_field(op: ItemOp) -> SSAValue | None:
    """The field itself, if the tuple is made from its fields."""
    made = op.source.owner
    return made.operands[op.index.data] if isinstance(made, TupleOp) else None


def _field(type: Attribute, index: int) -> Attribute:
    if not isinstance(type, TupleType) or not 0 <= index < len(type.data):
        raise XtirError(f"{types.describe(type)} has no field {index}")
    return type.data[index]


@irdl_op_definition
class ItemOp(RelaxOp):
    """A field of a tuple.

    %a = relax.item %t[0]
    """

    name = "relax.item"
    source = operand_def()
    index = prop_def(IntAttr)
    result = result_def()
    traits = traits_def(Pure())

    @classmethod
    def get(cls, source: SSAValue, index: int) -> Self:
        type = _field(source.type, index)
        return cls.create(operands=[source], result_types=[type], properties={"index": IntAttr(index)})

    def check(self) -> None:
        types.prove(_field(self.source.type, self.index.data), self.result.type, "the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parse_value(parser)
        with parser.in_square_brackets():
            return cls.get(source, parser.parse_integer(allow_boolean=False))

    def print(self, printer: Printer) -> None:
        _print_value(printer, self.source, f"[{self.index.data}]")


@irdl_op_definition
class MatchCastOp(RelaxOp):
    """The same value under another type. A call fails, with the message, if their sizes turn out to differ.

    %y = relax.match_cast %x, "the lengths differ" : !relax.tensor<[n], f32>
    """

    name = "relax.match_cast"
    source = operand_def()
    message = opt_prop_def(StringAttr)
    result = result_def()

    @classmethod
    def get(cls, source: SSAValue, type: Attribute, message: str | None = None) -> Self:
        properties: dict[str, Attribute] = {} if message is None else {"message": StringAttr(message)}
        return cls.create(operands=[source], result_types=[type], properties=properties)

    @property
    def unproven(self) -> list[tuple[Expr, Expr]]:
        return types.match(self.result.type, self.source.type, "the value")

    def check(self) -> None:
        types.check_type(self.result.type)
        types.match(self.result.type, self.source.type, "the value")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parse_value(parser)
        message = parser.parse_str_literal() if parser.parse_optional_punctuation(",") else None
        return cls.get(source, parse_result(parser), message)

    def print(self, printer: Printer) -> None:
        _print_value(printer, self.source, "" if self.message is None else f", {self.message}")
        print_result(printer, self.result.type)


@irdl_op_definition
class BindSizesOp(RelaxOp):
    """Defines a new size for each number in a shape, or in an int64 tensor of one axis or none.

        %s = relax.bind_sizes %t, "the count" : !relax.shape<[m, k]>

    A call fails if one is negative, or is 2**48 or more. The message says what they are.
    """

    name = "relax.bind_sizes"
    source = operand_def(TensorType | ShapeType)
    message = opt_prop_def(StringAttr)
    result = result_def(ShapeType)

    @classmethod
    def get(cls, source: SSAValue, new: Sequence[Expr], message: str | None = None) -> Self:
        properties: dict[str, Attribute] = {} if message is None else {"message": StringAttr(message)}
        return cls.create(operands=[source], result_types=[ShapeType(tuple(new))], properties=properties)

    @staticmethod
    def count_in(type: Attribute) -> int:
        """The number of sizes that a source of this type has."""
        if isinstance(type, ShapeType):
            return len(type.data)
        if (
            isinstance(type, TensorType)
            and type.dtype is INT64
            and len(type.shape) <= 1
            and not type.sharding
        ):
            if (count := product(type.shape).constant) is not None and count <= _MOST_BOUND:
                return count
        wanted = f"an int64 tensor of a fixed length up to {_MOST_BOUND}, or a shape"
        raise XtirError(f"sizes come from {wanted}; not from {types.describe(type)}")

    @property
    def failure(self) -> str:
        subject = "a size from a tensor" if self.message is None else self.message.data
        return f"{subject} is negative, or too large"

    def defined_sizes(self) -> list[Var]:
        return [size.atom for size in self.result.type.data if isinstance(size.atom, Var)]

    def check(self) -> None:
        count = self.count_in(self.source.type)
        if not count == len(self.result.type.data) == len(set(self.defined_sizes())):
            raise XtirError(f"the result must be a shape of {count} new sizes")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parse_value(parser)
        message = parser.parse_str_literal() if parser.parse_optional_punctuation(",") else None
        return cls.get(source, types.dims(parse_result(parser)), message)

    def print(self, printer: Printer) -> None:
        _print_value(printer, self.source, "" if self.message is None else f", {self.message}")
        print_result(printer, self.result.type)


def checking_ops(equality: Equality) -> tuple[SizesOp, MatchCastOp]:
    """Ops that check two sizes, with no tensor involved."""
    equality = equality.check
    size = SizesOp.get(equality.other)
    return size, MatchCastOp.get(size.result, SizeType(equality.kept), equality.message)


@irdl_op_definition
class ToVDeviceOp(RelaxOp):
    """A tensor on another virtual device. On the CPU target, every virtual device is the host.

    %y = relax.to_vdevice %x, "llvm:0:global"
    """

    name = "relax.to_vdevice"
    source = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    @classmethod
    def get(cls, source: SSAValue, device: str) -> Self:
        type = source.type
        if not isinstance(type, TensorType):
            raise XtirError(f"only a tensor can be moved, not {types.describe(type)}")
        moved = TensorType.of(type.shape, type.dtype, device, type.sharding)
        return cls.create(operands=[source], result_types=[moved])

    def check(self) -> None:
        types.prove(self.source.type, self.result.type, "the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parse_value(parser)
        parser.parse_punctuation(",")
        return cls.get(source, parser.parse_str_literal())

    def print(self, printer: Printer) -> None:
        _print_value(printer, self.source, f", {StringAttr(self.result.type.device)}")


@irdl_op_definition
class AssertOp(RelaxOp):
    """Ends the call with an error unless the condition, a bool of no axes, holds. It is impure.

    relax.assert %c, "the sum is negative"
    """

    name = "relax.assert"
    condition = operand_def()
    message = prop_def(StringAttr)

    @property
    def is_impure(self) -> bool:
        return True

    @classmethod
    def get(cls, condition: SSAValue, message: str) -> Self:
        return cls.create(operands=[condition], properties={"message": StringAttr(message)})

    def check(self) -> None:
        check_condition(self.condition.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parse_value(parser)
        parser.parse_punctuation(",")
        return cls.get(condition, parser.parse_str_literal())

    def print(self, printer: Printer) -> None:
        _print_value(printer, self.condition, f", {self.message}")


def has_effect(op: Operation) -> bool:
    """Whether `op` must stay even if nothing uses it."""
    if isinstance(op, MatchCastOp):
        return bool(op.unproven)
    if isinstance(op, RelaxOp) and op.is_impure:
        return True
    return any(has_effect(inner) for region in op.regions for inner in region.ops)
