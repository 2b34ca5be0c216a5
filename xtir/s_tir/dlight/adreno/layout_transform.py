"""The rule for changes of layout."""

from xtir.schedule.dlight.adreno import LayoutTransform

__all__ = ["LayoutTransform"]
