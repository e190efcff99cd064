"""Restarted GMRES, preconditioned from the right so that it minimises the true residual."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu._products import gemv
from jax_spgpu.linalg._operators import Function
from jax_spgpu.linalg._recurrence import Outcome, iterate, squared_norm, step

# Shapes are static, so Gram-Schmidt reads the basis's unused rows too. Long ones come in stages.
_LONG_ROW = 100_000
_STAGES = 4
# One pass of Gram-Schmidt does until it leaves less than this share of a vector.
_CANCELLATION = 0.1
_BURST = 5  # steps between two tests of a loop, each of which returns to the host

_Gemv = Callable[..., Array]
_Scaling = Callable[..., Array]
"""A linear function that may be given a factor too, which costs a matrix no further pass."""


class _State(NamedTuple):
    x: Array
    r: Array
    residual: Array
    iterations: Array
    moved: Array


class _Arnoldi(NamedTuple):
    """A M Vᵀ = Vᵀ H, and the Givens rotations Q for which Q H is triangular."""

    V: Array
    w: Array  # V's next row, once divided by `length`
    length: Array
    pairs: Array  # each step's column of H and row of Q
    last: Array  # the row of Q that the next rotation changes; it starts with the residual
    steps: Array
    cancelled: Array


def recur(
    A: _Scaling,
    M: Function,
    b: Array,
    tolerance: Array,
    limit: Array,
    *,
    restart: int,
    cheap: bool,
) -> Outcome:
    """If the operators are `cheap`, a few needless products cost less than the tests for them."""
    cycle = partial(_cycle, lambda v, factor: A(M(v), factor), depth=max(min(restart, len(b)), 1))
    mesh = jax.typeof(b).sharding.mesh
    may_be_split = bool(mesh.auto_axes or mesh.explicit_axes)
    plain = partial(cycle, times=_fusible_gemv if may_be_split else gemv)
    # On a GPU, short rows leave launches and the loop's tests as the main cost.
    short = partial(cycle, times=_fusible_gemv, burst=_BURST if cheap else 1)

    def continues(s: _State) -> Array:
        return s.moved & (s.residual > tolerance) & (s.iterations < limit)

    def advance(s: _State) -> _State:
        arguments = (s.r / s.residual, tolerance / s.residual, limit - s.iterations)
        if len(b) >= _LONG_ROW:
            combination, steps = plain(*arguments)
        else:
            combination, steps = jax.lax.platform_dependent(*arguments, cuda=short, default=plain)
        change = M(s.residual * combination)
        r = s.r - A(change)
        residual = jnp.sqrt(squared_norm(r))
        moved = residual < s.residual
        x = jnp.where(moved, s.x + change, s.x)
        return _State(x, r, jnp.where(moved, residual, s.residual), s.iterations + steps, moved)

    start = _State(jnp.zeros_like(b), b, jnp.sqrt(squared_norm(b)), jnp.int32(0), jnp.bool(True))
    end = iterate(continues, advance, start)
    return Outcome(end.x, end.iterations, end.residual)


def _fusible_gemv(V: Array, x: Array, trans: str = "N") -> Array:
    """Unlike a call to cuBLAS, this joins its neighbours in a CUDA graph, and gathers nothing."""
    return (V * x[None]).sum(1) if trans == "N" else (V * x[:, None]).sum(0)


def _cycle(
    A: _Scaling,
    r: Array,
    tolerance: Array,
    limit: Array,
    *,
    depth: int,
    times: _Gemv,
    burst: int = 1,
) -> tuple[Array, Array]:
    """The best answer to a unit vector within `depth` steps, and how many it took."""

    def run(s: _Arnoldi, rows: int, passes: int, burst: int = 1) -> _Arnoldi:
        extend = partial(_extend, A, times, passes)

        def continues(s: _Arnoldi) -> Array:
            has_room = s.steps < jnp.minimum(limit, rows)
            return has_room & (abs(s.last[0]) > tolerance) & (~s.cancelled | (passes > 1))

        def advance(s: _Arnoldi) -> _Arnoldi:
            for turn in range(burst):
                s = extend(s, continues(s) if turn else True)
            return s

        return iterate(continues, advance, s)

    zeros, one = partial(jnp.zeros, dtype=r.dtype), jnp.ones((), r.real.dtype)
    V, first = r[None][:0], zeros(depth + 1).at[0].set(1)
    s = _Arnoldi(V, r, one, zeros((depth, 2, depth + 1)), first, jnp.int32(0), jnp.bool(False))
    stages = _STAGES if len(r) >= _LONG_ROW else 1
    spare = int(burst > 1)  # an unwanted step still writes its row
    for rows in sorted({-(-depth * (stage + 1) // stages) for stage in range(stages)}):
        V = jnp.pad(s.V, ((0, rows + spare - len(s.V)), (0, 0)))
        s = run(s._replace(V=V), rows, passes=1, burst=min(burst, depth))
    s = run(s, depth, passes=2)

    columns, Q = s.pairs[:, 0], s.pairs[:, 1]
    R = jnp.matmul(Q, columns.T, precision="highest")
    R += jnp.diag(jnp.arange(depth) >= s.steps)  # steps not taken get no weight
    y = jax.scipy.linalg.solve_triangular(R, Q[:, 0])
    return times(s.V, jnp.pad(y, (0, spare)), trans="T"), s.steps


def _extend(A: _Scaling, times: _Gemv, passes: int, s: _Arnoldi, wanted: Array | bool) -> _Arnoldi:
    """One step, which has no effect unless it is `wanted`."""
    j, factor = s.steps, step(1, s.length)
    V, w = jax.lax.dynamic_update_index_in_dim(s.V, s.w * factor, j, 0), A(s.w, factor)
    h = jnp.zeros(len(V), w.dtype)
    for _ in range(passes):
        overlaps = times(V, w.conj()).conj()
        w, h = w - times(V, overlaps, trans="T"), h + overlaps
    w = jnp.where(wanted, w, s.w)
    length = jnp.sqrt(squared_norm(w))

    # H's new column is h and then `length`, which a rotation of rows j and j + 1 removes.
    index = jnp.arange(len(s.last))
    h, unit = jnp.pad(h, (0, len(index) - len(h))), index == j + 1
    diagonal = (s.last * h).sum()
    radius = jnp.hypot(abs(diagonal), length)
    cosine, sine = diagonal / radius, length / radius
    pair = jnp.stack([h + length * unit, cosine.conj() * s.last + sine * unit])
    pairs = jnp.where((wanted & (index[:-1] == j))[:, None, None], pair[None], s.pairs)
    last = jnp.where(wanted, cosine * unit - sine * s.last, s.last)
    cancelled = jnp.where(wanted, length**2 < _CANCELLATION**2 * squared_norm(h), s.cancelled)
    return _Arnoldi(V, w, length, pairs, last, j + wanted, cancelled)
