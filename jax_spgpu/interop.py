"""The classic ELL and HELL arrays of spGPU and PSBLAS, read and written on the host.

Slot k of stored row i is at `i + k * pitch` in ELL, and at
`hack_offsets[i // hack_size] + i % hack_size + k * hack_size` in HELL.
"""

import operator
from typing import Any, Literal, NamedTuple

import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jax_spgpu import _arguments, _dtypes
from jax_spgpu._ell import ELL, _memory_limit, ell
from jax_spgpu._hell import HELL, hell
from jax_spgpu._native import MAX_COUNT
from jax_spgpu._sources import Csr, Shape, _host, _indices, to_csr

__all__ = [
    "EllArrays",
    "HellArrays",
    "from_spgpu_ell",
    "from_spgpu_hell",
    "to_spgpu_ell",
    "to_spgpu_hell",
]

_WARP = 32


class EllArrays(NamedTuple):
    """The arguments of `from_spgpu_ell`. The arrays are flat, and int32 but for `values`."""

    values: np.ndarray
    indices: np.ndarray
    row_lengths: np.ndarray
    shape: Shape
    pitch: int
    index_pitch: int
    base: int
    row_order: np.ndarray | None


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


def from_spgpu_ell(
    values: ArrayLike,
    indices: ArrayLike,
    row_lengths: ArrayLike,
    shape: Shape,
    pitch: int | None = None,
    index_pitch: int | None = None,
    base: int = 0,
    row_order: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ELL:
    """A matrix from classic ELL arrays. Duplicates are summed, and the padding is never read.

    Args:
        values, indices: Flat, or `(pitch, slots)` in Fortran order.
        row_lengths: The number of entries in each stored row.
        pitch: In elements. Flat arrays need it.
        index_pitch: That of `indices`, where it differs.
        base: The index of the first column.
        row_order: The matrix row that each stored row holds, from 0 whatever `base` is.
        dtype: As in `hell`.
    """
    shape = _arguments.matrix_shape(shape)
    lengths = _row_lengths(row_lengths, shape[0])
    values, pitch = _flatten(values, "values", pitch, "pitch", shape[0])
    if index_pitch is None and np.ndim(indices) != 2:
        index_pitch = pitch
    indices, index_pitch = _flatten(indices, "indices", index_pitch, "index_pitch", shape[0])
    starts = np.arange(shape[0])
    values = _Slots(starts, pitch, lengths).read(values, "values", "pitch")
    indices = _Slots(starts, index_pitch, lengths).read(indices, "indices", "index_pitch")
    return ell(_triplets(values, indices, lengths, shape, base, row_order), shape, dtype)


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
    lengths = _row_lengths(row_lengths, shape[0])
    values, indices = _host(values, "values"), _host(indices, "indices")
    offsets = _hack_offsets(hack_offsets, _hack_slots(lengths, hack_size), len(values))
    slots = _Slots(_hell_starts(offsets, hack_size, shape[0]), hack_size, lengths)
    values = slots.read(values, "values", "hack_size")
    indices = slots.read(indices, "indices", "hack_size")
    return hell(_triplets(values, indices, lengths, shape, base, row_order), shape, dtype)


def to_spgpu_ell(
    source: Any,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    pitch: int | None = None,
    index_pitch: int | None = None,
    base: int = 0,
    row_order: ArrayLike | Literal["by_length"] | None = None,
) -> EllArrays:
    """Classic ELL arrays, with each row sorted by column and padded with zeros in column `base`.

    Args:
        source, shape, dtype: One of our matrices, or anything else that `hell` takes.
        pitch: By default the rows rounded up to a multiple of 32, which spGPU's kernels need.
        index_pitch: By default `pitch`.
        base: The index of the first column.
        row_order: The matrix row to hold in each stored row, or "by_length" for longest first.
    """
    csr = to_csr(source, shape, dtype)
    rows, base = csr.shape[0], _base(base, csr.shape)
    pitch = -(-rows // _WARP) * _WARP if pitch is None else _pitch(pitch, "pitch", rows)
    index_pitch = pitch if index_pitch is None else _pitch(index_pitch, "index_pitch", rows)
    csr, lengths, order = _reorder(csr, row_order)
    depth = int(lengths.max(initial=0))
    _check_room(csr, depth * max(pitch, index_pitch), "use to_spgpu_hell, or a smaller pitch")
    starts = np.arange(rows)
    values = _Slots(starts, pitch, lengths).write(csr.values, depth * pitch, 0)
    columns = csr.indices + base
    indices = _Slots(starts, index_pitch, lengths).write(columns, depth * index_pitch, base)
    lengths = lengths.astype(np.int32)
    return EllArrays(values, indices, lengths, csr.shape, pitch, index_pitch, base, order)


def to_spgpu_hell(
    source: Any,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    hack_size: int = _WARP,
    base: int = 0,
    row_order: ArrayLike | Literal["by_length"] | None = None,
) -> HellArrays:
    """Classic HELL arrays, made as in `to_spgpu_ell`.

    `hack_offsets` ends with the total, which PSBLAS needs and spGPU does not read.
    """
    hack_size, csr = _hack_size(hack_size), to_csr(source, shape, dtype)
    base = _base(base, csr.shape)
    csr, lengths, order = _reorder(csr, row_order)
    offsets = np.append(0, _hack_slots(lengths, hack_size).cumsum())
    total = int(offsets[-1])
    _check_room(csr, total, 'use a smaller hack_size or row_order="by_length", or split the matrix')
    slots = _Slots(_hell_starts(offsets, hack_size, len(lengths)), hack_size, lengths)
    values, indices = (
        slots.write(csr.values, total, 0),
        slots.write(csr.indices + base, total, base),
    )
    lengths, offsets = lengths.astype(np.int32), offsets.astype(np.int32)
    return HellArrays(values, indices, lengths, csr.shape, hack_size, offsets, base, order)


# What the formats share


class _Slots(NamedTuple):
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


def _triplets(
    values: np.ndarray,
    indices: np.ndarray,
    lengths: np.ndarray,
    shape: Shape,
    base: Any,
    row_order: Any,
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    _dtypes.floating(values.dtype, "values")  # `hell` would call them "source"
    _arguments.check_integers(indices, "indices")
    base = _integer(base, "base")
    _check_between(indices, "indices", base, base + shape[1] - 1, "check base and shape")
    rows = np.arange(shape[0]) if row_order is None else _permutation(row_order, shape[0])
    return values, (np.repeat(rows, lengths), indices.astype(np.int64) - base)


def _reorder(csr: Csr, row_order: Any) -> tuple[Csr, np.ndarray, np.ndarray | None]:
    """The matrix with its rows as they will be stored, their lengths, and their order."""
    lengths = np.diff(csr.indptr).astype(np.int64)
    if row_order is None:
        return csr, lengths, None
    if not isinstance(row_order, str):
        order = _permutation(row_order, len(lengths))
    elif row_order == "by_length":
        order = np.argsort(-lengths, kind="stable").astype(np.int32)
    else:
        raise ValueError(f'row_order must be "by_length", an array or None, got {row_order!r}')
    lengths = lengths[order]
    entries = _Slots(csr.indptr[order].astype(np.int64), 1, lengths).addresses()
    indptr = np.append(0, lengths.cumsum()).astype(np.int32)
    return Csr(csr.values[entries], csr.indices[entries], indptr, csr.shape), lengths, order


def _check_room(csr: Csr, slots: int, cure: str) -> None:
    if slots > MAX_COUNT or slots * (4 + csr.values.itemsize) > _memory_limit():
        raise ValueError(
            f"source's {len(csr.values):,} entries would be padded to {slots:,} slots, "
            f"which do not fit; {cure}"
        )


def _row_lengths(value: Any, rows: int) -> np.ndarray:
    lengths = _one_a_row(value, "row_lengths", rows)
    _check_between(lengths, "row_lengths", 0, MAX_COUNT, "give each row's number of entries")
    return lengths.astype(np.int64)


def _permutation(value: Any, rows: int) -> np.ndarray:
    order = _one_a_row(value, "row_order", rows)
    _arguments.check_range(order, "row_order", 0, rows)
    order = order.astype(np.int32)
    if (repeated := np.flatnonzero(np.bincount(order) > 1)).size:
        raise ValueError(f"row_order repeats row {repeated[0]}; list every row once")
    return order


def _one_a_row(value: Any, name: str, rows: int) -> np.ndarray:
    array = _indices(value, name)
    if len(array) != rows:
        raise ValueError(
            f"{name} must have {rows} elements, one a row, got {len(array)}; "
            "check shape, and cut off any padding"
        )
    return array


def _base(value: Any, shape: Shape) -> int:
    """One that int32 indices can be exported with."""
    base = _integer(value, "base")
    if base + shape[1] - 1 > MAX_COUNT:
        raise ValueError(f"base {base:,} puts the last column past int32; use 0 or 1")
    return base


def _integer(value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not 0 <= number <= MAX_COUNT:
        raise ValueError(f"{name} must lie between 0 and {MAX_COUNT:,}, got {number:,}")
    return number


def _check_between(array: np.ndarray, name: str, least: int, most: int, cure: str) -> None:
    for number in (int(array.min()), int(array.max())) if array.size else ():
        if not least <= number <= most:
            raise ValueError(f"{name} must lie in [{least}, {most}], got {number}; {cure}")


# ELL


def _flatten(
    value: Any, name: str, pitch: Any, pitch_name: str, rows: int
) -> tuple[np.ndarray, int]:
    """A flat array and its pitch."""
    if np.ndim(value) != 2:
        array = _host(value, name)
        if pitch is None:
            raise TypeError(f"{name} is flat, so its pitch is unknown; pass {pitch_name}")
        return array, _pitch(pitch, pitch_name, rows)
    array = _host(value, name, ndim=2)
    # In C order, the first axis could as well count slots as rows, and a guess could go unnoticed.
    if not array.flags.f_contiguous or len(array) < rows:
        raise ValueError(
            f"a 2-dimensional {name} must be (pitch, slots) in Fortran order, with a pitch of at "
            f"least {rows}; got shape {array.shape}. Pass np.asfortranarray({name}) if its first "
            f"axis counts rows, or np.asfortranarray({name}.T) if it counts slots"
        )
    if pitch is not None and _integer(pitch, pitch_name) != len(array):
        raise ValueError(
            f"{pitch_name} is {pitch}, but {name} has shape {array.shape}; leave {pitch_name} out"
        )
    return array.ravel("F"), len(array)


def _pitch(value: Any, name: str, rows: int) -> int:
    pitch = _integer(value, name)
    if pitch < rows:
        raise ValueError(f"{name} must be at least the number of rows, {rows}; got {pitch}")
    return pitch


# HELL


def _hack_size(value: Any) -> int:
    size = _integer(value, "hack_size")
    if size == 0 or size % _WARP:
        raise ValueError(f"hack_size must be a positive multiple of {_WARP}, got {size}")
    return size


def _hack_slots(lengths: np.ndarray, hack_size: int) -> np.ndarray:
    """The room that each hack needs. The last is of full height too."""
    return np.maximum.reduceat(lengths, np.arange(0, len(lengths), hack_size)) * hack_size


def _hack_offsets(value: Any, needed: np.ndarray, size: int) -> np.ndarray:
    offsets, hacks = _indices(value, "hack_offsets"), len(needed)
    if len(offsets) not in (hacks, hacks + 1):
        raise ValueError(
            f"hack_offsets must have {hacks} elements, one a hack, or {hacks + 1} with a final "
            f"total; got {len(offsets)}. Check hack_size and shape"
        )
    if len(offsets) and offsets[0] != 0:
        raise ValueError(f"hack_offsets must start at 0 whatever base is, got {offsets[0]}")
    _check_between(offsets, "hack_offsets", 0, size, "count in elements, and pass all of values")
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
