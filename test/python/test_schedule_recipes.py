"""The steps that TVM's users know from its manual give the text that they expect, and keep results."""

import pytest
from support import assert_compiles_right, parse

from xtir import s_tir


def program(*stages, size=128, axes="SS", temporaries=""):
    """One nest for each statement, whose block has the name of the buffer that it writes."""
    names, shape = "ijk"[: len(axes)], f"({size}, {size})"
    used = sorted({letter for stage in stages for letter in stage if letter in "ABCD"} - set(temporaries))
    lines = ["@T.prim_func(s_tir=True)", f"def main({', '.join(f'{b}: T.Buffer({shape})' for b in used)}):"]
    lines += [f"  {buffer} = T.sblock_alloc_buffer({shape})" for buffer in temporaries]
    for stage in stages:
        lines += [
            f"  for {', '.join(names)} in T.grid({', '.join([str(size)] * len(axes))}):",
            f'    with T.sblock("{stage[0]}"):',
        ]
        lines += [f'      v{", v".join(names)} = T.axis.remap("{axes}", [{", ".join(names)}])']
        lines += [f"      with T.init(): {stage[0]}[vi, vj] = 0.0"] * ("R" in axes) + [f"      {stage}"]
    return "\n".join(lines)


DOUBLE = program("B[vi, vj] = A[vi, vj] * 2.0")
CHAIN = program("B[vi, vj] = A[vi, vj] * 2.0", "C[vi, vj] = B[vi, vj] + 1.0", temporaries="B")
PRODUCT = "C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]"
SMALL, ODD = (program(PRODUCT, size=size, axes="SSR") for size in (16, 127))
BORDER = """
@T.prim_func
def main(x: T.Buffer((128,), "int32"), y: T.Buffer((140,), "int32")):
    for i in range(140):
        with T.sblock("B"):
            vi = T.axis.remap("S", [i])
            y[vi] = T.if_then_else(vi >= 6 and vi < 134, x[vi - 6], 0, dtype="int32")
"""
UPSAMPLE = program("B[vi, vj] = A[vi // 4 + vj // 4, vj // 2]")


@pytest.mark.parametrize(
    ("text", "steps", "expected"),
    [
        (DOUBLE, "sch.fuse(i, j)", "for i_j_fused in range(16384)"),
        (DOUBLE, "sch.split(i, factors=[2, 64])", "T.axis.spatial(128, i_0 * 64 + i_1)"),
        (DOUBLE, "sch.reorder(j, i)", "for j, i in"),
        (DOUBLE, "sch.loop_partition(i, factors=[2, 64])", "range(2, 66)"),
        (DOUBLE, "sch.add_unit_loop(block)", "T.grid(128, 128, 1)"),
        (DOUBLE, "sch.bind(i, 'blockIdx.x'); sch.bind(j, 'threadIdx.x')", 'thread="threadIdx.x"'),
        (DOUBLE, "sch.parallel(i); sch.vectorize(j)", "T.vectorized(128)"),
        (DOUBLE, "sch.cache_read(block, 0, 'local')", "B[vi, vj] = A_local[vi, vj] *"),
        (DOUBLE, "sch.cache_write(block, 'B', 'local')", "B_local[vi, vj] = A[vi, vj] *"),
        (DOUBLE, "sch.reindex_cache_read(block, 0, 'local', lambda vi, vj: (vj, vi))", "A_local[vj, vi]"),
        (
            DOUBLE,
            "sch.reindex_cache_write(block, 0, 'local', lambda vi, vj: (vi // 2, vi % 2, vj))",
            "(64, 2, 128)",
        ),
        (DOUBLE, "sch.blockize(sch.split(j, [None, 16])[1])", 'T.sblock("B_o")'),
        (DOUBLE, "sch.annotate(block, 'key', [1, 'two'])", 'T.sblock_attr({"key": [1, "two"]})'),
        (UPSAMPLE, "sch.cache_index(block, 'global', 1)", "index_0"),
        (
            CHAIN,
            "sch.compute_at(block, sch.get_loops('C')[0], preserve_unit_loops=False)",
            "for ax0 in range(128)",
        ),
        (CHAIN, "sch.reverse_compute_at('C', i)", "for ax0 in range(128)"),
        (CHAIN, "sch.compute_inline(block)", "C[vi, vj] = A[vi, vj] * T.float32(2.0) + T.float32(1.0)"),
        (CHAIN, "sch.reverse_compute_inline('C')", "C[vi, vj] = A[vi, vj] * T.float32(2.0) + T.float32(1.0)"),
        (CHAIN, "sch.storage_align(block, 0, axis=0, factor=128, offset=1)", "[[0, 0, 128, 1]]"),
        (CHAIN, "sch.set_scope(block, 0, 'shared')", 'scope="shared"'),
        (CHAIN, "sch.unsafe_set_dtype(block, 0, 'float16')", 'T.Cast("float16"'),
        (
            CHAIN,
            "sch.transform_layout(block, buffer=('write', 0), index_map=lambda m, n: (m // 16, n // 16, m % 16, n % 16))",
            "(8, 8, 16, 16)",
        ),
        (
            program("B[vi, vj] = A[vi, vj] * 2.0", size=16),
            "sch.transform_block_layout(block, lambda i, j: (i * 16 + j,))",
            "range(256)",
        ),
        (SMALL, "sch.reorder_block_iter_var('C', [2, 1, 0])", 'vk, vj, vi = T.axis.remap("RSS", [k, j, i])'),
        (SMALL, "sch.decompose_reduction(block, i)", 'T.sblock("C_init")'),
        (SMALL, "sch.rfactor(k, 0)", "C_rf = T.sblock_alloc_buffer((16, 16, 16)"),
        (ODD, "sch.pad_einsum(block, [32, 32, 32])", "C_pad = T.sblock_alloc_buffer((128, 128)"),
        (BORDER, "sch.decompose_padding(block, i)", "y[vi + 6] = x[vi]"),
    ],
    ids=lambda value: value[4:30] if value.startswith("sch.") else "",
)
def test_recipe(text, steps, expected):
    sch = s_tir.Schedule(func := parse(text), seed=None, debug_mask="all", error_render_level="detail")
    block = sch.get_sblock("C" if PRODUCT in text else "B")
    exec(steps, {"sch": sch, "block": block, **dict(zip("ijk", sch.get_loops(block)))})
    assert expected in sch.mod.script()
    assert_compiles_right(func, sch.mod)
