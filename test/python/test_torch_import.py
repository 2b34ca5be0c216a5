"""PyTorch's graphs and exported programs give what eager mode does."""

import math
import subprocess
import sys

import numpy as np
import pytest
from support import optional_module

import xtir
from xtir import relax
from xtir.relax.frontend.torch import from_exported_program
from xtir.tools.cli import main

torch = optional_module("torch")
from torch import nn
from torch.export import Dim, export
from torch.nn import functional as F
from torch_graphs import run, traced, unsupported

from xtir.importers.torch import import_graph

aten = torch.ops.aten


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_same(module, function, inputs, compiled=False, **tolerance):
    expected = torch.utils._pytree.tree_leaves(function(*inputs))
    torch.testing.assert_close(run(module, inputs, compiled), expected, equal_nan=True, **tolerance)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(function, *inputs, dynamic=False):
    shapes = (tuple([Dim.AUTO] * x.ndim for x in inputs),) if dynamic else None
    return from_exported_program(export(Function(function), inputs, dynamic_shapes=shapes))


SPECIAL = torch.tensor([0.0, -0.0, 1.5, -2.5, 8.0, 1000.0, math.inf, -math.inf, math.nan])
INTEGERS = torch.tensor([7, -7, 0, 2**40, -1])
SEMANTICS = {
    "special floats": (
        lambda x: [x.sign(), x.relu(), x.clamp(-1, 1), x.pow(0.5), x.max(), x.argmin(), x.bool()],
        SPECIAL,
    ),
    "exact logarithms": (
        lambda x: [x.log2().floor(), x.log10().floor(), x.double().log10().floor()],
        SPECIAL,
    ),
    "integer division": (
        lambda x: [x // -2, x % -3, x.fmod(3), x.div(2, rounding_mode="trunc"), x / 2],
        INTEGERS,
    ),
    "promotion": (
        lambda x: [x * 0.5, x > 6.5, x.byte() + 255, x.char() * x[0], (x > 0) + (x < 0), (x > 0).sum()],
        INTEGERS,
    ),
    "a scalar beside halves": (lambda x: [x * 1e5, x == 0.001], torch.tensor([0.001, 0.25]).half()),
    "bfloat16": (lambda x: [x.softmax(-1), x.sum(0), x @ x.T, x.var(1)], random(3, 8, dtype=torch.bfloat16)),
    "empty": (
        lambda x: [x.sum(0), x.mean(0), x.T @ x, x.any(), torch.cat([x, x]), x.cumsum(0)],
        random(0, 3),
    ),
    "indices apart": (lambda x: x[torch.tensor([[1], [-1]]), :, torch.tensor([0, 2, -4])], random(2, 3, 4)),
    "the place of a NaN": (
        lambda x: F.max_pool2d(x, 2, return_indices=True),
        torch.full((1, 2, 4), math.nan),
    ),
    "comparisons round": (lambda x: x / 3 == (x / 3).float().half(), torch.tensor([1000, -3.3]).half()),
    "diagonals": (lambda x: x.diagonal_scatter(x.diagonal(1, 2, 0) * 2, 1, 2, 0), random(3, 2, 4)),
    "strides": (lambda x: x.T.as_strided([2, 2], [1, 3], 1), random(3, 4)),
}


@pytest.mark.parametrize("name", SEMANTICS)
def test_semantics(name):
    function, x = SEMANTICS[name]
    graph = traced(function, [x])
    assert unsupported(graph) == []
    assert_same(import_graph(graph), function, [x])


@pytest.mark.parametrize(
    ("function", "index", "message"),
    [
        (lambda x, i: F.embedding(i, x), -1, "out of"),
        (lambda x, i: x.gather(0, i[None]), -1, "out of"),
        (lambda x, i: x[i], 3, "out of"),
        (lambda x, i: x.long() // i, 0, "integer division by zero"),
    ],
)
def test_a_call_fails_where_pytorch_raises(function, index, message):
    inputs = [random(3, 2), torch.tensor([index])]
    with pytest.raises((IndexError, RuntimeError)):
        function(*inputs)
    with pytest.raises(xtir.XtirError, match=message):
        run(import_graph(traced(function, inputs)), inputs, compiled=True)


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: torch.rand_like(x) + x, ["aten.rand_like.default"]),
        (lambda x: torch.fft.rfft(x).abs() + 1, ["aten._fft_r2c.default", "aten.abs.default"]),
        (lambda x: x[2:].as_strided([2], [1], 0), ["aten.as_strided.default"]),
    ],
)
def test_what_is_left_to_pytorch(function, left):
    assert unsupported(traced(function, [random(4)])) == left


