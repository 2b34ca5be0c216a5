"""Loads a model, and feeds it tokens."""

import hashlib
import json
import mmap
import os
from contextlib import suppress
from functools import cached_property  # noqa: TID251
from importlib import metadata
from pathlib import Path

import numpy as np

import xtir

from . import checkpoints
from .checkpoints import LlamaError

MOST_TOKENS_OF_A_CALL = 512


def build(path, **options):
    """The executable, and what its caller has to know."""
    from .model import compile_model

    checkpoint = checkpoints.read(path)
    executable, facts = compile_model(checkpoint, **options)
    return executable, facts | {"text": checkpoint.text}


def build_into(entry, stamp, path, target):
    executable, facts = build(path, target=target)
    entry.with_suffix(".json").unlink(missing_ok=True)
    executable.export_library(entry)
    entry.with_suffix(".json").write_text(json.dumps(facts | {"stamp": stamp}))


def cache_folder():
    """A part of xtir's cache, if that is on and can be written."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "xtir")
    if given := os.environ.get("XTIR_CACHE_DIR", usual):
        folder = Path(given, "llama").expanduser()
        with suppress(OSError):
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return None


def cached(folder, path, target):
    """The artifact has the packed weights. They are mapped from it, and the model's own file is not read."""
    machine = xtir.target.Target(target)
    key = repr((path.resolve(), machine.attrs, machine.num_cores))
    entry = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.xtir"
    files = [*(path.iterdir() if path.is_dir() else [path]), *Path(__file__).parent.glob("*.py")]
    states = [(file.name, file.stat().st_size, file.stat().st_ctime_ns) for file in sorted(files)]
    stamp = repr((metadata.version("xtir"), states))

    def stored():
        facts = json.loads(entry.with_suffix(".json").read_bytes())
        if facts["stamp"] != stamp:
            raise LlamaError("it changed while it was compiled")
        return xtir.load(entry, mapped=True), facts

    with suppress(OSError, ValueError, LlamaError, xtir.XtirError):
        return stored()
    import loky

    # The compiler's memory goes when its process ends. xtir's own cache would only keep the weights again.
    with loky.ProcessPoolExecutor(1, env={"XTIR_CACHE_DIR": ""}) as pool:
        pool.submit(build_into, entry, stamp, path, target).result()
    return stored()


class Llama:
    """A model, with the keys and values of the `length` tokens that it has been fed."""

    def __init__(self, executable, facts, context):
        self.executable = executable
        self.facts = facts
        self.context = context or facts["context"]
        self.length = 0
        heads, size, dtype = facts["cache"]
        self.caches = tuple(self.zeros((2, count, self.context, size), dtype) for count in heads)

    def zeros(self, shape, dtype):
        """On the host, only the pages that tokens reach take memory."""
        try:
            pages = mmap.mmap(
                -1, int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE
            )
        except (OSError, OverflowError):
            raise LlamaError(f"there is no memory for a context of {self.context} tokens") from None
        array = np.frombuffer(pages, dtype).reshape(shape)
        device = self.executable.device
        return array if device is None else xtir.runtime.tensor(array, device)

    @classmethod
    def load(cls, path, *, context=None, target="llvm", emulate=False, sharded=False):
        """From a GGUF file or a Hugging Face folder. `context` defaults to the length that it was trained on.

        `emulate` runs the code for a GPU on xtir's GPU executor. With `sharded`, each MPI rank has a part of
        the model, and all must make the same calls.
        """
        path = Path(path).expanduser()
        if context is not None and context < 1:
            raise LlamaError(f"a context needs room for at least one token, not {context}")
        try:
            if sharded:
                from mpi4py.MPI import COMM_WORLD

                found = build(path, target=target, rank=COMM_WORLD.rank, ranks=COMM_WORLD.size)
            elif xtir.target.Target(target).kind == "llvm" and (folder := cache_folder()):
                found = cached(folder, path, target)
            else:
                found = build(path, target=target, emulate=emulate)
        except (LlamaError, xtir.XtirError, OSError) as error:
            raise LlamaError(f"cannot load {path}: {getattr(error, 'strerror', error)}") from None
        return cls(*found, context)

    @cached_property
    def tokenizer(self):
        from .tokenizer import Tokenizer

        return Tokenizer(self.facts["text"])

    def feed(self, ids):
        """Append tokens to the cache, and give the logits of the one that follows."""
        ids = np.asarray(ids)
        vocabulary = self.facts["vocabulary"]
        if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu":
            raise LlamaError("feed takes a list of one or more integers")
        if ids.min() < 0 or ids.max() >= vocabulary:
            raise LlamaError(
                f"the ids of tokens go from 0 to {vocabulary - 1}, not {ids.min()} to {ids.max()}"
            )
        if self.length + len(ids) > self.context:
            raise LlamaError(
                f"the context is full: it has {self.length} of {self.context} tokens, and cannot take "
                f"{len(ids)} more; reset it, or load the model with a longer one"
            )
        end = self.length
        for start in range(0, len(ids), MOST_TOKENS_OF_A_CALL):
            part = ids[start : start + MOST_TOKENS_OF_A_CALL].astype("int32")
            end += len(part)
            logits = self.executable["feed"](part, (end,), self.caches)
        self.length = end
        return np.asarray(logits.numpy())[0]

    def reset(self):
        self.length = 0
