"""Whether the iterations of a loop are independent, and which temporaries are private to them."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.kernels.rewriting import is_pure
from xtir.passes.analysis.accesses import Analysis, is_temporary
from xtir.passes.analysis.dependence import Dependence, carried
from xtir.passes.analysis.regions import is_covered

CONCURRENT_KINDS = ("parallel", "vectorized")
ASSUME_INDEPENDENT = "assume_independent"
"""A loop annotation: take the user's word that the iterations may run in any order."""
IRREGULAR = "irregular_loop_mark"
"""A loop annotation: the loop may end before its last iteration."""


def is_private(analysis: Analysis, buffer: SSAValue, loop: tirx.ForOp) -> bool:
    """Whether `buffer` is a temporary that only `loop` uses, each iteration writing what it reads."""
    if not is_temporary(buffer) or not all(loop.is_ancestor(use.operation) for use in buffer.uses):
        return False
    depth = analysis.depth(loop) + 1
    return all(access.writes or is_covered(access, depth) for access in analysis.accesses_to(buffer))


def obstacle(
    analysis: Analysis,
    loop: tirx.ForOp,
    *,
    privatize: bool,
    ignored: Callable[[SSAValue], bool] = lambda _: False,
) -> Dependence | None:
    """A dependence between iterations. With `privatize`, private temporaries do not count."""
    accesses = analysis.accesses(loop)
    depth = analysis.depth(loop)
    for buffer in dict.fromkeys(access.buffer for access in accesses if access.writes):
        if loop.is_ancestor(buffer.owner):
            continue
        found = carried([access for access in accesses if access.buffer is buffer], depth)
        if found is None or (privatize and is_private(analysis, buffer, loop)) or ignored(buffer):
            continue
        return found
    return None


def running_condition(loop: tirx.ForOp) -> SSAValue | None:
    """The condition of a branch around all that a loop does, if it is loaded from a fixed place.

    Once it is false nothing can change it, so the loop may end. A `break` takes this form.
    """
    branch = loop.body.last_op
    if not isinstance(branch, tirx.IfOp) or branch.results or branch.else_body.first_op is not None:
        return None
    fixed: set[SSAValue] = set()
    for op in loop.body.ops:
        if op is branch or isinstance(op, tirx.AllocOp):
            continue
        if not is_pure(op) and not isinstance(op, tirx.LoadOp):
            return None
        if all(value in fixed or not loop.is_ancestor(value.owner) for value in op.operands):
            fixed.update(op.results)
    if branch.condition in fixed and any(isinstance(value.owner, tirx.LoadOp) for value in fixed):
        return branch.condition
    return None
