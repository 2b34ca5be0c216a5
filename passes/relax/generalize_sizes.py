"""Gives kernels plain sizes in the place of long expressions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.core import edits
from xtir.dialects.core.indexed import IndexedOp, var
from xtir.dialects.index import Atom, Call, Expr, Var
from xtir.dialects.index.expr import apply, count_calls
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, find
from xtir.dialects.relax import sizes
from xtir.dialects.support.dtypes import INDEX, INT64, DType
from xtir.dialects.support.names import set_name
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.kernels import Pattern, pattern_of
from xtir.passes.relax.support.graphs import GraphPass, Graphs, replace


class _General(NamedTuple):
    kernel: FuncOp
    scalars: list[Expr]
    """What to pass for each, in terms of the arguments of the kernel that it comes from."""


def _replaced(expr: Expr, old: Call, new: Expr) -> Expr:
    def replacement(atom: Atom) -> Expr | None:
        if atom == old:
            return new
        if isinstance(atom, Var) or not atom.vars >= old.vars:
            return None
        return apply(atom.kind, _replaced(atom.lhs, old, new), _replaced(atom.rhs, old, new))

    return expr.map_atoms(replacement)


def _extents(kernel: FuncOp) -> list[Expr]:
    return [extent for op in function.stated_shapes(kernel) for extent in op.exprs]


def _leading_call(extent: Expr) -> Call | None:
    """One that the extent has exactly once, as a term of its own."""
    for monomial, coefficient in extent.terms.items():
        if coefficient == 1 and len(monomial) == 1 and isinstance(call := monomial[0], Call):
            if call not in (extent - call.expr).calls():
                return call
    return None


def _name_extents(kernel: FuncOp) -> None:
    """Each extent of a parameter that has a minimum, a maximum or a division becomes an argument."""
    while found := [extent for extent in _extents(kernel) if _leading_call(extent)]:
        extent = max(found, key=count_calls)
        call = _leading_call(extent)
        assert call is not None
        size = kernel.body.block.insert_arg(INDEX, 0)
        set_name(size, "size")
        for op in find(kernel, IndexedOp):
            op.set_exprs([_replaced(own, call, var(size).expr - extent + call.expr) for own in op.exprs])
        function.update_signature(kernel)
        kernel.arg_attrs = None


def _unproved(kernel: FuncOp) -> int:
    accesses = Analysis(kernel).accesses(kernel)
    return sum(not access.context.facts.proves_all(access.in_bounds) for access in accesses)


def _generalized(kernel: FuncOp) -> _General | None:
    """None if the kernel relies on how its extents are related."""
    if not function.is_private(kernel) or not any(map(_leading_call, _extents(kernel))):
        return None
    if pattern_of(kernel) == Pattern.OPAQUE:
        return None
    copy = clone(kernel)
    originals = dict[SSAValue, SSAValue](zip(copy.args, kernel.args))
    _name_extents(copy)
    plain = set(_extents(copy))
    scalars: dict[SSAValue, DType] = {}
    for argument in reversed(copy.args):
        if argument.first_use is None and argument.type == INDEX:
            edits.erase_argument(argument)
    for argument in copy.args:
        if argument.type == INDEX and var(argument).expr not in plain:
            scalars[argument] = INT64
    function.update_signature(copy, scalars)
    if not originals.keys() >= scalars.keys() or (_unproved(copy) and _unproved(copy) > _unproved(kernel)):
        return None
    return _General(copy, [var(originals[argument]).expr for argument in scalars])


@dataclass(frozen=True)
class GeneralizeSizes(GraphPass):
    """Replaces an extent such as `min(n, 512)` or `(n - 3) // 2` in a private kernel by a size of its own.

    The rules then see plain extents, and kernels that differ only in those are compiled once. A kernel whose
    accesses are in bounds because of how its extents are related stays as it is. Runs after `fuse-tir`.
    """

    name = "generalize-sizes"

    def run(self, graphs: Graphs) -> None:
        generalized = cache(_generalized)
        for graph in graphs.graphs:
            for call in find(graph, relax.CallTIROp):
                general = None if call.stored is not None else generalized(graphs.kernel(call))
                if general is None or graphs.binding(call).checks:
                    continue
                known = graphs.binding(call).sizes
                emitter = Emitter.before(call)
                operands = [
                    operand for operand in call.operands if isinstance(operand.type, relax.TensorType)
                ]
                for scalar in general.scalars:
                    operands.append(
                        emitter.value(relax.SizesOp.get(sizes.simplified(scalar.substitute(known))))
                    )
                name = graphs.add_kernel(clone(general.kernel), graph)
                replace(call, call.calling(name, operands, call.result.type))
        graphs.remove_unused()
