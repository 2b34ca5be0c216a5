"""The ops of `tirx` for code that xtir cannot see into: calls, their pointers, and what they may touch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import ArrayAttr, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    opt_result_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import gpux
from xtir.dialects.core.buffers import checked_type, is_buffer
from xtir.dialects.core.directives import Box
from xtir.dialects.core.indexed import IndexedOp, Syntax, parse_value
from xtir.dialects.core.traits import CallArgument, NativeOp, OpaqueOp
from xtir.dialects.index import Expr
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.memory import PlaceOp, StoreOp


@irdl_op_definition
class AddressOp(PlaceOp):
    """The address of an element, for a `tirx.call`.

    %p = tirx.address %A[%i, 0]
    """

    name = "tirx.address"
    result = result_def(i64)
    traits = traits_def(Pure())
    RESULTS: ClassVar = (i64,)


@irdl_op_definition
class OffsetOp(PlaceOp):
    """How many elements lie before this one in the memory behind a buffer or a view, in its final layout.

    %n = tirx.offset %tile[1, 0]
    """

    name = "tirx.offset"
    result = result_def(dtypes.INDEX)
    traits = traits_def(Pure())
    RESULTS: ClassVar = (dtypes.INDEX,)


@irdl_op_definition
class OpaqueAccessOp(IndexedOp, NativeOp):
    """States that the `tirx.call` after it touches a box of a buffer. It does nothing itself.

        tirx.opaque_access "read" %A[%i, 0] sizes [1, 16]

    A call may "read" or "write" any of the elements; "fill" says that it writes them all. The analyses treat
    this as they treat loads and stores.
    """

    name = "tirx.opaque_access"
    mode = prop_def(StringAttr)
    assembly_format = "$mode custom<Box>($inputs, type($inputs), $exprs) attr-dict"
    custom_directives = (Box,)
    FIXED: ClassVar[int] = 1
    MODES: ClassVar = ("read", "write", "fill")

    @classmethod
    def get(cls, mode: str, buffer: SSAValue, origin: Sequence[Expr], sizes: Sequence[Expr]) -> Self:
        return cls.make([*origin, *sizes], [buffer], properties={"mode": StringAttr(mode)})

    @property
    def buffer(self) -> SSAValue:
        return self.operands[0]

    @property
    def origin(self) -> tuple[Expr, ...]:
        return self.exprs[: len(self.exprs) // 2]

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return self.exprs[len(self.exprs) // 2 :]

    def verify_op(self) -> None:
        self.expect_exprs(2 * checked_type(self.buffer).get_num_dims())
        if self.mode.data not in self.MODES:
            raise VerifyException(f"the mode is one of {', '.join(self.MODES)}")


def is_write(op: object) -> bool:
    return isinstance(op, StoreOp) or (isinstance(op, OpaqueAccessOp) and op.mode.data != "read")


def _is_c_type(type: Attribute) -> bool:
    dtype = dtypes.of(type)
    if dtypes.lanes(type):
        return dtype is not dtypes.BOOL and dtypes.lanes(type) * dtype.bytes in (8, 16, 32, 64)
    return not (dtype.is_float and dtype.bits < 32)


@irdl_op_definition
class CallOp(OpaqueOp):
    """Calls a C function. A buffer is passed as the address of the memory behind it.

        %y = tirx.call "cbrtf"(%x) : f32

    The function has no effect but those that the `tirx.opaque_access` ops before it state, so schedules may
    move and repeat it. A name that starts with "llvm." is that of an intrinsic of LLVM's. `tirx.call
    intrinsic` keeps an intrinsic of TVM's that xtir does not compile, and may take strings.
    """

    name = "tirx.call"
    values = var_operand_def()
    result = opt_result_def()
    callee = prop_def(StringAttr)
    literals = prop_def(ArrayAttr)
    """For each argument, its string, or a unit if it is the next operand."""
    intrinsic = opt_prop_def(UnitAttr)

    @classmethod
    def get(
        cls, callee: str, arguments: Sequence[SSAValue | str], result: Attribute | None, intrinsic: bool
    ) -> Self:
        operands: list[SSAValue] = []
        literals: list[Attribute] = []
        for argument in arguments:
            if isinstance(argument, str):
                literals.append(StringAttr(argument))
            else:
                literals.append(UnitAttr())
                operands.append(argument)
        properties: dict[str, Attribute] = {"callee": StringAttr(callee), "literals": ArrayAttr(literals)}
        if intrinsic:
            properties["intrinsic"] = UnitAttr()
        result_types = [] if result is None else [result]
        return cls.create(operands=operands, result_types=result_types, properties=properties)

    @classmethod
    def create(cls, **fields: Any) -> Any:
        """Version 1 of the text has the ops of `gpux` as calls. Every parser comes here, in either syntax."""
        call = super().create(**fields)
        callee = call.properties.get("callee")
        if call.intrinsic is None or not isinstance(callee, StringAttr) or callee.data not in gpux.CALLS:
            return call
        call.verify_()
        op = gpux.from_call(*call.as_call(), next(iter(call.result_types), None))
        op.location = call.location
        call.erase()
        return op

    @property
    def calls_llvm(self) -> bool:
        return self.callee.data.startswith("llvm.")

    def as_call(self) -> tuple[str, list[CallArgument]]:
        operands = iter(self.operands)
        arguments: list[CallArgument] = []
        for literal in self.literals:
            if isinstance(literal, StringAttr):
                arguments.append(literal.data)
            else:
                arguments.append(next(operands))
        return self.callee.data, arguments

    def verify_(self) -> None:
        if not re.fullmatch(r"(?!xtir_)[A-Za-z_]\w*|llvm(\.\w+)+", self.callee.data, re.ASCII):
            raise VerifyException('the callee must be a C identifier that does not start with "xtir_"')
        strings = [literal for literal in self.literals if isinstance(literal, StringAttr)]
        if len(strings) + len(self.operands) != len(self.literals):
            raise VerifyException("the literals must have one unit for each operand")
        types = [value.type for value in (*self.operands, *self.results) if not is_buffer(value)]
        if any(map(is_buffer, self.results)) or not all(map(dtypes.supported, types)):
            raise VerifyException("a call takes numbers and buffers, and gives a number")
        if self.intrinsic is None and (strings or not (self.calls_llvm or all(map(_is_c_type, types)))):
            raise VerifyException(
                "a C function takes no strings or 16-bit floats, and vectors of 8, 16, 32 or 64 bytes"
            )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def argument() -> SSAValue | str:
            text = parser.parse_optional_str_literal()
            if text is None:
                return parse_value(parser)
            return text

        intrinsic = parser.parse_optional_keyword("intrinsic") is not None
        callee = parser.parse_str_literal()
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, argument)
        result = None
        if parser.parse_optional_punctuation(":"):
            result = parser.parse_type()
        return cls.get(callee, arguments, result, intrinsic)

    def print(self, printer: Printer) -> None:
        out = Syntax(printer)

        def print_argument(argument: CallArgument) -> None:
            if isinstance(argument, SSAValue):
                out.write(argument)
            else:
                out.write(StringAttr(str(argument)))

        if self.intrinsic is not None:
            out.write(" intrinsic")
        out.write(" ", self.callee)
        with printer.in_parens():
            printer.print_list(self.as_call()[1], print_argument)
        if self.result is not None:
            out.write(" : ", self.result.type)
