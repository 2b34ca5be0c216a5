"""The attention, RoPE and cache kernels of `relax.frontend.nn.llm`.

The right values of a kernel for a GPU come from its twin for the CPU, or where it has none, from NumPy.
"""

from functools import partial
from importlib import import_module

import numpy as np
from cases import CPU, GPU, Case, random_array, run_in_tvm

decode, page, prefill, rope, tree = (
    import_module(f"tvm.relax.frontend.nn.llm.{name}")
    for name in ("_decode_kernels", "_page_kernels", "_prefill_kernels", "position_embedding", "tree_attn")
)

KV_HEADS = 2
HEADS = 4
WIDTH = 32
PAGE = 16
HALF = "float16"
ATTENTION = (KV_HEADS, HEADS, WIDTH, HALF)

# Two sequences, with 3 and 4 new tokens. The first has 37 in the cache, on three pages; the second has 9.
QUERY_STARTS = [0, 3, 7]
PAGE_STARTS = [0, 3, 4]
PAGES = [4, 1, 2, 0]
LAST_PAGE_LENGTHS = [5, 9]
TREE = [[0, 3], [1, 2], [2, 3], [0, 4], [1, 3], [2, 3], [3, 4]] + [[0, 0]] * 16
"""For each new token, its number in a walk of its tree, and that of the first one after its subtree.

The kernels for GPUs read a whole tile of rows, also past the last token.
"""

INTEGERS = {
    **dict.fromkeys(("q_indptr", "mn_indptr", "tree_order_indptr"), QUERY_STARTS),
    **dict.fromkeys(("page_indptr", "page_table_indptr"), PAGE_STARTS),
    **dict.fromkeys(("page_values", "page_table_values"), PAGES),
    **dict.fromkeys(("mask", "tree_order"), TREE),
    "kv_indptr": [0, 37, 46],
    "length_info": LAST_PAGE_LENGTHS,
    "k_rope_pos_offset": [0, 2],
    "q_rope_position": [34, 35, 36, 7, 8, 9, 10],
    "position_map": [18, 3, 70, 33, 34, 0, 47],
    "copy_length_indptr": [0, 2, 3],
    "copy_src_dst_pos": [[20, 23, 70], [17, 18, 65]],
    "valid_lens": [35, 6],
}
SCALARS = {
    "causal": 1, "rotary_mode": 1, "rope_scale": 1.0, "rope_theta": 10000.0, "sm_scale": 0.5, "apply_rope": 1,
    "layer_id": 1, "src_page_id": 3, "tgt_page_id": 1, "copy_length": 11, "batch_size": 2,
}  # fmt: skip
SIZES = {
    **dict.fromkeys(("total_len", "qo_len", "ntoken", "seqlen", "seq_len", "N"), 7),
    **dict.fromkeys(("num_pages", "max_num_pages"), 5),
    "B": 2, "batch_size": 2, "kv_len": 46, "page_size": PAGE, "H": HEADS, "D": WIDTH,
}  # fmt: skip
DECODE = {"q_rope_position": [36, 10]}
WINDOW = {"length_info": [LAST_PAGE_LENGTHS, [6, 0], [2, 0]]}
"""With where the window starts, and how many tokens at the front stay in it."""
SQUARE = {"qo_len": 37, "kv_len": 37}


def _arguments(func, changes):
    rng = np.random.default_rng(0)
    integers = INTEGERS | changes
    sizes = SIZES | changes
    found = []
    for param in func.params:
        if param.name in SCALARS:
            found.append(changes.get(param.name, SCALARS[param.name]))
        elif param.name in integers:
            found.append(np.array(integers[param.name], "int32"))
        else:
            shape = [sizes[extent.name] if hasattr(extent, "name") else int(extent) for extent in param.shape]
            found.append(random_array(rng, shape, str(param.dtype)))
    return found


