"""Compiles kernels with Triton and nvcc, and runs their PTX on the GPU executor."""

import multiprocessing
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from xtir.backends.cuda.ptx import toolkit_file
from xtir.backends.cuda.tensor_maps import TensorMap
from xtir.backends.emulator.counters import KernelTraffic
from xtir.backends.emulator.execution import Arguments, run_kernel
from xtir.backends.emulator.memory import CheckedMemory
from xtir.backends.emulator.program import Program

_TRITON_TYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "int8": "i8", "int32": "i32"}
_SWIZZLE_BYTES = [0, 32, 64, 128]
"""By the numbers of CUDA's `CUtensorMapSwizzle`."""


class Boxes(NamedTuple):
    """An array that a kernel takes through a tensor map."""

    array: np.ndarray
    box: tuple
    swizzle_bytes: int = 0


class Compiled(NamedTuple):
    ptx: str
    name: str
    block: int
    shared_bytes: int
    arguments: list

    def run(self, *grid):
        arguments = Arguments()
        arguments.values = [_passed(value, arguments) for value in self.arguments]
        sizes = [*(*grid, 1, 1)[:3], self.block, 1, 1, self.shared_bytes]
        run_kernel(Program(self.ptx, self.name), sizes, arguments, KernelTraffic(self.name))


def _passed(value, arguments):
    if isinstance(value, Boxes):
        array = value.array
        layout = array.shape[::-1], array.strides[::-1], value.box[::-1]
        return TensorMap(_passed(array, arguments), array.itemsize, *layout, value.swizzle_bytes)
    if isinstance(value, np.ndarray):
        data = value.reshape(-1).view(np.uint8)
        return arguments.address_of(CheckedMemory("global", "an array", data, len(data)))
    return value


@cache
def _nvcc_ptx():
    if (nvcc := toolkit_file("bin/nvcc")) is None:
        pytest.skip("nvcc is not here")
    source = Path(__file__).with_name("data") / "kernels.cu"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([nvcc, "-ptx", "-arch=sm_90", source], cwd=folder, check=True)
        return Path(folder, "kernels.ptx").read_text()


def by_nvcc(name, block, *arguments):
    return Compiled(_nvcc_ptx(), name, block, 0, list(arguments))


def _triton_type(value):
    if isinstance(value, Boxes):
        return f"tensordesc<{_TRITON_TYPES[value.array.dtype.name]}[{','.join(map(str, value.box))}]>"
    if isinstance(value, np.ndarray):
        return f"*{_TRITON_TYPES[value.dtype.name]}"
    return "i32"


@cache
def _triton_process():
    """Triton has an LLVM of its own, and complains of leaks when a process ends in the usual way."""
    if find_spec("triton") is None:
        pytest.skip("triton is not installed")
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


@cache
def _triton_kernel(*arguments):
    return _triton_process().submit(_compile_with_triton, *arguments).result()


def _compile_with_triton(name, arch, types, aligned, constants, warps):
    import triton
    import triton_kernels
    from triton.backends.compiler import GPUTarget

    function = getattr(triton_kernels, name)
    signature = dict(zip(function.arg_names, types)) | {key: "constexpr" for key, _ in constants}
    hints = {(number,): [["tt.divisibility", 16]] for number in aligned}
    source = triton.compiler.ASTSource(function, signature, dict(constants), hints)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TRITON_CACHE_DIR=folder, TRITON_DEFAULT_FP_FUSION="1")
        kernel = triton.compile(source, GPUTarget("cuda", arch, 32), {"num_warps": warps})
    return kernel.asm["ptx"], kernel.metadata.shared, kernel.metadata.tensordesc_meta or []


def by_triton(name, arch, *arguments, warps=4, **constants):
    """Triton passes a tensor map with its shape and strides, and ends with two pointers to scratch memory."""
    aligned = [
        number
        for number, value in enumerate(arguments)
        if isinstance(value, np.ndarray) or (isinstance(value, int) and value % 16 == 0)
    ]
    types = tuple(map(_triton_type, arguments))
    ptx, shared, maps = _triton_kernel(name, arch, types, tuple(aligned), tuple(constants.items()), warps)
    maps = iter(maps)
    passed = []
    for value in arguments:
        if isinstance(value, Boxes):
            array, chosen = value.array, next(maps)
            passed.append(Boxes(array, chosen["block_size"], _SWIZZLE_BYTES[chosen["swizzle"]]))
            passed += [*array.shape, *(stride // array.itemsize for stride in array.strides)]
        else:
            passed.append(value)
    return Compiled(ptx, name, 32 * warps, shared, [*passed, 0, 0])
