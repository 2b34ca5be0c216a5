"""The forms that TVM prints for GPUs, on the reference executor and on the GPU."""

import numpy as np
import pytest
from gpu_support import compile_gpu
from script_support import function_text, parse_one

import xtir
from xtir import s_tir
from xtir.script import from_source

pytestmark = pytest.mark.filterwarnings("error::xtir.XtirWarning")


def small_numbers(shape, dtype):
    return np.random.default_rng(len(shape) + shape[0]).integers(-3, 4, shape).astype(dtype)


def check(function, inputs, *expected):
    """The results are the last arguments. Returns the PTX."""
    executable = compile_gpu(function)
    for call in (executable["main"], lambda *arguments: xtir.execute(function, *arguments)):
        found = [np.zeros_like(array) for array in expected]
        call(*inputs, *found)
        for result, right in zip(found, expected):
            np.testing.assert_array_equal(result, right)
    return executable.inspect_source()


def kernel(body, **arrays):
    """As it reads again from its own text."""
    parameters = (f'{name}: T.Buffer({array.shape}, "{array.dtype}")' for name, array in arrays.items())
    return parse_one(from_source(function_text(", ".join(parameters), body)).script())


@pytest.mark.parametrize(("threads", "groups"), [(32, 1), (48, 2)])
def test_an_allreduce_under_a_condition(threads, groups):
    body = f"""
        for i in range(2):
            ty = T.launch_thread("threadIdx.y", {groups})
            total = T.alloc_local((1,), "int32")
            tx = T.launch_thread("threadIdx.x", {threads})
            with T.attr(T.comm_reducer(lambda x, y: T.min(y, x), [T.max_value("int32")]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), A[i, ty, tx] + tx, tx > 20, total[0], tx, 0)
            if tx == 0:
                B[i, ty] = total[0]
    """
    a = small_numbers((2, groups, threads), "int32")
    b = (a + np.arange(threads, dtype="int32"))[..., 21:].min(-1)
    lowered = s_tir.transform.LowerThreadAllreduce()(xtir.IRModule({"main": kernel(body, A=a, B=b)}))
    assert "allreduce" not in lowered.script()
    assert "shfl" in check(lowered, [a], b)


def test_a_reducer_of_two_values():
    body = """
        for ty in T.thread_binding(2, thread="threadIdx.y"):
            for tx in T.thread_binding(13, thread="threadIdx.x"):
                place, best = T.alloc_local((1,), "int32"), T.alloc_local((1,))
                T.attr(
                    T.comm_reducer(
                        lambda i, x, j, y: (T.Select(x > y or x == y and i < j, i, j), T.max(x, y)), [-1, -9.0]
                    ),
                    "reduce_scope",
                    T.reinterpret("handle", T.uint64(0)),
                )
                T.tvm_thread_allreduce(T.uint32(2), tx, A[ty, tx], True, place[0], best[0], tx)
                B[ty, tx] = place[0]
    """
    a = small_numbers((2, 13), "float32")
    b = np.repeat(a.argmax(1)[:, None], 13, 1).astype("int32")
    check(kernel(body, A=a, B=b), [a], b)


def test_partial_results_in_a_block_with_a_reduction_axis():
    body = """
        own = T.sblock_alloc_buffer((1,), scope="local")
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            own[0] = 0.0
            for k in range(2):
                with T.sblock("partial"):
                    vk = T.axis.reduce(64, k * 32 + tx)
                    own[0] = own[0] + A[vk]
            T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0)]), "reduce_scope", 0)
            T.tvm_thread_allreduce(T.uint32(1), own[0], True, B[tx], tx)
    """
    a = small_numbers((64,), "float32")
    check(kernel(body, A=a, B=a[:32]), [a], np.full(32, a.sum()))


def test_threads_that_all_replace_one_element_do_so_once():
    body = """
        for tx in T.thread_binding(8, thread="threadIdx.x"):
            old = B[8]
            B[tx] = old + A[tx]
            B[8] = old * 2 + 1
    """
    a = small_numbers((8,), "int32")
    b = np.append(a, np.int32(1))
    check(kernel(body, A=a, B=b), [a], b)


def test_launched_threads_share_a_compact_buffer():
    body = """
        bx = T.launch_thread("blockIdx.x", 2)
        tx = T.launch_thread("threadIdx.x", 32)
        for k in range(2):
            S = T.alloc_shared((1 << 20,), "int32")
            S[bx * 64 + k * 32 + tx] = A[bx * 64 + k * 32 + tx]
            T.tvm_storage_sync("shared", T.bool(False), -1)
            B[bx * 64 + k * 32 + tx] = S[bx * 64 + k * 32 + 31 - tx]
    """
    a = np.arange(128, dtype="int32")
    assert compile_gpu(kernel(body, A=a, B=a))(a, b := np.zeros_like(a)) is None
    assert b.tolist() == a.reshape(4, 32)[:, ::-1].ravel().tolist()


