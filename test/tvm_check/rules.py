"""What TVM's GPU rules make of kernels, and schedules with its `mma` intrinsics, which no rule uses."""

from functools import partial

import tvm
from cases import GPU, Case, as_main, legalized, random_arguments, run_in_tvm
from tvm import te
from tvm.relax import op
from tvm.s_tir import dlight
from tvm.s_tir.tensor_intrin import cuda

nn = op.nn
ROWS = tvm.tirx.Var("rows", "int64")
SIZES = {"rows": 3}


def _half(*shape):
    return shape, "float16"


def _product(m, n, k, dtype, sums, transposed=True):
    """`A @ B.T`, or else `A @ B`, in one block."""
    n, k = (tvm.tirx.IntImm("int64", extent) for extent in (n, k))
    m = m if m is ROWS else tvm.tirx.IntImm("int64", m)
    a = te.placeholder((m, k), dtype, "A")
    b = te.placeholder((n, k) if transposed else (k, n), dtype, "B")
    step = te.reduce_axis((0, k), "k")

    def element(i, j):
        factor = b[j, step] if transposed else b[step, j]
        return te.sum(a[i, step].astype(sums) * factor.astype(sums), step)

    c = te.compute((m, n), element, "C")
    return te.create_prim_func([a, b, c])


def _quantized(m):
    """A product with weights of four bits, eight in a word, and a scale for each 32."""
    x = te.placeholder((1, m, 256), "float16", "x")
    words = te.placeholder((128, 32), "uint32", "words")
    scales = te.placeholder((128, 8), "float16", "scales")

    def weight(j, k):
        digit = words[j, k // 8] >> (k % 8 * 4).astype("uint32") & tvm.tirx.const(15, "uint32")
        return (digit.astype("float16") - tvm.tirx.const(1, "float16")) * scales[j, k // 32]

    w = te.compute((128, 256), weight, "w")
    step = te.reduce_axis((0, 256), "k")
    y = te.compute((1, m, 128), lambda b, i, j: te.sum(x[b, i, step] * w[j, step], step), "y")
    return te.create_prim_func([x, words, scales, y], index_dtype_override="int64")


def _rms_norm():
    """With the casts that the rule looks for."""
    return legalized(nn.rms_norm, _half(1, 3, 256), _half(256))


_fused = partial(legalized, fused=True)
KERNELS = {
    "Matmul": {
        "square": lambda: legalized(op.matmul, (64, 32), (32, 64)),
        "ragged": lambda: legalized(op.matmul, (2, 21, 19), (19, 35)),
        "epilogue": lambda: _fused(lambda x, w, b: nn.relu(op.matmul(x, w) + b), (32, 32), (32, 64), (64,)),
        "symbolic": lambda: legalized(op.matmul, (1, ROWS, 32), (32, 64)),
        "tensor_cores_f16": lambda: _product(128, 128, 128, "float16", "float16"),
        "tensor_cores_f32": lambda: _product(128, 128, 128, "float16", "float32"),
        "tensor_cores_int8": lambda: _product(128, 128, 128, "int8", "int32"),
        "tensor_cores_blocks": lambda: _product(200, 256, 192, "float16", "float32", transposed=False),
        "tensor_cores_quantized": lambda: _quantized(ROWS),
        "tensor_cores_symbolic": lambda: _product(ROWS, 128, 128, "float16", "float32"),
    },
    "GEMV": {
        "inner": lambda: _product(1, 64, 256, "float16", "float16"),
        "quantized": lambda: _quantized(1),
        "inner_f32": lambda: _product(1, 48, 128, "float32", "float32"),
    },
    "LowBatchGEMV": {
        "symbolic": lambda: _product(ROWS, 64, 256, "float16", "float16"),
    },
    "Reduction": {
        "inner": lambda: legalized(partial(op.sum, axis=1), (6, 200)),
        "outer": lambda: legalized(op.matmul, (1, 64), (64, 48)),
        "epilogue": lambda: legalized(partial(op.mean, axis=1), (4, 512)),
    },
    "GeneralReduction": {
        "softmax": lambda: legalized(nn.softmax, (3, 300)),
        "layer_norm": lambda: legalized(partial(nn.layer_norm, axes=-1), (3, 96), (96,), (96,)),
        "symbolic": lambda: legalized(nn.log_softmax, (2, ROWS, 70)),
        "argmax": lambda: legalized(partial(op.argmax, axis=1), (3, 300)),
    },
    "RMSNorm": {"half": _rms_norm},
    "Transpose": {"matrix": lambda: legalized(op.permute_dims, (40, 72))},
    "Fallback": {
        "add": lambda: legalized(op.add, (9, 150), (150,)),
        "symbolic": lambda: legalized(nn.gelu, (ROWS, 40)),
        "pool": lambda: legalized(partial(nn.max_pool2d, pool_size=3, padding=1), (1, 3, 8, 8)),
        "convolution": lambda: legalized(partial(nn.conv2d, padding=1), (1, 4, 7, 6), (6, 4, 3, 3)),
        "take": lambda: legalized(partial(op.take, axis=0), (5, 40), ((7,), "int32")),
    },
}


def _case(func, scheduled, config=None):
    arguments = random_arguments(func, SIZES)
    return Case(scheduled, GPU, arguments, run_in_tvm(func, arguments), config)


def _ruled(rule, kernel):
    func = as_main(kernel())
    with GPU:
        scheduled = dlight.ApplyDefaultSchedule(getattr(dlight.gpu, rule)())(tvm.IRModule({"main": func}))
    assert "tirx.is_scheduled" in scheduled["main"].attrs, f"{rule} does not take this kernel"
    return _case(func, scheduled["main"])


def _fetch(sch, block, number, loop, scope, permuted):
    """A cooperative copy to shared memory, by two warps."""
    copy = sch.cache_read(block, number, scope)
    sch.compute_at(copy, loop)
    _, warp, lane, vector = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, 2, 32, 8])
    sch.bind(warp, "threadIdx.y")
    sch.bind(lane, "threadIdx.x")
    sch.vectorize(vector)
    if permuted:
        sch.annotate(copy, "permuted_layout", 1)


