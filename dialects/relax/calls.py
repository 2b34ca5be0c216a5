"""Calls of Relax functions and of kernels, and how a callee's sizes follow from its arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

from xdsl.dialects import func
from xdsl.dialects.builtin import I64, DenseArrayBase, ModuleOp, StringAttr, SymbolRefAttr, UnitAttr, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, result_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from xtir.dialects.core import indexed
from xtir.dialects.core.nodes import new_op
from xtir.dialects.core.traits import CallsSymbol
from xtir.dialects.index import Expr, Var
from xtir.dialects.kernels import function
from xtir.dialects.kernels.rewriting import enclosing, find
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.function import FuncOp
from xtir.dialects.relax.syntax import RelaxOp, parse_operands, parse_result, print_operands, print_result
from xtir.dialects.relax.types import SizeType, TensorType, TupleType
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.dialects.support.names import name_of


class Check(NamedTuple):
    """Conditions on the sizes that only a call can decide."""

    conditions: tuple[Expr, ...]
    message: str


def _equality_message(wanted: Expr, found: Expr, message: str | None) -> str:
    text = f"{sizes.show(found)} must equal {sizes.show(wanted)}"
    if not message:
        return text
    # That is the form of `Equality.of_condition`, whose message says it all.
    if wanted == 0 and sizes.holds(-found):
        return message
    return f"{message}: {text}"


def equalities(pairs: Sequence[tuple[Expr, Expr]], message: str | None) -> list[Check]:
    return [Check((a - b, b - a), _equality_message(a, b, message)) for a, b in pairs]


class Binding(NamedTuple):
    """The callee's sizes in the caller's terms, and what remains to be checked."""

    sizes: dict[Var, Expr]
    checks: list[Check]


def _not_negative(found: Sequence[Expr], given: Sequence[Attribute], callee: str) -> list[Check]:
    """The extent of a tensor has been checked where the tensor was made."""
    if not found:
        return []
    tensors = [tensor for type in given for tensor in types.tensors(type)]
    extents = {size for tensor in tensors for size in tensor.shape}
    return [
        Check((size,), f"{callee} needs {sizes.show(size)} not to be negative")
        for size in dict.fromkeys(found)
        if size not in extents and not sizes.holds(size)
    ]


def bind_function(callee: FuncOp, given: Sequence[Attribute]) -> Binding:
    name = callee.sym_name.data
    wanted = [argument.type for argument in callee.args]
    subjects = [f"argument {name_of(argument)} of {name}" for argument in callee.args]
    if len(given) != len(wanted):
        raise XtirError(f"{name} takes {len(wanted)} arguments, not {len(given)}")
    for formal, actual, subject in zip(wanted, given, subjects):
        if not types.same_kind(formal, actual):
            types.match(formal, actual, subject)
    pairs = [pair for a, b in zip(wanted, given) for pair in zip(types.dims(a), types.dims(b))]
    found = sizes.solve(pairs, callee.sizes)
    checks = _not_negative(list(found.values()), given, name)
    for formal, actual, subject in zip(wanted, given, subjects):
        checks += equalities(types.match(types.substitute(formal, found), actual, subject), subject)
    return Binding(found, checks)


def open_sizes(callee: FuncOp) -> list[Expr]:
    """The distinct sizes in a function's result that do not follow from its parameters."""
    known = set(callee.sizes)
    return list(dict.fromkeys(size for size in types.dims(callee.result_type) if size.vars - known))


def result_of_call(callee: FuncOp, binding: Binding, new_size: Callable[[], Expr]) -> Attribute:
    new = {size: new_size() for size in open_sizes(callee)}
    if not new:
        return types.substitute(callee.result_type, binding.sizes)
    own = types.dims(callee.result_type)
    found = [new[size] if size in new else sizes.simplified(size.substitute(binding.sizes)) for size in own]
    return types.with_dims(callee.result_type, found)


class _CallOp(RelaxOp, CallsSymbol):
    arguments = var_operand_def()
    result = result_def()

    def bind(self, callee: Operation) -> Binding:
        """Check the call against its callee."""
        raise NotImplementedError

    def check(self) -> None:
        types.check_type(self.result.type)
        module = enclosing(self, ModuleOp)
        if module is not None:
            self.bind(_function_named(self, module))

    def print_call(self, printer: Printer, mark: str = "") -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.callee.data)
        print_operands(printer, self.operands)
        printer.print_string(mark)
        print_result(printer, self.result.type)


