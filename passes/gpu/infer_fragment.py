"""Finds the shape and the layout of each tensor core fragment."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects import stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.ir import to_attribute
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import SIDE
from xtir.passes.gpu.support.fragments import LAYOUT, SHAPE, TileProduct, is_fragment, tile_axes, tile_nests
from xtir.passes.manager.base import FunctionPass, require_lowered


def _record(access: tirx.AccessOp, key: str, value: str) -> None:
    name = name_of(access.buffer)
    alloc = access.buffer.owner
    if not isinstance(alloc, tirx.AllocOp):
        raise XtirError(f"the fragment {name} must be a temporary; run lower-match-buffer first", access)
    if alloc.attributes.get(key) not in (None, to_attribute(value)):
        problem = f"this product needs the {key} {value} of {name}, and an earlier one another"
        raise XtirError(f"{problem}; give each a fragment of its own", access)
    edits.set_attribute(alloc, key, to_attribute(value))


def _infer(nest: list[tirx.ForOp]) -> None:
    product = TileProduct.of(nest)
    shape = f"{SIDE}, {SIDE}, {product.k.stop}"
    for access, rows in ((product.a, product.m), (product.b, product.k), (product.c, product.m)):
        if not is_fragment(access.buffer):
            continue
        is_row_major = tile_axes(access, nest)[0] is rows
        _record(access, SHAPE, shape)
        _record(access, LAYOUT, "row_major" if is_row_major else "col_major")


@dataclass(frozen=True)
class InferFragment(FunctionPass):
    """Gives each `wmma` buffer the attributes `fragment_shape` and `fragment_layout`, from its products.

    A product is a nest of three loops with the annotation `warp_tile`, as the `wmma_sync` intrinsics make.
    A buffer that two of them use in different ways is an error. Runs after `lower-match-buffer`.
    """

    name = "infer-fragment"

    def run(self, function: FuncOp) -> None:
        for nest in tile_nests(function):
            if len(nest) == 3:
                require_lowered(nest[0], self.name, {stir.BlockOp: "lower-opaque-block"})
                _infer(nest)
