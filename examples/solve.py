"""Solves A x = b, for a Poisson problem or for the matrix in a file, and plots the convergence.

A Hermitian matrix with a positive diagonal gets CG, and any other BiCGSTAB. b is all ones.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy.io
import scipy.sparse as sp

import jax_spgpu as spgpu

TOLERANCE = 1e-8
POINTS = 6  # on each curve


def load(path: Path | None, side: int) -> sp.csr_array:
    if path is None:
        line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
        return sp.kronsum(line, line, format="csr")
    return sp.csr_array(sp.load_npz(path) if path.suffix == ".npz" else scipy.io.mmread(path))


def suits_cg(matrix: sp.csr_array) -> bool:
    return (matrix != matrix.conj().T).nnz == 0 and (matrix.diagonal().real > 0).all()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a square matrix, as .mtx or .npz")
    parser.add_argument("--side", type=int, default=400, help="of the Poisson problem's grid")
    parser.add_argument("--maxiter", type=int, default=20_000)
    parser.add_argument("--plot", type=Path, default="solve.png")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    matrix = load(arguments.file, arguments.side)
    if matrix.shape[0] != matrix.shape[1]:
        parser.error(f"the matrix must be square, but its shape is {matrix.shape}")
    A, b = spgpu.hell(matrix), jnp.ones(matrix.shape[0])
    method = spgpu.linalg.cg if suits_cg(matrix) else spgpu.linalg.bicgstab
    print(f"{A}, by {method.__name__} on {jax.devices()[0].device_kind}")

    solved = False
    for precondition in (spgpu.linalg.jacobi, spgpu.linalg.amg):
        solve = partial(method, A, b, rtol=TOLERANCE, M=precondition(A), on_failure="keep")
        solve(maxiter=0)  # compiles
        start = time.perf_counter()
        x, info = jax.block_until_ready(solve(maxiter=arguments.maxiter))
        milliseconds = 1000 * (time.perf_counter() - start)
        residual = np.linalg.norm(b - matrix @ np.asarray(x)) / np.linalg.norm(b)
        print(
            f"{precondition.__name__:>7}: {info.status} after {info.iterations} iterations "
            f"in {milliseconds:.1f} ms; relative residual by SciPy {residual:.1e}"
        )
        solved |= info.status <= spgpu.linalg.Status.ROUNDING

        counts = np.linspace(0, int(info.iterations), POINTS, dtype=int)
        history = [solve(maxiter=count)[1].residual / jnp.linalg.norm(b) for count in counts]
        plt.semilogy(counts, history, "o-", label=precondition.__name__)

    plt.gca().set(xlabel="Iterations", ylabel="Relative residual", title=method.__name__)
    plt.legend()
    plt.savefig(arguments.plot)
    print(f"Wrote {arguments.plot}")
    sys.exit(0 if solved else 1)


if __name__ == "__main__":
    main()
