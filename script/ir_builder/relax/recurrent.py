"""The recurrent layers, each in one direction. The product with the inputs is taken once, before the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.relax import loops
from xtir.script.ir_builder.relax.expr import Constant, Var, const
from xtir.script.ir_builder.relax.operators import FUNCTIONS, linear, make_tuple

Activation = Callable[[Any], Any]
_SIGMOID, _TANH = FUNCTIONS["sigmoid"], FUNCTIONS["tanh"]


def _part(x: Any, axis: int, start: int, stop: int) -> Any:
    """That of a constant is a constant, which can be packed."""
    if isinstance(x, Constant) and axis == 0:
        return const(x.data[start:stop])
    return FUNCTIONS["strided_slice"](x, [axis], [start], [stop])


def _gates(x: Any, count: int) -> list[Any]:
    width = _width(x, -1, count)
    return [_part(x, x.ty.ndim - 1, gate * width, (gate + 1) * width) for gate in range(count)]


def _width(x: Any, axis: int, count: int) -> int:
    extent = x.ty.shape[axis]
    if not isinstance(extent, int) or extent % count:
        raise ScriptError(f"the weights must have a fixed number of rows, which is a multiple of {count}")
    return extent // count


def _recur(
    inputs: Any, first: Sequence[Any], cell: Callable[..., Sequence[Any]], lengths: Any, reverse: bool
) -> Var:
    """All hidden states, and the last of each state. Beyond its length a sequence rests, and gives zeros."""
    length, batch, _ = inputs.ty.shape
    first = [FUNCTIONS["broadcast_to"](state, [batch, state.ty.shape[-1]]) for state in first]
    with loops.loop(length, tuple(first)) as loop:
        time = length - 1 - loop.step if reverse else loop.step
        old = list(loop.state)
        row = FUNCTIONS["strided_slice"](inputs, [0], [time], [time + 1], assume_inbound=True)
        new = cell(FUNCTIONS["squeeze"](row, [0]), *old)
        output = new[0]
        if lengths is not None:
            is_running = FUNCTIONS["reshape"](lengths.astype("int64"), [batch, 1], allowzero=True) > time
            new = [FUNCTIONS["where"](is_running, own, earlier) for own, earlier in zip(new, old)]
            output = FUNCTIONS["where"](is_running, output, 0)
        loops.step(tuple(new), output)
    last, outputs = loop.var
    return make_tuple(FUNCTIONS["flip"](outputs, 0) if reverse else outputs, *last)


def _projected(data: Any, weight: Any, bias: Any) -> Any:
    """One product for all steps, whose rows are those of the whole batch."""
    if data.ty.ndim != 3:
        raise ScriptError("the data of a recurrent layer has the axes time, batch and feature")
    length, batch, width = data.ty.shape
    rows = linear(FUNCTIONS["reshape"](data, [length * batch, width], allowzero=True), weight, bias)
    return FUNCTIONS["reshape"](rows, [length, batch, rows.ty.shape[1]], allowzero=True)


def _or_zeros(state: Any, data: Any, width: int) -> Any:
    return FUNCTIONS["zeros"]([1, width], data.ty.dtype) if state is None else state


def rnn(
    data: Any,
    weight: Any,
    recurrence: Any,
    bias: Any = None,
    hidden: Any = None,
    lengths: Any = None,
    reverse: bool = False,
    activation: Activation = _TANH,
) -> Var:
    """`hidden = activation(x @ weight.T + hidden @ recurrence.T + bias)` for each `x` along the first axis.

    It gives all hidden states, and the last. `lengths` has the number of steps for each of the batch.
    """
    first = [_or_zeros(hidden, data, _width(recurrence, 0, 1))]
    return _recur(
        linear(data, weight, bias),
        first,
        lambda x, h: [activation(linear(h, recurrence) + x)],
        lengths,
        reverse,
    )


def lstm(
    data: Any,
    weight: Any,
    recurrence: Any,
    bias: Any = None,
    hidden: Any = None,
    cell: Any = None,
    lengths: Any = None,
    reverse: bool = False,
    activations: Sequence[Activation] = (_SIGMOID, _TANH, _TANH),
    peepholes: Any = None,
    order: str = "ifco",
    couples_gates: bool = False,
) -> Var:
    """As `rnn`, and it also gives the last cell. `order` is that of the input, forget, cell and output gates.

    `peepholes` are those of the input, output and forget gates. With `couples_gates`, forget is 1 - input.
    """
    gated, written, read = activations

    def step(x: Any, h: Any, c: Any) -> list[Any]:
        gates = dict(zip(order, _gates(linear(h, recurrence) + x, 4)))
        looks = {} if peepholes is None else dict(zip("iof", _gates(peepholes, 3)))

        def gate(name: str, seen: Any) -> Any:
            return gated(gates[name] + looks[name] * seen if looks else gates[name])

        admitted = gate("i", c)
        c = (1 - admitted if couples_gates else gate("f", c)) * c + admitted * written(gates["c"])
        return [gate("o", c) * read(c), c]

    if sorted(order) != sorted("ifco"):
        raise ScriptError(f'order must have each of the letters "ifco" once, not {order!r}')
    first = [_or_zeros(state, data, _width(recurrence, 0, 4)) for state in (hidden, cell)]
    return _recur(_projected(data, weight, bias), first, step, lengths, reverse)


def gru(
    data: Any,
    weight: Any,
    recurrence: Any,
    bias: Any = None,
    recurrence_bias: Any = None,
    hidden: Any = None,
    lengths: Any = None,
    reverse: bool = False,
    activations: Sequence[Activation] = (_SIGMOID, _TANH),
    linear_before_reset: bool = True,
    update_first: bool = False,
) -> Var:
    """As `rnn`. The gates are reset, update and new; with `update_first` the first two change places."""
    gated, written = activations
    width = _width(recurrence, 0, 3)

    def recurred(h: Any, start: int, stop: int) -> Any:
        own_bias = None if recurrence_bias is None else _part(recurrence_bias, 0, start * width, stop * width)
        return linear(h, _part(recurrence, 0, start * width, stop * width), own_bias)

    def step(x: Any, h: Any) -> list[Any]:
        count = 3 if linear_before_reset else 2
        given, remembered = _gates(x, 3), _gates(recurred(h, 0, count), count)
        reset, update = (
            gated(given[gate] + remembered[gate]) for gate in ((1, 0) if update_first else (0, 1))
        )
        new = written(
            given[2] + (reset * remembered[2] if linear_before_reset else recurred(reset * h, 2, 3))
        )
        return [(1 - update) * new + update * h]

    return _recur(_projected(data, weight, bias), [_or_zeros(hidden, data, width)], step, lengths, reverse)


NAMES = {function.__name__: function for function in (rnn, lstm, gru)}