def _attend(q, k, v, visible, scale):
    """The output and the binary logarithm of the sum. Tensors have the axes token, head and width."""
    k, v = (np.repeat(x.astype("float64"), q.shape[1] // x.shape[1], 1) for x in (k, v))
    weights = np.exp(np.einsum("qhd,khd->qhk", q, k) * scale) * visible[:, None]
    sums = weights.sum(-1)
    return np.einsum("qhk,khd->qhd", weights / sums[..., None], v), np.log2(sums)


def _sequences(q, k, v, output, lse):
    for b in range(len(q)):
        output[b], lse[b] = _attend(q[b], k[b], v[b], np.tri(q.shape[1]), 1.0)


def _padded_sequences(q, k, v, lengths, output, lse):
    """A row of padding weighs two tiles of 32 keys alike, and its sum starts from 1."""
    lse[:] = -50000
    for b, n in enumerate(lengths):
        output[b] = np.repeat(v[b, :n].sum(0, "float64"), HEADS // KV_HEADS, 0) / 65
        output[b, :n], lse[b, :n] = _attend(q[b, :n], k[b, :n], v[b, :n], np.ones((n, n)), 1.0)


def _latent(q, starts, pages, page_starts, page_numbers, last_lengths, output, lse, causal, scale):
    for b, last_length in enumerate(last_lengths):
        cached = np.concatenate(pages[page_numbers[page_starts[b] : page_starts[b + 1]]])[:, None]
        cached = cached[: len(cached) - PAGE + last_length]
        rows = slice(starts[b], starts[b + 1])
        visible = np.tri(len(q[rows]), len(cached), len(cached) - len(q[rows]))
        output[rows], lse[rows] = _attend(q[rows], cached, cached[..., :WIDTH], visible, scale)


def _copy_latent_page(pages, source, target, length):
    pages[target, :length] = pages[source, :length]


def _on_cpu(make, changes=None):
    func = make()
    arguments = _arguments(func, changes or {})
    return Case(func, CPU, arguments, run_in_tvm(func, arguments))


def _against_numpy(make, reference, changes=None):
    func = make(GPU)
    arguments = _arguments(func, changes or {})
    expected = [np.copy(a) if isinstance(a, np.ndarray) else a for a in arguments]
    reference(*expected)
    return Case(func, GPU, arguments, expected)


def _against_twin(make, make_twin, changes):
    twin = _on_cpu(make_twin, changes)
    return Case(make(GPU), GPU, twin.arguments, twin.expected)


def _twins(name, on_gpu, on_cpu, arguments, changes=None, cpu_arguments=None):
    twin = partial(on_cpu, *(cpu_arguments or arguments))
    return {
        f"{name}_cpu": partial(_on_cpu, twin, changes),
        f"{name}_gpu": partial(_against_twin, partial(on_gpu, *arguments), twin, changes),
    }


def _rope(scaling, make=rope.llama_rope_with_position_map):
    return partial(make, 10000.0, 1.0, WIDTH, HEADS, KV_HEADS, HALF, scaling)


_FREQUENCIES = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_CONTEXT = {"original_max_position_embeddings": 64}
_YARN = {"factor": 4.0, "beta_fast": 32, "beta_slow": 1, "inv_theta_log_scale": 0.054}
_ON_CPU = {
    "append": partial(page._kv_cache_transpose_append, KV_HEADS, WIDTH, HALF),
    "append_latent": partial(page._kv_cache_transpose_append_mla, WIDTH, HALF),
    "get": partial(page._kv_cache_debug_get_kv, 2, KV_HEADS, WIDTH, HALF),
    "get_latent": partial(page._kv_cache_debug_get_kv_mla, 2, WIDTH, HALF),
    "rope": _rope({}),
    "rope_gptj": _rope({"rope_type": "gptj"}),
    "rope_llama3": _rope({"rope_type": "llama3", **_FREQUENCIES, **_CONTEXT}),
    "rope_llama4": _rope(
        {"rope_type": "llama4", **_FREQUENCIES, **_CONTEXT}, rope.llama4_rope_with_position_map
    ),
    "rope_yarn": _rope({"rope_type": "yarn", **_YARN, **_CONTEXT}),
}
_DECODERS = (decode._attention_decode, decode._attention_decode_cpu)
_PREFILLS = (prefill._attention_prefill, prefill._attention_prefill_cpu)
_RAGGED = (prefill._attention_prefill_ragged, prefill._attention_prefill_ragged_cpu)
_PAGED_TREES = (tree.tree_attn_with_paged_kv_cache, tree.tree_attn_with_paged_kv_cache_cpu)
_MERGES = (decode._merge_state_inplace, decode._merge_state_inplace_cpu)

CASES = {
    **{name: partial(_on_cpu, make) for name, make in _ON_CPU.items()},
    **_twins("decode", *_DECODERS, (*ATTENTION, False, {}), DECODE),
    **_twins("decode_window", *_DECODERS, (*ATTENTION, True, {}), DECODE | WINDOW),
    **_twins("prefill", *_PREFILLS, (*ATTENTION, False, {})),
    **_twins("ragged", *_RAGGED, (KV_HEADS, HEADS, WIDTH, WIDTH, HALF, {})),
    **_twins(
        "tree", tree.tree_attn, tree.tree_attn_cpu, (*ATTENTION, {}), {"kv_indptr": QUERY_STARTS, "kv_len": 7}
    ),
    **_twins("paged_tree", *_PAGED_TREES, (*ATTENTION, {}), {"rotary_mode": 0}),
    **_twins("merge", *_MERGES, (HEADS, WIDTH, HALF), cpu_arguments=(HALF,)),
    **_twins("copy_page", page._copy_single_page, page._copy_single_page_cpu, (KV_HEADS, PAGE, WIDTH, HALF)),
    **_twins("compact", page._compact_kv_copy, page._compact_kv_copy_cpu, (KV_HEADS, WIDTH, HALF)),
    "copy_latent_page_gpu": partial(
        _against_numpy, partial(page._copy_single_page_mla, PAGE, WIDTH, HALF), _copy_latent_page
    ),
    "latent_gpu": partial(
        _against_numpy, partial(prefill._attention_prefill_mla, HEADS, WIDTH, WIDTH, HALF, False), _latent
    ),
    "sequences_gpu": partial(
        _against_numpy, partial(prefill._attention_sequence_prefill, *ATTENTION, causal=1), _sequences, SQUARE
    ),
    "padded_sequences_gpu": partial(
        _against_numpy,
        partial(prefill._attention_sequence_prefill_with_mask, *ATTENTION),
        _padded_sequences,
        SQUARE,
    ),
}
