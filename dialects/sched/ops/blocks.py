"""The `sched` ops that move, take apart and annotate blocks."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition

from xtir.dialects.sched.arguments import (
    BLOCK,
    BUFFER_INDEX,
    DATA,
    FLAG,
    INTEGER,
    LOOP,
    MAP,
    STRING,
    BlockType,
    list_of,
    one_of,
)
from xtir.dialects.sched.base import SchedOp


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
class FuseReductionEpilogueOp(SchedOp):
    """`sched.fuse_reduction_epilogue %sum, %bias`"""

    name = "sched.fuse_reduction_epilogue"
    PARAMETERS: ClassVar = {"reduction_block": BLOCK, "epilogue_block": BLOCK}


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
class BlockizeOp(SchedOp):
    """`%outer = sched.blockize %i1`"""

    name = "sched.blockize"
    PARAMETERS: ClassVar = {"target": LOOP | list_of(BLOCK), "preserve_unit_iters": FLAG.optional(True)}
    RESULT: ClassVar = BlockType()


@irdl_op_definition
class TensorizeOp(SchedOp):
    """`sched.tensorize %i1 "dot_16x4_u8i8"`"""

    name = "sched.tensorize"
    PARAMETERS: ClassVar = {
        "block_or_loop": BLOCK | LOOP,
        "tensor_intrin": STRING,
        "preserve_unit_iters": FLAG.optional(True),
    }


@irdl_op_definition
class ReorderBlockIterVarOp(SchedOp):
    """`sched.reorder_block_iter_var %c [2, 0, 1]`"""

    name = "sched.reorder_block_iter_var"
    PARAMETERS: ClassVar = {"block": BLOCK, "new_order": list_of(INTEGER)}


@irdl_op_definition
class TransformBlockLayoutOp(SchedOp):
    """`sched.transform_block_layout %c map (i, j) -> [i * 16 + j]`"""

    name = "sched.transform_block_layout"
    PARAMETERS: ClassVar = {"block": BLOCK, "index_map": MAP}


@irdl_op_definition
class DecomposePaddingOp(SchedOp):
    """`%fill = sched.decompose_padding %pad, %i`"""

    name = "sched.decompose_padding"
    PARAMETERS: ClassVar = {"block": BLOCK, "loop": LOOP}
    RESULT: ClassVar = BlockType()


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
class AnnotateBufferAccessOp(SchedOp):
    """`sched.annotate_buffer_access %b 0 "read" map (i) -> [i - 1, i + 2]`"""

    name = "sched.annotate_buffer_access"
    PARAMETERS: ClassVar = {
        "block": BLOCK,
        "buffer_index": BUFFER_INDEX,
        "buf_type": one_of("read", "write"),
        "gen_new_ranges": MAP,
    }


@irdl_op_definition
class UnsafeHideBufferAccessOp(SchedOp):
    """`sched.unsafe_hide_buffer_access %b "read" [1]`"""

    name = "sched.unsafe_hide_buffer_access"
    PARAMETERS: ClassVar = {
        "block": BLOCK,
        "buf_type": one_of("read", "write"),
        "buf_index_array": list_of(INTEGER),
    }
