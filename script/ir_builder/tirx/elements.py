"""The buffers of the function being built, and how their elements are read and written."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr, const
from xtir.dialects.index.expr import product
from xtir.dialects.support.dtypes import BOOL, INT64
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import name_of, set_name
from xtir.dialects.tirx.memory import root_buffer
from xtir.script.ir_builder.base import listed
from xtir.script.ir_builder.tirx.expr import (
    DTypeLike,
    Operand,
    PrimExpr,
    Value,
    cast,
    convert,
    dtype_name,
    split_dtype,
    truth,
)
from xtir.script.ir_builder.tirx.frames import function_frame, lowering, thread_loops_around
from xtir.script.ir_builder.tirx.lanes import Broadcast, Shuffle, make_ramp, reinterpret
from xtir.script.ir_builder.tirx.lowering import Lowering
from xtir.script.ir_builder.tirx.pointers import BufferPointer, pointer_into

_UNEVEN = "the lanes of an index into a buffer of another type must be evenly spaced"


@dataclass
class BufferData:
    """`A.data`: the memory behind a buffer."""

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


def row_major_strides(shape: Sequence[Operand]) -> list[Operand]:
    return [reduce(operator.mul, shape[axis + 1 :], 1) for axis in range(len(shape))]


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

    def view(self, *shape: Operand) -> BufferValue:
        """The same elements under another shape."""
        function_frame().index_type(*shape)
        return reshaped(self.value, shape)

    def vload(self, begin: object, dtype: DTypeLike | None = None) -> PrimExpr:
        """The element at `begin`; with a `dtype` such as "float32x4", it and the following ones."""
        return convert(self[self._run(begin, dtype or self.dtype)])

    def vstore(self, begin: object, value: Operand) -> None:
        """Write a scalar, or the lanes of a vector, from `begin` on."""
        self[self._run(begin, dtype_name(split_dtype(self.dtype)[0], convert(value).lanes))] = value

    def _run(self, begin: object, dtype: DTypeLike) -> list[Any]:
        type, lanes = split_dtype(dtype)
        own_type, own_lanes = split_dtype(self.dtype)
        if type is not own_type or lanes % (own_lanes or 1):
            raise ScriptError(f"{name_of(self.value)} holds {self.dtype}, not {type}")
        indices = listed(begin)
        if lanes > own_lanes:
            indices[-1] = make_ramp(indices[-1], 1, lanes // (own_lanes or 1))
        return indices

    def __getitem__(self, key: object) -> PrimExpr | BufferRegion:
        indices = listed(key)
        if len(indices) != len(self.shape):
            raise ScriptError(
                f"{name_of(self.value)} has {len(self.shape)} axes, but {len(indices)} indices are given"
            )
        if any(isinstance(index, slice) for index in indices):
            return BufferRegion(self, indices)
        return self._element([convert(index) for index in indices])

    def _element(self, indices: list[PrimExpr]) -> PrimExpr:
        return _load(self.value, indices)

    def __setitem__(self, key: object, value: Operand) -> None:
        masked_store(self[key], value, None)

    def __iter__(self) -> NoReturn:
        raise ScriptError("a buffer cannot be iterated over; loop over its indices")


def _load(buffer: SSAValue, indices: list[PrimExpr]) -> PrimExpr:
    lanes = PrimExpr("indices", indices, INT64).lanes
    return PrimExpr("load", [buffer, indices, None], buffers.dtype_of(buffer), lanes)


def reshaped(source: SSAValue, shape: Sequence[Operand]) -> BufferValue:
    """The elements of a buffer, or its first few, under another shape."""
    lower = lowering()
    sizes = [lower.index(extent) for extent in shape]
    spare = (product(buffers.shape_of(source)) - product(sizes)).constant
    is_a_part = not isinstance(source.owner, tirx.ViewOp) and (spare is None or spare > 0)
    if is_a_part or source in function_frame().declared_strides:
        return Window(root_buffer(source), shape, buffers.dtype_of(source).name)
    return BufferValue(lower.emitter.value(tirx.ReshapeOp.get(source, sizes)), shape)


def _as_operand(expr: Expr) -> PrimExpr:
    return PrimExpr("index", [expr], INT64)


def _indices_at(buffer: SSAValue, address: PrimExpr) -> list[PrimExpr]:
    """The element that lies so many after the first, in the layout that the program has declared."""
    shape = buffers.shape_of(buffer)
    if len(shape) == 1 and buffer not in function_frame().declared_strides:
        return [address]
    contiguous = [product(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = function_frame().declared_strides.get(buffer, contiguous)
    order = list(range(len(shape)))
    if not any(stride.terms for stride in strides):
        order.sort(key=lambda axis: (-strides[axis].offset, shape[axis] == 1))
    indices = [address] * len(shape)
    for axis in order:
        stride = _as_operand(strides[axis])
        indices[axis] = address // stride
        address %= stride
    if order and strides[order[-1]] != 1:  # an address between two elements is out of bounds
        indices[order[-1]] += address * _as_operand(shape[order[-1]])
    return indices


def _runs(address: PrimExpr, length: int) -> PrimExpr:
    """For each lane of `address`, so many neighbouring lanes from `address * length` on."""
    if length == 1:
        return address
    if not address.lanes:
        return make_ramp(address * length, 1, length)
    lower = lowering()
    lane = make_ramp(0, 1, address.lanes * length)
    first, second = (_lane_of(address, number) for number in (0, 1))
    if lower.index(make_ramp(first, second - first, address.lanes)) != lower.index(address):
        raise ScriptError(_UNEVEN)
    if lower.index(second - first) == 1:
        return make_ramp(first * length, 1, lane.lanes)
    return (first + lane // length * (second - first)) * length + lane % length


def _lane_of(expr: PrimExpr, number: int) -> PrimExpr:
    """One lane of a sum of ramps."""
    if expr.op == "ramp":
        return expr.args[0] + expr.args[1] * number
    if expr.op == "broadcast":
        return expr.args[0]
    if not expr.lanes:
        return expr
    if expr.op not in ("add", "sub", "mul", "cast"):
        raise ScriptError(_UNEVEN)
    return PrimExpr(expr.op, [_lane_of(part, number) for part in expr.args], expr.type)


def first_lane(index: PrimExpr) -> PrimExpr:
    return _lane_of(index, 0)


class Window(BufferValue):
    """A buffer in the memory of another, with an offset, strides or a type of its own. It is no op."""

    def __init__(
        self,
        memory: SSAValue,
        shape: Sequence[Any],
        dtype: str,
        strides: Sequence[Operand] | None = None,
        offset: Operand = 0,
        owns_memory: bool = False,
    ) -> None:
        super().__init__(memory, shape)
        self.type, self.lanes = split_dtype(dtype)
        self.stored = buffers.dtype_of(memory)
        self._strides = [convert(stride) for stride in strides or row_major_strides(shape)]
        self._offset = convert(offset)
        self.owns_memory = owns_memory
        if len(self._strides) != len(shape):
            raise ScriptError(f"{len(self._strides)} strides are given for {len(shape)} axes")
        if self.type is not self.stored and BOOL in (self.type, self.stored):
            raise ScriptError(f"the {self.stored} of {name_of(memory)} cannot be read as {self.type}")

    @property
    def dtype(self) -> str:
        return dtype_name(self.type, self.lanes)

    @property
    def elem_offset(self) -> PrimExpr:
        return self._offset

    @property
    def strides(self) -> list[PrimExpr]:
        return self._strides

    def access_ptr(
        self, access_mask: str | int, ptr_type: str = "handle", offset: Operand = 0, **_: object
    ) -> BufferPointer:
        return pointer_into(self.value, access_mask, self._offset + offset, self.dtype)

    def rename(self, name: str) -> None:
        if self.owns_memory:
            super().rename(name)

    def view(self, *shape: Operand) -> BufferValue:
        return Window(self.value, shape, self.dtype, offset=self._offset)

    def address(self, indices: Sequence[Operand]) -> PrimExpr:
        """In its own elements, from the start of the memory."""
        return sum(map(operator.mul, map(convert, indices), self._strides), self._offset)

    def _element(self, indices: list[PrimExpr]) -> PrimExpr:
        address = _runs(self.address(indices), self.lanes or 1)
        if self.type.bits < self.stored.bits:
            word, shift = self._word_and_shift(address)
            return reinterpret(self.type, cast(word >> shift, f"uint{self.type.bits}"))
        stored = self._stored_at(_runs(address, self.type.bits // self.stored.bits))
        if self.type is self.stored:
            return stored
        return reinterpret(dtype_name(self.type, address.lanes), stored)

    def _stored_at(self, address: PrimExpr) -> PrimExpr:
        return _load(self.value, _indices_at(self.value, address))

    def _word_and_shift(self, address: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        """The wider element that holds one of these, as an integer, and the bit at which that starts."""
        ratio = self.stored.bits // self.type.bits
        word = reinterpret(f"uint{self.stored.bits}", self._stored_at(address // ratio))
        return word, cast(address % ratio * self.type.bits, word.type)

    def __setitem__(self, key: object, value: Operand) -> None:
        element = convert(self[key])
        given = cast(value, self.type)
        if given.lanes not in (0, element.lanes):
            raise ScriptError(f"{given.lanes} lanes cannot be stored in {element.lanes or 1}")
        if element.lanes and not given.lanes:
            given = Broadcast(given, element.lanes)
        if self.type.bits < self.stored.bits:
            indices = [_as_lanes(index) for index in BufferRegion(self, listed(key)).indices]
            self._store_parts(_runs(self.address(indices), self.lanes or 1), given)
            return
        place = element if self.type is self.stored else element.args[0]
        masked_store(place, reinterpret(place.dtype, given), None)

    def _store_parts(self, address: PrimExpr, value: PrimExpr) -> None:
        """Change a part of a wider element, and write the rest of it back."""
        if thread_loops_around() and not buffers.is_per_thread(self.value):
            raise ScriptError(
                f"threads cannot store {self.type} in parts of the {self.stored} of {name_of(self.value)}; "
                "declare that buffer with the narrower type"
            )
        lower = lowering()
        bits = reinterpret(f"uint{self.type.bits}", Value(lower.value(value), self.type))
        for lane in range(value.lanes or 1):
            word, shift = self._word_and_shift(_lane_of(address, lane))
            part = cast(Shuffle([bits], [lane]), word.type)
            mask = cast(bits.type.limits[1], word.type) << shift
            masked_store(word.args[0], reinterpret(self.stored, word & ~mask | part << shift), None)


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
