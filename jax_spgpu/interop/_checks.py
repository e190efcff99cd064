"""Checks on the arguments that both classic formats take."""

import operator
from typing import Any

import numpy as np

from jax_spgpu import _arguments
from jax_spgpu._native import MAX_COUNT
from jax_spgpu._sources import Shape


def row_lengths(value: Any, rows: int) -> np.ndarray:
    lengths = _one_a_row(value, "row_lengths", rows)
    _arguments.check_range(
        lengths, "row_lengths", 0, MAX_COUNT + 1, "give each row's number of entries"
    )
    return lengths.astype(np.int64)


def permutation(value: Any, rows: int) -> np.ndarray:
    order = _one_a_row(value, "row_order", rows)
    _arguments.check_range(order, "row_order", 0, rows)
    order = order.astype(np.int32)
    if (repeated := np.flatnonzero(np.bincount(order) > 1)).size:
        raise ValueError(f"row_order repeats row {repeated[0]}; list every row once")
    return order


def _one_a_row(value: Any, name: str, rows: int) -> np.ndarray:
    array = _arguments.host_indices(value, name)
    if len(array) != rows:
        raise ValueError(
            f"{name} must have {rows} elements, one a row, got {len(array)}; "
            "check shape, and cut off any padding"
        )
    return array


def export_base(value: Any, shape: Shape) -> int:
    """One that int32 indices can be exported with."""
    base = integer(value, "base")
    if base + shape[1] - 1 > MAX_COUNT:
        raise ValueError(f"base {base:,} puts the last column past int32; use 0 or 1")
    return base


def integer(value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not 0 <= number <= MAX_COUNT:
        raise ValueError(f"{name} must lie between 0 and {MAX_COUNT:,}, got {number:,}")
    return number
