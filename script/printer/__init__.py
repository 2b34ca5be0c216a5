"""Prints functions and modules as TVMScript."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.func import FuncOp

from xtir.script.printer.statements import FunctionPrinter
from xtir.script.printer.values import Names, literal


def print_function(function: FuncOp) -> str:
    lines = FunctionPrinter(function).lines(Names().fresh(function.sym_name.data))
    return "\n".join(["# from tvm.script import tirx as T", "", *lines])


def print_module(functions: Sequence[FuncOp], attrs: Mapping[str, Any]) -> str:
    names = Names()
    members = [[f"I.module_attrs({literal(attrs)})"]] if attrs else []
    members += [
        FunctionPrinter(function).lines(names.fresh(function.sym_name.data)) for function in functions
    ]
    body = "\n\n".join("\n".join(f"    {line}" for line in member) for member in members or [["pass"]])
    header = (
        "# from tvm.script import ir as I\n# from tvm.script import tirx as T\n\n@I.ir_module\nclass Module:"
    )
    return f"{header}\n{body}"
