"""Scatters, selections, spectra and samplers agree with ONNX Runtime, at fixed and symbolic sizes."""

import numpy as np
import onnx.parser
import pytest
from onnx_nodes import Fixed, assert_close, integers, normal, run, run_in_onnx_runtime
from relax_cases import function
from support import EVERYTHING, sample

import xtir
from xtir.relax.frontend.onnx import from_onnx
from xtir.script import relax as R

CASES = {}


def case(label, op_type, *inputs, **options):
    CASES[f"{op_type} {label}"] = op_type, inputs, options


for reduction in ("none", "add", "mul", "max", "min"):
    for axis in (0, 1):
        indices = integers(-5, 5, 5, 6)
        operands = normal(7, 9), indices, normal(5, 6)
        case(f"{reduction} {axis}", "ScatterElements", *operands, axis=axis, reduction=reduction)
    case(
        reduction,
        "ScatterND",
        normal(5, 6, 19),
        integers(-2, 2, 3, 7, 2),
        normal(3, 7, 19),
        reduction=reduction,
    )
case("booleans", "ScatterND", normal(5) > 0, integers(0, 5, 7, 1), normal(7) > 0)
case("nothing", "ScatterND", normal(5, 6), integers(0, 5, 0, 1), normal(0, 6))
case(
    "cache",
    "TensorScatter",
    normal(2, 3, 9, 5),
    normal(2, 3, 4, 5),
    np.array([7, 1]),
    mode="circular",
    opset=24,
)
for largest in (0, 1):
    case(f"ties {largest}", "TopK", integers(0, 9, 5, 40), Fixed([7]), outputs=2, largest=largest)
    case(f"all {largest}", "TopK", normal(9, 5), Fixed([9]), outputs=2, largest=largest, axis=0)
case("none", "TopK", normal(9, 5), Fixed([0]), outputs=2)
case("halves", "TopK", normal(3, 50, dtype="float16"), Fixed([4]), outputs=2)
case("speech", "STFT", normal(2, 90, 1), Fixed(5), normal(20), Fixed(20))
case("two-sided", "STFT", normal(2, 90, 1), Fixed(7), None, Fixed(16), onesided=0)
for window in ("HannWindow", "HammingWindow", "BlackmanWindow"):
    case("periodic", window, Fixed(12))
case("speech", "MelWeightMatrix", Fixed(20), Fixed(400), Fixed(16000), np.float32(20), np.float32(7000))
case("matrix", "NonZero", integers(0, 2, 5, 2, 7))
case("none", "NonZero", np.zeros((5, 6), "float32"))
case("short", "Compress", normal(3, 9), normal(7) > 0, axis=1)
case("flat", "Compress", normal(3, 5), normal(15) > 0)
for is_sorted in (0, 1):
    case(f"flat {is_sorted}", "Unique", integers(0, 9, 5, 6), outputs=4, sorted=is_sorted)
    case(f"columns {is_sorted}", "Unique", integers(0, 2, 2, 19), outputs=4, sorted=is_sorted, axis=1)
for center in (0, 1):
    limits = np.array([20]), np.float32([0.2]), np.float32([-0.5])
    operands = abs(normal(2, 90, 4)), normal(2, 3, 90).round(1)
    case(f"{center}", "NonMaxSuppression", *operands, *limits, center_point_box=center)
case("defaults", "NonMaxSuppression", normal(1, 9, 4), normal(1, 1, 9))
case(
    "many",
    "NonMaxSuppression",
    normal(1, 150, 4),
    normal(1, 1, 150),
    np.array([2**63 - 1]),
    np.float32([0.6]),
)
case("batch", "ReverseSequence", normal(3, 7, 2), np.array([0, 7, 4]), batch_axis=0, time_axis=1)
case("batch", "Det", normal(5, 6, 6))
case("singular", "Det", np.ones((2, 3, 3), "float32"))

