"""Scales a system, runs a method on it until the true residual is small, and says how it ended."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu._hell import HELL, laid_forward
from jax_spgpu._matrix import Matrix
from jax_spgpu.linalg import _bicgstab, _cg, _fused, _gmres
from jax_spgpu.linalg._info import Status
from jax_spgpu.linalg._jacobi import Diagonal
from jax_spgpu.linalg._operators import Operator, apply
from jax_spgpu.linalg._recurrence import Outcome, iterate, squared_norm

_RUNNING = -1
_MOST_MISSES = 8  # runs in a row that do not lower the least residual


class Method(NamedTuple):
    name: str
    restart: int = 0  # GMRES's


class Result(NamedTuple):
    x: Array
    status: Array
    iterations: Array
    residual: Array


class _State(NamedTuple):
    result: Result
    r: Array
    aim: Array  # of the next run
    least: Array  # of the residuals so far
    misses: Array


def solve(
    method: Method,
    A: Operator,
    M: Operator | None,
    b: Array,
    x0: Array | None,
    rtol: Array,
    atol: Array,
    maxiter: Array,
) -> Result:
    A = laid_forward(A) if isinstance(A, HELL) else A
    b = jax.lax.optimization_barrier(b)  # or XLA takes seconds to fold the norms of a constant
    size = _norm(b)
    target = jnp.maximum(rtol * size, atol)
    x = jnp.zeros_like(b) if x0 is None else jnp.where(size == 0, 0, x0)
    r = b if x0 is None else b - apply(A, x)
    residual = size if x0 is None else _norm(r)

    # Methods square both r and A M r, so each is brought near 1, exactly, by a power of two.
    response = _largest(apply(A, apply(M, r / _scale(_largest(r)))))
    gain = 1 / _scale(response)

    def advance(s: _State) -> _State:
        x, status, iterations, residual = s.result
        scale = _scale(residual)
        tolerance = jnp.maximum(s.aim / scale, jnp.finfo(b.dtype).eps ** 2)
        limit = jnp.where(status == _RUNNING, maxiter - iterations, 0)  # under vmap, all go on
        outcome = _recur(method, A, M, gain, s.r / scale, tolerance, limit)
        new_x = x + scale * (gain * outcome.x)
        r = b - apply(A, new_x)
        new, claimed = _norm(r), scale * outcome.residual

        finite, restarted = jnp.isfinite(new), iterations > 0
        floored = (
            restarted & (claimed <= residual / 4) & (new > residual / 2) & (new < 2 * residual)
        )
        misses = jnp.where(new < s.least, 0, s.misses + 1)
        stuck = floored | ~finite | (outcome.iterations == 0) | (misses == _MOST_MISSES)
        iterations += outcome.iterations
        status = _first_that_holds(
            (Status.CONVERGED, new <= target),
            (Status.NONFINITE, ~finite & (outcome.residual <= tolerance)),
            (Status.ROUNDING, floored & (new < size / 10)),
            (Status.MAXITER, iterations >= maxiter),
            (Status.BREAKDOWN, stuck),
        )
        # A restart aims low enough to show whether it can halve the residual. Once rounding has
        # parted that from the recurrence's, it need not aim much lower.
        aim = jnp.clip(target, jnp.where(new > 2 * claimed, new / 32, 0), new / 4)
        result = Result(
            jnp.where(finite, new_x, x), status, iterations, jnp.where(finite, new, residual)
        )
        return _State(result, r, aim, jnp.minimum(new, s.least), misses)

    status = _first_that_holds(
        (Status.NONFINITE, ~jnp.isfinite(residual) | ~jnp.isfinite(response) | jnp.isnan(target)),
        (Status.CONVERGED, residual <= target),
    )
    residual = jnp.where(jnp.isfinite(response), residual, jnp.nan)
    start = _State(Result(x, status, jnp.int32(0), residual), r, target, residual, jnp.int32(0))
    return iterate(lambda s: s.result.status == _RUNNING, advance, start).result


def _recur(method: Method, A: Operator, M: Operator | None, gain: Array, *rest: Array) -> Outcome:
    cheap = isinstance(A, Matrix) and isinstance(M, Diagonal)
    recurrences: dict[str, Callable[..., Outcome]] = {
        "cg": _cg.recur,
        "bicgstab": _bicgstab.recur,
        "gmres": partial(_gmres.recur, restart=method.restart, cheap=cheap),
    }
    recur = recurrences[method.name]
    plain = partial(recur, lambda x, alpha=1: apply(A, x, alpha * gain), partial(apply, M))
    if not _fused.suits(method.name, A, M):
        return plain(*rest)
    fused = partial(_fused.recur, method.name, A, M, gain)
    return jax.lax.platform_dependent(*rest, cuda=fused, default=plain)


def _first_that_holds(*cases: tuple[Status, Array]) -> Array:
    status = jnp.int32(_RUNNING)
    for value, condition in reversed(cases):
        status = jnp.where(condition, jnp.int32(value), status)
    return status


def _largest(v: Array) -> Array:
    return abs(v).max(initial=0)


def _scale(size: Array) -> Array:
    """The power of two just under `size`, kept where its reciprocal is a normal number too."""
    limits = jnp.finfo(size.dtype)
    bits = jnp.clip(size, limits.tiny, 1 / limits.tiny).view(f"int{limits.bits}")
    return jnp.where(size > 0, (bits >> limits.nmant << limits.nmant).view(size.dtype), 1)


def _norm(v: Array) -> Array:
    """Neither overflows nor underflows on the way."""
    scale = _scale(_largest(v))
    return scale * jnp.sqrt(squared_norm(v / scale))
