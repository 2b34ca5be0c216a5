"""Checks every index, proved or not."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects import tirx
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.patterns import apply_patterns
from xtir.passes.tirx.insert_bounds_checks import CheckAccess


@dataclass(frozen=True)
class InstrumentBoundCheckers(FunctionPass):
    """Puts a `tirx.check_index` before every access, so that a bad one names its buffer, index and line.

    The default pipeline checks what it cannot prove, against the declared shapes. This pass trusts no proof,
    which helps to test a pass of your own. It leaves out the vector accesses whose indices or masks come from
    data. Runs after `lower-match-buffer`.
    """

    name = "instrument-bound-checkers"
    runs_with = "tirx.instrument_bound_checkers"

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {tirx.ViewOp: "lower-match-buffer"})
        apply_patterns(function, CheckAccess(Analysis(function), everywhere=True))
