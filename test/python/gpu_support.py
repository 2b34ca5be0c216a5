"""What the GPU tests share. They run on the GPU executor, and under `make test-gpu` on hardware."""

import os
import re

import numpy as np
import operators
import pytest

import xtir
from xtir.backends.cuda import ptx
from xtir.dialects.executor.samples import copies, mismatch, sample_arguments
from xtir.dialects.support.gpus import ARCHITECTURES

ON_HARDWARE = bool(os.environ.get("XTIR_TEST_GPU"))
TARGET = os.environ.get("XTIR_TEST_GPU") or "cuda"
needs_executor = pytest.mark.skipif(ON_HARDWARE, reason="it tests the GPU executor's own checks")


def require_on_hardware(arch):
    """The GPU executor runs the code of any architecture."""
    if ON_HARDWARE and not ARCHITECTURES[arch].runs_on(
        xtir.target.Target.from_device("cuda:0").gpu.capability
    ):
        pytest.skip(f"this GPU lacks the instructions of {arch}")


def compile_gpu(func, target=TARGET, **options):
    return xtir.compile(func, target, emulate=not ON_HARDWARE, **options)


def assert_right(original, scheduled=None, *, sizes=({},), **options):
    """Compare the GPU with the reference executor on `original` at each of `sizes`. Returns the executable."""
    executable = compile_gpu(scheduled or original, **options)
    for each in sizes:
        arguments = sample_arguments(original.op, sizes=each, whole=True)
        expected, found = copies(arguments), copies(arguments)
        xtir.execute(original, *expected)
        executable(*found)
        assert mismatch(original.op, expected, found) is None
    return executable


def assert_assembles(executable, arch):
    """With all of each thread's values in registers."""
    if ptx.toolkit_file("bin/ptxas") is None:
        pytest.skip("ptxas is not here")
    text = ptx.generate(
        [kernel.text for kernel in executable.kernels], xtir.target.Target(f"cuda -arch={arch}")
    )
    usage = ptx.assemble(text, arch)
    assert len(usage) == len(executable.kernels)
    assert [name for name, used in usage.items() if used.spilled_bytes or used.stack_bytes] == []
    assert not any(used.is_serialized for used in usage.values())


def tensor_matmul(m, n, k, a="i, r", b="r, j", dtype="float16", sums="float32"):
    shapes = [re.sub(r"\w", lambda x: str({"i": m, "j": n, "r": k}[x[0]]), side) for side in (a, b)]
    return operators.program(
        f"A[{shapes[0]}]:{dtype} B[{shapes[1]}]:{dtype} C[{m}, {n}]:{sums}",
        f'i={m} j={n} r={k}: C[i, j] += T.Cast("{sums}", A[{a}]) * T.Cast("{sums}", B[{b}])',
    )


def half_dense(batch, m, n, k):
    """Batched, with a scaled operand, a bias and an activation, and a result in float16."""
    return operators.program(
        f"A[{batch}, {m}, {k}] W[{n}, {k}] S[{n}] Y[{batch}, {m}, {n}]",
        f"j={n} r={k}: B[j, r] = W[j, r] * S[j]",
        f'h={batch} i={m} j={n} r={k}: C[h, i, j] += T.Cast("float32", A[h, i, r]) * T.Cast("float32", B[j, r])',
        f'h={batch} i={m} j={n}: Y[h, i, j] = T.max(T.Cast("float16", C[h, i, j]) + S[j], T.float16(0))',
        temporaries=f"B[{n}, {k}] C[{batch}, {m}, {n}]:float32",
        dtype="float16",
    )


def four_bit(m, n, k):
    """Weights of four bits, eight to a word, with a scale for every 32."""
    value = 'T.Cast("float32", Q[j, r // 8] >> T.Cast("uint32", r % 8 * 4) & T.uint32(15))'
    return operators.program(
        f"A[{m}, {k}] Q[{n}, {k // 8}]:uint32 S[{n}, {k // 32}] C[{m}, {n}]",
        f"j={n} r={k}: B[j, r] = ({value} - 7.0) * S[j, r // 32]",
        f"i={m} j={n} r={k}: C[i, j] += A[i, r] * B[j, r]",
        temporaries=f"B[{n}, {k}]",
    )


def rms_norm(m, n):
    return operators.program(
        f"X[{m}, {n}] W[{n}] Y[{m}, {n}]",
        f"i={m} j={n}: Q[i, j] = X[i, j] * X[i, j]",
        f"i={m} r={n}: S[i] += Q[i, r]",
        f'i={m} j={n}: Y[i, j] = X[i, j] * T.rsqrt(S[i] / T.Cast("float32", {n}) + 1e-5) * W[j]',
        temporaries=f"Q[{m}, {n}] S[{m}]",
    )


def build(text):
    return eval(text, vars(operators) | globals())


def close(found, expected, tolerance=1e-4):
    found, expected = (np.asarray(array).astype("float64") for array in (found, expected))
    return found.shape == expected.shape and np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(
        expected
    )
