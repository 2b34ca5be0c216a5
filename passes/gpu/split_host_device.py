"""Makes each kernel a function of its own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.buffers import PIXEL
from xtir.dialects.core.indexed import var
from xtir.dialects.index import ZERO, Expr
from xtir.dialects.index.expr import product, variables
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.launch import LaunchOp
from xtir.dialects.kernels.rewriting import clone, erase, free_values, walk
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import fresh_name
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.annotations import TEXTURE_WIDTHS
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.kernels import OVERWRITES
from xtir.passes.analysis.threads import LaunchNest
from xtir.passes.manager.base import NamedPass, require_lowered

_IMAGE_TYPES = ("float32", "float16")


def _is_within(extent: Expr, limit: int) -> bool:
    """A symbolic height is checked at the launch, so only its coefficients count here."""
    return max(extent.terms.values(), default=extent.offset) <= limit


def _texture_width(buffer: SSAValue) -> int:
    """In pixels; 0 if it cannot be an image. A row takes more axes if there would be too many rows."""
    shape = buffers.shape_of(buffer)
    if not buffers.is_texture(buffer) or buffers.dtype_of(buffer).name not in _IMAGE_TYPES:
        return 0
    if not shape or shape[-1] != PIXEL:
        return 0
    pixels = shape[:-1]
    limit = (Target.current() or Target("opencl")).texture_spatial_limit
    usual_cut = 1 if buffers.scope_of(buffer).endswith("-weight") else len(pixels) - 1
    wider_cuts = reversed(range(usual_cut + 1))
    narrower_cuts = range(usual_cut + 1, len(pixels) + 1)
    for cut in (*wider_cuts, *narrower_cuts):
        width = product(pixels[cut:]).constant
        if width is not None and 0 < width <= limit and _is_within(product(pixels[:cut]), limit):
            return width
    return 0


class _Captures:
    """What a launch uses from its host."""

    def __init__(self, root: tirx.ForOp) -> None:
        used = free_values(root)
        self.arrays = [value for value in used if buffers.is_buffer(value)]
        extents = [extent for array in self.arrays for extent in buffers.shape_of(array)]
        self.sizes: list[SSAValue] = [size.value for size in variables(extents)]
        self.constants: list[Operation] = []
        """These are repeated in the kernel."""
        self.numbers: list[SSAValue] = []
        for value in used:
            if value in self.arrays or value in self.sizes:
                continue
            if isinstance(value.owner, arith.ConstantOp):
                self.constants.append(value.owner)
            else:
                self.numbers.append(value)
        self.passed = [*self.arrays, *self.sizes, *self.numbers]
        if len({root_buffer(array) for array in self.arrays}) < len(self.arrays):
            raise XtirError("a kernel takes each buffer under one shape; run flatten-buffer first", root)
        if any(dtypes.lanes(value.type) for value in self.numbers):
            raise XtirError("a kernel cannot take a vector from the host; compute it inside the launch", root)


def _kernel_function(root: tirx.ForOp, captures: _Captures, name: str, host: FuncOp) -> FuncOp:
    kernel = FuncOp(name, ([value.type for value in captures.passed], []), visibility="private")
    kernel.location = root.location
    kernel.attributes[function.DEVICE_KERNEL] = to_attribute(True)
    widths = [_texture_width(root_buffer(array)) for array in captures.arrays]
    if any(widths):
        kernel.attributes[TEXTURE_WIDTHS] = to_attribute(widths)
        if OVERWRITES in host.attributes:
            kernel.attributes[OVERWRITES] = host.attributes[OVERWRITES]
    values: dict[SSAValue, SSAValue] = dict(zip(captures.passed, kernel.args))
    for old, new in values.items():
        new.name_hint = root_buffer(old).name_hint
    indices = [argument for argument in kernel.args if argument.type == dtypes.INDEX]
    function.update_signature(kernel, dict.fromkeys(indices, dtypes.INT64))

    emitter = Emitter(kernel.body.block.add_op, root.location)
    own_sizes = {var(size): var(values[size]).expr for size in captures.sizes}
    for array in captures.arrays:
        shape = [extent.substitute(own_sizes) for extent in buffers.shape_of(array)]
        if any(extent.terms for extent in shape):
            emitter.add(tirx.AssumeShapeOp.make(shape, [values[array]]))
    for op in (*captures.constants, root):
        emitter.add(clone(op, values))
    emitter.add(ReturnOp())
    return kernel


def _outline(root: tirx.ForOp, name: str, host: FuncOp) -> FuncOp:
    captures = _Captures(root)
    kernel = _kernel_function(root, captures, name, host)
    emitter = Emitter.before(root)
    written = {op.operands[0] for op in walk(root) if tirx.is_write(op)}
    for array in captures.arrays:
        mode = "write" if array in written else "read"
        shape = buffers.shape_of(array)
        emitter.add(tirx.OpaqueAccessOp.get(mode, array, [ZERO] * len(shape), shape))
    emitter.add(LaunchOp.get(name, captures.passed))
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
        found[name] = _outline(kernel.root, name, host)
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
