"""A compiled kernel of a GPU, and the launch that each back end reads from its IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects import llvm
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block

from xtir.backends.cuda import ptx
from xtir.backends.llvm.convert import declarations
from xtir.backends.llvm.text import llvm_text
from xtir.backends.runtime.binary import Failure
from xtir.dialects import stir, tirx
from xtir.dialects.caching import cached_property
from xtir.dialects.errors import ExecutionError, XtirError
from xtir.dialects.index import Expr, const
from xtir.dialects.indexed import ExprsAttr, position, var
from xtir.dialects.rewriting import find
from xtir.dialects.target import Target
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES
from xtir.passes.analysis import threads
from xtir.passes.infrastructure import require_lowered

LARGEST_LOCAL_BYTES = 256 << 10
_MOST_BLOCKS, _MOST_ALONG_Z = (2**31 - 1, 65535, 65535), 64


def exceeded_limit(sizes: list[int | None], target: Target) -> str | None:
    """Of the grid, the block and the bytes of shared memory, what is known and too large."""
    grid, block, shared = sizes[:3], [size or 1 for size in sizes[3:6]], sizes[6] or 0
    for axis, size, most in zip(
        (*BLOCK_AXES, THREAD_AXES[2]), (*grid, block[2]), (*_MOST_BLOCKS, _MOST_ALONG_Z)
    ):
        if (size or 0) > most:
            return f"{size} iterations on {axis}, and a GPU has {most}; split the loop, or bind it to .x"
    if (count := block[0] * block[1] * block[2]) > (most := target.max_num_threads):
        return f"{count} threads in a block, and the target allows {most}; bind shorter loops to threadIdx"
    if shared > (most := target.max_shared_memory_per_block):
        return f"{shared} bytes of shared memory, and the target allows {most}; use smaller tiles"
    return None


def sole_launch(source: FuncOp, name: str) -> threads.LaunchNest:
    require_lowered(source, name, {stir.BlockOp: "lower-s-tir", tirx.ViewOp: "lower-match-buffer"})
    nests = threads.LaunchNest.all(source, name)
    if (
        len(nests) != 1
        or nests[0].root.parent_op() is not source
        or not all(
            isinstance(v.value.owner, Block) and v.value.owner is source.body.block
            for p in nests[0].loops
            for v in p.stop.vars
        )
        or not all(nests[0].root.is_ancestor(op) for op in find(source, tirx.StoreOp))
    ):
        raise XtirError(
            "a kernel is one launch, of a size that its arguments give; run split-host-device first", source
        )
    return nests[0]


def launch_of(source: FuncOp, nest: threads.LaunchNest, shared_bytes: Expr, target: Target) -> ExprsAttr:
    """The grid, the block and the bytes of shared memory, in terms of the arguments."""
    sizes = [*map(nest.extent, (*BLOCK_AXES, *THREAD_AXES)), shared_bytes]
    if (problem := exceeded_limit([size.constant for size in sizes], target)) is not None:
        raise XtirError(f"this kernel needs {problem}", nest.root)
    numbers = {var(argument): position(argument.index).expr for argument in source.args}
    return ExprsAttr(tuple(size.substitute(numbers) for size in sizes))


@dataclass(eq=False)
class DeviceKernel:
    name: str
    symbol: str
    target: Target
    launch: ExprsAttr
    failures: list[Failure]
    op: llvm.FuncOp | None = None
    """What the GPU executor runs. A kernel that was loaded from a file has its texts alone."""

    @cached_property
    def text(self) -> str:
        assert self.op is not None
        return llvm_text([self.op, *declarations([self.op])])

    @cached_property
    def ptx(self) -> str:
        return ptx.generate([self.text], self.target)

    def sizes(self, arguments: Sequence[Any]) -> list[int]:
        """The grid, the block and the bytes of shared memory of one launch."""
        known = {position(n): const(value) for n, value in enumerate(arguments) if isinstance(value, int)}
        sizes = [size.substitute(known).offset for size in self.launch.data]
        if min(sizes[:6]) > 0 and (problem := exceeded_limit(list(sizes), self.target)) is not None:
            raise ExecutionError(f"at these sizes, {self.name} needs {problem}")
        return sizes
