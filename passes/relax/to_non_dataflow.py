"""Removes the dataflow regions."""

from __future__ import annotations

from dataclasses import dataclass

from xtir.dialects.relax.copying import flatten_dataflow
from xtir.passes.relax.support.graphs import GraphPass, Graphs


@dataclass(frozen=True)
class ToNonDataflow(GraphPass):
    """Puts the ops of each `relax.dataflow` in its place, so that later passes see across its borders."""

    name = "to-non-dataflow"

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            flatten_dataflow(graph)
