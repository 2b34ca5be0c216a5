"""State that a model keeps between calls. Each exported function takes it, and returns the new state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xtir.dialects import relax
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.settings import Setting
from xtir.relax.frontend.nn.tensor import Tensor, at_caller, get_default_dtype, wrap_nested
from xtir.script.ir_builder.relax import annotations, frames
from xtir.script.ir_builder.relax.expr import Expr, Var
from xtir.script.ir_builder.relax.operators import FUNCTIONS
from xtir.script.ir_builder.sizes import variable


class Effect:
    def emit_init(self, name_hint: str, builder: Any) -> list[Expr]:
        """Emit the first state."""
        raise NotImplementedError

    def create(self, name_hint: str) -> list[Var]:
        """The parameters that hold the state."""
        raise NotImplementedError

    def set_state(self, state_vars: Sequence[Var]) -> None:
        raise NotImplementedError

    def finalize(self) -> list[Expr]:
        """The state as the method leaves it."""
        raise NotImplementedError

    def to(self, dtype: str | None = None) -> None:
        """Change the dtype of the state, if it has one."""


class _OneTensor(Effect):
    state: Any = None

    def set_state(self, state_vars: Sequence[Var]) -> None:
        (self.state,) = state_vars

    def finalize(self) -> list[Expr]:
        state, self.state = self.state, None
        return [state]


class IOEffect(_OneTensor):
    """A token that passes through the calls for debugging, which keeps them alive and in order."""

    def emit_init(self, name_hint: str, builder: Any) -> list[Expr]:
        return [FUNCTIONS["zeros"]((), "bool")]

    def create(self, name_hint: str) -> list[Var]:
        return [Var(name_hint, annotations.Tensor((), "bool"))]


DEBUGGING: Setting[IOEffect | None] = Setting()
"""That of the method which is being traced."""


class KVCache(_OneTensor):
    """Rows of `unit_shape`, of which there are none at first. `init_seq_len` reserves nothing here."""

    def __init__(self, init_seq_len: int, unit_shape: Sequence[int], dtype: str | None = None) -> None:
        self.init_seq_len = init_seq_len
        self.unit_shape = list(unit_shape)
        self.dtype = dtype or get_default_dtype()

    def emit_init(self, name_hint: str, builder: Any) -> list[Expr]:
        return [FUNCTIONS["zeros"]([0, *self.unit_shape], self.dtype)]

    def create(self, name_hint: str) -> list[Var]:
        return [
            Var(
                name_hint,
                annotations.Tensor(
                    [variable(f"{name_hint.replace('.', '_')}_rows"), *self.unit_shape], self.dtype
                ),
            )
        ]

    def to(self, dtype: str | None = None) -> None:
        self.dtype = dtype or self.dtype

    def _rows(self) -> Var:
        if self.state is None:
            raise ScriptError('a KVCache is used only in an exported method whose effect_mode is not "none"')
        return self.state

    @at_caller()
    def append(self, new_element: Tensor) -> None:
        self.state = FUNCTIONS["concat"]([self._rows(), new_element._expr], 0)

    @at_caller()
    def view(self, seq_len: Any) -> Tensor:
        """All the rows. A call fails unless `seq_len` is their number."""
        rows = frames.value_of(self._rows())
        wanted = frames.function_frame().resolve(annotations.Tensor([seq_len, *self.unit_shape], self.dtype))
        assert wanted is not None
        message = (
            "the length of a KVCache's view must be that of its rows; pass on the effects that a call returns"
        )
        return wrap_nested(frames.add(relax.MatchCastOp.get(rows, wanted, message)), "cache")
