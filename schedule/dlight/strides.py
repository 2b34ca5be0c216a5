"""How a block's loops walk through its buffers, and what one instance costs. Rules decide by these numbers.

They are estimates: a symbolic size counts as `GUESSED_SIZE`. No proof rests on them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects import arith
from xdsl.ir import Operation

from xtir.dialects import buffers, stir, tirx
from xtir.dialects.caching import cached_property
from xtir.dialects.index import Call, Expr, Var, const, simplify
from xtir.dialects.index.expr import flat_index
from xtir.dialects.rewriting import find, walk
from xtir.passes.analysis.accesses import Access, Analysis, Loop, is_temporary
from xtir.passes.analysis.blocks import BlockFacts
from xtir.passes.analysis.op_costs import op_cost
from xtir.passes.analysis.register_tiles import DOT

GUESSED_SIZE = 500
IRREGULAR = 1 << 40
"""The stride of an access whose steps along a loop are not all equal."""


def estimate(expr: Expr) -> int:
    return expr.substitute(dict.fromkeys(expr.vars, const(GUESSED_SIZE))).offset


def count(loops: Iterable[Loop]) -> int:
    """About how many iterations a nest has."""
    return math.prod(max(estimate(loop.extent), 0) for loop in loops)


def _inner_digit(load: Any, axis: int) -> int | None:
    digit = load.exprs[axis].atom if len(load.exprs) > -axis and not is_temporary(load.buffer) else None
    if isinstance(digit, Call) and digit.kind == "mod" and digit.lhs // digit.rhs in load.exprs:
        return digit.rhs.constant
    return None


def has_dots(load: Any) -> bool:
    """Whether it reads a parameter as `W[..., j // n, ..., k // 4, j % n, k % 4]`."""
    return _inner_digit(load, -1) == DOT and _inner_digit(load, -2) is not None


def panel_width(load: Any) -> int | None:
    """If it reads a parameter so, or as `W[..., j // n, ..., j % n]`: that `n`."""
    return _inner_digit(load, -1 - has_dots(load))


def cost_of(block: stir.BlockOp) -> int:
    """About how many instructions one instance takes."""
    free = (arith.ConstantOp, stir.OrderOp, tirx.YieldOp)
    ops = [op for top in block.body.ops if top is not block.init for op in walk(top)]
    return sum(op_cost(op) for op in ops if not isinstance(op, free))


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
        return (
            alike
            and not (self.tested or inner.tested)
            and all(stride == inner.strides[access] * inner.size for access, stride in self.strides.items())
        )


class Walk:
    """A block as `loops` drive it. These are its innermost loops, or with `over_axes` its axes."""

    def __init__(self, block: stir.BlockOp, analysis: Analysis, depth: int) -> None:
        self.block, self.analysis = block, analysis
        self.context = analysis.inside(block.body)
        self.loops = self.context.loops[depth:]
        seed = block.init
        self.accesses = [
            access
            for access in analysis.accesses(block)
            if not block.is_ancestor(access.buffer.owner) and not (seed and seed.is_ancestor(access.op))
        ]
        self.writes = [access for access in self.accesses if access.writes]
        self.inputs = [a for a in self.accesses if all(a.buffer is not w.buffer for w in self.writes)]

    @staticmethod
    def over_axes(block: stir.BlockOp) -> Walk:
        return Walk(block, Analysis(block, root=block), 0)

    @cached_property
    def facts(self) -> BlockFacts:
        return BlockFacts(self.block)

    @cached_property
    def places(self) -> dict[Access, Expr]:
        """The position of each access in its buffer, counted in elements."""
        return {
            a: simplify(flat_index(a.indices, buffers.shape_of(a.buffer)), a.facts) for a in self.accesses
        }

    @cached_property
    def dims(self) -> list[Dim]:
        carrying = self._variables(axis.var.expr for axis in self.facts.carrying)
        uses = [op.exprs for op in walk(self.block) if isinstance(op, tirx.TestOp | tirx.IndexOp)]
        tested = self._variables(e for exprs in (*uses, self.block.predicate) for e in exprs)
        return [
            Dim(
                loop,
                max(estimate(loop.extent), 0),
                {access: self._stride(access, loop.var) for access in self.accesses},
                loop.var in carrying,
                loop.var in tested,
            )
            for loop in self.loops
            if loop.extent != 1
        ]

    def _variables(self, exprs: Iterable[Expr]) -> set[Var]:
        return {variable for e in exprs for variable in self.context.resolve(e).vars}

    def _stride(self, access: Access, variable: Var) -> int:
        for loaded in access.loaded(access.indices):
            if any(variable in place.vars for place in self._sources(loaded.value.owner)):
                return IRREGULAR
        parts = self.places[access].linear_in(variable)
        return IRREGULAR if parts is None else estimate(parts[0])

    def _sources(self, op: object) -> Iterable[Expr]:
        """The indices of the loads that the result of `op` is computed from."""
        pending, seen = [op], set()
        while pending:
            if isinstance(op := pending.pop(), Operation) and op not in seen and self.block.is_ancestor(op):
                seen.add(op)
                yield from (e for load in find(op, tirx.LoadOp) for e in self.analysis.access(load).indices)
                pending += [operand.owner for operand in op.operands]

    def footprint(self, access: Access) -> int:
        """About how many elements an access touches."""
        return math.prod(dim.size for dim in self.dims if dim.strides[access])

    @property
    def element_bytes(self) -> int:
        """The width of the widest data. Narrow floats are computed in single precision."""
        moving = [a for a in self.accesses if a.writes or self.footprint(a) * 4 >= count(self.loops)]
        types = [buffers.dtype_of(access.buffer) for access in moving]
        return max((max(dtype.bytes, 4 * dtype.is_float) for dtype in types), default=4)


def runs(dims: Sequence[Dim]) -> list[list[Dim]]:
    """`dims`, cut wherever one does not continue the next."""
    found: list[list[Dim]] = []
    for dim in dims:
        if found and found[-1][-1].continues(dim):
            found[-1].append(dim)
        else:
            found.append([dim])
    return found


def size_of(dims: Iterable[Dim]) -> int:
    return math.prod(dim.size for dim in dims)
