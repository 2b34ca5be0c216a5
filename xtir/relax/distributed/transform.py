"""The passes from annotated tensors to the function that each rank runs, in their order."""

from xtir.passes.relax.legalize_redistribute import LegalizeRedistribute
from xtir.passes.relax.lower_dist_ir import LowerDistIR
from xtir.passes.relax.lower_global_view_to_local_view import LowerGlobalViewToLocalView
from xtir.passes.relax.lower_to_rank import LowerToRank
from xtir.passes.relax.propagate_sharding import PropagateSharding

__all__ = [
    "PropagateSharding",
    "LegalizeRedistribute",
    "LowerGlobalViewToLocalView",
    "LowerDistIR",
    "LowerToRank",
]
