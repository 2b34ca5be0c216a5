"""Imports ONNX models."""

from xtir.importers.onnx import from_onnx

__all__ = ["from_onnx"]
