"""The passes from annotated tensors to the function that each rank runs, in their order."""

from xtir.passes.dist.legalize_redistribute import LegalizeRedistribute
from xtir.passes.dist.lower_dist_ir import LowerDistIR
from xtir.passes.dist.lower_global_view_to_local_view import LowerGlobalViewToLocalView
from xtir.passes.dist.lower_to_rank import LowerToRank
from xtir.passes.dist.propagate_sharding import PropagateSharding

__all__ = [
    "PropagateSharding",
    "LegalizeRedistribute",
    "LowerGlobalViewToLocalView",
    "LowerDistIR",
    "LowerToRank",
]
