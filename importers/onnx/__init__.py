"""Imports ONNX models. The `onnx` package is needed only once one is read."""

from xtir.importers.onnx.converters import CONVERTERS
from xtir.importers.onnx.model import from_onnx

__all__ = ["CONVERTERS", "from_onnx"]
