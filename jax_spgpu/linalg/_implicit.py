"""Gives a solve its derivatives, which are further solves: dx = A⁻¹ (db - dA x)."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu._arguments import is_traced
from jax_spgpu._matrix import Matrix
from jax_spgpu._primitives.base import placed_like, typed_alike, whole
from jax_spgpu._shard.matrix import Sharded
from jax_spgpu.linalg import _restarts
from jax_spgpu.linalg._info import Info, Status
from jax_spgpu.linalg._jacobi import Diagonal
from jax_spgpu.linalg._operators import Operator, apply, transposed
from jax_spgpu.linalg._restarts import Method

DEFAULT_RTOL = 1e-5


class Settings(NamedTuple):
    rtol: Any  # or None
    atol: Any
    maxiter: Any


def solve(
    A: Operator,
    M: Operator | None,
    b: Array,
    x0: Array | None,
    settings: Settings,
    *,
    method: Method,
    keep: bool,
) -> tuple[Array, Info]:
    """For a vector or a block of columns, in the dtype of the solution."""
    run = partial(_solve_vector, A, M, settings, method, keep)
    with jax.numpy_dtype_promotion("standard"):
        return run(b, x0) if b.ndim == 1 else jax.vmap(run, 1, (1, 0))(b, x0)


def _solve_vector(
    A: Operator,
    M: Operator | None,
    settings: Settings,
    method: Method,
    keep: bool,
    b: Array,
    x0: Array | None,
) -> tuple[Array, Info]:
    b, x0 = _placed_for(A, b, x0)
    real = jnp.finfo(b.dtype).dtype
    rtol = jnp.asarray(DEFAULT_RTOL if settings.rtol is None else settings.rtol, real)
    atol, maxiter = jnp.asarray(settings.atol, real), jnp.asarray(settings.maxiter, jnp.int32)
    # Under shard_map, custom_linear_solve needs all that it closes over to vary alike.
    step = jax.make_jaxpr(lambda b: apply(A, apply(M, b)))(b)
    captured = list(filter(is_traced, step.consts))
    A, M, b, x0, rtol, atol, maxiter, captured = typed_alike(
        (A, M, b, x0, rtol, atol, maxiter, captured), step.out_avals
    )

    # JAX calls one function for the solution and for its derivatives, which must not inherit x0 and
    # atol. So the system gets a second row of unknowns, which are 1, and 0 in every derivative. A
    # whole row splits over devices as the first does, and XLA never stores it.
    def extended(unknowns: Array) -> Array:
        # JAX's rule fails if nothing that the system reads has a tangent, so it reads M and x0 too.
        jax.lax.optimization_barrier((captured, x0, rtol, atol))
        return _two_rows(apply(A, unknowns[0]), unknowns[1])

    def invert(A: Any, M: Any, _: Any, sides: Array) -> tuple[Array, Any]:
        is_primal = _is_nonzero(sides[1])
        b, start = sides[0], None if x0 is None else jnp.where(is_primal, x0, 0)
        if isinstance(A, Sharded):
            M, b, start = _without_padding(A, M, b, start)
        x, *report = _restarts.solve(
            method,
            A,
            M,
            b,
            start,
            jnp.where(is_primal | (rtol != 0), rtol, DEFAULT_RTOL),
            jnp.where(is_primal, atol, 0),
            maxiter,
        )
        failed = report[0] > Status.ROUNDING
        return _two_rows(x if keep else jnp.where(failed, jnp.nan, x), sides[1]), report

    A_transposed = transposed(A, b)
    backwards = partial(invert, A_transposed, _transposed_preconditioner(M, b, method))
    unknowns, (status, iterations, residual) = jax.lax.custom_linear_solve(
        extended,
        jnp.pad(b[None], ((0, 1), (0, 0)), constant_values=1),
        partial(invert, A, M),
        None if A_transposed is None else backwards,
        has_aux=True,
    )
    good_enough = Status.ROUNDING if settings.rtol is None else Status.CONVERGED
    return unknowns[0], Info(status <= good_enough, status, iterations, residual)


def _two_rows(first: Array, second: Array) -> Array:
    """Unlike `stack`, it lets `vmap` over an explicit mesh map only one of them."""
    return jnp.pad(first[None], ((0, 1), (0, 0))) + jnp.pad(second[None], ((1, 0), (0, 0)))


def _is_nonzero(equal: Array) -> Array:
    """Reads one element on each device. XLA would fold a longer reduction while it compiles."""
    sharding = jax.typeof(equal).sharding
    parts = math.prod(sharding.mesh.shape[name] for name in jax.tree.leaves(list(sharding.spec)))
    return (equal.reshape(parts, len(equal) // parts)[:, :1] != 0).any()


def _placed_for(A: Operator, b: Array, x0: Array | None) -> tuple[Array, Array | None]:
    """Split over devices as the results of `A` are."""
    if isinstance(A, Sharded):
        return jax.tree.map(A.plan.axis.split, (b, x0))
    if isinstance(A, Matrix):
        return jax.tree.map(whole, (b, x0))
    [result] = jax.make_jaxpr(lambda b: A(whole(b)))(b).out_avals
    return jax.tree.map(partial(placed_like, result), (b, x0))


def _without_padding(A: Sharded, M: Operator | None, b: Array, x0: Array | None) -> Any:
    """With zeros in the padding of these, every vector of a method has them."""
    clear = A._without_padding
    return lambda r: clear(apply(M, r)), clear(b), None if x0 is None else clear(x0)


def _transposed_preconditioner(M: Operator | None, like: Array, method: Method) -> Operator | None:
    if isinstance(M, Diagonal):
        return M
    if method.name == "cg":  # whose M is Hermitian
        return lambda r: apply(M, r.conj()).conj()
    backwards = transposed(M, like)
    return M if backwards is None else backwards  # any M gives the right answer
