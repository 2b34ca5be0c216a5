"""Optimizes LLVM text and generates machine code for a target."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import llvmlite.binding as binding

from xtir.backends.llvm.needs import system_of
from xtir.dialects.support import cpus
from xtir.dialects.support.target import Target

LOCK = cpus.LLVM_LOCK
# A child that was forked while another thread compiled would wait for that thread for ever.
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


@cache
def initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


@cache
def machine_for(target: Target) -> binding.TargetMachine:
    initialize()
    system_of(target)
    if target.mtriple:
        triple = target.mtriple
    elif target.architecture == cpus.host_architecture():
        triple = binding.get_process_triple()
    else:
        triple = f"{target.architecture}-unknown-linux-gnu"
    mcpu, mattr = target.llvm_cpu
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=mcpu, features=",".join(mattr), opt=2, reloc="pic", codemodel="small"
    )


@contextmanager
def parsed(text: str, target: Target) -> Iterator[binding.ModuleRef]:
    """The module has a context of its own, as the global one keeps every constant that it has seen."""
    with LOCK, binding.create_context() as context, binding.parse_assembly(text, context) as module:
        machine = machine_for(target)
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        yield module


def run_passes(
    module: binding.ModuleRef, machine: binding.TargetMachine, options: binding.PipelineTuningOptions
) -> None:
    builder = binding.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    try:
        passes.run(module, builder)
    finally:
        binding.NewPassManager._dispose(passes)  # its own `close` finds an empty method first, and leaks
        passes.detach()


def _pipeline_options(automatic: bool) -> binding.PipelineTuningOptions:
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = automatic
    options.loop_vectorization = automatic
    options.loop_interleaving = automatic
    options.slp_vectorization = False
    return options


@contextmanager
def optimized(text: str, target: Target, *, automatic: bool) -> Iterator[binding.ModuleRef]:
    """`automatic` lets LLVM unroll and vectorize loops, which would only undo a schedule's own choices."""
    with parsed(text, target) as module:
        run_passes(module, machine_for(target), _pipeline_options(automatic))
        yield module


def object_code(module: binding.ModuleRef, target: Target) -> bytes:
    with LOCK:
        return machine_for(target).emit_object(module)


def assembly(module: binding.ModuleRef, target: Target) -> str:
    with LOCK:
        return machine_for(target).emit_assembly(module)


def release_pages() -> None:
    """Take LLVM's code out of this process's resident memory. The system brings back what is used again.

    Only read-only mappings of its file in which no page has been changed are dropped, so nothing is lost.
    The last of them holds relocated data, which an emulator such as qemu reports as unchanged.
    """
    mapping = r"(?m)^(\w+)-(\w+) r-[-x]p .*libllvmlite.*\n(?:[A-Z].*\n)*?Anonymous: +(\d+) kB"
    with suppress(OSError):
        mappings = re.findall(mapping, Path("/proc/self/smaps").read_text(errors="replace"))
        for start, end, changed in mappings[:-1]:
            if changed == "0":
                address = int(start, 16)
                length = int(end, 16) - address
                libc = ctypes.CDLL(None)
                libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
