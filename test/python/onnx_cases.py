"""Runs onnx's own node tests. `python onnx_cases.py` prints the counts for docs/onnx.md; add `-v` for reasons."""

import sys
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import xtir
from xtir.importers.onnx import CONVERTERS
from xtir.importers.onnx.model import OLDEST_OPSET
from xtir.importers.onnx.node import Unsupported
from xtir.relax.frontend.onnx import from_onnx

SHAPE_INPUTS = {
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Tile", "Trilu", "Expand", "Split", "OneHot"), (1,)),
    **dict.fromkeys(("CumSum", "CumProd", "Upsample", *(op for op in CONVERTERS if op.startswith("Reduce"))), (1,)),
    "ConstantOfShape": (0,), "Range": (0, 1, 2), "Slice": (1, 2, 3, 4), "Pad": (1, 3), "Resize": (1, 2, 3),
    "Dropout": (1, 2),
}  # fmt: skip
"""The tests pass these at run time, where models have constants or shape arithmetic. They become initializers."""
DIFFERENT = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True":
        "it counts the overhang of a window as padding; xtir and ONNX Runtime do not",
}  # fmt: skip


@cache
def cases():
    """The tests that are one node of a claimed operator, by name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    return {
        case.name: case
        for case in found
        if len(nodes := case.model.graph.node) == 1 and not nodes[0].domain and nodes[0].op_type in CONVERTERS
        if "_expanded" not in case.name
    }


def op_type(name):
    return cases()[name].model.graph.node[0].op_type


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def run(name):
    """Raises Unsupported for a refusal, and AssertionError for a wrong result."""
    case, model = cases()[name], onnx.ModelProto()
    model.CopyFrom(case.model)
    (node,), (inputs, expected) = model.graph.node, case.data_sets[0]
    feed = dict(zip((info.name for info in model.graph.input), inputs))
    for key in (
        node.input[n] for n in SHAPE_INPUTS.get(node.op_type, ()) if node.input[n : n + 1] not in ([], [""])
    ):
        model.graph.initializer.append(onnx.numpy_helper.from_array(_array(feed.pop(key)), key))
    # A test has the opset in which its operator last changed, which for Not is 1.
    opset = max(OLDEST_OPSET, *(entry.version for entry in model.opset_import))
    found = xtir.compile(from_onnx(model, opset=opset))(**{key: _array(value) for key, value in feed.items()})
    for got, want in zip(found if isinstance(found, tuple) else [found], map(_array, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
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
        return "refused", error.message.splitlines()[-1]
    except Exception as error:
        return (
            "differs" if name in DIFFERENT else "failed",
            f"{type(error).__name__}: {' '.join(str(error).split())[:330]}",
        )
    return "passed", ""


if __name__ == "__main__":
    names = [name for name in cases() if all(word in name for word in sys.argv[1:] if word != "-v")]
    counts = defaultdict(Counter)
    with ProcessPoolExecutor() as pool:
        for name, (word, reason) in zip(names, pool.map(verdict, names, chunksize=8)):
            counts[op_type(name)][word] += 1
            if word == "failed" or (word == "refused" and "-v" in sys.argv):
                print(word, name, reason, file=sys.stderr)
    total = sum(counts.values(), Counter())
    print(", ".join(f"{op} {counts[op]['passed']}/{counts[op].total()}" for op in sorted(counts)))
    print(
        f"{len(counts)} operators: {total['passed']} passed, {total['refused']} refused, {total['differs']} differ, {total['failed']} failed"
    )
    sys.exit(bool(total["failed"]))
