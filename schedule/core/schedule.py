"""`Schedule`: it runs each primitive that the `sched` dialect declares, and records it in its trace."""

from __future__ import annotations

import copy
import numbers
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir
from xtir.dialects.sched import OPS, Primitives, SchedOp
from xtir.dialects.sched.arguments import map_leaves
from xtir.dialects.sched.handles import Formula, Handle, LoopRV, wrap
from xtir.dialects.sched.primitives import Block
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.highlighting import show
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.schedule.core import python_arguments
from xtir.schedule.core.applying import Checks, Targets, copied
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.invariants import require_same_results
from xtir.schedule.core.replacing import Replacement
from xtir.schedule.core.state import State
from xtir.schedule.core.step import known_primitives
from xtir.schedule.core.trace import Trace, new_payload
from xtir.schedule.core.trials import Trial
from xtir.schedule.core.versions import Version
from xtir.schedule.core.views import ScheduleState, StmtSRef, parse_debug_mask
from xtir.script.nodes.statements import Stmt, view_of

_LARGEST_SEED = 2147483647


class Schedule(Primitives):
    """Changes the order of a module's computations, and refuses any step that might change their results."""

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
        self._state = State(IRModule.of(mod).with_functions({}))
        self._debug_mask = parse_debug_mask(debug_mask)
        self._checks = Checks(bool(enable_check), bool(self._debug_mask), bool(check_results))
        self._render_level = error_render_level
        self._working_on: str | None = None
        self.payload = new_payload()
        """The handle on the module, which the first steps of the trace take."""
        self.seed(seed)

    @classmethod
    def _create_non_traced(cls, mod: PrimFunc | IRModule, **options: Any) -> Self:
        """A step is an op, which the trace only has to keep. So this schedule has a trace too."""
        return cls(mod, **options)

    @property
    def mod(self) -> IRModule:
        """The module as it is now. Later steps do not change it."""
        return self._state.module()

    @property
    def state(self) -> ScheduleState:
        """The references and the dependences of the module as it is now. Its `replace` changes this one."""
        state = ScheduleState(self.mod, debug_mask=self._debug_mask, enable_check=self._checks.enable_check)
        state.on_replace = self._adopt_replacement
        return state

    def _adopt_replacement(self, old: FuncOp, replacement: Replacement) -> None:
        if self.mod[old.sym_name.data].op is not old:
            remedy = "Take sch.state, and the reference, anew."
            raise ScheduleError("replace got a state from before the schedule's last step", remedy=remedy)
        if self._checks.check_results:
            require_same_results(old, replacement.function)
        self._state.replace(old, replacement.function, replacement.successors)

    @property
    def trace(self) -> Trace:
        """The steps so far."""
        return Trace.of(self._state.steps)

    @property
    def func_working_on(self) -> str | None:
        """The name of the function in which blocks are looked up."""
        try:
            return self._state.function_name(self._working_on)
        except ScheduleError:
            return None

    def work_on(self, func_name: str) -> None:
        try:
            self._state.function_name(func_name)
        except ScheduleError as error:
            raise ScheduleError(f"work_on {error.message}", remedy=error.remedy) from None
        self._working_on = func_name

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._state = self._state.fork()
        return other

    def copy(self) -> Self:
        """An independent schedule in the same state, in which the handles so far are valid too."""
        other = copy.copy(self)
        other.seed(self.fork_seed())
        return other

    def seed(self, seed: int | None) -> None:
        """Seed the sampling primitives; None and -1 take a seed from the system."""
        if seed is None or seed == -1:
            self._random = random.Random()
        elif isinstance(seed, numbers.Integral) and 1 <= int(seed) <= _LARGEST_SEED:
            self._random = random.Random(int(seed))
        else:
            raise XtirError(f"a seed is None, -1, or an integer from 1 to {_LARGEST_SEED}, not {seed!r}")

    def fork_seed(self) -> int:
        return self._random.randint(1, _LARGEST_SEED)

    def show(self, style: str | None = None, *_: object, **__: object) -> None:
        """Print the module and the trace."""
        show(f"{self.mod.script()}\n\n{self.trace}", style)

    def get(self, rand_var_or_sref: Handle | Formula | StmtSRef | int) -> Any:
        """The integer behind a handle, or a view of its loop or block: a `For` or an `SBlock`."""
        found = self.op_of(rand_var_or_sref)
        return view_of(found) if isinstance(found, Operation) else found

    def op_of(self, handle: Handle | Formula | StmtSRef | int) -> Any:
        """The integer, `tirx.for` or `stir.block` behind a handle. The op must not be changed."""
        match handle:
            case Handle(value):
                try:
                    found = self._state.hand_out(value)
                except ScheduleError as error:
                    raise ScheduleError(f"get {error.message}", remedy=error.remedy) from None
                if isinstance(found, FuncOp):
                    return self.mod[found.sym_name.data].op  # so later steps leave all of it alone
                return found
            case Formula():
                with self._state.transaction(keep=False):
                    return self.op_of(self._calculated(handle))
            case StmtSRef():
                return handle.op
            case int():
                return handle
        raise ScheduleError(f"get takes a handle, not {type(handle).__name__}")

    def get_sref(self, rand_var_or_stmt: Handle | Stmt | Operation | PrimFunc) -> StmtSRef | None:
        """The reference to a block or a loop, given by its handle, as a view or as an op."""
        if isinstance(rand_var_or_stmt, Handle):
            return self.state.get_sref(self.op_of(rand_var_or_stmt))
        return self.state.get_sref(rand_var_or_stmt)

    def remove_rv(self, rand_var: Handle) -> None:
        """Forget a handle."""
        if not isinstance(rand_var, Handle):
            raise ScheduleError(f"remove_rv takes a handle, not {type(rand_var).__name__}")
        self._state.forget(rand_var.value)

    def can_decompose_padding(self, block: Block, loop: LoopRV) -> bool:
        """Whether `decompose_padding` would be accepted."""
        try:
            with self._state.transaction(keep=False):
                self.decompose_padding(block, loop)
        except ScheduleError:
            return False
        return True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Take back all the steps in the `with` statement if it ends in an exception."""
        try:
            with self._state.transaction():
                yield
        except ScheduleError as error:
            error.render_level = self._render_level
            raise

    def run(self, op: SchedOp) -> SchedOp:
        """Apply an op. The one that is returned and recorded has its decision and all its results."""
        try:
            return self._state.run(op, self._checks, self._random)
        except ScheduleError as error:
            if not isinstance(error.remedy, str) and (situation := self._state.situation(op)):
                error.trial = partial(self._trial, op, *situation, list(self._state.steps))
            raise

    def _trial(self, op: SchedOp, version: Version, targets: Targets, earlier: list[SchedOp]) -> Trial:
        copies: dict[Operation, Operation] = {}
        function = version.copy(copies)
        sch = Schedule(
            IRModule({function.sym_name.data: PrimFunc(function)}), enable_check=self._checks.enable_check
        )
        return Trial(sch, sch._state, function, op, copied(targets, copies), earlier)

    if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

        def __getattr__(self, name: str) -> Callable[..., Any]:
            """The method for a plugin's primitive, whose parameters are those of its op."""
            kind = None if name.startswith("_") else known_primitives().get(name)
            if kind is None:
                raise AttributeError(f"a Schedule has no {name}{did_you_mean(name, dir(type(self)))}")
            return partial(self._call, kind)

    def _call(self, kind: type[SchedOp], /, *values: object, **named: object) -> Any:
        arguments = python_arguments.by_name(kind, values, named, self.payload)
        if arguments.get("func_name", "") is None and not self._state.has_one_function:
            arguments["func_name"] = self._working_on
        with self.transaction():
            arguments = map_leaves(arguments, self._plain)
            for key, parameter in kind.PARAMETERS.items():
                if parameter.takes_blocks:
                    arguments[key] = map_leaves(arguments[key], self._block_handle)
            try:
                self._make_index_maps(kind, arguments)
                op = kind.get(arguments)
            except ScheduleError:
                raise
            except XtirError as error:
                raise ScheduleError(f"{kind.primitive()}: {error.message}") from None
            results = [wrap(result) for result in self.run(op).results]
        if kind.MANY:
            return results
        return results[0] if results else None

    def _calculated(self, formula: Formula) -> Handle:
        return self._call(OPS["calculate"], formula.operator, formula.lhs, formula.rhs)

    def _plain(self, value: object) -> object:
        if isinstance(value, Formula):
            value = self._calculated(value)
        return python_arguments.plain(value)

    def _block_handle(self, value: object) -> object:
        """A block may be given by its name."""
        return self.get_sblock(value).value if isinstance(value, str) else value

    def _make_index_maps(self, kind: type[SchedOp], arguments: dict[str, Any]) -> None:
        """Trace the Python functions among the arguments. Anything else is left for the op to check."""
        for key, parameter in kind.PARAMETERS.items():
            if not parameter.takes_maps:
                continue
            if callable(arguments[key]):
                arguments[key] = python_arguments.index_map_for(
                    key, arguments, self._block(arguments["block"])
                )
            elif not parameter.accepts(arguments[key]):
                return

    def _block(self, handle: object) -> stir.BlockOp:
        found = self.op_of(wrap(handle)) if isinstance(handle, SSAValue) else handle
        if not isinstance(found, stir.BlockOp):
            raise XtirError("expected a block")
        return found
