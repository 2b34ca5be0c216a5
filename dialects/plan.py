"""The `plan` dialect: what the host does for a Relax function, which is to place buffers and launch kernels.

A plan is a `func.func` with a `plan.interface`. It takes the symbolic sizes, then a buffer for each tensor
among the parameters, then one for each tensor in the result that is not an updated parameter; or a cell, if
only the plan can find its shape. Besides these ops it may use `tirx.alloc`, `tirx.if`, `tirx.while`,
`tirx.assert`, and index arithmetic and loads for them.

On a GPU, what `split-host-device` leaves of a PrimFunc is its plan. That may also have loops and arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

from xdsl.dialects import arith, builtin, func
from xdsl.dialects.builtin import DictionaryAttr, FunctionType, IntAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import tirx
from xtir.dialects.cells import CellOp, CellType, ExtentOp, PlaceOp, SwapOp
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import Syntax, parse_value, reader
from xtir.dialects.index import Expr
from xtir.dialects.index.expr import product
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.expansion import require_known
from xtir.dialects.kernels.launch import LaunchOp
from xtir.dialects.kernels.rewriting import find, walk
from xtir.dialects.relax import types
from xtir.dialects.relax.arrays import Array, ArrayAttr
from xtir.dialects.relax.distributed import Spmd
from xtir.dialects.relax.interface import graph_signature
from xtir.dialects.relax.recursion import recursive_functions
from xtir.dialects.relax.syntax import parse_operands, parse_result, print_operands
from xtir.dialects.signature import Ranks, Signature
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import INDEX, DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.global_functions import PackedCall
from xtir.dialects.tirx.memory import parse_buffer

_HEADER_KEYS = {"names", "type", "updated", "sources", "output_names", "spmd"}


class Header(NamedTuple):
    """The Relax function behind a plan. Numbers count the leaves of its parameters."""

    names: Sequence[str]
    type: FunctionType
    updated: Sequence[int]
    """The parameters that the plan overwrites."""
    sources: Sequence[int]
    """For each tensor in the result, the updated parameter that holds it, or -1."""
    output_names: Sequence[str] = ()
    on_mesh: Spmd | None = None

    def signature(self, name: str) -> Signature:
        own = graph_signature(name, self.names, self.type, self.updated, self.sources)
        ranks = None
        if (spmd := self.on_mesh) is not None:
            whole = graph_signature(name, self.names, spmd.whole)
            ranks = Ranks(spmd.mesh.shape, spmd.mesh.device_ids, whole, spmd.rank)
        return replace(own, output_names=tuple(self.output_names), ranks=ranks)

    def attribute(self) -> Attribute:
        fields: dict[str, object] = {
            "names": self.names,
            "type": self.type,
            "updated": self.updated,
            "sources": self.sources,
        }
        if self.output_names:
            fields["output_names"] = self.output_names
        if self.on_mesh is not None:
            fields["spmd"] = self.on_mesh.attribute()
        return to_attribute(fields)

    @staticmethod
    def of(attribute: Attribute) -> Header:
        fields = from_attribute(attribute) if isinstance(attribute, DictionaryAttr) else {}
        type = fields.get("type")
        has_one_result = isinstance(type, FunctionType) and len(type.outputs) == 1
        has_lists = all(isinstance(fields.get(key), list) for key in ("names", "updated", "sources"))
        if not has_one_result or not has_lists or not set(fields) <= _HEADER_KEYS:
            raise XtirError(f"{function.PLAN} must have names, a type of one result, updated and sources")
        if "spmd" in fields:
            fields["on_mesh"] = Spmd.of(to_attribute(fields.pop("spmd")))
        return Header(**fields)


@irdl_op_definition
class ConstantOp(IRDLOperation):
    """A buffer that holds a constant, and is never written.

    %w = plan.constant <[2], f32, [1.0, 2.5]>
    """

    name = "plan.constant"
    value = prop_def(ArrayAttr)
    result = result_def()
    traits = traits_def(Pure())

    @classmethod
    def get(cls, array: Array) -> Self:
        type = buffers.buffer_type(array.type.dtype, array.type.shape)
        return cls.create(result_types=[type], properties={"value": ArrayAttr(array)})

    def verify_(self) -> None:
        if self.result.type != buffers.buffer_type(self.value.data.type.dtype, self.value.data.type.shape):
            raise VerifyException("the buffer must have the shape and the dtype of its values")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.get(ArrayAttr.parse_parameter(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self.value.print_parameter(printer)


@irdl_op_definition
class ViewOp(buffers.ShapeOp):
    """The start of a buffer's memory, under any shape and element type that fit in it.

    %y = plan.view %memory[%n, 64] : memref<?x64xf32>
    """

    name = "plan.view"
    result = result_def()
    traits = traits_def(Pure())
    FIXED: ClassVar[int] = 1

    @classmethod
    def get(cls, source: SSAValue, dtype: DType, shape: Sequence[Expr]) -> Self:
        return cls.make(shape, [source], [buffers.buffer_type(dtype, shape)])

    def verify_op(self) -> None:
        buffers.checked_type(self.operands[0])
        self.verify_shape()
        own = bytes_of(self.result).constant
        room = bytes_of(self.operands[0]).constant
        if own is not None and room is not None and own > room:
            raise VerifyException(f"the view has {own} bytes, but its source only {room}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parse_buffer(parser)
        return cls.make(reader(parser).exprs(), [source], [parse_result(parser)])

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.operands[0], self.shape, " : ", self.result.type)


@irdl_op_definition
class PickOp(buffers.ShapeOp):
    """The first buffer if the condition holds, and else the second. That one has this shape.

    %y = plan.pick %c, %a, %b[%n, 64] : memref<?x64xf32>
    """

    name = "plan.pick"
    result = result_def()
    traits = traits_def(Pure())
    FIXED: ClassVar[int] = 3

    @property
    def choices(self) -> Sequence[SSAValue]:
        return self.operands[1:3]

    def verify_op(self) -> None:
        elements = {buffers.checked_type(buffer).element_type for buffer in (*self.choices, self.result)}
        if self.operands[0].type != builtin.i1 or len(elements) > 1:
            raise VerifyException("it takes an i1, and two buffers with the elements of its result")
        self.verify_shape()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_value(parser))
        return cls.make(reader(parser).exprs(), operands, [parse_result(parser)])

    def print(self, printer: Printer) -> None:
        condition, first, second = self.operands[:3]
        Syntax(printer).write(" ", condition, ", ", first, ", ", second, self.shape, " : ", self.result.type)


def memory_of(buffer: SSAValue) -> SSAValue:
    """The parameter, constant or allocation that holds `buffer`."""
    while isinstance(buffer.owner, ViewOp):
        buffer = buffer.owner.operands[0]
    return buffer


def memories_of(buffer: SSAValue) -> list[SSAValue]:
    """All that may hold `buffer`."""
    memory = memory_of(buffer)
    if isinstance(memory.owner, PickOp):
        return [found for choice in memory.owner.choices for found in memories_of(choice)]
    return [memory]


def bytes_of(buffer: SSAValue) -> Expr:
    return product(buffers.shape_of(buffer)) * buffers.dtype_of(buffer).bytes


@irdl_op_definition
class CopyOp(IRDLOperation):
    """Copies all of the first buffer to the second, which has its element type and its size.

        plan.copy(%from, %to)
        plan.copy(%from, %rows, %i)

    With an index, it goes to that row of the second.
    """

    name = "plan.copy"
    source = operand_def()
    destination = operand_def()
    row = opt_operand_def(INDEX)

    def verify_(self) -> None:
        elements = {buffers.checked_type(buffer).element_type for buffer in self.operands[:2]}
        filled = buffers.shape_of(self.destination)[self.row is not None :]
        if len(elements) > 1 or (product(buffers.shape_of(self.source)) - product(filled)).constant:
            raise VerifyException("the two buffers must have one element type and one size")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(operands=parse_operands(parser))

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)


COMBINING = ("allreduce sum", "allreduce prod", "reduce_scatter sum", "reduce_scatter prod")
COLLECTIVES = (*COMBINING, "allgather", "scatter", "broadcast")
"""Compiled code names one by its number here, as it does the type of the elements that are combined."""
COLLECTIVE_DTYPES = ("uint8", "float32", "float64", "int32", "int64", "uint32", "uint64")


@irdl_op_definition
class CollectiveOp(IRDLOperation):
    """An exchange among the ranks along an axis of the plan's mesh, from the first buffer to the second.

    plan.collective "allreduce sum" over 0 (%from, %to)
    """

    name = "plan.collective"
    kind = prop_def(StringAttr)
    mesh_axis = prop_def(IntAttr)
    source = operand_def()
    destination = operand_def()

    @classmethod
    def get(cls, kind: str, mesh_axis: int, operands: Sequence[SSAValue]) -> Self:
        return cls.create(
            operands=operands, properties={"kind": StringAttr(kind), "mesh_axis": IntAttr(mesh_axis)}
        )

    @property
    def dtype(self) -> str:
        """What is only moved counts as bytes."""
        return buffers.dtype_of(self.source).name if self.kind.data in COMBINING else "uint8"

    def verify_(self) -> None:
        if self.kind.data not in COLLECTIVES:
            raise VerifyException(f"a collective is one of {', '.join(COLLECTIVES)}")
        if len({buffers.checked_type(buffer).element_type for buffer in self.operands}) > 1:
            raise VerifyException("the two buffers must have one element type")
        if self.kind.data in COMBINING and self.dtype not in COLLECTIVE_DTYPES[1:]:
            raise VerifyException(f"MPI does not combine elements of {self.dtype}")

    def check_on(self, spmd: Spmd | None) -> None:
        if spmd is None or not 0 <= self.mesh_axis.data < len(spmd.mesh.shape):
            raise XtirError(f"the plan has no mesh with an axis {self.mesh_axis.data}", self)
        parts = spmd.mesh.shape[self.mesh_axis.data]
        kind = self.kind.data
        given = bytes_of(self.source)
        made = bytes_of(self.destination)
        if kind == "allgather":
            given *= parts
        elif "scatter" in kind:
            made *= parts
        if given != made:
            raise XtirError(f"the sizes of the buffers do not fit {kind} among {parts} ranks", self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        kind = parser.parse_str_literal()
        parser.parse_keyword("over")
        mesh_axis = parser.parse_integer()
        return cls.get(kind, mesh_axis, parse_operands(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.kind} over {self.mesh_axis.data} ")
        print_operands(printer, self.operands)


def _count_operands(layout: object) -> int:
    if isinstance(layout, list):
        return sum(map(_count_operands, layout))
    if not isinstance(layout, int | float | str | None):
        raise VerifyException("an argument is a number, a string, `unit`, or a list of those")
    return int(layout is None)


@irdl_op_definition
class CallPackedOp(IRDLOperation):
    """Calls a registered Python function. Its results go to the operands that `arguments` leaves over.

    plan.call_packed "scale" [unit, 2.5] dps (%x, %y)
    """

    name = "plan.call_packed"
    inputs = var_operand_def()
    function = prop_def(StringAttr)
    arguments = prop_def(builtin.ArrayAttr)
    dps = opt_prop_def(UnitAttr)

    @classmethod
    def get(cls, call: PackedCall, operands: Sequence[SSAValue]) -> Self:
        properties = {"function": StringAttr(call.function), "arguments": to_attribute(call.arguments)}
        if call.dps:
            properties["dps"] = UnitAttr()
        return cls.create(operands=operands, properties=properties)

    @property
    def call(self) -> PackedCall:
        return PackedCall(self.function.data, from_attribute(self.arguments), self.dps is not None)

    @property
    def outputs(self) -> Sequence[SSAValue]:
        return self.operands[_count_operands(self.call.arguments) :]

    def verify_(self) -> None:
        if _count_operands(self.call.arguments) > len(self.operands):
            raise VerifyException("there must be an operand for each `unit`")
        for operand in self.operands:
            if operand.type != INDEX or operand in self.outputs:
                buffers.checked_type(operand)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_str_literal()
        arguments = from_attribute(parser.parse_attribute())
        is_dps = parser.parse_optional_keyword("dps") is not None
        return cls.get(PackedCall(name, arguments, is_dps), parse_operands(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.function} {self.arguments} {'dps ' if self.dps else ''}")
        print_operands(printer, self.operands)


PLAN = Dialect(
    "plan",
    [
        ConstantOp,
        ViewOp,
        PickOp,
        CopyOp,
        LaunchOp,
        CollectiveOp,
        CallPackedOp,
        CellOp,
        PlaceOp,
        ExtentOp,
        SwapOp,
    ],
    [CellType],
)
_OPS_OF_A_PLAN = {
    *PLAN.operations, func.ReturnOp, tirx.AllocOp, tirx.AssumeShapeOp, tirx.IfOp, tirx.AssertOp, tirx.TestOp,
    tirx.IndexOp, tirx.LoadOp, tirx.WhileOp, tirx.YieldOp, arith.IndexCastOp, arith.AndIOp,
}  # fmt: skip
_NOT_ON_A_HOST = (tirx.StoreOp, tirx.OpaqueOp, tirx.AddressOp, tirx.OffsetOp, tirx.ViewOp)


def signature_of(op: func.FuncOp) -> Signature:
    return Header.of(op.attributes[function.PLAN]).signature(op.sym_name.data)


def recursive_plans(plans: Iterable[func.FuncOp]) -> set[str]:
    callees: dict[str, set[str]] = {}
    for op in plans:
        callees[op.sym_name.data] = {launch.callee.data for launch in find(op, LaunchOp)}
    return recursive_functions(callees)


def _is_consistent(header: Header) -> bool:
    given = [leaf for type in header.type.inputs for leaf in types.leaves(type)]
    made = types.leaves(header.type.outputs.data[0])
    tensors = [number for number, leaf in enumerate(given) if isinstance(leaf, types.TensorType)]
    return (
        len(header.names) == len(header.type.inputs)
        and len(header.sources) == sum(isinstance(leaf, types.TensorType) for leaf in made)
        and all(number in tensors for number in header.updated)
        and all(number in (-1, *header.updated) for number in header.sources)
    )


def _argument_types(signature: Signature) -> list[Attribute]:
    found: list[Attribute] = []
    for kind, number in signature.operands:
        if kind == "size":
            found.append(INDEX)
        else:
            leaf = signature.leaves[number] if kind == "argument" else signature.results[number]
            found.append(
                CellType(len(leaf.dims)) if leaf.is_open else buffers.buffer_type(leaf.dtype, leaf.dims)
            )
    return found


def check_plan(op: func.FuncOp) -> None:
    """Check that a plan that verifies has the arguments of its interface, and only the ops of a plan."""
    name = op.sym_name.data
    try:
        header = Header.of(op.attributes[function.PLAN])
    except XtirError as error:
        raise XtirError(error.message, op) from None
    if (
        not _is_consistent(header)
        or len(op.body.blocks) != 1
        or list(op.body.block.arg_types) != _argument_types(header.signature(name))
    ):
        raise XtirError(f"the arguments of {name} do not fit its {function.PLAN}", op)
    for inner in walk(op.body.block):
        if type(inner) not in _OPS_OF_A_PLAN:
            raise XtirError(f"{inner.name} is not supported in a plan", inner)
    if header.on_mesh is not None:
        header.on_mesh.check(header.type)
    for collective in find(op, CollectiveOp):
        collective.check_on(header.on_mesh)


def check_host(host: func.FuncOp, kernels: Mapping[str, func.FuncOp]) -> None:
    """Check that a PrimFunc is a plan for a GPU: it computes scalars, and launches some of `kernels`."""
    require_known(host)
    for op in walk(host.body.block):
        if op.regions and not isinstance(op, tirx.IfOp | tirx.ForOp | tirx.WhileOp):
            raise XtirError(f"the host cannot run {op.name} for a GPU; run lower-s-tir first", op)
        if isinstance(op, LaunchOp):
            if op.callee.data not in kernels:
                raise XtirError(f"the module has no kernel {op.callee.data}", op)
            function.check_launch(op, kernels[op.callee.data])
        elif isinstance(op, _NOT_ON_A_HOST) or any(map(dtypes.lanes, op.result_types)):
            raise XtirError(f"the host cannot do this {op.name} for a GPU; move it into a bound loop", op)
