"""`relax.frontend.nn`: its layers and operators, the functions that it exports, and `jit`."""

import math

import numpy as np
import pytest
from both_packages import Package, assert_same, floats, plain, tvm  # noqa: F401

import xtir
from xtir import relax, te
from xtir.relax.frontend import nn
from xtir.relax.frontend.nn import op, spec
from xtir.script import relax as R
from xtir.script import tirx as T

PROBABILITIES = np.array([[0.5, 0.25, 0.125, 0.0625, 0.0625], [0.3, 0.3, 0.2, 0.15, 0.05]], "float32")
ARRAYS = {
    "x": floats(3, 4),
    "y": floats(3, 4, seed=1),
    "v": floats(4),
    "cube": floats(2, 3, 4),
    "i": np.array([2, 0, 1, 1], "int32"),
    "line": floats(2, 4, 7),
    "image": floats(1, 4, 6, 4),
    "volume": floats(1, 2, 3, 4, 4),
    "prob": PROBABILITIES,
    "ranked": np.array([[4, 3, 2, 1, 0], [0, 2, 4, 1, 3]], "int64"),
    "top_p": np.array([[0.8], [0.99]], "float32"),
    "top_k": np.array([[5], [2]], "int64"),
    "uniform": np.array([[0.1], [0.9], [0.6]], "float32"),
    "rows": np.array([[1], [0], [1]], "int64"),
}
OPERATORS = {
    "(x + 1) * y / 2 - (3 - v)": "(x + 1) * y / 2 - (3 - v)",
    "op.where(x > y, x.maximum(0.5), op.negative(y))": "np.where(x > y, np.maximum(x, 0.5), -y)",
    "op.sqrt(op.exp(x)) + op.log(op.square(y)) + op.floor(v)": "np.exp(x / 2) + np.log(y * y) + np.floor(v)",
    "op.silu(x) + op.relu6(y * 9) + op.tanh(x)": "x / (1 + np.exp(-x)) + (y * 9).clip(0, 6) + np.tanh(x)",
    "op.softmax(x, 0)": "np.exp(x) / np.exp(x).sum(0)",
    "op.sum(cube, [0, 2]) + op.max(x, 1) + op.min(x)": "cube.sum((0, 2)) + x.max(1) + x.min()",
    "op.cumsum(i)": "i.cumsum(dtype='int32')",
    "op.equal(i, op.ones([4], 'int32'))": "i == 1",
    "op.full([2, 4], 3) + op.zeros([4]) + op.arange(4)": "np.full((2, 4), 3, 'f') + np.arange(4, dtype='f')",
    "cube.permute_dims(2, 0, 1).reshape(4, -1)": "cube.transpose(2, 0, 1).reshape(4, -1)",
    "op.squeeze(op.unsqueeze(x, 2)).repeat(2, 0)": "x.repeat(2, 0)",
    "op.broadcast_to(v, [2, 4]).astype('int32')": "np.stack([v, v]).astype('int32')",
    "op.concat(op.chunk(x, 2, 1)[::-1], 1)": "np.roll(x, 2, 1)",
    "op.split(x, [1])": "np.split(x, [1])",
    "op.take(x, i, axis=0)": "x[i]",
    "op.triu(x, 1)": "np.triu(x, 1)",
    "op.pad(x, [1, 0, 0, 2], value=5.0)": "np.pad(x, [(1, 0), (0, 2)], constant_values=5)",
    "op.matmul(cube, op.permute_dims(x))": "cube @ x.T",
    "op.layer_norm(x, 4, eps=0.0)": "(x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)",
    "op.interpolate(image, scale_factor=2)": "image[:, :, [0, 0, 1, 2, 2, 2, 3, 4, 4, 4, 5, 5]][..., [0, 0, 1, 2, 2, 2, 3, 3]]",
    "op.sort(cube, 1, descending=True)": "-np.sort(-cube, 1)",
    "op.argsort(i)": "i.argsort(stable=True).astype('int32')",
    "op.topk(x, 2)": "[-np.sort(-x)[:, :2], (-x).argsort()[:, :2].astype('int32')]",
    "op.topk(x, 1, 0, 'values', largest=False)": "x.min(0, keepdims=True)",
    "op.multinomial_from_uniform(prob, uniform, rows)": "np.array([[0], [3], [2]])",
    "op.sample_top_p_top_k_from_sorted_prob(prob, ranked, top_p, top_k, uniform, rows)": "np.array([[0], [2], [2]])",
}  # fmt: skip
LAYERS = {
    ("Linear(4, 5)", "cube"): "R.linear(x, weight, bias)",
    ("Embedding(3, 2)", "i"): "R.take(weight, x, 0)",
    (
        "Conv1D(4, 6, 3, 2, 1, groups=2)",
        "line",
    ): "R.nn.conv1d(x, weight, 2, 1, 1, 2) + R.reshape(bias, (6, 1))",
    ("Conv2D(4, 2, [3, 2], padding=1, bias=False)", "image"): "R.nn.conv2d(x, weight, 1, 1)",
    ("Conv2D(4, 2, 3, data_layout='NHWC')", "image"): "R.nn.conv2d(x, weight, data_layout='NHWC') + bias",
    ("Conv3D(2, 3, 2)", "volume"): "R.nn.conv3d(x, weight) + R.reshape(bias, (3, 1, 1, 1))",
    ("ConvTranspose1D(4, 2, 3, 2, 1, 1, bias=False)", "line"): "R.nn.conv1d_transpose(x, weight, 2, 1, 1)",
    ("LayerNorm(4, 0.1)", "cube"): "R.nn.layer_norm(x, weight, bias, -1, 0.1)",
    ("RMSNorm(4, -1)", "cube"): "R.nn.rms_norm(x, weight) + bias",
    ("GroupNorm(2, 4)", "image"): "R.nn.group_norm(x, weight, bias, 2, 1, [2, 3])",
    ("GELU()", "x"): "R.nn.gelu(x)",
}


