"""The `sched` ops that change loops."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition

from xtir.dialects.sched.arguments import (
    BLOCK,
    FACTORS,
    FLAG,
    LOOP,
    LOOPS,
    STRING,
    LoopType,
)
from xtir.dialects.sched.base import SchedOp


@irdl_op_definition
class SplitOp(SchedOp):
    """`%i0, %i1 = sched.split %i [?, 32]`"""

    name = "sched.split"
    PARAMETERS: ClassVar = {
        "loop": LOOP,
        "factors": FACTORS,
        "preserve_unit_iters": FLAG.optional(True),
        "disable_predication": FLAG.optional(False),
    }
    RESULT: ClassVar = LoopType()
    MANY: ClassVar = True


@irdl_op_definition
class FuseOp(SchedOp):
    """`%ij = sched.fuse %i, %j`"""

    name = "sched.fuse"
    PARAMETERS: ClassVar = {"loops": LOOPS, "preserve_unit_iters": FLAG.optional(True)}
    RESULT: ClassVar = LoopType()


@irdl_op_definition
class MergeOp(SchedOp):
    """`%i = sched.merge %i0, %i1`"""

    name = "sched.merge"
    PARAMETERS: ClassVar = {"loops": LOOPS}
    RESULT: ClassVar = LoopType()


@irdl_op_definition
class ReorderOp(SchedOp):
    """`sched.reorder %j, %i`"""

    name = "sched.reorder"
    PARAMETERS: ClassVar = {"ordered_loops": LOOPS}


@irdl_op_definition
class LoopPartitionOp(SchedOp):
    """`%head, %rest = sched.loop_partition %i [8, ?]`"""

    name = "sched.loop_partition"
    PARAMETERS: ClassVar = {"loop": LOOP, "factors": FACTORS, "preserve_unit_iters": FLAG.optional(True)}
    RESULT: ClassVar = LoopType()
    MANY: ClassVar = True


@irdl_op_definition
class AddUnitLoopOp(SchedOp):
    """`%u = sched.add_unit_loop %c`"""

    name = "sched.add_unit_loop"
    PARAMETERS: ClassVar = {"block_or_loop": BLOCK | LOOP}
    RESULT: ClassVar = LoopType()


@irdl_op_definition
class ParallelOp(SchedOp):
    """`sched.parallel %i`"""

    name = "sched.parallel"
    PARAMETERS: ClassVar = {"loop": LOOP}


@irdl_op_definition
class VectorizeOp(SchedOp):
    """`sched.vectorize %j`"""

    name = "sched.vectorize"
    PARAMETERS: ClassVar = {"loop": LOOP}


@irdl_op_definition
class BindOp(SchedOp):
    """`sched.bind %i "blockIdx.x"`"""

    name = "sched.bind"
    PARAMETERS: ClassVar = {"loop": LOOP, "thread_axis": STRING}


@irdl_op_definition
class UnrollOp(SchedOp):
    """`sched.unroll %k`"""

    name = "sched.unroll"
    PARAMETERS: ClassVar = {"loop": LOOP}
