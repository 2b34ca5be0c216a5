"""Wrote the artifacts beside it, with xtir 0.1.0. A later xtir would write its own format instead."""

from pathlib import Path

import numpy as np

import xtir
from xtir.script import from_source
from xtir.script import relax as R

KERNELS = """
@T.prim_func
def scale(A: T.Buffer(("n", 4)), k: T.int32, shift: T.float32, B: T.Buffer(("n * 4",))):
    for i, j in T.grid(n, 4):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi * 4 + vj] = A[vi, vj] * k + shift
"""
GRAPHS = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def put(cache: T.Buffer((8,)), at: T.int64):
        cache[at] = 1.0

    @R.function
    def main(ids: R.Tensor(("n",), "int64")):
        return R.take(table, ids) + 1, R.shape([n + 1])

    @R.function
    def mark(cache: R.Tensor((8,), "float32"), at: T.int64):
        return R.call_tir_inplace(Module.put, (cache, at), 0, R.Tensor((8,), "float32"))
"""
MESH = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((1,), I.Range(0, 1))]})

    @R.function
    def main(x: R.DTensor((4,), "float32", "mesh[0]", "S[0]")):
        return x + x
"""
BASELINE = "llvm -mcpu=x86-64"

graphs = from_source(GRAPHS, {"table": R.const(np.arange(30), "float32")})
for name, module, target in [
    ("kernels", from_source(KERNELS), BASELINE),
    ("graphs", graphs, BASELINE),
    ("mesh", from_source(MESH), BASELINE),
    ("neoverse", from_source(KERNELS), "llvm -mcpu=neoverse-n1"),
    ("cuda_kernels", from_source(KERNELS), "cuda"),
    ("cuda_graphs", graphs, "cuda"),
    ("opencl_kernels", from_source(KERNELS), "opencl"),
    ("opencl_graphs", graphs, "opencl"),
]:
    xtir.compile(module, target, schedule="default").export_library(Path(__file__).parent / f"{name}.xtir")
