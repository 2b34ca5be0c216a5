"""Descriptions of the machines to compile for."""

from xtir.dialects.target import Target

__all__ = ["Target"]
