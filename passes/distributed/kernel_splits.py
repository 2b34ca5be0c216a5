"""How a kernel runs on shards.

Loops and buffer axes that index one another form a dimension. One can be split if nothing else uses its
variables, so that the kernel on a shard is the same code with a shorter extent.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from xtir.dialects import buffers, function, relax, scalar, stir, tirx
from xtir.dialects.index import Expr, Var
from xtir.dialects.indexed import var
from xtir.dialects.relax.splits import Split
from xtir.dialects.rewriting import ancestors, clone, enclosing, find, is_pure, walk
from xtir.passes.analysis.reductions import update_of

_HARMLESS = (stir.InitOp, stir.OrderOp, tirx.IfOp, tirx.YieldOp, ReturnOp, tirx.AllocOp, tirx.AssumeShapeOp)
_COMBINERS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}
Member = Var | tuple[SSAValue, int]


class _Dimensions:
    def __init__(self, kernel: FuncOp) -> None:
        self.kernel, self.understood = kernel, True
        self.extents: dict[Member, Expr] = {}
        self.parents: dict[Member, Member] = {}
        self.used: set[Member] = set()
        """The variables and axes that are used in some other way."""
        for buffer in (
            *filter(buffers.is_buffer, kernel.args),
            *(a.buffer for a in find(kernel, tirx.AllocOp)),
        ):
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
        elif (root := self._root(member)) != (other := self._root(index.atom)):
            self.parents[root] = other

    def _range(self, variable: Var, start: Expr, stop: Expr, is_plain: bool = True) -> None:
        self.extents[variable] = stop
        self.used |= {v for v in stop.vars if v in self.extents} | start.vars
        self.used |= set() if start == 0 and is_plain else {variable}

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
        else:
            self.understood &= isinstance(op, _HARMLESS)

    def axes(self, members: list[Member]) -> dict[SSAValue, int] | None:
        """The axis that each buffer has in a dimension, if the dimension can be made shorter."""
        places = [member for member in members if isinstance(member, tuple)]
        extent, *others = {self.extents[member] for member in members}
        if others or extent == 1 or self.used.intersection(members) or len(dict(places)) < len(places):
            return None
        if extent.terms:
            sharing = [member for member, size in self.extents.items() if size.vars & extent.vars]
            if (
                extent.atom not in function.sizes(self.kernel)
                or extent.atom in self.used
                or sharing != members
            ):
                return None
        return dict(places)

    def combiner(self, members: list[Member], axes: dict[SSAValue, int]) -> str | None:
        """ "" if the steps of a dimension are independent, the combiner if they reduce, and else None."""
        loops = [loop for loop in find(self.kernel, tirx.ForOp) if loop.var in members]
        if any(outer in loops for loop in loops for outer in ancestors(loop)):
            return None
        shared = [s for loop in loops for s in find(loop, tirx.StoreOp) if s.buffer not in axes]
        kinds = {a.kind for b in find(self.kernel, stir.BlockOp) for a in b.axes if a.var in members}
        if not shared:
            return "" if kinds <= {"S"} else None
        written = [parameter.value for parameter in function.parameters(self.kernel) if parameter.written]
        accesses = [a for a in find(self.kernel, tirx.AccessOp) if a.buffer is shared[0].buffer]
        if len(shared) != 2 or written != [shared[0].buffer] or len(accesses) != 3:
            return None
        first, store = shared
        block, update = enclosing(store, stir.BlockOp), update_of(store)
        if block is None or update is None or block.init is None or first.parent is not block.init.body:
            return None
        identity = scalar.identity(update.combiner, buffers.dtype_of(store.buffer))
        steps = [axis.kind for axis in block.axes if axis.var in members]
        if steps != ["R"] or first.exprs != store.exprs or scalar.constant_value(first.value) != identity:
            return None
        return _COMBINERS.get(update.combiner.removeprefix("arith.")[:3])


def kernel_splits(call: relax.CallTIROp, kernel: FuncOp, parts: int) -> list[Split]:
    """The ways to run a call on `parts` ranks. `local` numbers the dimension, for `shard_kernel`."""
    dimensions, found = _Dimensions(kernel), list[Split]()
    buffer_of = {number: parameter.value for parameter, number in call.placed(kernel)}
    fresh = iter(range(len(call.operands), len(buffer_of)))
    outputs = [number if number >= 0 else next(fresh) for number in call.inplace]
    for number, members in enumerate(dimensions.all if dimensions.understood else ()):
        if (axes := dimensions.axes(members)) is None:
            continue
        if (combiner := dimensions.combiner(members, axes)) is None or (combiner and call.stored):
            continue
        operands = tuple(axes.get(buffer_of[n]) for n in range(len(call.operands)))
        split = Split(operands, tuple(axes.get(buffer_of[n]) for n in outputs), combiner or None, number)
        places = [(False, n, a) for n, a in enumerate(operands)] + [
            (True, n, a) for n, a in enumerate(split.results)
        ]
        first: Any = next((place for place in places if place[2] is not None), None)
        if first is not None:
            found.append(
                split._replace(misfit=first if dimensions.extents[members[0]].offset % parts else None)
            )
    return sorted(found, key=lambda split: split.combiner is not None)


def shard_kernel(kernel: FuncOp, dimension: int, parts: int) -> FuncOp:
    """The kernel with a dimension `parts` times shorter. One of symbolic extent serves as it is."""
    dimensions = _Dimensions(copy := clone(kernel))
    members = dimensions.all[dimension]
    if (whole := dimensions.extents[members[0]]).terms:
        return kernel
    extent = whole // parts
    for loop in (loop for loop in find(copy, tirx.ForOp) if loop.var in members):
        loop.set_exprs([loop.start, extent, *loop.exprs[2:]])
    for block in find(copy, stir.BlockOp):
        block.set_axes(
            [a._replace(stop=extent) if a.var in members else a for a in block.axes], block.predicate
        )
    for buffer, axis in (member for member in members if isinstance(member, tuple)):
        shape = [extent if n == axis else size for n, size in enumerate(buffers.shape_of(buffer))]
        if (stated := buffers.shape_op(buffer)) is not None:
            stated.set_exprs(shape)
        type = buffers.buffer_type(buffers.dtype_of(buffer), shape, buffers.scope_of(buffer))
        Rewriter.replace_value_with_new_type(buffer, type)
    copy.update_function_type()
    return copy
