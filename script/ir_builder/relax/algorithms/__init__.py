"""Operators that stages cannot express, as their order of work depends on data. Each calls a kernel."""

from typing import Any

from xtir.script.ir_builder.relax.algorithms import fourier, scattering, selecting, sorting
from xtir.script.ir_builder.relax.algorithms.bits import bitcast
from xtir.script.ir_builder.relax.algorithms.boxes import all_class_non_max_suppression
from xtir.script.ir_builder.relax.algorithms.determinants import det
from xtir.script.ir_builder.relax.algorithms.regions import roi_align, roi_pool
from xtir.script.ir_builder.relax.operators import group

NAMES: dict[str, Any] = {
    **fourier.NAMES,
    **scattering.NAMES,
    **selecting.NAMES,
    **sorting.NAMES,
    "bitcast": bitcast,
    "det": det,
    "vision": group(
        "vision.",
        all_class_non_max_suppression=all_class_non_max_suppression,
        roi_align=roi_align,
        roi_pool=roi_pool,
    ),
}
