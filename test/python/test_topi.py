"""`topi` gives NumPy's values, or those of the Relax operator; TVM's own `topi` is held to the same."""

import numpy as np
import pytest
from both_packages import assert_same, floats, tvm  # noqa: F401

import xtir
from xtir import relax, te, topi
from xtir.script import relax as R

ARRAYS = {
    "x": floats(3, 4),
    "y": floats(3, 4, seed=1),
    "v": floats(4),
    "w": floats(5, 4),
    "b": floats(5),
    "p": np.abs(floats(3, 4)) + 0.5,
    "cube": floats(2, 3, 4),
    "i": np.array([[2, 0, 1, 1], [1, 1, 0, 2], [0, 2, 2, 1]], "int32"),
    "pairs": np.array([[0, 2, 1], [3, 1, 0]], "int64"),
    "line": floats(1, 4, 7),
    "image": floats(1, 4, 6, 6),
    "pixels": floats(1, 6, 6, 4),
    "volume": floats(1, 2, 3, 4, 4),
    "oiw": floats(2, 4, 3),
    "iow": floats(4, 2, 3),
    "oihw": floats(2, 4, 3, 2),
    "half_oihw": floats(6, 2, 3, 3),
    "iohw": floats(4, 2, 3, 3),
    "hwio": floats(3, 3, 4, 2),
    "oidhw": floats(3, 2, 2, 2, 2),
    "gamma": np.abs(floats(4, seed=2)),
}
AS_NUMPY = {
    "add(x, v)": "x + v",
    "subtract(2, x)": "2 - x",
    "multiply(x, 0.5)": "x * 0.5",
    "divide(x, p)": "x / p",
    "add(i, x)": "i.astype('float32') + x",
    "power(p, y)": "p ** y",
    "floor_divide(i - 3, 2)": "(i - 3) // 2",
    "floor_mod(i - 3, 2)": "(i - 3) % 2",
    "left_shift(i, i)": "i << i",
    "maximum(x, y)": "np.maximum(x, y)",
    "less(x, y)": "x < y",
    "logical_and(topi.less(x, y), topi.greater(x, 0))": "(x < y) & (x > 0)",
    "identity(-(x * 2 + v) / p)": "-(x * 2 + v) / p",
    "tanh(topi.exp(x))": "np.tanh(np.exp(x))",
    "rsqrt(p)": "p ** -0.5",
    "log2(p)": "np.log2(p)",
    "log10(p)": "np.log10(p)",
    "sigmoid(x)": "1 / (1 + np.exp(-x))",
    "round(x * 3)": "np.round(x * 3)",
    "cast(x * 3, 'int32')": "(x * 3).astype('int32')",
    "identity(i.astype('float32'))": "i.astype('float32')",
    "clip(x, -0.5, 0.5)": "x.clip(-0.5, 0.5)",
    "where(topi.greater(x, 0), x, y)": "np.where(x > 0, x, y)",
    "elemwise_sum([x, y, p])": "x + y + p",
    "sum(cube, axis=(0, 2), keepdims=True)": "cube.sum((0, 2), keepdims=True)",
    "max(cube, axis=1)": "cube.max(1)",
    "prod(x)": "x.prod()",
    "any(topi.greater(x, 1), axis=0)": "(x > 1).any(0)",
    "all(topi.greater(x, -1), axis=1)": "(x > -1).all(1)",
    "argmax(i, axis=1)": "i.argmax(1)",
    "argmin(i, 0, True, True)": "2 - i[::-1].argmin(0, keepdims=True)",
    "cumsum(x, axis=1)": "x.cumsum(1)",
    "cumprod(x)": "x.cumprod()",
    "collapse_sum(cube, (3, 1))": "cube.sum((0, 2))[:, None]",
    "arange(1, 7, 2)": "np.arange(1, 7, 2, 'float32')",
    "eye(3, 4, 1)": "np.eye(3, 4, 1, 'float32')",
    "full((2, 3), 'int32', 7)": "np.full((2, 3), 7, 'int32')",
    "full_like(x, 1.5)": "np.full_like(x, 1.5)",
    "one_hot(i, 2.0, -1.0, 3, -1, 'float32')": "np.eye(3, dtype='float32')[i] * 3 - 1",
    "reshape(cube, (4, 6))": "cube.reshape(4, 6)",
    "expand_dims(x, -2, 2)": "x[:, None, None]",
    "squeeze(image, [0])": "image[0]",
    "transpose(cube, (1, 2, 0))": "cube.transpose(1, 2, 0)",
    "broadcast_to(v, (2, 4))": "np.stack([v, v])",
    "concatenate([x, w], 0)": "np.concatenate([x, w])",
    "stack([x, y], 1)": "np.stack([x, y], 1)",
    "split(x, [1, 3], 1)": "np.split(x, [1, 3], 1)",
    "tile(x, (2, 1))": "np.tile(x, (2, 1))",
    "repeat(x, 2, 1)": "x.repeat(2, 1)",
    "flip(x, 1)": "x[:, ::-1]",
    "strided_slice(cube, [0, 1], [2, 3], [1, 2])": "cube[:, 1:3:2]",
    "take(w, i, 0)": "w[i]",
    "gather(x, 0, i)": "np.take_along_axis(x, i, 0)",
    "gather_nd(x, pairs)": "x[pairs[0], pairs[1]]",
    "einsum('ij,kj->ki', x, w)": "w @ x.T",
    "matmul(x, y, True)": "x.T @ y",
    "tensordot(cube, x, 2)": "np.tensordot(cube, x, 2)",
    "tensordot(cube, w, (2, 1))": "cube @ w.T",
    "nn.dense(x, w, b)": "x @ w.T + b",
    "nn.matmul(x, topi.transpose(w))": "x @ w.T",
    "nn.batch_matmul(cube, cube)": "cube @ cube.transpose(0, 2, 1)",
    "nn.relu(x)": "np.maximum(x, 0)",
    "nn.leaky_relu(x, 0.1)": "np.maximum(x, x * 0.1)",
    "nn.prelu(x, v)": "np.where(x > 0, x, x * v)",
    "nn.softmax(x, 0)": "np.exp(x) / np.exp(x).sum(0)",
    "nn.log_softmax(x)": "x - np.log(np.exp(x).sum(1, keepdims=True))",
    "nn.flatten(cube)": "cube.reshape(2, 12)",
    "nn.pad(x, [1, 0], [0, 2], 3.0)": "np.pad(x, [(1, 0), (0, 2)], constant_values=3)",
    "nn.reflect_pad(x, [1, 2])": "np.pad(x, [(1, 1), (2, 2)], 'reflect')",
    "nn.global_pool(image, 'avg')": "image.mean((2, 3), keepdims=True)",
    "nn.adaptive_pool(image, (1, 1), 'max')": "image.max((2, 3), keepdims=True)",
    "nn.upsampling(image, 2, 3)": "image.repeat(2, 2).repeat(3, 3)",
}
AS_RELAX = {
    "nn.conv1d(line, oiw, 2, 'SAME')": "nn.conv1d(line, oiw, 2, 1)",
    "nn.conv2d(image, oihw, 1, 'SAME', 1)": "nn.conv2d(image, oihw, 1, (1, 1, 1, 0))",
    "nn.conv2d_nchw(image, oihw, (2, 1), (1, 2), 2)": "nn.conv2d(image, oihw, (2, 1), (1, 2), 2)",
    "nn.conv2d_nhwc(pixels, hwio, 1, 'VALID', 1)": "nn.conv2d(pixels, hwio, 1, 0, 1, 1, 'NHWC', 'HWIO')",
    "nn.group_conv2d_nchw(image, half_oihw, 1, 1, 1, 2)": "nn.conv2d(image, half_oihw, 1, 1, 1, 2)",
    "nn.depthwise_conv2d_nchw(image, iohw, 1, 1, 1)": "nn.conv2d(image, R.reshape(iohw, (8, 1, 3, 3)), 1, 1, 1, 4)",
    "nn.conv3d_ncdhw(volume, oidhw, 1, 1, 1, 1)": "nn.conv3d(volume, oidhw, 1, 1)",
    "nn.conv1d_transpose_ncw(line, iow, 2, 1, 'float32', 1)": "nn.conv1d_transpose(line, iow, 2, 1, 1)",
    "nn.conv2d_transpose_nchw(image, iohw, (2, 2), 1, 'float32', (0, 1))": "nn.conv2d_transpose(image, iohw, 2, 1, (0, 1))",
    "nn.pool2d(image, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), 'avg')": "nn.avg_pool2d(image, 3, 2, 1, 1, False, True)",
    "nn.pool1d(line, [2], [2], [1], [0, 0], 'max', True)": "nn.max_pool1d(line, 2, 2, ceil_mode=True)",
    "nn.adaptive_pool(image, (4, 3), 'avg')": "nn.adaptive_avg_pool2d(image, (4, 3))",
    "nn.layer_norm(x, gamma, v, [1])": "nn.layer_norm(x, gamma, v, [1])",
    "nn.rms_norm(x, gamma, [1])": "nn.rms_norm(x, gamma)",
    "nn.group_norm(image, gamma, v, 2, 1, [2, 3])": "nn.group_norm(image, gamma, v, 2, 1, [2, 3])",
    "nn.instance_norm(image, gamma, v, 1, [2, 3])": "nn.instance_norm(image, gamma, v, 1, [2, 3])",
    "nn.batch_norm(image, gamma, v, v, gamma)": "nn.batch_norm(image, gamma, v, v, gamma, 1, training=False)",
    "image.resize2d(image, [0.0] * 4, (9, 4))": "image.resize2d(image, (9, 4))",
}  # fmt: skip


