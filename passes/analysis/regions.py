"""The regions that accesses touch: boxes around what may be touched, and proofs of what must be written."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from xdsl.ir import Operation

from xtir.dialects.core.buffers import shape_of
from xtir.dialects.index import ZERO, Expr, Facts, Var, const, maximum, minimum, simplify
from xtir.dialects.index.expr import Kind, operands_of
from xtir.dialects.index.ranges import interval
from xtir.passes.analysis.accesses import (
    Access,
    Context,
    Site,
    bounds_of,
    conditions_in,
    has_calls,
    is_temporary,
    variables_in,
)
from xtir.passes.analysis.images import Image, Span, exact_image


def facts_outside(site: Site, depth: int) -> Facts:
    """The facts just outside the loop at `depth` around `site`."""
    if depth < len(site.loops):
        op = site.loops[depth].op
        if op is not None:
            return site.analysis.at(op).facts
    return site.facts


def image_within(exprs: Sequence[Expr], site: Site, outer: Context) -> Image | None:
    """Exactly the values that `exprs` take at `site` during one pass through a region around it."""
    return _image(exprs, site, len(outer.loops), outer, {})


def _image(
    exprs: Sequence[Expr], site: Site, depth: int, reached: Context, fixed: Mapping[Var, Expr]
) -> Image | None:
    """The facts and the guards of `reached` are known to hold; `fixed` gives values to outer loops."""
    guards = [guard for guard in site.context.guards if guard.depth > depth or guard not in reached.guards]
    if not all(guard.exact for guard in guards):
        return None
    conditions = conditions_in(guards)
    loops = site.loops[depth:]
    if site.loaded([*exprs, *conditions, *bounds_of(loops)], depth):
        return None
    if fixed:
        loops = [
            replace(loop, start=loop.start.substitute(fixed), stop=loop.stop.substitute(fixed))
            for loop in loops
        ]
        conditions = [condition.substitute(fixed) for condition in conditions]
    return exact_image(exprs, loops, conditions, reached.facts)


def covers(write: Access, read: Access, depth: int) -> bool:
    """Whether `write` has set the element before `read` gets there, in one iteration of `depth` loops."""
    shared = write.shared_depth(read)
    if shared < depth or not write.before(read):
        return False
    if _reaches(_image(write.indices, write, shared, read.context, {}), read):
        return True
    # A shared loop that does not move the write has made it in its first iteration, as an init does.
    used = variables_in(write.indices)
    still = [loop for loop in write.loops[depth:shared] if loop.var not in used]
    first = {loop.var: loop.start for loop in still}
    if not still or not first.keys().isdisjoint(variables_in(bounds_of(write.loops[:shared]))):
        return False
    outermost = write.loops.index(still[0])
    mentioned = [*write.indices, *conditions_in(write.context.guards), *bounds_of(write.loops[outermost:])]
    if write.loaded(mentioned, outermost):
        return False
    guards = tuple(guard for guard in read.context.guards if guard.depth <= outermost)
    return _reaches(_image(write.indices, write, shared, replace(read.context, guards=guards), first), read)


def _reaches(image: Image | None, read: Access) -> bool:
    if image is None:
        return False
    facts = read.facts
    if read.loaded(read.indices):
        facts = facts.assume(read.in_bounds)
    for condition in image.contains(read.indices):
        if not facts.proves(condition) and not _needed_for_any_write(condition, read):
            return False
    return True


def _needed_for_any_write(condition: Expr, read: Access) -> bool:
    """Where a condition on sizes fails and a temporary is never written, any value may be read from it."""
    local = is_temporary(read.buffer) and read.analysis.root.is_ancestor(read.buffer.owner)
    if not local or read.varying([condition], 0):
        return False
    return all(a.facts.proves(condition) for a in read.analysis.accesses_to(read.buffer) if a.writes)


def is_covered(read: Access, depth: int, writes: Sequence[Access] | None = None) -> bool:
    """Whether one of `writes` (by default, any write) covers `read`."""
    if read.facts.impossible:
        return True
    if writes is None:
        writes = read.analysis.accesses_to(read.buffer)
    return any(
        write.writes and write.buffer is read.buffer and covers(write, read, depth) for write in writes
    )


def _known_at_start(bounds: Sequence[Expr], site: Site, depth: int) -> tuple[Expr, ...]:
    """Those of `bounds` that have their value when an iteration of `depth` loops starts."""
    found: dict[Expr, None] = {}
    for bound in bounds:
        if not site.varying([bound], depth) and not any(
            _is_computed_within(v, site, depth) for v in bound.vars
        ):
            found[bound] = None
    return tuple(found)


def hull(index: Expr, access: Site, depth: int) -> Span | None:
    """A span that holds `index` throughout one iteration of the `depth` loops around `access`."""
    inner = {loop.var: (loop.start, loop.stop) for loop in access.loops[depth:]}
    # What an iteration computes from data is not there yet when it starts.
    computed = {variable for variable in index.vars if _is_computed_within(variable, access, depth)}
    loaded = (access.varying([index], depth) - inner.keys()) | computed
    if loaded:
        return _clamped_hull(index, loaded, access, depth)
    facts = facts_outside(access, depth)
    loops = [loop for loop in access.loops[depth:] if loop.var in index.vars]
    used = {loop.var for loop in loops}
    conditions = [
        c
        for c in conditions_in(access.context.guards)
        if used & c.vars and access.varying([c], depth) <= used
    ]
    span = Span((), ())
    bounds = interval(index, inner, access.facts)
    if bounds is not None:
        span = Span.of(simplify(bounds[0], facts), simplify(bounds[1], facts))
    if conditions or has_calls([index]):
        image = exact_image([index], loops, conditions, facts)
        if image is not None:
            span &= image.spans[0]
    lows = _known_at_start(span.lows, access, depth)
    highs = _known_at_start(span.highs, access, depth)
    if not lows or not highs:
        return None
    return Span(lows, highs)


def _is_computed_within(variable: Var, site: Site, depth: int) -> bool:
    op = getattr(variable.value, "owner", None)
    root = site.analysis.root
    nested = isinstance(op, Operation) and op.parent_op() is not root and root.is_ancestor(op)
    return nested and site.analysis.depth_of(variable) >= depth


def _clamped_hull(index: Expr, loaded: set[Var], access: Site, depth: int) -> Span | None:
    """An index from data has bounds if it is under a min and a max."""
    moving, fixed = index.partition(loaded)
    ends: list[Span | None] = []
    orders: list[tuple[Kind, Kind]] = [("max", "min"), ("min", "max")]
    for outer, inner in orders:
        parts = operands_of(outer, moving)
        free = [part for part in parts if loaded & part.vars]
        if len(free) != 1 or len(parts) == 1:
            continue
        limits = [e for e in operands_of(inner, free[0]) if not loaded & e.vars]
        if limits:
            ends = [hull(e + fixed, access, depth) for e in (*parts, *limits) if e is not free[0]]
    return union(ends, facts_outside(access, depth))


def _weakest(sides: list[tuple[Expr, ...]], sign: int, facts: Facts) -> tuple[Expr, ...]:
    """Bounds that each of `sides` implies: lower ones for a `sign` of 1, and upper ones for -1."""

    def implies(side: tuple[Expr, ...], candidate: Expr) -> bool:
        return any(facts.evident((bound - candidate) * sign) for bound in side)

    candidates = dict.fromkeys(bound for side in sides for bound in side)
    common = [candidate for candidate in candidates if all(implies(side, candidate) for side in sides)]
    if common:
        return tuple(common)
    extreme = minimum if sign > 0 else maximum
    return (extreme(*(side[0] for side in sides)),)


def union(spans: Sequence[Span | None], facts: Facts) -> Span | None:
    """A span that holds all of `spans`; None stands for one without bounds."""
    known = [span for span in spans if span is not None]
    if len(known) < len(spans) or not known:
        return None
    lows = _weakest([span.lows for span in known], 1, facts)
    highs = _weakest([span.highs for span in known], -1, facts)
    return Span(lows, highs)


def bounding_image(accesses: Sequence[Access], outer: Context) -> Image:
    """A box in the buffer that holds all that `accesses` touch in one pass through a region around them."""
    spans: list[Span] = []
    for axis, extent in enumerate(shape_of(accesses[0].buffer)):
        span = Span.of(ZERO, outer.resolve(extent) - 1)
        hulls = [hull(access.indices[axis], access, len(outer.loops)) for access in accesses]
        touched = union(hulls, outer.facts)
        if touched is not None:
            span = touched & span
        spans.append(span)
    return Image(spans, [], True)


def _length(window: tuple[Expr, Expr]) -> float:
    extent = window[1]
    return math.inf if extent.terms else extent.offset


def tile(span: Span, context: Context) -> tuple[Expr, Expr]:
    """The start and the extent of a window that holds `span`: the smallest of those with a steady extent."""
    facts = context.facts
    moving = {loop.var for loop in context.loops}
    windows = [(low, simplify(high - low + 1, facts)) for low in span.lows for high in span.highs]
    steady = [(low, extent) for low, extent in windows if moving.isdisjoint(extent.vars)]
    for low, extent in windows:
        if moving.isdisjoint(extent.vars) or (steady and not has_calls([extent])):
            continue
        bound = facts.upper_bound(extent)
        if bound is not None:
            steady.append((low, const(bound)))
    return min(steady or windows, key=_length)
