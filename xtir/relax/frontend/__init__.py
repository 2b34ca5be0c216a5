"""Ways to bring a model: `nn` builds one from modules, and `onnx` imports one."""

from xtir.relax.frontend import nn
from xtir.relax.frontend.common import detach_params

__all__ = ["detach_params", "nn"]
