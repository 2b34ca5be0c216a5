"""Finds the shape and the layout of each tensor core fragment."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from xtir.dialects import edits, stir, tirx
from xtir.dialects.errors import XtirError
from xtir.dialects.ir import to_attribute
from xtir.dialects.names import name_of
from xtir.passes.gpu.support.fragments import LAYOUT, SHAPE, Product, tile_axes, tile_nests
from xtir.passes.infrastructure import FunctionPass, require_lowered


@dataclass(frozen=True)
class InferFragment(FunctionPass):
    """Gives each `wmma` buffer the attributes `fragment_shape` and `fragment_layout`, from its products.

    A product is a nest of three loops with the annotation `warp_tile`, as the `wmma_sync` intrinsics make.
    A buffer that two of them use in different ways is an error. Runs after `lower-match-buffer`.
    """

    name = "infer-fragment"

    def run(self, function: FuncOp) -> None:
        for nest in (nest for nest in tile_nests(function) if len(nest) == 3):
            require_lowered(nest[0], self.name, {stir.BlockOp: "lower-opaque-block"})
            p = Product.of(nest)
            shape = ", ".join(str(loop.stop) for loop in (p.m, p.n, p.k))
            for access, rows in ((p.a, p.m), (p.b, p.k), (p.c, p.m)):
                name, layout = name_of(access.buffer), "row" if tile_axes(access, nest)[0] is rows else "col"
                if not isinstance(alloc := access.buffer.owner, tirx.AllocOp):
                    raise XtirError(
                        f"the fragment {name} must be a temporary; run lower-match-buffer first", access
                    )
                for key, value in ((SHAPE, shape), (LAYOUT, f"{layout}_major")):
                    if key not in alloc.attributes:
                        edits.set_attribute(alloc, key, to_attribute(value))
                    elif alloc.attributes[key] != to_attribute(value):
                        problem = (
                            f"this product needs the {key} {value} of {name}, and an earlier one another"
                        )
                        raise XtirError(f"{problem}; give each a fragment of its own", access)
