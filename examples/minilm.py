"""Sentence similarity with all-MiniLM-L6-v2, from ONNX. It is compiled once, for any batch and length.

pip install ".[examples]"
python examples/minilm.py [SENTENCE ...]
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import xtir
from xtir.relax.frontend.onnx import from_onnx

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The compiler fuses the kernels of a network.",
    "Operators of a neural net are merged when it is compiled.",
    "We had soup for lunch.",
]


def embed(model, tokenizer, sentences):
    """One unit vector for each sentence: the mean over its tokens."""
    encoded = tokenizer.encode_batch(sentences)
    ids = np.array([sentence.ids for sentence in encoded], "int64")
    mask = np.array([sentence.attention_mask for sentence in encoded], "int64")
    states = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    vectors = (states * mask[..., None]).sum(1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main():
    sentences = sys.argv[1:] or SENTENCES
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = Padding()
    model = xtir.compile(from_onnx(hf_hub_download(REPOSITORY, "onnx/model.onnx")))["main"]
    vectors = embed(model, tokenizer.compile(), sentences)
    for sentence, similarity in zip(sentences, vectors @ vectors[0]):
        print(f"{similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
