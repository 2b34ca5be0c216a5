"""The names of the intrinsics for x86 CPUs."""

from xtir.schedule.intrinsics.dots import AVX512_DOT_16x4_INTRIN, VNNI_DOT_16x4_INTRIN

__all__ = ["AVX512_DOT_16x4_INTRIN", "VNNI_DOT_16x4_INTRIN"]
