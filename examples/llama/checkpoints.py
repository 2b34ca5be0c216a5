"""Reads the sizes and maps the weights of a model. The weights get GGUF's names."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

ARCHITECTURES = ("llama", "mistral", "qwen2")


class LlamaError(Exception):
    """A model that cannot be loaded, or tokens that cannot be fed."""


@dataclass
class Config:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    epsilon: float
    frequencies: list[float]
    pairs_neighbours: bool
    """The rotary embedding turns neighbouring features together, and not the two halves of a head."""
    window: int | None = None


@dataclass
class Checkpoint:
    config: Config
    arrays: dict[str, np.ndarray]
    text: dict
    """What `Tokenizer` is made from."""
    formats: dict[str, str] = field(default_factory=dict)
    """Of the arrays that are blocks of bytes."""


def supported(what, name, known):
    if name not in known:
        raise LlamaError(f"the {what} {name!r} is not supported; these are: {', '.join(known)}")


def frequencies_of(base, head_size):
    return base ** -(np.arange(0, head_size, 2) / head_size)


def read_gguf(path):
    import gguf
    import ml_dtypes

    from .formats import FORMATS

    class Reader(gguf.GGUFReader):
        def __setattr__(self, name, value):  # it slices the file for each token, which a memmap makes slow
            super().__setattr__(name, np.asarray(value) if isinstance(value, np.memmap) else value)

    reader = Reader(path)
    values = {key: own.contents() for key, own in reader.fields.items()}
    architecture = values["general.architecture"]
    supported("architecture", architecture, ARCHITECTURES)
    arrays, formats = {}, {}
    for tensor in reader.tensors:
        kind = tensor.tensor_type.name
        supported(f"format of {tensor.name},", kind, ["F32", "F16", "BF16", *FORMATS])
        arrays[tensor.name] = np.asarray(
            tensor.data.view(ml_dtypes.bfloat16) if kind == "BF16" else tensor.data
        )
        if kind in FORMATS:
            formats[tensor.name] = kind

    def setting(key, *default):
        return values.get(f"{architecture}.{key}", *default) if default else values[f"{architecture}.{key}"]

    width, heads = setting("embedding_length"), setting("attention.head_count")
    size = setting("attention.key_length", width // heads)
    supported("rotary scaling", setting("rope.scaling.type", "none"), ["none", "linear"])
    if setting("rope.dimension_count", size) != size:
        raise LlamaError("a rotary embedding of part of a head is not supported")
    stretch = arrays.pop("rope_freqs.weight", 1) * (setting("rope.scaling.factor", 1) or 1)
    config = Config(
        layers=setting("block_count"),
        width=width,
        heads=heads,
        kv_heads=setting("attention.head_count_kv", heads),
        head_size=size,
        context=setting("context_length"),
        epsilon=setting("attention.layer_norm_rms_epsilon"),
        frequencies=(frequencies_of(setting("rope.freq_base", 10000.0), size) / stretch).tolist(),
        pairs_neighbours=architecture != "qwen2",
    )
    text = {key.rpartition(".")[2]: own for key, own in values.items() if key.startswith("tokenizer.")}
    return Checkpoint(config, arrays, text, formats)


def scaled_frequencies(settings, head_size):
    rope = settings.get("rope_parameters") or settings.get("rope_scaling") or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    supported("rotary scaling", kind, ["default", "linear", "llama3"])
    plain = frequencies_of(rope.get("rope_theta", settings.get("rope_theta", 10000.0)), head_size)
    if kind != "llama3":
        return plain / rope.get("factor", 1)
    turns = plain * rope["original_max_position_embeddings"] / (2 * math.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return plain * (kept + (1 - kept) / rope["factor"])


def mapped_tensors(path):
    """The `safetensors` library would copy them."""
    import ml_dtypes

    dtypes = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
    data = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int(data[:8].view("<u8")[0])
    entries = json.loads(data[8:start].tobytes())
    entries.pop("__metadata__", None)
    for name, entry in entries.items():
        supported(f"format of {name},", entry["dtype"], dtypes)
        first, end = entry["data_offsets"]
        yield name, data[start + first : start + end].view(dtypes[entry["dtype"]]).reshape(entry["shape"])


def read_folder(folder):
    import gguf

    def text_of(name):
        return (folder / name).read_text("utf-8-sig") if (folder / name).exists() else None

    settings = json.loads((folder / "config.json").read_bytes())
    supported("architecture", settings["model_type"], ARCHITECTURES)
    supported("activation", settings.get("hidden_act", "silu"), ["silu"])
    if settings.get("use_sliding_window"):
        raise LlamaError("a sliding window in some of the layers is not supported")
    width, heads = settings["hidden_size"], settings["num_attention_heads"]
    size = settings.get("head_dim") or width // heads
    config = Config(
        layers=settings["num_hidden_layers"],
        width=width,
        heads=heads,
        kv_heads=settings.get("num_key_value_heads") or heads,
        head_size=size,
        context=settings["max_position_embeddings"],
        epsilon=settings["rms_norm_eps"],
        frequencies=scaled_frequencies(settings, size).tolist(),
        pairs_neighbours=False,
        window=settings.get("sliding_window") if settings["model_type"] == "mistral" else None,
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
    arrays = {
        names.get_name(name, try_suffixes=(".weight", ".bias")) or name: array
        for path in sorted(folder.glob("model*.safetensors"))
        for name, array in mapped_tensors(path)
        if not name.endswith("inv_freq")
    }
    if not arrays:
        raise LlamaError("it has no model.safetensors")
    text = json.loads(text_of("tokenizer_config.json") or "{}")
    text["json"] = text_of("tokenizer.json")
    text["chat_template"] = text_of("chat_template.jinja") or text.get("chat_template")
    text["bos_token_id"] = settings.get("bos_token_id")
    text["eos_token_id"] = settings.get("eos_token_id")
    return Checkpoint(config, arrays, text)


def read(path: Path) -> Checkpoint:
    try:
        return read_folder(path) if path.is_dir() else read_gguf(path)
    except OSError as error:
        raise LlamaError(f"cannot read {error.filename}: {error.strerror}") from None
    except KeyError as error:
        raise LlamaError(f"it lacks the setting {error}") from None
    except (ValueError, IndexError, TypeError, ArithmeticError, MemoryError) as error:
        raise LlamaError(f"it is damaged, cut short, or no model ({error})") from None
