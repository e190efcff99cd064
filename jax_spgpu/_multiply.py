"""Puts the arguments of a product in the primitive's form: shapes, types and the last axis."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu import _arguments, _dtypes
from jax_spgpu._primitives.base import whole
from jax_spgpu._primitives.bilinear import product
from jax_spgpu._primitives.dense import Dense
from jax_spgpu._storage import Storage


@partial(jax.jit, static_argnames=("trans", "from_left"), inline=True)
def multiply(
    A: Storage,
    x: Array,
    scaling: tuple[Any, ...] = (),
    *,
    trans: str = "N",
    from_left: bool = False,
) -> Array:
    """`alpha op(A) @ x + beta y`, or `x @ op(A)`, by the shape rules of `numpy.matmul`.

    `scaling` is `()`, `(alpha,)` or `(alpha, beta, y)`.
    """
    A._check()
    transposed = A.transposed ^ (trans != "N")
    axis = -1 if from_left or x.ndim == 1 else -2
    x, scaling = _operands(A.packed, A.layout.oriented(transposed), x, scaling, axis, from_left)
    out = product(
        A.packed.astype(_dtypes.values_for(A.packed.dtype, x.dtype)),
        x,
        A.pattern,
        scaling,
        layout=A.layout,
        transposed=transposed ^ from_left,
        conjugate=trans == "H",
    )
    return jnp.moveaxis(out, -1, axis)


@partial(jax.jit, static_argnames=("trans", "atomics", "math"), inline=True)
def multiply_dense(
    a: Array, x: Array, scaling: tuple[Any, ...], *, trans: str, atomics: bool, math: str
) -> Array:
    """The same for a dense matrix and a vector."""
    if not jnp.issubdtype(a.dtype, jnp.inexact):
        a = a.astype(_dtypes.floating(jnp.result_type(a, x, *scaling), "the product with x"))
    layout, transposed = Dense((a.shape[0], a.shape[1]), atomics, math), trans != "N"
    x, scaling = _operands(a, layout.oriented(transposed), x, scaling, -1)
    params: dict[str, Any] = {"transposed": transposed, "conjugate": trans == "H"}
    return product(whole(a).ravel(), x, (), scaling, layout=layout, **params)


def _operands(
    values: Array,
    shape: tuple[int, int],
    x: Array,
    scaling: tuple[Any, ...],
    axis: int,
    from_left: bool = False,
) -> tuple[Array, tuple[Array, ...]]:
    """Checks `x` and `y` against a matrix of this shape, casts them, and moves `axis` last."""
    rows, columns = shape[::-1] if from_left else shape
    if x.ndim == 0 or x.shape[axis] != columns:
        raise ValueError(
            f"x must have length {columns} along axis {axis} to multiply a matrix of shape "
            f"{shape} (after any transposition), got shape {x.shape}"
        )
    out_shape = list(x.shape)
    out_shape[axis] = rows
    y = [_arguments.shaped(y, "y", tuple(out_shape), "the product") for y in scaling[2:]]

    dtype = _dtypes.supported(jnp.result_type(values, x, *scaling), "the product with x")
    wide = _dtypes.accumulator(dtype)
    scalars = [jnp.asarray(scalar).astype(wide).reshape(1) for scalar in scaling[:2]]
    x, *y = (jnp.moveaxis(array, axis, -1).astype(dtype) for array in (x, *y))
    return x, (*scalars, *y)
