from xtir.dialects.sched.handles import ExprRV, LoopRV, SBlockRV

__all__ = ["ExprRV", "LoopRV", "SBlockRV"]
