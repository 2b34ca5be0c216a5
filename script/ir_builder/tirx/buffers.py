"""Declares parameters, buffers and views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn, TypeVar

from xdsl.dialects.builtin import UnrealizedConversionCastOp, i64
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ONE, Expr, const
from xtir.dialects.index.expr import product
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support.dtypes import INDEX, INT32, INT64
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import name_of, set_name
from xtir.dialects.tirx.memory import root_buffer
from xtir.script.ir_builder.attributes import annotations_of
from xtir.script.ir_builder.base import IRBuilder, listed
from xtir.script.ir_builder.tirx.elements import (
    BufferData,
    BufferRegion,
    BufferValue,
    Offset,
    Window,
    load_of,
    masked_store,
    reshaped,
)
from xtir.script.ir_builder.tirx.expr import (
    DTypeLike,
    Operand,
    PrimExpr,
    Value,
    Var,
    cast,
    convert,
    dtype_name,
    split_dtype,
)
from xtir.script.ir_builder.tirx.frames import (
    PrimFuncFrame,
    function_frame,
    innermost,
    lowering,
)
from xtir.script.ir_builder.tirx.lowering import Lowering


class _Unallocated(PrimExpr):
    def emit(self, lower: Lowering) -> NoReturn:
        raise ScriptError("T.Buffer is the type of a parameter, and has no elements; use T.alloc_buffer")


class Buffer:
    """The type of a buffer parameter: `T.Buffer((128, n), "float32")`. Alignment hints are ignored."""

    def __init__(
        self,
        shape: object,
        dtype: DTypeLike = "float32",
        data: object = None,
        strides: Sequence[Any] | None = None,
        elem_offset: object = None,
        byte_offset: object = None,
        scope: str = "global",
        align: int = 0,
        offset_factor: int = 0,
        layout: object = None,
        annotations: object = None,
    ) -> None:
        self.shape = listed(shape)
        self.dtype, self.lanes = split_dtype(dtype)
        self.name = "buffer"
        self.data = data
        self.strides = strides
        self.scope = scope or "global"
        self.elem_offset = elem_offset
        if layout not in (None, "default"):
            raise ScriptError("buffer layouts are not supported")
        if not isinstance(self.scope, str):
            raise ScriptError('a scope is a string, such as "local"')
        if not _is_open(byte_offset) and not _is_zero(byte_offset):
            raise ScriptError("give the offset of a buffer in elements, as its elem_offset")

    @property
    def dtype_name(self) -> str:
        return dtype_name(self.dtype, self.lanes)

    def __class_getitem__(cls, key: object) -> Buffer:
        if isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str):
            return cls(*key)
        return cls(key)

    def rename(self, name: str) -> None:
        self.name = name

    def as_constant(self) -> str:
        """An attribute names a buffer."""
        return self.name

    def __getitem__(self, key: object) -> PrimExpr:
        """TVM names a buffer thus before it is allocated, if the bounds in a `T.reads` depend on it."""
        return _Unallocated("unallocated", [], self.dtype, 0)

    def __iter__(self) -> NoReturn:
        raise ScriptError("T.Buffer is the type of a parameter")  # Python would call __getitem__ for ever

    def resolve(self) -> tuple[list[Operand], list[Expr]]:
        """The extents as expressions, and as index expressions. A string names a symbolic size."""
        frame = function_frame()
        extents: list[Operand] = []
        for extent in self.shape:
            if isinstance(extent, str):
                if not extent.isidentifier():
                    raise ScriptError("a string in a shape must be the name of a size")
                extent = frame.sizes_by_name.setdefault(extent, Var(extent))
            extents.append(extent)
        frame.index_type(*extents)
        shape = [lowering().index(extent) for extent in extents]
        if any(not extent.terms and extent.offset < 0 for extent in shape):
            raise ScriptError("an extent of a buffer cannot be negative")
        return extents, shape

    def uneven_strides(self, shape: Sequence[Expr]) -> list[Expr] | None:
        """The strides, unless they are those of a contiguous buffer. One that is left open is."""
        if not self.strides:
            return None
        if len(self.strides) != len(shape):
            raise ScriptError(f"{len(self.strides)} strides are given for {len(shape)} axes")
        strides: list[Expr] = []
        inner = ONE
        is_contiguous = True
        for given, extent in zip(reversed(self.strides), reversed(shape)):
            stride = inner if _is_open(given) or extent == 1 else lowering().index(given)
            is_contiguous &= stride == inner
            strides.insert(0, stride)
            inner = stride * extent
        if is_contiguous:
            return None
        if any(not stride.terms and stride.offset <= 0 for stride in strides):
            raise ScriptError("the strides of a buffer must be above zero")
        return strides

    def window(self, memory: SSAValue, extents: Sequence[Operand], owns_memory: bool = False) -> Window:
        """This buffer, in the memory of another."""
        strides = self.strides
        if strides and any(map(_is_open, strides)):
            raise ScriptError("the strides of this buffer need values")
        offset: Any = 0 if _is_open(self.elem_offset) else self.elem_offset
        return Window(memory, extents, self.dtype_name, strides, offset, owns_memory)

    def check_no_offset(self) -> None:
        if not _is_open(self.elem_offset) and not _is_zero(self.elem_offset):
            raise ScriptError(
                "only a buffer in the data of another can have an offset; use T.match_buffer on a region"
            )


def _is_open(value: object) -> bool:
    """Whether a stride or an offset is left to whatever the memory has."""
    if isinstance(value, Var):
        return not IRBuilder.is_in_scope() or not function_frame().has_value(value)
    return isinstance(value, TypeVar | str | None)


def _is_zero(value: object) -> bool:
    return convert(value).op == "const" and convert(value).args == (0,)


class handle:
    """The type of a parameter that `T.match_buffer` or `T.decl_buffer` turns into a buffer."""

    def __init__(self, dtype: DTypeLike | None = None, storage_scope: str = "global") -> None:
        self.value: SSAValue | None = None
        self.buffer: BufferValue | None = None


def _after(buffer: SSAValue) -> Emitter:
    """Emits where a view or a parameter begins to exist."""
    if isinstance(buffer.owner, Operation):
        return Emitter.after(buffer.owner)
    body = function_frame().body
    later = next((op for op in body.ops if not isinstance(op, tirx.AssumeShapeOp)), None)
    emitter = Emitter(body.add_op) if later is None else Emitter.before(later)
    emitter.location = IRBuilder.current().location
    return emitter


def _name_layout(spec: Buffer, buffer: SSAValue) -> None:
    """Give a meaning to the variables that stand for the buffer's strides and its offset."""
    frame = function_frame()
    for axis, variable in [(None, spec.elem_offset), *enumerate(spec.strides or ())]:
        if isinstance(variable, Var) and variable not in frame.bound:
            frame.derived[variable] = lambda axis=axis: Offset(buffer, axis).emit_index(
                lowering(_after(buffer))
            )


