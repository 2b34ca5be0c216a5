"""The `sched` ops that find blocks and loops, or sample numbers."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition

from xtir.dialects.sched.arguments import (
    BLOCK,
    INTEGER,
    LOOP,
    NUMBER,
    PAYLOAD,
    SAMPLE,
    STRING,
    BlockType,
    IntType,
    LoopType,
    list_of,
    one_of,
)
from xtir.dialects.sched.base import SchedOp


@irdl_op_definition
class GetBlockOp(SchedOp):
    """`%c = sched.get_block "C" in %f`"""

    name = "sched.get_block"
    PARAMETERS: ClassVar = {"name": STRING, "payload": PAYLOAD, "func_name": STRING.optional()}
    RESULT: ClassVar = BlockType()
    PURE: ClassVar = True


@irdl_op_definition
class GetLoopsOp(SchedOp):
    """`%i, %j, %k = sched.get_loops %c`"""

    name = "sched.get_loops"
    PARAMETERS: ClassVar = {"block": BLOCK}
    RESULT: ClassVar = LoopType()
    MANY: ClassVar = True
    PURE: ClassVar = True


@irdl_op_definition
class GetChildBlocksOp(SchedOp):
    """`%b, %c = sched.get_child_blocks %root`"""

    name = "sched.get_child_blocks"
    PARAMETERS: ClassVar = {"block_or_loop": BLOCK | LOOP}
    RESULT: ClassVar = BlockType()
    MANY: ClassVar = True
    PURE: ClassVar = True


@irdl_op_definition
class GetProducersOp(SchedOp):
    """`%b = sched.get_producers %c`"""

    name = "sched.get_producers"
    PARAMETERS: ClassVar = {"block": BLOCK}
    RESULT: ClassVar = BlockType()
    MANY: ClassVar = True
    PURE: ClassVar = True


@irdl_op_definition
class GetConsumersOp(SchedOp):
    """`%c = sched.get_consumers %b`"""

    name = "sched.get_consumers"
    PARAMETERS: ClassVar = {"block": BLOCK}
    RESULT: ClassVar = BlockType()
    MANY: ClassVar = True
    PURE: ClassVar = True


@irdl_op_definition
class GetOutputBlocksOp(SchedOp):
    """`%c = sched.get_output_blocks %root`"""

    name = "sched.get_output_blocks"
    PARAMETERS: ClassVar = {"scope_block": BLOCK}
    RESULT: ClassVar = BlockType()
    MANY: ClassVar = True
    PURE: ClassVar = True


@irdl_op_definition
class SampleCategoricalOp(SchedOp):
    """`%v = sched.sample_categorical [4, 8] [0.5, 0.5] {decision = 1}`"""

    name = "sched.sample_categorical"
    PARAMETERS: ClassVar = {
        "candidates": list_of(INTEGER),
        "probs": list_of(NUMBER),
        "decision": INTEGER.optional(),
    }
    RESULT: ClassVar = IntType()
    PURE: ClassVar = True


@irdl_op_definition
class SamplePerfectTileOp(SchedOp):
    """`%a, %b = sched.sample_perfect_tile %i 2 {decision = [8, 4]}`"""

    name = "sched.sample_perfect_tile"
    PARAMETERS: ClassVar = {
        "loop": LOOP,
        "n": INTEGER,
        "max_innermost_factor": INTEGER.optional(16),
        "decision": list_of(INTEGER).optional(),
    }
    RESULT: ClassVar = IntType()
    MANY: ClassVar = True
    PURE: ClassVar = True


@irdl_op_definition
class SamplePartitionedTileOp(SchedOp):
    """`%a, %b, %c = sched.sample_partitioned_tile %i 3 {partition_pos = 1, innerpart_factor = 4}`"""

    name = "sched.sample_partitioned_tile"
    PARAMETERS: ClassVar = {
        "loop": LOOP,
        "n": INTEGER,
        "partition_pos": INTEGER.optional(0),
        "innerpart_factor": INTEGER.optional(1),
        "decision": list_of(INTEGER).optional(),
    }
    RESULT: ClassVar = IntType()
    MANY: ClassVar = True
    PURE: ClassVar = True


@irdl_op_definition
class SampleComputeLocationOp(SchedOp):
    """`%place = sched.sample_compute_location %b {decision = 0}`"""

    name = "sched.sample_compute_location"
    PARAMETERS: ClassVar = {"block": BLOCK, "decision": INTEGER.optional()}
    RESULT: ClassVar = LoopType()
    PURE: ClassVar = True


@irdl_op_definition
class CalculateOp(SchedOp):
    """`%c = sched.calculate "mul" %a, %b`"""

    name = "sched.calculate"
    PARAMETERS: ClassVar = {
        "operator": one_of("add", "sub", "mul", "floordiv", "mod"),
        "lhs": INTEGER | SAMPLE,
        "rhs": INTEGER | SAMPLE,
    }
    RESULT: ClassVar = IntType()
    PURE: ClassVar = True


@irdl_op_definition
class EnterPostprocOp(SchedOp):
    """`sched.enter_postproc`"""

    name = "sched.enter_postproc"
    PURE: ClassVar = True
