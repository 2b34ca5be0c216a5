"""The instructions that take values from registers to registers."""

from __future__ import annotations

import numpy as np

from xtir.backends.emulator import integers
from xtir.backends.emulator.arithmetic import PRODUCTS, computation_of
from xtir.backends.emulator.floats import numpy_type
from xtir.backends.emulator.instructions import Instruction
from xtir.backends.emulator.state import WINDOWS, State, Step, window_address

_CARRY = "carry"


def compute(instruction: Instruction) -> Step:
    function, source_types = computation_of(instruction)
    result, *operands = instruction.operands
    sources = list(zip(operands, map(numpy_type, source_types)))

    def run(state: State) -> None:
        value = function(*[state.read(operand, type) for operand, type in sources])
        if isinstance(result, list):
            state.write_rows(result, value)
        else:
            state.write(result, value)

    return Step(run)


def move(instruction: Instruction) -> Step:
    """It also packs registers into a wider one, and unpacks that."""
    result, source = instruction.operands
    type = numpy_type(instruction.types[0])

    def pack(state: State) -> None:
        assert isinstance(source, list)
        part = np.dtype(f"u{type.itemsize // len(source)}")
        parts = np.broadcast_arrays(*[state.read(operand, part) for operand in source])
        state.write(result, np.stack(parts, 1).view(type).reshape(-1))

    def unpack(state: State) -> None:
        assert isinstance(result, list)
        whole = np.ascontiguousarray(state.read(source, type))
        state.write_rows(result, whole.view(f"u{type.itemsize // len(result)}").reshape(-1, len(result)))

    if isinstance(source, list):
        return Step(pack)
    if isinstance(result, list):
        return Step(unpack)
    return Step(lambda state: state.write(result, state.read(source, type)))


def convert_address(instruction: Instruction) -> Step:
    """Between generic addresses and those of one space."""
    result, source = instruction.operands
    space = instruction.modifiers[-2].partition("::")[0]
    distance = 0
    if space not in ("global", "const"):
        distance = window_address(WINDOWS[space])
    if instruction.has("to"):
        distance = -distance
    return Step(lambda state: state.write(result, state.read(source, numpy_type("s64")) + distance))


def carry(instruction: Instruction) -> Step:
    """An addition, a subtraction or a `mad` that takes or sets the carry flag."""
    result, *operands = instruction.operands
    type = numpy_type(instruction.types[0])

    def run(state: State) -> None:
        *first, second = [state.read(operand, type) for operand in operands]
        if instruction.name.startswith("mad"):
            first = [PRODUCTS[instruction.choice(PRODUCTS)](*first)]
        flag = np.zeros(1, np.bool_)
        if instruction.name.endswith("c"):
            flag = state.registers.get(_CARRY, flag)
        value, flag = integers.with_carry(first[0], second, flag, instruction.name.startswith("sub"))
        state.write(result, value)
        if instruction.has("cc"):
            state.registers[_CARRY] = flag

    return Step(run)
