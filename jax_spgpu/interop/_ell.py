"""Classic ELL arrays: slot k of stored row i is at `i + k * pitch`."""

from typing import Any, Literal, NamedTuple

import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jax_spgpu import _arguments
from jax_spgpu._ell import ELL, ell
from jax_spgpu._sources import Shape, to_csr
from jax_spgpu.interop import _checks
from jax_spgpu.interop._slots import WARP, Slots, check_room, reorder, triplets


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
    lengths = _checks.row_lengths(row_lengths, shape[0])
    values, pitch = _flatten(values, "values", pitch, "pitch", shape[0])
    if index_pitch is None and np.ndim(indices) != 2:
        index_pitch = pitch
    indices, index_pitch = _flatten(indices, "indices", index_pitch, "index_pitch", shape[0])
    starts = np.arange(shape[0])
    values = Slots(starts, pitch, lengths).read(values, "values", "pitch")
    indices = Slots(starts, index_pitch, lengths).read(indices, "indices", "index_pitch")
    return ell(triplets(values, indices, lengths, shape, base, row_order), shape, dtype)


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
    rows, base = csr.shape[0], _checks.export_base(base, csr.shape)
    pitch = -(-rows // WARP) * WARP if pitch is None else _pitch(pitch, "pitch", rows)
    index_pitch = pitch if index_pitch is None else _pitch(index_pitch, "index_pitch", rows)
    csr, lengths, order = reorder(csr, row_order)
    depth = int(lengths.max(initial=0))
    check_room(csr, depth * max(pitch, index_pitch), "use to_spgpu_hell, or a smaller pitch")
    starts = np.arange(rows)
    values = Slots(starts, pitch, lengths).write(csr.values, depth * pitch, 0)
    columns = csr.indices + base
    indices = Slots(starts, index_pitch, lengths).write(columns, depth * index_pitch, base)
    lengths = lengths.astype(np.int32)
    return EllArrays(values, indices, lengths, csr.shape, pitch, index_pitch, base, order)


def _flatten(
    value: Any, name: str, pitch: Any, pitch_name: str, rows: int
) -> tuple[np.ndarray, int]:
    """A flat array and its pitch."""
    if np.ndim(value) != 2:
        array = _arguments.host_array(value, name)
        if pitch is None:
            raise TypeError(f"{name} is flat, so its pitch is unknown; pass {pitch_name}")
        return array, _pitch(pitch, pitch_name, rows)
    array = _arguments.host_array(value, name, ndim=2)
    # In C order, the first axis could as well count slots as rows, and a guess could go unnoticed.
    if not array.flags.f_contiguous or len(array) < rows:
        raise ValueError(
            f"a 2-dimensional {name} must be (pitch, slots) in Fortran order, with a pitch of at "
            f"least {rows}; got shape {array.shape}. Pass np.asfortranarray({name}) if its first "
            f"axis counts rows, or np.asfortranarray({name}.T) if it counts slots"
        )
    if pitch is not None and _checks.integer(pitch, pitch_name) != len(array):
        raise ValueError(
            f"{pitch_name} is {pitch}, but {name} has shape {array.shape}; leave {pitch_name} out"
        )
    return array.ravel("F"), len(array)


def _pitch(value: Any, name: str, rows: int) -> int:
    pitch = _checks.integer(value, name)
    if pitch < rows:
        raise ValueError(f"{name} must be at least the number of rows, {rows}; got {pitch}")
    return pitch
