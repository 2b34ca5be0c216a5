"""Turns `break` and `continue` into flags and branches, which every analysis understands."""

from __future__ import annotations

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.index import ONE, ZERO
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, erase, is_statement, move
from xtir.dialects.support.dtypes import BOOL
from xtir.dialects.tirx.control import yielded


def _set(flag: SSAValue, value: bool, emitter: Emitter) -> Operation:
    return emitter.add(tirx.StoreOp.get(emitter.constant(value, BOOL), flag, [ZERO]))


def _new_flag(name: str, emitter: Emitter) -> SSAValue:
    flag = emitter.value(tirx.AllocOp.get(name, BOOL, [ONE], "local"))
    _set(flag, True, emitter)
    return flag


def _only_if(flag: SSAValue, ops: list[Operation]) -> None:
    emitter = Emitter.before(ops[0])
    branch = emitter.add(tirx.IfOp.get(emitter.value(tirx.LoadOp.get(flag, [ZERO]))))
    move(ops, emitter.into(branch.then_body))


def _test_first(running: SSAValue, loop: tirx.WhileOp) -> None:
    """Evaluate the loop's condition only while `running` is set."""
    ops = list(loop.header.ops)
    type = yielded(loop.header).type
    emitter = Emitter(loop.header.add_op, loop.location)
    branch = emitter.add(tirx.IfOp.get(emitter.value(tirx.LoadOp.get(running, [ZERO])), [type]))
    move(ops, emitter.into(branch.then_body))
    otherwise = emitter.into(branch.else_body)
    otherwise.add(tirx.YieldOp.get(otherwise.constant(False, BOOL)))
    emitter.add(tirx.YieldOp.get(branch.results[0]))


class Exits:
    """The early exits of one loop. `running` is cleared by a break, and `active` by either kind of exit."""

    def __init__(self, loop: tirx.ForOp | tirx.WhileOp) -> None:
        self.loop = loop
        self.places: dict[Operation, bool] = {}
        """A placeholder for each exit, and whether it is a break."""

    def leave(self, emitter: Emitter, for_good: bool) -> None:
        placeholder = emitter.constant(False, BOOL).owner
        assert isinstance(placeholder, Operation)
        self.places[placeholder] = for_good

    def finish(self) -> None:
        loop = self.loop
        if not self.places or loop.body.first_op is None:
            return
        running = None
        if any(self.places.values()):
            running = _new_flag("running", Emitter.before(loop))
        if running is not None and all(self.places.values()):
            active = running
        else:
            active = _new_flag("active", Emitter.before(loop.body.first_op))
        leaving: set[Operation] = set()
        for place, for_good in self.places.items():
            store = _set(active, False, Emitter.before(place))
            if for_good and running is not None and running is not active:
                store = _set(running, False, Emitter.before(place))
            leaving.update([store, *ancestors(store)])
            erase(place)
        self._skip_after(leaving, loop.body, active)
        if running is None:
            return
        if isinstance(loop, tirx.ForOp):
            _only_if(running, list(loop.body.ops))
        else:
            _test_first(running, loop)

    def _skip_after(self, leaving: set[Operation], block: Block, active: SSAValue) -> None:
        for op in reversed([op for op in block.ops if op in leaving]):
            ops = list(block.ops)
            rest = [other for other in ops[ops.index(op) + 1 :] if not isinstance(other, stir.OrderOp)]
            if any(map(is_statement, rest)):
                _only_if(active, rest)
            for region in op.regions:
                self._skip_after(leaving, region.block, active)
