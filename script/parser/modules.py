"""Parses the class of a module. Its Relax functions may call each other in any order."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xtir.dialects.support.caching import cached_property
from xtir.passes.manager.module import BaseFunc, Function, IRModule
from xtir.script.ir_builder import ir
from xtir.script.ir_builder.base import IRBuilder
from xtir.script.parser.expressions import Evaluator, Namespace, Origin
from xtir.script.parser.inlining import with_calls_inlined


@dataclass
class Deferred:
    """A Relax function in a class. It is parsed with its module, or else when it is first looked up."""

    node: ast.FunctionDef
    origin: Origin
    outer: Mapping[str, Any]
    options: Mapping[str, Any]

    def parse(self, names: Mapping[str, object], started: Callable[[Any], None] = lambda _: None) -> Function:
        """`started` is given the function's frame, before its body is parsed."""
        from xtir.script.parser.graphs import parse_graph  # Relax loads only when it is used

        visible = ChainMap(dict(names), self.outer)  # pyright: ignore[reportArgumentType]
        return parse_graph(self.node, self.origin, visible, self.options, started)

    @cached_property
    def alone(self) -> Function:
        return self.parse({})

    def __get__(self, *_: object) -> Function:
        return self.alone


class _Members(Mapping[str, ir.GlobalVar]):
    """The functions of a module, each parsed when it is first needed."""

    def __init__(self, name: str, members: Mapping[str, Any]) -> None:
        self.name = name
        self.functions = {key: m for key, m in members.items() if isinstance(m, BaseFunc | Deferred)}
        self.unfinished: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def __len__(self) -> int:
        return len(self.functions)

    def __contains__(self, name: object) -> bool:
        return name in self.functions

    def __getitem__(self, name: str) -> ir.GlobalVar:
        member = self.functions[name]
        if not isinstance(member, Deferred):
            return ir.GlobalVar(name, member)
        if name in self.unfinished:
            return ir.GlobalVar(name, self.unfinished[name].signature())
        names = {self.name: Namespace(self.name, self)}
        function = member.parse(names, lambda frame: self.unfinished.update({name: frame}))
        self.functions[name] = function
        return ir.GlobalVar(name, function)


def parse_module(node: ast.ClassDef, evaluate: Evaluator, members: Mapping[str, Any]) -> IRModule:
    """A module of the functions among `members`, with the attributes that the class's body sets."""
    with IRBuilder() as builder, ir.ir_module() as frame:
        for statement in node.body:
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
                evaluate(statement.value)
        for name, member in _Members(node.name, with_calls_inlined(members)).items():
            frame.define(name, member.signature)
    return builder.get()
