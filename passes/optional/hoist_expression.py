"""Moves branches and values out of the loops that do not change them."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects import stir
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.patterns import apply_patterns
from xtir.passes.support.hoisting import HoistBranches, HoistedConditionals, HoistedLetBindings, HoistValues


@dataclass(frozen=True)
class HoistExpression(FunctionPass):
    """Moves branches and arithmetic out of the loops that do not change them. Loads stay where they are.

    The options are sums of flags, and come from the config if unset. `hoisted-conditionals`: 1 for `if`
    statements, 2 for `T.if_then_else`, 4 for parts of conditions, 8 for conditions on GPU threads.
    `hoisted-let-bindings`: 1 for the named values that a condition needs, 2 for all named values, 4 for parts
    of expressions. Runs after `lower-opaque-block`.
    """

    name = "hoist-expression"
    hoisted_conditionals: int | None = None
    hoisted_let_bindings: int | None = None

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
        conditionals = self.option("hoisted_conditionals")
        bindings = self.option("hoisted_let_bindings")
        if not (0 <= conditionals <= HoistedConditionals.All and 0 <= bindings <= HoistedLetBindings.All):
            raise XtirError("hoisted_conditionals is from 0 to 15, and hoisted_let_bindings from 0 to 7")
        apply_patterns(function, HoistValues(HoistedLetBindings(bindings)))
        apply_patterns(
            function, HoistBranches(HoistedConditionals(conditionals), HoistedLetBindings(bindings))
        )
