"""Computes equal values once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.ir import Block, SSAValue

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.relax.syntax import RelaxOp
from xtir.passes.relax.support.graphs import GraphPass, Graphs


def _eliminate(block: Block, seen: ChainMap[Hashable, SSAValue], call_only: bool) -> None:
    for op in list(block.ops):
        for region in op.regions:
            _eliminate(region.block, seen.new_child(), call_only)
        if not isinstance(op, RelaxOp) or op.regions or op.is_impure or "inplace" in op.properties:
            continue
        if call_only and not isinstance(op, relax.OperatorOp | relax.AnyCall):
            continue
        key = op.name, tuple(op.operands), tuple(op.result_types), frozenset(op.properties.items())
        first = seen.setdefault(key, op.results[0])
        if first is not op.results[0]:
            replace_value(op.results[0], first)
            erase(op)


@dataclass(frozen=True)
class EliminateCommonSubexpr(GraphPass):
    """Replaces a pure op by an earlier one with the same operands and options.

    With `call-only`, constants, tuples and shapes are left alone. Long constants are never compared.
    """

    name = "eliminate-common-subexpr"
    call_only: bool = False

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            _eliminate(graph.body.block, ChainMap(), self.call_only)
