"""Compiles kernels, plans and their entries for a CPU."""
