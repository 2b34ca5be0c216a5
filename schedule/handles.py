"""Python's view of the results of `sched` ops. TVM calls them random variables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from xtir.dialects.sched.arguments import BlockType, LoopType


@dataclass(frozen=True, repr=False)
class Handle:
    """It is valid in the schedule that made it, and in the copies made since."""

    value: SSAValue

    def __repr__(self) -> str:
        return f"{type(self).__name__}({id(self.value):#x})"


class SBlockRV(Handle):
    """A block, wherever later steps move it."""


class LoopRV(Handle):
    """A loop, until a step replaces it."""


class ExprRV(Handle):
    """A sampled integer."""


def wrap(value: SSAValue) -> Any:
    return {BlockType: SBlockRV, LoopType: LoopRV}.get(type(value.type), ExprRV)(value)
