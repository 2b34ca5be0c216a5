"""An operator or a call of a kernel as one rank runs it, made smaller by one mesh axis after another."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone
from xtir.dialects.relax import types
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.relax.options import OperatorOptions
from xtir.dialects.relax.splits import Split, cut, splits_of
from xtir.dialects.relax.stages import is_half
from xtir.dialects.support import dtypes
from xtir.passes.dist.support.kernel_splits import kernel_splits, shard_kernel
from xtir.passes.relax.support.graphs import Graphs

Computation = relax.OperatorOp | relax.CallTIROp


def _unplaced(tensor: relax.TensorType) -> relax.TensorType:
    return tensor.placed(None)


class Shard:
    """The types, and the options or the kernel, that `op` has after the splits that it has taken."""

    def __init__(self, op: Computation, mesh: Mesh, graphs: Graphs) -> None:
        self.op = op
        self.mesh = mesh
        self.graphs = graphs
        self.operand_types = [types.map_tensors(type, _unplaced) for type in op.operand_types]
        self.result_types = [_unplaced(tensor) for tensor in types.tensors(op.result.type)]
        self.taken: dict[int, Split] = {}
        """By mesh axis."""
        self.options: OperatorOptions = {}
        self.kernel: FuncOp | None = None
        if isinstance(op, relax.OperatorOp):
            self.options = op.options
        else:
            self.kernel = graphs.kernel(op)

    def splits(self, mesh_axis: int) -> list[Split]:
        """The ways to divide it further along a mesh axis. Those that need no communication come first."""
        parts = self.mesh.shape[mesh_axis]
        if isinstance(self.op, relax.OperatorOp):
            operands = [type for type in self.operand_types if isinstance(type, relax.TensorType)]
            return splits_of(self.op.OPERATOR.apply, operands, self.options, parts)
        assert self.kernel is not None
        return kernel_splits(self.op, self.kernel, parts)

    def take(self, mesh_axis: int, split: Split) -> None:
        """Divide it along a mesh axis."""
        self.taken[mesh_axis] = split
        parts = self.mesh.shape[mesh_axis]
        for number, (type, axis) in enumerate(zip(self.operand_types, split.operands)):
            if isinstance(type, relax.TensorType):
                self.operand_types[number] = cut(type, axis, parts)
        self.result_types = [cut(type, axis, parts) for type, axis in zip(self.result_types, split.results)]
        if self.kernel is not None:
            self.kernel = shard_kernel(self.kernel, split.dimension, parts)
        elif split.options is not None:
            self.options = split.options

    def operand_sharding(self, number: int) -> Sharding:
        """The placement in which it needs an operand."""
        sharding = Sharding.replicated(self.mesh)
        for mesh_axis, split in self.taken.items():
            sharding = sharding.along(mesh_axis, split.operands[number])
        return sharding

    def result_sharding(self, number: int) -> Sharding:
        """The placement in which it gives a result."""
        sharding = Sharding.replicated(self.mesh)
        for mesh_axis, split in self.taken.items():
            sharding = sharding.along(mesh_axis, split.results[number])
        return sharding

    @property
    def partial(self) -> dict[int, str]:
        """The combiner for each mesh axis along which the ranks hold partial results."""
        return {axis: split.combiner for axis, split in self.taken.items() if split.combiner}

    def emit(self, operands: Sequence[SSAValue], graph: relax.FuncOp, emitter: Emitter) -> SSAValue:
        """Emit the op on the shards of its operands. A new kernel goes before `graph`."""
        if isinstance(self.op, relax.CallTIROp):
            return emitter.value(self._call(self.op, operands, graph))
        options = dict(self.options)
        # Partial sums of 16-bit floats stay in float32, so that the total is rounded once.
        combining_rounds = any(combiner in ("sum", "prod", "avg") for combiner in self.partial.values())
        if combining_rounds and is_half(self.result_types[0].dtype):
            if "out_dtype" in options:
                options["out_dtype"] = dtypes.FLOAT32
            else:
                operands = [relax.emit_operator(emitter, "astype", x, dtype=dtypes.FLOAT32) for x in operands]
        return emitter.value(self.op.OPERATOR.build(operands, **options))

    def _call(
        self, op: relax.CallTIROp, operands: Sequence[SSAValue], graph: relax.FuncOp
    ) -> relax.CallTIROp:
        assert self.kernel is not None
        name = op.callee.data
        if self.kernel is not self.graphs.kernel(op):
            kernel = clone(self.kernel)
            kernel.sym_name = StringAttr(f"{name}_shard")
            kernel.sym_visibility = StringAttr("private")
            kernel.attributes.pop("global_symbol", None)
            name = self.graphs.add_kernel(kernel, graph)
        shard_types = iter(self.result_types)
        result_type = types.map_tensors(op.result.type, lambda _: next(shard_types))
        return op.calling(name, operands, result_type)
