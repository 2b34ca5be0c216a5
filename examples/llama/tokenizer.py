"""Turns text into tokens and back, with the `tokenizers` library."""

import json

import jinja2.sandbox
import tokenizers

from .checkpoints import LlamaError, supported

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# What each of GGUF's pre-tokenizers splits off. Without a pattern for words, GPT-2's follows.
SPLITS = {
    "gpt-2": None,
    "smollm": r"\p{N}",
    "llama-bpe": WORDS.replace("DIGITS", r"\p{N}{1,3}"),
    "qwen2": WORDS.replace("DIGITS", r"\p{N}"),
}
CONTROL, USER_DEFINED = 3, 4
ENDS_OF_TURNS = ("<|im_end|>", "<|eot_id|>")
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{{ '' }}"
)
PLAIN = "{{ bos_token }}{% for m in messages %}{{ m.content }}{% endfor %}"


def on_bytes(text, ids):
    name = text.get("pre", "gpt-2")
    supported("pre-tokenizer", name, SPLITS)
    plain = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    steps = [plain | {"use_regex": name in ("gpt-2", "smollm")}]
    if SPLITS[name]:
        steps.insert(
            0, {"type": "Split", "pattern": {"Regex": SPLITS[name]}, "behavior": "Isolated", "invert": False}
        )
    merges = [merge.split(" ") for merge in text["merges"]]
    return {
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "ignore_merges": name == "llama-bpe"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": steps[-1],
    }


def on_pieces(text, ids):
    """SentencePiece joins the two neighbours that make the piece with the highest score."""
    ranked = sorted(ids, key=lambda piece: -text["scores"][ids[piece]])
    cuts = ([piece[:n], piece[n:]] for piece in ranked for n in range(1, len(piece)))
    merges = [cut for cut in cuts if cut[0] in ids and cut[1] in ids]
    spaces = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    back = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    return {
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": True},
        "normalizer": {"type": "Sequence", "normalizers": spaces[not text.get("add_space_prefix", True) :]},
        "decoder": {"type": "Sequence", "decoders": [back, {"type": "ByteFallback"}, {"type": "Fuse"}]},
    }


def definition(text):
    """The `tokenizer.json` for the fields of a GGUF file."""
    makers = {"gpt2": on_bytes, "llama": on_pieces}
    supported("tokenizer", text.get("model"), makers)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": number, "content": token, "special": kind == CONTROL, **flags}
        for number, (token, kind) in enumerate(zip(text["tokens"], text.get("token_type", ())))
        if kind in (CONTROL, USER_DEFINED)
    ]
    ids = {token: number for number, token in enumerate(text["tokens"])}
    return json.dumps({"version": "1.0", "added_tokens": added, **makers[text["model"]](text, ids)})


def refuse(message):
    raise jinja2.TemplateError(message)


class Tokenizer:
    def __init__(self, text):
        try:
            self.own = tokenizers.Tokenizer.from_str(text.get("json") or definition(text)).compile()
        except Exception as error:  # the library has no class of its own
            raise LlamaError(f"cannot read the model's tokenizer: {error}") from None
        self.marks = {}
        for name in ("bos_token", "eos_token"):
            numbers = listed(text.get(f"{name}_id"))
            self.marks[name] = self.own.decode(numbers[:1], skip_special_tokens=False)
        ends = [ids[0] for ids in map(self.encode, ENDS_OF_TURNS) if len(ids) == 1]
        self.ends = {*listed(text.get("eos_token_id")), *ends}
        self.template = text.get("chat_template")
        if not isinstance(self.template, str):
            self.template = CHATML if len(self.encode("<|im_start|>")) == 1 else PLAIN

    def encode(self, text):
        return list(self.own.encode(text, add_special_tokens=False).ids)

    def decode(self, ids):
        return self.own.decode(ids)

    def prompt(self, messages):
        """The tokens of a conversation, up to where the model answers. The template is not trusted."""
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        try:
            template = sandbox.from_string(self.template, self.marks | {"raise_exception": refuse})
            return self.encode(template.render(messages=messages, add_generation_prompt=True))
        except jinja2.TemplateError as error:
            raise LlamaError(f"the model's chat template fails: {error}") from None


def listed(numbers):
    return [] if numbers is None else [numbers] if isinstance(numbers, int) else numbers
