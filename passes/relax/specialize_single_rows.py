"""Gives products of a symbolic number of rows a second kernel, for the calls in which that is 1."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument

from xtir.dialects import plan, stir, tirx
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Call, Expr, Var
from xtir.dialects.index.expr import product
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import enclosing, find, move
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import Pattern, pattern_of
from xtir.passes.analysis.products import block_product_in
from xtir.passes.relax.support.graphs import CPUPass, Graphs, with_size_one


def _is_plain(index: Expr) -> bool:
    """An axis, or the group of one, as where several heads share their keys."""
    atom = index.atom
    if isinstance(atom, Call) and atom.kind == "floordiv":
        atom = atom.lhs.atom
    return isinstance(atom, Var)


def _rows_of(block: stir.BlockOp, even_if_packed: bool) -> Var | None:
    """The size that is the extent of its last axis but one, and of no other, if it is a plain product."""
    store = find(block, tirx.StoreOp)[-1]
    loads = [load for load in find(block, tirx.LoadOp) if load.buffer is not store.buffer]
    indices = [index for load in loads for index in load.exprs if index.terms]
    if len(store.exprs) < 2 or not all(_is_plain(index) or even_if_packed for index in indices):
        return None
    rows = next((axis for axis in block.axes if axis.var.expr == store.exprs[-2]), None)
    if rows is None or not isinstance(size := rows.extent.atom, Var):
        return None
    return None if any(size in axis.extent.vars for axis in block.axes if axis.var is not rows.var) else size


def _rows_in_blocks(kernel: FuncOp) -> Var | None:
    """The size that counts all the rows of a product with weights in a block format."""
    found = block_product_in(kernel)
    if found is None:
        return None
    size = product(axis.extent for axis in found[1].axes[:-3]).atom
    return size if isinstance(size, Var) else None


def _for_one_row(kernel: FuncOp, is_in_loop: bool) -> tuple[FuncOp, int] | None:
    """That kernel, and the number of the argument that it no longer takes."""
    products = [block for block in find(kernel, stir.BlockOp) if block.init]
    if not products or not function.is_private(kernel) or pattern_of(kernel) != Pattern.CONTRACTION:
        return None
    size = _rows_in_blocks(kernel) or _rows_of(products[0], even_if_packed=is_in_loop)
    if size is None or not isinstance(size.value, BlockArgument) or size.value not in kernel.args:
        return None
    copy = with_size_one(kernel, size.value.index)
    copy.sym_name = StringAttr(f"{kernel.sym_name.data}_one_row")
    return copy, size.value.index


@dataclass(frozen=True)
class SpecializeSingleRows(CPUPass):
    """Has a plan launch another kernel for a product whose symbolic number of rows turns out to be 1.

    The rules pack the right operand for many rows, which one row does not repay; a decoder with a cache has
    such products. A sequence that attends to itself gets no second kernel, and packed weights get one only
    in a loop, as of a recurrent layer, or if they are in a block format.
    Runs after `lower-to-plan`, and does nothing for a GPU.
    """

    name = "specialize-single-rows"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        @cache
        def specialized(kernel: FuncOp, is_in_loop: bool) -> tuple[str, int] | None:
            found = _for_one_row(kernel, is_in_loop)
            return found and (graphs.add_kernel(found[0], kernel), found[1])

        for host in list(graphs.functions.values()):
            if function.PLAN not in host.attributes:
                continue
            for launch in find(host, plan.LaunchOp):
                callee = graphs.functions[launch.callee.data]
                if not isinstance(callee, FuncOp) or function.PLAN in callee.attributes:
                    continue
                if (found := specialized(callee, enclosing(launch, tirx.WhileOp) is not None)) is not None:
                    _choose(launch, *found)


def _choose(launch: plan.LaunchOp, name: str, number: int) -> None:
    emitter = Emitter.before(launch)
    rows = var(launch.operands[number]).expr
    branch = emitter.add(tirx.IfOp.get(emitter.test([rows - 1, 1 - rows])))
    operands = [*launch.operands[:number], *launch.operands[number + 1 :]]
    emitter.into(branch.then_body).add(plan.LaunchOp.get(name, operands))
    move([launch], emitter.into(branch.else_body))
