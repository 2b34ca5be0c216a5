"""Generates PTX with LLVM, and finds the two parts of NVIDIA's toolkit that xtir has a use for."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as binding

from xtir.backends.llvm import machine
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.gpus import ARCHITECTURES
from xtir.dialects.support.target import Target

LIBDEVICE = "__nv_"
_INSTALL = "install a CUDA toolkit and set CUDA_HOME, or run `pip install nvidia-cuda-nvcc-cu12`"
_REPORT = re.compile(
    r"entry function '(\S+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers",
    re.DOTALL,
)


def _toolkits() -> Iterator[Path]:
    for key in ("CUDA_HOME", "CUDA_PATH"):
        if home := os.environ.get(key):
            yield Path(os.path.expanduser(home))
    if (compiler := shutil.which("nvcc")) is not None:
        yield Path(compiler).resolve().parents[1]
    yield Path("/usr/local/cuda")
    for folder in sys.path:
        yield from sorted(Path(folder or ".", "nvidia").glob("cu*"))


def toolkit_file(name: str) -> Path | None:
    return next((home / name for home in _toolkits() if (home / name).is_file()), None)


@cache
def _machine(arch: str) -> binding.TargetMachine:
    machine.initialize()
    return binding.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(
        cpu=arch, features=f"+ptx{ARCHITECTURES[arch].ptx}", opt=3
    )


def _link_libdevice(module: binding.ModuleRef, needed: list[str], is_required: bool) -> None:
    if (path := toolkit_file("nvvm/libdevice/libdevice.10.bc")) is None:
        if not is_required:
            return
        names = ", ".join(name.removeprefix(LIBDEVICE) for name in needed)
        raise XtirError(f"a GPU takes {names} from NVIDIA's libdevice, which is not here; {_INSTALL}")
    library = binding.parse_bitcode(path.read_bytes())
    library.triple = module.triple
    library.data_layout = module.data_layout
    module.link_in(library)
    for function in module.functions:
        if not function.is_declaration and function.name.startswith("__"):
            function.linkage = "internal"


def _optimized(texts: Sequence[str], target: Target, needs_libdevice: bool) -> binding.ModuleRef:
    with machine.LOCK:
        gpu = _machine(target.arch)
        module = binding.parse_assembly("")
        for text in texts:
            module.link_in(binding.parse_assembly(text))
        module.triple = gpu.triple
        module.data_layout = str(gpu.target_data)
        module.verify()
        if needed := [f.name for f in module.functions if f.name.startswith(LIBDEVICE)]:
            _link_libdevice(module, needed, needs_libdevice)
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = False
        options.loop_interleaving = False
        options.slp_vectorization = False
        machine.run_passes(module, gpu, options)
        return module


def generate(
    texts: Sequence[str], target: Target, as_llvm: bool = False, needs_libdevice: bool = True
) -> str:
    """One module of PTX, or of optimized LLVM IR, from the LLVM texts of some kernels.

    Without `needs_libdevice`, the calls of its functions stay if it is not installed.
    """
    with machine.LOCK, _optimized(texts, target, needs_libdevice) as module:
        if as_llvm:
            return str(module)
        return _machine(target.arch).emit_assembly(module)


class Usage(NamedTuple):
    """What one thread of a kernel takes, as `ptxas` reports it."""

    registers: int
    stack_bytes: int
    spilled_bytes: int
    is_serialized: bool
    """ptxas has warned that it lets each `wgmma` end before the next starts."""


def assemble(ptx: str, arch: str) -> dict[str, Usage]:
    """Run `ptxas`, and give the figures of each kernel."""
    if (program := shutil.which("ptxas") or toolkit_file("bin/ptxas")) is None:
        raise XtirError(f"ptxas is not here; {_INSTALL}")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ptx")
        source.write_text(ptx)
        command = [program, "-v", f"-arch={arch}", source, "-o", Path(folder, "kernel.cubin")]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise XtirError(f"ptxas refuses the code for {arch}: {done.stderr.strip()}")
    usage: dict[str, Usage] = {}
    for name, stack, spilled, registers in _REPORT.findall(done.stderr):
        is_serialized = any("serialized" in line and name in line for line in done.stderr.splitlines())
        usage[name] = Usage(int(registers), int(stack), int(spilled), is_serialized)
    return usage
