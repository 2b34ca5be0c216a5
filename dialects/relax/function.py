"""Relax functions, and the regions inside them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self

from xdsl.dialects.builtin import FunctionType, StringAttr, UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    lazy_traits_def,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    HasParent,
    IsolatedFromAbove,
    IsTerminator,
    Pure,
    RecursiveMemoryEffect,
    SymbolOpInterface,
)
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.dominance import first_undominated
from xtir.dialects.core.indexed import parse_value
from xtir.dialects.index import Var
from xtir.dialects.kernels.function import DEEPEST_NESTING
from xtir.dialects.kernels.rewriting import ancestors, walk
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.distributed import mesh_of, spmd_of
from xtir.dialects.relax.syntax import RelaxOp, parse_operands, print_operands, print_result
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError

PRIMITIVE = "Primitive"
"""On a function: it is a group of kernels that are to become one."""
COMPOSITE = "Composite"
"""On such a group: the name of the pattern that it matches."""
NUM_INPUT = "num_input"
"""On a function: the number of its parameters that come before its weights."""
OUTPUT_NAMES = "output_names"
"""On a function: a name for each tensor of its result."""
CONDITION = types.TensorType.of([], dtypes.BOOL)


def check_condition(type: Attribute) -> None:
    types.match(CONDITION, type, "the condition")


@irdl_op_definition
class OutputOp(IRDLOperation):
    """Ends the region of a `relax.dataflow`, a `relax.if` or a `relax.loop` with the values that leave it.

    relax.output(%a, %b)
    """

    name = "relax.output"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(operands=parse_operands(parser))

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)


def outputs_of(region: Region) -> Sequence[SSAValue]:
    """The values that a region ends with."""
    block = region.first_block
    if block is None or block.args or not isinstance(block.last_op, OutputOp):
        raise VerifyException("the region must take no arguments and end with relax.output")
    return block.last_op.operands


def prove_with(new: Mapping[Var, int], wanted: Attribute, found: Attribute, subject: str) -> None:
    """Refuse `found` unless it is `wanted`, whose `new` sizes stand for those of `found` in their places."""
    if types.same_kind(wanted, found):
        extents = types.dims(found)
        wanted = types.substitute(wanted, {size: extents[place] for size, place in new.items()})
    types.prove(wanted, found, subject, "give it a new size there, or check it with R.match_cast")


def _print_region(printer: Printer, region: Region) -> None:
    printer.print_string(" ")
    printer.print_region(region, print_entry_block_args=False)


@irdl_op_definition
class DataflowOp(RelaxOp):
    """A stretch of pure ops with no branches. Only its outputs are visible afterwards.

    %y = relax.dataflow { ... relax.output(%x) }
    """

    name = "relax.dataflow"
    outputs = var_result_def()
    region = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    @classmethod
    def get(cls, region: Region) -> Self:
        return cls.create(result_types=[value.type for value in outputs_of(region)], regions=[region])

    def defined_sizes(self) -> list[Var]:
        return [size for op in self.region.ops if isinstance(op, RelaxOp) for size in op.defined_sizes()]

    def check(self) -> None:
        if [value.type for value in outputs_of(self.region)] != list(self.result_types):
            raise XtirError("the results must have the types of the outputs")
        for op in self.region.ops:
            if op.regions or (isinstance(op, RelaxOp) and op.is_impure):
                raise XtirError(f"{op.name} cannot stand in a dataflow region, which is pure and straight")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.get(parser.parse_region())

    def print(self, printer: Printer) -> None:
        _print_region(printer, self.region)


@irdl_op_definition
class IfOp(RelaxOp):
    """The output of one of two branches. The condition is a bool of no axes.

        %y = relax.if %c { ... relax.output(%a) } else { ... relax.output(%b) } : !relax.tensor<[m], f32>

    Where the branches differ in a size, the type has a new one, which the op defines. If they agree in all,
    the type may be left out.
    """

    name = "relax.if"
    condition = operand_def()
    result = result_def()
    then_region = region_def("single_block")
    else_region = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    @classmethod
    def get(cls, condition: SSAValue, *regions: Region, type: Attribute | None = None) -> Self:
        values = outputs_of(regions[0])
        if len(values) != 1:
            raise VerifyException("each branch has one output")
        return cls.create(operands=[condition], result_types=[type or values[0].type], regions=regions)

    @property
    def new_sizes(self) -> dict[Var, int]:
        """Each with its place among the sizes of the result."""
        return sizes.new_in(types.dims(self.result.type), types.dims(outputs_of(self.then_region)[0].type))

    def defined_sizes(self) -> list[Var]:
        return list(self.new_sizes)

    def check(self) -> None:
        check_condition(self.condition.type)
        for word, region in zip(("first", "second"), self.regions):
            values = outputs_of(region)
            if len(values) != 1:
                raise XtirError("each branch has one output")
            prove_with(self.new_sizes, self.result.type, values[0].type, f"the result of the {word} branch")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parse_value(parser)
        then_region = parser.parse_region()
        parser.parse_keyword("else")
        else_region = parser.parse_region()
        type = parser.parse_type() if parser.parse_optional_punctuation(":") else None
        return cls.get(condition, then_region, else_region, type=type)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.condition)
        _print_region(printer, self.then_region)
        printer.print_string(" else")
        _print_region(printer, self.else_region)
        if self.result.type != outputs_of(self.then_region)[0].type:
            print_result(printer, self.result.type)


@irdl_op_definition
class ReturnOp(IRDLOperation):
    """Ends a function with its one result, which may be a tuple.

    relax.return %y
    """

    name = "relax.return"
    value = operand_def()
    traits = lazy_traits_def(lambda: (IsTerminator(), HasParent(FuncOp)))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(operands=[parse_value(parser)])

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.value)


@irdl_op_definition
class FuncOp(RelaxOp):
    """A function on tensors. A symbolic size in it follows from its parameters, or an op defines it.

        relax.func private impure @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> { ... }

    A `private` one cannot be called from outside its module. Only an `impure` one may have effects.
    """

    name = "relax.func"
    sym_name = prop_def(StringAttr)
    function_type = prop_def(FunctionType)
    sym_visibility = opt_prop_def(StringAttr)
    impure = opt_prop_def(UnitAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), SymbolOpInterface())

    @classmethod
    def get(cls, name: str, body: Block, result: Attribute, *, private: bool, pure: bool = True) -> Self:
        properties: dict[str, Attribute] = {
            "sym_name": StringAttr(name),
            "function_type": FunctionType.from_lists(body.arg_types, [result]),
        }
        if private:
            properties["sym_visibility"] = StringAttr("private")
        if not pure:
            properties["impure"] = UnitAttr()
        return cls.create(properties=properties, regions=[body.parent or Region(body)])

    @property
    def args(self) -> Sequence[SSAValue]:
        return self.body.block.args

    @property
    def result_type(self) -> Attribute:
        return self.function_type.outputs.data[0]

    @property
    def returned(self) -> SSAValue:
        last = self.body.block.last_op
        assert isinstance(last, ReturnOp)
        return last.value

    @property
    def sizes(self) -> list[Var]:
        """The symbolic sizes, in the order of their first use in the parameters."""
        return sizes.symbols(size for argument in self.args for size in types.dims(argument.type))

    @property
    def all_sizes(self) -> set[Var]:
        """With those that its ops define."""
        defined = (op.defined_sizes() for op in walk(self.body.block) if isinstance(op, RelaxOp))
        return set(self.sizes).union(*defined)

    def check(self) -> None:
        signature = self.function_type
        block = self.body.block
        if len(signature.outputs) != 1 or signature.inputs.data != tuple(block.arg_types):
            raise XtirError("the function's type must have its parameters and one result")
        for type in (*signature.inputs, *signature.outputs):
            types.check_type(type)
        if not isinstance(block.last_op, ReturnOp):
            raise XtirError("the function must end with relax.return")
        types.prove(self.result_type, self.returned.type, "the result", "use R.match_cast")
        extents = [(size, size) for argument in self.args for size in types.dims(argument.type)]
        known = set(sizes.solve(extents, self.sizes))
        for size in self.sizes:
            if size not in known:
                raise XtirError(f"{size.value} cannot be found from the parameters; pass it in an R.Shape")
        mesh_of(self)
        spmd = spmd_of(self)
        if spmd is not None:
            spmd.check(signature)
        self._check_block(block, known, set(known))
        undominated = first_undominated(self)
        if undominated:
            user, value = undominated
            raise XtirError(f"%{value.name_hint or '?'} does not dominate its use", user)

    def _check_block(self, block: Block, known: set[Var], taken: set[Var]) -> None:
        """`known` has the sizes that can be used here, and `taken` all so far. Both receive the new ones."""
        for op in block.ops:
            self._check_member(op)
            if isinstance(op, DataflowOp):
                self._check_block(op.region.block, known, taken)
            elif isinstance(op, RelaxOp):
                defined = op.defined_sizes()
                for size in defined:
                    if size in taken:
                        raise XtirError(f"the size {size.value} has a value already; use a new name", op)
                    taken.add(size)
                for region in op.regions:
                    bound = sizes.symbols(
                        size for type in region.block.arg_types for size in types.dims(type)
                    )
                    self._check_block(region.block, known | set(defined).intersection(bound), taken)
                known.update(defined)
                for size in sizes.symbols(op.used_sizes()):
                    if size not in known:
                        problem = "is in the shape of no parameter, and no op before defines it"
                        raise XtirError(f"the size {size.value} {problem}", op)

    def _check_member(self, op: Operation) -> None:
        if not isinstance(op, RelaxOp | OutputOp | ReturnOp) or isinstance(op, FuncOp):
            raise XtirError(f"{op.name} cannot stand in a Relax function", op)
        if isinstance(op, RelaxOp) and op.is_impure and self.impure is None:
            raise XtirError(f"{op.name} has an effect, so its function must be declared impure", op)
        if op.regions and sum(1 for _ in ancestors(op)) > DEEPEST_NESTING:
            raise XtirError(f"branches are nested more than {DEEPEST_NESTING} deep", op)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        private = parser.parse_optional_keyword("private")
        impure = parser.parse_optional_keyword("impure")
        name = parser.parse_symbol_name().data
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        parser.parse_punctuation("->")
        result = parser.parse_type()
        attributes = parser.parse_optional_attr_dict_with_keyword()
        region = parser.parse_region(arguments)
        if len(region.blocks) != 1:
            raise VerifyException("the body of a function is one block that ends with relax.return")
        op = cls.get(name, region.block, result, private=bool(private), pure=not impure)
        if attributes:
            op.attributes = dict(attributes.data)
        return op

    def print(self, printer: Printer) -> None:
        if self.sym_visibility:
            printer.print_string(" private")
        if self.impure:
            printer.print_string(" impure")
        printer.print_string(" ")
        printer.print_symbol_name(self.sym_name.data)
        with printer.in_parens():
            printer.print_list(self.body.block.args, printer.print_block_argument)
        printer.print_string(" -> ")
        printer.print_attribute(self.result_type)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        _print_region(printer, self.body)


def update_parameters(op: FuncOp) -> None:
    """Make a function's type follow the arguments of its body."""
    op.function_type = FunctionType.from_lists(op.body.block.arg_types, [op.result_type])
