"""Parses the statements of a PrimFunc into calls of the IR builder."""

from __future__ import annotations

import ast
import copy
import inspect
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from xtir.dialects.caching import cached_property
from xtir.dialects.dtypes import FLOAT64
from xtir.dialects.errors import ScriptError
from xtir.script.ir_builder import ir as module_builder
from xtir.script.ir_builder.base import IRBuilder, IRBuilderFrame
from xtir.script.ir_builder.tirx import buffers, operators, statements
from xtir.script.ir_builder.tirx.calls import Call
from xtir.script.ir_builder.tirx.expr import AxisValue, PrimExpr, Var, cast, convert
from xtir.script.ir_builder.tirx.frames import ForFrame, HintFrame, function_frame
from xtir.script.ir_builder.tirx.statements import evaluate
from xtir.script.module import PrimFunc
from xtir.script.parser.expressions import Evaluator, Origin, Range, TakesVariables, spread, unpack
from xtir.script.parser.limits import MOST_STATEMENTS, TOO_MANY_STATEMENTS, check_text, deep_stack
from xtir.script.parser.lookahead import Lookahead, assigned, calls


@dataclass
class Macro(TakesVariables):
    """A `@T.macro` or `@T.inline` function, whose statements are parsed at each call."""

    node: ast.FunctionDef
    origin: Origin
    outer: Mapping[str, Any]

    def __post_init__(self) -> None:
        check_text(self.node, self.origin)

    @cached_property
    def least_statements(self) -> int:
        return _least_statements(self.node.body, self.outer)

    @cached_property
    def may_assign_arguments(self) -> bool:
        """As in TVM, a variable is passed by reference. It may also be passed on to another macro."""
        parameters = {a.arg for a in ast.walk(self.node.args) if isinstance(a, ast.arg)}
        callees = [self.outer.get(callee) for callee, passed in calls(self.node) if passed & parameters]
        return bool(parameters & assigned(self.node)) or any(isinstance(c, Macro) for c in callees)

    def _signature(self, evaluate: Evaluator) -> inspect.Signature:
        spec, kinds = self.node.args, inspect.Parameter
        positional = [*spec.posonlyargs, *spec.args]
        defaults = [None] * (len(positional) - len(spec.defaults)) + spec.defaults
        parameters = [
            *((a, kinds.POSITIONAL_OR_KEYWORD, default) for a, default in zip(positional, defaults)),
            (spec.vararg, kinds.VAR_POSITIONAL, None),
            *((a, kinds.KEYWORD_ONLY, default) for a, default in zip(spec.kwonlyargs, spec.kw_defaults)),
            (spec.kwarg, kinds.VAR_KEYWORD, None),
        ]
        return inspect.Signature(
            [kinds(a.arg, k, default=evaluate(d) if d else kinds.empty) for a, k, d in parameters if a]
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        parser, builder = FunctionParser(self.origin, self.outer), IRBuilder.current()
        _count_statement(ahead=self.least_statements)
        bound = self._signature(parser.evaluate).bind(*args, **kwargs)
        bound.apply_defaults()
        parser.evaluate.scope.update(bound.arguments)
        caller, last = builder.location, self.node.body[-1]
        returns = isinstance(last, ast.Return)
        parser.statements(self.node.body[:-1] if returns else self.node.body)
        builder.location = caller
        return parser.evaluate(last.value) if isinstance(last, ast.Return) and last.value else None


def check_macro_options(options: Mapping[Any, Any]) -> None:
    if not options.get("hygienic", True):
        raise ScriptError("hygienic=False is not supported; pass the caller's names as arguments")


def _least_statements(nodes: Sequence[ast.stmt], names: Mapping[str, Any]) -> int:
    """How many statements `nodes` surely expand to. Either branch of an `if` may be left out."""
    count = 0
    for node in nodes:
        match node:
            case ast.For() | ast.While() | ast.With():
                count += 1 + _least_statements(node.body, names)
            case ast.Expr(value=ast.Call(func=ast.Name(id=name))) if isinstance(names.get(name), Macro):
                count += 2 + names[name].least_statements
            case ast.Return():
                pass
            case _:
                count += 1
    return count


def _count_statement(ahead: int = 0) -> None:
    """`ahead` more are sure to follow."""
    frame = function_frame()
    frame.statements += 1
    if frame.statements + ahead > MOST_STATEMENTS:
        raise ScriptError(f"{TOO_MANY_STATEMENTS} after its macros are expanded")


def _is_size_type(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Attribute) and node.attr in ("int32", "int64")


def _check_nothing_is_lost(name: str, first: Any, value: Any) -> None:
    """A variable has the type of its first value, which in `total = 0` nobody chose."""
    own = convert(first).type
    given = convert(value).type
    loses_fraction = given.is_float and not own.is_float
    loses_digits = isinstance(first, float) and given is FLOAT64
    if loses_fraction or loses_digits:
        raise ScriptError(
            f"{name} has the type {own} of its first value, and cannot hold this {given}; "
            f"start with `{name}: T.{given} = ...`, or use T.Cast here"
        )


class FunctionParser:
    def __init__(self, origin: Origin, outer: Mapping[str, Any]) -> None:
        self.origin = origin
        self.evaluate = Evaluator(origin, outer)
        self._following = Lookahead(())
        self._variables: dict[int, PrimExpr] = {}
        """The let bindings that a later assignment may replace."""
        self._declared: set[str] = set()
        """The names that are annotated with a type."""

    def _is_changed_later(self, name: str) -> bool:
        """Whether the statements that follow may assign to `name` from a nested scope, or through a macro."""
        if self._following.assigns(name):
            return True
        return any(map(self._may_assign_arguments, self._following.callees_given(name)))

    def _may_assign_arguments(self, callee: str) -> bool:
        """The function may also define the macro further down."""
        known = self.evaluate.scope.get(callee, self.evaluate.outer.get(callee))
        if isinstance(known, Macro):
            return known.may_assign_arguments
        later = self._following.definitions_of(callee)
        return any(Macro(node, self.origin, self.evaluate.outer).may_assign_arguments for node in later)

    def function(self, node: ast.FunctionDef, private: bool) -> None:
        builder = IRBuilder.current()
        builder.location = self.origin.locate(node)
        spec = node.args
        with self.origin.blame(node), statements.prim_func(private):
            statements.func_name(node.name)
            if spec.vararg or spec.kwarg or spec.kwonlyargs or spec.defaults:
                raise ScriptError("a prim_func takes positional parameters with no defaults")
            check_text(node, self.origin)
            if _least_statements(node.body, self.evaluate.outer) > MOST_STATEMENTS:
                raise ScriptError(f"{TOO_MANY_STATEMENTS} after its macros are expanded")
            self._declare_sizes(node)
            for parameter in (*spec.posonlyargs, *spec.args):
                with self.origin.blame(parameter):
                    builder.location = self.origin.locate(parameter)
                    self.evaluate.scope[parameter.arg] = buffers.arg(
                        parameter.arg, self._parameter_type(parameter)
                    )
            last = node.body[-1]
            self.statements(
                node.body[:-1] if isinstance(last, ast.Return) and last.value is None else node.body
            )

    def _declare_sizes(self, node: ast.FunctionDef) -> None:
        """Shapes may use a size that a later parameter declares, or that `n = T.int64()` in the body does."""
        types = {parameter.arg: parameter.annotation for parameter in node.args.args}
        for statement in node.body:
            match statement:
                case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
                    pairs = zip(names, values)
                case ast.Assign(targets=[name], value=value):
                    pairs = [(name, value)]
                case _:
                    continue
            for name, value in pairs:
                if isinstance(name, ast.Name) and isinstance(value, ast.Call) and not value.args:
                    types.setdefault(name.id, value.func)
        sizes = {
            name: Var(name, self.evaluate(t).type) for name, t in types.items() if t and _is_size_type(t)
        }
        sizes |= {p.name: Var(p.name, "int64") for p in getattr(node, "type_params", ())}  # def f[n](...)
        function_frame().sizes_by_name.update(sizes)
        self.evaluate.scope.update(sizes)

    def _parameter_type(self, parameter: ast.arg) -> Any:
        if _is_size_type(parameter.annotation) and parameter.arg in self.evaluate.scope:
            return self.evaluate.scope[parameter.arg]
        spec = None if parameter.annotation is None else self.evaluate(parameter.annotation)
        if spec is buffers.handle or isinstance(spec, operators.TypeName):
            return spec()
        if isinstance(spec, buffers.Buffer):
            spec = copy.copy(spec)  # other functions may share it
            extents = [e.__name__ if isinstance(e, TypeVar) else e for e in spec.shape]
            spec.shape = [self._size(e) if isinstance(e, str) else e for e in extents]
        return spec

    def _size(self, text: str) -> Any:
        """An extent written as a string, such as "n" or "n * 2"."""
        try:
            tree, sizes = ast.parse(text.strip(), mode="eval").body, function_frame().sizes_by_name
            called = {n.func for n in ast.walk(tree) if isinstance(n, ast.Call)}
            called |= {n.value for n in ast.walk(tree) if isinstance(n, ast.Attribute)}
            for name in (n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called):
                type = "int64" if isinstance(self.evaluate.outer.get(name), TypeVar) else "int32"
                self.evaluate.scope[name] = sizes.setdefault(name, Var(name, type))
            return self.evaluate(tree)
        except SyntaxError:
            raise ScriptError(f"the extent {text!r} is not an expression") from None
        except ScriptError as error:
            raise ScriptError(error.message) from None

    def statements(self, nodes: Sequence[ast.stmt], after: Lookahead | None = None) -> None:
        """Parse `nodes`. `after` are the statements that follow them in the same scope."""
        builder = IRBuilder.current()
        following = Lookahead(nodes, after)
        for number, node in enumerate(nodes):
            with self.origin.blame(node):
                _count_statement()
                builder.location = self.origin.locate(node)
                following.position = number
                self._following = following
                if (scope := self._statement(node)) is not None:
                    self._body(
                        scope, node.targets[0] if isinstance(node, ast.Assign) else None, nodes[number + 1 :]
                    )
                    break

    def _body(self, frame: IRBuilderFrame, target: ast.expr | None, nodes: Sequence[ast.stmt]) -> None:
        with self.evaluate.nested(), frame as value:
            if isinstance(target, ast.Name) and isinstance(value, list):
                IRBuilder.name_many([f"{target.id}{n}" for n in range(len(value))], value)
            for name, item in [] if target is None else unpack(target, value):
                self.evaluate.scope[name] = item if item is frame else IRBuilder.name(name, item)
            self.statements(nodes)

    def _statement(self, node: ast.stmt) -> IRBuilderFrame | None:
        """Returns a `T.attr` or a `T.launch_thread` without `with`: it is around the statements after it."""
        match node:
            case ast.Expr():
                if isinstance(value := self.evaluate(node.value), statements.LaunchFrame):
                    return value
                if isinstance(value, IRBuilderFrame) and not isinstance(value, HintFrame):
                    raise ScriptError("this must be used in a `with` or a `for` statement")
                if isinstance(value, Call):
                    evaluate(value)
                return value if isinstance(value, HintFrame) and value.annotations else None
            case ast.Assign():
                if isinstance(value := self.evaluate(node.value), statements.LaunchFrame):
                    return value
                for target in node.targets:
                    pairs = spread(target, value)
                    if len(pairs) > 1 or len(node.targets) > 1:  # every value is read before any is stored
                        pairs = [(t, buffers.bind(v) if type(v) is PrimExpr else v) for t, v in pairs]
                        value = pairs[0][1] if len(pairs) == 1 else [v for _, v in pairs]
                    for part, item in pairs:
                        self._assign(part, item)
            case ast.AugAssign():
                self._assign(node.target, self.evaluate.augmented(node))
            case ast.AnnAssign(target=ast.Name(id=name)):
                self._declare(name, self.evaluate(node.annotation), node.value and self.evaluate(node.value))
            case ast.For(orelse=[]):
                loop = self.evaluate(node.iter)
                loop = (
                    statements.serial(loop.start, loop.stop, step=loop.step)
                    if isinstance(loop, Range)
                    else loop
                )
                if not isinstance(loop, ForFrame):
                    raise ScriptError(
                        "a loop runs over range, T.grid, T.serial, T.parallel, T.vectorized or T.unroll"
                    )
                self._body(loop, node.target, node.body)
            case ast.While(orelse=[]):
                self._body(statements.While(self.evaluate(node.test)), None, node.body)
            case ast.If():
                self._branch(node)
            case ast.With(items=[item, *others]):
                frame = self.evaluate(item.context_expr)
                if not isinstance(frame, IRBuilderFrame):
                    raise ScriptError("`with` takes a frame, such as T.sblock(...) or T.init()")
                inner = [ast.copy_location(ast.With(others, node.body), node)] if others else node.body
                self._body(frame, item.optional_vars, inner)
            case ast.Assert():
                statements.Assert(
                    self.evaluate(node.test), self.evaluate(node.msg) if node.msg else ast.unparse(node.test)
                )
            case ast.FunctionDef(decorator_list=[_]):
                visible = {**self.evaluate.outer, **self.evaluate.scope}
                self.evaluate.scope[node.name] = visible[node.name] = Macro(node, self.origin, visible)
            case ast.Pass():
                pass
            case ast.For() | ast.While():
                raise ScriptError("an `else` on a loop is not supported")
            case ast.Break():
                statements.break_loop()
            case ast.Continue():
                statements.continue_loop()
            case ast.Return():
                raise ScriptError("`return` is not supported in a prim_func; use `if` or `break` instead")
            case _:
                word = ast.unparse(node).split()[0].rstrip(":")
                raise ScriptError(f"this `{word}` statement is not supported in a prim_func")
        return None

    def _branch(self, node: ast.If) -> None:
        condition = self.evaluate(node.test)
        if not isinstance(condition, PrimExpr):
            self.statements(node.body if condition else node.orelse, self._following)
            return
        with statements.If(condition):
            self._body(statements.Then(), None, node.body)
            self._body(statements.Else(), None, node.orelse)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Subscript):
            if not isinstance(buffer := self.evaluate(target.value), buffers.BufferValue):
                raise ScriptError("only a buffer can be stored to")
            with self.origin.blame(target):
                buffer[self.evaluate(target.slice)] = value
            return
        if not isinstance(target, ast.Name):
            raise ScriptError("only a name or an element of a buffer can be assigned to")
        name, scope = target.id, self.evaluate.scope
        captured = self.evaluate.outer.get(name)
        earlier = scope.get(name, captured if isinstance(captured, buffers.LocalScalar) else None)
        if isinstance(value, buffers.BufferRegion) and sum(isinstance(i, slice) for i in value.indices) == 1:
            value = value.as_expr()
        if isinstance(value, module_builder.meta_var):
            scope[name] = value.value
        elif isinstance(value, Var) and not value.name:
            if not isinstance(earlier, Var):  # else it was declared with the signature
                scope[name] = IRBuilder.name(name, value)
        elif isinstance(value, AxisValue) and not value.named:
            scope[name] = IRBuilder.name(name, value)
        elif not isinstance(value, PrimExpr | numbers.Real):
            scope[name] = value if self._is_known_buffer(value) else IRBuilder.name(name, value)
        elif isinstance(earlier, buffers.LocalScalar):
            if earlier.first_value is not None:
                _check_nothing_is_lost(name, earlier.first_value, value)
            earlier.assign(value)
        elif isinstance(earlier, PrimExpr | numbers.Real) and name not in scope.maps[0]:
            raise ScriptError(
                f"{name} is a parameter, an index or a let binding of an outer scope, and cannot be "
                "assigned to; copy it to a new name first"
            )
        elif (binding := self._variables.get(id(earlier))) is not None:
            if name not in self._declared:
                _check_nothing_is_lost(name, binding, value)
            self._define(name, cast(value, binding.type))
        else:
            self._define(name, value)

    def _is_known_buffer(self, value: Any) -> bool:
        """Such a one keeps its first name. A new one has the default name, which saves the search."""
        if not isinstance(value, buffers.BufferValue) or value.value.name_hint in (None, "buffer"):
            return False
        return any(value is other for other in self.evaluate.scope.values())

    def _define(self, name: str, value: Any) -> None:
        """A name that nested statements assign to becomes a variable; any other, a let binding."""
        scope = self.evaluate.scope
        if self._is_changed_later(name):
            scope[name] = variable = IRBuilder.name(name, buffers.LocalScalar(convert(value).dtype))
            variable.assign(value)
            if name not in self._declared:
                variable.first_value = value
        elif isinstance(value, PrimExpr):
            bound = buffers.bind(value)
            scope[name] = bound if bound is value or value.op == "value" else IRBuilder.name(name, bound)
            self._variables[id(bound)] = bound
        else:
            scope[name] = value

    def _declare(self, name: str, annotation: Any, value: Any) -> None:
        if isinstance(annotation, operators.Let):
            self.evaluate.scope[name] = IRBuilder.name(name, buffers.bind(value, annotation.type))
        elif not isinstance(annotation, operators.TypeName):
            raise ScriptError("a variable is annotated with a scalar type or with T.let")
        elif value is None:
            self.evaluate.scope[name] = IRBuilder.name(name, buffers.LocalScalar(annotation))
        else:
            self._declared.add(name)
            self._define(name, annotation(value) if annotation.lanes else cast(value, annotation))


def parse_function(
    node: ast.FunctionDef, origin: Origin, outer: Mapping[str, Any], private: bool
) -> PrimFunc:
    with deep_stack(), IRBuilder() as builder:
        FunctionParser(origin, outer).function(node, private)
    return builder.get()
