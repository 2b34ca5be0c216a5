"""The buffers of `tirx`: allocations, views, loads and stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, UnitAttr, i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, result_def, traits_def
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    ParsingState,
    TypeDirective,
    VariadicOperandVariable,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter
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

from xtir.dialects.core import edits
from xtir.dialects.core.buffers import ShapeOp, buffer_type, checked_type, dtype_of, scope_of, shape_of
from xtir.dialects.core.directives import Box, IndexedSyntax, OperandReader, Place
from xtir.dialects.core.indexed import IndexedOp, Syntax
from xtir.dialects.core.traits import HasCanonicalizer, NativeOp
from xtir.dialects.index import Expr, const
from xtir.dialects.index.expr import product
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.names import name_of, set_name
from xtir.dialects.tirx.values import LaneType, fold_index_operands
from xtir.dialects.tirx.vectors import constant_truth, replace_by_constant

_MOST_BYTES = 1 << 62


class AllocatesResult(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.ALLOC, op.results[0])}


def parse_buffer(parser: Parser) -> SSAValue:
    return OperandReader(parser).buffer()


@irdl_custom_directive
class Extents(IndexedSyntax):
    """`[%n, 64] : memref<?x64xf32>`, or the type alone if it has all the extents."""

    inputs: VariadicOperandVariable
    types: TypeDirective
    exprs: AttributeVariable
    result_type: TypeDirective

    def read(self, reader: OperandReader, state: ParsingState) -> tuple[Sequence[SSAValue], Sequence[Expr]]:
        parser = reader.parser
        shape = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, reader.expr)
        parser.parse_punctuation(":")
        start = parser.pos
        type = parser.parse_type()
        self.result_type.set(state, [type])
        if shape is not None:
            return [], shape
        if not isinstance(type, MemRefType):
            parser.raise_error(f"expected a memref, found {type}", start)
        if DYNAMIC_INDEX in type.get_shape():
            parser.raise_error("a buffer of this type needs its extents: tirx.alloc [%n] : ...", start)
        return [], [const(size) for size in type.get_shape()]

    def write(self, out: Syntax, op: IndexedOp) -> None:
        if any(extent.terms for extent in op.exprs):
            out.write(op.exprs, " ")
        out.write(": ", op.results[0].type)


@irdl_op_definition
class AllocOp(ShapeOp, NativeOp):
    """A buffer with undefined contents that lives to the end of the enclosing region.

        %T = tirx.alloc [%n, 64] : memref<?x64xf32, "local">

    The memory space is TVM's storage scope. The extents may be left out when the type has them all.
    Lowering notes the layout that it will give the buffer in `attributes {...}`, after the type.
    """

    name = "tirx.alloc"
    result = result_def()
    traits = traits_def(AllocatesResult())
    assembly_format = "custom<Extents>($inputs, type($inputs), $exprs, type($result)) attr-dict-with-keyword"
    custom_directives = (Extents,)

    @classmethod
    def get(cls, name: str, dtype: DType, shape: Sequence[Expr], scope: str = "global") -> Self:
        op = cls.make(shape, results=[buffer_type(dtype, shape, scope)])
        set_name(op.buffer, name)
        return op

    def verify_op(self) -> None:
        self.verify_shape()
        if (product(self.shape).constant or 0) * dtype_of(self.buffer).bytes > _MOST_BYTES:
            raise VerifyException("the buffer is larger than any address space")


@irdl_op_definition
class AssumeShapeOp(ShapeOp, NativeOp):
    """States the extents of a parameter in terms of the function's index arguments. Calls check them.

    tirx.assume_shape %A[%n, 64]
    """

    name = "tirx.assume_shape"
    traits = traits_def(HasParent(FuncOp))
    assembly_format = "custom<Place>($inputs, type($inputs), $exprs) attr-dict"
    custom_directives = (Place,)
    FIXED: ClassVar[int] = 1

    @property
    def buffer(self) -> SSAValue:
        return self.operands[0]

    def verify_op(self) -> None:
        self.verify_shape()
        if not all(isinstance(operand, BlockArgument) for operand in self.operands):
            raise VerifyException("the buffer and its sizes must be arguments of the function")


class _AliasOp(ShapeOp, NativeOp):
    result = result_def()
    traits = traits_def(Pure())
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
    assembly_format = "custom<Box>($inputs, type($inputs), $exprs) attr-dict `:` type($result)"
    custom_directives = (Box,)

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
        rank = checked_type(self.buffer).get_num_dims()
        source_rank = checked_type(self.source).get_num_dims()
        if rank > source_rank:
            raise VerifyException("a view cannot have more axes than its source")
        self.expect_exprs(rank + source_rank)
        super().verify_op()


@irdl_op_definition
class ReshapeOp(_AliasOp):
    """The elements of a whole buffer, in row-major order, under another shape of the same size.

    %flat = tirx.reshape %A[%n * 64] : memref<?xf32>
    """

    name = "tirx.reshape"
    assembly_format = "custom<Place>($inputs, type($inputs), $exprs) attr-dict `:` type($result)"
    custom_directives = (Place,)

    @classmethod
    def get(cls, source: SSAValue, shape: Sequence[Expr]) -> Self:
        return cls.make(shape, [source], [buffer_type(dtype_of(source), shape, scope_of(source))])

    def verify_op(self) -> None:
        super().verify_op()
        if isinstance(self.source.owner, ViewOp):
            raise VerifyException("a view is not contiguous, so it cannot be reshaped")
        if product(self.shape) != product(shape_of(self.source)):
            raise VerifyException("the new shape must have as many elements as the source")


def root_buffer(buffer: SSAValue) -> SSAValue:
    """The parameter or allocation that `buffer` is, or is an alias of."""
    while isinstance(buffer.owner, _AliasOp):
        buffer = buffer.owner.source
    return buffer


class AccessOp(IndexedOp, NativeOp, HasCanonicalizer):
    """A load or a store. Its operands are the buffer, any stored value, any mask, then index variables."""

    masked = opt_prop_def(UnitAttr)

    @property
    def fixed(self) -> int:
        if "masked" in self.properties:
            return self.FIXED + 1
        return self.FIXED

    @property
    def buffer(self) -> SSAValue:
        return self.operands[0]

    @property
    def value(self) -> SSAValue:
        """What is loaded or stored."""
        raise NotImplementedError

    @property
    def mask(self) -> SSAValue | None:
        if "masked" in self.properties:
            return self.operands[self.FIXED]
        return None

    @property
    def lanes(self) -> int:
        return dtypes.lanes(self.value.type)

    def retarget(self, buffer: SSAValue, indices: Sequence[Expr]) -> None:
        edits.set_operand(self, 0, buffer)
        self.set_exprs(indices)

    def verify_op(self) -> None:
        rank = checked_type(self.buffer).get_num_dims()
        count = len(self.index_exprs.data)
        if rank != count:
            raise VerifyException(f"{name_of(self.buffer)} has {rank} axes, but {count} indices are given")
        expected = dtype_of(self.buffer).value
        if not dtypes.supported(self.value.type) or dtypes.element(self.value.type) != expected:
            raise VerifyException(f"{name_of(self.buffer)} holds {expected}, not {self.value.type}")
        if self.mask is not None and (not self.lanes or self.mask.type != dtypes.vector(i1, self.lanes)):
            raise VerifyException("a mask is a vector of i1 with the length of the accessed vector")

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        if not fold_index_operands(self):
            self.fold_mask(rewriter)

    def fold_mask(self, rewriter: PatternRewriter) -> None:
        """Drop a mask that has all lanes on, and an access that has all off."""
        if self.mask is None:
            return
        enabled = constant_truth(self.mask)
        if enabled is None:
            return
        if enabled:
            operands = list(self.operands)
            del operands[self.FIXED]
            edits.set_operands(self, operands)
            edits.set_property(self, "masked", None)
        elif self.results:
            replace_by_constant(self, 0, rewriter)
        else:
            rewriter.erase(self)


@irdl_custom_directive
class Access(IndexedSyntax):
    """`%A[%i, lane] mask %m`, where the mask is optional. A store has `%value, ` in front."""

    inputs: VariadicOperandVariable
    types: TypeDirective
    exprs: AttributeVariable
    masked: AttributeVariable

    def read(self, reader: OperandReader, state: ParsingState) -> tuple[Sequence[SSAValue], Sequence[Expr]]:
        operands: list[SSAValue] = []
        if issubclass(state.op_type, StoreOp):
            operands.append(reader.value())
            reader.parser.parse_punctuation(",")
        operands.insert(0, reader.buffer())
        indices = reader.exprs()
        if reader.parser.parse_optional_keyword("mask"):
            operands.append(reader.value())
            self.masked.set(state, UnitAttr())
        return operands, indices

    def write(self, out: Syntax, op: IndexedOp) -> None:
        assert isinstance(op, AccessOp)
        if isinstance(op, StoreOp):
            out.write(op.value, ", ")
        out.write(op.buffer, op.exprs)
        if op.mask is not None:
            out.write(" mask ", op.mask)


class LoadedType(LaneType):
    def scalar_type(self, state: ParsingState) -> Attribute:
        types = state.operand_types[0]
        assert types and isinstance(types[0], MemRefType)
        return dtypes.of(types[0].element_type).value


@irdl_op_definition
class LoadOp(AccessOp):
    """Reads an element, or one per lane. Lanes that the mask turns off read nothing and give zero.

    %x = tirx.load %A[%i, %k + 1]
    %v = tirx.load %A[%i, %k * 16 + lane] mask %m : vector<16xf32>
    """

    name = "tirx.load"
    result = result_def()
    traits = traits_def(MemoryReadEffect())
    assembly_format = (
        "custom<Access>($inputs, type($inputs), $exprs, $masked) attr-dict custom<LoadedType>(type($result))"
    )
    custom_directives = (Access, LoadedType)
    FIXED: ClassVar[int] = 1

    @classmethod
    def get(
        cls, buffer: SSAValue, indices: Sequence[Expr], lanes: int = 0, mask: SSAValue | None = None
    ) -> Self:
        type = dtypes.vector(dtype_of(buffer).value, lanes)
        if mask is None:
            return cls.make(indices, [buffer], [type])
        return cls.make(indices, [buffer, mask], [type], {"masked": UnitAttr()})

    @property
    def value(self) -> SSAValue:
        return self.results[0]


@irdl_op_definition
class StoreOp(AccessOp):
    """Writes an element, or one per lane that the mask leaves on, in lane order.

    tirx.store %x, %C[%i, %j]
    tirx.store %v, %C[%i, %j * 16 + lane] mask %m
    """

    name = "tirx.store"
    traits = traits_def(MemoryWriteEffect())
    assembly_format = "custom<Access>($inputs, type($inputs), $exprs, $masked) attr-dict"
    custom_directives = (Access,)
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


class PlaceOp(IndexedOp, NativeOp, HasCanonicalizer):
    """An op that names an element without accessing it, so any index is allowed."""

    assembly_format = "custom<Place>($inputs, type($inputs), $exprs) attr-dict"
    custom_directives = (Place,)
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

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        fold_index_operands(self)


@irdl_op_definition
class PrefetchOp(PlaceOp):
    """Asks the CPU to bring an element into its cache. It changes no result, and any index is allowed.

    tirx.prefetch %A[%i + 1024]
    """

    name = "tirx.prefetch"
