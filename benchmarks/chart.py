"""Draws docs/performance.svg from the ratios in the tables of docs/performance.md."""

from __future__ import annotations

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
_COLUMNS = {"Ratio": "2 threads", "Ratio, 1 thread": "1 thread"}


def ratios() -> dict[str, dict[str, list[float]]]:
    """By CPU, which a table names in its corner, and by workload."""
    found: dict[str, dict[str, list[float]]] = {}
    for paragraph in (DOCS / "performance.md").read_text().split("\n\n"):
        head, *rows = (
            [cell.strip() for cell in line.strip("|").split("|")] for line in paragraph.splitlines()
        )
        if set(_COLUMNS) <= set(head):
            table = {row[0]: [float(row[head.index(name)]) for name in _COLUMNS] for row in rows[1:]}
            found.setdefault(head[0], {}).update(table)
    return found


def main() -> None:
    cpus = ratios()
    figure = Figure((9, 6), layout="constrained")
    panels = figure.subplots(1, len(cpus), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (cpu, rows) in zip(panels, cpus.items(), strict=True):
        for number, label in enumerate(_COLUMNS.values()):
            places = [row + 0.4 * number - 0.2 for row in range(len(rows))]
            axes.barh(places, [values[number] for values in rows.values()], 0.38, label=label)
        axes.set_yticks(range(len(rows)), list(rows))
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=cpu, xlabel="The best peer's time over xtir's", ylim=(len(rows) - 0.4, -0.6))
    panels[-1].legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "xtir"}):
        figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
