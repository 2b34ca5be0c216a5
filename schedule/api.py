"""`Schedule`: each primitive as a method with TVM's signature, which builds its `sched` op and runs it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from xtir.dialects.buffers import shape_of
from xtir.dialects.errors import XtirError
from xtir.dialects.sched import ops
from xtir.dialects.sched.index_map import IndexMap
from xtir.schedule import primitives
from xtir.schedule.core import ScheduleCore
from xtir.schedule.errors import ScheduleError
from xtir.schedule.handles import ExprRV, LoopRV, SBlockRV
from xtir.schedule.primitives.buffers import chosen_buffer

Block = SBlockRV | str
"""A handle, or a name."""
Buffer = tuple[str, int] | str
"""A name, `("read", index)` or `("write", index)`."""
Map = IndexMap | Callable[..., Any]


class Schedule(ScheduleCore):
    """Changes the order of a module's computations, and refuses any step that might change their results."""

    def _op(self, block: Block) -> Any:
        """The op of a block, without a step in the trace."""
        if not isinstance(block, str):
            return self.get(block)
        probe = copy.copy(self)
        return probe.get(probe.get_sblock(block))

    def _map(self, name: str, index_map: Any, ndim: Callable[[], int]) -> Any:
        """A Python function as an index map; anything else is left for the op to check."""
        try:
            return IndexMap.from_func(index_map, ndim()) if callable(index_map) else index_map
        except ScheduleError:
            raise
        except (XtirError, AttributeError) as error:
            raise ScheduleError(f"{name}: {getattr(error, 'message', 'expected a block')}") from None

    def get_sblock(self, name: str, func_name: str | None = None) -> SBlockRV:
        return SBlockRV(self._block_named(name, func_name))

    get_block = get_sblock

    def get_loops(self, block: Block) -> list[LoopRV]:
        return self._step(ops.GetLoopsOp, block=block)

    def get_child_blocks(self, block_or_loop: Block | LoopRV) -> list[SBlockRV]:
        return self._step(ops.GetChildBlocksOp, block_or_loop=block_or_loop)

    def get_producers(self, block: Block) -> list[SBlockRV]:
        return self._step(ops.GetProducersOp, block=block)

    def get_consumers(self, block: Block) -> list[SBlockRV]:
        return self._step(ops.GetConsumersOp, block=block)

    def get_output_blocks(self, scope_block: Block) -> list[SBlockRV]:
        return self._step(ops.GetOutputBlocksOp, scope_block=scope_block)

    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> ExprRV:
        return self._step(ops.SampleCategoricalOp, candidates=candidates, probs=probs, decision=decision)

    def sample_perfect_tile(
        self, loop: LoopRV, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
    ) -> list[ExprRV]:
        return self._step(
            ops.SamplePerfectTileOp,
            loop=loop,
            n=n,
            max_innermost_factor=max_innermost_factor,
            decision=decision,
        )

    def sample_partitioned_tile(
        self,
        loop: LoopRV,
        n: int,
        partition_pos: int = 0,
        innerpart_factor: int = 1,
        decision: Sequence[int] | None = None,
    ) -> list[ExprRV]:
        return self._step(
            ops.SamplePartitionedTileOp,
            loop=loop,
            n=n,
            partition_pos=partition_pos,
            innerpart_factor=innerpart_factor,
            decision=decision,
        )

    def sample_compute_location(self, block: Block, decision: int | None = None) -> LoopRV:
        return self._step(ops.SampleComputeLocationOp, block=block, decision=decision)

    def calculate(self, operator: str, lhs: int | ExprRV, rhs: int | ExprRV) -> ExprRV:
        return self._step(ops.CalculateOp, operator=operator, lhs=lhs, rhs=rhs)

    def enter_postproc(self) -> None:
        self._step(ops.EnterPostprocOp)

    def split(
        self,
        loop: LoopRV,
        factors: Sequence[int | ExprRV | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        return self._step(
            ops.SplitOp,
            loop=loop,
            factors=factors,
            preserve_unit_iters=preserve_unit_iters,
            disable_predication=disable_predication,
        )

    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        return self._step(ops.FuseOp, loops=loops, preserve_unit_iters=preserve_unit_iters)

    def merge(self, *loops: LoopRV) -> LoopRV:
        return self._step(ops.MergeOp, loops=loops)

    def loop_partition(
        self, loop: LoopRV, factors: Sequence[int | ExprRV | None], preserve_unit_iters: bool = True
    ) -> list[LoopRV]:
        return self._step(
            ops.LoopPartitionOp, loop=loop, factors=factors, preserve_unit_iters=preserve_unit_iters
        )

    def reorder_block_iter_var(self, block: Block, new_order: Sequence[int]) -> None:
        self._step(ops.ReorderBlockIterVarOp, block=block, new_order=new_order)

    def reorder(self, *ordered_loops: LoopRV) -> None:
        self._step(ops.ReorderOp, ordered_loops=ordered_loops)

    def add_unit_loop(self, block_or_loop: Block | LoopRV) -> LoopRV:
        return self._step(ops.AddUnitLoopOp, block_or_loop=block_or_loop)

    def parallel(self, loop: LoopRV) -> None:
        self._step(ops.ParallelOp, loop=loop)

    def vectorize(self, loop: LoopRV) -> None:
        self._step(ops.VectorizeOp, loop=loop)

    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        self._step(ops.BindOp, loop=loop, thread_axis=thread_axis)

    def unroll(self, loop: LoopRV) -> None:
        self._step(ops.UnrollOp, loop=loop)

    def cache_read(
        self,
        block: Block,
        read_buffer_index: int | str,
        storage_scope: str,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> SBlockRV:
        return self._step(
            ops.CacheReadOp,
            block=block,
            read_buffer_index=read_buffer_index,
            storage_scope=storage_scope,
            consumer_blocks=consumer_blocks,
        )

    def cache_write(
        self,
        block: Block,
        write_buffer_index: int | str,
        storage_scope: str,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> SBlockRV:
        return self._step(
            ops.CacheWriteOp,
            block=block,
            write_buffer_index=write_buffer_index,
            storage_scope=storage_scope,
            consumer_blocks=consumer_blocks,
        )

    def cache_inplace(self, block: Block, read_buffer_index: int | str, storage_scope: str) -> list[SBlockRV]:
        return self._step(
            ops.CacheInplaceOp, block=block, read_buffer_index=read_buffer_index, storage_scope=storage_scope
        )

    def cache_index(self, block: Block, storage_scope: str, cse_thresh: int = 0) -> list[SBlockRV]:
        return self._step(ops.CacheIndexOp, block=block, storage_scope=storage_scope, cse_thresh=cse_thresh)

    def read_at(
        self, loop: LoopRV, block: Block, read_buffer_index: int | str, storage_scope: str
    ) -> SBlockRV:
        return self._step(
            ops.ReadAtOp,
            loop=loop,
            block=block,
            read_buffer_index=read_buffer_index,
            storage_scope=storage_scope,
        )

    def write_at(
        self, loop: LoopRV, block: Block, write_buffer_index: int | str, storage_scope: str
    ) -> SBlockRV:
        return self._step(
            ops.WriteAtOp,
            loop=loop,
            block=block,
            write_buffer_index=write_buffer_index,
            storage_scope=storage_scope,
        )

    def rolling_buffer(self, block: Block, write_buffer_index: int | str) -> None:
        self._step(ops.RollingBufferOp, block=block, write_buffer_index=write_buffer_index)

    def reindex(self, block: Block, buffer: Buffer) -> SBlockRV:
        return self._step(ops.ReindexOp, block=block, buffer=buffer)

    def reindex_cache_read(
        self, block: Block, read_buffer_index: int | str, storage_scope: str, index_map: Map
    ) -> SBlockRV:
        index_map = self._map("reindex_cache_read", index_map, lambda: len(self._op(block).kinds))
        return self._step(
            ops.ReindexCacheReadOp,
            block=block,
            read_buffer_index=read_buffer_index,
            storage_scope=storage_scope,
            index_map=index_map,
        )

    def reindex_cache_write(
        self, block: Block, write_buffer_index: int | str, storage_scope: str, index_map: Map
    ) -> SBlockRV:
        index_map = self._map("reindex_cache_write", index_map, lambda: len(self._op(block).kinds))
        return self._step(
            ops.ReindexCacheWriteOp,
            block=block,
            write_buffer_index=write_buffer_index,
            storage_scope=storage_scope,
            index_map=index_map,
        )

    def compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        self._step(
            ops.ComputeAtOp, block=block, loop=loop, preserve_unit_loops=preserve_unit_loops, index=index
        )

    def reverse_compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        self._step(
            ops.ReverseComputeAtOp,
            block=block,
            loop=loop,
            preserve_unit_loops=preserve_unit_loops,
            index=index,
        )

    def compute_inline(self, block: Block) -> None:
        self._step(ops.ComputeInlineOp, block=block)

    def reverse_compute_inline(self, block: Block) -> None:
        self._step(ops.ReverseComputeInlineOp, block=block)

    def fuse_reduction_epilogue(self, reduction_block: Block, epilogue_block: Block) -> None:
        self._step(
            ops.FuseReductionEpilogueOp, reduction_block=reduction_block, epilogue_block=epilogue_block
        )

    def decompose_reduction(self, block: Block, loop: LoopRV) -> SBlockRV:
        return self._step(ops.DecomposeReductionOp, block=block, loop=loop)

    def rfactor(self, loop: LoopRV, factor_axis: int) -> SBlockRV:
        return self._step(ops.RfactorOp, loop=loop, factor_axis=factor_axis)

    def storage_align(
        self, block: Block, buffer_index: int | str, axis: int, factor: int, offset: int
    ) -> None:
        self._step(
            ops.StorageAlignOp,
            block=block,
            buffer_index=buffer_index,
            axis=axis,
            factor=factor,
            offset=offset,
        )

    def set_scope(self, block: Block, buffer_index: int | str, storage_scope: str) -> None:
        self._step(ops.SetScopeOp, block=block, buffer_index=buffer_index, storage_scope=storage_scope)

    def unsafe_set_dtype(self, block: Block, buffer_index: int | str, dtype: str) -> None:
        self._step(ops.UnsafeSetDtypeOp, block=block, buffer_index=buffer_index, dtype=dtype)

    def blockize(self, target: LoopRV | Sequence[Block], preserve_unit_iters: bool = True) -> SBlockRV:
        return self._step(ops.BlockizeOp, target=target, preserve_unit_iters=preserve_unit_iters)

    def tensorize(
        self, block_or_loop: Block | LoopRV, tensor_intrin: str, preserve_unit_iters: bool = True
    ) -> None:
        self._step(
            ops.TensorizeOp,
            block_or_loop=block_or_loop,
            tensor_intrin=tensor_intrin,
            preserve_unit_iters=preserve_unit_iters,
        )

    def transform_layout(
        self,
        block: Block,
        buffer: Buffer,
        index_map: Map,
        pad_value: float | Map | None = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        layout: IndexMap = self._map(
            "transform_layout", index_map, lambda: len(shape_of(chosen_buffer(self._op(block), buffer)))
        )
        pad_value = self._map("transform_layout", pad_value, lambda: len(layout.final_indices))
        self._step(
            ops.TransformLayoutOp,
            block=block,
            buffer=buffer,
            index_map=layout,
            pad_value=pad_value,
            assume_injective_transform=assume_injective_transform,
        )

    def transform_block_layout(self, block: Block, index_map: Map) -> None:
        index_map = self._map("transform_block_layout", index_map, lambda: len(self._op(block).kinds))
        self._step(ops.TransformBlockLayoutOp, block=block, index_map=index_map)

    def decompose_padding(self, block: Block, loop: LoopRV) -> SBlockRV:
        return self._step(ops.DecomposePaddingOp, block=block, loop=loop)

    def can_decompose_padding(self, block: Block, loop: LoopRV) -> bool:
        """Whether `decompose_padding` would be accepted."""
        try:
            copy.copy(self).decompose_padding(block, loop)
        except ScheduleError:
            return False
        return True

    def pad_einsum(self, block: Block, padding: Sequence[int]) -> None:
        self._step(ops.PadEinsumOp, block=block, padding=padding)

    def annotate(self, block_or_loop: Block | LoopRV, ann_key: str, ann_val: Any) -> None:
        self._step(ops.AnnotateOp, block_or_loop=block_or_loop, ann_key=ann_key, ann_val=ann_val)

    def unannotate(self, block_or_loop: Block | LoopRV, ann_key: str) -> None:
        self._step(ops.UnannotateOp, block_or_loop=block_or_loop, ann_key=ann_key)

    def unsafe_hide_buffer_access(self, block: Block, buf_type: str, buf_index_array: Sequence[int]) -> None:
        self._step(
            ops.UnsafeHideBufferAccessOp, block=block, buf_type=buf_type, buf_index_array=buf_index_array
        )

    def annotate_buffer_access(
        self, block: Block, buffer_index: int | str, buf_type: str, gen_new_ranges: Map
    ) -> None:
        def ends(*axes: Any) -> list[Any]:
            found = gen_new_ranges(*axes)  # pyright: ignore[reportCallIssue]
            ranges = [
                r if isinstance(r, list | tuple) else (r, r + 1)
                for r in (found if isinstance(found, list | tuple) else [found])
            ]
            return [end for pair in ranges for end in pair]

        index_map = self._map(
            "annotate_buffer_access",
            ends if callable(gen_new_ranges) else gen_new_ranges,
            lambda: len(self._op(block).kinds),
        )
        self._step(
            ops.AnnotateBufferAccessOp,
            block=block,
            buffer_index=buffer_index,
            buf_type=buf_type,
            gen_new_ranges=index_map,
        )


for _kind, _pattern in primitives.PRIMITIVES.items():
    getattr(Schedule, _kind.primitive()).__doc__ = _pattern.rewrite.__doc__
