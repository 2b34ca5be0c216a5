"""The preconditions on a block's buffers."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core.indexed import show
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, Context, is_temporary, users_of, variables_in
from xtir.passes.analysis.images import Image
from xtir.passes.analysis.regions import bounding_image, image_within, is_covered
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.primitives.checks import remedies


def require_temporary(buffer: SSAValue, scope: Operation, block: stir.BlockOp) -> None:
    if not is_temporary(buffer) or not scope.is_ancestor(buffer.owner):
        name = name_of(buffer)
        problem = f"needs a temporary, but {describe(block)} writes {name}, an output of {describe(scope)}"
        raise ScheduleError(
            problem,
            block,
            remedy=(
                remedies.cache_write_first(block),
                f"Make {name} a temporary, or leave the block as it is.",
            ),
        )


def require_transparent(buffer: SSAValue) -> None:
    """The indices into the buffer are about to change, so no call may have its address."""
    for user in users_of(buffer):
        if isinstance(user, tirx.OpaqueAccessOp | tirx.OpaqueOp | tirx.AddressOp | tirx.OffsetOp):
            problem = (
                f"cannot rewrite the accesses to {name_of(buffer)}, as some are a call's or an annotation's"
            )
            remedy = remedies.earlier(
                "Do this step before tensorize and annotate_buffer_access.",
                "tensorize",
                "annotate_buffer_access",
            )
            raise ScheduleError(problem, user, remedy=remedy)


def written_region(block: stir.BlockOp, writes: Sequence[Access], context: Context) -> Image:
    """Exactly what `writes` set in one pass through a region, so that no other element is copied back."""
    images = [image_within(write.indices, write, context) for write in writes]
    bounds = [image or bounding_image([write], context) for image, write in zip(images, writes)]
    for image in reversed(images):
        if image is not None and all(
            other is image or image.includes(other, context.facts) for other in bounds
        ):
            return image
    indexing = [
        number for number, axis in enumerate(block.axes) if axis.var in variables_in(writes[-1].op.exprs)
    ]
    raise ScheduleError(
        f"cannot tell exactly which elements of {writes[0]} {describe(block)} writes",
        writes[-1].op,
        detail=(
            f"The values of [{show(*writes[-1].indices)}] do not fill a box, "
            "and the copy back would overwrite the rest of it."
        ),
        remedy=remedies.reindex_cache_write(block, str(writes[0]), indexing),
    )


def require_own_values(block: stir.BlockOp, accesses: Sequence[Access], depth: int) -> None:
    """The block is about to get a fresh buffer, so it must write each element before it reads it."""
    for access in accesses:
        if not access.writes and not is_covered(access, depth, accesses):
            raise ScheduleError(
                f"would lose the old values of {access}, which {describe(block)} may read",
                access.op,
                remedy=(
                    remedies.cache_instead(block, "cache_inplace", str(access)),
                    remedies.earlier(
                        "Do this step while the block still has its init.", "decompose_reduction"
                    )
                    if block.init is None
                    else "",
                ),
            )
