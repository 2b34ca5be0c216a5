"""Views of loops, blocks and the other statements, with the classes and the fields of TVM's.

A loop, a block or a sequence can also be built from other statements. It is then a recipe, which
`ScheduleState.replace` turns into ops.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import index, stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import enclosing, find, is_statement
from xtir.dialects.support.dtypes import INT32, INT64, DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.regions import hull, union
from xtir.script.nodes.expressions import Buffer, Call, Expr, index_of, of_conditions, of_index, of_value

ValueT = TypeVar("ValueT")


class ForKind(IntEnum):
    """A kind also equals the word that `tirx.for` has for it."""

    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4

    @property
    def word(self) -> str:
        return self.name.lower()

    def __eq__(self, other: object) -> bool:
        return other == (self.word if isinstance(other, str) else int(self))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = IntEnum.__hash__


class Range:
    """From `begin` up to `end`, or with one argument from zero up to that."""

    def __init__(self, begin: Any, end: Any = None) -> None:
        if end is None:
            begin, end = 0, begin
        self.min = _viewed(begin)
        self.extent = _viewed(end - begin)

    @staticmethod
    def from_min_extent(min_value: Any, extent: Any) -> Range:
        return Range(min_value, min_value + extent)

    def __repr__(self) -> str:
        return f"Range({self.min}, {self.min + self.extent})"


def _viewed(value: Any) -> Any:
    return of_index(index.const(value), INT32) if isinstance(value, int) else value


@dataclass(frozen=True)
class IterVar:
    dom: Range | None
    var: Any
    iter_type: int
    thread_tag: str = ""

    DataPar: ClassVar = 0
    ThreadIndex: ClassVar = 1
    CommReduce: ClassVar = 2
    Ordered: ClassVar = 3
    Opaque: ClassVar = 4

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IterVar) and (
            self.var is other.var or index_of(self.var) == index_of(other.var) is not None
        )

    def __hash__(self) -> int:
        return hash(self.var)


ITER_TYPES = {"S": IterVar.DataPar, "R": IterVar.CommReduce, "C": IterVar.Ordered, "O": IterVar.Opaque}


class TensorRegion(NamedTuple):
    source: Buffer
    region: list[Range]

    @property
    def buffer(self) -> Buffer:
        return self.source


class MatchBufferRegion(NamedTuple):
    buffer: Buffer
    source: TensorRegion


class field(Generic[ValueT]):
    """A field that a view reads from its op when it is asked for, and that a recipe is given."""

    def __init__(self, read: Callable[[Any], ValueT]) -> None:
        self._read = read

    def __get__(self, view: Stmt, owner: type | None = None) -> ValueT:
        return self if view is None else self._read(view)  # pyright: ignore[reportReturnType]


class Stmt:
    """A view also has the members of its op, which must not be changed."""

    ops: tuple[Operation, ...] = ()
    """The op of the statement, after those that compute its values. A recipe has none."""

    @classmethod
    def of(cls, *ops: Operation) -> Self:
        view = object.__new__(cls)
        view.ops = ops
        return view

    def __init__(self, *_: object, **__: object) -> None:
        remedy = "write it in a function of TVMScript, and take it from that one's body"
        raise XtirError(f"a {type(self).__name__} cannot be built by its class; {remedy}")

    @property
    def op(self) -> Any:
        if not self.ops:
            raise XtirError(f"this {type(self).__name__} is not part of a function")
        return self.ops[-1]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not self.ops or not hasattr(self.op, name):
            raise AttributeError(f"a {type(self).__name__} has no {name}")
        return getattr(self.op, name)

    def same_as(self, other: object) -> bool:
        return self == other

    def __eq__(self, other: object) -> bool:
        if not self.ops or type(other) is not type(self):
            return self is other
        return self.ops[-1:] == other.ops[-1:]  # pyright: ignore[reportAttributeAccessIssue]

    def __hash__(self) -> int:
        return hash(self.op) if self.ops else id(self)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.ops)) or f"{type(self).__name__}({vars(self)})"

    @property
    def _index_type(self) -> DType:
        kernel = self.op if isinstance(self.op, FuncOp) else enclosing(self.op, FuncOp)
        return INT64 if kernel is not None and function.INDEX_TYPE in kernel.attributes else INT32

    def _index(self, expr: index.Expr) -> Any:
        return of_index(expr, self._index_type)

    def _value(self, value: SSAValue, like: DType | None = None) -> Expr:
        return of_value(value, like, self._index_type)

    def _range(self, start: index.Expr, stop: index.Expr) -> Range:
        return Range(self._index(start), self._index(stop))


def _annotations(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: from_attribute(value) for key, value in attributes.items()}


class For(Stmt):
    """A launch of threads counts as a thread binding."""

    def __init__(
        self,
        loop_var: Any,
        min: Any,
        extent: Any,
        kind: int,
        body: Stmt,
        thread_binding: IterVar | None = None,
        annotations: Mapping[str, object] | None = None,
        step: Any = None,
    ) -> None:
        vars(self).update(loop_var=loop_var, min=min, extent=extent, kind=ForKind(kind), body=body, step=step)
        vars(self).update(thread_binding=thread_binding, annotations=dict(annotations or {}))

    @field
    def loop_var(self) -> Any:
        return self._index(self.op.var.expr)

    @field
    def min(self) -> Any:
        return self._index(self.op.start)

    @field
    def extent(self) -> Any:
        """From `min` to its end, whatever its step."""
        return self._index(self.op.stop - self.op.start)

    @field
    def step(self) -> Any:
        return None if self.op.step == 1 else self._index(self.op.exprs[2])

    @field
    def kind(self) -> ForKind:
        return ForKind.THREAD_BINDING if self.op.axis else ForKind[self.op.kind.upper()]

    @field
    def thread_binding(self) -> IterVar | None:
        return IterVar(None, self.loop_var, IterVar.ThreadIndex, self.op.axis) if self.op.axis else None

    @field
    def annotations(self) -> dict[str, Any]:
        return _annotations(self.op.attributes)

    @field
    def body(self) -> Any:
        return body_of(self.op.body)


class SBlock(Stmt):
    """The root block is the function. `reads` and `writes` are derived; a recipe gives their order."""

    def __init__(
        self,
        iter_vars: Sequence[IterVar],
        reads: Sequence[TensorRegion],
        writes: Sequence[TensorRegion],
        name_hint: str,
        body: Stmt,
        init: Stmt | None = None,
        alloc_buffers: Sequence[Buffer] | None = None,
        match_buffers: Sequence[MatchBufferRegion] | None = None,
        annotations: Mapping[str, object] | None = None,
    ) -> None:
        vars(self).update(iter_vars=list(iter_vars), reads=list(reads), writes=list(writes), init=init)
        vars(self).update(name_hint=name_hint, body=body, annotations=dict(annotations or {}))
        vars(self).update(alloc_buffers=list(alloc_buffers or ()), match_buffers=list(match_buffers or ()))

    @property
    def _is_root(self) -> bool:
        return isinstance(self.op, FuncOp)

    @property
    def _block(self) -> Block:
        return self.op.regions[0].block

    @field
    def name_hint(self) -> str:
        return "root" if self._is_root else self.op.label

    @field
    def iter_vars(self) -> list[IterVar]:
        return [
            IterVar(self._range(axis.start, axis.stop), self._index(axis.var.expr), ITER_TYPES[axis.kind])
            for axis in (() if self._is_root else self.op.axes)
        ]

    def _regions(self, access: str) -> list[TensorRegion]:
        if self._is_root:
            return []
        return [self._region(buffer, access == "writes") for buffer in stir.block_buffers(self.op, access)]

    def _region(self, buffer: SSAValue, writes: bool) -> TensorRegion:
        """A box around the accesses, in terms of the axes."""
        analysis = Analysis(self.op, root=self.op)
        accesses = [
            a for a in analysis.accesses(self.op) if a.buffer is root_buffer(buffer) and a.writes == writes
        ]
        viewed = Buffer(buffer, self._index_type)
        ranges: list[Range] = []
        for axis, extent in enumerate(viewed.shape):
            spans = []
            for access in accesses:
                if access.op.buffer is buffer:
                    spans.append(
                        hull(access.context.resolve(access.own_indices[axis]), access, len(self.op.kinds))
                    )
                else:
                    spans.append(
                        hull(access.indices[axis], access, len(self.op.kinds))
                        if access.buffer is buffer
                        else None
                    )
            span = union(spans, analysis.inside(self._block).facts)
            if span is None or not span.lows or not span.highs:
                ranges.append(Range(extent))
            else:
                ranges.append(
                    self._range(reduce(index.maximum, span.lows), reduce(index.minimum, span.highs) + 1)
                )
        return TensorRegion(viewed, ranges)

    @field
    def reads(self) -> list[TensorRegion]:
        return self._regions("reads")

    @field
    def writes(self) -> list[TensorRegion]:
        return self._regions("writes")

    @field
    def alloc_buffers(self) -> list[Buffer]:
        allocs = [op for op in self._block.ops if _is_declaration(op, tirx.AllocOp)]
        return [Buffer(op.results[0], self._index_type) for op in allocs]

    @field
    def match_buffers(self) -> list[MatchBufferRegion]:
        found: list[MatchBufferRegion] = []
        for op in self._block.ops:
            if isinstance(op, tirx.ViewOp) and _is_declaration(op, tirx.ViewOp):
                sizes = [index.ONE] * (len(op.origin) - len(op.shape)) + list(op.shape)
                ranges = [self._range(start, start + size) for start, size in zip(op.origin, sizes)]
                source = TensorRegion(Buffer(op.source, self._index_type), ranges)
                found.append(MatchBufferRegion(Buffer(op.buffer, self._index_type), source))
        return found

    @field
    def annotations(self) -> dict[str, Any]:
        if not self._is_root:
            return _annotations(self.op.attributes)
        return _annotations(self.op.attributes.get(function.ROOT_ANNOTATIONS, DictionaryAttr({})).data)

    @field
    def init(self) -> Any:
        return None if self._is_root or self.op.init is None else body_of(self.op.init.body)

    @field
    def body(self) -> Any:
        return _joined([op for op in self._block.ops if not _is_declaration(op, tirx.AllocOp | tirx.ViewOp)])


def _is_declaration(op: Operation, kind: Any) -> bool:
    """A buffer whose place or size is computed by the ops before it stays among the statements."""
    is_computed = (
        isinstance(value.owner, Operation)
        and value.owner.parent is op.parent
        and not _is_declaration(value.owner, tirx.AllocOp | tirx.ViewOp)
        for value in op.operands
    )
    return isinstance(op, kind) and not any(is_computed)


class SBlockRealize(Stmt):
    def __init__(self, iter_values: Sequence[Any], predicate: Any, block: SBlock) -> None:
        vars(self).update(iter_values=list(iter_values), predicate=predicate, block=block)

    @field
    def iter_values(self) -> list[Any]:
        return [] if isinstance(self.op, FuncOp) else [self._index(axis.binding) for axis in self.op.axes]

    @field
    def predicate(self) -> Any:
        return of_conditions(() if isinstance(self.op, FuncOp) else self.op.predicate, self._index_type)

    @field
    def block(self) -> SBlock:
        return SBlock.of(self.op)


class SeqStmt(Stmt):
    def __init__(self, seq: Sequence[Stmt]) -> None:
        self.seq = list(seq)

    def __len__(self) -> int:
        return len(self.seq)

    def __getitem__(self, number: int) -> Any:
        return self.seq[number]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.seq)


class BufferStore(Stmt):
    @field
    def buffer(self) -> Buffer:
        return Buffer(self.op.buffer, self._index_type)

    @field
    def value(self) -> Any:
        return self._value(self.op.value, buffers.dtype_of(self.op.buffer))

    @field
    def indices(self) -> list[Any]:
        return [self._index(each) for each in self.op.exprs]


class AllocBuffer(Stmt):
    @field
    def buffer(self) -> Buffer:
        return Buffer(self.op.buffer, self._index_type)


class IfThenElse(Stmt):
    @field
    def condition(self) -> Any:
        return self._value(self.op.condition)

    @field
    def then_case(self) -> Any:
        return body_of(self.op.then_body)

    @field
    def else_case(self) -> Any:
        return None if self.op.else_body.first_op is None else body_of(self.op.else_body)


class While(Stmt):
    @field
    def condition(self) -> Any:
        return self._value(yielded(self.op.header))

    @field
    def body(self) -> Any:
        return body_of(self.op.body)


class AssertStmt(Stmt):
    @field
    def condition(self) -> Any:
        return self._value(self.op.condition)


class Evaluate(Stmt):
    """Any other op that is there for its effect."""

    @field
    def value(self) -> Any:
        return Call.of(self.op, INT32, self._index_type)


_KINDS: dict[type[Operation], type[Stmt]] = {
    tirx.ForOp: For,
    stir.BlockOp: SBlockRealize,
    tirx.StoreOp: BufferStore,
    tirx.AllocOp: AllocBuffer,
    tirx.IfOp: IfThenElse,
    tirx.WhileOp: While,
    tirx.AssertOp: AssertStmt,
}
_NOT_IN_A_BODY = (stir.InitOp, stir.OrderOp, tirx.AssumeShapeOp, tirx.YieldOp, ReturnOp)


def _ends_statement(op: Operation) -> bool:
    if isinstance(op, tirx.OpaqueOp):
        return not op.results or op.results[0].first_use is None
    return isinstance(op, tirx.AllocOp) or (is_statement(op) and not isinstance(op, tirx.OpaqueAccessOp))


def _joined(ops: Sequence[Operation]) -> Stmt:
    statements: list[Stmt] = []
    run: list[Operation] = []
    for op in ops:
        if isinstance(op, _NOT_IN_A_BODY):
            continue
        run.append(op)
        if _ends_statement(op):
            statements.append(_KINDS.get(type(op), Evaluate).of(*run))
            run = []
    return statements[0] if len(statements) == 1 else SeqStmt(statements)


def body_of(block: Block) -> Stmt:
    return _joined(list(block.ops))


def function_body(op: FuncOp) -> Stmt:
    """As in TVM, a function without blocks has no root block either."""
    return SBlockRealize.of(op) if find(op, stir.BlockOp) else body_of(op.body.block)


def view_of(op: Operation) -> Stmt:
    """Of a loop, a block or a function."""
    return For.of(op) if isinstance(op, tirx.ForOp) else SBlock.of(op)