def _add_parameter(frame: PrimFuncFrame, name: str, type: Attribute) -> SSAValue:
    value = frame.body.insert_arg(type, len(frame.body.args))
    set_name(value, name)
    return value


def arg(name: str, spec: Buffer | handle | Var) -> Any:
    """Add a parameter: a `T.Buffer`, a `T.handle()` or a scalar such as `T.int32()`."""
    frame = innermost(PrimFuncFrame, "parameters are declared at the top of a prim_func")
    if isinstance(spec, Buffer):
        return _bind_parameter(arg(name, handle()), spec)
    if isinstance(spec, handle):
        parameter = handle()
        parameter.value = _add_parameter(frame, name, i64)
        frame.unmatched[parameter.value] = None
        return parameter
    if not isinstance(spec, Var):
        raise ScriptError(
            f"the parameter {name} needs a type: T.Buffer(...), T.handle, or a scalar such as T.int32"
        )
    if spec.lanes:
        raise ScriptError(f"T.{spec.dtype} needs a value: a parameter or a size cannot be a vector")
    if spec.type in (INT32, INT64):
        value = _add_parameter(frame, name, INDEX)
        frame.scalars[value] = spec.type
    else:
        value = _add_parameter(frame, name, spec.type.storage)
    if spec in frame.bound:
        frame.pass_size(spec, value)
    if spec.type.kind == "uint":
        value = lowering().emitter.value(UnrealizedConversionCastOp.get([value], [spec.type.value]))
    spec.rename(name)
    frame.bound[spec] = value
    frame.sizes_by_name[name] = spec
    return spec


