"""What a matrix costs beside `BCOO`, from its import to its products, as it grows."""

import ctypes
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import scipy.sparse as sp
from tqdm import tqdm

import jax_spgpu as spgpu
from benchmarks import contenders, running, workloads
from benchmarks.tables import Row, grid, number
from benchmarks.timing import check_agreement, microseconds, seconds

FORMATS: dict[str, tuple[str, Callable[[sp.csr_array], Any]]] = {
    "HELL": ("jax_spgpu", spgpu.hell),
    "BCOO": ("jax.experimental.sparse", contenders.bcoo),
}


def import_milliseconds(module: str) -> float:
    """In a new process that has imported JAX."""
    timed = f"import jax, timeit; print(timeit.timeit('import {module}', number=1))"
    return 1e3 * float(subprocess.check_output([sys.executable, "-c", timed]))


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def convert(build: Callable[[sp.csr_array], Any], matrix: sp.csr_array) -> tuple[Any, Row]:
    ctypes.CDLL(None).malloc_trim(0)  # else reused memory would not count
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident_bytes("VmRSS"), time.perf_counter()
    built = jax.block_until_ready(build(matrix))
    return built, {
        "conversion, ms": 1e3 * (time.perf_counter() - start),
        "host peak, MB": (resident_bytes("VmHWM") - before) / 1e6,
        "stored, MB": sum(leaf.nbytes for leaf in jax.tree.leaves(built)) / 1e6,
    }


def measure(matrix: sp.csr_array) -> dict[str, Row]:
    z, x = jax.block_until_ready([jnp.cos(jnp.arange(n, dtype="float32")) for n in matrix.shape])
    costs, results = {}, []
    for name, (_, build) in FORMATS.items():
        A, costs[name] = convert(build, matrix)
        forward = partial(jax.jit(lambda A, x: A @ x), A, x)
        backward = partial(jax.jit(lambda A, z: z @ A), A, z)
        costs[name]["first call, ms"] = 1e3 * seconds(forward)
        costs[name]["A @ x, µs"] = microseconds(forward, samples=3)
        costs[name]["x @ A, µs"] = microseconds(backward, samples=3)
        results.append((forward(), backward()))
    check_agreement(results[0], results[1], "BCOO")
    return costs


def tables(results: list[Row]) -> Iterator[str]:
    imports = (number(import_milliseconds(module)) for module, _ in FORMATS.values())
    yield f"Each cell is {' / '.join(FORMATS)}. The import takes {' / '.join(imports)} ms."
    costs = list(results[0]["HELL"])
    lines = [
        [row["matrix"], number(row["entries"])]
        + [" / ".join(number(row[name][cost]) for name in FORMATS) for cost in costs]
        for row in results
    ]
    yield grid(["Matrix", "entries", *costs], lines)


def main() -> None:
    parser = running.make_parser("benchmarks.growth", __doc__)
    sizes = (100, 100_000, 1_000_000)
    running.add_matrices(parser, [f"{name}_{n}" for name in workloads.FAMILIES for n in sizes])
    arguments = parser.parse_args()

    measure(sp.eye_array(9, dtype="float32", format="csr"))  # what only the first matrix pays
    results = running.Results(arguments.out, "growth")
    for name, matrix in tqdm(running.load_matrices(arguments.matrices).items(), "matrices"):
        results.add({"matrix": name, "entries": matrix.nnz} | measure(matrix.astype("float32")))
    results.publish(tables(results.rows))


if __name__ == "__main__":
    main()
