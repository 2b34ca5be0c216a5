"""Declares parameters, buffers and views, and reads and writes them."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from xdsl.dialects.builtin import UnrealizedConversionCastOp, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.rewriter import Rewriter

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr, const
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import INDEX, INT32, INT64
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import name_of, set_name
from xtir.script.ir_builder.attributes import annotations_of
from xtir.script.ir_builder.base import IRBuilder, listed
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
    truth,
)
from xtir.script.ir_builder.tirx.frames import (
    PrimFuncFrame,
    function_frame,
    innermost,
    lowering,
)
from xtir.script.ir_builder.tirx.lowering import Lowering
from xtir.script.ir_builder.tirx.pointers import BufferPointer, pointer_into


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
        self.dtype = dtypes.named(dtype)
        self.data = data
        self.strides = strides
        self.scope = scope or "global"
        self.elem_offset = elem_offset
        if layout not in (None, "default"):
            raise ScriptError("buffer layouts are not supported")
        if not isinstance(self.scope, str):
            raise ScriptError('a scope is a string, such as "local"')
        for offset in (elem_offset, byte_offset):
            if not isinstance(offset, Var | TypeVar | str | None) and convert(offset).args != (0,):
                raise ScriptError("a buffer cannot have an offset; use T.match_buffer on a region")

    def __class_getitem__(cls, key: object) -> Buffer:
        if isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str):
            return cls(*key)
        return cls(key)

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

    def check_contiguous(self, shape: Sequence[Expr]) -> None:
        if self.strides and len(self.strides) != len(shape):
            raise ScriptError(f"{len(self.strides)} strides are given for {len(shape)} axes")
        for axis, stride in enumerate(self.strides or ()):
            expected = product(shape[axis + 1 :])
            if isinstance(stride, str) or (isinstance(stride, Var) and stride not in function_frame().bound):
                continue  # whatever the caller's array has, and that is contiguous
            if lowering().index(stride) != expected:
                raise ScriptError("buffers are contiguous and row-major; give the padding an extent instead")


class handle:
    """The type of a parameter that `T.match_buffer` turns into a buffer."""

    def __init__(self, dtype: DTypeLike | None = None, storage_scope: str = "global") -> None:
        self.value: SSAValue | None = None


@dataclass
class BufferData:
    buffer: BufferValue


class Offset(PrimExpr):
    """Where a buffer starts in the memory behind it, or with an axis, its stride there. In elements."""

    def __init__(self, buffer: SSAValue, axis: int | None) -> None:
        super().__init__("offset", [buffer, axis], function_frame().index_type(), 0)

    def emit(self, lower: Lowering) -> SSAValue:
        return lower.emitter.op("arith.index_cast", self.emit_index(lower), to=self.type.value)

    def emit_index(self, lower: Lowering) -> SSAValue:
        buffer, axis = self.args

        def offset(moved: int | None) -> Expr:
            place = [const(int(n == moved)) for n in range(len(buffers.shape_of(buffer)))]
            return var(lower.emitter.value(tirx.OffsetOp.get(buffer, place))).expr

        if axis is None:
            return lower.emitter.index(offset(None))
        return lower.emitter.index(offset(axis) - offset(None))


def _name_layout(spec: Buffer, buffer: SSAValue) -> None:
    """Give a meaning to the variables that stand for the buffer's strides and its offset."""
    frame = function_frame()
    for axis, variable in [(None, spec.elem_offset), *enumerate(spec.strides or ())]:
        if isinstance(variable, Var) and variable not in frame.bound:
            frame.derived[variable] = lambda axis=axis: Offset(buffer, axis).emit_index(lowering())


