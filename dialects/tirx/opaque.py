"""The ops of `tirx` for code that xtir cannot see into: calls, their pointers, and what they may touch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import ClassVar, Self, TypeGuard

from xdsl.dialects.builtin import ArrayAttr, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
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

from xtir.dialects import dtypes
from xtir.dialects.buffers import checked_type, is_buffer
from xtir.dialects.index import Expr
from xtir.dialects.indexed import IndexedOp, Syntax, parse_value, reader
from xtir.dialects.tirx import intrinsics
from xtir.dialects.tirx.memory import PlaceOp, StoreOp, parse_buffer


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
class OpaqueAccessOp(IndexedOp):
    """States that the `tirx.call` after it touches a box of a buffer. It does nothing itself.

        tirx.opaque_access "read" %A[%i, 0] sizes [1, 16]

    A call may "read" or "write" any of the elements; "fill" says that it writes them all. The analyses treat
    this as they treat loads and stores.
    """

    name = "tirx.opaque_access"
    mode = prop_def(StringAttr)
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

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        mode, buffer, origin = parser.parse_str_literal(), parse_buffer(parser), reader(parser).exprs()
        parser.parse_keyword("sizes")
        return cls.get(mode, buffer, origin, reader(parser).exprs())

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.mode, " ", self.buffer, self.origin, " sizes ", self.sizes)


def is_write(op: object) -> bool:
    return isinstance(op, StoreOp) or (isinstance(op, OpaqueAccessOp) and op.mode.data != "read")


@irdl_op_definition
class CallOp(IRDLOperation):
    """Calls a C function. A buffer is passed as the address of the memory behind it.

        %y = tirx.call "cbrtf"(%x) : f32
        tirx.call intrinsic "tvm_storage_sync"("shared")

    The function has no effect but those that the `tirx.opaque_access` ops before it state, so schedules may
    move and repeat it. An `intrinsic` belongs to a GPU, and may take strings; see
    [the list](../gpu.md#intrinsics).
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
        literals = ArrayAttr([StringAttr(a) if isinstance(a, str) else UnitAttr() for a in arguments])
        return cls.create(
            operands=[argument for argument in arguments if not isinstance(argument, str)],
            result_types=[] if result is None else [result],
            properties={"callee": StringAttr(callee), "literals": literals}
            | ({"intrinsic": UnitAttr()} if intrinsic else {}),
        )

    @property
    def arguments(self) -> list[SSAValue | str]:
        values = iter(self.operands)
        return [item.data if isinstance(item, StringAttr) else next(values) for item in self.literals]

    def verify_(self) -> None:
        if not re.fullmatch(r"(?!xtir_)[A-Za-z_]\w*", self.callee.data, re.ASCII):
            raise VerifyException('the callee must be a C identifier that does not start with "xtir_"')
        if sum(not isinstance(item, StringAttr) for item in self.literals) != len(self.operands):
            raise VerifyException("the literals must have one unit for each operand")
        types = [value.type for value in (*self.operands, *self.results) if not is_buffer(value)]
        if any(map(is_buffer, self.results)) or not all(map(dtypes.supported, types)):
            raise VerifyException("a call takes numbers and buffers, and gives a number")
        exotic = any(dtypes.lanes(t) or dtypes.of(t).is_float and dtypes.of(t).bits < 32 for t in types)
        if self.intrinsic is None and (exotic or len(self.operands) < len(self.literals)):
            raise VerifyException("a C function takes no strings, vectors or 16-bit floats")
        if self.intrinsic is not None:
            intrinsics.verify_call(self.callee.data, self.arguments, self.result_types)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def argument() -> SSAValue | str:
            text = parser.parse_optional_str_literal()
            return parse_value(parser) if text is None else text

        intrinsic, callee = bool(parser.parse_optional_keyword("intrinsic")), parser.parse_str_literal()
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, argument)
        result = parser.parse_type() if parser.parse_optional_punctuation(":") else None
        return cls.get(callee, arguments, result, intrinsic)

    def print(self, printer: Printer) -> None:
        out = Syntax(printer)
        out.write(" " if self.intrinsic is None else " intrinsic ", self.callee, "(")
        for number, item in enumerate(self.arguments):
            out.write(", " * bool(number), StringAttr(item) if isinstance(item, str) else item)
        out.write(")", *([" : ", self.results[0].type] if self.results else []))


def is_intrinsic(op: object, *names: str) -> TypeGuard[CallOp]:
    return isinstance(op, CallOp) and op.intrinsic is not None and op.callee.data in names
