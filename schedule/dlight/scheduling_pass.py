"""What the passes that schedule each function of a module have in common."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from xtir.dialects.core import edits
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.schedule import Schedule


def schedule_functions(module: ModuleOp, schedule: Callable[[PrimFunc], Schedule | None]) -> None:
    """Replace each function by what `schedule` makes of a copy, if anything, and mark it as scheduled."""
    for op in list(module.ops):
        if not function.is_kernel(op):
            continue
        sch = schedule(PrimFunc(clone(op)))
        if sch is None:
            continue
        scheduled = sch.mod[sch.func_working_on or "main"].with_attr(IS_SCHEDULED, True).op
        scheduled.sym_name = op.sym_name
        Emitter.before(op).add(scheduled)
        edits.erase(op)
