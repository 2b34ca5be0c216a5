"""The operators of `R.nn`."""

from xtir.relax.op.names import exports as _exports

__all__, __getattr__ = _exports(__name__, "nn.")  # pyright: ignore[reportUnsupportedDunderAll]
