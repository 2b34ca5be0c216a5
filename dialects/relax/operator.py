"""Turns the definition of an operator into an op with a verifier, a syntax and type inference."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, result_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import dtypes
from xtir.dialects.errors import XtirError, did_you_mean
from xtir.dialects.index import Expr, const
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.relax import stages, types
from xtir.dialects.relax.meshes import Sharding
from xtir.dialects.relax.splits import matching, splits_of
from xtir.dialects.relax.stages import Equality, Tensor
from xtir.dialects.relax.syntax import RelaxOp, parse_operands, parse_result, print_operands, print_result
from xtir.dialects.relax.types import SizeType, TensorType, TupleType

_OPERANDS = ("Tensor", "Tensor | None", "Tensors")


def _integer(value: Any) -> int:
    value = value.constant if isinstance(value, Expr) else value
    if not isinstance(value, numbers.Integral) or not -(1 << 63) <= int(value) < 1 << 63:
        raise TypeError
    return int(value)


def _dim(value: Any) -> Expr:
    return value if isinstance(value, Expr) else const(_integer(value))


def _only(kind: Any, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError
        return convert(value)

    return check


def _several(one: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: tuple(map(one, value if isinstance(value, list | tuple) else [value]))


def _number(value: Any) -> Any:
    if isinstance(value, Expr):
        return value if value.terms else value.offset
    return _integer(value) if isinstance(value, numbers.Integral) else _only(numbers.Real, float)(value)


_KINDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "int": ("an integer", _integer),
    "bool": ("True or False", _only(numbers.Integral, bool)),
    "float": ("a number", _only(numbers.Real, float)),
    "str": ("a string", _only(str, str)),
    "DType": ("a dtype", dtypes.named),
    "Number": ("a number", _number),
    "Dim": ("a size", _dim),
    "Ints": ("integers", _several(_integer)),
    "Dims": ("sizes", _several(_dim)),
    "tuple[float, ...]": ("numbers", _several(_only(numbers.Real, float))),
    "int | Dims": ("sizes", lambda v: _several(_dim)(v) if isinstance(v, list | tuple) else _integer(v)),
}
"""What an option may be, by its annotation in the definition."""


def _differs(value: Any, default: Any) -> bool:
    if isinstance(value, float) and value == default:
        return math.copysign(1, value) != math.copysign(1, default)
    return value != default


def _encode(value: Any) -> Attribute:
    if isinstance(value, tuple):
        return ArrayAttr([_encode(item) for item in value])
    if isinstance(value, Expr):
        return SizeType(value) if value.terms else to_attribute(value.offset)
    return to_attribute(value.name if isinstance(value, dtypes.DType) else value)


def _decode(attribute: Attribute) -> Any:
    if isinstance(attribute, ArrayAttr):
        return [_decode(item) for item in attribute.data]
    return attribute.data if isinstance(attribute, SizeType) else from_attribute(attribute)


@dataclass
class Applied:
    """A definition on some operands."""

    operands: list[Tensor]
    results: list[Tensor]
    type: Attribute
    equalities: list[Equality]


class Operator:
    """An operator, from a function on `Tensor`s. Parameters that are not tensors are its options."""

    def __init__(self, name: str, definition: Callable[..., Any], is_view: bool) -> None:
        self.name, self.definition, self.is_view = name, definition, is_view
        self.signature = inspect.signature(definition)
        parameters = self.signature.parameters.values()
        self.operands = [p for p in parameters if p.annotation in _OPERANDS]
        self.options = {p.name: p for p in parameters if p.annotation not in _OPERANDS}
        members = {"name": f"relax.{name}", "OPERATOR": self, "__doc__": definition.__doc__}
        members |= {"__module__": definition.__module__, "__annotations__": {"OPERATOR": "ClassVar"}}
        self.op: type[OperatorOp] = irdl_op_definition(type(name, (OperatorOp,), members))

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every option, in the form that the definition takes."""
        for key in given:
            stages.require(key in self.options, f"there is no option {key}{did_you_mean(key, self.options)}")
        options: dict[str, Any] = {}
        for key, parameter in self.options.items():
            value, kind = given.get(key, parameter.default), parameter.annotation
            stages.require(value is not parameter.empty, f"the option {key} is missing")
            description, convert = _KINDS[kind.removesuffix(" | None")]
            absent = value is None or (kind == "DType | None" and value in ("", "void"))
            try:
                options[key] = None if absent and kind.endswith("None") else convert(value)
            except TypeError:
                raise XtirError(f"{key} must be {description}, not {value!r}") from None
        return options

    def grouped(self, items: Sequence[Any]) -> dict[str, Any]:
        """The operands by the name of their parameter."""
        if self.operands and self.operands[0].annotation == "Tensors":
            stages.require(items, f"{self.operands[0].name} is empty")
            return {self.operands[0].name: list(items)}
        least = sum(p.annotation == "Tensor" for p in self.operands)
        names = ", ".join(p.name for p in self.operands) or "none"
        stages.require(
            least <= len(items) <= len(self.operands), f"{len(items)} operands are given for {names}"
        )
        return {p.name: item for p, item in zip(self.operands, items)}

    def apply(
        self, operand_types: Sequence[Attribute], options: Mapping[str, Any], values: Sequence[Any] = ()
    ) -> Applied:
        """Run the definition. `values` has the number of each operand that is a constant of one element."""
        groups = self.grouped(range(len(operand_types)))
        names = [
            name
            for key, group in groups.items()
            for name in ([f"{key}[{n}]" for n in group] if isinstance(group, list) else [key])
        ]
        operands, devices = list[Tensor](), dict[str, str]()
        for name, type, value in zip(names, operand_types, values or [None] * len(names)):
            if not isinstance(type, TensorType):
                raise XtirError(f"{name} must be a tensor, but is {types.describe(type)}")
            operands.append(Tensor(type.shape, type.dtype, name, value=value))
            devices |= {type.device: name} if type.device else {}
        places = " and ".join(f"{name} is on {device}" for device, name in devices.items())
        stages.require(len(devices) < 2, f"{places}; move one with R.to_vdevice")
        token = stages.EQUALITIES.set(equalities := [])
        try:
            found = self.definition(**self.grouped(operands), **options)
            results = [found] if isinstance(found, Tensor) else list(found)
            fields = [TensorType.of(r.shape, r.dtype, next(iter(devices), "")) for r in results]
        except VerifyException as error:
            raise XtirError(str(error)) from None
        finally:
            stages.EQUALITIES.reset(token)
        type = fields[0] if isinstance(found, Tensor) else TupleType(tuple(fields))
        return Applied(operands, results, type, equalities)

    def _placed(self, type: Attribute, given: Sequence[Any], options: Mapping[str, Any]) -> Attribute:
        """The type with the placement that the operands lead to, or else replicated, if they have a mesh."""
        if (mesh := next((t.sharding.mesh for t in given if t.sharding), None)) is None:
            return type
        columns = []
        for n, parts in enumerate(mesh.shape):
            axes = [
                t.sharding.placement[n] if t.sharding and t.sharding.mesh == mesh else None for t in given
            ]
            found = splits_of(self, given, options, parts) if parts > 1 and set(axes) != {None} else []
            whole = [None] * len(types.leaves(type))
            columns.append(next((s.results for s in matching(found, axes) if not s.misfit), whole))
        placements = iter(zip(*columns))
        return types.map_tensors(type, lambda leaf: leaf.placed(Sharding(mesh, next(placements))))

    def build(self, operands: Sequence[SSAValue], **given: Any) -> OperatorOp:
        """A new op, with the type that its operands and options imply."""
        options = self.checked(given)
        type = self.apply([operand.type for operand in operands], options).type
        type = self._placed(type, [operand.type for operand in operands], options)
        defaults = self.checked({k: v for k, v in given.items() if self.options[k].default is inspect._empty})
        stored = {
            key: _encode(value)
            for key, value in options.items()
            if self.options[key].default is inspect._empty or _differs(value, defaults[key])
        }
        return self.op.create(
            operands=operands, result_types=[type], properties={"options": DictionaryAttr(stored)}
        )


