"""The part of a `Schedule` that is no primitive: its state, its trace, and how a step is run."""

from __future__ import annotations

import copy
import numbers
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from xdsl.ir import SSAValue

from xtir.dialects.buffers import is_buffer
from xtir.dialects.errors import XtirError, did_you_mean, location_of
from xtir.dialects.function import Parameter
from xtir.dialects.index import Expr
from xtir.dialects.names import name_of
from xtir.dialects.sched import SchedOp, ops
from xtir.dialects.sched.arguments import PAYLOAD, map_leaves
from xtir.schedule.errors import ScheduleError
from xtir.schedule.handles import Formula, Handle, wrap
from xtir.schedule.state import Options, State
from xtir.schedule.step import known_primitives
from xtir.schedule.trace import Trace, new_payload
from xtir.schedule.views import ScheduleState, StmtSRef, parse_debug_mask
from xtir.script.highlighting import show
from xtir.script.ir_builder.tirx.expr import PrimExpr
from xtir.script.module import IRModule, PrimFunc

_LARGEST_SEED = 2147483647


def _plain(value: Any) -> Any:
    """What an argument is in an op: the SSA value of a handle, and Python's own numbers."""
    if isinstance(value, Handle):
        return value.value
    if isinstance(value, Expr) and not value.terms:
        return value.offset
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, SSAValue) and is_buffer(value):
        return name_of(value)
    if isinstance(value, Parameter):
        return value.name
    return value.args[0] if isinstance(value, PrimExpr) and value.op == "const" else value


