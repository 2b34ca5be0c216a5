"""An attention is one kernel on the tensor cores, or two if its keys are split, and has the right values."""

import random

import numpy as np
import operators
import pytest
from gpu_support import ON_HARDWARE, TARGET, compile_gpu, needs_executor, require_on_hardware
from onnx import TensorProto, helper
from support import sample, slow

import xtir
from xtir import s_tir
from xtir.backends.cuda import ptx
from xtir.dialects.support import dtypes
from xtir.relax.frontend.onnx import from_onnx
from xtir.script import from_source

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2}
WRITTEN_OUT = """s = R.matmul(R.permute_dims(q, [0, 2, 1, 3]), R.permute_dims(k, [0, 2, 3, 1]))
        p = R.nn.softmax(s * R.const(0.125, "{dtype}") + bias)
        return R.matmul(p, R.permute_dims(v, [0, 2, 1, 3]))"""


class Case:
    """A size that is a letter is symbolic."""

    def __init__(
        self, batch, queries, keys, heads, key_heads, depth, features=None, dtype="float16", **options
    ):
        self.dtype = dtype
        self.shapes = {
            "q": (batch, queries, heads, depth),
            "k": (batch, keys, key_heads, depth),
            "v": (batch, keys, key_heads, features or depth),
        }
        if options.pop("bias", False):
            self.shapes["bias"] = (1, heads, queries, keys)
        self.body = options.pop("body", None)
        self.options = options

    def __repr__(self):
        return f"{list(self.shapes.values())} {self.dtype} {self.options}{' written out' * bool(self.body)}"

    def module(self):
        parameters = ", ".join(
            f"{name}: R.Tensor({shape}, {self.dtype!r})" for name, shape in self.shapes.items()
        )
        arguments = [*self.shapes, *(f"{key}={value!r}" for key, value in self.options.items())]
        body = (self.body or f"return R.nn.attention({', '.join(arguments)})").format(dtype=self.dtype)
        return from_source(
            f"@I.ir_module\nclass Module:\n    @R.function\n    def main({parameters}):\n        {body}"
        )

    def arrays(self, **sizes):
        draw = np.random.default_rng(0).standard_normal
        return [
            draw([sizes.get(size, size) for size in shape]).astype(dtypes.named(self.dtype).numpy)
            for shape in self.shapes.values()
        ]


def compiled(case, target=TARGET):
    if case.dtype == "bfloat16":
        require_on_hardware("sm_80")
    executable = compile_gpu(case.module(), target)
    assert "ex2.approx" in executable.inspect_source() and len(executable.kernels) <= 2
    return executable


def assert_as_defined(case, executable, arrays):
    found = np.asarray(executable["main"](*arrays)).astype("float64")
    expected = np.asarray(xtir.execute(case.module(), *arrays)).astype("float64")
    np.testing.assert_allclose(found, expected, TOLERANCES[case.dtype], TOLERANCES[case.dtype])


@pytest.mark.parametrize(
    ("case", "kernels", "sizes"),
    [
        (
            Case(1, "n", "m", 4, 2, 32, causal_mask="BottomRight"),
            1,
            [(70, 300), (1, 1), (40, 9), (0, 5), (5, 0)],
        ),
        (Case(2, 75, 333, 2, 2, 40, 24, "bfloat16", causal_mask="TopLeft", window_size=20), 1, [(0, 0)]),
        (Case(1, "n", "m", 2, 2, 16, bias=True, body=WRITTEN_OUT), 1, [(33, 201)]),
        pytest.param(Case(2, 1, "m", 8, 2, 64), 2, [(0, 4500), (0, 17), (0, 0)], marks=slow),
        (
            Case(1, 3, 1100, 2, 1, 24, dtype="bfloat16", causal_mask="BottomRight", window_size=700),
            2,
            [(0, 0)],
        ),
    ],
    ids=lambda value: repr(value) if isinstance(value, Case) else "",
)
def test_values(case, kernels, sizes):
    executable = compiled(case)
    assert len(executable.kernels) == kernels
    for n, m in sizes:
        assert_as_defined(case, executable, case.arrays(n=n, m=m))


