"""The `tirx` dialect: loops, branches, buffers and their accesses, over index expressions."""

from xdsl.ir import Dialect

from xtir.dialects.indexed import ExprsAttr
from xtir.dialects.tirx.control import AssertOp, CheckIndexOp, ForOp, IfOp, WhileOp, YieldOp
from xtir.dialects.tirx.hints import AssumeOp, StartTimerOp, StopTimerOp, TimerOp, UndefOp
from xtir.dialects.tirx.memory import (
    AccessOp,
    AllocOp,
    AssumeShapeOp,
    LoadOp,
    PlaceOp,
    PrefetchOp,
    ReshapeOp,
    StoreOp,
    ViewOp,
)
from xtir.dialects.tirx.opaque import AddressOp, CallOp, OffsetOp, OpaqueAccessOp, is_intrinsic, is_write
from xtir.dialects.tirx.values import (
    BroadcastOp,
    Dot4Op,
    FloorModOp,
    FModOp,
    IndexOp,
    LanewiseOp,
    LdexpOp,
    ReduceOp,
    ShuffleOp,
    SigmoidOp,
    TestOp,
)

__all__ = [
    "TIRX", "AccessOp", "AllocOp", "AssertOp", "AssumeShapeOp", "BroadcastOp", "CheckIndexOp", "FModOp",
    "FloorModOp", "ForOp", "IfOp", "IndexOp", "LanewiseOp", "LdexpOp", "LoadOp", "PrefetchOp", "ReduceOp",
    "ReshapeOp", "ShuffleOp", "SigmoidOp", "StoreOp", "TestOp", "ViewOp", "WhileOp", "YieldOp",
    "AddressOp", "CallOp", "Dot4Op", "OffsetOp", "OpaqueAccessOp", "PlaceOp", "is_intrinsic", "is_write",
    "AssumeOp", "StartTimerOp", "StopTimerOp", "TimerOp", "UndefOp",
]  # fmt: skip

TIRX = Dialect(
    "tirx",
    [
        *(ForOp, IfOp, WhileOp, YieldOp, AssertOp, CheckIndexOp),
        *(AllocOp, AssumeShapeOp, ViewOp, ReshapeOp, LoadOp, StoreOp, PrefetchOp),
        *(IndexOp, TestOp, SigmoidOp, FloorModOp, FModOp, LdexpOp),
        *(CallOp, AddressOp, OffsetOp, OpaqueAccessOp),
        *(AssumeOp, UndefOp, StartTimerOp, StopTimerOp),
        *(Dot4Op, BroadcastOp, LanewiseOp, ShuffleOp, ReduceOp),
    ],
    [ExprsAttr],
)
