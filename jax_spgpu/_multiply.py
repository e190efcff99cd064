"""Puts the arguments of a product in the primitive's form: shapes, types and the last axis."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu import _arguments, _dtypes
from jax_spgpu._primitives.bilinear import product
from jax_spgpu._storage import Storage


@partial(jax.jit, static_argnames=("trans", "from_left"), inline=True)
def multiply(
    A: Storage,
    x: Array,
    alpha: Any = None,
    beta: Any = None,
    y: Array | None = None,
    *,
    trans: str = "N",
    from_left: bool = False,
) -> Array:
    """`alpha op(A) @ x + beta y`, or `x @ op(A)`, by the shape rules of `numpy.matmul`."""
    A._check()
    transposed = A.transposed ^ (trans != "N") ^ from_left
    rows, columns = A.layout.oriented(transposed)
    axis = -1 if from_left or x.ndim == 1 else -2
    if x.ndim == 0 or x.shape[axis] != columns:
        raise ValueError(
            f"x must have length {columns} along axis {axis} to multiply a matrix of shape "
            f"{A.layout.oriented(A.transposed ^ (trans != 'N'))}, got shape {x.shape}"
        )
    if y is not None:
        shape = list(x.shape)
        shape[axis] = rows
        y = jnp.moveaxis(_arguments.shaped(y, "y", tuple(shape), "the product"), axis, -1)
    x = jnp.moveaxis(x, axis, -1)

    given = [operand for operand in (alpha, beta, y) if operand is not None]
    dtype = _dtypes.supported(jnp.result_type(A.packed, x, *given), "the product with x")
    wide = _dtypes.accumulator(dtype)
    scaling = [jnp.asarray(s).astype(wide).reshape(1) for s in (alpha, beta) if s is not None]
    if y is not None:
        scaling.append(y.astype(dtype))

    out = product(
        A.packed.astype(_dtypes.values_for(A.packed.dtype, dtype)),
        x.astype(dtype),
        A.pattern,
        scaling,
        layout=A.layout,
        transposed=transposed,
        conjugate=trans == "H",
    )
    return jnp.moveaxis(out, -1, axis)
