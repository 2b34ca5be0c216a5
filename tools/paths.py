"""The types of the options that name files. They keep a command from writing over what it reads."""

from __future__ import annotations

import argparse
import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager

RANK = "{rank}"
"""In the name of an artifact: each rank of a mesh has a file of its own."""


class InputPath(str):
    """A file that the command reads."""


class OutputPath(str):
    """A file that the command writes or updates."""


def _given(options: argparse.Namespace, kind: type[str]) -> list[tuple[str, str]]:
    """Each path of a kind, with its option as the user writes it."""
    found: list[tuple[str, str]] = []
    for name, value in vars(options).items():
        paths = value if isinstance(value, list) else [value]
        for path in paths:
            if isinstance(path, kind):
                found.append((path, f"--{name.replace('_', '-')}"))
    return found


def _files_behind(path: str, with_model_data: bool) -> list[str]:
    """All that is read for an input: the file of each rank, or a model and its external data."""
    if RANK in path:
        return [path, *glob.glob(glob.escape(path).replace(RANK, "[0-9]*"))]
    if with_model_data and path.lower().endswith(".onnx") and os.path.isfile(path):
        from xtir.importers.onnx.files import external_files

        return [path, *external_files(path)]
    return [path]


@contextmanager
def guarded(options: argparse.Namespace) -> Iterator[None]:
    """Refuse options that would lose a file, and guard the files that the command comes to later."""
    from xtir.dialects.support.files import guarding_inputs, will_read, will_write

    outputs = _given(options, OutputPath)
    with guarding_inputs():
        for path, _ in _given(options, InputPath):
            for file in _files_behind(path, with_model_data=bool(outputs)):
                will_read(file)
        for path, option in outputs:
            will_write(path, option)
        yield
