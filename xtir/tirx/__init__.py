"""Primitive functions, and the passes on their loops and buffers."""

from xtir.script.module import PrimFunc
from xtir.tirx import transform

__all__ = ["PrimFunc", "transform"]
