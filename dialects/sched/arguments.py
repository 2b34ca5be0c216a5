"""The arguments of `sched` ops: handles, Python values and index maps, in lists and dicts of any depth."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.dialects.transform import AnyOpType, TransformHandleType, TransformOpHandleType
from xdsl.ir import Attribute, Block, Data, OpResult, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.sched.index_map import IndexMap


@irdl_attr_definition
class BlockType(TransformOpHandleType):
    """A handle on a block. The block "root" is the function itself."""

    name = "sched.block"


@irdl_attr_definition
class LoopType(TransformOpHandleType):
    """A handle on a loop."""

    name = "sched.loop"


@irdl_attr_definition
class IntType(TransformHandleType):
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


REQUIRED = object()


@dataclass(frozen=True)
class Kind:
    """What a parameter accepts."""

    description: str
    accepts: Callable[[object], bool]
    default: object = REQUIRED
    variadic: bool = False
    """It is a list that is written without brackets."""
    takes_blocks: bool = False
    takes_maps: bool = False

    def __or__(self, other: Kind) -> Kind:
        return Kind(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
            takes_blocks=self.takes_blocks or other.takes_blocks,
            takes_maps=self.takes_maps or other.takes_maps,
        )

    def optional(self, default: object = None) -> Kind:
        if default is None:
            return replace(self | NONE, default=None)
        return replace(self, default=default)


def _handle(description: str, type: type[Attribute]) -> Kind:
    return Kind(
        description,
        lambda value: isinstance(value, SSAValue) and isinstance(value.type, type),
        takes_blocks=type is BlockType,
    )


def list_of(kind: Kind, *, variadic: bool = False) -> Kind:
    def accepts(value: object) -> bool:
        return isinstance(value, list) and all(map(kind.accepts, value))

    return Kind(
        f"a list, each item {kind.description}", accepts, variadic=variadic, takes_blocks=kind.takes_blocks
    )


def one_of(*words: str) -> Kind:
    return Kind(
        " or ".join(f'"{word}"' for word in words), lambda value: isinstance(value, str) and value in words
    )


def _is_data(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_data, value.values()))
    if isinstance(value, list):
        return all(map(_is_data, value))
    return isinstance(value, int | float | str) or SAMPLE.accepts(value)


def _is_buffer(value: object) -> bool:
    match value:
        case str():
            return True
        case ["read" | "write", index]:
            return INTEGER.accepts(index)
    return False


BLOCK = _handle("a block", BlockType)
LOOP = _handle("a loop", LoopType)
SAMPLE = _handle("a sampled integer", IntType)
PAYLOAD = Kind(
    "the argument of the sequence", lambda v: isinstance(v, SSAValue) and v.type.name == "transform.any_op"
)
NONE = Kind("None", lambda value: value is None)
FLAG = Kind("True or False", lambda value: isinstance(value, bool))
INTEGER = Kind("an integer", lambda value: isinstance(value, int) and not isinstance(value, bool))
NUMBER = Kind("a number", lambda value: isinstance(value, int | float))
STRING = Kind("a string", lambda value: isinstance(value, str))
MAP = Kind("an index map", lambda value: isinstance(value, IndexMap), takes_maps=True)
DATA = Kind("a number, a string, or a list or dict of them", _is_data)
LOOPS = list_of(LOOP, variadic=True)
BUFFER_INDEX = INTEGER | Kind("a buffer's name", STRING.accepts)
BUFFER = Kind('a buffer\'s name, ("read", index) or ("write", index)', _is_buffer)


_PLAIN = (int, bool, str, type(None), OpResult)


def map_leaves(value: object, convert: Callable[[Any], object]) -> Any:
    """`value` with `convert` applied to everything that is not a list, a tuple or a dict."""
    if type(value) in _PLAIN:  # the commonest, which the test for a mapping is slow on
        return convert(value)
    if isinstance(value, (list, tuple)):
        return [map_leaves(item, convert) for item in value]
    if isinstance(value, Mapping):
        return {key: map_leaves(item, convert) for key, item in value.items()}
    return convert(value)


def may_accept(kind: Kind, value: object) -> bool:
    """In a script, a handle of one of upstream's types may turn out to stand for blocks or for loops."""

    def as_type(leaf: object, type: Attribute) -> object:
        is_untyped = isinstance(leaf, SSAValue) and leaf.type.name in ("transform.any_op", "transform.op")
        return Block(arg_types=[type]).args[0] if is_untyped else leaf

    types = (BlockType(), LoopType(), AnyOpType())
    return kind.accepts(value) or any(
        kind.accepts(map_leaves(value, partial(as_type, type=type))) for type in types
    )


def leaves(value: object) -> list[object]:
    found: list[object] = []
    map_leaves(value, found.append)
    return found


@lru_cache(maxsize=1024, typed=True)
def _constant(value: int | str | None) -> Attribute:
    return to_attribute(value)


@cache
def _operand(number: int) -> OperandAttr:
    return OperandAttr(number)


def encode(arguments: Mapping[str, object]) -> tuple[Attribute, list[SSAValue]]:
    """The arguments as an attribute, and the handles that it numbers."""
    operands: list[SSAValue] = []

    def leaf(value: object) -> object:
        if value is None or isinstance(value, int | str):
            return _constant(value)
        if isinstance(value, SSAValue):
            operands.append(value)
            return _operand(len(operands) - 1)
        if isinstance(value, IndexMap):
            return MapAttr(value)
        return value

    return to_attribute(map_leaves(arguments, leaf)), operands


def decode(attribute: Attribute, operands: Sequence[SSAValue]) -> Any:
    match attribute:
        case OperandAttr():
            if attribute.data >= len(operands):
                raise VerifyException(f"there is no operand {attribute.data}")
            return operands[attribute.data]
        case DictionaryAttr():
            return {key: decode(item, operands) for key, item in attribute.data.items()}
        case ArrayAttr():
            return [decode(item, operands) for item in attribute.data]
        case MapAttr():
            return attribute.data
    return from_attribute(attribute)
