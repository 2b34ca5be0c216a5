"""The kernel that is being written: its parameters and sizes, its buffers, and its nests of blocks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import show, var
from xtir.dialects.index import ZERO, Expr, Facts, Var, const
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import free_values
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import fresh_name, set_name
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.upstream.reading.arrays import Array, Splat, Window

Unknown = tuple[int, int]
"""The number of a parameter, and that of one of its axes."""


class EqualSizes:
    """Which unknown extents must be the same, or some number, for the function to run at all."""

    def __init__(self) -> None:
        self._same_as: dict[Unknown, Unknown | int] = {}

    def __len__(self) -> int:
        return len(self._same_as)

    def leader(self, size: Unknown | int) -> Unknown | int:
        while size in self._same_as:
            size = self._same_as[size]
        return size

    def join(self, first: Unknown | int, second: Unknown | int) -> None:
        first, second = self.leader(first), self.leader(second)
        if isinstance(second, int):
            first, second = second, first
        if first != second and not isinstance(second, int):
            self._same_as[second] = first


class Nest(NamedTuple):
    outermost: Operation
    block: stir.BlockOp
    axes: list[Expr]


class Kernel:
    """Ops are added at the end of `block`, with the position `location`."""

    def __init__(self, source: FuncOp, equal: EqualSizes) -> None:
        self.function = FuncOp(source.sym_name.data, ((), ()), visibility=source.sym_visibility)
        self.function.attributes = dict(source.attributes)
        self.function.location = source.location
        self.top = self.function.body.block
        self.block = self.top
        self.location = source.location
        self._equal = equal
        self._sizes: dict[Unknown, Expr] = {}
        self._labels: set[str] = set()
        self._fills: dict[SSAValue, tuple[Window, Splat, Nest]] = {}

    @property
    def emitter(self) -> Emitter:
        return Emitter(self.block.add_op, self.location)

    @property
    def prologue(self) -> Emitter:
        """Adds ops at the start of the function, after the shapes of its parameters."""
        first = next((op for op in self.top.ops if not isinstance(op, tirx.AssumeShapeOp)), None)
        if first is None:
            return Emitter(self.top.add_op, self.location)
        return Emitter(lambda new: self.top.insert_op_before(new, first), self.location)

    @property
    def facts(self) -> Facts:
        return Analysis(self.function).inside(self.block).facts

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self.block
        self.block = block
        yield
        self.block = outer

    def argument(self, name: str, type: Attribute) -> SSAValue:
        value = edits.insert_argument(self.top, len(self.top.args), type)
        set_name(value, name)
        return value

    def _size(self, unknown: Unknown) -> Expr:
        leader = self._equal.leader(unknown)
        if isinstance(leader, int):
            return const(leader)
        if leader not in self._sizes:
            value = edits.insert_argument(self.top, len(self._sizes), dtypes.INDEX)
            set_name(value, f"n{len(self._sizes)}")
            self._sizes[leader] = var(value).expr
        return self._sizes[leader]

    def parameter(self, name: str, type: MemRefType, shape: Sequence[Expr] | None = None) -> Window:
        """Without a `shape`, each unknown extent is a leading argument."""
        number = len(self.top.args) - len(self._sizes)
        buffer = self.argument(name, type)
        if not type.has_static_shape():
            shape = shape or [
                self._size((number, axis)) if size == DYNAMIC_INDEX else const(size)
                for axis, size in enumerate(type.get_shape())
            ]
            self.prologue.add(tirx.AssumeShapeOp.make(shape, [buffer]))
        return Window.whole(buffer)

    def _as_size(self, extent: Expr) -> Unknown | int | None:
        return next((key for key, size in self._sizes.items() if size == extent), extent.constant)

    def require_equal(self, pairs: Sequence[tuple[Expr, Expr]], what: str) -> None:
        """What always has to hold of the parameters is noted for the next attempt, which needs no check."""
        conditions: list[Expr] = []
        for first, second in pairs:
            if first == second:
                continue
            if not (first - second).terms:
                raise XtirError(f"{what} differ: {show(first)} is not {show(second)}", self.location)
            sizes = self._as_size(first), self._as_size(second)
            if self.block is self.top and sizes[0] is not None and sizes[1] is not None:
                self._equal.join(sizes[0], sizes[1])
            conditions += [first - second, second - first]
        if conditions:
            self.emitter.add(tirx.AssertOp.get(self.emitter.test(conditions), f"{what} differ"))

    def allocate(self, name: str, dtype: DType, shape: Sequence[Expr], scope: str = "global") -> Window:
        return Window.whole(self.emitter.value(tirx.AllocOp.get(name, dtype, shape, scope)))

    def _block(self, label: str) -> stir.BlockOp:
        label = fresh_name(label, self._labels)
        self._labels.add(label)
        return stir.BlockOp.get(label)

    def nest(self, label: str, extents: Sequence[Expr], kinds: Sequence[str] | None = None) -> Nest:
        """Loops around an empty block, which has an axis for each."""
        emitter = self.emitter
        block = self._block(label)
        axes: list[Expr] = []
        for number, (kind, extent) in enumerate(zip(kinds or "S" * len(extents), extents)):
            loop = emitter.add(tirx.ForOp.get(f"i{number}", extent))
            axes.append(block.add_axis(f"v{number}", kind, ZERO, extent, loop.var.expr).expr)
            emitter = emitter.into(loop.body)
        emitter.add(block)
        assert self.block.last_op is not None
        return Nest(self.block.last_op, block, axes)

    def copy(self, source: Array, target: Window) -> Nest | None:
        """None if there is nothing to do."""
        self.require_equal(list(zip(source.shape, target.shape)), "the shapes on the two sides of a copy")
        if source == target or (isinstance(source, Splat) and source.number is None):
            return None
        nest = self.nest("fill" if isinstance(source, Splat) else "copy", target.shape)
        body = self.emitter.into(nest.block.body)
        target.store(source.load(nest.axes, body), nest.axes, body)
        if isinstance(source, Splat):
            self._fills[target.buffer] = (target, source, nest)
        return nest

    def copy_of(self, source: Array, name: str) -> Window:
        target = self.allocate(name, source.dtype, source.shape)
        self.copy(source, target)
        return target

    def take_back_fill(self, target: Window) -> Splat | None:
        """Remove a fill of just these elements, if nothing has used their buffer since."""
        if target.buffer not in self._fills:
            return None
        window, splat, nest = self._fills.pop(target.buffer)
        if window != target or nest.outermost.parent is not self.block:
            return None
        later = nest.outermost.next_op
        while later is not None:
            if target.buffer in free_values(later):
                return None
            later = later.next_op
        self._labels.remove(nest.block.label)
        edits.erase(nest.outermost)
        return splat

    def table(self, name: str, dtype: DType, shape: Sequence[int], numbers: Sequence[float]) -> Window:
        """A buffer that holds constants from the start of the function on."""
        emitter = self.prologue
        table = Window.whole(emitter.value(tirx.AllocOp.get(name, dtype, list(map(const, shape)))))
        body = emitter.into(emitter.add(self._block("constant")).body)
        for indices, number in zip(itertools.product(*map(range, shape)), numbers):
            table.store(body.constant(number, dtype), list(map(const, indices)), body)
        return table

    def is_known_on_entry(self, variable: Var) -> bool:
        return variable.value.owner is self.top

    def is_own_temporary(self, window: Window) -> bool:
        """Whether it is all of a buffer that lives as long as the function."""
        alloc = window.buffer.owner
        is_global = buffers.scope_of(window.buffer) == "global"
        return isinstance(alloc, tirx.AllocOp) and alloc.parent is self.top and is_global and window.is_whole
