"""The `nvvm` dialect: the instructions of NVIDIA's GPUs, with upstream MLIR's names and attributes.

They are written as `nvvm.name(%a, %b) <{properties}> : (types) -> type`.
"""

from __future__ import annotations

from typing import ClassVar, Self

from xdsl.dialects import llvm
from xdsl.dialects.builtin import DenseArrayBase, IntAttr, IntegerAttr, VectorType, f16, f32, i32, i64
from xdsl.ir import Attribute, Data, Dialect, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import Pure

from xtir.dialects.llvmx import InstructionOp
from xtir.dialects.support import dtypes
from xtir.dialects.support.gpus import DEFAULT, Mma

KERNEL = "nvvm.kernel"
MOST_THREADS = "nvvm.maxntid"
FEWEST_BLOCKS = "nvvm.minctasm"
"""Attributes of an `llvm.func`."""
GRID_CONSTANT = "nvvm.grid_constant"
"""An attribute of a parameter that is passed by value, and whose address is taken."""
GLOBAL = llvm.LLVMPointerType(IntAttr(1))
SHARED = llvm.LLVMPointerType(IntAttr(3))
SHARED_BASE_ALIGNMENT = 1024
"""That of a block's shared memory, as the widest swizzle needs it."""
_HALVES = VectorType(f16, [2])
_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "int8": "s8"}
_DTYPES = {word: dtype for dtype, word in _PTX_TYPES.items()}


