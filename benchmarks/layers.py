"""Times blocks, the backward pass, batches and assembly beside their peers."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
from tqdm import tqdm

from benchmarks import operations, running, workloads
from benchmarks.contenders import Times
from benchmarks.operations import Layer
from benchmarks.tables import Row, grid, grouped, number, speedup, summary

WIDTHS = (2, 3, 8, 17, 64, 100, 256)
TABLE_COLUMNS = 7

OPERATIONS: dict[str, Callable[[Layer], Times]] = {
    **{f"spmm-{k}": partial(operations.spmm, k=k) for k in WIDTHS},
    **{f"sddmm-{k}": partial(operations.sddmm, k=k) for k in WIDTHS},
    "transposed": operations.transposed,
    "grad-1": partial(operations.gradients, k=1),
    "grad-64": partial(operations.gradients, k=64),
    "heads": operations.heads,
    "bfloat16": operations.bfloat16,
    "left-64": partial(operations.from_left, k=64),
}


def peers(row: Row) -> list[str]:
    return [name for name in row["microseconds"] if not name.startswith("HELL")]


def cell(row: Row) -> str:
    """Our time, that through `with_values` in brackets, then the fastest peer's."""
    times = row["microseconds"]
    text = number(times["HELL"])
    if "HELL values" in times:
        text += f" ({number(times['HELL values'])})"
    return f"{text} / {number(min(map(times.get, peers(row))))}" if peers(row) else text


def tables(results: list[Row]) -> Iterator[str]:
    by_operation = grouped(results, "operation")
    yield "### Speed-up over the fastest peer"
    yield summary(
        {
            name + suffix: {row["matrix"]: speedup(row, peers(row), ours) for row in rows}
            for name, rows in by_operation.items()
            for ours, suffix in (("HELL", ""), ("HELL values", ", through with_values"))
        }
    )
    yield "### Microseconds: ours (through with_values) / the fastest peer's"
    names = list(by_operation)
    for first in range(0, len(names), TABLE_COLUMNS):
        columns = names[first : first + TABLE_COLUMNS]
        lines = []
        for matrix, rows in grouped(
            [r for r in results if r["operation"] in columns], "matrix"
        ).items():
            cells = {row["operation"]: cell(row) for row in rows}
            lines.append([matrix, *(cells.get(name, "") for name in columns)])
        yield grid(["Matrix", *columns], lines)


def main() -> None:
    parser = running.make_parser("benchmarks.layers", __doc__)
    running.add_matrices(parser)
    parser.add_argument("--only", nargs="*", choices=OPERATIONS, default=list(OPERATIONS))
    meshes = list(workloads.ELEMENTS)
    parser.add_argument("--meshes", nargs="*", choices=meshes, default=meshes, help="to assemble")
    arguments = parser.parse_args()

    results = running.Results(arguments.out, "layers")
    for name, matrix in tqdm(running.load_matrices(arguments.matrices).items(), "matrices"):
        layer = Layer(matrix.astype("float32"))
        for operation in arguments.only:
            if times := OPERATIONS[operation](layer):
                results.add({"matrix": name, "operation": operation, "microseconds": times})
        jax.clear_caches()
    for name in tqdm(arguments.meshes, "meshes"):
        times = operations.assembly(workloads.ELEMENTS[name]())
        results.add({"matrix": name, "operation": "assembly", "microseconds": times})
    results.publish(tables(results.rows))


if __name__ == "__main__":
    main()
