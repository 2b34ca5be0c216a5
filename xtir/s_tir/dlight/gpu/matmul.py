"""The rule for matrix products, and the inlining around one."""

from xtir.schedule.dlight.base import auto_inline_consumer_chain, auto_inline_consumers, auto_inline_producers
from xtir.schedule.dlight.gpu import Matmul

__all__ = ["Matmul", "auto_inline_consumer_chain", "auto_inline_consumers", "auto_inline_producers"]
