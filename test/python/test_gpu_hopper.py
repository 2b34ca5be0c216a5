"""Products by warpgroups and bulk copies are right, and lack no wait. Only `sm_90a` takes them."""

import re
from dataclasses import replace

import numpy as np
import pytest
from gpu_support import assert_right, build, compile_gpu, needs_executor, require_on_hardware, tensor_matmul
from support import sample

import xtir
from xtir import s_tir
from xtir.backends.cuda import ptx
from xtir.dialects.executor.samples import sample_arguments
from xtir.s_tir.tensor_intrin import get_wgmma_intrin_group
from xtir.script import from_source

HOPPER = "cuda -arch=sm_90a"
PRODUCTS = [
    "tensor_matmul(72, 136, 328)",
    "tensor_matmul(72, 40, 264, 'r, i', 'j, r', 'bfloat16')",
    "tensor_matmul('m', 48, 64, b='j, r')",
    "tensor_matmul(40, 48, 656, b='j, r', dtype='int8', sums='int32')",
    "tensor_matmul(24, 40, 'k', 'r, i')",
]
WIDE = [
    f"tensor_matmul(904, 2056, 72, {a!r}, {b!r}, {dtype!r})"
    for a in ("i, r", "r, i")
    for b in ("r, j", "j, r")
    for dtype in ("float16", "bfloat16")
]
DENSE = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2, "n", 200), "float16"), w: R.Tensor((72, 200), "float16"), b: R.Tensor((72,), "float16")):
        return R.nn.relu(R.matmul(x, R.permute_dims(w)) + b)
