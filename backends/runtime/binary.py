"""Compiled code with all that is needed to call it, apart from any process."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xtir.backends.llvm.needs import Needs
from xtir.backends.llvm.program import LlvmProgram
from xtir.backends.runtime.failures import FailureRecord
from xtir.dialects.signature import Signature, stored
from xtir.dialects.signature.variants import Inputs, Variant
from xtir.dialects.support.target import Target

if TYPE_CHECKING:
    from xtir.backends.runtime.devices.code import DeviceCode


@dataclass
class Unit:
    """One object file."""

    program: LlvmProgram
    failures: dict[str, list[FailureRecord]] = field(default_factory=dict)
    """For the symbol of each kernel or plan in it."""
    externals: list[str] = field(default_factory=list)
    """The C functions and the timers that it uses."""


@dataclass
class Export:
    """A function that can be called."""

    signature: Signature
    callee: str
    """The symbol that its entry launches; for a GPU, the name of its plan."""

    @staticmethod
    def of(signature: Signature, callee: str) -> Export:
        """With the signature as it is stored, which keeps no IR alive."""
        return Export(stored.from_json(stored.to_json(signature)), callee)


class Variants(NamedTuple):
    inputs: Inputs
    kept: list[tuple[Variant, Binary]]
    """Each has the function as its `main`."""


@dataclass
class Binary:
    target: Target
    units: list[Unit] = field(default_factory=list)
    exports: dict[str, Export] = field(default_factory=dict)
    constants: list[np.ndarray] = field(default_factory=list)
    """The arrays that the plans refer to by number."""
    needs: Needs | None = None
    """What the code needs of a machine, if that does not follow from the target on this one."""
    device: DeviceCode | None = None
    """For a GPU. The units are then the kernels that its plans run on the CPU."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Other names of exports."""
    variants: dict[str, Variants] = field(default_factory=dict)
    """For the exports that may have any."""

    @property
    def failures(self) -> dict[str, list[FailureRecord]]:
        tables: dict[str, list[FailureRecord]] = {}
        for unit in self.units:
            tables.update(unit.failures)
        return tables
