"""The regions that accesses touch: boxes around what may be touched, and proofs of what must be written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from xdsl.ir import Operation

from xtir.dialects.buffers import shape_of
from xtir.dialects.index import ZERO, Expr, Facts, Var, const, maximum, minimum, simplify
from xtir.dialects.index.expr import Kind, operands_of
from xtir.dialects.index.ranges import interval
from xtir.passes.analysis.accesses import Access, Context, Site, is_temporary
from xtir.passes.analysis.images import Image, Span, exact_image


def facts_outside(site: Site, depth: int) -> Facts:
    """The facts just outside the loop at `depth` around `site`."""
    op = site.loops[depth].op if depth < len(site.loops) else None
    return site.facts if op is None else site.analysis.at(op).facts


def image_within(exprs: Sequence[Expr], site: Site, outer: Context) -> Image | None:
    """Exactly the values that `exprs` take at `site` during one pass through a region around it."""
    return _image(exprs, site, len(outer.loops), outer, {})


def _image(
    exprs: Sequence[Expr], site: Site, depth: int, reached: Context, fixed: Mapping[Var, Expr]
) -> Image | None:
    """The facts and the guards of `reached` are known to hold; `fixed` gives values to outer loops."""
    guards = [g for g in site.context.guards if g.depth > depth or g not in reached.guards]
    if not all(guard.exact for guard in guards):
        return None
    conditions = [c for guard in guards for c in guard.conditions]
    bounds = [e for loop in site.loops[depth:] for e in (loop.start, loop.stop)]
    if site.loaded([*exprs, *conditions, *bounds], depth):
        return None
    loops = [
        replace(p, start=p.start.substitute(fixed), stop=p.stop.substitute(fixed)) for p in site.loops[depth:]
    ]
    return exact_image(exprs, loops, [c.substitute(fixed) for c in conditions], reached.facts)


def covers(write: Access, read: Access, depth: int) -> bool:
    """Whether `write` has set the element before `read` gets there, in one iteration of `depth` loops."""
    shared = write.shared_depth(read)
    if shared < depth or not write.before(read):
        return False
    if _reaches(_image(write.indices, write, shared, read.context, {}), read):
        return True
    # A shared loop that does not move the write has made it in its first iteration, as an init does.
    used = frozenset().union(*[index.vars for index in write.indices])
    still = [(n, loop) for n, loop in enumerate(write.loops[:shared]) if n >= depth and loop.var not in used]
    first = {loop.var: loop.start for _, loop in still}
    if not still or any(
        not first.keys().isdisjoint(e.vars) for p in write.loops[:shared] for e in (p.start, p.stop)
    ):
        return False
    mentioned = [*write.indices, *(c for guard in write.context.guards for c in guard.conditions)]
    mentioned += [e for loop in write.loops[still[0][0] :] for e in (loop.start, loop.stop)]
    if write.loaded(mentioned, still[0][0]):
        return False
    outside = replace(read.context, guards=tuple(g for g in read.context.guards if g.depth <= still[0][0]))
    return _reaches(_image(write.indices, write, shared, outside, first), read)


def _reaches(image: Image | None, read: Access) -> bool:
    if image is None:
        return False
    facts = read.facts.assume(read.in_bounds) if read.loaded(read.indices) else read.facts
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
    candidates = read.analysis.accesses_to(read.buffer) if writes is None else writes
    return any(a.writes and a.buffer is read.buffer and covers(a, read, depth) for a in candidates)


def hull(index: Expr, access: Site, depth: int) -> Span | None:
    """A span that holds `index` throughout one iteration of the `depth` loops around `access`."""
    loops = [loop for loop in access.loops[depth:] if loop.var in index.vars]
    inner = {loop.var for loop in access.loops[depth:]}
    # What an iteration computes from data is not there yet when it starts.
    computed = {v for v in index.vars if _is_computed_within(v, access, depth)}
    if loaded := access.varying([index], depth) - inner | computed:
        return _clamped_hull(index, loaded, access, depth)
    facts, used = facts_outside(access, depth), {loop.var for loop in loops}
    conditions = [c for guard in access.context.guards for c in guard.conditions]
    conditions = [c for c in conditions if used & c.vars and access.varying([c], depth) <= used]
    bounds = interval(
        index, {loop.var: (loop.start, loop.stop) for loop in access.loops[depth:]}, access.facts
    )
    span = Span((), ()) if bounds is None else Span.of(*(simplify(e, facts) for e in bounds))
    if (conditions or any(index.calls())) and (image := exact_image([index], loops, conditions, facts)):
        span &= image.spans[0]
    span = Span(
        *(
            tuple(
                dict.fromkeys(
                    e
                    for e in side
                    if not access.varying([e], depth)
                    and not any(_is_computed_within(v, access, depth) for v in e.vars)
                )
            )
            for side in (span.lows, span.highs)
        )
    )
    return span if span.lows and span.highs else None


def _is_computed_within(variable: Var, site: Site, depth: int) -> bool:
    op, root = getattr(variable.value, "owner", None), site.analysis.root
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
        limits = [e for part in free[:1] for e in operands_of(inner, part) if not loaded & e.vars]
        if len(free) == 1 and len(parts) > 1 and limits:
            ends = [hull(e + fixed, access, depth) for e in (*parts, *limits) if e is not free[0]]
    return union(ends, facts_outside(access, depth))


def union(spans: Sequence[Span | None], facts: Facts) -> Span | None:
    """A span that holds all of `spans`; None stands for one without bounds."""
    known = [span for span in spans if span is not None]
    if len(known) < len(spans) or not known:
        return None

    def weakest(sides: list[tuple[Expr, ...]], sign: int) -> tuple[Expr, ...]:
        candidates = dict.fromkeys(bound for side in sides for bound in side)
        common = [
            c for c in candidates if all(any(facts.evident((b - c) * sign) for b in side) for side in sides)
        ]
        return tuple(common) or ((minimum if sign > 0 else maximum)(*(side[0] for side in sides)),)

    return Span(weakest([span.lows for span in known], 1), weakest([span.highs for span in known], -1))


def bounding_image(accesses: Sequence[Access], outer: Context) -> Image:
    """A box in the buffer that holds all that `accesses` touch in one pass through a region around them."""
    spans: list[Span] = []
    for axis, extent in enumerate(shape_of(accesses[0].buffer)):
        inside = Span.of(ZERO, outer.resolve(extent) - 1)
        touched = union(
            [hull(access.indices[axis], access, len(outer.loops)) for access in accesses], outer.facts
        )
        spans.append(inside if touched is None else touched & inside)
    return Image(spans, [], True)


def tile(span: Span, context: Context) -> tuple[Expr, Expr]:
    """The start and the extent of a window that holds `span`: the smallest of those with a steady extent."""
    facts, moving = context.facts, {loop.var for loop in context.loops}
    windows = [(low, simplify(high - low + 1, facts)) for low in span.lows for high in span.highs]
    steady = [window for window in windows if moving.isdisjoint(window[1].vars)]
    for low, extent in windows:
        if (any(extent.calls()) or not steady) and not moving.isdisjoint(extent.vars):
            if (bound := facts.upper_bound(extent)) is not None:
                steady.append((low, const(bound)))
    return min(
        steady or windows,
        key=lambda window: (bool(window[1].terms), window[1].offset * (not window[1].terms)),
    )
