"""Samples symbolic sizes, and prints timings."""

from xtir.tuning.benchmark import default_dym_var_sample_func, dym_var_sample_str, print_results

__all__ = ["default_dym_var_sample_func", "dym_var_sample_str", "print_results"]
