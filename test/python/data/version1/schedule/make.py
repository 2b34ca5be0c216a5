"""How these files were made, by xtir at commit 6c0ab96. No later xtir may write them anew."""

import json
from pathlib import Path

from xtir import s_tir
from xtir.s_tir import meta_schedule as ms
from xtir.script import from_source

HERE = Path(__file__).parent

func = from_source("""
@T.prim_func
def main(a: T.handle, W: T.Buffer((6, 10), "float32"), c: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, 6), "float32")
    C = T.match_buffer(c, (n, 10), "float32")
    P = T.alloc_buffer((n, 6), "float32")
    S = T.alloc_buffer((n, 10), "float32")
    for i, k in T.grid(n, 6):
        with T.sblock("scale"):
            vi, vk = T.axis.remap("SS", [i, k])
            P[vi, vk] = A[vi, vk] * T.float32(2)
    for i, j, k in T.grid(n, 10, 6):
        with T.sblock("sum"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                S[vi, vj] = T.float32(0)
            S[vi, vj] = S[vi, vj] + P[vi, vk] * W[vk, vj]
    for i, j in T.grid(n, 10):
        with T.sblock("relu"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.max(S[vi, vj], T.float32(0))
""")
sch = s_tir.Schedule(func, seed=3)
(HERE / "kernel.mlir").write_text(f"{sch.mod.op!s}\n")

s = sch.get_sblock("sum", "main")
sch.compute_inline(sch.get_producers(s)[0])
w = sch.cache_read(s, 1, "local", [s])
sch.transform_layout(w, ("write", 0), lambda k, j: (j // 4, k, j % 4), pad_value=0.0)
i, j, k = sch.get_loops(s)
rows = sch.sample_categorical([2, 4], [0.25, 0.75])
i0, i1 = sch.split(i, [None, rows * 2])
j0, j1 = sch.split(j, sch.sample_perfect_tile(j, 2, 5, [2, 5]), preserve_unit_iters=False)
sch.reorder(i0, j0, k, i1, j1)
sch.reverse_compute_at(sch.get_sblock("relu"), j0, preserve_unit_loops=True)
sch.decompose_reduction(s, k)
sch.enter_postproc()
sch.parallel(sch.fuse(i0, j0))
sch.vectorize(j1)
sch.unroll(i1)
sch.annotate(k, "notes", {"limit": float("inf"), "names": ["a", 1]})

(HERE / "trace.mlir").write_text(sch.trace.as_script())
(HERE / "trace.json").write_text(json.dumps(sch.trace.as_json()) + "\n")
(HERE / "trace.txt").write_text(f"{sch.trace}\n")
(HERE / "scheduled.mlir").write_text(f"{sch.mod.op!s}\n")
target = "llvm -mcpu=x86-64 -num-cores=2"
ms.tune_tir(func, target, max_trials_global=2, database=HERE / "kernel.db", sizes={"n": 64}, seed=1)
