"""Turns `linalg` ops on memrefs into loops and blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.abstract_ops import NamedOperation
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.linalg import cast, compute
from xtir.dialects.kernels.rewriting import clone, free_values, remove_dead_code, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import fresh_name
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.upstream.structured import STRUCTURED, Structure, state_shapes

_MEMREF_OPS = (memref.AllocOp, memref.AllocaOp, memref.DeallocOp, memref.DimOp, memref.LoadOp, memref.StoreOp)


def _tirx_form(op: Operation, indices: Sequence[Expr], emitter: Emitter) -> Sequence[SSAValue]:
    """Emit what stands for an op of `memref`, and return its results. A buffer is freed with its region."""
    match op:
        case memref.AllocOp() | memref.AllocaOp():
            type = buffers.checked_type(op.memref)
            sizes = iter(indices)
            shape = [next(sizes) if size == DYNAMIC_INDEX else const(size) for size in type.get_shape()]
            return [emitter.value(tirx.AllocOp.make(shape, results=[type]))]
        case memref.DimOp():
            shape = buffers.shape_of(op.source)
            axis = indices[0].constant
            if axis is None or not 0 <= axis < len(shape):
                raise XtirError("the axis of memref.dim must be a constant below the rank", op)
            return [emitter.index(shape[axis])]
        case memref.LoadOp():
            return [emitter.value(tirx.LoadOp.get(op.memref, indices))]
        case memref.StoreOp():
            emitter.add(tirx.StoreOp.get(op.value, op.memref, indices))
    return []


class _ConvertMemref(OpPattern[Operation]):
    root = _MEMREF_OPS

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        context = Analysis(op).at(op)
        indices = [
            context.resolve(var(operand).expr) for operand in op.operands if operand.type == dtypes.INDEX
        ]
        rewriter.replace(op, [], _tirx_form(op, indices, Emitter.before(op)))


class _ConvertNumberExtreme(OpPattern[Operation]):
    """`maxnumf` ignores a NaN, where `maximumf` gives it."""

    root = arith.MaxnumfOp, arith.MinnumfOp

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        emitter = Emitter.before(op)

        def unless_nan(value: SSAValue, other: SSAValue) -> SSAValue:
            is_nan = emitter.op("arith.cmpf", value, value, predicate="uno")
            return emitter.op("arith.select", is_nan, other, value)

        lhs, rhs = op.operands
        extreme = emitter.op(op.name.replace("numf", "imumf"), unless_nan(lhs, rhs), unless_nan(rhs, lhs))
        rewriter.replace(op, [], [extreme])


def _local(value: SSAValue, emitter: Emitter) -> SSAValue:
    """A constant is repeated in each block, as primitives move blocks past the ops around them."""
    if isinstance(value.owner, arith.ConstantOp):
        return emitter.value(clone(value.owner))
    return value


def _results(op: Operation, places: list[list[Expr]], axes: list[Expr], emitter: Emitter) -> list[SSAValue]:
    """The new element of each output. What is loaded and not used is removed later."""
    values = {value: _local(value, emitter) for value in free_values(op) if not buffers.is_buffer(value)}
    elements: list[SSAValue] = []
    for operand, place in zip(op.operands, places):
        elements.append(values.get(operand) or emitter.value(tirx.LoadOp.get(operand, place)))
    if isinstance(op, NamedOperation):
        return [compute(op, elements, emitter)]
    body = op.regions[0].block
    values.update(zip(body.args, elements))
    *steps, end = body.ops
    for step in steps:
        if isinstance(step, linalg.IndexOp):
            values[step.result] = emitter.index(axes[step.dim.value.data])
        else:
            emitter.add(clone(step, values))
    return [values[value] for value in end.operands]


def _checked_extents(structure: Structure, emitter: Emitter) -> list[Expr]:
    """The extent of each axis, with an assertion if the operands may disagree."""
    extents: list[Expr] = []
    equalities: list[Expr] = []
    for first, *others in structure.spans():
        extents.append(first.extent)
        for other in others:
            if other.extent != first.extent:
                equalities += [other.extent - first.extent, first.extent - other.extent]
    if equalities:
        message = f"the shapes of the operands of {structure.op.name} differ"
        emitter.add(tirx.AssertOp.get(emitter.test(equalities), message))
    return extents


def _next_user(op: Operation, buffer: SSAValue) -> Operation | None:
    following = op.next_op
    while following is not None and buffer not in free_values(following):
        following = following.next_op
    return following


def _reduces_into_all_of(op: Operation, buffer: SSAValue) -> bool:
    """Whether it reduces into every element of `buffer`, in at least one step, and into nothing else."""
    if not isinstance(op, STRUCTURED) or list(op.operands).count(buffer) != 1:
        return False
    structure = Structure.of(op)
    if op.operands[structure.inputs :] != (buffer,):
        return False
    if any(buffers.is_buffer(value) for inner in op.regions[0].ops for value in inner.operands):
        return False
    spatial = [AffineDimExpr(axis) for axis, kind in enumerate(structure.kinds) if kind == "S"]
    indices = structure.maps[-1].results
    if len(indices) != len(spatial) or set(indices) != set(spatial):
        return False
    steps = [span[0].extent.constant for span, kind in zip(structure.spans(), structure.kinds) if kind == "R"]
    return bool(steps) and all(count is not None and count > 0 for count in steps)


@dataclass
class _ConvertStructured(OpPattern[Operation]):
    root = STRUCTURED
    inits: dict[Operation, SSAValue] = field(default_factory=dict)
    """For a reduction, the number that a fill gave its result."""
    names: set[str] = field(default_factory=set)

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not self._becomes_init(op):
            self._emit_block(Structure.of(op))
        rewriter.erase(op)

    def _becomes_init(self, op: Operation) -> bool:
        if not isinstance(op, linalg.FillOp):
            return False
        user = _next_user(op, op.operands[-1])
        if user is None or not _reduces_into_all_of(user, op.operands[-1]):
            return False
        self.inits[user] = op.operands[0]
        return True

    def _emit_block(self, structure: Structure) -> None:
        op = structure.op
        emitter = Emitter.before(op)
        extents = _checked_extents(structure, emitter)
        name = fresh_name(op.name.removeprefix("linalg."), self.names)
        self.names.add(name)
        block = stir.BlockOp.get(name)
        axes: list[Expr] = []
        for number, (kind, extent) in enumerate(zip(structure.kinds, extents)):
            loop = emitter.add(tirx.ForOp.get(f"i{number}", extent))
            axes.append(block.add_axis(f"v{number}", kind, ZERO, extent, loop.var.expr).expr)
            emitter = emitter.into(loop.body)
        emitter = emitter.into(emitter.add(block).body)
        places = structure.places(axes)
        if op in self.inits:
            start = emitter.into(emitter.add(stir.InitOp.get()).body)
            number = _local(self.inits[op], start)
            number = cast(number, dtypes.of(number.type), buffers.dtype_of(op.operands[-1]), start)
            start.add(tirx.StoreOp.get(number, op.operands[-1], places[-1]))
        results = _results(op, places, axes, emitter)
        for value, output, place in zip(results, op.operands[structure.inputs :], places[structure.inputs :]):
            if value.type != buffers.dtype_of(output).value:
                raise XtirError(f"{op.name} yields {value.type} into a {output.type}", op)
            emitter.add(tirx.StoreOp.get(value, output, place))


def _check_structured(op: Operation, kernel: FuncOp) -> None:
    if op.parent is not kernel.body.first_block or len(kernel.body.blocks) > 1:
        raise XtirError(f"{op.name} must stand directly in a function of one block", op)
    if any(isinstance(type, TensorType) for type in op.operand_types):
        raise XtirError(f"{op.name} works on tensors; bufferize it first", op)


def _check_buffers(values: Sequence[SSAValue], owner: Operation) -> None:
    try:
        for buffer in filter(buffers.is_buffer, values):
            buffers.checked_type(buffer)
    except VerifyException as error:
        raise XtirError(str(error), owner) from None


def _convert(kernel: FuncOp) -> None:
    if kernel.function_type.outputs:
        name = kernel.sym_name.data
        raise XtirError(f"function {name} must return nothing; pass its results as memrefs", kernel)
    _check_buffers(kernel.args, kernel)
    for op in walk(kernel):
        _check_buffers(op.results, op)
        gives_buffer = any(map(buffers.is_buffer, op.results))
        if gives_buffer and not isinstance(op, (*_MEMREF_OPS, *STRUCTURED, buffers.ShapeOp)):
            raise XtirError(f"{op.name} is not supported in a primitive function", op)
    state_shapes(kernel)
    apply_patterns(kernel, _ConvertMemref(), _ConvertNumberExtreme())
    apply_patterns(kernel, _ConvertStructured())
    remove_dead_code(kernel)
    function.check_supported(kernel)


@dataclass(frozen=True)
class ConvertLinalgToSTir(ModulePass):
    """Turns the `linalg` ops of each function into loops and blocks, ready to be scheduled.

    It takes `linalg.generic` and the named ops, on contiguous memrefs, and `memref.alloc`, `dealloc`, `dim`,
    `load` and `store` between them. A named op computes what upstream MLIR specifies, casts included. A block
    is named after its op: "matmul", "generic", "generic1". A `linalg.fill` becomes the init of the reduction
    that follows it, if that has a constant length. Unknown extents become leading `index` arguments, which
    `convert-tirx-to-scf` takes away again.
    """

    name = "convert-linalg-to-stir"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in list(filter(function.is_primitive, op.ops)):
            structured = [inner for inner in walk(kernel) if isinstance(inner, STRUCTURED)]
            for inner in structured:
                _check_structured(inner, kernel)
            if structured:
                _convert(kernel)