def spec_of(package, array):
    return package.spec.Tensor(array.shape, array.dtype.name)


def exported(package, layer, *arrays):
    """A module whose `main` calls the layer, and the names and the values of its weights."""

    class Model(package.nn.Module):
        def main(self, inputs):
            return self.layer(*inputs)

    model = Model()
    model.layer = layer
    mod, parameters = model.export_tvm({"main": {"inputs": [spec_of(package, array) for array in arrays]}})
    return mod, {name.removeprefix("layer."): floats(*own.shape, seed=3) for name, own in parameters}


def run_layer(package, layer, *arrays):
    mod, weights = exported(package, layer, *arrays)
    return package.run(mod, arrays, *weights.values()), weights


@pytest.mark.parametrize("text", OPERATORS)
def test_operator(tvm, text):  # noqa: F811
    if not tvm.is_xtir and ("sort" in text.split("(")[0] or "topk" in text or "multinomial" in text):
        tvm = WithDispatch()  # noqa: F811
    names = [name for name in compile(text, "", "eval").co_names if name in ARRAYS] or ["x"]
    found, _ = run_layer(
        tvm, lambda *given: eval(text, {"op": tvm.op, **dict(zip(names, given))}), *map(ARRAYS.get, names)
    )
    assert_same(found, eval(OPERATORS[text], {"np": np, **ARRAYS}))


class WithDispatch(Package):
    """TVM lowers its sorting and sampling only in a target's own pipeline."""

    def __init__(self):
        super().__init__("tvm")

    def machine(self, mod):
        with self.target.Target("llvm") as target:
            mod = self.relax.backend.DispatchSortScan()(self.relax.backend.DispatchSampling()(mod))
        return self.relax.VirtualMachine(self.compile(mod, target), self.cpu())


@pytest.mark.parametrize(("text", "input"), LAYERS)
def test_layer(tvm, text, input):  # noqa: F811
    found, weights = run_layer(tvm, eval(f"nn.{text}", {"nn": tvm.nn}), ARRAYS[input])
    builder = relax.BlockBuilder()
    with builder.function("main"):
        constants = {name: R.const(array) for name, array in {"x": ARRAYS[input], **weights}.items()}
        builder.emit_func_output(eval(LAYERS[text, input], {"R": R, **constants}))
    assert_same(found, xtir.execute(builder.get()))


def attention(q, k, v, bias=0.0):
    scores = np.exp(np.einsum("bihd,bjhd->bhij", q, k) / math.sqrt(q.shape[-1]) + bias)
    return np.einsum("bhij,bjhd->bihd", scores / scores.sum(-1, keepdims=True), v).astype("float32")


