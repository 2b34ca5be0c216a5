"""What a script needs of upstream's `transform` dialect beyond xDSL's part of it: an op, and some syntax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Self

from xdsl.dialects import transform
from xdsl.dialects.builtin import FunctionType, IntegerAttr, SymbolRefAttr, UnitAttr, i32
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    region_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.indexed import parse_value

PROPAGATE = IntegerAttr(1, i32)
SUPPRESS = IntegerAttr(2, i32)
"""What `transform.include` does with a refusal, as upstream numbers it."""


def _handles(parser: Parser) -> list[SSAValue]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_value(parser))


def _types(parser: Parser) -> Sequence[Attribute]:
    in_parentheses = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    if in_parentheses is not None:
        return in_parentheses
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


@irdl_op_definition
class ForeachOp(IRDLOperation):
    """Runs its body for each op behind a handle. Several handles must stand for equally many.

    transform.foreach %blocks : !transform.any_op { ^bb0(%block: !transform.any_op): ... }
    """

    name = "transform.foreach"
    targets = var_operand_def(transform.TransformHandleType)
    outputs = var_result_def(transform.TransformHandleType)
    body = region_def("single_block")

    def verify_(self) -> None:
        block = self.body.block
        if not self.targets or len(block.args) != len(self.targets):
            raise VerifyException("the body takes one argument for each handle")
        if not isinstance(block.last_op, transform.YieldOp) or len(block.last_op.operands) != len(
            self.results
        ):
            raise VerifyException("the body yields one handle for each result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        targets = _handles(parser)
        parser.parse_punctuation(":")
        _types(parser)
        results = _types(parser) if parser.parse_optional_punctuation("->") else []
        body = parser.parse_region()
        if len(body.blocks) != 1:
            parser.raise_error("expected one block, with an argument for each handle")
        if not isinstance(body.block.last_op, transform.YieldOp):
            body.block.add_op(transform.YieldOp())
        return cls.create(operands=targets, result_types=results, regions=[body])


def _result_types(parser: Parser) -> list[Attribute]:
    parser.parse_punctuation(":")
    type = parser.parse_type()
    if not isinstance(type, FunctionType):
        parser.raise_error("expected the types of the operands and the results, as (...) -> (...)")
    return list(type.outputs)


def _include(parser: Parser) -> Operation:
    """`transform.include @name failures(propagate) (%a) : (!transform.any_op) -> ()`"""
    target = SymbolRefAttr(parser.parse_symbol_name())
    parser.parse_keyword("failures")
    with parser.in_parens():
        suppresses = parser.parse_optional_keyword("suppress")
        if not suppresses:
            parser.parse_keyword("propagate")
    operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_value(parser))
    properties = {"target": target, "failure_propagation_mode": SUPPRESS if suppresses else PROPAGATE}
    return transform.IncludeOp.create(
        operands=operands, result_types=_result_types(parser), properties=properties
    )


def _split_handle(parser: Parser) -> Operation:
    """`transform.split_handle %all : (!transform.any_op) -> (!transform.any_op, !transform.any_op)`"""
    handle = parse_value(parser)
    properties: dict[str, Attribute] = {
        "pass_through_empty_handle": IntegerAttr.from_bool(True),
        "fail_on_payload_too_small": IntegerAttr.from_bool(True),
        **parser.parse_optional_attr_dict(),
    }
    return transform.SplitHandleOp.create(
        operands=[handle], result_types=_result_types(parser), properties=properties
    )


def _merge_handles(parser: Parser) -> Operation:
    """`transform.merge_handles deduplicate %a, %b : !transform.any_op`"""
    properties = {"deduplicate": UnitAttr()} if parser.parse_optional_keyword("deduplicate") else {}
    handles = _handles(parser)
    parser.parse_punctuation(":")
    return transform.MergeHandlesOp.create(
        operands=handles, result_types=[parser.parse_type()], properties=properties
    )


def _cast(parser: Parser) -> Operation:
    """`transform.cast %a : !transform.any_op to !sched.block`"""
    handle = parse_value(parser)
    parser.parse_punctuation(":")
    parser.parse_type()
    parser.parse_keyword("to")
    return transform.CastOp.create(operands=[handle], result_types=[parser.parse_type()])


SYNTAX: dict[str, Callable[[Parser], Operation]] = {
    "transform.foreach": ForeachOp.parse,
    "transform.include": _include,
    "transform.split_handle": _split_handle,
    "transform.merge_handles": _merge_handles,
    "transform.cast": _cast,
}
OPS: dict[str, type[Operation]] = {ForeachOp.name: ForeachOp}
