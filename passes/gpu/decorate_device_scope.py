"""Moves what a function computes outside its kernels to the GPU."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.gpux import BLOCK_AXES
from xtir.dialects.index import ONE
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.launch import LaunchOp
from xtir.dialects.kernels.rewriting import find, is_pure, move, walk
from xtir.dialects.support.errors import warn
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.analysis.threads import is_bound
from xtir.passes.gpu.support.unification import unify
from xtir.passes.manager.base import FunctionPass


def _launches(op: Operation) -> bool:
    return any(is_bound(inner) or isinstance(inner, LaunchOp) for inner in walk(op))


def _launch_on_one_thread(run: list[Operation]) -> None:
    if not any(isinstance(inner, tirx.StoreOp | tirx.OpaqueOp) for op in run for inner in walk(op)):
        return
    emitter = Emitter.after(run[-1])
    launch = emitter.add(tirx.ForOp.get("blockIdx_x", ONE))
    launch.set_kind("launch", BLOCK_AXES[0])
    move(run, emitter.into(launch.body))
    unify(launch)


def _decorate(block: Block) -> None:
    """It goes backwards, so that a value joins the run of statements that has all its uses."""
    run: list[Operation] = []
    for op in reversed(list(block.ops)):
        if isinstance(op, ReturnOp | tirx.YieldOp | buffers.ShapeOp | stir.OrderOp):
            continue
        uses = [use for result in op.results for use in result.uses]
        serves_run = all(block.find_ancestor_op_in_block(use.operation) in run for use in uses)
        if serves_run and not _launches(op):
            run.insert(0, op)
        elif not is_pure(op):
            _launch_on_one_thread(run)
            run = []
            if not is_bound(op):
                for region in op.regions:
                    _decorate(region.block)
    _launch_on_one_thread(run)


@dataclass(frozen=True)
class DecorateDeviceScope(FunctionPass):
    """Puts each run of statements that is under no bound loop in a kernel of one thread.

    The host keeps the loops and branches around kernels, and the values that they use. For a function with no
    bound loop that is the whole body; if it has loops and was never scheduled, there is a warning.
    Runs after `unify-thread-binding`.
    """

    name = "decorate-device-scope"

    def run(self, function: FuncOp) -> None:
        loops = [loop for loop in find(function, tirx.ForOp) if loop.extent != 1]
        if loops and not _launches(function) and IS_SCHEDULED not in function.attributes:
            problem = f"{function.sym_name.data} runs on one thread of the GPU, as none of its loops is bound"
            warn(f'{problem}; bind them, or compile with schedule="default"', loops[0])
        _decorate(function.body.block)
