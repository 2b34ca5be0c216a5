"""The `sched` ops that add buffers, or change their layout."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition

from xtir.dialects.sched.arguments import (
    BLOCK,
    BUFFER,
    BUFFER_INDEX,
    FLAG,
    INTEGER,
    LOOP,
    MAP,
    NUMBER,
    STRING,
    BlockType,
    list_of,
)
from xtir.dialects.sched.base import SchedOp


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


@irdl_op_definition
class CacheInplaceOp(SchedOp):
    """`%in, %out = sched.cache_inplace %b 0 "local"`"""

    name = "sched.cache_inplace"
    PARAMETERS: ClassVar = {"block": BLOCK, "read_buffer_index": BUFFER_INDEX, "storage_scope": STRING}
    RESULT: ClassVar = BlockType()
    MANY: ClassVar = True


@irdl_op_definition
class CacheIndexOp(SchedOp):
    """`%table = sched.cache_index %b "global"`"""

    name = "sched.cache_index"
    PARAMETERS: ClassVar = {"block": BLOCK, "storage_scope": STRING, "cse_thresh": INTEGER.optional(0)}
    RESULT: ClassVar = BlockType()
    MANY: ClassVar = True


@irdl_op_definition
class ReadAtOp(SchedOp):
    """`%a = sched.read_at %k, %c 0 "shared"`"""

    name = "sched.read_at"
    PARAMETERS: ClassVar = {
        "loop": LOOP,
        "block": BLOCK,
        "read_buffer_index": BUFFER_INDEX,
        "storage_scope": STRING,
    }
    RESULT: ClassVar = BlockType()


@irdl_op_definition
class WriteAtOp(SchedOp):
    """`%w = sched.write_at %j, %c 0 "local"`"""

    name = "sched.write_at"
    PARAMETERS: ClassVar = {
        "loop": LOOP,
        "block": BLOCK,
        "write_buffer_index": BUFFER_INDEX,
        "storage_scope": STRING,
    }
    RESULT: ClassVar = BlockType()


@irdl_op_definition
class RollingBufferOp(SchedOp):
    """`sched.rolling_buffer %b 0`"""

    name = "sched.rolling_buffer"
    PARAMETERS: ClassVar = {"block": BLOCK, "write_buffer_index": BUFFER_INDEX}


@irdl_op_definition
class StorageAlignOp(SchedOp):
    """`sched.storage_align %b 0 0 32 1`"""

    name = "sched.storage_align"
    PARAMETERS: ClassVar = {
        "block": BLOCK,
        "buffer_index": BUFFER_INDEX,
        "axis": INTEGER,
        "factor": INTEGER,
        "offset": INTEGER,
    }


@irdl_op_definition
class SetScopeOp(SchedOp):
    """`sched.set_scope %b 0 "shared"`"""

    name = "sched.set_scope"
    PARAMETERS: ClassVar = {"block": BLOCK, "buffer_index": BUFFER_INDEX, "storage_scope": STRING}


@irdl_op_definition
class UnsafeSetDtypeOp(SchedOp):
    """`sched.unsafe_set_dtype %b 0 "float16"`"""

    name = "sched.unsafe_set_dtype"
    PARAMETERS: ClassVar = {"block": BLOCK, "buffer_index": BUFFER_INDEX, "dtype": STRING}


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