class BufferValue:
    """A buffer of the function being built. Subscripts give loads, and slices give regions."""

    def __init__(self, value: SSAValue, shape: Sequence[Any]) -> None:
        self.value = value
        self.shape = tuple(shape)

    @property
    def dtype(self) -> str:
        return buffers.dtype_of(self.value).name

    @property
    def data(self) -> BufferData:
        return BufferData(self)

    @property
    def elem_offset(self) -> PrimExpr:
        return Offset(self.value, None)

    @property
    def strides(self) -> list[PrimExpr]:
        return [Offset(self.value, axis) for axis in range(len(self.shape))]

    def access_ptr(
        self, access_mask: str | int, ptr_type: str = "handle", offset: Operand = 0, **_: object
    ) -> BufferPointer:
        """A pointer to the first element, which a call may use to read ("r"), write ("w") or both."""
        return pointer_into(self.value, access_mask, offset)

    def rename(self, name: str) -> None:
        set_name(self.value, name)

    def view(self, *shape: object) -> BufferValue:
        """The same elements under another shape."""
        return decl_buffer(shape, self.dtype, data=self.data)

    def vload(self, begin: object, dtype: DTypeLike | None = None) -> PrimExpr:
        """The element at `begin`; with a `dtype` such as "float32x4", it and the following ones."""
        type, lanes = split_dtype(dtype or self.dtype)
        if type.name != self.dtype:
            raise ScriptError(f"{name_of(self.value)} holds {self.dtype}, not {type}")
        indices = listed(begin)
        if lanes:
            indices[-1] = make_ramp(indices[-1], 1, lanes)
        return convert(self[indices])

    def vstore(self, begin: object, value: Operand) -> None:
        """Write a scalar, or the lanes of a vector, from `begin` on."""
        dtype = dtype_name(buffers.dtype_of(self.value), convert(value).lanes)
        masked_store(self.vload(begin, dtype), value, None)

    def __getitem__(self, key: object) -> PrimExpr | BufferRegion:
        indices = listed(key)
        if len(indices) != len(self.shape):
            raise ScriptError(
                f"{name_of(self.value)} has {len(self.shape)} axes, but {len(indices)} indices are given"
            )
        if any(isinstance(index, slice) for index in indices):
            return BufferRegion(self, indices)
        places = [convert(index) for index in indices]
        lanes = PrimExpr("indices", places, INT64).lanes
        return PrimExpr("load", [self.value, places, None], buffers.dtype_of(self.value), lanes)

    def __setitem__(self, key: object, value: Operand) -> None:
        masked_store(self[key], value, None)

    def __iter__(self) -> NoReturn:
        raise ScriptError("a buffer cannot be iterated over; loop over its indices")


def _with_ends(index: Operand | slice, extent: Operand) -> Operand | slice:
    if not isinstance(index, slice):
        return index
    if index.start is None:
        index = slice(0, index.stop, index.step)
    if index.stop is None:
        index = slice(index.start, extent, index.step)
    return index


def _as_lanes(index: Operand | slice) -> Operand:
    if not isinstance(index, slice):
        return index
    lower = lowering()
    step = 1 if index.step is None else index.step
    length = lower.index(index.stop) - lower.index(index.start)
    return make_ramp(index.start, step, length.ceildiv(lower.index(step)).constant)


class BufferRegion:
    """Slices of a buffer. As a value, a region with one slice of constant length is a vector."""

    def __init__(self, buffer: BufferValue, indices: Sequence[Operand | slice]) -> None:
        self.buffer = buffer
        self.indices = [_with_ends(index, extent) for index, extent in zip(indices, buffer.shape)]

    def as_expr(self) -> PrimExpr:
        return convert(self.buffer[[_as_lanes(index) for index in self.indices]])


def checked_lanes(lanes: object) -> int:
    if not isinstance(lanes, numbers.Integral) or not 1 <= int(lanes) <= 1024:
        raise ScriptError("a vector needs a constant number of lanes from 1 to 1024")
    return int(lanes)


def make_ramp(base: Operand, stride: Operand, lanes: object) -> PrimExpr:
    """The vector `base, base + stride, ...`."""
    start = convert(base)
    return PrimExpr("ramp", [start, convert(stride)], start.type, checked_lanes(lanes))


def load_of(place: Operand) -> PrimExpr:
    load = convert(place)
    if load.op != "load":
        raise ScriptError("expected an element of a buffer, such as A[i]")
    return load


