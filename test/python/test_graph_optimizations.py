"""Packed weights, channels-last layouts, Winograd, bytes and attention keep a model's results."""

import re

import numpy as np
import pytest
from support import sample, slow

import xtir
from xtir import script
from xtir.dialects.executor.graphs import result_difference, signature_of
from xtir.dialects.executor.samples import sample_inputs
from xtir.relax import transform
from xtir.schedule.dlight.apply import ApplyTargetRules
from xtir.script import tirx as T
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as R
from xtir.target import Target

TARGETS = ["llvm -mcpu=znver4", "llvm -mcpu=haswell", "llvm -mcpu=neoverse-n1"]


def weight(*shape, dtype="float32"):
    values = np.random.default_rng(sum(shape)).normal(0, 1 if "float" in dtype else 40, shape)
    return R.const((abs(values) if dtype == "uint8" else values).astype(dtype))


def graph(text, *shape, dtype="float32"):
    """A function of one tensor `x`."""
    with IRBuilder() as builder, R.function():
        R.func_name("main")
        x = R.arg("x", R.Tensor([T.Var(n, "int64") if isinstance(n, str) else n for n in shape], dtype))
        R.func_ret_value(eval(text, {"R": R, "w": weight, "x": x, "conv": R.nn.conv2d}))
    return xtir.IRModule.from_expr(builder.get())


def assert_right(mod, target="llvm"):
    """Lowered for `target`, and run here."""
    with Target(target):
        steps = transform.LowerRelax().steps(mod.op)
        fused = xtir.transform.Sequential(steps[: steps.index(transform.LowerToPlan())])(mod)
    executable = xtir.compile(mod if target == "llvm" else fused)
    for size in (5, 1, 23)[: 1 + 2 * bool(signature_of(mod["main"].op).sizes)]:
        sizes = {symbol.value: size for symbol in signature_of(mod["main"].op).sizes}
        arguments = sample_inputs(signature_of(mod["main"].op), 0, sizes)
        if arguments[0].itemsize == 1:
            arguments[0][...] = np.random.default_rng(0).integers(0, 256, arguments[0].shape)
        assert result_difference(xtir.execute(mod, *arguments), executable(*arguments)) is None
    return fused, executable.inspect_source()


PRODUCTS = [
    ("R.nn.gelu(R.matmul(x, w(24, 192)) + w(192))", (13, 24)),
    ("R.matmul(x, w(40, 150)) + w(150)", ("b", "n", 40)),
    ("R.linear(x, w(1000, 130))", (1, 130)),
    ("R.matmul(w(100, 200), x)", (200,)),
    ("R.matmul(x, w(3, 16, 100))", (3, 9, 16)),
    ("R.matmul(x, w(9000, 128))", (14, 9000)),
    ("R.einsum([x, w(130, 5, 7)], 'iab,jba->ij')", (9, 7, 5)),
    ("R.matmul(x, w(300, 130, dtype='float16').astype('float32'))", (1, 300)),
    ("R.linear(x, w(200, 300, dtype='int8').astype('float32') * w(200, 1))", ("n", 300)),
    ("conv(x, w(100, 3, 5, 5), 2, 2)", ("b", 3, 17, 15)),
    ("conv(x, w(256, 4, 3, 3), 1, 2, 2, groups=2)", (1, 8, 9, 9)),
    ("R.nn.conv1d(x, w(130, 90, 3), 1, 1)", (2, 90, "n")),
    ("R.nn.conv2d_transpose(x, w(9, 130, 3, 3), 2)", (1, 9, 4, 5)),
]


@pytest.mark.parametrize(("text", "shape"), PRODUCTS)
def test_weights_are_read_in_panels(text, shape):
    fused, code = assert_right(graph(text, *shape))
    assert " % " in fused.script() and "masked.gather" not in code


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("text", "shape"), PRODUCTS[1::4])
def test_the_panels_of_other_cpus_keep_results(text, shape, target):
    assert_right(graph(text, *shape), target)


