"""Compiles modules with Relax functions: the graph pipeline, then each distinct kernel, then the plans."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from xtir.backends import cache
from xtir.backends.llvm.abi import symbol_for
from xtir.backends.llvm.convert import declarations
from xtir.backends.llvm.plans import Plans
from xtir.backends.llvm.program import Program
from xtir.backends.runtime.binary import Binary, Entry, Unit, failures_of
from xtir.compiler import scheduled
from xtir.dialects import function, plugins, relax
from xtir.dialects.errors import XtirError, location_of
from xtir.dialects.relax.distributed import meshes_in
from xtir.dialects.relax.meshes import Mesh
from xtir.dialects.rewriting import paused_gc, walk
from xtir.dialects.target import GPU_KINDS, Target
from xtir.passes.analysis.kernels import fingerprint
from xtir.passes.context import PassContext
from xtir.passes.pipeline import LowerSTir
from xtir.passes.sequences import Transform
from xtir.script.module import HostPlan, IRModule, PrimFunc

_QUIET_SECONDS = 1
_SECONDS_BETWEEN_LINES = 5


class Progress:
    """One line that rewrites itself on a terminal, and else a line every few seconds."""

    def __init__(self, wanted: bool | None) -> None:
        self.on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self.enabled = self.on_terminal if wanted is None else wanted
        self.start = time.monotonic()
        self.next = self.start + _QUIET_SECONDS

    def show(self, text: str) -> None:
        if self.enabled and (now := time.monotonic()) >= self.next:
            line = f"{text[:66]} ({now - self.start:.0f} s)"
            print(f"\r\x1b[K{line}" if self.on_terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
            self.next = now + _SECONDS_BETWEEN_LINES * (not self.on_terminal)

    def close(self) -> None:
        if self.enabled and self.on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _identity(mod: IRModule) -> Iterator[str | bytes]:
    """All that the compiled module depends on: its text, its weights, and the positions that errors show."""
    for func in mod.functions.values():
        ops = walk(func.op)
        yield str(func.op)
        yield repr(
            [(at.filename.data, at.line.data, at.column.data) for op in ops if (at := location_of(op))]
        )
        for op in ops:
            if isinstance(value := op.properties.get("value"), relax.ArrayAttr):
                yield value.data.values is not None and value.data.digest or "omitted"


class Options(NamedTuple):
    target: Target
    lower: Transform
    schedule_all: bool
    emulate: bool
    progress: Progress
    host: Target | None = None
    """With this, tensors are on that CPU unless their virtual device is a GPU."""


def gpu_of(mod: IRModule) -> Target | None:
    """The target of the module's first virtual device that is a GPU, if a tensor is on such a device."""
    values = (
        value
        for func in mod.functions.values()
        for op in walk(func.op)
        for value in (*op.operands, *op.results)
    )
    if not any(isinstance(v.type, relax.TensorType) and v.type.device.startswith(GPU_KINDS) for v in values):
        return None
    declared = (info for info in mod.global_infos.get("vdevice", []) if info.kind == "vdevice")
    return Target(next((info.target for info in declared if info.target_kind != "llvm"), "cuda"))


def cached(parts: Iterable[str | bytes], build: Callable[[], Binary], options: Options) -> Binary:
    """No key can stand for the user's own code, and an instrument wants to see the passes run.

    The GPU executor runs IR, which the cache does not keep.
    """
    context = PassContext.current()
    own_code = options.lower != LowerSTir() or context.instruments or context.option("tirx.add_lower_pass")
    if own_code or (options.emulate and options.target.is_gpu) or cache.folder() is None:
        return build()
    if not all(plugins.is_installed(type(rule).__module__) for rule in plugins.added_rules):
        return build()
    tuned = [rule.digest() for rule in plugins.scoped_rules.get()]
    return cache.cached(cache.key_for(options.target, chain(parts, plugins.sources(), tuned)), build)


def compile_kernel(func: PrimFunc, name: str, schedule: bool, options: Options) -> Binary:
    with paused_gc():
        mod, target, lower = IRModule({name: func}), options.target, options.lower
        return Binary(
            target, [Unit.of_kernels([lower(scheduled(mod) if schedule else mod)[name].op], target)], {}
        )


def _compile(mod: IRModule, options: Options) -> Binary:
    from xtir.passes.graph_pipeline import LowerRelax

    mod, target = LowerRelax()(mod), options.target
    binary, symbols, distinct = Binary(target, [], {}), dict[str, str](), dict[tuple[str, bool], str]()
    for number, (name, func) in enumerate(mod.prim_funcs.items(), 1):
        options.progress.show(f"compiling kernel {number} of {len(mod.prim_funcs)}: {name}")
        private = function.is_private(func.op)
        if (kind := (fingerprint(func.op), private or options.schedule_all)) not in distinct:
            parts = [name, fingerprint(func.op, exact=True), str(kind[1])]
            build = partial(compile_kernel, func, name, kind[1], options)
            binary.units += cached(parts, build, options).units
        symbols[name] = distinct.setdefault(kind, symbol_for(name))
        if not private:
            binary.entries[name] = Entry.of_kernel(func.op, symbols[name])
    hosts = {name: func.op for name, func in mod.functions_items() if isinstance(func, HostPlan)}
    plans = Plans(list(hosts.values()), symbols)
    program, failures = (
        Program.of([*plans.functions, *declarations(plans.functions)], target),
        failures_of(plans.failures),
    )
    binary.units.append(Unit(program, {symbol_for(name): failures for name in hosts}, plans.externals))
    binary.constants = [array.require() for array in plans.constants]
    for name, host in hosts.items():
        if not function.is_private(host):
            binary.entries[name] = Entry(symbol_for(name), host.attributes[function.PLAN])
    return binary


def meshes_of(mod: IRModule) -> list[Mesh]:
    return [mesh for func in mod.functions.values() for mesh in meshes_in(func.op)]


def for_rank(mod: IRModule, rank: int) -> IRModule:
    """A module on a mesh as one rank runs it, with that rank's part of the weights."""
    from xtir.passes.graph_pipeline import TO_SPMD
    from xtir.passes.relax.lower_to_rank import LowerToRank

    for step in (*TO_SPMD, LowerToRank(rank)):
        mod = step.transform(mod)
    return mod


def for_this_rank(mod: IRModule) -> IRModule:
    """Outside an MPI job that is rank 0."""
    if not (meshes := meshes_of(mod)):
        return mod
    from xtir.backends.runtime import mpi

    if mpi.is_launched() and mpi.world().size > 1:
        mpi.require_ranks(meshes, "the module")
    return for_rank(mod, mpi.own_rank())


def compile_graphs(mod: IRModule, options: Options) -> Binary:
    if all(function.is_private(func.op) for func in mod.functions.values()):
        raise XtirError("every function of the module is private, so none could be called")
    build = _compile
    if options.target.is_gpu:
        if meshes_of(mod):
            raise XtirError(f"the ranks of a mesh run on CPUs, and not on {options.target.kind}")
        from xtir.gpu import compile_model as build
    try:
        return cached(
            chain(_identity(mod), [str((options.schedule_all, options.host))]),
            partial(build, mod, options),
            options,
        )
    finally:
        options.progress.close()
        cache.trim()
