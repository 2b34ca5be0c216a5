"""Builds a private kernel whose parameters have the shapes of a graph's tensors."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import i64
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr, Var
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import sizes
from xtir.dialects.support.dtypes import INDEX, INT64, DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import fresh_name, set_name


class KernelBuilder:
    """Declare the parameters in order, emit the body, and `finish`.

    A graph's sizes become index arguments: those in `passed` where `scalar` declares them, and the others
    in front, where a call finds them from the shapes.
    """

    def __init__(self, name: str, passed: Sequence[Var] = ()) -> None:
        self.op = FuncOp(name, ([], []), visibility="private")
        self.op.attributes[function.INDEX_TYPE] = i64
        self.body = self.op.body.block
        self.emitter = Emitter(self.body.add_op)
        self._passed = passed
        self.sizes: dict[Var, Expr] = {}
        """The argument for each of the graph's sizes."""
        self._scalars: dict[SSAValue, DType] = {}
        self._shapes: dict[SSAValue, Sequence[Expr]] = {}
        self._names: set[str] = set()

    def _argument(self, name: str, type: Attribute, position: int) -> SSAValue:
        argument = self.body.insert_arg(type, position)
        set_name(argument, name)
        return argument

    def fresh(self, hint: str) -> str:
        name = fresh_name(hint, self._names)
        self._names.add(name)
        return name

    def buffer(self, name: str, shape: Sequence[Expr], dtype: DType) -> SSAValue:
        for size in sizes.symbols(shape):
            if size not in self.sizes and size not in self._passed:
                position = len(self.sizes) - len(self._scalars)
                self.sizes[size] = var(self._argument(size.value, INDEX, position)).expr
        argument = self._argument(self.fresh(name), buffers.buffer_type(dtype, shape), len(self.body.args))
        self._shapes[argument] = shape
        return argument

    def scalar(self, size: Var) -> None:
        argument = self._argument(self.fresh(size.value), INDEX, len(self.body.args))
        self._scalars[argument] = INT64
        self.sizes[size] = var(argument).expr

    def temporary(self, name: str, shape: Sequence[Expr], dtype: DType) -> SSAValue:
        alloc = self.emitter.add(tirx.AllocOp.get(name, dtype, [self.size(extent) for extent in shape]))
        try:
            alloc.verify_op()
        except VerifyException as error:
            raise XtirError(f"{name}: {error}") from None
        return alloc.buffer

    def size(self, expr: Expr) -> Expr:
        """An expression over the graph's sizes, in terms of the arguments."""
        return expr.substitute(self.sizes)

    def finish(self) -> FuncOp:
        self.emitter.add(ReturnOp())
        assert self.body.first_op is not None
        at_top = Emitter.before(self.body.first_op)
        for argument, shape in self._shapes.items():
            if any(extent.terms for extent in shape):
                at_top.add(tirx.AssumeShapeOp.make([self.size(extent) for extent in shape], [argument]))
        function.update_signature(self.op, self._scalars)
        return self.op
