"""`xtir run`: its data, its report and its refusals."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import parse

import xtir
from xtir.tools import cli, run_kernel, timing
from xtir.tools.flops import count_flops

ADD = """
@T.prim_func
def add(a: T.handle, b: T.handle, c: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, 2), "float32")
    B = T.match_buffer(b, (n, 2), "float32")
    C = T.match_buffer(c, (n, 2), "float32")
    for i, j in T.grid(n, 2):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = C[vi, vj] + A[vi, vj] * B[vi, vj]
"""
FILL = """
@T.prim_func
def fill(value: T.float32, b: T.handle):
    n = T.int64()
    B = T.match_buffer(b, (n,), "float32")
    for i in range(n):
        B[i] = value
"""
GATHER = """
@T.prim_func
def gather(At: T.Buffer((2,), "int32"), A: T.Buffer((2,), "int32"), B: T.Buffer((2,), "int32")):
    for i in range(2):
        B[i] = A[At[i]]
"""
X = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `xtir run` on some text in an empty folder, and gives the exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "BUDGET_SECONDS", 0.01)

    def call(text, *options, file="kernel.py", inputs=None):
        if text is not None:
            Path(file).write_text(text)
        if inputs is not None:
            np.savez("in.npz", **inputs)
            options = (*options, "--inputs", "in.npz")
        try:
            status = cli.main(["run", file, *options])
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    return call


def results(command, text, *options, **keywords):
    status, printed = command(text, "--check", "--output", "out.npz", *options, **keywords)
    assert status == 0, printed
    with np.load("out.npz") as archive:
        return dict(archive)


@pytest.mark.parametrize(
    ("inputs", "start"),
    [
        ({"A": X, "B": X}, 0),
        ({"A": X, "B": X, "C": X}, X),
        ({"arr_0": X, "arr_1": X, "arr_2": X}, X),
        ({"arr_0": np.asfortranarray(X), "B": X.astype(">f4")}, 0),
    ],
)
def test_output_is_that_of_one_call(command, inputs, start):
    found = results(command, ADD, inputs=inputs)
    assert list(found) == ["C"]
    np.testing.assert_array_equal(found["C"], start + X * X)


def test_every_timed_call_starts_from_the_inputs(command):
    text = """
@T.prim_func
def advance(At: T.Buffer((1,), "int32"), A: T.Buffer((1,), "int32")):
    A[At[0]] = 5
    At[0] = At[0] + 1
"""
    found = results(command, text, inputs={})
    assert {name: array.tolist() for name, array in found.items()} == {"At": [1], "A": [5]}


def test_seeds_and_sizes(command):
    first, again, other = (results(command, ADD, "--size", "n=5", "--seed", seed)["C"] for seed in "112")
    assert first.shape == (5, 2)
    assert (first == again).all() and (first != other).any()
    assert results(command, ADD, "--size", "n=0")["C"].shape == (0, 2)


def test_scalars_and_sizes_of_outputs(command):
    assert results(command, FILL, "--size", "n=3", inputs={"value": 1.5})["B"].tolist() == [1.5] * 3


def test_an_index_scalar_follows_from_the_arrays(command):
    text = """
@T.prim_func
def last(n: T.int32, a: T.handle, B: T.Buffer((), "float32")):
    A = T.match_buffer(a, (n, 2), "float32")
    B[()] = A[n - 1, 1]
"""
    assert results(command, text, inputs={"A": X})["B"] == 5
    assert results(command, text, inputs={"n": 3, "A": X})["B"] == 5
    assert "n is 2" in command(text, inputs={"n": 2, "A": X})[1]
    assert "n must be one integer" in command(text, inputs={"n": 3.0, "A": X})[1]


def test_bfloat16_survives_under_any_name(command):
    text = """
@T.prim_func
def double(file: T.Buffer((3, 2), "bfloat16")):
    for i, j in T.grid(3, 2):
        file[i, j] = file[i, j] + file[i, j]
