"""Compiles architectures of transformers and timm with `torch.compile`, whole, and compares with eager mode."""

import argparse
import re
import sys
import time
import warnings
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

import torch
from engines import print_row
from torch.utils._pytree import tree_leaves
from torch_networks import SMALL

from xtir import XtirWarning

TOLERANCE = 1e-4
"""The relative error allowed, in the 2-norm of each output."""


def error_of(got, want):
    pairs = zip(tree_leaves(got), tree_leaves(want), strict=True)
    tensors = [(own.double(), other.double()) for own, other in pairs if isinstance(other, torch.Tensor)]
    errors = [(own - other).norm() / other.norm().clamp(min=1e-30) for own, other in tensors]
    return torch.stack(errors).max().item()


def forward(name, **options):
    model, inputs = SMALL[name]()
    with torch.no_grad():
        return error_of(
            torch.compile(model, backend="xtir", fullgraph=True, **options)(**inputs), model(**inputs)
        )


def generate(cache):
    """The scores of each step, which are equal only if the words before are."""
    model, inputs = SMALL["llama"]()
    options = {"max_new_tokens": 12, "cache_implementation": cache, "do_sample": False}
    run = partial(
        model.generate, inputs["input_ids"], output_scores=True, return_dict_in_generate=True, **options
    )
    want = run().scores
    model.forward = torch.compile(model.forward, backend="xtir", fullgraph=True)
    return error_of(run().scores, want)


def gradients(name):
    model, inputs = SMALL[name]()
    found = []
    for each in (torch.compile(model, backend="xtir", fullgraph=True), model):
        loss = tree_leaves(each(**inputs))[0].sin().sum()
        own = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        found.append(torch.cat([gradient.flatten() for gradient in own]))
    return error_of(*found)


CASES = {
    **{name: partial(forward, name) for name in SMALL},
    **{f"{name} frozen": partial(forward, name, options={"freeze": True}) for name in ("gpt2", "resnet18")},
    **{f"{name} dynamic": partial(forward, name, dynamic=True) for name in ("bert", "resnet18")},
    **{f"{name} gradients": partial(gradients, name) for name in ("llama", "vit")},
    **{f"generate, {cache} cache": partial(generate, cache) for cache in ("dynamic", "static")},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help=", ".join(CASES))
    only = parser.parse_args().only
    warnings.simplefilter("error", XtirWarning)  # an operator that PyTorch runs is a failure
    print_row("", "error", "seconds")
    failures = []
    for name in filter(partial(re.search, only), CASES):
        torch.compiler.reset()
        torch.manual_seed(0)
        start = time.perf_counter()
        try:
            error = CASES[name]()
        except Exception as problem:  # one model's failure must not cost the others' figures
            failures.append(name)
            print(f"FAILED: {name}: {str(problem)[:600]}", file=sys.stderr)
            continue
        print_row(name, f"{error:.1e}", f"{time.perf_counter() - start:.1f}")
        if not error <= TOLERANCE:
            failures.append(name)
    if failures:
        print(f"FAILED: {', '.join(failures)}", file=sys.stderr)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
