"""The instructions by which a thread loads, stores and copies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xtir.backends.cuda.ptx import LIBDEVICE
from xtir.backends.emulator.arithmetic import COMBINERS
from xtir.backends.emulator.floats import numpy_type
from xtir.backends.emulator.instructions import Address, Instruction, Operand, Register, Variable, listed
from xtir.backends.emulator.state import WINDOWS, State, Step
from xtir.dialects.executor.operations import Array, compute
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ExecutionError

_SPACES = ("shared", "local", "param", "global", "const")


def space_of(instruction: Instruction, address: Operand) -> str:
    """Nothing for a generic address. The parameters of an inlined call have moved to local memory."""
    if isinstance(address, Address) and isinstance(address.base, Variable):
        return address.base.space
    spaces = [modifier.partition("::")[0] for modifier in instruction.modifiers]
    return next((space for space in spaces if space in _SPACES), "")


def load(instruction: Instruction) -> Step:
    """LLVM widens an aligned load past the end of a buffer, which is safe if nothing uses the rest."""
    result, address, *_ = instruction.operands
    registers = listed(result)
    type = numpy_type(instruction.types[0])
    size = type.itemsize * len(registers)
    space = space_of(instruction, address)

    def run(state: State) -> None:
        request = state.request(instruction, address, size)
        if space == "param" and len(request.offsets) == 1:  # one value serves all threads
            rows = state.memories[WINDOWS[space]].read(request._replace(owners=np.zeros(1, np.int64)))
        else:
            is_used = [isinstance(register, Register) and register.is_read for register in registers]
            rows = state.load(request, space, is_used)
        state.write_rows(registers, rows.view(type))

    return Step(run)


def store(instruction: Instruction) -> Step:
    address, value, *_ = instruction.operands
    values = listed(value)
    type = instruction.types[0]
    size = numpy_type(type).itemsize * len(values)
    space = space_of(instruction, address)

    def run(state: State) -> None:
        state.store(state.request(instruction, address, size), space, state.rows(values, type))

    return Step(run)


def atomic(instruction: Instruction) -> Step:
    """The threads take turns. For races it counts as a read, so it conflicts only with plain writes."""
    *results, address, value = instruction.operands
    type = numpy_type(instruction.types[0])
    name = instruction.choice(COMBINERS)
    if not name or isinstance(value, list) or instruction.types[0].endswith("x2"):
        instruction.refuse()

    def run(state: State) -> None:
        operands = state.each(value, instruction.types[0])
        old = np.zeros(state.threads.count, type)
        request = state.request(instruction, address, type.itemsize)
        for memory, part in state.located(request, space_of(instruction, address)):
            memory.read(part)
            contents = memory.data[: len(memory.data) // type.itemsize * type.itemsize].view(type)
            threads = part.of_threads(np.arange(state.threads.count))
            for thread, place in zip(threads, memory.places(part, "updates")):
                old[thread] = contents[place]
                contents[place] = COMBINERS[name](old[thread], operands[thread])
        for result in results:
            state.write(result, old)

    return Step(run)


def library_call(instruction: Instruction) -> Step:
    """A function of libdevice that was not there to be linked gives the reference executor's value."""
    results, callee, *arguments = instruction.operands
    name = str(callee).removeprefix(LIBDEVICE)

    def run(state: State) -> None:
        result = next(iter(listed(results)), None)
        if not isinstance(result, Variable):
            instruction.refuse()
        dtype = dtypes.named(f"float{result.bytes * 8}")
        opcode = scalar.FUNCTIONS.get(name.removesuffix("f") if dtype is dtypes.FLOAT32 else name)
        if opcode is None:
            instruction.refuse()
        values: list[Array] = []
        for argument in listed(arguments[0]):
            request = state.request(instruction, Address(argument, 0, []), dtype.bytes)
            values.append(state.load(request, "local").view(dtype.numpy))
        request = state.request(instruction, Address(result, 0, []), dtype.bytes)
        state.store(request, "local", compute(opcode, None, values, dtype))

    return Step(run)


class _Copies(NamedTuple):
    """For each place in shared memory, the thread that copies to it and the group that the copy is in."""

    places: Array
    size: int
    threads: Array
    groups: Array


class _AsyncCopies:
    """Those of `cp.async`. Their bytes are in place at once, but must not be used before the wait."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.groups = np.zeros(state.threads.count, np.int64)
        """How many groups each thread has committed."""
        self.under_way: list[_Copies] = []

    def _source_bytes(self, instruction: Instruction, size: int) -> Array:
        """The rest is filled with zeros."""
        given = instruction.operands[3:4]
        if instruction.has("L2::cache_hint"):
            given = instruction.operands[3:-1]
        if not given:
            return np.full(self.state.threads.count, size)
        if isinstance(given[0], Register) and not given[0].bytes:
            return np.where(self.state.each(given[0], "pred"), 0, size)
        return self.state.each(given[0], "u32")

    def copy(self, instruction: Instruction) -> None:
        state = self.state
        destination, source, size = instruction.operands[:3]
        assert isinstance(size, int)
        counts = self._source_bytes(instruction, size)
        if (state.running & (counts != 0) & (counts != size)).any():
            raise ExecutionError("the GPU executor copies all the bytes or none", instruction.location)
        is_read = counts != 0
        reading = state.request(instruction, source, size, None if is_read.all() else is_read)
        writing = state.request(instruction, destination, size)
        places = state.store(writing, "shared", state.load(reading, "global"), under_way=True)
        threads = np.flatnonzero(state.running)
        self.under_way.append(_Copies(places, size, threads, self.groups[threads]))

    def commit(self) -> None:
        self.groups += self.state.running

    def wait(self, pending: int) -> None:
        left: list[_Copies] = []
        for places, size, threads, groups in self.under_way:
            done = (groups < self.groups[threads] - pending) & self.state.running[threads]
            self.state.shared.land(self.state.threads, places[done], size)
            if not done.all():
                left.append(_Copies(places[~done], size, threads[~done], groups[~done]))
        self.under_way = left


def async_copy(instruction: Instruction) -> Step:
    kind = instruction.modifiers[1]
    if kind not in ("ca", "cg", "commit_group", "wait_group", "wait_all"):
        instruction.refuse()

    def run(state: State) -> None:
        copies = state.unit(_AsyncCopies)
        if kind == "commit_group":
            copies.commit()
        elif kind == "wait_group":
            copies.wait(int(state.each(instruction.operands[0], "u32")[0]))
        elif kind == "wait_all":
            copies.commit()
            copies.wait(0)
        else:
            copies.copy(instruction)

    return Step(run)
