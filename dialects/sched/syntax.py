"""Reads and prints the arguments of `sched` ops, and tells an op how many results the text gives it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from xdsl.ir import SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

from xtir.dialects.core.indexed import parse_value
from xtir.dialects.sched.index_map import IndexMap

_FLOAT_WORDS = {"inf": math.inf, "minus_inf": -math.inf, "nan": math.nan}


def _tokens(source: Input[str]) -> Iterator[MLIRToken]:
    """Up to the end, or to a fault that the parser will report."""
    lexer = MLIRLexer(source)
    try:
        token = lexer.lex()
        while token.kind != MLIRTokenKind.EOF:
            yield token
            token = lexer.lex()
    except ParseError:
        return


@lru_cache(maxsize=1)
def _op_heads(source: Input[str]) -> dict[int, tuple[int, int]]:
    """For the place of each token that follows a bare name: where that name starts, and its results."""
    heads: dict[int, tuple[int, int]] = {}
    count = 0
    previous = None
    for token in _tokens(source):
        follows = None if previous is None else previous.kind
        if previous is not None and follows == MLIRTokenKind.BARE_IDENT:
            heads[token.span.start] = (previous.span.start, count)
            count = 0
        match token.kind:
            case MLIRTokenKind.PERCENT_IDENT:
                count = count + 1 if follows == MLIRTokenKind.COMMA else 1
            case MLIRTokenKind.INTEGER_LIT if follows == MLIRTokenKind.COLON:
                count += token.kind.get_int_value(token.span) - 1
            case MLIRTokenKind.BARE_IDENT if follows == MLIRTokenKind.EQUAL:
                pass
            case MLIRTokenKind.COMMA | MLIRTokenKind.COLON | MLIRTokenKind.EQUAL:
                pass
            case _:
                count = 0
        previous = token
    return heads


def op_head(parser: Parser) -> tuple[int, int]:
    """Where the name of the op that is being parsed starts, and how many results stand before it.

    xDSL's parser has read those, but does not pass them on. So its lexer goes over the text once more.
    """
    return _op_heads(parser.lexer.input).get(parser.pos, (parser.pos, 0))


def parse_argument(parser: Parser) -> object:
    if parser.lexer.input.content.startswith("%", parser.pos):
        return parse_value(parser)
    if parser.parse_optional_punctuation("?"):
        return None
    if parser.parse_optional_keyword("map"):
        return IndexMap.parse(parser)
    for word, number in _FLOAT_WORDS.items():
        if parser.parse_optional_keyword(word):
            return number
    for attempt in (
        parser.parse_optional_boolean,
        parser.parse_optional_number,
        parser.parse_optional_str_literal,
        lambda: parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: parse_argument(parser)
        ),
        lambda: parse_entries(parser),
    ):
        value = attempt()
        if value is not None:
            return value
    return parser.raise_error("expected a handle, a number, a string, `?`, a list or a map")


def parse_variadic(parser: Parser) -> list[object]:
    """A list, whose brackets may be left out."""
    first = parse_argument(parser)
    if isinstance(first, list):
        return first
    items = [first]
    while parser.parse_optional_punctuation(","):
        items.append(parse_argument(parser))
    return items


def parse_entries(parser: Parser) -> dict[str, object] | None:
    """`{key = value, ...}`, if it comes next."""

    def entry() -> tuple[str, object]:
        key = parser.parse_identifier_or_str_literal()
        parser.parse_punctuation("=")
        return key, parse_argument(parser)

    entries = parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry)
    return None if entries is None else dict(entries)


def _float_text(value: float) -> str:
    if value == -math.inf:
        return "minus_inf"
    if "." in repr(value):
        return repr(value)
    return repr(value).replace("e", ".0e")  # MLIR's floats need a point before any exponent


def print_argument(printer: Printer, value: object) -> None:
    def entry(item: tuple[str, object]) -> None:
        printer.print_identifier_or_string_literal(item[0])
        printer.print_string(" = ")
        print_argument(printer, item[1])

    match value:
        case SSAValue():
            printer.print_ssa_value(value)
        case str():
            printer.print_string_literal(value)
        case list():
            with printer.in_square_brackets():
                printer.print_list(value, lambda item: print_argument(printer, item))
        case dict():
            with printer.in_braces():
                printer.print_list(value.items(), entry)
        case IndexMap():
            printer.print_string(f"map {value.mlir()}")
        case float():
            printer.print_string(_float_text(value))
        case None:
            printer.print_string("?")
        case _:
            printer.print_string(str(value).lower())
