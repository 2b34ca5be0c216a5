"""Follows one element of a tensor back to the constants that it is computed from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import relax, stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import IndexedOp, var
from xtir.dialects.executor.interpreter import Interpreter
from xtir.dialects.index import ZERO, Expr, Facts, Var, const, simplify
from xtir.dialects.index.expr import flat_index, indices_at, variables
from xtir.dialects.kernels import function, scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, enclosing, instantiate, users, walk
from xtir.dialects.relax import types
from xtir.dialects.relax.kernels import operator_kernel
from xtir.dialects.relax.stages import is_half
from xtir.dialects.relax.values import scalar_values
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import INDEX
from xtir.passes.analysis.accesses import is_temporary
from xtir.passes.analysis.kernels import may_fail
from xtir.passes.relax.support.graphs import Graphs

_MOST_LOOKUPS = 100
Indices = tuple[Expr, ...]


class Untraceable(Exception):
    """The element is no plain formula of elements of constants."""


def _defining_store(buffer: SSAValue) -> tuple[stir.BlockOp, tirx.StoreOp]:
    """The one store of a buffer, if it gives each element once, by a formula."""
    stores = [op for op in users(buffer) if isinstance(op, tirx.StoreOp)]
    block = enclosing(stores[0], stir.BlockOp) if len(stores) == 1 else None
    if block is None or block.predicate or any(op.regions for op in block.body.ops):
        raise Untraceable
    around = list(takewhile(lambda op: not isinstance(op, FuncOp), ancestors(block)))
    loops = {loop.var.expr: loop for loop in around if isinstance(loop, tirx.ForOp)}
    if len(loops) < len(around):
        raise Untraceable
    axes = {axis.var.expr: axis for axis in block.axes}
    for index, extent in zip(stores[0].exprs, buffers.shape_of(buffer)):
        if extent == 1:
            continue
        axis = axes.pop(index, None)
        loop = None if axis is None else loops.pop(axis.binding, None)
        if loop is None or not loop.is_canonical or loop.extent != extent:
            raise Untraceable
    if any(loop.extent != 1 for loop in loops.values()) or any(axis.extent != 1 for axis in axes.values()):
        raise Untraceable
    return block, stores[0]


class Formula:
    """Scalar ops on elements of constants, which give an element of a tensor for any values of `indices`."""

    def __init__(self, graphs: Graphs, extents: Sequence[int]) -> None:
        self.graphs = graphs
        self.body = Block(arg_types=[INDEX] * len(extents))
        self.emitter = Emitter(self.body.add_op)
        self.indices = [var(argument) for argument in self.body.args]
        self.facts = Facts()
        for index, extent in zip(self.indices, extents):
            self.facts = self.facts.with_range(index, ZERO, const(extent))
        self.arrays: dict[SSAValue, NDArray[Any]] = {}
        self._lookups = 0
        self._elements: dict[tuple[SSAValue, Indices], SSAValue] = {}

    def _remembered(
        self, source: SSAValue, indices: Sequence[Expr], make: Callable[[Indices], SSAValue]
    ) -> SSAValue:
        key = source, tuple(simplify(index, self.facts) for index in indices)
        if key not in self._elements:
            self._lookups += 1
            if self._lookups > _MOST_LOOKUPS:
                raise Untraceable
            self._elements[key] = make(key[1])
        return self._elements[key]

    def element(self, value: SSAValue, indices: Sequence[Expr]) -> SSAValue:
        """Of a tensor of the graph."""
        return self._remembered(value, indices, partial(self._element, value))

    def _element(self, value: SSAValue, indices: Indices) -> SSAValue:
        op = value.owner
        type = value.type
        if not isinstance(type, relax.TensorType) or not isinstance(op, Operation):
            raise Untraceable
        if any(size.terms or not size.offset for size in type.shape):
            raise Untraceable
        if not all(
            self.facts.proves_all([index, size - 1 - index]) for index, size in zip(indices, type.shape)
        ):
            raise Untraceable
        if (array := relax.array_of(value)) is not None:
            return self._load(array, indices)
        given: dict[SSAValue, SSAValue]
        if isinstance(op, relax.CallTIROp) and max(op.inplace) < 0:
            kernel = self.graphs.kernel(op)
            given = {own.value: op.operands[n] for own, n in self.graphs.places(op) if n < len(op.operands)}
        elif not isinstance(op, relax.OperatorOp) or op.applied().equalities:
            raise Untraceable
        elif op.OPERATOR.is_view:
            source = op.operands[0]
            return self.element(source, indices_at(flat_index(indices, type.shape), types.dims(source.type)))
        elif is_half(type.dtype):  # whether it is rounded depends on who reads it
            raise Untraceable
        else:
            applied = op.OPERATOR.apply(op.operand_types, op.options, scalar_values(op))
            kernel, inputs, _ = operator_kernel(op.OPERATOR.name, applied)
            given = {argument: op.operands[number] for argument, number in zip(kernel.args, inputs)}
        return self._result_of(kernel, given, indices)

    def _load(self, array: relax.Array, indices: Indices) -> SSAValue:
        dtype = array.type.dtype.in_kernels
        buffer = self.body.insert_arg(buffers.buffer_type(dtype, array.type.shape), len(self.body.args))
        self.arrays[buffer] = array.require().view(dtype.numpy)
        return self.emitter.value(tirx.LoadOp.get(buffer, indices))

    def _result_of(self, kernel: FuncOp, given: Mapping[SSAValue, SSAValue], indices: Indices) -> SSAValue:
        if may_fail(kernel) or len(function.parameters(kernel)) != len(given) + 1 or function.sizes(kernel):
            raise Untraceable
        (result,) = (argument for argument in kernel.args if argument not in given)
        return self._stored(result, given, indices)

    def _stored(self, buffer: SSAValue, given: Mapping[SSAValue, SSAValue], indices: Indices) -> SSAValue:
        """An element of a buffer that a kernel writes."""
        block, store = _defining_store(buffer)
        axes = {axis.var: ZERO for axis in block.axes}
        axes |= {e.atom: index for e, index in zip(store.exprs, indices) if isinstance(e.atom, Var)}
        values: dict[SSAValue, SSAValue] = {}
        for op in block.body.ops:
            if op is store or isinstance(op, stir.OrderOp):
                continue
            if any(operand not in values and var(operand) not in axes for operand in _numbers_of(op)):
                raise Untraceable
            if isinstance(op, tirx.LoadOp) and not op.lanes:
                places = tuple(index.substitute(axes) for index in op.exprs)
                if op.buffer in given:
                    values[op.value] = self.element(given[op.buffer], places)
                elif is_temporary(op.buffer) and _is_written_before(op.buffer, block):
                    values[op.value] = self._stored(op.buffer, given, places)
                else:
                    raise Untraceable
            elif op.name in scalar.OPS or op.name in ("arith.constant", "tirx.index", "tirx.test"):
                instantiate([op], axes, self.emitter, values)
            else:
                raise Untraceable
        if store.value not in values:
            raise Untraceable
        return values[store.value]

    def key(self) -> Hashable:
        """Equal for the same ops on the same memory."""
        numbers: dict[SSAValue, int] = {value: n for n, value in enumerate(self.body.args)}
        found: list[Hashable] = [
            (array.ctypes.data, array.shape, array.dtype) for array in self.arrays.values()
        ]
        for op in self.body.ops:
            numbers[op.results[0]] = len(numbers)
            found += [op.name, *op.result_types, *op.properties.values(), *map(numbers.get, op.operands)]
        return tuple(found)

    def needed_for(self, *values: SSAValue) -> list[Operation]:
        """The ops that some values come from, in their order."""
        wanted = set(values)
        found: list[Operation] = []
        for op in reversed(self.body.ops):
            if op.results[0] in wanted:
                found.insert(0, op)
                wanted.update(op.operands)
        return found

    def varies_with(self, value: SSAValue, index: Var, run: int | None = None) -> bool:
        """With `run`, whether it may do so within an aligned run of so many values of the index."""
        exprs = [e for op in self.needed_for(value) if isinstance(op, IndexedOp) for e in op.exprs]
        facts = self.facts
        if run is not None:
            runs = var(Block(arg_types=[INDEX]).args[0])
            exprs = [e.substitute({index: runs.expr * run + index.expr}) for e in exprs]
            facts = facts.assume([runs.expr, run - 1 - index.expr])
        return any(index in simplify(e, facts).vars for e in exprs)

    def evaluate(self, values: Sequence[SSAValue], *indices: NDArray[Any]) -> list[NDArray[Any]]:
        """At arrays of indices, of which only the first lies along the last axis. Integers are signed."""
        interpreter = Interpreter({})
        interpreter.values.update(zip(self.body.args, indices))
        first = self.indices[0]
        turned = cache(lambda buffer: _turned(self.arrays[buffer], indices[0]))

        def load(op: tirx.LoadOp) -> NDArray[Any]:
            places = list(map(interpreter.index, op.exprs))
            if op.exprs[:1] == (first.expr,) and first not in variables(op.exprs[1:]):
                return turned(op.buffer)[tuple(np.atleast_1d(place)[..., 0] for place in places[1:])]
            return np.asarray(self.arrays[op.buffer][tuple(places)])

        ops = self.needed_for(*values)
        last_users = {operand: op for op in ops for operand in op.operands if operand not in values}
        with np.errstate(all="ignore"):
            for op in ops:
                if isinstance(op, tirx.LoadOp):
                    interpreter.values[op.value] = load(op).view(dtypes.of(op.value.type).numpy)
                else:
                    interpreter.step(op, None)
                for operand in op.operands:  # so that the arrays reuse memory that is in the cache
                    if last_users.get(operand) is op:
                        interpreter.values.pop(operand, None)
        shape = np.broadcast_shapes(*map(np.shape, indices))
        return [np.broadcast_to(interpreter.values[value], shape) for value in values]


def _turned(array: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """Some rows as the last axis. The same place of all of them is then taken in one copy."""
    return np.ascontiguousarray(np.moveaxis(array[rows], 0, -1))


def _numbers_of(op: Operation) -> list[SSAValue]:
    return [operand for operand in op.operands if not buffers.is_buffer(operand)]


def _is_written_before(buffer: SSAValue, reader: stir.BlockOp) -> bool:
    kernel = enclosing(reader, FuncOp)
    assert kernel is not None
    ops = walk(kernel)
    return ops.index(_defining_store(buffer)[0]) < ops.index(reader)
