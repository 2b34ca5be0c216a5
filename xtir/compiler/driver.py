"""`xtir.compile`: graph passes; then a schedule, lowering and code for each distinct kernel; then a link."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import StringAttr

from xtir.backends.backend import Backend
from xtir.backends.cpu.backend import CpuBackend
from xtir.backends.runtime import artifact, cache
from xtir.backends.runtime.binary import Binary, Variants
from xtir.backends.runtime.executable import Executable
from xtir.compiler import workers
from xtir.compiler.jobs import Job, divide, kernel_passes, recipe_of
from xtir.compiler.keys import key_for
from xtir.compiler.options import CompileOptions, gpu_of, target_for
from xtir.compiler.progress import counting
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import paused_gc, walk
from xtir.dialects.signature.variants import Variant
from xtir.dialects.support.errors import WARNING_LOGS, XtirError
from xtir.dialects.support.target import TargetLike
from xtir.passes.manager.base import Pass
from xtir.passes.manager.context import PassContext
from xtir.passes.manager.module import GLOBAL_SYMBOL, RELAX_FUNCTION, BaseFunc, IRModule, VariantSource
from xtir.passes.manager.python_passes import PassLike, as_pass
from xtir.passes.manager.sequences import run_passes
from xtir.passes.pipeline import get_tir_pipeline

if TYPE_CHECKING:
    from xtir.schedule.search.database import Database


def compile(
    mod: IRModule | BaseFunc,
    target: TargetLike | None = None,
    *,
    schedule: str | None = None,
    relax_pipeline: PassLike | str = "default",
    tir_pipeline: PassLike | str = "default",
    progress: bool | None = None,
    emulate: bool = False,
    database: Database | str | os.PathLike[str] | None = None,
) -> Executable:
    """Compile a module, or one function, which is then found as `main` and by its own name.

    `target` defaults to the functions' own, then to `Target.current()`, then to this host. PrimFuncs
    compile as they are written; with `schedule="default"`, the target's DLight rules schedule them first.
    The private kernels of Relax functions are always scheduled. `relax_pipeline` optimizes the graphs and
    `tir_pipeline` lowers the kernels: each is a pass, or the name of a pipeline. A long compile reports its
    `progress` on the standard error stream, by default if that is a terminal. With `emulate`, the code for a
    GPU runs on the GPU executor, which checks it. A tuning `database` implies `schedule="default"`, and has
    its winners replace the rules' schedules.
    """
    if schedule not in (None, "none", "default"):
        raise XtirError(f'schedule must be "default" or "none", not {schedule!r}')
    if schedule is None and database is not None:
        schedule = "default"
    if isinstance(tir_pipeline, str):
        tir_pipeline = get_tir_pipeline(tir_pipeline)
    with cache.writing(), paused_gc(), _in_use(database):
        mod = IRModule.of(mod)
        target = target_for(mod, target)
        host = None
        if not target.is_gpu and (gpu := gpu_of(mod)) is not None:
            host = target
            target = gpu
        if emulate and not target.is_gpu:
            raise XtirError(f'emulate is for a GPU target such as "cuda", not {target}')
        options = CompileOptions(
            target,
            host,
            schedule_all=schedule == "default",
            relax_pipeline=_graph_pipeline(relax_pipeline),
            tir_pipeline=as_pass(tir_pipeline, "tir_pipeline"),
            emulate=emulate,
            progress=progress,
        )
        backend = backend_for(options)
        backend.check_calls(mod)
        sources = {name: func.variants for name, func in mod.functions.items() if func.variants}
        variants = {name: Variants(source.inputs, []) for name, source in sources.items()}
        executable = backend.load(replace(build(mod, options), aliases=_aliases(mod), variants=variants))
    if executable.can_run:
        context = PassContext.current()
        for name, source in sources.items():
            executable[name].compiler = partial(_compile_variant, source, options, context, database)
    return executable


def _compile_variant(
    source: VariantSource,
    options: CompileOptions,
    context: PassContext,
    database: Database | str | os.PathLike[str] | None,
    *call: Any,
) -> tuple[Variant, Executable] | None:
    found = source.variant_for(*call)
    if found is None:
        return None
    variant, mod = found
    with context, _in_use(database):
        return variant, backend_for(options).load(build(mod, options))


def _aliases(mod: IRModule) -> dict[str, str]:
    symbols = {name: func.op.attributes.get(GLOBAL_SYMBOL) for name, func in mod.functions.items()}
    stated = {symbol.data: name for name, symbol in symbols.items() if isinstance(symbol, StringAttr)}
    return {alias: name for alias, name in (stated | mod.aliases).items() if alias != name}


def _in_use(database: Database | str | os.PathLike[str] | None) -> AbstractContextManager[object]:
    if database is None:
        return nullcontext()
    from xtir.schedule.search.database import Database

    return database if isinstance(database, Database) else Database(database, create=False)


def _graph_pipeline(given: PassLike | str) -> Pass | None:
    if given == "default":
        return None
    from xtir.passes.graph_pipeline import get_pipeline

    return as_pass(get_pipeline(given) if isinstance(given, str) else given, "relax_pipeline")


def backend_for(options: CompileOptions) -> Backend:
    if not options.target.is_gpu:
        return CpuBackend(options.target)
    from xtir.backends.gpus import gpu_backend

    return gpu_backend(options.target, options.host, options.emulate)


def _graph_passes(options: CompileOptions) -> list[Pass]:
    """The pipeline, and one for any graphs that it leaves."""
    from xtir.passes.graph_pipeline import default_build_pipeline, get_pipeline

    pipeline = options.relax_pipeline or as_pass(get_pipeline("default"), "relax_pipeline")
    return [pipeline, default_build_pipeline()]


def _own_part(mod: IRModule, options: CompileOptions) -> IRModule:
    """What this process has to compile of a module with graphs."""
    from xtir.compiler.ranks import for_this_rank, meshes_of

    if all(function.is_private(func.op) for func in mod.functions.values()):
        raise XtirError("every function of the module is private, so none could be called")
    if options.target.is_gpu and meshes_of(mod):
        raise XtirError(f"the ranks of a mesh run on CPUs, and not on {options.target.kind}")
    return for_this_rank(mod)


def _planned(mod: IRModule, options: CompileOptions) -> IRModule:
    """With a host plan in the place of each graph."""
    pipeline, rest = _graph_passes(options)
    module = mod.op
    run_passes([pipeline], module)
    if any(op.name == RELAX_FUNCTION for op in module.ops):
        run_passes([rest], module)
    for op in module.ops:
        if op.name == RELAX_FUNCTION:
            raise XtirError("a graph cannot be compiled unless the pass lower-to-plan runs", op)
    return IRModule.taken_from(module)


def lowered(mod: IRModule, options: CompileOptions) -> IRModule:
    """What the back end gets: host plans, and flat kernels. Equal kernels are all kept."""
    with paused_gc(), options.entered():
        if mod.has_graphs:
            mod = _planned(_own_part(mod, options), options)
        jobs, compiled_as = divide(mod, backend_for(options), options)
        for job in jobs:
            mod = mod.with_functions(job.lowered().functions)
        return mod.with_functions({use.name: mod[first] for use, first in compiled_as.items()})


def build(mod: IRModule, options: CompileOptions) -> Binary:
    """The code of a module, not yet loaded."""
    with cache.writing(), paused_gc(), options.entered():
        if not mod.has_graphs:
            return _link(mod, options)
        mod = _own_part(mod, options)
        recipe = recipe_of([*_graph_passes(options), *kernel_passes(options, True)], options)
        if recipe is None or not _uses_cache(options):
            return _link(_planned(mod, options), options)
        targets = [options.target] if options.host is None else [options.target, options.host]
        key = key_for(mod, targets, f"{recipe} {options.schedule_all}", fingerprints={})
        return cache.read(key) or _stored(key, lambda: _link(_planned(mod, options), options))


def _uses_cache(options: CompileOptions) -> bool:
    return options.use_cache and cache.folder() is not None


def _stored(key: str, make: Callable[[], Binary]) -> Binary:
    """What comes with a warning is not kept, so that the warning comes each time."""
    with WARNING_LOGS.entered([]) as log:
        binary = make()
    if not log:
        cache.write(key, artifact.serialized(binary))
    return binary


def _link(mod: IRModule, options: CompileOptions) -> Binary:
    backend = backend_for(options)
    jobs, compiled_as = divide(mod, backend, options)
    with counting(len(jobs), options.progress) as on_done:
        parts = _run(jobs, _uses_cache(options), on_done)
    return backend.link(mod, parts, compiled_as)


def _run(jobs: Sequence[Job], uses_cache: bool, on_done: Callable[[], object]) -> list[Binary]:
    """Each job's code comes from the cache, or else from a worker, or else from this process."""
    parts: dict[int, Binary] = {}
    shareable = [number for number, job in enumerate(jobs) if job.recipe is not None]
    if uses_cache:
        for number in shareable:
            if (found := cache.read(jobs[number].key)) is not None:
                parts[number] = found
                on_done()

    missing = [number for number in shareable if number not in parts]
    count = workers.worker_count(len(missing))
    if count > 1:
        missing.sort(key=lambda number: _size_of(jobs[number]), reverse=True)
        with closing(workers.compile_in_workers([jobs[number] for number in missing], count)) as results:
            for place, data in results:
                number = missing[place]
                parts[number] = artifact.from_bytes(data)
                if uses_cache:
                    cache.write(jobs[number].key, [data])
                on_done()

    for number, job in enumerate(jobs):
        if number not in parts:
            if uses_cache and job.recipe is not None:
                parts[number] = _stored(job.key, job.run)
            else:
                parts[number] = job.run()
            on_done()
    return [parts[number] for number in range(len(jobs))]


def _size_of(job: Job) -> int:
    """The largest jobs start first, so that the workers end together."""
    return sum(len(walk(func.op)) for func in job.mod.functions.values())
