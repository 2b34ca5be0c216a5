"""Reads an op of `linalg` as one block in its loops."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.abstract_ops import NamedOperation
from xdsl.ir import Attribute, Operation, SSAValue

from xtir.dialects import stir
from xtir.dialects.index import Expr
from xtir.dialects.kernels.linalg import cast, compute
from xtir.dialects.kernels.rewriting import free_values, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.passes.upstream.reading.arrays import Array, Splat, Window
from xtir.passes.upstream.reading.frame import Frame, Meaning, as_number, reads
from xtir.passes.upstream.reading.structured import STRUCTURED, Structure, applied

_INHERENT = ("cast", "dilations", "strides", "indexing_maps", "permutation", "operandSegmentSizes")


def _annotations(op: Operation) -> dict[str, Attribute]:
    """The marks that a user has put on the op, by which a transform script may find its block."""
    return {key: mark for key, mark in op.attributes.items() if key not in _INHERENT and "linalg." not in key}


@reads(linalg.FillOp)
def read_fill(frame: Frame, op: linalg.FillOp) -> list[Meaning]:
    """A filled tensor needs no buffer until something is written over it."""
    value, output = op.operands
    target = frame.array(output)
    number = cast(frame.number(value), dtypes.of(value.type), target.dtype, frame.kernel.emitter)
    filled = Splat(target.dtype, target.shape, number)
    if isinstance(output.type, TensorType):
        return [filled] * len(op.results)
    nest = frame.kernel.copy(filled, frame.window(output))
    assert nest is not None
    nest.block.attributes |= _annotations(op)
    return []


@reads(linalg.IndexOp)
def read_index(frame: Frame, op: linalg.IndexOp) -> list[Meaning]:
    block = frame.kernel.block.parent_op()
    while not isinstance(block, stir.BlockOp):
        assert block is not None
        block = block.parent_op()
    return [block.axes[op.dim.value.data].var.expr]


def _extents(frame: Frame, structure: Structure) -> list[Expr]:
    op = structure.op
    extents: list[Expr] = []
    pairs: list[tuple[Expr, Expr]] = []
    for span in structure.spans():
        sizes = [frame.array(op.operands[operand]).shape[axis] for operand, axis in span]
        extent = min(sizes, key=lambda size: len(size.terms))
        extents.append(extent)
        pairs += [(extent, size) for size in sizes]
    frame.kernel.require_equal(pairs, f"the shapes of the operands of {op.name}")
    return extents


def _outputs(frame: Frame, structure: Structure) -> list[Window]:
    op = structure.op
    numbers = range(structure.inputs, len(op.operands))
    if not any(isinstance(op.operands[number].type, TensorType) for number in numbers):
        return [frame.window(op.operands[number]) for number in numbers]
    if len(op.results) != len(numbers):
        raise XtirError(f"{op.name} on tensors has one result for each output", op)
    return [
        frame.destination(op, number, result, is_read=not structure.overwrites(number))
        for number, result in zip(numbers, op.results)
    ]


def _init(
    frame: Frame, structure: Structure, extents: Sequence[Expr], outputs: Sequence[Window]
) -> Splat | None:
    """The fill before it, if the op reduces into each of those elements in at least one step."""
    op = structure.op
    steps = [extent.constant or 0 for extent, kind in zip(extents, structure.kinds) if kind == "R"]
    if len(outputs) != 1 or min(steps, default=0) < 1 or not structure.visits_all_of(-1):
        return None
    inside = [value for inner in walk(op)[1:] for value in inner.operands]
    for value in (*op.operands[:-1], *set(inside).intersection(free_values(op))):
        used = frame.meanings[value]
        if isinstance(used, Window) and used.buffer is outputs[0].buffer:
            return None
    return frame.kernel.take_back_fill(outputs[0])


def _results(frame: Frame, op: Operation, elements: Sequence[SSAValue]) -> list[SSAValue]:
    emitter = frame.kernel.emitter
    if isinstance(op, NamedOperation):
        return [compute(op, elements, emitter)]
    return [as_number(result, emitter) for result in frame.read(op.regions[0].block, elements)]


@reads(*STRUCTURED)
def read_structured(frame: Frame, op: Operation) -> list[Meaning]:
    """What is loaded and not used is removed later."""
    kernel = frame.kernel
    structure = Structure.of(op)
    extents = _extents(frame, structure)
    outputs = _outputs(frame, structure)
    start = _init(frame, structure, extents, outputs)
    nest = kernel.nest(structure.label, extents, structure.kinds)
    nest.block.attributes |= _annotations(op)
    places = [applied(map, nest.axes) for map in structure.maps]
    with kernel.inside(nest.block.body):
        body = kernel.emitter
        if start is not None:
            init = body.into(body.add(stir.InitOp.get()).body)
            outputs[0].store(start.load([], init), places[-1], init)
        sources = [*(frame.meanings[value] for value in op.operands[: structure.inputs]), *outputs]
        elements = [
            source.load(place, body) if isinstance(source, Array) else as_number(source, body)
            for source, place in zip(sources, places)
        ]
        results = _results(frame, op, elements)
        if [value.type for value in results] != [output.dtype.value for output in outputs]:
            raise XtirError(f"{op.name} must yield one element of each of its outputs", op)
        for value, output, place in zip(results, outputs, places[structure.inputs :]):
            output.store(value, place, body)
    return list(outputs[: len(op.results)])
