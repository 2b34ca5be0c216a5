"""What the passes share that keep the tensors of a graph in another layout."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.index import Expr
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, replace_value, walk
from xtir.dialects.relax import types
from xtir.dialects.relax.values import forwarded_field
from xtir.passes.relax.support.graphs import Graphs, blocks_of

StoredT = TypeVar("StoredT")
_EXTENT_TIMES_CHANNELS = 56 * 64


def shape_of(value: SSAValue) -> list[Expr]:
    return types.dims(value.type)


def likely_extent(size: Expr, channels: Expr) -> int:
    """Of an image. Networks halve their images where they double their channels."""
    if not size.terms:
        return size.offset
    return max(_EXTENT_TIMES_CHANNELS // max(channels.constant or 64, 16), 7)


def is_convolution(op: object) -> bool:
    return isinstance(op, relax.OperatorOp) and "kernel_layout" in op.OPERATOR.options


class LayoutConverter(ABC, Generic[StoredT]):
    """Each result is turned back for its users. Those that are converted too take it from before that."""

    emitter: Emitter

    def __init__(self) -> None:
        self.stored: dict[SSAValue, StoredT] = {}
        """What each value was turned back from."""

    @classmethod
    def run(cls, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            if any(map(is_convolution, walk(graph))):
                for block in blocks_of(graph):
                    cls().convert(block)

    @abstractmethod
    def converted(self, op: relax.OperatorOp) -> SSAValue | None:
        """The result of `op`, computed in the other layout and turned back."""

    def emit(self, name: str, *operands: SSAValue, **options: object) -> SSAValue:
        return relax.emit_operator(self.emitter, name, *operands, **options)

    def reshaped(self, value: SSAValue, shape: Sequence[Expr]) -> SSAValue:
        if list(shape) == shape_of(value):
            return value
        return self.emit("reshape", value, shape=shape, allowzero=True)

    def _replacement(self, op: Operation) -> SSAValue | None:
        if isinstance(op, relax.ItemOp):
            return forwarded_field(op)
        if not isinstance(op, relax.OperatorOp):
            return None
        if not is_convolution(op) and self.stored.keys().isdisjoint(op.operands):
            return None
        if op.applied().equalities:
            return None
        self.emitter = Emitter.before(op)
        return self.converted(op)

    def convert(self, block: Block) -> None:
        for op in list(block.ops):
            new = self._replacement(op)
            if new is not None and new.type == op.results[0].type:
                replace_value(op.results[0], new)
                erase(op)
