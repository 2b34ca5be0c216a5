"""Reads a model and its weights."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.node import dtype_name
from xtir.script.ir_builder.relax.expr import Constant, const

_HUB_REPOSITORY = re.compile(r"(models|datasets|spaces)--.+")
"""The folder of one repository in the Hugging Face cache."""


def read_model(model: Any) -> tuple[Any, str | None]:
    """The `ModelProto` for a path, bytes or a proto, and the path if there is one."""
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
    return model, path


def _tensors(message: Any) -> Iterator[Any]:
    """Every tensor in a part of a model, at any depth."""
    from google.protobuf.message import Message
    from onnx import TensorProto

    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors(part)


def _location(tensor: Any) -> str | None:
    """The name of the file that has a tensor's data, if the model itself does not."""
    if tensor.data_location != tensor.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return os.fsdecode(entries.get("location", ""))


def external_files(path: str | os.PathLike[str]) -> list[str]:
    """The paths of the files that a model names for its data, whether or not they exist or may be read."""
    model, _ = read_model(path)
    locations = dict.fromkeys(_location(tensor) for tensor in _tensors(model))
    return [os.path.join(os.path.dirname(path), name) for name in locations if name and "\0" not in name]


def _data_folders(model: Path) -> list[Path]:
    """Where a model's data may really lie: beside its path, beside its file, or in its cache's blobs.

    A `blobs` that is itself a link is not followed, since the model could have brought it along.
    """
    beside = [Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent]
    blobs: list[Path] = []
    for folder in beside:
        for parent in folder.parents:
            if _HUB_REPOSITORY.fullmatch(parent.name):
                blobs += [parent / "blobs", parent.parent / "blobs"]
    return beside + blobs


def _data_file(model: Path, location: str) -> Path:
    """The file that a model means by `location`, with no links left in its path."""
    if os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        raise ValueError(f"{location} must be a relative path that stays in the model's folder")
    file = Path(os.path.realpath(model.parent / location))
    if not any(file.is_relative_to(folder) for folder in _data_folders(model)):
        raise ValueError(f"{location} is a link to {file}, outside the model's folder; copy the file there")
    if not file.is_file():
        raise ValueError(f"there is no file {model.parent / location}")
    return file


def _external_array(tensor: Any, file: Path) -> Any:
    import onnx

    resolved = onnx.TensorProto()
    resolved.CopyFrom(tensor)
    for entry in resolved.external_data:
        if entry.key == "location":
            entry.value = file.name
    return onnx.numpy_helper.to_array(resolved, str(file.parent))


def read_tensor(tensor: Any, path: str | None) -> Constant:
    """`path` is that of the model."""
    import onnx

    dtype = dtype_name(tensor.data_type)
    if onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name != dtype:
        raise XtirError(f"onnx {onnx.__version__} misreads {dtype} data; upgrade the onnx package")
    location = _location(tensor)
    if location is not None and path is None:
        raise XtirError(
            f"the data of {tensor.name} is in another file; pass the model's path, or load it with onnx.load"
        )
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("its shape is negative")
        if location is None or path is None:
            return const(onnx.numpy_helper.to_array(tensor))
        return const(_external_array(tensor, _data_file(Path(path), location)))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError, MemoryError) as error:
        raise XtirError(f"cannot read the data of {tensor.name or 'a tensor'}: {error}") from None
