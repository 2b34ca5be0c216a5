"""The GPU rules. Each names a kind of block; in a function that has one, every stage is scheduled."""

from __future__ import annotations

from xdsl.ir import Operation

from xtir.dialects import scalar, stir, tirx
from xtir.dialects.errors import ArgumentError
from xtir.dialects.rewriting import enclosing, find, walk
from xtir.dialects.target import Target
from xtir.passes.analysis.accesses import Analysis
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.analysis import is_matrix_vector
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.gpu.function import Teamwork, is_low_batch, schedule_function
from xtir.schedule.dlight.gpu.product import MatrixProduct
from xtir.schedule.dlight.rule import BlockRule, ScheduleRule
from xtir.schedule.dlight.stages import transposed_pair
from xtir.schedule.dlight.strides import Walk
from xtir.script.module import PrimFunc

_LARGEST_BUCKET = 16


class GPURule(BlockRule):
    options = Teamwork()

    def is_target_available(self, target: Target) -> bool:
        return target.is_gpu

    def schedule(self, func: PrimFunc, target: Target, choices: Choices) -> Schedule:
        return schedule_function(func, target, self.options, choices)


class Matmul(GPURule):
    """Matrix products and convolutions: batched, transposed, ragged or of symbolic size.

    Tiles of both operands go through shared memory, a step or more ahead of their use, and a prologue is
    computed on that way. Products of float16, bfloat16 and int8 run on the tensor cores. The epilogue is
    applied to the sums in their registers. A batch of up to eight rows runs as in `LowBatchGEMV`.
    """

    NEEDS = "sums products of two inputs that each lack an axis of the result"

    def matches(self, block: stir.BlockOp) -> bool:
        return MatrixProduct.of(block) is not None


class GEMV(GPURule):
    """Products of a matrix and a vector. The matrix is read once, in vectors, and decoded as it is read."""

    NEEDS = "multiplies a matrix by a vector"

    def matches(self, block: stir.BlockOp) -> bool:
        return is_matrix_vector(block)


class LowBatchGEMV(GPURule):
    """Products of a matrix and a few vectors, or a symbolic number. `bucket` of them share each read."""

    NEEDS = "multiplies a matrix by up to eight vectors, or by a symbolic number of them"

    def __init__(self, bucket: int = 4) -> None:
        if not isinstance(bucket, int) or not 1 <= bucket <= _LARGEST_BUCKET:
            raise ArgumentError(f"bucket is from 1 to {_LARGEST_BUCKET}, not {bucket!r}")
        self.bucket, self.options = bucket, Teamwork(bucket=bucket)

    def matches(self, block: stir.BlockOp) -> bool:
        return (product := MatrixProduct.of(block)) is not None and is_low_batch(product, symbolic=True)


def _squares(op: Operation) -> bool:
    if op.name == "math.powf":
        return scalar.constant_value(op.operands[1]) == 2
    sources = [
        [
            (o.name, o.properties, tuple(o.operands) if isinstance(o, tirx.LoadOp) else ())
            for o in _tree(v.owner)
        ]
        for v in op.operands
    ]
    return op.name == "arith.mulf" and sources[0] == sources[1]


def _tree(op: object) -> list[Operation]:
    """A load, or a cast and what it converts."""
    if not isinstance(op, Operation):
        return []
    return [op, *_tree(op.operands[0].owner)] if op.name == "arith.extf" else [op]


class RMSNorm(GPURule):
    """Normalizations by a sum of squares. A row is read once, and waits in registers for its sum."""

    NEEDS = "sums squares"

    def matches(self, block: stir.BlockOp) -> bool:
        if "R" not in block.kinds:
            return False
        analysis = Analysis(block)
        sources = (
            a for read in analysis.accesses(block) for a in analysis.accesses_to(read.buffer) if a.writes
        )
        stages = {block, *(enclosing(write.op, stir.BlockOp) for write in sources)}
        return any(_squares(op) for stage in stages if stage is not None for op in walk(stage))


class Reduction(GPURule):
    """One reduction, with any elementwise stages around it.

    Threads lie along the contiguous axis and combine by shuffles. A few long rows take two kernels.
    """

    NEEDS = "is the only one with a reduce axis"

    def matches(self, block: stir.BlockOp) -> bool:
        return [other for other in find(Analysis(block).function, stir.BlockOp) if "R" in other.kinds] == [
            block
        ]


class GeneralReduction(GPURule):
    """Any number of reductions, as in a softmax. The stages that work on the same rows become one kernel."""

    NEEDS = "has a reduce axis"

    def matches(self, block: stir.BlockOp) -> bool:
        return "R" in block.kinds


class Transpose(GPURule):
    """Elementwise stages that read an input across its rows. Tiles turn in padded shared memory."""

    NEEDS = "is elementwise and reads an input across its rows"

    def matches(self, block: stir.BlockOp) -> bool:
        return "R" not in block.kinds and transposed_pair(Walk.over_axes(block)) is not None


class Fallback(GPURule):
    """Any function with a block. Each thread makes one result, or one vector of them, on its own."""

    NEEDS = "exists"
    options = Teamwork(cooperate=False)

    def matches(self, block: stir.BlockOp) -> bool:
        return True


def default_rules() -> list[ScheduleRule]:
    return [Matmul(), GEMV(), RMSNorm(), Reduction(), GeneralReduction(), Transpose(), Fallback()]
