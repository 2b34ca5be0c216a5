"""Relax in TVMScript, and what its compiled functions do with their arguments."""

import random
from typing import TypeVar

import numpy as np
import pytest
from support import sample

import xtir
from xtir import relax
from xtir.dialects.executor.graphs import result_difference
from xtir.s_tir import Schedule
from xtir.s_tir import dlight as dl
from xtir.script import from_source
from xtir.script import ir as I
from xtir.script import relax as R
from xtir.script import tirx as T
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as relax_builder

n = TypeVar("n")


@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((n, 4), "float32"), pair: R.Tuple(R.Tensor((4,), "float32"), R.Shape(["k"]))):
        cls = Module
        with R.dataflow():
            bias, shape = pair
            y = R.call_tir(cls.scale, (x, k), out_ty=R.Tensor((n, 4), "float32"))  # noqa: F821
            both = (cls.helper(y) + bias, shape)
            R.output(both)
        return both

    @R.function(private=True)
    def helper(x: R.Tensor(("rows", "columns"), "float32")):
        return R.nn.relu(x - 1)

    @R.function
    def append(cache: R.Tensor((8, 4), "float32"), row: R.Tensor((4,), "float32"), at: T.int64):
        return R.call_tir_inplace(Module.put, (cache, row, at), 0, R.Tensor((8, 4), "float32"))

    @R.function
    def keeps_old(cache: R.Tensor((8, 4), "float32"), row: R.Tensor((4,), "float32")):
        old = R.reshape(cache, (32,))
        new = Module.append(cache, row, 0)
        return new, -old

    @T.prim_func
    def scale(a: T.handle, factor: T.int64, b: T.handle):
        m = T.int64()
        A, B = T.match_buffer(a, (m, 4)), T.match_buffer(b, (m, 4))
        for i, j in T.grid(m, 4):
            with T.sblock("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] * T.float32(factor)

    @T.prim_func(private=True)
    def put(cache: T.Buffer((8, 4)), row: T.Buffer((4,)), at: T.int64):
        for j in range(4):
            cache[at, j] = row[j]


X, ROW = np.arange(12, dtype="float32").reshape(3, 4), np.ones(4, "float32")


@pytest.fixture(scope="module")
def compiled():
    return xtir.compile(Module)


def test_a_mixed_module(compiled):
    assert sorted(compiled) == ["append", "keeps_old", "main", "scale"]
    for x in (X, X[:0], X[::-1], np.asfortranarray(X)):
        y, shape = compiled["main"](x, pair=(ROW, (2,)))
        np.testing.assert_array_equal(y, np.maximum(x * 2 - 1, 0) + 1)
        assert shape == (2,)
    compiled["scale"](X, 3, out := np.empty_like(X))
    np.testing.assert_array_equal(out, X * 3)


def test_it_prints_and_parses():
    xtir.ir.assert_structural_equal(from_source(Module.script()), Module)
    assert not xtir.ir.structural_equal(from_source(Module.script().replace("R.nn.relu", "R.abs")), Module)


def test_its_kernels_can_be_scheduled_and_the_tvm_pipeline_applies():
    sch = Schedule(Module)
    sch.work_on("scale")
    sch.parallel(sch.get_loops("B")[0])
    steps = [
        getattr(relax.transform, name)()
        for name in "LegalizeOps AnnotateTIROpPattern FoldConstant FuseOps FuseTIR".split()
    ]
    before = sch.mod.script()
    with xtir.target.Target("llvm"):
        mod = xtir.transform.Sequential([*steps, dl.ApplyDefaultSchedule(dl.cpu.Fallback())])(sch.mod)
    assert sch.mod.script() == before and "tirx.is_scheduled" in mod.script()
    assert result_difference(xtir.execute(Module, X, (ROW, (2,))), xtir.compile(mod)(X, (ROW, (2,)))) is None


def test_a_cache_is_updated_in_place(compiled):
    cache = np.zeros((8, 4), "float32")
    assert np.shares_memory(compiled["append"](cache, ROW, 5), cache) and cache.sum(1).tolist()[4:7] == [
        0,
        4,
        0,
    ]
    assert "plan.copy" not in repr(relax.transform.LowerRelax()(Module)["append"])
    with pytest.raises(xtir.BoundsError, match=r"test_relax_programs.py:\d+:\d+: index 8 is out of bounds"):
        compiled["append"](cache, ROW, 8)


def test_a_tensor_that_is_still_needed_is_copied(compiled):
    cache = np.zeros((8, 4), "float32")
    new, old = compiled["keeps_old"](cache, ROW)
    assert (new.sum(), old.any(), cache.any()) == (4, False, False)


def read_only(array):
    array.flags.writeable = False
    return array


CACHE = np.zeros((8, 4), "float32")


@pytest.mark.parametrize(
    ("name", "arguments", "named", "message"),
    [
        ("main", [X], {}, r"takes 2 arguments \(x, pair\), not 1"),
        ("main", [X], {"pairs": ()}, "no parameter 'pairs'; did you mean pair"),
        ("main", [X], {"x": X}, "x of main is given twice"),
        ("main", [], {"x": X}, "pair of main is missing"),
        ("main", [X, (ROW,)], {}, "must be a tuple of 2"),
        ("main", [X.T, (ROW, (1,))], {}, r"x of main must have shape \(n, 4\), but has shape \(4, 3\)"),
        ("main", [ROW, (ROW, (1,))], {}, r"but has shape \(4,\)"),
        ("main", [X, (ROW.astype(int), (1,))], {}, r"pair\[0\] of main must have dtype float32"),
        ("main", [X.tolist(), (ROW, (1,))], {}, "must be a NumPy array or a DLPack tensor, not list"),
        ("main", [X, (ROW, (-1,))], {}, "tuple of whole numbers"),
        ("main", [X, (ROW, (1, 2))], {}, r"must have shape \(k\)"),
        ("append", [CACHE, ROW, 1.5], {}, "a whole number"),
        ("append", [CACHE, CACHE[1], 1], {}, "overlaps argument row"),
        ("append", [read_only(CACHE.copy()), ROW, 1], {}, "read-only"),
        ("append", [np.asfortranarray(CACHE), ROW, 1], {}, "must be contiguous"),
    ],
)
def test_wrong_arguments(compiled, name, arguments, named, message):
    with pytest.raises(xtir.ArgumentError, match=message):
        compiled[name](*arguments, **named)


def test_sizes_too_large_for_memory():
    for result in ("y", "R.take(R.flip(y, 0), R.argmax(y))"):
        text = f'@R.function\ndef f(s: R.Shape(["n"])):\n  y = R.cumsum(R.ones((n, n, n), "int8"))\n  return {result}'
        compiled = xtir.compile(from_source(text))
        for size in (1 << 16, 1 << 32):
            with pytest.raises(xtir.ExecutionError, match="out of memory"):
                compiled((size,))


def test_equal_kernels_compile_once_and_weights_are_shared():
    weight = R.const(np.random.default_rng(0).random((32, 32), "float32"))
    with IRBuilder() as builder, relax_builder.function():
        x = R.arg("x", R.Tensor(("n", 32), "float32"))
        for _ in range(6):
            x = R.tanh(x @ weight)
        R.func_ret_value(x)
    mod = xtir.IRModule({"main": builder.get()})
    assert str(mod.op).count("omitted") == 1 and "metadata[" in mod.script()
    with xtir.transform.PassContext(disabled_pass=["pack-weights"]):  # it would copy, for some CPUs
        binary = xtir.compile(mod).binary
    assert len(binary.units) == 3  # the plan, the kernel, and that for one row
    assert [array is weight.data for array in binary.constants] == [True]
    with pytest.raises(xtir.XtirError, match="left out of the text"):
        xtir.compile(xtir.ir.parse_mlir(str(mod.op)))
    again = from_source(mod.script(), {"metadata": {"ir.GenericConst": [weight]}})
    xtir.ir.assert_structural_equal(again, mod)


def test_strict_math_keeps_batch_norm():
    func = from_source("""
@R.function
def f(x: R.Tensor((2, 1), "float32"), one: R.Tensor((1,), "float32"), mean: R.Tensor((1,), "float32")):
    return R.nn.batch_norm(x, one, one - 1, mean, one * 3, 1, training=False)[0]
""")
    arguments = np.array([[1e7 + 1], [1e7]], "float32"), ROW[:1], ROW[:1] * 1e7
    with xtir.transform.PassContext(config={"strict_math": True}):
        np.testing.assert_allclose(xtir.compile(func)(*arguments), xtir.execute(func, *arguments), 1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("return x.__class__", "attribute __class__ is not available"),
        ("return R.nn.relux(x)", "R.nn.relux does not exist; did you mean relu"),
        ("y = x + 1", "must end with a `return`"),
        ("for i in range(2): pass", "`for` statement is not supported"),
        ("if R.const(True): y = x", "both branches"),
        ("return x; y = x", "after the `return`"),
        ("a, b = x", "only a tuple can be unpacked"),
        ("return R.call_tir(x, (x,), x.ty)", "expected a function of the module"),
        ('return R.match_cast(x, R.Tensor(("n +",), "float32"))', "not an expression"),
    ],
)
def test_errors_point_at_the_statement(text, message):
    with pytest.raises(xtir.ScriptError, match=rf"(?s)<string>:[23]:\d+: .*{message}"):
        from_source(f'@R.function\ndef f(x: R.Tensor(("n",), "float32")):\n  {text}')


