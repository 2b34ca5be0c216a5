"""Random GPU schedules: binding, caches that threads fill together, and reductions across threads."""

import warnings
from collections import Counter
from unittest import mock

import steps

import xtir
from xtir.backends.emulator.memory import CheckedMemory
from xtir.dialects import stir, tirx
from xtir.dialects.kernels.rewriting import find
from xtir.passes.analysis.threads import threads_around
from xtir.schedule.core.lookups import loops_around

AXES = ["threadIdx.x", "threadIdx.x", "threadIdx.y", "threadIdx.z"]
LIMITS = (
    "threads in a block",
    "bytes of shared memory",
    "iterations on threadIdx.z",
    "cannot call memcpy",
    "cannot take the address",
    "goes to a call",
)
"""The refusals that a schedule may meet when it is compiled."""


def namespace(sch):
    def whole(recipe):
        def run(*arguments):
            with sch.transaction():
                recipe(*arguments)

        return run

    @whole
    def deal(loop, factor, outer, inner):
        for part, axis in zip(sch.split(loop, [None, factor]), (outer, inner)):
            if axis:
                sch.bind(part, axis)

    def share(block, home, factor, axis, lanes):
        loops = sch.get_loops(block)
        own = loops[[sch.op_of(loop) for loop in loops].index(sch.op_of(home)) + 1 :] or [
            sch.add_unit_loop(block)
        ]
        _, threads, vector = sch.split(sch.fuse(*own), [None, factor, lanes])
        sch.bind(threads, axis)
        sch.vectorize(vector)

    @whole
    def fetch(block, number, home, scope, factor, axis, lanes, extra):
        sch.compute_at(cache := sch.cache_read(block, number, scope, [block]), home)
        share(cache, home, factor, axis, lanes)
        if extra == "double":
            sch.annotate(cache, "double_buffer_scope", 1)
        elif extra == "align":
            sch.storage_align(cache, 0, 0, 4, 1)
        elif extra:
            sch.annotate(cache, "tirx.manifest_shared_memory_local_stage", 1) if extra == "local" else None
            sch.annotate(
                home, "software_pipeline_stage", {"local": [0, 1, 2], "async": [0, 2], "near": [0, 1]}[extra]
            )
            sch.annotate(home, "software_pipeline_async_stages", [0])

    @whole
    def write_back(block, home, scope, factor, axis):
        sch.reverse_compute_at(cache := sch.cache_write(block, 0, scope), home)
        share(cache, home, factor, axis, 1)

    @whole
    def join(block, home, factor, axis):
        sch.compute_at(block, home)
        share(block, home, factor, axis, 1)

    return steps.namespace(sch) | {"deal": deal, "fetch": fetch, "write_back": write_back, "join": join}


def draw(random, func, kind):
    blocks, choice = find(func.op, stir.BlockOp), random.choice
    if not blocks or kind < 0.25:
        return steps.draw(random, func, kind * 4)
    reducing = [number for number, block in enumerate(blocks) if "R" in block.kinds]
    n, r = random.randrange(len(blocks)), choice(reducing or [0])
    after, factor = min(n + 1, len(blocks) - 1), choice([2, 3, 4, 4, 8, 32, 40, 64])
    bound = [(loop.axis, loop.extent.offset) for loop in threads_around(blocks[n])]
    axis, size = choice(bound * 4 + [(choice(AXES), factor)])
    reads = max(len(stir.block_buffers(blocks[n], "reads")), 1)

    def loop(number):
        return f"l({number}, {random.randrange(max(len(loops_around(blocks[number])), 1))})"

    extra = choice([None, None, None, "double", "align", "local", "async", "async", "near"])
    scope = choice(["shared", "shared", "shared.dyn", "local", "warp"])
    options = [
        *[[f"deal(l({n}, 0), {factor}, 'blockIdx.x', '{choice(AXES)}')"]] * 2,
        [f"s.bind(l({n}, 0), 'blockIdx.{choice('xyz')}')"],
        [f"deal({loop(n)}, {choice([2, 3, 4])}, {choice([None, 'vthread.x', 'blockIdx.y', *AXES])!r}, '{choice(AXES)}')"],
        *[[f"deal(l({r}, -1), {factor}, {choice([None, None, None, 'threadIdx.y'])!r}, '{choice(AXES)}')"]] * 2,
        [f"s.bind(l({r}, 0), 'blockIdx.x')", f"s.bind(l({r}, -1), '{choice(AXES)}')"],
        *[[f"fetch(b({n}), {random.randrange(reads)}, {loop(n)}, '{scope}', {max(size, 1)}, '{axis}', {choice([1, 1, 2, 4])}, {extra!r})"]] * 5,
        [f"s.read_at({loop(n)}, b({n}), {random.randrange(reads)}, 'shared')"],
        [f"write_back(b({n}), {loop(n)}, '{scope}', {factor}, '{choice(AXES)}')"],
        *[[f"join(b({n}), {loop(after)}, {factor}, '{choice(AXES)}')"]] * 2,
    ]  # fmt: skip
    return options[int((kind - 0.25) / 0.75 * len(options))]


def compiled(func):
    """The executable, or None if the target's limits refuse it; and what its kernels have in them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", xtir.XtirWarning)
        try:
            executable = xtir.compile(func, "cuda", emulate=True)
        except xtir.XtirError as error:
            if not any(limit in error.message for limit in LIMITS):
                raise
            return None, Counter(["refused for a limit"])
    text = "".join(kernel.text for kernel in executable.kernels)
    marks = {
        "threads": "sreg.tid",
        "blocks": "sreg.ctaid",
        "shared memory": "addrspace(3)",
        "barriers": "barrier.cta",
    }
    marks |= {"shuffles": "shfl.sync", "asynchronous copies": "cp.async.c"}
    found = [name for name, mark in marks.items() if mark in text]
    found += ["a loop run in order"] * any("runs in order" in str(warning.message) for warning in caught)
    reduces = any(
        loop.axis.startswith("threadIdx")
        and any(a.kind == "R" and loop.var in a.binding.vars for a in block.axes)
        for block in find(func.op, stir.BlockOp)
        for loop in find(func.op, tirx.ForOp)
    )
    return executable, Counter(found + ["reductions across threads"] * reduces)


def call(kernel, arguments, features):
    """A cache may copy undefined elements that nothing uses. The executor reports that, so it runs again."""
    try:
        kernel(*arguments)
    except xtir.ExecutionError as error:
        if "uninitialised read" not in error.message:
            raise
        features["a copy of undefined elements"] = 1
        with mock.patch.object(CheckedMemory, "_report_unwritten"):
            kernel(*arguments)
