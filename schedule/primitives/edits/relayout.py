"""An index map, applied to the indices of one buffer or block."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects.index import ZERO, Expr, Facts, Var
from xtir.dialects.index.digits import invert, is_injective
from xtir.dialects.index.expr import product
from xtir.dialects.kernels import function
from xtir.dialects.sched.index_map import IndexMap
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.primitives.edits.buffers import whole
from xtir.schedule.primitives.edits.nests import equalities


class Relayout:
    """An index map on the box of one shape: the box that holds its values, and its inverse."""

    def __init__(
        self, op: FuncOp, index_map: IndexMap, shape: Sequence[Expr], facts: Facts, about: Operation
    ) -> None:
        self.index_map = index_map
        self.old_shape = shape
        self.about = about
        self.sizes = function.sizes_by_name(op)
        self.indices = [Var("index") for _ in shape]
        self.final = self.forward([index.expr for index in self.indices])
        bounds = index_map.bounds(shape, self.sizes, facts)
        self.shape = [high + 1 for _, high in bounds]
        for index, extent in zip(self.indices, shape):
            facts = facts.with_range(index, ZERO, extent)
        self.facts = facts
        if not facts.proves_all(self.final):
            raise ScheduleError("needs a map whose values are not negative", about)

    def forward(self, indices: Sequence[Expr]) -> list[Expr]:
        return self.index_map.apply(indices, self.sizes)

    def require_injective(self, what: str) -> None:
        if not is_injective(self.final, self.indices, self.facts):
            remedy = "Keep every digit of each index, as in (i // 4, i % 4)."
            raise ScheduleError(
                f"cannot prove that the map gives each {what} a place of its own", self.about, remedy=remedy
            )

    @property
    def is_padded(self) -> bool:
        return product(self.shape) != product(self.old_shape)

    def backward(self, point: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        """The old indices of a new point, and the conditions under which it has any."""
        targets = [Var("place") for _ in point]
        solved = invert(self.final, targets, self.indices, self.facts)
        if len(solved) < len(self.indices):
            raise ScheduleError(
                "cannot invert the map",
                self.about,
                remedy="Build it from splits, fusions, shifts and permutations.",
            )
        old = [solved[index].substitute(dict(zip(targets, point))) for index in self.indices]
        if not self.is_padded:
            return old, []
        return old, [*whole(self.old_shape).contains(old), *equalities(self.forward(old), point)]