def built(package, text, body):
    """A module whose `main` takes the arrays that the text names."""
    used = compile(text, "", "eval").co_names
    arrays = {name: array for name, array in ARRAYS.items() if name in used and f"{name}." not in text[:6]}
    if text.startswith("image."):
        arrays["image"] = ARRAYS["image"]
    variables = [
        package.relax.Var(k, package.relax.TensorType(a.shape, a.dtype.name)) for k, a in arrays.items()
    ]
    builder = package.relax.BlockBuilder()
    with builder.function("main", variables):
        builder.emit_func_output(body(builder, list(arrays), variables))
    return builder.get(), arrays.values()


def by_topi(package, text):
    def body(builder, names, variables):
        def compute(*tensors):
            return eval(f"topi.{text}", {"topi": package.topi, **dict(zip(names, tensors))})

        return builder.emit_te(compute, *variables)

    mod, arrays = built(package, text, body)
    return package.run(mod, *arrays)


@pytest.mark.parametrize("text", AS_NUMPY)
def test_as_numpy(tvm, text):  # noqa: F811
    assert_same(by_topi(tvm, text), eval(AS_NUMPY[text], {"np": np, **ARRAYS}))


@pytest.mark.parametrize("text", AS_RELAX)
def test_as_relax(tvm, text):  # noqa: F811
    def body(_, names, variables):
        return eval(f"R.{AS_RELAX[text]}", {"R": R, **dict(zip(names, variables))})

    mod, arrays = built(xtir, text, body)
    assert_same(by_topi(tvm, text), xtir.execute(mod, *arrays))


