"""The GPU rules. Each names a kind of block; in a function that has one, every stage is scheduled."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.rewriting import enclosing, find, walk
from xtir.dialects.support.errors import ArgumentError
from xtir.dialects.support.target import Target
from xtir.passes.analysis.accesses import Analysis, users_of
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.analysis import is_matrix_vector
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.gpu.function import Teamwork, is_low_batch, schedule_function
from xtir.schedule.dlight.gpu.product import MatrixProduct
from xtir.schedule.dlight.rule import BlockRule, ScheduleRule
from xtir.schedule.dlight.stages import transposed_pair
from xtir.schedule.dlight.strides import Walk

_LARGEST_BUCKET = 16


class GPURule(BlockRule):
    teamwork = Teamwork()

    def is_target_available(self, target: Target) -> bool:
        return target.is_gpu

    def schedule(self, func: PrimFunc, target: Target, choices: Choices) -> Schedule:
        return schedule_function(func, target, self.teamwork, choices)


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
        self.bucket = bucket
        self.teamwork = Teamwork(bucket=bucket)

    def matches(self, block: stir.BlockOp) -> bool:
        product = MatrixProduct.of(block)
        return product is not None and is_low_batch(product, symbolic=True)


def _squares(op: Operation) -> bool:
    if op.name == "math.powf":
        return scalar.constant_value(op.operands[1]) == 2
    return op.name == "arith.mulf" and _source(op.operands[0]) == _source(op.operands[1])


def _source(value: SSAValue) -> list[object]:
    """What tells the element that a load gives, behind any widening casts; of other ops, only the kind."""
    op = value.owner
    if not isinstance(op, Operation):
        return []
    if isinstance(op, tirx.LoadOp):
        return [op.name, op.properties, *op.operands]
    if op.name == "arith.extf":
        return [op.name, op.properties, *_source(op.operands[0])]
    return [op.name, op.properties]


class RMSNorm(GPURule):
    """Normalizations by a sum of squares. A row is read once, and waits in registers for its sum."""

    NEEDS = "sums squares"

    def matches(self, block: stir.BlockOp) -> bool:
        if "R" not in block.kinds:
            return False
        stages = {block}
        for access in Analysis(block).accesses(block):
            for writer in filter(tirx.is_write, users_of(access.buffer)):
                stage = enclosing(writer, stir.BlockOp)
                if stage is not None:
                    stages.add(stage)
        return any(_squares(op) for stage in stages for op in walk(stage))


class Reduction(GPURule):
    """One reduction, with any elementwise stages around it.

    Threads lie along the contiguous axis and combine by shuffles. A few long rows take two kernels.
    """

    NEEDS = "is the only one with a reduce axis"

    def matches(self, block: stir.BlockOp) -> bool:
        if "R" not in block.kinds:
            return False
        return sum("R" in other.kinds for other in find(Analysis(block).function, stir.BlockOp)) == 1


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
    teamwork = Teamwork(cooperate=False)

    def matches(self, block: stir.BlockOp) -> bool:
        return True


def default_rules() -> list[ScheduleRule]:
    return [Matmul(), GEMV(), RMSNorm(), Reduction(), GeneralReduction(), Transpose(), Fallback()]
