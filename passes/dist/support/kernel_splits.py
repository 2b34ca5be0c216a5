"""How a kernel runs on shards.

Loops and buffer axes that index one another form a dimension. One can be split if nothing else uses its
variables, so that the kernel on a shard is the same code with a shorter extent.
"""

from __future__ import annotations

from collections import defaultdict

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import relax, stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr, Var
from xtir.dialects.kernels import function, scalar
from xtir.dialects.kernels.rewriting import ancestors, clone, enclosing, find, is_pure, walk
from xtir.dialects.relax.splits import Misfit, Split
from xtir.passes.analysis.reductions import update_of

_HARMLESS = (stir.InitOp, stir.OrderOp, tirx.IfOp, tirx.YieldOp, ReturnOp, tirx.AllocOp, tirx.AssumeShapeOp)
_COMBINERS = {"arith.add": "sum", "arith.mul": "prod", "arith.max": "max", "arith.min": "min"}
"""By how the name of the scalar op starts."""

Member = Var | tuple[SSAValue, int]
"""A variable of a loop or a block, or a buffer with one of its axes."""


class _Dimensions:
    """Groups the members of a kernel into dimensions, by union-find."""

    def __init__(self, kernel: FuncOp) -> None:
        self.kernel = kernel
        self.is_understood = True
        self.extents: dict[Member, Expr] = {}
        self.parents: dict[Member, Member] = {}
        self.used: set[Member] = set()
        """The variables and axes that are used in some other way."""
        parameters = [argument for argument in kernel.args if buffers.is_buffer(argument)]
        temporaries = [alloc.buffer for alloc in find(kernel, tirx.AllocOp)]
        for buffer in (*parameters, *temporaries):
            for axis, extent in enumerate(buffers.shape_of(buffer)):
                self.extents[buffer, axis] = extent
        for op in walk(kernel.body.block):
            self._read(op)
        groups: dict[Member, list[Member]] = defaultdict(list)
        for member in self.extents:
            groups[self._root(member)].append(member)
        self.all = list(groups.values())
        """The members of each dimension."""

    def _root(self, member: Member) -> Member:
        while member in self.parents:
            member = self.parents[member]
        return member

    def _join(self, member: Member, index: Expr) -> None:
        """Put `member` in the dimension of its index, if that is just a variable."""
        if not isinstance(index.atom, Var) or index.atom not in self.extents:
            self.used |= {member, *index.vars}
            return
        root = self._root(member)
        other = self._root(index.atom)
        if root != other:
            self.parents[root] = other

    def _declare(self, variable: Var, start: Expr, stop: Expr) -> None:
        self.extents[variable] = stop
        self._use_in_extent(stop)
        self.used |= start.vars
        if start != 0:
            self.used.add(variable)

    def _use_in_extent(self, extent: Expr) -> None:
        """An extent may be a size of the kernel, but a loop variable in it is used."""
        self.used |= {variable for variable in extent.vars if variable in self.extents}

    def _read(self, op: Operation) -> None:
        if isinstance(op, tirx.ForOp):
            self._declare(op.var, op.start, op.stop)
            if op.step != 1 or op.thread is not None:
                self.used.add(op.var)
        elif isinstance(op, stir.BlockOp):
            for axis in op.axes:
                self._declare(axis.var, axis.start, axis.stop)
                self._join(axis.var, axis.binding)
            for condition in op.predicate:
                self.used |= condition.vars
        elif isinstance(op, tirx.LoadOp | tirx.StoreOp):
            for axis, index in enumerate(op.exprs):
                self._join((op.buffer, axis), index)
        elif is_pure(op):
            self.used |= {var(operand) for operand in op.operands}
        elif isinstance(op, tirx.AllocOp):
            for extent in op.shape:
                self._use_in_extent(extent)
        elif not isinstance(op, _HARMLESS):
            self.is_understood = False

    def buffer_axes(self, members: list[Member]) -> dict[SSAValue, int] | None:
        """The axis that each buffer has in a dimension, if the dimension can be made shorter."""
        places = [member for member in members if isinstance(member, tuple)]
        axes = dict(places)
        has_two_axes_of_a_buffer = len(axes) < len(places)
        if has_two_axes_of_a_buffer or self.used.intersection(members):
            return None
        extent, *other_extents = {self.extents[member] for member in members}
        if other_extents or extent == 1:
            return None
        if extent.terms and not self._has_own_size(members, extent):
            return None
        if self._has_nested_loops(members):
            return None
        return axes

    def _has_own_size(self, members: list[Member], extent: Expr) -> bool:
        """Whether the extent is a size of the kernel that has no other use."""
        if extent.atom not in function.sizes(self.kernel) or extent.atom in self.used:
            return False
        return members == [member for member, size in self.extents.items() if size.vars & extent.vars]

    def _loops(self, members: list[Member]) -> list[tirx.ForOp]:
        return [loop for loop in find(self.kernel, tirx.ForOp) if loop.var in members]

    def _has_nested_loops(self, members: list[Member]) -> bool:
        loops = self._loops(members)
        enclosing_ops = {outer for loop in loops for outer in ancestors(loop)}
        return not enclosing_ops.isdisjoint(loops)

    def shared_stores(self, members: list[Member], axes: dict[SSAValue, int]) -> list[tirx.StoreOp]:
        """The stores in the loops of a dimension to buffers that have no axis in it."""
        shared: list[tirx.StoreOp] = []
        for loop in self._loops(members):
            shared += [store for store in find(loop, tirx.StoreOp) if store.buffer not in axes]
        return shared

    def is_spatial(self, members: list[Member]) -> bool:
        for block in find(self.kernel, stir.BlockOp):
            if any(axis.kind != "S" for axis in block.axes if axis.var in members):
                return False
        return True

    def combiner(self, members: list[Member], shared: list[tirx.StoreOp]) -> str | None:
        """The combiner of the reduction, if the `shared` stores start and update the kernel's one result."""
        buffer = shared[0].buffer
        written = [parameter.value for parameter in function.parameters(self.kernel) if parameter.written]
        accesses = [access for access in find(self.kernel, tirx.AccessOp) if access.buffer is buffer]
        # The three accesses are the store of the init, and the load and the store of the update.
        if len(shared) != 2 or written != [buffer] or len(accesses) != 3:
            return None
        first, store = shared
        block = enclosing(store, stir.BlockOp)
        update = update_of(store)
        if block is None or update is None or block.init is None or first.parent is not block.init.body:
            return None
        identity = scalar.identity(update.combiner, buffers.dtype_of(store.buffer))
        kinds = [axis.kind for axis in block.axes if axis.var in members]
        if kinds != ["R"] or first.exprs != store.exprs or scalar.constant_value(first.value) != identity:
            return None
        for prefix, combiner in _COMBINERS.items():
            if update.combiner.startswith(prefix):
                return combiner
        return None


