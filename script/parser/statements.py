"""Parses the statements of a PrimFunc into calls of the IR builder."""

from __future__ import annotations

import ast
import copy
import inspect
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.dtypes import FLOAT64
from xtir.dialects.support.errors import ScriptError
from xtir.passes.manager.module import PrimFunc
from xtir.script.ir_builder import ir as module_builder
from xtir.script.ir_builder.base import IRBuilder, IRBuilderFrame
from xtir.script.ir_builder.tirx import buffers, operators, statements
from xtir.script.ir_builder.tirx.calls import ExternalCall
from xtir.script.ir_builder.tirx.expr import AxisValue, Operand, PrimExpr, Var, cast, convert
from xtir.script.ir_builder.tirx.frames import ForFrame, HintFrame, function_frame
from xtir.script.ir_builder.tirx.reducers import Allreduce
from xtir.script.ir_builder.tirx.statements import evaluate
from xtir.script.parser.expressions import Evaluator, LoopRange, Origin, TakesVariables, spread, unpack
from xtir.script.parser.limits import MOST_STATEMENTS, TOO_MANY_STATEMENTS, check_text, deep_stack
from xtir.script.parser.lookahead import Lookahead, assigned, calls, declarations, is_size_type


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
        spec = self.node.args
        parameters: list[inspect.Parameter] = []

        def add(name: ast.arg | None, kind: Any, default: ast.expr | None = None) -> None:
            if name is not None and default is not None:
                parameters.append(inspect.Parameter(name.arg, kind, default=evaluate(default)))
            elif name is not None:
                parameters.append(inspect.Parameter(name.arg, kind))

        positional = [*spec.posonlyargs, *spec.args]
        defaults = [None] * (len(positional) - len(spec.defaults)) + spec.defaults
        for name, default in zip(positional, defaults):
            add(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default)
        add(spec.vararg, inspect.Parameter.VAR_POSITIONAL)
        for name, default in zip(spec.kwonlyargs, spec.kw_defaults):
            add(name, inspect.Parameter.KEYWORD_ONLY, default)
        add(spec.kwarg, inspect.Parameter.VAR_KEYWORD)
        return inspect.Signature(parameters)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        builder = IRBuilder.current()
        parser = FunctionParser(self.origin, self.outer)
        _count_statement(ahead=self.least_statements)
        bound = self._signature(parser.evaluate).bind(*args, **kwargs)
        bound.apply_defaults()
        parser.evaluate.scope.update(bound.arguments)
        caller = builder.location
        body, result = _split_return(self.node.body)
        parser.statements(body)
        builder.location = caller
        return parser.evaluate.optional(result)


def _split_return(body: list[ast.stmt]) -> tuple[list[ast.stmt], ast.expr | None]:
    """The statements before a closing `return`, and its value."""
    if isinstance(body[-1], ast.Return):
        return body[:-1], body[-1].value
    return body, None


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


def _fixed_first(target: ast.expr, value: Any) -> Any:
    """`value` with its expressions bound, so that no store to a part of `target` can change them."""
    if isinstance(target, ast.Tuple | ast.List) and isinstance(value, list | tuple):
        spread(target, value)  # refuses a wrong number of values
        return [_fixed_first(part, item) for part, item in zip(target.elts, value)]
    if type(value) is PrimExpr:
        return buffers.bind(value)
    return value


