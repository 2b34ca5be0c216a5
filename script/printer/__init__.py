"""Prints functions and modules as TVMScript."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects.ir import GlobalInfo
from xtir.dialects.kernels import function
from xtir.dialects.kernels.expansion import expanded
from xtir.dialects.support.errors import XtirError
from xtir.script.printer.statements import FunctionPrinter
from xtir.script.printer.values import Names, literal


def _header(uses_ir: bool, functions: Sequence[Operation]) -> list[str]:
    lines = ["# from tvm.script import tirx as T"]
    if uses_ir:
        lines.insert(0, "# from tvm.script import ir as I")
    if not all(isinstance(op, FuncOp) for op in functions):
        lines.append("# from tvm.script import relax as R")
    return [*lines, ""]


def _definitions(functions: Sequence[Any], meshes: Sequence[GlobalInfo] = ()) -> list[list[str]]:
    names = Names()
    omitted: dict[Any, int] = {}
    shown = {op.sym_name.data: names.fresh(op.sym_name.data) for op in functions}
    found: list[list[str]] = []
    for op, name in zip(functions, shown.values()):
        if function.is_primitive(op):
            found.append(FunctionPrinter(expanded(op, keeps=function.is_known)).lines(name))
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
    uses_ir = any("I.Range(" in line for line in lines)
    return "\n".join([*_header(uses_ir, [op]), *lines])


def print_module(
    functions: Sequence[Any], attrs: Mapping[str, Any], global_infos: Mapping[str, Sequence[GlobalInfo]]
) -> str:
    members: list[list[str]] = []
    if attrs:
        members.append([f"I.module_attrs({literal(attrs)})"])
    if global_infos:
        lists = [f"{literal(key)}: [{', '.join(map(_info, infos))}]" for key, infos in global_infos.items()]
        members.append([f"I.module_global_infos({{{', '.join(lists)}}})"])
    members += _definitions(functions, global_infos.get("mesh", ()))
    texts = ["\n".join(f"    {line}" for line in member) for member in members]
    body = "\n\n".join(texts) or "    pass"
    return "\n".join([*_header(True, functions), "@I.ir_module", "class Module:", body])