def test_layers_of_diffusion_models(tvm):  # noqa: F811
    x = floats(2, 3, 4)
    found, w = run_layer(tvm, tvm.nn.modules.Attention(4, heads=2, dim_head=3), x)
    q, k, v = ((x @ w[f"to_{name}.weight"].T).reshape(2, 3, 2, 3) for name in "qkv")
    assert_same(found, attention(q, k, v).reshape(2, 3, 6) @ w["to_out.0.weight"].T + w["to_out.0.bias"])

    layers = tvm.nn.ModuleList([tvm.nn.modules.Timesteps(4, True), tvm.nn.modules.TimestepEmbedding(4, 5)])
    found, w = run_layer(tvm, layers, ARRAYS["i"])
    angles = ARRAYS["i"][:, None] * np.array([1, 1e-4])
    hidden = np.hstack([np.cos(angles), np.sin(angles)]) @ w["1.linear_1.weight"].T + w["1.linear_1.bias"]
    wanted = hidden / (1 + np.exp(-hidden)) @ w["1.linear_2.weight"].T + w["1.linear_2.bias"]
    assert_same(found, wanted.astype("float32"))


def test_renormalizing():
    """TVM cannot compile this for a CPU."""
    arrays = map(ARRAYS.get, ("prob", "prob", "top_p", "top_k"))
    found, _ = run_layer(Package("xtir"), op.renormalize_top_p_top_k_prob, *arrays)
    assert_same(found, np.float32([[4, 2, 1, 0, 0], [3.5, 3.5, 0, 0, 0]]) / 7)


def test_attention_masks_and_odd_embeddings():
    """TVM takes no mask, and pads the wrong axis of an odd embedding."""
    package, q, mask = Package("xtir"), floats(1, 3, 2, 4), np.tril(np.ones((3, 3), bool))
    wanted = attention(q, q, q, np.where(mask, 0, -np.inf))
    assert_same(
        run_layer(package, lambda q, m: op.scaled_dot_product_attention(q, q, q, m), q, mask)[0], wanted
    )
    assert_same(
        run_layer(package, lambda q: op.scaled_dot_product_attention(q, q, q, None, True), q)[0], wanted
    )
    found, _ = run_layer(package, nn.modules.Timesteps(5), ARRAYS["i"])
    assert found.shape == (4, 5) and not found[:, 4].any()


def test_parameters_and_signatures(tvm):  # noqa: F811
    class Model(tvm.nn.Module):
        def __init__(self):
            self.dtype = "float32"
            self.table = tvm.nn.Embedding("words", 4)
            self.heads = tvm.nn.ModuleDict({"a": tvm.nn.Linear(4, 2, out_dtype="float32")})
            self.extra = tvm.nn.ParameterList([tvm.nn.Parameter((2,))])
            self.unseen = [tvm.nn.Linear(1, 1)]

        def plain(self, ids, count):
            batch, length = ids.shape
            assert batch == 1 and length == ids.shape[1] and length != 1 and isinstance(length, tvm.tirx.Var)
            return tvm.op.zeros([count, length]), [self.heads["a"](self.table(ids))]

        def packed(self, ids):
            return self.table(ids)

        def bare(self, ids):
            return ids + 1

    model, ids = Model(), tvm.spec.Tensor([1, "length"], "int32")
    model.to("float16")
    methods = {
        "plain": {"count": int, "ids": ids},
        "packed": {"ids": ids, "$": {"param_mode": "packed"}},
        "bare": {"ids": ids, "$": {"param_mode": "none"}},
    }
    mod, parameters = model.export_tvm(methods)
    assert model.dtype == "float16" and [(name, own.dtype) for name, own in parameters] == [
        ("table.weight", "float16"),
        ("heads.a.weight", "float16"),
        ("heads.a.bias", "float32"),
        ("extra.0", "float16"),
    ]
    assert repr(parameters[0][1]) == 'Tensor([words, 4], "float16")'
    assert [own.name for own in mod["plain"].params][2:4] == ["table.weight", "heads.a.weight"]
    assert [(len(mod[name].params), int(mod[name].attrs["num_input"])) for name in methods] == [
        (6, 2),
        (2, 1),
        (1, 1),
    ]
    assert model.load_state_dict({"other": None}, strict=False) == (
        [name for name, _ in parameters],
        ["other"],
    )

    vm = tvm.machine(mod)
    weights = [
        floats(3, 4).astype("float16"),
        floats(2, 4).astype("float16"),
        floats(2),
        np.ones(2, "float16"),
    ]
    numbers = ARRAYS["i"][None]
    zeros, (scores,) = plain(
        vm["plain"](tvm.given(numbers), tvm.runtime.ShapeTuple([5]), *tvm.given(weights))
    )
    assert zeros.shape == (5, 4)
    assert_same(scores, weights[0][numbers].astype("float32") @ weights[1].T + weights[2], 1e-2)
    assert_same(plain(vm["packed"](*tvm.given([numbers, weights]))), weights[0][numbers])


