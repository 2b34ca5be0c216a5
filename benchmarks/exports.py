"""Other people's models. Each function fetches one or writes it at `path`, and returns where it is."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np
from architectures import ARCHITECTURES, Architecture
from huggingface_hub import hf_hub_download

OPSET = 18
FOLDER = Path(__file__).parents[1] / "build/models"


def piper(path: str) -> str:
    return hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def kokoro(path: str) -> str:
    return hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def kokoro_no_phase(path: str) -> str:
    """With zeros for the phase of its STFT, the one step that makes much of rounding errors."""
    import onnx

    model = onnx.load(kokoro(path))
    (phase,) = (node for node in model.graph.node if node.name == "/decoder/decoder/generator/Where_1")
    (real,) = (node.input[0] for node in model.graph.node if node.name == "/decoder/decoder/generator/Less")
    phase.CopyFrom(onnx.helper.make_node("Sub", [real, real], phase.output))
    onnx.save(model, path)
    return path


def whisper_decoder(path: str) -> str:
    return hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx")


def whisper_encoder(path: str) -> str:
    return hf_hub_download("Xenova/whisper-tiny", "onnx/encoder_model.onnx")


def minilm_optimized(path: str) -> str:
    from onnxruntime.transformers.optimizer import optimize_model

    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimize_model(source, "bert", num_heads=12, hidden_size=384).save_model_to_file(path)
    return path


def minilm_4bit(path: str) -> str:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=False)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return path


def photograph(height: int, width: int) -> Any:
    """A person in a uniform, as (channel, row, column) from 0 to 1."""
    from matplotlib.cbook import get_sample_data
    from PIL import Image

    image = Image.open(get_sample_data("grace_hopper.jpg")).resize((width, height))
    return np.ascontiguousarray(np.asarray(image, "float32").transpose(2, 0, 1) / 255)


def _trace(model: Any, inputs: dict[str, Any], outputs: list[str], axes: dict[str, Any], path: str) -> str:
    """Exports with PyTorch's TorchScript exporter."""
    import torch

    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=axes,
        opset_version=OPSET,
        dynamo=False,
    )
    return path


def _pretrained_detr() -> Any:
    """With transformers' own ResNet, as timm's needs a torchvision built for the same PyTorch."""
    from safetensors.torch import load_file
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    def renamed(key: str) -> str:
        part = {"conv": "convolution", "bn": "normalization"}
        key = re.sub(r"model\.(conv|bn)1", lambda m: f"model.embedder.embedder.{part[m[1]]}", key)
        key = re.sub(r"\.layer(\d)", lambda m: f".encoder.stages.{int(m[1]) - 1}.layers", key)
        key = re.sub(r"\.(conv|bn)(\d)", lambda m: f".layer.{int(m[2]) - 1}.{part[m[1]]}", key)
        return key.replace("downsample.0", "shortcut.convolution").replace(
            "downsample.1", "shortcut.normalization"
        )

    weights = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    model, report = DetrForObjectDetection.from_pretrained(
        None,
        config=DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91),
        state_dict={renamed(key): value for key, value in weights.items()},
        attn_implementation="eager",
        output_loading_info=True,
    )
    assert not report["missing_keys"], report
    return model


