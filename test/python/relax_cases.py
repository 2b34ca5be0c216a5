"""A use of each Relax operator, beside what NumPy computes for it.

Operands are written as a dtype and a shape, such as "f n 4". A letter in a shape is a symbolic size.
`function` also takes the full name of a dtype.
"""

import itertools
import math
from functools import partial

import numpy as np

from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as R

DTYPES = {
    "f": "float32",
    "p": "float32",
    "d": "float64",
    "h": "float16",
    "i": "int32",
    "k": "int64",
    "b": "bool",
    "u": "uint8",
}
SIZES = {"n": 5, "m": 7}
erf = np.vectorize(math.erf)


def arrays(specs, sizes=SIZES):
    """Floats lie around zero, or between 0.1 and 0.9 for "p". "k" is for indices, from -3 to 2."""
    random = np.random.default_rng(0)
    for kind, *dims in map(str.split, specs):
        shape = [sizes[d] if d in sizes else int(d) for d in dims]
        draws = {"p": random.uniform(0.1, 0.9, shape), "i": random.choice([-7, -3, -1, 1, 2, 5], shape)}
        draws |= {
            "k": random.integers(-3, 3, shape),
            "b": random.random(shape) < 0.5,
            "u": random.integers(1, 6, shape),
        }
        yield np.asarray(draws.get(kind, random.normal(0, 2, shape))).astype(DTYPES[kind])


def function(body, specs, sizes=None):
    with IRBuilder() as builder, R.function():
        operands = []
        for name, (kind, *dims) in zip("xyzuvw", map(str.split, specs)):
            shape = [int(d) if d.isdigit() else (sizes or {}).get(d, d) for d in dims]
            operands.append(R.arg(name, R.Tensor(shape, DTYPES.get(kind, kind))))
        R.func_ret_value(body(*operands))
    return builder.get()


def softmax(x, axis=-1):
    exp = np.exp(x - x.max(axis, keepdims=True))
    return exp / exp.sum(axis, keepdims=True)


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.logaddexp.reduce(shifted, -1, keepdims=True)


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def windows(x, kernel, stride=1, pad=0, dilation=1, value=0.0):
    """(batch, channel, places..., steps...)"""
    rank = len(kernel)
    x = np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * rank, constant_values=value)
    view = np.lib.stride_tricks.sliding_window_view(
        x, [(k - 1) * dilation + 1 for k in kernel], range(2, 2 + rank)
    )
    return view[(..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)]


def conv(x, w, groups=1, **options):
    a, b = "xyz"[: x.ndim - 2], "rst"[: x.ndim - 2]
    parts = zip(np.split(windows(x, w.shape[2:], **options), groups, 1), np.split(w, groups))
    return np.concatenate([np.einsum(f"nc{a}{b},oc{b}->no{a}", *pair) for pair in parts], 1)


def conv_transpose(x, w, stride):
    extents = [(size - 1) * stride + k for size, k in zip(x.shape[2:], w.shape[2:])]
    result = np.zeros([len(x), w.shape[1], *extents])
    for step in itertools.product(*map(range, w.shape[2:])):
        places = [slice(r, r + (size - 1) * stride + 1, stride) for r, size in zip(step, x.shape[2:])]
        result[(..., *places)] += np.einsum("nc...,co->no...", x, w[(..., *step)])
    return result


