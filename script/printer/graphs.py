"""Prints a Relax function as TVMScript."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.ir import Attribute, Block, Operation, SSAValue

from xtir.dialects import function, relax
from xtir.dialects.index import Expr, Var, text
from xtir.dialects.ir import GlobalInfo
from xtir.dialects.names import name_of
from xtir.dialects.relax import distributed, types
from xtir.dialects.relax.function import outputs_of
from xtir.dialects.relax.meshes import Mesh
from xtir.script.printer.values import Names, literal

_WORDS = text.PYTHON | {"min": "T.min", "max": "T.max"}
_TVM_NAMES = {
    "R.ccl.broadcast": "R.ccl.broadcast_from_worker0",
    "R.ccl.scatter": "R.ccl.scatter_from_worker0",
    "R.dist.replica_to_shard": "R.dist.redistribute_replica_to_shard",
}


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _size(size: Expr, names: Mapping[Var, str], quoted: bool = False) -> str:
    shown = text.Writer(
        lambda v: names.get(v, str(v.value)), lambda v: names.get(v, str(v.value)), _WORDS
    ).expr(size)[0]
    return literal(shown) if quoted and size.terms else shown


def mesh_text(info: GlobalInfo, named: Sequence[GlobalInfo] = ()) -> str:
    if info in named:
        return f'"mesh[{named.index(info)}]"'
    ranks = info.device_ids
    listed = f"I.Range(0, {len(ranks)})" if ranks == sorted(ranks) else literal(ranks)
    return f"R.dist.device_mesh({_tuple(list(map(str, info.shape)))}, {listed})"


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
            return f'R.dist.DTensor({_tuple(dims)}, "{type.dtype}", {mesh}, "{type.sharding.text}")'
        case relax.TensorType():
            device = f", vdevice={literal(type.device)}" * bool(type.device)
            return f'R.Tensor({_tuple(dims)}, dtype="{type.dtype}"{device})'
        case relax.TupleType():
            return f"R.Tuple({', '.join(type_text(field, names, quoted, meshes) for field in type.data)})"
        case relax.SizeType():
            return f"R.Prim(value={dims[0]})"
    return f"R.Shape([{', '.join(dims)}])"


def _numbers(values: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(map(_numbers, values))}]"
    return repr(values) if math.isfinite(values) else f'float("{values}")'


class GraphPrinter:
    """`callees` has the names of the module's functions, and `omitted` numbers the long constants."""

    def __init__(
        self,
        op: relax.FuncOp,
        callees: Mapping[str, str],
        omitted: dict[relax.Array, int],
        meshes: Sequence[GlobalInfo] = (),
    ) -> None:
        self.op, self.callees, self.omitted, self.meshes = op, callees, omitted, meshes
        self.names = Names("R", "I", "cls", "Module", "metadata", "float")
        self.values: dict[SSAValue, str] = {}
        self.sizes: dict[Var, str] = {}
        self.output: list[str] = []

    def lines(self, name: str, numbered: bool = False) -> list[str]:
        op, scalars = self.op, dict[Var, str]()
        for argument in op.args:
            self.values[argument] = self.names.fresh(name_of(argument, "x"))
            if isinstance(argument.type, relax.SizeType) and isinstance(size := argument.type.data.atom, Var):
                scalars.setdefault(size, self.values[argument])
        self.sizes = {
            size: scalars.get(size) or self.names.fresh("n" if numbered else size.value) for size in op.sizes
        }
        annotations = dict.fromkeys(scalars.values(), "T.int64")
        shown = [(self.values[a], self._type(a.type, True)) for a in op.args]
        parameters = [f"{own}: {annotations.get(own, type)}" for own, type in shown]
        options = ["pure=False"] * (op.impure is not None) + ["private=True"] * function.is_private(op)
        self.output = [
            f"@R.function({', '.join(options)})" if options else "@R.function",
            f"def {name}({', '.join(parameters)}) -> {self._type(op.result_type, True)}:",
            *(f"    {shown} = T.int64()" for size, shown in self.sizes.items() if size not in scalars),
        ]
        if (spmd := distributed.spmd_of(op)) is not None:
            *given, made = (
                type_text(t, meshes=self.meshes) for t in (*spmd.whole.inputs, *spmd.whole.outputs)
            )
            fields = [self._mesh(spmd.mesh), f"[{', '.join(given)}]", made]
            fields += [] if spmd.rank is None else [f"rank={spmd.rank}"]
            self.output.append(f"    R.dist.spmd({', '.join(fields)})")
        if attrs := {key: v for key, v in function.attributes_of(op).items() if key != distributed.SPMD}:
            self.output.append(f"    R.func_attr({literal(attrs)})")
        if any(isinstance(inner, relax.AnyCall) for inner in op.walk()):
            self.output.append("    cls = Module")
        self._block(op.body.block, "    ")
        return self.output

    def _type(self, type: Attribute, quoted: bool = False) -> str:
        return type_text(type, self.sizes, quoted, self.meshes)

    def _mesh(self, mesh: Mesh) -> str:
        return mesh_text(mesh.info, self.meshes)

    def _distributed(self, op: distributed.DistributedOp, source: str) -> str:
        name = f"R.{op.name.removeprefix('relax.')}"
        if isinstance(op, distributed.PlacingOp):
            return f'{name}({source}, {self._mesh(op.sharding.mesh)}, "{op.sharding.text}")'
        if not isinstance(op, distributed.CollectiveOp):
            return f"{name}({source}, {self._type(op.made)})" if op.made.sharding else f"{name}({source})"
        options = [literal(op.combiner)] * op.COMBINES + [f"axis={op.axis}"] * bool(op.GROWTH)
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
                case relax.AssertOp():
                    self.output.append(
                        f"{indent}R.assert_op({self.values[op.condition]}, format={literal(op.message.data)})"
                    )
                case relax.ReturnOp():
                    self.output.append(f"{indent}return {self.values[op.value]}")
                case _ if op.results:
                    plain = isinstance(op, relax.CallTIROp | relax.MatchCastOp | relax.TupleOp)
                    plain |= isinstance(op, distributed.PlacingOp | distributed.ToGlobalOp)
                    annotation = "" if plain or self._is_size(op) else f": {self._type(op.results[0].type)}"
                    self.output.append(
                        f"{indent}{self._bind(op.results[0])}{annotation} = {self._expression(op)}"
                    )

    @staticmethod
    def _is_size(op: Operation) -> bool:
        return any(isinstance(leaf, relax.SizeType) for leaf in types.leaves(op.results[0].type))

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
        return _numbers(value) if isinstance(value, float) else literal(value)

    def _constant(self, array: relax.Array) -> str:
        if not array.spelled:
            return f'metadata["ir.GenericConst"][{self.omitted.setdefault(array, len(self.omitted))}]'
        if not array.count:
            return f'R.zeros({_tuple([str(size.offset) for size in array.type.shape])}, "{array.type.dtype}")'
        return f'R.const({_numbers(array.require().tolist())}, "{array.type.dtype}")'

    def _expression(self, op: Operation) -> str:
        operands = [self.values[operand] for operand in op.operands]
        match op:
            case relax.ConstantOp():
                return self._constant(op.value.data)
            case relax.SizesOp():
                dims = [_size(size, self.sizes) for size in types.dims(op.result.type)]
                return f"R.prim_value({dims[0]})" if self._is_size(op) else f"R.shape([{', '.join(dims)}])"
            case relax.TupleOp():
                return _tuple(operands) if operands else "R.tuple()"
            case relax.ItemOp():
                return f"{operands[0]}[{op.index.data}]"
            case relax.MatchCastOp():
                return f"R.match_cast({operands[0]}, {self._type(op.result.type)})"
            case relax.ToVDeviceOp():
                return f"R.to_vdevice({operands[0]}, dst_vdevice={literal(op.result.type.device)})"
            case distributed.DistributedOp():
                return self._distributed(op, operands[0])
            case relax.CallOp():
                return f"{self._callee(op)}({', '.join(operands)})"
            case relax.CallTIROp():
                results = [self._type(output) for output in op.outputs]
                results = results[0] if len(results) == 1 else f"[{', '.join(results)}]"
                name, extra = (
                    ("call_tir_inplace", f", inplace_indices={op.inplace}") if op.stored else ("call_tir", "")
                )
                name = f"dist.{name}" if types.shardings(op.result.type) and not op.stored else name
                return f"R.{name}({self._callee(op)}, {_tuple(operands)}, out_ty={results}{extra})"
        assert isinstance(op, relax.OperatorOp)
        given = op.OPERATOR.grouped(operands)
        shown = {key: _tuple(item) if isinstance(item, list) else item for key, item in given.items()}
        shown |= {key: self._option(value) for key, value in op.given.items()}
        shown |= {"expr": f"R.shape({shown['expr']})"} if "expr" in shown else {}  # TVM takes no list here
        arguments: list[str] = []
        for number, key in enumerate(op.OPERATOR.signature.parameters):
            if key in shown:
                positional = len(arguments) == number and not any(
                    "=" in a.partition("(")[0] for a in arguments
                )
                bare = positional and (
                    key in given or op.OPERATOR.options[key].default is op.OPERATOR.signature.empty
                )
                arguments.append(shown[key] if bare else f"{key}={shown[key]}")
        return f"R.{op.OPERATOR.name}({', '.join(arguments)})"

    def _callee(self, op: relax.AnyCall) -> str:
        return f"cls.{self.callees.get(op.callee.data) or Names().fresh(op.callee.data)}"


def canonical_text(op: relax.FuncOp) -> str:
    """The function with its sizes numbered, and with a digest for each long constant."""
    omitted: dict[relax.Array, int] = {}
    lines = GraphPrinter(op, {}, omitted).lines("main", numbered=True)
    return "\n".join(
        [*lines, *(f"# {array.type} {array.values is not None and array.digest.hex()}" for array in omitted)]
    )
