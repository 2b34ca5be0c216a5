"""Turns the definition of an operator into an op with a verifier, a syntax and type inference."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest
from typing import ClassVar, Self, TypeVar

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, result_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.nodes import new_op
from xtir.dialects.index import Expr
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import sizes, stages, stored_types, types
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.relax.options import OperatorOptions, OptionTable, decoded, exact, sizes_in
from xtir.dialects.relax.splits import matching, splits_of
from xtir.dialects.relax.stages import Applied, Tensor
from xtir.dialects.relax.syntax import RelaxOp, parse_operands, parse_result, print_operands, print_result
from xtir.dialects.relax.types import TensorType, TupleType
from xtir.dialects.support.errors import XtirError

_OPERAND_ANNOTATIONS = ("Tensor", "Tensor | None", "Tensors")
_MOST_REMEMBERED = 2048
Definition = Callable[..., Tensor | Sequence[Tensor]]
DefinitionT = TypeVar("DefinitionT", bound=Definition)
ItemT = TypeVar("ItemT")


@dataclass(frozen=True)
class _Use:
    """What a definition is run on. A model has few distinct ones, so their results are kept."""

    key: Hashable
    operand_types: Sequence[Attribute] = field(compare=False)
    options: Mapping[str, object] = field(compare=False)
    values: Sequence[float | None] = field(compare=False)
    stretching: bool


def _device_of(names: Sequence[str], tensors: Sequence[TensorType]) -> str:
    """The one device that the operands are on, or "" if none of them names one."""
    devices = {type.device: name for name, type in zip(names, tensors) if type.device}
    if len(devices) > 1:
        places = " and ".join(f"{name} is on {device}" for device, name in devices.items())
        raise XtirError(f"{places}; move one with R.to_vdevice")
    return next(iter(devices), "")


def _type_of(returned: Tensor | Sequence[Tensor], device: str) -> Attribute:
    """The type of what a definition returns."""
    if isinstance(returned, Tensor):
        return TensorType.of(returned.shape, returned.dtype, device)
    fields = [_type_of(result, device) for result in returned]
    return TupleType(tuple(fields))


class Operator:
    """An operator, from a function on `Tensor`s. Parameters that are not tensors are its options."""

    def __init__(self, name: str, definition: Definition, is_view: bool) -> None:
        self.name = name
        self.definition = definition
        self.is_view = is_view
        self.signature = inspect.signature(definition)
        self.operands: list[inspect.Parameter] = []
        self.options: dict[str, inspect.Parameter] = {}
        for parameter in self.signature.parameters.values():
            if parameter.annotation in _OPERAND_ANNOTATIONS:
                self.operands.append(parameter)
            else:
                self.options[parameter.name] = parameter
        self.table = OptionTable(self.options)
        self.op = self._define_op()

    def _define_op(self) -> type[OperatorOp]:
        members = {
            "name": f"relax.{self.name}",
            "OPERATOR": self,
            "__doc__": self.definition.__doc__,
            "__module__": self.definition.__module__,
            "__annotations__": {"OPERATOR": "ClassVar"},
        }
        return irdl_op_definition(type(self.name, (OperatorOp,), members))

    @property
    def takes_list(self) -> bool:
        """Whether its operands are one list of any length, as those of `concat` are."""
        return bool(self.operands) and self.operands[0].annotation == "Tensors"

    @property
    def is_elementwise(self) -> bool:
        """Whether each element of its result comes from those at the same place, after broadcasting."""
        return self.definition.__module__.endswith(".operators.elementwise") and "axis" not in self.options

    def grouped(self, items: Sequence[ItemT]) -> dict[str, ItemT | list[ItemT]]:
        """The operands by the name of their parameter."""
        if self.takes_list:
            stages.require(items, f"{self.operands[0].name} is empty")
            return {self.operands[0].name: list(items)}
        names = [parameter.name for parameter in self.operands]
        required = [parameter for parameter in self.operands if parameter.annotation == "Tensor"]
        if not len(required) <= len(items) <= len(names):
            listed = ", ".join(names) or "none"
            raise XtirError(f"{len(items)} operands are given for {listed}")
        return dict(zip(names, items))

    def _operand_names(self, count: int) -> list[str]:
        """What messages call each of `count` operands. A wrong count is an error."""
        names = list(self.grouped(range(count)))
        if self.takes_list:
            return [f"{names[0]}[{number}]" for number in range(count)]
        return names

    def apply(
        self,
        operand_types: Sequence[Attribute],
        options: Mapping[str, object],
        values: Sequence[float | None] = (),
        stretching: bool = False,
    ) -> Applied:
        """Run the definition. `values` has the number of each operand that is a constant of one element.

        With `stretching` a symbolic size may be a 1 that broadcasts. The caller then has to do that.
        """
        if all(value is None for value in values):
            values = ()
        key = tuple(operand_types), exact(tuple(options.items())), exact(tuple(values))
        return _applied(self, _Use(key, operand_types, options, values, stretching))

    def run(self, use: _Use) -> Applied:
        """What `apply` does for a use whose result is not kept yet."""
        names = self._operand_names(len(use.operand_types))
        tensors: list[TensorType] = []
        operands: list[Tensor] = []
        for name, type, value in zip_longest(names, use.operand_types, use.values):
            if not isinstance(type, TensorType):
                raise XtirError(f"{name} must be a tensor, but is {types.describe(type)}")
            tensors.append(type)
            operands.append(
                Tensor(type.shape, type.dtype, name, value=None if type.dtype.is_stored else value)
            )
        device = _device_of(names, tensors)
        try:
            with stages.collecting(use.stretching) as equalities:
                returned = self.definition(**self.grouped(operands), **use.options)
            result_type = _type_of(returned, device)
        except VerifyException as error:
            raise XtirError(str(error)) from None
        results = [returned] if isinstance(returned, Tensor) else list(returned)
        if any(tensor.dtype.is_stored for tensor in (*operands, *results)):
            stored_types.check_no_arithmetic(results)
        return Applied(operands, results, result_type, equalities)

    def _result_splits(
        self, given: Sequence[TensorType], options: OperatorOptions, mesh: Mesh, mesh_axis: int
    ) -> Sequence[int | None] | None:
        """The axis of each result that is split over `mesh_axis`; None if the operands lead to no split."""
        parts = mesh.shape[mesh_axis]
        operand_axes = [operand.split_axis(mesh, mesh_axis) for operand in given]
        if parts <= 1 or all(axis is None for axis in operand_axes):
            return None
        splits = splits_of(self.apply, given, options, parts)
        for split in matching(splits, operand_axes):
            if not split.misfit:
                return split.results
        return None

    def _placed(self, type: Attribute, given: Sequence[TensorType], options: OperatorOptions) -> Attribute:
        """The type with the placement that the operands lead to, or else replicated, if they have a mesh."""
        meshes = [operand.sharding.mesh for operand in given if operand.sharding]
        if not meshes:
            return type
        mesh = meshes[0]
        replicated = [None] * len(types.leaves(type))
        by_mesh_axis: list[Sequence[int | None]] = []
        for mesh_axis in range(len(mesh.shape)):
            splits = self._result_splits(given, options, mesh, mesh_axis)
            by_mesh_axis.append(splits or replicated)
        by_result = zip(*by_mesh_axis)

        def place_next(result: TensorType) -> TensorType:
            return result.placed(Sharding(mesh, next(by_result)))

        return types.map_tensors(type, place_next)

    def infer(self, operands: Sequence[SSAValue], options: OperatorOptions) -> Attribute:
        """The type of the result."""
        given = [operand.type for operand in operands]
        tensors = [operand_type for operand_type in given if isinstance(operand_type, TensorType)]
        type = self.apply(given, options, stretching=not any(tensor.sharding for tensor in tensors)).type
        return self._placed(type, tensors, options)

    def create(self, operands: Sequence[SSAValue], options: OperatorOptions, type: Attribute) -> OperatorOp:
        """A new op, from options that are checked and a type that is known."""
        properties = {"options": self.table.stored(options)}
        return new_op(self.op, operands, [type], properties)

    def build(self, operands: Sequence[SSAValue], **given: object) -> OperatorOp:
        """A new op, with the type that its operands and options imply."""
        options = self.table.checked(given)
        return self.create(operands, options, self.infer(operands, options))


@lru_cache(maxsize=_MOST_REMEMBERED)
def _applied(operator: Operator, use: _Use) -> Applied:
    return operator.run(use)


class OperatorOp(RelaxOp):
    """`%y = relax.nn.softmax(%x) {axis = 0} : type`. The type may be left out."""

    OPERATOR: ClassVar[Operator]
    inputs = var_operand_def()
    result = result_def()
    stored = prop_def(DictionaryAttr, prop_name="options")
    traits = traits_def(Pure())

    @property
    def given(self) -> OperatorOptions:
        """The options that differ from their defaults."""
        return decoded(self.stored.data)

    @property
    def options(self) -> OperatorOptions:
        """Every option, in a dict that the caller may change."""
        return self.OPERATOR.table.loaded(self.stored)

    def applied(self, values: Sequence[float | None] = ()) -> Applied:
        """The definition, run on this op's operand types and options.

        Nothing is stretched on a mesh, nor where the op's type says that the operands have one size.
        """
        found = self.OPERATOR.apply(self.operand_types, self.options, values, stretching=True)
        if found.equalities:
            type = self.result.type
            if types.shardings(type) or not all(map(sizes.equal, types.dims(found.type), types.dims(type))):
                return self.OPERATOR.apply(self.operand_types, self.options, values)
        return found

    def stretched_types(self) -> list[Attribute]:
        """Those of the operands, once the symbolic sizes that are 1 have been broadcast."""
        found = list(self.operand_types)
        for number, shape in self.applied().stretched_shapes().items():
            found[number] = types.with_dims(found[number], shape)
        return found

    def used_sizes(self) -> list[Expr]:
        return [*super().used_sizes(), *sizes_in(self.stored)]

    def check(self) -> None:
        types.prove(self.applied().type, self.result.type, "the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        operands = parse_operands(parser)
        given = decoded(parser.parse_optional_attr_dict())
        try:
            options = cls.OPERATOR.table.checked(given)
            inferred = cls.OPERATOR.infer(operands, options)
        except XtirError as error:
            parser.raise_error(f"{cls.name}: {error.message}", start)
        op = cls.OPERATOR.create(operands, options, parse_result(parser, inferred))
        assert isinstance(op, cls)
        return op

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)
        printer.print_op_attributes(self.stored.data)
        print_result(printer, self.result.type)


OPERATORS: dict[str, Operator] = {}


def operator(name: str = "", *, is_view: bool = False) -> Callable[[DefinitionT], DefinitionT]:
    """Declare the decorated function as an operator. A name that is empty or ends in a dot gets its name.

    A view has the elements of its operand, in the same order.
    """

    def declare(definition: DefinitionT) -> DefinitionT:
        full_name = name
        if not name or name.endswith("."):
            full_name += definition.__name__.rstrip("_")
        OPERATORS[full_name] = Operator(full_name, definition, is_view)
        return definition

    return declare


def emit_operator(emitter: Emitter, name: str, *operands: SSAValue, **options: object) -> SSAValue:
    return emitter.value(OPERATORS[name].build(operands, **options))
