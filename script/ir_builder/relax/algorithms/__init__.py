"""Operators that stages cannot express, as their order of work depends on data. Each calls a kernel."""

from xtir.script.ir_builder.relax.algorithms import fourier, scattering, sorting

NAMES = {**fourier.NAMES, **scattering.NAMES, **sorting.NAMES}