def adaptive(x, count):
    for axis in range(2, x.ndim):
        size = x.shape[axis]
        spans = (range(n * size // count, -(-(n + 1) * size // count)) for n in range(count))
        x = np.stack([x.take(span, axis).mean(axis) for span in spans], axis)
    return x


def interpolate(x, axis, new):
    places = (np.arange(new) + 0.5) * x.shape[axis] / new - 0.5
    return np.apply_along_axis(lambda row: np.interp(places, range(len(row)), row), axis, x)


def rounded_in_fours(x):
    scales = abs(x).reshape(-1, 4).max(1).repeat(4).reshape(x.shape) / 127
    scales = np.maximum(scales, 2.0**-126)
    return np.round(x / scales) * scales


def attention(q, k, v, bias):
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = np.einsum("bihd,bjhd->bhij", q, k) / math.sqrt(q.shape[3]) + bias
    seen = np.tri(q.shape[1], k.shape[1], k.shape[1] - q.shape[1], dtype=bool)
    return np.einsum("bhij,bjhd->bihd", softmax(np.where(seen, scores, -np.inf)), v)


def batch_norm(x, gamma, beta, mean, var):
    moving = mean * 0.9 + x.mean(0) * 0.1, var * 0.9 + x.var(0) * 0.1
    return normalized(x, 0) * gamma + beta, *moving


def operator(name):
    return (
        getattr(getattr(R, name.partition(".")[0]), name.partition(".")[2])
        if "." in name
        else getattr(R, name)
    )


CASES = {}


def case(name, specs, expected, *args, label="", **options):
    CASES[name + label] = specs.split(","), lambda *x: operator(name)(*x, *args, **options), expected


for name in "cos cosh exp expm1 sin sinh tanh abs ceil floor round trunc negative square sign isnan isinf isfinite asinh atan".split():
    case(name, "f n 19", getattr(np, name))
for name in "acos asin atanh log sqrt tan".split():
    case(name, "p n 19", getattr(np, name))
for name in "add subtract multiply divide minimum maximum atan2 equal not_equal less less_equal greater greater_equal floor_divide".split():
    case(name, "f n 1 m,f 3 m", getattr(np, name))
for name in "bitwise_and bitwise_or bitwise_xor left_shift right_shift".split():
    case(name, "u n 3,u 3", getattr(np, name))
for name in ("logical_and", "logical_or", "logical_xor"):
    case(name, "b n 3,b 3", getattr(np, name))
for name in ("sum", "prod", "min", "max", "mean", "std"):
    case(name, "p n 3 m", lambda x, f=getattr(np, name): f(x, (0, 2)), (0, 2))
    case(name, "p n m", lambda x, f=getattr(np, name): f(x, keepdims=True), keepdims=True, label=" all")
for name in ("argmax", "argmin"):
    case(name, "i n m", lambda x, f=getattr(np, name): f(x, 1), 1)
    case(name, "f n m", getattr(np, name), label=" flat")
for rank, dims in enumerate(("m", "6 m", "4 5 m"), 1):
    kernel, steps = " 3" * rank, tuple(range(-rank, 0))
    case(
        f"nn.conv{rank}d",
        f"f n 4 {dims},f 6 2{kernel}",
        lambda x, w: conv(x, w, 2, stride=2, pad=2, dilation=2),
        2,
        2,
        2,
        2,
    )
    case(f"nn.conv{rank}d_transpose", f"f n 2 {dims},f 2 3{kernel}", lambda x, w: conv_transpose(x, w, 2), 2)
    case(
        f"nn.max_pool{rank}d",
        f"f n 2 {dims}",
        lambda x, r=rank, s=steps: windows(x, [3] * r, 2, 1, value=-np.inf).max(s),
        3,
        2,
        1,
    )
    case(
        f"nn.avg_pool{rank}d",
        f"f n 2 {dims}",
        lambda x, r=rank, s=steps: (
            windows(x, [3] * r, 2, 1).sum(s) / windows(np.ones_like(x), [3] * r, 2, 1).sum(s)
        ),
        3,
        2,
        1,
        count_include_pad=False,
    )
    case(f"nn.adaptive_avg_pool{rank}d", f"f n 2 {dims}", lambda x: adaptive(x, 3), 3)

case("acosh", "p n", np.acosh)
case("erf", "f n 19", erf)
case("rsqrt", "p n", lambda x: 1 / np.sqrt(x))
case("sigmoid", "f n", lambda x: 1 / (1 + np.exp(-x)))
case("bitwise_not", "i n", np.invert)
case("logical_not", "b n", np.logical_not)
case("nn.relu", "f n", lambda x: np.maximum(x, 0))
case("nn.relu6", "i n m", lambda x: np.clip(x, 0, 6))
case("nn.silu", "f n", lambda x: x / (1 + np.exp(-x)))
case("nn.gelu", "f n", lambda x: x / 2 * (1 + erf(x / 2**0.5)))
case("nn.gelu", "h n 19", lambda x: x / 2 * (1 + erf(x / 2**0.5)), label=" half")
case("nn.gelu_tanh", "d n", lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))))
case("nn.selu", "f n", lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)))
case(
    "round_within",
    "f n",
    lambda x: (np.nan_to_num(np.round(x)).clip(-2, 1) + 3).astype("uint8"),
    -2,
    1,
    0,
    3,
    "uint8",
)
case("nn.leakyrelu", "f n", lambda x: np.where(x < 0, x * 0.2, x), 0.2)
case("nn.prelu", "f n 3 2,f 3", lambda x, a: np.where(x < 0, x * a[:, None], x))
case("nn.softplus", "f n", lambda x: np.where(2 * x > 20, x, np.logaddexp(0, 2 * x) / 2), 2.0)
case("divide", "i n m,i m", lambda x, y: np.trunc(x / y), label=" integers")
case("floor_divide", "i n m,i m", np.floor_divide, label=" integers")
case("mod", "i n m,i m", np.fmod)
case("floor_mod", "i n m,i m", np.mod)
case("floor_mod", "f n m,f m", np.mod, label=" floats")
case("power", "p n m,f m", np.power)
case("power", "u n m,u m", np.power, label=" integers")
case("log_add_exp", "f n,f n", np.logaddexp)
case("where", "b n 1,f m,f n m", np.where)
case("ewise_fma", "f n,f n,f n", lambda x, y, z: x * y + z)
case("astype", "f n m", np.trunc, "int8")
case("narrow", "f n m", lambda x: np.trunc(x).clip(-2, 1), "int2")
case("unpack_bits", "u n 3", lambda x: (x.repeat(4, 1) >> np.arange(12) % 4 * 2 & 3)[:, :10], 2, 10)
case("round_in_blocks", "f n 8", rounded_in_fours, 4)
case("demote", "f n m", lambda x: x, "float16")
case("clip", "f n m", lambda x: np.clip(x, -1, 0.5), -1, 0.5)
case("full_like", "i n 2,f", lambda x, v: np.full_like(x, v))
case("zeros_like", "f n 2", np.zeros_like)
case("ones_like", "f n 2", np.ones_like, "int8")
case("take", "f n 3,k m 2", lambda x, i: np.take(x, i, 0), 0)
case("take", "f 2 n,i m", lambda x, i: np.take(x, i, 1, mode="wrap"), 1, "wrap", label=" wrap")
case("take", "f 2 n,i m", lambda x, i: np.take(x, i, mode="clip"), mode="clip", label=" clip")
case("gather_elements", "f n m,k n 2", lambda x, i: np.take_along_axis(x, i, 1), 1)
case("gather_nd", "f n m 2,k 4 2", lambda x, i: x[i[:, 0], i[:, 1]])
case("one_hot", "k n", lambda i: i[:, None] == np.arange(3), 1.0, 0.0, 3)
case("reshape", "f n 6 m", lambda x: x.reshape(len(x), -1, 2), (0, -1, 2))
case("flatten", "f n m", np.ravel)
case("nn.batch_flatten", "f n 2 m", lambda x: x.reshape(len(x), -1))
case("expand_dims", "f n m", lambda x: np.expand_dims(x, (0, -1)), (0, -1))
case("squeeze", "f n 1 m", np.squeeze)
case("permute_dims", "f n 3 m", lambda x: x.transpose(2, 0, 1), (2, 0, 1))
case("broadcast_to", "f 1 3", lambda x: np.broadcast_to(x, (2, 4, 3)), (2, 4, 3))
case("split", "f 2 m", lambda x: tuple(np.split(x, [1, 4], 1)), [1, 4], 1)
case("split", "f m 2", lambda x: (x[:3], x[3:6], x[6:]), 3, label=" sections")
case("strided_slice", "f n m", lambda x: x[1:-1, 100:0:-2], [0, 1], [1, 100], [-1, 0], [1, -2])
case("flip", "f n m", lambda x: x[:, ::-1], 1)
case("tile", "f n m", lambda x: np.tile(x, (2, 1, 3)), (2, 1, 3))
case("repeat", "f n m", lambda x: np.repeat(x, 3, 0), 3, 0)
for mode, name in {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}.items():
    case(
        "nn.pad",
        "f n m",
        lambda x, name=name: np.pad(x, [(1, 2), (3, 0)], name),
        (1, 2, 3, 0),
        mode,
        label=f" {mode}",
    )
