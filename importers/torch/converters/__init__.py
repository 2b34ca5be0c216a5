"""The converters of ATen's operators, by family. Importing a family enters it in `CONVERTERS`."""

from xtir.importers.torch.call import CONVERTERS
from xtir.importers.torch.converters import (
    attention,
    convolutions,
    creation,
    elementwise,
    indexing,
    layout,
    normalization,
    pooling,
    products,
    reductions,
    resizing,
    scalars,
)

__all__ = [
    "CONVERTERS",
    "attention",
    "convolutions",
    "creation",
    "elementwise",
    "indexing",
    "layout",
    "normalization",
    "pooling",
    "products",
    "reductions",
    "resizing",
    "scalars",
]
