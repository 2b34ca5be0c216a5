"""The axes and sizes of a GPU, and the names of TVM's intrinsics for it."""

from xtir.dialects.gpux import BLOCK_AXES, MMA_TYPES, THREAD_AXES, WARP_SIZE

__all__ = ["BLOCK_AXES", "MMA_TYPES", "THREAD_AXES", "WARP_SIZE"]

WMMA_CALLS = ("tvm_fill_fragment", "tvm_load_matrix_sync", "tvm_mma_sync", "tvm_store_matrix_sync")
"""TVM's calls on whole fragments."""
WARP_CALLS = (*WMMA_CALLS, "mma_fill", "ptx_ldmatrix", "ptx_mma", "mma_store")
"""With those on the registers of a lane: the calls that the lanes of a warp make together."""
ASYNC_COPY = "ptx_cp_async"
SPELLINGS = {
    "mma_fill": "cuda.mma_fill_legacy",
    "mma_store": "cuda.mma_store_legacy",
    "ptx_ldmatrix": "ptx_legacy.ldmatrix",
    "ptx_mma": "ptx_legacy.mma",
    ASYNC_COPY: "s_tir.cp_async_raw",
}
"""What TVMScript calls them, where that is not the name of the callee."""