case("tril", "f n m", lambda x: np.tril(x, 1), 1)
case("triu", "f 2 n m", lambda x: np.triu(x, -1), -1)
case("variance", "f n m", lambda x: x.var(1), 1)
case("cumsum", "f n m", lambda x: x.cumsum(0), 0)
case("cumsum", "i n m", lambda x: x.cumsum(1) - x, 1, exclusive=True, label=" exclusive")
case("cumprod", "p n m", np.cumprod)
case("nn.softmax", "f n m 3", lambda x: softmax(x, 1), 1)
case("nn.log_softmax", "f n m", log_softmax)
case("nn.layer_norm", "f n m,f m,f m", lambda x, g, b: normalized(x, 1) * g + b, -1)
case("nn.dropout", "f n m", lambda x: (x, np.ones_like(x)))
case("nn.rms_norm", "f n m,f m", lambda x, g: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * g)
case("nn.instance_norm", "f n m 3,f 3,f 3", lambda x, g, b: normalized(x, 1) * g + b, 2, [1])
case(
    "nn.group_norm",
    "f n m 6,f 6,f 6",
    lambda x, g, b: normalized(x.reshape(len(x), -1, 2, 3), (1, 3)).reshape(x.shape) * g + b,
    2,
    2,
    [1],
)
case("nn.batch_norm", "f n 3,f 3,f 3,f 3,p 3", batch_norm, 1)
case(
    "nn.batch_norm",
    "f n 3,f 3,f 3,f 3,p 3",
    lambda x, g, b, m, v: ((x - m) / np.sqrt(v + 1e-5) * g + b, m, v),
    1,
    training=False,
    label=" inference",
)
case("matmul", "f 2 1 n m,f 3 m 19", np.matmul)
case("matmul", "f m,f n m 3", np.matmul, label=" vector")
case("matmul", "u n m,u m", lambda x, y: x.astype("int32") @ y, "int32", label=" widened")
case(
    "nn.conv2d",
    "f n 6 m 3,f 3 3 3 4",
    lambda x, w: conv(x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), pad=1).transpose(0, 2, 3, 1),
    padding=1,
    data_layout="NHWC",
    kernel_layout="HWIO",
    label=" NHWC",
)
case("nn.conv2d", "f n 4 6 m,f 4 1 3 3", lambda x, w: conv(x, w, 4), groups=4, label=" depthwise")
case("nn.attention", "f 2 n 4 8,f 2 m 2 8,f 2 m 2 3,f n m", attention, causal_mask="BottomRight")
case("image.resize2d", "f n 2 3 m", lambda x: interpolate(interpolate(x, 2, 5), 3, 4), (5, 4))
case(
    "image.resize",
    "f 2 3",
    lambda x: x.repeat(2, 0).repeat(3, 1),
    (4, 9),
    method="nearest_neighbor",
    coordinate_transformation_mode="asymmetric",
    rounding_method="floor",
)
case(
    "image.resize",
    "f 4",
    lambda x: x[[0, 0, 1, 2, 2, 2, 3, 3]],
    (8,),
    method="nearest_neighbor",
    coordinate_transformation_mode="asymmetric",
    label=" ties to even",
)
CASES |= {
    "concat": (["f n 2", "f m 2", "f 1 2"], lambda *x: R.concat(x), lambda *x: np.concatenate(x)),
    "stack": (["f n 2", "f n 2"], lambda *x: R.stack(x, 1), lambda *x: np.stack(x, 1)),
    "einsum": (
        ["f 2 n m", "f m 3"],
        lambda *x: R.einsum(x, "...ij,jk->k...i"),
        lambda *x: np.einsum("...ij,jk->k...i", *x),
    ),
    "full": (["f n"], lambda x: R.full((2, x.ty.shape[0]), 3, "int8"), lambda x: np.full((2, len(x)), 3)),
    "zeros": (["f n"], lambda x: R.zeros(R.shape_of(x), "bool"), np.zeros_like),
    "ones": (["f n"], lambda x: R.ones(x.ty.shape, "float64"), np.ones_like),
    "arange": (["f n"], lambda x: R.arange(x.ty.shape[0] * 2, 1, -3), lambda x: np.arange(len(x) * 2, 1, -3)),
    "eye": (["f n m"], lambda x: R.eye(*x.ty.shape, 1), lambda x: np.eye(*x.shape, 1)),
    "shape_to_tensor": (["f n 3 m"], lambda x: R.shape_to_tensor(R.shape_of(x)), lambda x: np.array(x.shape)),
}


