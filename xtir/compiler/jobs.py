"""Divides a module's kernels into jobs that can be compiled apart."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from xtir.backends.backend import Backend, KernelUse
from xtir.backends.runtime.binary import Binary
from xtir.compiler.keys import key_for
from xtir.compiler.options import CompileOptions
from xtir.dialects.core import edits
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels import function
from xtir.dialects.support.caching import cached_property
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import fingerprint
from xtir.passes.manager.base import Pass
from xtir.passes.manager.context import PassContext
from xtir.passes.manager.module import IRModule
from xtir.passes.manager.sequences import cache_key_of, run_passes


def kernel_passes(options: CompileOptions, is_scheduled: bool) -> list[Pass]:
    if not is_scheduled:
        return [options.tir_pipeline]
    from xtir.schedule.dlight.apply import ApplyTargetRules

    return [ApplyTargetRules(), options.tir_pipeline]


def recipe_of(passes: list[Pass], options: CompileOptions) -> str | None:
    """Text that stands for what some passes do, if they may run in another process or not at all.

    The user's own code may have effects, and an instrument wants to see the passes run. For the GPU
    executor, a kernel has PTX that an artifact for its target may lack.
    """
    if PassContext.current().instruments or options.emulate:
        return None
    return cache_key_of(passes)


def _forget_other_targets(module: ModuleOp, target: Target) -> None:
    """The rules would schedule a function for the kind of target, or the GPU, that it names."""
    for op in module.ops:
        attribute = op.attributes.get("target")
        if not isinstance(op, FuncOp) or attribute is None:
            continue
        named = Target(from_attribute(attribute))
        if named.kind != target.kind or named.gpu.name != target.gpu.name:
            edits.pop_attribute(op, "target")


@dataclass
class Job:
    """Kernels that take the same passes to the same back end."""

    mod: IRModule
    backend: Backend
    passes: list[Pass]
    recipe: str | None
    hides_private: bool
    """In a module with graphs, only its plans call a private kernel."""
    fingerprints: Mapping[str, str]

    @cached_property
    def key(self) -> str:
        recipe = f"{self.recipe} {self.hides_private}"
        return key_for(self.mod, [self.backend.target], recipe, self.fingerprints)

    def lowered(self) -> IRModule:
        """Kernels that have been split off their hosts already are taken as they are."""
        kernels = self.mod.prim_funcs
        done = {name: func for name, func in kernels.items() if function.DEVICE_KERNEL in func.op.attributes}
        rest = {name: func for name, func in kernels.items() if name not in done}
        module = IRModule(rest, self.mod.attrs).op
        _forget_other_targets(module, self.backend.target)
        with self.backend.target:
            run_passes(self.passes, module)
        return IRModule.taken_from(module).with_functions(done)

    def run(self) -> Binary:
        lowered = self.lowered()
        exported = list(lowered)
        if self.hides_private:
            for name in self.mod:
                if name not in lowered:
                    raise XtirError(f"the pipeline removed or renamed {name}, which a graph may call")
            exported = [name for name in exported if not function.is_private(lowered[name].op)]
        with self.backend.target:
            return self.backend.emit(lowered, exported)


class Division(NamedTuple):
    jobs: list[Job]
    compiled_as: dict[KernelUse, str]
    """For each kernel, the equal one that a job has."""


def divide(mod: IRModule, backend: Backend, options: CompileOptions) -> Division:
    """A job for each distinct kernel. They stay together if the user's code or a launch looks across."""
    has_graphs = mod.has_graphs
    compiled_as: dict[KernelUse, str] = {}
    fingerprints: dict[str, str] = {}
    first_of: dict[tuple[Backend, str], str] = {}
    groups: dict[tuple[Backend, bool], list[str]] = {}
    for use in backend.uses(mod):
        op = mod[use.name].op
        is_inner = has_graphs and function.is_private(op)
        first = use.name
        if is_inner:
            fingerprints[use.name] = fingerprint(op)
            first = first_of.setdefault((use.backend, fingerprints[use.name]), use.name)
        compiled_as[use] = first
        if first == use.name:
            groups.setdefault((use.backend, is_inner or options.schedule_all), []).append(use.name)

    has_launches = any(function.DEVICE_KERNEL in func.op.attributes for func in mod.prim_funcs.values())
    jobs: list[Job] = []
    for (own_backend, is_scheduled), names in groups.items():
        passes = kernel_passes(options, is_scheduled)
        with own_backend.target:
            recipe = recipe_of(passes, options)
        batches = [[name] for name in names]
        if recipe is None or has_launches:
            batches = [names]
        for batch in batches:
            kernels = IRModule({name: mod[name] for name in batch}, mod.attrs)
            jobs.append(Job(kernels, own_backend, passes, recipe, has_graphs, fingerprints))
    return Division(jobs, compiled_as)