def _bind_parameter(parameter: handle, spec: Buffer) -> BufferValue:
    frame = function_frame()
    if parameter.value not in frame.unmatched:
        raise ScriptError("this handle is not a parameter, or already has a buffer")
    assert parameter.value is not None
    del frame.unmatched[parameter.value]
    spec.check_no_offset()
    extents, shape = spec.resolve()
    if not all(size.value.owner is frame.body for extent in shape for size in extent.vars):
        raise ScriptError("the shape of a parameter may only depend on sizes and on scalar parameters")
    strides = spec.uneven_strides(shape)
    if spec.lanes:
        if strides is not None:
            raise ScriptError("a parameter of vectors cannot have strides")
        shape.append(const(spec.lanes))
    value = Rewriter.replace_value_with_new_type(
        parameter.value, buffers.buffer_type(spec.dtype, shape, spec.scope)
    )
    if any(extent.terms for extent in shape):
        _after(value).add(tirx.AssumeShapeOp.make(shape, [value]))
    if strides is not None:
        frame.declared_strides[value] = strides
    if strides is not None or any(map(_is_open, spec.strides or ())):
        frame.strided.append(value)
    if spec.lanes:
        parameter.buffer = Window(value, extents, spec.dtype_name, owns_memory=True)
    else:
        _name_layout(spec, value)
        parameter.buffer = BufferValue(value, extents)
    return parameter.buffer


def _start_and_length(index: Operand | slice) -> tuple[Operand, Operand]:
    if not isinstance(index, slice):
        return index, 1
    if index.step is not None:
        raise ScriptError("the region of a view cannot have a step")
    return index.start, index.stop - index.start


def _view(source: SSAValue, starts: list[Operand], lengths: list[Operand], spec: Buffer) -> BufferValue:
    spec.check_no_offset()
    lower = lowering()
    frame = function_frame()
    source_type = buffers.dtype_of(source)
    dropped = len(lengths) - len(spec.shape)
    if spec.dtype_name != source_type.name or dropped < 0:
        raise ScriptError(
            f"a view of {name_of(source)} has dtype {source_type} and at most {len(lengths)} axes"
        )
    extents = [1] * dropped + spec.shape
    for axis, (extent, length) in enumerate(zip(extents, lengths)):
        if isinstance(extent, Var) and extent not in frame.bound:
            frame.bound[extent] = lower.emitter.value(tirx.IndexOp.get(lower.index(length)))
        elif lower.index(extent) != lower.index(length):
            raise ScriptError(
                f"the shape of the view differs from its region on axis {axis} of {name_of(source)}"
            )
    origin = [lower.index(start) for start in starts]
    sizes = [lower.index(length) for length in lengths[dropped:]]
    view = lower.emitter.value(tirx.ViewOp.get(source, origin, sizes))
    _name_layout(spec, view)
    return BufferValue(view, spec.shape)


def match_buffer(
    param: handle | BufferValue | Operand,
    shape: object = None,
    dtype: DTypeLike | None = None,
    *args: Any,
    **options: Any,
) -> BufferValue:
    """Give a `T.handle` parameter its shape and type, or make a view of a region such as `A[i, 0:16]`."""
    if isinstance(param, handle):
        if shape is None:
            raise ScriptError("T.match_buffer on a handle needs a shape")
        innermost(PrimFuncFrame, "a handle is matched at the top of its prim_func")
        return _bind_parameter(param, Buffer(shape, dtype or "float32", *args, **options))
    if isinstance(param, BufferValue):
        param = param[[slice(None)] * len(param.shape)]
    if isinstance(param, BufferRegion):
        source = param.buffer.value
        indices = param.indices
    else:
        source, indices, _ = load_of(param).args
    spans = [_start_and_length(index) for index in indices]
    starts = [start for start, _ in spans]
    lengths = [length for _, length in spans]
    if shape is None:
        shape = lengths
    if isinstance(param, BufferRegion) and isinstance(window := param.buffer, Window):
        strides = window.strides[len(lengths) - len(listed(shape)) :]
        return Window(source, listed(shape), window.dtype, strides, window.address(starts))
    return _view(source, starts, lengths, Buffer(shape, dtype or buffers.dtype_of(source), *args, **options))


def _padded_shape(shape: Sequence[Expr], strides: Sequence[Expr]) -> list[Expr] | None:
    """The shape of a contiguous buffer that has these strides, and holds `shape`."""
    padded = [shape[0]]
    for outer, inner, extent in zip(strides, strides[1:], shape[1:]):
        length, rest = outer.divide(inner)
        if rest != 0 or not lowering().limits.proves(length - extent):
            return None
        padded.append(length)
    return padded if strides[-1] == 1 else None


def _allocate(spec: Buffer, annotations: dict[str, Attribute]) -> BufferValue:
    """Strides become padding, as a call may count on them."""
    spec.check_no_offset()
    extents, shape = spec.resolve()
    strides = spec.uneven_strides(shape)
    stored = shape if strides is None else _padded_shape(shape, strides)
    is_flat = stored is None or spec.lanes > 0
    if stored is None:
        stored = [sum(((extent - 1) * stride for extent, stride in zip(shape, strides or ())), ONE)]
    if is_flat:
        stored = [product(stored) * (spec.lanes or 1)]
    alloc = tirx.AllocOp.get("buffer", spec.dtype, stored, spec.scope)
    alloc.attributes = annotations
    value = lowering().emitter.value(alloc)
    if is_flat:
        return spec.window(value, extents, owns_memory=True)
    return BufferValue(value, extents)


