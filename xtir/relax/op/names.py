"""Makes the functions of `relax.op` and of its groups."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from xtir.dialects.relax import OPERATORS
from xtir.dialects.support.errors import did_you_mean
from xtir.script.ir_builder.relax import algorithms, frames, nodes, operators


def _anywhere(name: str) -> Callable[..., Any]:
    operator = OPERATORS[name]

    @wraps(operators.FUNCTIONS[name])
    def call(*args: object, **kwargs: object) -> Any:
        if frames.is_building():
            return operators.FUNCTIONS[name](*args, **kwargs)
        given = operator.signature.bind(*args, **kwargs)
        given.apply_defaults()
        return nodes.operator_call(operator, given.arguments)

    return call


def exports(module: str, prefix: str) -> tuple[list[str], Callable[[str], Any]]:
    """The `__all__` and the `__getattr__` of the module with the operators under a prefix."""
    names = vars(operators.NAMES[prefix.removesuffix(".")]) if prefix else operators.NAMES | algorithms.NAMES
    names = {name: _anywhere(prefix + name) if prefix + name in OPERATORS else f for name, f in names.items()}
    listed = sorted(names.keys() - {"nn", "image"})

    def lookup(name: str) -> Any:
        if name not in listed:
            raise AttributeError(f"module {module!r} has no attribute {name!r}{did_you_mean(name, names)}")
        return names[name]

    return listed, lookup
