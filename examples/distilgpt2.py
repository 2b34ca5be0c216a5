"""Greedy text generation with distilgpt2, written with the IR builder, and checked against NumPy.

    pip install ".[examples]"
    python examples/distilgpt2.py [PROMPT]

The keys and values of earlier tokens stay in one cache, which each call updates in place.
"""

import sys
import time

import numpy as np

import xtir
from xtir import te
from xtir.script import tirx as T
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import ir as I
from xtir.script.ir_builder import relax as R

REPOSITORY = "distilbert/distilgpt2"
HEADS = 12
EPSILON = 1e-5


def cache_shape(weights, heads):
    """(layer, keys or values, head, position, feature)"""
    positions, width = weights["wpe.weight"].shape
    layers = sum(name.endswith("ln_1.weight") for name in weights)
    return layers, 2, heads, positions, width // heads


def append_kernel(shape):
    layers, _, heads, positions, depth = shape

    @T.prim_func(private=True)
    def append(new: T.handle, cache: T.Buffer(shape, "float32"), layer: T.int64, past: T.int64):
        n = T.int64()
        qkv = T.match_buffer(new, (n, 3, heads, depth), "float32")
        for i, part, h, d in T.grid(n, 2, heads, depth):
            with T.sblock("append"):
                vi, vp, vh, vd = T.axis.remap("SSSS", [i, part, h, d])
                cache[layer, vp, vh, past + vi, vd] = qkv[vi, vp + 1, vh, vd]

    return append


def scores(qkv, cache, layer, past):
    """Of each new token against all tokens so far."""
    n, _, heads, depth = qkv.shape
    d = te.reduce_axis((0, depth), "d")
    dots = te.compute(
        (heads, n, past + n), lambda h, i, j: te.sum(qkv[i, 0, h, d] * cache[layer, 0, h, j, d], d)
    )
    return te.compute(
        dots.shape, lambda h, i, j: te.Select(j <= past + i, dots[h, i, j] * depth**-0.5, -np.inf)
    )


def mix(weights, cache, layer):
    heads, n, length = weights.shape
    j = te.reduce_axis((0, length), "j")
    return te.compute(
        (n, heads, cache.shape[4]), lambda i, h, d: te.sum(weights[h, i, j] * cache[layer, 1, h, j, d], j)
    )


def emit_function(name, n, weights, shape, append):
    """A function from `n` tokens, which follow `past` earlier ones, to the logits of the next."""
    layers, _, heads, _, depth = shape

    def norm(x, prefix):
        return R.nn.layer_norm(x, weights[f"{prefix}.weight"], weights[f"{prefix}.bias"], [-1], EPSILON)

    def dense(x, prefix):
        return R.matmul(x, weights[f"{prefix}.weight"]) + weights[f"{prefix}.bias"]

    with R.function():
        R.func_name(name)
        past = T.Var("past", "int64")
        tokens = R.arg("tokens", R.Tensor((n,), "int64"))
        R.arg("past", R.Prim(value=past))
        cache = R.arg("cache", R.Tensor(shape, "float32"))
        embedded = R.take(weights["wte.weight"], tokens, 0)
        x = embedded + R.take(weights["wpe.weight"], R.arange(past, past + n), 0)
        for layer in range(layers):
            qkv = R.reshape(dense(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn"), (n, 3, heads, depth))
            cache = R.call_tir_inplace(append, (qkv, cache, layer, past), 1, cache.ty)
            attended = R.nn.softmax(R.emit_te(scores, qkv, cache, R.prim_value(layer), past))
            mixed = R.reshape(R.emit_te(mix, attended, cache, R.prim_value(layer)), (n, heads * depth))
            x = x + dense(mixed, f"h.{layer}.attn.c_proj")
            hidden = R.nn.gelu_tanh(dense(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc"))
            x = x + dense(hidden, f"h.{layer}.mlp.c_proj")
        last = R.strided_slice(x, [0], [n - 1], [n], assume_inbound=True)
        last = R.reshape(norm(last, "ln_f"), (heads * depth,))
        R.func_ret_value((R.matmul(weights["wte.weight"], last), cache))


def build(arrays, heads=HEADS):
    """`prefill` takes any number of tokens, and `decode` one. They share the weights."""
    weights = {name: R.const(array) for name, array in arrays.items()}
    shape = cache_shape(arrays, heads)
    kernel = append_kernel(shape)
    with IRBuilder() as builder, I.ir_module():
        append = I.decl_function("append", kernel)
        I.def_function("append", kernel)
        emit_function("prefill", T.Var("n", "int64"), weights, shape, append)
        emit_function("decode", 1, weights, shape, append)
    return builder.get()


def generate(model, cache, prompt, count):
    logits, _ = model["prefill"](np.array(prompt, "int64"), 0, cache)
    tokens = [*prompt, int(logits.argmax())]
    while len(tokens) < len(prompt) + count:
        logits, _ = model["decode"](np.array(tokens[-1:], "int64"), len(tokens) - 1, cache)
        tokens.append(int(logits.argmax()))
    return tokens


def reference_logits(weights, tokens, heads=HEADS):
    """The same model in NumPy, with no cache."""

    def norm(x, prefix):
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)
        return scaled * weights[f"{prefix}.weight"] + weights[f"{prefix}.bias"]

    def dense(x, prefix):
        return x @ weights[f"{prefix}.weight"] + weights[f"{prefix}.bias"]

    n = len(tokens)
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:n]
    for layer in range(cache_shape(weights, heads)[0]):
        prefix = f"h.{layer}"
        qkv = dense(norm(x, f"{prefix}.ln_1"), f"{prefix}.attn.c_attn")
        q, k, v = qkv.reshape(n, 3, heads, -1).transpose(1, 2, 0, 3)
        dots = np.where(np.tri(n, dtype=bool), q @ k.swapaxes(1, 2) * q.shape[-1] ** -0.5, -np.inf)
        exp = np.exp(dots - dots.max(-1, keepdims=True))
        mixed = exp / exp.sum(-1, keepdims=True) @ v
        x = x + dense(mixed.swapaxes(0, 1).reshape(n, -1), f"{prefix}.attn.c_proj")
        h = dense(norm(x, f"{prefix}.ln_2"), f"{prefix}.mlp.c_fc")
        gelu = 0.5 * h * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3)))
        x = x + dense(gelu, f"{prefix}.mlp.c_proj")
    return weights["wte.weight"] @ norm(x[-1], "ln_f")


def main():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    stored = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    weights = {name.removeprefix("transformer."): array for name, array in stored.items()}
    prompt = tokenizer.encode(" ".join(sys.argv[1:]) or "A compiler is a program that").ids
    count = 32

    model = xtir.compile(build(weights))
    cache = np.zeros(cache_shape(weights, HEADS), "float32")
    start = time.perf_counter()
    tokens = generate(model, cache, prompt, count)
    print(f"{tokenizer.decode(tokens)}\n\n{count / (time.perf_counter() - start):.0f} tokens a second")

    expected = list(prompt)
    while len(expected) < len(tokens):
        expected.append(int(reference_logits(weights, expected).argmax()))
    if tokens != expected:
        sys.exit("NumPy gives other tokens")
    print("NumPy gives the same tokens")


if __name__ == "__main__":
    main()
