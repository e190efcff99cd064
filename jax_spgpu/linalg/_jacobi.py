"""The diagonal preconditioner."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_spgpu import _dtypes
from jax_spgpu._products import check_matrix
from jax_spgpu.linalg._operators import Preconditioner, Sparse, check_square


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Jacobi(Preconditioner):
    scales: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.scales), len(self.scales)

    @property
    def dtype(self) -> np.dtype:
        return self.scales.dtype

    def _apply(self, r: Array) -> Array:
        return self.scales * r


Diagonal = Jacobi | None
"""An `M` that only scales each element. None is the identity."""


def jacobi(A: Sparse) -> Jacobi:
    """An `M` that divides by the diagonal of `A`, which may be traced.

    A row whose diagonal entry is absent or zero is left unscaled.
    """
    if not isinstance(A, Sparse):
        check_matrix(A)
    check_square(A)
    return Jacobi(_reciprocal(A.diagonal()))


@jax.jit
def _reciprocal(diagonal: Array) -> Array:
    diagonal = diagonal.astype(_dtypes.accumulator(diagonal.dtype))
    return 1 / jnp.where(abs(diagonal) < jnp.finfo(diagonal.dtype).tiny, 1, diagonal)
