"""Compiles for a GPU: host functions and plans stay as IR for the driver, and kernels become PTX or C."""

from __future__ import annotations

from functools import partial

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp

from xtir.backends.devices.code import DeviceCode
from xtir.backends.llvm.abi import symbol_for
from xtir.backends.llvm.machine import needs_of
from xtir.backends.runtime.binary import Binary, Entry
from xtir.compiler import scheduled
from xtir.dialects import function, plan
from xtir.dialects.rewriting import find, paused_gc
from xtir.dialects.target import Target
from xtir.models import Options, cached, compile_kernel
from xtir.passes.analysis.kernels import fingerprint
from xtir.passes.gpu.split_host_device import SplitHostDevice
from xtir.passes.graph_pipeline import LowerRelax
from xtir.script.module import HostPlan, IRModule


def compile_functions(mod: IRModule, schedule: bool, options: Options) -> Binary:
    """For a module of PrimFuncs. Kernels that have been split off already are taken as they are."""
    with paused_gc():
        done = {name: f for name, f in mod.prim_funcs.items() if function.DEVICE_KERNEL in f.op.attributes}
        rest = IRModule({name: func for name, func in mod.prim_funcs.items() if name not in done})
        lowered = options.lower(scheduled(rest) if schedule else rest).with_functions(done)
        functions = {name: func.op for name, func in SplitHostDevice()(lowered).prim_funcs.items()}
        code = DeviceCode.of(functions, options.target, options.emulate)
    entries = {name: Entry.of_kernel(host, name) for name, host in code.hosts.items()}
    return Binary(options.target, [], entries, device=code)


def _add_for_cpu(binary: Binary, name: str, mod: IRModule, schedule: bool, options: Options) -> None:
    func, host = mod[name], options._replace(target=options.host or Target("llvm"))
    with host.target:
        parts = [name, fingerprint(func.op, exact=True), str(schedule)]
        binary.units += cached(parts, partial(compile_kernel, func, name, schedule, host), host).units
    written = {parameter.value for parameter in function.parameters(func.op) if parameter.written}
    assert binary.device is not None
    binary.device.on_cpu[name] = symbol_for(name), [argument in written for argument in func.op.args]
    binary.needs = needs_of(host.target)


def compile_model(mod: IRModule, options: Options) -> Binary:
    mod, code = LowerRelax()(mod), DeviceCode()
    binary, distinct = Binary(options.target, [], {}, device=code), dict[tuple[str, bool], str]()
    plans: dict[str, FuncOp] = {name: f.op for name, f in mod.functions_items() if isinstance(f, HostPlan)}
    for op in (op for host in plans.values() for op in find(host, plan.LaunchOp)) if options.host else ():
        op.device = op.device or StringAttr("llvm")
    launches = {(op.callee.data, op.on_cpu) for host in plans.values() for op in find(host, plan.LaunchOp)}
    for number, (name, func) in enumerate(mod.prim_funcs.items(), 1):
        options.progress.show(f"compiling kernel {number} of {len(mod.prim_funcs)}: {name}")
        private = function.is_private(func.op)
        kind = fingerprint(func.op), private or options.schedule_all
        if (name, True) in launches:
            _add_for_cpu(binary, name, mod, kind[1], options)
        if (name, False) in launches or not private:
            if kind not in distinct:
                own = IRModule({name: func})
                parts = [name, fingerprint(func.op, exact=True), str(kind[1])]
                found = cached(parts, partial(compile_functions, own, kind[1], options), options).device
                assert found is not None
                code.hosts |= found.hosts
                code.kernels |= found.kernels
                distinct[kind] = name
            code.aliases[name] = distinct[kind]
        if not private:
            binary.entries[name] = Entry.of_kernel(func.op, name)
    for name, host in plans.items():
        plan.check_plan(code.hosts.setdefault(name, host))
        if not function.is_private(host):
            binary.entries[name] = Entry(name, host.attributes[function.PLAN])
    binary.constants = [op.value.data.require() for op in code.constant_ops()]
    return binary
