"""The GPU intrinsics that `tirx.call intrinsic` can compile, and what each takes."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import dtypes
from xtir.dialects.tirx.values import COMBINERS

WARP_SIZE = 32
BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")

BARRIER = "tvm_storage_sync"
"""`(scope)`: waits for the threads of the block, or with the scope "warp" for those of the warp."""
SHUFFLES = {
    "tvm_warp_shuffle": "idx",
    "tvm_warp_shuffle_up": "up",
    "tvm_warp_shuffle_down": "down",
    "tvm_warp_shuffle_xor": "bfly",
}
"""`(mask, value, lane or distance, width, warp size)`: the value of another lane."""
ALLREDUCE = "thread_allreduce"
"""`(combiner, value, axes...)`: the values of the threads that differ in these axes alone, combined."""
LDMATRIX = "warp_ldmatrix"
"""`(row, "plain" or "trans")`: each lane loads a row of one of four 8x8 matrices, and gets a pair of each."""
MMA = "warp_mma"
"""`(a, b, c)`: this lane's part of a 16x8 product, in the layouts of PTX's `mma.sync`."""
ASYNC_COPY = "ptx_async_copy"
"""`(loaded)`: the value. Its store may land as late as the `ptx_wait_group` for it."""
COMMIT = "ptx_commit_group"
"""`()`: makes a group of this thread's copies that are in none yet."""
WAIT = "ptx_wait_group"
"""`(n)`: waits for all but the last n of this thread's groups."""
LDG32 = "ptx_ldg32"
"""`(loaded)`: the value, fetched through the read-only cache."""
KERNEL = "call_kernel"
"""`(name, arguments...)`: the host launches a kernel of the module."""

COLLECTIVES = frozenset((BARRIER, *SHUFFLES, ALLREDUCE, LDMATRIX, MMA))
"""The threads that take part in one of these must reach it together."""
KNOWN = COLLECTIVES | {ASYNC_COPY, COMMIT, WAIT, LDG32, KERNEL}

MMA_TYPES = (("float16", "float32"), ("float16", "float16"), ("bfloat16", "float32"), ("int8", "int32"))
"""The types of the factors and of the sums."""


def typed_argument(name: str) -> int | None:
    """The number of the argument whose type the result has, for an intrinsic that has a result."""
    return 1 if name in SHUFFLES else {ALLREDUCE: 1, LDMATRIX: 0, MMA: 2, ASYNC_COPY: 0, LDG32: 0}.get(name)


def _bytes(type: Attribute) -> int:
    return dtypes.of(type).bytes * max(dtypes.lanes(type), 1)


def _is_integer(value: SSAValue) -> bool:
    return not dtypes.lanes(value.type) and dtypes.of(value.type).kind == "int"


def _problem(name: str, arguments: Sequence[SSAValue | str]) -> str | None:
    """What the intrinsic takes, unless it is given that."""
    values = [a for a in arguments if not isinstance(a, str)]
    shape = "".join("s" if isinstance(a, str) else "v" for a in arguments)
    if name == KERNEL:
        return None if shape[:1] == "s" and "s" not in shape[1:] else "a kernel's name and its arguments"
    if not all(dtypes.supported(value.type) for value in values):
        return "no buffer"
    if name in SHUFFLES:
        fits = shape == "vvvvv" and not dtypes.lanes(values[1].type)
        fits = fits and all(_is_integer(values[n]) for n in (0, 2, 3, 4))
        return None if fits else "a mask, a scalar, a lane or a distance, a width and the size of a warp"
    if name == ALLREDUCE:
        fits = shape[:3] == "svs" and all(axis in THREAD_AXES for axis in arguments[2:])
        fits = fits and arguments[0] in COMBINERS and not dtypes.lanes(values[0].type)
        fits = fits and str(arguments[0]).endswith("f") == dtypes.of(values[0].type).is_float
        return None if fits else 'a combiner such as "arith.addf", a scalar of its kind, and threadIdx axes'
    if name == LDMATRIX:
        fits = shape == "vs" and _bytes(values[0].type) == 16 and arguments[1] in ("plain", "trans")
        return None if fits else 'a vector of 16 bytes, and "plain" or "trans"'
    if name == MMA:
        types = [dtypes.of(value.type).name for value in values]
        fits = shape == "vvv" and types[0] == types[1] and tuple(types[1:]) in MMA_TYPES
        fits = fits and [_bytes(v.type) for v in values[:2]] == [16, 8] and dtypes.lanes(values[2].type) == 4
        return None if fits else "16 and 8 bytes of float16, bfloat16 or int8, and four sums"
    if name == WAIT:
        fits = shape == "v" and _is_integer(values[0]) and isinstance(values[0].owner, arith.ConstantOp)
        return None if fits else "a constant number of groups"
    wanted, text = {BARRIER: ("s", "a storage scope"), COMMIT: ("", "nothing")}.get(name, ("v", "one value"))
    return None if shape == wanted else text


def verify_call(name: str, arguments: Sequence[SSAValue | str], results: Sequence[Attribute]) -> None:
    """Other intrinsics are kept as they are written, and a back end refuses them."""
    if name not in KNOWN:
        return
    if (problem := _problem(name, arguments)) is not None:
        raise VerifyException(f"{name} takes {problem}")
    source = None if (number := typed_argument(name)) is None else arguments[number]
    if results and not (isinstance(source, SSAValue) and source.type == results[0]):
        raise VerifyException(f"{name} gives {'nothing' if source is None else 'the type of its value'}")
