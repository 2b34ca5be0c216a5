"""Tells when an op may write its result over a tensor, because nothing reads that tensor afterwards."""

from __future__ import annotations

from xdsl.dialects import bufferization, func, tensor
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue

from xtir.dialects.core.nodes import precedes
from xtir.dialects.kernels.rewriting import home_of

_SHARING = (
    tensor.ExtractSliceOp,
    tensor.CastOp,
    tensor.CollapseShapeOp,
    tensor.ExpandShapeOp,
    tensor.ReshapeOp,
    bufferization.MaterializeInDestinationOp,
    func.CallOp,
)
"""Their results may lie in the memory of their operands."""


def _sharers(value: SSAValue) -> list[SSAValue]:
    found = {value: None}
    pending = [value]
    while pending:
        for use in pending.pop().uses:
            if not isinstance(use.operation, _SHARING):
                continue
            new = [r for r in use.operation.results if isinstance(r.type, TensorType) and r not in found]
            found.update(dict.fromkeys(new))
            pending += new
    return list(found)


def is_last_use(op: Operation, operand: int) -> bool:
    """Whether every other use of the operand, and of its slices and reshapes, is over when `op` starts."""
    block = op.parent
    if block is None or home_of(op.operands[operand]) is not block:
        return False
    for sharer in _sharers(op.operands[operand]):
        for use in sharer.uses:
            if use.operation is op and use.index == operand:
                continue
            user = block.find_ancestor_op_in_block(use.operation)
            if user is None or not precedes(user, op):
                return False
    return True
