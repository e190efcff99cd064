"""The examples, the benchmark and the code in the docs run, and the build chooses well."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import scipy.io
import scipy.sparse as sp
from helpers import dominant, example, poisson

ROOT = Path(__file__).parent.parent


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *map(str, arguments)]
    env = os.environ | {"XLA_FLAGS": ""} | environment  # compiled as for a user, in CI too
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("file", [None, "graph.mtx", "graph.npz"])
def test_pagerank_agrees_with_scipy(file, tmp_path):
    scipy.io.mmwrite(tmp_path / "graph.mtx", example("ragged"))
    sp.save_npz(tmp_path / "graph.npz", example("power_law"))
    done = python("examples/pagerank.py", *([tmp_path / file] if file else []))
    assert done.returncode == 0, done.stderr
    assert "Relative errors against SciPy" in done.stdout


@pytest.mark.parametrize("from_file", [False, True])
def test_the_solver_example_converges_and_plots(from_file, tmp_path):
    scipy.io.mmwrite(tmp_path / "mine.mtx", dominant(example("ragged")))
    source = [tmp_path / "mine.mtx"] if from_file else ["--side=40"]
    done = python("examples/solve.py", *source, "--plot", tmp_path / "plot.png")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("CONVERGED after") == 2
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "steps"), [("graph_attention", 20), ("pruned_mlp", 100), ("inverse_conductivity", 60)]
)
def test_a_training_example_learns_and_plots(name, steps, tmp_path):
    done = python(f"examples/{name}.py", "--steps", steps, "--plot", tmp_path / "plot.png")
    assert done.returncode == 0, done.stderr
    assert float(re.findall(r"([\d.]+)%", done.stdout)[-1]) > 70  # the final accuracy
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_writes_a_table_json_and_a_chart(tmp_path):
    sp.save_npz(tmp_path / "mine.npz", example("ragged"))
    done = python("-m", "benchmarks", tmp_path / "mine.npz", "--dtypes=float32", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    (row,) = json.loads((tmp_path / "product.json").read_text())["rows"]
    assert {"HELL", "ELL", "BCOO", "eager"} <= row["microseconds"].keys()
    assert "| mine |" in (tmp_path / "product.md").read_text()
    assert (tmp_path / "product.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_of_layers_times_each_kind_of_operation(tmp_path):
    sp.save_npz(tmp_path / "mine.npz", example("ragged"))
    operations = ["spmm-3", "sddmm-3", "transposed", "grad-1", "heads", "bfloat16", "left-64"]
    options = ["--only", *operations, "--meshes", "hex_20", "--out", tmp_path]
    done = python("-m", "benchmarks.layers", tmp_path / "mine.npz", *options)
    assert done.returncode == 0, done.stderr
    rows = json.loads((tmp_path / "layers.json").read_text())["rows"]
    assert [row["operation"] for row in rows] == [*operations, "assembly"]
    assert "| mine |" in (tmp_path / "layers.md").read_text()


def test_the_benchmark_of_solvers_writes_its_tables(tmp_path):
    sp.save_npz(tmp_path / "mine.npz", poisson(30))
    options = ["--only", "single", "amg", "--methods=cg", "--dtypes=float64", "--poisson=30"]
    done = python("-m", "benchmarks.solvers", tmp_path / "mine.npz", *options, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    row = json.loads((tmp_path / "solvers.json").read_text())["rows"][0]
    assert {"HELL", "BCOO", "BCSR", "XLA ELL", "Lineax"} <= row["microseconds"].keys()
    assert "| poisson_30, amg |" in (tmp_path / "solvers.md").read_text()


def test_the_benchmark_of_shards_writes_a_table(tmp_path):
    sp.save_npz(tmp_path / "mine.npz", example("ragged"))
    done = python("-m", "benchmarks.shards", tmp_path / "mine.npz", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "| mine |" in (tmp_path / "shards.md").read_text()


def test_the_benchmark_of_corners_checks_and_times_every_function(tmp_path):
    options = ["--interfaces", "jit", "--out", tmp_path]
    done = python("-m", "benchmarks.corners", "arrow_100", *options)
    assert done.returncode == 0, done.stderr
    assert "| softmax |" in (tmp_path / "corners.md").read_text()


def test_the_benchmark_of_growth_writes_a_table(tmp_path):
    done = python("-m", "benchmarks.growth", "wide_100", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "| wide_100 |" in (tmp_path / "growth.md").read_text()


def test_the_benchmark_of_gemv_writes_a_table(tmp_path):
    done = python("-m", "benchmarks.gemv", "--megabytes=1", "--dtypes=float32", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "| float32, tall, T |" in (tmp_path / "gemv.md").read_text()


def test_a_checkout_that_shadows_the_installed_package_says_so(tmp_path):
    shutil.copytree(
        ROOT / "jax_spgpu", tmp_path / "jax_spgpu", ignore=shutil.ignore_patterns("*.so")
    )
    # Without site, no editable install redirects the import.
    path = os.pathsep.join(entry for entry in sys.path if "-packages" in entry)
    done = python("-S", "-c", "import jax_spgpu", cwd=tmp_path, PYTHONPATH=path)
    assert "holds no compiled module" in done.stderr


@pytest.mark.parametrize(
    ("choice", "has_driver", "expected"),
    [("", True, True), ("", False, False), ("0", True, False), ("1", False, True)],
)
def test_the_driver_selects_cuda_unless_overruled(choice, has_driver, expected, monkeypatch):
    def load(name):
        if not has_driver:
            raise OSError(name)

    wants_cuda = runpy.run_path(str(ROOT / "build_support/toolchain.py"))["wants_cuda"]
    monkeypatch.setenv("JAX_SPGPU_CUDA", choice)
    monkeypatch.setattr("ctypes.CDLL", load)
    assert wants_cuda() is expected
