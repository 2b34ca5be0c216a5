"""Schedules, their default rules, and the passes on blocks."""

from xtir.s_tir import transform

__all__ = ["transform"]
