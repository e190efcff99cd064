"""Times A @ x beside its peers, and writes a table, JSON and a chart."""

import argparse
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import scipy
from tqdm import tqdm

from benchmarks import contenders, report, workloads
from benchmarks.timing import Problem

Measure = Callable[[Problem], dict[str, float]]

COPY_RATES = {"NVIDIA H100 80GB HBM3": 3.0e12}  # bytes a second, read plus written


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
    if find_spec("cupy") is None:
        print("Skipping cuSPARSE, which needs CuPy: pip install cupy-cuda13x")
        return measures
    from benchmarks.cusparse import cusparse

    return measures | {"cusparse": cusparse}


def describe(name: str, problem: Problem) -> dict[str, Any]:
    matrix = problem.matrix
    rate = COPY_RATES.get(jax.devices()[0].device_kind)
    # No format can move less than the values, x and y.
    least_bytes = (matrix.nnz + sum(matrix.shape)) * matrix.dtype.itemsize
    csr_bytes = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    return {
        "matrix": Path(name).stem,
        "dtype": matrix.dtype.name,
        "entries": matrix.nnz,
        "floor": rate and 1e6 * least_bytes / rate,
        "bytes over CSR": problem.hell.nbytes / csr_bytes,
    }


def parse_arguments(measures: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "matrices",
        nargs="*",
        default=["suite"],
        help="'suite' (the default), 'held-out', names from either, or .mtx and .npz files",
    )
    types = ["float32", "float64"]
    parser.add_argument("--dtypes", nargs="+", choices=types, default=types)
    parser.add_argument("--skip", nargs="+", choices=measures, default=[], help="what not to time")
    parser.add_argument("--out", type=Path, default="benchmark-results", help="folder for results")
    arguments = parser.parse_args()

    groups = {"suite": workloads.SUITE, "held-out": workloads.HELD_OUT}
    arguments.matrices = [name for item in arguments.matrices for name in groups.get(item, [item])]
    for name in arguments.matrices:
        if name not in workloads.SUITE | workloads.HELD_OUT and not Path(name).is_file():
            parser.error(f"{name} is neither a file nor one of {', '.join(workloads.SUITE)}")
    return arguments


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")  # the rest is for CuPy
    measures = available()
    arguments = parse_arguments(list(measures))
    chosen = [measure for name, measure in measures.items() if name not in arguments.skip]
    machine = {
        "device": jax.devices()[0].device_kind,
        "CPU cores": len(os.sched_getaffinity(0)),
        "JAX": jax.__version__,
        "SciPy": scipy.__version__,
    }
    results: dict[str, Any] = {"machine": machine, "rows": []}
    arguments.out.mkdir(parents=True, exist_ok=True)

    # Everything is loaded first, so that no other work runs beside the timing.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        loading = pool.map(workloads.load, arguments.matrices)
        matrices = list(tqdm(loading, "loading", len(arguments.matrices)))
    for dtype in arguments.dtypes:
        jax.config.update("jax_enable_x64", dtype == "float64")
        for name, matrix in zip(tqdm(arguments.matrices, dtype), matrices, strict=True):
            problem = Problem.of(matrix, dtype)
            times = {key: time for measure in chosen for key, time in measure(problem).items()}
            results["rows"].append(describe(name, problem) | {"microseconds": times})
            (arguments.out / "results.json").write_text(json.dumps(results, indent=1))

    tables = report.markdown(results)
    (arguments.out / "results.md").write_text(tables)
    report.chart(results, arguments.out / "chart.png")
    print(f"{tables}\nWrote results.md, results.json and chart.png to {arguments.out}")


if __name__ == "__main__":
    main()
