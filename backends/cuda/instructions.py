"""Refuses the instructions that an architecture lacks, as LLVM would abort on them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xdsl.ir import Operation

from xtir.dialects import nvvm
from xtir.dialects.kernels.rewriting import find, walk
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.gpus import ARCHITECTURES, Architecture, Instructions, Mma

_ASYNCHRONOUS = (nvvm.AsyncCopyOp, nvvm.CommitOp, nvvm.WaitOp)


def _first_with(has: Callable[[Instructions], object]) -> str:
    return next(name for name, architecture in ARCHITECTURES.items() if has(architecture.instructions))


def _has_mma(mma: Mma, instructions: Instructions) -> bool:
    return mma in instructions.mma


def _require_mma(op: nvvm.MmaOp, architecture: Architecture) -> None:
    mma = op.instruction
    if mma in architecture.instructions.mma:
        return
    if architecture.instructions.mma_for(mma.factors) is None:
        first = _first_with(lambda instructions: instructions.mma_for(mma.factors))
        problem = f"a product of {mma.factors} on the tensor cores needs {first} or later"
        remedy = "compute it without tensorize or warp_mma, as the default schedule does"
    else:
        first = _first_with(partial(_has_mma, mma))
        problem = "mma.sync in the shape m{}n{}k{}".format(*mma.shape) + f" needs {first} or later"
        remedy = "run convert-tirx-to-nvvm for this target"
    raise XtirError(f"{problem}, and the target is {architecture.name}; {remedy}", op)


def require_instructions(kernel: Operation, architecture: Architecture) -> None:
    """`kernel` is in the `llvm` and `nvvm` dialects."""
    for op in find(kernel, nvvm.MmaOp):  # first, as the loads of a product only follow from it
        _require_mma(op, architecture)
    own = architecture.instructions
    for op in walk(kernel):
        if isinstance(op, nvvm.LdMatrixOp) and not own.ldmatrix:
            problem = f"ldmatrix needs {_first_with(lambda each: each.ldmatrix)} or later"
            remedy = "load each lane's elements by themselves"
        elif isinstance(op, _ASYNCHRONOUS) and not own.async_copy:
            problem = f"cp.async needs {_first_with(lambda each: each.async_copy)} or later"
            remedy = "run convert-tirx-to-nvvm for this target"
        elif isinstance(op, nvvm.HopperOp) and not own.warpgroups:
            problem = f"wgmma and bulk copies need {_first_with(lambda each: each.warpgroups)}"
            remedy = "name that arch, or use the wmma intrinsics and copies by threads"
        else:
            continue
        raise XtirError(f"{problem}, and the target is {architecture.name}; {remedy}", op)
