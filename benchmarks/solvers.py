"""Times CG, BiCGSTAB and GMRES beside their peers, and AMG beside Jacobi."""

from collections.abc import Iterator
from pathlib import Path

import jax
from tqdm import tqdm

from benchmarks import krylov, running, systems, workloads
from benchmarks.tables import Row, grid, grouped, number, speedup, summary

MATRICES = [*workloads.SMALL, *workloads.GRIDS, "mesh3d_2m", "mesh3d_dof3"]
PARTS = ("single", "batch", "inverse", "amg")


def peers(row: Row) -> list[str]:
    return [name for name in row["microseconds"] if name != "HELL"]


def cell(row: Row) -> str:
    times = row["microseconds"]
    best = min(peers(row), key=times.get)
    return f"{number(times['HELL'])} / {number(times[best])} {best}"


def tables(results: list[Row]) -> Iterator[str]:
    timed = [row for row in results if "microseconds" in row]
    for title, rows in grouped(timed, "part").items():
        cases = grouped(rows, "case")
        yield f"### {title}: speed-up over the fastest peer"
        yield summary(
            {
                case: {row["matrix"]: speedup(row, peers(row)) for row in rows}
                for case, rows in cases.items()
            }
        )
        lines = []
        for matrix, own in grouped(rows, "matrix").items():
            cells = {row["case"]: cell(row) for row in own}
            lines.append([matrix, *(cells.get(case, "") for case in cases)])
        yield grid(["Microseconds: ours / the fastest peer's", *cases], lines)
    if failures := [
        f"{name} on {row['matrix']} ({row['case']})"
        for row in timed
        for name in peers(row)
        if row["microseconds"][name] == krylov.FAILED
    ]:
        yield f"Peers that failed, and so were not timed: {', '.join(failures)}."
    if solved := [row for row in results if "figures" in row]:
        yield "### Time to solution"
        yield grid(
            ["Matrix, M", *solved[0]["figures"]],
            [[f"{r['matrix']}, {r['case']}", *map(number, r["figures"].values())] for r in solved],
        )


def main() -> None:
    parser = running.make_parser("benchmarks.solvers", __doc__)
    running.add_matrices(parser, MATRICES)
    methods, dtypes = list(krylov.ITERATIONS), ["float64", "float32"]
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--methods", nargs="*", choices=methods, default=methods)
    parser.add_argument("--dtypes", nargs="*", choices=dtypes, default=dtypes)
    parser.add_argument("--side", type=int, default=99, help="of the inverse problem's cube")
    parser.add_argument("--poisson", type=int, default=1500, help="the side of amg's grid")
    parser.add_argument("--definite", nargs="*", type=Path, default=[], help="more files for amg")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    results = running.Results(arguments.out, "solvers")

    def add(part: str, matrix: str, case: str, **figures: object) -> None:
        results.add({"part": part, "matrix": matrix, "case": case, **figures})

    patterns = running.load_matrices(arguments.matrices) if "single" in arguments.only else {}
    for name, pattern in tqdm(patterns.items(), "matrices"):
        if pattern.shape[0] != pattern.shape[1]:
            continue
        matrix = systems.definite(pattern, "float64")
        for dtype in arguments.dtypes:
            for method, times in systems.single(matrix.astype(dtype), arguments.methods):
                add("One iteration", name, f"{method}, {dtype}", microseconds=times)
        jax.clear_caches()
    for dtype in arguments.dtypes if "batch" in arguments.only else ():
        for method, times in systems.batch(dtype):
            add("One iteration of a batch", "star2d_32", f"{method}, {dtype}", microseconds=times)
    if "inverse" in arguments.only:
        for dtype, times in systems.inverse_problem(arguments.side, arguments.dtypes):
            add("Assembly, solve and gradient", f"hex_{arguments.side}", dtype, microseconds=times)
    if "amg" in arguments.only:
        matrices = {path.stem: workloads.read(path) for path in arguments.definite}
        matrices[f"poisson_{arguments.poisson}"] = systems.poisson(arguments.poisson)
        for name, matrix in tqdm(matrices.items(), "preconditioners"):
            for M, figures in systems.to_solution(matrix).items():
                add("Time to solution", name, M, figures=figures)
    results.publish(tables(results.rows))


if __name__ == "__main__":
    main()
