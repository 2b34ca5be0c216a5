"""Rewrites of graphs that are given as two functions: a pattern and its replacement."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import clone, erase, replace_value, walk
from xtir.dialects.relax import types
from xtir.dialects.relax.calls import bind_function
from xtir.dialects.relax.copying import flatten_dataflow, specialize
from xtir.dialects.support.errors import ScriptError, XtirError
from xtir.dialects.support.names import fresh_name
from xtir.passes.manager.module import BaseFunc, Function, IRModule
from xtir.script.ir_builder.relax.frames import FunctionFrame
from xtir.script.ir_builder.relax.rebuilding import rewrite_call
from xtir.script.parser.decorators import module_of
from xtir.script.parser.expressions import Namespace
from xtir.script.parser.modules import Deferred

COMMUTATIVE = {f"relax.{name}" for name in ("add", "multiply", "equal", "not_equal")}
_HALVES = ("pattern", "replacement")
Match = dict[SSAValue, SSAValue]


def _matches(pairs: Sequence[tuple[SSAValue, SSAValue]], found: Match) -> list[Match]:
    """The ways to extend `found` so that each value of the pattern has the structure of its partner."""
    if not pairs:
        return [found]
    (wanted, given), *rest = pairs
    if found.get(wanted, given) is not given:
        return []
    extended = found | {wanted: given}
    if wanted in found or not isinstance(wanted, OpResult):
        return _matches(rest, extended)
    if not isinstance(given, OpResult) or type(wanted.op) is not type(given.op):
        return []
    if len(wanted.op.operands) != len(given.op.operands):
        return []
    matches = _matches([*zip(wanted.op.operands, given.op.operands), *rest], extended)
    if wanted.op.name in COMMUTATIVE:
        matches += _matches([*zip(wanted.op.operands, reversed(given.op.operands)), *rest], extended)
    return matches


def _erase_unused(matched: set[Operation]) -> None:
    while unused := [op for op in matched if op.results[0].first_use is None]:
        matched.difference_update(unused)
        for op in unused:
            if not relax.has_effect(op):
                erase(op)


def _check_pattern(pattern: relax.FuncOp) -> None:
    returned = pattern.returned
    reached = _matches([(returned, returned)], {})[0]
    if isinstance(returned, BlockArgument) or not set(pattern.args) <= set(reached):
        raise ScriptError("the result of pattern must be computed, from all of its parameters", pattern)


class _Rule:
    def __init__(self, module: IRModule) -> None:
        functions = [module.functions.get(name) for name in ("pattern", "replacement")]
        if not all(isinstance(func, Function) and func.is_pure for func in functions):
            raise ScriptError("a rewriter needs two pure Relax functions, named pattern and replacement")
        self.module = module
        self.pattern, self.replacement = (clone(module[name].op) for name in ("pattern", "replacement"))
        for func in (self.pattern, self.replacement):
            flatten_dataflow(func)
            for op in func.body.ops:
                if op.regions:
                    raise ScriptError("a rewriter cannot have branches", op)
        binding = bind_function(self.replacement, [argument.type for argument in self.pattern.args])
        if binding.checks:
            raise ScriptError(
                f"the parameters of pattern and replacement differ: {binding.checks[0].message}"
            )
        result = types.substitute(self.replacement.result_type, binding.sizes)
        types.prove(self.pattern.result_type, result, "the result of replacement")
        _check_pattern(self.pattern)

    def _instance(
        self, func: relax.FuncOp, arguments: Sequence[SSAValue]
    ) -> tuple[list[Operation], Match] | None:
        try:
            binding = bind_function(func, [argument.type for argument in arguments])
        except XtirError:
            return None
        if binding.checks:
            return None
        values: Match = dict(zip(func.args, arguments))
        ops = specialize(list(func.body.ops)[:-1], binding.sizes, values)
        if ops is None:
            return None
        return ops, values

    def _agrees(self, found: Match) -> bool:
        """Whether the matched ops also have the options and the types of the pattern, for these sizes."""
        instance = self._instance(self.pattern, [found[argument] for argument in self.pattern.args])
        if instance is None:
            return False
        ops, values = instance
        agrees = True
        for own, given in found.items():
            wanted = values[own]
            if isinstance(own, OpResult) and isinstance(wanted, OpResult) and isinstance(given, OpResult):
                agrees &= wanted.type == given.type and wanted.op.properties == given.op.properties
        for op in ops:
            op.drop_all_references()
        return agrees

    def _adopt(self, call: relax.AnyCall, callees: dict[str, BaseFunc], taken: set[str]) -> None:
        """Make the function that a replacement calls one of `callees`, under a free name."""
        callee = self.module[call.callee.data]
        name = next((key for key, own in callees.items() if own is callee), None)
        if name is None:
            name = fresh_name(call.callee.data, {*taken, *callees})
            callees[name] = callee
        call.set_callee(name)

    def apply(self, op: Operation, callees: dict[str, BaseFunc], taken: set[str]) -> bool:
        candidates = _matches([(self.pattern.returned, op.results[0])], {})
        found = next(filter(self._agrees, candidates), None)
        if found is None:
            return False
        instance = self._instance(self.replacement, [found[argument] for argument in self.pattern.args])
        if instance is None:
            return False
        ops, values = instance
        assert op.parent is not None
        op.parent.insert_ops_before(ops, op)
        for new in ops:
            if isinstance(new, relax.AnyCall):
                self._adopt(new, callees, taken)
        replace_value(op.results[0], values[self.replacement.returned])
        computed = [given for own, given in found.items() if isinstance(own, OpResult)]
        _erase_unused({value.op for value in computed if isinstance(value, OpResult)})
        return True


class _GenericRule:
    """One whose parameters leave a rank or a dtype open. It is parsed anew for the types of each match."""

    def __init__(self, name: str, members: Mapping[str, Any]) -> None:
        self.members = members
        self.names = {name: Namespace(name, _Helpers(members))}
        self.sketch = self._parse("pattern", None).op
        flatten_dataflow(self.sketch)
        _check_pattern(self.sketch)
        self.instances: dict[tuple[Attribute, ...], _Rule | None] = {}

    def _parse(self, name: str, given: Sequence[Attribute] | None) -> Function:
        def start(frame: FunctionFrame) -> None:
            frame.is_sketch = given is None
            frame.given_types = iter(given or ())

        return self.members[name].parse(self.names, start)

    def _instance(self, given: tuple[Attribute, ...]) -> _Rule | None:
        try:
            pattern = self._parse("pattern", given)
        except ScriptError:  # the pattern's operators do not take these types
            return None
        replacement = self._parse("replacement", [argument.type for argument in pattern.op.args])
        return _Rule(IRModule({"pattern": pattern, "replacement": replacement}))

    def apply(self, op: Operation, callees: dict[str, BaseFunc], taken: set[str]) -> bool:
        for found in _matches([(self.sketch.returned, op.results[0])], {}):
            given = tuple(found[argument].type for argument in self.sketch.args)
            if given not in self.instances:
                self.instances[given] = self._instance(given)
            rule = self.instances[given]
            if rule is not None and rule.apply(op, callees, taken):
                return True
        return False


class _Helpers(Mapping[str, BaseFunc]):
    """The other functions in the class of a rewriter."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        functions = {
            key: member for key, member in members.items() if isinstance(member, BaseFunc | Deferred)
        }
        self.members = {key: member for key, member in functions.items() if key not in _HALVES}

    def __getitem__(self, name: str) -> BaseFunc:
        member = self.members[name]
        return member.alone if isinstance(member, Deferred) else member

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)


