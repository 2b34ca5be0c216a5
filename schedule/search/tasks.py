"""What is tuned: a kernel at certain sizes on a target, and the keys that the database knows it by."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, field

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp

from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import clone
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.names import name_of
from xtir.dialects.support.target import Target, host_unit
from xtir.passes.analysis.kernels import forget_names
from xtir.passes.manager.module import IRModule, PrimFunc


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _anonymous(func: PrimFunc) -> str:
    copy = clone(func.op)
    copy.sym_name = StringAttr("main")
    copy.sym_visibility = None
    copy.attributes = {k: v for k, v in copy.attributes.items() if k == function.ROOT_ANNOTATIONS}
    forget_names(copy)
    return str(copy)


def structure_of(func: PrimFunc) -> str:
    """Equal for functions that differ only in their names, their positions and their attributes."""
    return _digest(_anonymous(func))


def target_key(target: Target) -> str:
    """All of a target that a good schedule depends on. For this host, that is what is detected of it."""
    if target.is_gpu:
        limits = (target.max_num_threads, target.max_shared_memory_per_block, target.texture_spatial_limit)
        return " ".join(map(str, (target.kind, target.arch, *limits)))
    cpu = target.mcpu
    if target.is_host:
        cpu = f"host/{host_unit().feature}/{target.cache_bytes(1)}/{target.cache_bytes(2)}"
    return " ".join(
        [target.kind, target.architecture, cpu, *sorted(target.mattr), f"{target.num_cores} cores"]
    )


def size_names(op: FuncOp) -> list[str]:
    return [name_of(argument) for argument in op.args if argument.type == INDEX]


@dataclass(eq=False)
class ExtractedTask:
    """A distinct kernel. `weight` says how often one run of its model launches it."""

    task_name: str
    func: PrimFunc
    target: Target
    sizes: dict[str, int] = field(default_factory=dict)
    weight: int = 1

    @property
    def mod(self) -> IRModule:
        return IRModule({"main": self.func})

    @property
    def dispatched(self) -> list[IRModule]:
        return [self.mod]

    @cached_property
    def key(self) -> tuple[str, str, str]:
        return structure_of(self.func), target_key(self.target), json.dumps(list(self.sizes.values()))

    @cached_property
    def family(self) -> str:
        """Equal for kernels that differ only in their numbers."""
        return _digest(re.sub(r"(?<![a-wyz\d])\d+", "", _anonymous(self.func)))
