"""Imports ONNX models. The `onnx` package is needed only once one is read."""

from xtir.importers.onnx import arithmetic, layout, networks, resizing, windows
from xtir.importers.onnx.model import from_onnx
from xtir.importers.onnx.node import CONVERTERS

__all__ = ["CONVERTERS", "arithmetic", "from_onnx", "layout", "networks", "resizing", "windows"]
