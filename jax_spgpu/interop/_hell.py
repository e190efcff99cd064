"""Classic HELL arrays.

Slot k of stored row i is at `hack_offsets[i // hack_size] + i % hack_size + k * hack_size`.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jax_spgpu import _arguments
from jax_spgpu._hell import HELL, hell
from jax_spgpu._sources import Shape, to_csr
from jax_spgpu.interop import _checks
from jax_spgpu.interop._slots import WARP, Slots, check_room, reorder, triplets


class HellArrays(NamedTuple):
    """The arguments of `from_spgpu_hell`. The arrays are flat, and int32 but for `values`."""

    values: np.ndarray
    indices: np.ndarray
    row_lengths: np.ndarray
    shape: Shape
    hack_size: int
    hack_offsets: np.ndarray
    base: int
    row_order: np.ndarray | None


def from_spgpu_hell(
    values: ArrayLike,
    indices: ArrayLike,
    row_lengths: ArrayLike,
    shape: Shape,
    hack_size: int,
    hack_offsets: ArrayLike,
    base: int = 0,
    row_order: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> HELL:
    """A matrix from classic HELL arrays. The other arguments are as in `from_spgpu_ell`.

    Args:
        values, indices: Flat.
        hack_size: The rows in a hack, a multiple of 32.
        hack_offsets: Where each hack starts, in elements from 0. A final total may follow.
    """
    shape, hack_size = _arguments.matrix_shape(shape), _hack_size(hack_size)
    lengths = _checks.row_lengths(row_lengths, shape[0])
    values, indices = (
        _arguments.host_array(values, "values"),
        _arguments.host_array(indices, "indices"),
    )
    offsets = _hack_offsets(hack_offsets, _hack_slots(lengths, hack_size), len(values))
    slots = Slots(_hell_starts(offsets, hack_size, shape[0]), hack_size, lengths)
    values = slots.read(values, "values", "hack_size")
    indices = slots.read(indices, "indices", "hack_size")
    return hell(triplets(values, indices, lengths, shape, base, row_order), shape, dtype)


def to_spgpu_hell(
    source: Any,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    hack_size: int = WARP,
    base: int = 0,
    row_order: ArrayLike | Literal["by_length"] | None = None,
) -> HellArrays:
    """Classic HELL arrays, made as in `to_spgpu_ell`.

    `hack_offsets` ends with the total, which PSBLAS needs and spGPU does not read.
    """
    hack_size, csr = _hack_size(hack_size), to_csr(source, shape, dtype)
    base = _checks.export_base(base, csr.shape)
    csr, lengths, order = reorder(csr, row_order)
    offsets = np.append(0, _hack_slots(lengths, hack_size).cumsum())
    total = int(offsets[-1])
    check_room(csr, total, 'use a smaller hack_size or row_order="by_length", or split the matrix')
    slots = Slots(_hell_starts(offsets, hack_size, len(lengths)), hack_size, lengths)
    values, indices = (
        slots.write(csr.values, total, 0),
        slots.write(csr.indices + base, total, base),
    )
    lengths, offsets = lengths.astype(np.int32), offsets.astype(np.int32)
    return HellArrays(values, indices, lengths, csr.shape, hack_size, offsets, base, order)


def _hack_size(value: Any) -> int:
    size = _checks.integer(value, "hack_size")
    if size == 0 or size % WARP:
        raise ValueError(f"hack_size must be a positive multiple of {WARP}, got {size}")
    return size


def _hack_slots(lengths: np.ndarray, hack_size: int) -> np.ndarray:
    """The room that each hack needs. The last is of full height too."""
    return np.maximum.reduceat(lengths, np.arange(0, len(lengths), hack_size)) * hack_size


def _hack_offsets(value: Any, needed: np.ndarray, size: int) -> np.ndarray:
    offsets, hacks = _arguments.host_indices(value, "hack_offsets"), len(needed)
    if len(offsets) not in (hacks, hacks + 1):
        raise ValueError(
            f"hack_offsets must have {hacks} elements, one a hack, or {hacks + 1} with a final "
            f"total; got {len(offsets)}. Check hack_size and shape"
        )
    if len(offsets) and offsets[0] != 0:
        raise ValueError(f"hack_offsets must start at 0 whatever base is, got {offsets[0]}")
    _arguments.check_range(
        offsets, "hack_offsets", 0, size + 1, "count in elements, and pass all of values"
    )
    offsets = offsets.astype(np.int64)
    room = np.diff(offsets)
    if (short := np.flatnonzero(room < needed[: len(room)])).size:
        hack = short[0]
        raise ValueError(
            f"hack_offsets give hack {hack} {room[hack]} slots, but its longest row needs "
            f"{needed[hack]}; check hack_size, and that row_lengths are in stored order"
        )
    return offsets


def _hell_starts(offsets: np.ndarray, hack_size: int, rows: int) -> np.ndarray:
    hack, lane = np.divmod(np.arange(rows), hack_size)
    return offsets[hack] + lane
