"""`xtir space`: enumerates the schedules of a function, and shows the tree and its best leaves."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator, Sequence

from xtir import compiler
from xtir.dialects.errors import XtirError
from xtir.dialects.files import write_whole
from xtir.schedule.search.enumeration import Enumeration, Node
from xtir.script.module import IRModule
from xtir.tools.sources import read_kernel
from xtir.tools.timing import duration, report
from xtir.tuning.extraction import extract

_FATES = {"illegal": "illegal", "equal": "equal to another", "bounded": "cut by the bound"}
_MOST_DRAWN = 300


def _children(nodes: Sequence[Node]) -> dict[Node | None, list[Node]]:
    """The tree of the paths to `nodes`."""
    found: dict[Node | None, list[Node]] = {}
    for start in nodes:
        node: Node | None = start
        while node is not None and node not in found.setdefault(node.parent, []):
            found[node.parent].append(node)
            node = node.parent
    return found


def _rest(node: Node, shown: int) -> str:
    counts = [
        (node.fates["new"] - shown, "more"),
        *((node.fates[fate], text) for fate, text in _FATES.items()),
    ]
    return ", ".join(f"{count} {text}" for count, text in counts if count > 0)


def _label(node: Node) -> str:
    return f"{node.steps[-1].text if node.steps else 'as written'}  {duration(node.seconds)}"


def _drawn(
    node: Node, tree: dict[Node | None, list[Node]], best: list[Node], indent: str = ""
) -> Iterator[str]:
    yield _label(node) + (f"  #{best.index(node) + 1}" if node in best else "")
    children = tree.get(node, [])
    rest = _rest(node, len(children))
    for child in children:
        is_last = child is children[-1] and not rest
        first, *others = _drawn(child, tree, best, indent + ("    " if is_last else "|   "))
        yield from (f"{indent}{'`' if is_last else '|'}-- {first}", *others)
    if rest:
        yield f"{indent}`-- ({rest})"


def _dot(nodes: Sequence[Node], best: list[Node]) -> str:
    tree = _children(nodes)
    numbers = {node: n for n, node in enumerate(child for children in tree.values() for child in children)}
    lines = ["digraph space {", "  rankdir=LR; node [shape=box];"]
    for node, number in numbers.items():
        label = json.dumps(f"{_label(node)}\n{_rest(node, len(tree.get(node, [])))}".strip())
        lines.append(f"  n{number} [label={label}{', style=filled' * (node in best)}];")
        lines += [] if node.parent is None else [f"  n{numbers[node.parent]} -> n{number};"]
    return "\n".join([*lines, "}", ""])


def run(options: argparse.Namespace) -> None:
    name, func = read_kernel(options.file, options.function, options.target)
    with compiler.target_for(mod := IRModule({name: func}), options.target) as target:
        if not (tasks := extract(mod, target, dict(options.size))):
            raise XtirError(f"{name} is marked tirx.is_scheduled")
        space = Enumeration(
            func, target, depth=options.depth, primitives=options.primitives, factors=options.factors,
            keep=options.top, bound=not options.no_bound, sizes=tasks[0].sizes,
        )  # fmt: skip
        start, first, is_whole = time.monotonic(), list[Node](), True
        for node in space:
            first += [node] * (len(first) < _MOST_DRAWN)
            if time.monotonic() - start > options.budget:
                is_whole = False
                break
    counts, seconds = space.counts, time.monotonic() - start
    report("function", f"{name}, to a depth of {options.depth}")
    report("steps", ", ".join(space.primitives))
    report("space", f"about {space.sequences:,.0f} sequences of steps")
    report("tried", f"{counts['illegal'] + counts['equal'] + counts['new']:,} steps in {seconds:.1f} s")
    report("illegal", f"{counts['illegal']:,} refused")
    report("equal", f"{counts['equal']:,} gave a program that was known")
    report("bound", f"{counts['pruned']:,} subtrees cut, with {counts['bounded']:,} first steps")
    ending = "" if is_whole else f"; stopped by --budget {options.budget:g}, so there may be better ones"
    report("found", f"{counts['new'] + 1:,} distinct schedules{ending}")
    print("\nThe best, by the cost model:")
    for number, node in enumerate(space.best, 1):
        print(
            f"#{number:<3}{duration(node.seconds):>10} ",
            "; ".join(s.text for s in node.steps) or "as written",
        )
    tree = _children(space.best)
    print("", *_drawn(tree[None][0], tree, space.best), sep="\n")
    if options.dot is not None:
        write_whole(options.dot, _dot([*space.best, *first], space.best).encode())
    if options.export is not None:
        write_whole(options.export, space.best[0].schedule.trace.simplified().as_script().encode())
