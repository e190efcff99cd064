"""What may stand for `A` or `M`: a matrix, one of our preconditioners, or a linear function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_spgpu import _arguments
from jax_spgpu._matrix import Matrix
from jax_spgpu._primitives.base import placed_like
from jax_spgpu._products import spmv
from jax_spgpu._shard.matrix import Sharded

Function = Callable[[Array], Array]
Sparse = Matrix | Sharded
Operator = Sparse | Function


class Preconditioner:
    """A pytree that approximates a matrix's inverse. Call it with a vector or a block."""

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        raise NotImplementedError

    def _apply(self, r: Array) -> Array:
        raise NotImplementedError

    def __call__(self, r: ArrayLike) -> Array:
        r = _arguments.dense(r, "r")
        if r.ndim not in (1, 2) or len(r) != self.shape[1]:
            rows = self.shape[1]
            raise ValueError(f"r must have shape ({rows},) or ({rows}, k), got {r.shape}")
        return _apply_to_columns(self, r)


@jax.jit
def _apply_to_columns(M: Preconditioner, r: Array) -> Array:
    return M._apply(r) if r.ndim == 1 else jax.vmap(M._apply, 1, 1)(r)


def check_square(A: Sparse) -> None:
    if A.shape[0] != A.shape[1]:
        raise ValueError(f"A must be square, got shape {A.shape}")


def apply(operator: Operator | None, x: Array, alpha: Any = 1) -> Array:
    """`alpha` times the operator's result, in the dtype of `x`. None is the identity."""
    with jax.numpy_dtype_promotion("standard"):
        if isinstance(operator, Matrix):
            return placed_like(x, spmv(operator, x, alpha=alpha).astype(x.dtype))
        if operator is None:
            return alpha * x
        y = operator @ x if isinstance(operator, Sharded) else operator(x)
        return alpha * placed_like(x, y.astype(x.dtype))


def transposed(operator: Operator, like: Array) -> Operator | None:
    """None for a function that JAX cannot transpose, such as a callback."""
    if isinstance(operator, Sparse):
        return operator.T
    try:
        backwards = jax.linear_transpose(partial(apply, operator), like)
        jax.eval_shape(backwards, like)
    except (AssertionError, NotImplementedError, TypeError, ValueError):
        return None
    return lambda x: backwards(x)[0]
