"""Turns `linalg` ops on memrefs into loops and blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DictionaryAttr,
    ModuleOp,
    TensorType,
)
from xdsl.dialects.func import FuncOp
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.abstract_ops import LinalgStructuredOperation, NamedOperation
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
)
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import buffers, dtypes, edits, function, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import (
    ZERO,
    Expr,
    const,
)
from xtir.dialects.indexed import var
from xtir.dialects.linalg import cast, compute
from xtir.dialects.names import fresh_name, set_name
from xtir.dialects.rewriting import (
    clone,
    free_values,
    remove_dead_code,
    walk,
)
from xtir.passes.analysis.accesses import (
    Analysis,
)
from xtir.passes.infrastructure import OpPattern, apply_patterns

_STRUCTURED = (LinalgStructuredOperation, linalg.BroadcastOp, linalg.ReduceOp)
_OPERATORS = {
    AffineBinaryOpKind.Add: Expr.__add__,
    AffineBinaryOpKind.Mul: Expr.__mul__,
    AffineBinaryOpKind.Mod: Expr.__mod__,
    AffineBinaryOpKind.FloorDiv: Expr.__floordiv__,
    AffineBinaryOpKind.CeilDiv: Expr.ceildiv,
}


def _structure(op: Operation) -> tuple[list[AffineMap], str, int]:
    """The indexing map of each operand, the kind of each axis, and the number of inputs."""
    if isinstance(op, LinalgStructuredOperation):
        kinds = "".join("R" if kind.data == "reduction" else "S" for kind in op.get_iterator_types())
        return [map.data for map in op.get_indexing_maps()], kinds, len(op.inputs)
    assert isinstance(op, linalg.BroadcastOp | linalg.ReduceOp)
    rank, chosen = (
        max(buffers.checked_type(o).get_num_dims() for o in op.operands),
        op.dimensions.get_values(),
    )
    maps = [
        AffineMap.identity(rank),
        AffineMap(rank, 0, tuple(AffineDimExpr(n) for n in range(rank) if n not in chosen)),
    ]
    if isinstance(op, linalg.BroadcastOp):
        return maps[::-1], "S" * rank, 1
    return maps, "".join("SR"[n in chosen] for n in range(rank)), 1


def _places(op: Operation) -> list[list[tuple[SSAValue, int]]]:
    """For each axis of the op, the axes of operands that it runs over."""
    maps, kinds, _ = _structure(op)
    pairs = [(e, (operand, n)) for operand, map in zip(op.operands, maps) for n, e in enumerate(map.results)]
    return [[place for e, place in pairs if e == AffineDimExpr(axis)] for axis in range(len(kinds))]


def _index(expr: AffineExpr, axes: Sequence[Expr]) -> Expr:
    if isinstance(expr, AffineBinaryOpExpr):
        return _OPERATORS[expr.kind](_index(expr.lhs, axes), _index(expr.rhs, axes))
    assert isinstance(expr, AffineDimExpr | AffineConstantExpr)
    return axes[expr.position] if isinstance(expr, AffineDimExpr) else const(expr.value)


def _state_shapes(kernel: FuncOp) -> None:
    """Give the parameters' unknown extents names. Those that one op runs over together share theirs."""
    classes: dict[tuple[SSAValue, int], list[tuple[SSAValue, int]]] = {}
    for places in (places for op in walk(kernel) if isinstance(op, _STRUCTURED) for places in _places(op)):
        merged = list(dict.fromkeys(other for place in places for other in classes.get(place, [place])))
        classes.update(dict.fromkeys(merged, merged))
    extents, count, first = dict[tuple[SSAValue, int], Expr](), 0, kernel.body.block.first_op
    assert first is not None
    for buffer in [a for a in kernel.args if buffers.is_buffer(a) and buffers.shape_op(a) is None]:
        shape = buffers.checked_type(buffer).get_shape()
        for place in ((buffer, axis) for axis, size in enumerate(shape) if size == DYNAMIC_INDEX):
            if place not in extents:
                group = classes.get(place, [place])
                sizes = (buffers.checked_type(other).get_shape()[axis] for other, axis in group)
                if (known := next((const(size) for size in sizes if size != DYNAMIC_INDEX), None)) is None:
                    argument = edits.insert_argument(kernel.body.block, count, dtypes.INDEX)
                    set_name(argument, f"n{count}")
                    known, count = var(argument).expr, count + 1
                extents.update(dict.fromkeys(group, known))
        if DYNAMIC_INDEX in shape:
            own = [
                extents[buffer, n] if size == DYNAMIC_INDEX else const(size) for n, size in enumerate(shape)
            ]
            Emitter.before(first).add(tirx.AssumeShapeOp.make(own, [buffer]))
    function.update_signature(kernel)
    if kernel.arg_attrs is not None:
        edits.set_property(kernel, "arg_attrs", ArrayAttr([*[DictionaryAttr({})] * count, *kernel.arg_attrs]))


