"""Moves Relax ops out of their regions, and copies them to places where their sizes have other values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from xdsl.ir import Block, Operation, Region, SSAValue

from xtir.dialects.index import Expr, Var
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, find, move, replace_value
from xtir.dialects.relax import types
from xtir.dialects.relax.function import DataflowOp, outputs_of
from xtir.dialects.relax.operator import OperatorOp
from xtir.dialects.relax.options import substituted
from xtir.dialects.relax.syntax import RelaxOp
from xtir.dialects.support.errors import XtirError


def specialize(
    ops: Iterable[Operation], mapping: Mapping[Var, Expr], values: dict[SSAValue, SSAValue]
) -> list[Operation] | None:
    """Copies of `ops`, which are in no block yet. `values` has the operands, and receives the results.

    None if an op would mean something else with these sizes, as `squeeze` does once an extent is 1.
    """
    holder = Block()
    try:
        _copy(ops, mapping, values, holder)
    except XtirError:
        holder.drop_all_references()
        return None
    return [holder.detach_op(op) for op in list(holder.ops)]


def _block_like(block: Block, mapping: Mapping[Var, Expr], values: dict[SSAValue, SSAValue]) -> Block:
    empty = Block(arg_types=[types.substitute(type, mapping) for type in block.arg_types])
    for before, after in zip(block.args, empty.args):
        after.name_hint = before.name_hint
        values[before] = after
    return empty


def _copy(
    ops: Iterable[Operation], mapping: Mapping[Var, Expr], values: dict[SSAValue, SSAValue], into: Block
) -> None:
    for op in ops:
        operands = [values.get(operand, operand) for operand in op.operands]
        wanted = [types.substitute(type, mapping) for type in op.result_types]
        if isinstance(op, OperatorOp):
            copy: Operation = op.OPERATOR.build(operands, **substituted(op.given, mapping))
        else:
            regions = [Region(_block_like(region.block, mapping, values)) for region in op.regions]
            copy = op.create(
                operands=operands, result_types=wanted, properties=op.properties, regions=regions
            )
        copy.location = op.location
        into.add_op(copy)
        for old, new in zip(op.regions, copy.regions):
            _copy(old.ops, mapping, values, new.block)
        for type, before, after in zip(wanted, op.results, copy.results):
            types.prove(type, after.type, "the result")
            after.name_hint = before.name_hint
            values[before] = after
        if isinstance(copy, RelaxOp):
            copy.check()


def flatten_dataflow(root: Operation) -> None:
    """Put the ops of each dataflow region in its place."""
    for op in find(root, DataflowOp):
        for result, value in zip(op.results, outputs_of(op.region)):
            replace_value(result, value)
        move(list(op.region.ops)[:-1], Emitter.before(op))
        erase(op)