"""


@pytest.fixture(autouse=True)
def hopper():
    require_on_hardware("sm_90a")


def assert_runs_in_background(executable):
    text = executable.inspect_source()
    assert "wgmma.mma_async" in text and "cp.async.bulk.tensor" in text
    if ptx.toolkit_file("bin/ptxas") is not None:
        (usage,) = ptx.assemble(text, "sm_90a").values()
        assert not (usage.spilled_bytes or usage.stack_bytes or usage.is_serialized)


@pytest.mark.parametrize("text", PRODUCTS + sample(WIDE, 1))
def test_products(text):
    sizes = [dict.fromkeys("mk", size) for size in (1, 70, 450)] if re.search("'[mk]'", text) else [{}]
    assert_runs_in_background(assert_right(build(text), target=HOPPER, schedule="default", sizes=sizes))


def test_a_layer_with_an_epilogue_and_a_symbolic_length():
    executable = compile_gpu(module := from_source(DENSE), HOPPER)
    assert_runs_in_background(executable)
    random = np.random.default_rng(0)
    for length in (0, 1, 100):
        arrays = [
            random.integers(-2, 3, shape).astype("float16") for shape in [(2, length, 200), (72, 200), 72]
        ]
        np.testing.assert_array_equal(executable["main"](*arrays), xtir.execute(module, *arrays))


@pytest.mark.parametrize("size", [4096, 4000])
def test_a_large_product_keeps_a_step_in_flight(size):
    executable = compile_gpu(tensor_matmul(size, size, size), HOPPER, schedule="default")
    assert_runs_in_background(executable)
    assert "m64n256k16" in executable.inspect_source()
    assert "wgmma.wait_group.sync.aligned 1" in executable.inspect_source()


@pytest.mark.parametrize("target", ["cuda -arch=sm_90", "nvidia/nvidia-h100", "cuda -arch=sm_100a"])
def test_only_the_explicit_architecture_takes_them(target):
    text = xtir.compile(tensor_matmul(64, 64, 64), target, schedule="default", emulate=True).inspect_source()
    assert "mma.sync" in text and "wgmma" not in text


@pytest.mark.parametrize(
    "text",
    [
        "tensor_matmul(33, 70, 35)",
        "half_dense(2, 20, 40, 104)",
        "tensor_matmul(48, 48, 64, dtype='int8', sums='int32')",
    ],
)
def test_what_no_bulk_copy_can_fetch_takes_the_older_instructions(text):
    executable = assert_right(build(text), target=HOPPER, schedule="default")
    assert "mma.sync" in executable.inspect_source()


def by_hand(func, columns, depth, a_k_last, b_k_last, in_bulk, warps=4):
    """Blocks of 64 rows, whose tiles have `depth` steps."""
    sch = s_tir.Schedule(func)
    names = get_wgmma_intrin_group(columns, "float16", "float32", b_k_last, not a_k_last)
    block = sch.get_sblock("C")
    i, j, k = sch.get_loops(block)
    down, warp, row = sch.split(i, [None, warps, 16])
    across, column = sch.split(j, [None, columns])
    steps, step, inner = sch.split(k, [None, depth // 16, 16])
    sch.reorder(down, across, warp, steps, step, row, column, inner)
    for loop, axis in ((down, "blockIdx.y"), (across, "blockIdx.x"), (warp, "threadIdx.y")):
        sch.bind(loop, axis)
    result = sch.cache_write(block, 0, "wmma.accumulator")
    sch.reverse_compute_at(result, warp)
    for number in (0, 1):
        fetch = sch.cache_read(block, number, "shared.dyn")
        sch.compute_at(fetch, steps)
        *_, rows, each = sch.get_loops(fetch)
        if in_bulk:
            sch.annotate(rows, "bulk_copy", 1)
        else:
            _, y, x, lanes = sch.split(sch.fuse(rows, each), [None, warps, 32, 2])
            sch.bind(y, "threadIdx.y")
            sch.bind(x, "threadIdx.x")
            sch.vectorize(lanes)
    seed = sch.decompose_reduction(block, steps)
    for tiled, name in ((seed, "init"), (result, "store")):
        *_, rows, each = sch.get_loops(tiled)
        tiles, _ = sch.split(each, [None, 16])
        sch.reorder(tiles, rows)
        sch.unroll(tiles)
        sch.tensorize(rows, names[name])
    sch.tensorize(row, names["compute"])
    return sch.mod["main"]


@pytest.mark.parametrize("in_bulk", [False, True])
@pytest.mark.parametrize(
    ("columns", "depth", "a", "b"),
    sample(
        [
            (n, k, a, b)
            for n, k in ((16, 16), (32, 32), (128, 128))
            for a in ("i, r", "r, i")
            for b in ("j, r", "r, j")
        ],
        4,
    ),
)
def test_every_swizzle_and_layout_by_hand(columns, depth, a, b, in_bulk):
    func = tensor_matmul(128, 128, 256, a, b)
    scheduled = by_hand(func, columns, depth, a == "i, r", b == "j, r", in_bulk)
    assert "wgmma" in assert_right(func, scheduled, target=HOPPER).inspect_source()


@pytest.mark.parametrize(
    ("target", "warps", "message"),
    [(HOPPER, 2, "a multiple of 4 warps on threadIdx.y"), ("cuda -arch=sm_90", 4, "bulk copies need sm_90a")],
)
def test_refusals(target, warps, message):
    with pytest.raises(xtir.XtirError, match=message):
        compile_gpu(by_hand(tensor_matmul(64, 64, 64), 64, 64, True, False, True, warps), target)


@needs_executor
@pytest.mark.parametrize(
    ("in_bulk", "deleted", "message"),
    [
        (True, r"wgmma\.fence", "a wgmma.fence is missing"),
        (True, r"wgmma\.wait_group\.sync\.aligned 0", "a wgmma.wait_group is missing"),
        (True, r"wgmma\.wait_group\.sync\.aligned 1", "is written while wgmma reads it"),
        (True, r"mbarrier\.try_wait[^;]*;\s*@!ended bra", "race|no more arrivals"),
        (True, r"mbarrier\.arrive", "deadlock: .* lacks 1 arrivals"),
        (True, r"mbarrier\.init", "not initialised"),
        (False, r"fence\.proxy\.async", "no fence.proxy.async follows"),
    ],
)
def test_a_missing_wait_fence_or_arrival_is_reported(in_bulk, deleted, message):
    func = tensor_matmul(64, 64, 512)
    if in_bulk:
        executable = compile_gpu(func, HOPPER, schedule="default")
    else:
        executable = compile_gpu(by_hand(func, 64, 64, True, False, in_bulk), HOPPER)
    (kernel,) = executable.kernels
    text, count = re.subn(rf"{deleted}[^;]*;", "", kernel.ptx)
    assert count
    kernel.stand_in = replace(kernel, ptx=text)
    with pytest.raises(xtir.ExecutionError, match=message):
        executable(*sample_arguments(func.op))
