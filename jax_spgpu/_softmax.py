"""The softmax of the stored entries of each row."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu import _dtypes
from jax_spgpu._entrywise import at_entries
from jax_spgpu._from_rows import merge_duplicates
from jax_spgpu._multiply import multiply
from jax_spgpu._primitives.base import whole
from jax_spgpu._storage import Storage, compiled


@compiled
def softmax(A: Storage) -> Array:
    """The probabilities, in storage order."""
    A._check()
    if _dtypes.is_complex(A.dtype):
        raise TypeError(
            f"softmax needs a real matrix, got {A.dtype}; use A.with_packed(A.packed.real)"
        )
    if A.layout.nnz == 0 or 0 in A.shape:
        return jnp.zeros_like(A.packed)
    wide = dataclasses.replace(A, packed=whole(A.packed).astype(_dtypes.accumulator(A.dtype)))
    if A.layout.is_from_rows:
        wide = dataclasses.replace(A, packed=merge_duplicates(wide, filler=-jnp.inf))
    return _probabilities(wide).astype(A.dtype)


@jax.custom_jvp
def _probabilities(A: Storage) -> Array:
    columns = A._locate(1)
    rows = columns if A.transposed else jnp.where(columns == -1, -1, A._locate(0))

    # A maximum, unlike a sum, is the same in any order. Starting from a finite one gives zeros
    # for a row of -inf.
    peaks = jnp.full(A.shape[0], jnp.finfo(A.dtype).min, A.dtype)
    peaks = peaks.at[rows].max(A.packed, mode="drop", wrap_negative_indices=False)
    weights = jnp.exp(A.packed - at_entries(A, peaks))
    # The peak itself adds 1, so the bound changes only a row with nothing to weigh.
    totals = jnp.maximum(_row_sums(A, weights), 1)
    return jnp.where(rows == -1, 0, weights / at_entries(A, totals))


# dp = p (t - sum over the row of p t)
@_probabilities.defjvp
def _probabilities_jvp(primals: tuple[Storage], tangents: tuple[Storage]) -> tuple[Array, Array]:
    (A,), p = primals, _probabilities(*primals)
    # Where p is zero, as in the padding, so is every derivative, even of NaN.
    counts = p != 0
    weighted = p * jnp.where(counts, tangents[0].packed, 0)
    return p, jnp.where(counts, weighted - p * at_entries(A, _row_sums(A, weighted)), 0)


def _row_sums(A: Storage, packed: Array) -> Array:
    return multiply(dataclasses.replace(A, packed=packed), jnp.ones(A.shape[1], packed.dtype))
