"""What the benchmark's commands share: their arguments, their matrices and their files."""

import argparse
import json
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import scipy
import scipy.sparse as sp
from tqdm import tqdm

from benchmarks import workloads

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.6")  # the rest is for CuPy

COPY_RATES = {"NVIDIA H100 80GB HBM3": 3.0e12}  # bytes a second, read plus written


def floor(least_bytes: int) -> float | None:
    """The microseconds that the device needs to move these, if its rate is known."""
    rate = COPY_RATES.get(jax.devices()[0].device_kind)
    return rate and 1e6 * least_bytes / rate


@cache
def has_cupy() -> bool:
    """Whether NVIDIA's libraries can be called directly."""
    if jax.default_backend() == "gpu" and find_spec("cupy") is None:
        print("Skipping NVIDIA's libraries, which need CuPy: pip install cupy-cuda13x")
    return jax.default_backend() == "gpu" and find_spec("cupy") is not None


def make_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {module}", description=description)
    parser.add_argument("--out", type=Path, default="benchmark-results", help="folder for results")
    return parser


def add_matrices(parser: argparse.ArgumentParser, default: Iterable[str] = workloads.SUITE) -> None:
    def names(item: str) -> Iterable[str]:
        if group := {"suite": workloads.SUITE, "held-out": workloads.HELD_OUT}.get(item):
            return group
        if not workloads.generator(item) and not Path(item).is_file():
            parser.error(f"{item} is neither a file nor one of {', '.join(workloads.SUITE)}")
        return [item]

    parser.add_argument(
        "matrices",
        nargs="*",
        type=names,
        default=[default],
        help="'suite', 'held-out', their names, a family and a size (arrow_1000), or .mtx and .npz",
    )


def load_matrices(groups: Sequence[Iterable[str]]) -> dict[str, sp.csr_array]:
    """Loads all at once, so that no other work runs beside the timing."""
    names = [name for group in groups for name in group]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        matrices = tqdm(pool.map(workloads.load, names), "loading", len(names))
        return {Path(name).stem: matrix for name, matrix in zip(names, matrices, strict=True)}


class Results:
    """Rows of measurements, saved as they come to `name`.json."""

    def __init__(self, folder: Path, name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / name
        self.rows: list[dict[str, Any]] = []
        self.machine = {
            "device": jax.devices()[0].device_kind,
            "CPU cores": len(os.sched_getaffinity(0)),
            "JAX": jax.__version__,
            "SciPy": scipy.__version__,
        }

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        saved = {"machine": self.machine, "rows": self.rows}
        self.path.with_suffix(".json").write_text(json.dumps(saved, indent=1))

    def publish(self, tables: Iterable[str]) -> None:
        machine = ", ".join(f"{key}: {value}" for key, value in self.machine.items())
        text = "\n\n".join([machine, *tables]) + "\n"
        self.path.with_suffix(".md").write_text(text)
        print(f"{text}\nWrote {self.path}.*")
