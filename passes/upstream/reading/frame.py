"""What the values of a function stand for in the kernel, during one call of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from xdsl.dialects import memref
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, MemRefType, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr, const
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.passes.upstream.reading.arrays import Array, Window, local
from xtir.passes.upstream.reading.kernel import Kernel
from xtir.passes.upstream.reading.liveness import is_last_use

Meaning = Array | Expr | SSAValue
"""Of a memref or a tensor, of an index, and of any other value."""
Reader = Callable[["Frame", Any], Sequence[Meaning] | None]
"""Adds what an op does to the kernel, and gives the meanings of its results."""
ReaderT = TypeVar("ReaderT", bound=Reader)
ArrayType = MemRefType | TensorType

READERS: dict[type[Operation], Reader] = {}


def reads(*kinds: type[Operation]) -> Callable[[ReaderT], ReaderT]:
    """Registers the reader for these classes of ops, and for their subclasses."""

    def register(reader: ReaderT) -> ReaderT:
        READERS.update(dict.fromkeys(kinds, reader))
        return reader

    return register


def element_of(type: Attribute, at: Operation) -> DType:
    if not isinstance(type, ArrayType):
        raise XtirError(f"expected a memref or a tensor of known rank, found {type}", at)
    element = type.element_type
    if not dtypes.supported(element) or dtypes.lanes(element) or element == dtypes.INDEX:
        raise XtirError(f"a buffer cannot hold elements of type {element}", at)
    return dtypes.of(element)


def sizes_of(value: SSAValue) -> tuple[int, ...]:
    assert isinstance(value.type, ArrayType)
    return value.type.get_shape()


@dataclass
class Symbols:
    """The functions and the globals of the module."""

    functions: dict[str, FuncOp]
    globals: dict[str, memref.GlobalOp]
    variables: list[str]
    """The globals that are parameters, because they are written or have no value."""


@dataclass
class Frame:
    kernel: Kernel
    symbols: Symbols
    callers: tuple[FuncOp, ...]
    """The calls under way, this one last."""
    globals: dict[str, Array] = field(default_factory=dict)
    meanings: dict[SSAValue, Meaning] = field(default_factory=dict)
    owned: set[SSAValue] = field(default_factory=set)
    """The tensors that have a buffer to themselves."""

    def read(self, block: Block, arguments: Sequence[Meaning] = ()) -> list[Meaning]:
        """Read a block up to its terminator, and give what that passes on."""
        self.meanings.update(zip(block.args, arguments))
        *ops, terminator = block.ops
        location = self.kernel.location
        for op in ops:
            self.kernel.location = op.location
            reader = next(READERS[kind] for kind in type(op).__mro__ if kind in READERS)
            for result, meaning in zip(op.results, reader(self, op) or (), strict=True):
                self.meanings[result] = self._fitted(meaning, result)
        self.kernel.location = location
        return [self.meanings[value] for value in terminator.operands]

    def _fitted(self, meaning: Meaning, result: SSAValue) -> Meaning:
        """An array has the extents that its type states."""
        if isinstance(meaning, SSAValue) and meaning.type == dtypes.INDEX:
            return var(meaning).expr
        if not isinstance(meaning, Array):
            return meaning
        sizes = sizes_of(result)
        if len(sizes) != len(meaning.shape):
            raise XtirError(
                f"the result has {len(meaning.shape)} axes, unlike {result.type}", self.kernel.location
            )
        shape = [own if size == DYNAMIC_INDEX else const(size) for own, size in zip(meaning.shape, sizes)]
        self.kernel.require_equal(list(zip(meaning.shape, shape)), f"the shape of a value and {result.type}")
        return replace(meaning, shape=tuple(shape))

    def array(self, value: SSAValue) -> Array:
        meaning = self.meanings[value]
        assert isinstance(meaning, Array)
        return meaning

    def window(self, value: SSAValue) -> Window:
        """A memref that is about to be written."""
        meaning = self.array(value)
        if not isinstance(meaning, Window) or any(
            isinstance(known, Window) and known.buffer is meaning.buffer
            for name, known in self.globals.items()
            if name not in self.symbols.variables
        ):
            raise XtirError("this writes to a constant", self.kernel.location)
        return meaning

    def index(self, value: SSAValue) -> Expr:
        """An integer of any type, with its sign."""
        meaning = self.meanings[value]
        if isinstance(meaning, Expr):
            return meaning
        assert isinstance(meaning, SSAValue)
        return var(self.kernel.emitter.op("arith.index_cast", meaning, to=dtypes.INDEX)).expr

    def indices(self, values: Sequence[SSAValue]) -> list[Expr]:
        return [self.index(value) for value in values]

    def mixed(self, static: DenseArrayBase[Any] | Sequence[int], dynamic: Sequence[SSAValue]) -> list[Expr]:
        """A list of numbers, whose gaps the `dynamic` values fill."""
        numbers = static.get_values() if isinstance(static, DenseArrayBase) else static
        if list(numbers).count(DYNAMIC_INDEX) != len(dynamic):
            raise XtirError("this needs one operand for each unknown number", self.kernel.location)
        given = iter(self.indices(dynamic))
        return [next(given) if number == DYNAMIC_INDEX else const(int(number)) for number in numbers]

    def number(self, value: SSAValue, emitter: Emitter | None = None) -> SSAValue:
        return as_number(self.meanings[value], emitter or self.kernel.emitter)

    def destination(self, op: Operation, operand: int, result: SSAValue, *, is_read: bool = True) -> Window:
        """Where `op` puts a `result` that starts as one of its tensors: in its buffer, or in a copy."""
        start = op.operands[operand]
        array = self.array(start)
        self.owned.add(result)
        name = name_of(result, "tensor")
        if not is_read:
            return self.kernel.allocate(name, array.dtype, array.shape)
        if start in self.owned and isinstance(array, Window) and is_last_use(op, operand):
            return array
        return self.kernel.copy_of(array, name)


def as_number(meaning: Meaning, emitter: Emitter) -> SSAValue:
    if isinstance(meaning, Expr):
        return emitter.index(meaning)
    assert isinstance(meaning, SSAValue)
    return local(meaning, emitter)
