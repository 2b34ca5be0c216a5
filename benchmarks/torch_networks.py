"""Architectures of transformers and timm with random weights. Each function gives a model and its inputs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

Network = tuple[torch.nn.Module, dict[str, Any]]

_SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
_WORDS = 500
_TEXT = _SMALL | {"vocab_size": _WORDS, "pad_token_id": 0}
_DECODER = _TEXT | {"num_key_value_heads": 2, "head_dim": 16}
_BOTH_WAYS = {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 96))
} | {"d_model": 64}


def _words(batch: int = 2, length: int = 19) -> dict[str, Any]:
    """All rows but the first are padded."""
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, -3:] = 0
    return {"input_ids": torch.randint(3, _WORDS, (batch, length)), "attention_mask": mask}


def _pixels(size: int = 224, batch: int = 1) -> dict[str, Any]:
    return {"pixel_values": torch.randn(batch, 3, size, size)}


def _answer() -> dict[str, Any]:
    return {"decoder_input_ids": torch.randint(3, _WORDS, (2, 7))}


def _transformer(kind: str, head: str, inputs: Callable[[], dict[str, Any]], **sizes: Any) -> Network:
    config = transformers.AutoConfig.for_model(kind, **sizes)
    return getattr(transformers, f"AutoModel{head}").from_config(config).eval(), inputs()


def _timm(name: str, size: int) -> Network:
    import timm

    return timm.create_model(name).eval(), {"x": torch.randn(2, 3, size, size)}


def _of(
    kind: str, inputs: Callable[[], dict[str, Any]], head: str = "", **sizes: Any
) -> Callable[[], Network]:
    return partial(_transformer, kind, head, inputs, **sizes)


def _speech() -> dict[str, Any]:
    return {"input_values": torch.randn(1, 4000)}


def _spectrogram() -> dict[str, Any]:
    return {"input_features": torch.randn(2, 80, 100)} | _answer()


_SMOL_LM = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}

FULL_SIZE = {
    "BERT-base 1x128": _of("bert", partial(_words, 1, 128)),
    "Llama 135M 1x128": _of(
        "llama", partial(_words, 1, 128), "ForCausalLM", num_key_value_heads=3, vocab_size=49152, **_SMOL_LM
    ),
    "ViT-B/16": _of("vit", _pixels),
    "ResNet-50": _of("resnet", _pixels, "ForImageClassification"),
}
SMALL = {
    **{kind: _of(kind, _words, **_TEXT) for kind in ("bert", "roberta", "albert", "deberta-v2", "mpnet")},
    **{
        kind: _of(kind, _words, "ForCausalLM", **_DECODER)
        for kind in ("llama", "qwen3", "gemma2", "phi", "gpt_neox")
    },
    "gpt2": _of("gpt2", _words, "ForCausalLM", vocab_size=_WORDS, n_embd=64, n_layer=2, n_head=4),
    "t5": _of("t5", lambda: _words() | _answer(), vocab_size=_WORDS, d_model=64, d_ff=96, num_layers=2),
    "bart": _of("bart", lambda: _words() | _answer(), vocab_size=_WORDS, **_BOTH_WAYS),
    "vit": _of("vit", partial(_pixels, 64, 2), image_size=64, **_SMALL),
    "dinov2": _of("dinov2", partial(_pixels, 70, 2), **_SMALL),
    "swin": _of("swin", partial(_pixels, 56), image_size=56, embed_dim=24, depths=[2, 2], num_heads=[2, 4]),
    "segformer": _of("segformer", partial(_pixels, 64), depths=[1, 1, 1, 1]),
    "clip": _of(
        "clip",
        lambda: _words() | _pixels(64, 2),
        text_config=_TEXT,
        vision_config=_SMALL | {"image_size": 64},
    ),
    "whisper": _of("whisper", _spectrogram, max_source_positions=50, **_BOTH_WAYS),
    "wav2vec2": _of("wav2vec2", _speech, "ForCTC", conv_dim=[32] * 7, **_SMALL),
    "hubert": _of("hubert", _speech, conv_dim=[32] * 7, **_SMALL),
    **{
        name: partial(_timm, name, 64)
        for name in ("resnet18", "mobilenetv3_small_050", "convnext_atto", "efficientnet_b0", "regnety_002")
    },
}
