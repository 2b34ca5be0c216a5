"""Each named op of `linalg` computes what upstream MLIR specifies, written here in NumPy."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from xdsl.dialects.linalg import Linalg
from xdsl.parser import Parser

import xtir
from xtir.dialects.core.parsing import default_context
from xtir.dialects.support import dtypes
from xtir.passes.upstream.convert_linalg_to_stir import ConvertLinalgToSTir

WINDOW = "{strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 3]> : tensor<2xi64>}"
UNSIGNED = "{cast = #linalg.type_fn<cast_unsigned>}"
TRANSPOSED = (
    "{indexing_maps = [affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (j, k)>, "
    "affine_map<(i, j, k) -> (i, j)>]}"
)


def windows(image, axis):
    """The 2 x 2 windows of `WINDOW` over `axis` and the next, as two more axes."""
    whole = sliding_window_view(image, (2, 4), (axis, axis + 1))[..., ::3]
    return whole.take(range(0, whole.shape[axis], 2), axis)


def convolution(formula, axis):
    return lambda a, b, c: c + np.einsum(formula, windows(a.astype(c.dtype), axis), b.astype(c.dtype))


def product(a, b, c):
    return c + a.astype(c.dtype) @ b.astype(c.dtype)


def pool(a, _, c):
    return np.maximum(c, windows(a.astype(c.dtype), 2).max((4, 5)))


def of_two(function):
    return lambda a, b, c: function(a, b)


def cast(a, c):
    return np.broadcast_to(a, c.shape).astype(c.dtype)


CASES = [
    *[
        (name, f"40x{type} 40x{type} 40x{type}", of_two(function))
        for name, function in [("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("max", np.maximum), ("min", np.minimum)]
        for type in ("f32", "i8", "ui8")
    ],
    ("add", "40xi1 40xi1 40xi1", of_two(np.logical_or)),
    ("mul", "40xi1 40xi1 40xi1", of_two(np.logical_and)),
    ("exp", "40xf32 40xf32", lambda a, c: np.exp(a)),
    ("log", "40xf32 40xf32", lambda a, c: np.log(a)),
    ("sqrt", "40xf64 40xf64", lambda a, c: np.sqrt(a)),
    ("select", "40xi1 40xf32 40xf32 40xf32", lambda p, a, b, c: np.where(p, a, b)),
    ("fill", "i8 3x4xf32", cast),
    ("fill", "f64 3x4xf16", cast),
    ("copy", "40xi8 40xi32", cast),
    ("copy", "40xui8 40xf32", cast),
    ("copy", "40xi32 40xi8", cast),
    ("copy", "40xf16 40xbf16", cast),
    ("copy", "40xi1 40xf32", lambda a, c: -a.astype("float32")),
    ("copy", "40xi32 40xi1", lambda a, c: a % 2 == 1),
    (f"copy {UNSIGNED}", "40xi8 40xf32", lambda a, c: a.view("uint8")),
    (f"copy {UNSIGNED}", "40xi1 40xi32", cast),
    ("matmul", "3x4xf32 4x5xf32 3x5xf32", product),
    ("matmul", "3x4xi8 4x5xi8 3x5xi32", product),
    ("matmul", "3x4xui8 4x5xi8 3x5xi32", product),
    ("matmul", "3x4xf16 4x5xf16 3x5xf32", product),
    ("matmul", "3x4xi8 4x5xf32 3x5xf32", product),
    ("matmul", "3x2xi1 2x5xi1 3x5xi1", product),
    (f"matmul {UNSIGNED}", "3x4xi8 4x5xi8 3x5xi32", lambda a, b, c: product(a.view("uint8"), b.view("uint8"), c)),
    (f"matmul {TRANSPOSED}", "4x3xf32 5x4xf32 3x5xf32", lambda a, b, c: product(a.T, b.T, c)),
    ("quantized_matmul", "3x4xi8 4x5xi8 i32 i32 3x5xi32", lambda a, b, p, q, c: product(a - p, b - q, c)),
    ("quantized_matmul", "3x4xui8 4x5xi16 i8 i8 3x5xi64", lambda a, b, p, q, c: product(a - np.int64(p), b - np.int64(q), c)),
    (f"pooling_nchw_max {WINDOW}", "2x3x6x7xf32 2x2xf32 2x3x3x4xf32", pool),
    (f"pooling_nchw_max {WINDOW}", "1x2x6x7xi8 2x2xf32 1x2x3x4xi16", pool),
    (f"pooling_nchw_max {WINDOW}", "1x2x6x7xui8 2x2xui8 1x2x3x4xui8", pool),
    (f"conv_2d_nchw_fchw {WINDOW}", "2x3x6x7xf32 5x3x2x2xf32 2x5x3x4xf32", convolution("nchwij,fcij->nfhw", 2)),
    (f"conv_2d_nchw_fchw {WINDOW}", "1x3x6x7xui8 5x3x2x2xi8 1x5x3x4xi32", convolution("nchwij,fcij->nfhw", 2)),
    (f"conv_2d_nhwc_hwcf {WINDOW}", "2x6x7x3xi8 2x2x3x5xi8 2x3x4x5xi32", convolution("nhwcij,ijcf->nhwf", 1)),
    (f"conv_2d_nhwc_fhwc {WINDOW}", "2x6x7x3xf32 5x2x2x3xf16 2x3x4x5xf32", convolution("nhwcij,fijc->nhwf", 1)),
    (f"conv_2d_ngchw_fgchw {WINDOW}", "1x2x3x6x7xi32 5x2x3x2x2xi32 1x2x5x3x4xi32", convolution("ngchwij,fgcij->ngfhw", 3)),
    (f"conv_2d_ngchw_gfchw {WINDOW}", "1x2x3x6x7xi32 2x5x3x2x2xi32 1x2x5x3x4xi32", convolution("ngchwij,gfcij->ngfhw", 3)),
    (f"conv_2d_nhwgc_gfhwc {WINDOW}", "1x6x7x2x3xi32 2x5x2x2x3xi32 1x3x4x2x5xi32", convolution("nhwgcij,gfijc->nhwgf", 1)),
    ("transpose ... permutation = [1, 2, 0]", "2x3x4xui8 3x4x2xui8", lambda a, c: a.transpose(1, 2, 0)),
    ("broadcast ... dimensions = [0, 2]", "3xi8 2x3x4xi8", lambda a, c: cast(a[:, None], c)),
    (
        "reduce ... dimensions = [0, 2] (%x: i32, %y: i32) { %r = arith.subi %y, %x : i32 linalg.yield %r : i32 }",
        "2x3x4xi32 3xi32",
        lambda a, c: c - a.sum((0, 2), "int32"),
    ),
]  # fmt: skip


def source(op, operands):
    types = [f"memref<{type}>" if "x" in type else type for type in operands.split()]
    names = [f"%v{number}" for number in range(len(types))]
    head, _, tail = op.partition("...")
    return f"""
        func.func @main({", ".join(f"{name}: {type}" for name, type in zip(names, types))}) {{
          linalg.{head} ins({", ".join(names[:-1])} : {", ".join(types[:-1])}) outs({names[-1]} : {types[-1]}) {tail}
          func.return
        }}"""


def draw(type, generator):
    """Integers over their whole range; floats that are whole, with a NaN and an infinity."""
    *shape, element = type.split("x")
    dtype = dtypes.of(Parser(default_context(), element).parse_type())
    shape = tuple(map(int, shape))
    if not dtype.is_float:
        return generator.integers(*dtype.limits, shape, endpoint=True).astype(dtype.numpy)
    array = np.array(generator.integers(-60, 60, shape)).astype(dtype.numpy)
    if shape:
        array.flat[generator.choice(array.size, 2)] = [np.nan, -np.inf]
    return array


def converted(module):
    ConvertLinalgToSTir().apply(default_context(), module)
    module.verify()
    return xtir.IRModule.from_op(module)["main"]


@pytest.mark.parametrize(
    ("op", "operands", "reference"), CASES, ids=[f"{op.split()[0]} {operands}" for op, operands, _ in CASES]
)
def test_named_op(op, operands, reference):
    context = default_context()
    context.allow_unregistered = "cast" in op
    func = converted(Parser(context, source(op, operands)).parse_module())
    generator = np.random.default_rng(0)
    arrays = [draw(type, generator) for type in operands.split()]
    with np.errstate(all="ignore"):
        expected = reference(*arrays)
    inputs = [array if array.ndim else array.item() for array in arrays[:-1]]
    for run in (partial(xtir.execute, func), xtir.compile(func, schedule="default")):
        found = arrays[-1].copy()
        run(*inputs, found)
        if op in ("exp", "log"):
            np.testing.assert_allclose(found, expected, rtol=1e-6)
        else:
            np.testing.assert_array_equal(found, expected.astype(found.dtype))


def test_every_named_op_has_a_case():
    names = {op.name.removeprefix("linalg.") for op in Linalg.operations}
    assert names - {op.split()[0] for op, _, _ in CASES} == {"generic", "yield", "index"}


def test_parsed_ops_on_mixed_types_verify():
    for op, operands, _ in CASES:
        if "cast" not in op:
            module = xtir.ir.parse_mlir(source(op, operands))
            if "ui8" not in operands:  # upstream computes on signless integers only
                module.verify()


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("add", "4xi8 4xi8 4xi32", "takes int32, int32, and casts nothing"),
        ("max", "4xi1 4xi1 4xi1", "not defined on bool"),
        ("exp", "4xi32 4xi32", "not defined on int32"),
    ],
)
def test_refusals(op, operands, message):
    with pytest.raises(xtir.XtirError, match=message):
        converted(xtir.ir.parse_mlir(source(op, operands)))
