"""The ops of the `sched` dialect, one for each primitive. What each requires is told at its pattern."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition

from xtir.dialects.sched.arguments import (
    BLOCK,
    BUFFER,
    BUFFER_INDEX,
    DATA,
    FLAG,
    INTEGER,
    LOOP,
    MAP,
    NONE,
    NUMBER,
    PAYLOAD,
    SAMPLE,
    STRING,
    BlockType,
    LoopType,
    list_of,
)  # fmt: skip
from xtir.dialects.sched.base import SchedOp

_FACTORS = list_of(INTEGER | SAMPLE | NONE)
_LOOPS = list_of(LOOP, variadic=True)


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
class SplitOp(SchedOp):
    """`%i0, %i1 = sched.split %i [?, 32]`"""

    name = "sched.split"
    PARAMETERS: ClassVar = {
        "loop": LOOP,
        "factors": _FACTORS,
        "preserve_unit_iters": FLAG.optional(True),
        "disable_predication": FLAG.optional(False),
    }
    RESULT: ClassVar = LoopType()
    MANY: ClassVar = True


@irdl_op_definition
class FuseOp(SchedOp):
    """`%ij = sched.fuse %i, %j`"""

    name = "sched.fuse"
    PARAMETERS: ClassVar = {"loops": _LOOPS, "preserve_unit_iters": FLAG.optional(True)}
    RESULT: ClassVar = LoopType()


@irdl_op_definition
class ReorderOp(SchedOp):
    """`sched.reorder %j, %i`"""

    name = "sched.reorder"
    PARAMETERS: ClassVar = {"ordered_loops": _LOOPS}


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
class UnrollOp(SchedOp):
    """`sched.unroll %k`"""

    name = "sched.unroll"
    PARAMETERS: ClassVar = {"loop": LOOP}


@irdl_op_definition
class CacheReadOp(SchedOp):
    """`%a = sched.cache_read %c 0 "local"`"""

    name = "sched.cache_read"
    PARAMETERS: ClassVar = {
        "block": BLOCK,
        "read_buffer_index": BUFFER_INDEX,
        "storage_scope": STRING,
        "consumer_blocks": list_of(BLOCK).optional(),
    }
    RESULT: ClassVar = BlockType()


@irdl_op_definition
class CacheWriteOp(SchedOp):
    """`%w = sched.cache_write %c 0 "local"`"""

    name = "sched.cache_write"
    PARAMETERS: ClassVar = {
        "block": BLOCK,
        "write_buffer_index": BUFFER_INDEX,
        "storage_scope": STRING,
        "consumer_blocks": list_of(BLOCK).optional(),
    }
    RESULT: ClassVar = BlockType()


@irdl_op_definition
class ComputeAtOp(SchedOp):
    """`sched.compute_at %b, %i`"""

    name = "sched.compute_at"
    PARAMETERS: ClassVar = {
        "block": BLOCK,
        "loop": LOOP,
        "preserve_unit_loops": FLAG.optional(False),
        "index": INTEGER.optional(-1),
    }


@irdl_op_definition
class ReverseComputeAtOp(SchedOp):
    """`sched.reverse_compute_at %c, %i`"""

    name = "sched.reverse_compute_at"
    PARAMETERS: ClassVar = {
        "block": BLOCK,
        "loop": LOOP,
        "preserve_unit_loops": FLAG.optional(False),
        "index": INTEGER.optional(-1),
    }


@irdl_op_definition
class ComputeInlineOp(SchedOp):
    """`sched.compute_inline %b`"""

    name = "sched.compute_inline"
    PARAMETERS: ClassVar = {"block": BLOCK}


@irdl_op_definition
class ReverseComputeInlineOp(SchedOp):
    """`sched.reverse_compute_inline %c`"""

    name = "sched.reverse_compute_inline"
    PARAMETERS: ClassVar = {"block": BLOCK}


@irdl_op_definition
class DecomposeReductionOp(SchedOp):
    """`%init = sched.decompose_reduction %c, %k`"""

    name = "sched.decompose_reduction"
    PARAMETERS: ClassVar = {"block": BLOCK, "loop": LOOP}
    RESULT: ClassVar = BlockType()


@irdl_op_definition
class RfactorOp(SchedOp):
    """`%partial = sched.rfactor %k 0`"""

    name = "sched.rfactor"
    PARAMETERS: ClassVar = {"loop": LOOP, "factor_axis": INTEGER}
    RESULT: ClassVar = BlockType()


@irdl_op_definition
class TransformLayoutOp(SchedOp):
    """`sched.transform_layout %c ["write", 0] map (i, j) -> [j, i]`"""

    name = "sched.transform_layout"
    PARAMETERS: ClassVar = {
        "block": BLOCK,
        "buffer": BUFFER,
        "index_map": MAP,
        "pad_value": (NUMBER | MAP).optional(),
        "assume_injective_transform": FLAG.optional(False),
    }


@irdl_op_definition
class TransformBlockLayoutOp(SchedOp):
    """`sched.transform_block_layout %c map (i, j) -> [i * 16 + j]`"""

    name = "sched.transform_block_layout"
    PARAMETERS: ClassVar = {"block": BLOCK, "index_map": MAP}


@irdl_op_definition
class PadEinsumOp(SchedOp):
    """`sched.pad_einsum %c [1, 16, 1]`"""

    name = "sched.pad_einsum"
    PARAMETERS: ClassVar = {"block": BLOCK, "padding": list_of(INTEGER)}


@irdl_op_definition
class AnnotateOp(SchedOp):
    """`sched.annotate %k "vector_reduce" 1`"""

    name = "sched.annotate"
    PARAMETERS: ClassVar = {"block_or_loop": BLOCK | LOOP, "ann_key": STRING, "ann_val": DATA}


@irdl_op_definition
class UnannotateOp(SchedOp):
    """`sched.unannotate %k "vector_reduce"`"""

    name = "sched.unannotate"
    PARAMETERS: ClassVar = {"block_or_loop": BLOCK | LOOP, "ann_key": STRING}


@irdl_op_definition
class ReindexOp(SchedOp):
    """`%a = sched.reindex %c ["read", 0]`"""

    name = "sched.reindex"
    PARAMETERS: ClassVar = {"block": BLOCK, "buffer": BUFFER}
    RESULT: ClassVar = BlockType()


@irdl_op_definition
class ReindexCacheReadOp(SchedOp):
    """`%a = sched.reindex_cache_read %b 0 "local" map (i, j) -> [j, i]`"""

    name = "sched.reindex_cache_read"
    PARAMETERS: ClassVar = {
        "block": BLOCK,
        "read_buffer_index": BUFFER_INDEX,
        "storage_scope": STRING,
        "index_map": MAP,
    }
    RESULT: ClassVar = BlockType()


@irdl_op_definition
class ReindexCacheWriteOp(SchedOp):
    """`%w = sched.reindex_cache_write %b 0 "local" map (i, j) -> [j, i]`"""

    name = "sched.reindex_cache_write"
    PARAMETERS: ClassVar = {
        "block": BLOCK,
        "write_buffer_index": BUFFER_INDEX,
        "storage_scope": STRING,
        "index_map": MAP,
    }
    RESULT: ClassVar = BlockType()
