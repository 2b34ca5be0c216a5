"""Which instruction sets a CPU has. LLVM says so, as it is LLVM that chooses the instructions.

llvmlite is imported on use, so that loading the dialects does not load it.
"""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from xtir.dialects.support.errors import XtirError, did_you_mean

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine

LLVM_LOCK = threading.RLock()
"""Held around every use of llvmlite, until its objects are freed. Target machines are shared."""

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_X86 = """
    sse3 ssse3 sse4.1 sse4.2 sse4a popcnt lzcnt bmi bmi2 tbm adx movbe sahf cx16 gfni avx avx2 fma fma4 xop
    f16c avxvnni avxvnniint8 avxvnniint16 avxifma avxneconvert avx512f avx512cd avx512vl avx512dq avx512bw
    avx512ifma avx512vbmi avx512vbmi2 avx512vnni avx512bitalg avx512vpopcntdq avx512bf16 avx512fp16 avx10.1
    avx10.2 egpr ndd nf cf zu ccmp ppx push2pop2
""".split()
_AT_HWCAP = 16
_AT_HWCAP2 = 26
ARM_BITS = {
    _AT_HWCAP: {
        "lse": 8, "fullfp16": 9, "rdm": 12, "jsconv": 13, "complxnum": 14, "rcpc": 15, "sha3": 17,
        "dotprod": 20, "sve": 22, "fp16fml": 23, "lse2": 25, "rcpc-immo": 26, "flagm": 27,
    },
    _AT_HWCAP2: {
        "sve2": 1, "sve-bitperm": 4, "sve-sha3": 5, "fptoint": 8, "f32mm": 10, "f64mm": 11, "i8mm": 13,
        "bf16": 14, "cssc": 34, "sve2p1": 36, "mops": 43, "hbc": 44, "sve-b16b16": 45, "rcpc3": 46,
        "lse128": 47, "faminmax": 50,
    },
}  # fmt: skip
"""Where Linux reports each of LLVM's features."""
_ARM_UNREPORTED: Sequence[str] = "cmpbr cpa fprcvt lsfe sve-bfscale sve2p2 sve2p3".split()
"""No host is taken to have these."""
OPTIONAL_FEATURES = {
    "x86_64": _X86,
    "aarch64": [*ARM_BITS[_AT_HWCAP], *ARM_BITS[_AT_HWCAP2], *_ARM_UNREPORTED],
}
"""The features whose instructions LLVM may choose. The others need an intrinsic, or only steer its choice."""
_BASELINE = ("64bit", "64bit-mode", "sse", "sse2", "neon", "fp-armv8")
_OTHER_ABIS = r"(16|32)bit-mode|x32|soft-float|tagged-globals|(reserve|call-saved)-(?!x18$).*"


def _in_llvm(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    @wraps(function)
    def locked(*arguments: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        with LLVM_LOCK:
            return function(*arguments, **named)

    return locked


def architecture_named(name: str) -> str:
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name.lower(), name.lower())


@cache
def host_architecture() -> str:
    return architecture_named(platform.machine())


def _reported_by_arm_linux() -> dict[str, bool]:
    read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    present: dict[str, bool] = dict.fromkeys(_ARM_UNREPORTED, False)
    for word, bits in ARM_BITS.items():
        for name, bit in bits.items():
            present[name] = bool(read(word) >> bit & 1)
    return present


@cache
@_in_llvm
def host_cpu() -> tuple[str, tuple[str, ...]]:
    """This host's `mcpu` and `mattr`.

    On Arm, LLVM detects few features and takes the rest from the CPU's name. That is wrong where the kernel
    or a hypervisor turns one off, or where the name is unknown, so there Linux is asked.
    """
    import llvmlite.binding as binding

    if (host_architecture(), sys.platform) == ("aarch64", "linux"):
        present = _reported_by_arm_linux()
    else:
        present = binding.get_host_cpu_features()
    enabled = [f"+{name}" for name in sorted(present) if present[name]]
    disabled = [f"-{name}" for name in sorted(present) if not present[name]]
    return binding.get_host_cpu_name(), (*enabled, *disabled)


@cache
def host_features() -> frozenset[str]:
    mcpu, mattr = host_cpu()
    if not mattr:  # Apple's CPUs are known by their names alone
        return features_of(host_architecture(), mcpu, ())
    return frozenset(feature[1:] for feature in mattr if feature[0] == "+")


def _machine(architecture: str, mcpu: str, mattr: Sequence[str]) -> TargetMachine:
    import llvmlite.binding as binding

    binding.initialize_all_targets()
    target = binding.Target.from_triple(f"{architecture}-unknown-linux-gnu")
    return target.create_target_machine(cpu=mcpu, features=",".join(mattr))


@cache
@_in_llvm
def features_of(architecture: str, mcpu: str, mattr: tuple[str, ...]) -> frozenset[str]:
    """The optional features that a CPU's name and a list of changes to it imply.

    llvmlite cannot list them. But LLVM inlines a function only if its caller has all of its features.
    """
    import llvmlite.binding as binding

    names = OPTIONAL_FEATURES[architecture]
    lines = ["declare void @effect()"]
    for number, name in enumerate(names):
        features = ",".join([*mattr, f"+{name}"])
        lines.append(f'define void @with{number}() "target-features"="{features}" {{')
        lines.append("call void @effect() ret void }")
    lines.append("define void @caller() {")
    lines += [f"call void @with{number}()" for number in range(len(names))]
    lines.append("ret void }")
    machine = _machine(architecture, mcpu, mattr)
    module = binding.parse_assembly("\n".join(lines))
    module.triple = machine.triple
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    remaining = str(module.get_function("caller"))
    return frozenset(name for number, name in enumerate(names) if f"@with{number}(" not in remaining)


@cache
@_in_llvm
def _is_known(architecture: str, name: str) -> bool:
    """LLVM only warns of a feature that it does not know, on the standard error stream."""
    if name in OPTIONAL_FEATURES[architecture]:
        return True
    with tempfile.TemporaryFile() as warnings:
        standard_error = os.dup(2)
        try:
            os.dup2(warnings.fileno(), 2)
            _machine(architecture, "", [f"+{name}"])
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        warnings.seek(0)
        text = warnings.read()
    return b"not a recognized feature" not in text and b"Available features" not in text


def check_feature(architecture: str, feature: str) -> None:
    """Refuse an entry of `mattr` that LLVM would ignore, or on which it would end the process."""
    if not re.fullmatch(r"[+-][\w.-]+", feature, re.ASCII):
        raise XtirError(f"unknown CPU feature {feature!r}; write it as +name or -name")
    name = feature[1:]
    if feature[0] == "-" and name in _BASELINE:
        raise XtirError(f"the CPU feature {name} cannot be turned off, as all code needs it")
    if feature[0] == "+" and re.fullmatch(_OTHER_ABIS, name):
        raise XtirError(
            f"the CPU feature {name} changes the calling convention, so xtir could not call the code"
        )
    if not _is_known(architecture, name):
        hint = did_you_mean(feature, [feature[0] + known for known in OPTIONAL_FEATURES[architecture]])
        raise XtirError(f"unknown CPU feature {feature!r} for {architecture}{hint}")