def _sweep(rules: Sequence[_Rule | _GenericRule], func: Function, taken: set[str]) -> Function:
    """From the last op to the first, so that a replacement is not matched again."""
    op = clone(func.op)
    callees = dict(func.callees)
    for inner in reversed(walk(op)):
        if len(inner.results) != 1 or inner.parent is None:
            continue
        for rule in rules:
            if rule.apply(inner, callees, taken):
                break
    return Function(op, callees)


class _Callback(NamedTuple):
    pattern: Any
    rewriter: Callable[[Any, Any], Any]


class PatternMatchingRewriter:
    """Call it on a function or a module. `a | b` tries both, and `a` first. It takes the rules on trust."""

    def __init__(self, rules: Sequence[_Rule | _GenericRule | _Callback]) -> None:
        self._rules = list(rules)

    @staticmethod
    def from_pattern(pattern: Any, func: Callable[[Any, Any], Any]) -> PatternMatchingRewriter:
        """From a dataflow pattern, and a function as `rewrite_call` takes it."""
        return PatternMatchingRewriter([_Callback(pattern, func)])

    @staticmethod
    def from_module(mod: IRModule) -> PatternMatchingRewriter:
        return PatternMatchingRewriter([_Rule(IRModule.of(mod))])

    def __or__(self, other: PatternMatchingRewriter) -> PatternMatchingRewriter:
        return PatternMatchingRewriter([*self._rules, *other._rules])

    def _rewrite(self, func: Function, taken: set[str]) -> Function:
        for are_callbacks, group in groupby(self._rules, lambda rule: isinstance(rule, _Callback)):
            rules: list[Any] = list(group)
            if are_callbacks:
                for pattern, callback in rules:
                    func = rewrite_call(pattern, callback, func)
            else:
                func = _sweep(rules, func, taken)
        return func

    def __call__(self, program: Any) -> Any:
        if isinstance(program, Function):
            return self._rewrite(program, set())
        module = IRModule.of(program)
        functions = {name: f for name, f in module.functions_items() if isinstance(f, Function)}
        return module.with_functions({name: self._rewrite(f, set(module)) for name, f in functions.items()})


def _leaves_types_open(member: Deferred) -> bool:
    """Whether a parameter has no rank or no dtype. Other faults are left for the parser to report."""
    head = copy.copy(member.node)
    head.body = ast.parse("return").body
    head.returns = None
    frames: list[FunctionFrame] = []
    with suppress(ScriptError):
        replace(member, node=head).parse({}, frames.append)
    return any(frame.open_parameters for frame in frames)


def rewriter(rewriter_mod: Any) -> PatternMatchingRewriter:
    """A rewrite from a module or a class with the functions `pattern` and `replacement`."""
    if isinstance(rewriter_mod, type):
        members = vars(rewriter_mod)
        halves = [members.get(name) for name in _HALVES]
        deferred = [half for half in halves if isinstance(half, Deferred)]
        if len(deferred) == len(halves) and any(map(_leaves_types_open, deferred)):
            return PatternMatchingRewriter([_GenericRule(rewriter_mod.__name__, members)])
        rewriter_mod = module_of(rewriter_mod)
    return PatternMatchingRewriter.from_module(rewriter_mod)
