"""Runs PyTorch's own operator samples (OpInfo) through the importer, and prints the counts.

The samples run in eager mode, forward and backward, and each call of an ATen operator is recorded. The calls
of one operator then form one graph, whose results must be those of eager mode. A few of them are also traced
with symbolic sizes and compiled.
"""

import argparse
import random
import sys
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch_graphs import run, tensors, traced, unsupported

import xtir
from xtir.importers.torch import decompositions, import_graph
from xtir.importers.torch.converters import CONVERTERS

aten = torch.ops.aten
DTYPES = (torch.float32, torch.int64)
MOST_ELEMENTS = 20_000

SOURCES = {
    "_cdist_forward": "cdist",
    "_embedding_bag": "embedding_bag",
    "_fft_c2r": "irfft",
    "_fft_r2c": "rfft",
    "_local_scalar_dense": "item",
    "_native_batch_norm_legit_no_training": "_native_batch_norm_legit",
    "_pdist_forward": "pdist",
    "_scaled_dot_product_flash_attention_for_cpu": "scaled_dot_product_attention",
    "_to_copy": "to",
    "_fused_rms_norm": "rms_norm",
    "alias": "view",
    "convolution": "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    "col2im": "unfold",
    "copy": "pad",
    "embedding_dense": "embedding",
    "index": "__getitem__",
    "linalg_vector_norm": "vector_norm",
    "native_dropout": "dropout",
    "native_group_norm": "group_norm",
    "sym_numel": "view",
    "sym_size": "view",
    "sym_storage_offset": "view",
    "sym_stride": "view",
    "sym_is_contiguous": "view",
    "rand": "randn",
    "randperm": "randn",
}
"""The OpInfos that reach an operator, where none has its name."""


class Case(NamedTuple):
    op: torch._ops.OpOverload
    args: tuple
    kwargs: dict


def name_of(op):
    return op.overloadpacket.__name__


def core_operators():
    names = set()
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, full = qualified.partition("::")
        name, _, overload = full.partition(".")
        if namespace == "aten" and torch.Tag.core in getattr(getattr(aten, name), overload or "default").tags:
            names.add(name)
    return sorted(names)


def infos_for(name):
    stem = name.removesuffix("_backward").removesuffix("_with_indices")
    wanted = SOURCES.get(stem, f"{stem} {stem.lstrip('_')}").split()
    if "upsample" in name:
        wanted = ["interpolate"]
    elif "_pad" in name and name.endswith(("1d", "2d", "3d")):
        wanted = ["pad"]
    return [info for info in op_db if info.name.rpartition(".")[2] in wanted]


def variants(op, args):
    """Calls of Core ATen that only export and the decompositions make, on the arguments of one that eager does."""
    name = name_of(op)
    if op._overloadname.startswith("Tensor") and len(args) > 1 and isinstance(args[1], torch.Tensor):
        scalar = getattr(op.overloadpacket, op._overloadname.replace("Tensor", "Scalar", 1), None)
        if scalar is not None and torch.Tag.core in scalar.tags and args[1].ndim == 0:
            yield scalar, (args[0], args[1].item(), *args[2:])
    if op is aten._native_batch_norm_legit.default and not args[5]:
        yield aten._native_batch_norm_legit_no_training.default, (*args[:5], *args[6:])
    if name == "_embedding_bag_forward_only":
        yield aten._embedding_bag.default, args
    if op is aten.copy_.default:
        yield aten.copy.default, args
    if name in ("dropout", "dropout_"):
        yield aten.native_dropout.default, args
    if name == "randn":
        yield aten.rand.default, (args[0],)
        yield aten.randperm.default, (len(args[0]),)
    if name == "view" and args[0].ndim:
        yield from ((own, (args[0], 0)) for own in (aten.sym_size.int, aten.sym_stride.int))
        for own in (aten.alias, aten.sym_numel, aten.sym_storage_offset, aten.sym_is_contiguous):
            yield own.default, args[:1]


class Recorder(TorchDispatchMode):
    """Keeps each call, and those that a composite operator makes."""

    def __init__(self):
        super().__init__()
        self.cases = defaultdict(list)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if all(x.numel() <= MOST_ELEMENTS for x in tensors((args, kwargs))):
            for own, arguments in [(op, args), *variants(op, args)]:
                options = kwargs if name_of(own) == name_of(op) else {}
                self.cases[name_of(own)].append(Case(own, arguments, options))
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), composite):
            with self, suppress(RuntimeError):
                return op._op_dk(composite, *args, **kwargs)
        return op(*args, **kwargs)


def record(info, dtype, backward):
    """The calls that an OpInfo's samples make, by operator."""
    recorder = Recorder()
    if not info.supports_dtype(dtype, "cpu") or (
        backward and not (dtype.is_floating_point and info.supports_autograd)
    ):
        return recorder.cases
    for sample in info.sample_inputs("cpu", dtype, requires_grad=backward):
        # Only in inference mode does a composite operator reach the recorder.
        with torch.inference_mode(not backward), recorder:
            results = [
                x for x in tensors(info(sample.input, *sample.args, **sample.kwargs)) if x.requires_grad
            ]
            if backward and results:
                torch.autograd.backward(results, [torch.randn_like(x) for x in results])
    return recorder.cases


def plain(x):
    """With the same layout, and outside autograd and inference mode."""
    if x.layout is not torch.strided:
        return x
    return torch.empty(0, dtype=x.dtype).set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())