def _first_split_axis(split: Split) -> Misfit | None:
    for is_result, axes in ((False, split.operands), (True, split.results)):
        for number, axis in enumerate(axes):
            if axis is not None:
                return Misfit(is_result, number, axis)
    return None


def _parameters_of(call: relax.CallTIROp, kernel: FuncOp) -> tuple[list[SSAValue], list[SSAValue]]:
    """The parameter of `kernel` for each operand of a call, and that for each of its results."""
    parameter_at = {number: parameter.value for parameter, number in call.placed(kernel)}
    operands: list[SSAValue] = [parameter_at[number] for number in range(len(call.operands))]
    results: list[SSAValue] = []
    next_output = len(operands)
    for updated_operand in call.inplace:
        if updated_operand >= 0:
            results.append(operands[updated_operand])
        else:
            results.append(parameter_at[next_output])
            next_output += 1
    return operands, results


def kernel_splits(call: relax.CallTIROp, kernel: FuncOp, parts: int) -> list[Split]:
    """The ways to run a call on `parts` ranks. Those that need no communication come first."""
    dimensions = _Dimensions(kernel)
    if not dimensions.is_understood:
        return []
    operands, results = _parameters_of(call, kernel)
    updates_in_place = bool(call.stored)
    splits: list[Split] = []
    for number, members in enumerate(dimensions.all):
        axes = dimensions.buffer_axes(members)
        if axes is None:
            continue
        combiner = None
        shared = dimensions.shared_stores(members, axes)
        if shared:
            combiner = dimensions.combiner(members, shared)
            if combiner is None or updates_in_place:
                continue
        elif not dimensions.is_spatial(members):
            continue
        operand_axes = tuple(axes.get(buffer) for buffer in operands)
        result_axes = tuple(axes.get(buffer) for buffer in results)
        split = Split(operand_axes, result_axes, combiner, dimension=number)
        first_axis = _first_split_axis(split)
        if first_axis is None:
            continue
        if dimensions.extents[members[0]].offset % parts != 0:
            split = split._replace(misfit=first_axis)
        splits.append(split)
    return sorted(splits, key=lambda split: split.combiner is not None)


def _shorten_buffer(buffer: SSAValue, axis: int, extent: Expr) -> None:
    shape = list(buffers.shape_of(buffer))
    shape[axis] = extent
    stated = buffers.shape_op(buffer)
    if stated is not None:
        stated.set_exprs(shape)
    type = buffers.buffer_type(buffers.dtype_of(buffer), shape, buffers.scope_of(buffer))
    edits.set_type(buffer, type)


def shard_kernel(kernel: FuncOp, dimension: int, parts: int) -> FuncOp:
    """The kernel with a dimension `parts` times shorter. One of symbolic extent serves as it is."""
    copy = clone(kernel)
    dimensions = _Dimensions(copy)
    members = dimensions.all[dimension]
    whole = dimensions.extents[members[0]]
    if whole.terms:
        return kernel
    extent = whole // parts
    for loop in find(copy, tirx.ForOp):
        if loop.var in members:
            loop.set_exprs([loop.start, extent, *loop.exprs[2:]])
    for block in find(copy, stir.BlockOp):
        axes = list(block.axes)
        for number, axis in enumerate(block.axes):
            if axis.var in members:
                axes[number] = axis._replace(stop=extent)
        block.set_axes(axes, block.predicate)
    for member in members:
        if isinstance(member, tuple):
            buffer, buffer_axis = member
            _shorten_buffer(buffer, buffer_axis, extent)
    copy.update_function_type()
    return copy
