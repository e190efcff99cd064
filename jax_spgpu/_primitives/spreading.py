"""Gives each entry the element of a vector that goes with its row or its column.

It lowers to a gather, which XLA fuses with what follows. A plain gather would transpose to a
scatter, whose sums have no fixed order; this transposes to a product.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import ad

from jax_spgpu._layout import Layout, Pattern
from jax_spgpu._primitives.base import bind, conform, define, linear_jvp
from jax_spgpu._primitives.bilinear import product
from jax_spgpu._primitives.slots import call_locate


def spread(vector: Array, pattern: Pattern, *, layout: Layout, axis: int) -> Array:
    """In storage order, with zeros in the padding. Axis 0 is for a vector that follows the rows."""
    return bind(_spread_p, vector, *pattern, layout=layout, axis=axis)


def _result(vector: Any, *_: Any, layout: Layout, axis: int) -> tuple[int, np.dtype]:
    return layout.slots, vector.dtype


def _call(vector: Array, words: Array, *_: Array, layout: Layout, axis: int) -> Array:
    indices, columns = (call_locate(words, layout=layout, axis=a) for a in (axis, 1))
    vector = vector if vector.size else jnp.pad(vector, [(0, 0)] * (vector.ndim - 1) + [(0, 1)])
    return jnp.where(columns == -1, 0, jnp.take_along_axis(vector, indices, -1, mode="clip"))


def _transpose(ct: Any, vector: Any, *pattern: Array, layout: Layout, axis: int) -> list[Any]:
    if isinstance(ct, ad.Zero):
        return [None] * (1 + len(pattern))
    ones = jnp.ones(layout.shape[1 - axis], ct.dtype)
    sums = product(ct, ones, pattern, layout=layout, transposed=axis == 1)
    return [conform(sums, vector.aval), *[None] * len(pattern)]


_spread_p = define("spgpu_spread", _result, _call)
ad.primitive_jvps[_spread_p] = linear_jvp(_spread_p)
ad.primitive_transposes[_spread_p] = _transpose