@irdl_op_definition
class CallOp(_CallOp):
    """Calls a Relax function of the module. It is marked `impure` if that function is.

        %y = relax.call @f(%a, %b) : !relax.tensor<[n], f32>

    Where the callee's result has a size that does not follow from its parameters, the call defines a new one.
    """

    name = "relax.call"
    impure = opt_prop_def(UnitAttr)

    @property
    def is_impure(self) -> bool:
        return self.impure is not None

    @classmethod
    def get(cls, callee: str, arguments: Sequence[SSAValue], type: Attribute, impure: bool = False) -> Self:
        properties: dict[str, Attribute] = {"callee": SymbolRefAttr(callee)}
        if impure:
            properties["impure"] = UnitAttr()
        return new_op(cls, arguments, [type], properties)

    def bind(self, callee: Operation) -> Binding:
        if not isinstance(callee, FuncOp):
            raise XtirError(f"{self.callee.data} is a PrimFunc; call it with R.call_tir", self)
        if self.is_impure != (callee.impure is not None):
            raise XtirError("a call is marked impure exactly if its callee is", self)
        binding = bind_function(callee, self.operand_types)
        own = iter(size.expr for size in self.defined_sizes())
        wanted = result_of_call(callee, binding, lambda: next(own, sizes.symbol("?").expr))
        types.prove(wanted, self.result.type, "the result")
        return binding

    def defined_sizes(self) -> list[Var]:
        given = {
            variable for type in self.operand_types for size in types.dims(type) for variable in size.vars
        }
        return [size for size in sizes.symbols(types.dims(self.result.type)) if size not in given]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_symbol_name().data
        arguments = parse_operands(parser)
        impure = parser.parse_optional_keyword("impure") is not None
        return cls.get(callee, arguments, parse_result(parser), impure)

    def print(self, printer: Printer) -> None:
        self.print_call(printer, " impure" if self.is_impure else "")


@irdl_op_definition
class CallTIROp(_CallOp):
    """Runs a PrimFunc whose last buffers are new tensors, and gives those. Sizes go to its scalars.

        %y = relax.call_tir @f(%a, %n) : !relax.tensor<[n], f32>
        %c = relax.call_tir @append(%cache, %row) inplace [0] : !relax.tensor<[64, 8], f32>

    With `inplace`, each result names the argument that the PrimFunc updates to make it, or is new (-1).
    The argument is copied first only if its old contents are still needed.
    """

    name = "relax.call_tir"
    stored = opt_prop_def(DenseArrayBase[I64], prop_name="inplace")

    @classmethod
    def get(
        cls, callee: str, arguments: Sequence[SSAValue], type: Attribute, inplace: Sequence[int] = ()
    ) -> Self:
        properties: dict[str, Attribute] = {"callee": SymbolRefAttr(callee)}
        if inplace:
            properties["inplace"] = DenseArrayBase.from_list(i64, inplace)
        return new_op(cls, arguments, [type], properties)

    @property
    def outputs(self) -> list[TensorType]:
        return types.tensors(self.result.type)

    @property
    def inplace(self) -> list[int]:
        """For each result, the argument that it overwrites, or -1."""
        if self.stored is None:
            return [-1] * len(self.outputs)
        return list(map(int, self.stored.iter_values()))

    @property
    def given_types(self) -> list[Attribute]:
        """Those of the arguments, and then of the results that are new."""
        new = [output for output, number in zip(self.outputs, self.inplace) if number < 0]
        return [*self.operand_types, *new]

    def calling(self, callee: str, arguments: Sequence[SSAValue], type: Attribute) -> Self:
        """A call that updates the same arguments in place."""
        return self.get(callee, arguments, type, () if self.stored is None else self.inplace)

    def check(self) -> None:
        type = self.result.type
        given = self.operand_types
        fields = type.data if isinstance(type, TupleType) else [type]
        if not all(isinstance(field, TensorType) for field in fields):
            raise XtirError(f"the result must be a tensor or a tuple of tensors, not {types.describe(type)}")
        for number, argument in enumerate(given):
            if not isinstance(argument, TensorType | SizeType):
                raise XtirError(
                    f"argument {number} must be a tensor or a size, not {types.describe(argument)}"
                )
        updated = [number for number in self.inplace if number != -1]
        if len(self.inplace) != len(self.outputs) or len(set(updated)) != len(updated):
            raise XtirError("each result needs one in-place index: -1, or an argument of its own")
        for number, output in zip(self.inplace, self.outputs):
            if not -1 <= number < len(given):
                raise XtirError(f"there is no argument {number} to update in place")
            if number >= 0:
                types.prove(output, given[number], f"argument {number}, which is updated in place,")
        super().check()

    def placed(self, callee: func.FuncOp) -> list[tuple[function.Parameter, int]]:
        """Each scalar and then each buffer, with the number of its argument. New results count on."""
        parameters = function.parameters(callee)
        given = self.given_types
        scalars = [parameter for parameter in parameters if parameter.shape is None]
        buffers = [parameter for parameter in parameters if parameter.shape is not None]
        size_numbers = [number for number, type in enumerate(given) if isinstance(type, SizeType)]
        tensor_numbers = [number for number, type in enumerate(given) if isinstance(type, TensorType)]
        name = self.callee.data
        if len(scalars) != len(size_numbers):
            raise XtirError(
                f"{name} takes {len(scalars)} scalars, but the call has {len(size_numbers)}", self
            )
        if len(buffers) != len(tensor_numbers):
            found = f"{len(tensor_numbers)}, counting its results"
            raise XtirError(f"{name} takes {len(buffers)} buffers, but the call has {found}", self)
        return [*zip(scalars, size_numbers), *zip(buffers, tensor_numbers)]

    def bind(self, callee: Operation) -> Binding:
        name = self.callee.data
        if not isinstance(callee, func.FuncOp) or callee.is_declaration:
            raise XtirError(f"{name} is not a PrimFunc; call it directly", self)
        given = self.given_types
        places = self.placed(callee)
        inplace = self.inplace
        pairs: list[tuple[Expr, Expr]] = []
        for parameter, number in places:
            _check_parameter(parameter, given[number], name)
            if parameter.written and number < len(self.operands) and number not in inplace:
                raise XtirError(f"{name} writes its input {parameter.name}; use R.call_tir_inplace", self)
            formal = [indexed.var(parameter.value).expr] if parameter.shape is None else parameter.shape
            pairs += zip(formal, types.dims(given[number]))
        unknown = [indexed.var(argument) for argument in callee.args if argument.type == dtypes.INDEX]
        found = sizes.solve(pairs, unknown)
        for size in unknown:
            if size not in found:
                raise XtirError(f"{indexed.show(size.expr)} of {name} cannot be found from the shapes", self)
        if not unknown and all(formal == actual for formal, actual in pairs):
            return Binding(found, [])
        checks = _not_negative([found[size] for size in function.sizes(callee)], given, name)
        for parameter, number in places:
            if parameter.shape is not None:
                subject = f"argument {parameter.name} of {name}"
                (tensor,) = types.tensors(given[number])
                wanted = TensorType.of([size.substitute(found) for size in parameter.shape], tensor.dtype)
                checks += equalities(types.match(wanted, given[number], subject), subject)
        return Binding(found, checks)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_symbol_name().data
        arguments = parse_operands(parser)
        inplace: list[int] = []
        if parser.parse_optional_keyword("inplace"):
            inplace = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        return cls.get(callee, arguments, parse_result(parser), inplace)

    def print(self, printer: Printer) -> None:
        self.print_call(printer, "" if self.stored is None else f" inplace {self.inplace}")


