"""Chat with a model: python -m llama FILE"""

import argparse
import os
import sys
import time

import numpy as np

from . import Llama, LlamaError


def sample(logits, temperature, random):
    if temperature > 0:
        likeliest = np.argpartition(logits, -min(40, len(logits)))[-40:]
        return int(likeliest[np.argmax(logits[likeliest] / temperature + random.gumbel(size=len(likeliest)))])
    return int(logits.argmax())


def answer(model, fed, messages, options, random):
    """Print an answer as it comes. `fed` lists the tokens in the cache, of which the common start is kept."""
    tokenizer = model.tokenizer
    prompt = tokenizer.prompt(messages)
    model.length = len(os.path.commonprefix([fed, prompt[:-1]]))
    new = prompt[model.length :]
    started = time.perf_counter()
    logits = model.feed(new)
    prompted = time.perf_counter()
    ids, shown = [], ""
    while (
        len(ids) < options.max_tokens
        and (token := sample(logits, options.temperature, random)) not in tokenizer.ends
    ):
        ids.append(token)
        text = tokenizer.decode(ids).rstrip("\ufffd")  # a character may take several tokens
        print(text[len(shown) :], end="", flush=True)
        shown = text
        logits = model.feed([token])
    print(flush=True)
    reading, writing = len(new) / (prompted - started), len(ids) / (time.perf_counter() - prompted)
    report = f"prompt of {len(new)}: {reading:.0f} tokens/s; answer of {len(ids)}: {writing:.0f} tokens/s"
    print(f"[{report}]", file=sys.stderr)
    fed[:] = prompt + ids
    return shown


def questions():
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def main():
    parser = argparse.ArgumentParser(
        prog="python -m llama", description="Chat with a model of the Llama family."
    )
    parser.add_argument("model", help="a GGUF file, or a Hugging Face folder")
    parser.add_argument("prompt", nargs="?", help="answer this and exit; the default is to read lines")
    parser.add_argument("--max-tokens", type=int, default=512, help="of one answer")
    parser.add_argument(
        "--temperature", type=float, default=0, help="above 0, draw from the 40 likeliest tokens"
    )
    parser.add_argument("--seed", type=int)
    parser.add_argument("--context", type=int, help="the most tokens of a conversation")
    parser.add_argument("--target", default="llvm")
    options = parser.parse_args()
    sys.stdin.reconfigure(errors="replace")
    random = np.random.default_rng(options.seed and abs(options.seed))
    model = Llama.load(options.model, context=options.context, target=options.target)
    fed, messages = [], []
    for question in [os.fsencode(options.prompt).decode(errors="replace")] if options.prompt else questions():
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": answer(model, fed, messages, options, random)})


if __name__ == "__main__":
    try:
        main()
    except LlamaError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(141)
