"""`plan.launch`. It stands apart from the rest of its dialect, since a PrimFunc may hold it too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import SymbolTable
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import parse_value
from xtir.dialects.core.traits import CallArgument, CallsSymbol, OpaqueOp

PLAN = "plan.interface"
"""On a function: it is not primitive, but the host plan of a Relax function."""


def _kind(value: SSAValue) -> object:
    if not buffers.is_buffer(value):
        return value.type
    return buffers.dtype_of(value), buffers.checked_type(value).get_num_dims()


def _is_in_plan(op: Operation) -> bool:
    parent = op.parent_op()
    return parent is not None and (PLAN in parent.attributes or _is_in_plan(parent))


@irdl_op_definition
class LaunchOp(OpaqueOp, CallsSymbol):
    """Runs a kernel or another plan, with an operand for each of its arguments, symbolic sizes included.

        plan.launch @add(%n, %a, %b, %c)
        plan.launch @add(%n, %a, %b, %c) on "llvm"

    With `on`, its tensors have a virtual device of that kind. In a PrimFunc it launches a kernel of a GPU,
    and the `tirx.opaque_access` ops before it state what that touches.
    """

    name = "plan.launch"
    arguments = var_operand_def()
    device = opt_prop_def(StringAttr)
    TAKES: ClassVar[str] = "a kernel's name and its arguments"
    TYPED_ARGUMENT: ClassVar[int | None] = None

    @classmethod
    def get(cls, callee: str, arguments: Sequence[SSAValue], device: str = "") -> Self:
        op = cls.create(operands=arguments, properties={"callee": SymbolRefAttr(callee)})
        if device:
            op.device = StringAttr(device)
        return op

    @property
    def on_cpu(self) -> bool:
        return self.device == StringAttr("llvm")

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "call_kernel", [self.callee.data, *self.arguments]

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        values = [argument for argument in arguments[1:] if isinstance(argument, SSAValue)]
        if len(values) != len(arguments) - 1 or not isinstance(arguments[0], str):
            return None
        return cls.get(arguments[0], values)

    def verify_(self) -> None:
        """A PrimFunc is also lowered apart from its kernels, so a missing one is left to the compiler."""
        if not isinstance(self.get_toplevel_object(), ModuleOp):
            return
        callee = SymbolTable.lookup_symbol(self, self.symbol)
        if callee is None and not _is_in_plan(self):
            return
        if not isinstance(callee, FuncOp):
            raise VerifyException(f"the module has no kernel or plan {self.callee.data}")
        if list(map(_kind, callee.args)) != list(map(_kind, self.operands)):
            raise VerifyException(f"the operands do not fit the arguments of {self.callee.data}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_symbol_name().data
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_value(parser))
        device = parser.parse_str_literal() if parser.parse_optional_keyword("on") else ""
        return cls.get(callee, operands, device)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.callee.data)
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
        if self.device is not None:
            printer.print_string(f" on {self.device}")
