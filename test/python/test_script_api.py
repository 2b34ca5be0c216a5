"""The decorators, symbolic signatures, modules and the IR builder."""

from typing import TypeVar

import numpy as np
import pytest
from script_support import assert_round_trips, function_text, parse_one, results
from support import optional_module

import xtir
from xtir.dialects.executor.samples import copies, mismatch, sample_arguments
from xtir.script import from_source, tir
from xtir.script import ir as I
from xtir.script import tirx as T
from xtir.script.equality import assert_structural_equal, structural_equal
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import ir as module_builder
from xtir.script.ir_builder import tirx as B

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def scaled(rows, dtype, activation):
    factor = np.float32(2)

    @T.prim_func
    def scale(A: T.Buffer((rows, 4), dtype), O: T.Buffer[(rows, 4), dtype]) -> None:
        """A docstring."""
        for i, j in T.grid(rows, np.int64(4)):
            O[i, j] = activation(A[i, j] * factor) + sum([A[i, k] for k in range(2)])

    return scale


def test_a_decorated_function_uses_its_closure():
    function = scaled(3, "float32", lambda x: T.min(x, 9))
    np.testing.assert_array_equal(
        results(function, [X, X * 0])[1], np.minimum(X * 2, 9) + X[:, :1] + X[:, 1:2]
    )
    assert function.name == "scale"
    assert [(p.name, str(p.dtype), p.written) for p in function.params] == [
        ("A", "float32", False),
        ("O", "float32", True),
    ]


def test_a_module_with_macros_and_older_spellings():
    columns = 4

    @T.macro
    def add(out, i, j, value):
        doubled = value * 2
        out[i, j] = doubled + columns

    @I.ir_module
    class Module:
        I.module_attrs({"producer": "test"})

        @tir.prim_func(private=True)
        def first(a: tir.handle, o: tir.handle):
            tir.func_attr(
                {"tir.noalias": tir.bool(True), "target": tir.target({"kind": "llvm", "host": "llvm"})}
            )
            m = tir.var("int32")
            A = tir.match_buffer(a, [m, columns])
            O = tir.match_buffer(o, [m, columns])
            doubled = 100
            for i, j in tir.grid(m, columns):
                with tir.block("O"):
                    vi, vj = tir.axis.remap("SS", [i, j])
                    add(O, vi, vj, A[vi, vj] + doubled)

        @T.prim_func(s_tir=True)
        def second(A: T.Buffer((), "int32")):
            A[()] = 1

    assert list(Module) == ["first", "second"] and Module.attrs == {"producer": "test"}
    assert Module["first"].attrs["tir.noalias"] is True
    np.testing.assert_array_equal(results(Module["first"], [X, X * 0])[1], X * 2 + 204)
    assert_structural_equal(from_source(Module.script()), Module)
    with pytest.raises(KeyError, match="did you mean first"):
        Module["frist"]


def test_an_error_in_a_decorated_function_points_into_this_file():
    with pytest.raises(xtir.ScriptError, match=r"test_script_api.py:\d+:.*not supported\n +T.call_packed"):

        @T.prim_func
        def bad(A: T.Buffer((4,))):
            T.call_packed("f")

    with pytest.raises(xtir.ScriptError, match="hygienic=False is not supported"):
        T.macro(hygienic=False)


def test_a_type_variable_is_a_size():
    n = TypeVar("n")

    @T.prim_func
    def twice(A: T.Buffer((n, 4)), O: T.Buffer(("n * 2", 4))):
        for i, j in T.grid(n * 2, 4):
            O[i, j] = A[i % n, j]

    np.testing.assert_array_equal(results(twice, [X, np.zeros((6, 4), np.float32)])[1], np.tile(X, (2, 1)))
    assert "n = T.int64()" in twice.script()


@pytest.mark.parametrize(
    ("prelude", "signature", "declarations"),
    [
        ('n = TypeVar("n")\nm = TypeVar("m")', 'A: T.Buffer((n, m)), O: T.Buffer(("n * m",))', ""),
        ("", 'A: T.Buffer(("n", "m")), O: T.Buffer(("m * n",))', ""),
        ("", 'A: T.Buffer(("n", "m")), O: T.Buffer((n * m,))', "n, m = T.int64(), T.int64()"),
        ("", 'A: T.Buffer(("n", m)), O: T.Buffer((12,)), n: T.int64', "m = T.int64(is_size_var=True)"),
        ("", "A: T.Buffer((n, 4)), O: T.Buffer((n * 4,)), n: T.int32", "m = 4"),
        (
            "import math\nn, m = 3, 4\nSIZE = S = n * math.gcd(m, 8)",
            "A: T.Buffer([n, m]), O: T.Buffer(SIZE)",
            "",
        ),
        (
            "",
            "a: T.handle, o: T.handle, n: T.int32",
            "m, s, e = T.int32(), T.int32(), T.int32()\nO = T.match_buffer(o, n * m)\n"
            'A = T.match_buffer(a, (n, m), strides=[s, 1], elem_offset=e, offset_factor=1, align=64, scope="global")',
        ),
    ],
)
def test_the_ways_to_write_symbolic_shapes(prelude, signature, declarations):
    body = f"{declarations}\nfor i, j in T.grid(n, m):\n  O[j * n + i] = A[i, j]"
    function = parse_one(f"{prelude}\n{function_text(signature, body)}")
    arguments = [X, np.zeros(12, np.float32), 3][: len(function.params)]
    np.testing.assert_array_equal(results(function, arguments)[1], X.T.ravel())
    assert_round_trips(function, arguments)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "uint32", "uint64", "float16", "bfloat16", "float64"]
)
def test_a_scalar_parameter_of_each_type(dtype):
    function = parse_one(function_text(f'v: T.{dtype}, O: T.Buffer((), "float64")', "w = v\nO[()] = w"))
    value = int(np.iinfo(dtype).max) if dtype.startswith("u") else True if dtype == "bool" else -3
    assert results(function, [value, np.zeros(())])[1] == float(value)
    assert_round_trips(function, [value, np.zeros(())])


