"""The `sched` dialect: the steps of a schedule, as ops in a `transform.named_sequence`."""

from xdsl.ir import Dialect

from xtir.dialects.sched import ops
from xtir.dialects.sched.arguments import BlockType, IntType, LoopType, MapAttr, OperandAttr
from xtir.dialects.sched.base import SchedOp

OPS: dict[str, type[SchedOp]] = {
    op.primitive(): op
    for op in vars(ops).values()
    if isinstance(op, type) and issubclass(op, SchedOp) and op is not SchedOp
}
"""The ops by the names of their primitives."""

SCHED = Dialect("sched", list(OPS.values()), [BlockType, LoopType, IntType, OperandAttr, MapAttr])
