"""A scheduled function as the cost models see it: nests of loops, with the strides of their accesses."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import buffers, stir, tirx
from xtir.dialects.dtypes import INDEX
from xtir.dialects.index import ONE, ZERO, Expr, Var, const, simplify
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.indexed import var
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import enclosing, walk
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
        elements, span, run, gap = 1.0, 1, 1, 0
        for stride, size in sorted(
            (abs(s), n) for s, n in list(zip(self.strides, sizes))[max(depth, self.home) :]
        ):
            if stride and size > 1:
                grown = span + stride * (size - 1)
                elements *= min(size, grown / span) if stride < span else size
                run, gap = (
                    (grown, 0)
                    if run == span and stride <= max(span, LINE // self.width)
                    else (run, gap or stride)
                )
                span = grown
        if self.home:  # lowering makes it dense
            return Footprint(size := max(elements * self.width, LINE), 1, size)
        runs = max(min(elements, self.elements) / run, 1)
        length = -(-run * self.width // LINE) * LINE + LINE / 2 * bool(gap * self.width % LINE)
        return Footprint(runs * length, runs, runs * max(length, min((gap & -gap) * self.width, _PAGE)))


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
    user = op.results[0].get_user_of_unique_use() if op.name == "arith.mulf" else None
    return user is not None and user.name in ("arith.addf", "arith.subf")


class _Reader:
    def __init__(self, function: FuncOp, sizes: Mapping[str, int]) -> None:
        self.analysis, self.levels = Analysis(function), dict[Loop, Level]()
        indices = (argument for argument in function.args if argument.type == INDEX)
        self.known = {var(a): const(sizes.get(name_of(a), GUESSED_SIZE)) for a in indices}

    def value(self, expr: Expr, at: Mapping[Var, Expr] | None = None) -> int:
        """In the first iteration of each loop that `at` does not name."""
        return expr.substitute({v: (at or {}).get(v, self.known.get(v, ZERO)) for v in expr.vars}).offset

    def level(self, loop: Loop) -> Level:
        if loop not in self.levels:
            op, size = loop.op, max(self.value(loop.extent), 1)
            kind, axis = (op.kind, op.axis) if isinstance(op, tirx.ForOp) else ("serial", "")
            is_vector = op is not None and VECTOR_REDUCE in op.attributes
            self.levels[loop] = Level(op, size, "vectorized" if is_vector else kind, axis)
        return self.levels[loop]

    def stream(self, access: Access, loops: Sequence[Loop]) -> Stream:
        shape = buffers.shape_of(access.buffer)
        place = simplify(flat_index(access.indices, shape), access.facts)
        start, strides, regular = self.value(place), list[int](), list[bool]()
        for loop in loops:
            regular.append(place.linear_in(loop.var) is not None)
            last = ONE if regular[-1] else const(max(self.level(loop).size - 1, 1))
            moved = self.value(place, {loop.var: last}) - start if loop.var in place.vars else 0
            strides.append(-(-moved // last.offset))
        width, elements = buffers.dtype_of(access.buffer).bytes, max(self.value(product(shape)), 1)
        return Stream(access.buffer, width, elements, access.writes, strides, regular, start)


def bodies_of(function: FuncOp, sizes: Mapping[str, int]) -> list[NestBody]:
    """`sizes` has symbolic sizes by name. A buffer's `home` is where lowering would allocate it."""
    reader, found = _Reader(function, sizes), dict[tuple[Operation | None, tuple[Loop, ...]], NestBody]()
    for op in walk(function):
        computes = bool(op.results) and op.name.startswith(("arith.", "math.")) or op.name == "tirx.sigmoid"
        if isinstance(op, arith.ConstantOp) or not (computes or isinstance(op, tirx.AccessOp | tirx.IfOp)):
            continue
        block, loops = enclosing(op, stir.BlockOp), reader.analysis.at(op).loops
        if (body := found.get((block, loops))) is None:
            body = found[block, loops] = NestBody(list(map(reader.level, loops)))
            body.conditions, body.seeded = (
                (len(block.predicate), block.init is not None) if block else (0, False)
            )
        if enclosing(op, stir.InitOp) is not None:
            continue
        if isinstance(op, tirx.AccessOp):
            new = reader.stream(reader.analysis.access(op), loops)
            if not any(vars(new) == vars(old) for old in body.streams):
                body.streams.append(new)
        elif isinstance(op, tirx.IfOp):
            body.conditions += 1
        else:
            body.arithmetic += op_cost(op) * (not _is_fused(op))
            body.additive += op_cost(op) * (op.name != "arith.mulf")
    common: dict[SSAValue, list[Level]] = {}
    for body in found.values():
        for stream in (stream for stream in body.streams if is_temporary(stream.buffer)):
            common[stream.buffer] = [
                a for a, b in zip(common.get(stream.buffer, body.loops), body.loops) if a is b
            ]
    for body in found.values():
        for stream in body.streams:
            stream.home = len(common.get(stream.buffer, ()))
    return [body for body in found.values() if body.streams]
