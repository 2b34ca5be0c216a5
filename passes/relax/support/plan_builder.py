"""Emits the allocations, views, copies and checks of a host plan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects import cells, plan, relax, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.dominance import dominates
from xtir.dialects.core.indexed import var
from xtir.dialects.index import ONE, Expr, Var, const, maximum
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, move, replace_value
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.calls import Check
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of, set_name


def _bring_before(buffer: SSAValue, op: Operation) -> bool:
    """Whether `op` can use the buffer. A cell is placed earlier, if its shape is known there."""
    place = buffer.owner
    if isinstance(place, cells.PlaceOp) and all(dominates(operand, op) for operand in place.operands):
        move([place], Emitter.before(op))
    return dominates(buffer, op)


class PlanBuilder:
    """`sizes` has the plan's value for each size of the graph."""

    def __init__(self, graph: relax.FuncOp) -> None:
        self.body = Block()
        self.emit = Emitter(self.body.add_op, graph.location)
        self.sizes = {size: var(self._argument(size.value, INDEX)).expr for size in graph.sizes}
        self.given_sizes = set(graph.sizes)
        self.buffers: dict[SSAValue, list[SSAValue]] = {}
        """For each value of the graph, those of its tensors."""
        self.checked: set[tuple[Expr, ...]] = set()
        for argument in graph.args:
            tensors = types.tensors(argument.type)
            self.buffers[argument] = [self.parameter(name_of(argument), tensor) for tensor in tensors]
            self.checked.update((size,) for tensor in tensors for size in tensor.shape)

    def _argument(self, name: str, type: Attribute) -> SSAValue:
        argument = self.body.insert_arg(type, len(self.body.args))
        set_name(argument, name)
        return argument

    def own(self, exprs: Sequence[Expr]) -> list[Expr]:
        return [expr.substitute(self.sizes) for expr in exprs]

    def size(self, size: Expr) -> SSAValue:
        return self.emit.index(size.substitute(self.sizes))

    def parameter(self, name: str, tensor: relax.TensorType) -> SSAValue:
        buffer = self._argument(name, buffers.buffer_type(tensor.dtype, tensor.shape))
        if any(size.terms for size in tensor.shape):
            later = next((op for op in self.body.ops if not isinstance(op, tirx.AssumeShapeOp)), None)
            emitter = self.emit if later is None else Emitter.before(later)
            emitter.add(tirx.AssumeShapeOp.make(self.own(tensor.shape), [buffer]))
        return buffer

    def is_foreseen(self, tensor: relax.TensorType) -> bool:
        """Whether its shape follows from the parameters."""
        return self.given_sizes.issuperset(sizes.symbols(tensor.shape))

    def result(self, tensor: relax.TensorType) -> SSAValue:
        """The caller's buffer; or the memory of the caller's cell, if the caller cannot know the shape."""
        if self.is_foreseen(tensor):
            return self.parameter("result", tensor)
        return self.place(self._argument("result", cells.CellType(len(tensor.shape))), tensor)

    def new_cells(self, type: Attribute) -> list[SSAValue]:
        return [self.emit.value(cells.CellOp.get(len(tensor.shape))) for tensor in types.tensors(type)]

    def place(self, cell: SSAValue, tensor: relax.TensorType, keep: bool = False) -> SSAValue:
        return self.emit.value(cells.PlaceOp.get(cell, tensor.dtype, self._extents(tensor), keep))

    def contents(self, held: Sequence[SSAValue], type: Attribute, new: Mapping[Var, int]) -> list[SSAValue]:
        """The buffers in the cells of a value, whose extents give the `new` sizes their values."""
        places = [(cell, axis) for cell in held for axis in range(cells.rank_of(cell))]
        extents = [size for tensor in types.tensors(type) for size in tensor.shape]
        for size in new:
            if size.expr not in extents:
                raise XtirError("a size that differs between branches must be the extent of a tensor")
            self.define(size, self.emit.value(cells.ExtentOp.get(*places[extents.index(size.expr)])))
        return [self.place(cell, tensor, keep=True) for cell, tensor in zip(held, types.tensors(type))]

    def define(self, size: Var, value: SSAValue) -> None:
        if not value.name_hint:
            set_name(value, size.value)
        self.sizes[size] = var(value).expr

    def require(self, checks: Sequence[Check]) -> None:
        for conditions, message in checks:
            if conditions not in self.checked and not all(map(sizes.holds, conditions)):
                self.checked.add(conditions)
                unproved = self.own([condition for condition in conditions if not sizes.holds(condition)])
                undecided = [own for own in unproved if own.terms or own.offset < 0]
                if undecided:
                    self.emit.add(tirx.AssertOp.get(self.emit.test(undecided), message))

    def _extents(self, tensor: relax.TensorType) -> list[Expr]:
        message = f"a tensor would have the shape ({sizes.show(*tensor.shape)}), which is negative"
        self.require([Check((size,), message) for size in tensor.shape])
        return self.own(tensor.shape)

    def allocate(self, value: SSAValue, tensor: relax.TensorType) -> SSAValue:
        name = name_of(value, "tensor")
        return self.emit.value(tirx.AllocOp.get(name, tensor.dtype, self._extents(tensor)))

    def allocate_all(self, value: SSAValue) -> list[SSAValue]:
        return [self.allocate(value, tensor) for tensor in types.tensors(value.type)]

    def viewed(self, buffer: SSAValue, tensor: relax.TensorType) -> SSAValue:
        shape = self._extents(tensor)
        if list(buffers.shape_of(buffer)) == shape:
            return buffer
        if not self.is_foreseen(tensor):
            self._require_countable(tensor.shape)
        return self.emit.value(plan.ViewOp.get(buffer, tensor.dtype, shape))

    def _require_countable(self, shape: Sequence[Expr]) -> None:
        """Extents from data could have a product that wraps around to the number of elements."""
        count = ONE
        for size in shape:
            if count != 1:
                self.require(
                    [Check((const(sizes.BEYOND) // count - size,), "a tensor would have too many elements")]
                )
            count *= sizes.simplified(maximum(size, ONE))

    def copy(self, source: SSAValue, destination: SSAValue, *row: SSAValue) -> None:
        self.emit.add(plan.CopyOp.create(operands=[source, destination, *row]))

    def condition(self, buffer: SSAValue) -> SSAValue:
        return self.emit.value(tirx.LoadOp.get(buffer, []))

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self.emit
        checked = self.checked
        self.emit = outer.into(block)
        self.checked = set(checked)
        yield
        self.emit = outer
        self.checked = checked

    def deliver(self, found: Sequence[SSAValue], destinations: Sequence[SSAValue], block: Block) -> None:
        """Have the contents of each buffer end up in its destination, without a copy if `block` made it."""
        direct: dict[tirx.AllocOp, SSAValue] = {}
        for buffer, destination in zip(found, destinations):
            owner = plan.memory_of(buffer).owner
            if (
                isinstance(owner, tirx.AllocOp)
                and owner.parent is block
                and _bring_before(destination, owner)
            ):
                direct[owner] = destination
        served = set(direct.values())
        for buffer, destination in zip(found, destinations):
            if destination not in served:
                self.copy(buffer, destination)
        for allocation, destination in direct.items():
            if allocation.shape != buffers.shape_of(destination):
                view = plan.ViewOp.get(destination, buffers.dtype_of(allocation.buffer), allocation.shape)
                destination = Emitter.before(allocation).value(view)
            replace_value(allocation.buffer, destination)
            erase(allocation)
