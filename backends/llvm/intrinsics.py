"""Checks that a target has the LLVM intrinsics that a program calls, before LLVM meets them here."""

from __future__ import annotations

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

from xdsl.ir import Attribute, SSAValue

from xtir.backends.llvm.machine import machine_for
from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target

_FLOATS = {"float16": "half", "bfloat16": "bfloat", "float32": "float", "float64": "double"}
_LONGEST_PROBE = 60
"""In seconds."""


def is_pointer(value: SSAValue) -> bool:
    return buffers.is_buffer(value) or isinstance(value.owner, tirx.AddressOp)


def _type_text(type: Attribute) -> str:
    dtype = dtypes.of(type)
    element = _FLOATS.get(dtype.name, f"i{dtype.bits}")
    lanes = dtypes.lanes(type)
    return f"<{lanes} x {element}>" if lanes else element


def _call_text(op: tirx.CallOp) -> str:
    """A function that makes the call. Some intrinsics need an argument to be a constant, so those stay."""
    types = ["ptr" if is_pointer(value) else _type_text(value.type) for value in op.operands]
    parameters = [f"{type} %a{number}" for number, type in enumerate(types)]
    arguments = list(parameters)
    for number, value in enumerate(op.operands):
        constant = scalar.constant_value(value)
        if isinstance(constant, int) and not dtypes.lanes(value.type):
            arguments[number] = f"{types[number]} {constant}"
    result = "void" if op.result is None else _type_text(op.result.type)
    call = f"call {result} @{op.callee.data}({', '.join(arguments)})"
    body = f"{call}\nret void" if op.result is None else f"%r = {call}\nret {result} %r"
    declaration = f"declare {result} @{op.callee.data}({', '.join(types)})"
    return f"{declaration}\ndefine {result} @probe({', '.join(parameters)}) {{\n{body}\n}}\n"


@cache
def _probed(name: str, text: str, target: Target) -> str:
    mcpu, mattr = target.llvm_cpu
    script = Path(__file__).with_name("probe.py")
    command = [sys.executable, "-P", str(script), machine_for(target).triple, mcpu, ",".join(mattr)]
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=_LONGEST_PROBE)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise XtirError(f"cannot check whether the target has {name}: {error}") from None
    if "Traceback" in done.stderr:
        raise XtirError(f"cannot check whether the target has {name}: {done.stderr.splitlines()[-1]}")
    if done.returncode or not done.stdout:
        remedy = "name a CPU that has it with -mcpu or -mattr, or compute this without it"
        raise XtirError(f'the target "{target}" has no instruction for {name} on these types; {remedy}')
    found = json.loads(done.stdout)
    if "error" in found:
        lines = [line for line in found["error"].splitlines() if "parsing error" not in line]
        reason = lines[0].rpartition("error: ")[2].rstrip("!")
        signature = text.partition("\n")[0].removeprefix("declare ")
        raise XtirError(f"LLVM does not take the call {signature}: {reason}")
    if name in found["assembly"]:  # it has become a call of a function of that name
        raise XtirError(f"LLVM has no intrinsic {name}")
    return next((full for full in found["declared"] if full.startswith(f"{name}.")), name)


def full_name(op: tirx.CallOp, target: Target) -> str:
    """The name with the types of this call, if the intrinsic takes several. An error if there is no such."""
    try:
        return _probed(op.callee.data, _call_text(op), target)
    except XtirError as error:
        raise XtirError(error.message, op) from None
