"""Converts lowered functions and plans to the `llvm` dialect, for a CPU."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from xtir.backends.cpu.body import CpuBody
from xtir.backends.cpu.functions import CpuConversion
from xtir.backends.cpu.plans import Plans
from xtir.backends.llvm import dots
from xtir.backends.llvm.text import declarations
from xtir.dialects import relax, stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.expansion import expanded
from xtir.dialects.kernels.rewriting import erase
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.base import require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns


def convert_function(source: FuncOp) -> list[llvm.FuncOp]:
    """The functions that implement `source`; the last is the one to launch."""
    require_lowered(
        source, ConvertTirxToLLVM.name, {stir.BlockOp: "lower-s-tir", tirx.ViewOp: "lower-match-buffer"}
    )
    source = expanded(source, keeps=dots.has_instruction)
    return CpuBody(CpuConversion(source), source.args).finish()


class _ConvertKernel(OpPattern[FuncOp]):
    root = FuncOp

    def rewrite(self, op: FuncOp, rewriter: PatternRewriter) -> None:
        function.check_supported(op)
        rewriter.replace(op, convert_function(op), [])


@dataclass(frozen=True)
class ConvertTirxToLLVM(ModulePass):
    """Converts each function to the `llvm` dialect, with parallel loops as tasks of the thread pool.

    Runs after `lower-s-tir`. Host plans are converted too.
    """

    name = "convert-tirx-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        plans: list[FuncOp] = []
        for inner in op.ops:
            if isinstance(inner, relax.FuncOp):
                raise XtirError(f"{self.name} cannot handle {inner.name}; run lower-relax first", inner)
            if isinstance(inner, FuncOp) and not function.is_primitive(inner):
                plans.append(inner)
        for converted in Plans(plans, {}).functions:
            Emitter.before(plans[0]).add(converted)
        for source in plans:
            erase(source)
        apply_patterns(op, _ConvertKernel())
        functions = [inner for inner in op.ops if isinstance(inner, llvm.FuncOp)]
        edits.append(op.body.block, declarations(functions))
