"""Prints a function as TVMScript statements."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby

from xdsl.dialects import arith
from xdsl.dialects.builtin import DictionaryAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO, Expr, Facts, Var
from xtir.dialects.index.ranges import interval
from xtir.dialects.index.text import AND, PRIMARY, wrap
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import ancestors, find, is_statement, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import FLOAT32, INT32, INT64, DType
from xtir.dialects.tirx.control import yielded
from xtir.dialects.tirx.memory import root_buffer
from xtir.script.printer.syntax import literal, tuple_text
from xtir.script.printer.values import ValuePrinter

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


def _grid(outermost: tirx.ForOp) -> list[tirx.ForOp]:
    """The loops from this one inwards that one `T.grid` can stand for."""
    nest = [outermost]
    while _is_plain(outermost):
        inner = nest[-1].body.first_op
        if not isinstance(inner, tirx.ForOp) or not _is_plain(inner) or inner is not nest[-1].body.last_op:
            break
        if not inner.stop.vars.isdisjoint(loop.var for loop in nest):
            break
        nest.append(inner)
    return nest


def _are_expressions(ops: Sequence[Operation]) -> bool:
    return not any(is_statement(op) or isinstance(op, buffers.ShapeOp) for op in ops)


def _is_expression(op: Operation) -> bool:
    """Whether an op with a result can be written as one expression."""
    return _are_expressions(walk(op)[1:])


def _can_move_to(op: Operation, user: Operation) -> bool:
    """Whether `op` gives the same value if it is evaluated as a part of `user`."""
    while user.parent is not op.parent:
        branch = user.parent_op()
        if not isinstance(branch, tirx.IfOp) or not branch.results or not _is_expression(branch):
            return False
        user = branch
    between = op.next_op
    while between is not None and between is not user:
        if is_statement(between) and not isinstance(between, tirx.OpaqueAccessOp):
            return False
        if not _is_expression(between):
            return False
        between = between.next_op
    return True


def _corners(op: tirx.AccessOp | tirx.OpaqueAccessOp, buffer: SSAValue) -> list[Sequence[Expr]] | None:
    """The first and the last element of an access, in `buffer`, if they are known."""
    corners: list[Sequence[Expr]] = [op.exprs]
    if isinstance(op, tirx.OpaqueAccessOp):
        corners = [op.origin, [start + size - 1 for start, size in zip(op.origin, op.sizes)]]
    own = op.buffer
    while own is not buffer:
        view = own.owner
        if not isinstance(view, tirx.ViewOp):
            return None
        corners = [view.source_indices(corner) for corner in corners]
        own = view.source
    return corners


def _flag(condition: Expr) -> SSAValue | None:
    """The boolean `b`, if the condition is `1 <= b`."""
    atom = (condition + 1).atom
    if not isinstance(atom, Var) or not isinstance(atom.value.owner, arith.IndexCastOp):
        return None
    widening = atom.value.owner.input.owner
    if isinstance(widening, arith.ExtUIOp) and widening.input.type == dtypes.BOOL.value:
        return widening.input
    return None


class _Interior:
    """The loops and blocks in a block, over which the indices of its accesses range."""

    def __init__(self, block: stir.BlockOp) -> None:
        self.ops = walk(block)[1:]
        self.bindings: dict[Var, Expr] = {}
        self.ranges: dict[Var, tuple[Expr, Expr]] = {}
        for op in self.ops:
            if isinstance(op, stir.BlockOp):
                self.bindings.update({axis.var: axis.binding for axis in op.axes})
            elif isinstance(op, tirx.ForOp):
                self.ranges[op.var] = op.start, op.stop

    def corners(self, buffer: SSAValue, writes: bool) -> list[Sequence[Expr]] | None:
        """Those of all the reads, or all the writes, of `buffer`; None unless they are all known."""
        found: list[Sequence[Expr]] = []
        for op in self.ops:
            if not isinstance(op, tirx.AccessOp | tirx.OpaqueAccessOp) or tirx.is_write(op) != writes:
                continue
            if root_buffer(op.buffer) is root_buffer(buffer):
                own = _corners(op, buffer)
                if own is None:
                    return None
                found += own
        return found

    def bounds(self, index: Expr) -> tuple[Expr, Expr] | None:
        while not index.vars.isdisjoint(self.bindings):
            index = index.substitute(self.bindings)
        return interval(index, self.ranges, Facts())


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
        if declared is None:
            declared = len(self.names.taken)
        length = len(self.output)
        self.depth += 1
        yield
        if len(self.output) == length:
            self.line("T.evaluate(0)")
        self.depth -= 1
        self.names.keep_first(declared)

    def shape(self, extents: Sequence[Expr]) -> str:
        return tuple_text([self.extent(extent) for extent in extents])

    def buffer_type(self, buffer: SSAValue, default_dtype: DType | None = None) -> str:
        parts = [self.shape(buffers.shape_of(buffer))]
        if buffers.dtype_of(buffer) is not default_dtype:
            parts.append(f'"{buffers.dtype_of(buffer)}"')
        if buffers.scope_of(buffer) != "global":
            parts.append(f"scope={literal(buffers.scope_of(buffer))}")
        return ", ".join(parts)

    def _signature(self) -> tuple[list[str], list[str]]:
        """The parameters, and the statements that declare their sizes and shapes."""
        parameters = function.parameters(self.function)
        names = [self.bind(parameter.value, parameter.dtype, parameter.name) for parameter in parameters]
        signature: list[str] = []
        declarations: list[str] = []
        for size in function.sizes(self.function):
            declarations.append(f"{self.bind(size.value, self.index_type, 'n')} = T.{self.index_type}()")
        for parameter, name in zip(parameters, names):
            if parameter.shape is None:
                signature.append(f"{name}: T.{parameter.dtype}")
            elif any(extent.terms for extent in parameter.shape):
                handle = self.names.fresh(f"var_{name}")
                signature.append(f"{handle}: T.handle")
                declarations.append(f"{name} = T.match_buffer({handle}, {self.buffer_type(parameter.value)})")
            else:
                signature.append(f"{name}: T.Buffer({self.buffer_type(parameter.value)})")
        return signature, declarations

    def lines(self, name: str) -> list[str]:
        op = self.function
        signature, declarations = self._signature()
        if function.is_private(op):
            self.line("@T.prim_func(private=True, s_tir=True)")
        else:
            self.line("@T.prim_func(s_tir=True)")
        with self.suite(f"def {name}({', '.join(signature)})"):
            if attrs := function.attributes_of(op):
                self.line(f"T.func_attr({literal(attrs)})")
            for text in declarations:
                self.line(text)
            self._root_block()
        return self.output

    def _root_block(self) -> None:
        annotations = self.function.attributes.get(function.ROOT_ANNOTATIONS)
        if not isinstance(annotations, DictionaryAttr):
            if self.has_blocks:
                self.line('# with T.sblock("root"):')
            self.body(self.function.body.block)
            return
        with self.suite('with T.sblock("root")'):
            self.line("T.reads()")
            self.line("T.writes()")
            self.line(f"T.sblock_attr({_attributes(annotations.data)})")
            self.body(self.function.body.block)

    def body(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, buffers.ShapeOp):
                self.declaration(op)
            elif not op.results or (isinstance(op, tirx.OpaqueOp) and op.results[0].first_use is None):
                self.statement(op)
            elif isinstance(op, tirx.IfOp) and not _is_expression(op):
                self.branch_with_result(op)
            elif self.needs_name(op):
                self.let(op.results[0])

    def let(self, value: SSAValue) -> None:
        printed = self.value(value)
        annotation = "T.let"
        if not dtypes.lanes(value.type):
            annotation += f"[T.{printed.type}]"
        self.line(f"{self.bind(value, printed.type)}: {annotation} = {printed.text}")

    def needs_name(self, op: Operation) -> bool:
        """Whether printing the value at its use would repeat it, or move a load past a store."""
        result = op.results[0]
        if result.first_use is None or op.name.startswith("builtin."):
            return False
        if isinstance(op, arith.ConstantOp | tirx.PlaceOp):
            return False
        if isinstance(op, tirx.OpaqueOp) and isinstance(op.prev_op, tirx.OpaqueAccessOp):
            return True
        if isinstance(op, tirx.IndexOp) and all(isinstance(o.owner, tirx.OffsetOp) for o in op.operands):
            return False
        inside = walk(op)
        inlined = [o.owner for inner in inside for o in inner.operands if o not in self.bound]
        height = 1 + max((self._heights.get(o, 0) for o in inlined if isinstance(o, Operation)), default=0)
        self._heights[op] = height
        if result.name_hint is not None or height > _DEEPEST_EXPRESSION:
            return True
        reads = any(isinstance(o, tirx.LoadOp | tirx.OpaqueOp) for o in inside)
        reads = reads or any(isinstance(o, tirx.LoadOp | tirx.IfOp | tirx.OpaqueOp) for o in inlined)
        if not reads and height <= 2:
            return False
        user = result.get_user_of_unique_use()
        if isinstance(user, tirx.AllocOp | tirx.ReshapeOp):  # later statements print its shape again
            return True
        return user is None or not _can_move_to(op, user)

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
            type = self.buffer_type(op.buffer, default_dtype=FLOAT32)
            if op.attributes:
                text = f"T.alloc_buffer({type}, annotations={_attributes(op.attributes)})"
            elif self.has_blocks and isinstance(op.parent_op(), FuncOp | stir.BlockOp):
                text = f"T.sblock_alloc_buffer({type})"
            else:
                text = f"T.alloc_buffer({type})"
        self.line(f"{self.bind(op.buffer, INT64, 'buffer')} = {text}")

    def span(self, start: Expr, stop: Expr) -> str:
        return f"{self.index(start)[0]}:{self.index(stop)[0]}"

    def statement(self, op: Operation) -> None:
        match op:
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
            case _:
                text = self.simple_statement(op)
                if text is not None:
                    self.line(text)

    def simple_statement(self, op: Operation) -> str | None:
        """None for an op that the text implies."""
        match op:
            case tirx.StoreOp():
                place = self.place(op.buffer, op.exprs, op.lanes)
                value = self.typed(op.value, buffers.dtype_of(op.buffer))
                if op.mask is None:
                    return f"{place} = {value.text}"
                return f"T.masked_store({place}, {value.text}, {self.value(op.mask).text})"
            case tirx.AssertOp():
                return f"assert {self.value(op.condition).text}, {literal(op.message.data)}"
            case tirx.AssumeOp():
                return f"T.assume({self.value(op.condition).text})"
            case tirx.StartTimerOp():
                return f"T.start_profile_intrinsic({literal(op.label.data)})"
            case tirx.StopTimerOp():
                return f"T.end_profile_intrinsic({literal(op.label.data)})"
            case tirx.CheckIndexOp():
                index, extent = (self.index(e)[0] for e in op.exprs)
                return f"T.check_index({index}, {extent}, {literal(op.subject.data)})"
            case tirx.OpaqueOp():
                return self.call(op)
            case tirx.PrefetchOp():
                return f"T.prefetch({self.place(op.buffer, op.exprs)})"
        return None

    def while_loop(self, op: tirx.WhileOp) -> None:
        """A condition that has statements, such as checks, is worked out inside the loop."""
        if _are_expressions(walk(op.header)):
            with self.suite(f"while {self.value(yielded(op.header)).text}"):
                self.body(op.body)
            return
        with self.suite("while T.bool(True)"):
            self.body(op.header)
            with self.suite(f"if not {self.value(yielded(op.header)).at(PRIMARY)}"):
                self.line("break")
            self.body(op.body)

    def branch(self, op: tirx.IfOp, result: str | None = None) -> None:
        self._arm(f"if {self.value(op.condition).text}", op.then_body, result)
        if op.else_body.first_op is not None:
            self._arm("else", op.else_body, result)

    def _arm(self, header: str, block: Block, result: str | None) -> None:
        with self.suite(header):
            self.body(block)
            if result is not None:
                value = yielded(block)
                self.line(f"{result} = {self.typed(value, dtypes.of(value.type)).text}")

    def branch_with_result(self, op: tirx.IfOp) -> None:
        """A branch that has statements hands its result over in a buffer."""
        type = dtypes.of(op.results[0].type)
        lanes = dtypes.lanes(op.results[0].type)
        holder = self.names.fresh("result")
        self.line(f'{holder} = T.alloc_buffer(({lanes or 1},), "{type}", scope="local")')
        place = f"{holder}[0:{lanes}]" if lanes else f"{holder}[0]"
        self.branch(op, place)
        self.line(f"{self.bind(op.results[0], type)}: T.let = {place}")

    def _iterable(self, op: tirx.ForOp) -> str:
        arguments = [self.extent(op.stop)]
        if not op.is_canonical:
            arguments.insert(0, self.extent(op.start))
        if op.kind == "serial" and not op.attributes:
            if op.step != 1:
                arguments.append(self.extent(op.exprs[2]))
            return f"range({', '.join(arguments)})"
        if op.step != 1:
            arguments.append(f"step={op.step}")
        if op.attributes:
            arguments.append(f"annotations={_attributes(op.attributes)}")
        if op.thread is not None:
            arguments.append(f"thread={literal(op.thread.data)}")
        return f"{_LOOPS.get(op.kind, 'T.thread_binding')}({', '.join(arguments)})"

    def loop(self, op: tirx.ForOp) -> None:
        scope = len(self.names.taken)
        nest = _grid(op)
        if op.kind == "launch":
            frame = f"T.launch_thread({literal(op.axis)}, {self.extent(op.stop)})"
        elif len(nest) > 1:
            frame = f"T.grid({', '.join(self.extent(loop.stop) for loop in nest)})"
        else:
            frame = self._iterable(op)
        variables = ", ".join(self.bind(loop.value, self.index_type, "i") for loop in nest)
        if op.kind == "launch":
            header = f"with {frame} as {variables}"
        else:
            header = f"for {variables} in {frame}"
        with self.suite(header, scope):
            self.body(nest[-1].body)

    def block(self, op: stir.BlockOp) -> None:
        with self.suite(f"with T.sblock({literal(op.label)})"):
            self.axes(op)
            if op.predicate:
                self.line(f"T.where({self.predicate(op.predicate)})")
            interior = _Interior(op)
            for access in stir.OrderOp.ACCESSES:
                regions = (self.region(interior, buffer, access) for buffer in stir.block_buffers(op, access))
                self.line(f"T.{access}({', '.join(regions)})")
            if op.attributes:
                self.line(f"T.sblock_attr({_attributes(op.attributes)})")
            self.body(op.body)

    def predicate(self, conditions: Sequence[Expr]) -> str:
        """A computed condition stands among the others as `1 <= flag`, and is printed as it was written."""
        flags = {condition: flag for condition in conditions if (flag := _flag(condition)) is not None}
        plain = [condition for condition in conditions if condition not in flags]
        parts = [self.value(flag)[:2] for flag in flags.values()]
        if plain:
            parts.insert(0, self.conditions(plain))
        if len(parts) == 1:
            return parts[0][0]
        return " and ".join(wrap(part, AND) for part in parts)

    def axes(self, op: stir.BlockOp) -> None:
        loops = {loop.var.expr: loop for loop in ancestors(op) if isinstance(loop, tirx.ForOp)}

        def has_range_of_its_loop(axis: stir.Axis) -> bool:
            loop = loops.get(axis.binding)
            if loop is None or axis.kind not in "SR":
                return False
            return (loop.start, loop.stop) == (axis.start, axis.stop)

        for can_remap, group in groupby(op.axes, has_range_of_its_loop):
            run = list(group)
            if can_remap and len(run) > 1:
                kinds = "".join(axis.kind for axis in run)
                bindings = ", ".join(self.index(axis.binding)[0] for axis in run)
                self._declare_axes(run, f'remap("{kinds}", [{bindings}])')
                continue
            for axis in run:
                domain = self.extent(axis.stop) if axis.start == 0 else self.shape([axis.start, axis.stop])
                self._declare_axes(
                    [axis], f"{stir.AXIS_KINDS[axis.kind]}({domain}, {self.extent(axis.binding)})"
                )

    def _declare_axes(self, axes: Sequence[stir.Axis], call: str) -> None:
        names = ", ".join(self.bind(axis.var.value, self.index_type) for axis in axes)
        self.line(f"{names} = T.axis.{call}")

    def region(self, interior: _Interior, buffer: SSAValue, access: str) -> str:
        """A box around what a block reads or writes of `buffer`, in terms of the block's axes."""
        corners = interior.corners(buffer, access == "writes")
        parts: list[str] = []
        for axis, extent in enumerate(buffers.shape_of(buffer)):
            hull = self._hull(interior, [corner[axis] for corner in corners or ()])
            if hull is None:
                parts.append(self.span(ZERO, extent))
            elif hull[0] == hull[1]:
                parts.append(self.index(hull[0])[0])
            else:
                parts.append(self.span(hull[0], hull[1] + 1))
        return f"{self.name(buffer)}[{', '.join(parts) or '()'}]"

    def _hull(self, interior: _Interior, indices: Sequence[Expr]) -> tuple[Expr, Expr] | None:
        """The least and the greatest of the indices, if they differ by constants and can be written here."""
        lows: list[Expr] = []
        highs: list[Expr] = []
        for index in indices:
            bounds = interior.bounds(index)
            if bounds is None:
                return None
            low, high = bounds
            lows.append(low)
            highs.append(high)
            if not all(v.value in self.bound for v in low.vars | high.vars):
                return None
            if (low - lows[0]).terms or (high - highs[0]).terms:
                return None
        if not indices:
            return None
        return min(lows, key=lambda e: e.offset), max(highs, key=lambda e: e.offset)
