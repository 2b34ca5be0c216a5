"""Gives each definition of a function a name of its own."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects.core import edits
from xtir.dialects.support.names import name_of, set_name
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _Rename(OpPattern[Operation]):
    root = Operation

    def __init__(self) -> None:
        self.taken: dict[str, SSAValue] = {}
        self.counts = Counter[str]()

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        arguments = (argument for region in op.regions for argument in region.block.args)
        for value in (*op.results, *arguments):
            if value.name_hint is None:
                continue
            base = name_of(value)
            name = base
            while self.taken.setdefault(name, value) is not value:
                self.counts[base] += 1
                name = f"{base}_{self.counts[base]}"
            if name != base:
                with edits.modifying(op):
                    set_name(value, name)


@dataclass(frozen=True)
class ConvertSSA(FunctionPass):
    """Renames the loops, axes, buffers and values of a function that share a name with an earlier one.

    That is all there is to do: in xDSL, no two definitions can be one variable.
    """

    name = "convert-ssa"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Rename())
