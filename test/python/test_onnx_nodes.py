"""onnx's own node tests, for every operator that the importer claims."""

import re
from pathlib import Path

import onnx
import onnx_cases
import pytest
from support import sample

from xtir.importers.onnx import CONVERTERS

PAGE = (Path(__file__).parents[2] / "docs/onnx.md").read_text()


@pytest.mark.parametrize("op_type", sorted(filter(onnx.defs.has, CONVERTERS)))
def test_operator(op_type):
    """A case passes, or is refused as unsupported. A later onnx may have more cases than the page counts."""
    names = [name for name in onnx_cases.cases() if onnx_cases.op_type(name) == op_type]
    verdicts = {name: onnx_cases.verdict(name) for name in sample(names, 2)}
    assert {name: reason for name, (word, reason) in verdicts.items() if word == "failed"} == {}
    assert any(word == "passed" for word, _ in verdicts.values())
    assert op_type in re.findall(r"\w+", PAGE)