IMAGE = normal(2, 3, 9, 7)
for mode in ("nearest", "linear", "cubic"):
    for coordinates in (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    ):
        options = {"mode": mode, "coordinate_transformation_mode": coordinates}
        case(f"{mode} {coordinates}", "Resize", IMAGE, None, np.float32([1, 1, 0.6, 1.7]), **options)
    cropping = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    roi = np.float32([0, 0, 0.1, -0.2, 1, 1, 0.83, 1.1])
    case(f"{mode} crop", "Resize", IMAGE, roi, None, np.array([2, 3, 5, 11]), mode=mode, **cropping)
    case(f"{mode} sizes", "Resize", IMAGE, None, None, np.array([2, 3, 13, 4]), mode=mode)
    case(f"{mode} odd scale", "Resize", IMAGE, None, Fixed([1, 1, 1.2345, 0.777], "float32"), mode=mode)
    for policy in ("not_larger", "not_smaller"):
        options = {"mode": mode, "axes": [2, 3], "keep_aspect_ratio_policy": policy}
        case(f"{mode} {policy}", "Resize", IMAGE, None, None, np.array([5, 12]), **options)
    for padding in ("zeros", "border", "reflection"):
        for corners in (0, 1):
            options = {"mode": mode, "padding_mode": padding, "align_corners": corners, "opset": 20}
            case(f"{mode} {padding} {corners}", "GridSample", IMAGE, normal(2, 5, 6, 2), **options)
for mode in ("linear", "cubic"):
    options = {"mode": mode, "antialias": 1, "exclude_outside": 1}
    case(f"{mode} antialias", "Resize", IMAGE, None, np.float32([1, 1, 0.3, 1.5]), **options)
    case(f"{mode} antialias sizes", "Resize", IMAGE, None, None, Fixed([2, 3, 4, 3]), **options)
