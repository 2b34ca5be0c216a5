"""Seeded properties of index expressions, the prover and the simplifier, checked by enumeration."""

import itertools
import math
import operator
import os
import random

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.parser import Parser

from xtir.dialects.index import (
    Call,
    Facts,
    Var,
    const,
    linear,
    maximum,
    minimum,
    simplify,
    simplify_conditions,
    text,
)
from xtir.dialects.index.expr import apply, negate
from xtir.dialects.index.pieces import shortened
from xtir.dialects.index.ranges import interval
from xtir.dialects.index.reader import Reader

ROUNDS = int(os.environ.get("XTIR_TEST_ROUNDS", "120"))
VARIABLES = N, I, J, K = [Var(name) for name in "nijk"]
WINDOW = range(-4, 10)
POINTS = dict(zip(VARIABLES, np.array(list(itertools.product(WINDOW, repeat=4))).T))


def quotient(a, b):
    return a // (b + (b == 0)) * (b != 0)


def remainder(a, b):
    return a % (b + (b == 0))


MEANINGS = {"floordiv": quotient, "mod": remainder, "min": np.minimum, "max": np.maximum}
RING = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def evaluate(expr, points):
    def atom(a):
        return (
            MEANINGS[a.kind](evaluate(a.lhs, points), evaluate(a.rhs, points))
            if isinstance(a, Call)
            else points[a]
        )

    total = np.full(len(points[N]), expr.offset)
    return total + sum(math.prod(map(atom, monomial)) * c for monomial, c in expr.terms.items())


def holds(conditions, points):
    return np.all([evaluate(c, points) >= 0 for c in [const(0), *conditions]], axis=0)


def select(points, mask):
    return {variable: values[mask] for variable, values in points.items()}


def draw_tree(rng, depth):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice(VARIABLES) if rng.random() < 0.8 else rng.randint(-4, 9)
    op = rng.choice(["+", "+", "+", "-", "*", "*", "floordiv", "floordiv", "mod", "mod", "min", "max"])
    if op in ("*", "floordiv", "mod"):
        kind = rng.random()
        rhs = (
            rng.choice([2, 2, 3, 4, 4, 6, 8, 12, 1, 0, -2, -3])
            if kind < 0.7
            else N
            if kind < 0.9
            else draw_tree(rng, 1)
        )
        return op, draw_tree(rng, depth - 1), rhs
    return op, draw_tree(rng, depth - 1), draw_tree(rng, depth - 1)


def build(tree):
    if not isinstance(tree, tuple):
        return tree.expr if isinstance(tree, Var) else const(tree)
    op, a, b = tree[0], build(tree[1]), build(tree[2])
    return RING[op](a, b) if op in RING else apply(op, a, b)


def meaning(tree, points):
    if not isinstance(tree, tuple):
        return points[tree] if isinstance(tree, Var) else np.full(len(points[N]), tree)
    return (RING | MEANINGS)[tree[0]](meaning(tree[1], points), meaning(tree[2], points))


def draw(rng, depth=3):
    return build(draw_tree(rng, depth))


