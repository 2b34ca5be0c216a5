"""Applies a transform script to a module."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import transform
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xtir.dialects.core import edits
from xtir.dialects.core.parsing import parse_mlir
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.function import is_kernel
from xtir.dialects.kernels.rewriting import clone
from xtir.dialects.support.files import read_text
from xtir.passes.manager.module import IRModule
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.trace import ENTRY, Trace


def apply_script(mod: IRModule, script: ModuleOp) -> IRModule:
    """`mod` after the steps of the sequence `@__transform_main` in `script`."""
    schedule = Schedule(mod, seed=1)
    Trace.from_module(script).apply_to_schedule(schedule)
    return schedule.mod


def replace_functions(module: ModuleOp, mod: IRModule) -> None:
    for function in [op for op in module.ops if is_kernel(op)]:
        Emitter.before(function).add(clone(mod[function.sym_name.data].op))
        edits.erase(function)


@dataclass(frozen=True)
class ApplySchedule(ModulePass):
    """Applies the `sched` ops of `transform.named_sequence @__transform_main`, and removes that sequence.

    With `script`, the sequence comes from that file. A sampling op without a decision draws from a fixed
    seed.
    """

    name = "apply-schedule"
    script: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        script = op if self.script is None else parse_mlir(read_text(self.script), self.script, ctx)
        replace_functions(op, apply_script(IRModule.from_op(op, skip_foreign=True), script))
        if script is not op:
            return
        for sequence in list(op.ops):
            if isinstance(sequence, transform.NamedSequenceOp) and sequence.sym_name.data == ENTRY:
                edits.erase(sequence)
