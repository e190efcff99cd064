"""Our solvers and their peers, each made to run a given number of iterations."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
from jax import Array

import jax_spgpu as spgpu
from benchmarks import contenders, running
from benchmarks.contenders import Times, gather
from benchmarks.timing import microseconds

FAILED = float("inf")
RESTART = 30
ITERATIONS = {"cg": 120, "bicgstab": 60, "gmres": 2 * RESTART}

Solve = Callable[[Any, Array], Array]
Program = tuple[Callable[..., Any], tuple[Any, ...]]
"""A function to compile, and its arguments."""


def ours(method: str, A: spgpu.HELL, b: Array) -> Array:
    solve = getattr(spgpu.linalg, method)
    # A gradient's solve would replace an rtol of zero, and might end early.
    x, info = solve(A, b, rtol=1e-30, maxiter=ITERATIONS[method], on_failure="keep")
    return jnp.where(info.iterations == ITERATIONS[method], x, jnp.nan)


def _product(A: Any) -> Callable[[Array], Array]:
    """Of one of JAX's formats, or of XLA ELL's two arrays."""
    return (lambda x: (A[0] * gather(x, A[1])).sum(0)) if isinstance(A, tuple) else lambda x: A @ x


def _counts(method: str) -> dict[str, int]:
    if method == "gmres":
        return {"restart": RESTART, "maxiter": ITERATIONS[method] // RESTART}
    return {"maxiter": ITERATIONS[method]}


def by_jax(method: str, A: Any, b: Array) -> Array:
    return getattr(jax.scipy.sparse.linalg, method)(_product(A), b, tol=0, **_counts(method))[0]


def by_lineax(method: str, A: Any, b: Array) -> Array:
    import lineax as lx

    steps = _counts(method)["maxiter"]
    solver = {
        "cg": lambda: lx.CG(0, 0, stabilise_every=None, max_steps=steps),
        "bicgstab": lambda: lx.BiCGStab(0, 0, max_steps=steps),
        "gmres": lambda: lx.GMRES(0, 0, restart=RESTART, max_steps=steps + 1),  # one is a no-op
    }[method]()
    like = jax.ShapeDtypeStruct(b.shape, b.dtype)
    operator = lx.FunctionLinearOperator(_product(A), like, lx.positive_semidefinite_tag)
    return lx.linear_solve(operator, b, solver, throw=False).value


def formats(matrix: sp.csr_array) -> dict[str, Any]:
    ell = {"XLA ELL": contenders.ell_arrays(matrix)} if contenders.suits_ell(matrix) else {}
    return {"HELL": spgpu.hell(matrix), **contenders.jax_matrices(matrix), **ell}


def solvers(method: str, matrices: Mapping[str, Any]) -> dict[str, tuple[Solve, Any]]:
    """Each solver under `jit` with its matrix. Lineax gets the last, XLA ELL if it is there."""
    pairs: dict[str, tuple[Solve, Any]] = {
        name: (partial(ours if name == "HELL" else by_jax, method), matrix)
        for name, matrix in matrices.items()
    }
    if find_spec("lineax"):
        pairs["Lineax"] = partial(by_lineax, method), [*matrices.values()][-1]
    return pairs


def compile_all(programs: Mapping[Any, Program]) -> dict[Any, Callable[[], Any]]:
    """All at once, and before any timing starts."""
    with ThreadPoolExecutor() as pool:
        pending = {
            key: (pool.submit(jax.jit(function).lower(*arguments).compile), arguments)
            for key, (function, arguments) in programs.items()
        }
    return {key: partial(done.result(), *arguments) for key, (done, arguments) in pending.items()}


def outside_jax(method: str, matrix: sp.csr_array, b: np.ndarray) -> dict[str, Callable[[], Any]]:
    if jax.default_backend() == "cpu":
        solve = getattr(scipy.sparse.linalg, method)
        return {"SciPy": lambda: solve(matrix, b, rtol=0, **_counts(method))[0]}
    if not running.has_cupy():
        return {}
    import cupy
    import cupyx.scipy.sparse.linalg

    on_device = cupyx.scipy.sparse.csr_matrix(sp.csr_matrix(matrix)), cupy.asarray(b)
    counts = _counts(method) | {"maxiter": ITERATIONS[method]}  # CuPy counts the inner steps

    def run() -> Any:
        x = getattr(cupyx.scipy.sparse.linalg, method)(*on_device, rtol=0, **counts)[0]
        cupy.cuda.get_current_stream().synchronize()
        return x

    return {"CuPy": run}


def time_solves(calls: Mapping[str, Callable[[], Any]], iterations: int) -> Times:
    """The microseconds of a whole call, over its iterations, or `FAILED`."""
    expected = calls["HELL"]()
    if not jnp.isfinite(expected).all():
        raise RuntimeError("jax_spgpu did not run all the iterations")
    return {
        name: microseconds(call, iterations, samples=3) if _comes_near(call, expected) else FAILED
        for name, call in calls.items()
    }


def _comes_near(call: Callable[[], Any], expected: Array) -> bool:
    """Rounding soon parts unconverged iterates, so this check can only be a rough one."""
    try:
        return bool(jnp.linalg.norm(jnp.from_dlpack(call()) - expected) < jnp.linalg.norm(expected))
    except jax.errors.JaxRuntimeError:  # Lineax raises where it suspects a breakdown
        return False
