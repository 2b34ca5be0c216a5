"""An operator or a call of a kernel as one rank runs it, made smaller by one mesh axis after another."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue

from xtir.dialects.support import dtypes
from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import types
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.relax.splits import Split, cut, splits_of
from xtir.dialects.relax.stages import is_half
from xtir.dialects.kernels.rewriting import clone
from xtir.passes.dist.support.kernel_splits import kernel_splits, shard_kernel
from xtir.passes.relax.support.graphs import Graphs

Computation = relax.OperatorOp | relax.CallTIROp


class Shard:
    def __init__(self, op: Computation, mesh: Mesh, graphs: Graphs) -> None:
        self.op = op
        self.mesh = mesh
        self.graphs = graphs
        self.operands = [types.map_tensors(type, lambda t: t.placed(None)) for type in op.operand_types]
        self.results = [tensor.placed(None) for tensor in types.tensors(op.result.type)]
        self.taken: dict[int, Split] = {}
        """By mesh axis."""
        self.options = op.options if isinstance(op, relax.OperatorOp) else {}
        self.kernel = graphs.kernel(op) if isinstance(op, relax.CallTIROp) else None

    def splits(self, mesh_axis: int) -> list[Split]:
        parts = self.mesh.shape[mesh_axis]
        if isinstance(self.op, relax.OperatorOp):
            operands = [tensor for type in self.operands for tensor in types.tensors(type)]
            return splits_of(self.op.OPERATOR.apply, operands, self.options, parts)
        assert self.kernel is not None
        return kernel_splits(self.op, self.kernel, parts)

    def take(self, mesh_axis: int, split: Split) -> None:
        self.taken[mesh_axis] = split
        parts = self.mesh.shape[mesh_axis]
        for number, (type, axis) in enumerate(zip(self.operands, split.operands)):
            if isinstance(type, relax.TensorType):
                self.operands[number] = cut(type, axis, parts)
        self.results = [cut(type, axis, parts) for type, axis in zip(self.results, split.results)]
        if self.kernel is not None:
            self.kernel = shard_kernel(self.kernel, split.dimension, parts)
        elif split.options is not None:
            self.options = split.options

    def operand(self, number: int) -> Sharding:
        sharding = Sharding.replicated(self.mesh)
        for mesh_axis, split in self.taken.items():
            sharding = sharding.along(mesh_axis, split.operands[number])
        return sharding

    def result(self, number: int) -> Sharding:
        sharding = Sharding.replicated(self.mesh)
        for mesh_axis, split in self.taken.items():
            sharding = sharding.along(mesh_axis, split.results[number])
        return sharding

    @property
    def partial(self) -> dict[int, str]:
        """The combiner for each mesh axis along which the ranks hold partial results."""
        return {axis: split.combiner for axis, split in self.taken.items() if split.combiner}

    def emit(self, operands: Sequence[SSAValue], graph: relax.FuncOp, emitter: Emitter) -> SSAValue:
        if isinstance(self.op, relax.CallTIROp):
            return emitter.value(self._call(self.op, operands, graph))
        options = dict(self.options)
        # Partial sums of 16-bit floats stay in float32, so that the total is rounded once.
        if {"sum", "prod", "avg"} & set(self.partial.values()) and is_half(self.results[0].dtype):
            if "out_dtype" in options:
                options["out_dtype"] = dtypes.FLOAT32
            else:
                operands = [relax.emit_operator(emitter, "astype", x, dtype=dtypes.FLOAT32) for x in operands]
        return emitter.value(self.op.OPERATOR.build(operands, **options))

    def _call(self, op: relax.CallTIROp, operands: Sequence[SSAValue], graph: relax.FuncOp) -> relax.CallTIROp:
        assert self.kernel is not None
        name = op.callee.data
        if self.kernel is not self.graphs.kernel(op):
            kernel = clone(self.kernel)
            kernel.sym_name = StringAttr(f"{name}_shard")
            kernel.sym_visibility = StringAttr("private")
            kernel.attributes.pop("global_symbol", None)
            name = self.graphs.add_kernel(kernel, graph)
        fields = iter(self.results)
        return op.calling(name, operands, types.map_tensors(op.result.type, lambda _: next(fields)))
