"""Tensor intrinsics: a loop nest, and other code that computes the same."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass

from xtir.dialects.support import plugins
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.schedule.intrinsics.dots import DOTS
from xtir.schedule.intrinsics.wmma import WMMA
from xtir.script.parser.source import from_source

_SOURCES = ChainMap(DOTS, WMMA)
"""Of the built-in intrinsics, which are parsed when they are first used."""
_REGISTRY: dict[str, TensorIntrin] = {}


@dataclass(frozen=True)
class TensorIntrin:
    """`desc` says what is computed, and `tensorize` replaces it by `impl`. Nothing proves that they agree.

    "dot_16x4_u8i8" is built in: `C[i] += A[k] * B[i, k]` for 16 int32 sums of four uint8 times int8. So are
    TVM's dot products for x86 and Arm, and the `wmma` intrinsics of the tensor cores.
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
        if (name in _REGISTRY or name in _SOURCES) and not override:
            raise XtirError(f"there is a tensor intrinsic {name!r} already; pass override=True to replace it")
        _REGISTRY[name] = TensorIntrin(desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        if name not in _REGISTRY:
            plugins.load()
        if name not in _REGISTRY and name in _SOURCES:
            _REGISTRY[name] = _parsed(name, _SOURCES[name])
        if name not in _REGISTRY and not allow_missing:
            raise XtirError(
                f"there is no tensor intrinsic {name!r}{did_you_mean(str(name), [*_REGISTRY, *_SOURCES])}"
            )
        return _REGISTRY.get(name)


def _parsed(name: str, text: str) -> TensorIntrin:
    functions = IRModule.from_expr(from_source(text, filename=f"<{name}>")).prim_funcs
    return TensorIntrin(functions["desc"], functions["impl"])
