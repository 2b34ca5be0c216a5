"""TVM's classes of Relax expressions. One shows an op, or else says what to emit where it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

from xdsl.ir import Block, Operation, OpResult, SSAValue

from xtir.dialects import index, relax
from xtir.dialects.kernels.rewriting import clone, free_values, walk
from xtir.dialects.relax.function import outputs_of
from xtir.dialects.relax.operator import Operator
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import ScriptError, did_you_mean
from xtir.dialects.support.names import name_of, set_name
from xtir.passes.manager.module import BaseFunc, GlobalVar
from xtir.script.ir_builder.base import IRBuilder, listed
from xtir.script.ir_builder.relax import calls, operators, statements
from xtir.script.ir_builder.relax.annotations import ShapeExpr, annotation_of
from xtir.script.ir_builder.relax.annotations import Tuple as TupleType
from xtir.script.ir_builder.relax.expr import Constant, DataflowVar, Node, Var, VarBinding, inner_value
from xtir.script.ir_builder.relax.frames import (
    DataflowFrame,
    add,
    block_frame,
    function_frame,
    is_building,
    value_of,
)
from xtir.script.ir_builder.sizes import from_size

_OPTIONS_AMONG_ARGUMENTS = {
    **dict.fromkeys(("reshape", "broadcast_to", "full", "zeros", "ones"), ("shape",)),
    **dict.fromkeys(("tril", "triu"), ("k",)),
    "arange": ("start", "end", "step"),
    "clip": ("min", "max"),
    "eye": ("n", "m", "k"),
    "image.resize2d": ("size",),
    "one_hot": ("on_value", "off_value"),
    "shape_to_tensor": ("expr",),
    "strided_slice": ("axes", "begin", "end", "strides"),
}
"""TVM has these in `call.args`, and all other options in `call.attrs`."""
_CALLS = ("call_tir", "call_tir_inplace", "call_dps_packed", "call_pure_packed")
_VARIABLES: WeakValueDictionary[SSAValue, Var] = WeakValueDictionary()


@dataclass(frozen=True)
class Op:
    """An operator, by a name such as "relax.add"."""

    name: str

    @staticmethod
    def list_op_names() -> list[str]:
        return [*(op.name for op in relax.RELAX.operations), *(f"relax.{name}" for name in _CALLS)]

    @staticmethod
    def get(op_name: str) -> Op:
        known = Op.list_op_names()
        if op_name not in known:
            raise ScriptError(f"xtir has no operator {op_name}{did_you_mean(str(op_name), known)}")
        return Op(op_name)

    def same_as(self, other: object) -> bool:
        return self == other

    def __repr__(self) -> str:
        return f"Op({self.name})"


class ExternFunc(str):
    """The name of a function that is registered with `register_global_func`."""

    @property
    def global_symbol(self) -> str:
        return str(self)


class Attrs(SimpleNamespace):
    """The options of a call. It reads as a dict too."""

    def keys(self) -> list[str]:
        return list(vars(self))

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __contains__(self, key: str) -> bool:
        return key in vars(self)


class _Computed(Node):
    @property
    def ty(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        """None for an expression that has not been built in a function."""
        if self.source is not None:
            return annotation_of(self.source.results[0].type) if self.source.results else TupleType()
        return annotation_of(value_of(self).type) if is_building() else None

    def same_as(self, other: object) -> bool:
        return self is other or (self.source is not None and self.source is getattr(other, "source", None))


class Tuple(_Computed):
    def __init__(self, fields: Sequence[Any] | Tuple) -> None:
        self.fields = tuple(fields)

    def __getitem__(self, number: int) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.fields[number]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    @property
    def ty(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        fields = [getattr(field, "ty", None) for field in self.fields]
        if None not in fields:
            return TupleType(fields)
        return TupleType([Var.of(value_of(field)).ty for field in self.fields]) if is_building() else None

    def emit(self) -> object:
        return self.fields

    def __repr__(self) -> str:
        return repr(self.fields)


class TupleGetItem(_Computed):
    def __init__(self, tuple_value: Any, index: int) -> None:
        self.tuple_value = tuple_value
        self.index = index

    def emit(self) -> object:
        return operators.item(self.tuple_value, self.index)

    def __repr__(self) -> str:
        return f"{self.tuple_value!r}[{self.index}]"


def argument_names(operator: Operator) -> list[str]:
    """The parameters of an operator that a `Call` has among its `args`."""
    names = {parameter.name for parameter in operator.operands}
    names.update(_OPTIONS_AMONG_ARGUMENTS.get(operator.name, ()))
    return [name for name in operator.signature.parameters if name in names]


def _inputs(op: Operation) -> Sequence[SSAValue]:
    """A loop is shown as a call on its operands, and on the values that its body uses."""
    if not isinstance(op, relax.LoopOp):
        return op.operands
    return [*op.operands, *(value for value in free_values(op) if value not in op.operands)]


def _copy(op: Operation, operands: Sequence[SSAValue]) -> Var:
    copy: Any
    if op.regions:
        copy = clone(op, dict(zip(_inputs(op), operands)))
    else:
        copy = op.create(operands=operands, result_types=op.result_types, properties=op.properties)
    for call in walk(copy):
        if isinstance(call, relax.AnyCall):
            call.set_callee(function_frame().callee(GlobalVar(call.callee.data))[0])
    return add(copy)


class Call(_Computed):
    """A call of an operator, of a function of the module, or of a registered function."""

    def __init__(self, op: Any, args: Sequence[Any], attrs: Any = None, ty_args: Any = None) -> None:
        self.op = op
        self.args = tuple(args)
        self.attrs: Any = Attrs(**attrs) if isinstance(attrs, Mapping) else attrs
        self.ty_args = tuple(listed(ty_args or ()))

    def emit(self) -> object:
        source = self.source
        if source is not None:
            operands = [value_of(expression_for(operand)) for operand in _inputs(source)]
            if [operand.type for operand in operands] == [operand.type for operand in _inputs(source)]:
                return _copy(source, operands)
        if isinstance(self.op, ExternFunc):
            return calls.call_packed(self.op, *self.args, ty_args=self.ty_args or None)
        if not isinstance(self.op, Op):
            return function_frame().call(self.op, self.args)
        return self._emit_operator(self.op.name.removeprefix("relax."), dict(self.attrs or {}))

    def _emit_operator(self, name: str, options: dict[str, Any]) -> object:
        if name in relax.OPERATORS:
            names = argument_names(relax.OPERATORS[name])
            if len(self.args) > len(names):
                raise ScriptError(f"R.{name} takes {len(names)} arguments, not {len(self.args)}")
            return operators.FUNCTIONS[name](**dict(zip(names, self.args)), **options)
        if name == "call_pure_packed":
            return calls.call_pure_packed(*self.args, ty_args=self.ty_args)
        if name in _CALLS:
            return getattr(calls, name)(*self.args, out_ty=self.ty_args, **options)
        if name == "to_vdevice":
            return add(relax.ToVDeviceOp.get(value_of(self.args[0]), options["dst_vdevice"]))
        if name == "assert":
            return operators.assert_op(*self.args, **options)
        raise ScriptError(f"a call of relax.{name} cannot be given other operands; use its function in R")

    def __repr__(self) -> str:
        arguments = [getattr(argument, "name_hint", None) or repr(argument) for argument in self.args]
        arguments += [f"{key}={value!r}" for key, value in dict(self.attrs or {}).items()]
        return f"{getattr(self.op, 'name', self.op)}({', '.join(arguments)})"


@dataclass
class MatchCast:
    var: Var
    value: Any
    ty: Any


Binding = VarBinding | MatchCast


@dataclass
class BindingBlock:
    bindings: Sequence[Binding]


class DataflowBlock(BindingBlock):
    """Of its variables, only those that are no `DataflowVar` are visible after it."""

    outputs: Sequence[SSAValue] = ()
    """Of one that shows a region, in their order."""


class SeqExpr(_Computed):
    """Blocks of bindings, and then the value `body`."""

    def __init__(self, blocks: Sequence[BindingBlock], body: Any) -> None:
        self.blocks = tuple(blocks)
        self.body = body
        self.block: Block | None = None
        """That of the ops which it shows."""
        self.callees: Mapping[str, BaseFunc] = {}
        """Those of the function whose body it is."""

    @property
    def ty(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        return getattr(self.body, "ty", None)

    def emit(self) -> object:
        for block in self.blocks:
            emit_block(block, emit_binding)
        return self.body


class If(_Computed):
    def __init__(self, cond: Any, true_branch: Any, false_branch: Any) -> None:
        self.cond = cond
        self.true_branch = true_branch
        self.false_branch = false_branch

    def emit(self) -> object:
        return emit_branches(self, self.cond, lambda branch: branch)


def emit_branches(choice: If, condition: object, visit: Callable[[Any], object]) -> Var:
    with statements.If(condition) as frame:
        if isinstance(choice.source, relax.IfOp) and choice.source.new_sizes:
            frame.type = choice.source.result.type
        with statements.Then():
            statements.emit(visit(choice.true_branch))
        with statements.Else():
            statements.emit(visit(choice.false_branch))
    return frame.var


def emit_block(
    block: BindingBlock, emit: Callable[[Any], object], finish: Callable[[], object] = lambda: None
) -> None:
    is_new_region = isinstance(block, DataflowBlock) and not isinstance(block_frame(), DataflowFrame)
    with statements.dataflow() if is_new_region else nullcontext():
        for binding in block.bindings:
            source = getattr(binding.var.value, "op", None) or getattr(binding.value, "source", None)
            with IRBuilder.current().with_source_span(_position(source)):
                emit(binding)
        finish()
        if isinstance(block, DataflowBlock) and isinstance(frame := block_frame(), DataflowFrame):
            remap = function_frame().remap
            place = {remap.get(value): number for number, value in enumerate(block.outputs)}
            frame.output_vars.sort(key=lambda output: place.get(output.value, len(place)))


def _position(op: Operation | None) -> Any:
    return op.location if op is not None and hasattr(op.location, "line") else None


def _cast(binding: MatchCast) -> Var:
    """A cast that is rebuilt keeps its message."""
    made = statements.emit_match_cast(binding.value, binding.ty)
    source = getattr(binding.var.value, "op", None)
    cast = value_of(made).owner
    if isinstance(source, relax.MatchCastOp) and isinstance(cast, relax.MatchCastOp):
        cast.message = source.message
    return made


def emit_binding(binding: Binding) -> None:
    """Emit its value, and have its variable stand for that in the function that is being built."""
    variable = binding.var
    given = _cast(binding) if isinstance(binding, MatchCast) else binding.value
    if isinstance(given, Call) and given.op == Op(relax.AssertOp.name):
        given = given.emit()
    if isinstance(given, Var) and given.value is None and given.ty is None:
        return  # it had only an effect
    value = value_of(given)
    if isinstance(value, OpResult) and variable.name_hint and value.name_hint is None:
        set_name(value, variable.name_hint)
    if variable.value is None:
        variable.value = value
    else:
        function_frame().remap[variable.value] = value
    frame = block_frame()
    frame.kept.add(value)
    if isinstance(frame, DataflowFrame) and not isinstance(variable, DataflowVar):
        if isinstance(value, OpResult) and value.op.parent is frame.block:
            statements.output(Var.of(value))


def _is_output(value: SSAValue) -> bool:
    return any(isinstance(use.operation, relax.OutputOp) for use in value.uses)


def _is_inline(op: Operation) -> bool:
    """Whether it is shown where it is used, and has no variable."""
    if isinstance(op, relax.TupleOp):
        is_used_beside = all(use.operation.parent is op.parent for use in op.result.uses)
        is_used = op.result.first_use is not None
        return op.result.name_hint is None and is_used and is_used_beside and not _is_output(op.result)
    return isinstance(op, relax.ConstantOp | relax.SizesOp)


def variable_for(value: SSAValue) -> Var:
    """The one variable that shows a value."""
    value = inner_value(value)
    region = value.op.parent_op() if isinstance(value, OpResult) else None
    kind = DataflowVar if isinstance(region, relax.DataflowOp) and not _is_output(value) else Var
    variable = _VARIABLES.get(value)
    if variable is None or type(variable) is not kind:  # it was shown while its region was still open
        variable = kind(name_of(value, ""))
        variable.value = value
        variable.is_view = True
        _VARIABLES[value] = variable
    return variable


def expression_for(value: SSAValue) -> Any:
    """A value as an operand shows it: a variable, a constant, a shape, a size, or a tuple of those."""
    value = inner_value(value)
    if isinstance(value, OpResult) and _is_inline(value.op):
        return node_for(value.op)
    return variable_for(value)


def binding_of(variable: Var) -> Any:
    """What a variable is bound to; None for a parameter."""
    value = None if variable.value is None else inner_value(variable.value)
    return node_for(value.op) if isinstance(value, OpResult) else None


def _shown(option: object) -> Any:
    if isinstance(option, tuple):
        return tuple(map(_shown, option))
    if isinstance(option, index.Expr):
        return from_size(option)
    return option.name if isinstance(option, DType) else option


def operator_call(operator: Operator, given: Mapping[str, Any]) -> Call:
    """From its operands and its options, by the names of their parameters."""
    names = argument_names(operator)
    arguments = [given.get(name) for name in names]
    for number, (name, argument) in enumerate(zip(names, arguments)):
        if isinstance(argument, list | tuple):
            is_shape = name in ("shape", "size", "expr")
            arguments[number] = ShapeExpr(argument) if is_shape else Tuple(argument)
    while arguments and arguments[-1] is None:
        arguments.pop()
    options = {key: value for key, value in given.items() if key not in names}
    return Call(Op(operator.op.name), arguments, options or None)


def _packed_call(op: relax.CallPackedOp) -> Call:
    function = ExternFunc(op.function.data)
    arguments = [expression_for(given) if isinstance(given, SSAValue) else given for given in op.arguments]
    result = annotation_of(op.result.type)
    if op.dps is not None:
        return Call(Op("relax.call_dps_packed"), [function, Tuple(arguments)], ty_args=result)
    if op.is_impure:
        return Call(function, arguments, ty_args=result)
    return Call(Op("relax.call_pure_packed"), [function, *arguments], ty_args=result)


def _call_for(op: Operation, operands: Sequence[Any]) -> Call:
    match op:
        case relax.OperatorOp():
            options = {key: _shown(value) for key, value in op.options.items()}
            return operator_call(op.OPERATOR, op.OPERATOR.grouped(operands) | options)
        case relax.CallOp():
            return Call(GlobalVar(op.callee.data), operands)
        case relax.CallTIROp():
            arguments = [GlobalVar(op.callee.data), Tuple(operands)]
            result = annotation_of(op.result.type)
            if op.stored is None:
                return Call(Op("relax.call_tir"), arguments, ty_args=result)
            return Call(Op("relax.call_tir_inplace"), arguments, {"inplace_indices": op.inplace}, result)
        case relax.CallPackedOp():
            return _packed_call(op)
        case relax.ToVDeviceOp():
            return Call(Op(op.name), operands, {"dst_vdevice": op.result.type.device})
        case relax.AssertOp():
            return Call(Op(op.name), operands, {"format": op.message.data})
    return Call(Op(op.name), operands)


def node_for(op: Operation) -> Any:
    """What an op computes. For a cast, that is its operand."""
    operands = [expression_for(operand) for operand in _inputs(op)]
    match op:
        case relax.ConstantOp():
            return Constant(op.value.data)
        case relax.SizesOp(result=SSAValue(type=relax.SizeType(data=size))):
            return from_size(size)
        case relax.SizesOp():
            return annotation_of(op.result.type).values
        case relax.MatchCastOp():
            return operands[0]
        case relax.TupleOp():
            node = Tuple(operands)
        case relax.ItemOp():
            node = TupleGetItem(operands[0], op.index.data)
        case relax.IfOp():
            node = If(operands[0], *(sequence_for(region.block) for region in op.regions))
        case _:
            node = _call_for(op, operands)
    node.source = op
    return node


def _binding_for(op: Operation) -> Binding:
    variable = variable_for(op.results[0]) if op.results else Var("_", TupleType())
    if isinstance(op, relax.MatchCastOp):
        return MatchCast(variable, node_for(op), variable.ty)
    return VarBinding(variable, node_for(op))


def bindings_for(ops: Iterable[Operation]) -> list[Binding]:
    return [_binding_for(op) for op in ops if not _is_inline(op)]


def sequence_for(block: Block) -> SeqExpr:
    """The body of a function or of a branch."""
    *ops, last = block.ops
    blocks: list[BindingBlock] = []
    open_bindings: list[Binding] | None = None
    for op in ops:
        if isinstance(op, relax.DataflowOp):
            shown = DataflowBlock(bindings_for(list(op.region.ops)[:-1]))
            shown.outputs = outputs_of(op.region)
            blocks.append(shown)
            open_bindings = None
        elif not _is_inline(op):
            if open_bindings is None:
                open_bindings = []
                blocks.append(BindingBlock(open_bindings))
            open_bindings.append(_binding_for(op))
    sequence = SeqExpr(blocks, expression_for(last.operands[0]))
    sequence.block = block
    return sequence