def _plain_names(tree: ast.expr) -> list[str]:
    """The names in an expression, but for those of functions and namespaces."""
    nodes = list(ast.walk(tree))
    others = {node.func for node in nodes if isinstance(node, ast.Call)}
    others |= {node.value for node in nodes if isinstance(node, ast.Attribute)}
    return [node.id for node in nodes if isinstance(node, ast.Name) and node not in others]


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
        known = self.evaluate.known(callee)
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
                    type = self._parameter_type(parameter)
                    self.evaluate.scope[parameter.arg] = buffers.arg(parameter.arg, type)
            body, result = _split_return(node.body)
            if result is not None:
                body = node.body  # whose `return` is then refused
            self.statements(body)

    def _declare_sizes(self, node: ast.FunctionDef) -> None:
        """Shapes may use a size that a later parameter declares, or that `n = T.int64()` in the body does."""
        types = {parameter.arg: parameter.annotation for parameter in node.args.args}
        for name, type in declarations(node):
            types.setdefault(name, type)
        sizes: dict[str, Var] = {}
        for name, type in types.items():
            if type is not None and is_size_type(type):
                sizes[name] = Var(name, self.evaluate(type).type)
        for parameter in getattr(node, "type_params", ()):  # def f[n](...)
            sizes[parameter.name] = Var(parameter.name, "int64")
        function_frame().sizes_by_name.update(sizes)
        self.evaluate.scope.update(sizes)

    def _parameter_type(self, parameter: ast.arg) -> Any:
        if is_size_type(parameter.annotation) and parameter.arg in self.evaluate.scope:
            return self.evaluate.scope[parameter.arg]
        spec = self.evaluate.optional(parameter.annotation)
        if spec is buffers.handle or isinstance(spec, operators.TypeName):
            return spec()
        if isinstance(spec, buffers.Buffer):
            spec = copy.copy(spec)  # other functions may share it
            spec.shape = [self._extent(extent) for extent in spec.shape]
        return spec

    def _extent(self, extent: Operand | str | TypeVar) -> Operand:
        if isinstance(extent, TypeVar):
            return self._size(extent.__name__)
        if isinstance(extent, str):
            return self._size(extent)
        return extent

    def _size(self, text: str) -> Operand:
        """An extent written as a string, such as "n" or "n * 2"."""
        try:
            tree = ast.parse(text.strip(), mode="eval").body
            sizes = function_frame().sizes_by_name
            for name in _plain_names(tree):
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
                scope = self._statement(node)
                if scope is not None:
                    target = node.targets[0] if isinstance(node, ast.Assign) else None
                    self._body(scope, target, nodes[number + 1 :])
                    break

    def _body(self, frame: IRBuilderFrame, target: ast.expr | None, nodes: Sequence[ast.stmt]) -> None:
        with self.evaluate.nested(), frame as value:
            if isinstance(target, ast.Name) and isinstance(value, list):
                IRBuilder.name_many([f"{target.id}{n}" for n in range(len(value))], value)
            if target is not None:
                for name, item in unpack(target, value):
                    if item is not frame:
                        IRBuilder.name(name, item)
                    self.evaluate.scope[name] = item
            self.statements(nodes)

    def _statement(self, node: ast.stmt) -> IRBuilderFrame | None:
        """Returns a `T.attr` or a `T.launch_thread` without `with`: it is around the statements after it."""
        match node:
            case ast.Expr():
                return self._expression(node)
            case ast.Assign():
                return self._assignment(node)
            case ast.AugAssign():
                self._assign(node.target, self.evaluate.augmented(node))
            case ast.AnnAssign(target=ast.Name(id=name)):
                self._declare(name, self.evaluate(node.annotation), self.evaluate.optional(node.value))
            case ast.Assert(msg=ast.expr() as message):
                statements.Assert(self.evaluate(node.test), self.evaluate(message))
            case ast.Assert():
                statements.Assert(self.evaluate(node.test), ast.unparse(node.test))
            case ast.FunctionDef(decorator_list=[_]):
                visible = {**self.evaluate.outer, **self.evaluate.scope}
                visible[node.name] = Macro(node, self.origin, visible)
                self.evaluate.scope[node.name] = visible[node.name]
            case _:
                self._control_flow(node)
        return None

    def _control_flow(self, node: ast.stmt) -> None:
        match node:
            case ast.For(orelse=[]):
                self._loop(node)
            case ast.While(orelse=[]):
                self._body(statements.While(self.evaluate(node.test)), None, node.body)
            case ast.For() | ast.While():
                raise ScriptError("an `else` on a loop is not supported")
            case ast.If():
                self._branch(node)
            case ast.With():
                self._with(node)
            case ast.Pass():
                pass
            case ast.Break():
                statements.break_loop()
            case ast.Continue():
                statements.continue_loop()
            case ast.Return():
                raise ScriptError("`return` is not supported in a prim_func; use `if` or `break` instead")
            case _:
                word = ast.unparse(node).split()[0].rstrip(":")
                raise ScriptError(f"this `{word}` statement is not supported in a prim_func")

    def _expression(self, node: ast.Expr) -> IRBuilderFrame | None:
        match self.evaluate(node.value):
            case statements.LaunchFrame() as frame:
                return frame
            case HintFrame() as frame:
                if frame.has_effect:
                    return frame
            case IRBuilderFrame():
                raise ScriptError("this must be used in a `with` or a `for` statement")
            case ExternalCall() | Allreduce() as call:
                evaluate(call)
        return None

    def _assignment(self, node: ast.Assign) -> IRBuilderFrame | None:
        value = self.evaluate(node.value)
        if isinstance(value, statements.LaunchFrame):
            return value
        for target in node.targets:
            if len(node.targets) > 1 or len(spread(target, value)) > 1:
                value = _fixed_first(target, value)
            for part, item in spread(target, value):
                self._assign(part, item)
        return None

    def _loop(self, node: ast.For) -> None:
        loop = self.evaluate(node.iter)
        if isinstance(loop, LoopRange):
            loop = statements.serial(loop.start, loop.stop, step=loop.step)
        if not isinstance(loop, ForFrame):
            raise ScriptError(
                "a loop runs over range, T.grid, T.serial, T.parallel, T.vectorized or T.unroll"
            )
        self._body(loop, node.target, node.body)

    def _with(self, node: ast.With) -> None:
        item, *others = node.items
        frame = self.evaluate(item.context_expr)
        if not isinstance(frame, IRBuilderFrame):
            raise ScriptError("`with` takes a frame, such as T.sblock(...) or T.init()")
        body = node.body
        if others:
            body = [ast.copy_location(ast.With(others, body), node)]
        self._body(frame, item.optional_vars, body)

    def _branch(self, node: ast.If) -> None:
        condition = self.evaluate(node.test)
        if not isinstance(condition, PrimExpr):
            self.statements(node.body if condition else node.orelse, self._following)
            return
        with statements.If(condition):
            self._body(statements.Then(), None, node.body)
            self._body(statements.Else(), None, node.orelse)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._assign_name(target.id, value)
            return
        if not isinstance(target, ast.Subscript):
            raise ScriptError("only a name or an element of a buffer can be assigned to")
        buffer = self.evaluate(target.value)
        if not isinstance(buffer, buffers.BufferValue):
            raise ScriptError("only a buffer can be stored to")
        with self.origin.blame(target):
            buffer[self.evaluate(target.slice)] = value

    def _assign_name(self, name: str, value: Any) -> None:
        scope = self.evaluate.scope
        if isinstance(value, buffers.BufferRegion) and sum(isinstance(i, slice) for i in value.indices) == 1:
            value = value.as_expr()
        if isinstance(value, module_builder.meta_var):
            scope[name] = value.value
        elif isinstance(value, Var) and not value.name:
            if not isinstance(scope.get(name), Var):  # else it was declared with the signature
                scope[name] = IRBuilder.name(name, value)
        elif isinstance(value, AxisValue) and not value.named:
            scope[name] = IRBuilder.name(name, value)
        elif isinstance(value, PrimExpr | numbers.Real):
            self._assign_number(name, value)
        elif self._is_known_buffer(value):
            scope[name] = value
        elif isinstance(scope.get(name), buffers.Buffer) and isinstance(value, buffers.BufferValue):
            # TVM names a buffer ahead of the `T.attr` about it, allocates it inside, and uses it after that.
            next(names for names in scope.maps if name in names)[name] = IRBuilder.name(name, value)
        else:
            scope[name] = IRBuilder.name(name, value)

    def _assign_number(self, name: str, value: Any) -> None:
        variable = self.evaluate.known(name)
        if isinstance(variable, buffers.LocalScalar):
            if variable.first_value is not None:
                _check_nothing_is_lost(name, variable.first_value, value)
            variable.assign(value)
            return
        scope = self.evaluate.scope
        earlier = scope.get(name)
        if type(earlier) is Var and name not in scope.maps[0] and not function_frame().has_value(earlier):
            # TVM declares a let binding ahead if a `T.reads` names it, and then leaves out its type.
            self._declare(name, operators.Let(earlier.type), value)
            return
        if isinstance(earlier, PrimExpr | numbers.Real) and name not in scope.maps[0]:
            raise ScriptError(
                f"{name} is a parameter, an index or a let binding of an outer scope, and cannot be "
                "assigned to; copy it to a new name first"
            )
        binding = self._variables.get(id(earlier))
        if binding is not None:
            if name not in self._declared:
                _check_nothing_is_lost(name, binding, value)
            value = cast(value, binding.type)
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
            variable = IRBuilder.name(name, buffers.LocalScalar(convert(value).dtype))
            scope[name] = variable
            variable.assign(value)
            if name not in self._declared:
                variable.first_value = value
        elif isinstance(value, PrimExpr):
            bound = buffers.bind(value)
            if bound is not value and value.op != "value":
                IRBuilder.name(name, bound)
            scope[name] = bound
            self._variables[id(bound)] = bound
        else:
            scope[name] = value

    def _declare(self, name: str, annotation: Any, value: Any) -> None:
        if isinstance(value, buffers.BufferData | buffers.handle):
            self.evaluate.scope[name] = value
        elif isinstance(annotation, operators.Let):
            self.evaluate.scope[name] = IRBuilder.name(name, buffers.bind(value, annotation.type))
        elif not isinstance(annotation, operators.TypeName):
            raise ScriptError("a variable is annotated with a scalar type or with T.let")
        elif value is None:
            self.evaluate.scope[name] = IRBuilder.name(name, buffers.LocalScalar(annotation))
        else:
            self._declared.add(name)
            if annotation.lanes:
                self._define(name, annotation(value))
            else:
                self._define(name, cast(value, annotation))


def parse_function(
    node: ast.FunctionDef, origin: Origin, outer: Mapping[str, Any], private: bool
) -> PrimFunc:
    with deep_stack(), IRBuilder() as builder:
        FunctionParser(origin, outer).function(node, private)
    return builder.get()
