"""The names of the built-in tensor intrinsics."""

from xtir.schedule.intrinsics.wmma import get_wmma_intrin_group

__all__ = ["get_wmma_intrin_group"]
