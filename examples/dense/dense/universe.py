"""What xDSL's tools find through the entry point. They load it at each start, so it imports little."""

from importlib import import_module

from xdsl.universe import Universe

UNIVERSE = Universe(
    all_dialects={"dense": lambda: import_module("dense.dialect").DENSE},
    all_passes={
        "convert-dense-to-linalg": lambda: import_module("dense.passes").ConvertDenseToLinalg,
        "multiply-by-inverse": lambda: import_module("dense.passes").MultiplyByInverse,
    },
)
