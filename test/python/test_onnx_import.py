"""Importing models: symbolic shapes, external data, and bad input."""

import random

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

import xtir
from xtir.relax.frontend.onnx import from_onnx
from xtir.tools.cli import main


def parse(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "mine" : 1]>\n{text}')


def assert_agrees(model, *shapes):
    compiled = xtir.compile(from_onnx(model))
    for shape in shapes:
        x = np.random.default_rng(0).random(shape, "float32")
        np.testing.assert_allclose(
            compiled(x=x), ReferenceEvaluator(model).run(None, {"x": x})[0], 1e-5, 1e-6
        )


HEADS = """heads (float[batch, length, 6] x) => (float[batch, ?, ?] y)
<int64[1] first = {0}, int64[1] second = {1}, int64[2] rest = {2, -1}, int64 two = {2}, int64 zero = {0}, int64 one = {1}>
{
    shape = Shape(x)
    batch = Gather(shape, first)
    length = Slice(shape, second, two1)
    split = Concat<axis = 0>(batch, length, rest)
    parts = Reshape(x, split)
    count = Squeeze(length)
    positions = Range(zero, count, one)
    floats = Cast<to = 1>(positions)
    turned = Transpose<perm = [0, 2, 3, 1]>(parts)
    moved = Add(turned, floats)
    doubled = Mul(length, two)
    merged = Concat<axis = 0>(batch, doubled, minus)
    y = Reshape(moved, merged)
}""".replace("int64 two = {2}", "int64 two = {2}, int64[1] two1 = {2}, int64[1] minus = {-1}")

EMBEDDING = """embed (int64[n] ids) => (float[n, 2] rows) <float[3, 2] table = {1, 2, 3, 4, 5, 6}>
{ [lookup] found = Gather(table, ids)
  rows = Relu(found) }"""


def test_shape_arithmetic_on_symbolic_sizes():
    assert_agrees(parse(HEADS), (1, 5, 6), (3, 2, 6))


def test_sizes_that_pass_through_floats_and_an_expand():
    model = parse("""g (float[n, 1, h, w] x) => (float[?, ?, ?, ?] y)
    <float[4] scales = {1, 1, 1.5, 0.5}, int64[4] wanted = {-1, 3, -1, -1}, int64 open = {-1}, int64 one = {1}>
    {
        shape = Shape(x)
        floats = Cast<to = 1>(shape)
        scaled = Mul(floats, scales)
        whole = Floor(scaled)
        sizes = Cast<to = 7>(whole)
        resized = Resize<mode = "linear">(x, "", "", sizes)
        kept = Equal(wanted, open)
        target = Where(kept, one, wanted)
        y = Expand(resized, target)
    }""")
    assert_agrees(model, (1, 1, 4, 6), (2, 1, 5, 7))


def test_windows_on_symbolic_images():
    model = parse("""g (float[n, 1, h, w] x) => (float[?, ?, ?, ?] y) <float[2, 1, 2, 2] k = {1, 2, 3, 4, 5, 6, 7, -8}>
    {
        a = Conv<auto_pad = "SAME_UPPER", strides = [2, 1]>(x, k)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(a)
    }""")
    assert_agrees(model, (1, 1, 9, 6), (2, 1, 6, 7))


def test_attributes_of_opset_9_branches_and_functions():
    assert_agrees(
        parse(
            "g (float[2, 3, 4] x) => (float[?] y) { a = Slice<starts = [1], ends = [3], axes = [2]>(x)\n y = Unsqueeze<axes = [0]>(a) }",
            9,
        ),
        (2, 3, 4),
    )
    model = parse("""g (float[n] x) => (float[n] y) <float limit = {1}>
    {
        total = ReduceSum<keepdims = 0>(x)
        large = Greater(total, limit)
        y = If(large) <then_branch = a () => (float[n] p) { p = mine.Twice(x) }, else_branch = b () => (float[n] q) { q = Neg(x) }>
    }
    <domain: "mine", opset_import: ["" : 17]> Twice (v) => (w) { w = Add(v, v) }""")
    compiled = xtir.compile(from_onnx(model))
    assert [compiled(np.full(2, v, "float32"))[0] for v in (0.25, 1)] == [-0.25, 2]


def test_shape_dict():
    assert 'x: R.Tensor((2, "m", 6)' in from_onnx(parse(HEADS), {"x": [2, "m", 6]}).script()
    with pytest.raises(xtir.XtirError, match="has no input 'input'; it has x"):
        from_onnx(parse(HEADS), {"input": [1]})
    with pytest.raises(xtir.XtirError, match="has 3 axes, but shape_dict gives it 1"):
        from_onnx(parse(HEADS), {"x": [1]})


