"""What a call of a compiled function accepts, refuses and reports."""

import ctypes
import errno
import mmap

import numpy as np
import pytest
from support import assert_compiles_right, parse

import xtir
from xtir.dialects.support import dtypes
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import tirx as T


def compiled(text):
    return xtir.compile(parse(text))["main"]


@pytest.fixture(scope="module")
def scale():
    return compiled("""
        @T.prim_func
        def main(a: T.handle, factor: T.float32, b: T.handle):
            n = T.int64()
            A, B = T.match_buffer(a, (2, n)), T.match_buffer(b, (2, n))
            for i in T.parallel(2):
                for j in T.vectorized(n):
                    B[i, j] = A[i, j] * factor
        """)


def ones(*shape):
    return np.ones(shape, "float32")


def read_only(array):
    array.flags.writeable = False
    return array


def overlapping():
    memory = ones(20)
    return memory[:10].reshape(2, 5), 2, memory[9:19].reshape(2, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ones(2, 5), 2), "takes 3 arguments"),
        ((np.ones((2, 5)), 2, ones(2, 5)), "argument A of main must have dtype float32"),
        ((ones(2, 5).astype(">f4"), 2, ones(2, 5)), "argument A of main must have dtype float32"),
        ((ones(10), 2, ones(2, 5)), "argument A of main must have shape"),
        ((ones(3, 5), 2, ones(2, 5)), "argument A of main must have shape"),
        ((ones(2, 5), 2, ones(2, 6)), "argument B of main must have shape .* n is 5"),
        ((ones(5, 2).T, 2, ones(2, 5)), "argument A of main must be contiguous"),
        ((ones(2, 5), 2, read_only(ones(2, 5))), "argument B of main is written, but the array is read-only"),
        (overlapping(), "argument B of main is written, and overlaps argument A"),
        (([[1.0] * 5] * 2, 2, ones(2, 5)), "argument A of main must be a NumPy array or a DLPack tensor"),
        ((ones(2, 5), "2", ones(2, 5)), "argument factor of main must be a scalar"),
    ],
)
def test_bad_arguments_are_refused_after_a_good_call(scale, arguments, message):
    scale(ones(2, 5), 2, ones(2, 5))  # these shapes are now remembered
    with pytest.raises(xtir.ArgumentError, match=message):
        scale(*arguments)


class Exported:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("n", [0, 1, 16, 37])
def test_kinds_of_array(scale, n):
    a = np.arange(2 * n, dtype="float32").reshape(2, n)
    for place, wrap in ((unaligned, np.asarray), (np.array, Exported), (xtir.runtime.tensor, np.asanyarray)):
        b = place(ones(2, n))
        scale(wrap(read_only(place(a))), np.float64(3), wrap(b))
        np.testing.assert_array_equal(b, a * 3)


def test_scalars_of_every_type():
    types = list(dtypes.DTYPES.values())
    head = ", ".join(f'x{n}: T.{type}, R{n}: T.Buffer((2,), "{type}")' for n, type in enumerate(types))
    body = "".join(f"        R{n}[i] = x{n}\n" for n in range(len(types)))
    kernel = compiled(f"@T.prim_func\ndef main({head}):\n    for i in T.parallel(2):\n{body}")
    for end in (0, 1):
        pairs = [(type.limits[end], np.zeros(2, type.numpy)) for type in types]
        kernel(*(argument for pair in pairs for argument in pair))
        assert [result.tolist() for _, result in pairs] == [[value] * 2 for value, _ in pairs]
    with pytest.raises(xtir.ArgumentError, match="argument x1 of main does not fit in int8"):
        kernel(*(argument for value, result in pairs for argument in (value + (value == 127), result)))


