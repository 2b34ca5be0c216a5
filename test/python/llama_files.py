"""Small random models of the Llama family as files, and what NumPy computes for them.

The package is linked into this folder. With all of examples/ on the path, its folder `tvm` would pass for TVM.
"""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file

WIDTH, HIDDEN, HEADS, KV_HEADS, SIZE, VOCABULARY, CONTEXT = 256, 512, 8, 2, 64, 300, 200
SHAPES = {
    "attn_q": (HEADS * SIZE, WIDTH),
    "attn_k": (KV_HEADS * SIZE, WIDTH),
    "attn_v": (KV_HEADS * SIZE, WIDTH),
    "attn_output": (WIDTH, HEADS * SIZE),
    "ffn_gate": (HIDDEN, WIDTH),
    "ffn_up": (HIDDEN, WIDTH),
    "ffn_down": (WIDTH, HIDDEN),
}
# Where a block has its float16 scales, and their size for weights of about 0.03.
HALVES = {"Q8_0": {0: 4e-4}, "Q4_0": {0: 6e-3}, "Q5_0": {0: 3e-3}, "Q6_K": {208: 2e-5}}
HALVES |= {"Q4_K": {0: 1e-4, 2: 7e-4}, "Q5_K": {0: 5e-5, 2: 7e-4}}


def random_matrix(kind, rows, steps, random):
    """As it is stored, and as floats. Any bytes are a block, if its scales are finite."""
    if kind not in HALVES:
        stored = random.normal(0, 0.03, (rows, steps)).astype({"F16": "float16", "F32": "float32"}[kind])
        return stored, stored.astype("float32")
    count, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    blocks = random.integers(0, 256, (rows, steps // count, size), "uint8")
    for at, scale in HALVES[kind].items():
        blocks[..., at : at + 2] = (
            (random.uniform(0.5, 1.5, (*blocks.shape[:2], 1)) * scale).astype("f2").view("u1")
        )
    stored = blocks.reshape(rows, -1)
    return stored, gguf.quants.dequantize(stored, gguf.GGMLQuantizationType[kind])


def _tensors(kinds, layers):
    """The name, the format, the stored array and the floats of each. The matrices take turns with `kinds`."""
    random = np.random.default_rng(0)
    yield "token_embd.weight", kinds[0], *random_matrix(kinds[0], VOCABULARY, WIDTH, random)
    norms = ["output_norm"]
    for layer in range(layers):
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
        for number, (name, shape) in enumerate(SHAPES.items()):
            kind = kinds[number % len(kinds)]
            yield f"blk.{layer}.{name}.weight", kind, *random_matrix(kind, *shape, random)
    for name in norms:
        scales = random.uniform(0.5, 1.5, WIDTH).astype("float32")
        yield f"{name}.weight", "F32", scales, scales


def write_gguf(path, kinds, layers=2, architecture="llama", change=lambda tensors: None):
    """Returns the weights as floats."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(layers)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_key_length(SIZE)
    writer.add_layer_norm_rms_eps(1e-5)
    tensors = {name: rest for name, *rest in _tensors(kinds, layers)}
    change(tensors)
    for name, (kind, stored, _) in tensors.items():
        writer.add_tensor(name, stored, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {name: floats for name, (_, _, floats) in tensors.items()}


def write_folder(folder, layers=1, **settings):
    """As transformers saves it."""
    parts = {"attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj", "attn_v": "self_attn.v_proj"}
    parts |= {
        "attn_output": "self_attn.o_proj",
        "attn_norm": "input_layernorm",
        "ffn_norm": "post_attention_layernorm",
    }
    parts |= {f"ffn_{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")}
    parts |= {"blk": "layers", "token_embd": "embed_tokens", "output_norm": "norm"}
    tensors = list(_tensors(["F16"], layers))
    stored = {
        ".".join(["model", *(parts.get(p, p) for p in name.split("."))]): own for name, _, own, _ in tensors
    }
    save_file(stored, folder / "model.safetensors")
    config = {"model_type": "llama", "hidden_size": WIDTH, "num_attention_heads": HEADS, "head_dim": SIZE}
    config |= {"num_key_value_heads": KV_HEADS, "num_hidden_layers": layers, "rms_norm_eps": 1e-5}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": CONTEXT} | settings))
    return {name: floats for name, _, _, floats in tensors}


def logits(weights, ids, pairs_neighbours=True, window=CONTEXT):
    """After each token, in float64."""

    def normed(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def turned(x):
        pairs = x.reshape(len(ids), -1, SIZE // 2, 2)
        if not pairs_neighbours:
            pairs = x.reshape(len(ids), -1, 2, SIZE // 2).swapaxes(2, 3)
        angles = np.arange(len(ids))[:, None, None] * 10000 ** -(np.arange(0, SIZE, 2) / SIZE)
        return (pairs[..., 0] + 1j * pairs[..., 1]) * np.exp(1j * angles)

    x = weights["token_embd.weight"][ids].astype("float64")
    distance = np.subtract.outer(range(len(ids)), range(len(ids)))
    for layer in (name.removesuffix("attn_q.weight") for name in weights if "attn_q" in name):
        y = normed(x, f"{layer}attn_norm")
        query, key = (turned(linear(y, f"{layer}attn_{name}")) for name in "qk")
        value = linear(y, f"{layer}attn_v").reshape(len(ids), KV_HEADS, SIZE).repeat(HEADS // KV_HEADS, 1)
        scores = np.einsum("ihf,jhf->hij", query, key.conj().repeat(HEADS // KV_HEADS, 1)).real / SIZE**0.5
        shares = np.exp(scores) * (distance >= 0) * (distance < window)
        mixed = np.einsum("hij,jhf->ihf", shares / shares.sum(-1, keepdims=True), value)
        x = x + linear(mixed.reshape(len(ids), -1), f"{layer}attn_output")
        y = normed(x, f"{layer}ffn_norm")
        gate = linear(y, f"{layer}ffn_gate")
        x = x + linear(gate / (1 + np.exp(-gate)) * linear(y, f"{layer}ffn_up"), f"{layer}ffn_down")
    return linear(normed(x, "output_norm"), "token_embd")


def assert_follows(model, weights, tolerance, ends=(70, 71, 72, 75, 150, 151), **options):
    """Feeds a text in parts that end at `ends`."""
    ids = np.random.default_rng(1).integers(0, VOCABULARY, ends[-1])
    wanted = logits(weights, ids, **options)
    model.reset()
    for end in ends:
        found = model.feed(ids[model.length : end])
        assert np.linalg.norm(found - wanted[end - 1]) <= tolerance * np.linalg.norm(wanted[end - 1]), end
