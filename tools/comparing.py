"""Runs the functions of a module before and after a pass, for `xtir-opt --check-results`."""

from __future__ import annotations

from copy import deepcopy

from xdsl.dialects.builtin import ModuleOp

from xtir.dialects.executor.samples import changed_result, sample_inputs, sample_sizes
from xtir.dialects.kernels import function
from xtir.dialects.support.errors import ExecutionError, XtirError
from xtir.passes.manager.module import BaseFunc, HostPlan, IRModule, PrimFunc
from xtir.passes.support.intrinsics import as_executed


def _call(mod: IRModule, name: str, arguments: list[object]) -> object:
    """A plan has no executor, so it is compiled."""
    from xtir.reference import execute_graph

    if isinstance(mod[name], HostPlan):
        from xtir.compiler import compile

        return compile(mod, "llvm")[name](*deepcopy(arguments))
    return execute_graph(mod, name, *arguments)


def _changed_graph(old: IRModule, new: IRModule, name: str) -> str | None:
    from xtir.compiler.ranks import meshes_of
    from xtir.dialects.executor.graphs import result_difference, signature_of

    signature = signature_of(old[name].op)
    known = sample_sizes(signature, {}, max((mesh.size for mesh in meshes_of(old)), default=1))
    arguments = sample_inputs(signature, 0, {size.value: value for size, value in known.items()})
    try:
        expected = _call(old, name, arguments)
    except ExecutionError as error:
        message = f"results cannot be compared, as the function fails on seeded arguments: {error.message}"
        raise XtirError(message, error.location) from None
    try:
        return result_difference(expected, _call(new, name, arguments))
    except ExecutionError as error:
        return f"the function now fails: {error.message}"


def _needs_ranks(func: BaseFunc) -> bool:
    """Whether only an MPI job could run it."""
    from xtir.dialects.plan import Header
    from xtir.dialects.relax.distributed import spmd_of

    if isinstance(func, HostPlan):
        return Header.of(func.op.attributes[function.PLAN]).on_mesh is not None
    spmd = spmd_of(func.op)
    return spmd is not None and spmd.rank is not None


def changed_function(before: ModuleOp, after: ModuleOp) -> tuple[BaseFunc, str] | None:
    """The first function whose results differ, and how. Kernels count through their callers."""
    old, new = (IRModule.from_op(module, skip_foreign=True) for module in (before, after))
    has_graphs = old.has_graphs
    kernels = [{name: func.op for name, func in mod.prim_funcs.items()} for mod in (old, new)]
    for name, func in old.functions_items():
        inner = (has_graphs and function.is_private(func.op)) or function.DEVICE_KERNEL in func.op.attributes
        if inner or name not in new or _needs_ranks(new[name]):
            continue
        if isinstance(func, PrimFunc):
            change = changed_result(as_executed(func.op), as_executed(new[name].op), kernels)
        else:
            change = _changed_graph(old, new, name)
        if change is not None:
            return func, change
    return None
