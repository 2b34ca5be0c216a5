"""Whether the iterations of a loop are independent, and which temporaries are private to them."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.rewriting import is_pure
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
    accesses, depth = analysis.accesses(loop), analysis.depth(loop)
    for buffer in {access.buffer: None for access in accesses if access.writes}:
        if not loop.is_ancestor(buffer.owner):
            found = carried([access for access in accesses if access.buffer is buffer], depth)
            if (
                found is not None
                and not (privatize and is_private(analysis, buffer, loop))
                and not ignored(buffer)
            ):
                return found
    return None


def running_condition(loop: tirx.ForOp) -> SSAValue | None:
    """The condition of a branch around all that a loop does, if it is loaded from a fixed place.

    Once it is false nothing can change it, so the loop may end. A `break` takes this form.
    """
    branch, fixed = loop.body.last_op, set[SSAValue]()
    if not isinstance(branch, tirx.IfOp) or branch.results or branch.else_body.first_op is not None:
        return None
    others = [op for op in loop.body.ops if op is not branch and not isinstance(op, tirx.AllocOp)]
    for op in others:
        if not is_pure(op) and not isinstance(op, tirx.LoadOp):
            return None
        if all(value in fixed or not loop.is_ancestor(value.owner) for value in op.operands):
            fixed.update(op.results)
    loads = any(isinstance(value.owner, tirx.LoadOp) for value in fixed)
    return branch.condition if loads and branch.condition in fixed else None