def test_a_piece_whose_symbols_are_not_given():
    graph = traced(lambda x: x.flatten().exp()[1:].sum(), [random(3, 4)], dynamic=True)
    (view,) = graph.graph.find_nodes(op="call_function", target=aten.view.default)
    with graph.graph.inserting_before():
        flat = graph.graph.placeholder("flat")
    flat.meta = view.meta
    view.replace_all_uses_with(flat)
    graph.graph.eliminate_dead_code()
    graph.graph.erase_node(graph.graph.find_nodes(op="placeholder")[1])
    assert_same(import_graph(graph), lambda flat: flat.exp()[1:].sum(), [random(7)])


def test_constants_and_sizes():
    graph = traced(
        lambda x, w, n: (x * w * n, None, x.shape[0] + n), [random(3, 2), random(2), 5], dynamic=True
    )
    name = graph.graph.find_nodes(op="placeholder")[1].name
    module = import_graph(graph, {name: np.array([1, 2], "float32")})
    scaled, size = run(module, [torch.ones(4, 2), 3], compiled=True)
    assert (scaled.tolist(), size) == ([[3, 6]] * 4, 7)


def test_symbolic_scalars_from_outside():
    graph = traced(lambda x, n: x * n / x.shape[0] ** 0.5, [random(3, 2), 5], dynamic=True)
    assert unsupported(graph) == []
    shape_env = graph.graph.find_nodes(op="placeholder")[1].meta["val"].node.shape_env
    assert any(str(guard.expr).endswith(">= 0") for guard in shape_env.guards)


def test_a_transformer_block_fuses():
    def block(x, w, b):
        heads = F.linear(x, w, b).view(2, 5, 2, 4).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return F.gelu(F.linear(mixed.transpose(1, 2).reshape(2, 5, 8), w, b)) + x

    inputs = [random(2, 5, 8), random(8, 8), random(8)]
    module = import_graph(traced(block, inputs))
    with xtir.target.Target("llvm"):
        kernels = [
            name.replace("permute_dims_", "") for name in relax.transform.LowerRelax()(module).prim_funcs
        ]
    assert "fused_matmul_add_gelu_add" in kernels
    assert any("matmul_multiply_add_softmax_matmul" in name for name in kernels)
    assert_same(module, block, inputs, atol=1e-4, rtol=1e-4)


def test_attention_and_its_gradient_where_a_query_sees_nothing():
    def both(query, key, mask):
        result, logarithm = aten._scaled_dot_product_flash_attention_for_cpu(query, key, key, attn_mask=mask)
        backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
        return (
            result,
            logarithm,
            backward(query, query, key, key, result, logarithm, 0.0, False, attn_mask=mask),
        )

    inputs = [random(2, 4, 3, 4), random(2, 2, 3, 4), torch.full((3, 3), -math.inf).triu()]
    assert_same(import_graph(traced(both, inputs)), both, inputs, atol=1e-5, rtol=1e-4)