def drawn(seed):
    draw = random.Random(seed)
    sizes = {
        "b": draw.randint(1, 3),
        "n": draw.choice([1, 2, 17, 64, 130]),
        "m": draw.choice([2, 31, 64, 257, 900]),
    }
    batch, queries, keys = (draw.choice([name, size]) for name, size in sizes.items())
    key_heads = draw.randint(1, 2)
    mask = draw.choice([None, "TopLeft", "BottomRight"])
    options = {"causal_mask": mask, "window_size": draw.choice([None, 1, 50]) if mask else None}
    options |= {"bias": draw.random() < 0.3, "scale": draw.choice([None, -0.1, 1.0])}
    features = draw.choice([8, 20, 64, 72]), draw.choice([None, 7, 48])
    dtype = draw.choice(["float16", "bfloat16"])
    arch = draw.choice(["sm_80", "sm_90a", "sm_120", *["sm_75"] * (dtype == "float16")])
    case = Case(
        batch, queries, keys, key_heads * draw.choice([1, 3, 4]), key_heads, *features, dtype, **options
    )
    return case, sizes, arch


@pytest.mark.parametrize("seed", sample(range(60), 1))
def test_random_attentions(seed):
    case, sizes, arch = drawn(seed)
    executable = compiled(case, TARGET if ON_HARDWARE else f"cuda -arch={arch}")
    assert_as_defined(case, executable, case.arrays(**sizes))


@pytest.mark.parametrize("queries", sample([70, 1], 1))
def test_huge_infinite_and_hidden_logits(queries):
    """A row that sees nothing is NaN. One that sees nothing in its first tiles is not."""
    case = Case(1, queries, "m", 6, 6, 16, bias=True)
    q, k, v, bias = case.arrays(m=300)
    bias[0, 0, :, :200] = -np.inf
    bias[0, 1] = -np.inf
    bias[0, 2, :, 150] = np.inf
    bias[0, 3, :, 299] = np.nan
    bias[0, 4] = np.linspace(-6e4, 6e4, 300)
    assert_as_defined(case, compiled(case), [q, k, v, bias])


LARGE = [
    (Case(*shape, dtype=dtype, **options), arch)
    for shape, options in [
        ((4, 4096, 4096, 32, 32, 64), {}),
        ((1, "n", "m", 32, 8, 128), {"causal_mask": "BottomRight"}),
        (("b", "n", "m", 12, 12, 64), {"bias": True}),
        ((2, 1001, 1001, 16, 16, 80), {"causal_mask": "TopLeft", "window_size": 256}),
        ((1, "n", "n", 8, 1, 256), {"causal_mask": "TopLeft"}),
        (("b", 1, "m", 32, 8, 128), {}),
        ((1, 1, "m", 8, 1, 256), {}),
    ]
    for arch in ("sm_75", "sm_80", "sm_90a", "sm_120")
    for dtype in ("float16", "bfloat16")
    if (arch, dtype) != ("sm_75", "bfloat16")
]


@needs_executor
@pytest.mark.parametrize(("case", "arch"), sample(LARGE, 1), ids=repr)
def test_large_ones_assemble_with_no_spills(case, arch):
    if ptx.toolkit_file("bin/ptxas") is None:
        pytest.skip("ptxas is not here")
    usage = ptx.assemble(compiled(case, f"cuda -arch={arch}").inspect_source(), arch)
    assert not any(used.spilled_bytes or used.stack_bytes for used in usage.values())


@needs_executor
@slow
def test_hidden_tiles_are_skipped_and_the_rest_is_read_in_vectors():
    requests = []
    for mask in (None, "TopLeft"):
        case = Case(1, 512, 512, 1, 1, 64, causal_mask=mask)
        executable = compiled(case)
        executable["main"](*case.arrays())
        rows = executable.traffic()
        reads = [row for row in rows if row.space == "global" and not row.writes]
        assert {row.bytes for row in reads} == {16}
        assert not any(row.bank_conflicts for row in rows) and not any(row.uncoalesced for row in reads)
        requests.append(sum(row.requests for row in reads))
    assert requests[1] < 0.65 * requests[0]


