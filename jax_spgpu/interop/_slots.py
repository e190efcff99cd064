"""Between CSR arrays and the strided slots of either classic format."""

from typing import Any, NamedTuple

import numpy as np

from jax_spgpu import _arguments, _dtypes
from jax_spgpu._native import MAX_COUNT
from jax_spgpu._sources import Csr, Shape
from jax_spgpu.interop import _checks

WARP = 32


class Slots(NamedTuple):
    """Entry k of stored row i is at `starts[i] + k * stride`. The arrays are int64."""

    starts: np.ndarray
    stride: int
    lengths: np.ndarray

    def addresses(self) -> np.ndarray:
        earlier = self.lengths.cumsum() - self.lengths
        addresses = np.repeat(self.starts - earlier * self.stride, self.lengths)
        addresses += np.arange(len(addresses)) * self.stride
        return addresses

    def read(self, array: np.ndarray, name: str, stride_name: str) -> np.ndarray:
        """The entries, row by row."""
        # Rows never share a slot, so this check also bounds the memory that `addresses` takes.
        lasts = self.starts + (self.lengths - 1) * self.stride
        needed = int(lasts.max(initial=-1, where=self.lengths > 0)) + 1
        if len(array) < needed:
            raise ValueError(
                f"{name} has {len(array):,} elements, but row_lengths reach {needed:,}; "
                f"pass the whole array, and check row_lengths and {stride_name}"
            )
        return array[self.addresses()]

    def write(self, entries: np.ndarray, size: int, padding: int) -> np.ndarray:
        array = np.full(size, padding, entries.dtype)
        array[self.addresses()] = entries
        return array


def triplets(
    values: np.ndarray,
    indices: np.ndarray,
    lengths: np.ndarray,
    shape: Shape,
    base: Any,
    row_order: Any,
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    _dtypes.floating(values.dtype, "values")  # `hell` would call them "source"
    _arguments.check_integers(indices, "indices")
    base = _checks.integer(base, "base")
    _arguments.check_range(indices, "indices", base, base + shape[1], "check base and shape")
    rows = np.arange(shape[0]) if row_order is None else _checks.permutation(row_order, shape[0])
    return values, (np.repeat(rows, lengths), indices.astype(np.int64) - base)


def reorder(csr: Csr, row_order: Any) -> tuple[Csr, np.ndarray, np.ndarray | None]:
    """The matrix with its rows as they will be stored, their lengths, and their order."""
    lengths = np.diff(csr.indptr).astype(np.int64)
    if row_order is None:
        return csr, lengths, None
    if not isinstance(row_order, str):
        order = _checks.permutation(row_order, len(lengths))
    elif row_order == "by_length":
        order = np.argsort(-lengths, kind="stable").astype(np.int32)
    else:
        raise ValueError(f'row_order must be "by_length", an array or None, got {row_order!r}')
    lengths = lengths[order]
    entries = Slots(csr.indptr[order].astype(np.int64), 1, lengths).addresses()
    indptr = np.append(0, lengths.cumsum()).astype(np.int32)
    return Csr(csr.values[entries], csr.indices[entries], indptr, csr.shape), lengths, order


def check_room(csr: Csr, slots: int, cure: str) -> None:
    if slots > MAX_COUNT or slots * (4 + csr.values.itemsize) > _arguments.memory_limit():
        raise ValueError(
            f"source's {len(csr.values):,} entries would be padded to {slots:,} slots, "
            f"which do not fit; {cure}"
        )
