"""The registers and the memory of the blocks that run at once, as instructions see them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from xtir.backends.cuda.tensor_maps import TensorMap
from xtir.backends.emulator.counters import KernelTraffic
from xtir.backends.emulator.floats import bits_of, numpy_type
from xtir.backends.emulator.instructions import Address, Instruction, Negated, Operand, Register, Variable
from xtir.backends.emulator.memory import CheckedMemory, Request
from xtir.backends.emulator.threads import Mask, Threads, both
from xtir.dialects.executor.operations import Array
from xtir.dialects.support.errors import BoundsError, ExecutionError, XtirError

UnitT = TypeVar("UnitT")

_WINDOW_BITS = 40
WINDOWS = {"shared": 1, "local": 2, "param": 3, "global": 4}
"""Each memory has a window of generic addresses, so far from the others that no access strays into one."""
FIRST_BUFFER_WINDOW = 5
_UNWRITTEN = int.from_bytes(b"\xfb" * 8, "little")


def window_address(window: int) -> int:
    return window << _WINDOW_BITS


@dataclass
class Launch:
    """What the blocks of a grid share."""

    traffic: KernelTraffic
    shared_bytes: int
    local_bytes: int
    memories: dict[int, CheckedMemory] = field(default_factory=dict)
    """By window."""
    tensor_maps: Mapping[int, TensorMap] = field(default_factory=dict)
    """By generic address."""
    status: CheckedMemory | None = None
    """A thread that writes it ends the launch."""


class Failed(Exception):
    """A thread has set the status. The argument describes it."""


@lru_cache(maxsize=4096)
def constant(number: int, type: np.dtype) -> Array:
    if type == np.bool_:
        return np.array([number != 0])
    return np.array([number % 2**64], np.uint64).astype(f"u{type.itemsize}").view(type)


def _resized(value: Array, size: int) -> Array:
    """A signed integer keeps its sign."""
    if value.dtype.kind == "i":
        return value.astype(f"i{size}")
    return bits_of(value).astype(f"u{size}")


def address_of(variable: Variable) -> int:
    """In its own space. That of global memory is the generic one."""
    if variable.space == "global":
        return window_address(WINDOWS["global"]) + variable.offset
    return variable.offset


class State:
    def __init__(self, launch: Launch, threads: Threads) -> None:
        self.launch = launch
        self.threads = threads
        self.registers: dict[Register | str, Array] = {}
        self.shared = CheckedMemory.shared_memory(launch.shared_bytes, threads.blocks)
        self.memories = launch.memories | {
            WINDOWS["shared"]: self.shared,
            WINDOWS["local"]: CheckedMemory.local_memory(launch.local_bytes, threads.count),
        }
        self.mask: Mask = None
        """The threads that run now."""
        self.is_guarded = False
        self.others_wait = False
        """Whether threads that do not run now are yet to finish, and so need their registers."""
        self.before_use: Callable[[Instruction], None] | None = None
        """A check on each instruction, for as long as some registers must not be touched."""
        self._units: dict[Callable[[State], object], object] = {}

    def unit(self, kind: Callable[[State], UnitT]) -> UnitT:
        """The state of one kind of asynchronous work, which is made on first use."""
        if kind not in self._units:
            self._units[kind] = kind(self)
        return cast(UnitT, self._units[kind])

    @property
    def running(self) -> Array:
        if self.mask is None:
            return self.threads.exists
        return self.mask

    # Registers

    def _special(self, name: str) -> Array:
        if name not in self.registers:
            value = self.threads.special_register(name)
            if value is None:
                raise XtirError(f"the GPU executor does not know {name}")
            self.registers[name] = value
        return self.registers[name]

    def read(self, operand: Operand, type: np.dtype) -> Array:
        if isinstance(operand, Register):
            value = self.registers.get(operand)
            if value is None:
                return constant(_UNWRITTEN, type)
        elif isinstance(operand, int):
            return constant(operand, type)
        elif isinstance(operand, Negated):
            return ~self.read(operand.predicate, type)
        elif isinstance(operand, Variable):
            return constant(address_of(operand), type)
        elif isinstance(operand, str):
            value = self._special(operand)
        else:
            raise XtirError("the GPU executor cannot read this kind of operand")
        if value.dtype == type:
            return value
        if value.itemsize != type.itemsize:
            value = _resized(bits_of(value), type.itemsize)
        return value.view(type)

    def each(self, operand: Operand, type: str) -> Array:
        """With an element for every thread."""
        return np.broadcast_to(self.read(operand, numpy_type(type)), self.threads.count)

    def write(self, register: Operand, value: Array) -> None:
        if not isinstance(register, Register):
            return
        if register.bytes and value.itemsize != register.bytes:
            value = _resized(value, register.bytes)
        if self.mask is not None and (self.is_guarded or (self.others_wait and not register.is_temporary)):
            old = self.registers.get(register)
            if old is not None and old is not value:
                value = np.where(self.mask, value, old.view(value.dtype))
        self.registers[register] = value

    def rows(self, operands: Sequence[Operand], type: str) -> Array:
        """Some values side by side, with a row for every thread."""
        dtype = numpy_type(type)
        rows = np.empty((self.threads.count, len(operands)), dtype)
        for column, operand in enumerate(operands):
            rows[:, column] = self.read(operand, dtype)
        return rows

    def write_rows(self, registers: Sequence[Operand], rows: Array) -> None:
        for register, column in zip(registers, np.ascontiguousarray(rows.T)):
            self.write(register, column)

    # Memory

    def address(self, operand: Operand) -> Array:
        """In the space of its instruction."""
        assert isinstance(operand, Address)
        type = numpy_type("s64")
        if isinstance(operand.base, Register) and operand.base.bytes == 4:
            type = numpy_type("s32")
        address = self.read(operand.base, type)
        if operand.offset:
            address = address + constant(operand.offset, type)
        return address.astype(np.int64, copy=False)

    def _report_wild(self, request: Request, wrong: Array) -> NoReturn:
        thread = self.threads.describe(self.threads.ids[wrong.argmax()])
        problem = f"out of bounds: {thread} uses an address that is in no buffer"
        raise BoundsError(problem, request.instruction.location)

    def located(self, request: Request, space: str) -> Iterator[tuple[CheckedMemory, Request]]:
        """Each memory that a request goes to, with its part of that. Its `offsets` are addresses so far."""
        if space in ("shared", "local", "param"):
            yield self.memories[WINDOWS[space]], request
            return
        windows = (request.offsets + (1 << _WINDOW_BITS - 1)) >> _WINDOW_BITS
        used = request.of_threads(windows)
        masks = {int(used[0]): request.mask}
        if used.min() != used.max():
            masks = {int(window): both(windows == window, request.mask) for window in np.unique(used)}
        for window, mask in masks.items():
            if window not in self.memories:
                self._report_wild(request, both(self.threads.exists, mask))
            offsets = request.offsets - window_address(window)
            yield self.memories[window], request._replace(mask=mask, offsets=offsets)

    def _count(self, memory: CheckedMemory, request: Request, writes: bool) -> None:
        if memory.space in ("global", "shared") and memory is not self.launch.status:
            self.launch.traffic.count(request, memory.space, writes)

    def request(self, instruction: Instruction, address: Operand, size: int, only: Mask = None) -> Request:
        """An access by the threads that run now, or by `only` some of them."""
        mask = self.mask if only is None else both(only, self.mask)
        return Request(instruction, self.threads, mask, self.address(address), size)

    def load(self, request: Request, space: str, is_used: Sequence[bool] = ()) -> Array:
        """A row of bytes for every thread; zeros for one that does not read."""
        data = np.zeros((self.threads.count, request.size), np.uint8)
        if request.mask is not None and not request.mask.any():
            return data
        for memory, part in self.located(request, space):
            rows = memory.read(part) if all(is_used) else memory.read_elements(part, is_used)
            self._count(memory, part, writes=False)
            if part.mask is None:
                return rows
            data[part.mask] = rows
        return data

    def store(self, request: Request, space: str, rows: Array, under_way: bool = False) -> Array:
        """Takes a row for every thread, and returns the places in the last memory that it wrote."""
        places = np.zeros(0, np.int64)
        for memory, part in self.located(request, space):
            if memory is self.launch.status:
                memory.data[: part.size] = part.of_threads(rows)[0].view(np.uint8)
                raise Failed(self.threads.describe(part.of_threads(self.threads.ids)[0]))
            places = memory.write(part, part.of_threads(rows), under_way)
            self._count(memory, part, writes=True)
        return places

    # Threads together

    def meet(self, instruction: Instruction, what: str, size: int, expected: Mask) -> Array:
        """Which groups of `size` threads are here. In those, every `expected` thread must be."""
        if self.mask is None:
            return np.ones(self.threads.count // size, np.bool_)
        here = np.asarray(self.mask.reshape(-1, size).any(1))
        missing = both(np.repeat(here, size) & ~self.mask, expected)
        if missing.any():
            absent = int(missing.argmax())
            group_start = absent // size * size
            present = group_start + int(self.mask[group_start:].argmax())
            first = self.threads.describe(self.threads.ids[present])
            second = self.threads.describe(self.threads.ids[absent])
            problem = f"divergent {what}: {first} reaches it, and {second} does not"
            raise ExecutionError(problem, instruction.location)
        return here

    def whole_groups(self, present: Array, size: int, expected: Array) -> Array:
        """Those of the `present` threads in whose group of `size` no `expected` thread is missing."""
        is_lacking = (expected & ~present).reshape(-1, size).any(1)
        return present & ~np.repeat(is_lacking, size)


Action = Callable[[State], None]
Gate = Callable[[State, Array], Array]
"""Which of the threads that have reached an instruction may go on with it. The others wait for more."""


class Step(NamedTuple):
    """An instruction, ready to run."""

    action: Action
    gate: Gate | None = None
