"""Architectures of timm, transformers and diffusers at their real widths, to export with random weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

Shape = tuple[int | str, ...]


@dataclass(frozen=True)
class Architecture:
    make: Callable[[], Any]
    inputs: dict[str, Shape]
    """Those whose names end in `_ids` or `_mask` are integers."""
    sizes: tuple[dict[str, int], ...] = ({},)
    """Values for the names in the shapes. The last ones are the usual."""


def _timm(name: str) -> Any:
    import timm

    return timm.create_model(name)


def _transformer(kind: str, head: str = "AutoModel", **sizes: Any) -> Any:
    import transformers

    config = transformers.AutoConfig.for_model(kind, **sizes)
    config.use_cache = False
    maker = getattr(transformers, head)
    return getattr(maker, "from_config", maker)(config)


def _part(name: str, make: Callable[[], Any]) -> Any:
    return getattr(make(), name)


def _diffuser(kind: str, **sizes: Any) -> Any:
    import diffusers

    return getattr(diffusers, kind)(**sizes)


def _unet() -> Any:
    """For segmentation: it halves the image four times, and doubles it by transposed convolutions."""
    import torch
    from torch import nn

    def twice(channels: int, filters: int) -> nn.Module:
        first, second = (nn.Conv2d(given, filters, 3, padding=1) for given in (channels, filters))
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    class Level(nn.Module):
        def __init__(self, channels: int, width: int) -> None:
            super().__init__()
            self.down = twice(channels, width)
            below = Level(width, 2 * width) if width < 256 else twice(width, 2 * width)
            self.below = nn.Sequential(nn.MaxPool2d(2), below, nn.ConvTranspose2d(2 * width, width, 2, 2))
            self.up = twice(2 * width, width)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            x = self.down(x)
            return self.up(torch.cat([x, self.below(x)], 1))

    return nn.Sequential(Level(3, 32), nn.Conv2d(32, 1, 1), nn.Sigmoid())


def _dcgan() -> Any:
    """Its generator."""
    from torch import nn

    layers = [nn.ConvTranspose2d(100, 512, 4)]
    for channels, filters in ((512, 256), (256, 128), (128, 64), (64, 3)):
        layers += [nn.BatchNorm2d(channels), nn.ReLU(), nn.ConvTranspose2d(channels, filters, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Tanh())


def _images(make: Callable[[], Any], size: int = 224, name: str = "x") -> Architecture:
    return Architecture(make, {name: (1, 3, size, size)})


def _any_images(make: Callable[[], Any], size: int = 224, name: str = "x") -> Architecture:
    sizes = {"height": size - 32, "width": size - 64}, {"height": size, "width": size}
    return Architecture(make, {name: (1, 3, "height", "width")}, sizes)


def _sequences(make: Callable[[], Any], length: int, **inputs: Shape) -> Architecture:
    return Architecture(make, inputs, ({"length": length // 2 + 3}, {"length": length}))


def _text(kind: str, head: str = "AutoModel", length: int = 128, **sizes: Any) -> Architecture:
    make = partial(_transformer, kind, head, num_hidden_layers=1, vocab_size=8000, **sizes)
    return _sequences(make, length, input_ids=(1, "length"), attention_mask=(1, "length"))


_ENCODEC = partial(_transformer, "encodec")
_SMOL_LM = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
_DIFFUSION = {"block_out_channels": (64, 128, 128, 256), "layers_per_block": 1}
_LATENTS = {
    "block_out_channels": (128, 256),
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
}

ARCHITECTURES = {
    "convnext": _images(partial(_timm, "convnext_tiny")),
    "efficientnet": _any_images(partial(_timm, "efficientnet_b0")),
    "mobilenet_v3": _any_images(partial(_timm, "mobilenetv3_large_100")),
    "regnet": _any_images(partial(_timm, "regnety_008")),
    "resnext": _images(partial(_timm, "resnext26ts")),
    "inception_v3": _images(partial(_timm, "inception_v3"), 299),
    "mixnet": _images(partial(_timm, "mixnet_s")),
    "poolformer": _images(partial(_timm, "poolformer_s12")),
    "mobilevit": _images(partial(_timm, "mobilevit_xs"), 256),
    "vit": _images(partial(_timm, "vit_small_patch16_224")),
    "swin": _images(partial(_transformer, "swin", depths=[2, 1, 1, 1]), name="pixel_values"),
    "segformer": _images(
        partial(_transformer, "segformer", "AutoModelForSemanticSegmentation", depths=[1] * 4),
        512,
        "pixel_values",
    ),
    "unet": _any_images(_unet, 256, "input"),
    "bert": _text("bert"),
    "deberta": _text("deberta-v2", hidden_size=768, intermediate_size=3072, num_attention_heads=12),
    "convbert": _text("convbert", length=77),
    "llama": _text("llama", "AutoModelForCausalLM", **_SMOL_LM),
    "gpt2": _text("gpt2", "AutoModelForCausalLM", length=37),
    "conformer": _sequences(
        partial(_transformer, "wav2vec2-conformer", num_hidden_layers=1), 32000, input_values=(1, "length")
    ),
    "encodec_encoder": _sequences(partial(_part, "encoder", _ENCODEC), 24000, hidden_states=(1, 1, "length")),
    "dac_decoder": _sequences(
        partial(_part, "decoder", partial(_transformer, "dac", decoder_hidden_size=768)),
        20,
        hidden_state=(1, 1024, "length"),
    ),
    "dcgan": Architecture(_dcgan, {"input": (1, 100, 1, 1)}),
    "diffusion": Architecture(
        partial(_diffuser, "UNet2DModel", **_DIFFUSION), {"sample": (1, 3, 64, 64), "timestep": (1,)}
    ),
    "latent_decoder": Architecture(
        partial(_part, "decoder", partial(_diffuser, "AutoencoderKL", **_LATENTS)), {"sample": (1, 4, 32, 32)}
    ),
}
