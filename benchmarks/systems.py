"""The solvers' workloads. Each returns microseconds by contender."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax import Array

import jax_spgpu as spgpu
from benchmarks import contenders, krylov, workloads
from benchmarks.contenders import Times, with_first_leaf
from benchmarks.krylov import ITERATIONS, Program
from benchmarks.timing import microseconds

SYSTEMS, SYSTEM_SIDE = 1000, 32


def definite(pattern: sp.csr_array, dtype: str) -> sp.csr_array:
    """A shifted graph Laplacian, with its unknowns scaled so that no solve ends early."""
    links = abs(pattern) + abs(pattern.T)
    laplacian = sp.diags_array(links.sum(1) + 1e-3 * links.sum() / links.shape[0]) - links
    scales = sp.diags_array(np.random.default_rng(3).uniform(1, 10, links.shape[0]))
    matrix = sp.csr_array(scales @ (laplacian / laplacian.diagonal().mean()) @ scales, dtype=dtype)
    matrix.sort_indices()
    return matrix


def _right_side(dtype: Any, *shape: int) -> np.ndarray:
    return np.random.default_rng(4).standard_normal(shape).astype(dtype)


def _timed(programs: dict[tuple[str, str], Program], **others: Any) -> Iterator[tuple[str, Times]]:
    """`programs` are by method and contender, and `others` are further contenders by method."""
    calls = krylov.compile_all(programs)
    for method in dict.fromkeys(method for method, _ in calls):
        own = {name: call for (kind, name), call in calls.items() if kind == method}
        own |= others.get(method, {})
        yield method, krylov.time_solves(own, ITERATIONS[method])


def single(matrix: sp.csr_array, methods: Sequence[str]) -> Iterator[tuple[str, Times]]:
    matrices, b = krylov.formats(matrix), _right_side(matrix.dtype, matrix.shape[0])
    on_device = jnp.asarray(b)
    programs: dict[tuple[str, str], Program] = {
        (method, name): (solve, (A, on_device))
        for method in methods
        for name, (solve, A) in krylov.solvers(method, matrices).items()
    }
    return _timed(programs, **{method: krylov.outside_jax(method, matrix, b) for method in methods})


def batch(dtype: str) -> Iterator[tuple[str, Times]]:
    """Many small systems under `vmap`, each with its own values."""
    grid = workloads.star(SYSTEM_SIDE, SYSTEM_SIDE)
    matrices = krylov.formats(definite(grid, dtype))
    del matrices["BCSR"]  # which has no rule for this
    b = jnp.asarray(_right_side(dtype, SYSTEMS, grid.shape[0]))

    def program(solve: krylov.Solve, A: Any) -> Program:
        values = jax.vmap(jnp.multiply, (0, None))(
            jnp.linspace(1, 2, SYSTEMS, dtype=dtype), jax.tree.leaves(A)[0]
        )
        member = lambda A, values, b: solve(with_first_leaf(A, values), b)  # noqa: E731
        return jax.vmap(member, (None, 0, 0)), (A, values, b)

    return _timed(
        {
            (method, name): program(*pair)
            for method in ("cg", "bicgstab")
            for name, pair in krylov.solvers(method, matrices).items()
        }
    )


def inverse_problem(side: int, dtypes: Sequence[str]) -> Iterator[tuple[str, Times]]:
    """Assembly on a cube of hexahedra, CG, and the gradient in each cell's conductivity."""
    cells = workloads.hexahedra(side)
    size = (side + 1) ** 3
    assemble = spgpu.Assembler(cells[:, :, None], cells[:, None, :], (size, size))
    ones = jnp.ones((len(cells), 8, 8))
    pattern = assemble(ones).to_scipy()

    positions = contenders.triplet_places(lambda v: assemble(v).values, ones)
    rows = pattern.tocoo().row
    in_ell = (np.arange(pattern.nnz) - pattern.indptr[rows]) * size + rows
    ell_slots = jnp.asarray(in_ell, np.int32)[positions]

    def by_segments(operands: Any, elements: Array) -> Any:
        A, slots = operands
        like = jax.tree.leaves(A)[0]
        sums = jax.ops.segment_sum(elements.ravel(), slots, like.size, mode="promise_in_bounds")
        return with_first_leaf(A, sums.reshape(like.shape))

    def loss(solve: Any, build: Any, operands: Any, conductivity: Array, b: Array) -> Array:
        element = (8.001 * np.eye(8) - 1).astype(b.dtype)
        return jnp.square(
            solve(build(operands, conductivity[:, None, None] * element[None]), b)
        ).sum()

    def program(name: str, solve: krylov.Solve, A: Any, *arrays: Array) -> Program:
        if name == "HELL":
            return jax.grad(partial(loss, solve, spgpu.Assembler.__call__), 1), (assemble, *arrays)
        slots = ell_slots if isinstance(A, tuple) else positions
        return jax.grad(partial(loss, solve, by_segments), 1), ((A, slots), *arrays)

    for dtype in dtypes:
        conductivity = jnp.asarray(np.random.default_rng(5).uniform(1, 2, len(cells)), dtype)
        b = jnp.asarray(_right_side(dtype, size))
        peers = contenders.jax_matrices(pattern.astype(dtype))
        peers["XLA ELL"] = contenders.ell_arrays(pattern.astype(dtype))
        pairs = krylov.solvers("cg", {"HELL": None, **peers})
        programs = {name: program(name, *pair, conductivity, b) for name, pair in pairs.items()}
        yield dtype, krylov.time_solves(krylov.compile_all(programs), 1)


def poisson(side: int) -> sp.csr_array:
    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return sp.kronsum(line, line, format="csr")


def to_solution(matrix: sp.csr_array) -> dict[str, dict[str, float]]:
    """CG in float64 to a relative residual of 1e-8, with each preconditioner."""
    A, b = spgpu.hell(matrix, dtype=float), jnp.asarray(_right_side(float, matrix.shape[0]))
    solve = partial(spgpu.linalg.cg, A, b, rtol=1e-8)
    builders: dict[str, Callable[..., Any]] = {
        "jacobi": spgpu.linalg.jacobi,
        "amg": spgpu.linalg.amg,
    }
    results = {}
    for name, build in builders.items():
        start = time.perf_counter()
        M = jax.block_until_ready(build(A))
        set_up = time.perf_counter() - start
        info = solve(M=M)[1]
        if not info.converged:
            raise RuntimeError(f"cg with {name} ended in {info}")
        milliseconds = microseconds(partial(solve, M=M), samples=3) / 1000
        results[name] = {
            "set-up, s": set_up,
            "iterations": int(info.iterations),
            "ms": milliseconds,
        }
    return results
