"""The buffers of `tirx`: allocations, views, loads and stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import DYNAMIC_INDEX, UnitAttr, i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    EffectInstance,
    HasParent,
    MemoryEffect,
    MemoryEffectKind,
    MemoryReadEffect,
    MemoryWriteEffect,
    Pure,
)
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import dtypes, edits
from xtir.dialects.buffers import ShapeOp, buffer_type, checked_type, dtype_of, scope_of, shape_of
from xtir.dialects.dtypes import DType
from xtir.dialects.index import Expr
from xtir.dialects.index.expr import product
from xtir.dialects.indexed import IndexedOp, Syntax, parse_annotations, parse_value, reader
from xtir.dialects.names import name_of, set_name

_MOST_BYTES = 1 << 62


class _AllocatesResult(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.ALLOC, op.results[0])}


def parse_buffer(parser: Parser) -> SSAValue:
    start, buffer = parser.pos, parse_value(parser)
    try:
        checked_type(buffer)
    except VerifyException as error:
        parser.raise_error(str(error), start)
    return buffer


def _parse_type(parser: Parser) -> Attribute:
    parser.parse_punctuation(":")
    return parser.parse_type()


@irdl_op_definition
class AllocOp(ShapeOp):
    """A buffer with undefined contents that lives to the end of the enclosing region.

        %T = tirx.alloc [%n, 64] : memref<?x64xf32, "local">

    The memory space is TVM's storage scope. The extents may be left out when the type has them all.
    Lowering notes the layout that it will give the buffer in `attributes {...}`, after the type.
    """

    name = "tirx.alloc"
    result = result_def()
    traits = traits_def(_AllocatesResult())

    @classmethod
    def get(cls, name: str, dtype: DType, shape: Sequence[Expr], scope: str = "global") -> Self:
        op = cls.make(shape, results=[buffer_type(dtype, shape, scope)])
        set_name(op.buffer, name)
        return op

    def verify_op(self) -> None:
        self.verify_shape()
        if (product(self.shape).constant or 0) * dtype_of(self.buffer).bytes > _MOST_BYTES:
            raise VerifyException("the buffer is larger than any address space")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = cls._parse_shape(parser)
        op.attributes = parse_annotations(parser)
        return op

    @classmethod
    def _parse_shape(cls, parser: Parser) -> Self:
        if not parser.parse_optional_punctuation(":"):
            return cls.make(reader(parser).exprs(), results=[_parse_type(parser)])
        start, op = parser.pos, cls.make([], results=[parser.parse_type()])
        try:
            if DYNAMIC_INDEX in checked_type(op.buffer).get_shape():
                raise VerifyException("a buffer of this type needs its extents: tirx.alloc [%n] : ...")
        except VerifyException as error:
            parser.raise_error(str(error), start)
        op.set_exprs(shape_of(op.buffer))
        return op

    def print(self, printer: Printer) -> None:
        dynamic = any(extent.terms for extent in self.shape)
        Syntax(printer).write(*([" ", self.shape] if dynamic else []), " : ", self.buffer.type)
        printer.print_op_attributes(self.attributes, print_keyword=True)


@irdl_op_definition
class AssumeShapeOp(ShapeOp):
    """States the extents of a parameter in terms of the function's index arguments. Calls check them.

    tirx.assume_shape %A[%n, 64]
    """

    name = "tirx.assume_shape"
    traits = traits_def(HasParent(FuncOp))
    FIXED: ClassVar[int] = 1

    @property
    def buffer(self) -> SSAValue:
        return self.operands[0]

    def verify_op(self) -> None:
        self.verify_shape()
        if not all(isinstance(operand, BlockArgument) for operand in self.operands):
            raise VerifyException("the buffer and its sizes must be arguments of the function")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        buffer = parse_buffer(parser)
        return cls.make(reader(parser).exprs(), [buffer])

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.buffer, self.shape)


class _AliasOp(ShapeOp):
    FIXED: ClassVar[int] = 1

    @property
    def source(self) -> SSAValue:
        return self.operands[0]

    def verify_op(self) -> None:
        if checked_type(self.source).element_type != checked_type(self.buffer).element_type:
            raise VerifyException("the result must have the element type of its source")
        self.verify_shape()


@irdl_op_definition
class ViewOp(_AliasOp):
    """A window on a buffer: TVM's `match_buffer` of a region. Its extents span the source's last axes.

    %row = tirx.view %A[%i, 8] sizes [4] : memref<4xf32>
    """

    name = "tirx.view"
    result = result_def()
    traits = traits_def(Pure())

    @classmethod
    def get(cls, source: SSAValue, origin: Sequence[Expr], shape: Sequence[Expr]) -> Self:
        return cls.make([*origin, *shape], [source], [buffer_type(dtype_of(source), shape, scope_of(source))])

    @property
    def origin(self) -> tuple[Expr, ...]:
        return self.exprs[: checked_type(self.source).get_num_dims()]

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.exprs[len(self.origin) :]

    def source_indices(self, indices: Sequence[Expr]) -> list[Expr]:
        """Where the element `indices` of the view lies in the source."""
        origin = self.origin
        dropped = len(origin) - len(indices)
        return [*origin[:dropped], *(start + index for start, index in zip(origin[dropped:], indices))]

    def verify_op(self) -> None:
        rank, source_rank = checked_type(self.buffer).get_num_dims(), checked_type(self.source).get_num_dims()
        if rank > source_rank:
            raise VerifyException("a view cannot have more axes than its source")
        self.expect_exprs(rank + source_rank)
        super().verify_op()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source, origin = parse_buffer(parser), reader(parser).exprs()
        parser.parse_keyword("sizes")
        return cls.make([*origin, *reader(parser).exprs()], [source], [_parse_type(parser)])

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.source, self.origin, " sizes ", self.shape, " : ", self.buffer.type)


@irdl_op_definition
class ReshapeOp(_AliasOp):
    """The elements of a whole buffer, in row-major order, under another shape of the same size.

    %flat = tirx.reshape %A[%n * 64] : memref<?xf32>
    """

    name = "tirx.reshape"
    result = result_def()
    traits = traits_def(Pure())

    @classmethod
    def get(cls, source: SSAValue, shape: Sequence[Expr]) -> Self:
        return cls.make(shape, [source], [buffer_type(dtype_of(source), shape, scope_of(source))])

    def verify_op(self) -> None:
        super().verify_op()
        if isinstance(self.source.owner, ViewOp):
            raise VerifyException("a view is not contiguous, so it cannot be reshaped")
        if product(self.shape) != product(shape_of(self.source)):
            raise VerifyException("the new shape must have as many elements as the source")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parse_buffer(parser)
        return cls.make(reader(parser).exprs(), [source], [_parse_type(parser)])

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.source, self.shape, " : ", self.buffer.type)


def root_buffer(buffer: SSAValue) -> SSAValue:
    """The parameter or allocation that `buffer` is, or is an alias of."""
    while isinstance(buffer.owner, _AliasOp):
        buffer = buffer.owner.source
    return buffer


class AccessOp(IndexedOp):
    """A load or a store. Its operands are the buffer, any stored value, any mask, then index variables."""

    masked = opt_prop_def(UnitAttr)

    @property
    def fixed(self) -> int:
        return self.FIXED + ("masked" in self.properties)

    @property
    def buffer(self) -> SSAValue:
        return self.operands[0]

    @property
    def value(self) -> SSAValue:
        """What is loaded or stored."""
        raise NotImplementedError

    @property
    def mask(self) -> SSAValue | None:
        return self.operands[self.FIXED] if "masked" in self.properties else None

    @property
    def lanes(self) -> int:
        return dtypes.lanes(self.value.type)

    def retarget(self, buffer: SSAValue, indices: Sequence[Expr]) -> None:
        edits.set_operand(self, 0, buffer)
        self.set_exprs(indices)

    def verify_op(self) -> None:
        rank, count = checked_type(self.buffer).get_num_dims(), len(self.index_exprs.data)
        if rank != count:
            raise VerifyException(f"{name_of(self.buffer)} has {rank} axes, but {count} indices are given")
        expected = dtype_of(self.buffer).value
        if not dtypes.supported(self.value.type) or dtypes.element(self.value.type) != expected:
            raise VerifyException(f"{name_of(self.buffer)} holds {expected}, not {self.value.type}")
        if self.mask is not None and (not self.lanes or self.mask.type != dtypes.vector(i1, self.lanes)):
            raise VerifyException("a mask is a vector of i1 with the length of the accessed vector")

    def print_place(self, out: Syntax) -> None:
        out.write(self.buffer, self.exprs, *([] if self.mask is None else [" mask ", self.mask]))


def _parse_place(parser: Parser) -> tuple[SSAValue, list[Expr], SSAValue | None]:
    buffer, indices = parse_buffer(parser), reader(parser).exprs()
    return buffer, indices, parse_value(parser) if parser.parse_optional_keyword("mask") else None


@irdl_op_definition
class LoadOp(AccessOp):
    """Reads an element, or one per lane. Lanes that the mask turns off read nothing and give zero.

    %x = tirx.load %A[%i, %k + 1]
    %v = tirx.load %A[%i, %k * 16 + lane] mask %m : vector<16xf32>
    """

    name = "tirx.load"
    result = result_def()
    traits = traits_def(MemoryReadEffect())
    FIXED: ClassVar[int] = 1

    @classmethod
    def get(
        cls, buffer: SSAValue, indices: Sequence[Expr], lanes: int = 0, mask: SSAValue | None = None
    ) -> Self:
        return cls._of_type(buffer, indices, dtypes.vector(dtype_of(buffer).value, lanes), mask)

    @classmethod
    def _of_type(
        cls, buffer: SSAValue, indices: Sequence[Expr], type: Attribute, mask: SSAValue | None
    ) -> Self:
        if mask is None:
            return cls.make(indices, [buffer], [type])
        return cls.make(indices, [buffer, mask], [type], {"masked": UnitAttr()})

    @property
    def value(self) -> SSAValue:
        return self.results[0]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        buffer, indices, mask = _parse_place(parser)
        type = parser.parse_type() if parser.parse_optional_punctuation(":") else dtype_of(buffer).value
        return cls._of_type(buffer, indices, type, mask)

    def print(self, printer: Printer) -> None:
        out = Syntax(printer)
        out.write(" ")
        self.print_place(out)
        if self.lanes:
            out.write(" : ", self.value.type)


@irdl_op_definition
class StoreOp(AccessOp):
    """Writes an element, or one per lane that the mask leaves on, in lane order.

    tirx.store %x, %C[%i, %j]
    tirx.store %v, %C[%i, %j * 16 + lane] mask %m
    """

    name = "tirx.store"
    traits = traits_def(MemoryWriteEffect())
    FIXED: ClassVar[int] = 2

    @classmethod
    def get(
        cls, value: SSAValue, buffer: SSAValue, indices: Sequence[Expr], mask: SSAValue | None = None
    ) -> Self:
        if mask is None:
            return cls.make(indices, [buffer, value])
        return cls.make(indices, [buffer, value, mask], properties={"masked": UnitAttr()})

    @property
    def value(self) -> SSAValue:
        return self.operands[1]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        value = parse_value(parser)
        parser.parse_punctuation(",")
        return cls.get(value, *_parse_place(parser))

    def print(self, printer: Printer) -> None:
        out = Syntax(printer)
        out.write(" ", self.value, ", ")
        self.print_place(out)


class PlaceOp(IndexedOp):
    """An op that names an element without accessing it, so any index is allowed."""

    FIXED: ClassVar[int] = 1
    RESULTS: ClassVar[tuple[Attribute, ...]] = ()

    @classmethod
    def get(cls, buffer: SSAValue, indices: Sequence[Expr]) -> Self:
        return cls.make(indices, [buffer], cls.RESULTS)

    @property
    def buffer(self) -> SSAValue:
        return self.operands[0]

    def verify_op(self) -> None:
        self.expect_exprs(checked_type(self.buffer).get_num_dims())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.get(parse_buffer(parser), reader(parser).exprs())

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.buffer, self.exprs)


@irdl_op_definition
class PrefetchOp(PlaceOp):
    """Asks the CPU to bring an element into its cache. It changes no result, and any index is allowed.

    tirx.prefetch %A[%i + 1024]
    """

    name = "tirx.prefetch"
