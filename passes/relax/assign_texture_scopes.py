"""Makes textures of the tensors that pass between kernels in pixels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import buffers, function, relax
from xtir.dialects.buffers import PIXEL, TEXTURE
from xtir.dialects.ir import to_attribute
from xtir.dialects.rewriting import clone, find
from xtir.passes.analysis.kernels import OVERWRITES, Pattern, pattern_of
from xtir.passes.graphs import AdrenoPass, Graphs, replace, retype


def _with_scopes(kernel: FuncOp, scopes: tuple[tuple[int, str], ...]) -> FuncOp:
    (copy := clone(kernel)).attributes[OVERWRITES] = to_attribute(True)
    for number, scope in scopes:
        old = copy.args[number]
        retype(copy, number, buffers.buffer_type(buffers.dtype_of(old), buffers.shape_of(old), scope))
    return copy


@dataclass(frozen=True)
class AssignTextureScopes(AdrenoPass):
    """Gives the scope `global.texture` to each float tensor of five axes, the last 4, that only kernels use.

    A constant gets `global.texture-weight`. The scope is that of the kernels' parameters, and the kernels are
    private and unscheduled. Runs after `fuse-tir`.
    """

    name = "assign-texture-scopes"

    def run(self, graphs: Graphs) -> None:
        is_plain = cache(lambda kernel: function.is_private(kernel) and pattern_of(kernel) != Pattern.OPAQUE)
        renamed = cache(lambda kernel, scopes: graphs.add_kernel(_with_scopes(kernel, scopes), kernel))

        def is_kernel(op: object) -> bool:
            return isinstance(op, relax.CallTIROp) and op.stored is None and is_plain(graphs.callee(op))

        def scope_of(value: SSAValue) -> str | None:
            type, is_weight = value.type, isinstance(value.owner, relax.ConstantOp)
            users: list[Operation] = [use.operation for use in value.uses]
            if not isinstance(type, relax.TensorType) or type.dtype.name not in ("float32", "float16"):
                return None
            fits = (
                type.shape[4:] == (PIXEL,)
                and (is_weight or is_kernel(value.owner))
                and all(map(is_kernel, users))
            )
            return TEXTURE + "-weight" * is_weight if fits else None

        names: dict[relax.CallTIROp, str] = {}
        for call in filter(
            is_kernel, (call for graph in graphs.graphs for call in find(graph, relax.CallTIROp))
        ):
            given = [*map(scope_of, call.operands), *[scope_of(call.result)] * len(call.outputs)]
            if scopes := tuple(
                (p.value.index, given[n]) for p, n in call.placed(graphs.callee(call)) if given[n]
            ):
                names[call] = renamed(graphs.callee(call), scopes)
        for call, name in names.items():
            replace(call, relax.CallTIROp.get(name, call.operands, call.result.type))
        graphs.remove_unused()
