"""Parses TVMScript text without running it."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

from xtir.dialects.kernels.rewriting import paused_gc
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.errors import ScriptError, location, remember_source
from xtir.passes.manager.module import BaseFunc, IRModule
from xtir.script.ir_builder.tirx.calls import OwnModule
from xtir.script.parser.expressions import MATH, Evaluator, Namespace, Origin, Unavailable, unpack
from xtir.script.parser.limits import DEEPEST_EXPRESSION, deep_stack
from xtir.script.parser.modules import Deferred, parse_module
from xtir.script.parser.statements import Macro, check_macro_options, parse_function


class _Decorator(Enum):
    """Stands for a decorator. The real ones read Python source and trust it, so text must not call them."""

    prim_func = "prim_func"
    macro = inline = "macro"
    ir_module = "ir_module"
    function = "function"
    rewriter = "rewriter"


class _Exports(Mapping[str, Any]):
    """The names of a module of `xtir.script`, which is imported when the first is needed."""

    def __init__(self, name: str) -> None:
        self.path = f"xtir.script.{name}"

    @cached_property
    def names(self) -> dict[str, Any]:
        module = import_module(self.path)
        decorators = _Decorator.__members__
        return {name: decorators.get(name) or getattr(module, name) for name in module.__all__}

    def __getitem__(self, name: str) -> Any:
        return self.names[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def _type_variable(name: str) -> Any:
    return TypeVar("size")  # pyright: ignore[reportGeneralTypeIssues]


_T, _R, _I = (Namespace(name[0].upper(), _Exports(name)) for name in ("tirx", "relax", "ir"))
_SCRIPT = Namespace(
    "script", {"tirx": _T, "tir": _T, "relax": _R, "ir": _I, "ir_module": _Decorator.ir_module}
)
_PACKAGE = Namespace("xtir", {"script": _SCRIPT})
_TYPING = Namespace("typing", {"TypeVar": _type_variable})
_IMPORTS = {"tvm": _PACKAGE, "xtir": _PACKAGE, "math": MATH, "typing": _TYPING}


def _imported(path: str) -> Any:
    value: Any = Namespace("", _IMPORTS)
    for part in path.split("."):
        if not isinstance(value, Namespace) or part not in value.names:
            return Unavailable(f"a script is read without running it, so {path} is not imported")
        value = value.names[part]
    return value


def _mutable_parts(value: object) -> set[int]:
    """The identities of the lists and dicts in `value`."""
    if isinstance(value, dict):
        return {id(value)}.union(*map(_mutable_parts, value.values()))
    if isinstance(value, list):
        return {id(value)}.union(*map(_mutable_parts, value))
    if isinstance(value, tuple):
        return set[int]().union(*map(_mutable_parts, value))
    return set()


class _Reader:
    """Reads the definitions and constants of a file or of a module's class, and skips the rest."""

    def __init__(self, origin: Origin, names: Mapping[str, Any], in_class: bool = False) -> None:
        self.origin = origin
        self.names = dict(names)
        self.evaluate = Evaluator(origin, self.names)
        self.found: dict[str, Any] = {}
        self.in_class = in_class

    def read(self, nodes: Sequence[ast.stmt]) -> dict[str, Any]:
        for node in nodes:
            with self.origin.blame(node):
                self._statement(node)
        return self.found

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Import():
                for alias in node.names:
                    if alias.asname:
                        self.names[alias.asname] = _imported(alias.name)
                    else:
                        package = alias.name.partition(".")[0]
                        self.names[package] = _imported(package)
            case ast.ImportFrom():
                for alias in node.names:
                    self.names[alias.asname or alias.name] = _imported(f"{node.module}.{alias.name}")
            case ast.Assign():
                self._constant(node, node.targets, node.value)
            case ast.AnnAssign(value=ast.expr() as value):
                self._constant(node, [node.target], value)
            case ast.FunctionDef() | ast.ClassDef():
                self._definition(node)
            case _:
                self._forget(node, f"the statement on line {node.lineno} changes it, and is not run")

    def _constant(self, node: ast.stmt, targets: Sequence[ast.expr], value: ast.expr) -> None:
        try:
            constant = self.evaluate(value)
            for target in targets:
                self.names.update(unpack(target, constant))
        except ScriptError as error:
            self._forget(node, f"its definition on line {node.lineno} is not a constant ({error.message})")

    def _forget(self, node: ast.stmt, reason: str) -> None:
        """The names that a skipped statement would have changed have no known value."""
        changed: set[str] = set()
        for inner in ast.walk(node):
            is_target = isinstance(getattr(inner, "ctx", None), ast.Store | ast.Del)
            if isinstance(inner, ast.Name) and is_target:
                changed.add(inner.id)
            elif isinstance(inner, ast.Attribute):  # such as `shape.append(4)`
                changed |= self._sharers(inner.value)
            elif isinstance(inner, ast.Subscript) and is_target:
                changed |= self._sharers(inner)
            elif isinstance(inner, ast.AugAssign):
                changed |= self._sharers(inner.target)
        self.names.update(dict.fromkeys(changed, Unavailable(reason)))

    def _sharers(self, node: ast.expr) -> set[str]:
        """The names that would see a change in place of `node`, which is a name or a part of one."""
        while isinstance(node, ast.Subscript):
            node = node.value
        if not isinstance(node, ast.Name):
            return set()
        parts = _mutable_parts(self.names.get(node.id))
        if not parts:
            return set()
        return {name for name, value in self.names.items() if parts & _mutable_parts(value)}

    def _definition(self, node: ast.FunctionDef | ast.ClassDef) -> None:
        self.names[node.name] = Unavailable("a script is read without running it; make it a @T.macro")
        for decorator in node.decorator_list:
            keywords: list[ast.keyword] = []
            if isinstance(decorator, ast.Call):
                keywords = decorator.keywords
                decorator = decorator.func
            if self._is_available(decorator):
                kind = self.evaluate(decorator)
                options = {str(keyword.arg): self.evaluate(keyword.value) for keyword in keywords}
                self._decorate(node, kind, options)

    def _is_available(self, node: ast.expr) -> bool:
        """Whether it is a name that has a value, or an attribute of one."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and not isinstance(self.names.get(node.id), Unavailable | None)

    def _decorate(self, node: ast.FunctionDef | ast.ClassDef, kind: object, options: dict[str, Any]) -> None:
        match node:
            case ast.FunctionDef() if kind is _Decorator.macro:
                check_macro_options(options)
                self.names[node.name] = Macro(node, self.origin, self.names)
            case ast.FunctionDef() if kind is _Decorator.prim_func:
                private = bool(options.get("private"))
                self._add(node.name, parse_function(node, self.origin, self.names, private))
            case ast.FunctionDef() if kind is _Decorator.function:
                deferred = Deferred(node, self.origin, self.names, options)
                self._add(node.name, deferred if self.in_class else deferred.alone)
            case ast.ClassDef() if kind is _Decorator.ir_module:
                members = _Reader(self.origin, self.names | {node.name: OwnModule()}, in_class=True)
                self._add(node.name, parse_module(node, members.evaluate, members.read(node.body)))
            case _:
                raise ScriptError(
                    "expected @T.prim_func, @R.function or @T.macro on a function, or @I.ir_module on a class"
                )

    def _add(self, name: str, definition: Any) -> None:
        if name in self.found:
            raise ScriptError(f"{name} is defined twice")
        self.found[name] = definition
        if isinstance(definition, BaseFunc):
            self.names[name] = definition


def _is_indented(text: str) -> bool:
    for line in text.split("\n"):
        if line.strip() and not line.lstrip().startswith("#"):
            return line[0].isspace()
    return False


def _syntax(text: str, filename: str) -> list[ast.stmt]:
    added_lines = 0
    if _is_indented(text):  # it parses as the body of a statement, with its columns kept
        text = f"if 1:\n{text}"
        added_lines = 1
    try:
        with warnings.catch_warnings(), deep_stack():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except SyntaxError as error:
        line = (error.lineno or 1) - added_lines
        raise ScriptError(error.msg, location(filename, line, error.offset or 1)) from None
    except ValueError as error:
        raise ScriptError(str(error), location(filename, 1, 1)) from None
    except (RecursionError, MemoryError):
        message = f"the text is nested too deeply; an expression may be {DEEPEST_EXPRESSION:,} operators deep"
        raise ScriptError(message, location(filename, 1, 1)) from None
    if not added_lines:
        return tree.body
    wrapper, *rest = ast.increment_lineno(tree, -added_lines).body
    assert isinstance(wrapper, ast.If)
    return wrapper.body + rest


def _predefined(extra_vars: Mapping[str, object]) -> dict[str, object]:
    """The names that text starts with. A module of `xtir.script` is given as its safe namespace."""
    names = {"T": _T, "R": _R, "I": _I, "tvm": _PACKAGE, "xtir": _PACKAGE, **_TYPING.names}
    modules = {f"xtir.script.{name}": namespace for name, namespace in _SCRIPT.names.items()}
    for name, value in extra_vars.items():
        if isinstance(value, ModuleType):
            value = modules.get(value.__name__, value)
        names[name] = value
    return names


def _merged(found: Mapping[str, object]) -> IRModule:
    merged = IRModule({name: func for name, func in found.items() if isinstance(func, BaseFunc)})
    for name, module in found.items():
        if not isinstance(module, IRModule):
            continue
        may_have_calls = module.has_graphs
        for key, function in module.functions_items():
            if key not in merged:
                merged[key] = function
            elif may_have_calls:
                raise ScriptError(f"{key} of {name} is defined twice in the file", function.op)
            else:
                merged[f"{name}_{key}"] = function
        merged.attrs |= module.attrs
        merged.global_infos |= module.global_infos
    return merged


def from_source(
    program: str,
    extra_vars: Mapping[str, Any] | None = None,
    check_well_formed: bool = True,
    s_tir: bool = False,
    *,
    filename: str = "<string>",
) -> Any:
    """Parse text that defines a function or a module. Several definitions are collected in one module.

    The text is never executed. It may import from `tvm` or `xtir`, or use `T`, `R` and `I` without imports,
    define constants and macros, and use the values in `extra_vars`. Other statements are skipped.
    """
    if not isinstance(program, str):
        raise ScriptError(f"from_source takes text, not {type(program).__name__}")
    text = program.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    remember_source(filename, text)
    names = _predefined(extra_vars or {})
    with paused_gc():
        found = _Reader(Origin(filename, trusted=False), names).read(_syntax(text, filename))
    if not found:
        raise ScriptError(
            "there is no @T.prim_func, @R.function or @I.ir_module at the top level", location(filename, 1, 1)
        )
    if len(found) == 1:
        return next(iter(found.values()))
    return _merged(found)
