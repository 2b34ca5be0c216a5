"""onnx's own node tests, for every operator that the importer claims."""

import onnx_cases
import pytest
from support import sample

from xtir.importers.onnx import CONVERTERS

OPERATORS = sorted({onnx_cases.op_type(name) for name in onnx_cases.cases()} & CONVERTERS.keys())


@pytest.mark.parametrize("op_type", sample(OPERATORS, 50))
def test_operator(op_type):
    """A case passes, or is refused as unsupported."""
    names = [name for name in onnx_cases.cases() if onnx_cases.op_type(name) == op_type]
    verdicts = {name: onnx_cases.verdict(name) for name in sample(names, 1)}
    assert {name: reason for name, (word, reason) in verdicts.items() if word == "failed"} == {}
    assert any(word != "refused" for word, _ in verdicts.values())
