"""Applies a transform script to a module."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import transform
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xtir.dialects.core import edits
from xtir.dialects.core.parsing import default_context, parse_mlir
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.files import read_text
from xtir.passes.manager.module import IRModule
from xtir.schedule.core.scripts import ScriptRun
from xtir.schedule.core.trace import Trace


def apply_script(mod: IRModule, script: ModuleOp) -> IRModule:
    """`mod` after the sequence `@__transform_main` in `script`."""
    run = ScriptRun(mod.op, script, default_context())
    run.run()
    return IRModule.from_op(run.payload)


def trace_of_script(mod: IRModule, script: ModuleOp) -> Trace:
    """The steps that a script takes on `mod`."""
    run = ScriptRun(mod.op, script, default_context())
    run.run()
    if run.has_run_passes:
        raise XtirError("a script that applies passes has no trace; run it with xtir-opt first", run.entry)
    return run.schedule.trace.simplified()


def _remove_script(module: ModuleOp) -> None:
    for sequence in find(module, transform.NamedSequenceOp):
        holder = sequence.parent_op()
        edits.erase(sequence)
        if isinstance(holder, ModuleOp) and holder is not module and holder.body.block.first_op is None:
            edits.erase(holder)


@dataclass(frozen=True)
class ApplySchedule(ModulePass):
    """Runs `transform.named_sequence @__transform_main`, and removes the sequences.

    Beside `sched` ops, a sequence may have `transform.include`, `foreach`, `structured.match`,
    `split_handle`, `merge_handles`, `cast` and `apply_registered_pass`. With `script`, the sequences come
    from that file. A sampling op without a decision draws from a fixed seed.
    """

    name = "apply-schedule"
    script: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        script = op if self.script is None else parse_mlir(read_text(self.script), self.script, ctx)
        ScriptRun(op, script, ctx).run()
        if script is op:
            _remove_script(op)
