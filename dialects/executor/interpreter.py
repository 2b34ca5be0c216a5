"""Runs a function op by op on NumPy values, at any stage from blocks to vectors."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import UnrealizedConversionCastOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.executor import batches, lockstep
from xtir.dialects.executor.llvm_intrinsics import call_on_vectors
from xtir.dialects.executor.operations import Array, Numbers, compute
from xtir.dialects.executor.window import Window
from xtir.dialects.index import LANE, Atom, Expr, Var
from xtir.dialects.kernels import function, scalar
from xtir.dialects.kernels.expansion import expanded
from xtir.dialects.kernels.launch import LaunchOp
from xtir.dialects.kernels.rewriting import ancestors
from xtir.dialects.kernels.signatures import kernel_signature
from xtir.dialects.kernels.symbols import find_function
from xtir.dialects.signature.strided import contiguous
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import BoundsError, ExecutionError, XtirError
from xtir.dialects.support.names import name_of

_BATCH_SIZES = range(8, (1 << 22) + 1)
_INDEX_CALLS = {"floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum}

Mask = Array | None
"""Which iterations of a batch are active; None means all."""


def execute(function: object, /, *arguments: object, **named: object) -> None:
    """Run a `PrimFunc` or a `func.func` in place on NumPy arrays and Python scalars."""
    op = getattr(function, "op", function)
    if not isinstance(op, FuncOp):
        raise XtirError(f'execute takes one function, such as mod["main"], not {type(function).__name__}')
    run_function(op, arguments, named, {})


def run_function(
    op: FuncOp, arguments: Sequence[object], named: Mapping[str, object], kernels: Mapping[str, FuncOp]
) -> None:
    """`kernels` are the functions that it may launch."""
    op = expanded(op)
    signature = kernel_signature(op)
    interpreter = Interpreter(kernels)
    with contiguous(signature, arguments, named) as passed, np.errstate(all="ignore"):
        values, sizes = signature.check(*passed)
        for argument, (kind, number) in zip(op.args, signature.operands):
            if kind == "size":
                interpreter.values[argument] = sizes[signature.sizes[number]]
            elif isinstance(array := values[number], np.ndarray):
                interpreter.values[argument] = Window.whole(array, signature.names[number])
            else:
                interpreter.values[argument] = _scalar(values[number], argument)
        interpreter.run(op.body.block, None)


def _scalar(number: Numbers, like: SSAValue) -> Numbers:
    """A number in the type of a value. Integers are held as signed ones."""
    signless = dtypes.of(dtypes.of(like.type).value)
    return np.array(number).astype(signless.numpy)[()]


def _check_index(index: Numbers, extent: Numbers, subject: str, mask: Mask, op: Operation) -> None:
    outside = (index < 0) | (index >= extent)
    if mask is not None:
        outside = outside & mask
    if np.any(outside):
        first = np.broadcast_to(index, np.shape(outside))[outside].flat[0]
        raise BoundsError(f"index {first} is out of bounds for {subject}", op)


class Interpreter:
    """The values of one thread. `_STEPS` has the method for each op."""

    def __init__(self, kernels: Mapping[str, FuncOp]) -> None:
        self.kernels = kernels
        self.values: dict[SSAValue, Numbers] = {}
        """Numbers, and a `Window` for each buffer."""
        self._batches: dict[Operation, batches.Batch | None] = {}
        self._iterations: Array | None = None
        """During a batch, a number for each of its iterations."""

    def index(self, expr: Expr, lanes: int = 0) -> Numbers:
        total = expr.offset
        for monomial, coefficient in expr.terms.items():
            total = total + math.prod((self._atom(atom, lanes) for atom in monomial), start=coefficient)
        return total

    def _atom(self, atom: Atom, lanes: int) -> Numbers:
        if atom is LANE:
            return np.arange(lanes)
        if isinstance(atom, Var):
            return self.values[atom.value]
        return _INDEX_CALLS[atom.kind](self.index(atom.lhs, lanes), self.index(atom.rhs, lanes))

    def holds(self, conditions: Sequence[Expr], lanes: int = 0) -> Numbers:
        truths = [self.index(condition, lanes) >= 0 for condition in conditions]
        return reduce(np.logical_and, truths, np.True_)

    def counters(self, loop: tirx.ForOp) -> range:
        return range(*(int(self.index(bound)) for bound in loop.exprs))

    def admits(self, op: Operation) -> Numbers:
        """Bind the axes of a block, and tell whether its body, or that of an init, runs."""
        if isinstance(op, stir.InitOp):
            return self.holds(op.conditions)
        assert isinstance(op, stir.BlockOp)
        self.values.update({axis.var.value: self.index(axis.binding) for axis in op.axes})
        return self.holds(op.predicate)

    def run(self, block: Block, mask: Mask) -> Numbers:
        """Run the ops of `block`, and return what it yields."""
        for op in block.ops:
            if isinstance(op, tirx.YieldOp):
                return self.values[op.operands[0]]
            self.step(op, mask)
        return None

    def step(self, op: Operation, mask: Mask) -> None:
        method = _STEPS.get(type(op))
        if method is None:
            raise XtirError(f"the reference executor cannot run {op.name}", op)
        result = method(self, op, mask)
        if op.results:
            lanes = dtypes.lanes(op.results[0].type)
            if lanes:
                result = np.broadcast_to(result, lanes)
            self.values[op.results[0]] = result

    # Control flow

    def _run_where(self, block: Block, condition: Numbers, mask: Mask) -> Numbers:
        if np.ndim(condition):
            mask = condition if mask is None else condition & mask
            condition = np.any(mask)
        if not condition:
            return None
        return self.run(block, mask)

    def _block(self, op: stir.BlockOp | stir.InitOp, mask: Mask) -> None:
        self._run_where(op.body, self.admits(op), mask)

    def _branch(self, op: tirx.IfOp, mask: Mask) -> Numbers:
        condition = self.values[op.condition]
        if_true = self._run_where(op.then_body, condition, mask)
        if_false = self._run_where(op.else_body, np.logical_not(condition), mask)
        if if_true is None:
            return if_false
        if if_false is None:
            return if_true
        return np.where(condition, if_true, if_false)

    def _while(self, op: tirx.WhileOp, mask: Mask) -> None:
        while self.run(op.header, None):
            self.run(op.body, None)

    def _loop(self, op: tirx.ForOp, mask: Mask) -> None:
        if op.is_lockstep:
            lockstep.run_launch(op, self)
        elif not self._run_batch(op):
            for counter in self.counters(op):
                self.values[op.value] = counter
                self.run(op.body, mask)

    def _run_batch(self, loop: tirx.ForOp) -> bool:
        """Run the nest with some of its loops as the axes of arrays, if that gives the same result."""
        if loop not in self._batches:
            self._batches[loop] = batches.plan(loop)
        batch = self._batches[loop]
        if batch is None:
            return False
        ranges = [self.counters(inner) for inner in batch.together]
        count = math.prod(map(len, ranges))
        if count not in _BATCH_SIZES:
            return False
        axes = np.meshgrid(*(np.arange(r.start, r.stop, r.step) for r in ranges), indexing="ij", sparse=True)
        self.values.update(zip((inner.value for inner in batch.together), axes))
        if not all(self._has_distinct_elements(place, count) for place in batch.places):
            return False
        self._iterations = np.arange(count).reshape([len(own) for own in ranges])
        for point in itertools.product(*map(self.counters, batch.in_order)):
            self.values.update(zip((inner.value for inner in batch.in_order), point))
            self.run(batch.innermost.body, None)
        self._iterations = None
        return True

    def _has_distinct_elements(self, place: Sequence[Expr], count: int) -> bool:
        flat = 0
        for index in map(self.index, place):
            flat = flat * (np.ptp(index) + 1) + index
        ordered = np.sort(np.ravel(flat), kind="stable")
        return len(ordered) == count and not np.any(ordered[1:] == ordered[:-1])

    def _assert(self, op: tirx.AssertOp, mask: Mask) -> None:
        fails = np.logical_not(self.values[op.condition])
        if mask is not None:
            fails = fails & mask
        if np.any(fails):
            raise ExecutionError(op.message.data, op)

    def _check(self, op: tirx.CheckIndexOp, mask: Mask) -> None:
        _check_index(self.index(op.exprs[0]), self.index(op.exprs[1]), op.subject.data, mask, op)

    def _nothing(self, op: Operation, mask: Mask) -> None:
        pass

    # Numbers

    def _constant(self, op: arith.ConstantOp, mask: Mask) -> Numbers:
        return _scalar(scalar.constant_value(op.result), op.result)

    def _undefined(self, op: tirx.UndefOp, mask: Mask) -> Numbers:
        return _scalar(0, op.result)

    def _index_value(self, op: tirx.IndexOp, mask: Mask) -> Numbers:
        return np.asarray(self.index(op.exprs[0], op.lanes), np.int64)[()]

    def _test(self, op: tirx.TestOp, mask: Mask) -> Numbers:
        return self.holds(op.exprs, op.lanes)

    def _operand(self, op: Operation, mask: Mask) -> Numbers:
        return self.values[op.operands[0]]

    def _lanewise(self, op: Operation, mask: Mask) -> Numbers:
        operands = [self.values[operand] for operand in op.operands]
        for number, operand in enumerate(operands):
            if isinstance(operand, int):
                operands[number] = np.int64(operand)
        return compute(scalar.opcode(op), scalar.predicate_of(op), operands, dtypes.of(op.results[0].type))

    def _shuffle(self, op: tirx.ShuffleOp, mask: Mask) -> Numbers:
        return np.concatenate([self.values[op.lhs], self.values[op.rhs]])[op.picks]

    def _reduce(self, op: tirx.ReduceOp, mask: Mask) -> Numbers:
        dtype = dtypes.of(op.result.type)
        return reduce(lambda a, b: compute(op.combiner.data, None, [a, b], dtype), self.values[op.vector])

    # Buffers

    def _extents(self, op: buffers.ShapeOp) -> list[int]:
        return [max(int(self.index(extent)), 0) for extent in op.shape]

    def _allocate(self, op: tirx.AllocOp, mask: Mask) -> Window:
        name = name_of(op.buffer)
        if self._iterations is not None:
            each = Window.unwritten(
                [self._iterations.size, *self._extents(op)], buffers.dtype_of(op.buffer), name
            )
            return Window(each.array, name, [self._iterations, *[0] * len(op.shape)])
        try:
            return Window.unwritten(self._extents(op), buffers.dtype_of(op.buffer), name)
        except (MemoryError, ValueError):
            raise ExecutionError(f"out of memory for {name}", op) from None

    def _view(self, op: tirx.ViewOp, mask: Mask) -> Window:
        source: Window = self.values[op.source]
        return Window(source.array, source.name, source.locate(list(map(self.index, op.origin))))

    def _reshape(self, op: tirx.ReshapeOp, mask: Mask) -> Window:
        source: Window = self.values[op.source]
        return Window.whole(source.array.reshape(self._extents(op)), name_of(op.buffer))

    def _offset(self, op: tirx.PlaceOp, mask: Mask) -> int:
        window: Window = self.values[op.buffer]
        return window.offset(list(map(self.index, op.exprs)))

    def _address(self, op: tirx.AddressOp, mask: Mask) -> Numbers:
        array = self.values[op.buffer].array
        return np.int64(array.ctypes.data + self._offset(op, mask) * array.itemsize)

    def _place(self, op: tirx.AccessOp, mask: Mask) -> tuple[Array, list[Numbers], Mask]:
        """The array, indices that are all inside it, and which of those are active."""
        window: Window = self.values[op.buffer]
        if op.mask is not None:
            mask = self.values[op.mask]
        indices = window.locate([self.index(index, op.lanes) for index in op.exprs])
        for axis, extent in enumerate(window.array.shape):
            if isinstance(indices[axis], int) and 0 <= indices[axis] < extent:
                continue
            _check_index(indices[axis], extent, f"axis {axis} of {window.name}, of size {extent}", mask, op)
            if mask is not None:
                indices[axis] = np.clip(indices[axis], 0, extent - 1)
        return window.array, indices, mask

    def _load(self, op: tirx.LoadOp, mask: Mask) -> Numbers:
        array, indices, active = self._place(op, mask)
        type = dtypes.of(op.value.type).numpy
        if not array.size:
            return type.type(0)
        loaded = array[tuple(indices)].astype(type, copy=not indices)
        if op.mask is None or active is None:
            return loaded
        return np.where(active, loaded, type.type(0))

    def _store(self, op: tirx.StoreOp, mask: Mask) -> None:
        array, indices, active = self._place(op, mask)
        value = self.values[op.value].astype(array.dtype, copy=False)
        if active is None and not op.lanes:
            array[tuple(indices)] = value
            return
        active, value, *indices = np.broadcast_arrays(True if active is None else active, value, *indices)
        if op.lanes:  # in lane order, since lanes may hit one element
            for lane in np.flatnonzero(active):
                array[tuple(index[lane] for index in indices)] = value[lane]
        else:
            array[tuple(index[active] for index in indices)] = value[active]

    # Calls

    def _c_argument(self, value: SSAValue) -> object:
        if buffers.is_buffer(value):
            return ctypes.c_void_p(self.values[value].array.ctypes.data)
        return np.ctypeslib.as_ctypes_type(dtypes.of(value.type).numpy)(self.values[value])

    def _call(self, op: tirx.CallOp, mask: Mask) -> Numbers:
        if op.calls_llvm or any(dtypes.lanes(value.type) for value in (*op.operands, *op.results)):
            return call_on_vectors(op, [self.values[operand] for operand in op.operands])
        callee = find_function(op)
        arguments = [self._c_argument(operand) for operand in op.operands]
        if op.result is None:
            callee.restype = None
            return callee(*arguments)
        type = dtypes.of(op.result.type).numpy
        callee.restype = np.ctypeslib.as_ctypes_type(type)
        return type.type(callee(*arguments))

    def _launch_kernel(self, op: LaunchOp, mask: Mask) -> None:
        if op.callee.data not in self.kernels:
            raise XtirError(f"there is no kernel {op.callee.data}; execute the whole module", op)
        kernel = expanded(self.kernels[op.callee.data])
        function.check_launch(op, kernel)
        self.values.update(zip(kernel.args, [self.values[operand] for operand in op.operands]))
        self.run(kernel.body.block, None)

    def _bulk_copy(self, op: gpux.BulkCopyOp, mask: Mask) -> None:
        shape = [max(int(self.values[extent]), 0) for extent in op.shape]
        source = self.values[op.source].elements(np.arange(math.prod(shape)), op).reshape(shape)
        corner = [int(self.values[start]) for start in op.corner]
        indices = np.indices(op.extents).reshape(len(shape), -1).T + corner
        is_inside = ((indices >= 0) & (indices < shape)).all(1)
        box = np.zeros(len(indices), source.dtype)
        box[is_inside] = source[tuple(indices[is_inside].T)]
        target: Window = self.values[op.target]
        places = self.values[op.offset] + np.arange(len(box))
        target.require_inside(places, op)
        target.array.flat[places] = box

    def _collective(self, op: gpux.GpuOp, mask: Mask) -> None:
        """`lockstep` runs those of a launch. A lone thread has none to wait for at a barrier."""
        name, _ = op.as_call()
        if any(isinstance(loop, tirx.ForOp) and loop.axis in gpux.THREAD_AXES for loop in ancestors(op)):
            raise XtirError(f"{name} needs its threads launched; run launch-cooperating-threads first", op)
        if not isinstance(op, gpux.BarrierOp):
            raise XtirError(f"{name} has a meaning only in a launch of threadIdx", op)


_WITHOUT_EFFECT = (
    ReturnOp, stir.OrderOp, tirx.AssumeOp, tirx.AssumeShapeOp, tirx.OpaqueAccessOp, tirx.PrefetchOp,
    tirx.StartTimerOp, tirx.StopTimerOp,
)  # fmt: skip
_STEPS: dict[type[Operation], Callable[[Interpreter, Any, Mask], Numbers]] = {
    **dict.fromkeys(_WITHOUT_EFFECT, Interpreter._nothing),
    **dict.fromkeys(scalar.OPS.values(), Interpreter._lanewise),
    **dict.fromkeys((gpux.BarrierOp, *lockstep.COLLECTIVES), Interpreter._collective),
    stir.BlockOp: Interpreter._block,
    stir.InitOp: Interpreter._block,
    tirx.IfOp: Interpreter._branch,
    tirx.WhileOp: Interpreter._while,
    tirx.ForOp: Interpreter._loop,
    tirx.AssertOp: Interpreter._assert,
    tirx.CheckIndexOp: Interpreter._check,
    arith.ConstantOp: Interpreter._constant,
    tirx.UndefOp: Interpreter._undefined,
    tirx.IndexOp: Interpreter._index_value,
    tirx.TestOp: Interpreter._test,
    tirx.BroadcastOp: Interpreter._operand,
    UnrealizedConversionCastOp: Interpreter._operand,
    tirx.LanewiseOp: Interpreter._lanewise,
    tirx.ShuffleOp: Interpreter._shuffle,
    tirx.ReduceOp: Interpreter._reduce,
    tirx.AllocOp: Interpreter._allocate,
    tirx.ViewOp: Interpreter._view,
    tirx.ReshapeOp: Interpreter._reshape,
    tirx.OffsetOp: Interpreter._offset,
    tirx.AddressOp: Interpreter._address,
    tirx.LoadOp: Interpreter._load,
    tirx.StoreOp: Interpreter._store,
    tirx.CallOp: Interpreter._call,
    gpux.BulkCopyOp: Interpreter._bulk_copy,
    LaunchOp: Interpreter._launch_kernel,
}
