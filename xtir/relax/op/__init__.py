"""The operators, as `R` has them. Outside a function, each gives a `Call` to emit or to match later."""

from xtir.relax.op import image, nn
from xtir.relax.op.names import exports as _exports

_names, __getattr__ = _exports(__name__, "")
__all__ = [*_names, "image", "nn"]  # pyright: ignore[reportUnsupportedDunderAll]
