"""What a caller sees of a function, be it a PrimFunc or a Relax function, compiled or not."""

from xtir.dialects.signature.arrays import RemoteArray, source_of_copy
from xtir.dialects.signature.leaves import Argument, Leaf
from xtir.dialects.signature.signature import CalleeOperand, Ranks, Signature, Sizes, Tree

__all__ = [
    "Argument",
    "CalleeOperand",
    "Leaf",
    "Ranks",
    "RemoteArray",
    "Signature",
    "Sizes",
    "Tree",
    "source_of_copy",
]
