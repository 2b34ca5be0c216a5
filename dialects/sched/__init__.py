"""The `sched` dialect: the steps of a schedule, as ops in a `transform.named_sequence`."""

from xdsl.ir import Dialect

from xtir.dialects.sched.arguments import BlockType, IntType, LoopType, MapAttr, OperandAttr
from xtir.dialects.sched.base import SchedOp
from xtir.dialects.sched.primitives import Primitives
from xtir.dialects.sched.signatures import DECLARED

__all__ = ["OPS", "SCHED", "Primitives", "SchedOp"]

OPS: dict[str, type[SchedOp]] = {op.primitive(): op for op in DECLARED.values()}
"""The ops by the names of their primitives."""

SCHED = Dialect("sched", list(OPS.values()), [BlockType, LoopType, IntType, OperandAttr, MapAttr])
