"""The primitive that adds up duplicates in a fixed order. Its transpose copies each sum back."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_spgpu import _dtypes
from jax_spgpu._layout import Walk
from jax_spgpu._primitives.base import bind, define_linear
from jax_spgpu._primitives.folding import Folding, handler, layout_attribute


class Sums(NamedTuple):
    """Describes a HELL pattern with a row for each sum, which lists that sum's terms."""

    length: int
    walk: Walk


def add_terms(terms: Array, words: Array, owners: Array, *, sums: Sums) -> Array:
    """`owners` gives the sum that each term belongs to, or -1 for none."""
    return bind(_sum_p, terms, words, owners, sums=sums, transposed=False)


def _result(
    elements: Any, _: Any, owners: Any, *, sums: Sums, transposed: bool
) -> tuple[int, np.dtype]:
    return owners.shape[-1] if transposed else sums.length, elements.dtype


def _call(elements: Array, words: Array, owners: Array, *, sums: Sums, transposed: bool) -> Array:
    folding = Folding([elements, words, owners])
    if transposed:
        return folding.unfold_flat(_copy_back(folding.flat(elements), folding.flat(owners)))
    results = (
        folding.result(elements.dtype, sums.length),
        folding.result(_dtypes.accumulator(elements.dtype), sums.walk.workspace_rows),
    )
    out, _ = handler("spgpu_sum", results)(
        folding.flat(words), folding.flat(elements), layout=layout_attribute(sums.walk)
    )
    return folding.unfold_flat(out)


def _copy_back(totals: Array, owners: Array) -> Array:
    if totals.shape[-1] == 0:
        return jnp.zeros_like(
            totals, shape=np.broadcast_shapes((*totals.shape[:-1], 1), owners.shape)
        )
    return jnp.take_along_axis(totals, owners, -1, "fill", 0, wrap_negative_indices=False)


_sum_p = define_linear("spgpu_sum", _result, _call, flag="transposed")
