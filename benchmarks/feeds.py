"""The inputs of each model of exports.py, at several sizes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from architectures import ARCHITECTURES
from exports import photograph
from numpy.random import Generator

Feed = dict[str, Any]


def piper(random: Generator) -> Iterator[Feed]:
    for length in (15, 52, 121):
        ids = random.integers(14, 60, (1, length))
        ids[:, 1::2] = 0
        no_noise = np.array([0, 1, 0], "float32")
        yield {"input": ids, "input_lengths": np.array([length]), "scales": no_noise}


def kokoro(random: Generator) -> Iterator[Feed]:
    style = random.normal(0, 0.1, (1, 256)).astype("float32")
    for length in (6, 17, 40):
        ids = np.pad(random.integers(43, 69, (1, length)), [(0, 0), (1, 1)])
        yield {"input_ids": ids, "style": style, "speed": np.ones(1, "float32")}


def detr(random: Generator) -> Iterator[Feed]:
    for height, width, threshold in ((200, 170, 0.05), (384, 320, 0.3), (481, 530, 0.7)):
        pixels = (photograph(height, width)[None] - 0.45) / 0.225
        yield {"pixels": pixels, "threshold": np.array(threshold, "float32")}


def wav2vec2(random: Generator) -> Iterator[Feed]:
    for shape in ((1, 4001), (1, 48000), (2, 16000)):
        yield {"audio": random.standard_normal(shape, "float32")}


def whisper_decoder(random: Generator) -> Iterator[Feed]:
    """A prompt with no cache, then single tokens with one."""
    for batch, tokens, past, frames in ((1, 4, 0, 1500), (1, 1, 30, 1500), (2, 1, 7, 300)):
        feed = {
            "input_ids": random.integers(0, 50000, (batch, tokens)),
            "encoder_hidden_states": random.standard_normal((batch, frames, 384), "float32"),
            "use_cache_branch": np.array([past > 0]),
        }
        for layer in range(4):
            for side, length in (("decoder", past), ("encoder", frames if past else 0)):
                for part in ("key", "value"):
                    cache = random.standard_normal((batch, 6, length, 64), "float32")
                    feed[f"past_key_values.{layer}.{side}.{part}"] = cache
        yield feed


def whisper_encoder(random: Generator) -> Iterator[Feed]:
    yield {"input_features": random.standard_normal((1, 80, 3000), "float32")}


def lstm_tagger(random: Generator) -> Iterator[Feed]:
    for shape in ((1, 7), (1, 100), (8, 33)):
        yield {"words": random.integers(0, 10000, shape)}


def detector(random: Generator) -> Iterator[Feed]:
    for height, width in ((240, 300), (320, 320), (481, 397)):
        yield {"image": photograph(height, width)[None]}


def minilm(random: Generator) -> Iterator[Feed]:
    """Each sentence of a batch is padded by one token more than the one before."""
    for batch, length in ((1, 16), (1, 128), (8, 64)):
        ids = random.integers(1000, 30000, (batch, length))
        mask = np.arange(length) < length - np.arange(batch)[:, None]
        yield {"input_ids": ids, "attention_mask": mask.astype("int64"), "token_type_ids": np.zeros_like(ids)}


def _drawn(random: Generator, name: str, shape: list[Any]) -> Any:
    if name.endswith("_ids"):
        return random.integers(3, 8000, shape)
    if name.endswith("_mask"):
        return np.ones(shape, "int64")
    return random.standard_normal(shape, "float32")


def feeds_of(name: str) -> list[Feed]:
    """The second, if there is one, has the usual sizes."""
    random = np.random.default_rng(0)
    if name not in ARCHITECTURES:
        return list(globals()[name](random))
    architecture = ARCHITECTURES[name]
    feeds: list[Feed] = []
    for sizes in architecture.sizes:
        shapes = {
            key: [sizes.get(size, size) for size in shape] for key, shape in architecture.inputs.items()
        }
        feeds.append({key: _drawn(random, key, shape) for key, shape in shapes.items()})
    return feeds