def between_guard_pages(count, at_end):
    """An array of float32 that touches a page which cannot be read."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.float32)
    for offset in (0, 2 * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page, 0) == 0
    return memory[page // 2 - count : page // 2] if at_end else memory[page // 4 : page // 4 + count]


@pytest.mark.parametrize("index", ["i", "n - 1 - i", "i * 2", "i * 3", "i * 5"])
def test_masked_lanes_touch_no_memory(index):
    stride = int(index[-1]) if "*" in index else 1
    kernel = compiled(f"""
        @T.prim_func
        def main(b: T.handle, a: T.handle):
            n = T.int64()
            B, A = T.match_buffer(b, (n,)), T.match_buffer(a, ((n - 1) * {stride} + 1,))
            for i in T.vectorized(n):
                B[i] = A[{index}]
        """)
    for n, at_end in ((5, True), (5, False), (16, True), (21, True), (21, False)):
        a, b = between_guard_pages((n - 1) * stride + 1, at_end), between_guard_pages(n, at_end)
        a[:] = range(len(a))
        kernel(b, a)
        np.testing.assert_array_equal(b, a[eval(index, {"i": np.arange(n), "n": n})])


@pytest.mark.parametrize("kind", ["serial", "parallel", "vectorized"])
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_indices_from_data_are_checked(kind, dtype):
    kernel = compiled(f"""
        @T.prim_func
        def main(A: T.Buffer((10, 4)), I: T.Buffer((32,), "{dtype}"), B: T.Buffer((32,))):
            for i in T.{kind}(32):
                B[i] = A[I[i], 1]
        """)
    a, b, indices = (
        np.arange(40, dtype="float32").reshape(10, 4),
        ones(32),
        (np.arange(32) % 10).astype(dtype),
    )
    for bad in {10, *dtypes.named(dtype).limits, dtypes.named(dtype).wrap(1 << 62)} - {0}:
        shown = bad if abs(bad) < 1 << 40 else ".*"
        with pytest.raises(
            xtir.BoundsError, match=rf":5:\d+: index {shown} is out of bounds for axis 0 of A"
        ):
            kernel(a, np.where(np.arange(32) == 29, np.array(bad, dtype), indices), b)
    kernel(a, indices, b)
    np.testing.assert_array_equal(b, a[indices, 1])


def test_a_store_out_of_bounds_writes_nothing():
    kernel = compiled("""
        @T.prim_func
        def main(B: T.Buffer((8,)), first: T.int32):
            for i in T.vectorized(8):
                B[first + i] = 0.0
        """)
    memory = ones(24)
    for first in (-1, 3):
        with pytest.raises(IndexError, match="axis 0 of B, of size 8"):
            kernel(memory[8:16], first)
    assert memory[:8].all() and memory[16:].all()


@pytest.mark.parametrize("kind", ["serial", "parallel", "vectorized"])
def test_assertion(kind):
    kernel = compiled(f"""
        @T.prim_func
        def main(A: T.Buffer((64,))):
            for i in T.{kind}(64):
                assert A[i] > 0.0, 'a "size" is 100%\\\\n negative'
        """)
    a = ones(64)
    kernel(a)
    a[50] = -1
    with pytest.raises(xtir.ExecutionError, match=r':5:\d+: a "size" is 100%\\n negative'):
        kernel(a)


def test_temporaries_of_any_size():
    kernel = compiled("""
        @T.prim_func
        def main(I: T.Buffer((2,), "int64"), B: T.Buffer((2,)), m: T.int64, n: T.int64):
            for i in T.parallel(2):
                row, square = T.alloc_buffer((n,)), T.alloc_buffer((m, n))
                if 0 < m and 0 < n:
                    row[I[i]] = 2.0
                    square[I[i], I[i]] = row[I[0]] + 1.0
                    B[i] = square[I[0], I[0]]
        """)
    places, b = np.array([3, 3]), ones(2)
    for m, n in ((1 << 60, 16), (1 << 62, 4), (1 << 44, 1 << 20), (1 << 44, 1 << 10), (4, 1 << 62)):
        with pytest.raises(xtir.ExecutionError, match="out of memory for (row|square)"):
            kernel(places, b, m, n)
    kernel(places, b, -4, -4)
    assert b.tolist() == [1, 1]
    kernel(places, b, 5000, 5000)
    assert b.tolist() == [3, 3]


def test_indices_beyond_32_bits():
    kernel = compiled("""
        @T.prim_func
        def main(a: T.handle, B: T.Buffer((4,), "int8")):
            n = T.int32()
            A = T.match_buffer(a, (4, n), "int8")
            for i in T.vectorized(4):
                if 0 < n:
                    B[i] = A[i, n - 1]
        """)
    try:
        a = np.frombuffer(mmap.mmap(-1, 4 * 1_100_000_000), np.int8).reshape(4, -1)
    except OSError as error:
        assert error.errno == errno.ENOMEM
        pytest.skip("this machine will not reserve 4.4 GB of address space")
    a[:, -1], b = [1, 2, 3, 4], np.zeros(4, np.int8)
    kernel(a, b)
    assert b.tolist() == [1, 2, 3, 4]


NAMES = [
    "exp",
    "free",
    "xtir_parallel",
    "llvm.sqrt.f32",
    'a"b\\c',
    "größe 名",
    "a\nb",
    "a\0b",
    "%s{0}",
    "\ud800",
]


def test_names_stay_text():
    funcs = {}
    for name in NAMES:
        with IRBuilder() as builder, T.prim_func():
            T.func_name(name)
            a = T.arg(name, T.Buffer((4,), "float64"))
            n = T.arg("n", T.int32())
            with T.parallel(4) as i:
                T.buffer_store(a, T.exp(a[i + n * 8]), [i + n * 8])
        funcs[name] = builder.get()
    executable = xtir.compile(xtir.IRModule(funcs))
    for name in NAMES:
        a = np.zeros(4)
        executable[name](a, 0)
        assert a.tolist() == [1] * 4
        with pytest.raises(xtir.BoundsError):
            executable[name](a, 1)
    assert "define" in executable.inspect_source() and "ret" in executable.inspect_source("asm")


def test_threads_and_scopes_of_a_gpu_run_in_order():
    assert_compiles_right(
        parse("""
        @T.prim_func
        def main(A: T.Buffer((4, 8)), B: T.Buffer((4, 8))):
            S, L = T.alloc_buffer((4, 8), scope="shared"), T.alloc_buffer((4, 8), scope="local")
            for b in T.thread_binding(4, thread="blockIdx.x"):
                for t in T.thread_binding(8, thread="threadIdx.x"):
                    S[b, t] = A[b, t]
                for t in T.thread_binding(8, thread="threadIdx.x"):
                    L[b, t] = S[b, 7 - t]
                    B[b, t] = L[b, t] + B[b, 0]
        """)
    )


def test_code_for_another_cpu_is_shown_but_not_run():
    other = "x86_64" if xtir.target.Target("llvm").architecture == "aarch64" else "aarch64"
    func = parse("@T.prim_func\ndef main(A: T.Buffer((1,))):\n    A[0] = 1.0")
    executable = xtir.compile(func, f"llvm -mtriple={other}-linux-gnu")
    assert "ret" in executable.inspect_source("asm")
    with pytest.raises(xtir.XtirError, match=f"this machine lacks {other}"):
        executable(ones(1))
    with pytest.raises(KeyError, match="did you mean main"):
        executable["mian"]


def test_time_evaluator_calls_the_kernel():
    executable = xtir.compile(parse("@T.prim_func\ndef main(A: T.Buffer((1,))):\n    A[0] = A[0] + 1.0"))
    count = xtir.runtime.tensor(ones(1), xtir.cpu())
    timing = executable.time_evaluator("main", xtir.cpu(), number=3, repeat=2)(count)
    assert count.numpy().tolist() == [8] and len(timing.results) == 2 and timing.min <= timing.mean


@pytest.mark.parametrize("shape", [(), (0,), 3, (2, 3)])
def test_empty_is_aligned(shape):
    array = xtir.runtime.empty(shape, "bfloat16")
    assert array.shape == np.empty(shape).shape and (not array.size or array.ctypes.data % 64 == 0)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("-mattr=-sse", "sse cannot be turned off"),
        ("-mtriple=x86_64-a-b-c-d-xcoff", "unsupported triple"),
        ("-mtriple=x86_64-linux-gnux32", "unsupported triple"),
        ("-mtriple=x86_64-pc-windows-msvc", "cannot run here"),
    ],
)
def test_targets_that_would_end_the_process(option, message):
    func = parse("@T.prim_func\ndef main(A: T.Buffer((1,))):\n    A[0] = T.sin(A[0])")
    with pytest.raises(xtir.XtirError, match=message):
        xtir.compile(func, f"llvm {option}")(ones(1))


@pytest.mark.parametrize("statement", ["A[0] = A[V[0]]", "assert V[0] == 0, 'not zero'"])
def test_unwritten_temporary_is_some_value(statement):
    kernel = compiled(f"""
        @T.prim_func
        def main(A: T.Buffer((4,))):
            U, V = T.alloc_buffer((1,), "int32"), T.alloc_buffer((1,), "int32")
            V[0] = U[0]
            {statement}
            A[3] = 7.0
        """)
    a = ones(4)
    try:
        kernel(a)
    except xtir.ExecutionError:
        assert a.tolist() == [1, 1, 1, 1]
    else:
        assert a.tolist() == [1, 1, 1, 7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ones(2, 5),), "takes 2 arguments"),
        ((ones(2, 5).view("int32"), ones(2, 5)), "must have dtype float32"),
        ((ones(10), ones(2, 5)), "must have shape"),
        ((ones(2, 5), ones(2, 6)), "n is 5"),
        ((ones(5, 2).T, ones(2, 5)), "must be contiguous"),
        ((ones(2, 5), read_only(ones(2, 5))), "read-only"),
        (overlapping()[::2], "overlaps argument A"),
        ((None, ones(2, 5)), "must be a NumPy array"),
    ],
)
def test_a_call_like_the_last_one_is_still_checked(arguments, message):
    copy = compiled("""
        @T.prim_func
        def main(a: T.handle, b: T.handle):
            n = T.int64()
            A, B = T.match_buffer(a, (2, n)), T.match_buffer(b, (2, n))
            for i, j in T.grid(2, n):
                B[i, j] = A[i, j]
        """)
    for width in (5, 5, 7, 7, 0, 0, 5, 5):
        source, target = np.random.default_rng(width).random((2, width), "float32"), ones(2, width)
        copy(read_only(source), target)
        np.testing.assert_array_equal(target, source)
    with pytest.raises(xtir.ArgumentError, match=message):
        copy(*arguments)
