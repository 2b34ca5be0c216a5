"""Running passes: their context, sequences of them, and passes of your own."""

from xtir.passes.manager.base import Pass
from xtir.passes.manager.context import PassContext, PassInfo
from xtir.passes.manager.python_passes import PrintIR, module_pass
from xtir.passes.manager.sequences import Sequential

__all__ = ["Pass", "PassContext", "PassInfo", "PrintIR", "Sequential", "module_pass"]