def test_kv_cache_and_debugging(tvm, capsys):  # noqa: F811
    seen = []
    tvm.register_global_func(
        "test.note", lambda _, x, n, text: seen.append((x.numpy(), n, text)), override=True
    )

    class Model(tvm.nn.Module):
        def __init__(self):
            self.cache = tvm.nn.KVCache(2, [4])

        def step(self, x, total):
            self.cache.append(x)
            tvm.op.debug_func("test.note", x, 7, "rows")
            return self.cache.view(total)

    mod, _ = Model().export_tvm(
        {"step": {"x": tvm.spec.Tensor(["n", 4], "float32"), "total": int}}, debug=True
    )
    vm = tvm.machine(mod)
    effects = vm["_initialize_effect"]()
    for rows, total in ((ARRAYS["x"], 3), (ARRAYS["y"][:1], 4)):
        found, effects = vm["step"](tvm.given(rows), tvm.runtime.ShapeTuple([total]), *effects)
    assert_same(plain(found), np.vstack([ARRAYS["x"], ARRAYS["y"][:1]]))
    assert [(len(x), n, text) for x, n, text in seen] == [(3, 7, "rows"), (1, 7, "rows")]
    with pytest.raises(Exception, match="KVCache|fill"):
        vm["step"](tvm.given(ARRAYS["x"]), tvm.runtime.ShapeTuple([3]), *effects)


@T.prim_func
def write_rows(cache: T.Buffer((8, 4), "float32"), new: T.handle, at: T.int64):
    n = T.int64()
    rows = T.match_buffer(new, (n, 4), "float32")
    for i, j in T.grid(n, 4):
        with T.sblock("write"):
            vi, vj = T.axis.remap("SS", [i, j])
            cache[at + vi, vj] = rows[vi, vj]


@T.prim_func
def head(cache: T.Buffer((8, 4), "float32"), out: T.handle):
    n = T.int64()
    rows = T.match_buffer(out, (n, 4), "float32")
    for i, j in T.grid(n, 4):
        with T.sblock("read"):
            vi, vj = T.axis.remap("SS", [i, j])
            rows[vi, vj] = cache[vi, vj]


def test_kernels_of_ones_own_update_a_cache_in_place():
    xtir.register_global_func("test.halve", lambda x, by, out: out.copyfrom(x * by), override=True)

    class Model(nn.Module):
        def main(self, cache, x, at):
            for step in range(2):
                x = op.tensor_expr_op(lambda x, n: x + te.compute((1,), lambda _: n * 1.0), "shift", [x, at])
                out = nn.Tensor.placeholder(cache.shape, "float32")
                cache = op.tensor_ir_inplace_op(
                    write_rows, "write", [cache, x, at + step * x.shape[0]], 0, out
                )
            used = nn.Tensor.placeholder([at + 2 * x.shape[0], 4], "float32")
            return op.extern("test.halve", [op.tensor_ir_op(head, "head", cache, used), 0.5], used)

    types = {"cache": spec.Tensor([8, 4], "float32"), "x": spec.Tensor(["n", 4], "float32"), "at": int}
    mod, _ = Model().export_tvm({"main": types})
    assert sum(name.startswith("write") for name in mod) == 1
    cache, x = np.ones((8, 4), "float32"), ARRAYS["x"]
    wanted = np.vstack([cache[:1], x + 1, x + 2])
    assert_same(plain(xtir.compile(mod)["main"](cache, x, (1,))), wanted / 2)
    assert_same(cache[:7], wanted)


def test_a_mutator_replaces_layers(tvm):  # noqa: F811
    visited = []

    class Shrink(tvm.nn.Mutator):
        def visit_module(self, name, node):
            visited.append(name)
            return (
                tvm.nn.Linear(4, 1, bias=False) if isinstance(node, tvm.nn.Linear) else self.visit(name, node)
            )

    model = tvm.nn.Module()
    model.layers = tvm.nn.ModuleList([tvm.nn.ReLU(), tvm.nn.Linear(4, 9)])
    model = Shrink().visit("model", model)
    assert visited == ["model.layers.0", "model.layers.1"]
    assert [(name, own.shape) for name, own in model.named_parameters()] == [("layers.1.weight", [1, 4])]


