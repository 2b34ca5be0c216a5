"""The network, in `relax.frontend.nn`."""

import math
from functools import cache

import numpy as np

import xtir
from xtir import relax
from xtir.relax.frontend import nn
from xtir.script import tirx as T

from .checkpoints import Checkpoint, LlamaError
from .formats import FORMATS, decode


class Weights:
    """Hands out the weights of a checkpoint, and checks their shapes."""

    def __init__(self, checkpoint: Checkpoint):
        self.arrays = checkpoint.arrays
        self.formats = checkpoint.formats
        self.unused = set(self.arrays)

    def block(self, name):
        """How many weights a block has, and how many elements of the array."""
        return FORMATS[self.formats[name]][1:] if name in self.formats else (1, 1)

    def array(self, name):
        if name not in self.arrays or not self.arrays[name].ndim:
            raise LlamaError(f"it lacks the tensor {name}")
        return self.arrays[name]

    def take(self, name, *shape):
        array = self.array(name)
        count, size = self.block(name)
        found = (*array.shape[:-1], array.shape[-1] // size * count)
        if found != shape or (name in self.formats and len(shape) != 2):
            raise LlamaError(f"the tensor {name} has the shape {found}, where the settings call for {shape}")
        self.unused.discard(name)
        return array

    def vector(self, name, length):
        return self.take(name, length).astype("float32")


class Parameter(nn.Parameter):
    """Unlike `data`, its `array` is no copy."""

    def __init__(self, array):
        super().__init__(array.shape, array.dtype.name)
        self.array = array


class Linear(nn.Module):
    """`rows` or `steps` is the part of the matrix that this rank has."""

    def __init__(self, weights, name, shape, rows=slice(None), steps=None):
        array = weights.take(f"{name}.weight", *shape)[rows]
        self.format = weights.formats.get(f"{name}.weight")
        if steps is not None:
            count, size = weights.block(f"{name}.weight")
            array = array[:, steps.start // count * size : steps.stop // count * size]
        self.weight = Parameter(array)
        self.bias = None
        if f"{name}.bias" in weights.arrays:
            bias = weights.vector(f"{name}.bias", shape[0])[rows]
            self.bias = Parameter(bias * (steps is None or steps.start == 0))

    def matrix(self):
        return decode(self.weight, self.format) if self.format else self.weight.astype("float32")

    def forward(self, x):
        if self.format:
            x = nn.op.round_in_blocks(x)
        y = nn.op.matmul(x, nn.op.permute_dims(self.matrix()))
        return y if self.bias is None else y + self.bias


class Norm(nn.Module):
    def __init__(self, weights, name, config):
        self.weight = Parameter(weights.vector(f"{name}.weight", config.width))
        self.epsilon = config.epsilon

    def forward(self, x):
        return nn.op.rms_norm(x, self.weight, -1, self.epsilon)


@cache
def append_kernel(query_heads, heads, size, dtype, pairs_neighbours):
    """It turns the queries and the keys by their positions, and puts the keys and the values in the cache."""

    def rotated(x, waves, i, head, f):
        partner = f // 2 * 2 + 1 - f % 2 if pairs_neighbours else (f + size // 2) % size
        return T.Cast(dtype, x[i, head, f] * waves[0, i, f] + x[i, head, partner] * waves[1, i, f])

    @T.prim_func(private=True)
    def append(q: T.handle, k: T.handle, v: T.handle, w: T.handle, c: T.handle, end: T.int64, r: T.handle):
        n, capacity = T.int64(), T.int64()
        query = T.match_buffer(q, (n, query_heads, size))
        key = T.match_buffer(k, (n, heads, size))
        value = T.match_buffer(v, (n, heads, size))
        waves = T.match_buffer(w, (2, n, size))
        cache = T.match_buffer(c, (2, heads, capacity, size), dtype)
        turned = T.match_buffer(r, (1, n, query_heads, size), dtype)
        for i, head, f in T.grid(n, query_heads, size):
            turned[0, i, head, f] = rotated(query, waves, i, head, f)
        for i, head, f in T.grid(n, heads, size):
            cache[0, head, end - n + i, f] = rotated(key, waves, i, head, f)
            cache[1, head, end - n + i, f] = T.Cast(dtype, value[i, head, f])

    return append


def share(count, unit, rank, ranks):
    """This rank's part of so many things, which may be cut at multiples of `unit`."""
    units = math.ceil(count / unit)
    if units < ranks:
        raise LlamaError(f"its heads and blocks can be divided among at most {units} ranks, not {ranks}")
    return slice(units * rank // ranks * unit, min(units * (rank + 1) // ranks * unit, count))


def times(part, factor):
    return slice(part.start * factor, part.stop * factor)


class Layer(nn.Module):
    """With several ranks, each has some of the heads and of the hidden units."""

    def __init__(self, weights, name, config, rank, ranks):
        self.config = config
        self.ranks = ranks
        width, size = config.width, config.head_size
        group = config.heads // config.kv_heads * size
        unit = math.lcm(group, weights.block(f"{name}.attn_output.weight")[0]) // group
        heads = share(config.kv_heads, unit, rank, ranks)
        self.kv_heads = heads.stop - heads.start
        queries, keys = config.heads * size, config.kv_heads * size
        self.attention_norm = Norm(weights, f"{name}.attn_norm", config)
        self.query = Linear(weights, f"{name}.attn_q", (queries, width), times(heads, group))
        self.key = Linear(weights, f"{name}.attn_k", (keys, width), times(heads, size))
        self.value = Linear(weights, f"{name}.attn_v", (keys, width), times(heads, size))
        self.output = Linear(weights, f"{name}.attn_output", (width, queries), steps=times(heads, group))

        hidden = len(weights.array(f"{name}.ffn_up.weight"))
        units = share(hidden, weights.block(f"{name}.ffn_down.weight")[0], rank, ranks)
        self.mlp_norm = Norm(weights, f"{name}.ffn_norm", config)
        self.gate = Linear(weights, f"{name}.ffn_gate", (hidden, width), units)
        self.up = Linear(weights, f"{name}.ffn_up", (hidden, width), units)
        self.down = Linear(weights, f"{name}.ffn_down", (width, hidden), steps=units)

    def summed(self, x):
        if self.ranks == 1:
            return x
        mesh = relax.distributed.DeviceMesh([self.ranks], list(range(self.ranks)))
        return nn.wrap_nested(relax.op.ccl.allreduce(x._expr, "sum", device_mesh=mesh), "summed")

    def attend(self, x, waves, cache, end):
        config = self.config
        tokens, size = x.shape[0], config.head_size
        query, key, value = (
            linear(x).reshape([tokens, linear.weight.shape[0] // size, size])
            for linear in (self.query, self.key, self.value)
        )
        append = append_kernel(query.shape[1], self.kv_heads, size, cache.dtype, config.pairs_neighbours)
        turned = nn.Tensor.placeholder([1, *query.shape], cache.dtype)
        operands = [query, key, value, waves, cache, end]
        cache, turned = nn.op.tensor_ir_inplace_op(append, "append", operands, [4, -1], [cache, turned])
        filled = (relax.op.strided_slice(cache._expr, [0, 2], [part, 0], [part + 1, end]) for part in (0, 1))
        seen = [relax.op.permute_dims(part, [0, 2, 1, 3]) for part in filled]
        mixed = relax.op.nn.attention(
            turned._expr, *seen, causal_mask="BottomRight", window_size=config.window
        )
        return nn.wrap_nested(mixed, "attention").astype("float32").reshape([tokens, query.shape[1] * size])

    def forward(self, x, waves, cache, end):
        x = x + self.summed(self.output(self.attend(self.attention_norm(x), waves, cache, end)))
        y = self.mlp_norm(x)
        return x + self.summed(self.down(nn.op.silu(self.gate(y)) * self.up(y)))


class Model(nn.Module):
    def __init__(self, checkpoint, rank, ranks):
        config = self.config = checkpoint.config
        if min(config.layers, config.kv_heads, config.head_size) < 1 or config.heads % config.kv_heads:
            raise LlamaError("its numbers of layers and heads make no sense")
        weights = Weights(checkpoint)
        self.vocabulary = len(weights.array("token_embd.weight"))
        table = self.vocabulary, config.width
        self.embedding = Linear(weights, "token_embd", table)
        self.layers = nn.ModuleList(
            Layer(weights, f"blk.{n}", config, rank, ranks) for n in range(config.layers)
        )
        self.norm = Norm(weights, "output_norm", config)
        self.head = Linear(weights, "output", table) if "output.weight" in weights.arrays else None
        if weights.unused:
            raise LlamaError(f"it has the tensor {min(weights.unused)}, which no Llama has")
        self.cache_dtype = "float16" if checkpoint.formats else "float32"

    def waves(self, tokens, end):
        """The cosines and the sines of the rotary embedding. The first angle of each pair is negative."""
        pairs = np.float32([np.negative(self.config.frequencies), self.config.frequencies])
        frequencies = nn.Tensor.from_const(pairs.ravel("F" if self.config.pairs_neighbours else "C"))
        angles = nn.op.unsqueeze(nn.op.arange(end - tokens, end), 1) * frequencies
        return nn.wrap_nested(
            relax.op.stack([relax.op.cos(angles._expr), relax.op.sin(angles._expr)]), "waves"
        )

    def feed(self, ids, end, caches):
        """The logits after the last of `ids`, which is token number `end` of the text."""
        tokens = ids.shape[0]
        waves = self.waves(tokens, end)
        x = nn.op.take(self.embedding.matrix(), ids, axis=0)
        for layer, own in zip(self.layers, caches):
            x = layer(x, waves, own, end)
        last = nn.op.take(x, nn.Tensor.from_const(np.int32([-1])), axis=0)
        return (self.head or self.embedding)(self.norm(last))


def compile_model(checkpoint, target="llvm", emulate=False, rank=0, ranks=1):
    """The executable, and what its caller has to know."""
    model = Model(checkpoint, rank, ranks)
    heads = [layer.kv_heads for layer in model.layers]
    size = model.config.head_size
    caches = [nn.spec.Tensor([2, count, "capacity", size], model.cache_dtype) for count in heads]
    spec = {"feed": {"ids": nn.spec.Tensor(["tokens"], "int32"), "end": int, "caches": caches}}
    mod, parameters = model.export_tvm(spec)
    mod = relax.transform.BindParams("feed", {name: own.array for name, own in parameters})(mod)
    facts = {
        "context": model.config.context,
        "vocabulary": model.vocabulary,
        "cache": [heads, size, model.cache_dtype],
    }
    return xtir.compile(mod, target, emulate=emulate), facts
