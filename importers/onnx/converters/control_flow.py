"""Converts `If`."""

from __future__ import annotations

from xtir.importers.common.shapes import is_symbolic
from xtir.importers.onnx.node import Node, Value, converts
from xtir.script.ir_builder import relax as R


@converts("If")
def _if(node: Node) -> list[Value]:
    """If the condition is known now, only the branch that it chooses is imported."""
    then_branch = node.attr("then_branch")
    else_branch = node.attr("else_branch")
    condition = node.known(0)
    if condition is not None and not is_symbolic(condition):
        chosen = then_branch if condition.all() else else_branch
        return node.subgraph(chosen)

    with R.If(R.reshape(node.x, [])) as frame:
        with R.Then():
            R.emit(tuple(node.subgraph(then_branch)))
        with R.Else():
            R.emit(tuple(node.subgraph(else_branch)))
    return list(frame.var)