def test_symbolic_sizes_in_a_prim_func():
    rows, columns = te.var("n"), te.var("n")
    x = te.placeholder((rows, columns), name="x")
    sums = topi.cumsum(topi.sum(topi.transpose(x) * 2, axis=1), axis=0)
    out = np.empty(4, "float32")
    xtir.compile(te.create_prim_func([x, sums]), schedule="default")(ARRAYS["x"], out)
    assert_same(out, (ARRAYS["x"] * 2).sum(0).cumsum())


def test_sizes_that_may_differ_are_checked():
    x, y = (te.placeholder((te.var(name),), name=name) for name in "xy")
    func = te.create_prim_func([x, y, topi.add(x, y)])
    with pytest.raises(xtir.ExecutionError, match="do not broadcast"):
        xtir.execute(func, ARRAYS["v"], ARRAYS["b"], np.empty(4, "float32"))

    variables = [relax.Var(name, relax.TensorType([f"{name}_length"])) for name in "xy"]
    builder = relax.BlockBuilder()
    with builder.function("main", variables):
        builder.emit_func_output(builder.emit_te(topi.add, *variables))
    add = xtir.compile(builder.get())
    assert_same(add(ARRAYS["v"], ARRAYS["v"]), ARRAYS["v"] * 2)
    with pytest.raises(xtir.ExecutionError, match="do not broadcast"):
        add(ARRAYS["v"], ARRAYS["b"])


def test_the_usual_blocks_have_their_names(tvm):  # noqa: F811
    x, w, v = (tvm.te.placeholder(ARRAYS[name].shape, name=name) for name in ("image", "oihw", "v"))
    y = tvm.topi.nn.relu(tvm.topi.nn.conv2d_nchw(x, w, 1, 1, 1))
    y = tvm.topi.reshape(y, (21, 4))
    y = tvm.topi.sum(tvm.topi.nn.dense(y, y + v), 1)
    sch = tvm.s_tir.Schedule(tvm.te.create_prim_func([x, w, v, y]))
    names = ["pad_temp", "conv2d_nchw", "compute", "T_reshape", "T_add", "T_matmul_NT", "T_matmul_NT_red"]
    assert [len(sch.get_loops(sch.get_sblock(name))) for name in names] == [4, 7, 4, 2, 2, 3, 2]


def test_halves_are_summed_in_float32():
    x = te.placeholder((4096,), "float16")
    out = np.empty((), "float16")
    xtir.execute(te.create_prim_func([x, topi.sum(x)]), np.ones(4096, "float16"), out)
    assert out == 4096


def test_indices_one_at_a_time():
    x = te.placeholder((3, 4))
    out = np.empty((4, 3), "float32")
    xtir.execute(te.create_prim_func([x, te.compute((4, 3), lambda i, j: x[j][i])]), ARRAYS["x"], out)
    assert_same(out, ARRAYS["x"].T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: topi.matmul(x, x), "differs on axis"),
        (lambda x: topi.nn.relu(np.ones(3)), "takes te tensors, not ndarray"),
        (lambda x: topi.nn.conv2d(x, x, 1, "FULL", 1), 'padding is "SAME"'),
        (lambda x: te.compute((3,), lambda i: x[i] + 1), "has 2 axes, but 1 indices"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(xtir.ScriptError, match=message):
        call(te.placeholder((3, 4)))
