"""Imports PyTorch's graphs of ATen operators. Unlike the rest of xtir, this imports `torch`."""

from xtir.importers.torch.graphs import import_graph, is_supported
from xtir.importers.torch.lowering import decompositions

__all__ = ["decompositions", "import_graph", "is_supported"]
