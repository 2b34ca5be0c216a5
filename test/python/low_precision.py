"""Products of narrow numbers, and the means to check them on any CPU. The tests under qemu use them too."""

import re

import ml_dtypes  # noqa: F401, it gives NumPy the name bfloat16
import numpy as np
from support import parse

import xtir
from xtir.dialects.executor.graphs import signature_of
from xtir.relax import transform
from xtir.schedule.dlight.apply import ApplyTargetRules
from xtir.script import tirx as T
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as R
from xtir.target import Target


def drawn(shape, dtype, seed=0):
    """Bytes are often at the ends of their range. Floats are small integers, so that sums are exact."""
    random = np.random.default_rng(seed)
    if "float" in dtype:
        return random.integers(-4, 5, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return (
        random.integers(limits.min - 100, limits.max + 200, shape).clip(limits.min, limits.max).astype(dtype)
    )


def weights(*shape, spread=30, dtype="int8", zero=0):
    """Centered, as int32. Like trained ones they have tails that reach the ends of the range."""
    values = np.random.default_rng(sum(shape)).standard_t(4, shape) * spread * 0.7
    values = values.round().clip(-128, 127) + (128 if dtype == "uint8" else 0)
    return R.const(values.astype(dtype)).astype("int32") - zero


def graph(text, shape, dtype, **given):
    """A function of one tensor `x`, which is `i` as int32."""
    with IRBuilder() as builder, R.function():
        R.func_name("main")
        x = R.arg("x", R.Tensor([T.Var(n, "int64") if isinstance(n, str) else n for n in shape], dtype))
        names = {"R": R, "w": weights, "x": x, "conv": R.nn.conv2d, **given}
        names |= {"i": x.astype("int32"), "c": lambda *shape: R.const(drawn(shape, dtype, 1))}
        R.func_ret_value(eval(text, names))
    return xtir.IRModule.from_expr(builder.get())


def scheduled(mod, target):
    """With the kernels that `target` would get. Compiled for another CPU, each dot product is expanded."""
    with Target(target):
        steps = transform.LowerRelax().steps(mod.op)
        fused = xtir.transform.Sequential(steps[: steps.index(transform.LowerToPlan())])(mod)
        return ApplyTargetRules()(fused)


def assert_exact(mod, executable, shape, dtype):
    for size in (1, 2, 37) if signature_of(mod["main"].op).sizes else (0,):
        x = drawn([size if isinstance(n, str) else n for n in shape], dtype)
        np.testing.assert_array_equal(executable(x), xtir.execute(mod, x))


def matmul(m, n, k, a, b, transposed=False):
    total = "float32" if "float" in a else "int32"
    shape, element = ((n, k), "vj, vk") if transposed else ((k, n), "vk, vj")
    return parse(f"""
        @T.prim_func
        def main(A: T.Buffer(({m}, {k}), "{a}"), B: T.Buffer({shape}, "{b}"), C: T.Buffer(({m}, {n}), "{total}")):
            for i, j, k in T.grid({m}, {n}, {k}):
                with T.sblock("C"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        C[vi, vj] = 0
                    C[vi, vj] = C[vi, vj] + T.Cast("{total}", A[vi, vk]) * T.Cast("{total}", B[{element}])
        """)


def assert_multiplies(executable, m, n, k, a, b, transposed=False):
    lhs, rhs = drawn((m, k), a), drawn((k, n), b, 1)
    result = np.ones((m, n), "float32" if "float" in a else "int32")
    executable(lhs, np.ascontiguousarray(rhs.T) if transposed else rhs, result)
    np.testing.assert_array_equal(result, lhs.astype(int) @ rhs.astype(int))


def assert_runs_in_registers(assembly, instruction, fewest):
    """The innermost loops with the instruction leave the stack alone, and one has it `fewest` times."""
    loops = re.findall(r"(?ms)^(\.LBB\w+):\n((?:(?!^\.LBB).)*?)\s\1$", assembly)
    bodies = [body for _, body in loops if instruction in body]
    assert max((body.count(instruction) for body in bodies), default=0) >= fewest
    for body in bodies:
        assert not re.search(r"%rsp\b|\[sp\b|\[x29, #-|Spill|Reload", body), body


INTEGER_PRODUCTS = [
    ("R.matmul(i - 3, w(256, 80))", (50, 256), "uint8"),
    ("R.matmul(i - -5, w(192, 44, spread=6))", ("b", "n", 192), "int8"),
    ("conv(i - 100, w(40, 32, 3, 3), 2, 1)", (1, 32, 12, 12), "uint8"),
    ("conv(i - 7, w(32, 3, 5, 5, dtype='uint8', zero=120), 2, [2, 1, 0, 3])", (2, 3, 11, 13), "int8"),
    (
        "R.matmul(i - R.max(i, -1, True), w(30, 20, dtype='uint8', zero=R.arange(20, dtype='int32')))",
        (6, 30),
        "uint8",
    ),
    ("R.matmul(i, w(64, 48, spread=200))", (40, 64), "uint8"),
    ("R.matmul(i - 9, w(128, 100))", (1, 128), "uint8"),
    ("R.matmul(i - 9, R.permute_dims(x, [0, 2, 1]).astype('int32') - 200)", (2, 18, 24), "uint8"),
    ("R.matmul(R.permute_dims(x).astype('int32') - 1, w(64, 32))", (64, 24), "uint8"),
    ("R.linear(x, c(48, 64), out_dtype='int32')", (10, 64), "int8"),
    ("conv(i - R.max(x).astype('int32'), w(24, 16, 3, 3), 1, 2, 2)", ("b", 16, 6, 7), "uint8"),
    ("conv(i - 1, w(64, 8, 3, 3), 1, 1, groups=2)", (1, 16, 6, 6), "uint8"),
    ("conv(i - 1, w(24, 1, 3, 3, zero=3), 1, 1, groups=24)", (1, 24, 6, 6), "int8"),
    ("conv(i - 1, w(64, 128, 1, 1), 2)", (2, 128, 11, "n"), "uint8"),
    ("R.nn.conv1d(i - 1, w(32, 64, 5), 1, 2)", (2, 64, "n"), "uint8"),
    ("R.nn.conv3d(i - 1, w(16, 32, 2, 3, 2), [1, 2, 1], 1)", (1, 32, 3, 6, 5), "uint8"),
    ("R.matmul(i - 1, w(8192, 32))", (8, 8192), "uint8"),
    ("conv(i - 100, w(64, 64, 3, 3, spread=200), 1, 1)", (1, 64, 22, 27), "uint8"),
]
FLOAT_PRODUCTS = [
    ("R.matmul(x, c(32, 80), 'float32')", (14, 32), "bfloat16"),
    ("conv(x, c(32, 10, 3, 3), 1, 1, out_dtype='float32')", (1, 10, 6, 7), "bfloat16"),
    ("R.linear(x, c(40, 31), out_dtype='float32')", ("n", 31), "bfloat16"),
    ("conv(x, c(48, 8, 3, 3), 1, 1, out_dtype='float32')", (1, 8, 6, 7), "float16"),
]
MATMULS = [
    (14, 70, 32, "bfloat16", "bfloat16"),
    (20, 64, 24, "uint8", "int8"),
    (16, 50, 32, "int8", "int8", True),
    (9, 33, 18, "bfloat16", "bfloat16", True),
    (20, 100, 9, "float16", "float16"),
    (7, 40, 12, "int8", "uint8"),
    (7, 40, 13, "uint8", "int8"),
    (12, 32, 20, "int16", "int8"),
]
