"""Reads upstream MLIR's syntax for the ops of `memref` and `scf` that xDSL has in generic form only."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import IndexType, MemRefType, StringAttr, TensorType, UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.parser import Parser

from xtir.dialects.core.indexed import parse_body, parse_value


def _typed(parser: Parser, value: SSAValue) -> None:
    start = parser.pos
    if parser.parse_type() != value.type:
        parser.raise_error(f"expected {value.type}", start)


def _copy(parser: Parser) -> Operation:
    """`memref.copy %a, %b : memref<4xf32> to memref<4xf32>`"""
    source = parse_value(parser)
    parser.parse_punctuation(",")
    op = memref.CopyOp(source, parse_value(parser))
    op.attributes = parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    _typed(parser, op.source)
    parser.parse_keyword("to")
    _typed(parser, op.destination)
    return op


def _cast(parser: Parser) -> Operation:
    """`memref.cast %a : memref<4xf32> to memref<?xf32>`"""
    source = parse_value(parser)
    attributes = parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    _typed(parser, source)
    parser.parse_keyword("to")
    return memref.CastOp.create(operands=[source], result_types=[parser.parse_type()], attributes=attributes)


def _global(parser: Parser) -> Operation:
    """`memref.global "private" constant @w : memref<2xf32> = dense<[1.0, 2.0]> {alignment = 64 : i64}`"""
    properties: dict[str, Attribute] = {"initial_value": UnitAttr()}
    properties["sym_visibility"] = StringAttr(parser.parse_optional_str_literal() or "public")
    if parser.parse_optional_keyword("constant"):
        properties["constant"] = UnitAttr()
    properties["sym_name"] = parser.parse_symbol_name()
    parser.parse_punctuation(":")
    type = properties["type"] = parser.parse_type()
    if not isinstance(type, MemRefType):
        parser.raise_error("expected a memref")
    if parser.parse_optional_punctuation("=") and not parser.parse_optional_keyword("uninitialized"):
        parser.parse_keyword("dense")
        data_type = TensorType(type.element_type, type.get_shape())
        properties["initial_value"] = parser.parse_dense_int_or_fp_elements_attr(data_type)
    attributes = parser.parse_optional_attr_dict()
    if "alignment" in attributes:
        properties["alignment"] = attributes.pop("alignment")
    return memref.GlobalOp.create(properties=properties, attributes=attributes)


def _parallel(parser: Parser) -> Operation:
    """`scf.parallel (%i, %j) = (%a, %b) to (%c, %d) step (%e, %f) { ... }`"""

    def values() -> list[SSAValue]:
        return parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_value(parser))

    counters = parser.parse_comma_separated_list(
        parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False).resolve(IndexType())
    )
    parser.parse_punctuation("=")
    starts = values()
    parser.parse_keyword("to")
    stops = values()
    parser.parse_keyword("step")
    steps = values()
    firsts = values() if parser.parse_optional_keyword("init") else []
    if parser.parse_optional_punctuation("->"):
        if parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type) is None:
            parser.parse_type()
    body = parse_body(parser, counters)
    if not isinstance(body.block.last_op, scf.ReduceOp):
        body.block.add_op(scf.ReduceOp())
    op = scf.ParallelOp(starts, stops, steps, body, firsts)
    op.attributes = parser.parse_optional_attr_dict()
    return op


SYNTAX: dict[str, Callable[[Parser], Operation]] = {
    "memref.copy": _copy,
    "memref.cast": _cast,
    "memref.global": _global,
    "scf.parallel": _parallel,
}
