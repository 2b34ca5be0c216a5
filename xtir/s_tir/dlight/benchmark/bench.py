"""Times a function, or each kernel of a model."""

from xtir.tuning.benchmark import EvaluatorConfig, benchmark, benchmark_prim_func, benchmark_relax_func

__all__ = ["EvaluatorConfig", "benchmark", "benchmark_prim_func", "benchmark_relax_func"]
