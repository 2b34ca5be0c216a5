"""Takes a model's kernels out as programs of their own."""

from xtir.tuning.benchmark import (
    extract_all_func_info_from_relax,
    extract_from_relax,
    extract_func_info_from_prim_func,
    extract_prim_func,
)

__all__ = [
    "extract_all_func_info_from_relax", "extract_from_relax", "extract_func_info_from_prim_func",
    "extract_prim_func",
]  # fmt: skip
