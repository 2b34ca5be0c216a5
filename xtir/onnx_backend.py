"""The standard `onnx.backend` interface: this module is a back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import xtir
from xtir.importers.onnx import from_onnx

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _array(value: object) -> object:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _output(value: object) -> Any:
    """A sequence is a list."""
    return list(map(np.asarray, value)) if isinstance(value, tuple) else np.asarray(value)


class BackendRep(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, target: str, options: Mapping[str, Any]) -> None:
        self.executable = xtir.compile(from_onnx(model), target, **options)
        self._names = [info.name for info in model.graph.output]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is one array, a list in the model's order, or a dict. The outputs also go by name."""
        if isinstance(inputs, Mapping):
            found = self.executable(**{name: _array(value) for name, value in inputs.items()})
        else:
            found = self.executable(*map(_array, inputs if isinstance(inputs, list | tuple) else [inputs]))
        outputs = [found] if len(self._names) == 1 else found
        return base.namedtupledict("Outputs", self._names)(*map(_output, outputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device in ("CUDA", "CUDA:0") and xtir.cuda().exist)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            from_onnx(model)
        except xtir.XtirError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """`target`, and the other arguments of `xtir.compile`, are passed on. Others have no effect."""
        if not cls.supports_device(device):
            raise xtir.XtirError(
                f'the device must be "CPU", or "CUDA" on a machine with a GPU; not {device!r}'
            )
        target = kwargs.get("target", "llvm" if device == "CPU" else "cuda")
        return BackendRep(model, target, {key: kwargs[key] for key in _OPTIONS if key in kwargs})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs)))
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


_OPTIONS = ("relax_pipeline", "tir_pipeline", "progress", "emulate", "database")
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
