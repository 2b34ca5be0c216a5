"""Blocks, as `sch.get` gives them."""

from xtir.script.nodes.statements import MatchBufferRegion, SBlock, SBlockRealize

__all__ = ["MatchBufferRegion", "SBlock", "SBlockRealize"]
