"""Turns the measurements of `A @ x` into Markdown tables and a chart."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.tables import Row, grid, grouped, number, speedup, summary

CUSPARSE = ("cuSPARSE CSR", "cuSPARSE SELL")
JAX_SPARSE = ("BCOO", "BCSR")
PEERS = (*CUSPARSE, *JAX_SPARSE, "XLA ELL", "SciPy")
JAX_LOOPS = ("BCOO loop", "BCSR loop")
INTERFACES = ("first call", "eager", "jit", "vmap of 8", "HELL loop", *JAX_LOOPS)


def tables(results: list[Row]) -> Iterator[str]:
    for dtype, rows in grouped(results, "dtype").items():
        yield from (f"### {dtype}, speed-ups", _summary(rows))
        yield from (f"### {dtype}, microseconds a product", _products(rows))
        if any(row["microseconds"].keys() & INTERFACES for row in rows):
            yield from (f"### {dtype}, microseconds a call", _table(rows, _times(INTERFACES)))
        yield from (f"### {dtype}, conversion and memory", _conversion(rows))


def chart(results: list[Row], device: object, path: Path) -> None:
    groups, names = grouped(results, "dtype"), list(grouped(results, "matrix"))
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
    axes.set_title(f"A @ x on {device}")
    figure.legend(loc="outside lower center", ncols=len(groups), frameon=False)
    figure.savefig(path, dpi=110)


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
    comparisons = (
        ("HELL", "cuSPARSE at its best", CUSPARSE),
        ("HELL", "cuSPARSE CSR", CUSPARSE[:1]),
        ("HELL", "the faster of BCOO and BCSR", JAX_SPARSE),
        ("HELL loop", "the faster of their loops", JAX_LOOPS),
        ("HELL", "SciPy", ("SciPy",)),
        ("ELL", "cuSPARSE CSR", CUSPARSE[:1]),
    )
    return summary(
        {
            f"{ours} over {title}": {row["matrix"]: speedup(row, peers, ours) for row in rows}
            for ours, title, peers in comparisons
        }
    )


def _table(rows: list[Row], columns: Columns) -> str:
    lines = [[row["matrix"], *(number(read(row)) for read in columns.values())] for row in rows]
    return grid(["Matrix", *columns], lines)
