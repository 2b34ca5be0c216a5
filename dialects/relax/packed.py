"""Calls of the Python functions that are registered by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from xdsl.dialects.builtin import ArrayAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, result_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from xtir.dialects.core.nodes import new_op
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.kernels import function
from xtir.dialects.relax import types
from xtir.dialects.relax.calls import CallTIROp
from xtir.dialects.relax.syntax import RelaxOp, parse_operands, parse_result, print_operands, print_result
from xtir.dialects.relax.types import TensorType, TupleType
from xtir.dialects.support.errors import XtirError

Literal = float | str
Argument = SSAValue | Literal


@irdl_op_definition
class CallPackedOp(RelaxOp):
    """Calls a registered Python function, which returns the result, or with `dps` fills its last arguments.

        %y = relax.call_packed "scale"(%x) with [unit, 2.5] dps : !relax.tensor<[n], f32>

    The list after `with` has all the arguments: numbers, strings, and `unit` for each operand in turn.
    A call that is not `impure` may be removed, or merged with an equal one.
    """

    name = "relax.call_packed"
    inputs = var_operand_def()
    function = prop_def(StringAttr)
    literals = opt_prop_def(ArrayAttr)
    dps = opt_prop_def(UnitAttr)
    impure = opt_prop_def(UnitAttr)
    result = result_def()

    @classmethod
    def get(
        cls, name: str, arguments: Sequence[Argument], type: Attribute, *, dps: bool, impure: bool = False
    ) -> Self:
        operands = [argument for argument in arguments if isinstance(argument, SSAValue)]
        properties: dict[str, Attribute] = {"function": StringAttr(name)}
        if len(operands) < len(arguments):
            literals = [None if isinstance(argument, SSAValue) else argument for argument in arguments]
            properties["literals"] = to_attribute(literals)
        properties |= {key: UnitAttr() for key, is_set in (("dps", dps), ("impure", impure)) if is_set}
        return new_op(cls, operands, [type], properties)

    @property
    def is_impure(self) -> bool:
        return self.impure is not None

    @property
    def _listed(self) -> list[Literal | None]:
        return [None] * len(self.operands) if self.literals is None else from_attribute(self.literals)

    @property
    def arguments(self) -> list[Argument]:
        operands: Iterator[SSAValue] = iter(self.operands)
        return [next(operands) if literal is None else literal for literal in self._listed]

    def as_kernel_call(self, functions: Mapping[str, Operation]) -> CallTIROp | None:
        """As in TVM, a public PrimFunc of the module is found before a registered function."""
        name = self.function.data
        callee = functions.get(name)
        if self.dps is None or self.literals is not None or callee is None:
            return None
        if not function.is_primitive(callee) or function.is_private(callee):
            return None
        return CallTIROp.get(name, self.operands, self.result.type)

    def check(self) -> None:
        type = self.result.type
        fields = type.data if isinstance(type, TupleType) else [type]
        if not all(isinstance(field, TensorType) for field in fields):
            raise XtirError(f"the result must be a tensor or a tuple of tensors, not {types.describe(type)}")
        if not all(isinstance(literal, int | float | str | None) for literal in self._listed):
            raise XtirError("the arguments that are not operands must be numbers or strings")
        if self.dps is not None and self.is_impure:
            raise XtirError("a call with `dps` is pure")
        if self._listed.count(None) != len(self.operands):
            raise XtirError("the list of arguments must have one `unit` for each operand")
        if any(map(types.shardings, (type, *self.operand_types))):
            raise XtirError("a packed call cannot take or give a tensor on a mesh")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {"function": StringAttr(parser.parse_str_literal())}
        operands = parse_operands(parser)
        if parser.parse_optional_keyword("with"):
            properties["literals"] = parser.parse_attribute()
        for key in ("dps", "impure"):
            if parser.parse_optional_keyword(key):
                properties[key] = UnitAttr()
        return new_op(cls, operands, [parse_result(parser)], properties)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.function}")
        print_operands(printer, self.operands)
        if self.literals is not None:
            printer.print_string(f" with {self.literals}")
        for key in ("dps", "impure"):
            if key in self.properties:
                printer.print_string(f" {key}")
        print_result(printer, self.result.type)
