"""Chooses the kernels that are to become one, and puts each group in a function."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, maximum
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.relax import sizes, types
from xtir.dialects.rewriting import clone, erase, walk
from xtir.dialects.target import Target
from xtir.passes.analysis.kernels import OP_PATTERN, Pattern, only_moves, pattern_of
from xtir.passes.graphs import GraphPass, Graphs, is_constant, replace

_MOST_KERNELS, _MOST_REDUCTIONS = 32, 4
_LONGEST_NAME = 64
Call = relax.CallTIROp


@dataclass(eq=False)
class _Group:
    """Only the last member's result is used outside, so the group can take that member's place."""

    members: list[Call]
    contraction: Call | None = None
    prologue: list[Call] = field(default_factory=list)


def _users(op: Operation) -> set[Operation]:
    return {use.operation for use in op.results[0].uses}


def _shape(op: Call) -> Any:
    return op.outputs[0].shape


class _Grouping:
    """Groups a stretch of ops in which nothing is updated in place."""

    def __init__(self, graphs: Graphs, ops: list[Operation], kind: Any) -> None:
        self.graphs = graphs
        calls = [op for op in ops if isinstance(op, Call) and isinstance(op.result.type, relax.TensorType)]
        self.kinds = {op: kind(op.callee.data) for op in calls if not op.bind(graphs.callee(op)).checks}
        self.kinds = {op: kind for op, kind in self.kinds.items() if kind <= Pattern.CONTRACTION}
        self.position = {op: number for number, op in enumerate(ops)}
        self.group_of: dict[Operation, _Group] = {}

    def groups(self) -> list[list[Call]]:
        for op in (op for op, kind in self.kinds.items() if kind == Pattern.CONTRACTION):
            group = _Group(self._with_epilogue(op), op)
            self.group_of |= dict.fromkeys(group.members, group)
        for op in (op for op in reversed(self.kinds) if op not in self.group_of):
            first, *others = {self.group_of.get(user) for user in _users(op)} or {None}
            group = first if first is not None and not others and self._joins(op, first) else _Group([])
            group.members.append(op)
            self.group_of[op] = group
        target = Target.current()
        for group in dict.fromkeys(self.group_of.values()) if target is None or not target.is_gpu else ():
            for earlier in self._chain_to(group):
                group.members += earlier.members
                self.group_of |= dict.fromkeys(earlier.members, group)
        groups = [
            sorted(g.members, key=self.position.__getitem__) for g in dict.fromkeys(self.group_of.values())
        ]
        return sorted(groups, key=lambda members: self.position[members[-1]])

    def _sole_feeders(self, group: _Group, shape: Any) -> list[_Group]:
        inputs = (operand.owner for member in group.members for operand in member.operands)
        own = [
            op for op in inputs if isinstance(op, Call) and op in self.group_of and op not in group.members
        ]
        return [self.group_of[op] for op in own if _shape(op) == shape and _users(op) <= {*group.members}]

    def _chain_to(self, last: _Group) -> list[_Group]:
        """Attention: a batch of products, then reductions, whose result is the rows of another such batch."""

        def is_batch(group: _Group) -> bool:
            op = group.contraction
            ranks = {len(types.dims(value.type)) for value in (op.result, *op.operands)} if op else {0}
            return (
                op is not None
                and len(ranks) == 1
                and min(ranks) > 2
                and not any(map(is_constant, op.operands))
            )

        if last.contraction is None or not is_batch(last):
            return []
        shape = tuple(types.dims(last.contraction.operands[0].type))
        for middle in self._sole_feeders(last, shape) if shape[:-1] == _shape(last.contraction)[:-1] else ():
            for first in self._sole_feeders(middle, shape) if middle.contraction is None else ():
                if (
                    is_batch(first)
                    and sum(self.kinds[op] == Pattern.CONTRACTION for op in first.members) == 1
                ):
                    return [first, middle]
        return []

    def _with_epilogue(self, contraction: Call) -> list[Call]:
        """The longest run of elementwise ops after it whose inner results have no other use."""
        members, longest, waiting = [contraction], 1, _users(contraction)
        while waiting and len(members) < _MOST_KERNELS:
            op = min(waiting, key=lambda user: self.position.get(user, len(self.position)))
            if not isinstance(op, Call) or op in self.group_of or self.kinds.get(op, 8) > Pattern.BROADCAST:
                break
            if _shape(op) != _shape(contraction):
                break
            members.append(op)
            waiting.remove(op)
            longest = longest if waiting else len(members)
            waiting |= _users(op)
        return members[:longest]

    def _joins(self, op: Call, group: _Group) -> bool:
        if len(group.members) >= _MOST_KERNELS:
            return False
        if group.contraction is None:
            reductions = sum(self.kinds[member] == Pattern.REDUCTION for member in (*group.members, op))
            return reductions <= _MOST_REDUCTIONS
        # A contraction reads each element many times, so only a copy is worth repeating there; or decoding
        # a weight, which would else be stored on each call.
        decodes = self.kinds[op] <= Pattern.INJECTIVE and is_constant(op.result)
        if _users(op) <= {group.contraction, *group.prologue} and (
            decodes or only_moves(self.graphs.callee(op))
        ):
            group.prologue.append(op)
            return True
        beside = _users(op).isdisjoint({group.contraction, *group.prologue})
        return beside and self.kinds[op] <= Pattern.BROADCAST and _shape(op) == _shape(group.contraction)


def _stretches(block: Block) -> list[list[Operation]]:
    """A read that moved past an update in place would make that update copy its tensor."""
    found: list[list[Operation]] = [[]]
    for op in block.ops:
        if isinstance(op, relax.CallOp) or any("inplace" in inner.properties for inner in walk(op)):
            found.append([])
        else:
            found[-1].append(op)
    return found


def _outline(members: list[Call], graph: relax.FuncOp, graphs: Graphs) -> None:
    last, inner = members[-1], {member.result for member in members}
    used = dict.fromkeys(operand for member in members for operand in member.operands if operand not in inner)
    inputs = [value for value in used if isinstance(value.type, relax.TensorType)]
    plain = {size for value in inputs for size in types.dims(value.type)}
    needed = sizes.symbols(size for value in (*used, *inner) for size in types.dims(value.type))
    needed = sorted((size for size in needed if size.expr not in plain), key=lambda size: size.value)
    inputs += [Emitter.before(last).value(relax.SizesOp.get(size.expr)) for size in needed]

    for member in members[:-1]:  # a plan checks the extents of its tensors, but will not see these
        for size in (size for size in _shape(member) if size not in plain and not sizes.holds(size)):
            emitter, message = Emitter.before(member), "a tensor would have a negative extent"
            extent = emitter.value(relax.SizesOp.get(size))
            emitter.add(relax.MatchCastOp.get(extent, relax.SizeType(maximum(size, ZERO)), message))
            plain.add(size)

    body = Block(arg_types=[value.type for value in inputs])
    values: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args))
    for value in used:
        if value in values:
            values[value].name_hint = value.name_hint
        else:
            values[value] = Emitter(body.add_op).value(relax.SizesOp.get(types.dims(value.type)[0]))
    body.add_ops([clone(member, values) for member in members])
    body.add_op(relax.ReturnOp.create(operands=[values[last.result]]))
    name = "_".join(["fused", *(member.callee.data.rstrip("0123456789") for member in members)])[
        :_LONGEST_NAME
    ]
    group = relax.FuncOp.get(f"{name}_group", body, last.result.type, private=True)
    group.attributes[relax.PRIMITIVE], group.location = to_attribute(True), last.location
    replace(last, relax.CallOp.get(graphs.add(group, graph), inputs, last.result.type))
    for member in reversed(members[:-1]):
        erase(member)


@dataclass(frozen=True)
class FuseOps(GraphPass):
    """Groups calls of kernels into private functions marked `Primitive`, which `fuse-tir` makes kernels of.

    A contraction takes the elementwise ops after it, and the transposes, the slices and the decoding of
    constants before it. Any other kernel joins the group that has all its users. A kernel with no
    `op_pattern` is classified here. Unless the current target is a GPU, the two products of an
    attention join the softmax between them. `fuse-opt-level=0` turns fusion off.
    """

    name = "fuse-ops"
    fuse_opt_level: int = -1

    def run(self, graphs: Graphs) -> None:
        @cache
        def kind(name: str) -> int:
            kernel = graphs.functions[name]
            given = from_attribute(kernel.attributes[OP_PATTERN]) if OP_PATTERN in kernel.attributes else None
            return given if isinstance(given, int) else pattern_of(kernel)

        for graph in graphs.graphs if self.fuse_opt_level else ():
            blocks = [region.block for op in walk(graph) for region in op.regions]
            for block in () if relax.PRIMITIVE in graph.attributes else blocks:
                for members in [
                    group for ops in _stretches(block) for group in _Grouping(graphs, ops, kind).groups()
                ]:
                    if len(members) > 1:
                        _outline(members, graph, graphs)
