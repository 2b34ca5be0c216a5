"""The signature of a kernel."""

from __future__ import annotations

from dataclasses import replace

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects.core.indexed import var
from xtir.dialects.ir import from_attribute
from xtir.dialects.kernels import function
from xtir.dialects.signature import CalleeOperand, Leaf, Signature
from xtir.dialects.support.dtypes import INDEX
from xtir.dialects.support.errors import XtirError


def _leaf_of(parameter: function.Parameter) -> Leaf:
    if parameter.shape is not None:
        return Leaf(parameter.name, "tensor", parameter.dtype, tuple(parameter.shape), parameter.written)
    if parameter.value.type == INDEX:
        return Leaf(parameter.name, "scalar", parameter.dtype, (var(parameter.value).expr,))
    return Leaf(parameter.name, "scalar", parameter.dtype, ())


def kernel_signature(op: FuncOp) -> Signature:
    indices = [argument for argument in op.args if argument.type == INDEX]
    operands: dict[SSAValue, CalleeOperand] = {}
    leaves: list[Leaf] = []
    strided = from_attribute(op.attributes[function.STRIDED]) if function.STRIDED in op.attributes else []
    for number, parameter in enumerate(function.parameters(op)):
        operands[parameter.value] = CalleeOperand("argument", number)
        leaves.append(replace(_leaf_of(parameter), strided=isinstance(strided, list) and number in strided))
    for number, argument in enumerate(indices):
        operands[argument] = CalleeOperand("size", number)
    signature = Signature(
        name=op.sym_name.data,
        sizes=tuple(map(var, indices)),
        names=tuple(leaf.name for leaf in leaves),
        parameters=tuple(range(len(leaves))),
        leaves=tuple(leaves),
        operands=tuple(operands[argument] for argument in op.args),
    )
    solved = {solution.size for solution in signature.solutions}
    if unknown := [size.expr for size in signature.sizes if size not in solved]:
        problem = "cannot be found from the shapes of the arguments; pass it as a scalar"
        raise XtirError(f"{signature.show(*unknown)} {problem}", op)
    return signature
