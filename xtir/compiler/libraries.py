"""`xtir.compile_library`: one module, compiled for each of several CPUs, as one library."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from xtir.backends.runtime.library.export import LibraryFile, check_code, write_library
from xtir.compiler.driver import compile
from xtir.compiler.options import gpu_of, target_for
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target, TargetLike
from xtir.passes.manager.module import BaseFunc, IRModule

_DEFAULT_CPUS = {"x86_64": ("x86-64-v2", "x86-64-v3", "x86-64-v4"), "aarch64": ("generic",)}
_DEFAULT_CORES = 8
"""What the schedules divide their work for. The machine that builds a library is not the one that runs it."""


def _targets(target: Target, cpus: Sequence[str] | None) -> list[Target]:
    if isinstance(cpus, str) or (cpus is not None and not (cpus and all(cpus))):
        raise XtirError(f'cpus must be a list of names, such as ["x86-64-v3", "x86-64-v4"], not {cpus!r}')
    if target.is_gpu:
        return [target]
    if cpus is None:
        cpus = [target.mcpu] if target.mcpu or target.mattr else _DEFAULT_CPUS[target.architecture]
    elif target.mcpu:
        raise XtirError("name the CPUs either in the target or in the list of CPUs, and not in both")
    targets: list[Target] = []
    for cpu in dict.fromkeys(cpus):
        own = Target(target.export() | {"mcpu": cpu})
        targets.append(own if own.is_host else Target({"num-cores": _DEFAULT_CORES} | own.export()))
    if len({each.architecture for each in targets}) > 1:
        raise XtirError(f"the CPUs of a library must have one architecture, unlike {', '.join(cpus)}")
    return targets


def compile_library(
    mod: IRModule | BaseFunc,
    path: str | os.PathLike[str],
    target: TargetLike | None = None,
    *,
    cpus: Sequence[str] | None = None,
    **options: Any,
) -> list[str]:
    """Write a `.so`, a `.a` or a `.o` and its header, and give the names of its functions.

    It has code for each of the `cpus`, and picks the best that fits when it is opened. They default to the
    target's own; if that names none, to x86-64-v2, v3 and v4, or to a generic AArch64. The other options are
    those of `compile`.
    """
    file = LibraryFile.at(os.fspath(path))
    if file is None:
        raise XtirError(f"the name of a library ends in .so, .a or .o, unlike {path}")
    mod = IRModule.of(mod)
    targets = _targets(gpu_of(mod) or target_for(mod, target), cpus)
    file.check(targets[0])
    binaries = []
    for each in targets:
        binaries.append(compile(mod, each, **options).binary)
        check_code(binaries[-1])
    write_library(file, binaries)
    return list(binaries[0].exports)
