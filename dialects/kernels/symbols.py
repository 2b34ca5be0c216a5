"""Finds the C functions that `tirx.call` names."""

from __future__ import annotations

from typing import Any

from xtir.dialects import tirx
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.libraries import find_symbol


def require_host_code(op: tirx.OpaqueOp) -> None:
    if not isinstance(op, tirx.CallOp) or op.intrinsic is not None:
        name, _ = op.as_call()
        remedy = 'compile for "cuda", with emulate=True to run here'
        raise XtirError(f"{name} is a GPU intrinsic, and has no form on the CPU; {remedy}", op)


def find_function(op: tirx.CallOp) -> Any:
    require_host_code(op)
    return find_symbol(op.callee.data, op)
