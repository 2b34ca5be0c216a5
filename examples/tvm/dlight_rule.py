"""A DLight rule of one's own, which schedules the kernels of a model that have no reduction."""

import numpy as np

import xtir as tvm
from xtir import relax, s_tir
from xtir.s_tir import dlight as dl
from xtir.script import ir as I
from xtir.script import relax as R


class Elementwise(dl.ScheduleRule):
    """Fuses the loops, runs strips of them in parallel, and makes a vector of each strip."""

    def __init__(self, lanes):
        self.lanes = lanes

    def apply(self, func, target, tunable):
        sch = s_tir.Schedule(func)
        blocks = dl.normalize_prim_func(sch)
        if blocks is None or not all(block.is_injective() for block in blocks):
            return None
        for block in dl.try_inline(sch, blocks):
            strips, lanes = sch.split(sch.fuse(*sch.get_loops(block.block_rv)), [None, self.lanes])
            sch.parallel(strips)
            sch.vectorize(lanes)
        return sch


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((6, 20), "float32"), y: R.Tensor((20,), "float32")):
        with R.dataflow():
            totals = R.sum(x, axis=1)
            gated = R.multiply(R.sigmoid(R.add(x, y)), x)
            R.output(totals, gated)
        return totals, gated


target = tvm.target.Target("llvm")
with target:
    mod = dl.ApplyDefaultSchedule(Elementwise(lanes=4))(relax.get_pipeline("zero")(Model))

kernels = [func for _, func in mod.functions_items() if isinstance(func, tvm.tirx.PrimFunc)]
scheduled = [func for func in kernels if "tirx.is_scheduled" in func.attrs]
assert all("T.vectorized" in func.script() for func in scheduled)
print(f"the rule fits {len(scheduled)} of {len(kernels)} kernels")

random = np.random.default_rng(0)
x, y = random.normal(size=(6, 20)).astype("float32"), random.normal(size=20).astype("float32")
vm = relax.VirtualMachine(tvm.compile(mod, target), tvm.cpu())
totals, gated = vm["main"](tvm.runtime.tensor(x), tvm.runtime.tensor(y))
np.testing.assert_allclose(totals.numpy(), x.sum(1), atol=1e-5)
np.testing.assert_allclose(gated.numpy(), x / (1 + np.exp(-x - y)), atol=1e-5)
print(f"the sum is {gated.numpy().sum():.3f}")
