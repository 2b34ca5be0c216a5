"""Relax functions call registered Python functions: on the executor, on a CPU, and on a GPU."""

from functools import partial

import numpy as np
import pytest
from both_packages import Package, assert_same, floats, plain, tvm  # noqa: F401

import xtir
from xtir.script import from_source

X = floats(3, 4)
CALLS = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def negate(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32")):
        for i in range(4):
            with T.sblock("b"):
                vi = T.axis.remap("S", [i])
                b[vi] = -a[vi]

    @R.function(pure=False)
    def main(x: R.Tensor(("n", 4), "float32")):
        n = T.int64()
        with R.dataflow():
            y = R.exp(x)
            sums = R.call_dps_packed(
                "test.sums", (y, 0.5, R.str("both")), out_ty=[R.Tensor((n,), "float32"), R.Tensor((4,), "float32")]
            )
            negated = R.call_dps_packed("negate", (sums[1],), out_ty=R.Tensor((4,), "float32"))
            shifted = R.call_pure_packed("test.shift", sums[0], R.shape([n, 4]), ty_args=R.Tensor((n,), "float32"))
            result = (R.add(shifted, shifted), negated)
            R.output(result, y)
        R.call_packed("test.note", y, n, ty_args=R.Tuple())
        return result
""".replace('("n", 4)', "(n, 4)")
noted = []


def register(package):
    def sums(x, scale, word, rows, columns):
        assert word == "both"
        rows.copyfrom(x.numpy().sum(1) * np.float32(scale))
        columns.copyfrom(x.numpy().sum(0))

    package.register_global_func("test.sums", sums, override=True)
    package.register_global_func("test.shift", lambda x, shape: package.given(x.numpy() + shape[0]), True)
    package.register_global_func("test.note", lambda x, n: noted.append((x, n)) or (), override=True)


def wanted(x):
    return [(np.exp(x).sum(1) / 2 + len(x)) * 2, -np.exp(x).sum(0)]


def test_as_in_tvm(tvm):  # noqa: F811
    register(tvm)
    main = tvm.machine(tvm.parse(CALLS.replace("(n, 4)", '("n", 4)', 1)))["main"]
    noted.clear()
    for x in (X, floats(5, 4)):
        assert_same(plain(main(tvm.given(x))), wanted(x))
    assert [n for _, n in noted] == [3, 5]
    assert tvm.get_global_func("test.shift")(tvm.given(X), (1,)).shape[0] == 3
    assert tvm.get_global_func("test.absent", allow_missing=True) is None
    with pytest.raises(ValueError):
        tvm.get_global_func("test.absent")


@pytest.fixture(scope="module", params=["executor", "llvm", "cuda", "stored"])
def main(request, tmp_path_factory):
    mod = from_source(from_source(CALLS).script())
    mod = xtir.IRModule.from_op(xtir.ir.parse_mlir(str(mod.op)))
    if request.param == "executor":
        return partial(xtir.execute, mod)
    if request.param == "cuda":
        return xtir.compile(mod, "cuda", emulate=True, schedule="default")["main"]
    path = tmp_path_factory.mktemp("packed") / "model.xtir"
    if request.param == "llvm":
        return xtir.compile(mod)["main"]
    xtir.compile(
        xtir.IRModule.from_op(xtir.ir.parse_mlir(str(xtir.relax.transform.LowerRelax()(mod))))
    ).export_library(path)
    return xtir.load(path)["main"]


def test_arguments_outlive_their_call(main):
    register(Package("xtir"))
    noted.clear()
    for x in (X, X + 1, X[:0]):
        assert_same(plain(main(x)), wanted(x))
    assert_same([plain(x) for x, _ in noted], [np.exp(X), np.exp(X + 1), X[:0]])


@pytest.mark.parametrize(
    ("shift", "error", "message"),
    [
        (lambda x, _: 1 // 0, ZeroDivisionError, "by zero"),
        (
            lambda x, _: x[1:],
            xtir.ExecutionError,
            r"must return float32 of shape \(3,\), not float32 of shape \(2,\)",
        ),
        (lambda x, _: (x, x), xtir.ExecutionError, "must return 1 tensors, not 2"),
        (lambda x, _: np.negative(x, out=x), xtir.ExecutionError, "changed one of its inputs"),
    ],
)
def test_failures_reach_the_caller(main, shift, error, message):
    register(Package("xtir"))
    xtir.register_global_func("test.shift", shift, override=True)
    with pytest.raises(error, match=message):
        main(X)
    register(Package("xtir"))
    assert_same(plain(main(X)), wanted(X))


def test_a_compiled_function_may_be_the_callee(capsys):
    head = '@R.function(pure=False)\ndef main(x: R.Tensor((300, 40), "float32")):\n'
    inner = xtir.compile(from_source(f"{head}    return R.nn.softmax(x) + R.exp(x)"))
    body = '    y = R.call_pure_packed("test.inner", R.tanh(x), ty_args=x.ty)\n'
    outer = xtir.compile(
        from_source(f'{head}{body}    R.print(R.const(7), format="is {{}}")\n    return y + R.tanh(x)')
    )
    x = floats(300, 40)
    with pytest.raises(xtir.ExecutionError, match="no function is registered as 'test.inner'"):
        outer(x)
    xtir.register_global_func("test.inner", inner["main"])
    assert_same(plain(outer(x)), plain(inner(np.tanh(x))) + np.tanh(x))
    assert capsys.readouterr().out == "is 7\n"
    with pytest.raises(xtir.XtirError, match="pass override=True"):
        xtir.register_global_func("test.inner", print)


def test_a_rewritten_effect_is_gone(capsys):
    func = from_source(
        '@R.function(pure=False)\ndef f(x: R.Tensor((), "int32")):\n    R.print(x)\n    return x'
    )
    dpl, value = xtir.relax.dpl, xtir.relax.dpl.is_var()
    pattern = dpl.is_call_packed("relax.run.print", [dpl.wildcard(), value])
    rewritten = dpl.rewrite_call(pattern, lambda _, found: xtir.relax.op.print(found[value], 2), func)
    xtir.execute(rewritten, np.int32(1))
    assert capsys.readouterr().out == "1 2\n"
