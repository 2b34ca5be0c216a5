"""TVM's constructors for two classes that xtir makes in other ways."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.ir import Operation

from xtir.passes.manager import module
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder.relax import annotations, nodes, statements
from xtir.script.ir_builder.relax.expr import Var


class _Constructor(type):
    """Its classes make instances of their base, and count all of those as their own."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__mro__[1])


class TensorType(annotations.Tensor, metaclass=_Constructor):
    """`R.Tensor`, but of float32 by default."""

    def __init__(
        self, shape: Any = None, dtype: Any = "float32", vdevice: Any = None, ndim: int = -1
    ) -> None:
        super().__init__(shape, dtype, vdevice, ndim)


class Function(module.Function, metaclass=_Constructor):
    """A Relax function from its parameters and its body, which may be that of another function."""

    def __new__(
        cls,
        params: Sequence[Var] | Any,
        body: Any = None,
        ret_ty: object = None,
        is_pure: bool = True,
        attrs: Mapping[str, object] | None = None,
    ) -> Any:
        if isinstance(params, Operation):
            return module.Function(params, body)  # pyright: ignore[reportArgumentType]
        block = body.block if isinstance(body, nodes.SeqExpr) else None
        source = None if block is None else block.parent_op()
        with IRBuilder() as builder, statements.function(is_pure) as frame:
            for parameter in params:
                frame.add_parameter(parameter)
            if block is not None and source is not None and "sym_name" in source.properties:
                original = module.Function(source, body.callees)  # pyright: ignore[reportArgumentType]
                frame.name = original.name
                frame.is_private = original.op.sym_visibility is not None
                frame.inherited = original.callees
                if frame.remap.keys().isdisjoint(block.args):  # a mutator has given the body its own
                    frame.remap |= dict(zip(block.args, frame.block.args))
            frame.attrs = dict(attrs or {})
            if ret_ty is not None:
                statements.func_ret_type(ret_ty)
            statements.func_ret_value(body)
        return builder.get()
