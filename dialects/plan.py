"""The `plan` dialect: what the host does for a Relax function, which is to place buffers and launch kernels.

A plan is a `func.func` with a `plan.interface`. It takes the symbolic sizes, then a buffer for each tensor
among the parameters, then one for each tensor in the result that is not an updated parameter. Besides
these ops it may use `tirx.alloc`, `tirx.if`, `tirx.assert`, and index arithmetic and loads for them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from xdsl.dialects import func
from xdsl.dialects.builtin import DictionaryAttr, FunctionType, IntAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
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

from xtir.dialects import buffers, function, tirx
from xtir.dialects.dtypes import INDEX, DType
from xtir.dialects.errors import XtirError
from xtir.dialects.index import Expr
from xtir.dialects.index.expr import product
from xtir.dialects.indexed import Syntax, reader
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.arrays import Array, ArrayAttr
from xtir.dialects.relax.calls import functions_of
from xtir.dialects.relax.distributed import Spmd
from xtir.dialects.relax.interface import graph_signature
from xtir.dialects.relax.recursion import recursive_functions
from xtir.dialects.relax.syntax import parse_operands, parse_result, print_operands
from xtir.dialects.rewriting import enclosing, find, walk
from xtir.dialects.signature import Ranks, Signature
from xtir.dialects.tirx.memory import parse_buffer
from xtir.dialects.traits import CallsSymbol


class Header(NamedTuple):
    """The Relax function behind a plan. Numbers count the leaves of its parameters."""

    names: Sequence[str]
    type: FunctionType
    updated: Sequence[int]
    """The parameters that the plan overwrites."""
    sources: Sequence[int]
    """For each tensor in the result, the updated parameter that holds it, or -1."""
    output_names: Sequence[str] = ()
    spmd: Any = ()
    """The function's `dist.spmd`, if it runs on a mesh."""

    @property
    def on_mesh(self) -> Spmd | None:
        return None if self.spmd == () else Spmd.of(to_attribute(self.spmd))

    def signature(self, name: str) -> Signature:
        own = graph_signature(name, self.names, self.type, self.updated, self.sources)
        ranks = None
        if (spmd := self.on_mesh) is not None:
            whole = graph_signature(name, self.names, spmd.whole)
            ranks = Ranks(spmd.mesh.shape, spmd.mesh.device_ids, whole, spmd.rank)
        return replace(own, output_names=tuple(self.output_names), ranks=ranks)

    def attribute(self) -> Attribute:
        return to_attribute({key: value for key, value in self._asdict().items() if value != ()})

    @staticmethod
    def of(attribute: Attribute) -> Header:
        fields = from_attribute(attribute) if isinstance(attribute, DictionaryAttr) else {}
        type = fields.get("type")
        lists = (isinstance(fields.get(key), list) for key in ("names", "updated", "sources"))
        if (
            not set(fields) <= set(Header._fields)
            or not isinstance(type, FunctionType)
            or len(type.outputs) != 1
            or not all(lists)
        ):
            raise XtirError(f"{function.PLAN} must have names, a type of one result, updated and sources")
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
        own, room = (bytes_of(buffer).constant for buffer in (self.result, self.operands[0]))
        if own is not None and room is not None and own > room:
            raise VerifyException(f"the view has {own} bytes, but its source only {room}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parse_buffer(parser)
        return cls.make(reader(parser).exprs(), [source], [parse_result(parser)])

    def print(self, printer: Printer) -> None:
        Syntax(printer).write(" ", self.operands[0], self.shape, " : ", self.result.type)


def memory_of(buffer: SSAValue) -> SSAValue:
    """The parameter, constant or allocation that holds `buffer`."""
    while isinstance(buffer.owner, ViewOp):
        buffer = buffer.owner.operands[0]
    return buffer


def bytes_of(buffer: SSAValue) -> Expr:
    return product(buffers.shape_of(buffer)) * buffers.dtype_of(buffer).bytes


@irdl_op_definition
class CopyOp(IRDLOperation):
    """Copies all of the first buffer to the second, which has its element type and its size.

    plan.copy(%from, %to)
    """

    name = "plan.copy"
    source = operand_def()
    destination = operand_def()

    def verify_(self) -> None:
        elements = {buffers.checked_type(buffer).element_type for buffer in self.operands}
        if len(elements) > 1 or (bytes_of(self.source) - bytes_of(self.destination)).constant:
            raise VerifyException("the two buffers must have one element type and one size")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(operands=parse_operands(parser))

    def print(self, printer: Printer) -> None:
        print_operands(printer, self.operands)


@irdl_op_definition
class LaunchOp(CallsSymbol):
    """Runs a kernel or another plan, with an operand for each of its arguments, symbolic sizes included.

        plan.launch @add(%n, %a, %b, %c)
        plan.launch @add(%n, %a, %b, %c) on "llvm"

    With `on`, its tensors have a virtual device of that kind.
    """

    name = "plan.launch"
    arguments = var_operand_def()
    device = opt_prop_def(StringAttr)

    @classmethod
    def get(cls, callee: str, arguments: Sequence[SSAValue], device: str = "") -> Self:
        op = cls.create(operands=arguments, properties={"callee": SymbolRefAttr(callee)})
        if device:
            op.device = StringAttr(device)
        return op

    @property
    def on_cpu(self) -> bool:
        return self.device == StringAttr("llvm")

    def verify_(self) -> None:
        if (module := enclosing(self, ModuleOp)) is None:
            return
        if not isinstance(callee := functions_of(module).get(self.callee.data), func.FuncOp):
            raise VerifyException(f"the module has no kernel or plan {self.callee.data}")
        if list(map(_kind, callee.args)) != list(map(_kind, self.operands)):
            raise VerifyException(f"the operands do not fit the arguments of {self.callee.data}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee, operands = parser.parse_symbol_name().data, parse_operands(parser)
        return cls.get(
            callee, operands, parser.parse_str_literal() if parser.parse_optional_keyword("on") else ""
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.callee.data)
        print_operands(printer, self.operands)
        printer.print_string("" if self.device is None else f" on {self.device}")


COLLECTIVES = (
    *("allreduce sum", "allreduce prod", "reduce_scatter sum", "reduce_scatter prod"),
    *("allgather", "scatter", "broadcast"),
)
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
        return buffers.dtype_of(self.source).name if " " in self.kind.data else "uint8"

    def verify_(self) -> None:
        if self.kind.data not in COLLECTIVES:
            raise VerifyException(f"a collective is one of {', '.join(COLLECTIVES)}")
        if len({buffers.checked_type(buffer).element_type for buffer in self.operands}) > 1:
            raise VerifyException("the two buffers must have one element type")
        if " " in self.kind.data and self.dtype not in COLLECTIVE_DTYPES[1:]:
            raise VerifyException(f"MPI does not combine elements of {self.dtype}")

    def check_on(self, spmd: Spmd | None) -> None:
        if spmd is None or not 0 <= self.mesh_axis.data < len(spmd.mesh.shape):
            raise XtirError(f"the plan has no mesh with an axis {self.mesh_axis.data}", self)
        parts, kind = spmd.mesh.shape[self.mesh_axis.data], self.kind.data
        given = bytes_of(self.source) * (parts if kind == "allgather" else 1)
        if given != bytes_of(self.destination) * (parts if "scatter" in kind else 1):
            raise XtirError(f"the sizes of the buffers do not fit {kind} among {parts} ranks", self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        kind, _, mesh_axis = parser.parse_str_literal(), parser.parse_keyword("over"), parser.parse_integer()
        return cls.get(kind, mesh_axis, parse_operands(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.kind} over {self.mesh_axis.data} ")
        print_operands(printer, self.operands)


def _kind(value: SSAValue) -> object:
    if not buffers.is_buffer(value):
        return value.type
    return buffers.dtype_of(value), buffers.checked_type(value).get_num_dims()


PLAN = Dialect("plan", [ConstantOp, ViewOp, CopyOp, LaunchOp, CollectiveOp], [])
_ALLOWED = {
    *PLAN.operations, func.ReturnOp, tirx.AllocOp, tirx.AssumeShapeOp, tirx.IfOp, tirx.AssertOp, tirx.TestOp,
    tirx.IndexOp, tirx.LoadOp,
}  # fmt: skip


def signature_of(op: func.FuncOp) -> Signature:
    return Header.of(op.attributes[function.PLAN]).signature(op.sym_name.data)


def recursive_plans(plans: Iterable[func.FuncOp]) -> set[str]:
    callees: dict[str, set[str]] = {}
    for op in plans:
        callees[op.sym_name.data] = {launch.callee.data for launch in find(op, LaunchOp)}
    return recursive_functions(callees)


def check_plan(op: func.FuncOp) -> None:
    """Check that a plan that verifies has the arguments of its interface, and only the ops of a plan."""
    try:
        header = Header.of(op.attributes[function.PLAN])
    except XtirError as error:
        raise XtirError(error.message, op) from None
    given = [leaf for type in header.type.inputs for leaf in types.leaves(type)]
    made = [leaf for leaf in types.leaves(header.type.outputs.data[0]) if isinstance(leaf, types.TensorType)]
    tensors = [leaf for leaf in given if isinstance(leaf, types.TensorType)]
    tensors += [leaf for leaf, source in zip(made, header.sources) if source == -1]
    expected = [INDEX for _ in sizes.symbols(size for leaf in given for size in types.dims(leaf))]
    expected += [buffers.buffer_type(tensor.dtype, tensor.shape) for tensor in tensors]
    numbers = [n for n, leaf in enumerate(given) if isinstance(leaf, types.TensorType)]
    fits = all(n in numbers for n in header.updated) and all(
        n in (-1, *header.updated) for n in header.sources
    )
    fits = fits and len(header.sources) == len(made) and len(header.names) == len(header.type.inputs)
    if not fits or len(op.body.blocks) != 1 or list(op.body.block.arg_types) != expected:
        raise XtirError(f"the arguments of {op.sym_name.data} do not fit its {function.PLAN}", op)
    for inner in (inner for inner in walk(op.body.block) if type(inner) not in _ALLOWED):
        raise XtirError(f"{inner.name} is not supported in a plan", inner)
    if (spmd := header.on_mesh) is not None:
        spmd.check(header.type)
    for collective in find(op, CollectiveOp):
        collective.check_on(spmd)
