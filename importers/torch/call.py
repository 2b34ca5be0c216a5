"""One call of an ATen operator as its converter sees it, and the table of converters."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx
from torch.fx.node import map_arg

from xtir.dialects.index import Expr
from xtir.dialects.support.errors import XtirError
from xtir.importers.torch.symbols import Symbols
from xtir.script.ir_builder.relax.expr import Expr as RelaxExpr

Value = RelaxExpr
"""A tensor, as a variable or a constant of the Relax builder."""
Size = Expr | int
Operand = Value | Size | float
"""A tensor, or what PyTorch takes as a scalar."""
ConverterT = TypeVar("ConverterT", bound=Callable[..., Any])

_DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()


def unsupported(what: str) -> XtirError:
    return XtirError(f"{what} is not supported")


def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise unsupported(f"the dtype {name}")
    return name


def traced(argument: Any) -> Any:
    """An argument of a node, with the fake tensor or the symbolic value in the place of each node."""
    return map_arg(argument, lambda node: node.meta.get("val"))


def used_results(node: fx.Node) -> frozenset[int] | None:
    """The numbers of the results that are read; or None if they are used as a whole."""
    if not node.users or any(user.target is not operator.getitem for user in node.users):
        return None
    return frozenset(user.args[1] for user in node.users if user.users)  # pyright: ignore[reportReturnType]


@dataclass
class Call:
    node: fx.Node
    symbols: Symbols

    @property
    def result(self) -> Any:
        """The first result, as PyTorch has traced it."""
        value = self.node.meta["val"]
        return value[0] if isinstance(value, list | tuple) else value

    @property
    def dtype(self) -> str:
        """That of the first result."""
        return dtype_name(self.result.dtype)

    def traced(self, number: int) -> Any:
        """A positional argument, as PyTorch has traced it."""
        return traced(self.node.args[number])

    def uses(self, *numbers: int) -> bool:
        """Whether any of these results is read."""
        used = used_results(self.node)
        return used is None or not used.isdisjoint(numbers)


CONVERTERS: dict[str, Callable[..., Any]] = {}
"""By the name of the overload, such as "aten.add.Tensor".

Each takes the `Call`, and then all arguments in the order of the operator's schema. It gives a value, or a
list that may leave out the results that are not used. The importer casts each to PyTorch's dtype.
"""


def converts(*overloads: str, namespace: str = "aten") -> Callable[[ConverterT], ConverterT]:
    """Registers the decorated function. A name with no overload stands for the default one."""

    def register(converter: ConverterT) -> ConverterT:
        for name in overloads:
            overload = name if "." in name else f"{name}.default"
            CONVERTERS[f"{namespace}.{overload}"] = converter
        return converter

    return register
