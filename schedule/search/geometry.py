"""A scheduled function as the cost models see it: nests of loops, with the strides of their accesses."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.index import ZERO, Expr, const, simplify
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.index.integers import alignment_of, ceil_div, round_up
from xtir.dialects.kernels.rewriting import enclosing, walk
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import VECTOR_REDUCE
from xtir.passes.analysis.accesses import Access, Analysis, Loop, is_temporary
from xtir.passes.analysis.op_costs import op_cost
from xtir.schedule.dlight.strides import GUESSED_SIZE

LINE = 64
_PAGE = 4096


class Estimate(NamedTuple):
    seconds: float
    features: dict[str, float]
    """What went into it, for a learned model to correct it by."""
    core_seconds: float = 0
    memory_seconds: float = 0
    """Neither exceeds `seconds`. Threads only divide the first; vectors and unrolling keep the second."""


@dataclass(frozen=True, eq=False)
class Level:
    op: Operation | None
    size: int
    kind: str
    axis: str


class Footprint(NamedTuple):
    bytes: float
    """In whole cache lines."""
    runs: float
    """How many separate pieces those are."""
    room: float
    """The bytes of a cache that it claims. Pieces a large power of two apart crowd into a few sets."""


@dataclass(eq=False)
class Stream:
    """One access. Loads of the same element in one nest are one stream."""

    buffer: SSAValue
    width: int
    elements: int
    writes: bool
    strides: list[int]
    regular: list[bool]
    offset: int
    home: int = 0
    """A temporary is the same memory in each iteration of so many outer loops."""

    def footprint(self, sizes: Sequence[int], depth: int) -> Footprint:
        """What the loops from `depth` on touch, if they have these sizes."""
        first = max(depth, self.home)
        elements = 1.0
        span = 1  # from the first element to the last
        run = 1  # the elements of one piece
        gap = 0  # from one piece to the next
        for stride, size in sorted(zip(map(abs, self.strides[first:]), sizes[first:])):
            if not stride or size <= 1:
                continue
            grown = span + stride * (size - 1)
            elements *= min(size, grown / span) if stride < span else size
            if run == span and stride <= max(span, LINE // self.width):
                run = grown
            elif not gap:
                gap = stride
            span = grown
        if self.home:  # lowering makes it dense
            dense = max(elements * self.width, LINE)
            return Footprint(dense, 1, dense)
        runs = max(min(elements, self.elements) / run, 1)
        length: float = round_up(run * self.width, LINE)
        if gap * self.width % LINE:
            length += LINE / 2
        return Footprint(runs * length, runs, runs * max(length, min(alignment_of(gap) * self.width, _PAGE)))


@dataclass(eq=False)
class NestBody:
    """The statements that one block has directly in one nest."""

    loops: list[Level]
    streams: list[Stream] = field(default_factory=list)
    arithmetic: int = 0
    additive: int = 0
    """The part of `arithmetic` that is no multiplication, and so cannot vanish into a fused multiply-add."""
    conditions: int = 0
    seeded: bool = False
    """Its block still has an init, which each iteration tests for."""

    @property
    def instances(self) -> int:
        return math.prod(loop.size for loop in self.loops)


def _is_fused(op: Operation) -> bool:
    if op.name != "arith.mulf":
        return False
    user = op.results[0].get_user_of_unique_use()
    return user is not None and user.name in ("arith.addf", "arith.subf")


def _computes(op: Operation) -> bool:
    if isinstance(op, arith.ConstantOp):
        return False
    return op.name.startswith(("arith.", "math.")) or op.name == "tirx.sigmoid"


class _Reader:
    def __init__(self, function: FuncOp, sizes: Mapping[str, int]) -> None:
        self.analysis = Analysis(function)
        self.levels: dict[Loop, Level] = {}
        self.bodies: dict[tuple[Operation | None, tuple[Loop, ...]], NestBody] = {}
        indices = [argument for argument in function.args if argument.type == INDEX]
        self.known = {var(index): const(sizes.get(name_of(index), GUESSED_SIZE)) for index in indices}

    def value(self, expr: Expr) -> int:
        """In the first iteration of each loop."""
        return expr.substitute({variable: self.known.get(variable, ZERO) for variable in expr.vars}).offset

    def level(self, loop: Loop) -> Level:
        if loop not in self.levels:
            op = loop.op
            size = max(self.value(loop.extent), 1)
            if not isinstance(op, tirx.ForOp):
                self.levels[loop] = Level(op, size, "serial", "")
            elif VECTOR_REDUCE in op.attributes:
                self.levels[loop] = Level(op, size, "vectorized", op.axis)
            else:
                self.levels[loop] = Level(op, size, op.kind, op.axis)
        return self.levels[loop]

    def stream(self, access: Access, loops: Sequence[Loop]) -> Stream:
        shape = buffers.shape_of(access.buffer)
        place = simplify(flat_index(access.indices, shape), access.facts)
        start = self.value(place)
        regular = [place.linear_in(loop.var) is not None for loop in loops]
        strides: list[int] = []
        for loop, is_regular in zip(loops, regular):
            steps = 1 if is_regular else max(self.level(loop).size - 1, 1)
            moved = self.value(place.substitute({loop.var: const(steps)})) - start
            strides.append(ceil_div(moved, steps))
        width = buffers.dtype_of(access.buffer).bytes
        elements = max(self.value(product(shape)), 1)
        return Stream(access.buffer, width, elements, access.writes, strides, regular, start)

    def add(self, op: Operation) -> None:
        """Count an access, a branch or arithmetic in the body that it belongs to."""
        block = enclosing(op, stir.BlockOp)
        loops = self.analysis.at(op).loops
        body = self.bodies.get((block, loops))
        if body is None:
            body = NestBody(list(map(self.level, loops)))
            self.bodies[block, loops] = body
            if block is not None:
                body.conditions = len(block.predicate)
                body.seeded = block.init is not None
        if enclosing(op, stir.InitOp) is not None:
            return
        if isinstance(op, tirx.AccessOp):
            new = self.stream(self.analysis.access(op), loops)
            if not any(vars(new) == vars(old) for old in body.streams):
                body.streams.append(new)
        elif isinstance(op, tirx.IfOp):
            body.conditions += 1
        else:
            if not _is_fused(op):
                body.arithmetic += op_cost(op)
            if op.name != "arith.mulf":
                body.additive += op_cost(op)


def _set_homes(bodies: list[NestBody]) -> None:
    """Lowering allocates a temporary inside the loops that all its uses share."""
    uses = [(body, stream) for body in bodies for stream in body.streams if is_temporary(stream.buffer)]
    shared: dict[SSAValue, list[Level]] = {}
    for body, stream in uses:
        so_far = shared.get(stream.buffer, body.loops)
        shared[stream.buffer] = [loop for loop, own in zip(so_far, body.loops) if loop is own]
    for _, stream in uses:
        stream.home = len(shared[stream.buffer])


def bodies_of(function: FuncOp, sizes: Mapping[str, int]) -> list[NestBody]:
    """`sizes` has symbolic sizes by name."""
    reader = _Reader(function, sizes)
    for op in walk(function):
        if _computes(op) or isinstance(op, tirx.AccessOp | tirx.IfOp):
            reader.add(op)
    bodies = [body for body in reader.bodies.values() if body.streams]
    _set_homes(bodies)
    return bodies
