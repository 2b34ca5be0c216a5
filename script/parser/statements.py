"""Parses the statements of a function, and modules of functions, into calls of the IR builder."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xtir.dialects.errors import ScriptError
from xtir.script.ir_builder import ir as module_builder
from xtir.script.ir_builder.base import IRBuilder, IRBuilderFrame
from xtir.script.ir_builder.tirx import buffers, operators, statements
from xtir.script.ir_builder.tirx.expr import PrimExpr, Value, Var, cast, convert
from xtir.script.ir_builder.tirx.frames import ForFrame, function_frame
from xtir.script.module import IRModule, PrimFunc
from xtir.script.parser.expressions import Evaluator, Origin, Range, spread, unpack

_MOST_STATEMENTS = 200_000
"""A bound on a function after its macros are expanded."""


@dataclass
class Macro:
    """A `@T.macro` or `@T.inline` function, whose statements are parsed at each call."""

    node: ast.FunctionDef
    origin: Origin
    outer: Mapping[str, Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        parser = FunctionParser(self.origin, self.outer)
        spec = self.node.args
        defaults = [inspect.Parameter.empty] * (len(spec.args) - len(spec.defaults)) + [
            *map(parser.evaluate, spec.defaults)
        ]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature(
            [inspect.Parameter(a.arg, kind, default=d) for a, d in zip(spec.args, defaults)]
        )
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        parser.evaluate.scope.update(bound.arguments)
        *body, last = self.node.body
        if isinstance(last, ast.Return) and last.value is not None:
            parser.statements(body)
            return parser.evaluate(last.value)
        return parser.statements(self.node.body)


def _assigned(nodes: Sequence[ast.stmt]) -> set[str]:
    """The names that statements nested in `nodes` assign to."""
    targets = [
        target
        for node in nodes
        if hasattr(node, "body")
        for inner in ast.walk(node)
        if isinstance(inner, ast.Assign | ast.AugAssign)
        for target in (inner.targets if isinstance(inner, ast.Assign) else [inner.target])
    ]
    names = [part for t in targets for part in (t.elts if isinstance(t, ast.Tuple) else [t])]
    return {name.id for name in names if isinstance(name, ast.Name)}


class FunctionParser:
    def __init__(self, origin: Origin, outer: Mapping[str, Any]) -> None:
        self.origin = origin
        self.evaluate = Evaluator(origin, outer)
        self._following: Sequence[ast.stmt] = ()
        self._variables: dict[int, PrimExpr] = {}
        """The let bindings that a later assignment may replace."""

    def function(self, node: ast.FunctionDef, private: bool) -> None:
        builder = IRBuilder.current()
        builder.location = self.origin.locate(node)
        spec = node.args
        with self.origin.blame(node), statements.prim_func(private):
            statements.func_name(node.name)
            if spec.vararg or spec.kwarg or spec.kwonlyargs or spec.defaults:
                raise ScriptError("a prim_func takes positional parameters with no defaults")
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
        """`n = T.int64()` in the body also defines the `n` and the `"n"` of the signature."""
        for statement in node.body:
            match statement:
                case ast.Assign(
                    targets=[ast.Name(id=name)],
                    value=ast.Call(func=ast.Attribute(attr="int32" | "int64"), args=[]),
                ):
                    if isinstance(size := self.evaluate(statement.value), Var):
                        self.evaluate.scope[name] = function_frame().sizes_by_name[name] = IRBuilder.name(
                            name, size
                        )

    def _parameter_type(self, parameter: ast.arg) -> Any:
        spec = None if parameter.annotation is None else self.evaluate(parameter.annotation)
        if spec is buffers.handle or isinstance(spec, operators.TypeName):
            return spec()
        if isinstance(spec, buffers.Buffer):
            spec.shape = [self._size(e) if isinstance(e, str) else e for e in spec.shape]
        return spec

    def _size(self, text: str) -> Any:
        """An extent written as a string, such as "n" or "n * 2"."""
        tree, sizes = ast.parse(text.strip(), mode="eval").body, function_frame().sizes_by_name
        for name in ast.walk(tree):
            if isinstance(name, ast.Name) and name.id != "T":
                self.evaluate.scope[name.id] = sizes.setdefault(name.id, Var(name.id))
        try:
            return self.evaluate(tree)
        except ScriptError as error:
            raise ScriptError(error.message) from None

    def statements(self, nodes: Sequence[ast.stmt]) -> None:
        builder, frame = IRBuilder.current(), function_frame()
        for number, node in enumerate(nodes):
            with self.origin.blame(node):
                frame.statements += 1
                if frame.statements > _MOST_STATEMENTS:
                    raise ScriptError(f"the function has more than {_MOST_STATEMENTS} statements")
                builder.location = self.origin.locate(node)
                self._following = nodes[number + 1 :] if isinstance(node, ast.Assign | ast.AnnAssign) else ()
                self._statement(node)

    def _body(self, frame: IRBuilderFrame, target: ast.expr | None, nodes: Sequence[ast.stmt]) -> None:
        with self.evaluate.nested(), frame as value:
            if isinstance(target, ast.Name) and isinstance(value, list):
                IRBuilder.name_many([f"{target.id}{n}" for n in range(len(value))], value)
            for name, item in [] if target is None else unpack(target, value):
                self.evaluate.scope[name] = item if item is frame else IRBuilder.name(name, item)
            self.statements(nodes)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr():
                if isinstance(self.evaluate(node.value), IRBuilderFrame):
                    raise ScriptError("this must be used in a `with` or a `for` statement")
            case ast.Assign():
                value = self.evaluate(node.value)
                for target in node.targets:
                    pairs = spread(target, value)
                    if len(pairs) > 1:  # every value is read before any is stored
                        pairs = [(t, buffers.bind(v) if type(v) is PrimExpr else v) for t, v in pairs]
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
                self.evaluate.scope[node.name] = Macro(
                    node, self.origin, {**self.evaluate.outer, **self.evaluate.scope}
                )
            case ast.Pass():
                pass
            case _:
                raise ScriptError(
                    f"this `{ast.unparse(node).split()[0]}` statement is not supported in a prim_func"
                )

    def _branch(self, node: ast.If) -> None:
        condition = self.evaluate(node.test)
        if not isinstance(condition, PrimExpr):
            self.statements(node.body if condition else node.orelse)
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
        earlier = scope.get(name)
        is_number = type(value) in (PrimExpr, int, float, bool) or (
            isinstance(value, Value) and self._is_named(value)
        )
        if isinstance(earlier, buffers.LocalScalar) and (is_number or isinstance(value, Var)):
            earlier.buffer[0] = value
        elif isinstance(value, module_builder.meta_var):
            scope[name] = value.value
        elif isinstance(value, Var) and not value.name and isinstance(earlier, Var):
            pass  # declared with the signature
        elif is_number or (isinstance(value, Var) and value.name):
            self._define(
                name,
                cast(value, earlier.type)
                if id(earlier) in self._variables and earlier is not None
                else value,
            )
        else:
            named = isinstance(value, buffers.BufferValue) and self._is_named(value)
            scope[name] = value if named else IRBuilder.name(name, value)

    def _is_named(self, value: Any) -> bool:
        return any(value is other for other in self.evaluate.scope.values())

    def _define(self, name: str, value: Any) -> None:
        """A name that nested statements assign to becomes a variable; any other, a let binding."""
        scope = self.evaluate.scope
        if name in _assigned(self._following):
            scope[name] = variable = IRBuilder.name(name, buffers.LocalScalar(convert(value).type))
            variable.buffer[0] = value
        elif isinstance(value, PrimExpr):
            scope[name] = bound = (
                IRBuilder.name(name, buffers.bind(value)) if type(value) is PrimExpr else buffers.bind(value)
            )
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
            self._define(name, cast(value, annotation))


def parse_function(
    node: ast.FunctionDef, origin: Origin, outer: Mapping[str, Any], private: bool
) -> PrimFunc:
    with IRBuilder() as builder:
        FunctionParser(origin, outer).function(node, private)
    return builder.get()


def parse_module(node: ast.ClassDef, evaluate: Evaluator, functions: Mapping[str, Any]) -> IRModule:
    """A module of the parsed `functions`, with the attributes that the class's body sets."""
    with IRBuilder() as builder, module_builder.ir_module() as frame:
        for statement in node.body:
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
                evaluate(statement.value)
        for name, function in functions.items():
            if isinstance(function, PrimFunc):
                frame.module[name] = function
    return builder.get()
