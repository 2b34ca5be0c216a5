"""The types of Relax values. Each carries its sizes, so that a value's shape is known from its type alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar, cast

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Data, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.index import Expr, Var
from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes
from xtir.dialects.relax.meshes import Mesh, Sharding, parse_sharding
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError

MOST_AXES = 32
_MOST_BYTES = 1 << 48
TypeT = TypeVar("TypeT", bound=Attribute)


class _TensorFields(NamedTuple):
    shape: tuple[Expr, ...]
    dtype: DType
    device: str
    sharding: Sharding | None = None


def parse_dtype(parser: AttrParser) -> DType:
    start = parser.pos
    stored = parser.parse_optional_keyword_in(dtypes.STORED)
    if stored is not None:
        return dtypes.STORED[stored]
    element = parser.parse_type()
    if not dtypes.supported(element) or dtypes.lanes(element) or element == dtypes.INDEX:
        parser.raise_error(f"a tensor cannot hold elements of type {element}", start)
    return dtypes.of(element)


@irdl_attr_definition
class TensorType(Data[_TensorFields], TypeAttribute):
    """`!relax.tensor<[n, 64], f32>`, and optionally a virtual device such as `"llvm:0:global"`.

    `!relax.tensor<[n, 64], f32, mesh [2, 2] "S[0], R">` is a tensor of that whole shape on a mesh.
    """

    name = "relax.tensor"

    @staticmethod
    def of(
        shape: Iterable[Expr | int], dtype: DType, device: str = "", sharding: Sharding | None = None
    ) -> TensorType:
        return _tensor_type(tuple(shape), dtype, device, sharding)

    def holding(self, dtype: DType) -> TensorType:
        return TensorType(self.data._replace(dtype=dtype))

    def placed(self, sharding: Sharding | None) -> TensorType:
        if sharding == self.sharding:
            return self
        return TensorType(self.data._replace(sharding=sharding))

    @property
    def sharding(self) -> Sharding | None:
        return self.data.sharding

    def split_axis(self, mesh: Mesh, mesh_axis: int) -> int | None:
        """The axis that is split along an axis of `mesh`, if any."""
        if self.sharding is None or self.sharding.mesh != mesh:
            return None
        return self.sharding.placement[mesh_axis]

    @property
    def local(self) -> TensorType:
        """The type of one rank's shard."""
        shape = self.shape if self.sharding is None else self.sharding.local_shape(self.shape)
        return TensorType.of(shape, self.dtype, self.device)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.data.shape

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def device(self) -> str:
        return self.data.device

    @property
    def bytes(self) -> Expr:
        return product(self.shape) * self.dtype.bytes

    def verify(self) -> None:
        if len(self.shape) > MOST_AXES:
            raise VerifyException(f"a tensor has at most {MOST_AXES} axes")
        static = [size.offset for size in self.shape if not size.terms]
        if any(size < 0 for size in static):
            raise VerifyException(f"the shape ({sizes.show(*self.shape)}) has a negative extent")
        if math.prod(max(size, 1) for size in static) * self.dtype.bytes > _MOST_BYTES:
            raise VerifyException(f"a tensor of shape ({sizes.show(*self.shape)}) is too large")
        if self.sharding is not None:
            try:
                self.sharding.check(self.shape, tensor_words(self.dtype, sizes.show(*self.shape)))
            except XtirError as error:
                raise VerifyException(error.message) from None

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> _TensorFields:
        with parser.in_angle_brackets():
            shape = tuple(map(sizes.simplified, sizes.parse_sizes(parser)))
            parser.parse_punctuation(",")
            dtype = parse_dtype(parser)
            has_more = parser.parse_optional_punctuation(",")
            device = parser.parse_optional_str_literal() if has_more else None
            if device is not None:
                has_more = parser.parse_optional_punctuation(",")
            sharding = None
            if has_more:
                parser.parse_keyword("mesh")
                sharding = parse_sharding(parser)
            return _TensorFields(shape, dtype, device or "", sharding)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            sizes.print_sizes(printer, self.shape)
            printer.print_string(f", {self.dtype.spelling}")
            if self.device:
                printer.print_string(f", {StringAttr(self.device)}")
            if self.sharding is not None:
                printer.print_string(f", {self.sharding}")


@lru_cache(maxsize=2048)
def _tensor_type(
    shape: tuple[Expr | int, ...], dtype: DType, device: str, sharding: Sharding | None
) -> TensorType:
    extents = [size if isinstance(size, Expr) else int(size) for size in shape]
    return TensorType(_TensorFields(tuple(map(sizes.simplified, extents)), dtype, device, sharding))


@irdl_attr_definition
class ShapeType(Data[tuple[Expr, ...]], TypeAttribute):
    """`!relax.shape<[n, 64]>`: a tuple of sizes."""

    name = "relax.shape"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Expr, ...]:
        with parser.in_angle_brackets():
            return sizes.parse_sizes(parser)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            sizes.print_sizes(printer, self.data)


@irdl_attr_definition
class SizeType(Data[Expr], TypeAttribute):
    """`!relax.size<n + 1>`: one size. As an attribute, it is an operator's symbolic option."""

    name = "relax.size"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Expr:
        with parser.in_angle_brackets():
            return sizes.parse_size(parser)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            sizes.print_size(printer, self.data)


