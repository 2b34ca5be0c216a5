"""Evaluates the expressions of a script.

Text from a file is *untrusted*: it reaches only the names of the `T`, `R` and `I` namespaces, a few pure
built-ins and the attributes listed here, so it cannot run arbitrary Python. A decorated function is
trusted, as Python is running its module anyway.
"""

from __future__ import annotations

import ast
import builtins
import math
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar

from xdsl.dialects.builtin import FileLineColLoc

from xtir.dialects.support.errors import ScriptError, XtirError, did_you_mean, location
from xtir.script.ir_builder import tirx
from xtir.script.ir_builder.ir import meta_var
from xtir.script.ir_builder.tirx import buffers, calls, expr, operators, statements
from xtir.script.ir_builder.tirx.expr import PrimExpr, Var
from xtir.script.ir_builder.tirx.frames import function_frame
from xtir.script.ir_builder.tirx.reducers import CommReducer

_LARGEST_CONSTANT = 1 << 16
"""The most bits in an integer, or items in a sequence, that a script may compute."""

_SURROGATE = re.compile("[\ud800-\udfff]")
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.MatMult: operator.matmul, ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b, ast.NotIn: lambda a, b: a not in b,
}  # fmt: skip
_ATTRIBUTES: dict[Any, tuple[str, ...]] = {
    PrimExpr: ("dtype", "astype"),
    buffers.BufferValue: (
        "shape",
        "dtype",
        "data",
        "view",
        "vload",
        "vstore",
        "elem_offset",
        "strides",
        "access_ptr",
    ),
}
_AXIS_ATTRIBUTES = ("spatial", "reduce", "scan", "opaque", "remap", "S", "R")


@dataclass(frozen=True)
class Namespace:
    """What an import gives untrusted text: a fixed set of names."""

    label: str
    names: Mapping[str, Any]


@dataclass(frozen=True)
class Unavailable:
    """A name whose definition the parser skipped. Using it is an error."""

    reason: str


class TakesVariables:
    """A callee that is given a variable itself, where any other is given its value."""


@dataclass(frozen=True)
class LoopRange:
    """`range(...)`, whose bounds may be expressions."""

    start: Any
    stop: Any
    step: Any

    def __iter__(self) -> Iterator[int]:
        values = range(self.start, self.stop, self.step)
        _check_size(len(values))
        return iter(values)


def _range(*bounds: object) -> LoopRange:
    match bounds:
        case [stop]:
            return LoopRange(0, stop, 1)
        case [start, stop]:
            return LoopRange(start, stop, 1)
        case [start, stop, step]:
            return LoopRange(start, stop, step)
    raise ScriptError("range takes one to three arguments")


def _numeric(python: Callable[..., object], name: str) -> Callable[..., object]:
    def call(*values: object) -> object:
        if any(isinstance(value, PrimExpr) for value in values):
            return operators.NAMES[name](*values)
        return python(*values)

    return call


BUILTINS: dict[str, Any] = {
    "range": _range,
    **{f.__name__: f for f in (len, tuple, list)},
    **{f.__name__: _numeric(f, f.__name__) for f in (min, max, abs)},
    **{f.__name__: _numeric(f, name) for f, name in ((int, "int32"), (float, "float32"), (bool, "bool"))},
}
_IN_MATH = "pi e tau inf nan sqrt exp log log2 log10 floor ceil gcd"
MATH = Namespace("math", {name: getattr(math, name) for name in _IN_MATH.split()})


def _open_attributes(value: object) -> tuple[str, ...]:
    """Those that untrusted text may read."""
    if value is statements.axis:
        return _AXIS_ATTRIBUTES
    for kind, names in _ATTRIBUTES.items():
        if isinstance(value, kind):
            return names
    return ()


def _check_size(size: int) -> None:
    if size > _LARGEST_CONSTANT:
        raise ScriptError("this constant is too large")


def _as_value(value: Any) -> Any:
    if isinstance(value, buffers.BufferRegion):
        return value.as_expr()
    return value


def _checked(value: Any) -> Any:
    """`value`, unless it is too large. Shared parts count each time, as whatever reads it visits them."""
    if not isinstance(value, int | str | tuple | list | dict):
        return value
    size = 0
    pending: list[object] = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str | tuple | list | dict):
            size += len(item)
        elif isinstance(item, int) and item.bit_length() > 64:
            size += item.bit_length()
        _check_size(size)
        if isinstance(item, dict):
            pending += item.items()
        elif isinstance(item, tuple | list):
            pending += item
    return value


def _check_result_size(op: ast.AST, lhs: object, rhs: object) -> None:
    """Refuse a result that is too large before Python spends time on it."""
    match op, lhs, rhs:
        case ast.Pow(), int() as base, int() as exponent:
            _check_size(exponent * (base.bit_length() - 1))
        case ast.LShift(), int(), int() as bits:
            _check_size(bits)
        case ast.Mult(), str() | tuple() | list() as sequence, int() as count:
            _check_size(len(sequence) * count)
        case ast.Mult(), int() as count, str() | tuple() | list() as sequence:
            _check_size(len(sequence) * count)


