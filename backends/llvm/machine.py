"""Optimizes LLVM text and generates machine code for a target."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypedDict

import llvmlite.binding as binding

from xtir.dialects.support import cpus
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target

LOCK = cpus.LLVM_LOCK
# A child that was forked while another thread compiled would wait for that thread for ever.
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

# LLVM ends the process on some triples, so these are checked first.
_SYSTEMS = {
    "linux": r"(-\w+)?-linux(-gnu|-musl|-android\d*)?",
    "darwin": r"-apple-(darwin|macosx?|ios)[\d.]*",
    "win32": r"-(pc|w64|unknown)-windows-(msvc|gnu)",
}


def _system(target: Target) -> str:
    """The target's operating system, as `sys.platform` names it."""
    architecture = target.mtriple.partition("-")[0]
    if not (rest := target.mtriple.removeprefix(architecture)):
        return sys.platform
    for system, pattern in _SYSTEMS.items():
        if re.fullmatch(pattern, rest):
            return system
    raise XtirError(f"unsupported triple {target.mtriple!r}; write one such as {architecture}-linux-gnu")


@cache
def initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


@cache
def machine_for(target: Target) -> binding.TargetMachine:
    initialize()
    _system(target)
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


class Needs(TypedDict):
    """What a machine must have to run some code."""

    architecture: str
    system: str
    features: list[str]


def needs_of(target: Target) -> Needs | None:
    if target.is_gpu:
        return None
    return Needs(architecture=target.architecture, system=_system(target), features=sorted(target.features))


def unmet_need(needs: Needs | None) -> str | None:
    """What this host lacks, if anything."""
    if not needs:
        return None
    if needs["architecture"] != cpus.host_architecture():
        return needs["architecture"]
    if needs["system"] != sys.platform:
        return f"the system {needs['system']}"
    missing = [name for name in needs["features"] if name not in cpus.host_features()]
    return ", ".join(missing) or None