def draw_context(rng):
    """Facts as loops and branches give them, and the points of the window that satisfy them."""
    while True:
        facts, points = Facts(), POINTS
        for number, variable in enumerate(VARIABLES):
            kind, outer = rng.random(), rng.choice(VARIABLES[:number] or [None])
            start = const(rng.choice([0, 0, 0, 1, -3]))
            stop = const(rng.randint(1, 9))
            if kind < 0.2:
                if kind < 0.15:
                    facts = facts.assume([variable.expr - start])
                    points = select(points, points[variable] >= start.offset)
                continue
            if kind < 0.5 and outer:
                e = outer.expr
                stop = rng.choice([e, e + 1, e.ceildiv(2), minimum(stop, 9 - e), N.expr])
                start = rng.choice([start, start, maximum(e - 3, const(0))])
            facts = facts.with_range(variable, start, stop)
            points = select(points, holds([variable.expr - start, stop - 1 - variable.expr], points))
        extra = [draw(rng, 2) - rng.randint(-2, 3) for _ in range(rng.choice([0, 0, 1, 2]))]
        facts, points = facts.assume(extra), select(points, holds(extra, points))
        if len(points[N]):
            assert not facts.impossible
            return facts, select(points, slice(None, None, 1 + len(points[N]) // 2000))


def cases(seed, per_context=5):
    rng = random.Random(seed)
    for _ in range(ROUNDS // per_context):
        facts, points = draw_context(rng)
        for _ in range(per_context):
            yield rng, facts, points


SOME_POINTS = select(POINTS, np.random.default_rng(0).choice(len(POINTS[N]), 500))


def test_the_canonical_form_keeps_the_value():
    rng = random.Random(1)
    for _ in range(ROUNDS * 3):
        tree = draw_tree(rng, 4)
        assert (evaluate(build(tree), SOME_POINTS) == meaning(tree, SOME_POINTS)).all(), tree


def test_the_canonical_form_ignores_the_order_of_operations():
    rng = random.Random(2)
    for _ in range(ROUNDS):
        a, b, c = (draw(rng, 2) for _ in range(3))
        for x, y in [
            ((a + b) * c, c * b + a * c),
            (minimum(a, b), minimum(b, a)),
            ((a + b) // 4, (b + a) // 4),
        ]:
            assert x == y and hash(x) == hash(y) and x.key == y.key


def test_substitution_division_and_negation():
    rng = random.Random(3)
    for _ in range(ROUNDS):
        a, b, c = draw(rng), draw(rng, 2), draw(rng, 2)
        moved = {**SOME_POINTS, I: evaluate(b, SOME_POINTS), J: evaluate(c, SOME_POINTS)}
        assert (evaluate(a.substitute({I: b, J: c}), SOME_POINTS) == evaluate(a, moved)).all(), (a, b, c)
        q, r = a.divide(b)
        assert q * b + r == a
        conditions = [a, maximum(b, minimum(c, a - 2))][: rng.randint(0, 2)]
        assert (holds(negate(conditions), SOME_POINTS) != holds(conditions, SOME_POINTS)).all(), conditions


def test_bounds_contain_every_value():
    for rng, facts, points in cases(4):
        expr = draw(rng)
        values, (low, high), upper = evaluate(expr, points), facts.bounds(expr), facts.upper_bound(expr)
        assert low <= values.min() and values.max() <= high, (expr, facts.limits, facts.known)
        assert upper is None or values.max() <= upper, (expr, facts.limits, facts.known)


def test_the_prover_never_proves_what_just_fails_and_proves_most_of_what_just_holds():
    proved = 0
    for rng, facts, points in cases(5):
        expr = draw(rng) * rng.choice([1, -1])
        tight = expr - int(evaluate(expr, points).min())
        assert not facts.proves(tight - 1), (tight, facts.limits, facts.known)
        proved += facts.proves(tight)
    assert proved > ROUNDS // 2


def test_the_prover_never_refutes_a_system_with_a_solution():
    for rng, facts, points in cases(6):
        point = select(points, [rng.randrange(len(points[N]))])
        exprs = [e - int(evaluate(e, point)[0]) for e in (draw(rng, rng.randint(1, 3)) for _ in range(4))]
        split = rng.randint(1, 4)
        assert not facts.refutes(exprs[:split], exprs[split:]), (exprs, split, facts.limits, facts.known)


def test_linear_elimination_against_enumeration():
    rng, refuted = random.Random(7), 0
    box = [({column: sign}, 4) for column in range(3) for sign in (1, -1)]
    grid = np.array(list(itertools.product(range(-4, 5), repeat=3))).T
    for _ in range(ROUNDS * 2):
        rows = [
            ({k: c for k in range(3) if (c := rng.randint(-6, 6))}, rng.randint(-12, 8)) for _ in range(4)
        ]
        split = rng.randint(2, 4)
        values = [
            sum((grid[k] * c for k, c in terms.items()), grid[0] * 0 + offset) for terms, offset in rows
        ]
        if linear.refuted(box + rows[:split], rows[split:]):
            refuted += 1
            assert not np.all(
                [v >= 0 for v in values[:split]] + [v == 0 for v in values[split:]], axis=0
            ).any(), rows
    assert refuted > ROUNDS // 2


def test_simplify_keeps_the_value():
    for rng, facts, points in cases(8):
        expr = draw(rng, 4)
        if rng.random() < 0.4:  # digits, as splitting and fusing loops make them
            base, radix = draw(rng, 2), rng.choice([const(4), const(6), N.expr])
            expr = base // radix * radix + base % radix + draw(rng, 1)
        simple = simplify(expr, facts, fold_variables=rng.random() < 0.5)
        assert (evaluate(simple, points) == evaluate(expr, points)).all(), (
            expr,
            simple,
            facts.limits,
            facts.known,
        )


def test_shortening_keeps_the_value():
    rng = random.Random(11)
    facts = Facts({N: (0, math.inf), I: (0, math.inf)})
    points = dict(zip((N, I), np.array(list(itertools.product(range(70), range(9)))).T))
    shorter = 0
    for _ in range(ROUNDS):
        expr = N.expr
        for _ in range(3):
            other = rng.choice([const(rng.randint(-2, 6)), I.expr, expr - 2, 5 - expr, expr // 2])
            combine = rng.choice([minimum, maximum, minimum, maximum, operator.sub])
            expr = (combine(expr, other) + rng.randint(-2, 1)) // rng.choice([1, 1, 2, 3])
        found = shortened(expr, facts)
        assert (evaluate(found, points) == evaluate(expr, points)).all(), expr
        shorter += found != expr
    assert shorter > ROUNDS // 3


def test_simplify_conditions_keeps_the_truth():
    for rng, facts, points in cases(9):
        conditions = [draw(rng) - rng.randint(-2, 3) for _ in range(rng.randint(1, 3))]
        simple = simplify_conditions(conditions, facts, fold_variables=rng.random() < 0.5)
        assert (holds(simple, points) == holds(conditions, points)).all(), (
            conditions,
            simple,
            facts.limits,
            facts.known,
        )


def test_an_interval_contains_every_value_and_is_free_of_the_moving_variables():
    found = 0
    for rng, _, _ in cases(10, ROUNDS):
        stop = rng.choice([const(1), const(4), const(6), N.expr, I.expr + 1])
        ranges = {
            J: (const(rng.choice([0, 0, -2])), stop),
            K: rng.choice([(const(0), const(3)), (const(2), const(3)), (J.expr, J.expr + 2)]),
        }
        outer = {N: (const(rng.randint(-1, 1)), const(7)), I: (const(rng.choice([0, -3])), const(4))}
        facts, points = Facts(), POINTS
        for variable, (start, stop) in (outer | ranges).items():
            if (
                variable in outer or found % 2
            ):  # callers differ in whether their facts have the moving variables
                facts = facts.with_range(variable, start, stop)
            points = select(points, holds([variable.expr - start, stop - 1 - variable.expr], points))
        expr = (
            draw(rng) if rng.random() < 0.8 else apply(rng.choice(["mod", "floordiv"]), draw(rng, 2), K.expr)
        )
        if (bounds := interval(expr, ranges, facts)) is not None:
            found += 1
            assert (bounds[0].vars | bounds[1].vars).isdisjoint(ranges), (expr, ranges, bounds)
            assert holds([expr - bounds[0], bounds[1] - expr], points).all(), (
                expr,
                ranges,
                bounds,
                facts.limits,
            )
    assert found > ROUNDS // 2


def reader(source):
    parser, names = Parser(Context(), source), {v.value: v for v in VARIABLES}
    return Reader(parser, lambda: names.get(parser.parse_optional_identifier()))


def test_text_round_trips():
    rng = random.Random(11)
    mlir, python = (
        text.Writer(lambda v: v.value, lambda v: v.key, words) for words in (text.MLIR, text.PYTHON)
    )
    for _ in range(ROUNDS):
        expr, other = draw(rng, 4), draw(rng, 2)
        assert reader(mlir.expr(expr)[0]).expr() == expr
        conditions = rng.choice(
            [[expr], [expr, -expr, other], negate([expr, other]), [maximum(minimum(other, -other), expr)]]
        )
        assert (
            holds(reader(mlir.conditions(conditions)[0]).conditions(), SOME_POINTS)
            == holds(conditions, SOME_POINTS)
        ).all()
        point = select(SOME_POINTS, [rng.randrange(500)])
        names = {v.value: int(values[0]) for v, values in point.items()}
        if all(evaluate(c.rhs, point)[0] for e in (expr, other) for c in e.calls() if c.divides):
            assert eval(python.expr(expr)[0], names) == evaluate(expr, point)[0], expr
            assert eval(python.conditions(conditions)[0], names) == holds(conditions, point)[0], conditions


@pytest.mark.parametrize("extent", [const(100), N.expr])
def test_the_facts_of_a_split_loop_are_proved(extent):
    facts = Facts().with_range(I, const(0), extent.ceildiv(8)).with_range(J, const(0), const(8))
    index = I.expr * 8 + J.expr
    assert facts.proves(extent - 1 - I.expr * 8) and not facts.proves(extent - 1 - index)
    assert (simplify(index // 8, facts), simplify(index % 8, facts)) == (I.expr, J.expr)
    assert facts.upper_bound(minimum(index + 3, extent) - index) == 3
