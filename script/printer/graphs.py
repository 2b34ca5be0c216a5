"""Prints a Relax function as TVMScript."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.index import Expr, Var, text
from xtir.dialects.ir import GlobalInfo
from xtir.dialects.kernels import function
from xtir.dialects.relax import distributed, types
from xtir.dialects.relax.function import outputs_of
from xtir.dialects.relax.meshes import Mesh
from xtir.dialects.relax.syntax import RelaxOp
from xtir.dialects.support.names import name_of
from xtir.script.printer.syntax import Names, literal, tuple_text

_WORDS = text.PYTHON | {"min": "T.min", "max": "T.max"}
_TVM_NAMES = {
    "R.ccl.broadcast": "R.ccl.broadcast_from_worker0",
    "R.ccl.scatter": "R.ccl.scatter_from_worker0",
    "R.dist.replica_to_shard": "R.dist.redistribute_replica_to_shard",
}

_SHOWING_THEIR_TYPE = (
    relax.BindSizesOp,
    relax.CallTIROp,
    relax.CallPackedOp,
    relax.MatchCastOp,
    relax.TupleOp,
    distributed.PlacingOp,
    distributed.ToGlobalOp,
)


def _size(size: Expr, names: Mapping[Var, str], quoted: bool = False) -> str:
    def name(variable: Var) -> str:
        return names.get(variable, str(variable.value))

    shown, _ = text.Writer(name, name, _WORDS).expr(size)
    if quoted and size.terms:
        return literal(shown)
    return shown


def mesh_text(info: GlobalInfo, named: Sequence[GlobalInfo] = ()) -> str:
    if info in named:
        return f'"mesh[{named.index(info)}]"'
    ranks = info.device_ids
    listed = literal(ranks)
    if ranks == sorted(ranks):
        listed = f"I.Range(0, {len(ranks)})"
    return f"R.dist.device_mesh({tuple_text(list(map(str, info.shape)))}, {listed})"


def type_text(
    type: Attribute,
    names: Mapping[Var, str] | None = None,
    quoted: bool = True,
    meshes: Sequence[GlobalInfo] = (),
) -> str:
    """A signature has its sizes in quotes, as Python would look the names up."""
    dims = [_size(size, names or {}, quoted) for size in types.dims(type)]
    match type:
        case relax.TensorType() if type.sharding is not None:
            mesh = mesh_text(type.sharding.mesh.info, meshes)
            return f'R.dist.DTensor({tuple_text(dims)}, "{type.dtype}", {mesh}, "{type.sharding.text}")'
        case relax.TensorType() if type.device:
            return f'R.Tensor({tuple_text(dims)}, dtype="{type.dtype}", vdevice={literal(type.device)})'
        case relax.TensorType():
            return f'R.Tensor({tuple_text(dims)}, dtype="{type.dtype}")'
        case relax.TupleType():
            return f"R.Tuple({', '.join(type_text(field, names, quoted, meshes) for field in type.data)})"
        case relax.SizeType():
            return f"R.Prim(value={dims[0]})"
    return f"R.Shape([{', '.join(dims)}])"


def _numbers(values: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(map(_numbers, values))}]"
    if math.isfinite(values):
        return repr(values)
    return f'float("{values}")'


class GraphPrinter:
    """`callees` has the names of the module's functions, and `omitted` numbers the long constants."""

    def __init__(
        self,
        op: relax.FuncOp,
        callees: Mapping[str, str],
        omitted: dict[relax.Array, int],
        meshes: Sequence[GlobalInfo] = (),
    ) -> None:
        self.op = op
        self.callees = callees
        self.omitted = omitted
        self.meshes = meshes
        self.names = Names("R", "I", "cls", "Module", "metadata", "float")
        self.values: dict[SSAValue, str] = {}
        self.sizes: dict[Var, str] = {}
        self.output: list[str] = []

    def lines(self, name: str, numbered: bool = False) -> list[str]:
        """With `numbered`, sizes are named by their order."""
        op = self.op
        scalars: dict[Var, str] = {}
        for argument in op.args:
            self.values[argument] = self.names.fresh(name_of(argument, "x"))
            if isinstance(argument.type, relax.SizeType) and isinstance(size := argument.type.data.atom, Var):
                scalars.setdefault(size, self.values[argument])
        defined = (inner.defined_sizes() for inner in op.walk() if isinstance(inner, RelaxOp))
        for size in dict.fromkeys(itertools.chain(op.sizes, *defined)):
            self.sizes[size] = scalars.get(size) or self.names.fresh("n" if numbered else size.value)
        parameters: list[str] = []
        for argument in op.args:
            own = self.values[argument]
            if own in scalars.values():
                parameters.append(f"{own}: T.int64")
            else:
                parameters.append(f"{own}: {self._type(argument.type, quoted=True)}")
        result = self._type(op.result_type, quoted=True)
        self.output = [self._decorator(), f"def {name}({', '.join(parameters)}) -> {result}:"]
        for size, shown in self.sizes.items():
            if size not in scalars:
                self.output.append(f"    {shown} = T.int64()")
        if (spmd := distributed.spmd_of(op)) is not None:
            self.output.append(f"    {self._spmd(spmd)}")
        if attrs := {key: v for key, v in function.attributes_of(op).items() if key != distributed.SPMD}:
            self.output.append(f"    R.func_attr({literal(attrs)})")
        if any(isinstance(inner, relax.AnyCall) for inner in op.walk()):
            self.output.append("    cls = Module")
        self._block(op.body.block, "    ")
        return self.output

    def _decorator(self) -> str:
        options: list[str] = []
        if self.op.impure is not None:
            options.append("pure=False")
        if function.is_private(self.op):
            options.append("private=True")
        if not options:
            return "@R.function"
        return f"@R.function({', '.join(options)})"

    def _spmd(self, spmd: distributed.Spmd) -> str:
        parameters = [type_text(type, meshes=self.meshes) for type in spmd.whole.inputs]
        (result,) = (type_text(type, meshes=self.meshes) for type in spmd.whole.outputs)
        fields = [self._mesh(spmd.mesh), f"[{', '.join(parameters)}]", result]
        if spmd.rank is not None:
            fields.append(f"rank={spmd.rank}")
        return f"R.dist.spmd({', '.join(fields)})"

    def _type(self, type: Attribute, quoted: bool = False) -> str:
        return type_text(type, self.sizes, quoted, self.meshes)

    def _mesh(self, mesh: Mesh) -> str:
        return mesh_text(mesh.info, self.meshes)

    def _distributed(self, op: distributed.DistributedOp, source: str) -> str:
        name = f"R.{op.name.removeprefix('relax.')}"
        if isinstance(op, distributed.PlacingOp):
            return f'{name}({source}, {self._mesh(op.sharding.mesh)}, "{op.sharding.text}")'
        if not isinstance(op, distributed.CollectiveOp):
            if op.made.sharding:
                return f"{name}({source}, {self._type(op.made)})"
            return f"{name}({source})"
        options: list[str] = []
        if op.COMBINES:
            options.append(literal(op.combiner))
        if op.GROWTH:
            options.append(f"axis={op.axis}")
        options += [f"device_mesh={self._mesh(op.mesh.data)}", f"mesh_axis={op.mesh_axis.data}"]
        return f"{_TVM_NAMES.get(name, name)}({source}, {', '.join(options)})"

    def _bind(self, value: SSAValue) -> str:
        return self.values.setdefault(value, self.names.fresh(name_of(value, "lv")))

    def _block(self, block: Block, indent: str) -> None:
        for op in block.ops:
            match op:
                case relax.ConstantOp() | relax.SizesOp():
                    self.values[op.result] = self._expression(op)
                case relax.DataflowOp():
                    self._dataflow(op, indent)
                case relax.IfOp():
                    name = self._bind(op.result)
                    for header, region in zip((f"if {self.values[op.condition]}:", "else:"), op.regions):
                        self.output.append(indent + header)
                        self._block(region.block, indent + "    ")
                        self.output.append(f"{indent}    {name} = {self.values[outputs_of(region)[0]]}")
                    self._name_sizes(op, indent)
                case relax.LoopOp():
                    self._loop(op, indent)
                case relax.AssertOp():
                    condition = self.values[op.condition]
                    self.output.append(f"{indent}R.assert_op({condition}, format={literal(op.message.data)})")
                case relax.ReturnOp():
                    self.output.append(f"{indent}return {self.values[op.value]}")
                case _ if op.results:
                    target = self._bind(op.results[0])
                    if not isinstance(op, _SHOWING_THEIR_TYPE) and not self._is_size(op):
                        target += f": {self._type(op.results[0].type)}"
                    self.output.append(f"{indent}{target} = {self._expression(op)}")

    @staticmethod
    def _is_size(op: Operation) -> bool:
        return any(isinstance(leaf, relax.SizeType) for leaf in types.leaves(op.results[0].type))

    def _name_sizes(self, op: relax.IfOp | relax.LoopOp, indent: str) -> None:
        if op.new_sizes if isinstance(op, relax.IfOp) else op.row_sizes:
            name = self.values[op.result]
            self.output.append(f"{indent}{name}: {self._type(op.result.type)} = {name}")

    def _loop(self, op: relax.LoopOp, indent: str) -> None:
        step, state = op.body.args
        self.values[step] = self.sizes[op.step]
        arguments = [self.values[operand] for operand in op.operands]
        if op.state_sizes:
            arguments.append(f"ty={self._type(state.type)}")
        self.output.append(
            f"{indent}for {self.values[step]}, {self._bind(state)} in R.loop({', '.join(arguments)}):"
        )
        self._block(op.body, indent + "    ")
        outputs = ", ".join(self.values[value] for value in op.outputs)
        self.output.append(f"{indent}    {self._bind(op.result)} = R.step({outputs})")
        self._name_sizes(op, indent)

    def _dataflow(self, op: relax.DataflowOp, indent: str) -> None:
        self.output.append(f"{indent}with R.dataflow():")
        self._block(op.region.block, indent + "    ")
        named: dict[str, None] = {}
        for value, result in zip(outputs_of(op.region), op.results):
            self.values[result] = self.values[value]
            if op.is_ancestor(value.owner) and not isinstance(value.owner, relax.ConstantOp | relax.SizesOp):
                named[self.values[value]] = None
        self.output.append(f"{indent}    R.output({', '.join(named)})")

    def _option(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._option, value))}]"
        if isinstance(value, Expr):
            return _size(value, self.sizes)
        if isinstance(value, float):
            return _numbers(value)
        return literal(value)

    def _constant(self, array: relax.Array) -> str:
        if not array.spelled:
            return f'metadata["ir.GenericConst"][{self.omitted.setdefault(array, len(self.omitted))}]'
        if not array.count:
            shape = tuple_text([str(size.offset) for size in array.type.shape])
            return f'R.zeros({shape}, "{array.type.dtype}")'
        return f'R.const({_numbers(array.require().tolist())}, "{array.type.dtype}")'

    def _expression(self, op: Operation) -> str:
        operands = [self.values[operand] for operand in op.operands]
        match op:
            case relax.ConstantOp():
                return self._constant(op.value.data)
            case relax.SizesOp():
                dims = [_size(size, self.sizes) for size in types.dims(op.result.type)]
                if self._is_size(op):
                    return f"R.prim_value({dims[0]})"
                return f"R.shape([{', '.join(dims)}])"
            case relax.TupleOp() if not operands:
                return "R.tuple()"
            case relax.TupleOp():
                return tuple_text(operands)
            case relax.ItemOp():
                return f"{operands[0]}[{op.index.data}]"
            case relax.MatchCastOp():
                return f"R.match_cast({operands[0]}, {self._type(op.result.type)})"
            case relax.BindSizesOp():
                message = "" if op.message is None else f", {literal(op.message.data)}"
                return f"R.bind_sizes({operands[0]}, {self._option(list(op.result.type.data))}{message})"
            case relax.ToVDeviceOp():
                return f"R.to_vdevice({operands[0]}, dst_vdevice={literal(op.result.type.device)})"
            case distributed.DistributedOp():
                return self._distributed(op, operands[0])
            case relax.CallOp():
                return f"{self._callee(op)}({', '.join(operands)})"
            case relax.CallTIROp():
                return self._call_tir(op, operands)
            case relax.CallPackedOp():
                return self._call_packed(op)
        assert isinstance(op, relax.OperatorOp)
        return self._operator(op, operands)

    def _call_tir(self, op: relax.CallTIROp, operands: Sequence[str]) -> str:
        results = ", ".join(self._type(output) for output in op.outputs)
        if len(op.outputs) != 1:
            results = f"[{results}]"
        arguments = f"{self._callee(op)}, {tuple_text(operands)}, out_ty={results}"
        if op.stored:
            return f"R.call_tir_inplace({arguments}, inplace_indices={op.inplace})"
        if types.shardings(op.result.type):
            return f"R.dist.call_tir({arguments})"
        return f"R.call_tir({arguments})"

    def _call_packed(self, op: relax.CallPackedOp) -> str:
        name = literal(op.function.data)
        shown = [
            self.values[given] if isinstance(given, SSAValue) else literal(given) for given in op.arguments
        ]
        type = self._type(op.result.type)
        if op.dps is not None:
            return f"R.call_dps_packed({name}, {tuple_text(shown)}, out_ty={type})"
        called = "R.call_packed" if op.is_impure else "R.call_pure_packed"
        return f"{called}({', '.join([name, *shown])}, ty_args=({type},))"

    def _operator(self, op: relax.OperatorOp, operands: list[str]) -> str:
        operator = op.OPERATOR
        tensors = operator.grouped(operands)
        shown = {key: tuple_text(item) if isinstance(item, list) else item for key, item in tensors.items()}
        shown |= {key: self._option(value) for key, value in op.given.items()}
        if "expr" in shown:  # TVM takes no list here
            shown["expr"] = f"R.shape({shown['expr']})"
        arguments: list[str] = []
        is_positional = True
        for key, parameter in operator.signature.parameters.items():
            is_positional &= key in shown and (key in tensors or parameter.default is parameter.empty)
            if is_positional:
                arguments.append(shown[key])
            elif key in shown:
                arguments.append(f"{key}={shown[key]}")
        return f"R.{operator.name}({', '.join(arguments)})"

    def _callee(self, op: relax.AnyCall) -> str:
        return f"cls.{self.callees.get(op.callee.data) or Names().fresh(op.callee.data)}"


def canonical_text(op: relax.FuncOp) -> str:
    """The function with its sizes numbered, and with a digest for each long constant."""
    omitted: dict[relax.Array, int] = {}
    lines = GraphPrinter(op, {}, omitted).lines("main", numbered=True)
    for array in omitted:
        if array.values is None:
            lines.append(f"# {array.type}")
        else:
            lines.append(f"# {array.type} {array.digest.hex()}")
    return "\n".join(lines)
