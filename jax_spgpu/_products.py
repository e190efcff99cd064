"""The products that have no operator: `spmv`, `gemv` and `sddmm`."""

from typing import Any, Literal, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_spgpu import _arguments, _dtypes, _from_rows
from jax_spgpu._matrix import Matrix
from jax_spgpu._multiply import multiply, multiply_dense
from jax_spgpu._primitives.bilinear import sample
from jax_spgpu._primitives.dense import MATH_MODES
from jax_spgpu._storage import compiled

M = TypeVar("M", bound=Matrix)

_OPERATIONS = ("N", "T", "H")


def spmv(
    A: Matrix,
    x: ArrayLike,
    *,
    alpha: ArrayLike = 1,
    beta: ArrayLike = 0,
    y: ArrayLike | None = None,
    trans: Literal["N", "T", "H"] = "N",
) -> Array:
    """`alpha * op(A) @ x + beta * y` in one pass, differentiable in all five.

    Args:
        A: A HELL or ELL matrix.
        x: A vector, a block of columns, or a batch of blocks.
        alpha: A scalar, which may be traced.
        beta: Likewise. Where it is zero, NaN in `y` does not reach the result.
        y: Shaped like the result, and needed unless `beta` is the constant 0. It is not changed.
        trans: `op(A)` is `A` for "N", `A.T` for "T" and `A.H` for "H", without a copy.
    """
    check_matrix(A)
    _arguments.check_choice(trans, "trans", _OPERATIONS)
    return multiply(A, _arguments.dense(x, "x"), _scaling(alpha, beta, y), trans=trans)


def gemv(
    a: ArrayLike,
    x: ArrayLike,
    *,
    alpha: ArrayLike = 1,
    beta: ArrayLike = 0,
    y: ArrayLike | None = None,
    trans: Literal["N", "T", "H"] = "N",
    atomics: bool = False,
    math: Literal["default", "pedantic", "tf32"] = "default",
) -> Array:
    """`alpha * op(a) @ x + beta * y` for a dense matrix, by cuBLAS on a GPU.

    `alpha`, `beta`, `y` and `trans` are as in `spmv`. Under `vmap`, a batch of vectors becomes one
    `gemm`, and a batch of matrices one strided-batched call.

    Args:
        a: A matrix, which cuBLAS reads in place.
        x: A vector.
        atomics: Lets cuBLAS use atomics for this call, so that its rounding may vary.
        math: cuBLAS's math mode for this call. Only "tf32" gives up precision.
    """
    if _arguments.is_sparse(a):
        raise TypeError(f"a must be dense, got {type(a).__name__}; use spmv, with hell(a)")
    a, x = _arguments.dense(a, "a"), _arguments.dense(x, "x")
    if a.ndim != 2 or x.ndim != 1:
        raise ValueError(
            f"a must be a matrix and x a vector, got shapes {a.shape} and {x.shape}; "
            "use jax.vmap for batches"
        )
    _arguments.check_choice(trans, "trans", _OPERATIONS)
    _arguments.check_choice(atomics, "atomics", (False, True))
    _arguments.check_choice(math, "math", tuple(MATH_MODES))
    scaling = _scaling(alpha, beta, y)
    return multiply_dense(a, x, scaling, trans=trans, atomics=bool(atomics), math=math)


def _scaling(alpha: ArrayLike, beta: ArrayLike, y: ArrayLike | None) -> tuple[Any, ...]:
    """`(alpha, beta, y)`, less what has no effect."""
    scalars = _arguments.scalar(alpha, "alpha"), _arguments.scalar(beta, "beta")
    if y is not None:
        return *scalars, _arguments.dense(y, "y")
    if _arguments.is_traced(beta) or np.asarray(beta) != 0:
        raise ValueError("beta needs y, unless it is the constant 0; pass y or leave beta out")
    return () if type(alpha) is int and alpha == 1 else scalars[:1]


def sddmm(A: M, u: ArrayLike, v: ArrayLike) -> M:
    """The matrix with `A`'s pattern whose entry (i, j) is `sum(u[i] * v[j])`.

    `u` and `v` are `(m, k)` and `(n, k)`, or both vectors. Nothing is conjugated, and neither the
    values nor the dtype of `A` matter.
    """
    check_matrix(A)
    return A.with_packed(_sample(A, _arguments.dense(u, "u"), _arguments.dense(v, "v")))


@compiled
def _sample(A: Matrix, u: Array, v: Array) -> Array:
    A._check()
    rows, columns = A.shape
    if u.ndim not in (1, 2) or len(u) != rows:
        raise ValueError(f"u must have shape ({rows},) or ({rows}, k), got {u.shape}")
    _arguments.shaped(v, "v", (columns, *u.shape[1:]), "u but with a row for each column of A")
    dtype = _dtypes.floating(jnp.result_type(u, v), "the product of u and v")
    left, right = (jnp.atleast_2d(a.astype(dtype).T) for a in ((v, u) if A.transposed else (u, v)))
    packed = sample(left, right, A.pattern, layout=A.layout, summed=(-2,), dtype=dtype)[0]
    return _from_rows.without_repeats(A, packed) if A.layout.is_from_rows else packed


def check_matrix(A: Any) -> None:
    if not isinstance(A, Matrix):
        raise TypeError(f"A must be HELL or ELL, got {type(A).__name__}; convert it with hell(A)")
