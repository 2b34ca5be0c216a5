"""The axes and sizes of a GPU."""

from xtir.dialects.gpux import BLOCK_AXES, MMA_TYPES, THREAD_AXES, WARP_SIZE

__all__ = ["BLOCK_AXES", "MMA_TYPES", "THREAD_AXES", "WARP_SIZE"]
