"""Times A @ x beside its peers, and writes a table, JSON and a chart."""

from collections.abc import Callable
from typing import Any

import jax
from tqdm import tqdm

from benchmarks import contenders, report, running
from benchmarks.timing import Problem

Measure = Callable[[Problem], dict[str, float]]


def available() -> dict[str, Measure]:
    measures: dict[str, Measure] = {
        "hell": contenders.hell,
        "ell": contenders.ell,
        "interfaces": contenders.interfaces,
        "jax-sparse": contenders.jax_sparse,
        "xla-ell": contenders.xla_ell,
    }
    if jax.default_backend() == "cpu":
        return measures | {"scipy": contenders.scipy, "conversion": contenders.conversion}
    measures["loops"] = contenders.loops
    if running.has_cupy():
        from benchmarks.cusparse import cusparse

        measures["cusparse"] = cusparse
    return measures


def describe(name: str, problem: Problem) -> dict[str, Any]:
    matrix = problem.matrix
    csr_bytes = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    return {
        "matrix": name,
        "dtype": matrix.dtype.name,
        "entries": matrix.nnz,
        # No format can move less than the values, x and y.
        "floor": running.floor((matrix.nnz + sum(matrix.shape)) * matrix.dtype.itemsize),
        "bytes over CSR": problem.hell.nbytes / csr_bytes,
    }


def main() -> None:
    measures, types = available(), ["float32", "float64"]
    parser = running.make_parser("benchmarks", __doc__)
    running.add_matrices(parser)
    parser.add_argument("--dtypes", nargs="+", choices=types, default=types)
    parser.add_argument("--skip", nargs="+", choices=measures, default=[], help="what not to time")
    arguments = parser.parse_args()
    chosen = [measure for name, measure in measures.items() if name not in arguments.skip]

    matrices = running.load_matrices(arguments.matrices)
    results = running.Results(arguments.out, "product")
    for dtype in arguments.dtypes:
        jax.config.update("jax_enable_x64", dtype == "float64")
        for name, matrix in tqdm(matrices.items(), dtype):
            problem = Problem.of(matrix, dtype)
            times = {key: time for measure in chosen for key, time in measure(problem).items()}
            results.add(describe(name, problem) | {"microseconds": times})
    report.chart(results.rows, results.machine["device"], results.path.with_suffix(".png"))
    results.publish(report.tables(results.rows))


if __name__ == "__main__":
    main()
