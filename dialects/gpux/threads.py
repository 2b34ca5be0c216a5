"""The ops of `gpux` for the threads of a block and the lanes of a warp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    I64,
    ArrayAttr,
    IntegerAttr,
    StringAttr,
    UnitAttr,
    i64,
)
from xdsl.ir import SSAValue
from xdsl.irdl import (
    AnyAttr,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.combiners import can_combine
from xtir.dialects.core.traits import CallArgument, Convergent, HasExpansion, OpBuilder
from xtir.dialects.gpux.base import GpuOp, constants_of, values_of
from xtir.dialects.support import dtypes

WARP_SIZE = 32
SHARED_ALIGNMENT = 128
"""Each shared buffer starts in the first bank."""
BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
MMA_TYPES = (("float16", "float32"), ("float16", "float16"), ("bfloat16", "float32"), ("int8", "int32"))
"""The types of the factors and of the sums."""

SHUFFLE_CALLS = {
    "idx": "tvm_warp_shuffle",
    "up": "tvm_warp_shuffle_up",
    "down": "tvm_warp_shuffle_down",
    "xor": "tvm_warp_shuffle_xor",
}


def _bytes(value: SSAValue) -> int:
    return dtypes.of(value.type).bytes * max(dtypes.lanes(value.type), 1)


def _is_scalar(value: SSAValue) -> bool:
    return not dtypes.lanes(value.type)


def _is_integer(value: SSAValue) -> bool:
    return _is_scalar(value) and dtypes.of(value.type).kind == "int"


@irdl_op_definition
class BarrierOp(GpuOp):
    """Waits for the threads of the block, and orders their accesses. The scope "warp" takes the warp alone.

    gpux.barrier "shared"
    """

    name = "gpux.barrier"
    scope = prop_def(StringAttr)
    traits = traits_def(Convergent())
    assembly_format = "$scope attr-dict"
    TAKES: ClassVar[str] = "a storage scope"

    @classmethod
    def get(cls, scope: str) -> Self:
        return cls.create(properties={"scope": StringAttr(scope)})

    @property
    def is_for_warp(self) -> bool:
        return self.scope.data == "warp"

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "tvm_storage_sync", [self.scope.data]

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        match arguments:
            case [str(scope)]:
                return cls.get(scope)
        return None


@irdl_op_definition
class ShuffleOp(GpuOp):
    """The value of another lane of the warp, within segments of `width` lanes.

        %y = gpux.shuffle "xor" %mask, %x, %lane, %width, %warp_size : (i32, f32, i32, i32, i32) -> f32

    With "idx", `lane` is the number of that lane. With "up", "down" and "xor", it is a distance.
    """

    name = "gpux.shuffle"
    T: ClassVar = VarConstraint("T", AnyAttr())
    kind = prop_def(StringAttr)
    mask = operand_def()
    value = operand_def(T)
    lane = operand_def()
    width = operand_def()
    warp_size = operand_def()
    result = result_def(T)
    traits = traits_def(Convergent())
    assembly_format = "$kind operands attr-dict `:` functional-type(operands, results)"
    TAKES: ClassVar[str] = "a mask, a scalar, a lane or a distance, a width and the size of a warp"
    TYPED_ARGUMENT: ClassVar[int | None] = 1

    @classmethod
    def get(cls, kind: str, operands: Sequence[SSAValue]) -> Self:
        properties = {"kind": StringAttr(kind)}
        return cls.create(operands=operands, result_types=[operands[1].type], properties=properties)

    def is_well_typed(self) -> bool:
        numbers = (self.mask, self.lane, self.width, self.warp_size)
        return _is_scalar(self.value) and all(map(_is_integer, numbers))

    def verify_(self) -> None:
        if self.kind.data not in SHUFFLE_CALLS:
            raise VerifyException(f"the kind of a shuffle is one of {', '.join(SHUFFLE_CALLS)}")
        super().verify_()

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return SHUFFLE_CALLS[self.kind.data], list(self.operands)

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        operands = values_of(arguments)
        if operands is None or len(operands) != 5:
            return None
        kind = next(kind for kind, call in SHUFFLE_CALLS.items() if call == name)
        return cls.get(kind, operands)


@irdl_op_definition
class AllreduceOp(GpuOp):
    """Combines the values of the threads that differ along these axes alone, and gives each the total.

    %sum = gpux.allreduce "arith.addf", %x over ["threadIdx.x"] : f32
    """

    name = "gpux.allreduce"
    T: ClassVar = VarConstraint("T", AnyAttr())
    combiner = prop_def(StringAttr)
    value = operand_def(T)
    over = prop_def(ArrayAttr[StringAttr])
    result = result_def(T)
    traits = traits_def(Convergent())
    assembly_format = "$combiner `,` $value `over` $over attr-dict `:` type($result)"
    TAKES: ClassVar[str] = 'a combiner such as "arith.addf", a scalar of its kind, and threadIdx axes'
    TYPED_ARGUMENT: ClassVar[int | None] = 1

    @classmethod
    def get(cls, combiner: str, value: SSAValue, axes: Sequence[str]) -> Self:
        properties = {"combiner": StringAttr(combiner), "over": ArrayAttr(map(StringAttr, axes))}
        return cls.create(operands=[value], result_types=[value.type], properties=properties)

    @property
    def axes(self) -> list[str]:
        return [axis.data for axis in self.over]

    def is_well_typed(self) -> bool:
        if not self.axes or not set(self.axes) <= set(THREAD_AXES):
            return False
        return _is_scalar(self.value) and can_combine(self.combiner.data, dtypes.of(self.value.type))

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "thread_allreduce", [self.combiner.data, self.value, *self.axes]

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        match arguments:
            case [str(combiner), SSAValue() as value, *axes] if all(isinstance(axis, str) for axis in axes):
                return cls.get(combiner, value, list(map(str, axes)))
        return None


@irdl_op_definition
class LdMatrixOp(GpuOp):
    """Each lane brings a row of one of four 8 x 8 matrices, and gets a pair of elements of each.

    %parts = gpux.ldmatrix %row transposed : vector<8xf16>
    """

    name = "gpux.ldmatrix"
    T: ClassVar = VarConstraint("T", AnyAttr())
    row = operand_def(T)
    transposed = opt_prop_def(UnitAttr)
    result = result_def(T)
    traits = traits_def(Convergent())
    assembly_format = "$row (`transposed` $transposed^)? attr-dict `:` type($result)"
    TAKES: ClassVar[str] = 'a vector of 16 bytes, and "plain" or "trans"'
    TYPED_ARGUMENT: ClassVar[int | None] = 0

    @classmethod
    def get(cls, row: SSAValue, transposed: bool) -> Self:
        op = cls.create(operands=[row], result_types=[row.type])
        if transposed:
            op.transposed = UnitAttr()
        return op

    @property
    def is_transposed(self) -> bool:
        return self.transposed is not None

    def is_well_typed(self) -> bool:
        return _bytes(self.row) == 16

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "warp_ldmatrix", [self.row, "trans" if self.is_transposed else "plain"]

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        match arguments:
            case [SSAValue() as row, "plain" | "trans" as layout]:
                return cls.get(row, layout == "trans")
        return None


@irdl_op_definition
class MmaOp(GpuOp):
    """This lane's part of `a @ b + c`, of 16 rows and 8 columns, in the layouts of PTX's `mma.sync`.

    %d = gpux.mma %a, %b, %c : vector<8xf16>, vector<4xf16>, vector<4xf32>
    """

    name = "gpux.mma"
    T: ClassVar = VarConstraint("T", AnyAttr())
    a = operand_def()
    b = operand_def()
    c = operand_def(T)
    result = result_def(T)
    traits = traits_def(Convergent())
    assembly_format = "operands attr-dict `:` type(operands)"
    TAKES: ClassVar[str] = "16 and 8 bytes of float16, bfloat16 or int8, and four sums"
    TYPED_ARGUMENT: ClassVar[int | None] = 2

    @classmethod
    def get(cls, a: SSAValue, b: SSAValue, c: SSAValue) -> Self:
        return cls.create(operands=[a, b, c], result_types=[c.type])

    def is_well_typed(self) -> bool:
        left, right, sums = (dtypes.of(type).name for type in self.operand_types)
        if left != right or (left, sums) not in MMA_TYPES:
            return False
        return _bytes(self.a) == 16 and _bytes(self.b) == 8 and dtypes.lanes(self.c.type) == 4

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "warp_mma", list(self.operands)

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        match arguments:
            case [SSAValue() as a, SSAValue() as b, SSAValue() as c]:
                return cls.get(a, b, c)
        return None


class LoadMarkOp(GpuOp, HasExpansion):
    """Says how a value is to be loaded. Its result is that value."""

    T: ClassVar = VarConstraint("T", AnyAttr())
    loaded = operand_def(T)
    result = result_def(T)
    assembly_format = "$loaded attr-dict `:` type($result)"
    TAKES: ClassVar[str] = "one value"
    TYPED_ARGUMENT: ClassVar[int | None] = 0

    @classmethod
    def get(cls, loaded: SSAValue) -> Self:
        return cls.create(operands=[loaded], result_types=[loaded.type])

    def expand(self, emitter: OpBuilder) -> SSAValue:
        return self.loaded

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        match arguments:
            case [SSAValue() as loaded]:
                return cls.get(loaded)
        return None


@irdl_op_definition
class AsyncCopyOp(LoadMarkOp):
    """Lets the store of a loaded value land as late as the `gpux.wait_group` for it.

    %y = gpux.async_copy %x : vector<4xf32>
    """

    name = "gpux.async_copy"

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "ptx_async_copy", [self.loaded]


@irdl_op_definition
class ReadOnlyOp(LoadMarkOp):
    """Sends the load of a value through the read-only cache.

    %y = gpux.read_only %x : f32
    """

    name = "gpux.read_only"

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "ptx_ldg32", [self.loaded]


@irdl_op_definition
class CommitGroupOp(GpuOp, HasExpansion):
    """Makes a group of this thread's copies that are in none yet.

    gpux.commit_group
    """

    name = "gpux.commit_group"
    assembly_format = "attr-dict"
    TAKES: ClassVar[str] = "nothing"

    def expand(self, emitter: OpBuilder) -> None:
        """A copy that is expanded is done when it is made."""

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "ptx_commit_group", []

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        if arguments:
            return None
        return cls.create()


@irdl_op_definition
class WaitGroupOp(GpuOp, HasExpansion):
    """Waits for this thread's groups of copies, apart from the last few.

    gpux.wait_group 1
    """

    name = "gpux.wait_group"
    pending = prop_def(IntegerAttr[I64])
    assembly_format = "$pending attr-dict"
    TAKES: ClassVar[str] = "a constant number of groups, from 0"

    @classmethod
    def get(cls, pending: int) -> Self:
        return cls.create(properties={"pending": IntegerAttr(pending, i64)})

    def is_well_typed(self) -> bool:
        return 0 <= self.pending.value.data < 1 << 31

    def expand(self, emitter: OpBuilder) -> None:
        """A copy that is expanded is done when it is made."""

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "ptx_wait_group", [self.pending.value.data]

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        match constants_of(arguments):
            case [pending]:
                return cls.get(max(pending, 0))
        return None
