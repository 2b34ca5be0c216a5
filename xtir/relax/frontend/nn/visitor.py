"""Replaces the parts of a model, as a quantizer does."""

from __future__ import annotations

from typing import Any

from xtir.relax.frontend.nn import core

_METHODS: dict[type, str] = {
    core.ModuleDict: "visit_moduledict",
    core.ModuleList: "visit_modulelist",
    core.ParameterDict: "visit_parameterdict",
    core.ParameterList: "visit_parameterlist",
    core.Effect: "visit_effect",
    core.Parameter: "visit_param",
    core.Module: "visit_module",
}


class Mutator:
    """Each `visit_` method gets the full name of a part, and gives what takes its place."""

    def visit(self, name: str, node: Any) -> Any:
        """Visit the parts of `node`, which is changed in place."""
        if not isinstance(node, core.Module):
            return node
        for key, part in node._parts():
            method = next((method for kind, method in _METHODS.items() if isinstance(part, kind)), None)
            if method is not None:
                node._set_part(key, getattr(self, method)(f"{name}.{key}" if name else str(key), part))
        return node

    def visit_module(self, name: str, node: Any) -> Any:
        return self.visit(name, node)

    visit_effect = visit_param = visit_module
    visit_moduledict = visit_modulelist = visit_parameterdict = visit_parameterlist = visit_module