def masked_load(place: Operand, mask: Operand) -> PrimExpr:
    """The lanes of `place` that `mask` turns on, and zero in the others."""
    load = load_of(place)
    return PrimExpr("load", [*load.args[:2], truth(mask)], load.type, load.lanes)


def masked_store(place: Operand, value: Operand, mask: Operand | None) -> None:
    """Write the lanes of `place` that `mask` turns on."""
    load = load_of(place)
    lower = lowering()
    expr = cast(value, load.type)
    if expr.lanes not in (0, load.lanes):
        raise ScriptError(f"{expr.lanes} lanes cannot be stored in {load.lanes or 1}")
    stored = lower.emitter.broadcast(lower.value(expr), load.lanes)
    enabled = None
    if mask is not None:
        enabled = lower.value(truth(mask))
    buffer, indices, _ = load.args
    lower.emitter.add(tirx.StoreOp.get(stored, buffer, [lower.index(index) for index in indices], enabled))


def buffer_store(buffer: BufferValue, value: Operand, indices: object) -> None:
    buffer[indices] = value


def prefetch(place: Operand) -> None:
    """Ask the CPU to bring an element into its cache."""
    buffer, indices, _ = load_of(place).args
    lower = lowering()
    lower.emitter.add(tirx.PrefetchOp.get(buffer, [lower.index(index) for index in indices]))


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
    frame = innermost(PrimFuncFrame, "a handle is matched at the top of its prim_func")
    if parameter.value not in frame.unmatched:
        raise ScriptError("this handle is not a parameter, or already has a buffer")
    assert parameter.value is not None
    del frame.unmatched[parameter.value]
    extents, shape = spec.resolve()
    spec.check_contiguous(shape)
    value = Rewriter.replace_value_with_new_type(
        parameter.value, buffers.buffer_type(spec.dtype, shape, spec.scope)
    )
    if any(extent.terms for extent in shape):
        later = next((op for op in frame.body.ops if not isinstance(op, tirx.AssumeShapeOp)), None)
        emitter = lowering().emitter
        if later is not None:
            emitter = Emitter.before(later)
        emitter.location = IRBuilder.current().location
        emitter.add(tirx.AssumeShapeOp.make(shape, [value]))
    _name_layout(spec, value)
    return BufferValue(value, extents)


def _start_and_length(index: Operand | slice) -> tuple[Operand, Operand]:
    if not isinstance(index, slice):
        return index, 1
    if index.step is not None:
        raise ScriptError("the region of a view cannot have a step")
    return index.start, index.stop - index.start


def _view(source: SSAValue, starts: list[Operand], lengths: list[Operand], spec: Buffer) -> BufferValue:
    lower = lowering()
    frame = function_frame()
    source_type = buffers.dtype_of(source)
    dropped = len(lengths) - len(spec.shape)
    if spec.dtype is not source_type or dropped < 0:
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
    return _view(source, starts, lengths, Buffer(shape, dtype or buffers.dtype_of(source), *args, **options))


def decl_buffer(shape: object, dtype: DTypeLike = "float32", *args: Any, **options: Any) -> BufferValue:
    """A new buffer; with `data=A.data`, the elements of `A` under another shape."""
    annotations = annotations_of(options.pop("annotations", None))
    spec = Buffer(shape, dtype, *args, **options)
    extents, sizes = spec.resolve()
    emitter = lowering().emitter
    if spec.data is None:  # strides of a temporary only pad it, which no program can observe
        alloc = tirx.AllocOp.get("buffer", spec.dtype, sizes, spec.scope)
        alloc.attributes = annotations
        return BufferValue(emitter.value(alloc), extents)
    if not isinstance(spec.data, BufferData) or spec.data.buffer.dtype != spec.dtype.name:
        raise ScriptError(f"data must be A.data for a buffer A of dtype {spec.dtype}")
    spec.check_contiguous(sizes)
    return BufferValue(emitter.value(tirx.ReshapeOp.get(spec.data.buffer.value, sizes)), extents)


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