class _ConvertMemref(OpPattern[Operation]):
    root = memref.AllocOp, memref.AllocaOp, memref.DeallocOp, memref.DimOp, memref.LoadOp, memref.StoreOp

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        emitter, results = Emitter.before(op), list[SSAValue]()
        indices = [Analysis(op).at(op).resolve(var(o).expr) for o in op.operands if o.type == dtypes.INDEX]
        match op:
            case memref.AllocOp() | memref.AllocaOp():
                type, sizes = buffers.checked_type(op.memref), iter(indices)
                shape = [next(sizes) if size == DYNAMIC_INDEX else const(size) for size in type.get_shape()]
                results = [emitter.value(tirx.AllocOp.make(shape, results=[type]))]
            case memref.DimOp():
                if (axis := indices[0].constant) is None or not 0 <= axis < len(buffers.shape_of(op.source)):
                    raise XtirError("the axis of memref.dim must be a constant below the rank", op)
                results = [emitter.index(buffers.shape_of(op.source)[axis])]
            case memref.LoadOp():
                results = [emitter.value(tirx.LoadOp.get(op.memref, indices))]
            case memref.StoreOp():
                emitter.add(tirx.StoreOp.get(op.value, op.memref, indices))
        rewriter.replace(op, [], results)


class _ConvertNumberExtreme(OpPattern[Operation]):
    """`maxnumf` ignores a NaN, where `maximumf` gives it."""

    root = arith.MaxnumfOp, arith.MinnumfOp

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        emitter, (a, b) = Emitter.before(op), op.operands
        numbers = [
            emitter.op("arith.select", emitter.op("arith.cmpf", x, x, predicate="uno"), y, x)
            for x, y in ((a, b), (b, a))
        ]
        rewriter.replace(op, [], [emitter.op(op.name.replace("numf", "imumf"), *numbers)])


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


