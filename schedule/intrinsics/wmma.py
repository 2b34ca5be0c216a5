"""The tensor intrinsics of the tensor cores, under TVM's `wmma` names.

Each implementation is its description with the annotation `warp_tile`. So the analyses and the reference
executor see exactly what it does, and `transform-mma-buffer-layout` makes `ldmatrix` and `mma.sync` of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.tirx.annotations import SIDE, WARP_TILE, A, B, C
from xtir.dialects.tirx.intrinsics import MMA_TYPES

_SHORT = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int8": "s8", "int32": "s32"}
_SHARED = ("shared", "shared.dyn")


def depth_of(dtype: str) -> int:
    """The K of one product."""
    return 2 * SIDE // dtypes.named(dtype).bytes


def get_wmma_intrin_group(
    load_scope: str, store_scope: str, in_dtype: str, out_dtype: str, trans_b: bool, trans_a: bool = False
) -> dict[str, str]:
    """The names of the intrinsics for "init", "load_a", "load_b", "compute" and "store".

    With `trans_b`, B has the axes (n, k); with `trans_a`, A has (k, m).
    """
    has_scopes = load_scope in _SHARED and store_scope in ("global", *_SHARED)
    if (in_dtype, out_dtype) not in MMA_TYPES or not has_scopes:
        pairs = ", ".join(f"{factors} to {sums}" for factors, sums in MMA_TYPES)
        raise XtirError(
            f"the tensor cores load from shared memory, store there or to global, and take {pairs}"
        )
    factors = _SHORT[in_dtype]
    sums = _SHORT[out_dtype]
    shape = f"16x16x{depth_of(in_dtype)}"
    load = load_scope.replace(".", "_")
    store = store_scope.replace(".", "_")
    a = "a"
    b = "b"
    compute = f"wmma_sync_{shape}_{factors}{factors}{sums}"
    if trans_a:
        a += "_trans"
        compute += "_transa"
    if trans_b:
        b += "_trans"
        compute += "_trans"
    return {
        "init": f"wmma_fill_{shape}_{sums}",
        "load_a": f"wmma_load_{shape}_{factors}_{a}_{load}",
        "load_b": f"wmma_load_{shape}_{factors}_{b}_{load}",
        "compute": compute,
        "store": f"wmma_store_{shape}_{sums}_{store}",
    }


class _Tile(NamedTuple):
    """A parameter of an intrinsic."""

    name: str
    loops: str
    """A letter for the loop that indexes each axis."""
    dtype: str
    scope: str

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(self.loops)}]"

    def declaration(self, extents: Mapping[str, int]) -> str:
        shape = tuple(extents[loop] for loop in self.loops)
        return f"{self.name}: T.Buffer({shape}, {self.dtype!r}, scope={self.scope!r})"


def _text(tiles: list[_Tile], extents: Mapping[str, int], statement: str) -> str:
    parameters = ", ".join(tile.declaration(extents) for tile in tiles)
    first, *rest = sorted({loop for tile in tiles for loop in tile.loops})
    inner = f"for {', '.join(rest)} in T.grid({', '.join(str(extents[loop]) for loop in rest)})"
    return "".join(
        f"@T.prim_func\ndef {name}({parameters}):\n"
        f"    for {first} in T.serial({extents[first]}, annotations={marks}):\n"
        f"        {inner}:\n            {statement}\n"
        for name, marks in (("desc", {}), ("impl", {WARP_TILE: 1}))
    )


def _load_text(operand: _Tile, scope: str, extents: Mapping[str, int]) -> str:
    source = _Tile("S", "ij", operand.dtype, scope)
    fragment = _Tile("F", "ij", operand.dtype, operand.scope)
    rows, columns = operand.loops
    return _text([source, fragment], {"i": extents[rows], "j": extents[columns]}, f"{fragment} = {source}")


def _texts() -> Iterator[tuple[str, str]]:
    choices = itertools.product(MMA_TYPES, _SHARED, ("global", *_SHARED), (False, True), (False, True))
    for (factors, sums), load, store, trans_b, trans_a in choices:
        names = get_wmma_intrin_group(load, store, factors, sums, trans_b, trans_a)
        extents = {"i": SIDE, "j": SIDE, "k": depth_of(factors)}
        a = _Tile("A", "ki" if trans_a else "ik", factors, A)
        b = _Tile("B", "jk" if trans_b else "kj", factors, B)
        c = _Tile("C", "ij", sums, C)
        result = _Tile("D", "ij", sums, store)
        term = f"{a} * {b}"
        if factors != sums:
            term = f"T.Cast({sums!r}, {a}) * T.Cast({sums!r}, {b})"
        yield names["compute"], _text([a, b, c], extents, f"{c} = {c} + {term}")
        yield names["init"], _text([c], extents, f"{c} = T.{sums}(0)")
        yield names["store"], _text([c, result], extents, f"{result} = {c}")
        yield names["load_a"], _load_text(a, load, extents)
        yield names["load_b"], _load_text(b, load, extents)


WMMA = dict(_texts())
"""The TVMScript of each, which is parsed when it is first used."""
