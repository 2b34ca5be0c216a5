"""Moves branches out of the loops that do not change their conditions."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects import stir
from xtir.dialects.support.errors import ArgumentError
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.context import PassContext
from xtir.passes.manager.patterns import apply_patterns
from xtir.passes.support.hoisting import HoistBranches, HoistedConditionals, HoistedLetBindings


@dataclass(frozen=True)
class HoistIfThenElse(FunctionPass):
    """Moves each `if` statement out of the loops that do not change its condition, or a part of it.

    A condition stays if it loads inside the loop, or once a nest has grown by 2,000 ops. One on a GPU
    thread's index moves only with the config `support_block_scope_hoisting`. The variant "basic" moves whole
    conditions alone, and ignores the config. Runs after `lower-opaque-block`.
    """

    name = "hoist-if-then-else"
    variant: str | None = None

    def __post_init__(self) -> None:
        if self.variant not in (None, "basic"):
            raise ArgumentError(f'the variant of HoistIfThenElse is "basic" or None, not {self.variant!r}')

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
        kinds = HoistedConditionals.IfElseStmt
        if self.variant is None:
            kinds |= HoistedConditionals.BooleanExpression
            if PassContext.current().option(self.info.name)["support_block_scope_hoisting"]:
                kinds |= HoistedConditionals.UsingBlockVar
        apply_patterns(function, HoistBranches(kinds, HoistedLetBindings.Never))
