"""The language in which operators are defined: tensors whose elements are terms over other tensors.

Running a definition gives the shapes and dtypes of its results. The terms are built only on demand, by
whatever turns the stages into loops or evaluates them. Arithmetic on 16-bit floats is done in float32, and
only an operator's results are rounded: a definition need not ask for that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

from xdsl.ir import Attribute

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum
from xtir.dialects.index.expr import count_calls
from xtir.dialects.relax import sizes
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError

Dim = Expr
Dims = tuple[Expr, ...]
Ints = tuple[int, ...]
Number = int | float | Expr
ItemT = TypeVar("ItemT")


def _infix(name: str) -> Callable[[Term, Value], Term]:
    return lambda self, other: Term(name, self, other)


def _reflected(name: str) -> Callable[[Term, Value], Term]:
    return lambda self, other: Term(name, other, self)


class Term:
    """A function on values, under its name in TVMScript; `elements.py` has the list.

    A "load" has a tensor and then its indices, and a "Cast" has a dtype and then its value.
    """

    def __init__(self, op: str, *args: Any) -> None:
        self.op = op
        self.args = args

    __add__ = _infix("Add")
    __radd__ = _reflected("Add")
    __sub__ = _infix("Sub")
    __rsub__ = _reflected("Sub")
    __mul__ = _infix("Mul")
    __rmul__ = _reflected("Mul")
    __truediv__ = _infix("div")
    __rtruediv__ = _reflected("div")
    __lt__ = _infix("LT")
    __le__ = _infix("LE")
    __gt__ = _infix("GT")
    __ge__ = _infix("GE")
    __and__ = _infix("bitwise_and")
    __or__ = _infix("bitwise_or")

    def __neg__(self) -> Term:
        return Term("negative", self)


Value = Term | Expr | float
"""What an element may be defined as."""


def parts(value: Value) -> Iterator[Term]:
    """Each term in a value, once, from left to right."""
    pending: list[object] = [value]
    seen: set[Term] = set()
    while pending:
        part = pending.pop()
        if isinstance(part, Term) and part not in seen:
            seen.add(part)
            yield part
            pending += reversed(part.args)


def loads(value: Value) -> list[Term]:
    return [part for part in parts(value) if part.op == "load"]


class _Functions:
    def __getattr__(self, name: str) -> Callable[..., Term]:
        return partial(Term, name)


F = _Functions()
"""`F.exp(x)` is the term for `T.exp(x)`."""


def cast(value: Value, dtype: DType) -> Term:
    return Term("Cast", dtype, value)


def where(conditions: Sequence[Expr], then: Value, otherwise: Value) -> Value:
    """`then` where each condition is at least zero. Only the chosen side is evaluated."""
    tests = [F.GE(c, 0) for c in conditions if c.terms or c.offset < 0]
    if not tests:
        return then
    return F.if_then_else(reduce(F.And, tests), then, otherwise)


@dataclass(eq=False)
class Tensor:
    """An operand, or a stage whose `body` gives the element at some indices."""

    shape: Dims
    dtype: DType
    name: str
    body: Callable[..., Value] | None = None
    steps: Dims = ()
    combiner: str | None = None
    """Of a reduction: "sum", "prod", "min" or "max" of `body` over `steps`, whose indices come last."""
    scan: int | None = None
    """An axis along which the body may read the stage's own earlier elements."""
    value: float | int | None = None
    """Of an operand that is a constant with one element."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, indices: Value | Sequence[Value]) -> Term:
        if self.value is not None:
            return cast(self.value, self.dtype)
        if isinstance(indices, Term | Expr | int | float):
            return Term("load", self, indices)
        return Term("load", self, *indices)

    def broadcast(self, indices: Sequence[Expr]) -> Term:
        """The element for the trailing `indices` of a tensor that this one is broadcast to."""
        own = indices[len(indices) - self.ndim :]
        return self[[ZERO if sizes.holds(1 - size) else index for index, size in zip(own, self.shape)]]

    def __str__(self) -> str:
        return f"{self.name}, of shape ({sizes.show(*self.shape)}),"


Tensors = list[Tensor]


def compute(name: str, shape: Iterable[Expr | int], dtype: DType, body: Callable[..., Value]) -> Tensor:
    return Tensor(tuple(map(sizes.simplified, shape)), dtype, name, body)


def reduction(
    name: str,
    combiner: str,
    shape: Iterable[Expr],
    steps: Iterable[Expr | int],
    dtype: DType,
    body: Callable[[Dims, Dims], Value],
) -> Tensor:
    """`body` takes the indices of the result, and then those of the steps."""
    if combiner in ("sum", "prod") and is_half(dtype):
        return converted(reduction(name, combiner, shape, steps, accumulator(dtype), body), dtype)
    dims = tuple(map(sizes.simplified, shape))
    extents = tuple(map(const, steps)) or (ONE,)
    return Tensor(dims, dtype, name, lambda *i: body(i[: len(dims)], i[len(dims) :]), extents, combiner)


def converted(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype is dtype:
        return x
    return compute(f"{x.name}_cast", x.shape, dtype, lambda *i: x[i])


def is_half(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits == 16


def accumulator(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return dtypes.FLOAT32 if is_half(dtype) else dtype


def average(
    name: str,
    dtype: DType,
    total: Callable[[str, DType, Callable[[Value, Dims], Term]], Tensor],
    count: Callable[[Dims], Expr],
) -> Tensor:
    """A mean whose sum cannot overflow. That of integers is truncated toward zero.

    `total(name, dtype, summand)` sums `summand(element, place)` for each place of the result, at which
    `count(place)` is the number of elements.
    """
    if dtype.is_float:
        wide = accumulator(dtype)
    else:
        wide = dtypes.DTYPES["uint64" if dtype.kind == "uint" else "int64"]

    def divisor(place: Dims) -> Term:
        return cast(count(place), wide)

    if dtype.is_float or dtype.bits < 64:
        sums = total(f"{name}_sum", wide, lambda x, _: cast(x, wide))
        return compute(name, sums.shape, dtype, lambda *i: sums[i] / divisor(i))

    # No type is wider, so each element is divided, and the remainders are summed apart.
    quotients = total(f"{name}_quotients", wide, lambda x, i: F.floordiv(x, divisor(i)))
    remainders = total(f"{name}_remainders", wide, lambda x, i: F.floormod(x, divisor(i)))

    def truncated(*i: Expr) -> Term:
        floor = quotients[i] + F.floordiv(remainders[i], divisor(i))
        is_inexact = F.NE(F.floormod(remainders[i], divisor(i)), 0)
        return F.Select((floor < 0) & is_inexact, floor + 1, floor)

    return compute(name, quotients.shape, dtype, truncated)


def replaced(items: Sequence[ItemT], axis: int, *new: ItemT) -> list[ItemT]:
    """`items` with the one at `axis` replaced by any number of others."""
    return [*items[:axis], *new, *items[axis + 1 :]]


def _is_one_or(size: Expr, wanted: Expr) -> Expr:
    """A condition, which holds where it is at least zero."""
    return maximum(minimum(size - 1, 1 - size), minimum(size - wanted, wanted - size))


class Equality(NamedTuple):
    """Two sizes that a call must check, since they are equal only for some arguments."""

    kept: Expr
    other: Expr
    message: str
    stretched: tuple[Tensor, int] | None = None
    """An operand and its axis, of size `other`, which is to be repeated to `kept` if it turns out to be 1."""

    @property
    def check(self) -> Equality:
        """What must hold before any such stretching."""
        if self.stretched is None:
            return self
        return Equality.of_condition(_is_one_or(self.other, self.kept), self.message)

    @staticmethod
    def of_condition(condition: Expr, message: str) -> Equality:
        """Holds where `condition` is at least zero."""
        return Equality(ZERO, minimum(condition, ZERO), message)


@dataclass(eq=False)
class Applied:
    """A definition on some operands. Equal uses share one, so it must not be changed."""

    operands: list[Tensor]
    results: list[Tensor]
    type: Attribute
    equalities: list[Equality]

    def stretched_shapes(self) -> dict[int, Dims]:
        """By their numbers, the shapes to which operands are broadcast before the definition is used."""
        found: dict[int, Dims] = {}
        for equality in self.equalities:
            if equality.stretched is not None:
                operand, axis = equality.stretched
                number = self.operands.index(operand)
                found[number] = tuple(replaced(found.get(number, operand.shape), axis, equality.kept))
        return found


_EQUALITIES: ContextVar[list[Equality]] = ContextVar("equalities")
_STRETCHING: ContextVar[bool] = ContextVar("stretching")


@contextmanager
def collecting(stretching: bool) -> Iterator[list[Equality]]:
    """Receives the checks of the definitions that run meanwhile."""
    found: list[Equality] = []
    token = _EQUALITIES.set(found)
    other = _STRETCHING.set(stretching)
    try:
        yield found
    finally:
        _STRETCHING.reset(other)
        _EQUALITIES.reset(token)


def require(condition: object, message: str) -> None:
    if not condition:
        raise XtirError(message)


def expect(condition: Expr, message: str) -> None:
    """`condition` must be at least zero. If that depends on the sizes, each call checks it."""
    if not sizes.holds(condition):
        require(not sizes.holds(-condition - 1), message)
        _EQUALITIES.get().append(Equality.of_condition(condition, message))


def same(lhs: Expr, rhs: Expr, message: Callable[[], str]) -> Expr:
    """The simpler of two sizes that must be equal."""
    if lhs == rhs:
        return lhs
    verdict = sizes.equal(lhs, rhs)
    if verdict is False:
        raise XtirError(message())
    kept, other = sorted((lhs, rhs), key=lambda size: (count_calls(size), len(size.terms)))
    if verdict is None:
        _EQUALITIES.get().append(Equality(kept, other, message()))
    return kept


def _stretches(x: Tensor, axis: int, other: Expr) -> bool:
    return _STRETCHING.get() and x.body is None and sizes.may_stretch(x.shape[axis], other)


def broadcast_axis(x: Tensor, axis: int, wanted: Expr, message: Callable[[], str]) -> None:
    """An axis of `x` must have the size `wanted`, or else 1."""
    size = x.shape[axis]
    if size in (ONE, wanted):
        return
    if sizes.holds(1 - size):
        expect(_is_one_or(size, wanted), message())
    elif _stretches(x, axis, wanted):
        _EQUALITIES.get().append(Equality(wanted, size, message(), (x, axis % x.ndim)))
    else:
        same(wanted, size, message)


def _common_extent(operands: Sequence[Tensor], axis: int, message: Callable[[], str]) -> Expr:
    size = operands[0].shape[axis]
    for number, x in enumerate(operands[1:], 1):
        own = x.shape[axis]
        if own == size:
            continue
        earlier_give_way = all(y.body is None for y in operands[:number]) and sizes.may_stretch(size, own)
        earlier_give_way &= _STRETCHING.get() or sizes.holds(1 - size)
        gives_way = _stretches(x, axis, size) or (sizes.holds(1 - own) and sizes.may_stretch(own, size))
        if earlier_give_way and gives_way and _STRETCHING.get():
            size = sizes.either_stretched(size, own)
        elif earlier_give_way:
            size = own
        elif not gives_way:
            size = same(size, own, message)
    return size


def broadcast_shape(*operands: Tensor, skip: int = 0) -> Dims:
    """NumPy's rule, on all but the last `skip` axes. Only operands stretch a symbolic size that is 1."""
    shape: list[Expr] = []
    for axis in range(-max(x.ndim for x in operands), -skip):
        long = [x for x in operands if x.ndim >= -axis and x.shape[axis] != 1]

        def message(long: Sequence[Tensor] = long) -> str:
            return f"{' and '.join(map(str, long))} do not broadcast"

        shape.append(_common_extent(long, axis, message) if long else ONE)
        for x in long:
            broadcast_axis(x, axis, shape[-1], message)
    return tuple(shape)