class OperatorOp(RelaxOp):
    """`%y = relax.nn.softmax(%x) {axis = 0} : type`. The type may be left out."""

    OPERATOR: ClassVar[Operator]
    inputs = var_operand_def()
    result = result_def()
    stored = prop_def(DictionaryAttr, prop_name="options")
    traits = traits_def(Pure())

    @property
    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {key: _decode(value) for key, value in self.stored.data.items()}

    @property
    def options(self) -> dict[str, Any]:
        return self.OPERATOR.checked(self.given)

    def applied(self, values: Sequence[Any] = ()) -> Applied:
        return self.OPERATOR.apply(self.operand_types, self.options, values)

    def used_sizes(self) -> list[Expr]:
        values = [
            item for value in self.given.values() for item in (value if isinstance(value, list) else [value])
        ]
        return [*super().used_sizes(), *(value for value in values if isinstance(value, Expr))]

    def check(self) -> None:
        types.prove(self.applied().type, self.result.type, "the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, operands = parser.pos, parse_operands(parser)
        given = {key: _decode(value) for key, value in parser.parse_optional_attr_dict().items()}
        try:
            op = cls.OPERATOR.build(operands, **given)
        except XtirError as error:
            parser.raise_error(f"{cls.name}: {error.message}", start)
        op.drop_all_references()
        type = parse_result(parser, op.result.type)
        return cls.create(operands=operands, result_types=[type], properties=op.properties)

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)
        printer.print_op_attributes(self.stored.data)
        print_result(printer, self.result.type)


OPERATORS: dict[str, Operator] = {}


def operator(name: str = "", *, is_view: bool = False) -> Callable[[Any], Any]:
    """Declare the decorated function as an operator. A name that is empty or ends in a dot gets its name.

    A view has the elements of its operand, in the same order.
    """

    def declare(definition: Any) -> Any:
        full = name + definition.__name__.rstrip("_") if not name or name.endswith(".") else name
        OPERATORS[full] = Operator(full, definition, is_view)
        return definition

    return declare
