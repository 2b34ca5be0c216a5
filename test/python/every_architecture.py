"""Generates PTX of each kind of kernel for old and new GPUs, and has any ptxas that knows the GPU assemble it.

It is a program, since LLVM aborts on an instruction that a GPU lacks. The last line printed names the case.
"""

import shutil
import subprocess
import sys
from functools import cache

from gpu_support import build
from relax_cases import CASES, function
from support import EVERYTHING, parse, sample
from test_compiled_arithmetic import FLOATS, LIBRARY, cases_of

import xtir
from xtir.backends.cuda import ptx
from xtir.dialects.support import dtypes, gpus
from xtir.target import Target

USUAL = ["sm_50", "sm_61", "sm_70", "sm_75", "sm_89", "sm_120"]
LATER = [name for name, architecture in gpus.ARCHITECTURES.items() if architecture.capability >= 80]
SHUFFLES = [
    f"T.tvm_warp_shuffle{kind}(T.tvm_warp_activemask(), a, 1, 32, 32)"
    for kind in ("", "_up", "_down", "_xor")
]
PRODUCTS = [
    "tensor_matmul(32, 32, 96)",
    "tensor_matmul(32, 32, 96, dtype='bfloat16')",
    "tensor_matmul(32, 32, 192, b='j, r', dtype='int8', sums='int32')",
    "tensor_matmul(32, 32, 96, sums='float16')",
]


@cache
def ptxas_help():
    program = shutil.which("ptxas") or ptx.toolkit_file("bin/ptxas")
    return subprocess.run([program, "--help"], capture_output=True, text=True).stdout if program else ""


def check(text, arch):
    assert f".target {arch}\n" in text
    if EVERYTHING and f"'{arch}'" in ptxas_help():
        ptx.assemble(text, arch)


def elementwise(dtype, cases, lanes):
    results = "".join(f', R{n}: T.Buffer((256,), "{type}")' for n, (_, type) in enumerate(cases))
    return parse(
        f'@T.prim_func\ndef main(A: T.Buffer((256,), "{dtype}"), B: T.Buffer((256,), "{dtype}"){results}):\n'
        '    t = T.launch_thread("threadIdx.x", 32)\n'
        f"    for j in T.{'vectorized' if lanes > 1 else 'serial'}({lanes}):\n"
        f"        a: T.let = A[t * {lanes} + j]\n"
        f"        b: T.let = B[t * {lanes} + j]\n"
        + "".join(f"        R{n}[t * {lanes} + j] = {text}\n" for n, (text, _) in enumerate(cases))
    )


def generate(title, func, architectures, lowered_for="sm_50"):
    """Only the products are lowered differently for later GPUs."""
    kernels = xtir.compile(func, f"cuda -arch={lowered_for}", schedule="default", emulate=True).kernels
    for arch in architectures:
        print(title, arch, flush=True)
        check(ptx.generate([kernel.text for kernel in kernels], Target(f"cuda -arch={arch}")), arch)


def arithmetic():
    for name in dtypes.DTYPES if EVERYTHING else ["float16", "bfloat16"]:
        for lanes in (1, 2, 8) if EVERYTHING else (2,):
            func = elementwise(name, cases_of(dtypes.named(name)), lanes)
            generate(f"{lanes} lanes of {name}", func, USUAL)


def shuffles():
    for name in sample(["float16", "bfloat16", "float32", "float64", "int8", "int64"], 2):
        func = elementwise(name, [(text, name) for text in SHUFFLES], 1)
        generate(f"shuffles of {name}", func, gpus.ARCHITECTURES if name == "float16" else USUAL)


def functions():
    texts = [f"T.{name}(a)" for name in LIBRARY.split()] + ["T.pow(a, b)", "T.atan2(a, b)"]
    for name in FLOATS if EVERYTHING else ["float32"]:
        func = elementwise(name, [(text, name) for text in sample(texts, 7)], 1)
        generate(f"functions of {name}", func, USUAL)


def reductions():
    for text in sample(["softmax(8, 64)", "tensor_matmul(16, 16, 16)"], 1):
        generate(text, build(text), USUAL)


def products():
    for text in PRODUCTS if EVERYTHING else PRODUCTS[:1]:
        generate(text, build(text), ["sm_75"], "sm_75")
        generate(text, build(text), LATER if EVERYTHING else ["sm_89", "sm_120"], "sm_80")


def operators():
    for name in sample(CASES, 2):
        specs, body, _ = CASES[name]
        generate(name, function(body, specs), USUAL)


if __name__ == "__main__":
    for family in sys.argv[1:]:
        globals()[family]()