def _starts_with(spec: Buffer, source: SSAValue) -> bool:
    offset = spec.elem_offset
    if isinstance(offset, Offset):
        return offset.args == (source, None)
    if isinstance(offset, Var) and offset in function_frame().derived:
        return isinstance(source, BlockArgument)  # a parameter starts where its memory does
    return _is_open(offset) or _is_zero(offset)


def _alias(spec: Buffer, source: SSAValue) -> BufferValue:
    """A buffer in the memory of `source`."""
    if isinstance(source.owner, tirx.ViewOp):
        raise ScriptError("a view is not contiguous, so it cannot be reshaped")
    extents = spec.shape
    if _starts_with(spec, source):
        spec.elem_offset = None
        extents, shape = spec.resolve()
        own = buffers.shape_of(source)
        is_alike = spec.dtype_name == buffers.dtype_of(source).name and spec.uneven_strides(shape) is None
        if is_alike and product(shape) == product(own) and tuple(shape) != own:
            return reshaped(source, extents)
        if is_alike:
            spec.strides = None
    return spec.window(root_buffer(source), extents)


def _own_annotations(given: object) -> dict[str, Attribute]:
    """Without the notes that TVM's lowering leaves on an allocation, for which the strides already stand."""
    annotations = annotations_of(given)  # pyright: ignore[reportArgumentType]
    for key in ("buffer_allocated_addr", "buffer_data_alignment"):
        annotations.pop(key, None)
    if stir.DIM_ALIGN in annotations:
        wishes = from_attribute(annotations[stir.DIM_ALIGN])
        if isinstance(wishes, list) and all(isinstance(wish, list) and len(wish) == 4 for wish in wishes):
            del annotations[stir.DIM_ALIGN]
    return annotations


def decl_buffer(shape: object, dtype: DTypeLike = "float32", *args: Any, **options: Any) -> BufferValue:
    """A new buffer; with `data=A.data` or a handle, one in that memory."""
    annotations = _own_annotations(options.pop("annotations", None))
    spec = Buffer(shape, dtype, *args, **options)
    data = spec.data
    if data is None:
        return _allocate(spec, annotations)
    if isinstance(data, handle):
        if data.buffer is None:
            return _bind_parameter(data, spec)
        data = data.buffer.data
    if not isinstance(data, BufferData):
        raise ScriptError("data must be A.data for a buffer A, or a parameter that is a T.handle")
    return _alias(spec, data.buffer.value)


def alloc_local(shape: object, dtype: DTypeLike = "float32", **options: Any) -> BufferValue:
    return decl_buffer(shape, dtype, scope="local", **options)


def alloc_shared(shape: object, dtype: DTypeLike = "float32", **options: Any) -> BufferValue:
    return decl_buffer(shape, dtype, scope="shared", **options)


class LocalScalar:
    """A variable that can be assigned to: a buffer of one element, or of one per lane."""

    def __init__(self, dtype: DTypeLike = "float32", scope: str = "local") -> None:
        self.type = str(dtype)
        type, lanes = split_dtype(dtype)
        self.buffer = alloc_local((lanes or 1,), type)
        self.rename = self.buffer.rename
        self.first_value: Operand | None = None
        """What gave the variable its type, if that was not declared."""

    def as_expr(self) -> PrimExpr:
        return self.buffer.vload([0], self.type)

    def assign(self, value: Operand) -> None:
        masked_store(self.as_expr(), value, None)


def bind(value: Operand, type_annotation: DTypeLike | None = None) -> PrimExpr:
    """A let binding: the value as it is now, whatever is stored afterwards."""
    if type_annotation is not None:
        value = cast(value, type_annotation)
    expr = convert(value)
    lower = lowering()
    if expr.type.kind == "bool":
        is_index_arithmetic = lower.conditions(expr) is not None
    else:
        is_index_arithmetic = lower.as_index(expr, "subscript") is not None
    if expr.op == "value":  # a plain copy, so that naming it does not rename the value
        return PrimExpr(expr.op, expr.args, expr.type, expr.lanes)
    if is_index_arithmetic or expr.op in ("const", "size"):
        return expr
    return Value(lower.value(expr), expr.type)
