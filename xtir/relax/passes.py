"""The passes that take Python objects as their options: values, callbacks and tuning databases."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.passes.manager.base import Pass
from xtir.passes.manager.module import Function, IRModule
from xtir.passes.manager.python_passes import function_pass, module_pass
from xtir.passes.manager.sequences import Sequential
from xtir.passes.relax import legalize_ops
from xtir.relax import dpl
from xtir.relax.block_builder import BlockBuilder
from xtir.relax.expr_functor import PyExprMutator
from xtir.script.ir_builder.relax import nodes, operators, rebuilding
from xtir.script.ir_builder.sizes import to_size

Legalize = Callable[[BlockBuilder, nodes.Call], Any]


def _graph(mod: IRModule, name: str) -> Function:
    if name not in mod or not isinstance(mod[name], Function):
        raise XtirError(f"the module has no Relax function {name}{did_you_mean(name, mod)}")
    return mod[name]


def _graphs(mod: IRModule) -> dict[str, Function]:
    return {name: func for name, func in mod.functions_items() if isinstance(func, Function)}


def BindParams(func_name: str, params: Mapping[Any, object]) -> Pass:
    """Makes constants of some parameters of a function, which are given by name or as variables."""

    def bind(mod: IRModule, _: object) -> IRModule:
        return mod.with_functions({func_name: _graph(mod, func_name).bind_params(params)})

    return module_pass(bind, name="BindParams")


def BindSymbolicVars(binding_map: Mapping[Any, object], func_name: str | None = None) -> Pass:
    """Gives values to symbolic sizes: in one function, or in all that have them."""

    def bind(mod: IRModule, _: object) -> IRModule:
        if func_name is not None:
            return mod.with_functions({func_name: _graph(mod, func_name).bind_symbolic_vars(binding_map)})
        unused = dict(binding_map)
        for name, func in _graphs(mod).items():
            own = {key: value for key, value in binding_map.items() if to_size(key).atom in func.op.sizes}
            unused = {key: value for key, value in unused.items() if key not in own}
            mod = mod.with_functions({name: func.bind_symbolic_vars(own)})
        if unused:
            raise XtirError(f"no function has the symbolic size {next(iter(unused))}")
        return mod

    return module_pass(bind, name="BindSymbolicVars")


def dataflowblock_pass(pass_func: Any = None, *args: Any, **options: Any) -> Any:
    """As `function_pass`, of a function `(block, mod, ctx)` or of a class with `transform_dataflowblock`."""
    if pass_func is None:
        return lambda defined: dataflowblock_pass(defined, *args, **options)
    options.setdefault("name", pass_func.__name__)
    if not isinstance(pass_func, type):
        return function_pass(partial(_rewrite_blocks, pass_func), *args, **options)

    def transform_function(self: Any, func: Function, mod: IRModule, context: object) -> Function:
        return _rewrite_blocks(self.transform_dataflowblock, func, mod, context)

    members = {"transform_function": transform_function}
    return function_pass(type(pass_func.__name__, (pass_func,), members), *args, **options)


def _rewrite_blocks(rewrite: Callable[..., Any], func: Function, mod: IRModule, context: object) -> Function:
    """A mutator emits a block as it visits it, and gives an empty one."""

    def emit_body() -> object:
        body = func.body
        for block in body.blocks:
            if isinstance(block, nodes.DataflowBlock):
                block = rewrite(block, mod, context)
            if not isinstance(block, nodes.BindingBlock):
                raise XtirError(f"a dataflowblock_pass must return a block, not {type(block).__name__}")
            if block.bindings:
                nodes.emit_block(block, nodes.emit_binding)
        return body.body

    return rebuilding.rebuilt(func, emit_body, mod)


class _CustomLegalizer(PyExprMutator):
    def __init__(self, mod: IRModule, rules: Mapping[str, Legalize]) -> None:
        super().__init__(mod)
        self.rules = rules

    def visit_call_(self, expr: Any) -> Any:
        call = self.visit_expr_post_order(expr)
        rule = self.rules.get(call.op.name) if isinstance(call.op, nodes.Op) else None
        return call if rule is None else rule(self.builder_, call)


def LegalizeOps(
    customize_legalize_map: Mapping[str, Legalize] | None = None,
    skip_ops: Sequence[str] | None = None,
    enable_warning: bool = False,
    *,
    keep_views: bool = False,
) -> Pass:
    """The pass `legalize-ops`. An operator in the map first becomes what `rule(builder, call)` gives.

    Each operator has a kernel, so there is nothing for `enable_warning` to report.
    """
    built_in = legalize_ops.LegalizeOps(skip_ops=tuple(skip_ops or ()) or None, keep_views=keep_views)
    rules = {
        name: rule for name, rule in (customize_legalize_map or {}).items() if name not in (skip_ops or ())
    }
    if not rules:
        return built_in
    for name in rules:
        nodes.Op.get(name)

    def legalize(mod: IRModule, _: object) -> IRModule:
        legalizer = _CustomLegalizer(mod, rules)
        for name, func in _graphs(mod).items():
            legalizer.builder_.update_func(name, legalizer.visit_expr(func))
        return legalizer.builder_.get()

    return Sequential([module_pass(legalize, name="CustomLegalizeOps"), built_in], name="LegalizeOps")


def FuseTransposeMatmul() -> Pass:
    """Turns a product with a transposed matrix into an `einsum`, which reads the matrix where it is."""
    data, matrix = dpl.wildcard(), dpl.wildcard()
    transposed = dpl.is_op("relax.permute_dims")(matrix)
    product = dpl.is_op("relax.matmul")(data, transposed)

    def rewrite(call: nodes.Call, matches: Mapping[dpl.DFPattern, Any]) -> Any:
        is_swap = matches[matrix].ty.ndim == 2 and matches[transposed].attrs.axes in (None, (1, 0), (-1, -2))
        if not is_swap or call.attrs.out_dtype is not None:
            return call
        return operators.FUNCTIONS["einsum"]([matches[data], matches[matrix]], "...k,jk->...j")

    def fuse(mod: IRModule, _: object) -> IRModule:
        graphs = _graphs(mod).items()
        return mod.with_functions({name: dpl.rewrite_call(product, rewrite, func) for name, func in graphs})

    return module_pass(fuse, name="FuseTransposeMatmul")


def _tuning_pass(
    name: str, work_dir: str | os.PathLike[str], op_names: Sequence[str] | None, **options: Any
) -> Pass:
    def tune(mod: IRModule, _: object) -> IRModule:
        from xtir.tuning import api

        calls = [
            call.callee.data for func in _graphs(mod).values() for call in find(func.op, relax.CallTIROp)
        ]
        kernels = {key: func for key, func in mod.prim_funcs.items() if api.is_named(key, op_names)}
        if not kernels:
            raise XtirError(f"{name} finds no PrimFunc to tune; run LegalizeOps or the zero pipeline first")
        search_options = dict(options)
        tasks = api.extract_tasks(IRModule(kernels), sizes=search_options.pop("sizes", None))
        for task in tasks:
            task.weight = max(task.weight, calls.count(task.task_name))
        api.search(tasks, work_dir, **search_options)
        return mod

    return module_pass(tune, name=name)


def MetaScheduleTuneTIR(work_dir: str | os.PathLike[str], max_trials_global: int, **options: Any) -> Pass:
    """Tunes the module's PrimFuncs for the current target, with the options of `tune_tir`."""
    return _tuning_pass("MetaScheduleTuneTIR", work_dir, None, max_trials_global=max_trials_global, **options)


def MetaScheduleTuneIRMod(
    params: Mapping[str, object] | None,
    work_dir: str | os.PathLike[str],
    max_trials_global: int,
    max_trials_per_task: int | None = None,
    op_names: Sequence[str] | None = None,
    **options: Any,
) -> Pass:
    """As `MetaScheduleTuneTIR`, for the kernels named like one of `op_names`. It needs no `params`."""
    limits = {"max_trials_global": max_trials_global, "max_trials_per_task": max_trials_per_task}
    return _tuning_pass("MetaScheduleTuneIRMod", work_dir, op_names, **limits, **options)


def MetaScheduleApplyDatabase(
    work_dir: str | os.PathLike[str] | None = None, enable_warning: bool = False
) -> Pass:
    """Gives each PrimFunc the best schedule in the database of `work_dir`, or in the current one."""

    def apply(mod: IRModule, _: object) -> IRModule:
        from xtir.tuning import api

        return api.apply_database(mod, None if work_dir is None else Path(work_dir), enable_warning)

    return module_pass(apply, name="MetaScheduleApplyDatabase")
