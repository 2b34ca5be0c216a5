"""The names under which the cache keeps a module or a kernel."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from xtir.backends.llvm.needs import needs_of
from xtir.backends.runtime.cache import compiler_digest
from xtir.dialects import relax
from xtir.dialects.kernels.expansion import partly_expanded
from xtir.dialects.kernels.function import is_known
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.support import plugins
from xtir.dialects.support.errors import location_of
from xtir.dialects.support.target import Target, thread_count
from xtir.passes.analysis.kernels import fingerprint, labels_of
from xtir.passes.manager.context import PassContext
from xtir.passes.manager.module import BaseFunc, IRModule, PrimFunc

_plugins_digest = cache(plugins.digest)


def _digest_of(array: relax.Array) -> str | bytes:
    return "omitted" if array.values is None else array.digest


def _graph_parts(func: BaseFunc) -> list[str | bytes]:
    """Its text, the positions that its errors show, and its weights."""
    positions: list[tuple[str, int, int]] = []
    arrays: list[relax.Array] = []
    for op in walk(func.op):
        if (at := location_of(op)) is not None:
            positions.append((at.filename.data, at.line.data, at.column.data))
        value = op.properties.get("value")
        if isinstance(value, relax.ArrayAttr):
            arrays.append(value.data)
    with ThreadPoolExecutor(thread_count()) as pool:
        digests = list(pool.map(_digest_of, arrays))
    return [str(func.op), repr(positions), *digests]


def _kernel_parts(func: PrimFunc, known_fingerprint: str | None) -> Iterator[str]:
    """Its text, and what the ops of other dialects in it expand to."""
    yield known_fingerprint or fingerprint(func.op)
    yield labels_of(func.op)
    in_own_ops = partly_expanded(func.op, keeps=is_known)
    if in_own_ops is not func.op:
        yield fingerprint(in_own_ops)


def _module_parts(mod: IRModule, fingerprints: Mapping[str, str]) -> Iterator[str | bytes]:
    yield repr((mod.attrs, mod.global_infos))
    for name, func in mod.functions.items():
        yield name
        if isinstance(func, PrimFunc):
            yield from _kernel_parts(func, fingerprints.get(name))
        else:
            yield from _graph_parts(func)


def _machine_of(target: Target) -> str:
    caches = [target.cache_bytes(level) for level in (1, 2, 3)]
    return repr((target.attrs, needs_of(target), target.num_cores, caches))


def key_for(mod: IRModule, targets: Iterable[Target], recipe: str, fingerprints: Mapping[str, str]) -> str:
    """For `mod` as this compiler translates it, in the current context, by the passes that `recipe` lists.

    `fingerprints` are those of its kernels that have been taken already.
    """
    digest = hashlib.sha256(compiler_digest() + _plugins_digest())
    setup = [recipe, PassContext.current().cache_key(), *map(_machine_of, targets)]
    for part in (*setup, *_module_parts(mod, fingerprints)):
        data = part if isinstance(part, bytes) else part.encode(errors="surrogatepass")
        digest.update(hashlib.sha256(data).digest())
    return digest.hexdigest()[:40]
