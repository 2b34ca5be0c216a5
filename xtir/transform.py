"""Running passes: their context, sequences of them, and passes of your own."""

from xtir.passes.context import PassContext, PassInfo
from xtir.passes.infrastructure import Pass
from xtir.passes.sequences import PrintIR, Sequential, module_pass

__all__ = ["Pass", "PassContext", "PassInfo", "PrintIR", "Sequential", "module_pass"]
