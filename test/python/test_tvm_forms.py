"""The forms that TVM prints for lowered and for hand-written functions, on a CPU."""

import re
from functools import partial

import numpy as np
import pytest
from script_support import assert_round_trips, assert_same, function_text, results

import xtir
from xtir.script import from_source
from xtir.script import ir as I
from xtir.script import tirx as T


def run(signature, body, *arguments):
    """The arguments after the call. The reference executor, the printed text and compiled code all agree."""
    function = from_source(function_text(signature, body))
    assert_round_trips(function, arguments)
    expected = results(function, arguments)
    xtir.compile(function)(*arguments)
    assert_same(arguments, expected)
    return arguments


def ints(*values):
    return np.array(values, "int32")


def test_let_expressions_and_hints():
    body = """
        x, y, v = T.int32(), T.float32(), T.int32x2()
        A[0] = T.Let(A[x] * T.Let(T.int32(y), where={y: x + 0.5}), where={x: A[3] - 2})
        A[2:4] = T.Let(v * v, where={v: A[1:3]})
        while T.tvm_thread_invariant(T.ignore_loop_partition(A[1] < 9)):
            A[1] = A[1] + 4 + T.int32(T.isnullptr(A.data))
    """
    assert run('A: T.Buffer((4,), "int32")', body, ints(0, 3, 5, 4))[0].tolist() == [10, 11, 9, 25]


def test_shuffles_take_any_vectors_and_scalars():
    body = """
        B[0] = T.Shuffle([A[0:4]], [3])
        B[1:6] = T.Shuffle([A[0:2], A[3], A[1:4]], [5, 2, 0, T.int32(3), 1])
        B[6:10] = T.vectorcombine("float32x4", T.vectorhigh("float32x2", A[0:4]), T.vectorlow("float32x2", A[0:4]))
    """
    a = np.array([1, 2, 3, -0.0], "float32")
    _, b = run("A: T.Buffer((4,)), B: T.Buffer((10,))", body, a, np.zeros(10, "float32"))
    assert_same([b], [a[[3, 3, 3, 0, 1, 1, 2, 3, 0, 1]]])


@pytest.mark.parametrize(
    ("source", "target"),
    [("uint8", "float64"), ("int8", "int32"), ("float32", "uint8"), ("int64", "float16")],
)
def test_reinterpret_changes_the_lanes(source, target):
    a = np.arange(-40, 40, 10, dtype="int8").view(source)
    b = np.zeros(8, "int8").view(target)
    value, place = (f"[0:{x.size}]" if x.size > 1 else "[0]" for x in (a, b))
    lanes = f"x{b.size}" * (b.size > 1)
    signature = f'A: T.Buffer(({a.size},), "{source}"), B: T.Buffer(({b.size},), "{target}")'
    run(signature, f'B{place} = T.reinterpret("{target}{lanes}", A{value})', a, b)
    assert a.tobytes() == b.tobytes()


def test_fixed_point_products_round_halves_up():
    body = """
        for i in range(5):
            B[0, i] = T.q_multiply_shift(A[i], 3 << 29, 31, -1)
            B[1, i] = T.q_multiply_shift(A[i], 1 << 30, 31, 2)
            B[2, i] = T.q_multiply_shift_per_axis(A[i], 3 << 29, 1, 2, 31, T.bool(True), T.bool(True))
    """
    a = ints(4, -4, 7, 100_000_001, -3)
    _, b = run('A: T.Buffer((5,), "int32"), B: T.Buffer((3, 5), "int32")', body, a, np.zeros((3, 5), "int32"))
    assert b.tolist() == [np.floor(a * factor + 0.5).tolist() for factor in (0.375, 2, 0.375)]


def test_buffers_in_the_data_of_others():
    body = """
        A = T.decl_buffer((3, 4), "int32", data=a)
        column = T.decl_buffer((3,), "int32", data=a, strides=(4,), elem_offset=1)
        pairs = T.decl_buffer((6,), "int32x2", data=A.data)
        last = T.match_buffer(column[1:3], (2,), "int32")
        first = A.view(2)
        pairs[5] = pairs[0] + pairs[1]
        last[1] = column[1] * first[1] + A[2, 3]
    """
    (a,) = run("a: T.handle", body, np.arange(12, dtype="int32").reshape(3, 4))
    assert a[2].tolist() == [8, 9, 2, 4]


def test_buffers_of_another_type_have_the_same_bits():
    body = """
        halves = T.decl_buffer((8,), "int16", data=A.data)
        wide = T.decl_buffer((2,), "uint64", data=A.data)
        floats = T.decl_buffer((4,), "float32", data=A.data)
        floats[0] = 1.5
        wide[1] = wide[0] + T.uint64(1)
        halves[1:3] = halves[5:7] - T.int16(3)
        halves[7] = halves[2]
    """
    a = ints(1, -2, 3, 4)
    expected = a.copy()
    halves = expected.view("int16")
    expected.view("float32")[0] = 1.5
    expected.view("uint64")[1] = expected.view("uint64")[0] + 1
    halves[1:3] = halves[5:7] - 3
    halves[7] = halves[2]
    assert_same(run('A: T.Buffer((4,), "int32")', body, a), [expected])


def test_buffers_of_vectors():
    body = """
        held = T.alloc_local((2,), "float32x4")
        for i in range(2):
            held[i] = A[1 - i] * 2.0
        A[0:2] = held[0:2]
    """
    a = np.arange(8, dtype="float32").reshape(2, 4)
    assert run('A: T.Buffer((2,), "float32x4")', body, a.copy())[0].tolist() == (2 * a[::-1]).tolist()