def _apply(op: ast.AST, lhs: Any, rhs: Any) -> Any:
    lhs = _as_value(lhs)
    rhs = _as_value(rhs)
    if isinstance(op, ast.Pow) and (isinstance(lhs, PrimExpr) or isinstance(rhs, PrimExpr)):
        return operators.NAMES["pow"](lhs, rhs)
    if type(op) not in _OPERATORS or (isinstance(op, ast.Mod) and isinstance(lhs, str)):
        raise ScriptError("this operator is not supported")
    _check_result_size(op, lhs, rhs)
    return _checked(_OPERATORS[type(op)](lhs, rhs))


@dataclass(frozen=True)
class Origin:
    """Where a syntax tree came from; the offset undoes cutting it out of its file."""

    filename: str
    trusted: bool
    line_offset: int = 0

    def locate(self, node: Any) -> FileLineColLoc:
        return location(self.filename, node.lineno + self.line_offset, node.col_offset + 1)

    @contextmanager
    def blame(self, node: ast.AST) -> Iterator[None]:
        """Report whatever goes wrong inside as an error at `node`."""
        try:
            yield
        except Exception as error:
            raise self.error(error, node) from None

    def error(self, error: Exception, node: ast.AST) -> ScriptError:
        if isinstance(error, XtirError):
            return ScriptError(error.message, error.location or self.locate(node))
        if isinstance(error, RecursionError):
            message = "this is nested too deeply"
        elif isinstance(error, KeyError):
            message = f"there is no key {error}"
        else:
            message = str(error) or type(error).__name__
        return ScriptError(message, self.locate(node))


