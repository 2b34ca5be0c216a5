"""A kernel's PTX as one list of instructions, with every name resolved and every call inlined."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, NoReturn

import numpy as np
from xdsl.dialects.builtin import FileLineColLoc

from xtir.backends.emulator.syntax import Declaration, Label, Position, PtxModule, Scope, Statement, number
from xtir.backends.llvm.debug_text import decoded_location
from xtir.dialects.support.errors import XtirError

_TOKEN = re.compile(r"[%$\w.]+|\S")
_TYPE = re.compile(r"pred|tf32|(?:b|u|s|f|bf)\d+(?:x2)?")
_CLOSERS = {"{": "}", "(": ")", "[": "]"}
_DEEPEST_CALLS = 32


@dataclass(eq=False, slots=True)
class Register:
    name: str
    bytes: int
    """0 for a predicate."""
    is_temporary: bool = False
    """It is used in one basic block alone, which writes it first."""
    is_read: bool = False


class Negated(NamedTuple):
    predicate: Register


class Variable(NamedTuple):
    space: str
    offset: int
    bytes: int


class Target:
    """Where a label stands."""


class Address(NamedTuple):
    base: Operand
    offset: int
    coordinates: list[Operand]
    """Of a tensor, whose map `base` points to."""


Operand = Register | Negated | Variable | Target | Address | int | str | list["Operand"] | None
"""A string names a special register or a function. None is `_`, which discards a result."""


@dataclass(eq=False, slots=True)
class Instruction:
    name: str
    modifiers: tuple[str, ...]
    operands: list[Operand]
    guard: Register | Negated | None
    location: FileLineColLoc | None

    @property
    def opcode(self) -> str:
        return ".".join((self.name, *self.modifiers))

    @property
    def types(self) -> list[str]:
        return [modifier for modifier in self.modifiers if _TYPE.fullmatch(modifier)]

    def has(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def choice(self, options: Iterable[str], default: str = "") -> str:
        """The first of `options` that is among the modifiers."""
        return next((option for option in options if option in self.modifiers), default)

    def refuse(self) -> NoReturn:
        raise XtirError(f"the GPU executor does not know {self.opcode}", self.location)

    def expect_only(self, *known: str) -> None:
        """A modifier that was overlooked would change results in silence."""
        if not set(self.modifiers) <= {*known, *self.types}:
            self.refuse()


def listed(operand: Operand) -> list[Operand]:
    return operand if isinstance(operand, list) else [operand]


def registers_in(operand: Operand) -> Iterator[Register]:
    if isinstance(operand, Register):
        yield operand
    elif isinstance(operand, Negated):
        yield operand.predicate
    elif isinstance(operand, Address):
        yield from registers_in([operand.base, *operand.coordinates])
    elif isinstance(operand, list):
        for part in operand:
            yield from registers_in(part)


Names = ChainMap[str, Operand]


class _OperandReader:
    def __init__(self, text: str, names: Names) -> None:
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]
        self.names = names

    def _accept(self, token: str) -> bool:
        if self.tokens and self.tokens[-1] == token:
            self.tokens.pop()
            return True
        return False

    def operands(self, closer: str | None = None) -> list[Operand]:
        found: list[Operand] = []
        while self.tokens and self.tokens[-1] != closer:
            operand = self.operand()
            if self._accept("|"):
                operand = [operand, self.operand()]
            found.append(operand)
            self._accept(",")
        if closer is not None:
            self._accept(closer)
        return found

    def _offset(self) -> int:
        self._accept("+")
        if self._accept("-"):
            return -number(self.tokens.pop())
        if self.tokens and self.tokens[-1][0].isdigit():
            return number(self.tokens.pop())
        return 0

    def _address(self) -> Address:
        base = self.operand()
        offset = self._offset()
        self._accept(",")
        rest = self.operands("]")
        return Address(base, offset, listed(rest[0]) if rest else [])

    def operand(self) -> Operand:
        token = self.tokens.pop()
        if token == "[":
            return self._address()
        if token in _CLOSERS:
            return self.operands(_CLOSERS[token])
        if token == "-":
            return -number(self.tokens.pop())
        if token[0].isdigit():
            return number(token)
        if token == "_":
            return None
        if token == "!" and isinstance(predicate := self.operand(), Register):
            return Negated(predicate)
        found = self.names.get(token, token)
        if isinstance(found, Variable):
            return found._replace(offset=found.offset + self._offset())
        return found


def rounded_up(size: int, alignment: int) -> int:
    return (size + alignment - 1) // alignment * alignment


class Listing:
    """`sizes` has the bytes that the variables of each space take. Constants count as global."""

    def __init__(self, module: PtxModule, name: str) -> None:
        if name not in module.routines:
            raise XtirError(f"the PTX has no kernel named {name}")
        self.module = module
        self.items: list[Instruction | Target] = []
        self.sizes = {"param": 0, "shared": 0, "local": 0, "global": 0}
        self.data = bytearray()
        """The first contents of the global variables."""
        self._location = cache(self._location_of)
        kernel = module.routines[name]
        self._globals: Names = ChainMap()
        self._declare_statics(kernel.body)
        self.parameters = [self._allocate(declared, "param") for declared in kernel.parameters]
        names = {declared.name: variable for declared, variable in zip(kernel.parameters, self.parameters)}
        self._add_scope(kernel.body, self._globals.new_child(dict[str, Operand](names)), ())

    def _declare_statics(self, body: Scope) -> None:
        """Dynamic shared memory comes after all the rest."""
        own = [declared for declared in body.declarations if declared.space == "shared"]
        variables = [*self.module.variables, *own]
        for declared in sorted(variables, key=lambda declared: declared.elements is None):
            space = "shared" if declared.space == "shared" else "global"
            self._globals[declared.name] = self._allocate(declared, space)

    def _allocate(self, declared: Declaration, space: str) -> Variable:
        start = rounded_up(self.sizes[space], declared.alignment)
        size = declared.element_bytes * (declared.elements or 0)
        self.sizes[space] = start + size
        if space == "global":
            values = np.array([value % 2**64 for value in declared.values], np.uint64)
            self.data += bytes(start - len(self.data))
            self.data += values.astype(f"u{declared.element_bytes}").tobytes().ljust(size, b"\0")
        return Variable(space, start, size)

    def _location_of(self, position: Position | None) -> FileLineColLoc | None:
        if position is None or position.file not in self.module.files:
            return None
        return decoded_location(self.module.files[position.file], position.line, position.column)

    def _add_scope(self, scope: Scope, outer: Names, returns: tuple[Target, ...]) -> None:
        """`returns` has the place after each call that is being inlined. Its parameters are local memory."""
        own: dict[str, Operand] = {}
        for declared in scope.declarations:
            if declared.space == "reg":
                own[declared.name] = Register(declared.name, declared.element_bytes)
            elif declared.space != "shared":
                own[declared.name] = self._allocate(declared, "local")
        targets = {item.name: Target() for item in scope.items if isinstance(item, Label)}
        names = outer.new_child(own | targets)
        for item in scope.items:
            if isinstance(item, Label):
                self.items.append(targets[item.name])
            elif isinstance(item, Scope):
                self._add_scope(item, names, returns)
            else:
                self._add_statement(item, names, returns)

    def _add_statement(self, statement: Statement, names: Names, returns: tuple[Target, ...]) -> None:
        name, *modifiers = statement.opcode.split(".")
        operands = _OperandReader(statement.operands, names).operands()
        instruction = Instruction(name, tuple(modifiers), operands, None, self._location(statement.position))
        if statement.guard is not None:
            guard = _OperandReader(statement.guard, names).operand()
            if not isinstance(guard, Register | Negated):
                instruction.refuse()
            instruction.guard = guard
        if name == "ret" and returns:
            instruction.name = "bra"
            instruction.operands = [returns[-1]]
        if name == "call":
            self._add_call(instruction, returns)
        else:
            self.items.append(instruction)

    def _add_call(self, call: Instruction, returns: tuple[Target, ...]) -> None:
        if isinstance(call.operands[0], str):
            call.operands.insert(0, [])
        results, callee, *arguments = call.operands
        if not isinstance(callee, str) or callee not in self.module.routines:
            self.items.append(call)
            return
        if call.guard is not None or len(returns) > _DEEPEST_CALLS:
            call.refuse()
        routine = self.module.routines[callee]
        given = [*listed(results), *(part for argument in arguments for part in listed(argument))]
        names = {
            declared.name: part for declared, part in zip([*routine.results, *routine.parameters], given)
        }
        after = Target()
        self._add_scope(routine.body, self._globals.new_child(names), (*returns, after))
        self.items.append(after)
