"""Runs onnx's own node tests, as they are, through `xtir.onnx_backend`.

`python onnx_cases.py [WORD...]` runs those with the words in their names, and prints the counts for docs/onnx.md.
"""

import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from xtir import onnx_backend
from xtir.importers.onnx.node import Unsupported

DIFFERENT = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True":
        "it counts the overhang of a window as padding; xtir and ONNX Runtime do not",
    **dict.fromkeys(
        ["test_bernoulli", "test_bernoulli_double", "test_bernoulli_seed", "test_training_dropout",
         "test_training_dropout_mask", "test_training_dropout_default", "test_training_dropout_default_mask"],
        "it expects the numbers that NumPy's generator draws",
    ),
    **dict.fromkeys(
        ["test_dft_inverse", "test_dft_inverse_opset19"],
        "it expects a rounding error of 2e-7 where the transform is 0, with a tolerance of 1e-7",
    ),
    **dict.fromkeys(
        ["test_bernoulli_expanded", "test_bernoulli_double_expanded", "test_bernoulli_seed_expanded"],
        "it expects the numbers that NumPy's generator draws",
    ),
    **{
        f"test_logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}":
            "its formula adds a term to 1 that is too small to show; ONNX Runtime also gives 0"
        for bits in (32, 64) for axis in (0, 1, -1) for version in ("", "_ver18")
    },
}  # fmt: skip


def _is_numeric(info):
    return info.type.HasField("tensor_type") and info.type.tensor_type.elem_type != onnx.TensorProto.STRING


@cache
def cases():
    """Those whose inputs and outputs are all numeric tensors, by name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    return {
        case.name: case
        for case in found
        if all(map(_is_numeric, [*case.model.graph.input, *case.model.graph.output]))
    }


def op_type(name):
    """Of a test of one node."""
    nodes = cases()[name].model.graph.node
    return nodes[0].op_type if len(nodes) == 1 and "_expanded" not in name else None


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def run(name):
    """Raises Unsupported for a refusal, and AssertionError for a wrong result."""
    case = cases()[name]
    prepared = onnx_backend.prepare(case.model)
    for inputs, expected in case.data_sets:
        for got, want in zip(prepared.run(list(inputs)), map(_array, expected), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), (got.dtype, got.shape, want.shape)
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want)
            else:
                # The expected values of 16-bit floats were rounded at other steps.
                rtol, atol = {"float16": (4e-3, 1e-3), "bfloat16": (2**-6, 2**-8)}.get(
                    want.dtype.name, (case.rtol, case.atol)
                )
                np.testing.assert_allclose(got.astype("float64"), want.astype("float64"), rtol, atol)


def verdict(name):
    try:
        run(name)
    except Unsupported as error:
        return "refused", " ".join(error.message.splitlines()[1:2] or [error.message])
    except Exception as error:
        return (
            "differs" if name in DIFFERENT else "failed",
            f"{type(error).__name__}: {' '.join(str(error).split())[:330]}",
        )
    return "passed", ""


if __name__ == "__main__":
    names = [name for name in cases() if len(sys.argv) == 1 or any(word in name for word in sys.argv[1:])]
    counts = Counter()
    with ProcessPoolExecutor() as pool:
        for name, (word, reason) in zip(names, pool.map(verdict, names, chunksize=8)):
            counts[word] += 1
            if word != "passed":
                print(word, name, reason, flush=True)
    print(f"{len(names)} tests: {', '.join(f'{count} {word}' for word, count in counts.most_common())}")
    sys.exit(bool(counts["failed"]))
