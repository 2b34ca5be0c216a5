"""Makes each kernel a function of its own."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import SSAValue

from xtir.dialects import buffers, dtypes, function, stir, tirx
from xtir.dialects.buffers import PIXEL
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import ZERO
from xtir.dialects.index.expr import product, variables
from xtir.dialects.indexed import var
from xtir.dialects.ir import to_attribute
from xtir.dialects.launch import LaunchOp
from xtir.dialects.names import fresh_name
from xtir.dialects.rewriting import clone, erase, free_values, walk
from xtir.dialects.target import Target
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.kernels import OVERWRITES
from xtir.passes.analysis.threads import LaunchNest
from xtir.passes.infrastructure import NamedPass, require_lowered

TEXTURE_WIDTHS = "tirx.texture_widths"
"""On a kernel: for each buffer, the width of the image that it can be, or 0."""
_IMAGE_TYPES = ("float32", "float16")


def _texture_width(buffer: SSAValue) -> int:
    """In pixels; 0 if it cannot be an image. A row takes more axes if there would be too many rows."""
    *shape, last = (ZERO, ZERO, *buffers.shape_of(buffer))[1 + bool(buffers.shape_of(buffer)) :]
    limit = (Target.current() or Target("opencl")).texture_spatial_limit
    if not buffers.is_texture(buffer) or last != PIXEL or buffers.dtype_of(buffer).name not in _IMAGE_TYPES:
        return 0
    first = 1 if buffers.scope_of(buffer).endswith("-weight") else len(shape) - 1
    for cut in (*reversed(range(first + 1)), *range(first + 1, len(shape) + 1)):
        height, width = product(shape[:cut]), product(shape[cut:])
        if (
            not width.terms
            and 0 < width.offset <= limit
            and max(height.terms.values(), default=height.offset) <= limit
        ):
            return width.offset
    return 0


def _outline(root: tirx.ForOp, name: str, marks: Mapping[str, Any]) -> FuncOp:
    used = free_values(root)
    constants = [value.owner for value in used if isinstance(value.owner, arith.ConstantOp)]
    arrays = [value for value in used if buffers.is_buffer(value)]
    sizes = [size.value for size in variables(e for array in arrays for e in buffers.shape_of(array))]
    numbers = [value for value in used if value not in arrays and value.owner not in constants]
    passed = [*arrays, *dict.fromkeys([*sizes, *numbers])]
    if len({root_buffer(array) for array in arrays}) < len(arrays):
        raise XtirError("a kernel takes each buffer under one shape; run flatten-buffer first", root)
    if any(dtypes.lanes(value.type) for value in numbers):
        raise XtirError("a kernel cannot take a vector from the host; compute it inside the launch", root)
    kernel = FuncOp(name, ([value.type for value in passed], []), visibility="private")
    kernel.attributes[function.DEVICE_KERNEL], kernel.location = to_attribute(True), root.location
    if any(widths := [_texture_width(root_buffer(array)) for array in arrays]):
        kernel.attributes[TEXTURE_WIDTHS] = to_attribute(widths)
        kernel.attributes |= {key: value for key, value in marks.items() if key == OVERWRITES}
    values: dict[SSAValue, SSAValue] = dict(zip(passed, kernel.args))
    for old, new in values.items():
        new.name_hint = root_buffer(old).name_hint
    function.update_signature(kernel, {a: dtypes.INT64 for a in kernel.args if a.type == dtypes.INDEX})
    inside, host = Emitter(kernel.body.block.add_op, root.location), Emitter.before(root)
    written = {op.operands[0] for op in walk(root) if tirx.is_write(op)}
    for array in arrays:
        shape = buffers.shape_of(array)
        host.add(
            tirx.OpaqueAccessOp.get(
                "write" if array in written else "read", array, [ZERO] * len(shape), shape
            )
        )
        if any(extent.terms for extent in shape):
            own = {var(size): var(values[size]).expr for size in sizes}
            inside.add(tirx.AssumeShapeOp.make([e.substitute(own) for e in shape], [values[array]]))
    for constant in (op for op in constants if op.results[0] not in sizes):
        inside.add(clone(constant, values))
    inside.add(clone(root, values))
    inside.add(ReturnOp())
    host.add(LaunchOp.get(name, passed))
    erase(root)
    return kernel


def split(host: FuncOp, taken: Collection[str]) -> list[FuncOp]:
    """Replace the kernels in `host` by launches, and return their functions."""
    if function.DEVICE_KERNEL in host.attributes:
        return []
    found: dict[str, FuncOp] = {}
    for kernel in LaunchNest.all(host, SplitHostDevice.name):
        require_lowered(kernel.root, SplitHostDevice.name, {stir.BlockOp: "lower-opaque-block"})
        name = fresh_name(f"{host.sym_name.data}_kernel", {*taken, *found})
        found[name] = _outline(kernel.root, name, host.attributes)
    return list(found.values())


@dataclass(frozen=True)
class SplitHostDevice(NamedPass):
    """Moves each launch into a function marked `tirx.is_global_func`, which the host calls by `plan.launch`.

    Its arguments are the buffers, the sizes and the numbers that it uses. Runs after `unify-thread-binding`.
    """

    name = "split-host-device"
    namespace = "tirx."

    def rewrite(self, module: ModuleOp) -> None:
        for host in [op for op in module.ops if function.is_kernel(op)]:
            taken = {op.sym_name.data for op in module.ops if isinstance(op, FuncOp)}
            emitter = Emitter.after(host)
            for kernel in split(host, taken):
                emitter.add(kernel)
