"""Reads from the IR of a kernel how it is launched."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp

from xtir.backends.runtime.devices.kernel import exceeded_limit
from xtir.dialects import stir, tirx
from xtir.dialects.core.indexed import ExprsAttr, position, var
from xtir.dialects.index import Expr
from xtir.dialects.index.expr import variables
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES
from xtir.passes.analysis.threads import LaunchNest
from xtir.passes.manager.base import require_lowered

LARGEST_LOCAL_BYTES = 256 << 10


def _is_whole_kernel(nest: LaunchNest, source: FuncOp) -> bool:
    if nest.root.parent_op() is not source:
        return False
    sizes = variables(loop.stop for loop in nest.loops)
    if any(size.value.owner is not source.body.block for size in sizes):
        return False
    return all(nest.root.is_ancestor(store) for store in find(source, tirx.StoreOp))


def sole_launch(source: FuncOp, name: str) -> LaunchNest:
    require_lowered(source, name, {stir.BlockOp: "lower-s-tir", tirx.ViewOp: "lower-match-buffer"})
    nests = LaunchNest.all(source, name)
    if len(nests) != 1 or not _is_whole_kernel(nests[0], source):
        raise XtirError(
            "a kernel is one launch, of a size that its arguments give; run split-host-device first", source
        )
    return nests[0]


def launch_of(
    source: FuncOp, nest: LaunchNest, shared_bytes: Expr, target: Target, more: Sequence[Expr] = ()
) -> ExprsAttr:
    """The grid, the block, the bytes of shared memory and any `more` sizes, in terms of the arguments."""
    sizes = [nest.extent(axis) for axis in (*BLOCK_AXES, *THREAD_AXES)]
    sizes.append(shared_bytes)
    if (problem := exceeded_limit([size.constant for size in sizes], target)) is not None:
        raise XtirError(f"this kernel needs {problem}", nest.root)
    numbers = {var(argument): position(argument.index).expr for argument in source.args}
    return ExprsAttr(tuple(size.substitute(numbers) for size in (*sizes, *more)))
