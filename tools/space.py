"""`xtir space`: enumerates the schedules of a function, and shows the tree and its best leaves."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Sequence
from itertools import chain

from xtir import compiler
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.files import write_whole
from xtir.passes.manager.module import IRModule
from xtir.schedule.search.enumeration import Enumeration, ScheduleNode
from xtir.tools.reports import duration, report
from xtir.tools.sources import read_kernel
from xtir.tuning.extraction import extract

_FATES = {"illegal": "illegal", "equal": "equal to another", "bounded": "cut by the bound"}
_MOST_DRAWN = 300


def _children(nodes: Sequence[ScheduleNode]) -> dict[ScheduleNode | None, list[ScheduleNode]]:
    """The tree of the paths to `nodes`."""
    found: dict[ScheduleNode | None, list[ScheduleNode]] = {}
    for start in nodes:
        node: ScheduleNode | None = start
        while node is not None and node not in found.setdefault(node.parent, []):
            found[node.parent].append(node)
            node = node.parent
    return found


def _rest(node: ScheduleNode, shown: int) -> str:
    counts = [
        (node.fates["new"] - shown, "more"),
        *((node.fates[fate], text) for fate, text in _FATES.items()),
    ]
    return ", ".join(f"{count} {text}" for count, text in counts if count > 0)


def _label(node: ScheduleNode) -> str:
    if not node.steps:
        return f"as written  {duration(node.seconds)}"
    return f"{node.steps[-1].text}  {duration(node.seconds)}"


def _drawn(
    node: ScheduleNode, tree: dict[ScheduleNode | None, list[ScheduleNode]], best: list[ScheduleNode]
) -> list[str]:
    lines = [_label(node)]
    if node in best:
        lines[0] += f"  #{best.index(node) + 1}"
    children = tree.get(node, [])
    branches = [_drawn(child, tree, best) for child in children]
    if rest := _rest(node, len(children)):
        branches.append([f"({rest})"])
    for first, *others in branches[:-1]:
        lines += [f"|-- {first}", *(f"|   {line}" for line in others)]
    for first, *others in branches[-1:]:
        lines += [f"`-- {first}", *(f"    {line}" for line in others)]
    return lines


def _dot(nodes: Sequence[ScheduleNode], best: list[ScheduleNode]) -> str:
    tree = _children(nodes)
    numbers = {node: number for number, node in enumerate(chain(*tree.values()))}
    lines = ["digraph space {", "  rankdir=LR; node [shape=box];"]
    for node, number in numbers.items():
        text = f"{_label(node)}\n{_rest(node, len(tree.get(node, [])))}"
        attributes = f"label={json.dumps(text.strip())}"
        if node in best:
            attributes += ", style=filled"
        lines.append(f"  n{number} [{attributes}];")
        if node.parent is not None:
            lines.append(f"  n{numbers[node.parent]} -> n{number};")
    return "\n".join([*lines, "}", ""])


def _explore(space: Enumeration, budget: float) -> tuple[list[ScheduleNode], bool]:
    """The first nodes, and whether there was time for all."""
    end = time.monotonic() + budget
    first: list[ScheduleNode] = []
    for node in space:
        if len(first) < _MOST_DRAWN:
            first.append(node)
        if time.monotonic() > end:
            return first, False
    return first, True


def run(options: argparse.Namespace) -> None:
    name, func = read_kernel(options.file, options.function, options.target)
    mod = IRModule({name: func})
    with compiler.target_for(mod, options.target) as target:
        tasks = extract(mod, target, dict(options.size))
        if not tasks:
            raise XtirError(f"{name} is marked tirx.is_scheduled")
        space = Enumeration(
            func,
            target,
            depth=options.depth,
            primitives=options.primitives,
            factors=options.factors,
            keep=options.top,
            bound=not options.no_bound,
            sizes=tasks[0].sizes,
        )
        start = time.monotonic()
        first, is_whole = _explore(space, options.budget)
    seconds = time.monotonic() - start
    counts = space.counts
    report("function", f"{name}, to a depth of {options.depth}")
    report("steps", ", ".join(space.primitives))
    report("space", f"about {space.sequences:,.0f} sequences of steps")
    report("tried", f"{counts['illegal'] + counts['equal'] + counts['new']:,} steps in {seconds:.1f} s")
    report("illegal", f"{counts['illegal']:,} refused")
    report("equal", f"{counts['equal']:,} gave a program that was known")
    report("bound", f"{counts['pruned']:,} subtrees cut, with {counts['bounded']:,} first steps")
    found = f"{counts['new'] + 1:,} distinct schedules"
    if not is_whole:
        found += f"; stopped by --budget {options.budget:g}, so there may be better ones"
    report("found", found)
    print("\nThe best, by the cost model:")
    for number, node in enumerate(space.best, 1):
        steps = "; ".join(step.text for step in node.steps) or "as written"
        print(f"#{number:<3}{duration(node.seconds):>10}  {steps}")
    tree = _children(space.best)
    print("", *_drawn(tree[None][0], tree, space.best), sep="\n")
    if options.dot is not None:
        write_whole(options.dot, _dot([*space.best, *first], space.best).encode())
    if options.export is not None:
        write_whole(options.export, space.best[0].schedule.trace.simplified().as_script().encode())
