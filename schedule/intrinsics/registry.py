"""Tensor intrinsics: a loop nest, and other code that computes the same."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from xtir.dialects.support import plugins
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.schedule.intrinsics.wmma import WMMA
from xtir.script.parser.source import from_source

_DOT_16X4_U8I8 = """
@T.prim_func
def desc(A: T.Buffer((4,), "uint8"), B: T.Buffer((16, 4), "int8"), C: T.Buffer((16,), "int32")):
    for i, k in T.grid(16, 4):
        with T.sblock("update"):
            vi, vk = T.axis.remap("SR", [i, k])
            C[vi] = C[vi] + T.Cast("int32", A[vk]) * T.Cast("int32", B[vi, vk])

@T.prim_func
def impl(A: T.Buffer((4,), "uint8"), B: T.Buffer((16, 4), "int8"), C: T.Buffer((16,), "int32")):
    C[0:16] = T.dot4(C[0:16], A[0:4], B[T.Ramp(0, 1, 64) // 4, T.Ramp(0, 1, 64) % 4])
"""


@dataclass(frozen=True)
class TensorIntrin:
    """`desc` says what is computed, and `tensorize` replaces it by `impl`. Nothing proves that they agree.

    "dot_16x4_u8i8" is built in: `C[i] += A[k] * B[i, k]` for 16 int32 sums of four uint8 times int8. So are
    the `wmma` intrinsics of the tensor cores.
    """

    desc: PrimFunc
    impl: PrimFunc

    def __post_init__(self) -> None:
        if not isinstance(self.desc, PrimFunc) or not isinstance(self.impl, PrimFunc):
            raise XtirError("a tensor intrinsic is made of two PrimFuncs")
        desc = [(parameter.dtype, parameter.shape) for parameter in self.desc.params]
        impl = [(parameter.dtype, parameter.shape) for parameter in self.impl.params]
        if desc != impl or any(shape is None or any(e.terms for e in shape) for _, shape in desc):
            raise XtirError(
                "the two functions of a tensor intrinsic must take the same buffers, of constant shapes"
            )

    @staticmethod
    def register(name: str, desc: PrimFunc, impl: PrimFunc, override: bool = False) -> None:
        if (name in _registry() or name in WMMA) and not override:
            raise XtirError(f"there is a tensor intrinsic {name!r} already; pass override=True to replace it")
        _registry()[name] = TensorIntrin(desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        if name not in _registry():
            plugins.load()
        if name not in _registry() and name in WMMA:
            _registry()[name] = _parsed(name, WMMA[name])
        if name not in _registry() and not allow_missing:
            raise XtirError(
                f"there is no tensor intrinsic {name!r}{did_you_mean(str(name), [*_registry(), *WMMA])}"
            )
        return _registry().get(name)


def _parsed(name: str, text: str) -> TensorIntrin:
    functions = IRModule.from_expr(from_source(text, filename=f"<{name}>")).prim_funcs
    return TensorIntrin(functions["desc"], functions["impl"])


@cache
def _registry() -> dict[str, TensorIntrin]:
    return {"dot_16x4_u8i8": _parsed("dot_16x4_u8i8", _DOT_16X4_U8I8)}
