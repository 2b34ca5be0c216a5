"""The tensor intrinsics of the tensor cores, under TVM's `wmma` names.

Each implementation is its description with the annotation `warp_tile`. So the analyses and the reference
executor see exactly what it does, and `transform-mma-buffer-layout` makes `ldmatrix` and `mma.sync` of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from xtir.dialects import dtypes
from xtir.dialects.errors import XtirError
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
    if (
        (in_dtype, out_dtype) not in MMA_TYPES
        or load_scope not in _SHARED
        or store_scope not in ("global", *_SHARED)
    ):
        pairs = ", ".join(f"{factors} to {sums}" for factors, sums in MMA_TYPES)
        raise XtirError(
            f"the tensor cores load from shared memory, store there or to global, and take {pairs}"
        )
    factors, sums, shape = _SHORT[in_dtype], _SHORT[out_dtype], f"16x16x{depth_of(in_dtype)}"
    load, store = (scope.replace(".", "_") for scope in (load_scope, store_scope))
    return {
        "init": f"wmma_fill_{shape}_{sums}",
        "load_a": f"wmma_load_{shape}_{factors}_a{'_trans' * trans_a}_{load}",
        "load_b": f"wmma_load_{shape}_{factors}_b{'_trans' * trans_b}_{load}",
        "compute": f"wmma_sync_{shape}_{factors}{factors}{sums}{'_transa' * trans_a}{'_trans' * trans_b}",
        "store": f"wmma_store_{shape}_{sums}_{store}",
    }


def _text(buffers: Mapping[str, tuple[str, str, str]], extents: Mapping[str, int], statement: str) -> str:
    """`buffers` has the loops that index each, its type and its scope."""
    parameters = ", ".join(
        f"{name}: T.Buffer({tuple(extents[loop] for loop in loops)}, {dtype!r}, scope={scope!r})"
        for name, (loops, dtype, scope) in buffers.items()
    )
    statement = statement.format(
        **{name: f"{name}[{', '.join(entry[0])}]" for name, entry in buffers.items()}
    )
    first, *rest = (loop for loop in "ijk" if any(loop in entry[0] for entry in buffers.values()))
    inner = f"for {', '.join(rest)} in T.grid({', '.join(str(extents[loop]) for loop in rest)})"
    return "".join(
        f"@T.prim_func\ndef {name}({parameters}):\n"
        f"    for {first} in T.serial({extents[first]}, annotations={marks}):\n"
        f"        {inner}:\n            {statement}\n"
        for name, marks in (("desc", {}), ("impl", {WARP_TILE: 1}))
    )


def _texts() -> Iterator[tuple[str, str]]:
    choices = itertools.product(MMA_TYPES, _SHARED, ("global", *_SHARED), (False, True), (False, True))
    for (factors, sums), load, store, trans_b, trans_a in choices:
        names = get_wmma_intrin_group(load, store, factors, sums, trans_b, trans_a)
        extents, depth = {"i": SIDE, "j": SIDE, "k": depth_of(factors)}, depth_of(factors)
        a, b, c = (
            ("ki" if trans_a else "ik", factors, A),
            ("jk" if trans_b else "kj", factors, B),
            ("ij", sums, C),
        )
        term = " * ".join(
            f"{{{name}}}" if factors == sums else f"T.Cast({sums!r}, {{{name}}})" for name in "AB"
        )
        yield names["compute"], _text({"A": a, "B": b, "C": c}, extents, f"{{C}} = {{C}} + {term}")
        yield names["init"], _text({"C": c}, extents, f"{{C}} = T.{sums}(0)")
        yield names["store"], _text({"C": c, "D": ("ij", sums, store)}, extents, "{D} = {C}")
        for key, (loops, _, scope) in (("load_a", a), ("load_b", b)):
            sides = {own: depth if loop == "k" else SIDE for own, loop in zip("ij", loops)}
            yield (
                names[key],
                _text({"S": ("ij", factors, load), "F": ("ij", factors, scope)}, sides, "{F} = {S}"),
            )


WMMA = dict(_texts())
"""The TVMScript of each, which is parsed when it is first used."""
