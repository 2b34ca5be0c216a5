"""What the three sources of programs share: a case, its arguments, and TVM's own run of it on the CPU."""

from dataclasses import dataclass

import numpy as np
import tvm

CPU = tvm.target.Target("llvm")
GPU = tvm.target.Target(
    {"kind": "cuda", "arch": "sm_80", "max_shared_memory_per_block": 49152, "max_threads_per_block": 1024}
)


@dataclass
class Case:
    func: object
    target: object
    arguments: list
    expected: list
    """The arguments after the call."""
    config: dict | None = None
    """For the pass context in which TVM lowers it."""


def random_array(rng, shape, dtype):
    """Integers are valid indices of any axis that the cases have."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if "int" in dtype:
        return np.asarray(rng.integers(0, 3, shape), dtype)
    return np.asarray(rng.uniform(-1, 1, shape), dtype)


def random_arguments(func, sizes=None):
    """An array for each parameter. `sizes` has the values of the symbolic sizes, by their names."""
    rng = np.random.default_rng(0)

    def number(extent):
        return int(extent) if isinstance(extent, tvm.tirx.IntImm) else sizes[extent.name]

    return [random_array(rng, list(map(number, param.shape)), str(param.dtype)) for param in func.params]


def as_main(func):
    return func.with_attr("global_symbol", "main")


def run_in_tvm(func, arguments):
    """The arguments after a run on the CPU."""
    given = [tvm.runtime.tensor(a) if isinstance(a, np.ndarray) else a for a in arguments]
    tvm.compile(tvm.IRModule({"main": as_main(func)}), CPU)["main"](*given)
    return [value.numpy() if isinstance(a, np.ndarray) else a for a, value in zip(arguments, given)]


def legalized(operator, *operands, fused=False):
    """The kernel of `operator`, a function of Relax tensors. An operand is a shape, or a shape and a dtype."""
    relax = tvm.relax
    types = [operand if isinstance(operand[-1], str) else (operand, "float32") for operand in operands]
    variables = [relax.Var(f"x{n}", relax.TensorType(*type)) for n, type in enumerate(types)]
    builder = relax.BlockBuilder()
    with builder.function("graph", variables):
        with builder.dataflow():
            result = builder.emit_output(operator(*variables))
        builder.emit_func_output(result)
    mod = relax.transform.LegalizeOps()(builder.get())
    if fused:
        for step in ("AnnotateTIROpPattern", "FuseOps", "FuseTIR", "DeadCodeElimination"):
            mod = getattr(relax.transform, step)()(mod)
    (kernel,) = (func for func in mod.functions.values() if isinstance(func, tvm.tirx.PrimFunc))
    return kernel