def of_length(name, body, expected):
    """An operator that takes sizes, and no data."""
    CASES[name] = ["k n"], lambda x: body(x.ty.shape[0]), lambda x: expected(len(x))


of_length("cosine_window", lambda n: R.cosine_window(n, (0.42, -0.5, 0.08), False), np.blackman)
of_length("hamming_window", lambda n: R.hamming_window(n, False, 0.54, 0.46, "float32"), np.hamming)
of_length("random_uniform", lambda n: R.floor(R.random_uniform([n], 1, 2.0, 3.0)), lambda n: np.full(n, 2))
of_length("random_normal", lambda n: R.round(R.random_normal([n], 1, 2.0, 0.01)), lambda n: np.full(n, 2))
of_length(
    "mel_weight_matrix",
    lambda n: R.max(R.mel_weight_matrix(R.const(8000), R.const(0.0), R.const(4000.0), n, 64), 0),
    np.ones,
)
case("sliding_windows", "f n m", lambda x: np.lib.stride_tricks.sliding_window_view(x, 3, 1)[:, ::2], 3, 2)
case("log1p", "p n 19", np.log1p)
case("logcumsumexp", "f n m", lambda x: np.logaddexp.accumulate(x, 1), 1)
case(
    "slice_scatter", "f n 4,f n 2", lambda x, y: np.stack([x[:, 0], y[:, 0], x[:, 2], y[:, 1]], 1), 1, 9, 2, 1
)
for rank in (1, 2, 3):
    case(
        f"nn.sum_pool{rank}d",
        "f n 2" + " 3" * rank,
        partial(np.sum, axis=(-1, -2, -3)[:rank], keepdims=True),
        3,
    )


