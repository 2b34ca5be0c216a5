"""Runs language models of the Llama family, from GGUF files or from Hugging Face folders."""

from .checkpoints import LlamaError
from .engine import Llama

__all__ = ["Llama", "LlamaError"]
