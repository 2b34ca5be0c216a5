"""Finds where a graph reads the memory of a tensor for the last time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from xdsl.ir import Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import enclosing, walk
from xtir.dialects.relax import types
from xtir.passes.relax.support.graphs import Graphs
from xtir.passes.relax.support.stretching import STRETCHES

_Item = TypeVar("_Item")
_Origin = tuple[SSAValue, int]
"""Stands for some memory: the value that first had it, and the number of the tensor in that."""


def forwarded(op: Operation, operands: Sequence[list[_Item]]) -> list[_Item] | None:
    """If `op` only passes tensors on: which, of those in its operands."""
    match op:
        case relax.ItemOp(source=SSAValue(type=relax.TupleType(data=fields))):
            start = sum(len(types.tensors(field)) for field in fields[: op.index.data])
            return operands[0][start : start + len(types.tensors(op.result.type))]
        case (
            relax.TupleOp() | relax.MatchCastOp() | relax.ToVDeviceOp() | relax.SizesOp() | relax.OperatorOp()
        ):
            return [tensor for operand in operands for tensor in operand]
    return None


def _new_origins(value: SSAValue) -> list[_Origin]:
    return [(value, number) for number in range(len(types.tensors(value.type)))]


def _is_read_again(value: SSAValue, op: Operation) -> bool:
    """Whether `op` stands in a loop, and the value comes from outside."""
    loop = enclosing(op, relax.LoopOp)
    return loop is not None and not loop.is_ancestor(value.owner)


def last_uses(graph: relax.FuncOp, graphs: Graphs) -> set[tuple[Operation, int | None]]:
    """The operands whose memory nothing else reads, in that op or after it."""
    origins: dict[SSAValue, list[_Origin]] = {}
    last: dict[_Origin, tuple[Operation, int | None]] = {}
    for op in walk(graph.body.block):
        operands = [origins.get(operand) or _new_origins(operand) for operand in op.operands]
        if isinstance(op, relax.CallTIROp) and STRETCHES in graphs.kernel(op).attributes:
            origins[op.result] = operands[0]
        elif (passed := forwarded(op, operands)) is not None:
            origins[op.results[0]] = passed
            continue
        for number, tensors in enumerate(operands):
            for origin in tensors:
                is_read_twice = origin in last and last[origin][0] is op
                last[origin] = op, None if is_read_twice or _is_read_again(origin[0], op) else number
    return set(last.values())
