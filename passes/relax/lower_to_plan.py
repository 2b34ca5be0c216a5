"""Turns Relax functions into host plans."""

from __future__ import annotations

from dataclasses import dataclass

from xtir.dialects import relax
from xtir.dialects.core import edits
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.relax.copying import flatten_dataflow
from xtir.passes.relax.support.graphs import GraphPass, Graphs
from xtir.passes.relax.support.planning import plan_for


@dataclass(frozen=True)
class LowerToPlan(GraphPass):
    """Replaces each Relax function by a host plan of allocations, checks of sizes, and launches.

    Runs after `legalize-ops`. A kernel writes a result straight into the caller's buffer, a reshape is a
    view, and an update in place copies its tensor only if the old contents are still needed.
    """

    name = "lower-to-plan"

    def run(self, graphs: Graphs) -> None:
        called = {call.callee.data for graph in graphs.graphs for call in find(graph, relax.CallOp)}
        for graph in graphs.graphs:
            flatten_dataflow(graph)
        plans = {graph: plan_for(graph, graphs, graph.sym_name.data not in called) for graph in graphs.graphs}
        for graph, plan in plans.items():
            Emitter.before(graph).add(plan)
            edits.erase(graph)
            graphs.functions[plan.sym_name.data] = plan