@irdl_attr_definition
class TupleType(Data[tuple[Attribute, ...]], TypeAttribute):
    """`!relax.tuple<!relax.tensor<[4], f32>, !relax.shape<[n]>>`"""

    name = "relax.tuple"

    def verify(self) -> None:
        for field in self.data:
            check_type(field)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Attribute, ...]:
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_type))

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_list(self.data, printer.print_attribute)


def check_type(type: Attribute) -> None:
    if not isinstance(type, TensorType | ShapeType | SizeType | TupleType):
        raise VerifyException(f"expected a Relax tensor, shape, size or tuple, found {type}")


def leaves(type: Attribute) -> list[Attribute]:
    """The tensors, shapes and sizes in a type, from left to right."""
    if not isinstance(type, TupleType):
        return [type]
    return [leaf for field in type.data for leaf in leaves(field)]


def tensors(type: Attribute) -> list[TensorType]:
    """The tensors in a type, from left to right."""
    if isinstance(type, TensorType):
        return [type]
    return [leaf for leaf in leaves(type) if isinstance(leaf, TensorType)]


def shardings(type: Attribute) -> list[Sharding]:
    """Those of the tensors in a type that lie on a mesh."""
    return [tensor.sharding for tensor in tensors(type) if tensor.sharding]


def map_tensors(type: TypeT, change: Callable[[TensorType], TensorType]) -> TypeT:
    """`change` gets the tensors from left to right."""
    if isinstance(type, TensorType):
        return cast(TypeT, change(type))
    if isinstance(type, TupleType):
        return cast(TypeT, TupleType(tuple(map_tensors(field, change) for field in type.data)))
    return type


def dims(type: Attribute) -> list[Expr]:
    """Every size in a type, from left to right."""
    match type:
        case TensorType():
            return list(type.shape)
        case ShapeType():
            return list(type.data)
        case SizeType():
            return [type.data]
        case TupleType():
            return [size for field in type.data for size in dims(field)]
    return []


def substitute(type: Attribute, mapping: Mapping[Var, Expr]) -> Attribute:
    def replaced(size: Expr) -> Expr:
        return sizes.simplified(size.substitute(mapping))

    match type:
        case TensorType() if mapping:
            return TensorType.of(map(replaced, type.shape), type.dtype, type.device, type.sharding)
        case ShapeType():
            return ShapeType(tuple(map(replaced, type.data)))
        case SizeType():
            return SizeType(replaced(type.data))
        case TupleType():
            return TupleType(tuple(substitute(field, mapping) for field in type.data))
    return type


def with_dims(type: Attribute, new: Iterable[Expr]) -> Attribute:
    """The type with other sizes, which are in the order of `dims`."""
    remaining = iter(new)
    match type:
        case TupleType():
            return TupleType(tuple([with_dims(field, remaining) for field in type.data]))
        case TensorType():
            return TensorType.of(
                [next(remaining) for _ in type.shape], type.dtype, type.device, type.sharding
            )
        case ShapeType():
            return ShapeType(tuple([next(remaining) for _ in type.data]))
    return SizeType(next(remaining))


def tensor_words(dtype: DType, shape: str) -> str:
    article = "an" if dtype.name.startswith("int") else "a"
    return f"{article} {dtype} tensor of shape ({shape})"


def describe(type: Attribute) -> str:
    """A type as a message shows it."""
    match type:
        case TensorType():
            return tensor_words(type.dtype, sizes.show(*type.shape))
        case ShapeType():
            return f"the shape ({sizes.show(*type.data)})"
        case SizeType():
            return f"the size {sizes.show(type.data)}"
        case TupleType():
            return f"a tuple of {len(type.data)}"
    return str(type)


def same_kind(lhs: Attribute, rhs: Attribute) -> bool:
    """Whether two types differ at most in their sizes, devices and placements."""
    if isinstance(lhs, TupleType) and isinstance(rhs, TupleType):
        return len(lhs.data) == len(rhs.data) and all(map(same_kind, lhs.data, rhs.data))
    if isinstance(lhs, TensorType) and isinstance(rhs, TensorType) and lhs.dtype is not rhs.dtype:
        return False
    return type(lhs) is type(rhs) and len(dims(lhs)) == len(dims(rhs))


def match(wanted: Attribute, found: Attribute, subject: str) -> list[tuple[Expr, Expr]]:
    """The sizes that must turn out equal for a value of type `found` to have type `wanted`."""
    if wanted is found:
        return []
    if isinstance(wanted, TupleType) and isinstance(found, TupleType) and len(wanted.data) == len(found.data):
        fields = enumerate(zip(wanted.data, found.data))
        return [pair for n, (a, b) in fields for pair in match(a, b, f"field {n} of {subject}")]
    pairs = [(a, b, sizes.equal(a, b)) for a, b in zip(dims(wanted), dims(found))]
    if not same_kind(wanted, found) or any(verdict is False for _, _, verdict in pairs):
        raise XtirError(f"{subject} must be {describe(wanted)}, but is {describe(found)}")
    return [(a, b) for a, b, verdict in pairs if verdict is None]


def prove(wanted: Attribute, found: Attribute, subject: str, remedy: str = "") -> None:
    """Refuse `found` unless it is `wanted` whatever the sizes are."""
    unproven = match(wanted, found, subject)
    if unproven:
        a, b = unproven[0]
        doubt = f"{subject} must have size {sizes.show(a)} where it has {sizes.show(b)}, which may differ"
        raise XtirError(f"{doubt}; {remedy}" if remedy else doubt)