def test_from_source_takes_values_and_collects_definitions():
    text = function_text("A: T.Buffer((N,))", "A[0] = N")
    module = from_source(text + text.replace("main", "other"), {"N": 5})
    assert list(module) == ["main", "other"] and structural_equal(module["main"], module["other"])
    assert not structural_equal(module["main"], from_source(text, {"N": 6}))


def test_any_name_survives_printing():
    with IRBuilder() as builder, B.prim_func():
        buffers = [B.arg(name, B.Buffer((2,))) for name in ("T", "for", "é-1", "x_1", "x_1")]
        with B.serial(2) as i, B.sblock('a "b"\n'):
            IRBuilder.name("range", i)
            for number, buffer in enumerate(buffers):
                buffer[i] = number
    assert_round_trips(builder.get(), [np.zeros(2, np.float32) for _ in buffers])


def test_the_builder_makes_what_the_parser_makes():
    with IRBuilder() as builder, module_builder.ir_module(), B.prim_func():
        B.func_name("rows")
        n = B.int32()
        A = B.match_buffer(B.arg("A", B.handle()), (n, 4))
        O = B.arg("O", B.Buffer((n,)))
        with B.grid(n, 4) as (i, k), B.sblock("sum"):
            vi, vk = B.axis.remap("SR", [i, k])
            with B.init():
                B.buffer_store(O, 0, [vi])
            with B.If(A[vi, vk] > 2):
                with B.Then():
                    O[vi] = O[vi] + A[vi, vk]
                with B.Else():
                    O[vi] = O[vi] - 1
        with B.While(O[0] < 5):
            O[0] = O[0] + 2
    text = """
    @T.prim_func
    def rows(A: T.Buffer(("n", 4)), O: T.Buffer(("n",))):
        for i, k in T.grid(n, 4):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    O[vi] = 0
                if A[vi, vk] > 2:
                    O[vi] += A[vi, vk]
                else:
                    O[vi] -= 1
        while O[0] < 5:
            O[0] += 2
    """
    assert_structural_equal(builder.get()["rows"], from_source(text))
    assert results(builder.get()["rows"], [X, np.zeros(3, np.float32)])[1].tolist() == [6, 22, 38]


def test_frames_run_their_callbacks_last_first():
    calls = []
    with IRBuilder(), B.prim_func() as frame:
        frame.add_callback(lambda: calls.append(1))
        frame.add_callback(lambda: calls.append(2))
        assert not calls
    assert calls == [2, 1] and not IRBuilder.is_in_scope()


def test_misuse_of_the_builder_is_refused():
    with pytest.raises(xtir.ScriptError, match="inside `with IRBuilder"), B.serial(4):
        pass
    with pytest.raises(xtir.ScriptError, match="has not finished"):
        IRBuilder().get()
    with pytest.raises(xtir.ScriptError, match="inside another"), IRBuilder(), B.prim_func(), B.prim_func():
        pass
    with pytest.raises(xtir.ScriptError, match="directly in a T.If"), IRBuilder(), B.prim_func(), B.Then():
        pass
    with pytest.raises(xtir.ScriptError, match="only at run time"), IRBuilder(), B.prim_func():
        bool(B.arg("n", B.int32()) > 0)
    with pytest.raises(xtir.XtirError, match="does not dominate"), IRBuilder(), B.prim_func():
        A = B.arg("A", B.Buffer((4,)))
        with B.serial(4) as i:
            pass
        A[i] = 0
    assert not IRBuilder.is_in_scope()


OPERATORS = {
    "argmax": lambda topi, x: topi.argmax(x, 1),
    "softmax": lambda topi, x: topi.nn.softmax(x),
    "concatenate": lambda topi, x: topi.concatenate([x, x]),
    "matmul": lambda topi, x: topi.nn.matmul(x, x, transpose_b=True),
    "pad": lambda topi, x: topi.nn.pad(x, [1, 2]),
    "cumsum": lambda topi, x: topi.cumsum(x, 1),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_what_tvm_prints_gives_tvms_results(name):
    tvm = optional_module("tvm")
    topi = optional_module("tvm.topi")
    x = tvm.te.placeholder((tvm.te.var("n", "int64"), 5), name="x")
    theirs = tvm.te.create_prim_func([x, OPERATORS[name](topi, x)])
    ours = from_source(theirs.script())
    arguments = sample_arguments(ours.op, sizes={"n": 3})
    tensors = [tvm.runtime.tensor(array) for array in copies(arguments)]
    tvm.compile(tvm.script.from_source(ours.script()), "llvm")["main"](*tensors)
    assert mismatch(ours.op, [tensor.numpy() for tensor in tensors], results(ours, arguments)) is None
    assert_round_trips(ours, arguments)
