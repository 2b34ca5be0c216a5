"""Interprets plans on a device, and replays their steps when the sizes repeat."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue

from xtir.backends.runtime.devices.code import DeviceCode
from xtir.backends.runtime.devices.device import Device
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.backends.runtime.devices.mirror import Mirror
from xtir.backends.runtime.devices.steps import HostKernel, PassedArray, PassedBuffer, StatusWord, Steps
from xtir.dialects import cells, plan, tirx
from xtir.dialects.core import buffers
from xtir.dialects.executor.operations import compute
from xtir.dialects.index import Expr
from xtir.dialects.kernels import scalar
from xtir.dialects.relax.recursion import DEEPEST_CALLS, TOO_DEEP, Frame, run_frames
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import BoundsError, ExecutionError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.memory import root_buffer

_MOST_RECORDINGS = 256
_MOST_STEPS = 10_000

Step = Callable[[Steps], None]


class Driver:
    def __init__(
        self,
        device: Device,
        code: DeviceCode,
        on_cpu: Mapping[str, HostKernel],
        constants: Mapping[Operation, Mirror],
    ) -> None:
        self.device = device
        self.code = code
        self.on_cpu = on_cpu
        self.constants = constants
        self.recursive = plan.recursive_plans(code.hosts.values())
        self._status = StatusWord(self.device)
        self._recordings: dict[tuple[str | int | bytes, ...], list[Step]] = {}

    def call(self, name: str, operands: Sequence[Mirror | np.generic]) -> Steps:
        """Run a plan, inside `device.current()`. The number of an operand is its slot in the result."""
        slots: dict[int, Mirror] = {}
        values: list[int | np.generic] = []
        key: list[str | int | bytes] = [name]
        for number, operand in enumerate(operands):
            if isinstance(operand, Mirror):
                slots[number] = operand
                values.append(number)
                key.append(operand.size)
            else:
                values.append(operand)
                key.append(operand.tobytes())
        steps = Steps(self.device, self._status, slots)
        if (recording := self._recordings.get(tuple(key))) is not None:
            for step in recording:
                step(steps)
            return steps
        recorder = _StepRecorder(steps, first_slot=len(operands))
        with np.errstate(all="ignore"):
            run_frames(_PlanCall(self, recorder, depth=0).run(name, values))
        if recorder.recording is not None:
            if len(self._recordings) >= _MOST_RECORDINGS:
                self._recordings.clear()
            self._recordings[tuple(key)] = recorder.recording
        return steps


class _StepRecorder:
    def __init__(self, steps: Steps, first_slot: int) -> None:
        self.steps = steps
        self.free_slots = itertools.count(first_slot)
        self.recording: list[Step] | None = []
        """None once the host has read data, which the next call may not agree with."""

    def take(self, action: Callable[..., None], **arguments: object) -> None:
        step = partial(action, **arguments)
        step(self.steps)
        if self.recording is not None:
            self.recording.append(step)
            if len(self.recording) >= _MOST_STEPS:
                self.recording = None

    def read(self, slot: int, start: int, length: int) -> np.ndarray:
        self.recording = None
        return self.steps.slots[slot].read(self.steps.device, start, length)


class _PlanCall:
    """One call of a plan. The value of a buffer is its slot, and that of a number a NumPy scalar."""

    def __init__(self, driver: Driver, recorder: _StepRecorder, depth: int) -> None:
        self.driver = driver
        self.recorder = recorder
        self.depth = depth
        self.values: dict[SSAValue, Any] = {}
        self.extents: dict[SSAValue, list[int]] = {}
        """Those of the cells."""

    def run(self, name: str, arguments: Sequence[int | np.generic]) -> Frame:
        code = self.driver.code
        host = code.hosts[code.aliases.get(name, name)]
        self.values.update(zip(host.args, arguments))
        return self._block(host.body.block)

    def _index(self, expr: Expr) -> int:
        return expr.evaluate({size: int(self.values[size.value]) for size in expr.vars})

    def _shape(self, buffer: SSAValue) -> list[int]:
        return [max(self._index(extent), 0) for extent in buffers.shape_of(buffer)]

    def _size(self, buffer: SSAValue) -> int:
        return math.prod(self._shape(buffer)) * buffers.dtype_of(buffer).bytes

    def _block(self, block: Block) -> Frame:
        """Its result is what the block yields."""
        held: list[int] = []
        yielded = None
        for op in block.ops:
            if isinstance(op, tirx.YieldOp):
                yielded = self.values[op.operands[0]]
            elif isinstance(op, tirx.AllocOp | plan.ConstantOp | cells.CellOp):
                held.append(self._place(op))
            elif isinstance(op, plan.LaunchOp):
                yield from self._launch(op)
            elif op.regions:
                yield from self._control(op)
            elif op.results:
                self.values[op.results[0]] = self._value(op)
            else:
                self._statement(op)
        for slot in reversed(held):
            self.recorder.take(Steps.release, slot=slot)
        return yielded

    def _place(self, op: tirx.AllocOp | plan.ConstantOp | cells.CellOp) -> int:
        slot = next(self.recorder.free_slots)
        self.values[op.results[0]] = slot
        if isinstance(op, tirx.AllocOp):
            self.recorder.take(Steps.allocate, slot=slot, size=self._size(op.buffer))
        elif isinstance(op, cells.CellOp):
            self.extents[op.result] = [0] * cells.rank_of(op.result)
            self.recorder.take(Steps.allocate, slot=slot, size=0)
        else:
            self.recorder.take(Steps.bind, slot=slot, mirror=self.driver.constants[op])
        return slot

    def _control(self, op: Operation) -> Frame:
        match op:
            case tirx.IfOp():
                taken = op.then_body if self.values[op.condition] else op.else_body
                yielded = yield from self._block(taken)
                if op.results:
                    self.values[op.results[0]] = yielded
            case tirx.ForOp():
                for counter in range(self._index(op.start), self._index(op.stop), op.step):
                    self.values[op.value] = np.int64(counter)
                    yield from self._block(op.body)
            case tirx.WhileOp():
                while (yield from self._block(op.header)):
                    yield from self._block(op.body)

    def _value(self, op: Operation) -> object:
        match op:
            case tirx.LoadOp():
                return self._load(op)
            case plan.PickOp():
                return self.values[op.choices[0 if self.values[op.operands[0]] else 1]]
            case cells.PlaceOp():
                shape = self.extents[op.cell] = self._shape(op.result)
                slot = self.values[op.cell]
                keep = op.keep is not None
                self.recorder.take(Steps.place, slot=slot, shape=shape, size=self._size(op.result), keep=keep)
                return slot
            case cells.ExtentOp():
                return np.int64(self.extents[op.cell][op.axis.data])
            case tirx.IndexOp():
                return np.int64(dtypes.INT64.wrap(self._index(op.exprs[0])))
            case tirx.TestOp():
                return np.bool_(all(self._index(condition) >= 0 for condition in op.exprs))
            case arith.ConstantOp() | tirx.UndefOp():
                number = scalar.constant_value(op.result) if isinstance(op, arith.ConstantOp) else 0
                return np.array(number).astype(dtypes.of(op.result.type).numpy)[()]
        operands = [self.values[operand] for operand in op.operands]
        if scalar.opcode(op) not in scalar.OPS:  # a view, or the cast of an unsigned parameter
            return operands[0]
        return compute(scalar.opcode(op), scalar.predicate_of(op), operands, dtypes.of(op.results[0].type))

    def _load(self, op: tirx.LoadOp) -> np.generic:
        place = 0
        for index, extent in zip(op.exprs, self._shape(op.buffer)):
            place = place * extent + self._index(index)
        dtype = buffers.dtype_of(op.buffer)
        data = self.recorder.read(self.values[op.buffer], place * dtype.bytes, dtype.bytes)
        return data.view(dtypes.of(dtype.value).numpy)[0]

    def _statement(self, op: Operation) -> None:
        """Those that are not named here are hints."""
        match op:
            case plan.CopyOp():
                self.recorder.take(
                    Steps.copy,
                    source=self.values[op.source],
                    destination=self.values[op.destination],
                    size=self._size(op.source),
                    offset=0 if op.row is None else int(self.values[op.row]) * self._size(op.source),
                )
            case cells.SwapOp():
                first, second = op.operands
                self.extents[first], self.extents[second] = self.extents[second], self.extents[first]
                self.recorder.take(Steps.swap, first=self.values[first], second=self.values[second])
            case plan.CallPackedOp():
                operands = [self._packed_operand(operand, operand in op.outputs) for operand in op.operands]
                self.recorder.take(Steps.call_packed, call=op.call, operands=operands)
            case tirx.AssertOp() if not self.values[op.condition]:
                raise ExecutionError(op.message.data, op)
            case tirx.CheckIndexOp():
                index, extent = map(self._index, op.exprs)
                if not 0 <= index < extent:
                    raise BoundsError(f"index {index} is out of bounds for {op.subject.data}", op)

    def _packed_operand(self, operand: SSAValue, writes: bool) -> PassedArray | int:
        if not buffers.is_buffer(operand):
            return int(self.values[operand])
        return PassedArray(
            self.values[operand], self._shape(operand), buffers.dtype_of(operand).numpy, writes
        )

    def _launch(self, op: plan.LaunchOp) -> Frame:
        driver = self.driver
        name = op.callee.data
        if op.on_cpu and name in driver.on_cpu:
            kernel = driver.on_cpu[name]
            self.recorder.take(Steps.run_on_cpu, kernel=kernel, arguments=self._passed(op, kernel.written))
        elif name in driver.code.kernels:
            self._launch_kernel(op, driver.code.kernels[name])
        else:
            depth = self.depth + 1 if name in driver.recursive else self.depth
            if depth > DEEPEST_CALLS:
                raise ExecutionError(TOO_DEEP, op)
            arguments = [self.values[operand] for operand in op.operands]
            yield _PlanCall(driver, self.recorder, depth).run(name, arguments)

    def _launch_kernel(self, op: plan.LaunchOp, kernel: DeviceKernel) -> None:
        """The accesses that stand before a launch say what it writes."""
        written: set[SSAValue] = set()
        access = op.prev_op
        while isinstance(access, tirx.OpaqueAccessOp):
            if tirx.is_write(access):
                written.add(access.buffer)
            access = access.prev_op
        arguments = self._passed(op, [operand in written for operand in op.operands])
        sizes = kernel.sizes(arguments)
        grid_and_block = sizes[:6]
        if min(grid_and_block) > 0:
            self.recorder.take(Steps.launch, kernel=kernel, sizes=sizes, arguments=arguments)

    def _passed(self, op: plan.LaunchOp, written: Sequence[bool]) -> list[PassedBuffer | int]:
        passed: list[PassedBuffer | int] = []
        for operand, writes in zip(op.operands, written):
            value = self.values[operand]
            if buffers.is_buffer(operand):
                passed.append(PassedBuffer(value, self._size(operand), writes, name_of(root_buffer(operand))))
            else:
                bits = np.asarray(value, dtypes.of(operand.type).numpy).tobytes()
                passed.append(int.from_bytes(bits, "little", signed=True))
        return passed
