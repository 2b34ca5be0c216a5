"""The operators of `R.image`."""

from xtir.relax.op.names import exports as _exports

__all__, __getattr__ = _exports(__name__, "image.")  # pyright: ignore[reportUnsupportedDunderAll]
