"""Algebraic multigrid: PyAMG builds the levels on the host, and the V-cycle runs under `jit`."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse as sp
from jax import Array

from jax_spgpu import _arguments, _dtypes
from jax_spgpu._hell import HELL, hell
from jax_spgpu._matrix import Matrix
from jax_spgpu._products import check_matrix, gemv, spmv
from jax_spgpu.linalg._operators import Preconditioner, check_square

_MOST_DENSE_ROWS = 500
_DAMPING = 1.6  # under 2, so that the smoother converges and the cycle is positive definite


class _Level(NamedTuple):
    A: Matrix
    scales: Array  # of the Jacobi smoother
    restriction: HELL
    prolongation: HELL


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Multigrid(Preconditioner):
    levels: tuple[_Level, ...]
    coarsest: Array  # a dense inverse, or a smoother's scales where coarsening stalled

    @property
    def _rows(self) -> list[int]:
        return [*(level.A.shape[0] for level in self.levels), len(self.coarsest)]

    @property
    def shape(self) -> tuple[int, int]:
        return self._rows[0], self._rows[0]

    @property
    def dtype(self) -> np.dtype:
        return self.coarsest.dtype

    def __repr__(self) -> str:
        return f"Multigrid(rows={self._rows}, dtype={self.dtype})"

    def _apply(self, r: Array, depth: int = 0) -> Array:
        """The same smoother runs before and after, which keeps the cycle symmetric."""
        if depth == len(self.levels):
            return gemv(self.coarsest, r) if self.coarsest.ndim == 2 else self.coarsest * r
        A, scales, restriction, prolongation = self.levels[depth]
        x = scales * r
        coarse = self._apply(restriction @ spmv(A, x, alpha=-1, beta=1, y=r), depth + 1)
        x = spmv(prolongation, coarse, beta=1, y=x)
        return x + scales * (r - A @ x)


def amg(A: Matrix) -> Multigrid:
    """An `M` that runs one V-cycle of smoothed-aggregation multigrid. It needs the extra `amg`.

    `A` must be concrete. The result is a pytree to pass into `jit`, and it goes on serving while
    the values of `A` change moderately. It is Hermitian positive definite if `A` is.
    """
    import pyamg

    check_matrix(A)
    check_square(A)
    if _arguments.is_traced(A):
        raise TypeError("amg needs a concrete A; build it outside jit and grad, and pass it in")
    dtype = _dtypes.accumulator(A.dtype)
    finest = A.to_scipy().astype(np.result_type(dtype, np.float64))
    if not np.isfinite(finest.data).all():
        raise ValueError("A holds NaN or Inf, so it has no multigrid hierarchy")
    finest.eliminate_zeros()
    asymmetry = abs((finest - finest.conj().T).data).max(initial=0)
    is_hermitian = asymmetry <= 100 * np.finfo(dtype).eps * abs(finest.data).max(initial=0)
    *fine, last = pyamg.smoothed_aggregation_solver(
        finest,
        symmetry="hermitian" if is_hermitian else "nonsymmetric",
        smooth=("jacobi", {"weighting": "local"}),  # the default draws random numbers
        presmoother=None,
        postsmoother=None,
        max_coarse=_MOST_DENSE_ROWS,
    ).levels

    def on_device(array: np.ndarray) -> Array:
        with jax.ensure_compile_time_eval():
            return jax.device_put(array.astype(dtype))

    levels = tuple(
        _Level(
            A if level is fine[0] and _is_forward_hell(A) else hell(level.A, dtype=dtype),
            on_device(_smoother(level.A)),
            hell(level.R, dtype=dtype),
            hell(level.P, dtype=dtype),
        )
        for level in fine
    )
    is_small = last.A.shape[0] <= _MOST_DENSE_ROWS
    return Multigrid(levels, on_device(_inverse(last.A, dtype) if is_small else _smoother(last.A)))


def _is_forward_hell(A: Matrix) -> bool:
    return isinstance(A, HELL) and not A.transposed


def _nonzero_diagonal(A: sp.sparray) -> np.ndarray:
    diagonal = A.diagonal()
    return np.where(diagonal == 0, 1, diagonal)


def _smoother(A: sp.sparray) -> np.ndarray:
    """Jacobi's scales, each damped by its row's Gershgorin bound once A has a unit diagonal."""
    diagonal = _nonzero_diagonal(A)
    weights = abs(diagonal) ** -0.5
    bounds = weights * (abs(A) @ weights)
    return _DAMPING / np.maximum(bounds, _DAMPING) / diagonal


def _inverse(A: sp.sparray, dtype: np.dtype) -> np.ndarray:
    """A pseudo-inverse, as the coarsest level of a Neumann problem is singular."""
    weights = abs(_nonzero_diagonal(A)) ** -0.5
    both = np.outer(weights, weights)
    return both * np.linalg.pinv(both * A.toarray(), rtol=100 * np.finfo(dtype).eps)