def detr(path: str) -> str:
    """With its post-processing: the detections above a threshold, with boxes in pixels."""
    import torch

    class Detector(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = _pretrained_detr()

        def forward(self, pixels: Any, threshold: Any) -> Any:
            found = self.net(pixel_values=pixels)
            scores, labels = found.logits[0].softmax(-1)[:, :-1].max(-1)
            centres, extents = found.pred_boxes[0].split(2, -1)
            corners = torch.cat([centres - extents / 2, centres + extents / 2], -1)
            height, width = pixels.shape[2:]
            boxes = corners * torch.stack([width, height, width, height])
            is_kept = scores > threshold
            return scores[is_kept], labels[is_kept], boxes[is_kept]

    inputs = {"pixels": torch.from_numpy(photograph(160, 192))[None], "threshold": torch.tensor(0.3)}
    outputs = ["scores", "labels", "boxes"]
    axes = {"pixels": {2: "height", 3: "width"}} | {name: {0: "detections"} for name in outputs}
    return _trace(Detector(), inputs, outputs, axes, path)


def wav2vec2(path: str) -> str:
    """Exported with PyTorch's dynamo exporter."""
    import torch
    from transformers import Wav2Vec2ForCTC

    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()
    program = torch.onnx.export(
        model,
        (torch.zeros(2, 8000),),
        input_names=["audio"],
        output_names=["logits"],
        dynamic_shapes=[{0: "batch", 1: "samples"}],
        opset_version=OPSET,
        dynamo=True,
    )
    program.save(path, external_data=False)
    return path


def lstm_tagger(path: str) -> str:
    """Two bidirectional layers, with random weights."""
    import torch

    class Tagger(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embedding = torch.nn.Embedding(10000, 128)
            self.lstm = torch.nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
            self.tags = torch.nn.Linear(512, 17)

        def forward(self, words: Any) -> Any:
            states, _ = self.lstm(self.embedding(words))
            return self.tags(states).log_softmax(-1)

    torch.manual_seed(0)
    axes = {name: {0: "batch", 1: "length"} for name in ("words", "tags")}
    return _trace(Tagger(), {"words": torch.zeros(1, 9, dtype=torch.int64)}, ["tags"], axes, path)


def detector(path: str) -> str:
    """One stage on a grid, with random weights, and non-maximum suppression for each class."""
    import torch
    from torch import nn

    class Suppression(torch.autograd.Function):
        """Exports as ONNX's operator. Tracing needs only a result of the right type."""

        @staticmethod
        def forward(context: Any, boxes: Any, scores: Any, most: Any, overlap: Any, threshold: Any) -> Any:
            return torch.zeros(2, 3, dtype=torch.int64)

        @staticmethod
        def symbolic(graph: Any, *inputs: Any) -> Any:
            return graph.op("NonMaxSuppression", *inputs)

    class Detector(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            widths = 3, 16, 32, 64, 128
            layers = []
            for narrow, wide in itertools.pairwise(widths):
                for convolution in (nn.Conv2d(narrow, wide, 3, 2, 1), nn.Conv2d(wide, wide, 3, 1, 1)):
                    layers += [convolution, nn.BatchNorm2d(wide, momentum=1.0), nn.SiLU()]
            self.net = nn.Sequential(*layers, nn.Conv2d(widths[-1], 4 + 20, 1))

        def forward(self, image: Any) -> Any:
            cells = self.net(image)[0].sigmoid()
            rows, columns = torch.meshgrid(*map(torch.arange, cells.shape[1:]), indexing="ij")
            centres = (cells[:2] + torch.stack([rows, columns])) * 16
            extents = cells[2:4] * 64
            boxes = torch.cat([centres - extents, centres + extents]).flatten(1).T
            scores = cells[4:].flatten(1)
            limits = torch.tensor([20]), torch.tensor([0.45]), torch.tensor([0.7])
            kept = Suppression.apply(boxes[None], scores[None], *limits)
            labels, places = kept[:, 1], kept[:, 2]
            return boxes[places], scores[labels, places], labels

    torch.manual_seed(0)
    model = Detector()
    image = torch.from_numpy(photograph(320, 320))[None]
    model.net(image)  # without statistics the features vanish, and all scores tie
    outputs = ["boxes", "scores", "labels"]
    axes = {"image": {2: "height", 3: "width"}} | {name: {0: "detections"} for name in outputs}
    return _trace(model, {"image": image}, outputs, axes, path)


def _exported(architecture: Architecture, path: str) -> str:
    """With the first of its outputs."""
    import torch
    from torch.utils._pytree import tree_leaves

    class ByPosition(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = architecture.make()

        def forward(self, *values: torch.Tensor) -> torch.Tensor:
            return tree_leaves(self.net(**dict(zip(architecture.inputs, values))))[0]

    torch.manual_seed(0)
    inputs, axes = {}, {}
    for name, shape in architecture.inputs.items():
        dtype = torch.int64 if name.endswith(("_ids", "_mask")) else torch.float32
        inputs[name] = torch.ones([architecture.sizes[-1].get(size, size) for size in shape], dtype=dtype)
        axes[name] = {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
    with torch.no_grad():
        return _trace(ByPosition(), inputs, ["output"], axes, path)


def _made(name: str, path: str) -> str:
    if name in ARCHITECTURES:
        return _exported(ARCHITECTURES[name], path)
    return globals()[name](path)


def fetch(name: str, folder: Path = FOLDER) -> str:
    """The path of a model, which is made only if `folder` lacks it."""
    path = Path(folder, f"{name}.onnx")
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part.onnx")
        made = Path(_made(name, str(unfinished)))
        if made == unfinished:
            made.rename(path)
        else:
            path.unlink(missing_ok=True)  # a link to a download that is gone
            path.symlink_to(made)
    return str(path)
