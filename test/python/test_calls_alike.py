"""A call behaves alike on every target and executor."""

import json
from functools import cache, partial

import numpy as np
import pytest
from test_opencl import device  # noqa: F401

import xtir
from xtir.dialects.signature import stored
from xtir.reference import execute_graph
from xtir.script import from_source

MODULE = from_source("""
@I.ir_module
class Module:
    @T.prim_func
    def fill(kernels: T.Buffer(("n * 2 + 1",), "int32"), self: T.int8, name: T.Buffer(("n", 0))):
        for i in range(n * 2 + 1):
            with T.sblock("fill"):
                vi = T.axis.remap("S", [i])
                kernels[vi] = T.Cast("int32", self)

    @T.prim_func
    def corner(m: T.int64, A: T.Buffer(("m * m",), "int8")):
        for i in range(m * m):
            with T.sblock("corner"):
                vi = T.axis.remap("S", [i])
                A[vi] = T.int8(1)

    @R.function
    def parts(module: R.Tensor(("n",), "int32"), name: R.Tuple(R.Shape(["k", "n + 1"]), R.Prim(value="p"))):
        return R.zeros((k - 2,), "int8"), (R.shape([k * p, n]), name[1], R.tuple()), module

    @T.prim_func(private=True)
    def decrement(N: T.Buffer((), "int32"), rest: T.Buffer((), "int32"), more: T.Buffer((), "bool")):
        rest[()] = N[()] - 1
        more[()] = N[()] > 0

    @R.function(private=True)
    def less(n: R.Tensor((), "int32")):
        return R.call_tir(Module.decrement, (n,), [R.Tensor((), "int32"), R.Tensor((), "bool")])

    @R.function
    def count(n: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
        rest, more = Module.less(n)
        if more:
            y = Module.count(rest)
        else:
            y = rest
        return y

    @T.prim_func
    def steer(A: T.Buffer((8,), "uint8"), C: T.Buffer((2,), "int32"), k: T.uint8, s: T.float16, go: T.bool):
        T.func_attr({"tirx.is_scheduled": True})
        for r in range(C[0]):
            if go and s * T.float16(2) > T.float16(1):
                for b in T.thread_binding(8, thread="blockIdx.x"):
                    A[b] = A[b] + k // T.uint8(3) + T.Cast("uint8", r)
        while C[C[0] - 2] > 0:
            for b in T.thread_binding(1, thread="blockIdx.x"):
                C[1] = C[1] - 1
""")
WAYS = ["executor", "llvm", "cuda", "opencl"]


@cache
def compiled(way):
    return xtir.compile(MODULE, way, schedule="default", emulate=way == "cuda")


@pytest.fixture(params=WAYS)
def function(request):
    """A function of the module, by its name."""
    if request.param == "executor":
        return lambda name: partial(execute, name)
    if request.param == "opencl":
        request.getfixturevalue("device")
    return compiled(request.param).__getitem__


def execute(name, /, *arguments, **named):
    if name in MODULE.prim_funcs:
        return xtir.execute(MODULE[name], *arguments, **named)
    return execute_graph(MODULE, name, *arguments, **named)


def test_arguments_go_by_name(function):
    out = np.zeros(5, "int32")
    assert function("fill")(self=-3, name=np.zeros((2, 0), "float32"), kernels=out) is None
    assert out.tolist() == [-3] * 5
    zeros, numbers, same = function("parts")(name=((4, 6), 7), module=out)
    assert (zeros.tolist(), numbers, same.tolist()) == ([0, 0], ((28, 5), 7, ()), [-3] * 5)


OUT = np.zeros(5, "int32")
EMPTY = np.zeros((2, 0), "float32")


@pytest.mark.parametrize(
    ("name", "arguments", "named", "message"),
    [
        ("fill", [OUT], {}, r"fill takes 3 arguments \(kernels, self, name\), not 1"),
        ("fill", [OUT, 1], {"nam": EMPTY}, "fill has no parameter 'nam'; did you mean name"),
        ("fill", [OUT, 1, EMPTY], {"self": 1}, "argument self of fill is given twice"),
        ("fill", [OUT], {"name": EMPTY}, "argument self of fill is missing"),
        ("fill", [OUT, 1, EMPTY[:1]], {}, r"has shape \(5,\); n is 1, from axis 0 of name"),
        ("corner", [1 << 32, np.zeros(0, "int8")], {}, r"must have shape \(m \* m\), but has shape \(0,\)"),
        ("parts", [OUT, ((4, 5), 7)], {}, r"name\[0\] of parts must have shape \(k, n \+ 1\)"),
        ("parts", [OUT], {"module": OUT}, "argument module of parts is given twice"),
    ],
)
def test_a_refusal_has_the_same_words(function, name, arguments, named, message):
    with pytest.raises(xtir.ArgumentError, match=message):
        function(name)(*arguments, **named)


@pytest.mark.parametrize("way", ["llvm", "cuda"])
def test_a_result_that_cannot_be_is_refused(way):
    parts = compiled(way)["parts"]
    with pytest.raises(xtir.ArgumentError, match=r"k=1, p=7, parts would make a tensor of shape \(-1,\)"):
        parts(OUT, ((1, 6), 7))
    with pytest.raises(xtir.ArgumentError, match="the sizes of parts exceed 64 bits"):
        parts(OUT, ((1 << 17, 6), 1 << 47))


def test_loops_and_branches_around_launches(function):
    sums = np.zeros(8, "uint8")
    counts = np.int32([3, 4])
    function("steer")(sums, counts, 200, 0.75, True)
    assert (sums.tolist(), counts.tolist()) == ([201] * 8, [3, 0])
    with pytest.raises(xtir.BoundsError, match="index 7 is out of bounds for axis 0 of C"):
        function("steer")(sums, np.int32([9, 1]), 200, 0.75, False)


def test_calls_go_a_thousand_deep(function):
    count = function("count")
    with pytest.raises(xtir.ExecutionError, match=r"<string>:35:\d+: calls are nested more than 1000 deep"):
        count(1001)
    assert count(n=1000) == -1


@pytest.mark.parametrize("name", ["fill", "corner", "parts"])
def test_a_signature_survives_json(name):
    signature = compiled("llvm")[name].signature
    text = json.dumps(stored.to_json(signature))
    again = stored.from_json(json.loads(text))
    assert json.dumps(stored.to_json(again)) == text
    for old, new in zip(
        (*signature.leaves, *signature.results), (*again.leaves, *again.results), strict=True
    ):
        assert signature.show(*old.dims) == again.show(*new.dims)