def test_a_kernel_that_is_split_off_joins_its_host():
    module = from_source("""
        @I.ir_module
        class Module:
            @T.prim_func
            def scale(b: T.handle("float32"), a: T.handle("float32"), count: T.int64, start: T.int32):
                T.func_attr({"tirx.is_global_func": True})
                A, B = T.decl_buffer((count,), data=a), T.decl_buffer((count,), data=b)
                blockIdx_x = T.int64()
                T.launch_thread(blockIdx_x, (count + 7) // 8)
                tx = T.launch_thread("threadIdx.x", 8)
                if blockIdx_x * 8 + tx < count:
                    B[blockIdx_x * 8 + tx] = A[blockIdx_x * 8 + tx + start] * 2.0

            @T.prim_func
            def main(A: T.Buffer(("n", 3), offset_factor=1), B: T.Buffer(("n", 3))):
                n = T.int64()
                axes = ["blockIdx.x", "threadIdx.x"]
                T.call_ffi_kernel("scale", B.data, A.data, n * 3, A.elem_offset, 9, 8, launch_params=axes)
    """)
    assert list(module) == ["main"]
    a = small_numbers((5, 3), "float32")
    check(module, [a], a * 2)


@pytest.mark.parametrize(
    ("dtype", "sums", "layout"), [("float16", "float32", "col_major"), ("int8", "int32", "row_major")]
)
def test_wmma_calls_on_flat_fragments(dtype, sums, layout):
    """The factors lie in one array of bytes, and the sums go out transposed."""
    size = np.dtype(dtype).itemsize
    body = f"""
        tx = T.launch_thread("threadIdx.x", 32)
        memory = T.alloc_shared(({768 * size},), "uint8")
        S = T.decl_buffer((768,), "{dtype}", data=memory.data, scope="shared")
        X = T.alloc_buffer((512,), "{dtype}", scope="wmma.matrix_a")
        Y = T.alloc_buffer((256,), "{dtype}", scope="wmma.matrix_b")
        Z = T.alloc_buffer((512,), "{sums}", scope="wmma.accumulator")
        for k in range(16):
            S[tx * 16 + k] = A[tx, k]
            if tx < 16:
                S[512 + tx * 16 + k] = B[tx, k]
        T.tvm_fill_fragment(Z.data, 16, 16, 16, 0, T.float32(2))
        T.tvm_load_matrix_sync(Y.data, 16, 16, 16, 0, S.access_ptr("r", offset=512), 16, "{layout}")
        for i in range(2):
            rows = T.tvm_access_ptr(T.type_annotation("{dtype}"), S.data, i * 256, 256, 1)
            T.tvm_load_matrix_sync(X.data, 16, 16, 16, i, rows, 16, "row_major")
            T.tvm_mma_sync(Z.data, 1, X.data, i, Y.data, 0, Z.data, 0)
            T.tvm_store_matrix_sync(Z.data, 16, 16, 16, 1, T.address_of(C[0, i * 16]), 32, "col_major")
    """
    a, b = small_numbers((32, 16), dtype), small_numbers((16, 16), dtype)
    c = (a.astype(sums) @ (b.T if layout == "col_major" else b) + 2).T.copy()
    assert "mma.sync" in check(kernel(body, A=a, B=b, C=c), [a, b], c)


def test_wmma_calls_on_views():
    def tile(name):
        width = f"{name}.strides[0]"
        return f"{name}.elem_offset // {width} // 16 * ({width} // 16) + {name}.elem_offset % {width} // 16"

    body = f"""
        S = T.sblock_alloc_buffer((32, 32), "float16", strides=(40, 1), scope="shared")
        X = T.sblock_alloc_buffer((32, 32), "float16", scope="wmma.matrix_a")
        Y = T.sblock_alloc_buffer((16, 32), "float16", scope="wmma.matrix_b")
        Z = T.sblock_alloc_buffer((32, 16), scope="wmma.accumulator")
        for block in T.thread_binding(1, thread="blockIdx.x"):
            for i in range(32):
                for j in T.thread_binding(32, thread="threadIdx.x"):
                    S[i, j] = A[i, j]
            for i in T.thread_binding(2, thread="threadIdx.y"):
                z = T.match_buffer(Z[i * 16 : i * 16 + 16, 0:16])
                T.tvm_fill_fragment(z.data, 16, 16, 16, {tile("z")}, 0.0)
                for k in range(2):
                    s = T.match_buffer(S[i * 16 : i * 16 + 16, k * 16 : k * 16 + 16])
                    x = T.match_buffer(X[i * 16 : i * 16 + 16, k * 16 : k * 16 + 16])
                    T.tvm_load_matrix_sync(x.data, 16, 16, 16, {tile("x")}, s.access_ptr("r"), s.strides[0], "row_major")
                    T.tvm_load_matrix_sync(Y.data, 16, 16, 16, k, S.access_ptr("r", offset=k * 16), 40, "col_major")
                    T.tvm_mma_sync(z.data, {tile("z")}, x.data, {tile("x")}, Y.data, k, z.data, {tile("z")})
                T.tvm_store_matrix_sync(z.data, 16, 16, 16, {tile("z")}, T.address_of(C[i * 16, 0]), 16, "row_major")
    """
    a = small_numbers((32, 32), "float16")
    c = a.astype("float32") @ a[:16].T
    assert "ldmatrix" in check(kernel(body, A=a, C=c), [a], c)


