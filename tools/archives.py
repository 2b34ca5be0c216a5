"""Reads and writes .npz files, without pickles."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy

from xtir.dialects.errors import XtirError
from xtir.dialects.files import read_bytes, write_whole

Array = np.ndarray[Any, Any]


def read_archive(path: str) -> dict[str, Array]:
    data, arrays, part = read_bytes(path), {}, "it"
    if not data.startswith(b"PK"):
        raise XtirError(f"cannot read {path}: it is not an .npz file; write one with numpy.savez")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.namelist():
                part = member.removesuffix(".npy")
                with archive.open(member) as stream:
                    arrays[part] = npy.read_array(stream, allow_pickle=False)
    except Exception as error:  # damage shows as any error of zipfile, its codecs or NumPy's header parser
        problem = "holds Python objects" if "allow_pickle" in str(error) else f"is damaged ({error})"
        raise XtirError(f"cannot read {path}: {part} {problem}") from None
    return arrays


def write_archive(path: str, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez`, whose own keywords would clash with an array named `file`."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)
    write_whole(path, data.getvalue())