def cases_of(name, most, dtypes=DTYPES, infos=None):
    """At most so many for each OpInfo and dtype."""
    found = []
    for info in infos or infos_for(name):
        for dtype in dtypes:
            own = record(info, dtype, name.endswith("_backward") or name == "col2im")[name]
            own = [case for case in own if fits(case, dtype)]
            found += random.Random(0).sample(own, min(most, len(own)))
    return [
        Case(op, *pytree.tree_map_only(torch.Tensor, plain, (args, kwargs))) for op, args, kwargs in found
    ]


def fits(case, dtype):
    """Some samples make tensors of other kinds, whatever dtype they are asked for."""
    if "fft" in name_of(case.op):
        return True
    own = tensors((case.args, case.kwargs))
    return all(x.layout is torch.strided and not x.is_complex() for x in own) and "meta" not in str(
        case.kwargs.get("device")
    )


def call(case):
    """The results that PyTorch specifies."""
    op, args, kwargs = case
    name = name_of(op)
    if op._schema.is_mutable or "batch_norm" in name:
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    result = op(*args, **kwargs)
    if "empty" in name:
        return result.new_zeros(result.shape)
    if name == "resize_":
        return result.flatten()[: case.args[0].numel()]
    if name == "topk":  # the order of equal elements is open
        values, places = result
        return values, args[0].gather(args[2] if len(args) > 2 else -1, places)
    if name.startswith("_embedding_bag"):  # the others are private to its gradient
        return result[0]
    return result


def check(cases, compiled=False):
    """Gives "pass", "fallback", "error" or "wrong", and the reason."""
    leaves, structure = pytree.tree_flatten([(case.args, case.kwargs) for case in cases])
    inputs = [plain(x) for x in tensors(leaves)]

    def function(*given):
        values = iter(given)
        own = pytree.tree_unflatten(
            [next(values) if isinstance(x, torch.Tensor) else x for x in leaves], structure
        )
        results = [call(Case(case.op, *arguments)) for case, arguments in zip(cases, own)]
        return [x for x in pytree.tree_leaves(results) if x is not None]

    try:
        expected = function(*inputs)
        graph = traced(function, inputs, dynamic=compiled)
    except Exception as error:
        return "untraceable", f"{type(error).__name__}: {error}"
    if left := unsupported(graph):
        return "fallback", ", ".join(left)
    try:
        found = run(import_graph(graph), inputs, compiled)
    except xtir.XtirError as error:
        return "error", str(error)
    try:
        for own, wanted in zip(found, expected, strict=True):
            if not isinstance(wanted, torch.Tensor):
                own, wanted = (torch.as_tensor(x, dtype=torch.float64) for x in (own, wanted))
            torch.testing.assert_close(own, wanted, equal_nan=True, **tolerance(wanted))
    except AssertionError as error:
        return "wrong", str(error)
    return "pass", ""


def tolerance(wanted):
    if not wanted.is_floating_point() or not wanted.numel():
        return {}
    relative = 1e-4 if wanted.dtype.itemsize > 2 else 4 * torch.finfo(wanted.dtype).eps
    typical = wanted.abs().nan_to_num(0, 0, 0).median().item()
    return {"rtol": relative, "atol": relative * max(typical, 1)}


def verdicts(cases, compiled=False):
    """One for each case. They share a module, unless that fails."""
    if len(cases) > 1 and check(cases, compiled)[0] == "pass":
        return [("pass", "")] * len(cases)
    return [check([case], compiled) for case in cases]


def describe(case):
    def short(x):
        return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"

    return f"{case.op.__name__}{pytree.tree_map_only(torch.Tensor, short, (case.args, case.kwargs))}"


def report(name, cases, compiled):
    """Prints what does not pass, and gives the counts."""
    chosen = random.Random(0).sample(cases, min(compiled, len(cases)))
    counts = Counter()
    for group, is_compiled in ((cases, False), (chosen, True)):
        for case, (verdict, reason) in zip(group, verdicts(group, is_compiled)):
            counts[verdict] += 1
            if verdict != "pass" and counts[verdict] <= 2:
                how = "compiled" if is_compiled else "executed"
                print(f"  {verdict}, {how}: {describe(case)}: {' '.join(reason.split())[:300]}")
    if set(counts) != {"pass"}:
        print(f"{name}: {dict(counts) or 'no samples'}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", help="these operators, of Core ATen or not")
    parser.add_argument(
        "--others", action="store_true", help="the other operators that are converted or decomposed"
    )
    parser.add_argument("--most", type=int, default=10_000, help="samples for each OpInfo and dtype")
    parser.add_argument("--compiled", type=int, default=2, help="samples of each operator to compile")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES, type=lambda name: getattr(torch, name))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    names = options.only or core_operators()
    if options.others:
        known = {name.split(".")[1] for name in CONVERTERS} | {
            name_of(op) for op in decompositions() if not op._can_decompose()
        }
        names = [name for name in sorted(known - set(names)) if infos_for(name) and not name.endswith("_")]

    totals = Counter()
    failing = []
    for name in names:
        counts = report(name, cases_of(name, options.most, options.dtypes), options.compiled)
        totals += counts
        if set(counts) - {"untraceable"} != {"pass"}:
            failing.append(name)
    passing = len(names) - len(failing)
    print(f"{passing} of {len(names)} operators pass with no fallback ({passing / len(names):.1%})")
    print(f"the others: {', '.join(failing) or 'none'}")
    print(f"samples: {dict(totals)}")
    is_enough = options.only or options.others or passing >= 0.95 * len(names)
    return 0 if is_enough and not totals["wrong"] and not totals["error"] else 1


if __name__ == "__main__":
    sys.exit(main())
