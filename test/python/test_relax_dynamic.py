"""Sizes that depend on data, branches that differ in shape, loops, and sizes of 1 that broadcast."""

import numpy as np
import pytest

import xtir
from xtir import relax
from xtir.ir import assert_structural_equal, parse_mlir
from xtir.reference import execute_graph
from xtir.script import from_source

SOURCE = """
@I.ir_module
class Module:
    @R.function
    def first(x: R.Tensor(("n", 3), "float32"), count: R.Tensor((1,), "int32")):
        k = T.int64()
        with R.dataflow():
            _ = R.match_cast(R.tensor_to_shape(count), R.Shape([k]))
            y = R.exp(R.strided_slice(x, [0], [0], [k]))
            R.output(y)
        return y, R.sum(y, 0), R.zeros((k, 2), "int32")

    @R.function
    def twice(x: R.Tensor(("n", 3), "float32"), count: R.Tensor((1,), "int32")):
        y = Module.first(x, count)[0]
        return R.concat([y, Module.first(y, count - 1)[0]])

    @R.function
    def reshaped(x: R.Tensor(("n",), "int32"), shape: R.Tensor((2,), "int64")):
        return R.sum(R.reshape(x, R.tensor_to_shape(shape), allowzero=True), 1)

    @R.function
    def cached(x: R.Tensor(("n", 2), "int32"), past: R.Tensor(("p", 2), "int32"), use: R.Tensor((), "bool")):
        if use:
            y = R.concat([past, x])
        else:
            y = x
        return y + 1

    @R.function
    def running(x: R.Tensor(("n", 4), "int32")):
        n = T.int64()
        for i, total in R.loop(n, R.zeros((4,), "int32")):
            new = total + R.take(x, i, axis=0)
            result = R.step(new, new * 2)
        return result

    @R.function
    def doubled(x: R.Tensor(("n",), "int32"), limit: R.Tensor((), "int32")):
        for i, (y, a, b) in R.loop(
            None,
            (x, R.const(0), R.const(1)),
            R.sum(x) < limit,
            ty=R.Tuple(R.Tensor(("m",), "int32"), R.Tensor((), "int32"), R.Tensor((), "int32")),
        ):
            z = R.concat([y, y])
            result = R.step((z, b, a + b), R.sum(z), R.sum(z) < limit)
        return result[0][0], result[0][1], result[1], R.shape_to_tensor([i])

    @R.function
    def windows(x: R.Tensor(("n",), "int32"), count: T.int64):
        for i, _ in R.loop(count):
            for j, total in R.loop(i + 1, R.const(0)):
                inner = R.step(total + R.take(x, j))
            result = R.step((), (R.strided_slice(x, [0], [i], [i + 2]), inner[0]))
        return result[1]

    @T.prim_func(private=True)
    def bump(A: T.Buffer((2,), "int32")):
        for i in range(2):
            with T.sblock("bump"):
                v = T.axis.spatial(2, i)
                A[v] = A[v] + 1

    @R.function
    def updates(x: R.Tensor((2,), "int32")):
        y = x * 2
        for i, _ in R.loop(3):
            result = R.step((), R.call_tir_inplace(Module.bump, (y,), [0], R.Tensor((2,), "int32")))
        return result[1]

    @R.function
    def added(x: R.Tensor(("a", "b"), "int32"), y: R.Tensor(("c", "d"), "int32")):
        return (x * 2 + y) * x

    @R.function
    def by_last(x: R.Tensor((2, "n"), "int32")):
        return x - R.strided_slice(x, [1], [-1], [2**62])

    @R.function
    def products(x: R.Tensor(("a", 2, 3), "int32"), y: R.Tensor(("b", 3, 2), "int32")):
        return R.matmul(x, y)
"""
MODULE = from_source(SOURCE)


def ints(*shape):
    return np.random.default_rng(shape).integers(1, 9, shape, "int32")


@pytest.fixture(scope="module", params=["reference", "cpu", "artifact", "gpu"])
def run(request, tmp_path_factory):
    if request.param == "reference":
        return lambda name, *arguments: execute_graph(MODULE, name, *arguments)
    built = xtir.compile(MODULE, "cuda", emulate=True) if request.param == "gpu" else xtir.compile(MODULE)
    if request.param == "artifact":
        built.export_library(path := tmp_path_factory.mktemp("dynamic") / "module.xtir")
        built = xtir.load(path)
    return lambda name, *arguments: built[name](*arguments)