def test_external_data(tmp_path):
    model, path = parse(EMBEDDING), tmp_path / "model.onnx"
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.eye(3, 2, dtype="float32"), "table"))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert xtir.compile(from_onnx(path))(np.array([1])).tolist() == [[0, 1]]
    with pytest.raises(xtir.XtirError, match="table is in another file"):
        from_onnx(onnx.load(path, load_external_data=False))
    for damage in (lambda file: file.write_bytes(b"1234"), lambda file: file.unlink()):
        damage(tmp_path / "weights")
        with pytest.raises(xtir.XtirError, match="cannot read the data of table"):
            from_onnx(path)


def test_all_that_is_unsupported_is_listed_at_once():
    model = parse("""g (float[4] x, int64[2] s, string[1] t) => (float[?] y)
    {
        a = StringNormalizer(x)
        b = mine.Magic(a)
        c = StringNormalizer(b)
        [fit] d = Pad<mode = "mirror">(x, s)
        y = Add(c, d)
    }""")
    with pytest.raises(xtir.XtirError) as caught:
        from_onnx(model)
    assert str(caught.value).splitlines()[1:] == [
        "  unsupported operators: StringNormalizer (2 nodes), mine.Magic (1 node)",
        "  the input 't': the element type STRING is not supported",
        "  node 'fit' (Pad): mode='mirror' is not supported",
        "  strings, image decoding and ai.onnx.ml are left out of xtir; do those steps outside the model",
    ]


def test_a_norm_that_onnx_does_not_define_is_refused():
    model = parse("g (float[2, 2] x) => (y) { y = LpNormalization<p = 3>(x) }")
    with pytest.raises(xtir.XtirError, match=r"node 0 \(LpNormalization\): p must be 1 or 2, not 3"):
        from_onnx(model)


def test_valid_padding_overrides_pads():
    pool = 'MaxPool<kernel_shape = [2], auto_pad = "VALID", pads = [1, 1]>'
    model = parse(f"g (float[1, 1, 4] x) => (y) {{ y = {pool}(x) }}")
    assert xtir.execute(from_onnx(model), np.float32([[[1, 4, 2, 3]]])).tolist() == [[[4, 4, 3]]]


def test_an_operator_whose_name_is_not_utf8_is_listed_with_the_others():
    data = parse("g (float[2] x) => (y) { a = Mystery(x) y = Magic(a) }").SerializeToString()
    with pytest.raises(xtir.XtirError, match=r"Mystery \(1 node\), b'Magi.xff' \(1 node\)"):
        from_onnx(data.replace(b"Magic", b"Magi\xff"))


def test_a_damaged_file_is_imported_or_refused():
    data, rng = parse(HEADS).SerializeToString(), random.Random(0)
    for cut in range(0, len(data) - 20, 7):
        with pytest.raises(xtir.XtirError):
            from_onnx(data[:cut])
    refused = 0
    for _ in range(300):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.choice([0, 1, 2, 7, 127, 255, rng.randrange(256)])
        try:
            from_onnx(bytes(changed)).script()
        except xtir.XtirError:
            refused += 1
    assert 0 < refused < 300


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(EMBEDDING), "embed.onnx")

    def run(line, **inputs):
        np.savez("in.npz", **inputs)
        return main(line.split()), "".join(capsys.readouterr())

    return run


def test_run_and_compile(command):
    status, text = command("run embed.onnx --size n=9 --check")
    assert status == 0 and "main with n=9" in text and "check    passed" in text
    assert command("compile embed.onnx --size n=2")[0] == 0
    assert command("run embed.xtir --inputs in.npz --output out.npz", ids=np.array([2, -3]))[0] == 0
    assert np.load("out.npz")["rows"].tolist() == [[5, 6], [1, 2]]


@pytest.mark.parametrize(
    ("line", "inputs", "message"),
    [
        ("run embed.onnx --inputs in.npz", {"id": [0]}, "'id', which is no parameter; did you mean ids"),
        ("run embed.onnx --inputs in.npz", {}, "has no array ids"),
        ("run embed.onnx --inputs in.npz", {"ids": [[0]]}, "must have shape (n), but has shape (1, 1)"),
        ("run embed.onnx --inputs in.npz", {"ids": [0.5]}, "must have dtype int64, but has dtype float64"),
        ("run embed.onnx --inputs in.npz", {"ids": [3]}, "node 'lookup' (Gather): index 3 is out of bounds"),
        ("run embed.onnx --inputs in.npz --size n=2", {"ids": [1]}, "--size n=2 does not fit"),
        ("run embed.onnx --size m=2", {}, "no symbolic size 'm'; its sizes are n"),
        ("compile embed.onnx --size m=2", {}, "no symbolic size 'm'; it has n"),
        ("compile embed.onnx -o embed.onnx", {}, "would overwrite embed.onnx"),
        ("compile embed.onnx -o nowhere/a.xtir", {}, "cannot write nowhere/a.xtir"),
        ("run missing.onnx", {}, "cannot read missing.onnx: No such file"),
        ("run missing.xtir", {}, "cannot read missing.xtir: No such file"),
    ],
)
def test_bad_input(command, line, inputs, message):
    status, text = command(line, **inputs)
    assert status == 1 and message in text
