"""What a plan does with a device. Steps name memory by slots, so that a later call can take them again."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xtir.backends.runtime import packed
from xtir.backends.runtime.devices.device import Allocation, Device, DeviceSpan
from xtir.backends.runtime.devices.kernel import DeviceKernel
from xtir.backends.runtime.devices.mirror import Mirror
from xtir.backends.runtime.failures import FailureRecord, error_for
from xtir.dialects.support.errors import ExecutionError
from xtir.dialects.support.global_functions import PackedCall

_STATUS_BYTES = 8


class HostKernel(NamedTuple):
    """A kernel that was compiled for the CPU."""

    run: Callable[[bytes], int]
    failures: Sequence[FailureRecord]
    written: Sequence[bool]


class PassedBuffer(NamedTuple):
    """A buffer among the arguments of a launch."""

    slot: int
    size: int
    writes: bool
    name: str


class PassedArray(NamedTuple):
    """A buffer among the operands of a packed call."""

    slot: int
    shape: list[int]
    dtype: np.dtype
    writes: bool


class StatusWord:
    """Memory on a device that is zero between launches. A kernel that fails puts its status there."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory: Allocation | None = None

    def span(self) -> DeviceSpan:
        if self._memory is None:
            self._memory = self._device.allocate(_STATUS_BYTES)
            self._device.upload(self._memory.address, np.zeros(_STATUS_BYTES, np.uint8))
        return DeviceSpan(self._memory.address, _STATUS_BYTES, "status")

    def error(self, kernel: DeviceKernel) -> ExecutionError | None:
        word = np.empty(_STATUS_BYTES, np.uint8)
        self._device.download(self.span().address, word)
        status = int(word.view(np.int64)[0])
        if not status:
            return None
        self._memory = None
        error = error_for(kernel.failures, status)
        return type(error)(error.message + self._device.failing_thread(), error.location)


class Steps:
    """The memory of one call, and the steps on it."""

    def __init__(self, device: Device, status: StatusWord, slots: dict[int, Mirror]) -> None:
        self.device = device
        self.status = status
        self.slots = slots
        self.shapes: dict[int, list[int]] = {}
        """Those of the cells."""

    def allocate(self, slot: int, size: int) -> None:
        self.slots[slot] = Mirror(size)

    def bind(self, slot: int, mirror: Mirror) -> None:
        self.slots[slot] = mirror

    def release(self, slot: int) -> None:
        del self.slots[slot]

    def place(self, slot: int, shape: list[int], size: int, keep: bool) -> None:
        """Memory that is kept grows by half more, so that adding one row at a time takes linear time."""
        self.shapes[slot] = shape
        old = self.slots[slot]
        if size <= old.size:
            return
        self.slots[slot] = new = Mirror(max(size, old.size * 3 // 2) if keep else size)
        if keep and old.size:
            to = new.address(self.device, writes=True)
            self.device.copy(to, old.address(self.device, writes=False), old.size)

    def swap(self, first: int, second: int) -> None:
        self.slots[first], self.slots[second] = self.slots[second], self.slots[first]

    def copy(self, source: int, destination: int, size: int, offset: int) -> None:
        if size:
            to = self.slots[destination].address(self.device, writes=True) + offset
            self.device.copy(to, self.slots[source].address(self.device, writes=False), size)

    def launch(self, kernel: DeviceKernel, sizes: list[int], arguments: list[PassedBuffer | int]) -> None:
        given: list[DeviceSpan | int] = []
        for argument in arguments:
            if isinstance(argument, PassedBuffer):
                address = self.slots[argument.slot].address(self.device, argument.writes)
                given.append(DeviceSpan(address, argument.size, argument.name, argument.writes))
            else:
                given.append(argument)
        self.device.launch(kernel, sizes, [*given, self.status.span()])
        if kernel.failures and (error := self.status.error(kernel)) is not None:
            raise error

    def call_packed(self, call: PackedCall, operands: list[PassedArray | int]) -> None:
        given: list[np.ndarray | int] = []
        for operand in operands:
            if isinstance(operand, PassedArray):
                memory = self.slots[operand.slot].bytes(self.device, operand.writes)
                given.append(np.ndarray(operand.shape, operand.dtype, memory))
            else:
                given.append(operand)
        packed.run(call, given)

    def run_on_cpu(self, kernel: HostKernel, arguments: list[PassedBuffer | int]) -> None:
        words: list[int] = []
        for argument in arguments:
            if isinstance(argument, PassedBuffer):
                words.append(self.slots[argument.slot].bytes(self.device, argument.writes).ctypes.data)
            else:
                words.append(argument)
        if status := kernel.run(struct.pack(f"{len(words)}q", *words)):
            raise error_for(kernel.failures, status)
