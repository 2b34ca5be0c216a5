"""Running passes: their context, sequences of them, and passes of your own."""

from xtir.passes.context import PassContext, PassInfo
from xtir.passes.infrastructure import Pass
from xtir.passes.python_passes import PrintIR, module_pass
from xtir.passes.sequences import Sequential

__all__ = ["Pass", "PassContext", "PassInfo", "PrintIR", "Sequential", "module_pass"]
