"""Proves that the definition of an operator, run on shards, computes each rank's part of the whole.

It does if it gives the terms of the whole, with each split index moved by the shard's offset.
"""

from __future__ import annotations

from collections.abc import Sequence

from xtir.dialects.index import ZERO, Expr, Facts, Var, const, simplify
from xtir.dialects.relax import sizes
from xtir.dialects.relax.stages import Applied, Tensor, Term

_Compared = dict[tuple[Term, Term], bool]
"""The verdicts so far within one stage, whose terms may share their operands."""


def fresh_indices(extents: Sequence[Expr]) -> list[Expr]:
    """A new variable for each extent, or 0 where that is the only index."""
    indices: list[Expr] = []
    for extent in extents:
        if extent == 1:
            indices.append(ZERO)
        else:
            indices.append(Var().expr)
    return indices


def _is_moved(whole: object, local: object, offset: Expr, facts: Facts) -> bool:
    """Whether both are indices, and `whole` is `local` plus `offset`."""
    if not isinstance(whole, Expr | int) or not isinstance(local, Expr | int):
        return False
    whole_index = simplify(const(whole), facts)
    local_index = simplify(const(local), facts)
    return facts.proves_equal(whole_index, local_index + offset)


class ShardProof:
    """Compares the stages of the whole with those of one shard, whose number is symbolic."""

    def __init__(self, whole: Applied, local: Applied, parts: int) -> None:
        self.local_operands = dict(zip(whole.operands, local.operands))
        self.parts = parts
        self.shard_number = Var()
        self.verdicts: dict[tuple[Tensor, Tensor, bool], bool] = {}

    def stages_agree(self, whole: Tensor, local: Tensor, is_partial: bool = False) -> bool:
        """Whether `local` is the shard of `whole`; or, with `is_partial`, reduces its share of the steps."""
        if whole.body is None or local.body is None:
            return self.local_operands.get(whole) is local
        key = (whole, local, is_partial)
        if key not in self.verdicts:
            self.verdicts[key] = True  # a scan reads itself
            self.verdicts[key] = self._bodies_agree(whole, local, is_partial)
        return self.verdicts[key]

    def _offsets(self, whole: Sequence[Expr], local: Sequence[Expr]) -> list[Expr] | None:
        """Where the shard starts along each axis. None unless each extent is either kept or divided."""
        if len(whole) != len(local):
            return None
        offsets: list[Expr] = []
        for whole_extent, local_extent in zip(whole, local):
            if whole_extent == local_extent:
                offsets.append(ZERO)
            elif whole_extent == local_extent * self.parts:
                offsets.append(self.shard_number.expr * local_extent)
            else:
                return None
        return offsets

    def _bodies_agree(self, whole: Tensor, local: Tensor, is_partial: bool) -> bool:
        assert whole.body is not None and local.body is not None
        if whole.combiner != local.combiner or whole.dtype != local.dtype:
            return False
        extents = [*local.shape, *local.steps]
        offsets = self._offsets([*whole.shape, *whole.steps], extents)
        if offsets is None:
            return False
        splits_steps = whole.steps != local.steps
        split_axis_count = sum(offset != 0 for offset in offsets)
        if splits_steps != is_partial or split_axis_count > 1:
            return False

        facts = sizes.facts(*extents).with_range(self.shard_number, ZERO, const(self.parts))
        indices = fresh_indices(extents)
        for index, extent in zip(indices, extents):
            if isinstance(index.atom, Var):
                facts = facts.with_range(index.atom, ZERO, extent)
        moved = [index + offset for index, offset in zip(indices, offsets)]
        return self._terms_agree(whole.body(*moved), local.body(*indices), facts, {})

    def _terms_agree(self, whole: object, local: object, facts: Facts, compared: _Compared) -> bool:
        """Each is a term, an index, or a literal argument of a term."""
        if isinstance(whole, Expr) or isinstance(local, Expr):
            return _is_moved(whole, local, ZERO, facts)
        if not isinstance(whole, Term) and not isinstance(local, Term):
            return repr(whole) == repr(local)  # so that a NaN equals itself, and -0.0 does not equal 0.0
        if not isinstance(whole, Term) or not isinstance(local, Term):
            return False
        if (whole, local) not in compared:
            compared[whole, local] = self._operations_agree(whole, local, facts, compared)
        return compared[whole, local]

    def _operations_agree(self, whole: Term, local: Term, facts: Facts, compared: _Compared) -> bool:
        if whole.op != local.op or len(whole.args) != len(local.args):
            return False
        if whole.op == "load":
            return self._loads_agree(whole, local, facts, compared)
        return all(self._terms_agree(a, b, facts, compared) for a, b in zip(whole.args, local.args))

    def _loads_agree(self, whole: Term, local: Term, facts: Facts, compared: _Compared) -> bool:
        whole_source, *whole_indices = whole.args
        local_source, *local_indices = local.args
        offsets = self._offsets(whole_source.shape, local_source.shape)
        if offsets is None:
            return False
        for whole_index, local_index, offset in zip(whole_indices, local_indices, offsets):
            if offset == 0:
                agrees = self._terms_agree(whole_index, local_index, facts, compared)
            else:
                agrees = _is_moved(whole_index, local_index, offset, facts)
            if not agrees:
                return False
        return self.stages_agree(whole_source, local_source)
