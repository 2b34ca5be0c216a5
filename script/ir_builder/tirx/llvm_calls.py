"""Calls of LLVM's intrinsics."""

from __future__ import annotations

from typing import Any

from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.tirx.calls import ExternalCall
from xtir.script.ir_builder.tirx.expr import DTypeLike


def llvm_lookup_intrinsic_id(name: str) -> str:
    """An intrinsic's number differs between the versions of LLVM, so its name stands for it."""
    return name


def call_llvm_intrin(*arguments: Any, dtype: DTypeLike | None = None) -> ExternalCall:
    """`T.call_llvm_intrin("int32x4", "llvm.ctpop", x)`. It touches memory through its pointers alone."""
    if dtype is not None:
        arguments = (dtype, *arguments)
    if len(arguments) < 2 or not isinstance(arguments[1], str) or not arguments[1].startswith("llvm."):
        raise ScriptError(
            'expected a result type, the name of an intrinsic such as "llvm.ctpop", and its arguments'
        )
    result_type, name, *passed = arguments
    call = ExternalCall(name, passed, result_type, intrinsic=True)  # so no argument is widened as for C
    call.intrinsic = False
    return call


NAMES = {
    "call_llvm_intrin": call_llvm_intrin,
    "call_llvm_pure_intrin": call_llvm_intrin,
    "llvm_lookup_intrinsic_id": llvm_lookup_intrinsic_id,
}