@pytest.mark.parametrize(("dtype", "strict"), [("float32", False), ("float16", True)])
def test_the_stages_stay_apart_in_float32_and_under_strict_math(dtype, strict):
    case = Case(1, 20, 30, 2, 2, 16, dtype=dtype)
    with xtir.transform.PassContext(config={"strict_math": strict}):
        executable = compile_gpu(case.module())
    arrays = case.arrays()
    assert len(executable.kernels) > 2
    np.testing.assert_allclose(executable["main"](*arrays), xtir.execute(case.module(), *arrays), atol=1e-3)


def by_hand():
    """As TVM's operators write it: a division, rounded weights, and the values first."""
    return operators.program(
        "Q[n, 24] K[24, m] V[m, 40] O[n, 40]:float32",
        'i=n j=m d=24: S[i, j] += T.Cast("float32", K[d, j]) * T.Cast("float32", Q[i, d])',
        "i=n j=m: X[i, j] = T.tanh(S[i, j] * 0.1) * 5.0",
        "i=n j=m: M[i] max= X[i, j]",
        "i=n j=m: E[i, j] = T.exp(X[i, j] - M[i])",
        "i=n j=m: L[i] += E[i, j]",
        'i=n j=m: P[i, j] = T.Cast("float16", E[i, j] / L[i])',
        'i=n f=40 j=m: O[i, f] += T.Cast("float32", V[j, f]) * T.Cast("float32", P[i, j])',
        temporaries="S[n, m]:float32 X[n, m]:float32 M[n]:float32 E[n, m]:float32 L[n]:float32 P[n, m]",
        dtype="float16",
    )


def assert_same_by_hand(run):
    for n, m in ((37, 150), (3, 0)):
        draw = np.random.default_rng(0).standard_normal
        inputs = [draw(shape).astype("float16") for shape in [(n, 24), (24, m), (m, 40)]]
        found, expected = np.ones((2, n, 40), "float32")
        run(*inputs, found)
        xtir.execute(by_hand(), *inputs, expected)
        np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_kernel_of_ones_own():
    executable = compile_gpu(by_hand(), schedule="default")
    assert len(executable.kernels) == 1
    assert_same_by_hand(executable)


@pytest.mark.parametrize("splits", [1, 3])
def test_the_primitive_serves_a_cpu_too(splits):
    sch = s_tir.Schedule(by_hand())
    for name in "PE":
        sch.compute_inline(name)
    sch.online_softmax("O", rows=5, keys=7, splits=splits)
    assert_same_by_hand(xtir.compile(from_source(sch.mod.script()), "llvm")["main"])


def test_the_attention_of_onnx_with_a_row_that_sees_nothing():
    def tensor(name, shape, type=TensorProto.FLOAT16):
        return helper.make_tensor_value_info(name, type, shape)

    inputs = [
        *(tensor(name, [1, 2, "n", 16]) for name in "qkv"),
        tensor("mask", ["n", "n"], TensorProto.BOOL),
    ]
    graph = helper.make_graph(
        [helper.make_node("Attention", [*"qkv", "mask"], ["y"])], "g", inputs, [tensor("y", None)]
    )
    module = from_onnx(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]))
    executable = compile_gpu(module)
    assert "ex2.approx" in executable.inspect_source()
    arrays = [
        *np.random.default_rng(0).standard_normal((3, 1, 2, 40, 16)).astype("float16"),
        np.tri(40, k=-1, dtype=bool),
    ]
    found = executable["main"](*arrays)
    assert not found[:, :, 0].any()
    np.testing.assert_allclose(found, xtir.execute(module, *arrays), atol=4e-3)
