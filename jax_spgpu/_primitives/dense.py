"""The product with a dense matrix, by cuBLAS or by XLA, and the outer product, on one device."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_spgpu import _dtypes
from jax_spgpu._primitives.folding import Folding, handler, shared_axes
from jax_spgpu._primitives.scaling import in_real_parts, scaled

MATH_MODES = {"default": 0, "pedantic": 2, "tf32": 3}
"""The values of `cublasMath_t`."""

_WORKSPACE_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True)
class Dense:
    """Stands in for a sparse `Layout`: a row-major matrix, flattened, with cuBLAS's modes."""

    shape: tuple[int, int]
    atomics: bool
    math: str

    walks = ()  # it has no pattern

    @property
    def slots(self) -> int:
        return self.shape[0] * self.shape[1]

    def oriented(self, transposed: bool) -> tuple[int, int]:
        return self.shape[::-1] if transposed else self.shape


@in_real_parts
def call_dot(
    a: Array, x: Array, *scaling: Array, layout: Dense, transposed: bool, conjugate: bool
) -> Array:
    folding = Folding([a, x], shared_axes([a]), columns_last=False)
    matrices = a.reshape(*folding.members, *layout.shape)
    # The vectors are conjugated in place of the matrix, which would be copied.
    vectors = folding.block(x.conj() if conjugate else x)
    wide = _dtypes.accumulator(x.dtype)
    if a.dtype != wide and folding.columns == 1:  # a dot product would widen a copy of the matrix
        terms = matrices.astype(wide) * (vectors.mT if transposed else vectors).astype(wide)
        out = terms.sum(-2 if transposed else -1)[..., None, :]
    elif transposed:  # in these orders, XLA reads the matrix along its rows
        out = _dot(vectors, -1, matrices, -2)
    else:
        out = _dot(matrices, -1, vectors, -1).mT
    out = folding.unfold_block(out)
    return scaled(out.conj() if conjugate else out, *scaling).astype(x.dtype)


@in_real_parts
def call_cublas(a: Array, x: Array, *scaling: Array, **params: Any) -> Array:
    # cuBLAS has no half or mixed gemv, and leaves the result of an empty product unwritten.
    if a.dtype != x.dtype or a.dtype.itemsize == 2 or a.size == 0:
        return call_dot(a, x, *scaling, **params)
    if any(scalar.size != 1 for scalar in scaling[:2]):  # it takes one alpha and beta a call
        return scaled(call_cublas(a, x, **params), *scaling)

    layout, transposed = params["layout"], params["transposed"]
    # cuBLAS conjugates only what it transposes, and it sees the transpose of `a`.
    if params["conjugate"] and _dtypes.is_complex(a.dtype):
        conjugated = (operand.conj() for operand in (x, *scaling))
        return call_cublas(a, *conjugated, **params | {"conjugate": False}).conj()

    folding = Folding([a, x, *scaling], shared_axes([a]), columns_last=False)
    result = folding.result(x.dtype, folding.columns, layout.oriented(transposed)[0])
    scalars, start = list(scaling[:2]), []
    if len(scaling) == 1:
        scalars.append(jnp.zeros_like(scaling[0]))
    elif scaling:
        # cuBLAS overwrites y, so XLA copies it anyway. NaN is dropped on the way if beta is zero.
        y = folding.block(jnp.where(scaling[1] == 0, 0, scaling[2]))
        start.append(jnp.broadcast_to(y, result.shape))
    out, _ = handler(
        "spgpu_gemv",
        (result, jax.ShapeDtypeStruct((_WORKSPACE_BYTES,), np.uint8)),
        input_output_aliases={4: 0} if start else None,
    )(
        folding.flat(a),
        folding.block(x),
        *map(folding.flat, scalars),
        *start,
        transposed=transposed,
        atomics=layout.atomics,
        math=np.int32(MATH_MODES[layout.math]),
    )
    return folding.unfold_block(out)


def call_outer(
    u: Array, v: Array, *, layout: Dense, summed: tuple[int, ...], dtype: np.dtype
) -> Array:
    folding = Folding([u, v], [axis + u.ndim for axis in summed], columns_last=False)
    out = _dot(folding.block(u), -2, folding.block(v), -2)
    return folding.unfold_flat(out.astype(dtype).reshape(*folding.members, layout.slots))


def _dot(left: Array, left_axis: int, right: Array, right_axis: int) -> Array:
    """Contracts two stacks of matrices at full precision."""
    members = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (jnp.broadcast_to(a, (*members, *a.shape[-2:])) for a in (left, right))
    batch = tuple(range(len(members)))
    contracted = ((left.ndim + left_axis,), (right.ndim + right_axis,))
    with jax.numpy_dtype_promotion("standard"):
        wide = _dtypes.accumulator(jnp.result_type(left, right))

    def dot(precision: str) -> Array:
        return jax.lax.dot_general(left, right, (contracted, (batch, batch)), precision, wide)

    # The CPU always has full precision, but asking for it turns off XLA's fast routines.
    return jax.lax.platform_dependent(cpu=lambda: dot("default"), default=lambda: dot("highest"))
