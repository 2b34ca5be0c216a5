"""Parses the statements of a Relax function into calls of the IR builder."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from xtir.dialects import relax
from xtir.dialects.support.errors import ScriptError
from xtir.passes.manager.module import Function
from xtir.script.ir_builder.base import IRBuilder, IRBuilderFrame
from xtir.script.ir_builder.ir import meta_var
from xtir.script.ir_builder.relax import annotations, expr, frames, loops, statements
from xtir.script.ir_builder.relax.operators import OperatorGroup
from xtir.script.ir_builder.sizes import from_size, variable
from xtir.script.ir_builder.tirx.expr import Var as SizeVar
from xtir.script.parser.expressions import Evaluator, Namespace, Origin, unpack
from xtir.script.parser.limits import check_text, deep_stack
from xtir.script.parser.lookahead import declarations, is_size_type

_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    expr.Expr: ("ty", "struct_info", "astype"),
    annotations.ShapeExpr: ("values",),
    annotations.Annotation: ("shape", "dtype", "ndim", "values", "fields"),
}


class _Evaluator(Evaluator):
    def lookup(self, name: str) -> Any:
        if isinstance(self.known(name), TypeVar):
            return variable(name)
        return super().lookup(name)

    def attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, OperatorGroup):
            value = Namespace(type(value).__name__, vars(value))
        if any(isinstance(value, kind) and name in names for kind, names in _ATTRIBUTES.items()):
            return getattr(value, name)
        return super().attribute(value, name)


def _declared_sizes(node: ast.FunctionDef) -> list[str]:
    """Types in the signature may use a size that `n = T.int64()` in the body declares."""
    names = [parameter.name for parameter in getattr(node, "type_params", ())]
    return names + [name for name, type in declarations(node) if is_size_type(type)]


def _last_name(nodes: Sequence[ast.stmt]) -> str | None:
    if not nodes:
        return None
    match nodes[-1]:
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
        spec = node.args
        scope = self.evaluate.scope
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
                value = statements.emit(self.evaluate(given), self.evaluate(node.annotation))
                self._assign(node.target, value)
            case ast.AugAssign():
                self._assign(node.target, self.evaluate.augmented(node))
            case ast.With(items=[item]):
                self._dataflow(item, node.body)
            case ast.If():
                self._branch(node)
            case ast.For(orelse=[]) if isinstance(frame := self.evaluate(node.iter), loops.LoopFrame):
                self._loop(frame, node)
            case ast.Return(value=ast.expr() as result):
                statements.func_ret_value(self.evaluate(result))
            case ast.Return():
                statements.func_ret_value(())
            case ast.Pass():
                pass
            case _:
                word = ast.unparse(node).split()[0].rstrip(":")
                message = f"this `{word}` statement is not supported in a Relax function"
                if isinstance(node, ast.For | ast.While):
                    message += "; use `for step, state in R.loop(count, first):`"
                if isinstance(node, ast.FunctionDef):
                    message += "; define both functions in an @I.ir_module"
                raise ScriptError(message)

    def _dataflow(self, item: ast.withitem, body: Sequence[ast.stmt]) -> None:
        frame = self.evaluate(item.context_expr)
        if not isinstance(frame, frames.DataflowFrame):
            raise ScriptError("`with` takes R.dataflow()")
        with frame:
            self.statements(body)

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

    def _loop(self, frame: loops.LoopFrame, node: ast.For) -> None:
        """The last statement gives the loop's result its name. Afterwards the step counts the steps."""
        match node.target, node.body[-1]:
            case (ast.Tuple(elts=[ast.Name(id=step), state]), ast.Assign(targets=[result], value=ending)):
                with self.evaluate.nested(), frame:
                    self.evaluate.scope[step] = frame.step
                    self._assign(state, frame.state)
                    self.statements(node.body[:-1])
                    with self.origin.blame(ending):
                        self.evaluate(ending)
                self.evaluate.scope[step] = frame.step
                self._assign(result, frame.var)
            case _:
                raise ScriptError(
                    "write `for step, state in R.loop(...):`, and end it with `result = R.step(...)`"
                )

    def _branch(self, node: ast.If) -> None:
        condition = self.evaluate(node.test)
        if not isinstance(condition, expr.Expr):
            self.statements(node.body if condition else node.orelse)
            return
        name = _last_name(node.body)
        if name is None or name != _last_name(node.orelse):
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
    if isinstance(item, expr.Var):
        return item.value is not None
    return isinstance(item, expr.Expr)


def _plain(value: expr.Var) -> Any:
    """A single size takes part in arithmetic as itself."""
    if value.value is not None and isinstance(value.value.type, relax.SizeType):
        return from_size(value.value.type.data)
    return value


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
