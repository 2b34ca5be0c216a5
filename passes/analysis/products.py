"""Recognizes the blocks that sum products of narrow numbers."""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.dtypes import FLOAT32, INT32, DType
from xtir.dialects.tirx.annotations import SHORT_SUMS

_EXTENSIONS = {"int": arith.ExtSIOp, "uint": arith.ExtUIOp, "float": arith.ExtFOp}


def keeps_value(op: Operation, source: DType) -> bool:
    """Whether it converts a number of the type `source` to a wider type."""
    return type(op) is _EXTENSIONS.get(source.kind)


def _loaded(factor: SSAValue) -> tirx.LoadOp | None:
    op = factor.owner
    if isinstance(op, tirx.LoadOp):
        return op
    if not isinstance(op, Operation) or not op.operands:
        return None
    load = op.operands[0].owner
    if isinstance(load, tirx.LoadOp) and keeps_value(op, buffers.dtype_of(load.buffer)):
        return load
    return None


def factors_of(block: stir.BlockOp) -> list[tirx.LoadOp]:
    """The loads of `A` and `B`, if the block is `C += A * B` in int32 or float32 and at most widens those."""
    store = find(block, tirx.StoreOp)[-1]
    addition = store.value.owner
    if buffers.dtype_of(store.buffer) not in (INT32, FLOAT32) or store.parent is not block.body:
        return []
    if not isinstance(addition, arith.AddiOp | arith.AddfOp):
        return []
    terms = [term.owner for term in addition.operands]
    old = [term for term in terms if isinstance(term, tirx.LoadOp) and term.buffer is store.buffer]
    products = [term for term in terms if isinstance(term, arith.MuliOp | arith.MulfOp)]
    if not old or not products:
        return []
    loads = [load for load in map(_loaded, products[0].operands) if load is not None]
    return loads if len({load.buffer for load in loads}) == 2 else []


def short_steps_of(block: stir.BlockOp) -> int:
    """What its annotation `short_sums` promises."""
    stated = block.attributes.get(SHORT_SUMS)
    steps = 0 if stated is None else from_attribute(stated)
    return steps if isinstance(steps, int) else 0


def block_product_in(kernel: Operation) -> tuple[stir.BlockOp, stir.BlockOp] | None:
    """The block that sums products in groups, and the one that adds up those sums, with any scales.

    The last axes of the first are the panel, the group, the column in the panel, a dot product and its step.
    """
    reductions = [block for block in find(kernel, stir.BlockOp) if block.init is not None]
    if len(reductions) != 2 or not factors_of(reductions[0]):
        return None
    sums, scaled = reductions
    if not "".join(sums.kinds).endswith("SSSRR") or not "".join(scaled.kinds).endswith("SSR"):
        return None
    if any((axis.extent.constant or 1) == 1 for axis in sums.axes[-3:-1]):
        return None
    buffer = find(sums, tirx.StoreOp)[-1].buffer
    groups = [axis.var.expr for axis in scaled.axes if axis.kind == "R"]
    reads = [load for load in find(scaled, tirx.LoadOp) if load.buffer is buffer]
    if len(reads) != 1 or list(reads[0].exprs[-2:-1]) != groups:
        return None
    return sums, scaled
