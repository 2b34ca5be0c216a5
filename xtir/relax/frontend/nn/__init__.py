"""Models as classes of layers, in PyTorch's manner. `export_tvm` traces them into Relax functions."""

from xtir.relax.frontend.nn import core, modules, op, spec
from xtir.relax.frontend.nn.core import (
    Effect,
    Module,
    ModuleDict,
    ModuleList,
    Parameter,
    ParameterDict,
    ParameterList,
    Tensor,
)
from xtir.relax.frontend.nn.modules import (
    GELU,
    Conv1D,
    Conv2D,
    Conv3D,
    ConvTranspose1D,
    Embedding,
    GroupNorm,
    IOEffect,
    KVCache,
    LayerNorm,
    Linear,
    ReLU,
    RMSNorm,
    SiLU,
)
from xtir.relax.frontend.nn.op import *  # noqa: F403
from xtir.relax.frontend.nn.visitor import Mutator

__all__ = [
    "GELU", "Conv1D", "Conv2D", "Conv3D", "ConvTranspose1D", "Effect", "Embedding", "GroupNorm", "IOEffect",
    "KVCache", "LayerNorm", "Linear", "Module", "ModuleDict", "ModuleList", "Mutator", "Parameter",
    "ParameterDict", "ParameterList", "RMSNorm", "ReLU", "SiLU", "Tensor", "core", "modules", "op", "spec",
]  # fmt: skip
__all__ += op.__all__
