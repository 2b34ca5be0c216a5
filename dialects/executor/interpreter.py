"""Runs a function op by op on NumPy values, at any stage from blocks to vectors."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import buffers, dtypes, function, scalar, stir, tirx
from xtir.dialects.errors import BoundsError, ExecutionError, XtirError
from xtir.dialects.executor import batches, lockstep
from xtir.dialects.executor.operations import compute
from xtir.dialects.index import LANE, Atom, Expr, Var
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import ancestors
from xtir.dialects.signature import Signature
from xtir.dialects.symbols import find_function
from xtir.dialects.tirx import intrinsics

_BATCH_SIZES = range(8, (1 << 22) + 1)
_UNDEFINED_BYTE = 0xFB
"""Fills a new buffer, so that a result that depends on an unwritten element stands out."""


@dataclass
class _Window:
    """A buffer: an array, or a view's origin in the array that it is part of."""

    array: np.ndarray[Any, Any]
    name: str
    origin: Sequence[Any]
    copies: dict[Any, _Window] = field(default_factory=dict)

    def of_thread(self, thread: Any, written: bool) -> _Window:
        """The buffer as a launched thread sees it, which has a copy from when it may first write."""
        if written and thread not in self.copies:
            self.copies[thread] = _Window(self.array.copy(), self.name, self.origin)
        return self.copies.get(thread, self)

    def locate(self, indices: Sequence[Any]) -> list[Any]:
        dropped = len(self.origin) - len(indices)
        return [
            *self.origin[:dropped],
            *(start + index for start, index in zip(self.origin[dropped:], indices)),
        ]


def execute(function: Any, /, *arguments: object, **named: object) -> None:
    """Run a `PrimFunc` or a `func.func` in place on NumPy arrays and Python scalars."""
    op = getattr(function, "op", function)
    if not isinstance(op, FuncOp):
        raise XtirError(f'execute takes one function, such as mod["main"], not {type(function).__name__}')
    run_function(op, arguments, named, {})


def run_function(
    op: FuncOp, arguments: Sequence[object], named: Mapping[str, object], kernels: Mapping[str, FuncOp]
) -> None:
    """`kernels` are the functions that it may launch."""
    signature = Signature.of_kernel(op)
    values, sizes = signature.check(*arguments, **named)
    interpreter = Interpreter(kernels)
    with np.errstate(all="ignore"):
        for argument, (kind, number) in zip(op.args, signature.operands):
            if kind == "size":
                interpreter.values[argument] = sizes[signature.sizes[number]]
            elif isinstance(array := values[number], np.ndarray):
                interpreter.values[argument] = _Window(array, signature.names[number], [0] * array.ndim)
            else:
                signless = dtypes.of(signature.leaves[number].dtype.value)
                interpreter.values[argument] = np.array(values[number]).astype(signless.numpy)[()]
        interpreter.run(op.body.block, None)


