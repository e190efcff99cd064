"""The stabilised biconjugate gradient method, preconditioned from the right."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_spgpu.linalg._operators import Function
from jax_spgpu.linalg._recurrence import Outcome, inner, iterate, squared_norm, step


class _State(NamedTuple):
    x: Array
    r: Array
    p: Array
    rho: Array  # the product of r with the shadow residual, which is b
    squared_residual: Array
    iterations: Array
    moved: Array


def recur(A: Function, M: Function, b: Array, tolerance: Array, limit: Array) -> Outcome:
    noise = jnp.finfo(b.dtype).eps * jnp.sqrt(squared_norm(b))

    def continues(s: _State) -> Array:
        return s.moved & (s.squared_residual > tolerance**2) & (s.iterations < limit)

    def advance(s: _State) -> _State:
        first = M(s.p)
        v = A(first)
        alpha = step(s.rho, inner(b, v))
        half = s.r - alpha * v
        second = M(half)
        t = A(second)
        moved = alpha != 0
        omega = jnp.where(moved, step(inner(t, half), inner(t, t)), 0)
        x, r = s.x + alpha * first + omega * second, half - omega * t
        rho, squared = inner(b, r), squared_norm(r)
        # A rho that is all rounding would lead the method astray, so it counts as a breakdown.
        rho = jnp.where((omega != 0) & (abs(rho) > noise * jnp.sqrt(squared)), rho, 0)
        p = r + step(rho, s.rho) * step(alpha, omega) * (s.p - omega * v)
        return _State(x, r, p, rho, squared, s.iterations + moved, moved)

    start = (jnp.zeros_like(b), b, b, inner(b, b), squared_norm(b))
    end = iterate(continues, advance, _State(*start, jnp.int32(0), jnp.bool(True)))
    return Outcome(end.x, end.iterations, jnp.sqrt(end.squared_residual))
