"""The `tirx` dialect: loops, branches, buffers and their accesses, over index expressions."""

from xdsl.ir import Dialect

from xtir.dialects.core.indexed import ExprsAttr
from xtir.dialects.core.traits import OpaqueOp
from xtir.dialects.tirx.control import AssertOp, CheckIndexOp, ForOp, IfOp, WhileOp, YieldOp
from xtir.dialects.tirx.dots import Dot4Op, DotOp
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
from xtir.dialects.tirx.opaque import AddressOp, CallOp, OffsetOp, OpaqueAccessOp, is_write
from xtir.dialects.tirx.values import FloorModOp, FModOp, IndexOp, LdexpOp, SigmoidOp, TestOp
from xtir.dialects.tirx.vectors import BroadcastOp, LanewiseOp, ReduceOp, ShuffleOp

__all__ = [
    "TIRX", "AccessOp", "AddressOp", "AllocOp", "AssertOp", "AssumeOp", "AssumeShapeOp", "BroadcastOp",
    "CallOp", "CheckIndexOp", "Dot4Op", "DotOp", "FModOp", "FloorModOp", "ForOp", "IfOp", "IndexOp",
    "LanewiseOp", "LdexpOp", "LoadOp", "OffsetOp", "OpaqueAccessOp", "OpaqueOp", "PlaceOp", "PrefetchOp",
    "ReduceOp", "ReshapeOp", "ShuffleOp", "SigmoidOp", "StartTimerOp", "StopTimerOp", "StoreOp", "TestOp",
    "TimerOp", "UndefOp", "ViewOp", "WhileOp", "YieldOp", "is_write",
]  # fmt: skip

TIRX = Dialect(
    "tirx",
    [
        ForOp, IfOp, WhileOp, YieldOp, AssertOp, CheckIndexOp,
        AllocOp, AssumeShapeOp, ViewOp, ReshapeOp, LoadOp, StoreOp, PrefetchOp,
        IndexOp, TestOp, SigmoidOp, FloorModOp, FModOp, LdexpOp,
        CallOp, AddressOp, OffsetOp, OpaqueAccessOp,
        AssumeOp, UndefOp, StartTimerOp, StopTimerOp,
        DotOp, Dot4Op, BroadcastOp, LanewiseOp, ShuffleOp, ReduceOp,
    ],
    [ExprsAttr],
)  # fmt: skip
