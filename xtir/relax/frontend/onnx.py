"""Imports ONNX models."""

from xtir.importers.onnx import from_onnx
from xtir.importers.onnx.node import Node
from xtir.importers.onnx.node import converts as register_converter

__all__ = ["Node", "from_onnx", "register_converter"]
