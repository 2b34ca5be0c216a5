"""The converters of ONNX's operators, by family. Importing a family enters it in `CONVERTERS`."""

from xtir.importers.onnx.converters import (
    activations,
    arithmetic,
    attention,
    control_flow,
    creation,
    indexing,
    layout,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sequences,
    windows,
)
from xtir.importers.onnx.node import CONVERTERS

__all__ = [
    "CONVERTERS",
    "activations",
    "arithmetic",
    "attention",
    "control_flow",
    "creation",
    "indexing",
    "layout",
    "normalization",
    "products",
    "quantization",
    "recurrent",
    "reductions",
    "sequences",
    "resizing",
    "windows",
]