def test_mma_on_the_registers_of_a_warp_with_a_permuted_tile():
    body = """
        S = T.sblock_alloc_buffer((16, 64), "float16", scope="shared.dyn")
        X, Y = (T.sblock_alloc_buffer((32, 8), "float16", scope="warp"), T.sblock_alloc_buffer((256,), "float16", scope="warp"))
        Z = T.sblock_alloc_buffer((32, 8), scope="warp")
        for ty in T.thread_binding(2, thread="threadIdx.y"):
            for tx in T.thread_binding(32, thread="threadIdx.x"):
                for i in range(16):
                    S[i, ty * 32 + tx] = A[i, ty * 32 + tx]
                T.cuda.mma_fill_legacy(8, Z.data, 0)
                with T.sblock("load"):
                    T.sblock_attr({"permuted_layout": "s2l_A"})
                    row = tx % 16 * 64 + tx // 16 * 8
                    T.ptx_legacy.ldmatrix(False, 4, ".b16", X.data, tx * 8, S.access_ptr("r", offset=ty * 16), row)
                    T.ptx_legacy.ldmatrix(True, 4, ".b16", Y.data, tx * 8, S.access_ptr("r", offset=48), row)
                for half in range(2):
                    part = tx * 8 + half * 4
                    T.ptx_legacy.mma("m16n8k16", "row", "col", "fp16", "fp16", "fp32", X.data, tx * 8, Y.data, part, Z.data, part, False)
                T.cuda.mma_store_legacy(16, 16, T.address_of(C[ty, 0, 0]), Z.data, 0, 16)
    """
    a = small_numbers((16, 64), "float16")
    c = np.stack([a[:, start : start + 16].astype("float32") @ a[:, 48:] for start in (0, 16)])
    function = kernel(body, A=a, C=c)
    check(function, [a], c)
    permuted = s_tir.transform.InjectPermutedLayout()(xtir.IRModule({"main": function}))
    assert "S[i, ty * 32 + tx]" not in permuted.script()
    check(permuted, [a], c)


def test_fewer_matrices_and_half_the_depth():
    body = """
        S = T.alloc_shared((24, 8), "float16")
        X, Y, Z = T.alloc_local((2, 2), "float16"), T.alloc_local((2,), "float16"), T.alloc_local((4,))
        tx = T.launch_thread("threadIdx.x", 32)
        if tx < 24:
            S[tx, 0:8] = A[tx, 0:8]
        T.cuda.mma_fill_legacy(4, Z.data, 0)
        T.ptx_legacy.ldmatrix("float16", False, 2, ".b16", X.data, 0, S.data, tx * 8)
        T.ptx_legacy.ldmatrix("float16", False, 1, ".b16", Y.data, 0, S.data, 128 + tx * 8)
        T.ptx_legacy.mma("float32", "m16n8k8", "row", "col", "fp16", "fp16", "fp32", X.data, 0, Y.data, 0, Z.data, 0, False)
        for i in range(4):
            C[tx // 4 + i // 2 * 8, tx % 4 * 2 + i % 2] = Z[i]
    """
    a = small_numbers((24, 8), "float16")
    c = a[:16].astype("float32") @ a[16:].T
    check(kernel(body, A=a, C=c), [a], c)


def test_asynchronous_copies_in_queues():
    body = """
        tx = T.launch_thread("threadIdx.x", 32)
        S = T.alloc_shared((2, 128))
        for k in T.unroll(2):
            with T.attr({"async_commit_queue_scope": 0}):
                T.s_tir.cp_async_raw("float32", S.data, k * 128 + tx * 4, A.data, k * 128 + tx * 4, 16, tx < 30)
        with T.attr({"async_wait_queue_scope": 0, "async_wait_inflight_count": 1}):
            B[0, tx] = S[0, 127 - tx]
        for k in range(1, 2):
            T.attr({"async_wait_queue_scope": 0, "async_wait_inflight_count": 1 - k})
            B[k, tx] = S[k, 127 - tx]
    """
    a = small_numbers((2, 128), "float32")
    b = a[:, :95:-1] * (np.arange(32) >= 8)
    ptx = check(kernel(body, A=a, B=b), [a], b)
    assert "cp.async.cg" in ptx
    assert "wait_group 1" in " ".join(ptx.split())


def test_lanes_cannot_ask_for_different_tiles():
    body = """
        tx = T.launch_thread("threadIdx.x", 32)
        X, Y = T.alloc_buffer((256,), "float16", scope="wmma.matrix_a"), T.alloc_buffer((256,), "float16", scope="wmma.matrix_b")
        Z = T.alloc_buffer((256,), scope="wmma.accumulator")
        T.tvm_mma_sync(Z.data, 0, X.data, 0, Y.data, 0, Z.data, 0)
        T.tvm_store_matrix_sync(Z.data, 16, 16, 16, 0, T.address_of(C[tx, 0]), 16, "row_major")
    """
    with pytest.raises(xtir.XtirError, match="must not depend on threadIdx.x"):
        compile_gpu(kernel(body, C=np.zeros((64, 16), "float32")))