class Summing(nn.Module):
    def __init__(self):
        self.linear = nn.Linear(4, 4, bias=False)
        self.cache = nn.KVCache(4, [4])

    def forward(self, x, total):
        self.cache.append(self.linear(x))
        op.print_(x)
        return op.sum(self.cache.view(total), 0), [x]


SUMMING = {"forward": {"x": spec.Tensor(["n", 4], "float32"), "total": int, "$": {"effect_mode": "packed"}}}


def test_jit_keeps_the_effects(capsys):
    model, x = Summing(), ARRAYS["x"]
    with pytest.raises(xtir.XtirError, match="linear.weight has no data"):
        model.jit(SUMMING, out_format="numpy")
    model.load_state_dict({"linear.weight": floats(4, 4)})
    forward = model.jit(SUMMING, out_format="numpy", debug=True)["forward"]
    forward(x, 3)
    assert_same(forward(x[:1], 4), [(x.sum(0) + x[0]) @ floats(4, 4).T, [x[:1]]])
    assert capsys.readouterr().out.count("test_nn_frontend.py:") == 2


def test_sorting_when_compiled():
    class Model(nn.Module):
        def main(self, x):
            return op.argsort(x), op.topk(x, 3), op.sort(x, 0)

    main = xtir.compile(Model().export_tvm({"main": {"x": spec.Tensor(["m", "n"], "float32")}})[0])["main"]
    for shape in [(3, 200), (2, 1), (0, 4), (2, 0)]:
        x = np.round(floats(*shape) * 3)
        x[:1, 1::50] = np.nan
        order, (values, places), columns = plain(main(x))
        np.testing.assert_array_equal(order, x.argsort(stable=True))
        np.testing.assert_array_equal(values, np.sort(x)[:, ::-1][:, :3])
        np.testing.assert_array_equal(np.take_along_axis(x, places, 1), values)
        np.testing.assert_array_equal(columns, np.sort(x, 0))


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"forwards": {}}, "no method forwards; did you mean forward"),
        ({"forward": {"total": int}}, "lacks its argument x"),
        ({"forward": {**SUMMING["forward"], "totl": int}}, "no argument totl; did you mean total"),
        ({"forward": {"x": (3, 4), "total": int}}, "the spec of x_0 is a spec.Tensor"),
        ({"forward": {**SUMMING["forward"], "$": {"param_mode": "zip"}}}, 'param_mode is "plain"'),
        (
            {"forward": {**SUMMING["forward"], "$": {"param_mode": "none"}}},
            "the parameter linear.weight, which",
        ),
        ({"forward": {**SUMMING["forward"], "$": {"effect_mode": "none"}}}, "a KVCache is used only"),
        (
            {"forward": {"x": spec.Tensor([2, 5], "float32"), "total": int}},
            "differ on the axis that is summed",
        ),
        (SUMMING, "needs debug=True"),
    ],
)
def test_refusals(methods, message):
    model = Summing()
    with pytest.raises(xtir.ScriptError, match=message):
        model.export_tvm(methods)
    assert "forward" in model.export_tvm(SUMMING, debug=True)[0]


def test_data_must_fit():
    weight = nn.Parameter(("n", 4))
    for data, message in ((floats(4, 3), "cannot have the shape"), (np.ones((1, 4)), "cannot be float64")):
        with pytest.raises(xtir.ArgumentError, match=message):
            weight.data = data
    weight.data = floats(2, 4)
    with pytest.raises(xtir.ArgumentError, match="call `to` before"):
        weight.to("float16")


def test_errors_name_the_line_of_the_model():
    table = nn.Embedding(3, 2)
    mod, weights = exported(Package("xtir"), table, ARRAYS["i"])
    with pytest.raises(xtir.BoundsError, match=r"return self\.layer\(\*inputs\)"):
        xtir.compile(mod)["main"]([np.int32([0, 1, 2, 3])], *weights.values())
    with pytest.raises(xtir.ScriptError, match="only while export_tvm or jit traces it"):
        table(nn.Tensor.from_const(ARRAYS["i"]))