def test_sizes_from_data():
    def function(x, n):
        count = n.item()
        torch._check(count >= 0)
        return x[x > 0] * 2, x.nonzero(), torch.arange(count), x + (n - 9).item(), x * x.sum().item()

    module = exported(function, random(3, 4), torch.tensor(2), dynamic=True)
    assert_same(module, function, [random(5, 2), torch.tensor(4)], compiled=True)
    with pytest.raises(xtir.XtirError):
        run(module, [random(5, 2), torch.tensor(-1)])


def test_dynamic_slices_and_windows():
    def function(x):
        pooled = F.max_pool2d(F.interpolate(x, scale_factor=1.5, mode="bilinear"), 3, 2, 1)
        return (
            pooled,
            x[..., 1:-1, ::2],
            x[..., -2:],
            x[:, -1],
            x.chunk(2, -1),
            x.roll(1, 2) / x.shape[-1] ** 0.5,
        )

    module = exported(function, random(2, 3, 6, 8), dynamic=True)
    assert_same(module, function, [random(3, 2, 9, 6)])


def test_a_size_that_is_computed_in_floats():
    def function(x):
        return F.interpolate(x, scale_factor=0.6)

    assert_same(exported(function, random(2, 2, 20), dynamic=True), function, [random(2, 3, 35)])


def test_cond():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.exp(), lambda x: x - 1, [x])

    module = exported(function, random(3, 2), dynamic=True)
    for sign in (1, -1):
        expected = (lambda x: x.exp()) if sign > 0 else (lambda x: x - 1)
        assert_same(module, expected, [torch.ones(4, 3) * sign], compiled=True)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 3)
        self.register_buffer("shift", torch.ones(3))

    def forward(self, x):
        return self.linear(x).relu() + self.shift


@pytest.fixture(scope="module")
def program():
    return export(Model(), (random(3, 2),), dynamic_shapes=[{0: Dim("batch", max=9)}])


def test_parameters_as_inputs(program):
    module = from_exported_program(program, keep_params_as_input=True, unwrap_unit_return_tuple=True)
    module, weights = relax.frontend.detach_params(module)
    assert [own.name_hint for own in module["main"].params] == ["x", "p_linear_weight", "p_linear_bias"]
    x = random(5, 2)
    found = xtir.execute(module, x.numpy(), *weights["main"])
    np.testing.assert_allclose(found, program.module()(x).detach(), atol=1e-6)
    with pytest.raises(xtir.XtirError, match="exported for .* <= 9"):
        xtir.execute(module, random(10, 2).numpy(), *weights["main"])


def test_a_changed_input_is_named():
    with pytest.warns(match="the program changes inputs_0"):
        module = exported(lambda x: (x.add_(1) * 2, None), random(2))
    doubled, nothing = xtir.execute(module, np.ones(2, "float32"))
    assert (doubled.tolist(), nothing) == ([4, 4], ())


def test_custom_converter(program):
    def convert(node, importer):
        return importer.block_builder.emit(relax.op.zeros_like(importer.env[node.args[0]]))

    module = from_exported_program(program, custom_convert_map={"relu.default": convert})
    assert_same(module, lambda x: torch.ones(4, 3), [random(4, 2)])


def test_one_error_lists_all_unsupported_operators():
    with pytest.raises(xtir.XtirError, match=r"(?s)lgamma.default \(2 nodes\).*digamma.default \(1 node\)"):
        exported(lambda x: x.lgamma().digamma().lgamma(), random(3))


def test_commands(program, tmp_path, capsys):
    path = tmp_path / "model.pt2"
    torch.export.save(program, path)
    (size,) = map(str, program.range_constraints)
    assert not main(["run", str(path), "--size", f"{size}=4", "--check"])
    assert not main(["compile", str(path), "--size", f"{size}=4", "-o", str(tmp_path / "model.xtir")])
    path.write_text("no archive")
    assert main(["run", str(path)]) == 1
    assert "as an exported PyTorch program" in capsys.readouterr().err


def test_xtir_does_not_import_torch():
    code = "import sys, xtir.relax.frontend.torch, xtir.tools.cli; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
