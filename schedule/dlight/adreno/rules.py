"""The Adreno rules. Each names a kind of block; in a function that has one, every stage is scheduled."""

from __future__ import annotations

from xtir.dialects import stir
from xtir.dialects.support.target import Target
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.adreno.pixels import channel_dim, has_pixels, schedule_function
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.rule import BlockRule, ScheduleRule
from xtir.schedule.dlight.strides import Walk


class AdrenoRule(BlockRule):
    def is_target_available(self, target: Target) -> bool:
        return target.is_adreno

    def schedule(self, func: PrimFunc, target: Target, choices: Choices) -> Schedule:
        return schedule_function(func, target, choices)


def _reduced_inputs(block: stir.BlockOp) -> int:
    """How many inputs a block has, if it reduces to an image of pixels."""
    walk = Walk.over_axes(block)
    is_image = len(walk.writes) == 1 and len(walk.writes[0].indices) == 5 and channel_dim(walk) is not None
    return len(walk.inputs) if block.init is not None and is_image else 0


class Conv2d(AdrenoRule):
    """Convolutions in NCHW4c, depthwise ones too. A thread sums a few neighbouring pixels in its registers.

    It reads data and filters a pixel at a time, pads as it reads, and applies the epilogue before it writes.
    """

    NEEDS = "sums over two inputs into five axes, of which the last has 4 elements"

    def matches(self, block: stir.BlockOp) -> bool:
        return _reduced_inputs(block) > 1


class Pool2D(AdrenoRule):
    """Pools in NCHW4c. A thread takes the windows of a few neighbouring pixels."""

    NEEDS = "reduces one input into five axes, of which the last has 4 elements"

    def matches(self, block: stir.BlockOp) -> bool:
        return _reduced_inputs(block) == 1


class LayoutTransform(AdrenoRule):
    """Copies into or out of a layout with four channels side by side. A thread moves one pixel."""

    NEEDS = "copies an input into or out of a last axis of 4 elements"

    def matches(self, block: stir.BlockOp) -> bool:
        walk = Walk.over_axes(block)
        if "R" in block.kinds or len(walk.inputs) != 1 or len(walk.writes) != 1:
            return False
        return any(map(has_pixels, walk.accesses)) and any(len({*d.strides.values()}) > 1 for d in walk.dims)


class Fallback(AdrenoRule):
    """Any function with a block. A thread makes one pixel, where there are pixels, and else one result."""

    NEEDS = "exists"

    def matches(self, block: stir.BlockOp) -> bool:
        return True


def default_rules() -> list[ScheduleRule]:
    return [Conv2d(), Pool2D(), LayoutTransform(), Fallback()]