@dataclass
class _ConvertStructured(OpPattern[Operation]):
    root = _STRUCTURED
    inits: dict[Operation, SSAValue] = field(default_factory=dict)
    """For a reduction, the number that a fill gave its result."""
    names: set[str] = field(default_factory=set)

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if isinstance(op, linalg.FillOp) and (reduction := self._started_by(op)) is not None:
            self.inits[reduction] = op.operands[0]
            rewriter.erase(op)
            return
        maps, kinds, inputs = _structure(op)
        emitter = Emitter.before(op)
        extents = self._extents(op, emitter)
        name = fresh_name(op.name.removeprefix("linalg."), self.names)
        self.names.add(name)
        block = stir.BlockOp.get(name)
        axes: list[Expr] = []
        for number, (kind, extent) in enumerate(zip(kinds, extents)):
            loop = emitter.add(tirx.ForOp.get(f"i{number}", extent))
            axes.append(block.add_axis(f"v{number}", kind, ZERO, extent, loop.var.expr).expr)
            emitter = emitter.into(loop.body)
        emitter = emitter.into(emitter.add(block).body)
        places = [[_index(e, axes) for e in map.results] for map in maps]
        if op in self.inits:
            start = emitter.into(emitter.add(stir.InitOp.get()).body)
            number = _local(self.inits[op], start)
            number = cast(number, dtypes.of(number.type), buffers.dtype_of(op.operands[-1]), start)
            start.add(tirx.StoreOp.get(number, op.operands[-1], places[-1]))
        results = _results(op, places, axes, emitter)
        for value, output, place in zip(results, op.operands[inputs:], places[inputs:]):
            if value.type != buffers.dtype_of(output).value:
                raise XtirError(f"{op.name} yields {value.type} into a {output.type}", op)
            emitter.add(tirx.StoreOp.get(value, output, place))
        rewriter.erase(op)

    @staticmethod
    def _extents(op: Operation, emitter: Emitter) -> list[Expr]:
        extents = [[buffers.shape_of(buffer)[axis] for buffer, axis in places] for places in _places(op)]
        gaps = [
            (other - own[0]) * sign for own in extents for other in own if other != own[0] for sign in (1, -1)
        ]
        if gaps:
            emitter.add(
                tirx.AssertOp.get(emitter.test(gaps), f"the shapes of the operands of {op.name} differ")
            )
        return [own[0] for own in extents]

    @staticmethod
    def _started_by(fill: Operation) -> Operation | None:
        """The next op, if it reduces into every element that was filled, in at least one step."""
        following, buffer = fill.next_op, fill.operands[-1]
        while following is not None and buffer not in free_values(following):
            following = following.next_op
        if not isinstance(following, _STRUCTURED) or list(following.operands).count(buffer) != 1:
            return None
        maps, kinds, inputs = _structure(following)
        spatial = [AffineDimExpr(axis) for axis, kind in enumerate(kinds) if kind == "S"]
        onto = len(maps[-1].results) == len(spatial) and set(maps[-1].results) == set(spatial)
        steps = [
            buffers.shape_of(p[0][0])[p[0][1]] for p, kind in zip(_places(following), kinds) if kind == "R"
        ]
        sole = following.operands[inputs:] == (buffer,) and not any(
            map(buffers.is_buffer, _captured(following))
        )
        return following if sole and onto and steps and all((e.constant or 0) > 0 for e in steps) else None


def _captured(op: Operation) -> list[SSAValue]:
    return [value for inner in op.regions[0].ops for value in inner.operands]


def _local(value: SSAValue, emitter: Emitter) -> SSAValue:
    """A constant is repeated in each block, as primitives move blocks past the ops around them."""
    return emitter.value(clone(value.owner)) if isinstance(value.owner, arith.ConstantOp) else value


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
        for kernel in [inner for inner in op.ops if function.is_primitive(inner)]:
            structured = [inner for inner in walk(kernel) if isinstance(inner, _STRUCTURED)]
            for inner in structured:
                if inner.parent is not kernel.body.first_block or len(kernel.body.blocks) > 1:
                    raise XtirError(f"{inner.name} must stand directly in a function of one block", inner)
                if any(isinstance(type, TensorType) for type in inner.operand_types):
                    raise XtirError(f"{inner.name} works on tensors; bufferize it first", inner)
            if structured:
                self._convert(kernel)

    def _convert(self, kernel: FuncOp) -> None:
        if kernel.function_type.outputs:
            raise XtirError(
                f"function {kernel.sym_name.data} must return nothing; pass its results as memrefs", kernel
            )
        for op in walk(kernel):
            try:
                for value in (*op.results, *(kernel.args if op is kernel else ())):
                    if buffers.is_buffer(value):
                        buffers.checked_type(value)
            except VerifyException as error:
                raise XtirError(str(error), op) from None
            if not isinstance(op, (*_ConvertMemref.root, *_STRUCTURED)) and any(
                map(buffers.is_buffer, op.results)
            ):
                if not isinstance(op, buffers.ShapeOp):
                    raise XtirError(f"{op.name} is not supported in a primitive function", op)
        _state_shapes(kernel)
        apply_patterns(kernel, _ConvertMemref(), _ConvertNumberExtreme())
        apply_patterns(kernel, _ConvertStructured())
        remove_dead_code(kernel)
        function.check_supported(kernel)
