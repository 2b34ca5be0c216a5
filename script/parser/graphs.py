"""Parses the statements of a Relax function into calls of the IR builder."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from xtir.dialects import relax
from xtir.dialects.errors import ScriptError
from xtir.script.ir_builder.base import IRBuilder, IRBuilderFrame
from xtir.script.ir_builder.ir import meta_var
from xtir.script.ir_builder.relax import annotations, expr, frames, statements
from xtir.script.ir_builder.relax.operators import Group
from xtir.script.ir_builder.sizes import from_size, variable
from xtir.script.ir_builder.tirx.expr import Var as SizeVar
from xtir.script.module import Function
from xtir.script.parser.expressions import Evaluator, Namespace, Origin, unpack
from xtir.script.parser.limits import check_text, deep_stack

_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    expr.Expr: ("ty", "struct_info", "astype"),
    annotations.Annotation: ("shape", "dtype", "ndim", "values", "fields"),
}


class _Evaluator(Evaluator):
    def lookup(self, name: str) -> Any:
        if isinstance(self.scope.get(name, self.outer.get(name)), TypeVar):
            return variable(name)
        return super().lookup(name)

    def attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, Group):
            value = Namespace(type(value).__name__, vars(value))
        if any(isinstance(value, kind) and name in names for kind, names in _ATTRIBUTES.items()):
            return getattr(value, name)
        return super().attribute(value, name)


def _declared_sizes(node: ast.FunctionDef) -> list[str]:
    """Types in the signature may use a size that `n = T.int64()` in the body declares."""
    names = [parameter.name for parameter in getattr(node, "type_params", ())]
    for statement in (statement for statement in node.body if isinstance(statement, ast.Assign)):
        target, value = statement.targets[0], statement.value
        several = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
        for name, call in zip(target.elts, value.elts) if several else [(target, value)]:  # pyright: ignore[reportAttributeAccessIssue]
            match name, call:
                case ast.Name(), ast.Call(func=ast.Attribute(attr="int64" | "int32"), args=[]):
                    names.append(name.id)
    return names


def _last_name(nodes: Sequence[ast.stmt]) -> str | None:
    match nodes[-1] if nodes else None:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
        case ast.If(body=body):
            return _last_name(body)
    return None


class GraphParser:
    def __init__(self, origin: Origin, outer: Mapping[str, Any]) -> None:
        self.origin = origin
        self.evaluate = _Evaluator(origin, outer)

    def function(self, node: ast.FunctionDef, frame: frames.FunctionFrame) -> None:
        spec, scope = node.args, self.evaluate.scope
        if spec.vararg or spec.kwarg or spec.kwonlyargs or spec.defaults:
            raise ScriptError("a Relax function takes positional parameters with no defaults")
        frame.name = node.name
        scope.update({name: variable(name) for name in _declared_sizes(node)})
        for parameter in (*spec.posonlyargs, *spec.args):
            with self.origin.blame(parameter):
                if parameter.annotation is None:
                    raise ScriptError(f"the parameter {parameter.arg} needs a type, such as R.Tensor(...)")
                found = statements.arg(parameter.arg, self.evaluate(parameter.annotation))
                scope[parameter.arg] = _plain(found)
        scope.update({size.value: variable(size.value) for size in frame.known if size.value not in scope})
        if node.returns is not None and (declared := self.evaluate(node.returns)) is not None:
            with self.origin.blame(node.returns):
                statements.func_ret_type(declared)
        self.statements(node.body)
        if frame.result is None:
            raise ScriptError(f"{node.name} must end with a `return`")

    def statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            with self.origin.blame(node):
                if frames.function_frame().result is not None:
                    raise ScriptError("this statement comes after the `return`")
                IRBuilder.current().location = self.origin.locate(node)
                self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr():
                if isinstance(self.evaluate(node.value), IRBuilderFrame):
                    raise ScriptError("this must be used in a `with` statement")
            case ast.Assign():
                value = self.evaluate(node.value)
                for target in node.targets:
                    self._assign(target, value)
            case ast.AnnAssign(value=ast.expr() as given):
                self._assign(
                    node.target, statements.emit(self.evaluate(given), self.evaluate(node.annotation))
                )
            case ast.AugAssign():
                self._assign(node.target, self.evaluate.augmented(node))
            case ast.With(items=[item]):
                if not isinstance(frame := self.evaluate(item.context_expr), frames.DataflowFrame):
                    raise ScriptError("`with` takes R.dataflow()")
                with frame:
                    self.statements(node.body)
            case ast.If():
                self._branch(node)
            case ast.Return():
                statements.func_ret_value(() if node.value is None else self.evaluate(node.value))
            case ast.Pass():
                pass
            case _:
                word = ast.unparse(node).split()[0].rstrip(":")
                remedy = "; define both functions in an @I.ir_module" * isinstance(node, ast.FunctionDef)
                raise ScriptError(f"this `{word}` statement is not supported in a Relax function{remedy}")

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple | ast.List) and isinstance(value, expr.Expr):
            value = list(value)
        for name, item in unpack(target, value):
            if isinstance(item, meta_var):
                item = item.value
            elif isinstance(item, SizeVar) and not item.name:
                item = variable(name)
            elif _is_value(item):
                item = _plain(IRBuilder.name(name, statements.emit(item)))
            self.evaluate.scope[name] = item

    def _branch(self, node: ast.If) -> None:
        if not isinstance(condition := self.evaluate(node.test), expr.Expr):
            self.statements(node.body if condition else node.orelse)
            return
        if (name := _last_name(node.body)) is None or name != _last_name(node.orelse):
            raise ScriptError("both branches of an `if` must end by assigning to one name")
        with statements.If(condition) as choice:
            for frame, body in ((statements.Then(), node.body), (statements.Else(), node.orelse)):
                with self.evaluate.nested(), frame:
                    self.statements(body)
                    statements.emit(self.evaluate.scope[name])
        self.evaluate.scope[name] = IRBuilder.name(name, choice.var)


def _is_value(item: Any) -> bool:
    if isinstance(item, tuple):
        return any(map(_is_value, item))
    return isinstance(item, expr.Expr) and getattr(item, "value", item) is not None


def _plain(value: expr.Var) -> Any:
    """A single size takes part in arithmetic as itself."""
    type = value.value and value.value.type
    return from_size(type.data) if isinstance(type, relax.SizeType) else value


def parse_graph(
    node: ast.FunctionDef,
    origin: Origin,
    outer: Mapping[str, Any],
    options: Mapping[str, Any],
    started: Callable[[frames.FunctionFrame], Any] = lambda _: None,
) -> Function:
    check_text(node, origin)
    with deep_stack(), IRBuilder() as builder, origin.blame(node):
        builder.location = origin.locate(node)
        with statements.function(bool(options.get("pure", True)), bool(options.get("private"))) as frame:
            started(frame)
            GraphParser(origin, outer).function(node, frame)
    return builder.get()
