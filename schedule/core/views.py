"""TVM's references, scopes and flags, as views of the IR. They describe one state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.kernels.rewriting import ancestors, is_statement
from xtir.dialects.support.errors import XtirError
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.blocks import instances
from xtir.passes.analysis.regions import image_within, is_covered
from xtir.passes.analysis.scopes import block_dependences
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.lookups import child_blocks, scope_of
from xtir.schedule.core.replacing import Replacement, replaced
from xtir.schedule.core.step import Mark
from xtir.script.nodes.statements import SBlock, Stmt, view_of

_REFERENCED = (tirx.ForOp, stir.BlockOp, FuncOp)


class ScheduleDebugMask(IntFlag):
    VERIFY_SREF_TREE = 1
    VERIFY_CACHED_FLAGS = 2


def parse_debug_mask(mask: str | int) -> int:
    if isinstance(mask, int):
        return mask
    if mask == "none":
        return 0
    if mask == "all":
        return int(ScheduleDebugMask.VERIFY_SREF_TREE | ScheduleDebugMask.VERIFY_CACHED_FLAGS)
    raise XtirError(f'debug_mask must be "all", "none" or an integer, not {mask!r}')


@dataclass(frozen=True)
class StmtSRef:
    """A loop, a block, or the function as the root block. A mark has no `stmt`."""

    _target: Operation | Mark

    @property
    def op(self) -> Operation | None:
        return None if isinstance(self._target, Mark) else self._target

    @property
    def stmt(self) -> Stmt | None:
        return None if self.op is None else view_of(self.op)

    @property
    def parent(self) -> StmtSRef | None:
        if self.op is None:
            return None
        return next((StmtSRef(op) for op in ancestors(self.op) if isinstance(op, _REFERENCED)), None)

    @property
    def seq_index(self) -> int:
        """Its place among the statements beside it, or -1 if there are none."""
        if self.op is None or self.op.parent is None:
            return -1
        statements = [op for op in self.op.parent.ops if is_statement(op) and op.name != "func.return"]
        if len(statements) < 2:
            return -1
        return statements.index(self.op)

    @staticmethod
    def inline_mark() -> StmtSRef:
        return StmtSRef(Mark.INLINE)

    @staticmethod
    def root_mark() -> StmtSRef:
        return StmtSRef(Mark.ROOT)


class DepKind(IntEnum):
    """What calls touch is known here too, so no dependence is `OPAQUE`."""

    RAW = 0
    WAW = 1
    WAR = 2
    OPAQUE = 3


@dataclass(frozen=True)
class Dependency:
    src: StmtSRef
    dst: StmtSRef
    kind: DepKind


class SBlockScope:
    """The dependences between the child blocks of one block, buffer by buffer."""

    def __init__(self, scope: Operation) -> None:
        found = block_dependences(child_blocks(scope))
        self._all = [Dependency(StmtSRef(src), StmtSRef(dst), DepKind[kind]) for src, dst, kind in found]

    def get_deps_by_src(self, block: StmtSRef) -> list[Dependency]:
        return [dependency for dependency in self._all if dependency.src == block]

    def get_deps_by_dst(self, block: StmtSRef) -> list[Dependency]:
        return [dependency for dependency in self._all if dependency.dst == block]


class CachedFlags(NamedTuple):
    affine_binding: bool
    """The loops take the axes over a box."""
    region_cover: bool
    """Whatever it reads from an earlier block of its scope has been written in the loops that they share."""
    stage_pipeline: bool
    """All its child blocks have `region_cover`, and none overwrites what an earlier one reads."""


def _covered(block: stir.BlockOp, analysis: Analysis) -> bool:
    scope = scope_of(block)
    for read in analysis.accesses(block):
        if read.writes:
            continue
        writes = [a for a in analysis.accesses_to(read.buffer) if a.writes and scope.is_ancestor(a.op)]
        earlier = [write for write in writes if not block.is_ancestor(write.op) and write.before(read)]
        if earlier and not is_covered(read, max(map(read.shared_depth, earlier)), earlier):
            return False
    return True


def flags_of(block: Operation) -> CachedFlags:
    analysis = Analysis(block)
    children = child_blocks(block)
    pipeline = all(_covered(child, analysis) for child in children)
    pipeline &= all(kind != "WAR" for *_, kind in block_dependences(children))
    if not isinstance(block, stir.BlockOp):
        return CachedFlags(True, True, pipeline)
    site, values = instances(analysis, block)
    image = image_within(values, site, analysis.inside(scope_of(block).regions[0].block))
    return CachedFlags(image is not None and image.once, _covered(block, analysis), pipeline)


class ScheduleState:
    """Nothing is cached from step to step: each answer is derived from the module when it is asked for."""

    def __init__(
        self, mod: PrimFunc | IRModule, *, debug_mask: str | int = "none", enable_check: bool = True
    ) -> None:
        self.mod = IRModule.of(mod)
        self.debug_mask = parse_debug_mask(debug_mask)
        self.enable_check = enable_check
        self.on_replace: Callable[[FuncOp, Replacement], None] | None = None
        """Tells the schedule that this state is from. It may refuse."""
        self._successors: dict[Operation, Operation] = {}

    def get_sref(self, stmt: object) -> StmtSRef | None:
        """None if `stmt` is not a loop, a block or a function of this module."""
        if isinstance(stmt, PrimFunc) or (isinstance(stmt, Stmt) and stmt.ops):
            stmt = stmt.op
        if isinstance(stmt, Mark):
            return StmtSRef(stmt)
        if isinstance(stmt, _REFERENCED) and any(
            func.op.is_ancestor(stmt) for func in self.mod.functions.values()
        ):
            return StmtSRef(stmt)
        return None

    def _current(self, op: Operation | None) -> Operation | None:
        """A reference follows its statement through this state's `replace`."""
        while op is not None and op in self._successors:
            op = self._successors[op]
        return op

    def _block_of(self, sref: StmtSRef) -> Operation:
        op = self._current(sref.op) if isinstance(sref, StmtSRef) else None
        if not isinstance(op, stir.BlockOp | FuncOp):
            raise XtirError("expected the reference to a block")
        return op

    def get_sblock_scope(self, block_sref: StmtSRef) -> SBlockScope:
        return SBlockScope(self._block_of(block_sref))

    def get_cached_flags(self, block_sref: StmtSRef) -> CachedFlags:
        return flags_of(self._block_of(block_sref))

    _get_cached_flags = get_cached_flags

    def replace(
        self, src_sref: StmtSRef, tgt_stmt: Stmt, block_sref_reuse: Mapping[SBlock, SBlock] | None = None
    ) -> None:
        """Put an `SBlock` in the place of a block, or a `For` or an `SBlockRealize` in that of a loop.

        The result is verified, but not proved to compute the same, and no trace records it. A statement from
        another function uses the buffers and the variables that have its names. The handles on a block that
        is a key of `block_sref_reuse` go to the block that is its value.
        """
        source = self._current(src_sref.op) if isinstance(src_sref, StmtSRef) else None
        if source is None or self.get_sref(source) is None:
            raise ScheduleError("replace needs the reference to a loop or a block of this state's module")
        try:
            replacement = replaced(source, tgt_stmt, block_sref_reuse or {})
        except XtirError as error:
            raise ScheduleError(f"replace fails: {error.message}", source) from None
        old = edits.outermost(source)
        assert isinstance(old, FuncOp)
        if self.on_replace is not None:
            self.on_replace(old, replacement)
        self._successors |= replacement.successors
        self.mod = self.mod.with_functions({old.sym_name.data: PrimFunc(replacement.function)})