@pytest.mark.parametrize(
    "text",
    [
        "R.nn.max_pool2d(R.nn.relu(y + w(16, 1, 1)), 3, 2, 1)",
        "R.nn.relu6(conv(y, w(16, 1, 3, 3), 2, 1, groups=16) * w(16, 1, 1))",
        "y * R.sigmoid(conv(R.mean(y, [2, 3], True), w(16, 16, 1, 1)))",
        "R.concat([R.split(y, 2, 1)[1], x, R.nn.avg_pool2d(y, 3, 1, 1)], 1)",
        "R.reshape(R.permute_dims(R.reshape(y, [2, 4, 4, 7, 6]), [0, 2, 1, 3, 4]), [2, 16, 7, 6])",
        "R.nn.group_norm(R.nn.pad(y, [0, 0, 0, 0, 1, 2, 0, 3]), w(16), w(16), 4, 1, [2, 3])",
        "R.image.resize2d(R.nn.prelu(y, w(16)), [9, 12])",
        "R.nn.softmax(R.sum(R.strided_slice(y, [1, -1], [2, 1], [9, 5]), 2), 1)",
        "R.nn.batch_flatten(y) + R.reshape(R.cumsum(y, 1), [2, -1])",
    ],
)
def test_operators_follow_the_channels(text):
    mod = graph(f"(lambda y: {text})(conv(x, w(16, 3, 3, 3), 1, 1))", 2, 3, 7, 6)
    converted = transform.DeadCodeElimination()(transform.ConvertToChannelsLast()(mod)).script()
    assert "NHWC" in converted and converted.count("R.permute_dims") <= 2
    assert_right(mod)


def _random_window(seed):
    """A transposed convolution or a pool, over one to three axes."""
    random = np.random.default_rng(seed)
    rank = 1 + seed % 3

    def drawn(least, most, count=rank):
        return random.integers(least, most + 1, count).tolist()

    shape = (drawn(1, 2, 1)[0], 4, *(["n"] if seed % 4 == 0 else drawn(1, 6, 1)), *drawn(1, 6, rank - 1))
    if seed % 5 == 4 and rank > 1:
        options = f"{drawn(3, 4)}, {drawn(1, 2)}, {drawn(2, 2, 2 * rank)}, 1, {seed % 2 == 0}, {seed % 7 < 3}"
        return f"R.nn.{('max', 'avg')[seed // 5 % 2]}_pool{rank}d(x, {options})", shape
    groups = random.choice([1, 1, 2, 4])
    weights = f"w(4, {random.choice([1, 3, 8])}, *{drawn(3, 5)})"
    options = f"{drawn(2, 3)}, {drawn(0, 1, 2 * rank)}, {drawn(0, 1)}, 1, {groups}"
    return f"R.nn.conv{rank}d_transpose(x, {weights}, {options})", shape


@pytest.mark.parametrize("seed", sample(range(60), 5))
def test_split_windows_keep_results(seed):
    text, shape = _random_window(seed)
    assert_right(graph(text, *shape))


def test_a_transposed_convolution_keeps_a_nan_in_its_window():
    x = np.zeros((1, 2, 5), "float32")
    x[0, 0, 2] = np.nan
    found = xtir.compile(graph("R.nn.conv1d_transpose(x, w(2, 1, 3), 2)", *x.shape))(x)
    assert np.flatnonzero(np.isnan(found)).tolist() == [4, 5, 6]