"""
    results(command, text, inputs={"arr_0": X.astype(ml_dtypes.bfloat16)})
    Path("out.npz").rename("first.npz")
    found = results(command, text, "--inputs", "first.npz")
    np.testing.assert_array_equal(found["file"].view(ml_dtypes.bfloat16).astype(np.float32), X * 4)


def test_mlir_parameters_with_like_names(command):
    text = """func.func @copy(%A: memref<3x2xf32>, %A_1: memref<3x2xf32>) {
      tirx.for %i < 3 { %a = tirx.load %A[%i, 0]  tirx.store %a, %A_1[%i, 1] }
      return
    }"""
    assert results(command, text, file="kernel.mlir", inputs={"A": X})["A_1"][:, 1].tolist() == [0, 2, 4]


def test_choosing_a_function(command):
    assert command(ADD + FILL) == (
        1,
        "error: kernel.py has several functions; choose one with --function: add, fill\n",
    )
    assert "function fill" in command(ADD + FILL, "--function", "fill")[1]
    assert "function main" in command(ADD + GATHER.replace("gather", "main"))[1]
    assert "function add" in command(ADD, "--function", "add")[1]


def test_a_wrong_result_fails_the_check_and_is_not_saved(command, monkeypatch):
    wrong = xtir.compile(parse(ADD.replace("] * B[", "] - B[")))
    monkeypatch.setattr(run_kernel.compiler, "compile", lambda *_, **__: wrong)
    status, printed = command(ADD, "--check", "--output", "out.npz")
    assert status == 1 and "check failed: C[" in printed
    assert os.listdir() == ["kernel.py"]


@pytest.mark.parametrize(
    ("text", "options", "inputs", "message"),
    [
        (None, [], None, "cannot read kernel.py: No such file"),
        ("def f(:", [], None, "kernel.py:1:"),
        ("open('ran', 'w')", [], None, "there is no @T.prim_func"),
        (ADD, ["--function", "ad"], None, "did you mean add?"),
        (ADD, ["--target", "tpu"], None, "unknown target kind"),
        (ADD, ["--target", ""], None, "cannot read the target"),
        (ADD, ["--schedule", "fast"], None, "--schedule takes default, none or"),
        (ADD, ["--schedule", "absent.mlir"], None, "cannot read absent.mlir"),
        (ADD, ["--size", "m=3"], None, "no symbolic size 'm'; its sizes are n"),
        (ADD, ["--size", "n"], None, "NAME=VALUE"),
        (ADD, ["--size", "n=-1"], None, "not a whole number"),
        (ADD, ["--size", f"n={2**62}"], None, "no memory for A"),
        (ADD, ["--seed", "x"], None, "not a whole number"),
        (ADD, ["--inputs", "kernel.py"], None, "not an .npz file"),
        (ADD, ["--output", "absent/out.npz"], None, "cannot write absent/out.npz"),
        (ADD, ["--output", "."], None, "cannot write ."),
        (ADD, ["--output", "-"], None, "--output takes a file name"),
        (ADD, [], {"A": X}, "no array B, which is an input"),
        (ADD, [], {"A": X, "B": X, "D": X}, "'D', which is no parameter; the parameters are A, B, C"),
        (ADD, [], {"A": X, "B": X, "arr_0": X}, "gives A twice"),
        (ADD, [], {"A": X, "B": X[:2]}, "but has shape (2, 2)"),
        (ADD, [], {"A": X, "B": X[0]}, "B must have shape (n, 2), not (2,)"),
        (ADD, [], {"A": X, "B": X.astype(np.float64)}, "must have dtype float32"),
        (ADD, [], {"A": X, "B": X.astype(str)}, "must have dtype float32"),
        (ADD, [], {"A": X, "B": X.astype(object)}, "B holds Python objects"),
        (ADD, ["--size", "n=4"], {"A": X, "B": X}, "--size n=4 does not fit A"),
        (FILL, [], {"value": 1}, "add --size n=VALUE"),
        (FILL, ["--size", "n=1"], {"value": X}, "must be a scalar"),
        (GATHER, [], {"At": np.int32([0, 9]), "A": np.int32([0, 0])}, "index 9 is out of bounds"),
    ],
)
def test_refusals(command, text, options, inputs, message):
    status, printed = command(text, *options, inputs=inputs)
    assert status in (1, 2) and message in printed
    assert set(os.listdir()) <= {"kernel.py", "in.npz"}


def test_an_unknown_language(command):
    assert "must end in .py, .mlir, .onnx or .pt2" in command(ADD, file="kernel.txt")[1]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damaged_archives(command, save):
    save("in.npz", A=X, B=X)
    data = Path("in.npz").read_bytes()
    for at in range(2, len(data) // 3, 11):
        for damaged in (data[:at], data[:at] + b"\xff" * 200 + data[at + 200 :]):
            Path("in.npz").write_bytes(damaged)
            status, printed = command(ADD, "--inputs", "in.npz")
            assert status == 1 and "cannot read in.npz" in printed


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--version"])
    assert capsys.readouterr().out == f"xtir {xtir.__version__}\n"


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("for i in range(1, 8, 3):\n        A[i] = T.exp(A[i]) * A[i] + 1", 9),
        ("for i in range(8):\n        for j in range(i):\n            A[i] += A[j]", 28),
        ("for i in range(8):\n        N[0] = N[0] + i", 0),
        ("for i in range(N[0]):\n        A[0] += 1", None),
        ("while A[0] < 1:\n        A[0] += 1", None),
        (
            """for i, k in T.grid(8, 5):
        with T.sblock("A"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                A[vi] = T.sqrt(T.Cast("float32", N[0]))
            A[vi] += 1""",
            48,
        ),
    ],
)
def test_counting_operations(body, count):
    func = parse(
        f'@T.prim_func\ndef f(A: T.Buffer((8,), "float32"), N: T.Buffer((1,), "int32")):\n    {body}'
    )
    assert count_flops(func.op, {}) == count


def test_a_profile_puts_no_timers_in_its_ceilings():
    from xtir.tools import ceilings

    with xtir.transform.PassContext(config={"tirx.instrument_lwp": True, "s_tir.lwp_max_depth": 2}):
        kernel = ceilings._kernel(xtir.target.Target("llvm"), 3, "S[v, lane] + 1.0")
    assert not kernel.profile()
