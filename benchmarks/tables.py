"""Markdown tables of measurements."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from benchmarks.workloads import GRIDS, HELD_OUT, LARGE

Row = dict[str, Any]

SETS: dict[str, Collection[str]] = {"large": LARGE, "grids": GRIDS, "held out": HELD_OUT}


def speedup(row: Row, peers: Sequence[str], ours: str = "HELL") -> float | None:
    """Over the fastest of `peers` that ran."""
    times = row["microseconds"]
    theirs = [times[peer] for peer in peers if peer in times]
    return min(theirs) / times[ours] if theirs and ours in times else None


def grouped(rows: Sequence[Row], key: str) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def summary(comparisons: Mapping[str, Mapping[str, float | None]]) -> str:
    """A line for each comparison, which has a speed-up for some matrices."""
    lines = []
    for title, given in comparisons.items():
        ratios = {name: ratio for name, ratio in given.items() if ratio}
        if not ratios:
            continue
        chosen = ([ratios[n] for n in names if n in ratios] for names in (*SETS.values(), ratios))
        means = [f"{statistics.geometric_mean(c):.2f} ({len(c)})" if c else "" for c in chosen]
        worst = min(ratios, key=ratios.__getitem__)
        lines.append([title, *means, f"{ratios[worst]:.2f}, {worst}"])
    return grid(["Geometric mean (matrices)", *SETS, "all", "worst"], lines)


def number(value: float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def grid(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Leaves out the columns that are empty."""
    used = [i for i in range(len(header)) if i == 0 or any(line[i] for line in lines)]
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(line[i] for i in used)} |" for line in (header, rule, *lines))
