"""The `I` namespace of TVMScript."""

from xtir.script.ir_builder.ir import (
    Range,
    decl_function,
    def_function,
    dummy_global_info,
    lookup_name,
    lookup_vdevice,
    meta_var,
    module_attrs,
    module_get_attr,
    module_global_infos,
    module_set_attr,
    vdevice,
)
from xtir.script.parser.decorators import ir_module

__all__ = [
    "Range", "decl_function", "def_function", "dummy_global_info", "ir_module", "lookup_name",
    "lookup_vdevice", "meta_var", "module_attrs", "module_get_attr", "module_global_infos", "module_set_attr",
    "vdevice",
]  # fmt: skip
