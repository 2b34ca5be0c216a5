"""`structural_equal` on all that TVM's programs compare: modules, functions, types, shapes and sizes."""

from __future__ import annotations

from xtir.dialects.relax import sizes
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.module import BaseFunc, IRModule
from xtir.script import equality
from xtir.script.ir_builder.sizes import to_size
from xtir.script.ir_builder.tirx.expr import PrimExpr


def _text(value: object) -> str:
    from xtir.script.ir_builder.relax.annotations import Annotation  # Relax's builder loads when it is used

    if isinstance(value, list | tuple):
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, Annotation | BaseFunc | IRModule):
        return repr(value)
    if not isinstance(value, int | PrimExpr):
        raise XtirError(
            f"modules, functions, types, shapes and sizes can be compared; not a {type(value).__name__}"
        )
    return sizes.show(to_size(value))


def structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> bool:
    """Names in a function do not count. The sizes of a type go by name, whatever `map_free_vars` says."""
    if isinstance(lhs, BaseFunc | IRModule) and isinstance(rhs, BaseFunc | IRModule):
        return equality.structural_equal(lhs, rhs)
    return _text(lhs) == _text(rhs)


def assert_structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> None:
    """Raise a ValueError that shows the difference, unless the two are `structural_equal`."""
    if isinstance(lhs, BaseFunc | IRModule) and isinstance(rhs, BaseFunc | IRModule):
        equality.assert_structural_equal(lhs, rhs)
    elif not structural_equal(lhs, rhs):
        raise ValueError(f"the two differ:\n{_text(lhs)}\n{_text(rhs)}")
