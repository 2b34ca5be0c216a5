"""The signature of each primitive. What it does and requires is told at its pattern."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from xtir.dialects.sched import arguments as kinds
from xtir.dialects.sched.handles import ExprRV, LoopRV, SBlockRV
from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.sched.signatures import Caller, declare

Block = Annotated[SBlockRV | str, kinds.BLOCK]
"""A handle, or a name."""
BufferIndex = Annotated[int | str, kinds.BUFFER_INDEX]
"""A number, or a name."""
Buffer = Annotated[tuple[str, int] | str, kinds.BUFFER]
"""A name, `("read", index)` or `("write", index)`."""
Map = Annotated[IndexMap | Callable[..., object], kinds.MAP]
Data = Annotated[object, kinds.DATA]
Factors = Sequence[int | ExprRV | None]
Direction = Literal["read", "write"]


class Primitives(Caller):
    """Each method is also an op of the `sched` dialect, with the same parameters and defaults."""

    @declare(pure=True, in_payload=True)
    def get_block(self, name: str, func_name: str | None = None) -> SBlockRV:
        """`%c = sched.get_block "C" in %f`"""
        ...

    get_sblock = get_block

    @declare(pure=True)
    def get_loops(self, block: Block) -> list[LoopRV]:
        """`%i, %j, %k = sched.get_loops %c`"""
        ...

    @declare(pure=True)
    def get_child_blocks(self, block_or_loop: Block | LoopRV) -> list[SBlockRV]:
        """`%b, %c = sched.get_child_blocks %root`"""
        ...

    @declare(pure=True)
    def get_producers(self, block: Block) -> list[SBlockRV]:
        """`%b = sched.get_producers %c`"""
        ...

    @declare(pure=True)
    def get_consumers(self, block: Block) -> list[SBlockRV]:
        """`%c = sched.get_consumers %b`"""
        ...

    @declare(pure=True)
    def get_output_blocks(self, scope_block: Block) -> list[SBlockRV]:
        """`%c = sched.get_output_blocks %root`"""
        ...

    @declare(pure=True)
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> ExprRV:
        """`%v = sched.sample_categorical [4, 8] [0.5, 0.5] {decision = 1}`"""
        ...

    @declare(pure=True)
    def sample_perfect_tile(
        self, loop: LoopRV, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
    ) -> list[ExprRV]:
        """`%a, %b = sched.sample_perfect_tile %i 2 {decision = [8, 4]}`"""
        ...

    @declare(pure=True)
    def sample_partitioned_tile(
        self,
        loop: LoopRV,
        n: int,
        partition_pos: int = 0,
        innerpart_factor: int = 1,
        decision: Sequence[int] | None = None,
    ) -> list[ExprRV]:
        """`%a, %b, %c = sched.sample_partitioned_tile %i 3 {partition_pos = 1, innerpart_factor = 4}`"""
        ...

    @declare(pure=True)
    def sample_compute_location(self, block: Block, decision: int | None = None) -> LoopRV:
        """`%place = sched.sample_compute_location %b {decision = 0}`"""
        ...

    @declare(pure=True)
    def calculate(
        self, operator: Literal["add", "sub", "mul", "floordiv", "mod"], lhs: int | ExprRV, rhs: int | ExprRV
    ) -> ExprRV:
        """`%c = sched.calculate "mul" %a, %b`"""
        ...

    @declare(pure=True)
    def enter_postproc(self) -> None:
        """`sched.enter_postproc`"""

    @declare()
    def split(
        self,
        loop: LoopRV,
        factors: Factors,
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        """`%i0, %i1 = sched.split %i [?, 32]`"""
        ...

    @declare()
    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        """`%ij = sched.fuse %i, %j`"""
        ...

    @declare()
    def merge(self, *loops: LoopRV) -> LoopRV:
        """`%i = sched.merge %i0, %i1`"""
        ...

    @declare()
    def reorder(self, *ordered_loops: LoopRV) -> None:
        """`sched.reorder %j, %i`"""

    @declare()
    def loop_partition(
        self, loop: LoopRV, factors: Factors, preserve_unit_iters: bool = True
    ) -> list[LoopRV]:
        """`%head, %rest = sched.loop_partition %i [8, ?]`"""
        ...

    @declare()
    def add_unit_loop(self, block_or_loop: Block | LoopRV) -> LoopRV:
        """`%u = sched.add_unit_loop %c`"""
        ...

    @declare()
    def parallel(self, loop: LoopRV) -> None:
        """`sched.parallel %i`"""

    @declare()
    def vectorize(self, loop: LoopRV) -> None:
        """`sched.vectorize %j`"""

    @declare()
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """`sched.bind %i "blockIdx.x"`"""

    @declare()
    def unroll(self, loop: LoopRV) -> None:
        """`sched.unroll %k`"""

    @declare()
    def cache_read(
        self,
        block: Block,
        read_buffer_index: BufferIndex,
        storage_scope: str,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> SBlockRV:
        """`%a = sched.cache_read %c 0 "local"`"""
        ...

    @declare()
    def cache_write(
        self,
        block: Block,
        write_buffer_index: BufferIndex,
        storage_scope: str,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> SBlockRV:
        """`%w = sched.cache_write %c 0 "local"`"""
        ...

    @declare()
    def reindex(self, block: Block, buffer: Buffer) -> SBlockRV:
        """`%a = sched.reindex %c ["read", 0]`"""
        ...

    @declare()
    def reindex_cache_read(
        self, block: Block, read_buffer_index: BufferIndex, storage_scope: str, index_map: Map
    ) -> SBlockRV:
        """`%a = sched.reindex_cache_read %b 0 "local" map (i, j) -> [j, i]`"""
        ...

    @declare()
    def reindex_cache_write(
        self, block: Block, write_buffer_index: BufferIndex, storage_scope: str, index_map: Map
    ) -> SBlockRV:
        """`%w = sched.reindex_cache_write %b 0 "local" map (i, j) -> [j, i]`"""
        ...

    @declare()
    def cache_inplace(
        self, block: Block, read_buffer_index: BufferIndex, storage_scope: str
    ) -> list[SBlockRV]:
        """`%in, %out = sched.cache_inplace %b 0 "local"`"""
        ...

    @declare()
    def cache_index(self, block: Block, storage_scope: str, cse_thresh: int = 0) -> list[SBlockRV]:
        """`%table = sched.cache_index %b "global"`"""
        ...

    @declare()
    def read_at(
        self, loop: LoopRV, block: Block, read_buffer_index: BufferIndex, storage_scope: str
    ) -> SBlockRV:
        """`%a = sched.read_at %k, %c 0 "shared"`"""
        ...

    @declare()
    def write_at(
        self, loop: LoopRV, block: Block, write_buffer_index: BufferIndex, storage_scope: str
    ) -> SBlockRV:
        """`%w = sched.write_at %j, %c 0 "local"`"""
        ...

    @declare()
    def rolling_buffer(self, block: Block, write_buffer_index: BufferIndex) -> None:
        """`sched.rolling_buffer %b 0`"""

    @declare()
    def storage_align(
        self, block: Block, buffer_index: BufferIndex, axis: int, factor: int, offset: int
    ) -> None:
        """`sched.storage_align %b 0 0 32 1`"""

    @declare()
    def set_scope(self, block: Block, buffer_index: BufferIndex, storage_scope: str) -> None:
        """`sched.set_scope %b 0 "shared"`"""

    @declare()
    def widen_buffer(self, block: Block, read_buffer_index: BufferIndex, dtype: str) -> None:
        """`sched.widen_buffer %b 0 "float32"`"""

    @declare()
    def unsafe_set_dtype(self, block: Block, buffer_index: BufferIndex, dtype: str) -> None:
        """`sched.unsafe_set_dtype %b 0 "float16"`"""

    @declare()
    def transform_layout(
        self,
        block: Block,
        buffer: Buffer,
        index_map: Map,
        pad_value: float | Map | None = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        """`sched.transform_layout %c ["write", 0] map (i, j) -> [j, i]`"""

    @declare()
    def compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """`sched.compute_at %b, %i`"""

    @declare()
    def reverse_compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """`sched.reverse_compute_at %c, %i`"""

    @declare()
    def compute_inline(self, block: Block) -> None:
        """`sched.compute_inline %b`"""

    @declare()
    def reverse_compute_inline(self, block: Block) -> None:
        """`sched.reverse_compute_inline %c`"""

    @declare()
    def fuse_reduction_epilogue(self, reduction_block: Block, epilogue_block: Block) -> None:
        """`sched.fuse_reduction_epilogue %sum, %bias`"""

    @declare()
    def decompose_reduction(self, block: Block, loop: LoopRV) -> SBlockRV:
        """`%init = sched.decompose_reduction %c, %k`"""
        ...

    @declare()
    def rfactor(self, loop: LoopRV, factor_axis: int) -> SBlockRV:
        """`%partial = sched.rfactor %k 0`"""
        ...

    @declare()
    def online_softmax(
        self, block: Block, rows: int, keys: int, splits: int = 1, wide_weights: bool = False
    ) -> list[SBlockRV]:
        """`sched.online_softmax %o 64 64 {splits = 8}`"""
        ...

    @declare()
    def blockize(self, target: LoopRV | Sequence[Block], preserve_unit_iters: bool = True) -> SBlockRV:
        """`%outer = sched.blockize %i1`"""
        ...

    @declare()
    def tensorize(
        self, block_or_loop: Block | LoopRV, tensor_intrin: str, preserve_unit_iters: bool = True
    ) -> None:
        """`sched.tensorize %i1 "dot_16x4_u8i8"`"""

    @declare()
    def reorder_block_iter_var(self, block: Block, new_order: Sequence[int]) -> None:
        """`sched.reorder_block_iter_var %c [2, 0, 1]`"""

    @declare()
    def transform_block_layout(self, block: Block, index_map: Map) -> None:
        """`sched.transform_block_layout %c map (i, j) -> [i * 16 + j]`"""

    @declare()
    def decompose_padding(self, block: Block, loop: LoopRV) -> SBlockRV:
        """`%fill = sched.decompose_padding %pad, %i`"""
        ...

    @declare()
    def pad_einsum(self, block: Block, padding: Sequence[int]) -> None:
        """`sched.pad_einsum %c [1, 16, 1]`"""

    @declare()
    def annotate(self, block_or_loop: Block | LoopRV, ann_key: str, ann_val: Data) -> None:
        """`sched.annotate %k "vector_reduce" 1`"""

    @declare()
    def unannotate(self, block_or_loop: Block | LoopRV, ann_key: str) -> None:
        """`sched.unannotate %k "vector_reduce"`"""

    @declare()
    def annotate_buffer_access(
        self, block: Block, buffer_index: BufferIndex, buf_type: Direction, gen_new_ranges: Map
    ) -> None:
        """`sched.annotate_buffer_access %b 0 "read" map (i) -> [i - 1, i + 2]`"""

    @declare()
    def unsafe_hide_buffer_access(
        self, block: Block, buf_type: Direction, buf_index_array: Sequence[int]
    ) -> None:
        """`sched.unsafe_hide_buffer_access %b "read" [1]`"""
