"""The base of the passes that leave a function with no mesh alone."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

from xtir.dialects import relax
from xtir.dialects.relax.copying import flatten_dataflow
from xtir.dialects.relax.distributed import mesh_of
from xtir.dialects.relax.meshes import Mesh
from xtir.passes.graphs import GraphPass, Graphs


@dataclass(frozen=True)
class MeshPass(GraphPass):
    @abstractmethod
    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        """Rewrite one function, which has no dataflow regions."""

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            if (mesh := mesh_of(graph)) is not None:
                flatten_dataflow(graph)
                self.run_on(graph, mesh, graphs)
