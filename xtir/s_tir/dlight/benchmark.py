"""Times functions as they are scheduled, and takes a model's kernels out as programs of their own."""

from xtir.tuning.benchmark import (
    EvaluatorConfig,
    benchmark,
    benchmark_prim_func,
    benchmark_relax_func,
    default_dym_var_sample_func,
    extract_all_func_info_from_relax,
    extract_from_relax,
    extract_func_info_from_prim_func,
    extract_prim_func,
)

__all__ = [
    "EvaluatorConfig", "benchmark", "benchmark_prim_func", "benchmark_relax_func",
    "default_dym_var_sample_func", "extract_all_func_info_from_relax", "extract_from_relax",
    "extract_func_info_from_prim_func", "extract_prim_func",
]  # fmt: skip
