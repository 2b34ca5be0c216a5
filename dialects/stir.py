"""The `stir` dialect: blocks, the unit that schedules move, cache and inline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Dialect, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    lazy_traits_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.printer import Printer
from xdsl.traits import HasParent, NoTerminator, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core import edits
from xtir.dialects.core.buffers import checked_type
from xtir.dialects.core.directives import Operands, parse_text
from xtir.dialects.core.dominance import verify_outermost
from xtir.dialects.core.indexed import IndexedOp, Syntax, parse_annotations, parse_body, reader, var
from xtir.dialects.core.traits import HasCanonicalizer, NativeOp
from xtir.dialects.index import ZERO, Expr, Var
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.names import name_of, set_name
from xtir.dialects.tirx import AccessOp, AllocOp, OpaqueAccessOp, ReshapeOp, ViewOp, is_write
from xtir.dialects.tirx.control import string
from xtir.dialects.tirx.values import fold_index_operands

DIM_ALIGN = "buffer_dim_align"
"""A block annotation: `[write index, axis, factor, offset]` for each stride that `storage_align` has set."""
EXPLICIT_REGIONS = {"reads": "explicit_read_region", "writes": "explicit_write_region"}
"""Block annotations: the numbers of the buffers whose regions the user has given."""
AXIS_KINDS = {"S": "spatial", "R": "reduce", "C": "scan", "O": "opaque"}


class Axis(NamedTuple):
    """An iteration variable of a block: its declared range, and its value in terms of the loops outside."""

    kind: str
    var: Var
    start: Expr
    stop: Expr
    binding: Expr

    @property
    def extent(self) -> Expr:
        return self.stop - self.start

    @property
    def name(self) -> str:
        return name_of(self.var.value)


@irdl_op_definition
class BlockOp(IndexedOp, NativeOp, HasCanonicalizer):
    """A named computation over axes that are bound to expressions of the enclosing loops.

        stir.block "C" (S %vi < %n = %i0 * 32 + %i1, R %vk from 1 < 64 = %k) where %i0 * 32 + %i1 < %n { ... }

    The body runs when the `where` condition holds. An axis is spatial (S), reduce (R), scan (C) or opaque
    (O). The only meaning that execution gives to a kind or a range is when `stir.init` runs; schedules
    prove what they need from the accesses. What a block reads and writes is derived from its body.
    """

    name = "stir.block"
    block_name = prop_def(StringAttr, prop_name="name")
    axis_kinds = prop_def(StringAttr, prop_name="kinds")
    region = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    @classmethod
    def get(cls, name: str) -> Self:
        """A block with no axes and an empty body."""
        return cls.make(
            [], properties={"name": StringAttr(name), "kinds": string("")}, regions=[Region(Block())]
        )

    @property
    def label(self) -> str:
        return self.block_name.data

    def rename(self, name: str) -> None:
        edits.set_property(self, "name", StringAttr(name))

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @property
    def kinds(self) -> str:
        return self.axis_kinds.data

    @property
    def axes(self) -> list[Axis]:
        exprs = self.exprs
        kinds = self.properties["kinds"]
        arguments = self.body.args
        known = vars(self).get("_axes")
        if known is None or known[0] is not exprs or known[1] is not kinds or known[2] is not arguments:
            axes = [
                Axis(kind, var(argument), *exprs[3 * number : 3 * number + 3])
                for number, (kind, argument) in enumerate(zip(self.kinds, arguments))
            ]
            known = (exprs, kinds, arguments, axes)
            vars(self)["_axes"] = known
        return list(known[3])

    @property
    def predicate(self) -> tuple[Expr, ...]:
        return self.exprs[3 * len(self.kinds) :]

    @property
    def init(self) -> InitOp | None:
        return next((op for op in self.body.ops if isinstance(op, InitOp)), None)

    def add_axis(self, name: str, kind: str, start: Expr, stop: Expr, binding: Expr) -> Var:
        axes = self.axes
        predicate = self.predicate
        argument = edits.insert_argument(self.body, len(axes), INDEX)
        set_name(argument, name)
        self.set_axes([*axes, Axis(kind, var(argument), start, stop, binding)], predicate)
        return var(argument)

    def set_axes(self, axes: Sequence[Axis], predicate: Sequence[Expr]) -> None:
        """Set the kinds, ranges and bindings of the body's arguments, in their order."""
        edits.set_property(self, "kinds", string("".join(axis.kind for axis in axes)))
        exprs = [expr for axis in axes for expr in (axis.start, axis.stop, axis.binding)]
        self.set_exprs([*exprs, *predicate])

    def verify_op(self) -> None:
        if not set(self.kinds) <= set(AXIS_KINDS):
            raise VerifyException(f"the kind of an axis is one of {', '.join(AXIS_KINDS)}")
        count = len(self.kinds)
        if self.body.arg_types != (INDEX,) * count or len(self.index_exprs.data) < 3 * count:
            raise VerifyException("each axis needs an argument of type index, a start, a stop and a binding")
        verify_outermost(self)

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        """Decide the conditions of the predicate that are constant."""
        if fold_index_operands(self):
            return
        if any(not condition.terms and condition.offset < 0 for condition in self.predicate):
            rewriter.erase(self)
        else:
            self.set_axes(self.axes, [condition for condition in self.predicate if condition.terms])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parse_text(parser, "the name of the block")
        read = reader(parser)
        kinds: list[str] = []
        exprs: list[Expr] = []

        def parse_axis() -> Parser.Argument:
            kind = parser.parse_optional_identifier()
            if kind not in AXIS_KINDS:
                parser.raise_error(f"expected the kind of an axis: {', '.join(AXIS_KINDS)}")
            argument = parser.parse_argument(expect_type=False).resolve(INDEX)
            start = ZERO
            if parser.parse_optional_keyword("from"):
                start = read.expr()
            parser.parse_characters("<")
            stop = read.expr()
            parser.parse_characters("=")
            kinds.append(kind)
            exprs.extend([start, stop, read.expr()])
            return argument

        arguments = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parse_axis) or []
        if parser.parse_optional_keyword("where"):
            exprs += read.conditions()
        annotations = parse_annotations(parser)
        properties = {"name": StringAttr(name), "kinds": string("".join(kinds))}
        op = cls.make(exprs, properties=properties, regions=[parse_body(parser, arguments)])
        op.attributes = annotations
        return op

    def print(self, printer: Printer) -> None:
        out = Syntax(printer)

        def print_axis(axis: Axis) -> None:
            out.write(axis.kind, " ", axis.var.value)
            if axis.start != 0:
                out.write(" from ", axis.start)
            out.write(" < ", axis.stop, " = ", axis.binding)

        out.write(" ", self.block_name)
        if self.kinds:
            out.write(" ")
            with printer.in_parens():
                printer.print_list(self.axes, print_axis)
        if self.predicate:
            out.write(" where ")
            out.conditions(self.predicate)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        out.write(self.region)


