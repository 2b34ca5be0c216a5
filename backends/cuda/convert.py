"""Converts device kernels to the `llvm` and `nvvm` dialects.

Each argument has 8 bytes: a pointer to global memory, or the bits of a number. One more, the last, points to
a word that a failing thread sets to a status as on the CPU. The attribute `xtir.launch` has the grid, the
block and the bytes of shared memory, in terms of the arguments. Before the arguments come the tensor maps of
any bulk copies, which `xtir.tensor_maps` describes. The extents of their tensors end `xtir.launch`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    ModuleOp,
    UnitAttr,
    i8,
    i32,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from xtir.backends.cuda import tensor_maps
from xtir.backends.cuda.body import SHARED_MEMORY, DeviceBody, has_instruction
from xtir.backends.cuda.instructions import require_instructions
from xtir.backends.cuda.memory import WIDEST_BYTES
from xtir.backends.gpu.launches import launch_of, sole_launch
from xtir.backends.llvm.abi import FAILURES
from xtir.backends.llvm.code import integer
from xtir.backends.llvm.conversion import Conversion
from xtir.backends.llvm.text import declarations
from xtir.dialects import nvvm, tirx
from xtir.dialects.core import buffers
from xtir.dialects.gpux import WARP_SIZE
from xtir.dialects.index.expr import product
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.expansion import expanded
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target
from xtir.passes.analysis import threads

LAUNCH = "xtir.launch"
TENSOR_MAPS = "xtir.tensor_maps"
_STREAMING_THREADS = 512
_FEW_REGISTERS = 8


def _symbol_for(name: str) -> str:
    """A name of PTX has only letters, digits, `_` and `$`."""
    return "xtir_kernel_" + re.sub(r"[^A-Za-z0-9_]", lambda found: f"${ord(found[0]):x}$", name)


def _pointer_promises(is_unaliased: bool) -> DictionaryAttr:
    promises: dict[str, Attribute] = {}
    if is_unaliased:
        promises["llvm.noalias"] = UnitAttr()
    promises["llvm.align"] = integer(WIDEST_BYTES)
    return DictionaryAttr(promises)


def _tensor_map_promises() -> DictionaryAttr:
    promises = {
        "llvm.byval": llvm.LLVMArrayType(tensor_maps.BYTES, i8),
        "llvm.align": integer(tensor_maps.ALIGNMENT),
        nvvm.GRID_CONSTANT: UnitAttr(),
    }
    return DictionaryAttr(promises)


def _promises(argument: SSAValue, nest: threads.LaunchNest) -> DictionaryAttr:
    if not buffers.is_buffer(argument):
        return DictionaryAttr({})
    return _pointer_promises(is_unaliased=not threads.changes_across_barriers(argument, nest))


def _fewest_blocks(source: FuncOp, block_size: int) -> int:
    """How many blocks must fit a multiprocessor. Left to itself, ptxas spills registers to fit one more.

    A kernel that holds a tile gets all the registers that it can use. One that only streams leaves room for
    enough threads to keep memory busy.
    """
    own = [op for op in find(source, tirx.AllocOp) if not buffers.is_shared(op.buffer)]
    if sum(product(op.shape).offset for op in own) > _FEW_REGISTERS:
        return 1
    return max(_STREAMING_THREADS // block_size, 1)


def convert_kernel(source: FuncOp, target: Target) -> llvm.FuncOp:
    instructions = target.gpu.instructions
    source = expanded(source, keeps=partial(has_instruction, instructions))
    nest = sole_launch(source, ConvertTirxToNVVM.name)
    kernel = Conversion(source)
    body = DeviceBody(kernel, nest, instructions)
    body.region(source.body.block)
    body.code.add(llvm.ReturnOp())
    status_promises = _pointer_promises(is_unaliased=True)
    promises = [_tensor_map_promises() for _ in body.mappings]
    promises += [_promises(argument, nest) for argument in source.args]
    converted = llvm.FuncOp(
        _symbol_for(source.sym_name.data),
        llvm.LLVMFunctionType(body.code.prologue.arg_types),
        llvm.LinkageAttr("external"),
        body=body.code.finish(),
        other_props={"arg_attrs": ArrayAttr([*promises, status_promises])},
    )
    require_instructions(converted, target.gpu)
    block_size = max(nest.size().constant or target.max_num_threads, WARP_SIZE)
    extents = [extent for mapping in body.mappings for extent in mapping.shape]
    converted.location = source.location
    converted.attributes |= {
        nvvm.KERNEL: UnitAttr(),
        nvvm.FEWEST_BLOCKS: integer(_fewest_blocks(source, block_size), i32),
        LAUNCH: launch_of(source, nest, body.shared_bytes, target, extents),
        FAILURES: ArrayAttr(kernel.failures),
        nvvm.MOST_THREADS: DenseArrayBase.from_list(i32, [block_size, 1, 1]),
    }
    if body.mappings:
        converted.attributes[TENSOR_MAPS] = to_attribute([list(each.tensor) for each in body.mappings])
    return converted


def gpu_target(given: str | None, kind: str = "cuda") -> Target:
    """The given target, or else the current one if it is of this kind, or else the kind's default."""
    current = Target.current()
    if not given and current is not None and current.kind == kind:
        return current
    target = Target(given or kind)
    if target.kind != kind:
        raise XtirError(f'the target must be a GPU of the kind "{kind}", not {target}')
    return target


@dataclass(frozen=True)
class ConvertTirxToNVVM(ModulePass):
    """Converts each device kernel to the `llvm` and `nvvm` dialects. Host functions stay as they are.

    A kernel with more threads, blocks or shared memory than `target` allows is an error, and so is a matrix
    instruction that its architecture lacks. Where there is no `cp.async`, such a copy is a load and a store.
    Runs after `split-host-device`.
    """

    name = "convert-tirx-to-nvvm"

    target: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        converted: list[llvm.FuncOp] = []
        for source in list(filter(function.is_kernel, op.ops)):
            function.check_supported(source)
            if function.DEVICE_KERNEL in source.attributes:
                with gpu_target(self.target) as target:
                    converted.append(convert_kernel(source, target))
                Rewriter.replace_op(source, converted[-1], [])
            elif loops := threads.bound_loops(source):
                problem = f"{self.name} cannot handle a host function with threads"
                raise XtirError(f"{problem}; run split-host-device first", loops[0])
        if any(find(kernel, llvm.AddressOfOp) for kernel in converted):
            type = llvm.LLVMArrayType(0, i8)
            alignment = nvvm.SHARED_BASE_ALIGNMENT
            shared = llvm.GlobalOp(type, SHARED_MEMORY, "external", addr_space=3, alignment=alignment)
            op.body.block.add_op(shared)
        op.body.block.add_ops(declarations(converted))
