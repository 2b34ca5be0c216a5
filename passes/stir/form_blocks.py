"""Gives plain loops the blocks that schedules and rules work on."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ONE, ZERO, Expr, Var
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import (
    ancestors,
    canonicalize,
    erase,
    find,
    free_values,
    instantiate,
    is_pure,
    is_statement,
    move,
    remove_dead_code,
    replace_value,
    walk,
)
from xtir.dialects.support.names import fresh_name, name_of
from xtir.passes.analysis.accesses import Analysis, variables_in
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.analysis.reductions import Update, update_of
from xtir.passes.manager.base import FunctionPass
from xtir.passes.stir.plan_and_update_buffer_allocation_location import PlanAndUpdateBufferAllocationLocation
from xtir.passes.stir.support.distribution import distribute

Nest = list[tirx.ForOp]
"""Loops that each hold only the next, from the outside in."""


def _is_plain(op: Operation, function: FuncOp) -> bool:
    if isinstance(op, tirx.ForOp | tirx.AllocOp):
        is_rectangular = all(size in function.args for size in op.operands)
        return is_rectangular and not op.attributes and (isinstance(op, tirx.AllocOp) or op.kind == "serial")
    if isinstance(op, tirx.AccessOp):
        is_whole = isinstance(op.buffer, BlockArgument) or isinstance(op.buffer.owner, tirx.AllocOp)
        return is_whole and not op.lanes
    if isinstance(op, tirx.IfOp):
        return not find(op, tirx.ForOp) and not (op.results and find(op, tirx.StoreOp))
    return isinstance(op, tirx.YieldOp) or is_pure(op)


def _plain_loops(function: FuncOp) -> list[tirx.ForOp]:
    loops = [op for op in function.body.ops if isinstance(op, tirx.ForOp)]
    return [loop for loop in loops if all(_is_plain(op, function) for op in walk(loop))]


def _is_leaf(loop: tirx.ForOp) -> bool:
    return bool(find(loop, tirx.StoreOp)) and not find(loop.body, tirx.ForOp)


def _nest_around(loop: tirx.ForOp) -> Nest:
    nest = [loop]
    while isinstance(outer := nest[0].parent_op(), tirx.ForOp) and outer.body.first_op is outer.body.last_op:
        nest.insert(0, outer)
    return nest


def _wrap(nest: Nest, name: str, steps: Container[tirx.ForOp] = ()) -> stir.BlockOp:
    """Put a block around the body. It has an axis for each loop of the nest, and each other that it uses."""
    body = list(nest[-1].body.ops)
    used = free_values(*body)
    outer = [loop for loop in ancestors(nest[0]) if isinstance(loop, tirx.ForOp) and loop.value in used]
    emitter = Emitter.before(body[0])
    block = emitter.add(stir.BlockOp.get(name))
    axes: dict[Var, Expr] = {}
    for loop in (*reversed(outer), *nest):
        kind = "R" if loop in steps else "S"
        axes[loop.var] = block.add_axis(f"v{loop.label}", kind, ZERO, loop.stop, loop.var.expr).expr
    instantiate(body, axes, emitter.into(block.body))
    for op in reversed(body):
        erase(op)
    return block


def _sole_update(nest: Nest) -> tuple[Update, Nest] | None:
    """The last store, if it accumulates what nothing else reads; and the loops that keep to one element."""
    stores = find(nest[-1], tirx.StoreOp)
    update = update_of(stores[-1])
    if update is None or any(store.buffer is not update.store.buffer for store in stores):
        return None
    if [load for load in find(nest[-1], tirx.LoadOp) if load.buffer is update.store.buffer] != [update.load]:
        return None
    used = variables_in(update.store.exprs)
    steps = [loop for loop in nest if loop.var not in used]
    has_computed_index = not all(isinstance(variable.value, BlockArgument) for variable in used)
    return None if has_computed_index or not steps else (update, steps)


def _starts_sums(branch: Operation, steps: Nest) -> bool:
    """Whether it runs exactly when all steps are at their first."""
    if not isinstance(branch, tirx.IfOp) or branch.else_body.first_op is not None:
        return False
    test = branch.condition.owner
    if not isinstance(test, tirx.TestOp):
        return False
    facts = Analysis(branch).at(branch).facts
    first = [-loop.var.expr for loop in steps]
    return facts.assume(first).proves_all(test.exprs) and facts.assume(test.exprs).proves_all(first)


def _filling(nest: Nest, free: Nest, store: tirx.StoreOp) -> Nest | None:
    """The nest just before, if it does nothing but set the elements that this one accumulates into."""
    before = nest[0].prev_op
    while isinstance(before, tirx.AllocOp):
        before = before.prev_op
    if not isinstance(before, tirx.ForOp) or find(before, stir.BlockOp):
        return None
    loops = find(before, tirx.ForOp)
    statements = [op for op in walk(before) if is_statement(op) and op not in loops]
    if _nest_around(loops[-1]) != loops or len(statements) != 1:
        return None
    (fill,) = statements
    if not isinstance(fill, tirx.StoreOp) or fill.buffer is not store.buffer:
        return None
    if any(load.buffer is store.buffer for load in find(before, tirx.LoadOp)):
        return None
    renamed = {own.var: other.var.expr for own, other in zip(loops, free)}
    is_alike = [loop.stop for loop in loops] == [loop.stop for loop in free]
    is_one_to_one = all(loop.var.expr in store.exprs for loop in free)
    has_same_places = tuple(index.substitute(renamed) for index in fill.exprs) == store.exprs
    return loops if is_alike and is_one_to_one and has_same_places else None


def _emit_nest(emitter: Emitter, like: Nest) -> Nest:
    nest: Nest = []
    for loop in like:
        nest.append(emitter.add(tirx.ForOp.get(loop.label, loop.stop)))
        emitter = emitter.into(nest[-1].body)
    return nest


def _first_value(filling: Nest, nest: Nest, emitter: Emitter) -> SSAValue:
    """What `filling` stores, computed in the loops of `nest`. It is erased."""
    (fill,) = find(filling[-1], tirx.StoreOp)
    indices = {own.var: other.var.expr for own, other in zip(filling, nest)}
    values = instantiate([op for op in filling[-1].body.ops if op is not fill], indices, emitter)
    value = values.get(fill.value, fill.value)
    erase(filling[0])
    return value


def _combined(emitter: Emitter, combiner: str, old: SSAValue, total: tirx.LoadOp, steps: Nest) -> SSAValue:
    """A reduction with no steps writes no total."""
    conditions = [loop.stop - 1 for loop in steps if loop.stop.terms or loop.stop.offset < 1]
    if not conditions:
        return emitter.op(combiner, old, emitter.value(total))
    branch = emitter.add(tirx.IfOp.get(emitter.test(conditions), [old.type]))
    inner = emitter.into(branch.then_body)
    inner.add(tirx.YieldOp.get(inner.op(combiner, old, inner.value(total))))
    emitter.into(branch.else_body).add(tirx.YieldOp.get(old))
    return branch.results[0]


def _reduce_apart(nest: Nest, update: Update, steps: Nest) -> None:
    """Accumulate in a temporary from the identity, and then combine that with the old elements."""
    target = update.store.buffer
    dtype = buffers.dtype_of(target)
    free = [loop for loop in nest if loop not in steps]
    filling = _filling(nest, free, update.store)
    name = name_of(target)
    sums = Emitter.before(nest[0]).value(
        tirx.AllocOp.get(f"{name}_total", dtype, [loop.stop for loop in free])
    )

    last = _emit_nest(Emitter.after(nest[0]), free)
    if not last:
        last = [Emitter.after(nest[0]).add(tirx.ForOp.get("once", ONE))]
    emitter = Emitter(last[-1].body.add_op, update.store.location)
    renamed = {old.var: new.var.expr for old, new in zip(free, last)}
    place = [index.substitute(renamed) for index in update.store.exprs]
    old = _first_value(filling, last, emitter) if filling else emitter.value(tirx.LoadOp.get(target, place))
    new = _combined(emitter, update.combiner, old, tirx.LoadOp.get(sums, list(renamed.values())), steps)
    emitter.add(tirx.StoreOp.get(new, target, place))
    _wrap(last, name)

    own = [loop.var.expr for loop in free]
    replace_value(update.load.value, Emitter.before(update.load).value(tirx.LoadOp.get(sums, own)))
    Emitter.before(update.store).add(tirx.StoreOp.get(update.store.value, sums, own))
    erase(update.store)
    erase(update.load)
    block = _wrap(nest, f"{name}_total", steps)
    assert block.body.first_op is not None
    emitter = Emitter.before(block.body.first_op)
    init = emitter.into(emitter.add(stir.InitOp.get()).body)
    identity = init.constant(scalar.neutral(update.combiner, dtype), dtype)
    init.add(tirx.StoreOp.get(identity, sums, find(block, tirx.StoreOp)[-1].exprs))


def _form_reduction(nest: Nest) -> bool:
    found = _sole_update(nest)
    if found is None:
        return False
    update, steps = found
    if len(find(nest[-1], tirx.StoreOp)) == 1:
        _reduce_apart(nest, update, steps)
        return True
    statements = [op for op in nest[-1].body.ops if is_statement(op)]
    if len(statements) != 2 or statements[1] is not update.store or not _starts_sums(statements[0], steps):
        return False
    block = _wrap(nest, name_of(update.store.buffer), steps)
    branch = next(op for op in block.body.ops if is_statement(op))
    assert isinstance(branch, tirx.IfOp)
    emitter = Emitter.before(branch)
    move(branch.then_body.ops, emitter.into(emitter.add(stir.InitOp.get()).body))
    erase(branch)
    remove_dead_code(block)
    return True


def _rename_repeated(blocks: Sequence[stir.BlockOp], taken: set[str]) -> None:
    for block in blocks:
        block.rename(fresh_name(block.label, taken))
        taken.add(block.label)


@dataclass(frozen=True)
class FormBlocks(FunctionPass):
    """Puts blocks in the loop nests that have none, and names them after what they write.

    It takes serial loops whose bounds depend on no other loop, with loads, stores, arithmetic and branches.
    A loop with independent iterations is split into one nest for each inner loop, and its temporaries get an
    axis for it. A loop that accumulates into one element becomes a reduction, whose total is combined with
    the element's first value at the end. The default schedule runs this first.
    """

    name = "form-blocks"

    def run(self, function: FuncOp) -> None:
        if IS_SCHEDULED in function.attributes or not _plain_loops(function):
            return
        written = set(find(function, stir.BlockOp))
        if not written:
            PlanAndUpdateBufferAllocationLocation().run(function)
        remove_dead_code(function)
        for outermost in _plain_loops(function):
            for loop in reversed(find(outermost, tirx.ForOp)):
                canonicalize(loop)
                distribute(loop)
        innermost = [
            loop
            for outermost in _plain_loops(function)
            for loop in find(outermost, tirx.ForOp)
            if _is_leaf(loop)
        ]
        for loop in reversed(innermost):
            if not function.is_ancestor(loop):  # it gave a reduction its first values
                continue
            nest = _nest_around(loop)
            if not _form_reduction(nest):
                _wrap(nest, name_of(find(loop, tirx.StoreOp)[-1].buffer))
        formed = [block for block in find(function, stir.BlockOp) if block not in written]
        _rename_repeated(formed, {block.label for block in written})