@pytest.mark.parametrize("strides", [(8, 1), (1, 2), (12, 2)])
def test_strides_say_where_a_flat_index_leads(strides):
    body = f"""
        held = T.alloc_buffer((2, 3), "int32", strides={strides})
        flat, flat_held = T.decl_buffer((24,), "int32", data=A.data), T.decl_buffer((24,), "int32", data=held.data)
        for i, j in T.grid(2, 3):
            flat_held[i * {strides[0]} + j * {strides[1]}] = flat[i * {strides[0]} + j * {strides[1]}] + 1
            B[i, j] = held[i, j] * A[i, j]
    """
    a = np.arange(16, dtype="int32").reshape(2, 8)[:, :3]
    text = function_text(
        f'A: T.Buffer((2, 3), "int32", strides={strides}), B: T.Buffer((2, 3), "int32")', body
    )
    xtir.compile(from_source(text))(a, b := np.zeros((2, 3), "int32"))
    assert b.tolist() == (a * (a + 1)).tolist()


def test_a_strided_parameter_is_written_in_place(tmp_path):
    body = "for i, j in T.grid(2, 3):\n    A[i, j] += B[j]"
    function = from_source(function_text('A: T.Buffer((2, 3), strides=("s", "t")), B: T.Buffer((3,))', body))
    xtir.compile(from_source(function.script())).export_library(tmp_path / "add.xtir")
    whole = np.zeros((3, 4), "float32")
    b = np.arange(3, dtype="float32")
    for call in (xtir.load(tmp_path / "add.xtir")["main"], partial(xtir.execute, function)):
        call(whole.T[1::2], B=b)
        with pytest.raises(xtir.XtirError, match="overlaps argument B"):
            call(whole.T[1::2], whole[0, :3])
    assert whole.tolist() == [[0, 0, 0, 0], [0, 2, 0, 2], [0, 4, 0, 4]]


@pytest.mark.parametrize("address", [1, 6])
def test_the_padding_of_a_parameter_is_out_of_bounds(address):
    body = f"flat = T.decl_buffer((16,), data=A.data)\nflat[{address}] = 1.0"
    function = from_source(function_text("A: T.Buffer((2, 3), strides=(8, 2))", body))
    with pytest.raises(xtir.XtirError, match="out of bounds"):
        xtir.execute(function, np.zeros((2, 3), "float32"))


def test_names_that_are_declared_ahead():
    body = """
        S = T.Buffer((2,), "int32")
        with T.attr(S, "fragment_shape", "16, 16, 16"):
            S = T.alloc_buffer((2,), "int32")
        with T.sblock("use"):
            place = T.int32()
            count = T.Buffer((1,), "int32")
            T.reads(A[place], A[0 : count[0]])
            for i in range(2):
                place = A[i]
                S[i] = A[place]
        A[0:2] = S[0:2]
    """
    assert run('A: T.Buffer((4,), "int32")', body, ints(3, 2, 7, 9))[0].tolist() == [9, 7, 7, 9]


def test_the_functions_of_a_module_call_each_other():
    @I.ir_module
    class Module:
        @T.prim_func
        def main(A: T.Buffer(("n", 4), "int32")):
            cls = Module
            cls.add(A.data, 10)
            Module.add(T.match_buffer(A[1, 0:4], (4,), "int32"), A[0, 1])

        @T.prim_func(private=True)
        def add(x: T.handle("int32"), amount: T.int32):
            pairs = T.int32()
            X = T.decl_buffer((pairs * 2,), "int32", data=x)
            for i in range(pairs * 2):
                X[i] += amount

    a = np.arange(8, dtype="int32").reshape(2, 4)
    xtir.compile(Module)["main"](a)
    assert a.tolist() == [[10, 11, 12, 13], [25, 26, 27, 28]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Module.main(A)", "makes main recursive"),
        ("Module.fil(A)", "no PrimFunc fil; did you mean fill?"),
        ("Module.fill(A, 1)", "fill takes (a buffer of float32)"),
        ("Module.fill(T.alloc_buffer((3, 3)))", "declares another shape"),
    ],
)
def test_a_bad_call_is_refused(call, message):
    text = f"""
        @I.ir_module
        class Module:
            @T.prim_func
            def main(A: T.Buffer((2, 2))):
                {call}
            @T.prim_func
            def fill(A: T.Buffer((2, 2))):
                A[0, 0] = 1.0
    """
    with pytest.raises(xtir.ScriptError, match=f"<string>:6:.*{re.escape(message)}"):
        from_source(text)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("A[0, 0] = T.Shuffle([A[0, 0:2]], [2])", "constants from 0 to 1"),
        ('A[0, 0] = T.reinterpret("float64x2", A[0, 0:2])', "differ in size"),
        ("A[0, 0] = T.Let(1.0, where={2: 3})", "T.Let takes where="),
        ("A[0, 0] = T.Buffer((2,))[0]", "has no elements"),
        ('T.call_extern("int32", "puts", A.data)', "does not have the declared strides"),
        ('T.tvm_storage_sync("global", True, 4)', "cannot wait for each other"),
        ("T.tvm_thread_allreduce(1, A[0, 0], True, A[0, 0])", "stands under T.attr(T.comm_reducer"),
        ("f = lambda x: x", "not supported"),
        ("T.cuda.printf()", "T.cuda.printf cannot be used"),
        ("T.cuda.__class__", "not available in a script"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(xtir.ScriptError, match=f"<string>:3:.*{re.escape(message)}"):
        from_source(function_text("A: T.Buffer((2, 2), strides=(4, 1))", body))
