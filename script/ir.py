"""The `I` namespace of TVMScript."""

from xtir.script.ir_builder.ir import meta_var, module_attrs
from xtir.script.parser.decorators import ir_module

__all__ = ["ir_module", "meta_var", "module_attrs"]
