"""The output formats of `xtir-opt -t`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.printer import Printer
from xdsl.utils.target import Target as Format

from xtir.dialects import ir
from xtir.dialects.kernels.rewriting import erase
from xtir.dialects.support import gpus
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.module import RELAX_FUNCTION, IRModule

if TYPE_CHECKING:
    from xtir.backends.llvm.program import LlvmProgram

_FUNCTIONS = (FuncOp.name, RELAX_FUNCTION)


def _is_script(op: Operation) -> bool:
    return op.name == "transform.named_sequence" or "transform.with_named_sequence" in op.attributes


def _require_only(module: ModuleOp, names: Sequence[str], how: str) -> None:
    """Refuse to leave out anything but the module's information and its transform script."""
    for op in module.ops:
        if not (op.name in names or isinstance(op, ir.InfoOp) or _is_script(op)):
            raise XtirError(
                f"{op.name} cannot be printed {how}; only {' and '.join(names)} can, or use -t mlir", op
            )


@dataclass(frozen=True)
class TVMScriptFormat(Format):
    """The functions as TVMScript."""

    name = "tvmscript"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        _require_only(module, _FUNCTIONS, "as TVMScript")
        print(IRModule.from_op(module).script(), file=output)


def _program(module: ModuleOp, target: str | None) -> LlvmProgram:
    """Functions of the `llvm` dialect are taken as they are; others are lowered first."""
    from xdsl.dialects import llvm

    from xtir.backends.cpu.convert import ConvertTirxToLLVM
    from xtir.backends.llvm.program import LlvmProgram
    from xtir.compiler import CompileOptions, lowered, target_for

    mod = IRModule.from_op(module)
    with target_for(mod, target) as machine:
        if machine.is_gpu:
            raise XtirError(
                "the code of a GPU is printed by -t opencl or -t ptx; with {llvm=true}, as LLVM IR"
            )
        if any(isinstance(op, llvm.FuncOp) for op in module.ops):
            _require_only(module, [llvm.FuncOp.name], "beside functions of the llvm dialect")
        else:
            _require_only(module, _FUNCTIONS, "as LLVM IR or assembly")
            module = lowered(mod, CompileOptions(machine)).op
            ConvertTirxToLLVM().apply(Context(), module)
        return LlvmProgram.of([op for op in module.ops if isinstance(op, llvm.FuncOp)], machine)


@dataclass(frozen=True)
class LLVMFormat(Format):
    """LLVM IR; with `optimize`, after LLVM's passes for `target`."""

    name = "xtir-llvm"
    target: str | None = None
    optimize: bool = False

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        program = _program(module, self.target)
        print(program.optimized_text() if self.optimize else program.text, file=output)


@dataclass(frozen=True)
class AssemblyFormat(Format):
    """Assembly for `target`, by default this host."""

    name = "xtir-asm"
    target: str | None = None

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(_program(module, self.target).assembly())


@dataclass(frozen=True)
class PTXFormat(Format):
    """The kernels as PTX for `target`, by default the functions' own or "cuda"; with `llvm`, as LLVM IR."""

    name = "ptx"

    target: str | None = None
    llvm: bool = False

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        from xdsl.dialects import llvm

        from xtir.backends.cuda import ptx
        from xtir.backends.cuda.convert import gpu_target
        from xtir.backends.cuda.instructions import require_instructions
        from xtir.backends.llvm.text import llvm_text
        from xtir.compiler import compile, target_for

        if converted := [op for op in module.ops if isinstance(op, llvm.FuncOp)]:
            target = gpu_target(self.target).resolved(gpus.DEFAULT)
            require_instructions(module, target.gpu)
            output.write(ptx.generate([llvm_text(converted)], target, self.llvm))
            return
        _require_only(module, _FUNCTIONS, "as PTX")
        mod = IRModule.from_op(module)
        with gpu_target(self.target):
            target = gpu_target(str(target_for(mod, self.target)))
        output.write(compile(mod, target, emulate=True).inspect_source("ll" if self.llvm else "ptx"))


@dataclass(frozen=True)
class OpenCLFormat(Format):
    """The kernels as OpenCL C for `target`, by default the functions' own or "opencl"."""

    name = "opencl"

    target: str | None = None

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        from xtir.backends.cuda.convert import gpu_target
        from xtir.compiler import compile, target_for

        _require_only(module, _FUNCTIONS, "as OpenCL C")
        mod = IRModule.from_op(module)
        with gpu_target(self.target, self.name):
            target = gpu_target(str(target_for(mod, self.target)), self.name)
        output.write(compile(mod, target).inspect_source())


@dataclass(frozen=True)
class UpstreamFormat(Format):
    """MLIR for upstream's `mlir-opt`: the `llvm` dialect as it is, and else `scf`, `vector` and so on."""

    name = "upstream"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        from xtir.passes.manager.context import PassContext
        from xtir.passes.pipeline import LowerSTir
        from xtir.passes.upstream.convert_tirx_to_scf import convert_module

        module = module.clone()
        for op in [op for op in module.ops if isinstance(op, ir.InfoOp) or _is_script(op)]:
            erase(op)
        if any(op.name == "llvm.func" for op in module.ops):
            from xtir.backends.llvm.export import print_upstream

            has_gpu_kernels = any(op.name.startswith("nvvm.") for op in module.walk())
            if has_gpu_kernels:  # upstream has no form for their hosts
                for host in [op for op in module.ops if isinstance(op, FuncOp)]:
                    erase(host)
            print_upstream(module, output)
            return
        # Upstream has elementary functions of its own.
        with PassContext.current().adjusted(disabled_pass=["expand-math"]):
            LowerSTir().apply(ctx, module)
        convert_module(module, by_lane=False)
        Printer(output).print_op(module)
        print(file=output)