class _Keyword(Data[str]):
    """One of some words, as in `#nvvm.mma_layout<row>`."""

    WORDS: ClassVar[tuple[str, ...]]

    @classmethod
    def parse_word(cls, parser: AttrParser) -> str:
        word = parser.parse_optional_keyword_in(cls.WORDS)
        if word is None:
            parser.raise_error(f"expected one of {', '.join(cls.WORDS)}")
        return word

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return cls.parse_word(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class _SpacedKeyword(_Keyword, SpacedOpaqueSyntaxAttribute):
    """As in `#nvvm<shfl_kind up>`."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return cls.parse_word(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.data)


@irdl_attr_definition
class ShflKind(_SpacedKeyword):
    name = "nvvm.shfl_kind"
    WORDS: ClassVar = ("bfly", "up", "down", "idx")


@irdl_attr_definition
class CacheModifier(_SpacedKeyword):
    name = "nvvm.load_cache_modifier"
    WORDS: ClassVar = ("ca", "cg")


@irdl_attr_definition
class MmaLayout(_Keyword):
    name = "nvvm.mma_layout"
    WORDS: ClassVar = ("row", "col")


@irdl_attr_definition
class MmaType(_Keyword):
    name = "nvvm.mma_type"
    WORDS: ClassVar = ("f16", "bf16", "s8")


@irdl_attr_definition
class MmaOverflow(_Keyword):
    name = "nvvm.mma_int_overflow"
    WORDS: ClassVar = ("wrapped",)


@irdl_attr_definition
class WgmmaType(_Keyword):
    name = "nvvm.wgmma_type"
    WORDS: ClassVar = ("f16", "bf16", "s8")


@irdl_attr_definition
class ProxyKind(_Keyword):
    name = "nvvm.proxy_kind"
    WORDS: ClassVar = ("async",)


@irdl_attr_definition
class MmaShape(Data[tuple[int, ...]]):
    name = "nvvm.shape"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, ...]:
        sizes: list[int] = []
        with parser.in_angle_brackets():
            for key in "mnk":
                if sizes:
                    parser.parse_punctuation(",")
                parser.parse_keyword(key)
                parser.parse_punctuation("=")
                sizes.append(parser.parse_integer())
        return tuple(sizes)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string("<m = {}, n = {}, k = {}>".format(*self.data))


def struct_of(*types: Attribute) -> Attribute:
    return llvm.LLVMStructType.from_type_list(types)


class _Op(InstructionOp):
    inputs = var_operand_def()
    outputs = var_result_def()

    def verify_(self) -> None:
        self.require(self.has_types(list(self.operand_types), list(self.result_types)))

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        return not operands and not results


class RegisterOp(_Op):
    traits = traits_def(Pure())
    PROBLEM: ClassVar[str] = "it takes nothing, and gives an i32"

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        return not operands and results == [i32]


def _register(axis: str, meaning: str, name: str) -> type[RegisterOp]:
    fields = {
        "name": f"nvvm.read.ptx.sreg.{name}.{axis}",
        "__doc__": f"The index of {meaning}, along {axis}.",
        "__module__": __name__,
    }
    return irdl_op_definition(type(f"{name.title()}{axis.upper()}Op", (RegisterOp,), fields))


REGISTERS = {
    **{f"threadIdx.{axis}": _register(axis, "the thread in its block", "tid") for axis in "xyz"},
    **{f"blockIdx.{axis}": _register(axis, "the block", "ctaid") for axis in "xyz"},
}
"""The op that reads each thread axis."""


@irdl_op_definition
class BarrierOp(_Op):
    """Waits for all the threads of the block, and orders their accesses."""

    name = "nvvm.barrier0"
    PROBLEM: ClassVar[str] = "it takes and gives nothing"


@irdl_op_definition
class WarpBarrierOp(_Op):
    """Waits for the lanes of a mask, and orders their accesses."""

    name = "nvvm.bar.warp.sync"
    PROBLEM: ClassVar[str] = "it takes an i32 mask, and gives nothing"

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        return operands == [i32] and not results


@irdl_op_definition
class ShuffleOp(_Op):
    """The value of another lane. It takes a mask, the value, a lane or a distance, and PTX's segment word."""

    name = "nvvm.shfl.sync"
    kind = prop_def(ShflKind)
    PROBLEM: ClassVar[str] = "it moves an i32 or an f32, and its other three operands are i32"

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        return results in ([i32], [f32]) and operands == [i32, *results, i32, i32]


@irdl_op_definition
class AsyncCopyOp(_Op):
    """Starts to copy `size` bytes to shared memory. Those from a third operand's count on are 0."""

    name = "nvvm.cp.async.shared.global"
    size = prop_def(IntegerAttr)
    modifier = prop_def(CacheModifier)
    PROBLEM: ClassVar[str] = (
        "it copies 4, 8 or 16 bytes, and with cg 16, to a !llvm.ptr<3> from a !llvm.ptr<1>"
    )

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        sizes = (16,) if self.modifier.data == "cg" else (4, 8, 16)
        fits = operands in ([SHARED, GLOBAL], [SHARED, GLOBAL, i32])
        return fits and not results and self.size.value.data in sizes


@irdl_op_definition
class CommitOp(_Op):
    """Makes a group of the thread's copies that are in none yet."""

    name = "nvvm.cp.async.commit.group"
    PROBLEM: ClassVar[str] = "it takes and gives nothing"


@irdl_op_definition
class WaitOp(_Op):
    """Waits for all but the last `n` of the thread's groups of copies."""

    name = "nvvm.cp.async.wait.group"
    n = prop_def(IntegerAttr)
    PROBLEM: ClassVar[str] = "it takes and gives nothing, and n is not negative"

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        return not operands and not results and self.n.value.data >= 0


@irdl_op_definition
class LdMatrixOp(_Op):
    """A warp loads four 8x8 matrices of 16-bit elements; with the layout `col`, transposed."""

    name = "nvvm.ldmatrix"
    num = prop_def(IntegerAttr)
    layout = prop_def(MmaLayout)
    PROBLEM: ClassVar[str] = "it loads four matrices from a !llvm.ptr<3>, and gives a struct of four i32"

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        return operands == [SHARED] and results == [struct_of(*[i32] * 4)] and self.num.value.data == 4


@irdl_op_definition
class MmaOp(_Op):
    """A warp adds a product of two small matrices to a third. It takes the registers of A, B and C."""

    name = "nvvm.mma.sync"
    shape = prop_def(MmaShape)
    layout_a = prop_def(MmaLayout, prop_name="layoutA")
    layout_b = prop_def(MmaLayout, prop_name="layoutB")
    type_a = prop_def(MmaType, prop_name="multiplicandAPtxType")
    type_b = prop_def(MmaType, prop_name="multiplicandBPtxType")
    overflow = opt_prop_def(MmaOverflow, prop_name="intOverflowBehavior")
    segments = prop_def(DenseArrayBase, prop_name="operandSegmentSizes")
    PROBLEM: ClassVar[str] = (
        "it is m16n8k16 on f16 or bf16, m16n8k8 on f16, or m16n8k32 or m8n8k16 on s8, row by col, "
        "with their registers"
    )
    SUMS: ClassVar[dict[str, list[list[Attribute]]]] = {
        "float16": [[f32] * 4, [_HALVES] * 2],
        "bfloat16": [[f32] * 4],
        "int8": [[i32] * 4],
    }
    """The registers of C, for 16 rows."""

    @staticmethod
    def factor_register(mma: Mma) -> Attribute:
        return _HALVES if mma.factors == "float16" else i32

    @staticmethod
    def factor_counts(mma: Mma) -> tuple[int, int]:
        """How many registers a lane has of A and of B. A warp holds 128 bytes in each."""
        rows, columns, depth = mma.shape
        depth_bytes = depth * dtypes.named(mma.factors).bytes
        return rows * depth_bytes // 128, columns * depth_bytes // 128

    @classmethod
    def _properties(cls, mma: Mma, sums: int) -> dict[str, Attribute]:
        properties: dict[str, Attribute] = {
            "shape": MmaShape(mma.shape),
            "layoutA": MmaLayout("row"),
            "layoutB": MmaLayout("col"),
            "multiplicandAPtxType": MmaType(_PTX_TYPES[mma.factors]),
            "multiplicandBPtxType": MmaType(_PTX_TYPES[mma.factors]),
            "operandSegmentSizes": DenseArrayBase.from_list(i32, [*cls.factor_counts(mma), sums]),
        }
        if mma.factors == "int8":
            properties["intOverflowBehavior"] = MmaOverflow("wrapped")
        return properties

    @classmethod
    def get(cls, mma: Mma, registers: list[SSAValue]) -> Self:
        sums = registers[sum(cls.factor_counts(mma)) :]
        result = struct_of(*(register.type for register in sums))
        return cls.create(
            operands=registers, result_types=[result], properties=cls._properties(mma, len(sums))
        )

    @property
    def instruction(self) -> Mma:
        rows, columns, depth = self.shape.data
        return Mma(_DTYPES[self.type_a.data], (rows, columns, depth))

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        mma = self.instruction
        if mma not in DEFAULT.instructions.mma:
            return False
        count = sum(self.factor_counts(mma))
        sums = operands[count:]
        bands = 16 // mma.shape[0]
        if operands[:count] != [self.factor_register(mma)] * count:
            return False
        if sums * bands not in self.SUMS[mma.factors]:
            return False
        return results == [struct_of(*sums)] and self.properties == self._properties(mma, len(sums))


class HopperOp(_Op):
    """An instruction of `sm_90a`."""

    PROBLEM: ClassVar[str] = "it takes and gives nothing"


@irdl_op_definition
class WgmmaOp(HopperOp):
    """Four warps start to add a product of two shared matrices to their sums.

    It takes the descriptors of A and B, and then the registers of the sums, where upstream has one struct.
    """

    name = "nvvm.wgmma.mma_async"
    shape = prop_def(MmaShape)
    layout_a = prop_def(MmaLayout, prop_name="layoutA")
    layout_b = prop_def(MmaLayout, prop_name="layoutB")
    type_a = prop_def(WgmmaType, prop_name="typeA")
    type_b = prop_def(WgmmaType, prop_name="typeB")
    PROBLEM: ClassVar[str] = (
        "it is m64nNk16 on f16 or bf16, or m64nNk32 on s8, row by col, with two i64 and N / 2 sums of 32 bits"
    )

    @classmethod
    def get(
        cls, factors: str, descriptors: list[SSAValue], sums: list[SSAValue], a_k_last: bool, b_k_last: bool
    ) -> Self:
        properties = {
            "shape": MmaShape((64, 2 * len(sums), 32 // dtypes.named(factors).bytes)),
            "layoutA": MmaLayout("row" if a_k_last else "col"),
            "layoutB": MmaLayout("col" if b_k_last else "row"),
            "typeA": WgmmaType(_PTX_TYPES[factors]),
            "typeB": WgmmaType(_PTX_TYPES[factors]),
        }
        result = struct_of(*(register.type for register in sums))
        return cls.create(operands=[*descriptors, *sums], result_types=[result], properties=properties)

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        rows, columns, depth = self.shape.data
        if self.type_a.data == "s8":
            sums: list[Attribute] = [i32] * (columns // 2)
            layouts = self.layout_a.data, self.layout_b.data
            has_shape = depth == 32 and columns % 16 == 0 and layouts == ("row", "col")
        else:
            sums = [f32] * (columns // 2)
            has_shape = depth == 16 and columns % 8 == 0
        if not has_shape or rows != 64 or not 0 < columns <= 256 or self.type_a != self.type_b:
            return False
        return operands == [i64, i64, *sums] and results == [struct_of(*sums)]


@irdl_op_definition
class WgmmaFenceOp(HopperOp):
    """Orders the earlier uses of registers before the `nvvm.wgmma.mma_async` after it."""

    name = "nvvm.wgmma.fence.aligned"


@irdl_op_definition
class WgmmaCommitOp(HopperOp):
    """Makes a group of the warpgroup's products that are in none yet."""

    name = "nvvm.wgmma.commit.group.sync.aligned"


@irdl_op_definition
class WgmmaWaitOp(HopperOp):
    """Waits for all but the last `group` of the warpgroup's groups of products."""

    name = "nvvm.wgmma.wait.group.sync.aligned"
    group = prop_def(IntegerAttr)
    PROBLEM: ClassVar[str] = "it takes and gives nothing, and group is not negative"

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        return not operands and not results and self.group.value.data >= 0


@irdl_op_definition
class ProxyFenceOp(HopperOp):
    """Orders the thread's own accesses before those of bulk copies and warpgroups."""

    name = "nvvm.fence.proxy"
    kind = prop_def(ProxyKind)


@irdl_op_definition
class BulkCopyOp(HopperOp):
    """Starts to copy a box. It takes the destination, a tensor map, the corner, and an mbarrier."""

    name = "nvvm.cp.async.bulk.tensor.shared.cluster.global"
    PROBLEM: ClassVar[str] = "it takes a !llvm.ptr<3>, a !llvm.ptr, one to five i32 and a !llvm.ptr<3>"

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        rank = len(operands) - 3
        expected = [SHARED, llvm.LLVMPointerType(), *[i32] * rank, SHARED]
        return 1 <= rank <= 5 and operands == expected and not results


class MbarrierOp(HopperOp):
    PROBLEM: ClassVar[str] = "it takes a !llvm.ptr<3> and an i32, and gives nothing"

    def has_types(self, operands: list[Attribute], results: list[Attribute]) -> bool:
        return operands == [SHARED, i32] and not results


@irdl_op_definition
class MbarrierInitOp(MbarrierOp):
    """Makes an mbarrier that expects so many arrivals in each phase."""

    name = "nvvm.mbarrier.init.shared"


@irdl_op_definition
class MbarrierArriveOp(MbarrierOp):
    """Arrives at an mbarrier, whose phase then also waits for so many bytes."""

    name = "nvvm.mbarrier.arrive.expect_tx.shared"


@irdl_op_definition
class MbarrierWaitOp(MbarrierOp):
    """Tries an mbarrier until its phase of this parity has ended."""

    name = "nvvm.mbarrier.try_wait.parity.shared"


def constraint_of(type: Attribute) -> str:
    """The letter by which inline PTX asks for a register of a type."""
    if type == f32:
        return "f"
    return "r" if type == i32 else "l"


def pin(values: list[SSAValue]) -> llvm.InlineAsmOp:
    """An op that gives a struct of the values, and that LLVM moves no use of them across."""
    outputs = [f"={constraint_of(value.type)}" for value in values]
    constraints = ",".join([*outputs, *map(str, range(len(values)))])
    result = struct_of(*(value.type for value in values))
    return llvm.InlineAsmOp("", constraints, values, [result], has_side_effects=True)


NVVM = Dialect(
    "nvvm",
    [
        *REGISTERS.values(),
        BarrierOp,
        WarpBarrierOp,
        ShuffleOp,
        AsyncCopyOp,
        CommitOp,
        WaitOp,
        LdMatrixOp,
        MmaOp,
        WgmmaOp,
        WgmmaFenceOp,
        WgmmaCommitOp,
        WgmmaWaitOp,
        ProxyFenceOp,
        BulkCopyOp,
        MbarrierInitOp,
        MbarrierArriveOp,
        MbarrierWaitOp,
    ],
    [ShflKind, CacheModifier, MmaLayout, MmaType, MmaOverflow, MmaShape, WgmmaType, ProxyKind],
)