@T.prim_func(private=True)
def bump(a: T.handle, b: T.handle):
    m = T.int64()
    A, B = T.match_buffer(a, (m, 6), "int32"), T.match_buffer(b, (m, 6), "int32")
    for i, j in T.grid(m, 6):
        with T.sblock("bump"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi, vj] = A[vi, vj] * 3 + B[m - 1 - vi, vj]


def random_graph(seed, rows, depth=0):
    """Integer tensors of one shape, in a graph with views, tuples, branches, calls and updates in place."""
    rng, type = random.Random(seed), R.Tensor((rows, 6), "int32")

    def branch(a, b, values):
        with R.If(R.sum(a) % 2 > 0) as choice:
            for frame in (R.Then(), R.Else()):
                with frame:
                    R.emit(tuple(grow(list(values), rng.randrange(3))[-2:]))
        return choice.var[rng.randrange(2)]

    def constant(*shape):
        return R.const(np.random.default_rng(rng.randrange(2)).integers(-2, 3, shape), "int32")

    def grow(values, count):
        steps = [
            lambda a, b: a + b,
            lambda a, b: R.maximum(a * 2, b) - constant(6) * constant(1),
            lambda a, b: a @ rng.choice([constant(6, 6), R.permute_dims(constant(6, 6))]) + b,
            lambda a, b: a @ (R.permute_dims(b) @ a),
            lambda a, b: a - rng.choice([R.sum, R.max])(b, rng.randrange(2), True),
            lambda a, b: R.reshape(R.permute_dims(R.reshape(a, (-1, 2, 3)), (0, 2, 1)), (-1, 6)),
            lambda a, b: R.reshape(R.flatten(a), (-1, 6)),
            lambda a, b: R.concat(list(R.split(R.tuple(a, b)[1], [2], 1))[::-1], 1),
            lambda a, b: R.take(R.cumsum(a, 0), constant(6), 1),
            lambda a, b: R.broadcast_to(constant(1, 6), (rows, 6)),
            *[lambda a, b: R.call_tir_inplace(bump, (a, b), 0, type)] * 3,
            lambda a, b: branch(a, b, values),
            lambda a, b: random_graph(rng.random(), "m", depth + 1)(a, b)[0] if depth < 1 else -a,
        ]
        for _ in range(count):
            values.append(rng.choice(steps)(rng.choice(values[-3:]), rng.choice(values)))
        return values

    with IRBuilder() as builder, relax_builder.function(is_private=depth > 0):
        values = grow([R.arg("x", type), R.arg("y", type)], rng.randrange(2, 4 if depth else 10))
        R.func_ret_value((values[-1], *rng.choices(values, k=rng.randrange(3))))
    return builder.get()


@pytest.mark.parametrize("seed", sample(range(40), 8))
def test_random_graph(seed):
    func = random_graph(seed, "n" if seed % 2 else 5)
    x, y = np.random.default_rng(seed).integers(-9, 10, (2, 5, 6), "int32")
    expected = xtir.execute(func, x, y)
    assert result_difference(expected, xtir.compile(func)(x.copy(), y.copy())) is None
    lowered = relax.transform.LowerRelax()(func)
    assert str(xtir.IRModule.from_op(xtir.ir.parse_mlir(text := str(lowered.op))).op) == text


@pytest.mark.parametrize(
    ("want", "got", "difference"),
    [
        ((2, 3), (2, 3), None),
        ((2, 3), (2, 3, 4), "result is a tuple of 3, not a tuple of 2"),
        ((1, (2, 3)), (1, (2,)), "result[1] is a tuple of 1, not a tuple of 2"),
        (np.empty(0), (2, 3), "result is a tuple of 2, not float64 of shape (0,)"),
    ],
)
def test_results_of_another_structure_differ(want, got, difference):
    assert result_difference(want, got) == difference
