"""Picks the back end for a GPU."""

from __future__ import annotations

from xtir.backends.backend import Backend
from xtir.backends.cpu.backend import CpuBackend
from xtir.backends.cuda.backend import CudaBackend
from xtir.backends.emulator.backend import EmulatorBackend
from xtir.backends.opencl.backend import OpenCLBackend
from xtir.dialects.support.target import Target

_BACKENDS = {"cuda": CudaBackend, "opencl": OpenCLBackend}


def gpu_backend(target: Target, host: Target | None = None, emulate: bool = False) -> Backend:
    """With a `host`, a launch that names no device runs on that CPU."""
    cpu = CpuBackend(host or Target("llvm"))
    prefers_cpu = host is not None
    backend = _BACKENDS[target.kind](target, cpu, prefers_cpu)
    if emulate:
        return EmulatorBackend(target, cpu, prefers_cpu, backend)
    return backend
