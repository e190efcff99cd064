"""The conjugate gradient method."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_spgpu.linalg._operators import Function
from jax_spgpu.linalg._recurrence import Outcome, inner, iterate, squared_norm, step


class _State(NamedTuple):
    x: Array
    r: Array
    p: Array
    rho: Array
    squared_residual: Array
    iterations: Array
    moved: Array


def recur(A: Function, M: Function, b: Array, tolerance: Array, limit: Array) -> Outcome:
    def continues(s: _State) -> Array:
        return s.moved & (s.squared_residual > tolerance**2) & (s.iterations < limit)

    def advance(s: _State) -> _State:
        q = A(s.p)
        alpha = step(s.rho, inner(s.p, q).real)
        r = s.r - alpha * q
        z = M(r)
        rho, moved = inner(r, z).real, alpha != 0
        p = z + step(rho, s.rho) * s.p
        return _State(s.x + alpha * s.p, r, p, rho, squared_norm(r), s.iterations + moved, moved)

    z = M(b)
    start = (jnp.zeros_like(b), b, z, inner(b, z).real, squared_norm(b))
    end = iterate(continues, advance, _State(*start, jnp.int32(0), jnp.bool(True)))
    return Outcome(end.x, end.iterations, jnp.sqrt(end.squared_residual))
