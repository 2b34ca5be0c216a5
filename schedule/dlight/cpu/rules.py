"""The CPU rules. Each names a kind of block; in a function that has one, every stage is scheduled."""

from __future__ import annotations

from xtir.dialects import stir
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import has_window
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.analysis import is_matrix_product, is_matrix_vector
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.cpu.function import schedule_function
from xtir.schedule.dlight.rule import BlockRule, ScheduleRule
from xtir.schedule.dlight.stages import transposed_pair
from xtir.schedule.dlight.strides import Walk


class CPURule(BlockRule):
    def is_target_available(self, target: Target) -> bool:
        return target.kind == "llvm"

    def schedule(self, func: PrimFunc, target: Target, choices: Choices) -> Schedule:
        return schedule_function(func, target, choices)


class Matmul(CPURule):
    """Matrix products: batched, transposed, ragged or of symbolic size, with any prologue and epilogue.

    One operand is packed into panels, and a tile of results stays in registers until its epilogue is done.
    """

    NEEDS = "sums products of two inputs that each lack an axis of the result"

    def matches(self, block: stir.BlockOp) -> bool:
        return is_matrix_product(block)


class Conv2d(CPURule):
    """Convolutions in any layout: sums of products in which a window slides over an input.

    They get the register tile of `Matmul`, with vectors along the filters or along the image, whichever
    the cost model prefers. A depthwise convolution reuses too little for that, and runs as a `Reduction`.
    """

    NEEDS = "sums over two inputs with a window that slides over one"

    def matches(self, block: stir.BlockOp) -> bool:
        return has_window(block) and len(Walk.over_axes(block).inputs) > 1


class GEMV(CPURule):
    """Products of a matrix and a vector. The matrix is read once, in the order of memory, by all threads."""

    NEEDS = "multiplies a matrix by a vector"

    def matches(self, block: stir.BlockOp) -> bool:
        return is_matrix_vector(block)


class Reduction(CPURule):
    """Reductions and the stages around them, as in a softmax, a normalization or a pooling.

    The stages run together on a few rows at a time, so that memory is read once.
    """

    NEEDS = "has a reduce axis"

    def matches(self, block: stir.BlockOp) -> bool:
        return "R" in block.kinds


class Transpose(CPURule):
    """Elementwise stages that read an input across its rows. They go in square tiles, turned in registers."""

    NEEDS = "is elementwise and reads an input across its rows"

    def matches(self, block: stir.BlockOp) -> bool:
        return "R" not in block.kinds and transposed_pair(Walk.over_axes(block)) is not None


class Fallback(CPURule):
    """Any function with a block. Loops follow memory, on vectors and threads where that is proved safe."""

    NEEDS = "exists"

    def matches(self, block: stir.BlockOp) -> bool:
        return True


def default_rules() -> list[ScheduleRule]:
    return [Matmul(), Conv2d(), GEMV(), Reduction(), Transpose(), Fallback()]