def _with_mma(dtype, sums, transposed=True, scope="shared", pipelined=False, permuted=False):
    depth = 32 if dtype == "int8" else 16
    func = as_main(_product(64, 32, 8 * depth, dtype, sums, transposed))
    sch = tvm.s_tir.Schedule(func)
    block = sch.get_sblock("C")
    i, j, k = sch.get_loops(block)
    i0, i1, i2 = sch.split(i, [None, 2, 16])
    j0, j1 = sch.split(j, [None, 16])
    k0, k1, k2 = sch.split(k, [None, 2, depth])
    sch.reorder(i0, i1, k0, k1, j0, i2, j1, k2)
    sch.bind(i0, "blockIdx.x")
    sch.bind(i1, "threadIdx.y")
    loads = []
    for number in (0, 1):
        _fetch(sch, block, number, k0, scope, permuted)
        loads.append(sch.cache_read(block, number, "warp"))
        sch.compute_at(loads[-1], k1)
    store = sch.cache_write(block, 0, "warp")
    sch.reverse_compute_at(store, i1)
    init = sch.decompose_reduction(block, k0)

    sides = [(16, depth), (16, depth) if transposed else (depth, 16), (16, 16)]
    tiles = []
    for copy, side, (height, width) in zip((*loads, store), ("write", "write", "read"), sides):
        layout = getattr(cuda, f"shared_{height}x{width}_to_ldmatrix_32x{height * width // 32}_layout")
        rows, columns = (
            sch.split(loop, [None, n]) for loop, n in zip(sch.get_loops(copy)[-2:], (height, width))
        )
        sch.reorder(rows[0], columns[0], rows[1], columns[1])
        sch.transform_layout(
            copy, (side, 0), lambda i, j: (i // height, j // width, *layout(i % height, j % width))
        )
        tiles.append(rows[1])
    names = cuda.get_mma_intrin_group(
        scope, "global", dtype, sums, False, transposed, not_use_mma_store_intrinic=False
    )
    tiles += [sch.get_loops(init)[-2], i2]
    for loop, role in zip(tiles, ("load_a", "load_b", "store", "init", "compute")):
        if permuted and role.startswith("load"):
            loop = sch.blockize(loop)
            sch.annotate(loop, "permuted_layout", 1)
        sch.tensorize(loop, names[role])
    if pipelined:
        sch.annotate(k0, "software_pipeline_stage", [0, 0, 2])
        sch.annotate(k0, "software_pipeline_order", [0, 1, 2])
        sch.annotate(k0, "software_pipeline_async_stages", [0])
    return _case(func, sch.mod["main"], {"tirx.use_async_copy": pipelined})


CASES = {
    **{
        f"{rule}_{name}": partial(_ruled, rule, kernel)
        for rule, kernels in KERNELS.items()
        for name, kernel in kernels.items()
    },
    "mma_f32": partial(_with_mma, "float16", "float32", transposed=False),
    "mma_int8": partial(_with_mma, "int8", "int32", transposed=False),
    "mma_f16_permuted": partial(_with_mma, "float16", "float16", permuted=True),
    "mma_async": partial(_with_mma, "float16", "float32", pipelined=True),
    "mma_async_merged": partial(_with_mma, "float16", "float32", scope="shared.dyn", pipelined=True),
}
