"""The ops of `gpux` that run in the background on Hopper: products of warpgroups, and bulk copies.

Each has its effect at once, as the executor of loops sees it. So the waits and fences expand to nothing.
An offset counts the elements of a buffer before a place, in row-major order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

from xdsl.dialects.builtin import I64, DenseArrayBase, IntegerAttr, StringAttr, i32, i64
from xdsl.ir import SSAValue
from xdsl.irdl import (
    AnyAttr,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)

from xtir.dialects.core import buffers
from xtir.dialects.core.traits import CallArgument, Convergent, HasExpansion, OpBuilder
from xtir.dialects.gpux.base import GpuOp, constants_of, values_of
from xtir.dialects.support import dtypes

WARPS_IN_GROUP = 4
WARPGROUP_TYPES = (("float16", "float32"), ("bfloat16", "float32"), ("int8", "int32"))
"""The types of the factors and of the sums."""
MOST_COLUMNS = 256
SWIZZLE_BYTES = (32, 64, 128)
MOST_BOX_AXES = 5
LONGEST_BOX = 256
_LAYOUTS = ("mk,nk", "mk,kn", "km,nk", "km,kn")
_ROWS = 16
_DEPTH_BYTES = 32


def _is_shared(value: SSAValue) -> bool:
    return buffers.is_buffer(value) and buffers.scope_of(value).startswith("shared")


def _are_indices(*values: SSAValue) -> bool:
    return all(value.type == dtypes.INDEX for value in values)


def _is_mbarrier(barriers: SSAValue, slot: SSAValue) -> bool:
    return _is_shared(barriers) and buffers.dtype_of(barriers).bytes == 8 and _are_indices(slot)


def is_warpgroup_tile(rows: int, columns: int, element_bytes: int) -> bool:
    """Whether the hardware has a swizzled layout for a tile of this shape."""
    row_bytes = columns * element_bytes
    has_width = row_bytes in SWIZZLE_BYTES or row_bytes % SWIZZLE_BYTES[-1] == 0
    return rows > 0 and columns > 0 and rows % 8 == 0 and has_width


class Factor(NamedTuple):
    """An operand of a warpgroup's product: a window in a buffer that is a row of tiles."""

    buffer: SSAValue
    offset: SSAValue
    tile: tuple[int, int]
    window: tuple[int, int]
    """The rows and the columns of each."""
    is_k_last: bool


