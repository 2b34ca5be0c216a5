"""Reads the ops of `memref`, `tensor` and `bufferization`, and dense constants."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import cast

from xdsl.dialects import affine, arith, bufferization, memref, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseIntOrFPElementsAttr, StringAttr, TensorType
from xdsl.ir import Operation, SSAValue

from xtir.dialects.index import ONE, Expr, const
from xtir.dialects.index.expr import product
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.upstream.reading.arrays import Array, Splat
from xtir.passes.upstream.reading.frame import Frame, Meaning, as_number, element_of, reads, sizes_of
from xtir.passes.upstream.reading.scalars import read_other
from xtir.passes.upstream.reading.structured import applied

LARGEST_CONSTANT = 4096
"""In elements, each of which takes a store."""

Slice = memref.SubviewOp | tensor.ExtractSliceOp | tensor.InsertSliceOp


def _dense(frame: Frame, name: str, data: DenseIntOrFPElementsAttr, at: Operation) -> Array:
    dtype = element_of(data.get_type(), at)
    shape = data.get_shape() or ()
    numbers = cast(Sequence[float], data.get_values())
    if numbers and len(set(map(repr, numbers))) == 1:
        return Splat(dtype, tuple(map(const, shape)), frame.kernel.prologue.constant(numbers[0], dtype))
    if len(numbers) > LARGEST_CONSTANT:
        problem = f"a constant of more than {LARGEST_CONSTANT:,} elements cannot be part of a kernel"
        raise XtirError(f"{problem}; pass it as an argument", at)
    return frame.kernel.table(name, dtype, shape, numbers)


@reads(arith.ConstantOp)
def read_constant(frame: Frame, op: arith.ConstantOp) -> list[Meaning]:
    if isinstance(op.value, DenseIntOrFPElementsAttr) and isinstance(op.result.type, TensorType):
        return [_dense(frame, name_of(op.result, "constant"), op.value, op)]
    return read_other(frame, op)


@reads(memref.GetGlobalOp)
def read_global(frame: Frame, op: memref.GetGlobalOp) -> list[Meaning]:
    name = op.name_.string_value()
    if name not in frame.globals:
        found = frame.symbols.globals.get(name)
        if found is None or not isinstance(found.initial_value, DenseIntOrFPElementsAttr):
            raise XtirError(f"there is no memref.global @{name}", op)
        frame.globals[name] = _dense(frame, name, found.initial_value, found)
    return [frame.globals[name]]


@reads(memref.AllocOp, memref.AllocaOp)
def read_alloc(frame: Frame, op: memref.AllocOp | memref.AllocaOp) -> list[Meaning]:
    """Nothing here can tell its layout, so it is contiguous whatever its type says."""
    shape = frame.mixed(sizes_of(op.memref), op.dynamic_sizes)
    space = op.memref.type.memory_space
    scope = space.data if isinstance(space, StringAttr) else "global"
    return [frame.kernel.allocate(name_of(op.memref, "buffer"), element_of(op.memref.type, op), shape, scope)]


@reads(memref.DeallocOp)
def read_dealloc(frame: Frame, op: memref.DeallocOp) -> None:
    """A buffer is freed with its region."""


@reads(tensor.EmptyOp, bufferization.AllocTensorOp)
def read_empty(frame: Frame, op: tensor.EmptyOp | bufferization.AllocTensorOp) -> list[Meaning]:
    if isinstance(op, bufferization.AllocTensorOp) and op.copy is not None:
        return read_copying(frame, op, op.copy)
    dtype = element_of(op.tensor.type, op)
    return [Splat(dtype, tuple(frame.mixed(sizes_of(op.tensor), op.dynamic_sizes)), None)]


@reads(tensor.SplatOp)
def read_splat(frame: Frame, op: tensor.SplatOp) -> list[Meaning]:
    shape = frame.mixed(sizes_of(op.result), op.dynamicSizes)
    return [Splat(element_of(op.result.type, op), tuple(shape), frame.number(op.input))]


@reads(tensor.FromElementsOp)
def read_elements(frame: Frame, op: tensor.FromElementsOp) -> list[Meaning]:
    sizes = sizes_of(op.result)
    dtype = element_of(op.result.type, op)
    target = frame.kernel.allocate(name_of(op.result, "tensor"), dtype, list(map(const, sizes)))
    for indices, element in zip(itertools.product(*map(range, sizes)), op.elements):
        target.store(frame.number(element), list(map(const, indices)), frame.kernel.emitter)
    return [target]


@reads(memref.DimOp, tensor.DimOp)
def read_dim(frame: Frame, op: memref.DimOp | tensor.DimOp) -> list[Meaning]:
    shape = frame.array(op.source).shape
    axis = frame.index(op.index).constant
    if axis is None or not 0 <= axis < len(shape):
        raise XtirError(f"the axis of {op.name} must be a constant below the rank", op)
    return [shape[axis]]


def _subscripts(frame: Frame, op: Operation, first: int) -> list[Expr]:
    indices = frame.indices(op.operands[first:])
    if isinstance(op, affine.LoadOp | affine.StoreOp):
        return applied(op.map.data, indices)
    return indices


@reads(memref.LoadOp, affine.LoadOp, tensor.ExtractOp)
def read_load(frame: Frame, op: Operation) -> list[Meaning]:
    return [frame.array(op.operands[0]).load(_subscripts(frame, op, 1), frame.kernel.emitter)]


@reads(memref.StoreOp, affine.StoreOp)
def read_store(frame: Frame, op: memref.StoreOp | affine.StoreOp) -> None:
    frame.window(op.memref).store(frame.number(op.value), _subscripts(frame, op, 2), frame.kernel.emitter)


@reads(tensor.InsertOp)
def read_insert(frame: Frame, op: tensor.InsertOp) -> list[Meaning]:
    target = frame.destination(op, 1, op.result)
    target.store(frame.number(op.scalar), frame.indices(op.indices), frame.kernel.emitter)
    return [target]


@reads(memref.CopyOp)
def read_copy(frame: Frame, op: memref.CopyOp) -> None:
    frame.kernel.copy(frame.array(op.source), frame.window(op.destination))


@reads(bufferization.ToTensorOp, bufferization.ToBufferOp, bufferization.CloneOp)
def read_copying(frame: Frame, op: Operation, source: SSAValue | None = None) -> list[Meaning]:
    """A later write to the memref must not show in the tensor."""
    (result,) = op.results
    frame.owned.add(result)
    return [frame.kernel.copy_of(frame.array(source or op.operands[0]), name_of(result, "copy"))]


@reads(bufferization.MaterializeInDestinationOp)
def read_materialize(frame: Frame, op: bufferization.MaterializeInDestinationOp) -> list[Meaning]:
    if op.results:
        return [frame.array(op.source)]
    frame.kernel.copy(frame.array(op.source), frame.window(op.dest))
    return []


@reads(memref.CastOp, memref.AssumeAlignmentOp, tensor.CastOp)
def read_cast(frame: Frame, op: Operation) -> list[Meaning]:
    element_of(op.results[0].type, op)
    return [frame.array(op.operands[0])]


def _kept_axes(op: Slice, part: SSAValue) -> list[int]:
    """The axes that the type of the part still has. It may lack those of size one."""
    wanted = list(sizes_of(part))
    kept: list[int] = []
    for axis, size in enumerate(op.static_sizes.get_values()):
        if wanted and wanted[0] == size:
            del wanted[0]
            kept.append(axis)
        elif size != 1:
            break
    else:
        if not wanted:
            return kept
    raise XtirError(f"the sizes of {op.name} do not fit {part.type}", op)


def _box(frame: Frame, op: Slice, part: SSAValue) -> tuple[list[Expr], list[Expr], list[Expr], list[int]]:
    offsets = frame.mixed(op.static_offsets, op.offsets)
    sizes = frame.mixed(op.static_sizes, op.sizes)
    return offsets, sizes, frame.mixed(op.static_strides, op.strides), _kept_axes(op, part)


@reads(memref.SubviewOp, tensor.ExtractSliceOp)
def read_slice(frame: Frame, op: memref.SubviewOp | tensor.ExtractSliceOp) -> list[Meaning]:
    return [frame.array(op.source).sliced(*_box(frame, op, op.result))]


@reads(tensor.InsertSliceOp)
def read_insert_slice(frame: Frame, op: tensor.InsertSliceOp) -> list[Meaning]:
    target = frame.destination(op, 1, op.result)
    frame.kernel.copy(frame.array(op.source), target.sliced(*_box(frame, op, op.source)))
    return [target]


def _groups(op: Operation) -> list[list[int]]:
    assert isinstance(
        op, memref.CollapseShapeOp | memref.ExpandShapeOp | tensor.CollapseShapeOp | tensor.ExpandShapeOp
    )
    return [[axis.value.data for axis in group] for group in op.reassociation]


@reads(memref.CollapseShapeOp, tensor.CollapseShapeOp)
def read_collapse(frame: Frame, op: Operation) -> list[Meaning]:
    return [frame.array(op.operands[0]).collapsed(_groups(op))]


def _expanded(frame: Frame, source: Array, groups: Sequence[Sequence[int]], shape: Sequence[Expr]) -> Array:
    merged = [product([shape[axis] for axis in group]) for group in groups]
    frame.kernel.require_equal(list(zip(source.shape, merged)), "the sizes before and after a reshape")
    return source.expanded(groups, shape)


@reads(memref.ExpandShapeOp, tensor.ExpandShapeOp)
def read_expand(frame: Frame, op: memref.ExpandShapeOp | tensor.ExpandShapeOp) -> list[Meaning]:
    shape = frame.mixed(op.static_output_shape, op.operands[1:])
    return [_expanded(frame, frame.array(op.src), _groups(op), shape)]


@reads(tensor.ReshapeOp)
def read_reshape(frame: Frame, op: tensor.ReshapeOp) -> list[Meaning]:
    sizes = sizes_of(op.result)
    source = frame.array(op.source)
    if DYNAMIC_INDEX in sizes or not sizes or not source.shape:
        raise XtirError("tensor.reshape needs axes, and a result of known shape; use tensor.expand_shape", op)
    flat = source.collapsed([range(len(source.shape))])
    return [_expanded(frame, flat, [range(len(sizes))], list(map(const, sizes)))]


@reads(tensor.ConcatOp)
def read_concat(frame: Frame, op: tensor.ConcatOp) -> list[Meaning]:
    parts = [frame.array(value) for value in op.inputs]
    axis = op.dim.value.data
    shape = list(parts[0].shape)
    shape[axis] = sum((part.shape[axis] for part in parts), const(0))
    target = frame.kernel.allocate(name_of(op.result, "tensor"), parts[0].dtype, shape)
    offsets = [const(0)] * len(shape)
    for part in parts:
        shape[axis] = part.shape[axis]
        frame.kernel.copy(part, target.sliced(offsets, shape, [ONE] * len(shape), range(len(shape))))
        offsets[axis] += part.shape[axis]
    frame.owned.add(op.result)
    return [target]


@reads(tensor.PadOp)
def read_pad(frame: Frame, op: tensor.PadOp) -> list[Meaning]:
    """All of the result gets the padding, and then its middle gets the source."""
    kernel = frame.kernel
    source = frame.array(op.source)
    low = frame.mixed(op.static_low, op.low)
    high = frame.mixed(op.static_high, op.high)
    shape = [before + size + after for before, size, after in zip(low, source.shape, high)]
    target = kernel.allocate(name_of(op.result, "tensor"), source.dtype, shape)
    nest = kernel.nest("pad", shape)
    with kernel.inside(nest.block.body):
        (padding,) = frame.read(op.region.block, nest.axes)
        target.store(as_number(padding, kernel.emitter), nest.axes, kernel.emitter)
    kernel.copy(source, target.sliced(low, source.shape, [ONE] * len(shape), range(len(shape))))
    frame.owned.add(op.result)
    return [target]
