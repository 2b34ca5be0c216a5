"""What the passes share that keep the tensors of a graph in another layout."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from xdsl.ir import Block, SSAValue

from xtir.dialects import relax
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import Expr
from xtir.dialects.relax import types
from xtir.dialects.relax.operators import elementwise
from xtir.dialects.rewriting import erase, replace_value, walk
from xtir.passes.graphs import Graphs


def shape_of(value: SSAValue) -> Sequence[Expr]:
    return types.dims(value.type)


def is_elementwise(op: relax.OperatorOp) -> bool:
    return op.OPERATOR.definition.__module__ == elementwise.__name__ and "axis" not in op.OPERATOR.options


def is_convolution(op: object) -> bool:
    return isinstance(op, relax.OperatorOp) and "kernel_layout" in op.OPERATOR.options


class Converter(ABC):
    """Each result is turned back for its users. Those that are converted too take it from before that."""

    def __init__(self) -> None:
        self.stored: dict[SSAValue, Any] = {}

    @classmethod
    def run(cls, graphs: Graphs) -> None:
        for ops in (ops for ops in map(walk, graphs.graphs) if any(map(is_convolution, ops))):
            for block in [region.block for op in ops for region in op.regions]:
                cls().convert(block)

    @abstractmethod
    def converted(self, op: relax.OperatorOp) -> SSAValue | None:
        """The result of `op`, computed in the other layout and turned back."""

    def emit(self, name: str, *operands: SSAValue, **options: Any) -> SSAValue:
        return self.emitter.value(relax.OPERATORS[name].build(operands, **options))

    def reshaped(self, value: SSAValue, shape: Sequence[Expr]) -> SSAValue:
        return (
            value
            if [*shape] == [*shape_of(value)]
            else self.emit("reshape", value, shape=shape, allowzero=True)
        )

    def convert(self, block: Block) -> None:
        for op in list(block.ops):
            self.emitter, new = Emitter.before(op), None
            if isinstance(op, relax.ItemOp) and isinstance(made := op.source.owner, relax.TupleOp):
                new = made.operands[op.index.data]
            elif isinstance(op, relax.OperatorOp) and (
                is_convolution(op) or self.stored.keys() & op.operands
            ):
                new = None if op.applied().equalities else self.converted(op)
            if new is not None and new.type == op.results[0].type:
                replace_value(op.results[0], new)
                erase(op)