class Interpreter:
    """A `mask` says which iterations of a batch are active; None means all."""

    def __init__(self, kernels: Mapping[str, FuncOp]) -> None:
        self.kernels = kernels
        self.values: dict[SSAValue, Any] = {}
        self._plans: dict[Operation, batches.Batch | None] = {}

    def index(self, expr: Expr, lanes: int = 0) -> Any:
        total: Any = expr.offset
        for monomial, coefficient in expr.terms.items():
            total = total + math.prod((self._atom(atom, lanes) for atom in monomial), start=coefficient)
        return total

    def _atom(self, atom: Atom, lanes: int) -> Any:
        if isinstance(atom, Var):
            return np.arange(lanes) if atom is LANE else self.values[atom.value]
        operation = {"floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum}[
            atom.kind
        ]
        return operation(self.index(atom.lhs, lanes), self.index(atom.rhs, lanes))

    def holds(self, conditions: Sequence[Expr], lanes: int = 0) -> Any:
        return reduce(
            np.logical_and, [self.index(condition, lanes) >= 0 for condition in conditions], np.True_
        )

    def run(self, block: Block, mask: Any) -> Any:
        """Run the ops of `block`, and return what it yields."""
        for op in block.ops:
            if isinstance(op, tirx.YieldOp):
                return self.values[op.operands[0]]
            self.step(op, mask)
        return None

    def step(self, op: Operation, mask: Any) -> None:
        if op.results:
            result, lanes = self._value(op, mask), dtypes.lanes(op.results[0].type)
            self.values[op.results[0]] = np.broadcast_to(result, lanes) if lanes else result
        else:
            self._statement(op, mask)

    def admits(self, op: Operation) -> Any:
        """Bind the axes of a block, and tell whether its body, or that of an init, runs."""
        if isinstance(op, stir.InitOp):
            return self.holds(op.conditions)
        assert isinstance(op, stir.BlockOp)
        self.values.update({axis.var.value: self.index(axis.binding) for axis in op.axes})
        return self.holds(op.predicate)

    def _run_where(self, block: Block, condition: Any, mask: Any) -> Any:
        if not np.ndim(condition):
            return self.run(block, mask) if condition else None
        active = condition if mask is None else condition & mask
        return self.run(block, active) if active.any() else None

    def _branch(self, op: tirx.IfOp, mask: Any) -> Any:
        condition = self.values[op.condition]
        first = self._run_where(op.then_body, condition, mask)
        second = self._run_where(op.else_body, np.logical_not(condition), mask)
        return second if first is None else first if second is None else np.where(condition, first, second)

    def _value(self, op: Operation, mask: Any) -> Any:
        operands = [self.values[operand] for operand in op.operands]
        match op:
            case tirx.LoadOp():
                array, indices, active = self._place(op, mask)
                type = dtypes.of(op.value.type).numpy
                loaded = array[tuple(indices)].astype(type, copy=False) if array.size else type.type(0)
                loaded = loaded if indices else loaded.copy()
                return loaded if op.mask is None else np.where(active, loaded, type.type(0))
            case arith.ConstantOp():
                return np.array(scalar.constant_value(op.result)).astype(dtypes.of(op.result.type).numpy)[()]
            case tirx.UndefOp():
                return dtypes.of(op.result.type).numpy.type(0)
            case tirx.IndexOp():
                return np.asarray(self.index(op.exprs[0], op.lanes), np.int64)[()]
            case tirx.TestOp():
                return self.holds(op.exprs, op.lanes)
            case tirx.IfOp():
                return self._branch(op, mask)
            case buffers.ShapeOp():
                return self._buffer(op)
            case tirx.OffsetOp() | tirx.AddressOp():
                array, indices = operands[0].array, operands[0].locate([self.index(e) for e in op.exprs])
                offset = int(sum(index * math.prod(array.shape[n + 1 :]) for n, index in enumerate(indices)))
                return (
                    offset
                    if isinstance(op, tirx.OffsetOp)
                    else np.int64(array.ctypes.data + offset * array.itemsize)
                )
            case tirx.CallOp():
                return self._call(op)
            case tirx.Dot4Op():
                products = operands[1].view(np.uint8).astype(np.int32) * operands[2].reshape(-1, 4)
                return operands[0] + products.sum(1, dtype=np.int32)
            case tirx.ShuffleOp():
                return np.concatenate(operands)[op.picks]
            case tirx.ReduceOp():
                combiner, type = op.combiner.data, dtypes.of(op.result.type)
                return reduce(lambda a, b: compute(combiner, None, [a, b], type), operands[0])
        if scalar.opcode(op) not in scalar.OPS:  # a broadcast, or the cast of an unsigned parameter
            return operands[0]
        operands = [np.int64(operand) if isinstance(operand, int) else operand for operand in operands]
        return compute(scalar.opcode(op), scalar.predicate_of(op), operands, dtypes.of(op.results[0].type))

    def _intrinsic(self, op: tirx.CallOp) -> Any:
        """Copies are done when they are made, and a lone thread has none to wait for."""
        name, given = op.callee.data, [self.values[operand] for operand in op.operands]
        if name == intrinsics.KERNEL:
            if (kernel := self.kernels.get(callee := str(op.arguments[0]))) is None:
                raise XtirError(f"there is no kernel {callee}; execute the whole module", op)
            function.check_launch(op, kernel)
            self.values.update(zip(kernel.args, given))
            return self.run(kernel.body.block, None)
        axes = [loop.axis for loop in ancestors(op) if isinstance(loop, tirx.ForOp)]
        if name in intrinsics.COLLECTIVES and any(axis in intrinsics.THREAD_AXES for axis in axes):
            raise XtirError(f"{name} needs its threads launched; run launch-cooperating-threads first", op)
        if name in intrinsics.COLLECTIVES - {intrinsics.BARRIER}:
            raise XtirError(f"{name} has a meaning only in a launch of threadIdx", op)
        return given[0] if op.results else None

    def _call(self, op: tirx.CallOp) -> Any:
        if tirx.is_intrinsic(op, *intrinsics.KNOWN):
            return self._intrinsic(op)

        def argument(value: SSAValue) -> Any:
            if buffers.is_buffer(value):
                return ctypes.c_void_p(self.values[value].array.ctypes.data)
            return np.ctypeslib.as_ctypes_type(dtypes.of(value.type).numpy)(self.values[value])

        callee, types = find_function(op), [dtypes.of(type).numpy for type in op.result_types]
        callee.restype = np.ctypeslib.as_ctypes_type(types[0]) if types else None
        result = callee(*map(argument, op.operands))
        return types[0].type(result) if types else None

    def _buffer(self, op: buffers.ShapeOp) -> _Window:
        if isinstance(op, tirx.ViewOp):
            source: _Window = self.values[op.source]
            return _Window(source.array, source.name, source.locate([self.index(e) for e in op.origin]))
        shape, name = [max(int(self.index(extent)), 0) for extent in op.shape], name_of(op.buffer)
        if isinstance(op, tirx.ReshapeOp):
            return _Window(self.values[op.source].array.reshape(shape), name, [0] * len(shape))
        dtype = buffers.dtype_of(op.buffer)
        try:
            memory = np.full(
                math.prod(shape) * dtype.bytes, 1 if dtype.bits == 1 else _UNDEFINED_BYTE, np.uint8
            )
        except (MemoryError, ValueError):
            raise ExecutionError(f"out of memory for {name}", op) from None
        return _Window(memory.view(dtype.numpy).reshape(shape), name, [0] * len(shape))

    def _check(self, index: Any, extent: Any, subject: str, mask: Any, op: Operation) -> None:
        outside = (index < 0) | (index >= extent)
        if np.any(outside := outside if mask is None else outside & mask):
            first = np.broadcast_to(index, np.shape(outside))[outside].flat[0]
            raise BoundsError(f"index {first} is out of bounds for {subject}", op)

    def _place(self, op: tirx.AccessOp, mask: Any) -> tuple[np.ndarray[Any, Any], list[Any], Any]:
        window: _Window = self.values[op.buffer]
        mask = mask if op.mask is None else self.values[op.mask]
        indices = window.locate([self.index(e, op.lanes) for e in op.exprs])
        for axis, extent in enumerate(window.array.shape):
            if isinstance(indices[axis], int) and 0 <= indices[axis] < extent:
                continue
            self._check(indices[axis], extent, f"axis {axis} of {window.name}, of size {extent}", mask, op)
            if mask is not None:
                indices[axis] = np.clip(indices[axis], 0, extent - 1)
        return window.array, indices, mask

    def _store(self, op: tirx.StoreOp, mask: Any) -> None:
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

    def _statement(self, op: Operation, mask: Any) -> None:
        match op:
            case tirx.StoreOp():
                self._store(op, mask)
            case tirx.ForOp() if op.is_lockstep:
                lockstep.run_launch(op, self)
            case tirx.ForOp():
                if not self._run_batch(op):
                    for counter in self.counters(op):
                        self.values[op.value] = counter
                        self.run(op.body, None)
            case stir.BlockOp() | stir.InitOp():
                self._run_where(op.body, self.admits(op), mask)
            case tirx.IfOp():
                self._branch(op, mask)
            case tirx.WhileOp():
                while self.run(op.header, None):
                    self.run(op.body, None)
            case tirx.AssertOp():
                if np.any(np.logical_not(self.values[op.condition]) & (True if mask is None else mask)):
                    raise ExecutionError(op.message.data, op)
            case tirx.CallOp():
                self._call(op)
            case tirx.CheckIndexOp():
                self._check(self.index(op.exprs[0]), self.index(op.exprs[1]), op.subject.data, mask, op)

    def counters(self, loop: tirx.ForOp) -> range:
        return range(*(int(self.index(e)) for e in loop.exprs))

    def _run_batch(self, loop: tirx.ForOp) -> bool:
        if loop not in self._plans:
            self._plans[loop] = batches.plan(loop)
        if (plan := self._plans[loop]) is None:
            return False
        ranges = [self.counters(inner) for inner in plan.together]
        count = math.prod(map(len, ranges))
        if count not in _BATCH_SIZES:
            return False
        axes = np.meshgrid(*(np.arange(r.start, r.stop, r.step) for r in ranges), indexing="ij", sparse=True)
        self.values.update(zip((inner.value for inner in plan.together), axes))
        for place in plan.places:
            flat: Any = 0
            for index in map(self.index, place):
                flat = flat * (np.ptp(index) + 1) + index
            ordered = np.sort(np.ravel(flat), kind="stable")
            if len(ordered) != count or np.any(ordered[1:] == ordered[:-1]):
                return False
        for point in itertools.product(*map(self.counters, plan.in_order)):
            self.values.update(zip((inner.value for inner in plan.in_order), point))
            self.run(plan.innermost.body, None)
        return True
