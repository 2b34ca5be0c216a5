"""Makes one axis of two symbolic ones that a kernel only ever walks together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from xtir.dialects import relax, stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import IndexedOp, var
from xtir.dialects.index import ONE, ZERO, Expr, Var, minimum
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, enclosing, erase, find, replace_value, walk
from xtir.dialects.relax import types
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.target import Target
from xtir.passes.analysis.accesses import variables_in
from xtir.passes.analysis.kernels import Pattern, may_fail, pattern_of
from xtir.passes.relax.support.graphs import CPUPass, Graphs, with_size_one


class _Pair(NamedTuple):
    """Two sizes of a kernel. It computes the same if the outer is 1 and the inner is their product."""

    outer: Var
    inner: Var

    def place(self, extents: Sequence[Expr]) -> int | None:
        """Of the outer one."""
        wanted = self.outer.expr, self.inner.expr
        return next((number for number, both in enumerate(pairwise(extents)) if both == wanted), None)

    def others(self, items: Sequence[Expr], extents: Sequence[Expr]) -> list[Expr]:
        """The items that do not stand where the pair does."""
        place = self.place(extents)
        return list(items) if place is None else [*items[:place], *items[place + 2 :]]

    def merged(self, shape: Sequence[Expr], stated: Sequence[Expr]) -> list[Expr]:
        """`stated` is how the kernel has that shape."""
        place = self.place(stated)
        if place is None:
            return list(shape)
        return [*shape[:place], ONE, shape[place] * shape[place + 1], *shape[place + 2 :]]

    def is_blind(self, expr: Expr) -> bool:
        """Whether it depends on the product of the two at most."""
        return expr.substitute({self.outer: ONE, self.inner: self.outer.expr * self.inner.expr}) == expr


def _indices(op: Operation) -> list[Expr]:
    """Those of its expressions, and those that it takes as numbers."""
    if not isinstance(op, IndexedOp):
        return [var(operand).expr for operand in op.operands if operand.type == INDEX]
    return [*op.exprs, *(var(operand).expr for operand in op.operands[: op.fixed] if operand.type == INDEX)]


def _treats_as_one(op: Operation, pair: _Pair, block: stir.BlockOp) -> bool:
    """Of an op in a block. It uses no loop but through an axis."""
    if any(
        isinstance(operand.owner.parent_op(), tirx.ForOp) for operand in op.operands if operand.type == INDEX
    ):
        return False
    units = {axis.var: ZERO for axis in block.axes if axis.start == 0 and axis.stop == 1}
    exprs = [expr.substitute(units) for expr in _indices(op)]
    place = pair.place([axis.extent for axis in block.axes])
    walkers = [] if place is None else [axis.var for axis in block.axes[place : place + 2]]
    if isinstance(op, tirx.AccessOp):
        shape = buffers.shape_of(op.buffer)
        own = pair.place(shape)
        if own is not None and exprs[own : own + 2] != [walker.expr for walker in walkers]:
            return False
        exprs = pair.others(exprs, shape)
    if isinstance(op, tirx.TestOp):
        has_elements = minimum(pair.outer.expr, pair.inner.expr) - 1
        exprs = [expr for expr in exprs if expr != has_elements]
    return variables_in(exprs).isdisjoint(walkers) and all(map(pair.is_blind, exprs))


def _has_plain_axes(block: stir.BlockOp, pair: _Pair) -> bool:
    """Each axis runs with a loop of its own, and those of the pair are of one kind."""
    loops = [op for op in ancestors(block) if isinstance(op, tirx.ForOp)][::-1]
    if block.predicate or not all(loop.is_canonical for loop in loops):
        return False
    wanted = [(loop.var.expr, ZERO, loop.stop) for loop in loops]
    if [(axis.binding, axis.start, axis.stop) for axis in block.axes] != wanted:
        return False
    if any(loop.body.first_op is not loop.body.last_op for loop in loops):
        return False
    extents = [axis.extent for axis in block.axes]
    place = pair.place(extents)
    if place is not None and block.kinds[place : place + 2] not in ("SS", "RR"):
        return False
    return variables_in(pair.others(extents, extents)).isdisjoint(pair)


def _allows(op: Operation, pair: _Pair) -> bool:
    if (block := enclosing(op, stir.BlockOp)) is not None:
        return not isinstance(op, stir.BlockOp | tirx.ForOp) and _treats_as_one(op, pair, block)
    if isinstance(op, stir.BlockOp):
        return _has_plain_axes(op, pair)
    if isinstance(op, buffers.ShapeOp):
        return variables_in(pair.others(op.shape, op.shape)).isdisjoint(pair)
    return isinstance(op, tirx.ForOp) or not _indices(op)


def _pairs(kernel: FuncOp) -> Iterator[_Pair]:
    sizes = function.sizes(kernel)
    for op in function.stated_shapes(kernel):
        for outer, inner in pairwise(extent.atom for extent in op.shape):
            if isinstance(outer, Var) and isinstance(inner, Var) and outer is not inner:
                if outer in sizes and inner in sizes:
                    yield _Pair(outer, inner)


def _mergeable(kernel: FuncOp) -> _Pair | None:
    pairs = dict.fromkeys(_pairs(kernel))
    if (
        not pairs
        or not function.is_private(kernel)
        or pattern_of(kernel) == Pattern.OPAQUE
        or may_fail(kernel)
    ):
        return None
    ops = walk(kernel)
    return next((pair for pair in pairs if all(_allows(op, pair) for op in ops)), None)


def _reshaped(emitter: Emitter, value: SSAValue, shape: list[Expr]) -> SSAValue:
    if shape == types.dims(value.type):
        return value
    return relax.emit_operator(emitter, "reshape", value, shape=shape, allowzero=True)


def _call_merged(call: relax.CallTIROp, name: str, pair: _Pair, graphs: Graphs) -> None:
    (result,) = call.outputs
    emitter = Emitter.before(call)
    operands = list(call.operands)
    shape = list(result.shape)
    for parameter, number in graphs.places(call):
        if parameter.shape is None:
            continue
        if number == len(operands):
            shape = pair.merged(shape, parameter.shape)
        else:
            merged = pair.merged(types.dims(operands[number].type), parameter.shape)
            operands[number] = _reshaped(emitter, operands[number], merged)
    new = emitter.value(call.calling(name, operands, relax.TensorType.of(shape, result.dtype)))
    replace_value(call.result, _reshaped(emitter, new, list(result.shape)))
    erase(call)


@dataclass(frozen=True)
class MergeSymbolicAxes(CPUPass):
    """Gives a kernel one long axis for two neighbouring symbolic ones, if it only uses them together.

    The pixels of a 1 x 1 convolution or of a global pool are such, and the tokens of a batch. Its tiles are
    then ragged once, and not in each row. Runs after `generalize-sizes`, and does nothing for a GPU.
    """

    name = "merge-symbolic-axes"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        @cache
        def merged(kernel: FuncOp) -> tuple[str, _Pair] | None:
            pair = _mergeable(kernel)
            if pair is None:
                return None
            assert isinstance(pair.outer.value, BlockArgument)
            return graphs.add_kernel(with_size_one(kernel, pair.outer.value.index), kernel), pair

        for graph in graphs.graphs:
            for call in find(graph, relax.CallTIROp):
                type = call.result.type
                if call.stored is not None or not isinstance(type, relax.TensorType) or type.device:
                    continue
                found = merged(graphs.kernel(call))
                if found is not None and not graphs.binding(call).checks:
                    _call_merged(call, *found, graphs)
        graphs.remove_unused()