def same(found, *wanted):
    for pair in zip(found if isinstance(found, tuple) else [found], wanted, strict=True):
        assert pair[0].shape == np.shape(pair[1])
        np.testing.assert_allclose(*pair, rtol=1e-5)


@pytest.mark.parametrize("count", [0, 2, 9])
def test_a_tensor_gives_a_size(run, count):
    x = ints(5, 3).astype("float32") / 9
    y = np.exp(x[:count])
    same(run("first", x, np.int32([count])), y, y.sum(0), np.zeros((count, 2)))
    if count:
        same(run("twice", x, np.int32([count])), np.concatenate([y, np.exp(y[: count - 1])]))


def test_sizes_from_data_are_checked(run):
    same(run("reshaped", ints(6), np.int64([2, 3])), ints(6).reshape(2, 3).sum(1))
    for shape, message in [([-2, -3], "negative"), ([2**48, 0], "too large"), ([4, 2], "elements|equal")]:
        with pytest.raises(xtir.ExecutionError, match=message):
            run("reshaped", ints(6), np.int64(shape))
    with pytest.raises(xtir.ExecutionError):
        run("reshaped", ints(0), np.int64([2**20, 2**44]))  # the product is 0 in 64 bits


def test_branches_differ_in_shape(run):
    x, past = ints(1, 2), ints(3, 2)
    same(run("cached", x, past, np.array(True)), np.concatenate([past, x]) + 1)
    same(run("cached", x, past, np.array(False)), x + 1)


@pytest.mark.parametrize("length", [0, 1, 7])
def test_a_counted_loop(run, length):
    x = ints(length, 4)
    same(run("running", x), x.sum(0), x.cumsum(0) * 2)


@pytest.mark.parametrize(("limit", "steps", "fibonacci"), [(3, 0, 0), (4, 1, 1), (300, 7, 13)])
def test_a_loop_whose_state_grows(run, limit, steps, fibonacci):
    found = run("doubled", np.int32([1, 2]), np.int32(limit))
    same(found, np.tile([1, 2], 2**steps), fibonacci, 6 << np.arange(steps), [steps])


def test_rows_must_have_one_shape(run):
    x = ints(4)
    same(run("windows", x, 3), [x[:2], x[1:3], x[2:]], x.cumsum()[:3])
    same(run("windows", x, 0), np.zeros((0, 0)), [])
    with pytest.raises(xtir.ExecutionError, match="rows of different shapes"):
        run("windows", x, 4)


def test_a_step_does_not_overwrite_what_the_next_reads(run):
    same(run("updates", np.int32([1, 2])), [[3, 5]] * 3)


@pytest.mark.parametrize("shapes", ["3434", "1434", "3114", "3411", "0414", "1104"])
def test_a_symbolic_one_broadcasts(run, shapes):
    x, y = (ints(*map(int, digits)) for digits in (shapes[:2], shapes[2:]))
    same(run("added", x, y), (x * 2 + y) * x)
    same(run("by_last", z := ints(2, x.shape[0])), z - z[:, -1:])
    same(run("products", a := ints(len(x), 2, 3), b := ints(len(y), 3, 2)), a @ b)


@pytest.mark.parametrize("rows", [(2, 3), (0, 2)])
def test_other_sizes_do_not(run, rows):
    with pytest.raises(xtir.ExecutionError, match="do not broadcast"):
        run("added", ints(rows[0], 4), ints(rows[1], 4))


def test_text_and_mutators_keep_the_functions():
    assert_structural_equal(from_source(MODULE.script()), MODULE)
    assert_structural_equal(xtir.IRModule.from_op(parse_mlir(str(MODULE.op))), MODULE)
    for _, func in MODULE.functions_items():
        if isinstance(func, relax.Function):
            assert_structural_equal(relax.PyExprMutator(MODULE).visit_expr(func), func)
    plans = parse_mlir(str(relax.transform.LowerRelax()(MODULE).op))
    assert str(parse_mlir(str(plans))) == str(plans)


def test_a_state_that_changes_needs_a_size():
    with pytest.raises(xtir.ScriptError, match="makes an extent of the state .* where it was n;"):
        from_source(SOURCE.replace('R.Tensor(("m",), "int32")', 'R.Tensor(("n",), "int32")'))
