"""Rewrites of graphs that are given as two functions: a pattern and its replacement."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import BlockArgument, Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.errors import ScriptError, XtirError
from xtir.dialects.names import fresh_name
from xtir.dialects.relax import types
from xtir.dialects.relax.calls import bind_function
from xtir.dialects.relax.copying import flatten_dataflow, specialize
from xtir.dialects.rewriting import clone, erase, replace_value, walk
from xtir.script.module import BaseFunc, Function, IRModule

_COMMUTATIVE = {f"relax.{name}" for name in ("add", "multiply", "equal", "not_equal")}
Match = dict[SSAValue, SSAValue]


def _matches(pairs: Sequence[tuple[SSAValue, SSAValue]], found: Match) -> list[Match]:
    """The ways to extend `found` so that each value of the pattern has the structure of its partner."""
    if not pairs:
        return [found]
    (wanted, given), rest = pairs[0], pairs[1:]
    if wanted in found or isinstance(wanted, BlockArgument):
        return _matches(rest, found | {wanted: given}) if found.get(wanted, given) is given else []
    a, b = wanted.owner, given.owner
    if not isinstance(a, Operation) or type(a) is not type(b) or len(a.operands) != len(b.operands):  # pyright: ignore[reportAttributeAccessIssue]
        return []
    assert isinstance(b, Operation)
    orders = [list(b.operands), *[list(b.operands)[::-1]] * (a.name in _COMMUTATIVE)]
    return [
        m for order in orders for m in _matches([*zip(a.operands, order), *rest], found | {wanted: given})
    ]


class _Rule:
    def __init__(self, module: IRModule) -> None:
        functions = [module.functions.get(name) for name in ("pattern", "replacement")]
        if not all(isinstance(func, Function) and func.is_pure for func in functions):
            raise ScriptError("a rewriter needs two pure Relax functions, named pattern and replacement")
        self.module = module
        self.pattern, self.replacement = (clone(module[name].op) for name in ("pattern", "replacement"))
        for func in (self.pattern, self.replacement):
            flatten_dataflow(func)
            for op in (op for op in func.body.ops if op.regions):
                raise ScriptError("a rewriter cannot have branches", op)
        binding = bind_function(self.replacement, [argument.type for argument in self.pattern.args])
        if binding.checks:
            raise ScriptError(
                f"the parameters of pattern and replacement differ: {binding.checks[0].message}"
            )
        result = types.substitute(self.replacement.result_type, binding.sizes)
        types.prove(self.pattern.result_type, result, "the result of replacement")
        reached = _matches([(self.pattern.returned,) * 2], {})[0]
        if isinstance(self.pattern.returned, BlockArgument) or not all(
            a in reached for a in self.pattern.args
        ):
            raise ScriptError(
                "the result of pattern must be computed, from all of its parameters", self.pattern
            )

    def _instance(
        self, func: relax.FuncOp, arguments: Sequence[SSAValue]
    ) -> tuple[list[Operation], Match] | None:
        try:
            binding = bind_function(func, [argument.type for argument in arguments])
        except XtirError:
            return None
        values: Match = dict(zip(func.args, arguments))
        ops = None if binding.checks else specialize(list(func.body.ops)[:-1], binding.sizes, values)
        return None if ops is None else (ops, values)

    def _agrees(self, found: Match) -> bool:
        """Whether the matched ops also have the options and the types of the pattern, for these sizes."""
        if (instance := self._instance(self.pattern, [found[a] for a in self.pattern.args])) is None:
            return False
        pairs = [
            (instance[1][own], given) for own, given in found.items() if not isinstance(own, BlockArgument)
        ]
        same = all(a.type == b.type and a.owner.properties == b.owner.properties for a, b in pairs)  # pyright: ignore[reportAttributeAccessIssue]
        for op in instance[0]:
            op.drop_all_references()
        return same

    def apply(self, op: Operation, callees: dict[str, BaseFunc[Any]], taken: set[str]) -> bool:
        found = next(filter(self._agrees, _matches([(self.pattern.returned, op.results[0])], {})), None)
        if (
            found is None
            or (instance := self._instance(self.replacement, [found[a] for a in self.pattern.args])) is None
        ):
            return False
        ops, values = instance
        block = op.parent
        assert block is not None
        block.insert_ops_before(ops, op)
        for call in (new for new in ops if isinstance(new, relax.AnyCall)):
            callee = self.module[call.callee.data]
            name = next((key for key, own in callees.items() if own is callee), None)
            callees[name := name or fresh_name(call.callee.data, {*taken, *callees})] = callee
            call.callee = StringAttr(name)
        replace_value(op.results[0], values[self.replacement.returned])
        matched = {given.owner for own, given in found.items() if not isinstance(own, BlockArgument)}
        while dead := [m for m in matched if isinstance(m, Operation) and m.results[0].first_use is None]:
            matched.difference_update(dead)
            for unused in (unused for unused in dead if not relax.has_effect(unused)):
                erase(unused)
        return True


class PatternMatchingRewriter:
    """Call it on a function or a module. `a | b` tries both, and `a` first. It takes the rules on trust."""

    def __init__(self, rules: Sequence[_Rule]) -> None:
        self._rules = list(rules)

    def __or__(self, other: PatternMatchingRewriter) -> PatternMatchingRewriter:
        return PatternMatchingRewriter([*self._rules, *other._rules])

    def _rewrite(self, func: Function, taken: set[str]) -> Function:
        """One sweep from the last op to the first, so that a replacement is not matched again."""
        op, callees = clone(func.op), dict(func.callees)
        for inner in reversed(walk(op)):
            if len(inner.results) == 1 and inner.parent is not None:
                any(rule.apply(inner, callees, taken) for rule in self._rules)
        return Function(op, callees)

    def __call__(self, program: Any) -> Any:
        if isinstance(program, Function):
            return self._rewrite(program, set())
        module = IRModule.from_expr(program)
        functions = {name: f for name, f in module.functions_items() if isinstance(f, Function)}
        return module.with_functions({name: self._rewrite(f, set(module)) for name, f in functions.items()})


def rewriter(rewriter_mod: Any) -> PatternMatchingRewriter:
    """A rewrite from a module or a class with the functions `pattern` and `replacement`."""
    if isinstance(rewriter_mod, type):
        from xtir.script.parser.decorators import module_of

        rewriter_mod = module_of(rewriter_mod)
    return PatternMatchingRewriter([_Rule(IRModule.from_expr(rewriter_mod))])
