"""Reads and writes .npz files, without pickles."""

from __future__ import annotations

import io
import math
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.files import read_bytes, write_whole

Array = np.ndarray[Any, Any]
Region = Callable[[str, tuple[int, ...]], tuple[slice, ...]]
_CHUNK = 1 << 22


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if npy.read_magic(stream) == (1, 0):
        return npy.read_array_header_1_0(stream)
    return npy.read_array_header_2_0(stream)


def _read_rows(
    stream: IO[bytes], shape: Sequence[int], dtype: np.dtype[Any], region: Sequence[slice]
) -> Array:
    """Some rows at a time, so that the rest of the array is never in memory."""
    found = np.empty([part.stop - part.start for part in region], dtype)
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    rows_in_chunk = max(_CHUNK // max(row_bytes, 1), 1)
    stream.seek(region[0].start * row_bytes, io.SEEK_CUR)
    for first in range(0, len(found), rows_in_chunk):
        chunk = found[first : first + rows_in_chunk]
        rows = np.frombuffer(stream.read(len(chunk) * row_bytes), dtype).reshape(len(chunk), *shape[1:])
        chunk[...] = rows[:, *region[1:]]
    return found


def _read_part(stream: IO[bytes], choose: Callable[[tuple[int, ...]], tuple[slice, ...]]) -> Array:
    shape, is_transposed, dtype = _read_header(stream)
    if dtype.hasobject:
        raise ValueError("allow_pickle")
    region = choose(shape)
    if not shape:
        return _read_rows(stream, [1], dtype, [slice(0, 1)]).reshape(())
    if is_transposed:
        return _read_rows(stream, shape[::-1], dtype, region[::-1]).T
    return _read_rows(stream, shape, dtype, region)


def _source(path: str, in_parts: bool) -> str | IO[bytes]:
    if in_parts and os.path.isfile(path) and zipfile.is_zipfile(path):
        return path
    data = read_bytes(path)
    if not data.startswith(b"PK"):
        raise XtirError(f"cannot read {path}: it is not an .npz file; write one with numpy.savez")
    return io.BytesIO(data)


def read_archive(path: str, region: Region | None = None) -> dict[str, Array]:
    """With `region`, only the part that it gives for each array's name and shape."""
    source = _source(path, in_parts=region is not None)
    arrays: dict[str, Array] = {}
    part = "it"
    try:
        with zipfile.ZipFile(source) as archive:
            for member in archive.namelist():
                part = member.removesuffix(".npy")
                with archive.open(member) as stream:
                    if region is None:
                        arrays[part] = npy.read_array(stream, allow_pickle=False)
                    else:
                        arrays[part] = _read_part(stream, partial(region, part))
    except XtirError:
        raise
    except Exception as error:  # damage shows as any error of zipfile, its codecs or NumPy's header parser
        if "allow_pickle" in str(error):
            raise XtirError(f"cannot read {path}: {part} holds Python objects") from None
        raise XtirError(f"cannot read {path}: {part} is damaged ({error})") from None
    return arrays


def write_archive(path: str, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez`, whose own keywords would clash with an array named `file`."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, array in arrays.items():
            if "\0" in name:  # a zip file would cut the name short
                raise XtirError(f"cannot write {path}: an .npz file cannot hold the name {name!r}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)
    write_whole(path, data.getvalue())
