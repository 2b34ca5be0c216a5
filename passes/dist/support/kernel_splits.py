"""How a kernel runs on shards.

Loops and buffer axes that index one another form a dimension. One can be split if nothing else uses its
variables, so that the kernel on a shard is the same code with a shorter extent.
"""

from __future__ import annotations

from collections import defaultdict

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from xtir.dialects.core import buffers
from xtir.dialects.kernels import function
from xtir.dialects import relax
from xtir.dialects.kernels import scalar
from xtir.dialects import stir
from xtir.dialects import tirx
from xtir.dialects.index import Expr, Var
from xtir.dialects.core.indexed import var
from xtir.dialects.relax.splits import Misfit, Split
from xtir.dialects.kernels.rewriting import ancestors, clone, enclosing, find, is_pure, walk
from xtir.passes.analysis.reductions import update_of

_HARMLESS = (stir.InitOp, stir.OrderOp, tirx.IfOp, tirx.YieldOp, ReturnOp, tirx.AllocOp, tirx.AssumeShapeOp)
_COMBINERS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}
Member = Var | tuple[SSAValue, int]


class _Dimensions:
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
            self.extents |= {(buffer, n): size for n, size in enumerate(buffers.shape_of(buffer))}
        for op in walk(kernel.body.block):
            self._read(op)
        groups: dict[Member, list[Member]] = defaultdict(list)
        for member in self.extents:
            groups[self._root(member)].append(member)
        self.all = list(groups.values())

    def _root(self, member: Member) -> Member:
        while member in self.parents:
            member = self.parents[member]
        return member

    def _join(self, member: Member, index: Expr) -> None:
        if not isinstance(index.atom, Var) or index.atom not in self.extents:
            self.used |= {member, *index.vars}
            return
        root = self._root(member)
        other = self._root(index.atom)
        if root != other:
            self.parents[root] = other

    def _range(self, variable: Var, start: Expr, stop: Expr, is_plain: bool = True) -> None:
        self.extents[variable] = stop
        self.used |= {v for v in stop.vars if v in self.extents} | start.vars
        if start != 0 or not is_plain:
            self.used.add(variable)

    def _read(self, op: Operation) -> None:
        if isinstance(op, tirx.ForOp):
            self._range(op.var, op.start, op.stop, op.step == 1 and op.thread is None)
        elif isinstance(op, stir.BlockOp):
            for axis in op.axes:
                self._range(axis.var, axis.start, axis.stop)
                self._join(axis.var, axis.binding)
            self.used |= {v for condition in op.predicate for v in condition.vars}
        elif isinstance(op, tirx.LoadOp | tirx.StoreOp):
            for n, index in enumerate(op.exprs):
                self._join((op.buffer, n), index)
        elif is_pure(op):
            self.used |= set(map(var, op.operands))
        elif isinstance(op, tirx.AllocOp):
            self.used |= {v for size in op.shape for v in size.vars if v in self.extents}
        elif not isinstance(op, _HARMLESS):
            self.is_understood = False

    def axes(self, members: list[Member]) -> dict[SSAValue, int] | None:
        """The axis that each buffer has in a dimension, if the dimension can be made shorter."""
        places = [member for member in members if isinstance(member, tuple)]
        axes = dict(places)
        extent, *others = {self.extents[member] for member in members}
        if others or extent == 1 or self.used.intersection(members) or len(axes) < len(places):
            return None
        if extent.terms and not self._has_own_size(members, extent):
            return None
        return axes

    def _has_own_size(self, members: list[Member], extent: Expr) -> bool:
        """Whether the extent is a size of the kernel that has no other use."""
        if extent.atom not in function.sizes(self.kernel) or extent.atom in self.used:
            return False
        return members == [member for member, size in self.extents.items() if size.vars & extent.vars]

    def combiner(self, members: list[Member], axes: dict[SSAValue, int]) -> str | None:
        """The combiner if the steps of a dimension reduce, "" if they are independent, and else None."""
        loops = [loop for loop in find(self.kernel, tirx.ForOp) if loop.var in members]
        if any(outer in loops for loop in loops for outer in ancestors(loop)):
            return None
        stores = [store for loop in loops for store in find(loop, tirx.StoreOp)]
        shared = [store for store in stores if store.buffer not in axes]
        if shared:
            return self._reduction(members, shared)
        every_axis = [axis for block in find(self.kernel, stir.BlockOp) for axis in block.axes]
        is_spatial = all(axis.kind == "S" for axis in every_axis if axis.var in members)
        return "" if is_spatial else None

    def _reduction(self, members: list[Member], shared: list[tirx.StoreOp]) -> str | None:
        """The combiner, if the `shared` stores start and update the kernel's one result."""
        buffer = shared[0].buffer
        written = [parameter.value for parameter in function.parameters(self.kernel) if parameter.written]
        accesses = [access for access in find(self.kernel, tirx.AccessOp) if access.buffer is buffer]
        if len(shared) != 2 or written != [buffer] or len(accesses) != 3:
            return None
        first, store = shared
        block = enclosing(store, stir.BlockOp)
        update = update_of(store)
        if block is None or update is None or block.init is None or first.parent is not block.init.body:
            return None
        identity = scalar.identity(update.combiner, buffers.dtype_of(store.buffer))
        steps = [axis.kind for axis in block.axes if axis.var in members]
        if steps != ["R"] or first.exprs != store.exprs or scalar.constant_value(first.value) != identity:
            return None
        return _COMBINERS.get(update.combiner.removeprefix("arith.")[:3])


