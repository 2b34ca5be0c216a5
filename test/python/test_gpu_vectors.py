"""The GPU rules read bytes, packed weights and rows of symbolic length in whole vectors."""

import itertools
import re

import numpy as np
import pytest
from gpu_support import (
    assert_assembles,
    assert_right,
    build,
    close,
    compile_gpu,
    needs_executor,
    tensor_matmul,
)
from operators import program
from support import sample

import xtir
from xtir.dialects.executor.samples import sample_arguments
from xtir.script import from_source


def global_loads(executable):
    return [row for row in executable.traffic() if row.space == "global" and not row.writes]


@needs_executor
@pytest.mark.parametrize(
    ("shape", "a", "b"),
    sample(
        list(
            itertools.product(
                [(32, 64, 128), (33, 20, 70), ("m", "n", "k")], ["i, r", "r, i"], ["r, j", "j, r"]
            )
        ),
        5,
    ),
)
def test_a_product_of_bytes_has_no_bank_conflicts(shape, a, b):
    func = tensor_matmul(*shape, a, b, "int8", "int32")
    rows = assert_right(func, schedule="default", sizes=[{"m": 18, "n": 21, "k": 70}]).traffic()
    assert any(row.space == "shared" for row in rows)
    assert [row for row in rows if row.bank_conflicts] == []


def quantized(m, n, k, bits=4, word="uint32", group=32, layout="nk", dtype="float16", zeros=False):
    """With no `group`, a row has one scale."""
    packing = np.dtype(word).itemsize * 8 // bits

    def at(name, row, step):
        return f"{name}[{row}, {step}]" if layout == "nk" else f"{name}[{step}, {row}]"

    value = at("Q", "j", f"r // {packing}")
    if packing > 1:
        value += f' >> T.Cast("{word}", r % {packing} * {bits}) & T.{word}({2**bits - 1})'
    names = "SZ" if zeros else "S"
    declared = " ".join(at(name, n, k // group) if group else f"{name}[{n}]" for name in names)
    scale, zero = (at(name, "j", f"r // {group}") if group else f"{name}[j]" for name in "SZ")
    return program(
        f"A[{m}, {k}] {at('Q', n, k // packing)}:{word} {declared} Y[{m}, {n}]",
        f'j={n} r={k}: B[j, r] = (T.Cast("{dtype}", {value}) - {zero if zeros else f"T.{dtype}(7)"}) * {scale}',
        f'i={m} j={n} r={k}: C[i, j] += T.Cast("float32", A[i, r]) * T.Cast("float32", B[j, r])',
        f'i={m} j={n}: Y[i, j] = T.Cast("{dtype}", C[i, j])',
        temporaries=f"B[{n}, {k}] C[{m}, {n}]:float32",
        dtype=dtype,
    )


FORMATS = [(4, "uint32", 32), (4, "uint8", 128), (8, "int8", 0), (8, "uint8", 64)]
SHAPES = [(1, 16, 128), (3, 13, 256), (2, "n", 128), ("m", 16, 128)]
DECODED = list(itertools.product(SHAPES, FORMATS, ["nk", "kn"], ["float16", "bfloat16", "float32"]))


@pytest.mark.parametrize(("shape", "format", "layout", "dtype"), sample(DECODED, 8), ids=str)
def test_decoding_keeps_results(shape, format, layout, dtype):
    func = quantized(*shape, *format, layout, dtype, zeros=format[1] == "uint8")
    assert len(assert_right(func, schedule="default", sizes=[{"m": 3, "n": 11}]).kernels) == 1


@needs_executor
@pytest.mark.parametrize("layout", ["nk", "kn"])
def test_each_word_is_read_once_in_a_vector(layout):
    """What does not grow with the batch is the weights."""
    n, k = 32, 4096
    wide = []
    for m in (1, 2):
        executable = compile_gpu(func := quantized(m, n, k, layout=layout), schedule="default")
        executable(*sample_arguments(func.op))
        rows = global_loads(executable)
        wide.append(sum(row.requests for row in rows if row.bytes == 16))
        assert sum(row.requests * row.bytes * 32 for row in rows if row.bytes < 16) == n * k // 32 * 2
    assert (2 * wide[0] - wide[1]) * 16 * 32 == n * k // 2


@pytest.mark.parametrize(
    "arguments",
    sample(
        [
            (4, 14336, 4096, 4, "uint32", 128, "nk", "float16", True),
            (1, 896, 896, 4, "uint8", 64, "nk", "bfloat16"),
            (2, 4096, 14336, 4, "uint32", 64, "kn", "float32", True),
            (1, 4096, 4096, 8, "int8", 0, "kn"),
            (8, 4864, 11008, 4, "uint8", 64, "kn", "float32", True),
        ],
        2,
    ),
    ids=str,
)
def test_large_decoding_kernels_have_no_spills(arguments):
    executable = compile_gpu(quantized(*arguments), "cuda", schedule="default")
    assert not re.search(r"ld\.global\S*\.[bsu]8\b", executable.inspect_source())
    for arch in ("sm_80", "sm_90"):
        assert_assembles(executable, arch)


DECODING_OPERATORS = """
@R.function
def main(x: R.Tensor((2, 128), "float32"), q: R.Tensor((24, 16), "uint32"), s: R.Tensor((24, 4, 1), "float32")):
    shifted = R.right_shift(R.expand_dims(q, -1), R.const([0, 4, 8, 12, 16, 20, 24, 28], "uint32"))
    values = R.astype(R.reshape(R.bitwise_and(shifted, R.const(15, "uint32")), (24, 4, 32)), "float32")
    return R.matmul(x, R.permute_dims(R.reshape(values * s, (24, 128))))
"""


def test_operators_that_decode_join_their_product():
    random = np.random.default_rng(0)
    x, s = (random.random(shape, "float32") for shape in ((2, 128), (24, 4, 1)))
    q = random.integers(0, 1 << 32, (24, 16), "uint32")
    executable = compile_gpu(func := from_source(DECODING_OPERATORS))
    assert len(executable.kernels) == 1
    assert close(executable(x, q, s), xtir.execute(func, x, q, s))


def scaled_rows(dtype):
    return program("X[b, m, n] W[n] Y[b, m, n]", "h=b i=m j=n: Y[h, i, j] = X[h, i, j] * W[j]", dtype=dtype)


@needs_executor
@pytest.mark.parametrize(
    "text", ["softmax('m', 'n')", "rms_norm('m', 'n')", "matmul(1, 'm', 'n', b='j, r')", "float16"]
)
def test_rows_of_symbolic_length(text):
    """They go in vectors if they are aligned, and else neighbouring threads take neighbouring elements."""
    func = scaled_rows(text) if text == "float16" else build(text)
    executable = assert_right(func, schedule="default", sizes=[{"b": 2, "m": 2, "n": 520}])
    assert len(executable.kernels) == 1
    assert sum(row.requests for row in global_loads(executable) if row.bytes < 16) <= 2
    executable = assert_right(func, schedule="default", sizes=[{"b": 2, "m": 2, "n": n} for n in (131, 1)])
    assert [row for row in executable.traffic() if row.uncoalesced] == []
    assert_assembles(executable, "sm_90")
