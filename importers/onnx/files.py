"""Reads a model and its weights."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.node import dtype_name
from xtir.script.ir_builder.relax.expr import Constant, const

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from onnx import GraphProto, ModelProto, TensorProto

ModelSource: TypeAlias = "ModelProto | GraphProto | bytes | str | os.PathLike[str]"
"""A model, its graph, its serialized form, or the path of its file."""

_HUB_REPOSITORY = re.compile(r"(models|datasets|spaces)--.+")
"""The folder of one repository in the Hugging Face cache."""


def read_model(source: ModelSource) -> tuple[ModelProto, str | None]:
    """The model, without its external data, and its path if it has one."""
    try:
        import onnx
    except ImportError:
        raise XtirError(
            'reading an ONNX model needs the onnx package; install xtir with the extra "onnx"'
        ) from None

    if isinstance(source, onnx.GraphProto):
        return onnx.helper.make_model(source), None
    path = None
    if isinstance(source, onnx.ModelProto):
        model = source
    elif isinstance(source, bytes):
        model = _decode(source)
    elif isinstance(source, str | os.PathLike):
        path = os.fsdecode(source)
        model = _decode(path)
    else:
        raise XtirError(f"expected an ONNX model or the path of one, not {type(source).__name__}")

    if not model.graph.output:
        raise _unreadable(path, "it has no outputs; is it cut short?")
    if not model.opset_import:
        raise _unreadable(path, "it has no opset; is it cut short?")
    return model, path


def _decode(source: bytes | str) -> ModelProto:
    """The model in some bytes, or in the file at a path."""
    import onnx
    from google.protobuf.message import DecodeError

    path = source if isinstance(source, str) else None
    try:
        if isinstance(source, bytes):
            return onnx.load_model_from_string(source)
        return onnx.load_model(source, "protobuf", load_external_data=False)
    except OSError as error:
        raise XtirError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise _unreadable(path, "it is cut short, or is not an ONNX model") from None


def _unreadable(path: str | None, reason: str) -> XtirError:
    return XtirError(f"cannot read {path or 'the model'}: {reason}")


def _tensors(message: Message) -> Iterator[TensorProto]:
    """Every tensor in a part of a model, at any depth."""
    from google.protobuf.message import Message
    from onnx import TensorProto

    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if isinstance(value, Message):
            yield from _tensors(value)
        elif field.message_type is not None:
            for repeated in value:
                yield from _tensors(repeated)


def _location(tensor: TensorProto) -> str | None:
    """The name of the file that has a tensor's data, if the model itself does not."""
    if tensor.data_location != tensor.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return os.fsdecode(entries.get("location", ""))


def external_files(path: str | os.PathLike[str]) -> list[str]:
    """The paths of the files that a model names for its data, whether or not they exist or may be read."""
    model, _ = read_model(path)
    locations = dict.fromkeys(_location(tensor) for tensor in _tensors(model))
    folder = os.path.dirname(path)
    return [os.path.join(folder, name) for name in locations if name and "\0" not in name]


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
    leaves_folder = os.path.normpath(location).split(os.sep)[0] == os.pardir
    if os.path.isabs(location) or leaves_folder:
        raise ValueError(f"{location} must be a relative path that stays in the model's folder")
    file = Path(os.path.realpath(model.parent / location))
    if not any(file.is_relative_to(folder) for folder in _data_folders(model)):
        raise ValueError(f"{location} is a link to {file}, outside the model's folder; copy the file there")
    if not file.is_file():
        raise ValueError(f"there is no file {model.parent / location}")
    return file


def _external_array(tensor: TensorProto, file: Path) -> np.ndarray:
    """The data of a tensor, read from `file` in place of the location that the tensor names."""
    import onnx

    resolved = onnx.TensorProto()
    resolved.CopyFrom(tensor)
    for entry in resolved.external_data:
        if entry.key == "location":
            entry.value = file.name
    return onnx.numpy_helper.to_array(resolved, str(file.parent))


def read_tensor(tensor: TensorProto, model_path: str | None) -> Constant:
    """A tensor as a constant. External data is found from the model's path."""
    import onnx

    dtype = dtype_name(tensor.data_type)
    if onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name != dtype:
        raise XtirError(f"onnx {onnx.__version__} misreads {dtype} data; upgrade the onnx package")
    location = _location(tensor)
    if location is not None and model_path is None:
        raise XtirError(
            f"the data of {tensor.name} is in another file; pass the model's path, or load it with onnx.load"
        )
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("its shape is negative")
        if location is None or model_path is None:
            return const(onnx.numpy_helper.to_array(tensor))
        file = _data_file(Path(model_path), location)
        return const(_external_array(tensor, file))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError, MemoryError) as error:
        raise XtirError(f"cannot read the data of {tensor.name or 'a tensor'}: {error}") from None
