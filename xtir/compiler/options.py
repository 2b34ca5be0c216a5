"""What a compile is asked to do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.support import gpus
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import GPU_KINDS, Target, TargetLike
from xtir.passes.manager.base import Pass
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.passes.pipeline import LowerSTir


@dataclass(frozen=True)
class CompileOptions:
    target: Target
    host: Target | None = None
    """With this, tensors are on that CPU unless their virtual device is a GPU."""
    schedule_all: bool = False
    """Otherwise the rules schedule only the private kernels of graphs."""
    relax_pipeline: Pass | None = None
    """None is the default one, which only a module with graphs has to import."""
    tir_pipeline: Pass = field(default_factory=LowerSTir)
    emulate: bool = False
    progress: bool | None = None
    use_cache: bool = True

    def __post_init__(self) -> None:
        """The cache's keys and the artifact name the architecture. The GPU executor is no device to ask."""
        object.__setattr__(self, "target", self.target.resolved(gpus.DEFAULT if self.emulate else None))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """The target is the current one, and also what a function or a pass means by a bare `cuda`."""
        gpu = self.target.gpu
        if self.target.kind == "cuda":
            gpu = gpu._replace(
                shared_bytes=self.target.max_shared_memory_per_block, threads=self.target.max_num_threads
            )
        with self.target, gpus.ASSUMED.entered(gpu):
            yield


def target_for(mod: IRModule, given: TargetLike | None = None) -> Target:
    """The given target, or else the functions' own, or else the current one, or else this host."""
    if given is not None:
        return Target(given)
    own = {Target(func.attrs["target"]) for func in mod.functions.values() if "target" in func.attrs}
    if len(own) > 1:
        raise XtirError("the functions name different targets; pass the one to compile for as `target`")
    if own:
        return own.pop()
    return Target.current() or Target("llvm")


def _graph_values(mod: IRModule) -> Iterator[SSAValue]:
    for func in mod.functions.values():
        if not isinstance(func, PrimFunc):
            for op in walk(func.op):
                yield from op.operands
                yield from op.results


def gpu_of(mod: IRModule) -> Target | None:
    """The target of the module's first virtual device that is a GPU, if a tensor is on such a device."""
    types = (value.type for value in _graph_values(mod))
    if not any(isinstance(type, relax.TensorType) and type.device.startswith(GPU_KINDS) for type in types):
        return None
    for info in mod.global_infos.get("vdevice", []):
        if info.kind == "vdevice" and info.target_kind != "llvm":
            return Target(info.target)
    return Target("cuda")
