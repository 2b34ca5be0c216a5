"""The control flow of `tirx`: loops, branches and run-time checks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Self

from xdsl.dialects.builtin import StringAttr, i1
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    lazy_traits_def,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_result_def,
)
from xdsl.irdl.declarative_assembly_format import ParsingState
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.printer import Printer
from xdsl.rewriter import InsertPoint
from xdsl.traits import HasParent, IsTerminator, NoTerminator, Pure, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core import edits
from xtir.dialects.core.directives import IndexedSyntax, Operand, OperandReader, Text
from xtir.dialects.core.dominance import verify_outermost
from xtir.dialects.core.indexed import (
    IndexedOp,
    Syntax,
    parse_annotations,
    parse_body,
    parse_value,
    reader,
    var,
)
from xtir.dialects.core.traits import HasCanonicalizer, NativeOp
from xtir.dialects.gpux import BLOCK_AXES, THREAD_AXES
from xtir.dialects.index import ONE, ZERO, Expr, Var
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.names import name_of, set_name
from xtir.dialects.tirx.values import IndexOp, fold_index_operands
from xtir.dialects.tirx.vectors import constant_truth

_KINDS_ON_AXES = ("thread_binding", "launch")
LOOP_KINDS = ("serial", "parallel", "vectorized", "unrolled", *_KINDS_ON_AXES)
string = cache(StringAttr)


def _inline(block: Block, place: Operation) -> None:
    """Move the ops of `block` before `place`, apart from a yield."""
    assert place.parent is not None
    for op in list(block.ops):
        if not isinstance(op, YieldOp):
            edits.detach(op)
            place.parent.insert_op_before(op, place)
            edits.notify_inserted(op)


@irdl_op_definition
class ForOp(IndexedOp, NativeOp, HasCanonicalizer):
    """A counted loop. Its kind says how to run it; the results are those of running it in order.

        tirx.for %i < %n { ... }
        tirx.for parallel %i from 2 < 16 step 3 attributes {key = 1} { ... }
        tirx.for thread_binding "threadIdx.x" %i < 32 { ... }

    The other kinds are `vectorized` and `unrolled`. The step is a positive constant.

    The one exception is `launch`, which is TVM's `T.launch_thread`:

        tirx.for launch "threadIdx.x" %tx < 32 { ... }

    The iterations of the `threadIdx` launches around an op are threads that run in lockstep, op by op. They
    have a buffer of the scope "shared" in common wherever it is declared, and each has its own "local" one.
    """

    name = "tirx.for"
    loop_kind = prop_def(StringAttr, prop_name="kind")
    thread = opt_prop_def(StringAttr)
    region = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    @classmethod
    def get(cls, name: str, stop: Expr, kind: str = "serial", start: Expr = ZERO, step: Expr = ONE) -> Self:
        """A loop with an empty body."""
        region = Region(Block(arg_types=[INDEX]))
        op = cls.make([start, stop, step], properties={"kind": string(kind)}, regions=[region])
        set_name(op.value, name)
        var(op.value)
        return op

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @property
    def value(self) -> BlockArgument:
        return self.body.args[0]

    @property
    def var(self) -> Var:
        return var(self.value)

    @property
    def label(self) -> str:
        return name_of(self.value, "i")

    @property
    def kind(self) -> str:
        return self.loop_kind.data

    @property
    def axis(self) -> str:
        """The thread axis, or nothing."""
        if self.thread is None:
            return ""
        return self.thread.data

    @property
    def is_lockstep(self) -> bool:
        return self.kind == "launch" and self.axis in THREAD_AXES

    def set_kind(self, kind: str, thread: str | None = None) -> None:
        edits.set_property(self, "kind", string(kind))
        edits.set_property(self, "thread", None if thread is None else string(thread))

    @property
    def start(self) -> Expr:
        return self.exprs[0]

    @property
    def stop(self) -> Expr:
        return self.exprs[1]

    @property
    def step(self) -> int:
        return self.exprs[2].offset

    @property
    def extent(self) -> Expr:
        """The number of iterations; zero or less if there are none."""
        start, stop, step = self.exprs
        if self.is_canonical:
            return stop
        return (stop - start).ceildiv(step)

    @property
    def is_canonical(self) -> bool:
        """Whether the loop counts from zero in steps of one."""
        return self.start == 0 and self.step == 1

    def verify_op(self) -> None:
        self.expect_exprs(3)
        if self.kind not in LOOP_KINDS:
            raise VerifyException(f"the kind of a loop is one of {', '.join(LOOP_KINDS)}")
        if (self.kind in _KINDS_ON_AXES) != (self.thread is not None):
            raise VerifyException("a thread_binding or launch loop, and no other, names a thread axis")
        if self.kind == "launch" and (self.axis not in (*BLOCK_AXES, *THREAD_AXES) or not self.is_canonical):
            raise VerifyException("a launch counts from zero by one, along an axis of blockIdx or threadIdx")
        if self.exprs[2].terms or self.step < 1:
            raise VerifyException("the step of a loop must be a positive constant")
        if self.body.arg_types != (INDEX,):
            raise VerifyException("the body of a loop takes one argument of type index")
        verify_outermost(self)

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        """A loop of one iteration stays if it has a thread axis or annotations, as those say more."""
        if fold_index_operands(self):
            return
        count = self.extent.constant
        if count is None or count > 1:
            return
        if count < 1:
            rewriter.erase(self)
        elif self.thread is None and not self.attributes:
            start = IndexOp.get(self.start)
            start.location = self.location
            rewriter.insert(start, InsertPoint.before(self))
            edits.replace_value(self.value, start.result)
            _inline(self.body, self)
            rewriter.erase(self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        read = reader(parser)
        kind = parser.parse_optional_keyword_in(LOOP_KINDS) or "serial"
        thread = None
        if kind in _KINDS_ON_AXES:
            thread = parser.parse_str_literal()
        argument = parser.parse_argument(expect_type=False).resolve(INDEX)
        start = ZERO
        if parser.parse_optional_keyword("from"):
            start = read.expr()
        parser.parse_punctuation("<")
        stop = read.expr()
        step = ONE
        if parser.parse_optional_keyword("step"):
            step = read.expr()
        annotations = parse_annotations(parser)
        op = cls.make([start, stop, step], regions=[parse_body(parser, [argument])])
        op.set_kind(kind, thread)
        op.attributes = annotations
        return op

    def print(self, printer: Printer) -> None:
        out = Syntax(printer)
        if self.kind != "serial":
            out.write(" ", self.kind)
        if self.thread is not None:
            out.write(" ", self.thread)
        out.write(" ", self.value)
        if self.start != 0:
            out.write(" from ", self.start)
        out.write(" < ", self.stop)
        if self.exprs[2] != 1:
            out.write(" step ", self.exprs[2])
        printer.print_op_attributes(self.attributes, print_keyword=True)
        out.write(self.region)


@irdl_op_definition
class YieldOp(NativeOp):
    """Ends a branch of a `tirx.if` that has a result, or the condition of a `tirx.while`.

    tirx.yield %x
    """

    name = "tirx.yield"
    value = operand_def()
    traits = lazy_traits_def(lambda: (IsTerminator(), Pure(), HasParent(IfOp, WhileOp)))
    assembly_format = "custom<Operand>($value, type($value)) attr-dict"
    custom_directives = (Operand,)

    @classmethod
    def get(cls, value: SSAValue) -> Self:
        return cls.create(operands=[value])


def _yielded_types(block: Block) -> Sequence[Attribute]:
    if block.args:
        raise VerifyException("the region takes no arguments")
    if isinstance(block.last_op, YieldOp):
        return block.last_op.operand_types
    return ()


@irdl_op_definition
class IfOp(NativeOp, HasCanonicalizer):
    """Runs one of two branches, and only that one. With a result it is TVM's `if_then_else`.

    tirx.if %c { ... } else { ... }
    %x = tirx.if %c -> f32 { ... tirx.yield %a } else { ... tirx.yield %b }
    """

    name = "tirx.if"
    condition = operand_def(i1)
    outputs = var_result_def()
    then_region = region_def("single_block")
    else_region = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    @classmethod
    def get(cls, condition: SSAValue, results: Sequence[Attribute] = ()) -> Self:
        """A branch with two empty bodies."""
        return cls.create(
            operands=[condition], result_types=results, regions=[Region(Block()), Region(Block())]
        )

    @property
    def then_body(self) -> Block:
        return self.regions[0].block

    @property
    def else_body(self) -> Block:
        return self.regions[1].block

    def verify_(self) -> None:
        for block in (self.then_body, self.else_body):
            if tuple(_yielded_types(block)) != tuple(self.result_types):
                raise VerifyException("each branch must yield what the op returns")
        verify_outermost(self)

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        """Keep only the branch that a constant condition takes."""
        truth = constant_truth(self.condition)
        if truth is None:
            return
        taken = self.then_body if truth else self.else_body
        _inline(taken, self)
        if self.results:
            edits.replace_value(self.results[0], yielded(taken))
        rewriter.erase(self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parse_value(parser)
        results: list[Attribute] = []
        if parser.parse_optional_punctuation("->"):
            results.append(parser.parse_type())
        then_region = parse_body(parser)
        else_region = Region(Block())
        if parser.parse_optional_keyword("else"):
            else_region = parse_body(parser)
        return cls.create(operands=[condition], result_types=results, regions=[then_region, else_region])

    def print(self, printer: Printer) -> None:
        out = Syntax(printer)
        out.write(" ", self.condition)
        if self.results:
            out.write(" -> ", self.results[0].type)
        out.write(self.then_region)
        if self.else_body.first_op is not None:
            out.write(" else", self.else_region)


@irdl_op_definition
class WhileOp(NativeOp):
    """Runs its body for as long as the first region yields true.

    tirx.while { ... tirx.yield %c } do { ... }
    """

    name = "tirx.while"
    condition_region = region_def("single_block")
    body_region = region_def("single_block")
    traits = traits_def(NoTerminator())

    @classmethod
    def get(cls) -> Self:
        return cls.create(regions=[Region(Block()), Region(Block())])

    @property
    def header(self) -> Block:
        return self.regions[0].block

    @property
    def body(self) -> Block:
        return self.regions[1].block

    def verify_(self) -> None:
        if tuple(_yielded_types(self.header)) != (i1,) or _yielded_types(self.body):
            raise VerifyException("the condition must yield an i1, and the body nothing")
        verify_outermost(self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        header = parse_body(parser)
        parser.parse_keyword("do")
        return cls.create(regions=[header, parse_body(parser)])

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(self.condition_region, " do", self.body_region)


@irdl_op_definition
class AssertOp(NativeOp, HasCanonicalizer):
    """Ends the call with an error unless the condition holds.

    tirx.assert %c, "n must be even"
    """

    name = "tirx.assert"
    condition = operand_def(i1)
    message = prop_def(StringAttr)
    assembly_format = "$condition `,` custom<Text>($message) attr-dict"
    custom_directives = (Text,)

    @classmethod
    def get(cls, condition: SSAValue, message: str) -> Self:
        return cls.create(operands=[condition], properties={"message": StringAttr(message)})

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        if constant_truth(self.condition):
            rewriter.erase(self)


class Bound(IndexedSyntax):
    """`%i < 100`"""

    def read(self, reader: OperandReader, state: ParsingState) -> tuple[Sequence[SSAValue], Sequence[Expr]]:
        index = reader.expr()
        reader.parser.parse_punctuation("<")
        return [], [index, reader.expr()]

    def write(self, out: Syntax, op: IndexedOp) -> None:
        out.write(op.exprs[0], " < ", op.exprs[1])


@irdl_op_definition
class CheckIndexOp(IndexedOp, NativeOp, HasCanonicalizer):
    """Ends the call with an error that shows the index, unless it is at least zero and below the extent.

    tirx.check_index %row < 100, "axis 0 of A"
    """

    name = "tirx.check_index"
    subject = prop_def(StringAttr)
    assembly_format = "custom<Bound>($inputs, type($inputs), $exprs) `,` custom<Text>($subject) attr-dict"
    custom_directives = (Bound, Text)

    @classmethod
    def get(cls, index: Expr, extent: Expr, subject: str) -> Self:
        return cls.make([index, extent], properties={"subject": StringAttr(subject)})

    def verify_op(self) -> None:
        self.expect_exprs(2)

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        if fold_index_operands(self):
            return
        index, extent = self.exprs
        if not index.terms and not extent.terms and 0 <= index.offset < extent.offset:
            rewriter.erase(self)


def yielded(block: Block) -> SSAValue:
    """The value that `block` ends by yielding."""
    last: Operation | None = block.last_op
    assert isinstance(last, YieldOp)
    return last.operands[0]
