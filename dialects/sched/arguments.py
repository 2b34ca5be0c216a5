"""The arguments of `sched` ops: handles, Python values and index maps, in lists and dicts of any depth."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.ir import Attribute, Data, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.indexed import parse_value
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.sched.index_map import IndexMap


@irdl_attr_definition
class BlockType(ParametrizedAttribute, TypeAttribute):
    """A handle on a block. The block "root" is the function itself."""

    name = "sched.block"


@irdl_attr_definition
class LoopType(ParametrizedAttribute, TypeAttribute):
    """A handle on a loop."""

    name = "sched.loop"


@irdl_attr_definition
class IntType(ParametrizedAttribute, TypeAttribute):
    """A handle on a sampled integer."""

    name = "sched.int"


@irdl_attr_definition
class OperandAttr(Data[int]):
    """Stands for one of the op's operands among its arguments: `#sched.operand<0>`."""

    name = "sched.operand"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> int:
        with parser.in_angle_brackets():
            return parser.parse_integer(allow_negative=False)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class MapAttr(Data[IndexMap]):
    """An index map: `#sched.map<(i, j) -> [j, i]>`."""

    name = "sched.map"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> IndexMap:
        with parser.in_angle_brackets():
            return IndexMap.parse(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.mlir()}>")


REQUIRED: Any = object()


@dataclass(frozen=True)
class Kind:
    """What a parameter accepts."""

    description: str
    accepts: Callable[[Any], bool]
    default: Any = REQUIRED
    variadic: bool = False
    """It is a list that is written without brackets."""
    takes_blocks: bool = False

    def __or__(self, other: Kind) -> Kind:
        return Kind(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
            takes_blocks=self.takes_blocks or other.takes_blocks,
        )

    def optional(self, default: Any = None) -> Kind:
        return replace(self | NONE if default is None else self, default=default)


def _handle(description: str, type: type[Attribute]) -> Kind:
    return Kind(
        description,
        lambda value: isinstance(value, SSAValue) and isinstance(value.type, type),
        takes_blocks=type is BlockType,
    )


def list_of(kind: Kind, *, variadic: bool = False) -> Kind:
    def accepts(value: Any) -> bool:
        return isinstance(value, list) and all(map(kind.accepts, value))

    return Kind(
        f"a list, each item {kind.description}", accepts, variadic=variadic, takes_blocks=kind.takes_blocks
    )


def one_of(*words: str) -> Kind:
    return Kind(
        " or ".join(f'"{word}"' for word in words), lambda value: isinstance(value, str) and value in words
    )


def _is_data(value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str) or SAMPLE.accepts(value)


BLOCK, LOOP = _handle("a block", BlockType), _handle("a loop", LoopType)
SAMPLE = _handle("a sampled integer", IntType)
PAYLOAD = Kind(
    "the argument of the sequence", lambda v: isinstance(v, SSAValue) and v.type.name == "transform.any_op"
)
NONE = Kind("None", lambda value: value is None)
FLAG = Kind("True or False", lambda value: isinstance(value, bool))
INTEGER = Kind("an integer", lambda value: isinstance(value, int) and not isinstance(value, bool))
NUMBER = Kind("a number", lambda value: isinstance(value, int | float))
STRING = Kind("a string", lambda value: isinstance(value, str))
MAP = Kind("an index map", lambda value: isinstance(value, IndexMap))
DATA = Kind("a number, a string, or a list or dict of them", _is_data)
FACTORS = list_of(INTEGER | SAMPLE | NONE)
LOOPS = list_of(LOOP, variadic=True)
BUFFER_INDEX = INTEGER | Kind("a buffer's name", STRING.accepts)
BUFFER = Kind(
    'a buffer\'s name, ("read", index) or ("write", index)',
    lambda v: (
        isinstance(v, str)
        or (isinstance(v, list) and len(v) == 2 and v[0] in ("read", "write") and INTEGER.accepts(v[1]))
    ),
)


def map_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value` with `convert` applied to everything that is not a list, a tuple or a dict."""
    if isinstance(value, list | tuple):
        return [map_leaves(item, convert) for item in value]
    if isinstance(value, Mapping):
        return {key: map_leaves(item, convert) for key, item in value.items()}
    return convert(value)


def encode(arguments: Mapping[str, Any]) -> tuple[Attribute, list[SSAValue]]:
    """The arguments as an attribute, and the handles that it numbers."""
    operands: list[SSAValue] = []

    def leaf(value: Any) -> Any:
        if isinstance(value, SSAValue):
            operands.append(value)
            return OperandAttr(len(operands) - 1)
        return MapAttr(value) if isinstance(value, IndexMap) else value

    return to_attribute(map_leaves(arguments, leaf)), operands


def decode(attribute: Attribute, operands: Sequence[SSAValue]) -> Any:
    match attribute:
        case ArrayAttr():
            return [decode(item, operands) for item in attribute.data]
        case DictionaryAttr():
            return {key: decode(item, operands) for key, item in attribute.data.items()}
        case OperandAttr() if attribute.data >= len(operands):
            raise VerifyException(f"there is no operand {attribute.data}")
        case OperandAttr():
            return operands[attribute.data]
    return attribute.data if isinstance(attribute, MapAttr) else from_attribute(attribute)


def parse_argument(parser: Parser) -> Any:
    if parser.lexer.input.content.startswith("%", parser.pos):
        return parse_value(parser)
    if parser.parse_optional_punctuation("?"):
        return None
    if parser.parse_optional_keyword("map"):
        return IndexMap.parse(parser)
    for simple in (
        parser.parse_optional_boolean,
        parser.parse_optional_number,
        parser.parse_optional_str_literal,
    ):
        if (value := simple()) is not None:
            return value
    for text in ("inf", "minus_inf", "nan"):
        if parser.parse_optional_keyword(text):
            return float(text.replace("minus_", "-"))
    items = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parse_argument(parser)
    )
    if items is None and (items := parse_entries(parser)) is None:
        parser.raise_error("expected a handle, a number, a string, `?`, a list or a map")
    return items


def parse_entries(parser: Parser) -> dict[str, Any] | None:
    """`{key = value, ...}`, if it comes next."""

    def entry() -> tuple[str, Any]:
        key = parser.parse_identifier_or_str_literal()
        parser.parse_punctuation("=")
        return key, parse_argument(parser)

    entries = parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry)
    return None if entries is None else dict(entries)


def print_argument(printer: Printer, value: Any) -> None:
    def entry(item: tuple[str, Any]) -> None:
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
        case float() if math.isfinite(value):  # MLIR's floats need a point before any exponent
            printer.print_string(repr(value) if "." in repr(value) else repr(value).replace("e", ".0e"))
        case _:
            printer.print_string("?" if value is None else str(value).lower().replace("-inf", "minus_inf"))
