"""The default pipeline, with optional passes at random places and random annotations for them to act on."""

import random
import warnings
from collections import Counter

import xtir
from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.function import verify_op
from xtir.dialects.kernels.rewriting import clone, find, replace_value
from xtir.dialects.support.names import name_of
from xtir.passes.cpu.pipeline import CPU_LOWERING
from xtir.passes.manager.sequences import Place
from xtir.passes.support.pipelining import units_of
from xtir.plugin import Emitter
from xtir.s_tir import transform as S
from xtir.script import from_source
from xtir.tirx import transform as X

LOWERING = [step for step in CPU_LOWERING if not isinstance(step, Place)]


def _place(kind):
    return next(number for number, step in enumerate(LOWERING) if isinstance(step, kind))


OPAQUE, NO_BLOCKS, FLAT = (
    _place(k) + 1 for k in (S.CompactBufferAllocation, S.LowerOpaqueBlock, X.FlattenBuffer)
)
WATCHED = (S.InjectSoftwarePipeline, S.InjectDoubleBuffer, S.InjectVirtualThread, S.LowerVtcmAlloc)


class RandomPipeline:
    """`changed` counts the passes that have changed a function."""

    def __init__(self, seed):
        self.random, self.changed = random.Random(seed), Counter()

    def optional_passes(self):
        """Each with the first place at which it can run."""
        pick, flag = self.random.choice, lambda: self.random.random() < 0.5
        return [
            (0, S.ConvertSSA()),
            (0, S.RenormalizeSplitPattern()),
            (0, S.StmtSimplify()),
            (0, X.NarrowDataType(pick([8, 16, 32]))),
            (OPAQUE, S.RewriteUnsafeSelect()),  # earlier, it would take away a failing check
            (OPAQUE, S.InstrumentBoundCheckers()),
            (OPAQUE, S.InstrumentProfileIntrinsics(pick([0, 3]))),
            (NO_BLOCKS, S.HoistIfThenElse(pick([None, "basic"]))),
            (NO_BLOCKS, S.HoistExpression(self.random.randrange(16), self.random.randrange(8))),
            (NO_BLOCKS, S.LoopPartition(flag(), flag(), flag())),
            (FLAT, X.StorageRewrite()),
            (FLAT, S.LowerAsyncDMA()),
        ]

    def annotate(self, mod):
        function, chance = clone(mod["main"].op), lambda p: self.random.random() < p
        for loop in find(function, tirx.ForOp):
            count = len(units_of(loop)) if loop.kind == "serial" else 0
            if count > 1 and chance(0.5):
                stages = [self.random.randrange(3) for _ in range(count)]
                order = self.random.sample(range(count), count) if chance(0.3) else list(range(count))
                loop.attributes["software_pipeline_stage"] = to_attribute(
                    sorted(stages) if chance(0.8) else stages
                )
                loop.attributes["software_pipeline_order"] = to_attribute(order)
                loop.attributes["software_pipeline_async_stages"] = to_attribute([0])
            elif loop.kind == "serial" and (loop.extent.constant or 9) <= 8 and chance(0.15):
                loop.set_kind("thread_binding", "vthread.x")
            elif chance(0.3):
                loop.attributes[self.random.choice(["double_buffer_scope", "async_scope"])] = to_attribute(1)
        for alloc in (alloc for alloc in find(function, tirx.AllocOp) if chance(0.3)):
            scratch = tirx.AllocOp.get(
                name_of(alloc.buffer), buffers.dtype_of(alloc.buffer), alloc.shape, "global.vtcm"
            )
            replace_value(alloc.buffer, Emitter.before(alloc).value(scratch))
        return xtir.IRModule({"main": xtir.tirx.PrimFunc(function)})

    def watched(self, step, mod):
        """The result must verify and print. Now and then, the printed text takes its place."""
        before = str(mod["main"].op)
        after = step(mod)
        if str(after["main"].op) != before:
            self.changed[step.name] += 1
            verify_op(after["main"].op)
            text = after.script()
            if self.random.random() < 0.1:
                return from_source(text)
        return after

    def __call__(self, mod):
        chosen = [entry for entry in self.optional_passes() if self.random.random() < 0.4]
        places = [
            self.random.choice([first, self.random.randint(first, len(LOWERING) - 1)]) for first, _ in chosen
        ]
        config = {"s_tir.InjectDoubleBuffer": {"split_loop": self.random.randint(1, 3)}}
        with xtir.transform.PassContext(config=config), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*cannot be (pipelined|double buffered)")
            for number, step in enumerate(LOWERING):
                mod = self.annotate(mod) if number == OPAQUE else mod
                for place, (_, extra) in zip(places, chosen):
                    mod = self.watched(extra, mod) if place == number else mod
                if step.runs_with is None and step.runs_without is None:
                    mod = self.watched(step, mod) if isinstance(step, WATCHED) else step(mod)
        return mod
