"""Turns the arguments of a call in Python into those of a `sched` op."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import SSAValue

from xtir.dialects import stir
from xtir.dialects.core.buffers import is_buffer, shape_of
from xtir.dialects.index import Expr
from xtir.dialects.kernels.function import Parameter
from xtir.dialects.sched import SchedOp
from xtir.dialects.sched.arguments import PAYLOAD, REQUIRED
from xtir.dialects.sched.handles import Handle
from xtir.dialects.sched.index_map import IndexMap
from xtir.dialects.support.names import name_of
from xtir.schedule.core.lookups import chosen_buffer
from xtir.script.ir_builder.tirx.expr import PrimExpr
from xtir.script.nodes.expressions import Buffer, IntImm


def by_name(
    kind: type[SchedOp], values: Sequence[object], named: Mapping[str, object], payload: SSAValue
) -> dict[str, Any]:
    """The argument for each parameter of the op."""
    arguments: dict[str, object] = {}
    keys: list[str] = []
    for key, parameter in kind.PARAMETERS.items():
        if parameter is PAYLOAD:
            arguments[key] = payload
            continue
        arguments[key] = parameter.default
        if parameter.variadic and len(values) > len(keys):
            values = [*values[: len(keys)], list(values[len(keys) :])]
        elif parameter.variadic and parameter.default is REQUIRED:
            arguments[key] = []
        keys.append(key)
    if len(values) > len(keys) or not named.keys().isdisjoint(keys[: len(values)]):
        raise TypeError(f"{kind.primitive()} takes each of {', '.join(keys)} once")
    return arguments | dict(zip(keys, values)) | dict(named)


def plain(value: object) -> object:
    """What an argument is in an op: the SSA value of a handle, and Python's own numbers."""
    match value:
        case Handle():
            return value.value
        case None | bool() | str():
            return value
        case Expr() if not value.terms:
            return value.offset
        case numbers.Integral():
            return int(value)
        case numbers.Real():
            return float(value)
        case SSAValue() if is_buffer(value):
            return name_of(value)
        case IntImm() if not isinstance(value, PrimExpr):
            return value.value
        case Parameter() | Buffer():
            return value.name
        case PrimExpr() if value.op == "const":
            return value.args[0]
    return value


def _range_ends(ranges_of: Callable[..., Any]) -> Callable[..., list[Expr]]:
    """From a function that gives an index or a `(begin, end)` for each axis, one that gives all the ends."""

    def ends_of(*axes: Expr) -> list[Expr]:
        ranges = ranges_of(*axes)
        if not isinstance(ranges, list | tuple):
            ranges = [ranges]
        ends: list[Expr] = []
        for entry in ranges:
            ends += entry if isinstance(entry, list | tuple) else (entry, entry + 1)
        return ends

    return ends_of


def index_map_for(key: str, arguments: Mapping[str, Any], block: stir.BlockOp) -> IndexMap:
    """The argument `key`, which is a Python function, as a map. It may take `*indices`."""
    function = arguments[key]
    if key == "pad_value":
        return IndexMap.from_func(function, len(arguments["index_map"].final_indices))
    if key == "gen_new_ranges":
        return IndexMap.from_func(_range_ends(function), len(block.kinds))
    if "buffer" in arguments:
        return IndexMap.from_func(function, len(shape_of(chosen_buffer(block, arguments["buffer"]))))
    return IndexMap.from_func(function, len(block.kinds))
