"""Compares programs up to the names of their variables, buffers and lone functions."""

from __future__ import annotations

import difflib

from xdsl.dialects.builtin import StringAttr

from xtir.dialects import stir
from xtir.dialects.kernels.rewriting import clone, walk
from xtir.passes.manager.module import BaseFunc, Function, IRModule
from xtir.script.printer import print_function
from xtir.script.printer.graphs import canonical_text

Program = BaseFunc | IRModule


def _canonical(program: Program) -> str:
    if isinstance(program, IRModule):
        texts = [repr(sorted(program.attrs.items())), repr(sorted(program.global_infos.items()))]
        texts += [f"{name}:\n{_canonical(program[name])}" for name in sorted(program)]
        return "\n".join(texts)
    function = clone(program.op)
    function.sym_name = StringAttr("main")
    for op in walk(function):
        op.attributes = dict(sorted(op.attributes.items()))
        for result in op.results:
            result.name_hint = None
        for region in op.regions:
            for argument in region.block.args:
                argument.name_hint = None
        if isinstance(op, stir.BlockOp):
            op.rename("")
    if isinstance(program, Function):
        return canonical_text(function)
    return print_function(function)


def structural_equal(lhs: Program, rhs: Program) -> bool:
    """Whether the two are the same program. Names of variables, buffers and blocks do not count."""
    return _canonical(lhs) == _canonical(rhs)


def assert_structural_equal(lhs: Program, rhs: Program) -> None:
    """Raise a ValueError that shows the difference, unless the two are the same program."""
    left = _canonical(lhs).splitlines()
    right = _canonical(rhs).splitlines()
    if left != right:
        raise ValueError("\n".join(["the programs differ:", *difflib.unified_diff(left, right, lineterm="")]))
