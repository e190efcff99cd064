"""Restarted GMRES, preconditioned from the right so that it minimises the true residual."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu._products import gemv
from jax_spgpu.linalg._operators import Function
from jax_spgpu.linalg._recurrence import Outcome, iterate, squared_norm

# Shapes are static, so Gram-Schmidt reads the basis's unused rows too. Long ones come in stages.
_LONG_ROW = 100_000
_STAGES = 4
# One pass of Gram-Schmidt does until it leaves less than this share of a vector.
_CANCELLATION = 0.1


_Scaling = Callable[..., Array]
"""A linear function that may be given a factor too, which costs a matrix no further pass."""


class _State(NamedTuple):
    x: Array
    r: Array
    residual: Array
    iterations: Array
    moved: Array


class _Arnoldi(NamedTuple):
    """A M Vᵀ = Vᵀ H, with the Hessenberg matrix kept as Q H = R."""

    V: Array
    w: Array  # V's next row, once divided by `length`
    length: Array
    Q: Array
    R: Array
    steps: Array
    residual: Array  # relative to the cycle's first
    cancelled: Array


def recur(
    A: _Scaling, M: Function, b: Array, tolerance: Array, limit: Array, *, restart: int
) -> Outcome:
    depth = max(min(restart, len(b)), 1)

    def continues(s: _State) -> Array:
        return s.moved & (s.residual > tolerance) & (s.iterations < limit)

    def advance(s: _State) -> _State:
        arguments = (s.r / s.residual, tolerance / s.residual, limit - s.iterations)
        combination, steps = _cycle(lambda v, factor: A(M(v), factor), *arguments, depth)
        change = M(s.residual * combination)
        r = s.r - A(change)
        residual = jnp.sqrt(squared_norm(r))
        moved = residual < s.residual
        x = jnp.where(moved, s.x + change, s.x)
        return _State(x, r, jnp.where(moved, residual, s.residual), s.iterations + steps, moved)

    start = _State(jnp.zeros_like(b), b, jnp.sqrt(squared_norm(b)), jnp.int32(0), jnp.bool(True))
    end = iterate(continues, advance, start)
    return Outcome(end.x, end.iterations, end.residual)


def _cycle(
    A: _Scaling, r: Array, tolerance: Array, limit: Array, depth: int
) -> tuple[Array, Array]:
    """The best answer to a unit vector within `depth` steps, and how many it took."""

    def continues(s: _Arnoldi, passes: int) -> Array:
        has_room = s.steps < jnp.minimum(limit, len(s.V))
        return has_room & (s.residual > tolerance) & (~s.cancelled | (passes > 1))

    def run(s: _Arnoldi, passes: int) -> _Arnoldi:
        return iterate(partial(continues, passes=passes), partial(_extend, A, passes), s)

    one, eye = jnp.ones((), r.real.dtype), partial(jnp.eye, dtype=r.dtype)
    V = jnp.zeros_like(r, shape=(0, len(r)))
    s = _Arnoldi(V, r, one, eye(depth + 1), eye(depth), jnp.int32(0), one, jnp.bool(False))
    stages = _STAGES if len(r) >= _LONG_ROW else 1
    for rows in sorted({-(-depth * (stage + 1) // stages) for stage in range(stages)}):
        s = run(s._replace(V=jnp.pad(s.V, ((0, rows - len(s.V)), (0, 0)))), passes=1)
    s = run(s, passes=2)

    rotated = jnp.where(jnp.arange(depth) < s.steps, s.Q[:-1, 0], 0)
    return gemv(s.V, jax.scipy.linalg.solve_triangular(s.R, rotated), trans="T"), s.steps


def _extend(A: _Scaling, passes: int, s: _Arnoldi) -> _Arnoldi:
    j, w = s.steps, A(s.w, 1 / s.length)
    V = jax.lax.dynamic_update_index_in_dim(s.V, s.w / s.length, j, 0)
    h = jnp.zeros(len(V), w.dtype)
    for _ in range(passes):
        overlaps = gemv(V, w.conj()).conj()
        w, h = gemv(V, overlaps, alpha=-1, beta=1, y=w, trans="T"), h + overlaps
    length = jnp.sqrt(squared_norm(w))

    # H's new column is h and then `length`, which a Givens rotation of rows j and j + 1 removes.
    column = (s.Q[:-1, : len(h)] * h[None]).sum(1)
    radius = jnp.hypot(abs(column[j]), length)
    cosine, sine = column[j] / radius, length / radius
    index = jnp.arange(len(s.Q))
    upper, lower = (index == j)[:, None], (index == j + 1)[:, None]
    row, unit = s.Q[j][None], lower.T.astype(w.dtype)
    Q = jnp.where(upper, cosine.conj() * row + sine * unit, s.Q)
    Q = jnp.where(lower, cosine * unit - sine * row, Q)
    R = jnp.where(upper[:-1].T, jnp.where(upper[:-1], radius, column[:, None]), s.R)
    cancelled = length**2 < _CANCELLATION**2 * squared_norm(h)
    return _Arnoldi(V, w, length, Q, R, j + 1, s.residual * sine, cancelled)
