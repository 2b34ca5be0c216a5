"""`xtir.execute`: the reference executors, which define what programs compute."""

from __future__ import annotations

from functools import partial
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects import executor
from xtir.dialects.executor.interpreter import run_function
from xtir.passes.manager.module import BaseFunc, Function, IRModule, PrimFunc
from xtir.passes.support.intrinsics import as_executed


def execute_graph(module: IRModule, name: str, /, *arguments: object, **named: object) -> Any:
    """The result of a Relax function of the module. No argument is changed."""
    from xtir.dialects.executor.graphs import run_graph  # Relax takes a while to import

    def run(mod: IRModule, name: str, /, *arguments: object, **named: object) -> Any:
        functions = {key: func.op for key, func in mod.functions.items()}
        return run_graph(functions, name, arguments, named, as_executed)

    source = module[name].variants if name in module else None
    if source is None:
        return run(module, name, *arguments, **named)

    from xtir.backends.runtime.variants import VariedFunction

    def variant_for(*call: Any) -> Any:
        found = source.variant_for(*call)
        return found and (found[0], partial(run, found[1], "main"))

    function = VariedFunction(partial(run, module, name), source.inputs)
    function.compiler = variant_for
    return function(*arguments, **named)


def execute(function: IRModule | BaseFunc | Operation, /, *arguments: object, **named: object) -> Any:
    """Run a `PrimFunc` in place, or return the result of a Relax function. A module stands for its `main`."""
    if isinstance(function, IRModule | Function) and "main" in (mod := IRModule.of(function)):
        function = IRModule({**mod.functions, "main": mod["main"]})
    main = function.functions.get("main") if isinstance(function, IRModule) else function
    if isinstance(main, Function):
        return execute_graph(IRModule.from_expr(function), "main", *arguments, **named)
    if isinstance(function, IRModule) and "main" in function:
        kernels = {name: func.op for name, func in function.prim_funcs.items()}
        return run_function(as_executed(kernels["main"]), arguments, named, kernels)
    if isinstance(function, PrimFunc):
        function = function.op
    if isinstance(function, FuncOp):
        function = as_executed(function)
    return executor.execute(function, *arguments, **named)
