"""`torch.compile(backend="xtir")` behaves as eager mode does."""

import copy
import os
import subprocess
import sys
from functools import partial

import pytest
from support import sample, slow

from xtir.dialects.support.errors import XtirWarning

torch = pytest.importorskip("torch", reason="torch is not installed")
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.testing import assert_close

from xtir.compiler import driver
from xtir.torch_backend import parts
from xtir.torch_backend.splitting import split


@pytest.fixture(autouse=True)
def compiles(monkeypatch):
    """The modules that xtir has been given."""
    torch.compiler.reset()
    torch.manual_seed(0)
    seen, compile = [], parts.xtir.compile
    monkeypatch.setattr(parts.xtir, "compile", lambda mod, target: seen.append(mod) or compile(mod, target))
    return seen


def compiled(function, **options):
    return torch.compile(function, backend="xtir", **{"fullgraph": True} | options)


def test_dynamic_shapes_compile_once(compiles):
    def function(x, y):
        return torch.cat([x.flatten(), y.sum(0)]).softmax(0) * x.shape[0] / 0.5, x.shape[0] * y.shape[1]

    fast = compiled(function, dynamic=True)
    for rows, columns in ((3, 5), (17, 2), (40, 33)):
        x, y = torch.randn(rows, columns), torch.randn(4, columns)
        assert_close(fast(x, y), function(x, y))
    assert len(compiles) == 1


def test_a_float_argument_may_change():
    fast = compiled(lambda x, scale: x * scale + 1, dynamic=True)
    x = torch.randn(5)
    for scale in (0.5, 3.0, -1.25):
        assert_close(fast(x, scale), x * scale + 1)


LAYOUTS = {
    "transposed": lambda x: x.transpose(0, 3),
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: x[1:, :, ::2],
    "expanded": lambda x: x[:1].expand(4, -1, -1, -1),
    "negated": lambda x: x._neg_view(),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", sample(LAYOUTS, 3))
def test_results_have_the_strides_of_eager_mode(layout):
    def function(x):
        y = x.exp()
        return y + 1, y.permute(2, 0, 1, 3)[1:], y.sum(1, keepdim=True).expand_as(x)

    x = LAYOUTS[layout](torch.randn(2, 3, 4, 5))
    assert_close(compiled(function)(x), function(x), check_stride=layout != "empty")


def test_a_permuted_tensor_passes_with_no_copy(monkeypatch):
    passed, to_host = [], parts._to_host
    monkeypatch.setattr(parts, "_to_host", lambda value: passed.append(to_host(value)) or passed[-1])
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_close(compiled(lambda x: x * 2)(x), x * 2)
    assert [array.ctypes.data for array in passed] == [x.data_ptr()]
    assert x.resize_(1000).numel() == 1000


def test_views_alias_and_copies_do_not():
    def function(x):
        y = x * 2
        return x[1], y, y.t(), y.clone(), x.clone(), y.split(1)[1], torch.zeros(2)

    fast = compiled(function)
    for _ in range(2):
        outcomes = []
        for each in (function, fast):
            x = torch.arange(6.0).view(2, 3)
            results = each(x)
            for number, result in enumerate(results):
                result += 10**number
            outcomes.append((x, results))
        assert_close(*outcomes)


def test_updates_in_place():
    def function(x, y):
        x[:, 1:].mul_(2)
        y.add_(x.sum())
        return x + y[0]

    outcomes = []
    for each in (function, compiled(function)):
        x = torch.arange(12.0).view(3, 4)
        outcomes.append((each(x, x[1]), x))
    assert_close(*outcomes)


@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16(autocast):
    model = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.LayerNorm(24))
    x = torch.randn(5, 16)
    if not autocast:
        model, x = model.bfloat16(), x.bfloat16()
    with torch.no_grad(), torch.autocast("cpu", enabled=autocast):
        assert_close(compiled(model)(x), model(x), atol=0.05, rtol=0.02)


def test_one_warning_names_what_pytorch_runs(compiles):
    def function(x):
        y = torch.linalg.qr(x.exp().t())[1] + 1
        return torch.linalg.qr(y)[1].t().view(-1) * torch.fft.fft(x).abs().sum()

    x = torch.randn(4, 4)
    with pytest.warns(XtirWarning, match="aten._fft_r2c.*aten.linalg_qr") as caught:
        assert_close(compiled(function)(x), function(x))
    assert [each.category for each in caught].count(XtirWarning) == 1
    assert len(compiles) >= 3


def test_constants_and_views_do_not_cut_a_part(compiles):
    def function(x):
        y = x.exp()
        return y.t(), (y + torch.tensor([1.0, 2.0])).t().sin() * torch.tensor([3.0])

    x = torch.randn(3, 2)
    assert_close(compiled(function)(x), function(x))
    assert len(compiles) == 1


def test_dropout_draws_the_numbers_of_eager_mode():
    def function(x):
        return F.dropout(x + 1, 0.5) + torch.rand_like(x)

    x = torch.randn(64)
    torch.manual_seed(1)
    with pytest.warns(XtirWarning, match="rand"):
        got = compiled(function)(x)
    torch.manual_seed(1)
    assert_close(got, function(x))


def test_a_shape_that_depends_on_data():
    fast = compiled(lambda x: x[x > 0].sqrt() + 1)
    for x in (torch.randn(9), -torch.ones(9)):
        assert_close(fast(x), x[x > 0].sqrt() + 1)


def test_an_index_out_of_range_is_an_index_error():
    with pytest.raises(IndexError):
        compiled(F.embedding)(torch.tensor([1, 7]), torch.randn(5, 3))


