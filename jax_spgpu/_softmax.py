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

    weights = jnp.exp(A.packed - at_entries(A, _row_peaks(A, rows)))
    totals = _row_sums(A, weights)
    totals = jnp.where(totals == 0, 1, totals)  # a row with nothing to weigh
    return jnp.where(rows == -1, 0, weights / at_entries(A, totals))


# dp = p (t - sum over the row of p t)
@_probabilities.defjvp
def _probabilities_jvp(primals: tuple[Storage], tangents: tuple[Storage]) -> tuple[Array, Array]:
    (A,), p = primals, _probabilities(*primals)
    # Where p is zero, as in the padding, so is every derivative, even of NaN.
    counts = p != 0
    weighted = p * jnp.where(counts, tangents[0].packed, 0)
    return p, jnp.where(counts, weighted - p * at_entries(A, _row_sums(A, weighted)), 0)


def _row_peaks(A: Storage, rows: Array) -> Array:
    """Unlike sums, they are the same in any order. A row of -inf gets a finite one, hence zeros.

    They are taken of integers: for floats a GPU retries each clash, which a long row makes many.
    """
    integer = jnp.dtype(f"int{8 * A.dtype.itemsize}")

    def in_order(bits: Array) -> Array:  # its own inverse
        return jnp.where(bits < 0, bits ^ jnp.iinfo(integer).max, bits)

    lowest = jnp.full(A.shape[0], jnp.finfo(A.dtype).min, A.dtype)
    peaks, keys = (in_order(floats.view(integer)) for floats in (lowest, A.packed))
    return in_order(peaks.at[rows].max(keys, mode="drop", wrap_negative_indices=False)).view(
        A.dtype
    )


def _row_sums(A: Storage, packed: Array) -> Array:
    return multiply(dataclasses.replace(A, packed=packed), jnp.ones(A.shape[1], packed.dtype))
