"""A schedule primitive, a tensor intrinsic and a DLight rule. Importing this module registers them."""

from dense.dialect import ReverseOp
from xtir import s_tir
from xtir.plugin import Analysis, Step, obstacle, primitive, register_rule, substitute
from xtir.s_tir import dlight as dl
from xtir.script import tirx as T

WIDTH = 8


@primitive(ReverseOp)
def reverse(step: Step, loop) -> None:
    """Runs the iterations of a loop from the last to the first."""
    if loop.step != 1:
        raise s_tir.ScheduleError("needs a loop that counts by one", loop)
    if step.checked and obstacle(Analysis(loop), loop, privatize=True) is not None:
        raise s_tir.ScheduleError(
            "would reorder iterations that share an element", loop, remedy="Reverse a spatial loop."
        )
    substitute({loop.var: loop.start + loop.stop - 1 - loop.var.expr}, within=loop)


@T.prim_func
def _axpy(A: T.Buffer((1,)), X: T.Buffer((WIDTH,)), Y: T.Buffer((WIDTH,))):
    for j in range(WIDTH):
        with T.sblock("update"):
            vj = T.axis.spatial(WIDTH, j)
            Y[vj] = Y[vj] + A[0] * X[vj]


@T.prim_func
def _vector_axpy(A: T.Buffer((1,)), X: T.Buffer((WIDTH,)), Y: T.Buffer((WIDTH,))):
    Y[0:WIDTH] = Y[0:WIDTH] + T.Broadcast(A[0], WIDTH) * X[0:WIDTH]


s_tir.TensorIntrin.register("dense_axpy", _axpy, _vector_axpy)


class NarrowMatmul(dl.ScheduleRule):
    """Products whose rows are one vector long. Others are left to the built-in rules."""

    def apply(self, func, target, tunable):
        sch = s_tir.Schedule(func)
        for block in sch.get_child_blocks(sch.get_sblock("root")):
            loops = sch.get_loops(block)
            if sch.get(block).kinds == "SSR" and len(loops) == 3 and sch.get(loops[1]).extent == WIDTH:
                try:
                    _, columns, depth = loops
                    sch.reorder(depth, columns)
                    sch.decompose_reduction(block, depth)
                    sch.tensorize(columns, "dense_axpy")
                except s_tir.ScheduleError:
                    return None
                return sch
        return None

    def why_not(self, func):
        return f"no block is a matrix product with {WIDTH} columns"


register_rule(NarrowMatmul())