class Evaluator:
    def __init__(self, origin: Origin, outer: Mapping[str, Any]) -> None:
        self.origin = origin
        self.outer = outer
        self.scope: ChainMap[str, Any] = ChainMap()

    def __call__(self, node: ast.expr) -> Any:
        try:
            return self._evaluate(node)
        except Exception as error:
            raise self.origin.error(error, node) from None

    def lookup(self, name: str) -> Any:
        for names in (self.scope, self.outer, BUILTINS):
            if name in names:
                value = names[name]
                if isinstance(value, Unavailable):
                    raise ScriptError(f"{name} cannot be used: {value.reason}")
                if isinstance(value, TypeVar):  # how TVM prints a 64-bit symbolic size
                    return function_frame().sizes_by_name.setdefault(name, Var(name, "int64"))
                if isinstance(value, buffers.LocalScalar):
                    return value.as_expr()
                return value
        if self.origin.trusted and hasattr(builtins, name):
            return getattr(builtins, name)
        raise ScriptError(f"the name {name} is not defined{did_you_mean(name, self.scope)}")

    def known(self, name: str) -> object:
        """What a name stands for, as it was given; None if it is not defined."""
        return self.scope.get(name, self.outer.get(name))

    def attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, Namespace):
            if name not in value.names:
                if value.label == "T":
                    tirx.__getattr__(name)  # says why
                raise ScriptError(f"{value.label}.{name} does not exist{did_you_mean(name, value.names)}")
            return value.names[name]
        if isinstance(value, calls.OwnModule):
            return partial(calls.call_function, name)
        if self.origin.trusted or (isinstance(value, calls.Family) and not name.startswith("_")):
            return getattr(value, name)
        allowed = _open_attributes(value)
        if name not in allowed:
            raise ScriptError(
                f"the attribute {name} is not available in a script{did_you_mean(name, allowed)}"
            )
        return getattr(value, name)

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self(node.value)
            else:
                items.append(self(node))
        return _checked(items)

    def optional(self, node: ast.expr | None) -> Any:
        if node is None:
            return None
        return self(node)

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=str() as text) if _SURROGATE.search(text):
                raise ScriptError(
                    "this string has a surrogate, which is no character; write \\U and 8 digits"
                )
            case ast.Constant():
                return node.value
            case ast.Name():
                return self.lookup(node.id)
            case ast.Attribute():
                return self.attribute(self(node.value), node.attr)
            case ast.Call():
                return self._call(node)
            case ast.Subscript():
                return self(node.value)[self(node.slice)]
            case ast.BinOp():
                return self._chain(node)
            case ast.UnaryOp():
                return self._unary(node)
            case ast.Compare():
                values = [self(operand) for operand in (node.left, *node.comparators)]
                return reduce(_and, map(_apply, node.ops, values, values[1:]))
            case ast.BoolOp():
                return self._logical(node)
            case ast.IfExp():
                return self._conditional(node)
        return self._display(node)

    def _display(self, node: ast.expr) -> Any:
        """A slice, a collection or a formatted string."""
        match node:
            case ast.Slice():
                return slice(self.optional(node.lower), self.optional(node.upper), self.optional(node.step))
            case ast.Tuple():
                return tuple(self._items(node.elts))
            case ast.List():
                return self._items(node.elts)
            case ast.Dict():
                return self._dict(node)
            case ast.JoinedStr():
                return _checked("".join(self._items(node.values)))
            case ast.FormattedValue(format_spec=None):
                return str(self(node.value))
            case ast.ListComp(generators=[loop]) | ast.GeneratorExp(generators=[loop]) if self.origin.trusted:
                return self._comprehension(node.elt, loop)
        raise ScriptError("this kind of expression is not supported in a script")

    def _lambda(self, node: ast.Lambda) -> Callable[..., Any]:
        """Only `T.comm_reducer` takes one, so a script cannot make it call itself."""
        spec = node.args
        if spec.vararg or spec.kwarg or spec.kwonlyargs or spec.posonlyargs or spec.defaults:
            raise ScriptError("a lambda in a script takes plain parameters")
        names = [parameter.arg for parameter in spec.args]
        inner = Evaluator(self.origin, ChainMap(dict(self.scope), self.outer))  # pyright: ignore[reportArgumentType]

        def call(*values: object) -> Any:
            if len(values) != len(names):
                raise ScriptError(f"this lambda takes {len(names)} values, but gets {len(values)}")
            inner.scope = ChainMap(dict(zip(names, values)))
            return inner(node.body)

        return call

    def _dict(self, node: ast.Dict) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values):
            if key is None:
                found |= {**self(value)}
            else:
                found |= {self(key): self(value)}
        return _checked(found)

    def _unary(self, node: ast.UnaryOp) -> Any:
        value = self(node.operand)
        if not isinstance(node.op, ast.Not):
            return _OPERATORS[type(node.op)](_as_value(value))
        if isinstance(value, PrimExpr):
            return expr.logical_not(value)
        return not value

    def _conditional(self, node: ast.IfExp) -> Any:
        condition = self(node.test)
        if isinstance(condition, PrimExpr):
            return operators.if_then_else(condition, self(node.body), self(node.orelse))
        if condition:
            return self(node.body)
        return self(node.orelse)

    def _argument(self, node: ast.expr, callee: object) -> Any:
        if isinstance(node, ast.Lambda) and callee is CommReducer:
            return self._lambda(node)
        if isinstance(callee, TakesVariables) and isinstance(node, ast.Name):
            variable = self.known(node.id)
            if isinstance(variable, buffers.LocalScalar):
                return variable
        return self(node)

    def _call(self, node: ast.Call) -> Any:
        callee = self(node.func)
        arguments: list[Any] = []
        for part in node.args:
            if isinstance(part, ast.Starred):
                arguments += self(part.value)
            else:
                arguments.append(self._argument(part, callee))
            _check_size(len(arguments))
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                keywords |= self(keyword.value)
            else:
                keywords[keyword.arg] = self._argument(keyword.value, callee)
        return callee(*arguments, **keywords)

    def _chain(self, node: ast.BinOp) -> Any:
        """A long `a + b + c + ...` leans left, and is walked without recursion."""
        spine = [node]
        while isinstance(left := spine[-1].left, ast.BinOp):
            spine.append(left)
        value = self(left)
        for link in reversed(spine):
            with self.origin.blame(link):
                value = _apply(link.op, value, self(link.right))
        return value

    def _logical(self, node: ast.BoolOp) -> Any:
        conjunction = isinstance(node.op, ast.And)
        value = self(node.values[0])
        for operand in node.values[1:]:
            if isinstance(value, PrimExpr):
                value = expr.logical("and" if conjunction else "or", value, self(operand))
            elif bool(value) == conjunction:
                value = self(operand)
        return value

    def _comprehension(self, element: ast.expr, loop: ast.comprehension) -> list[Any]:
        results: list[Any] = []
        for item in self(loop.iter):
            with self.nested():
                self.scope.update(unpack(loop.target, item))
                if all(self(condition) for condition in loop.ifs):
                    results.append(self(element))
        return results

    def augmented(self, node: ast.AugAssign) -> Any:
        return _apply(node.op, self(node.target), self(node.value))

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.scope = self.scope.new_child()
        try:
            yield
        finally:
            self.scope = self.scope.parents


def _and(lhs: Any, rhs: Any) -> Any:
    if isinstance(lhs, PrimExpr) or isinstance(rhs, PrimExpr):
        return expr.logical("and", lhs, rhs)
    return lhs and rhs


def spread(target: ast.expr, value: Any) -> list[tuple[ast.expr, Any]]:
    """Pair the parts of a target such as `i, j` with the parts of a value."""
    if not isinstance(target, ast.Tuple | ast.List):
        return [(target, value)]
    values = [value]
    if isinstance(value, list | tuple | meta_var):
        values = list(value)
    if len(values) != len(target.elts):
        raise ScriptError(f"{len(target.elts)} names are given for {len(values)} values")
    return [pair for part, item in zip(target.elts, values) for pair in spread(part, item)]


def unpack(target: ast.expr, value: Any) -> list[tuple[str, Any]]:
    named: list[tuple[str, Any]] = []
    for part, item in spread(target, value):
        if not isinstance(part, ast.Name):
            raise ScriptError("expected names here")
        named.append((part.id, item))
    return named
