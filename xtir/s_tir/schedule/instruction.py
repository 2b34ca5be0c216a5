"""The steps of a trace."""

from xtir.schedule.core.trace import Instruction, InstructionKind

__all__ = ["Instruction", "InstructionKind"]
