"""Runs host functions and plans: it allocates, copies and launches, and replays that at the same sizes."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.backends.devices.arrays import DeviceArray, as_bytes
from xtir.backends.devices.device import Allocation, Device, Span
from xtir.backends.devices.kernel import DeviceKernel
from xtir.backends.runtime.binary import Failure, error_for
from xtir.dialects import buffers, dtypes, function, plan, tirx
from xtir.dialects.errors import ExecutionError, XtirError
from xtir.dialects.executor.interpreter import Interpreter
from xtir.dialects.names import name_of
from xtir.dialects.tirx import intrinsics
from xtir.dialects.tirx.memory import root_buffer

_VECTOR_BYTES = 16
_DEEPEST_CALLS = 100
_MOST_RECORDINGS, _MOST_STEPS = 256, 10_000


@dataclass(eq=False)
class Memory:
    """Bytes that move to where they are needed. A side exists once it is used, and may be stale."""

    size: int
    host: np.ndarray[Any, Any] | None = None
    remote: Allocation | None = None
    on_host: bool = False
    on_device: bool = False

    @staticmethod
    def of(array: Any, device: Device) -> Memory:
        if not isinstance(array, DeviceArray):
            return Memory(array.nbytes, host=as_bytes(array), on_host=True)
        remote = Allocation(array.address, array.owner)
        if array.address % _VECTOR_BYTES and array.nbytes:  # kernels count on aligned vectors
            device.copy((remote := device.allocate(array.nbytes)).address, array.address, array.nbytes)
        return Memory(array.nbytes, remote=remote, on_device=True)

    def address(self, device: Device, writes: bool) -> int:
        self.remote = self.remote or device.allocate(self.size)
        if self.on_host and not self.on_device and self.size:
            assert self.host is not None
            device.upload(self.remote.address, self.host)
        self.on_device, self.on_host = True, self.on_host and not writes
        return self.remote.address

    def bytes(self, device: Device, writes: bool) -> np.ndarray[Any, Any]:
        if self.host is None:
            self.host = dtypes.aligned_empty([self.size], dtypes.DTYPES["uint8"])
        if self.on_device and not self.on_host and self.size:
            assert self.remote is not None
            device.download(self.remote.address, self.host)
        self.on_host, self.on_device = True, self.on_device and not writes
        return self.host

    def deliver(self, array: Any, device: Device) -> None:
        """Have the array that this was made `of` hold the latest contents."""
        if not isinstance(array, DeviceArray):
            self.bytes(device, writes=False)
        elif (address := self.address(device, writes=False)) != array.address:
            device.copy(array.address, address, self.size)


class HostKernel(NamedTuple):
    """A kernel that was compiled for the CPU."""

    entry: Callable[[bytes], int]
    failures: Sequence[Failure]
    written: Sequence[bool]


class _Use(NamedTuple):
    slot: int
    size: int
    writes: bool
    name: str


@dataclass
class Driver:
    """`aliases` names the function that stands for each of several equal ones."""

    device: Device
    hosts: Mapping[str, FuncOp]
    kernels: Mapping[str, DeviceKernel]
    aliases: Mapping[str, str]
    on_cpu: Mapping[str, HostKernel]
    constants: Mapping[Operation, Memory]
    _recordings: dict[tuple[Any, ...], list[Callable[[_Call], None]]] = field(default_factory=dict)
    _status: Allocation | None = None

    def call(self, name: str, arguments: Sequence[Any]) -> None:
        """Inside `device.current()`, with a `Memory` or a NumPy scalar for each argument of the function."""
        key = (name, *[a.size if isinstance(a, Memory) else a.tobytes() for a in arguments])
        call = _Call(self, dict(enumerate(arguments)))
        if (steps := self._recordings.get(key)) is not None:
            for step in steps:
                step(call)
            return
        recorder = _Recorder(call, len(arguments))
        with np.errstate(all="ignore"):
            recorder.enter(name, [n if isinstance(a, Memory) else a for n, a in enumerate(arguments)], None)
        if recorder.steps is not None:
            if len(self._recordings) >= _MOST_RECORDINGS:
                self._recordings.clear()
            self._recordings[key] = recorder.steps

    def status(self) -> int:
        """The address of a word that is zero between launches."""
        if self._status is None:
            self._status = self.device.allocate(_VECTOR_BYTES)
            self.device.upload(self._status.address, np.zeros(8, np.uint8))
        return self._status.address

    def check_status(self, kernel: DeviceKernel) -> None:
        self.device.download(self.status(), word := np.empty(8, np.uint8))
        if status := int(word.view(np.int64)[0]):
            self._status, error = None, error_for(kernel.failures, status)
            raise type(error)(error.message + self.device.failing_thread(), error.location)


@dataclass
class _Call:
    """The steps that a recording is made of, and the memory of one call by slot."""

    driver: Driver
    slots: dict[int, Any]

    def allocate(self, slot: int, size: int) -> None:
        self.slots[slot] = Memory(size)

    def bind(self, slot: int, memory: Memory) -> None:
        self.slots[slot] = memory

    def release(self, slot: int) -> None:
        del self.slots[slot]

    def copy(self, source: int, destination: int, size: int) -> None:
        device, first, second = self.driver.device, self.slots[source], self.slots[destination]
        if size:
            device.copy(second.address(device, writes=True), first.address(device, writes=False), size)

    def launch(self, kernel: DeviceKernel, sizes: list[int], arguments: list[_Use | int]) -> None:
        driver, device = self.driver, self.driver.device
        given = [
            a
            if isinstance(a, int)
            else Span(self.slots[a.slot].address(device, a.writes), a.size, a.name, a.writes)
            for a in arguments
        ]
        device.launch(kernel, sizes, [*given, Span(driver.status(), 8, "status")])
        if kernel.failures:
            driver.check_status(kernel)

    def run_on_cpu(self, kernel: HostKernel, arguments: list[_Use | int]) -> None:
        device = self.driver.device
        words = [
            a if isinstance(a, int) else self.slots[a.slot].bytes(device, a.writes).ctypes.data
            for a in arguments
        ]
        if status := kernel.entry(struct.pack(f"{len(words)}q", *words)):
            raise error_for(kernel.failures, status)


class _Recorder(Interpreter):
    """Works out the numbers of the host as the reference executor does. A buffer's value is its slot."""

    def __init__(self, call: _Call, slots: int) -> None:
        super().__init__({})
        self.call, self.driver, self.slots, self.depth = call, call.driver, slots, 0
        self.steps: list[Callable[[_Call], None]] | None = []
        """None once the host has read data, which the next call may not agree with."""
        self._held: list[int] = []

    def do(self, action: Callable[..., None], **arguments: Any) -> None:
        (step := partial(action, **arguments))(self.call)
        if self.steps is not None:
            self.steps.append(step)
            self.steps = self.steps if len(self.steps) < _MOST_STEPS else None

    def enter(self, name: str, arguments: Sequence[Any], at: Operation | None) -> None:
        if self.depth >= _DEEPEST_CALLS:
            raise ExecutionError(f"calls are nested more than {_DEEPEST_CALLS} deep", at)
        host, outer = self.driver.hosts[self.driver.aliases.get(name, name)], self.values
        self.values, self.depth = dict[SSAValue, Any](zip(host.args, arguments)), self.depth + 1
        self.run(host.body.block, None)
        self.values, self.depth = outer, self.depth - 1

    def run(self, block: Block, mask: Any) -> Any:
        held, result = len(self._held), super().run(block, mask)
        while len(self._held) > held:
            self.do(_Call.release, slot=self._held.pop())
        return result

    def _shape(self, buffer: SSAValue) -> list[int]:
        return [max(int(self.index(extent)), 0) for extent in buffers.shape_of(buffer)]

    def _size(self, buffer: SSAValue) -> int:
        return math.prod(self._shape(buffer)) * buffers.dtype_of(buffer).bytes

    def _passed(self, op: Operation, written: Sequence[bool]) -> list[_Use | int]:
        def word(value: SSAValue) -> int:
            number = np.asarray(self.values[value], dtypes.of(value.type).numpy)
            return int.from_bytes(number.tobytes(), "little", signed=True)

        return [
            _Use(self.values[v], self._size(v), writes, name_of(root_buffer(v)))
            if buffers.is_buffer(v)
            else word(v)
            for v, writes in zip(op.operands, written)
        ]

    def step(self, op: Operation, mask: Any) -> None:
        match op:
            case tirx.AllocOp() | plan.ConstantOp():
                slot, self.slots = self.slots, self.slots + 1
                self.values[op.results[0]] = slot
                self._held.append(slot)
                if isinstance(op, tirx.AllocOp):
                    self.do(_Call.allocate, slot=slot, size=self._size(op.buffer))
                else:
                    self.do(_Call.bind, slot=slot, memory=self.driver.constants[op])
            case tirx.ReshapeOp() | plan.ViewOp():
                self.values[op.results[0]] = self.values[op.operands[0]]
            case tirx.LoadOp(lanes=0):
                self.values[op.value] = self._read(op)
            case plan.CopyOp():
                source, destination = (self.values[buffer] for buffer in op.operands)
                self.do(_Call.copy, source=source, destination=destination, size=self._size(op.source))
            case plan.LaunchOp() if op.on_cpu and (kernel := self.driver.on_cpu.get(op.callee.data)):
                self.do(_Call.run_on_cpu, kernel=kernel, arguments=self._passed(op, kernel.written))
            case plan.LaunchOp():
                self.enter(op.callee.data, [self.values[operand] for operand in op.operands], op)
            case tirx.CallOp() if tirx.is_intrinsic(op, intrinsics.KERNEL):
                self._launch(op)
            case _:
                super().step(op, mask)

    def _read(self, op: tirx.LoadOp) -> Any:
        self.steps, device, type = None, self.driver.device, buffers.dtype_of(op.buffer)
        place = (
            int(np.ravel_multi_index([int(self.index(e)) for e in op.exprs], self._shape(op.buffer)))
            if op.exprs
            else 0
        )
        memory, data = self.call.slots[self.values[op.buffer]], np.empty(type.bytes, np.uint8)
        if memory.on_host:
            data[:] = memory.host[place * type.bytes :][: type.bytes]
        else:
            device.download(memory.address(device, writes=False) + place * type.bytes, data)
        return data.view(dtypes.of(type.value).numpy)[0]

    def _launch(self, op: tirx.CallOp) -> None:
        written, earlier = set[SSAValue](), op.prev_op
        while isinstance(earlier, tirx.OpaqueAccessOp):
            written |= {earlier.buffer} if tirx.is_write(earlier) else set()
            earlier = earlier.prev_op
        kernel, arguments = (
            self.driver.kernels[str(op.arguments[0])],
            self._passed(op, [v in written for v in op.operands]),
        )
        if min((sizes := kernel.sizes(arguments))[:6]) > 0:
            self.do(_Call.launch, kernel=kernel, sizes=sizes, arguments=arguments)


def check_host(host: FuncOp, kernels: Mapping[str, FuncOp]) -> None:
    """The host computes numbers and launches; it cannot touch a buffer in any other way."""
    for op in host.walk():
        if tirx.is_intrinsic(op, intrinsics.KERNEL):
            if (kernel := kernels.get(name := str(op.arguments[0]))) is None:
                raise XtirError(f"the module has no kernel {name}", op)
            function.check_launch(op, kernel)
        elif isinstance(op, tirx.StoreOp | tirx.CallOp | tirx.AddressOp | tirx.OffsetOp | tirx.ViewOp) or (
            isinstance(op, tirx.LoadOp) and op.lanes
        ):
            raise XtirError(f"the host cannot do this {op.name} for a GPU; move it into a bound loop", op)
