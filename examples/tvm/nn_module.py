"""A decoder in the style of Llama, written as an `nn.Module` and compiled through a pipeline of its own.

It has two methods that share their weights. `prefill` reads a prompt of any length, and `decode` adds one
token to caches of any length.
"""

import numpy as np

import xtir as tvm
from xtir import relax, te, tirx
from xtir.relax.frontend import nn
from xtir.relax.frontend.nn import op, spec

VOCABULARY, WIDTH, HEADS, KEY_HEADS, HEAD_WIDTH, LAYERS = 40, 32, 4, 2, 8, 2


def rotate(x, start):
    """Rotary embedding of (batch, position, head, feature), whose first position is `start`."""
    half = HEAD_WIDTH // 2

    def element(b, position, head, d):
        frequency = tirx.power(tirx.const(10000.0, "float32"), -(d % half).astype("float32") / half)
        angle = (start + position).astype("float32") * frequency
        partner = tirx.if_then_else(d < half, -x[b, position, head, d + half], x[b, position, head, d - half])
        return x[b, position, head, d] * tirx.cos(angle) + partner * tirx.sin(angle)

    return te.compute(x.shape, element, name="rotary")


def hide_future(scores):
    """The queries are the last of the positions that the keys have."""
    _, _, queries, keys = scores.shape

    def element(b, head, i, j):
        return tirx.Select(j <= i + keys - queries, scores[b, head, i, j], tirx.min_value("float32"))

    return te.compute(scores.shape, element, name="masked")


class Attention(nn.Module):
    def __init__(self):
        self.qkv_proj = nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD_WIDTH, bias=False)
        self.o_proj = nn.Linear(HEADS * HEAD_WIDTH, WIDTH, bias=False)

    def forward(self, x, cache):
        batch, length, _ = x.shape
        start = 0 if cache is None else cache[0].shape[1]
        qkv = op.reshape(self.qkv_proj(x), (batch, length, HEADS + 2 * KEY_HEADS, HEAD_WIDTH))
        q, k, v = op.split(qkv, [HEADS, HEADS + KEY_HEADS], axis=2)
        q, k = (op.tensor_expr_op(rotate, "rotate", [t, start]) for t in (q, k))
        if cache is not None:
            k, v = op.concat([cache[0], k], dim=1), op.concat([cache[1], v], dim=1)
        keys, values = (t.repeat(HEADS // KEY_HEADS, axis=2) for t in (k, v))
        scores = op.matmul(q.permute_dims(0, 2, 1, 3), keys.permute_dims(0, 2, 3, 1)) / HEAD_WIDTH**0.5
        weights = op.softmax(op.tensor_expr_op(hide_future, "hide_future", [scores]))
        mixed = op.matmul(weights, values.permute_dims(0, 2, 1, 3)).permute_dims(0, 2, 1, 3)
        return self.o_proj(mixed.reshape(batch, length, HEADS * HEAD_WIDTH)), (k, v)


class Layer(nn.Module):
    def __init__(self):
        self.input_layernorm = nn.RMSNorm(WIDTH, -1, bias=False)
        self.self_attn = Attention()
        self.post_attention_layernorm = nn.RMSNorm(WIDTH, -1, bias=False)
        self.gate_up_proj = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down_proj = nn.Linear(2 * WIDTH, WIDTH, bias=False)

    def forward(self, x, cache):
        attended, cache = self.self_attn(self.input_layernorm(x), cache)
        x = x + attended
        gate, up = op.split(self.gate_up_proj(self.post_attention_layernorm(x)), 2, axis=-1)
        return x + self.down_proj(op.silu(gate) * up), cache


class Decoder(nn.Module):
    def __init__(self):
        self.embed_tokens = nn.Embedding("vocabulary", WIDTH)
        self.layers = nn.ModuleList([Layer() for _ in range(LAYERS)])
        self.norm = nn.RMSNorm(WIDTH, -1, bias=False)

    def decode(self, tokens, caches):
        x = self.embed_tokens(tokens)
        new_caches = []
        for layer, cache in zip(self.layers, caches):
            x, cache = layer(x, cache)
            new_caches.append(cache)
        return op.matmul(self.norm(x), op.permute_dims(self.embed_tokens.weight)), new_caches

    def prefill(self, tokens):
        return self.decode(tokens, [None] * LAYERS)


@relax.register_pipeline("fused_decoder")
def fused_decoder():
    @tvm.transform.module_pass(opt_level=0)
    def pipeline(mod, _):
        steps = [
            relax.transform.LegalizeOps(),
            relax.transform.AnnotateTIROpPattern(),
            relax.transform.FoldConstant(),
            relax.transform.FuseOps(),
            relax.transform.FuseTIR(),
            relax.transform.DeadCodeElimination(),
        ]
        return tvm.transform.Sequential(steps)(mod)

    return pipeline


cached = spec.Tensor([1, "past", KEY_HEADS, HEAD_WIDTH], "float32")
packed = {"param_mode": "packed", "effect_mode": "none"}
mod, named_parameters = Decoder().export_tvm(
    {
        "prefill": {"tokens": spec.Tensor([1, "length"], "int32"), "$": packed},
        "decode": {
            "tokens": spec.Tensor([1, 1], "int32"),
            "caches": [(cached, cached)] * LAYERS,
            "$": packed,
        },
    }
)
device = tvm.cpu()
vm = relax.VirtualMachine(tvm.compile(relax.get_pipeline("fused_decoder")(mod), target="llvm"), device)

random = np.random.default_rng(0)
weights = []
for _, parameter in named_parameters:
    shape = [size if isinstance(size, int) else VOCABULARY for size in parameter.shape]
    weights.append(tvm.runtime.tensor(random.normal(0, 0.4, shape).astype("float32"), device))


def as_tokens(numbers):
    return tvm.runtime.tensor(np.array([numbers], "int32"), device)


text = [3, 14, 15]
logits, caches = vm["prefill"](as_tokens(text), weights)
for _ in range(5):
    text.append(int(logits.numpy()[0, -1].argmax()))
    logits, caches = vm["decode"](as_tokens(text[-1:]), caches, weights)

# One token at a time gives what the whole text gives at once.
at_once, _ = vm["prefill"](as_tokens(text), weights)
np.testing.assert_allclose(logits.numpy()[0, -1], at_once.numpy()[0, -1], atol=1e-4)
print(len(named_parameters), "parameters; the text is", text)
print("the largest logit is", f"{logits.numpy().max():.3f}")
