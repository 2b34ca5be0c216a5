"""Reads and writes .npz files, without pickles."""

from __future__ import annotations

import io
import math
import os
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.lib import format as npy

from xtir.dialects.errors import XtirError
from xtir.dialects.files import read_bytes, write_whole

Array = np.ndarray[Any, Any]
Region = Callable[[str, tuple[int, ...]], tuple[slice, ...]]
_CHUNK = 1 << 22


def _read_part(stream: Any, choose: Callable[[tuple[int, ...]], tuple[slice, ...]]) -> Array:
    """Some rows at a time, so that the rest of the array is never in memory."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, is_transposed, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("allow_pickle")
    step = -1 if is_transposed else 1
    (rows, *rest), (_, *row) = choose(shape)[::step] or [slice(0, 1)], shape[::step] or [1]
    found = np.empty([part.stop - part.start for part in (rows, *rest)], dtype)
    row_bytes = math.prod(row) * dtype.itemsize
    stream.seek(rows.start * row_bytes, io.SEEK_CUR)
    for first in range(0, len(found), count := max(_CHUNK // max(row_bytes, 1), 1)):
        chunk = found[first : first + count]
        chunk[...] = np.frombuffer(stream.read(len(chunk) * row_bytes), dtype).reshape(len(chunk), *row)[
            :, *rest
        ]
    return (found.T if is_transposed else found) if shape else found.reshape(())


def read_archive(path: str, region: Region | None = None) -> dict[str, Array]:
    """With `region`, only the part that it gives for each array's name and shape."""
    in_place = region is not None and os.path.isfile(path) and zipfile.is_zipfile(path)
    data, arrays, part = b"PK" if in_place else read_bytes(path), {}, "it"
    if not data.startswith(b"PK"):
        raise XtirError(f"cannot read {path}: it is not an .npz file; write one with numpy.savez")
    try:
        with zipfile.ZipFile(path if in_place else io.BytesIO(data)) as archive:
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
        problem = "holds Python objects" if "allow_pickle" in str(error) else f"is damaged ({error})"
        raise XtirError(f"cannot read {path}: {part} {problem}") from None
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
