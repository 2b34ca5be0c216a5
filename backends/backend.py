"""What the compile driver asks of a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.func import FuncOp

from xtir.backends.runtime.binary import Binary
from xtir.backends.runtime.executable import Executable
from xtir.dialects.support.target import Target
from xtir.passes.manager.module import HostPlan, IRModule


def plans_of(mod: IRModule) -> dict[str, FuncOp]:
    return {name: func.op for name, func in mod.functions.items() if isinstance(func, HostPlan)}


class KernelUse(NamedTuple):
    """A kernel, and a back end that it runs on."""

    name: str
    backend: Backend


@dataclass(frozen=True)
class Backend(ABC):
    target: Target

    def check_calls(self, mod: IRModule) -> None:
        """Refuse a call that could not be loaded, while the error can still point at it."""
        return

    def uses(self, mod: IRModule) -> list[KernelUse]:
        """What has to be compiled of a module whose graphs have become plans."""
        return [KernelUse(name, self) for name in mod.prim_funcs]

    @abstractmethod
    def emit(self, lowered: IRModule, exported: Collection[str]) -> Binary:
        """The code of some kernels, with an entry for the `exported` ones. A worker process may run this."""

    @abstractmethod
    def link(self, mod: IRModule, parts: Sequence[Binary], compiled_as: Mapping[KernelUse, str]) -> Binary:
        """Join what `emit` gave to the plans of `mod`. Of equal kernels, one is compiled for them all."""

    @abstractmethod
    def load(self, binary: Binary) -> Executable:
        """Make what `link` gave callable in this process."""
