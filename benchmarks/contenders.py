"""Our products, and the peers that JAX and SciPy offer. Each returns microseconds by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax import Array
from jax.experimental import sparse

import jax_spgpu as spgpu
from benchmarks.timing import Problem, microseconds, seconds

Times = dict[str, float]
Multiply = Callable[[Any, Array], Array]

MOST_ELL_PADDING = 3  # slots an entry, past which nobody would choose ELL
SORTED = {"indices_sorted": True, "unique_indices": True}  # else BCOO does not reach cuSPARSE
JAX_SPARSE_CHAIN = 16  # its products take 20 microseconds or more, so these hide a dispatch


def time_chain(problem: Problem, name: str, matrix: Any, multiply: Multiply) -> Times:
    """Times an unrolled chain under `jit`, in which each product needs the one before."""
    ours = isinstance(matrix, spgpu.HELL | spgpu.ELL)
    slow = isinstance(matrix, sparse.JAXSparse)
    length = min(problem.chain, JAX_SPARSE_CHAIN) if slow else problem.chain

    def chain(matrix: Any, x: Array, zero: Array) -> tuple[Array, Array]:
        y = first = multiply(matrix, x)
        for _ in range(length - 1):
            if problem.square:
                y = multiply(matrix, y)
            elif ours:
                y = spgpu.spmv(matrix, x, beta=zero, y=y)
            else:
                y = multiply(matrix, x + zero * y.sum())
        return first, y

    arguments = (matrix, jnp.asarray(problem.x), jnp.zeros((), problem.x.dtype))
    program = jax.jit(chain).lower(*arguments).compile()
    if ours and (program.as_text() or "").count('custom_call_target="spgpu_product"') != length:
        raise RuntimeError("XLA removed products from the chain")
    problem.check(program(*arguments)[0], name)
    return {name: microseconds(lambda: program(*arguments), length)}


def suits_ell(matrix: sp.csr_array) -> bool:
    return int(np.diff(matrix.indptr).max()) * matrix.shape[0] <= MOST_ELL_PADDING * matrix.nnz


def hell(problem: Problem) -> Times:
    return time_chain(problem, "HELL", problem.hell, lambda A, x: A @ x)


def ell(problem: Problem) -> Times:
    if not suits_ell(problem.matrix):
        return {}
    return time_chain(problem, "ELL", spgpu.ell(problem.matrix), lambda A, x: A @ x)


def interfaces(problem: Problem) -> Times:
    """The other ways in which users call HELL, each with its own dispatch."""
    A, x = problem.hell, jnp.asarray(problem.x)
    batch = jnp.stack([x] * 8)
    product = jax.jit(lambda A, x: A @ x)
    mapped = jax.jit(jax.vmap(lambda A, x: A @ x, in_axes=(None, 0)))
    return {
        "first call": 1e6 * seconds(lambda: product(A, x)),
        "eager": microseconds(lambda: A @ x),
        "jit": microseconds(lambda: product(A, x)),
        "vmap of 8": microseconds(lambda: mapped(A, batch)),
    }


def conversion(problem: Problem) -> Times:
    return {
        "hell(csr)": microseconds(lambda: spgpu.hell(problem.matrix), samples=3),
        "tocsc()": microseconds(problem.matrix.tocsc, samples=3),
    }


def bcoo(matrix: sp.csr_array) -> sparse.BCOO:
    jax.config.update("jax_bcoo_cusparse_lowering", True)
    arrays = matrix.data, np.stack(matrix.tocoo(copy=False).coords, axis=1)
    return sparse.BCOO(jax.device_put(arrays), shape=matrix.shape, **SORTED)


def jax_matrices(matrix: sp.csr_array) -> dict[str, Any]:
    arrays = jax.device_put((matrix.data, matrix.indices, matrix.indptr))
    return {"BCOO": bcoo(matrix), "BCSR": sparse.BCSR(arrays, shape=matrix.shape, **SORTED)}


def jax_sparse(problem: Problem) -> Times:
    times: Times = {}
    for name, matrix in jax_matrices(problem.matrix).items():
        times |= time_chain(problem, name, matrix, lambda A, x: A @ x)
    return times


def loops(problem: Problem) -> Times:
    """A step of `fori_loop`. JAX's formats are much slower in a loop than in a chain."""
    if not problem.square:
        return {}
    x, steps = jnp.asarray(problem.x), JAX_SPARSE_CHAIN
    loop = jax.jit(lambda A, x: jax.lax.fori_loop(0, steps, lambda _, x: A @ x, x))
    matrices = {"HELL": problem.hell, **jax_matrices(problem.matrix)}
    return {
        f"{name} loop": microseconds(partial(loop, matrix, x), steps)
        for name, matrix in matrices.items()
    }


def ell_arrays(matrix: sp.csr_array) -> tuple[Array, Array]:
    """The values and the indices of ELL in plain `jax.numpy`, column-major."""
    lengths = np.diff(matrix.indptr)
    stored = np.arange(lengths.max()) < lengths[:, None]
    values, indices = np.zeros(stored.shape, matrix.dtype), np.zeros(stored.shape, np.int32)
    values[stored], indices[stored] = matrix.data, matrix.indices
    return jnp.asarray(values).T, jnp.asarray(indices).T


def with_first_leaf(A: Any, leaf: Array) -> Any:
    """Every format has its values there."""
    leaves, structure = jax.tree.flatten(A)
    return jax.tree.unflatten(structure, [leaf, *leaves[1:]])


def triplet_places(assemble: Callable[[Array], Array], values: Array) -> Array:
    """Where each of `values` goes in the flat result, which the exact derivative tells."""
    with jax.enable_x64():
        sums, pull_back = jax.vjp(assemble, values.astype(float))
        return pull_back(jnp.arange(len(sums), dtype=float))[0].astype(np.int32).ravel()


def gather(x: Array, indices: Array) -> Array:
    return x.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def xla_ell(problem: Problem) -> Times:
    if not suits_ell(problem.matrix):
        return {}

    def multiply(arrays: tuple[Array, Array], x: Array) -> Array:
        # Without the barrier, XLA may fuse one link into the next and redo it for every entry.
        return jax.lax.optimization_barrier((arrays[0] * gather(x, arrays[1])).sum(0))

    return time_chain(problem, "XLA ELL", ell_arrays(problem.matrix), multiply)


def scipy(problem: Problem) -> Times:
    problem.check(problem.matrix @ problem.x, "SciPy")
    return {"SciPy": microseconds(lambda: problem.matrix @ problem.x)}