def _first_split_axis(split: Split) -> Misfit | None:
    for is_result, axes in ((False, split.operands), (True, split.results)):
        for number, axis in enumerate(axes):
            if axis is not None:
                return Misfit(is_result, number, axis)
    return None


def kernel_splits(call: relax.CallTIROp, kernel: FuncOp, parts: int) -> list[Split]:
    """The ways to run a call on `parts` ranks. Those that need no communication come first."""
    dimensions = _Dimensions(kernel)
    if not dimensions.is_understood:
        return []
    buffer_of = {number: parameter.value for parameter, number in call.placed(kernel)}
    fresh = iter(range(len(call.operands), len(buffer_of)))
    outputs = [number if number >= 0 else next(fresh) for number in call.inplace]
    found: list[Split] = []
    for number, members in enumerate(dimensions.all):
        axes = dimensions.axes(members)
        if axes is None:
            continue
        combiner = dimensions.combiner(members, axes)
        if combiner is None or (combiner and call.stored):
            continue
        operands = tuple(axes.get(buffer_of[n]) for n in range(len(call.operands)))
        results = tuple(axes.get(buffer_of[n]) for n in outputs)
        split = Split(operands, results, combiner or None, dimension=number)
        first = _first_split_axis(split)
        if first is None:
            continue
        if dimensions.extents[members[0]].offset % parts:
            split = split._replace(misfit=first)
        found.append(split)
    return sorted(found, key=lambda split: split.combiner is not None)


def _shorten_buffer(buffer: SSAValue, axis: int, extent: Expr) -> None:
    shape = list(buffers.shape_of(buffer))
    shape[axis] = extent
    stated = buffers.shape_op(buffer)
    if stated is not None:
        stated.set_exprs(shape)
    type = buffers.buffer_type(buffers.dtype_of(buffer), shape, buffers.scope_of(buffer))
    Rewriter.replace_value_with_new_type(buffer, type)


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
        axes = [axis._replace(stop=extent) if axis.var in members else axis for axis in block.axes]
        block.set_axes(axes, block.predicate)
    for member in members:
        if isinstance(member, tuple):
            _shorten_buffer(*member, extent)
    copy.update_function_type()
    return copy
