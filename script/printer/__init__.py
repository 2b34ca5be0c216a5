"""Prints functions and modules as TVMScript."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.func import FuncOp

from xtir.dialects import function
from xtir.dialects.errors import XtirError
from xtir.dialects.ir import GlobalInfo
from xtir.script.printer.statements import FunctionPrinter
from xtir.script.printer.values import Names, literal

_IMPORTS = {"I": "ir", "T": "tirx", "R": "relax"}


def _header(letters: str, functions: Sequence[Any]) -> list[str]:
    letters += "R" * any(not isinstance(op, FuncOp) for op in functions)
    return [*(f"# from tvm.script import {_IMPORTS[letter]} as {letter}" for letter in letters), ""]


def _definitions(functions: Sequence[Any], meshes: Sequence[GlobalInfo] = ()) -> list[list[str]]:
    names, omitted = Names(), dict[Any, int]()
    shown = {op.sym_name.data: names.fresh(op.sym_name.data) for op in functions}
    found: list[list[str]] = []
    for op, name in zip(functions, shown.values()):
        if function.is_primitive(op):
            found.append(FunctionPrinter(op).lines(name))
        elif isinstance(op, FuncOp):
            raise XtirError(f"{name} is a host plan, which has no TVMScript; print it as MLIR", op)
        else:
            from xtir.script.printer.graphs import GraphPrinter

            found.append(GraphPrinter(op, shown, omitted, meshes).lines(name))
    return found


def _info(info: GlobalInfo) -> str:
    if info.kind == "mesh":
        from xtir.script.printer.graphs import mesh_text

        return mesh_text(info)
    if info.kind != "vdevice":
        return "I.dummy_global_info()"
    return f"I.vdevice({literal(info.target)}, {info.vdevice_id}, {literal(info.memory_scope)})"


def print_function(op: Any) -> str:
    lines = _definitions([op])[0]
    return "\n".join([*_header("IT" if any("I.Range(" in line for line in lines) else "T", [op]), *lines])


def print_module(
    functions: Sequence[Any], attrs: Mapping[str, Any], global_infos: Mapping[str, Sequence[GlobalInfo]]
) -> str:
    members = [[f"I.module_attrs({literal(attrs)})"]] if attrs else []
    lists = [f"{literal(key)}: [{', '.join(map(_info, infos))}]" for key, infos in global_infos.items()]
    members += [[f"I.module_global_infos({{{', '.join(lists)}}})"]] if lists else []
    members += _definitions(functions, global_infos.get("mesh", ()))
    body = "\n\n".join("\n".join(f"    {line}" for line in member) for member in members or [["pass"]])
    return "\n".join([*_header("IT", functions), "@I.ir_module", "class Module:", body])
