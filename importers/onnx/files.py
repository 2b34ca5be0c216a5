"""Reads a model and its weights."""

from __future__ import annotations

import os
from typing import Any

from xtir.dialects.errors import XtirError
from xtir.importers.onnx.node import dtype_name
from xtir.script.ir_builder.relax.expr import Constant, const


def read_model(model: Any) -> tuple[Any, str | None]:
    """The `ModelProto` for a path, bytes or a proto, and the folder that has its external data."""
    try:
        import onnx
    except ImportError:
        raise XtirError(
            'reading an ONNX model needs the onnx package; install xtir with the extra "onnx"'
        ) from None
    from google.protobuf.message import DecodeError

    if isinstance(model, onnx.GraphProto):
        return onnx.helper.make_model(model), None
    path = os.fsdecode(model) if isinstance(model, str | os.PathLike) else None
    if path is None and not isinstance(model, onnx.ModelProto | bytes):
        raise XtirError(f"expected an ONNX model or the path of one, not {type(model).__name__}")
    try:
        if path is not None:
            model = onnx.load_model(path, "protobuf", load_external_data=False)
        elif isinstance(model, bytes):
            model = onnx.load_model_from_string(model)
    except OSError as error:
        raise XtirError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise XtirError(
            f"cannot read {path or 'the model'}: it is cut short, or is not an ONNX model"
        ) from None
    assert isinstance(model, onnx.ModelProto)
    if not model.graph.output or not model.opset_import:
        missing = "opset" if model.graph.output else "outputs"
        raise XtirError(f"cannot read {path or 'the model'}: it has no {missing}; is it cut short?")
    return model, None if path is None else os.path.dirname(os.path.abspath(path))


def read_tensor(tensor: Any, folder: str | None) -> Constant:
    import onnx.external_data_helper

    dtype_name(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor) and folder is None:
        raise XtirError(
            f"the data of {tensor.name} is in another file; pass the model's path, or load it with onnx.load"
        )
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("its shape is negative")
        return const(onnx.numpy_helper.to_array(tensor, folder or ""))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError, MemoryError) as error:
        raise XtirError(f"cannot read the data of {tensor.name or 'a tensor'}: {error}") from None
