"""The tensor intrinsics of the tensor cores, under TVM's `wmma` names, and `wgmma` for Hopper's.

Each implementation is its description with the annotation `warp_tile`. So the analyses and the reference
executor see exactly what it does, and `transform-mma-buffer-layout` makes `ldmatrix` and `mma.sync` of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from xtir.dialects.gpux.hopper import WARPGROUP_TYPES
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.tirx.annotations import SIDE, WARP_TILE, A, B, C
from xtir.dialects.tirx.intrinsics import MMA_TYPES

_SHORT = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int8": "s8", "int32": "s32"}
_SHARED = ("shared", "shared.dyn")
WARPGROUP_COLUMNS = (16, 32, 64, 128, 192, 256)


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


def get_wgmma_intrin_group(
    columns: int,
    in_dtype: str,
    out_dtype: str,
    trans_b: bool,
    trans_a: bool = False,
    scope: str = "shared.dyn",
) -> dict[str, str]:
    """The names for "init", "compute" and "store" on Hopper, where both factors stay in shared memory.

    "compute" is the part of one warp, of 16 rows. Four neighbouring warps must run it on neighbouring rows.
    """
    is_k_last = trans_b and not trans_a
    has_layout = is_k_last or dtypes.named(in_dtype).is_float
    has_shape = columns in WARPGROUP_COLUMNS and scope in _SHARED
    if (in_dtype, out_dtype) not in WARPGROUP_TYPES or not has_layout or not has_shape:
        raise XtirError(
            f"a warpgroup multiplies {', '.join(map(str, WARPGROUP_COLUMNS))} columns from shared memory: "
            "float16 or bfloat16 to float32, or int8 with trans_b alone to int32"
        )
    names = get_wmma_intrin_group(scope, "global", in_dtype, out_dtype, trans_b, trans_a)
    compute = names["compute"].replace("wmma_sync_16x16", f"wgmma_16x{columns}")
    return {"init": names["init"], "compute": f"{compute}_{scope.replace('.', '_')}", "store": names["store"]}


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


def _product_text(a: _Tile, b: _Tile, c: _Tile, extents: Mapping[str, int]) -> str:
    term = f"{a} * {b}"
    if a.dtype != c.dtype:
        term = f"T.Cast({c.dtype!r}, {a}) * T.Cast({c.dtype!r}, {b})"
    return _text([a, b, c], extents, f"{c} = {c} + {term}")


def _warpgroup_texts() -> Iterator[tuple[str, str]]:
    choices = itertools.product(WARPGROUP_TYPES, WARPGROUP_COLUMNS, _SHARED, (False, True), (False, True))
    for (factors, sums), columns, scope, trans_b, trans_a in choices:
        if dtypes.named(factors).is_float or (trans_b and not trans_a):
            name = get_wgmma_intrin_group(columns, factors, sums, trans_b, trans_a, scope)["compute"]
            a = _Tile("A", "ki" if trans_a else "ik", factors, scope)
            b = _Tile("B", "jk" if trans_b else "kj", factors, scope)
            extents = {"i": SIDE, "j": columns, "k": depth_of(factors)}
            yield name, _product_text(a, b, _Tile("C", "ij", sums, C), extents)


def _texts() -> Iterator[tuple[str, str]]:
    choices = itertools.product(MMA_TYPES, _SHARED, ("global", *_SHARED), (False, True), (False, True))
    for (factors, sums), load, store, trans_b, trans_a in choices:
        names = get_wmma_intrin_group(load, store, factors, sums, trans_b, trans_a)
        extents = {"i": SIDE, "j": SIDE, "k": depth_of(factors)}
        a = _Tile("A", "ki" if trans_a else "ik", factors, A)
        b = _Tile("B", "jk" if trans_b else "kj", factors, B)
        c = _Tile("C", "ij", sums, C)
        result = _Tile("D", "ij", sums, store)
        yield names["compute"], _product_text(a, b, c, extents)
        yield names["init"], _text([c], extents, f"{c} = T.{sums}(0)")
        yield names["store"], _text([c, result], extents, f"{result} = {c}")
        yield names["load_a"], _load_text(a, load, extents)
        yield names["load_b"], _load_text(b, load, extents)


WMMA = dict(_texts()) | dict(_warpgroup_texts())
"""The TVMScript of each, which is parsed when it is first used."""
