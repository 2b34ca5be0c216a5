"""Steps that are made of several primitives."""

from xtir.schedule.intrinsics.mapping import tile_with_tensor_intrin

__all__ = ["tile_with_tensor_intrin"]
