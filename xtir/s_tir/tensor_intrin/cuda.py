"""The names of the intrinsics of the tensor cores."""

from xtir.schedule.intrinsics.wmma import get_wgmma_intrin_group, get_wmma_intrin_group

__all__ = ["get_wgmma_intrin_group", "get_wmma_intrin_group"]