def test_a_network_trains_to_the_same_loss():
    layers = (
        nn.Conv2d(2, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(36, 3),
    )
    model = nn.Sequential(*layers)
    twin = copy.deepcopy(model)
    x, labels = torch.randn(8, 2, 8, 8), torch.randint(3, (8,))
    losses = []
    for each in (model, compiled(twin)):
        optimizer = torch.optim.SGD(each.parameters(), 0.1)
        for _ in range(20):
            optimizer.zero_grad()
            loss = F.cross_entropy(each(x), labels)
            loss.backward()
            optimizer.step()
        losses.append(loss.item())
    assert losses[1] == pytest.approx(losses[0], rel=1e-3) and losses[0] < 0.1
    assert_close(twin.state_dict(), model.state_dict(), atol=1e-4, rtol=1e-3)


@slow
def test_gradients_of_attention():
    layer = nn.TransformerEncoderLayer(16, 2, 24, dropout=0, batch_first=True)
    x = torch.randn(2, 5, 16, requires_grad=True)
    inputs, weights = [x, *layer.parameters()], torch.randn(2, 5, 16)
    got, want = (torch.autograd.grad((each(x) * weights).sum(), inputs) for each in (compiled(layer), layer))
    assert_close(got, want, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_change_through_data_is_seen():
    model, x = nn.Linear(8, 8), torch.randn(3, 8)
    fast = compiled(model)
    fast(x)
    model.weight.data[0] = 5
    assert_close(fast(x), model(x))


@pytest.mark.parametrize("by_config", [False, True])
@torch.no_grad()
def test_frozen_weights_follow_the_module(by_config, compiles):
    x = torch.randn(3, 8)
    with torch._inductor.config.patch(freezing=by_config):
        for model in (nn.Linear(8, 8), nn.Linear(8, 8)):
            fast = compiled(model, options=None if by_config else {"freeze": True})
            assert_close(fast(x), model(x))
        assert [len(mod["main"].params) for mod in compiles] == [1, 1]
        for _ in range(20):
            model.weight.add_(1)
            assert_close(fast(x), model(x))
    assert len(compiles) <= 2 + torch._dynamo.config.recompile_limit


@torch.no_grad()
def test_a_buffer_that_a_module_changes_is_not_frozen(compiles):
    model = nn.BatchNorm1d(4)
    twin = copy.deepcopy(model)
    fast = compiled(twin, options={"freeze": True})
    for x in torch.randn(3, 6, 4):
        assert_close(fast(x), model(x))
    assert_close(twin.state_dict(), model.state_dict())
    assert len(compiles) == 1


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="no option 'freez'.*freeze"):
        compiled(torch.sin, options={"freez": True})(torch.ones(2))


THREADS = """
import os, sys, time, torch
assert "xtir" not in sys.modules
x = torch.randn(1024, 1024)
fast = torch.compile(lambda x: x.exp() + 1, backend="xtir")
for threads in (1, 3):
    torch.set_num_threads(threads)
    want = x.exp() + 1
    torch.testing.assert_close(fast(x), want)
    before = time.process_time() - time.thread_time(), time.thread_time()
    for _ in range(200):
        fast(x)
    others, own = time.process_time() - time.thread_time() - before[0], time.thread_time() - before[1]
    print(others > own / 20)
print(len(os.listdir("/proc/self/task")) < 32)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
@slow
def test_kernels_run_on_the_threads_of_pytorch():
    environment = os.environ | {"XTIR_COMPILE_JOBS": "1", "XTIR_NUM_THREADS": "64", "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", THREADS], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["False", "True", "True"], done.stderr


@pytest.mark.filterwarnings("ignore::xtir.XtirWarning")
@slow
def test_branches_and_scalars_from_data():
    def function(x, shift):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,))
        return y * x.max().item() + shift, x.argmax().item() - 3

    fast = compiled(function, dynamic=True)
    for x, shift in ((torch.rand(5), 4), (-torch.rand(7), -9)):
        assert_close(fast(x, shift), function(x, shift))


def test_a_part_for_cuda_on_the_executor(monkeypatch):
    """Traced with fake tensors of a GPU. The executor takes those of the host in their place."""
    with FakeTensorMode():
        fakes = torch.empty(5, 8, device="cuda"), torch.empty(3, 8, device="cuda")

    def function(x, w):
        return (torch.mm(x, w.permute(1, 0)).relu(),)

    graph = make_fx(function, tracing_mode="fake")(*fakes)
    devices = []
    monkeypatch.setattr(parts.Target, "from_device", lambda device: devices.append(device) or "cuda")
    monkeypatch.setattr(parts.xtir, "compile", partial(driver.compile, emulate=True))
    x, w = torch.randn(5, 8), torch.randn(3, 8)
    assert_close(split(graph, set())(x, w), function(x, w))
    assert devices == ["cuda:0"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
@pytest.mark.parametrize("own_stream", [False, True])
def test_cuda_tensors(own_stream):
    model = nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.LayerNorm(96)).cuda()
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        x = torch.randn(33, 64, device="cuda")
        assert_close(compiled(model)(x), model(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("norm_first", sample([False, True], 1))
@torch.no_grad()
def test_the_fused_layers_of_inference(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        16, 2, 24, 0, activation, batch_first=True, norm_first=norm_first
    ).eval()
    for weight in layer.parameters():
        weight.normal_(0, 0.3)

    def function(x, padding, future):
        attention = layer.self_attn(x, x, x, padding, average_attn_weights=norm_first)
        return attention, layer(x, future, padding) if norm_first else layer(x)

    arguments = (
        torch.randn(2, 5, 16),
        torch.arange(5) > torch.tensor([[2], [4]]),
        torch.ones(5, 5).triu(1) > 0,
    )
    assert_close(compiled(function)(*arguments), function(*arguments))
