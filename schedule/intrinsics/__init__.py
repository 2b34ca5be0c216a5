"""Tensor intrinsics, and how the loops of a block map to one."""
