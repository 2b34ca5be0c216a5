"""Makes textures of the tensors that pass between kernels in pixels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.core import buffers
from xtir.dialects.core.buffers import PIXEL, TEXTURE
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import clone, find
from xtir.passes.analysis.kernels import OVERWRITES, Pattern, pattern_of
from xtir.passes.relax.support.graphs import AdrenoPass, Graphs, replace, retype

_Scopes = tuple[tuple[int, str], ...]
"""For some arguments of a kernel, by their numbers."""


def _with_scopes(kernel: FuncOp, scopes: _Scopes) -> FuncOp:
    copy = clone(kernel)
    copy.attributes[OVERWRITES] = to_attribute(True)
    for number, scope in scopes:
        old = copy.args[number]
        retype(copy, number, buffers.buffer_type(buffers.dtype_of(old), buffers.shape_of(old), scope))
    return copy


def _is_plain(kernel: FuncOp) -> bool:
    return function.is_private(kernel) and pattern_of(kernel) != Pattern.OPAQUE


class _Textures:
    def __init__(self, graphs: Graphs) -> None:
        self.graphs = graphs
        self.is_plain = cache(_is_plain)

    def takes_textures(self, op: object) -> bool:
        return isinstance(op, relax.CallTIROp) and op.stored is None and self.is_plain(self.graphs.kernel(op))

    def scope_of(self, value: SSAValue) -> str | None:
        type = value.type
        if not isinstance(type, relax.TensorType) or type.dtype.name not in ("float32", "float16"):
            return None
        if type.shape[4:] != (PIXEL,) or not all(self.takes_textures(use.operation) for use in value.uses):
            return None
        if isinstance(value.owner, relax.ConstantOp):
            return f"{TEXTURE}-weight"
        return TEXTURE if self.takes_textures(value.owner) else None

    def scopes_of(self, call: relax.CallTIROp) -> _Scopes:
        if not self.takes_textures(call):
            return ()
        given = [*call.operands, *[call.result] * len(call.outputs)]
        found: list[tuple[int, str]] = []
        for parameter, number in self.graphs.places(call):
            scope = self.scope_of(given[number])
            if scope is not None:
                found.append((parameter.value.index, scope))
        return tuple(found)


@dataclass(frozen=True)
class AssignTextureScopes(AdrenoPass):
    """Gives the scope `global.texture` to each float tensor of five axes, the last 4, that only kernels use.

    A constant gets `global.texture-weight`. The scope is that of the kernels' parameters, and the kernels are
    private and unscheduled. Runs after `fuse-tir`.
    """

    name = "assign-texture-scopes"

    def run(self, graphs: Graphs) -> None:
        @cache
        def renamed(kernel: FuncOp, scopes: _Scopes) -> str:
            return graphs.add_kernel(_with_scopes(kernel, scopes), kernel)

        textures = _Textures(graphs)
        calls = [call for graph in graphs.graphs for call in find(graph, relax.CallTIROp)]
        scopes = {call: textures.scopes_of(call) for call in calls}
        for call in calls:
            if scopes[call]:
                name = renamed(graphs.kernel(call), scopes[call])
                replace(call, relax.CallTIROp.get(name, call.operands, call.result.type))
        graphs.remove_unused()