@slow
def test_winograd_at_symbolic_sizes():
    mod = graph("R.nn.relu(conv(x, w(40, 48, 3, 3), 1, [1, 0, 2, 1]))", "b", 48, "h", "w")
    with xtir.transform.PassContext(config={"strict_math": True}):
        direct = xtir.compile(mod)
    fast = xtir.compile(mod)
    assert "winograd" in fast.inspect_source()
    for batch, height, width in ((1, 1, 2), (2, 37, 53), (1, 48, 9), (0, 5, 5)):
        x = np.random.default_rng(0).normal(0, 1, (batch, 48, height, width)).astype("float32")
        x[:, 3, height // 2, -1] = np.inf
        np.testing.assert_allclose(fast(x), direct(x), 1e-3, 1e-3)


@pytest.mark.parametrize(
    ("shape", "padding"), [((1, 128, 16, 16), 1), (("b", 128, 15, 21), [0, 2, 1, 1]), ((1, 32, 61, 50), 1)]
)
def test_winograd(shape, padding):
    mod = graph(f"R.nn.relu(conv(x, w(136, {shape[1]}, 3, 3), 1, {padding}) + w(136, 1, 1))", *shape)
    x = np.random.default_rng(0).normal(0, 1, [2 if n == "b" else n for n in shape]).astype("float32")
    with xtir.transform.PassContext(config={"strict_math": True}):
        direct = xtir.compile(mod)
    fast = xtir.compile(mod)
    assert "winograd" in fast.inspect_source() and "winograd" not in direct.inspect_source()
    assert np.linalg.norm(fast(x) - direct(x)) < 5e-6 * np.linalg.norm(direct(x))


@pytest.mark.parametrize("shape", [(1, 4, 37, 16), ("b", 3, "n", 32), (2, 1, 600, 16)])
def test_attention_is_one_nest(shape):
    scores = "R.matmul(x, R.permute_dims(x, [0, 1, 3, 2])) * 0.5"
    fused, _ = assert_right(mod := graph(f"R.matmul(R.nn.softmax({scores}), x)", *shape))
    with Target("llvm -num-cores=2"):
        (kernel,) = ApplyTargetRules()(fused).prim_funcs.values()
    assert sum(op.name == "tirx.for" for op in kernel.op.body.ops) <= 2  # the other may transpose


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("R.matmul(x, w(384, 384)) + w(384)", (128, 384)),
        ("R.matmul(x, R.negative(x))", (512, 512)),
        ("R.nn.relu(conv(x, w(128, 64, 3, 3), 2, 1))", (1, 64, 28, 28)),
    ],
)
def test_no_tile_spills(text, shape, target):
    assembly = xtir.compile(graph(text, *shape), target).inspect_source("asm")
    loops = [found[0] for found in re.finditer(r"(?m)^(\.LBB\w+):(?:(?!\.LBB\w+:).*\n)*?.*\s\1$", assembly)]
    tiles = [loop for loop in loops if len(re.findall(r"vfmadd|fmla", loop)) >= 8]
    assert tiles and not any(
        re.search(r"mm\d+.*\(%r[sb]p\)$|\(%rsp\).*mm\d|q\d+, \[sp", t, re.M) for t in tiles
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rows", [1, 2, 3, 40])
def test_packed_weights_are_not_copied(rows, target):
    source = xtir.compile(graph("R.matmul(x, w(512, 768))", rows, 512), target).inspect_source()
    assert "xtir_acquire" not in source and "memcpy" not in source


@pytest.mark.parametrize(
    "text",
    [
        "R.concat([x, R.strided_slice(x, [1], [0], [1]), -x] * 23, 1)",
        "R.concat([x, R.strided_slice(x, [1], [0], [0])] * 40, None)",
        "R.concat([R.strided_slice(x, [1], [0], [0])] * 40 + [x, -x] * 20, -1)",
        "R.nn.relu(R.stack([x, -x, x + x] * 23, 1))",
    ],
)
def test_very_many_tensors_are_joined_in_groups(text):
    fused, _ = assert_right(graph(text, "n", 3))
    assert max(len(func.params) for func in fused.prim_funcs.values()) < 64


def test_very_many_groups_are_grouped_again():
    mod = transform.GroupConcatOperands()(graph("R.concat([x, -x] * 1050)", 1))
    assert max(len(op.operands) for op in mod["main"].op.walk()) == 32
    assert xtir.execute(mod, np.ones(1, "float32")).tolist() == [1, -1] * 1050


def test_an_embedding_that_is_also_the_last_layer_is_packed_once():
    table = np.random.default_rng(0).integers(-3, 4, (1001, 80)).astype("float32")

    @script.relax.function
    def main(words: R.Tensor(("n",), "int64")):
        weight = R.const(table)
        return R.linear(R.take(weight, words, axis=0), weight)

    built = xtir.compile(main)
    assert sum(array.nbytes for array in built.binary.constants) < 1.1 * table.nbytes
    assert not any(np.array_equal(array.ravel(), table.ravel()) for array in built.binary.constants)
    np.testing.assert_array_equal(built(np.int64([1000, -1001, 7])), table[[1000, 0, 7]] @ table.T)
    with pytest.raises(xtir.BoundsError, match="index 1001 .* of size 1001"):
        built(np.int64([1001]))


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_a_product_of_one_row_has_the_values_of_any_other(rows):
    @script.relax.function
    def main(q: R.Tensor((2, "rows", 8), "int32"), k: R.Tensor((2, "keys", 8), "int32")):
        return R.matmul(q, R.permute_dims(k, [0, 2, 1]))

    q, k = (np.random.default_rng(n).integers(-9, 9, (2, n, 8), "int32") for n in (rows, 19))
    np.testing.assert_array_equal(xtir.compile(main)(q, k), q @ k.swapaxes(1, 2))
