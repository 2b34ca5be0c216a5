"""Primitive functions, and the passes on their loops and buffers."""

from xtir.dialects.sched.index_map import IndexMap
from xtir.passes.manager.module import PrimFunc
from xtir.passes.pipeline import get_tir_pipeline, register_tir_pipeline
from xtir.script.ir_builder.tirx.expr import Var
from xtir.tirx import transform

__all__ = ["IndexMap", "PrimFunc", "Var", "get_tir_pipeline", "register_tir_pipeline", "transform"]
