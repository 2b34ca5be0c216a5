"""The graph pipelines of the targets, in their parts."""

from xtir.relax.backend import cuda

__all__ = ["cuda"]
