"""The loop of Relax."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, region_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import RecursiveMemoryEffect

from xtir.dialects.index import ZERO, Expr, Var, maximum
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.function import OutputOp, check_condition, prove_with
from xtir.dialects.relax.syntax import RelaxOp, parse_operands, parse_result, print_operands, print_result
from xtir.dialects.relax.types import SizeType, TensorType, TupleType
from xtir.dialects.support.errors import XtirError

UNEVEN_ROWS = "the steps of a loop give rows of different shapes"


def stacked(rows: Attribute, length: Expr) -> Attribute:
    """The type of the `rows` of that many steps."""
    return types.map_tensors(rows, lambda row: TensorType.of([length, *row.shape], row.dtype, row.device))


def _first_rows(type: Attribute) -> Attribute:
    return types.map_tensors(type, lambda own: TensorType.of(own.shape[1:], own.dtype, own.device))


@irdl_op_definition
class LoopOp(RelaxOp):
    """Runs its body up to `count` times, and for as long as its condition holds, if it has one.

        %r = relax.loop(%count, %first, %c) {
        ^body(%step: !relax.size<i>, %state: !relax.tensor<[m], f32>):
          relax.output(%next, %rows, %c1)
        } : !relax.tuple<!relax.tensor<[m], f32>, !relax.tensor<[i, 8], f32>>

    Each step gives the next state, some rows, and the next condition. The state and the rows are tensors or
    tuples of those. The result is the last state, and the rows of all steps along a new first axis.

    It defines the number of the step, which afterwards counts the steps. It also defines the new sizes in the
    type of the state, which may change with each step. A new size among the rows is that of the first step,
    or zero if there is none, and a later step that differs in it is an error.
    """

    name = "relax.loop"
    count = operand_def(SizeType)
    first = operand_def()
    condition = opt_operand_def()
    result = result_def()
    region = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    @classmethod
    def get(cls, operands: Sequence[SSAValue], region: Region, type: Attribute) -> Self:
        return cls.create(operands=operands, result_types=[type], regions=[region])

    @property
    def body(self) -> Block:
        return self.region.block

    @property
    def outputs(self) -> Sequence[SSAValue]:
        assert self.body.last_op is not None
        return self.body.last_op.operands

    @property
    def most_steps(self) -> Expr:
        return types.dims(self.count.type)[0]

    @property
    def step(self) -> Var:
        (size,) = types.dims(self.body.args[0].type)[0].vars
        return size

    @property
    def length(self) -> Expr:
        """The number of steps, once it has ended."""
        if self.condition is not None:
            return self.step.expr
        return sizes.simplified(maximum(self.most_steps, ZERO))

    @property
    def row_type(self) -> Attribute:
        """That of the rows of one step, as the result has it."""
        assert isinstance(self.result.type, TupleType)
        return _first_rows(self.result.type.data[1])

    @property
    def state_sizes(self) -> dict[Var, int]:
        """The new ones, each with its place among the sizes of the state."""
        return sizes.new_in(types.dims(self.body.args[1].type), types.dims(self.first.type))

    @property
    def row_sizes(self) -> dict[Var, int]:
        return sizes.new_in(types.dims(self.row_type), types.dims(self.outputs[1].type))

    def defined_sizes(self) -> list[Var]:
        return [self.step, *self.state_sizes, *self.row_sizes]

    def _check_form(self) -> None:
        body = self.body
        if len(body.args) != 2 or not isinstance(body.args[0].type, SizeType):
            raise XtirError("the body takes the number of the step, and the state")
        if not isinstance(body.args[0].type.data.atom, Var):
            raise XtirError("the number of the step must be a new size")
        if not isinstance(body.last_op, OutputOp) or len(self.outputs) != len(self.operands):
            raise XtirError(
                "the body must end with the state, the rows and, if the loop has one, the condition"
            )
        if not isinstance(self.result.type, TupleType) or len(self.result.type.data) != 2:
            raise XtirError("the result is a tuple of the state and the rows")
        for value in (self.first, self.outputs[1]):
            if not all(
                isinstance(leaf, TensorType) and not leaf.sharding for leaf in types.leaves(value.type)
            ):
                raise XtirError("the state and the rows of a loop are tensors that lie on no mesh")

    def check(self) -> None:
        self._check_form()
        for condition in (*self.operands[2:], *self.outputs[2:]):
            check_condition(condition.type)
        state = self.body.args[1].type
        prove_with(self.state_sizes, state, self.first.type, "the first state")
        prove_with(self.state_sizes, state, self.outputs[0].type, "the next state")
        prove_with(self.row_sizes, self.row_type, self.outputs[1].type, "the rows")
        changing = {self.step, *self.state_sizes}
        if any(size.vars & changing for size in types.dims(self.row_type)):
            raise XtirError("where the rows have a size that the loop changes, the result needs a new one")
        types.prove(TupleType((state, stacked(self.row_type, self.length))), self.result.type, "the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.get(parse_operands(parser), parser.parse_region(), parse_result(parser))

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)
        printer.print_string(" ")
        printer.print_region(self.region)
        print_result(printer, self.result.type)
