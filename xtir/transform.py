"""Running passes: their context, and sequences of them."""

from xtir.passes.infrastructure import PassContext, Sequential

__all__ = ["PassContext", "Sequential"]