def _check_parameter(parameter: function.Parameter, given: Attribute, callee: str) -> None:
    subject = f"argument {parameter.name} of {callee}"
    if parameter.shape is None:
        if parameter.value.type != dtypes.INDEX:
            raise XtirError(f"{subject} is a {parameter.dtype} scalar; make it a buffer of no axes")
        return
    assert isinstance(given, TensorType)
    if parameter.dtype is not given.dtype.in_kernels or len(parameter.shape) != len(given.shape):
        wanted = types.tensor_words(parameter.dtype, indexed.show(*parameter.shape))
        raise XtirError(f"{subject} must be {wanted}, but is {types.describe(given)}")


AnyCall = CallOp | CallTIROp
AnyFunction = func.FuncOp | FuncOp


def functions_of(module: ModuleOp) -> dict[str, AnyFunction]:
    return {op.sym_name.data: op for op in module.ops if isinstance(op, AnyFunction)}


def find_callee(call: _CallOp, functions: Mapping[str, AnyFunction]) -> AnyFunction:
    name = call.callee.data
    if name not in functions:
        raise XtirError(f"the module has no function {name}{did_you_mean(name, functions)}", call)
    return functions[name]


def _function_named(call: _CallOp, module: ModuleOp) -> AnyFunction:
    """As `find_callee`, with no table made for one call."""
    name = call.callee.data
    op = module.body.block.last_op
    while op is not None:
        symbol = op.properties.get("sym_name")
        if isinstance(symbol, StringAttr) and symbol.data == name and isinstance(op, AnyFunction):
            return op
        op = op.prev_op
    return find_callee(call, functions_of(module))


def check_calls(functions: Mapping[str, AnyFunction]) -> None:
    """Check each call against its callee. Ops that stand in a module do so when they are verified."""
    for graph in functions.values():
        if not isinstance(graph, FuncOp):
            continue
        for call in find(graph, _CallOp):
            try:
                call.bind(find_callee(call, functions))
            except XtirError as error:
                raise XtirError(error.message, call) from None
