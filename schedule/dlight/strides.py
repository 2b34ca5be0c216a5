"""How a block's loops walk through its buffers, and what one instance costs. Rules decide by these numbers.

They are estimates: a symbolic size counts as `GUESSED_SIZE`, unless it is a batch. No proof rests on them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import Call, Expr, Var, const, simplify
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.kernels.function import stated_shapes
from xtir.dialects.kernels.rewriting import enclosing, find, walk
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.dtypes import DType
from xtir.passes.analysis.accesses import (
    Access,
    Accessor,
    Analysis,
    Loop,
    accessors_in,
    is_temporary,
    variables_in,
)
from xtir.passes.analysis.blocks import BlockFacts
from xtir.passes.analysis.op_costs import op_cost

GUESSED_SIZE = 500
_GUESSED_BATCH = 2
_LARGE_ITEM = 12_000
IRREGULAR = 1 << 40
"""The stride of an access whose steps along a loop are not all equal."""


_FREE_OPS = (arith.ConstantOp, stir.OrderOp, tirx.YieldOp)


def is_batch(size: Var) -> bool:
    """Whether a size is only ever the first extent of parameters, one of which has large items."""
    argument = size.value
    if not isinstance(argument, BlockArgument) or not isinstance(
        function := argument.block.parent_op(), FuncOp
    ):
        return False
    shapes = [op.shape for op in stated_shapes(function) if argument in op.operands]
    if any(size in extent.vars for shape in shapes for extent in shape[1:]):
        return False
    items = [product(shape[1:]) for shape in shapes if len(shape) > 2 and shape[0] == size.expr]
    guessed = [item.substitute(dict.fromkeys(item.vars, const(GUESSED_SIZE))).offset for item in items]
    return max(guessed, default=0) >= _LARGE_ITEM


def estimate(expr: Expr) -> int:
    if not expr.terms:
        return expr.offset
    guesses = {size: const(_GUESSED_BATCH if is_batch(size) else GUESSED_SIZE) for size in expr.vars}
    return expr.substitute(guesses).offset


def count(loops: Iterable[Loop]) -> int:
    """About how many iterations a nest has."""
    return math.prod(max(estimate(loop.extent), 0) for loop in loops)


def _inner_digit(load: Operation, axis: int) -> int | None:
    """The `n` of an index `x % n` into a parameter, if another is `x // n`. `axis` is negative."""
    if not isinstance(load, Accessor) or len(load.exprs) <= -axis or is_temporary(load.buffer):
        return None
    digit = load.exprs[axis].atom
    if isinstance(digit, Call) and digit.kind == "mod" and digit.lhs // digit.rhs in load.exprs:
        return digit.rhs.constant
    return None


def dot_depth(load: Operation) -> int | None:
    """If it reads a parameter as `W[..., j // n, ..., k // d, j % n, k % d]`: that `d`."""
    depth = _inner_digit(load, -1)
    block = enclosing(load, stir.BlockOp)
    if depth is None or block is None or not isinstance(load, Accessor):
        return None
    steps = {axis.var for axis in block.axes if axis.kind == "R"}
    is_across = load.exprs[-1].vars <= steps and load.exprs[-2].vars.isdisjoint(steps)
    return depth if is_across and len(load.exprs) > 3 else None


def panel_width(load: Operation) -> int | None:
    """If it reads a parameter so, or as `W[..., j // n, ..., j % n]`: that `n`."""
    if dot_depth(load):
        return buffers.shape_of(load.operands[0])[-2].constant
    return _inner_digit(load, -1)


def cost_of(block: stir.BlockOp) -> int:
    """About how many instructions one instance takes."""
    init = block.init
    ops = [op for top in block.body.ops if top is not init for op in walk(top)]
    return sum(op_cost(op) for op in ops if type(op) not in _FREE_OPS)


@dataclass(frozen=True, eq=False)
class Dim:
    """A loop or an axis of more than one iteration."""

    loop: Loop
    size: int
    strides: dict[Access, int]
    """In elements; zero for an access that it does not move."""
    carries: bool
    """Its iterations depend on each other."""
    tested: bool
    """A condition or a value uses it."""

    @property
    def static(self) -> bool:
        return not self.loop.extent.terms

    def continues(self, inner: Dim) -> bool:
        """Whether the two, fused, would walk each buffer as evenly as `inner` does."""
        alike = self.static and inner.static and self.carries == inner.carries
        if not alike or self.tested or inner.tested:
            return False
        return all(stride == inner.strides[access] * inner.size for access, stride in self.strides.items())


class Walk:
    """A block as `loops` drive it. These are its innermost loops, or with `over_axes` its axes."""

    def __init__(self, block: stir.BlockOp, analysis: Analysis, depth: int) -> None:
        self.block = block
        self.analysis = analysis
        self.context = analysis.inside(block.body)
        self.loops = self.context.loops[depth:]
        init = block.init
        ops = [op for top in block.body.ops if top is not init for op in accessors_in(top)]
        self.accesses = [
            access for access in map(analysis.access, ops) if not block.is_ancestor(access.buffer.owner)
        ]
        self.writes = [access for access in self.accesses if access.writes]
        outputs = [write.buffer for write in self.writes]
        self.inputs = [access for access in self.accesses if access.buffer not in outputs]

    @staticmethod
    def over_axes(block: stir.BlockOp) -> Walk:
        """Rules ask this of one block many times, so it is kept on the block until that changes."""
        contents = [(op, op._operands, op.properties.get("exprs")) for op in walk(block)]
        known = vars(block).get("_over_axes")
        if known is None or known[0] != contents:
            facts = BlockFacts(block)
            known = (contents, Walk(block, facts.analysis, 0))
            known[1].facts = facts
            vars(block)["_over_axes"] = known
        return known[1]

    @cached_property
    def facts(self) -> BlockFacts:
        return Walk.over_axes(self.block).facts

    @cached_property
    def places(self) -> dict[Access, Expr]:
        """The position of each access in its buffer, counted in elements."""
        return {
            a: simplify(flat_index(a.indices, buffers.shape_of(a.buffer)), a.facts) for a in self.accesses
        }

    @cached_property
    def dims(self) -> list[Dim]:
        carrying = self._variables(axis.var.expr for axis in self.facts.carrying)
        tested = self._variables(self.block.predicate)
        for op in walk(self.block):
            if type(op) is tirx.TestOp or type(op) is tirx.IndexOp:
                tested |= self._variables(op.exprs)
        gathered = {access: self._steering(access) for access in self.accesses}
        dims: list[Dim] = []
        for loop in self.loops:
            extent = loop.extent
            if extent == 1:
                continue
            strides: dict[Access, int] = {}
            for access in self.accesses:
                strides[access] = (
                    IRREGULAR if loop.var in gathered[access] else self._stride(access, loop.var)
                )
            dims.append(
                Dim(loop, max(estimate(extent), 0), strides, loop.var in carrying, loop.var in tested)
            )
        return dims

    @cached_property
    def steps(self) -> tuple[Dim, ...]:
        """The dims whose iterations depend on each other."""
        return tuple(dim for dim in self.dims if dim.carries)

    @cached_property
    def free(self) -> tuple[Dim, ...]:
        """The other dims."""
        return tuple(dim for dim in self.dims if not dim.carries)

    def _variables(self, exprs: Iterable[Expr]) -> set[Var]:
        return set(variables_in(map(self.context.resolve, exprs)))

    def _stride(self, access: Access, variable: Var) -> int:
        place = self.places[access]
        if variable not in place.vars:
            return 0
        parts = place.linear_in(variable)
        return IRREGULAR if parts is None else estimate(parts[0])

    def footprint(self, access: Access) -> int:
        """About how many elements an access touches."""
        return math.prod(dim.size for dim in self.dims if dim.strides[access])

    def _steering(self, access: Access) -> set[Var]:
        """The variables in the indices of the loads that the indices of `access` are computed from."""
        found: set[Var] = set()
        pending = [variable.value.owner for variable in access.loaded(access.indices)]
        seen: set[Operation] = set()
        while pending:
            op = pending.pop()
            if not isinstance(op, Operation) or op in seen or not self.block.is_ancestor(op):
                continue
            seen.add(op)
            for load in find(op, tirx.LoadOp):
                found |= variables_in(self.analysis.access(load).indices)
            pending += [operand.owner for operand in op.operands]
        return found

    @cached_property
    def element_bytes(self) -> int:
        """The width of the widest data."""
        instances = count(self.loops)
        moving = [
            access for access in self.accesses if access.writes or self.footprint(access) * 4 >= instances
        ]
        return max((computed_bytes(buffers.dtype_of(access.buffer)) for access in moving), default=4)


def runs(dims: Sequence[Dim]) -> list[list[Dim]]:
    """`dims`, cut wherever one does not continue the next."""
    found: list[list[Dim]] = []
    for dim in dims:
        if found and found[-1][-1].continues(dim):
            found[-1].append(dim)
        else:
            found.append([dim])
    return found


def arithmetic_in(block: stir.BlockOp) -> list[Operation]:
    """The ops that compute with values; constants are left out."""
    return [op for op in walk(block) if op.name.startswith(("arith.", "math.")) and op.operands]


def has_loops(block: stir.BlockOp) -> bool:
    return any(type(op) is tirx.ForOp or type(op) is tirx.WhileOp for op in walk(block))


def computed_bytes(dtype: DType) -> int:
    """Narrow floats are computed in single precision."""
    return max(dtype.bytes, 4) if dtype.is_float else dtype.bytes


def are_static(dims: Iterable[Dim]) -> bool:
    return all(dim.static for dim in dims)


def size_of(dims: Iterable[Dim]) -> int:
    return math.prod(dim.size for dim in dims)