case("legacy", "Resize", IMAGE, np.float32([1, 1, 0.6, 2.3]), opset=10)
case("volume", "GridSample", normal(1, 2, 5, 6, 7), normal(1, 2, 3, 8, 3), opset=20)
case("plane", "AffineGrid", normal(2, 2, 3), np.array([2, 1, 1, 7]), opset=20)
case("corners", "AffineGrid", normal(2, 2, 3), Fixed([2, 1, 3, 7]), align_corners=1, opset=20)
REGIONS = np.float32([[0, 0, 12, 16], [3.3, 1.2, 8.9, 7], [-6, -5, 4, 30], [5, 5, 5, 5], [1, 1, 2, 9]])
for mode in ("avg", "max"):
    for ratio, coordinates in ((0, "half_pixel"), (2, "output_half_pixel")):
        options = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": coordinates}
        options |= {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        case(f"{mode} {ratio}", "RoiAlign", IMAGE, REGIONS, integers(0, 2, 5), **options)
case("bins", "MaxRoiPool", IMAGE, np.insert(REGIONS, 0, 1, 1), pooled_shape=[2, 3], spatial_scale=0.5)
WINDOW = {"strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2]}
operands = normal(2, 4, 9, 7), normal(6, 2, 3, 2), normal(2, 24, 5, 6), normal(6), normal(2, 12, 5, 6)
case("groups", "DeformConv", *operands, group=2, offset_group=2, **WINDOW)
case("window", "Col2Im", normal(2, 12, 30), np.array([9, 7]), np.array([3, 2]), **WINDOW)
for order in (0, 1):
    options = {"kernel_shape": [3, 2], "storage_order": order, "ceil_mode": order, **WINDOW}
    case(f"indices {order}", "MaxPool", IMAGE.round(), outputs=2, **options)
case(
    "pairs", "MaxUnpool", normal(1, 2, 5), np.arange(1, 20, 2).reshape(1, 2, 5), kernel_shape=[2], strides=[2]
)
case("cubes", "LpPool", IMAGE, kernel_shape=[3, 2], p=3, **WINDOW)
case("both", "CenterCropPad", IMAGE, np.array([4, 10]), axes=[-2, 3])
for reduction in ("none", "mean"):
    operands = normal(6, 5, 7), integers(-1, 5, 6, 7), abs(normal(5))
    case(reduction, "SoftmaxCrossEntropyLoss", *operands, reduction=reduction, ignore_index=-1, outputs=2)

WAYS = [("llvm", False), ("llvm", True), ("reference", True), ("cuda", True), ("opencl", False)]
QUICK = {
    "ScatterND add": ("cuda", True),
    "ScatterElements none 0": ("llvm", True),
    "TopK ties 1": ("llvm", True),
    "STFT speech": ("llvm", True),
    "Compress short": ("opencl", False),
    "Unique columns 0": ("reference", True),
    "NonMaxSuppression 0": ("llvm", True),
    "Resize cubic antialias sizes": ("llvm", False),
    "RoiAlign avg 0": ("llvm", False),
    "MaxPool indices 1": ("llvm", False),
}
EVERY = [(name, way) for way in WAYS for name in CASES]


@pytest.mark.parametrize(("name", "way"), EVERY if EVERYTHING else QUICK.items(), ids=str)
def test_against_onnx_runtime(name, way):
    op_type, inputs, options = CASES[name]
    target, symbolic = way
    found = run(op_type, *inputs, target=target, symbolic=symbolic, **options)
    assert_close(found, run_in_onnx_runtime(op_type, *inputs, **options))


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_a_scatter_out_of_range_is_an_error(index):
    with pytest.raises(xtir.BoundsError, match=str(index)):
        run("ScatterND", normal(5, 5, 3), np.array([[0, index]]), normal(1, 3))


def test_the_mean_of_large_integers_does_not_overflow():
    data, updates = np.array([2**63 - 1, -(2**63)]), np.array([2**63 - 2, 2**63 - 7, 1 - 2**63])
    (found,) = run("ScatterElements", data, np.array([0, 0, 1]), updates, reduction="mean")
    assert found.tolist() == [(3 * 2**63 - 10) // 3, -(2**63)]


def test_a_nan_is_the_largest():
    x = np.array([1, np.nan, np.inf, -2, np.nan, 0], "float32")
    assert run("TopK", x, Fixed([3]), outputs=2)[1].tolist() == [1, 4, 2]
    assert run("TopK", x, Fixed([5]), outputs=2, largest=0)[1].tolist() == [3, 5, 0, 2, 1]


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    sample(
        [
            ("TopK", (normal(2, 5), np.array([6])), "k to be at most 5"),
            ("Resize", (IMAGE, None, np.float32([1, 1, np.nan, 2])), "scales between 0 and 1e6"),
            ("RoiAlign", (IMAGE, np.float32([[np.nan, 0, 1, 1]]), np.array([0])), "region of interest"),
            ("RoiAlign", (IMAGE, REGIONS[:1], np.array([2])), "index 2 is out of bounds for the samples"),
            ("ReverseSequence", (normal(3, 2), np.array([-1, 1])), "index -1 is out of bounds"),
            ("NegativeLogLikelihoodLoss", (normal(2, 2), np.array([2, 1])), "index 2 is out of bounds"),
            ("STFT", (normal(1, 9, 1), np.array(2), None, np.array(16)), "shorter than a window"),
        ],
        2,
    ),
)
def test_bad_data_is_an_error(op_type, inputs, message):
    with pytest.raises(xtir.XtirError, match=message):
        run(op_type, *inputs)


@pytest.mark.parametrize(
    ("specs", "body", "message"),
    [
        (["f 3", "f 2", "f 2"], lambda *x: R.scatter_elements(*x), "indices must hold integers"),
        (["f 3", "k 2", "f 2"], lambda *x: R.scatter_elements(*x, 0, "sum"), "reduction must be one of"),
        (["f 3", "k 4 2", "f 4"], lambda *x: R.scatter_nd(*x), "does not fit data"),
        (["f 3 2", "k 4 1", "f 4 3"], lambda *x: R.scatter_nd(*x), r"must have shape \(4, 2\)"),
        (["f 3"], lambda x: R.topk(x, 1, 2), "has no axis 2"),
        (["f 8 2"], lambda x: R.dft(x, onesided=True), "must be real"),
        (["f 8 3"], R.dft, "a real part, or two parts"),
        (["f 2 3"], R.det, "square matrices"),
        (["f 2"], lambda x: R.bitcast(x, "int64"), "differ in size"),
        (["f 1 1 4 4", "f 2 4"], lambda *x: R.vision.roi_pool(*x, 2, 1.0), r"must have shape \(2, 5\)"),
    ],
)
def test_bad_operands_are_refused(specs, body, message):
    with pytest.raises(xtir.ScriptError, match=message):
        function(body, specs)


def test_index_put_broadcasts_and_accumulates():
    func = function(lambda x, i, j, v: R.index_put(x, (i, j), v, True), ["f 3 3", "k n 1", "k m", "f m"])
    x, rows, columns, values = normal(3, 3), integers(-3, 3, 4, 1), integers(-3, 3, 5), normal(5)
    found = xtir.compile(func)(x, rows, columns, values)
    np.add.at(x, (rows, columns), values)
    np.testing.assert_allclose(found, x, atol=1e-5)


def test_a_region_far_larger_than_the_image_takes_no_longer():
    (found,) = run(
        "RoiAlign", np.ones((1, 1, 9, 9), "float32"), np.float32([[-1e6, -1e6, 1e6, 1e6]]), np.array([0])
    )
    np.testing.assert_allclose(found, 100 / 2e6**2, rtol=0.25)


TRANSFORMS = {
    (0, 0): np.fft.fft,
    (1, 0): np.fft.ifft,
    (0, 1): lambda x, *options: np.fft.rfft(x.real, *options),
    (1, 1): np.fft.irfft,
}


@pytest.mark.parametrize(
    ("kind", "length", "target"),
    sample(
        [
            (kind, length, target)
            for kind in TRANSFORMS
            for length, target in [(1, "llvm"), (6, "llvm"), (21, "cuda"), (1024, "llvm"), (1031, "llvm")]
            + [(None, "llvm"), (None, "cuda"), (None, "reference")]
        ],
        2,
    ),
    ids=str,
)
def test_dft(kind, length, target):
    """With no length it is symbolic."""
    inverse, onesided = kind
    x = normal(70 if target == "llvm" else 2, 11, 3, 1 if kind == (0, 1) else 2)
    options = {"inverse": inverse, "onesided": onesided, "axis": 1, "symbolic": True}
    (found,) = run("DFT", x, length and Fixed(length), target=target, **options)
    expected = TRANSFORMS[kind](x @ [1, 1j][: x.shape[-1]], length, 1)
    np.testing.assert_allclose(found @ [1, 1j][: found.shape[-1]], expected, atol=1e-5)


def test_the_generator_is_threefry():
    """The published block for a key and a counter of zeros starts with 0x6b200159."""
    found = xtir.compile(function(lambda: R.random_uniform([1], 0), []))()
    assert found[0] == (0x6B200159 >> 8) / 2**24


def test_normal_numbers():
    (found,) = run("RandomNormalLike", normal(400, 500), mean=1.0, scale=2.0, symbolic=True)
    standard = (found.astype("float64") - 1) / 2
    np.testing.assert_allclose([np.mean(standard**power) for power in (1, 2, 3, 4)], [0, 1, 0, 3], atol=0.05)
    assert abs(np.mean(standard[1:] * standard[:-1])) < 0.01


@pytest.mark.parametrize("dtype", sample(["float16", "float32", "float64"], 1))
def test_uniform_numbers_follow_the_seed_on_every_target(dtype):
    def drawn(seed, target):
        return run("RandomUniformLike", normal(90, dtype=dtype), seed=seed, target=target)[0]

    found = drawn(1.0, "llvm")
    assert 0 <= found.min() < 0.1 and 0.9 < found.max() < 1
    np.testing.assert_array_equal(found, drawn(1.0, "cuda"))
    assert np.mean(found == drawn(2.0, "llvm")) < 0.1


def test_each_step_of_a_loop_draws_anew():
    text = """<ir_version: 10, opset_import: ["" : 19]>
    net (int64 count) => (y) {
        y = Loop(count, "") <body = step (int64 i, bool going) => (bool more, float[50] drawn) {
            more = Identity(going)
            drawn = RandomUniform<shape = [50]>()
        }>
    }"""
    found = xtir.compile(from_onnx(onnx.parser.parse_model(text)))(np.array(4))
    assert found.shape == (4, 50) and len(np.unique(found)) == 200


def test_bernoulli():
    (found,) = run("Bernoulli", np.tile(np.float32([0, 0.2, 1]), (9000, 1)))
    assert found[:, 0].max() == 0 and found[:, 2].min() == 1 and abs(found[:, 1].mean() - 0.2) < 0.02


def test_multinomial():
    logits = np.float32([[-np.inf, 1000, 1000 + np.log(3), -np.inf]])
    (found,) = run("Multinomial", logits, sample_size=9000)
    assert set(found[0]) == {1, 2} and abs(np.mean(found == 2) - 0.75) < 0.02


def test_dropout_in_training():
    x = normal(9000)
    found, mask = run("Dropout", x, np.float32(0.75), np.bool_(True), outputs=2)
    assert abs(mask.mean() - 0.25) < 0.02
    np.testing.assert_array_equal(found, x * mask * 4)
    with pytest.raises(xtir.XtirError, match="ratio from 0 up to 1"):
        run("Dropout", x, np.float32(1), np.bool_(True))
