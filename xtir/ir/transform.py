"""`xtir.transform`, under its other name."""

from xtir.transform import Pass, PassContext, PassInfo, PrintIR, Sequential, module_pass

__all__ = ["Pass", "PassContext", "PassInfo", "PrintIR", "Sequential", "module_pass"]
