"""What the importers of models share."""

from __future__ import annotations

from typing import Any

from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.tensors import Tensor
from xtir.passes.manager.module import PARAMS, IRModule


def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[Any]]]:
    """The module without the weights that its functions carry as `params`, and those by function."""
    carriers = {str(name): func for name, func in mod.functions_items() if PARAMS in func.op.attributes}
    weights = {name: list(func.attrs[PARAMS]) for name, func in carriers.items()}
    for name, values in weights.items():
        if not all(isinstance(value, Tensor) for value in values):
            raise XtirError(f"the params of {name} are not tensors; TVMScript does not keep their values")
    return mod.with_functions({name: func.without_attr(PARAMS) for name, func in carriers.items()}), weights
