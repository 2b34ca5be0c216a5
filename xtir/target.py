"""Descriptions of the machines to compile for."""

from xtir.dialects.support.target import Target

__all__ = ["Target"]
