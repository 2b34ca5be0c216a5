"""Tries a remedy on a copy of the function, so that a refusal advises only what is accepted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.sched import Primitives, SchedOp
from xtir.dialects.sched.arguments import BlockType, LoopType, map_leaves
from xtir.dialects.sched.handles import Handle, LoopRV, SBlockRV, wrap
from xtir.dialects.support.errors import XtirError
from xtir.schedule.core.lookups import child_blocks, scope_of
from xtir.schedule.core.state import State
from xtir.schedule.core.step import Referent

_MOST_LOOPS = 64
"""To try for one remedy."""


@dataclass
class Trial:
    """A schedule that is where another was when that refused `op`. The op's handles are valid in it."""

    sch: Primitives
    state: State
    function: FuncOp
    op: SchedOp
    targets: Mapping[SSAValue, Referent]
    earlier: Sequence[SchedOp]
    """The steps that led there."""

    def __post_init__(self) -> None:
        for handle, target in self.targets.items():
            self.state.bind(handle, target)
        self._blocks = {op: self._handle_on(op) for op in find(self.function, stir.BlockOp)}
        self._loops = {op: self._handle_on(op) for op in find(self.function, tirx.ForOp)}

    def _handle_on(self, op: Operation) -> Any:
        (handle,) = Block(arg_types=[LoopType() if isinstance(op, tirx.ForOp) else BlockType()]).args
        self.state.bind(handle, op)
        return wrap(handle)

    def argument(self, name: str) -> Any:
        return map_leaves(
            self.op.arguments.get(name), lambda leaf: wrap(leaf) if isinstance(leaf, SSAValue) else leaf
        )

    def op_of(self, handle: Handle) -> Any:
        return self.state.lookup(handle.value)

    @property
    def subject(self) -> Any:
        """The block or the loop that the step is about."""
        return self.targets[self.op.operands[0]]

    def block(self, label: str) -> SBlockRV | None:
        """Of several that have the name, the subject or else the first."""
        found = [op for op in self._blocks if op.label == label]
        return self._blocks[self.subject if self.subject in found else found[0]] if found else None

    def blocks_under(self, loop: Operation) -> list[SBlockRV]:
        return [self._blocks[op] for op in child_blocks(loop)]

    @property
    def loops(self) -> list[LoopRV]:
        """Those in the scope of the subject, the nearest in the text first."""
        place = {op: number for number, op in enumerate(self.function.walk())}
        near = [op for op in self._loops if scope_of(op) is scope_of(self.subject)]
        near.sort(key=lambda op: abs(place[op] - place[self.subject]))
        return [self._loops[op] for op in near[:_MOST_LOOPS]]

    def retry(self, **changes: object) -> None:
        """The refused step once more, perhaps with other arguments."""
        arguments = {name: self.argument(name) for name in self.op.PARAMETERS}
        self.sch._call(type(self.op), **(arguments | changes))

    def took(self, primitives: Iterable[str]) -> bool:
        return not {step.primitive() for step in self.earlier}.isdisjoint(primitives)

    def accepts(self, *steps: Callable[[], object]) -> bool:
        """Whether all the steps are accepted, one after the other. They are taken back."""
        try:
            with self.state.transaction(keep=False):
                for step in steps:
                    step()
        except XtirError:
            return False
        return True