@irdl_op_definition
class InitOp(NativeOp):
    """Runs before the rest of its block whenever every reduce axis is at the start of its range.

    stir.init { ... }
    """

    name = "stir.init"
    region = region_def("single_block")
    traits = lazy_traits_def(lambda: (NoTerminator(), RecursiveMemoryEffect(), HasParent(BlockOp)))

    @classmethod
    def get(cls) -> Self:
        return cls.create(regions=[Region(Block())])

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @property
    def conditions(self) -> list[Expr]:
        """When the init runs, in terms of the axes of its block."""
        block = self.parent_op()
        assert isinstance(block, BlockOp)
        offsets = [axis.var.expr - axis.start for axis in block.axes if axis.kind == "R"]
        return [condition for offset in offsets for condition in (offset, -offset)]

    def verify_(self) -> None:
        if self.body.args:
            raise VerifyException("the region takes no arguments")
        before = self.prev_op
        while before is not None:
            if not isinstance(before, AllocOp | ViewOp | OrderOp):
                raise VerifyException("a block has one init, after its buffers and before everything else")
            before = before.prev_op

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(regions=[parse_body(parser)])

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(self.region)


@irdl_op_definition
class OrderOp(NativeOp):
    """Numbers the buffers that a block reads or writes, where that is not the order of their first accesses.

        stir.order "reads" (%B, %A)

    It comes from `T.reads` or `T.writes`, and decides which buffer `cache_read(block, 0)` means. With
    "hidden reads" or "hidden writes", it takes buffers out of that numbering.
    """

    name = "stir.order"
    buffers = var_operand_def()
    access = prop_def(StringAttr)
    traits = traits_def(HasParent(BlockOp))
    assembly_format = "$access ` ` `(` custom<Operands>($buffers, type($buffers)) `)` attr-dict"
    custom_directives = (Operands,)
    ACCESSES: ClassVar[tuple[str, str]] = ("reads", "writes")

    @classmethod
    def get(cls, access: str, buffers: Sequence[SSAValue]) -> Self:
        return cls.create(operands=buffers, properties={"access": string(access)})

    def verify_(self) -> None:
        if self.access.data.removeprefix("hidden ") not in self.ACCESSES:
            raise VerifyException('expected "reads" or "writes"')
        for buffer in self.buffers:
            checked_type(buffer)


def _outside_buffer(buffer: SSAValue, block: BlockOp) -> SSAValue | None:
    """The buffer from outside `block` that `buffer` is, or is an alias of."""
    while isinstance(buffer.owner, ViewOp | ReshapeOp) and block.is_ancestor(buffer.owner):
        buffer = buffer.owner.source
    if block.is_ancestor(buffer.owner):
        return None
    return buffer


def _accessed_buffers(block: BlockOp) -> dict[str, list[SSAValue]]:
    """The outside buffers under "reads" and "writes", by their first accesses. Those of an init come last."""
    init = block.init
    statements = sorted(block.body.ops, key=lambda op: op is init)
    found: dict[str, dict[SSAValue, None]] = {"reads": {}, "writes": {}}
    for statement in statements:
        for op in statement.walk():
            if not isinstance(op, AccessOp | OpaqueAccessOp):
                continue
            buffer = _outside_buffer(op.buffer, block)
            if buffer is not None:
                found["writes" if is_write(op) else "reads"][buffer] = None
    return {access: list(buffers) for access, buffers in found.items()}


def _ordered_buffers(block: BlockOp, access: str) -> list[SSAValue]:
    orders = [op for op in block.body.ops if isinstance(op, OrderOp) and op.access.data == access]
    return [buffer for op in orders for buffer in op.buffers]


def block_buffers(block: BlockOp, access: str) -> list[SSAValue]:
    """The outside buffers that `block` "reads" or "writes", in the order that schedules number them.

    As in TVM, a block with an init does not count as reading what it writes.
    """
    accessed = _accessed_buffers(block)
    derived = accessed[access]
    declared = [buffer for buffer in _ordered_buffers(block, access) if buffer in derived]
    if access == "reads" and block.init is not None:
        derived = [buffer for buffer in derived if buffer not in accessed["writes"]]
    hidden = _ordered_buffers(block, f"hidden {access}")
    return [buffer for buffer in dict.fromkeys(declared + derived) if buffer not in hidden]


STIR = Dialect("stir", [BlockOp, InitOp, OrderOp])
