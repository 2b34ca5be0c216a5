"""Times functions as they are scheduled, and takes a model's kernels out as programs of their own."""

from xtir.s_tir.dlight.benchmark import bench, extract, utils
from xtir.s_tir.dlight.benchmark.bench import (
    EvaluatorConfig,
    benchmark,
    benchmark_prim_func,
    benchmark_relax_func,
)
from xtir.s_tir.dlight.benchmark.extract import (
    extract_all_func_info_from_relax,
    extract_from_relax,
    extract_func_info_from_prim_func,
    extract_prim_func,
)
from xtir.s_tir.dlight.benchmark.utils import default_dym_var_sample_func, dym_var_sample_str, print_results

__all__ = [
    "EvaluatorConfig", "bench", "benchmark", "benchmark_prim_func", "benchmark_relax_func",
    "default_dym_var_sample_func", "dym_var_sample_str", "extract", "extract_all_func_info_from_relax",
    "extract_from_relax", "extract_func_info_from_prim_func", "extract_prim_func", "print_results", "utils",
]  # fmt: skip
