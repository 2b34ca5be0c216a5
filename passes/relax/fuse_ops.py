"""Chooses the kernels that are to become one, and puts each group in a function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.core import edits
from xtir.dialects.index import ZERO, Expr, maximum
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, erase, move, walk
from xtir.dialects.relax import CallTIROp, sizes, types
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import (
    OP_PATTERN,
    Pattern,
    looks_up,
    only_moves,
    pattern_of,
    reads_along_rows,
    turns_rows,
)
from xtir.passes.relax.support.decoding import matrix_of_few_rows
from xtir.passes.relax.support.graphs import Constness, GraphPass, Graphs, blocks_of, replace, without_number

_MOST_KERNELS = 32
_MOST_OPERANDS = 96
_MOST_REDUCTIONS = 4
_LONGEST_NAME = 64


@dataclass(eq=False)
class _Group:
    """Only the last member's result is used outside, so the group can take that member's place."""

    members: list[CallTIROp]
    contraction: CallTIROp | None = None
    prologue: list[CallTIROp] = field(default_factory=list)


def _users(op: Operation) -> set[Operation]:
    return {use.operation for use in op.results[0].uses}


def _shape(op: CallTIROp) -> tuple[Expr, ...]:
    return op.outputs[0].shape


def _only_feeds(value: SSAValue, goal: SSAValue, through: Sequence[CallTIROp]) -> bool:
    """Whether all its uses end in `goal`. Each op of `through` comes after those that use it."""
    feeding = {goal}
    for op in through:
        if all(user.results[0] in feeding for user in _users(op)):
            feeding.add(op.result)
    return value is goal or all(use.operation.results[0] in feeding for use in value.uses)


class _Kinds:
    """The kind of each kernel, which is found once."""

    def __init__(self, graphs: Graphs) -> None:
        self.graphs = graphs
        self._found: dict[str, int] = {}

    def of(self, call: CallTIROp) -> int:
        name = call.callee.data
        if name not in self._found:
            kernel = self.graphs.kernel(call)
            stated = kernel.attributes.get(OP_PATTERN)
            given = None if stated is None else from_attribute(stated)
            self._found[name] = given if isinstance(given, int) else pattern_of(kernel)
        return self._found[name]


class _Grouping:
    """Groups a stretch of ops in which nothing is updated in place."""

    def __init__(self, graphs: Graphs, ops: list[Operation], kinds: _Kinds) -> None:
        self.graphs = graphs
        self.is_constant = Constness()
        self.target = Target.current()
        self.is_gpu = self.target is not None and self.target.is_gpu
        self.position = {op: number for number, op in enumerate(ops)}
        self.group_of: dict[Operation, _Group] = {}
        self.kinds: dict[CallTIROp, int] = {}
        """Of the calls that can be fused."""
        for op in ops:
            if not isinstance(op, CallTIROp) or not isinstance(op.result.type, relax.TensorType):
                continue
            if not graphs.binding(op).checks and kinds.of(op) <= Pattern.CONTRACTION:
                self.kinds[op] = kinds.of(op)

    def groups(self) -> list[list[CallTIROp]]:
        for op, kind in self.kinds.items():
            if kind == Pattern.CONTRACTION:
                self._add(_Group([], op), self._with_epilogue(op))
        for op in reversed(self.kinds):
            if op not in self.group_of:
                self._add(self._group_for(op), [op])
        for group in dict.fromkeys(self.group_of.values()):
            for earlier in self._chain_to(group):
                self._add(group, earlier.members)
        groups = dict.fromkeys(self.group_of.values())
        ordered = [sorted(group.members, key=self.position.__getitem__) for group in groups]
        return sorted(ordered, key=lambda members: self.position[members[-1]])

    def _add(self, group: _Group, members: Sequence[CallTIROp]) -> None:
        for member in members:
            group.members.append(member)
            self.group_of[member] = group

    def _group_for(self, op: CallTIROp) -> _Group:
        """The one that has all its users, if it may join that, and else a new one."""
        groups = {self.group_of.get(user) for user in _users(op)}
        if len(groups) == 1:
            (group,) = groups
            if group is not None and self._joins(op, group):
                return group
        return _Group([])

    def _sole_feeders(self, group: _Group, shape: tuple[Expr, ...]) -> list[_Group]:
        """The groups whose results have this shape, and are used by `group` alone."""
        members = set[Operation](group.members)
        found: list[_Group] = []
        for member in group.members:
            for operand in member.operands:
                op = operand.owner
                if not isinstance(op, CallTIROp) or op not in self.group_of or op in members:
                    continue
                if _shape(op) == shape and _users(op) <= members:
                    found.append(self.group_of[op])
        return found

    def _is_batch(self, group: _Group) -> bool:
        """Whether its contraction is a batch of products, none of them with a weight."""
        op = group.contraction
        if op is None:
            return False
        ranks = {len(types.dims(value.type)) for value in (op.result, *op.operands)}
        return len(ranks) == 1 and min(ranks) > 2 and not any(map(self.is_constant, op.operands))

    def _is_for_tensor_cores(self, contraction: CallTIROp) -> bool:
        (values,) = types.tensors(contraction.operands[-1].type)
        return self.target is not None and self.target.has_tensor_cores(values.dtype.name)

    def _chain_to(self, last: _Group) -> list[_Group]:
        """Attention: a batch of products, then reductions, whose result is the rows of another such batch."""
        if last.contraction is None or not self._is_batch(last):
            return []
        if self.is_gpu and not self._is_for_tensor_cores(last.contraction):
            return []
        shape = tuple(types.dims(last.contraction.operands[0].type))
        if shape[:-1] != _shape(last.contraction)[:-1]:
            return []
        for middle in self._sole_feeders(last, shape):
            if middle.contraction is not None:
                continue
            for first in self._sole_feeders(middle, shape):
                contractions = sum(self.kinds[op] == Pattern.CONTRACTION for op in first.members)
                if contractions == 1 and self._is_batch(first):
                    return [first, middle]
        return []

    def _with_epilogue(self, contraction: CallTIROp) -> list[CallTIROp]:
        """The longest run of elementwise ops after it whose inner results have no other use."""
        members = [contraction]
        longest = 1
        waiting = _users(contraction)
        while waiting and len(members) < _MOST_KERNELS:
            op = min(waiting, key=lambda user: self.position.get(user, len(self.position)))
            if not isinstance(op, CallTIROp) or op in self.group_of or op not in self.kinds:
                break
            if self.kinds[op] > Pattern.BROADCAST or _shape(op) != _shape(contraction):
                break
            members.append(op)
            waiting.remove(op)
            if not waiting:
                longest = len(members)
            waiting |= _users(op)
        return members[:longest]

    def _joins(self, op: CallTIROp, group: _Group) -> bool:
        if len(group.members) >= _MOST_KERNELS:
            return False
        if sum(len(member.operands) for member in (*group.members, op)) > _MOST_OPERANDS:
            return False
        if group.contraction is None:
            reductions = sum(self.kinds[member] == Pattern.REDUCTION for member in (*group.members, op))
            return reductions <= _MOST_REDUCTIONS
        before = {group.contraction, *group.prologue}
        if _users(op) <= before and (
            self._is_worth_repeating(op, group.contraction) or self._is_read_once(op, group)
        ):
            group.prologue.append(op)
            return True
        is_beside = _users(op).isdisjoint(before)
        return is_beside and self.kinds[op] <= Pattern.BROADCAST and _shape(op) == _shape(group.contraction)

    def _is_read_once(self, op: CallTIROp, group: _Group) -> bool:
        """Whether it decodes the matrix of a product with few rows, which a GPU does once, as it reads."""
        contraction = group.contraction
        if not self.is_gpu or contraction is None or self.kinds[op] > Pattern.INJECTIVE:
            return False
        matrix = matrix_of_few_rows(contraction)
        return matrix is not None and _only_feeds(op.result, matrix, group.prologue)

    def _is_worth_repeating(self, op: CallTIROp, contraction: CallTIROp) -> bool:
        """A contraction reads each element many times, so only a copy is worth repeating there.

        So is decoding a weight, which would else be stored on each call. On a CPU, a transpose stays
        apart if the contraction would then read across rows many times.
        """
        if self.kinds[op] <= Pattern.INJECTIVE and self.is_constant(op.result):
            return True
        kernel = self.graphs.kernel(op)
        if not only_moves(kernel):
            return False
        if self.is_gpu or not turns_rows(kernel):
            return True
        operands = dict(enumerate(contraction.operands))
        readers = [
            own.value for own, number in self.graphs.places(contraction) if operands.get(number) is op.result
        ]
        return not any(reads_along_rows(self.graphs.kernel(contraction), reader) for reader in readers)


def _stretches(block: Block) -> list[list[Operation]]:
    """A read that moved past an update in place would make that update copy its tensor."""
    found: list[list[Operation]] = [[]]
    for op in block.ops:
        if isinstance(op, relax.CallOp) or any("inplace" in inner.properties for inner in walk(op)):
            found.append([])
        else:
            found[-1].append(op)
    return found


def _check_extents(inner: Sequence[CallTIROp], checked: set[Expr]) -> None:
    """A plan checks the extents of its tensors, but will not see the results of these calls."""
    for member in inner:
        for size in _shape(member):
            if size in checked or sizes.holds(size):
                continue
            emitter = Emitter.before(member)
            extent = emitter.value(relax.SizesOp.get(size))
            wanted = relax.SizeType(maximum(size, ZERO))
            emitter.add(relax.MatchCastOp.get(extent, wanted, "a tensor would have a negative extent"))
            checked.add(size)


def _group_function(
    members: Sequence[CallTIROp], used: Sequence[SSAValue], inputs: Sequence[SSAValue]
) -> relax.FuncOp:
    """Those of the `used` values that are not among its `inputs` are sizes, which it makes itself."""
    last = members[-1]
    body = Block(arg_types=[value.type for value in inputs])
    values: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args))
    for value in used:
        if value in values:
            values[value].name_hint = value.name_hint
        else:
            values[value] = Emitter(body.add_op).value(relax.SizesOp.get(types.dims(value.type)[0]))
    body.add_ops([clone(member, values) for member in members])
    body.add_op(relax.ReturnOp.create(operands=[values[last.result]]))
    name = "_".join(["fused", *(without_number(member.callee.data) for member in members)])
    group = relax.FuncOp.get(f"{name[:_LONGEST_NAME]}_group", body, last.result.type, private=True)
    group.attributes[relax.PRIMITIVE] = to_attribute(True)
    group.location = last.location
    return group


def _outline(members: list[CallTIROp], graph: relax.FuncOp, graphs: Graphs) -> None:
    *inner, last = members
    made = {member.result for member in members}
    operands = dict.fromkeys(operand for member in members for operand in member.operands)
    used = [operand for operand in operands if operand not in made]
    inputs = [value for value in used if isinstance(value.type, relax.TensorType)]
    plain = {size for value in inputs for size in types.dims(value.type)}
    needed = sizes.symbols(size for value in (*used, *made) for size in types.dims(value.type))
    for size in sorted(needed, key=lambda size: size.value):
        if size.expr not in plain:
            inputs.append(Emitter.before(last).value(relax.SizesOp.get(size.expr)))
    _check_extents(inner, plain)
    name = graphs.add(_group_function(members, used, inputs), graph)
    replace(last, relax.CallOp.get(name, inputs, last.result.type))
    for member in reversed(inner):
        erase(member)


class _Decodings:
    """Brings the decoding of a weight to where it can be fused. Elsewhere it would be stored on each call."""

    def __init__(self, kinds: _Kinds) -> None:
        self.kinds = kinds
        self.is_constant = Constness()

    def _decoder(self, value: SSAValue) -> CallTIROp | None:
        op = value.owner
        if isinstance(op, CallTIROp) and self.kinds.of(op) <= Pattern.INJECTIVE and self.is_constant(value):
            return op
        return None

    def _copy(self, value: SSAValue, before: Operation, copies: dict[SSAValue, SSAValue]) -> SSAValue:
        if value not in copies and (op := self._decoder(value)) is not None:
            for operand in op.operands:
                self._copy(operand, before, copies)
            Emitter.before(before).add(clone(op, copies))
        return copies.get(value, value)

    def copy_for_lookups(self, op: CallTIROp) -> None:
        for parameter, number in self.kinds.graphs.places(op):
            if number < len(op.operands) and self._decoder(table := op.operands[number]):
                if looks_up(parameter.value) and not table.has_one_use():
                    edits.set_operand(op, number, self._copy(table, op, {}))

    def bring_into(self, stretch: list[Operation]) -> None:
        """No update in place concerns a constant."""
        inside = set(stretch)
        pending = list(stretch)
        while pending:
            user = pending.pop()
            for op in map(self._decoder, user.operands):
                if op and op not in inside and op.parent is user.parent and op.result.has_one_use():
                    move([op], Emitter.before(user))
                    pending.append(op)


def _fuse_block(block: Block, graph: relax.FuncOp, graphs: Graphs, kinds: _Kinds) -> None:
    decodings = _Decodings(kinds)
    for op in list(block.ops):
        if isinstance(op, CallTIROp):
            decodings.copy_for_lookups(op)
    for ops in _stretches(block):
        decodings.bring_into(ops)
    groups: list[list[CallTIROp]] = []
    for ops in _stretches(block):
        groups += _Grouping(graphs, ops, kinds).groups()
    for members in groups:
        if len(members) > 1:
            _outline(members, graph, graphs)


@dataclass(frozen=True)
class FuseOps(GraphPass):
    """Groups calls of kernels into private functions marked `Primitive`, which `fuse-tir` makes kernels of.

    A contraction takes the elementwise ops after it, and the transposes, the slices and the decoding of
    constants before it. Any other kernel joins the group that has all its users. A kernel with no
    `op_pattern` is classified here. If the current target is a GPU, a product with few rows takes the
    decoding of any matrix. A lookup in a decoded constant takes a copy of the decoding. The two products
    of an attention join the softmax between them; on a GPU, if its tensor cores take their type.
    `fuse-opt-level=0` turns fusion off.
    """

    name = "fuse-ops"
    fuse_opt_level: int = -1

    def run(self, graphs: Graphs) -> None:
        if self.fuse_opt_level == 0:
            return
        kinds = _Kinds(graphs)
        for graph in graphs.graphs:
            if relax.PRIMITIVE not in graph.attributes:
                for block in blocks_of(graph):
                    _fuse_block(block, graph, graphs, kinds)
