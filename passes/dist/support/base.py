"""The base of the passes that leave a function with no mesh alone."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

from xdsl.dialects.builtin import FunctionType, ModuleOp

from xtir.dialects import relax
from xtir.dialects.core import edits
from xtir.dialects.relax.copying import flatten_dataflow
from xtir.dialects.relax.distributed import mesh_of, meshes_in
from xtir.dialects.relax.meshes import Mesh
from xtir.passes.relax.support.graphs import GraphPass, Graphs


@dataclass(frozen=True)
class MeshPass(GraphPass):
    """A pass that rewrites each function on a mesh on its own."""

    @abstractmethod
    def run_on(self, graph: relax.FuncOp, mesh: Mesh, graphs: Graphs) -> None:
        """Rewrite one function, which has no dataflow regions."""

    def applies(self, module: ModuleOp) -> bool:
        return any(meshes_in(op) for op in module.ops)

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            mesh = mesh_of(graph)
            if mesh is not None:
                flatten_dataflow(graph)
                self.run_on(graph, mesh, graphs)


def update_function_type(graph: relax.FuncOp) -> None:
    """Make it that of the parameters and the returned value."""
    function_type = FunctionType.from_lists(graph.body.block.arg_types, [graph.returned.type])
    edits.set_property(graph, "function_type", function_type)
