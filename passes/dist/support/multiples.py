"""Writes the symbolic sizes of a function as multiples of new ones, so that every shard has a whole size."""

from __future__ import annotations

import math
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.index import Expr, Var
from xtir.dialects.kernels.rewriting import find, walk
from xtir.dialects.relax import distributed, sizes, types
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of

_MOST_SCALINGS_PER_SIZE = 4


class _Division(NamedTuple):
    """An axis of a value, whose extent must be a multiple of `parts`."""

    value: SSAValue
    axis: int
    extent: Expr
    parts: int


def _divisions(graph: relax.FuncOp) -> list[_Division]:
    """Those of the placements and of the collectives. Of equal ones, only the first is listed."""
    values: list[SSAValue] = list(graph.args)
    for op in walk(graph):
        values += op.results

    divisions: list[_Division] = []
    for value in values:
        for tensor in types.tensors(value.type):
            if tensor.sharding is None:
                continue
            for axis, extent in enumerate(tensor.shape):
                divisions.append(_Division(value, axis, extent, tensor.sharding.parts(axis)))
    for op in find(graph, distributed.CollectiveOp):
        if op.scatters:
            divisions.append(_Division(op.source, op.axis, op.given.shape[op.axis], op.parts))

    distinct: dict[tuple[Expr, int], _Division] = {}
    for division in divisions:
        distinct.setdefault((division.extent, division.parts), division)
    return list(distinct.values())


def _complexity(division: _Division) -> tuple[bool, int, int]:
    extent = division.extent
    return any(extent.calls()), len(extent.terms), len(extent.vars)


def _raise_factors(factors: dict[Var, int], extent: Expr, parts: int) -> bool:
    """Raise the factors of the sizes until `extent` is a multiple of `parts`. False if that does not help."""
    for _ in range(_MOST_SCALINGS_PER_SIZE * len(extent.vars) + 1):
        scaling = {size: size.expr * factor for size, factor in factors.items()}
        scaled = sizes.simplified(extent.substitute(scaling))
        _, remainder = scaled.split_multiple(parts)
        if remainder == 0:
            return True
        if not remainder.terms:
            return False
        monomial, coefficient = next(iter(remainder.terms.items()))
        size = sizes.symbols([monomial[0].expr])[0]
        missing = parts // math.gcd(parts, coefficient)
        factors[size] = factors.get(size, 1) * missing
    return False


def sizes_as_multiples(graph: relax.FuncOp) -> dict[Var, Expr]:
    """What replaces each size that is cut: `n_over_2 * 2` for an `n` that is cut in two."""
    factors: dict[Var, int] = {}
    # The factors that simple extents need often serve those that are computed from them.
    for value, axis, extent, parts in sorted(_divisions(graph), key=_complexity):
        if not _raise_factors(factors, extent, parts):
            definition = value.owner if isinstance(value.owner, Operation) else graph
            raise XtirError(
                f"axis {axis} of {name_of(value, 'a tensor')} has extent {sizes.show(extent)}, which cannot "
                f"be shown to divide into {parts} equal shards; give it a size of its own",
                definition,
            )
    multiples: dict[Var, Expr] = {}
    for size, factor in factors.items():
        multiples[size] = sizes.symbol(f"{size.value}_over_{factor}").expr * factor
    return multiples