def common_dtype(*operands: Tensor) -> DType:
    first = operands[0]
    for x in operands:
        if x.dtype is not first.dtype:
            raise XtirError(
                f"{first.name} is {first.dtype}, but {x.name} is {x.dtype}; convert one with R.astype"
            )
    return first.dtype


_KINDS = {
    "floats": ("float",),
    "integers": ("int", "uint"),
    "numbers": ("float", "int", "uint"),
    "bits": ("bool", "int", "uint"),
    "anything": ("float", "int", "uint", "bool", "stored"),
}


def only_stored(dtype: DType) -> XtirError:
    return XtirError(
        f"{dtype} is only stored, moved and converted; cast it to a wider type to compute with it"
    )


def holding(kind: str, *operands: Tensor) -> DType:
    """The common dtype of operands that must hold "floats", "integers", "numbers", "bits" or "anything"."""
    dtype = common_dtype(*operands)
    if dtype.is_stored and kind != "anything":
        raise only_stored(dtype)
    wanted = "integers or booleans" if kind == "bits" else kind
    require(dtype.kind in _KINDS[kind], f"{operands[0].name} must hold {wanted}, but is {dtype}")
    return dtype


def axis_of(x: Tensor, axis: int, extra: int = 0) -> int:
    """An axis of `x`, or of a result with `extra` more axes, counted from the front."""
    rank = x.ndim + extra
    if not -rank <= axis < rank:
        raise XtirError(f"{x} has no axis {axis}")
    return axis % rank


def axes_of(x: Tensor, axes: Ints | None, extra: int = 0) -> list[int]:
    if axes is None:
        return list(range(x.ndim))
    found = [axis_of(x, axis, extra) for axis in axes]
    require(len(set(found)) == len(found), f"the axes {list(axes)} name one axis twice")
    return found


def has_rank(x: Tensor, rank: int) -> None:
    if x.ndim != rank:
        raise XtirError(f"{x} must have {rank} {'axis' if rank == 1 else 'axes'}")


def has_shape(x: Tensor, shape: Sequence[Expr]) -> None:
    has_rank(x, len(shape))
    for own, wanted in zip(x.shape, shape):
        same(wanted, own, lambda: f"{x} must have shape ({sizes.show(*shape)})")


def one_of(name: str, value: str, *choices: str) -> str:
    require(value in choices, f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