class ScheduleCore:
    def __init__(
        self,
        mod: PrimFunc | IRModule,
        *,
        seed: int | None = None,
        debug_mask: str | int = "none",
        error_render_level: str = "detail",
        enable_check: bool = True,
        check_results: bool = False,
    ) -> None:
        """A lone function becomes `main`.

        `debug_mask` verifies the function, and derives the flags of its blocks, after each step.
        `enable_check=False` skips the proofs that results are kept. `check_results=True` runs the function
        before and after each step, and refuses a step that changes a result.
        """
        if error_render_level not in ("detail", "fast", "none"):
            raise XtirError(
                f'error_render_level must be "detail", "fast" or "none", not {error_render_level!r}'
            )
        mod = IRModule.from_expr(mod)
        self._state = State(mod.with_functions({}))
        self._debug_mask = parse_debug_mask(debug_mask)
        self._options = Options(bool(enable_check), bool(self._debug_mask), bool(check_results))
        self._render_level = error_render_level
        self._ops: tuple[SchedOp, ...] = ()
        self._working_on: str | None = None
        self.payload = new_payload()
        """The handle on the module, which the first steps of the trace take."""
        self.seed(seed)

    @property
    def mod(self) -> IRModule:
        """The module as it is now. Later steps do not change it."""
        return self._state.mod.with_functions({})

    @property
    def state(self) -> ScheduleState:
        """The references and the dependences of the module as it is now."""
        return ScheduleState(
            self._state.mod, debug_mask=self._debug_mask, enable_check=self._options.enable_check
        )

    @property
    def trace(self) -> Trace:
        """The steps so far."""
        return Trace.of(self._ops)

    @property
    def func_working_on(self) -> str | None:
        """The name of the function in which blocks are looked up."""
        try:
            return self._state.function_named(self._working_on).sym_name.data
        except ScheduleError:
            return None

    def work_on(self, func_name: str) -> None:
        try:
            self._state.function_named(func_name)
        except ScheduleError as error:
            raise ScheduleError(f"work_on {error.message}", remedy=error.remedy) from None
        self._working_on = func_name

    def copy(self) -> Self:
        """An independent schedule in the same state, in which the handles so far are valid too."""
        other = copy.copy(self)
        other.seed(self.fork_seed())
        return other

    def seed(self, seed: int | None) -> None:
        """Seed the sampling primitives; None and -1 take a seed from the system."""
        if seed not in (None, -1) and not (
            isinstance(seed, numbers.Integral) and 1 <= int(seed) <= _LARGEST_SEED
        ):
            raise XtirError(f"a seed is None, -1, or an integer from 1 to {_LARGEST_SEED}, not {seed!r}")
        self._random = random.Random(None if seed is None or seed == -1 else int(seed))

    def fork_seed(self) -> int:
        return self._random.randint(1, _LARGEST_SEED)

    def show(self, style: str | None = None, *_: Any, **__: Any) -> None:
        """Print the module and the trace."""
        show(f"{self.mod.script()}\n\n{self.trace}", style)

    def get(self, rand_var_or_sref: Any) -> Any:
        """The integer, `tirx.for` or `stir.block` behind a handle. The op must not be changed."""
        if isinstance(formula := rand_var_or_sref, Formula):
            probe = copy.copy(self)
            return probe.get(wrap(probe._calculated(formula)))
        if isinstance(rand_var_or_sref, Handle):
            try:
                return self._state.lookup(rand_var_or_sref.value)
            except ScheduleError as error:
                raise ScheduleError(f"get {error.message}", remedy=error.remedy) from None
        if (
            not isinstance(found := getattr(rand_var_or_sref, "stmt", rand_var_or_sref), int)
            and found is rand_var_or_sref
        ):
            raise ScheduleError(f"get takes a handle, not {type(found).__name__}")
        return found

    def get_sref(self, rand_var_or_stmt: Any) -> StmtSRef | None:
        """The reference to a block or a loop, given by its handle or as an op."""
        is_handle = isinstance(rand_var_or_stmt, Handle)
        return self.state.get_sref(self.get(rand_var_or_stmt) if is_handle else rand_var_or_stmt)

    def remove_rv(self, rand_var: Handle) -> None:
        """Forget a handle."""
        if not isinstance(rand_var, Handle):
            raise ScheduleError(f"remove_rv takes a handle, not {type(rand_var).__name__}")
        handles = {key: value for key, value in self._state.handles.items() if key is not rand_var.value}
        self._state = replace(self._state, handles=handles)

    def _adopt(self, func: PrimFunc, steps: list[SchedOp], handles: dict[SSAValue, Any]) -> None:
        """Go to the state that `steps` lead to, which `schedule_in_pieces` has worked out."""
        self._state, self._ops = State(IRModule.from_expr(func), handles), (*self._ops, *steps)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Take back all the steps in the `with` statement if it ends in an exception."""
        state, steps = self._state, self._ops
        try:
            yield
        except BaseException as error:
            self._state, self._ops = state, steps
            if isinstance(error, ScheduleError):
                error.render_level = self._render_level
            raise

    def run(self, op: SchedOp) -> SchedOp:
        """Apply an op. The one that is returned and recorded has its decision and all its results."""
        state, step = self._state.apply(op, self._options, self._random)
        if op.results and len(op.results) != len(step.results):
            error = ScheduleError(
                f"{self._state.call_text(op)} gives {len(step.results)} handles, not {len(op.results)}"
            )
            error.location = location_of(op)
            raise error
        if len(op.results) != len(step.results) or step.decision is not None:
            decision, location = {} if step.decision is None else {"decision": step.decision}, op.location
            op = op.get(op.arguments | decision, len(step.results))
            op.location = location
        self._state, self._ops = state.bound(op, step.results), (*self._ops, op)
        return op

    if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

        def __getattr__(self, name: str) -> Callable[..., Any]:
            """The method for a plugin's primitive, whose parameters are those of its op."""
            if name.startswith("_") or (kind := known_primitives().get(name)) is None:
                raise AttributeError(f"a Schedule has no {name}{did_you_mean(name, dir(type(self)))}")
            return partial(self._call, kind)

    def _call(self, kind: type[SchedOp], /, *values: Any, **named: Any) -> Any:
        keys = [key for key, parameter in kind.PARAMETERS.items() if parameter is not PAYLOAD]
        many = next((n for n, key in enumerate(keys) if kind.PARAMETERS[key].variadic), None)
        values = values if many is None or len(values) <= many else (*values[:many], list(values[many:]))
        if len(values) > len(keys) or not named.keys().isdisjoint(keys[: len(values)]):
            raise TypeError(f"{kind.primitive()} takes each of {', '.join(keys)} once")
        defaults = {key: self.payload if p is PAYLOAD else p.default for key, p in kind.PARAMETERS.items()}
        return self._step(kind, **defaults | dict(zip(keys, values)) | named)

    def _block_named(self, name: str, func_name: str | None = None) -> SSAValue:
        func_name = (
            func_name if func_name is not None or len(self._state.mod.functions) == 1 else self._working_on
        )
        return self._step(ops.GetBlockOp, name=name, payload=self.payload, func_name=func_name).value

    def _calculated(self, value: Any) -> Any:
        if not isinstance(value, Formula):
            return _plain(value)
        return self._step(ops.CalculateOp, operator=value.operator, lhs=value.lhs, rhs=value.rhs).value

    def _step(self, kind: type[SchedOp], **arguments: Any) -> Any:
        """Build an op from Python's arguments and run it. A block may be given by its name."""
        with self.transaction():
            arguments = map_leaves(arguments, self._calculated)
            for key, parameter in kind.PARAMETERS.items():
                if parameter.takes_blocks:
                    arguments[key] = map_leaves(
                        arguments[key], lambda v: self._block_named(v) if isinstance(v, str) else v
                    )
            try:
                op = kind.get(arguments)
            except XtirError as error:
                raise ScheduleError(f"{kind.primitive()}: {error.message}") from None
            results = [wrap(result) for result in self.run(op).results]
        return results if kind.MANY else results[0] if results else None
