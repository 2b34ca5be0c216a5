"""Moves each match of a dataflow pattern into a function of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.index import Expr
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, erase, find, replace_value
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.function import COMPOSITE
from xtir.dialects.relax.syntax import RelaxOp
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.names import fresh_name, set_name
from xtir.passes.manager.base import Pass
from xtir.passes.manager.module import Function, IRModule
from xtir.passes.manager.python_passes import module_pass
from xtir.relax.dpl.pattern import DFPattern, Matches
from xtir.script.equality import structural_equal
from xtir.script.ir_builder.relax import nodes, rebuilding
from xtir.script.ir_builder.relax.expr import Var

_LONGEST_NAME = 96
_GROUP_MARKS = (relax.PRIMITIVE, COMPOSITE, "Codegen")


class PatternCheckContext(NamedTuple):
    """What the `check` of a pattern sees of a match."""

    matched_expr: Any
    annotated_expr: Mapping[str, Any]
    matched_bindings: Mapping[Var, Any]
    var_usages: Mapping[Var, Sequence[Var]]
    value_to_bound_var: Mapping[Any, Var]


@dataclass
class FusionPattern:
    """`check` may refuse a match, and `attrs_getter` gives its function more attributes."""

    name: str
    pattern: DFPattern
    annotation_patterns: Mapping[str, DFPattern] | None = None
    check: Callable[[PatternCheckContext], bool] | None = None
    attrs_getter: Callable[[Mapping[str, Any]], Mapping[str, object]] | None = None

    def annotated(self, matches: Matches) -> dict[str, Any]:
        patterns = self.annotation_patterns or {}
        return {name: matches[pattern] for name, pattern in patterns.items() if pattern in matches}


class _Group(NamedTuple):
    members: list[Operation]
    """In their order. The last is the one that the pattern matched."""
    attrs: Mapping[str, object]


def _would_close_cycle(members: Sequence[Operation]) -> bool:
    """Whether a member uses, by way of an op outside, what another computes."""
    tainted: set[Operation] = set()
    op = members[0]
    while op is not members[-1] and (op := op.next_op) is not None:
        sources = {operand.owner for operand in op.operands}
        if op in members:
            if not sources.isdisjoint(tainted):
                return True
        elif not sources.isdisjoint([*tainted, *members]):
            tainted.add(op)
    return False


class _BlockBindings(rebuilding.Bindings):
    """A match stays in its block, and does not cross a cast."""

    def __init__(self, block: Block) -> None:
        self.block = block

    def __getitem__(self, variable: Var) -> Any:
        bound = super().__getitem__(variable)
        source = getattr(bound, "source", None)
        if source is None or source.parent is not self.block or source.results[0] is not variable.value:
            raise KeyError(variable)
        return bound


def _members(matches: Matches, root: Operation) -> list[Operation]:
    missing = {getattr(expr, "source", None) for expr in matches.values()} - {None}
    found: list[Operation] = []
    op: Operation | None = root
    while missing and op is not None:
        if op in missing:
            missing.remove(op)
            found.append(op)
        op = op.prev_op
    return found[::-1]


def _check_context(
    expr: Any, annotated: Mapping[str, Any], members: Sequence[Operation]
) -> PatternCheckContext:
    """Its tables have the variables that the match defines or uses."""
    bound = {nodes.variable_for(op.results[0]): nodes.node_for(op) for op in members}
    bound[nodes.variable_for(members[-1].results[0])] = expr
    for matched in annotated.values():
        if getattr(matched, "source", None) in members:
            bound[nodes.variable_for(matched.source.results[0])] = matched
    usages: dict[Var, list[Var]] = {}
    for value in (value for op in members for value in (*op.operands, *op.results)):
        users = dict.fromkeys(use.operation for use in value.uses)
        usages[nodes.variable_for(value)] = [nodes.variable_for(op.results[0]) for op in users if op.results]
    return PatternCheckContext(expr, annotated, bound, usages, {value: var for var, value in bound.items()})


def _group_at(root: Operation, fusion: FusionPattern, block: Block) -> _Group | None:
    if not isinstance(
        root, relax.OperatorOp | relax.AnyCall | relax.CallPackedOp | relax.ItemOp | relax.TupleOp
    ):
        return None
    expr = nodes.node_for(root)
    matches = fusion.pattern.extract_matched_expr(expr, _BlockBindings(block))
    if matches is None or _would_close_cycle(members := _members(matches, root)):
        return None
    annotated = fusion.annotated(matches)
    if fusion.check is not None and not fusion.check(_check_context(expr, annotated, members)):
        return None
    attrs = fusion.attrs_getter(annotated) if fusion.attrs_getter else {}
    return _Group(members, {COMPOSITE: fusion.name, relax.PRIMITIVE: True, **attrs})


def _passed_sizes(ops: Sequence[Operation], inputs: Sequence[SSAValue]) -> list[Expr]:
    """The sizes that the ops use, and that are not plainly among the extents of their inputs."""
    given = [size for value in inputs for size in types.dims(value.type)]
    used = [size for op in ops if isinstance(op, RelaxOp) for size in op.used_sizes()]
    return [size.expr for size in sizes.symbols([*given, *used]) if size.expr not in given]


def _function_of(
    ops: Sequence[Operation], inputs: Sequence[SSAValue], outputs: Sequence[SSAValue]
) -> relax.FuncOp:
    body = Block(arg_types=[value.type for value in inputs])
    values: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args))
    for number, value in enumerate(inputs):
        set_name(values[value], f"param_{number}")
        values[value].name_hint = value.name_hint or values[value].name_hint
    emitter = Emitter(body.add_op, ops[-1].location)
    body.add_ops([clone(op, values) for op in ops])
    results = [values[output] for output in outputs]
    result = results[0] if len(results) == 1 else emitter.value(relax.TupleOp.get(results))
    emitter.add(relax.ReturnOp.create(operands=[result]))
    function = relax.FuncOp.get("fused", body, result.type, private=True)
    function.location = ops[-1].location
    return function


class _Outliner:
    def __init__(self, mod: IRModule, bind_constants: bool, annotate_codegen: bool) -> None:
        self.mod = mod.with_functions({})
        self.kept_inside = (relax.SizesOp, relax.ConstantOp) if bind_constants else (relax.SizesOp,)
        self.annotate_codegen = annotate_codegen
        self.added: dict[str, list[str]] = {}

    def _add(self, func: Function, hint: str) -> str:
        """Equal groups share a function."""
        names = self.added.setdefault(hint, [])
        for name in names:
            if structural_equal(self.mod[name], func):
                return name
        names.append(fresh_name(hint, self.mod))
        self.mod[names[-1]] = func
        return names[-1]

    def _define(self, function: relax.FuncOp, group: _Group) -> str:
        called = [op for op in group.members if isinstance(op, relax.OperatorOp | relax.AnyCall)]
        parts = [op.name if isinstance(op, relax.OperatorOp) else op.callee.data for op in called]
        hint = "_".join(["fused", *parts]).replace(".", "_")[:_LONGEST_NAME]
        function.attributes = {key: to_attribute(value) for key, value in group.attrs.items()}
        name = self._add(Function(function), hint)
        if not self.annotate_codegen:
            return name
        backend = str(group.attrs[COMPOSITE]).partition(".")[0]
        call = relax.CallOp.get(name, function.args, function.result_type)
        wrapper = _function_of([call], function.args, [call.result])
        call.drop_all_references()
        return self._add(Function(wrapper).with_attr("Codegen", backend), f"{hint}_{backend}")

    def outline(self, group: _Group, block: Block) -> None:
        members = group.members
        operands = dict.fromkeys(operand for op in members for operand in op.operands)
        inner = [value.owner for value in operands if isinstance(value.owner, self.kept_inside)]
        inputs = [value for value in operands if value.owner not in (*members, *inner)]
        emitter = Emitter.before(members[-1])
        ops: list[Any] = [*inner, *members]
        inputs += [emitter.value(relax.SizesOp.get(size)) for size in _passed_sizes(ops, inputs)]
        results = [op.results[0] for op in reversed(members)]
        outputs = results[:1]
        outputs += [value for value in results[1:] if any(use.operation not in members for use in value.uses)]
        function = _function_of(ops, inputs, outputs)
        call = emitter.add(relax.CallOp.get(self._define(function, group), inputs, function.result_type))
        made: list[Operation] = [call]
        if len(outputs) > 1:
            made += [emitter.add(relax.ItemOp.get(call.result, number)) for number in range(len(outputs))]
        for old, new in zip(outputs, made[-len(outputs) :]):
            new.results[0].name_hint = old.name_hint
            replace_value(old, new.results[0])
        for op in reversed(ops):
            if op.results[0].first_use is None:
                erase(op)
        if len(outputs) > 1:
            rebuilding.sort_block(block)


def _fuse(func: Function, fusions: Sequence[FusionPattern], outliner: _Outliner) -> Function:
    op = clone(func.op)
    for fusion in fusions:
        for block in [region.region.block for region in find(op, relax.DataflowOp)]:
            for root in reversed(list(block.ops)):  # from the end, so that a match is as long as it can be
                if root.parent is block and (group := _group_at(root, fusion, block)) is not None:
                    outliner.outline(group, block)
    return Function(op)


def FuseOpsByPattern(
    patterns: Sequence[FusionPattern | tuple[Any, ...]],
    bind_constants: bool = True,
    annotate_codegen: bool = False,
    entry_functions: Sequence[str] | None = None,
) -> Pass:
    """Puts each match in a dataflow block into a private function, marked `Composite` and `Primitive`.

    Earlier patterns go first. With `bind_constants`, constants move into the function. With
    `annotate_codegen`, it is called through one whose `Codegen` is the pattern's name up to its first dot.
    """
    fusions = [entry if isinstance(entry, FusionPattern) else FusionPattern(*entry) for entry in patterns]

    def fuse(mod: IRModule, _: object) -> IRModule:
        for name in entry_functions or ():
            if name not in mod:
                raise XtirError(f"the module has no function {name}{did_you_mean(name, mod)}")
        outliner = _Outliner(mod, bind_constants, annotate_codegen)
        for name in entry_functions or list(mod):
            func = mod[name]
            if isinstance(func, Function) and func.op.attributes.keys().isdisjoint(_GROUP_MARKS):
                outliner.mod[name] = _fuse(func, fusions, outliner)
        return outliner.mod

    return module_pass(fuse, name="FuseOpsByPattern")
