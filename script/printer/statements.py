"""Prints a function as TVMScript statements."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects import arith
from xdsl.dialects.builtin import DictionaryAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects import buffers, dtypes, function, stir, tirx
from xtir.dialects.dtypes import INT32, INT64
from xtir.dialects.index import Expr, Facts, Var
from xtir.dialects.index.ranges import interval
from xtir.dialects.index.text import AND, PRIMARY, wrap
from xtir.dialects.ir import from_attribute
from xtir.dialects.rewriting import ancestors, find, is_statement, walk
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.memory import root_buffer
from xtir.script.printer.values import ValuePrinter, literal

_LOOPS = {
    "serial": "T.serial",
    "parallel": "T.parallel",
    "vectorized": "T.vectorized",
    "unrolled": "T.unroll",
}
_DEEPEST_EXPRESSION = 40


def _attributes(attributes: Mapping[str, Attribute]) -> str:
    return literal({key: from_attribute(value) for key, value in attributes.items()})


def _is_plain(op: Operation | None) -> bool:
    return isinstance(op, tirx.ForOp) and op.kind == "serial" and op.is_canonical and not op.attributes


def _is_expression(op: Operation) -> bool:
    """Whether an op with a result can be written as one expression."""
    return not any(is_statement(inner) or isinstance(inner, buffers.ShapeOp) for inner in walk(op)[1:])


def _ends(op: tirx.AccessOp | tirx.OpaqueAccessOp, buffer: SSAValue, axis: int) -> list[Expr | None]:
    """The first and the last index of an access along an axis of `buffer`, where they are known."""
    corners: list[Sequence[Expr]] = [op.exprs]
    if isinstance(op, tirx.OpaqueAccessOp):
        corners = [op.origin, [start + size - 1 for start, size in zip(op.origin, op.sizes)]]
    own = op.buffer
    while own is not buffer and isinstance(view := own.owner, tirx.ViewOp):
        corners = [view.source_indices(corner) for corner in corners]
        own = view.source
    return [corner[axis] if own is buffer else None for corner in corners]


def _flag(condition: Expr) -> SSAValue | None:
    atom = (condition + 1).atom
    cast = atom.value.owner if isinstance(atom, Var) else None
    widening = cast.input.owner if isinstance(cast, arith.IndexCastOp) else None
    if isinstance(widening, arith.ExtUIOp) and widening.input.type == dtypes.BOOL.value:
        return widening.input
    return None


class FunctionPrinter(ValuePrinter):
    def __init__(self, op: FuncOp) -> None:
        super().__init__(INT64 if function.INDEX_TYPE in op.attributes else INT32)
        self.function = op
        self.has_blocks = bool(find(op, stir.BlockOp))
        self.output: list[str] = []
        self.depth = 0
        self._heights: dict[Operation, int] = {}

    def line(self, text: str) -> None:
        self.output.append("    " * self.depth + text)

    @contextmanager
    def suite(self, header: str, declared: int | None = None) -> Iterator[None]:
        """An indented body. Names made from `declared` on go out of scope with it."""
        self.line(f"{header}:")
        scope, length = len(self.names.taken) if declared is None else declared, len(self.output)
        self.depth += 1
        yield
        if len(self.output) == length:
            self.line("T.evaluate(0)")
        self.depth -= 1
        self.names.keep_first(scope)

    def shape(self, extents: Sequence[Expr]) -> str:
        return f"({', '.join(map(self.extent, extents))}{',' * (len(extents) == 1)})"

    def buffer_type(self, buffer: SSAValue) -> str:
        scope = buffers.scope_of(buffer)
        options = "" if scope == "global" else f", scope={literal(scope)}"
        return f'{self.shape(buffers.shape_of(buffer))}, "{buffers.dtype_of(buffer)}"{options}'

    def lines(self, name: str) -> list[str]:
        op, parameters = self.function, function.parameters(self.function)
        prologue = [f"T.func_attr({literal(attrs)})"] if (attrs := function.attributes_of(op)) else []
        names = [self.bind(p.value, p.dtype, p.name) for p in parameters]
        prologue += [
            f"{self.bind(s.value, self.index_type, 'n')} = T.{self.index_type}()" for s in function.sizes(op)
        ]
        signature: list[str] = []
        for parameter, shown in zip(parameters, names):
            if parameter.shape is None:
                signature.append(f"{shown}: T.{parameter.dtype}")
            elif any(extent.terms for extent in parameter.shape):
                signature.append(f"{(handle := self.names.fresh(f'var_{shown}'))}: T.handle")
                prologue.append(f"{shown} = T.match_buffer({handle}, {self.buffer_type(parameter.value)})")
            else:
                signature.append(f"{shown}: T.Buffer({self.buffer_type(parameter.value)})")
        private = op.sym_visibility is not None and op.sym_visibility.data == "private"
        self.line(f"@T.prim_func({'private=True, ' * private}s_tir=True)")
        with self.suite(f"def {name}({', '.join(signature)})"):
            for text in prologue:
                self.line(text)
            if isinstance(annotations := op.attributes.get(function.ROOT_ANNOTATIONS), DictionaryAttr):
                with self.suite('with T.sblock("root")'):
                    for text in (
                        "T.reads()",
                        "T.writes()",
                        f"T.sblock_attr({_attributes(annotations.data)})",
                    ):
                        self.line(text)
                    self.body(op.body.block)
            else:
                if self.has_blocks:
                    self.line('# with T.sblock("root"):')
                self.body(op.body.block)
        return self.output

    def body(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, buffers.ShapeOp):
                self.declaration(op)
            elif not op.results or (isinstance(op, tirx.CallOp) and op.results[0].first_use is None):
                self.statement(op)
            elif isinstance(op, tirx.IfOp) and not _is_expression(op):
                self.branch_with_result(op)
            elif self.needs_name(op):
                printed = self.value(op.results[0])
                annotation = "T.let" if dtypes.lanes(op.results[0].type) else f"T.let[T.{printed.type}]"
                self.line(f"{self.bind(op.results[0], printed.type)}: {annotation} = {printed.text}")

    def needs_name(self, op: Operation) -> bool:
        """Whether printing the value at its use would repeat it, or move a load past a store."""
        result = op.results[0]
        if (
            result.first_use is None
            or isinstance(op, arith.ConstantOp | tirx.PlaceOp)
            or op.name.startswith("builtin.")
        ):
            return False
        if isinstance(op, tirx.CallOp) and isinstance(op.prev_op, tirx.OpaqueAccessOp):
            return True
        if isinstance(op, tirx.IndexOp) and all(isinstance(o.owner, tirx.OffsetOp) for o in op.operands):
            return False
        inlined = [o.owner for inner in walk(op) for o in inner.operands if o not in self.bound]
        height = 1 + max((self._heights.get(o, 0) for o in inlined if isinstance(o, Operation)), default=0)
        self._heights[op] = height
        reads = any(isinstance(o, tirx.LoadOp | tirx.CallOp) for o in walk(op))
        reads = reads or any(isinstance(o, tirx.LoadOp | tirx.IfOp | tirx.CallOp) for o in inlined)
        if not reads and height <= 2 and result.name_hint is None:
            return False
        user = result.get_user_of_unique_use()
        if user is None or result.name_hint is not None or height > _DEEPEST_EXPRESSION:
            return True
        if isinstance(user, tirx.AllocOp | tirx.ReshapeOp):  # later statements print its shape again
            return True
        while user.parent is not op.parent:
            user = user.parent_op()
            if not isinstance(user, tirx.IfOp) or not user.results or not _is_expression(user):
                return True
        between = op.next_op
        while between is not None and between is not user:
            if (
                is_statement(between)
                and not isinstance(between, tirx.OpaqueAccessOp)
                or not _is_expression(between)
            ):
                return True
            between = between.next_op
        return False

    def declaration(self, op: buffers.ShapeOp) -> None:
        if isinstance(op, tirx.AssumeShapeOp):
            return
        if isinstance(op, tirx.ViewOp):
            dropped = len(op.origin) - len(op.shape)
            parts = [self.index(start)[0] for start in op.origin[:dropped]]
            parts += [self.span(start, start + n) for start, n in zip(op.origin[dropped:], op.shape)]
            region = f"{self.name(op.source)}[{', '.join(parts) or '()'}]"
            text = f"T.match_buffer({region}, {self.buffer_type(op.buffer)}, offset_factor=1)"
        elif isinstance(op, tirx.ReshapeOp):
            text = f"T.decl_buffer({self.buffer_type(op.buffer)}, data={self.name(op.source)}.data)"
        else:
            in_block = self.has_blocks and isinstance(op.parent_op(), FuncOp | stir.BlockOp)
            type = self.buffer_type(op.buffer).replace('), "float32"', ")", 1)
            text = f"T.{'sblock_' * in_block}alloc_buffer({type})"
            if op.attributes:
                text = f"T.alloc_buffer({type}, annotations={_attributes(op.attributes)})"
        self.line(f"{self.bind(op.buffer, INT64, 'buffer')} = {text}")

    def span(self, start: Expr, stop: Expr) -> str:
        return f"{self.index(start)[0]}:{self.index(stop)[0]}"

    def statement(self, op: Operation) -> None:
        match op:
            case tirx.StoreOp():
                place, value = (
                    self.place(op.buffer, op.exprs, op.lanes),
                    self.typed(op.value, buffers.dtype_of(op.buffer)),
                )
                masked = (
                    op.mask is not None
                    and f"T.masked_store({place}, {value.text}, {self.value(op.mask).text})"
                )
                self.line(masked or f"{place} = {value.text}")
            case tirx.ForOp():
                self.loop(op)
            case stir.BlockOp():
                self.block(op)
            case stir.InitOp():
                with self.suite("with T.init()"):
                    self.body(op.body)
            case tirx.IfOp():
                self.branch(op)
            case tirx.WhileOp():
                self.while_loop(op)
            case tirx.AssertOp():
                self.line(f"assert {self.value(op.condition).text}, {literal(op.message.data)}")
            case tirx.AssumeOp():
                self.line(f"T.assume({self.value(op.condition).text})")
            case tirx.TimerOp():
                end = "start" if isinstance(op, tirx.StartTimerOp) else "end"
                self.line(f"T.{end}_profile_intrinsic({literal(op.label.data)})")
            case tirx.CheckIndexOp():
                index, extent = (self.index(e)[0] for e in op.exprs)
                self.line(f"T.check_index({index}, {extent}, {literal(op.subject.data)})")
            case tirx.CallOp():
                self.line(self.call(op))
            case tirx.PrefetchOp():
                self.line(f"T.prefetch({self.place(op.buffer, op.exprs)})")

    def while_loop(self, op: tirx.WhileOp) -> None:
        """A condition that has statements, such as checks, is worked out inside the loop."""
        plain = not any(
            is_statement(inner) or isinstance(inner, buffers.ShapeOp) for inner in walk(op.header)
        )
        with self.suite(f"while {self.value(yielded(op.header)).text if plain else 'T.bool(True)'}"):
            if not plain:
                self.body(op.header)
                with self.suite(f"if not {self.value(yielded(op.header)).at(PRIMARY)}"):
                    self.line("break")
            self.body(op.body)

    def branch(self, op: tirx.IfOp, result: str | None = None) -> None:
        for header, block in ((f"if {self.value(op.condition).text}", op.then_body), ("else", op.else_body)):
            if block.first_op is not None or header != "else":
                with self.suite(header):
                    self.body(block)
                    if result is not None:
                        self.line(
                            f"{result} = {self.typed(yielded(block), dtypes.of(op.results[0].type)).text}"
                        )

    def branch_with_result(self, op: tirx.IfOp) -> None:
        """A branch that has statements hands its result over in a buffer."""
        type, lanes = dtypes.of(op.results[0].type), dtypes.lanes(op.results[0].type)
        holder = self.names.fresh("result")
        self.line(f'{holder} = T.alloc_buffer(({lanes or 1},), "{type}", scope="local")')
        place = f"{holder}[0:{lanes}]" if lanes else f"{holder}[0]"
        self.branch(op, place)
        self.line(f"{self.bind(op.results[0], type)}: T.let = {place}")

    def loop(self, op: tirx.ForOp) -> None:
        nest, scope = [op], len(self.names.taken)
        if op.kind == "launch":
            head = f"with T.launch_thread({literal(op.axis)}, {self.extent(op.stop)})"
            with self.suite(f"{head} as {self.bind(op.value, self.index_type, 'i')}", scope):
                return self.body(op.body)
        while _is_plain(op) and _is_plain(inner := nest[-1].body.first_op) and inner is nest[-1].body.last_op:
            assert isinstance(inner, tirx.ForOp)
            if not inner.stop.vars.isdisjoint(loop.var for loop in nest):
                break
            nest.append(inner)
        bounds = [self.extent(loop.stop) for loop in nest]
        if not op.is_canonical:
            bounds.insert(0, self.extent(op.start))
        if len(nest) > 1:
            head = "T.grid"
        elif op.kind == "serial" and not op.attributes:
            head, bounds = "range", bounds + [self.extent(op.exprs[2])] * (op.step != 1)
        else:
            head = _LOOPS.get(op.kind, "T.thread_binding")
            bounds += [f"step={op.step}"] * (op.step != 1) + [
                f"annotations={_attributes(op.attributes)}"
            ] * bool(op.attributes)
            bounds += [] if op.thread is None else [f"thread={literal(op.thread.data)}"]
        variables = ", ".join(self.bind(loop.value, self.index_type, "i") for loop in nest)
        with self.suite(f"for {variables} in {head}({', '.join(bounds)})", scope):
            return self.body(nest[-1].body)

    def block(self, op: stir.BlockOp) -> None:
        with self.suite(f"with T.sblock({literal(op.label)})"):
            self.axes(op)
            if op.predicate:
                self.line(f"T.where({self.predicate(op.predicate)})")
            for access in stir.OrderOp.ACCESSES:
                regions = (self.region(op, buffer, access) for buffer in stir.block_buffers(op, access))
                self.line(f"T.{access}({', '.join(regions)})")
            if op.attributes:
                self.line(f"T.sblock_attr({_attributes(op.attributes)})")
            self.body(op.body)

    def predicate(self, conditions: Sequence[Expr]) -> str:
        """A computed condition stands among the others as `1 <= flag`, and is printed as it was written."""
        flags = {condition: flag for condition in conditions if (flag := _flag(condition)) is not None}
        plain = [condition for condition in conditions if condition not in flags]
        parts = [self.conditions(plain)] * bool(plain) + [self.value(flag)[:2] for flag in flags.values()]
        return parts[0][0] if len(parts) == 1 else " and ".join(wrap(part, AND) for part in parts)

    def axes(self, op: stir.BlockOp) -> None:
        def is_remapped(axis: stir.Axis) -> bool:
            loop = loops.get(axis.binding)
            return (
                axis.kind in "SR" and loop is not None and (loop.start, loop.stop) == (axis.start, axis.stop)
            )

        loops = {loop.var.expr: loop for loop in ancestors(op) if isinstance(loop, tirx.ForOp)}
        pending = op.axes
        while pending:
            count = next((n for n, axis in enumerate(pending) if not is_remapped(axis)), len(pending))
            run, pending = pending[: max(count, 1)], pending[max(count, 1) :]
            if len(run) > 1:
                bindings = ", ".join(self.index(axis.binding)[0] for axis in run)
                text = f'remap("{"".join(axis.kind for axis in run)}", [{bindings}])'
            else:
                (axis,) = run
                domain = self.extent(axis.stop) if axis.start == 0 else self.shape([axis.start, axis.stop])
                text = f"{stir.AXIS_KINDS[axis.kind]}({domain}, {self.extent(axis.binding)})"
            self.line(
                f"{', '.join(self.bind(axis.var.value, self.index_type) for axis in run)} = T.axis.{text}"
            )

    def region(self, block: stir.BlockOp, buffer: SSAValue, access: str) -> str:
        """A box around what the block reads or writes of `buffer`, in terms of the block's axes."""
        inner = [op for op in walk(block)[1:] if isinstance(op, tirx.ForOp | stir.BlockOp)]
        bindings = {a.var: a.binding for op in inner if isinstance(op, stir.BlockOp) for a in op.axes}
        ranges = {op.var: (op.start, op.stop) for op in inner if isinstance(op, tirx.ForOp)}
        accesses = [
            op
            for op in walk(block)
            if isinstance(op, tirx.AccessOp | tirx.OpaqueAccessOp)
            and tirx.is_write(op) == (access == "writes")
            if root_buffer(op.buffer) is root_buffer(buffer)
        ]
        parts: list[str] = []
        for axis, extent in enumerate(buffers.shape_of(buffer)):
            spans = []
            for index in (end for op in accesses for end in _ends(op, buffer, axis)):
                while index is not None and not index.vars.isdisjoint(bindings):
                    index = index.substitute(bindings)
                spans.append(None if index is None else interval(index, ranges, Facts()))
            known = [
                s
                for s in spans
                if s is not None and all(v.value in self.bound for v in s[0].vars | s[1].vars)
            ]
            if len(known) < len(spans) or any(
                (a - known[0][0]).terms or (b - known[0][1]).terms for a, b in known
            ):
                parts.append(self.span(Expr({}, 0), extent))
                continue
            low, high = (
                min((a for a, _ in known), key=lambda e: e.offset),
                max((b for _, b in known), key=lambda e: e.offset),
            )
            parts.append(self.index(low)[0] if low == high else self.span(low, high + 1))
        return f"{self.name(buffer)}[{', '.join(parts) or '()'}]"
