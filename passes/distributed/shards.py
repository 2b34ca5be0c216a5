"""An operator or a call of a kernel as one rank runs it, made smaller by one mesh axis after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue

from xtir.dialects import dtypes, relax
from xtir.dialects.emitter import Emitter
from xtir.dialects.relax import types
from xtir.dialects.relax.meshes import Mesh, Sharding
from xtir.dialects.relax.splits import Split, splits_of
from xtir.dialects.relax.stages import accumulator, replaced
from xtir.dialects.rewriting import clone
from xtir.passes.distributed.kernel_splits import kernel_splits, shard_kernel
from xtir.passes.graphs import Graphs

Computation = relax.OperatorOp | relax.CallTIROp


def _cut(type: Any, axis: int | None, parts: int) -> Any:
    if axis is None:
        return type
    return relax.TensorType.of(replaced(type.shape, axis, type.shape[axis] // parts), type.dtype, type.device)


class Shard:
    def __init__(self, op: Computation, mesh: Mesh, graphs: Graphs) -> None:
        self.op, self.mesh, self.graphs = op, mesh, graphs
        self.operands = [types.map_tensors(type, lambda t: t.placed(None)) for type in op.operand_types]
        self.results = [leaf.placed(None) for leaf in types.leaves(op.result.type)]
        self.local: Any = op.options if isinstance(op, relax.OperatorOp) else graphs.callee(op)
        self.taken: dict[int, Split] = {}

    def splits(self, mesh_axis: int) -> list[Split]:
        if isinstance(self.op, relax.OperatorOp):
            return splits_of(self.op.OPERATOR, self.operands, self.local, self.mesh.shape[mesh_axis])
        return kernel_splits(self.op, self.local, self.mesh.shape[mesh_axis])

    def take(self, mesh_axis: int, split: Split) -> None:
        self.taken[mesh_axis], parts = split, self.mesh.shape[mesh_axis]
        self.operands = [_cut(type, axis, parts) for type, axis in zip(self.operands, split.operands)]
        self.results = [_cut(type, axis, parts) for type, axis in zip(self.results, split.results)]
        is_operator = isinstance(self.op, relax.OperatorOp)
        self.local = split.local if is_operator else shard_kernel(self.local, split.local, parts)

    def _sharding(self, field: str, number: int) -> Sharding:
        splits = map(self.taken.get, range(len(self.mesh.shape)))
        return Sharding(self.mesh, tuple(split and getattr(split, field)[number] for split in splits))

    def operand(self, number: int) -> Sharding:
        return self._sharding("operands", number)

    def result(self, number: int) -> Sharding:
        return self._sharding("results", number)

    @property
    def partial(self) -> dict[int, str]:
        """The combiner for each mesh axis along which the ranks hold partial results."""
        return {axis: split.combiner for axis, split in self.taken.items() if split.combiner}

    def emit(self, operands: Sequence[SSAValue], graph: relax.FuncOp, emitter: Emitter) -> SSAValue:
        """Partial sums of 16-bit floats stay in float32, so that the total is rounded once."""
        if isinstance(op := self.op, relax.CallTIROp):
            name, fields = op.callee.data, iter(self.results)
            if self.local is not self.graphs.callee(op):
                kernel = clone(self.local)
                kernel.sym_name, kernel.sym_visibility = StringAttr(f"{name}_shard"), StringAttr("private")
                kernel.attributes.pop("global_symbol", None)
                name = self.graphs.add_kernel(kernel, graph)
            type = types.map_tensors(op.result.type, lambda _: next(fields))
            return emitter.value(relax.CallTIROp.get(name, operands, type, op.inplace if op.stored else ()))
        options, dtype = dict(self.local), self.results[0].dtype
        if {"sum", "prod", "avg"} & set(self.partial.values()) and accumulator(dtype) is not dtype:
            if "out_dtype" in options:
                options["out_dtype"] = dtypes.FLOAT32
            else:
                astype = relax.OPERATORS["astype"]
                operands = [emitter.value(astype.build([x], dtype=dtypes.FLOAT32)) for x in operands]
        return emitter.value(op.OPERATOR.build(operands, **options))
