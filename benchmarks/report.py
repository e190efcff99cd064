"""Turns the measurements into Markdown tables and a chart."""

import statistics
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.workloads import GRIDS, HELD_OUT, LARGE

Row = dict[str, Any]

CUSPARSE = ("cuSPARSE CSR", "cuSPARSE SELL")
JAX_SPARSE = ("BCOO", "BCSR")
PEERS = (*CUSPARSE, *JAX_SPARSE, "XLA ELL", "SciPy")
JAX_LOOPS = ("BCOO loop", "BCSR loop")
INTERFACES = ("first call", "eager", "jit", "grad", "vmap of 8", "HELL loop", *JAX_LOOPS)


def speedup(row: Row, peers: Sequence[str], ours: str = "HELL") -> float | None:
    """Over the fastest of `peers` that ran."""
    times = row["microseconds"]
    theirs = [times[peer] for peer in peers if peer in times]
    return min(theirs) / times[ours] if theirs and ours in times else None


def markdown(results: dict[str, Any]) -> str:
    parts = [", ".join(f"{key}: {value}" for key, value in results["machine"].items())]
    for dtype, rows in _by_dtype(results).items():
        parts += [f"### {dtype}, speed-ups", _summary(rows)]
        parts += [f"### {dtype}, microseconds a product", _products(rows)]
        if any(row["microseconds"].keys() & INTERFACES for row in rows):
            parts += [f"### {dtype}, microseconds a call", _table(rows, _times(INTERFACES))]
        parts += [f"### {dtype}, conversion and memory", _conversion(rows)]
    return "\n\n".join(parts) + "\n"


def chart(results: dict[str, Any], path: Path) -> None:
    groups = _by_dtype(results)
    names = list(dict.fromkeys(row["matrix"] for row in results["rows"]))
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(names)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(groups)
    for index, (dtype, rows) in enumerate(groups.items()):
        places = [names.index(row["matrix"]) - 0.4 + (index + 0.5) * height for row in rows]
        bars = axes.barh(places, [speedup(row, PEERS) or 0 for row in rows], height, label=dtype)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_xlabel("speed-up of HELL over the fastest peer on each matrix")
    axes.set_title(f"A @ x on {results['machine']['device']}")
    figure.legend(loc="outside lower center", ncols=len(groups), frameon=False)
    figure.savefig(path, dpi=110)


def _by_dtype(results: dict[str, Any]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in results["rows"]:
        groups.setdefault(row["dtype"], []).append(row)
    return groups


Columns = dict[str, Callable[[Row], float | None]]


def _times(names: Sequence[str]) -> Columns:
    def reader(name: str) -> Callable[[Row], float | None]:
        return lambda row: row["microseconds"].get(name)

    return {name: reader(name) for name in names}


def _products(rows: list[Row]) -> str:
    columns: Columns = {"entries": lambda row: row["entries"], "floor": lambda row: row["floor"]}
    columns |= _times(("HELL", "ELL", *PEERS))
    return _table(rows, columns | {"best peer / HELL": lambda row: speedup(row, PEERS)})


def _conversion(rows: list[Row]) -> str:
    columns = _times(("hell(csr)", "tocsc()")) | {
        "hell(csr) / tocsc()": lambda row: speedup(row, ["hell(csr)"], "tocsc()"),
        "nbytes / CSR's": lambda row: row["bytes over CSR"],
    }
    return _table(rows, columns)


def _summary(rows: list[Row]) -> str:
    sets: dict[str, Collection[str]] = {"large": LARGE, "grids": GRIDS, "held out": HELD_OUT}
    sets["all"] = [row["matrix"] for row in rows]
    comparisons = (
        ("HELL", "cuSPARSE at its best", CUSPARSE),
        ("HELL", "cuSPARSE CSR", CUSPARSE[:1]),
        ("HELL", "the faster of BCOO and BCSR", JAX_SPARSE),
        ("HELL loop", "the faster of their loops", JAX_LOOPS),
        ("HELL", "SciPy", ("SciPy",)),
        ("ELL", "cuSPARSE CSR", CUSPARSE[:1]),
    )
    lines = []
    for ours, title, peers in comparisons:
        ratios = {row["matrix"]: ratio for row in rows if (ratio := speedup(row, peers, ours))}
        if not ratios:
            continue
        chosen = ([ratios[name] for name in names if name in ratios] for names in sets.values())
        means = [f"{statistics.geometric_mean(c):.2f} ({len(c)})" if c else "" for c in chosen]
        worst = min(ratios, key=ratios.__getitem__)
        lines.append([f"{ours} over {title}", *means, f"{ratios[worst]:.2f}, {worst}"])
    return _grid(["Geometric mean (matrices)", *sets, "worst"], lines)


def _table(rows: list[Row], columns: Columns) -> str:
    used = {name: read for name, read in columns.items() if any(map(read, rows))}
    lines = [[row["matrix"], *(_number(read(row)) for read in used.values())] for row in rows]
    return _grid(["Matrix", *used], lines)


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _grid(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines))