@irdl_op_definition
class WarpgroupMmaOp(GpuOp):
    """This lane's part of `a @ b + c`, for the 16 rows of its warp, with both factors in shared memory.

        %d = gpux.warpgroup_mma "mk,kn" tiles [128, 64, 64, 256] %A, %i, %B, %j, %c : (...) -> vector<128xf32>

    The string has the axes of the two factors, and `tiles` the last two extents of their buffers. The sums
    are laid out as those of one `gpux.mma` for each eight columns. Four warps with neighbouring rows and the
    same `b` run it together, after a `gpux.warpgroup_fence`; it is complete after a `gpux.warpgroup_wait`.
    """

    name = "gpux.warpgroup_mma"
    T: ClassVar = VarConstraint("T", AnyAttr())
    layouts = prop_def(StringAttr)
    tiles = prop_def(DenseArrayBase.constr(i64))
    a = operand_def()
    a_offset = operand_def()
    b = operand_def()
    b_offset = operand_def()
    c = operand_def(T)
    result = result_def(T)
    traits = traits_def(Convergent())
    assembly_format = "$layouts `tiles` $tiles operands attr-dict `:` functional-type(operands, results)"
    TAKES: ClassVar[str] = (
        "two shared buffers of float16, bfloat16 or int8, each with an index, 4 to 128 sums of 32 bits, "
        'layouts such as "mk,kn" (for int8, "mk,nk"), and the rows and columns of a tile of each buffer'
    )
    TYPED_ARGUMENT: ClassVar[int | None] = 4
    TAKES_BUFFERS: ClassVar[bool] = True

    @classmethod
    def get(cls, operands: Sequence[SSAValue], layouts: str, tiles: Sequence[int]) -> Self:
        properties = {"layouts": StringAttr(layouts), "tiles": DenseArrayBase.from_list(i64, tiles)}
        return cls.create(operands=operands, result_types=[operands[-1].type], properties=properties)

    @property
    def columns(self) -> int:
        return 2 * dtypes.lanes(self.c.type)

    @property
    def factors(self) -> tuple[Factor, Factor]:
        extents = {"m": _ROWS, "n": self.columns, "k": _DEPTH_BYTES // buffers.dtype_of(self.a).bytes}
        a_rows, a_columns, b_rows, b_columns = self.tiles.get_values()

        def factor(buffer: SSAValue, offset: SSAValue, tile: tuple[int, int], axes: str) -> Factor:
            return Factor(buffer, offset, tile, (extents[axes[0]], extents[axes[1]]), axes[1] == "k")

        a_axes, b_axes = self.layouts.data.split(",")
        left = factor(self.a, self.a_offset, (a_rows, a_columns), a_axes)
        return left, factor(self.b, self.b_offset, (b_rows, b_columns), b_axes)

    def is_well_typed(self) -> bool:
        if not _is_shared(self.a) or not _is_shared(self.b) or buffers.is_buffer(self.c):
            return False
        dtype = buffers.dtype_of(self.a)
        types = dtype.name, dtypes.of(self.c.type).name
        if buffers.dtype_of(self.b) is not dtype or types not in WARPGROUP_TYPES:
            return False
        layouts = _LAYOUTS if dtype.is_float else _LAYOUTS[:1]
        if self.layouts.data not in layouts or len(self.tiles) != 4:
            return False
        if not 0 < self.columns <= MOST_COLUMNS or self.columns % (8 if dtype.is_float else 16):
            return False
        has_tiles = all(is_warpgroup_tile(*factor.tile, dtype.bytes) for factor in self.factors)
        return has_tiles and _are_indices(self.a_offset, self.b_offset)

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "warpgroup_mma", [*self.operands, self.layouts.data, *self.tiles.get_values()]

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        operands = values_of(arguments[:5])
        tiles = constants_of(arguments[6:])
        if len(arguments) != 10 or operands is None or tiles is None or not isinstance(arguments[5], str):
            return None
        return cls.get(operands, arguments[5], tiles)


@irdl_op_definition
class BulkCopyOp(GpuOp):
    """One thread copies a box of a tensor to neighbouring elements of shared memory, with zeros outside it.

        gpux.bulk_copy box [128, 64] %S, %offset, %barriers, %slot, %A, %rows, %columns, %i, %j : ...

    After the tensor come its extents, and then the corner of the box. The bytes count toward an mbarrier,
    and have arrived when the `gpux.mbarrier_wait` for that phase ends.
    """

    name = "gpux.bulk_copy"
    box = prop_def(DenseArrayBase.constr(i64))
    target = operand_def()
    offset = operand_def()
    barriers = operand_def()
    slot = operand_def()
    source = operand_def()
    geometry = var_operand_def()
    assembly_format = "`box` $box operands attr-dict `:` type(operands)"
    TAKES: ClassVar[str] = (
        "a shared buffer and an index, a shared buffer of uint64 and an index, a tensor of the first type, "
        "and for its 2 to 5 axes, the extents and the corner as indices, and a box of 1 to 256 along each"
    )
    TAKES_BUFFERS: ClassVar[bool] = True

    @classmethod
    def get(cls, operands: Sequence[SSAValue], box: Sequence[int]) -> Self:
        return cls.create(operands=operands, properties={"box": DenseArrayBase.from_list(i64, box)})

    @property
    def extents(self) -> tuple[int, ...]:
        return self.box.get_values()

    @property
    def shape(self) -> Sequence[SSAValue]:
        return self.geometry[: len(self.box)]

    @property
    def corner(self) -> Sequence[SSAValue]:
        return self.geometry[len(self.box) :]

    @property
    def bytes(self) -> int:
        return math.prod(self.extents) * buffers.dtype_of(self.target).bytes

    def is_well_typed(self) -> bool:
        if not _is_shared(self.target) or not buffers.is_buffer(self.source):
            return False
        if buffers.dtype_of(self.source) is not buffers.dtype_of(self.target):
            return False
        if not 2 <= len(self.box) <= MOST_BOX_AXES or len(self.geometry) != 2 * len(self.box):
            return False
        if not all(1 <= extent <= LONGEST_BOX for extent in self.extents):
            return False
        return _is_mbarrier(self.barriers, self.slot) and _are_indices(self.offset, *self.geometry)

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return "bulk_copy", [*self.operands, *self.extents]

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        rank = (len(arguments) - 5) // 3
        if rank < 1:
            return None
        operands = values_of(arguments[:-rank])
        box = constants_of(arguments[-rank:])
        if operands is None or box is None:
            return None
        return cls.get(operands, box)


class SynchronizingOp(GpuOp, HasExpansion):
    """Orders what runs in the background. Its call takes its operands."""

    CALL: ClassVar[str]
    TAKES: ClassVar[str] = "nothing"

    def expand(self, emitter: OpBuilder) -> None:
        """What is expanded is done when it is begun."""

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return self.CALL, list(self.operands)

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        operands = values_of(arguments)
        if operands is None or len(operands) != len(cls.get_irdl_definition().operands):
            return None
        return cls.create(operands=operands)


@irdl_op_definition
class WarpgroupFenceOp(SynchronizingOp):
    """Lets the products after it see what has been written to their sums.

    gpux.warpgroup_fence
    """

    name = "gpux.warpgroup_fence"
    assembly_format = "attr-dict"
    traits = traits_def(Convergent())
    CALL: ClassVar[str] = "warpgroup_fence"


@irdl_op_definition
class WarpgroupCommitOp(SynchronizingOp):
    """Makes a group of the warpgroup's products that are in none yet.

    gpux.warpgroup_commit
    """

    name = "gpux.warpgroup_commit"
    assembly_format = "attr-dict"
    traits = traits_def(Convergent())
    CALL: ClassVar[str] = "warpgroup_commit"


@irdl_op_definition
class WarpgroupWaitOp(SynchronizingOp):
    """Waits for the warpgroup's groups of products, apart from the last few.

    gpux.warpgroup_wait 1
    """

    name = "gpux.warpgroup_wait"
    pending = prop_def(IntegerAttr[I64])
    assembly_format = "$pending attr-dict"
    traits = traits_def(Convergent())
    CALL: ClassVar[str] = "warpgroup_wait"
    TAKES: ClassVar[str] = "a constant number of groups, from 0 to 7"

    @classmethod
    def get(cls, pending: int) -> Self:
        return cls.create(properties={"pending": IntegerAttr(pending, i64)})

    def is_well_typed(self) -> bool:
        return 0 <= self.pending.value.data < 8

    def as_call(self) -> tuple[str, list[CallArgument]]:
        return self.CALL, [self.pending.value.data]

    @classmethod
    def from_call(cls, name: str, arguments: Sequence[CallArgument]) -> Self | None:
        match constants_of(arguments):
            case [pending]:
                return cls.get(pending)
        return None


@irdl_op_definition
class AsyncFenceOp(SynchronizingOp):
    """Lets bulk copies and warpgroups see what this thread has written to shared memory.

    gpux.async_fence
    """

    name = "gpux.async_fence"
    assembly_format = "attr-dict"
    CALL: ClassVar[str] = "async_fence"


class MbarrierOp(SynchronizingOp):
    """Works on one element of a shared buffer of `uint64`. A phase ends with its last arrival and byte."""

    barriers = operand_def()
    slot = operand_def()
    number = operand_def(i32)
    assembly_format = "$barriers `[` $slot `]` `,` $number attr-dict `:` type($barriers) `,` type($slot)"
    TAKES: ClassVar[str] = "a shared buffer of uint64, an index and an int32"
    TAKES_BUFFERS: ClassVar[bool] = True

    @classmethod
    def get(cls, barriers: SSAValue, slot: SSAValue, number: SSAValue) -> Self:
        return cls.create(operands=[barriers, slot, number])

    def is_well_typed(self) -> bool:
        return _is_mbarrier(self.barriers, self.slot)


@irdl_op_definition
class MbarrierInitOp(MbarrierOp):
    """Starts phase 0 of an mbarrier that expects so many arrivals in each phase.

    gpux.mbarrier_init %barriers[%slot], %count : memref<4xui64, "shared">, index
    """

    name = "gpux.mbarrier_init"
    CALL: ClassVar[str] = "mbarrier_init"


@irdl_op_definition
class MbarrierArriveOp(MbarrierOp):
    """Arrives at an mbarrier, and has its phase also wait for so many bytes of bulk copies.

    gpux.mbarrier_arrive %barriers[%slot], %bytes : memref<4xui64, "shared">, index
    """

    name = "gpux.mbarrier_arrive"
    CALL: ClassVar[str] = "mbarrier_arrive"


@irdl_op_definition
class MbarrierWaitOp(MbarrierOp):
    """Waits until the phase of an mbarrier no longer has this parity.

    gpux.mbarrier_wait %barriers[%slot], %parity : memref<4xui64, "shared">, index
    """

    name = "gpux.mbarrier_wait"
    CALL: ClassVar[str] = "mbarrier_wait"


SYNCHRONIZING = (
    WarpgroupFenceOp, WarpgroupCommitOp, WarpgroupWaitOp, AsyncFenceOp,
    MbarrierInitOp, MbarrierArriveOp, MbarrierWaitOp,
)  # fmt: skip
