"""Where a library finds out whether the CPU has one of LLVM's features, with no LLVM to ask."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from xtir.dialects.support import cpus
from xtir.dialects.support.errors import XtirError


class Requirement(NamedTuple):
    """The word that `@feature_word` gives for a leaf, a subleaf and a register must have all of `bits`."""

    feature: str
    leaf: int
    subleaf: int
    register: int
    bits: int


_EAX, _EBX, _ECX, _EDX = range(4)
_APX = dict.fromkeys(("egpr", "ndd", "nf", "cf", "zu", "ccmp", "ppx", "push2pop2"), 21)
_CPUID = {
    (1, 0, _ECX): {
        "sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23,
        "avx": 28, "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "adx": 19, "avx512ifma": 21,
        "avx512cd": 28, "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, _ECX): {
        "avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11, "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX): {"avx512fp16": 23},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "avx10.1": 19, **_APX},
    (0x24, 0, _EBX): {"avx10.2": 1},  # a bit of the version's number
    (0x80000001, 0, _ECX): {"sahf": 0, "lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}  # fmt: skip
_XCR0 = -1
_SAVED_REGISTERS = {"avx": 0x6, "avx512f": 0xE6, "egpr": 1 << 19}
"""The system must also save the registers that these bring."""


def _known(architecture: str) -> list[Requirement]:
    known: list[Requirement] = []
    if architecture == "aarch64":
        for entry, bits in cpus.ARM_BITS.items():
            known += [Requirement(feature, entry, 0, 0, 1 << bit) for feature, bit in bits.items()]
        return known
    for word, bits in _CPUID.items():
        known += [Requirement(feature, *word, 1 << bit) for feature, bit in bits.items()]
    return known + [Requirement(feature, _XCR0, 0, 0, bits) for feature, bits in _SAVED_REGISTERS.items()]


def requirements(architecture: str, features: Iterable[str]) -> list[Requirement]:
    needed = set(features)
    found = [each for each in _known(architecture) if each.feature in needed]
    if unknown := sorted(needed - {each.feature for each in found}):
        raise XtirError(
            f"a library cannot tell whether a CPU has {unknown[0]}; add -mattr=-{unknown[0]} to the target"
        )
    return found