def as_floats(name, specs, body, expected):
    """An operator on floats that are made of small integers, since it promises nothing at their extremes."""
    CASES[name] = specs.split(","), lambda *x: body(*(each.astype("float32") for each in x)), expected


as_floats(
    "reverse_sequence",
    "k 2 4",
    lambda x: R.reverse_sequence(x, R.const([3, 0])),
    lambda x: np.stack([x[0, [2, 1, 0, 3]], x[1]]),
)
as_floats(
    "nn.nll_loss",
    "k 3 n",
    lambda x: R.nn.nll_loss(x, R.const([3, -100, 1])),
    lambda x: -(x[0, 3] + x[2, 1]) / 2,
)
as_floats(
    "image.affine_grid",
    "k n 2 3",
    lambda x: R.image.affine_grid(x, [1, 2]),
    lambda x: (x @ [[-1, 1], [0, 0], [1, 1]])[:, :, None],
)
as_floats(
    "image.grid_sample",
    "k 1 n 2 2",
    lambda x: R.image.grid_sample(x, R.const([[[[0.0]], [[0.5]]]])),
    lambda x: x[:, :, 1:].mean(3, keepdims=True),
)
as_floats(
    "image.resample",
    "k n 3",
    lambda x: R.image.resample(x, R.const([0.5]), size=[1], axes=[1], antialias=True),
    lambda x: x @ [[0.5], [0.375], [0.125]],
)
as_floats(
    "nn.deform_conv",
    "k 1 n 2,k 4 n 1",
    lambda x, w: R.nn.deform_conv(x, R.const([[[1.0, -0.5]]]), w),
    lambda x, w: w[..., 0] @ x @ [[0, 0.5], [1, 0.5]],
)
as_floats(
    "nn.col2im",
    "k n 2 2",
    lambda x: R.nn.col2im(x, [3], [2]),
    lambda x: x.reshape(-1, 1, 4) @ np.eye(3)[[0, 1, 1, 2]],
)
as_floats(
    "nn.max_pool_indices",
    "k 1 n 4",
    lambda x: R.nn.max_pool_indices(x, R.nn.max_pool1d(x, 4), [4]),
    lambda x: x.argmax(2, keepdims=True) + 4 * np.arange(x.shape[1])[:, None],
)
as_floats(
    "grouped_matmul",
    "k 2 n,k 3 n m",
    lambda x, w: R.grouped_matmul(x, w, R.const([[2], [0]])),
    lambda x, w: x[:, None] @ w[[2, 0]],
)
