"""Puts another statement in the place of a loop or a block, for `ScheduleState.replace`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, find, walk
from xtir.dialects.support.errors import XtirError
from xtir.script.nodes.emitting import Emission, attributes_of, visible_at
from xtir.script.nodes.statements import For, SBlock, SBlockRealize, Stmt


class Replacement(NamedTuple):
    function: FuncOp
    successors: dict[Operation, Operation]
    """What has become of the ops of the old function. Those that are gone are missing."""


def _replace_root(new: FuncOp, target: Stmt, values: dict[SSAValue, SSAValue]) -> Emission:
    if not isinstance(target, SBlock) or target.iter_vars or target.init is not None:
        raise XtirError("the root block is replaced by an SBlock that has no axes and no init")
    for op in reversed(list(new.body.ops)):
        if not isinstance(op, tirx.AssumeShapeOp | ReturnOp):
            edits.erase(op)
    end = new.body.block.last_op
    assert end is not None
    emission = Emission(Emitter.before(end), values, new.args)
    emission.contents(target)
    new.attributes.pop(function.ROOT_ANNOTATIONS, None)
    if target.annotations:
        new.attributes[function.ROOT_ANNOTATIONS] = DictionaryAttr(attributes_of(target.annotations))
    return emission


def _emit_instead(old: Operation, target: Stmt, emission: Emission) -> Operation | None:
    if isinstance(old, stir.BlockOp) and isinstance(target, SBlock):
        return emission.block(target, [axis.binding for axis in old.axes], old.predicate)
    if isinstance(old, tirx.ForOp) and isinstance(target, For | SBlockRealize):
        return emission.statement(target)
    raise XtirError("a block is replaced by an SBlock, and a loop by a For or an SBlockRealize")


def replaced(source: Operation, target: Stmt, reuse: Mapping[SBlock, SBlock]) -> Replacement:
    """A copy of the function of `source`. A block that `reuse` maps hands its references on to the other."""
    old = edits.outermost(source)
    assert isinstance(old, FuncOp)
    values: dict[SSAValue, SSAValue] = {}
    successors: dict[Operation, Operation] = {}
    new = clone(old, values, successors)
    place = successors[source]
    made = None
    if place is new:
        emission = _replace_root(new, target, values)
    else:
        emission = Emission(Emitter.before(place), values, visible_at(place))
        made = _emit_instead(place, target, emission)
        edits.erase(place)
    function.verify_op(new)
    function.check_supported(new)

    for op in walk(source.regions[0].block if place is new else source):
        del successors[op]
        if op in emission.ops:
            successors[op] = emission.ops[op]
    if made is not None and type(made) is type(source):
        successors[source] = made
    for before, after in reuse.items():
        heirs = [block for block in find(made or new, stir.BlockOp) if block.label == after.name_hint]
        if before.ops and heirs and source.is_ancestor(before.op):
            successors[before.op] = heirs[0]
    return Replacement(new, successors)
