"""The types of Relax values. Each carries its sizes, so that a value's shape is known from its type alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Data, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import dtypes
from xtir.dialects.dtypes import DType
from xtir.dialects.errors import XtirError
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes
from xtir.dialects.relax.meshes import Sharding, parse_sharding

MOST_AXES = 32
_MOST_BYTES = 1 << 48


class _Tensor(NamedTuple):
    shape: tuple[Expr, ...]
    dtype: DType
    device: str
    sharding: Sharding | None = None


def parse_dtype(parser: AttrParser) -> DType:
    start, element = parser.pos, parser.parse_type()
    if not dtypes.supported(element) or dtypes.lanes(element) or element == dtypes.INDEX:
        parser.raise_error(f"a tensor cannot hold elements of type {element}", start)
    return dtypes.of(element)


@irdl_attr_definition
class TensorType(Data[_Tensor], TypeAttribute):
    """`!relax.tensor<[n, 64], f32>`, and optionally a virtual device such as `"llvm:0:global"`.

    `!relax.tensor<[n, 64], f32, mesh [2, 2] "S[0], R">` is a tensor of that whole shape on a mesh.
    """

    name = "relax.tensor"

    @staticmethod
    def of(
        shape: Iterable[Expr | int], dtype: DType, device: str = "", sharding: Sharding | None = None
    ) -> TensorType:
        return TensorType(_Tensor(tuple(map(sizes.simplified, shape)), dtype, device, sharding))

    def holding(self, dtype: DType) -> TensorType:
        return TensorType(self.data._replace(dtype=dtype))

    def placed(self, sharding: Sharding | None) -> TensorType:
        return self if sharding == self.sharding else TensorType(self.data._replace(sharding=sharding))

    @property
    def sharding(self) -> Sharding | None:
        return self.data.sharding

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
        if product(const(max(size, 1)) for size in static).offset * self.dtype.bytes > _MOST_BYTES:
            raise VerifyException(f"a tensor of shape ({sizes.show(*self.shape)}) is too large")
        if self.sharding is not None:
            try:
                self.sharding.check(self.shape, tensor_words(self.dtype, sizes.show(*self.shape)))
            except XtirError as error:
                raise VerifyException(error.message) from None

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> _Tensor:
        with parser.in_angle_brackets():
            shape = tuple(map(sizes.simplified, sizes.parse_sizes(parser)))
            parser.parse_punctuation(",")
            dtype = parse_dtype(parser)
            device, more = "", parser.parse_optional_punctuation(",")
            if more and (named := parser.parse_optional_str_literal()) is not None:
                device, more = named, parser.parse_optional_punctuation(",")
            sharding = parse_sharding(parser) if more and parser.parse_keyword("mesh") else None
            return _Tensor(shape, dtype, device, sharding)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            sizes.print_sizes(printer, self.shape)
            printer.print_string(
                f", {self.dtype.storage}" + f", {StringAttr(self.device)}" * bool(self.device)
            )
            printer.print_string("" if self.sharding is None else f", {self.sharding}")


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


def leaves(type: Attribute) -> list[Any]:
    """The tensors, shapes and sizes in a type, from left to right."""
    return [leaf for field in type.data for leaf in leaves(field)] if isinstance(type, TupleType) else [type]


def shardings(type: Attribute) -> list[Sharding]:
    """Those of the tensors in a type that lie on a mesh."""
    return [leaf.sharding for leaf in leaves(type) if isinstance(leaf, TensorType) and leaf.sharding]


def map_tensors(type: Attribute, change: Callable[[TensorType], TensorType]) -> Any:
    """`change` gets the tensors from left to right."""
    if isinstance(type, TupleType):
        return TupleType(tuple(map_tensors(field, change) for field in type.data))
    return change(type) if isinstance(type, TensorType) else type


def dims(type: Attribute) -> list[Expr]:
    """Every size in a type, from left to right."""
    match type:
        case TensorType():
            return list(type.shape)
        case ShapeType():
            return list(type.data)
        case SizeType():
            return [type.data]
    return [size for field in type.data for size in dims(field)] if isinstance(type, TupleType) else []


def substitute(type: Attribute, mapping: Mapping[Var, Expr]) -> Any:
    def replaced(exprs: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(sizes.simplified(e.substitute(mapping)) for e in exprs)

    match type:
        case TensorType() if mapping:
            return TensorType.of(replaced(type.shape), type.dtype, type.device, type.sharding)
        case ShapeType():
            return ShapeType(replaced(type.data))
        case SizeType():
            return SizeType(replaced([type.data])[0])
        case TupleType():
            return TupleType(tuple(substitute(field, mapping) for field in type.data))
    return type


def tensor_words(dtype: DType, shape: str) -> str:
    return f"{'an' if dtype.kind == 'int' else 'a'} {dtype} tensor of shape ({shape})"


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
    if isinstance(wanted, TupleType) and isinstance(found, TupleType) and len(wanted.data) == len(found.data):
        fields = enumerate(zip(wanted.data, found.data))
        return [pair for n, (a, b) in fields for pair in match(a, b, f"field {n} of {subject}")]
    pairs = [(a, b, sizes.equal(a, b)) for a, b in zip(dims(wanted), dims(found))]
    if not same_kind(wanted, found) or any(verdict is False for _, _, verdict in pairs):
        raise XtirError(f"{subject} must be {describe(wanted)}, but is {describe(found)}")
    return [(a, b) for a, b, verdict in pairs if verdict is None]


def prove(wanted: Attribute, found: Attribute, subject: str, remedy: str = "") -> None:
    """Refuse `found` unless it is `wanted` whatever the sizes are."""
    for a, b in match(wanted, found, subject):
        doubt = f"{subject} must have size {sizes.show(a)} where it has {sizes.show(b)}, which may differ"
        raise XtirError(f"{doubt}; {remedy}" if remedy else doubt)
