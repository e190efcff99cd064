"""The matrices of `ELL.from_rows`, whose indices may be traced, unsorted, repeated or wrong.

Their pattern is just those indices, in storage order: line r holds the r-th slot of every row.
"""

import dataclasses
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_spgpu import _arguments, _dtypes, _entrywise, _native
from jax_spgpu._layout import Layout, Walk
from jax_spgpu._primitives.base import whole
from jax_spgpu._storage import Storage, compiled

S = TypeVar("S", bound=Storage)
AnyArray = TypeVar("AnyArray", Array, np.ndarray)

_OUT_OF_RANGE = _native.MAX_COUNT  # an index that makes its row NaN in any matrix
_MOST_SLOTS_IN_PAIRS = 1024  # up to here, comparing all pairs beats XLA's sort on a CPU
_pitch = _native.cpu.ell_pitch


# Building


def checked_indices(indices: ArrayLike, shape: tuple[int, int]) -> Array | np.ndarray:
    if not isinstance(indices, jax.Array) and not _arguments.is_traced(indices):
        indices = np.asarray(indices)  # JAX would wrap 64-bit indices before the check
    else:
        indices = _arguments.dense(indices, "indices")
    _arguments.check_integers(indices, "indices")
    if indices.ndim != 2 or len(indices) != shape[0]:
        raise ValueError(f"indices must have shape ({shape[0]}, k), got {indices.shape}")
    _arguments.check_count(_pitch(shape[0]) * indices.shape[1], "indices", "slots")
    if not _arguments.is_traced(indices):
        _arguments.check_range(np.asarray(indices), "indices", -1, shape[1])
    return indices


@partial(compiled, static_argnames=("cls", "shape"))
def build(cls: type[S], values: Array, indices: Array, shape: tuple[int, int]) -> S:
    values, indices = whole(values).astype(_dtypes.floating(values.dtype, "values")), whole(indices)
    narrow = indices.astype(jnp.int32)
    # An index that the cast changed must stay out of range, and must not turn into padding.
    wrapped = (narrow.astype(indices.dtype) != indices) | ((narrow < 0) != (indices < 0))
    words = _as_slots(jnp.where(wrapped, _OUT_OF_RANGE, narrow), -1)
    depth, nnz = indices.shape[1], indices.size
    walk = Walk(*_native.cpu.describe_ell(*shape, depth, nnz, False))
    layout = Layout(shape, nnz, words.size, (walk,), row_slots=depth)
    return cls(jnp.where(words != -1, _as_slots(values, 0), 0), (words,), layout)


# Between storage order and the caller's


def _as_slots(rows: Array, padding: int) -> Array:
    extra = _pitch(len(rows)) - len(rows)
    return jnp.pad(rows.T, ((0, 0), (0, extra)), constant_values=padding).ravel()


def _as_lines(A: Storage, slots: AnyArray) -> AnyArray:
    return slots.reshape(A.layout.row_slots or 0, _pitch(A.layout.shape[0]))


def _as_rows(A: Storage, slots: AnyArray) -> AnyArray:
    return _as_lines(A, slots).T[: A.layout.shape[0]]


def relayout(A: Storage, elements: Array, *, to_packed: bool) -> Array:
    stored = A.pattern[0] != -1
    if to_packed:
        rows = elements.reshape(A.layout.shape[0], A.layout.row_slots)
        return jnp.where(stored, _as_slots(rows, 0), 0)
    return _as_rows(A, jnp.where(stored, elements, 0)).ravel()


def coords(A: Storage) -> tuple[Array, Array]:
    rows, cols = (_as_rows(A, A._locate(axis)).ravel() for axis in (0, 1))
    return (cols, jnp.where(cols == -1, -1, rows)) if A.transposed else (rows, cols)


def portable_arrays(A: Storage) -> dict[str, np.ndarray]:
    A._check()
    indices = _as_rows(A, np.asarray(A.pattern[0]))
    values = _as_rows(A, np.asarray(A.packed, _dtypes.accumulator(A.dtype)))
    return {"values": np.where(indices == -1, 0, values), "indices": indices}


# What a converted pattern knows in advance, and these must work out


def describe_padding(A: Storage) -> str:
    indices = A.pattern[0]
    if _arguments.is_traced(indices) or not isinstance(indices, jax.Array):
        return "padding=unknown"
    return f"padding={np.count_nonzero(np.asarray(indices) == -1) / max(indices.size, 1):.1%}"


def mark_broken_rows(A: Storage, dense: Array) -> Array:
    indices = _as_rows(A, A.pattern[0])
    broken = (indices < -1) | (indices >= A.layout.shape[1])
    return jnp.where(broken.any(None if A.transposed else 1, keepdims=True), jnp.nan, dense)


@partial(compiled, static_argnames="operation")
def add(A: S, operation: _entrywise.Operation, B: S) -> S:
    """Gives each row the slots of both. Duplicates are summed, so the indices need not agree."""
    A._check()
    B._check()
    _arguments.check_count(A.layout.slots + B.layout.slots, "the sum", "slots")

    def side_by_side(first: Array, second: Array) -> Array:
        return jnp.hstack([_as_rows(A, whole(first)), _as_rows(B, whole(second))])

    values = side_by_side(A.packed, operation(0, B.packed))
    total = build(type(A), values, side_by_side(*A.pattern, *B.pattern), A.layout.shape)
    return dataclasses.replace(total, transposed=A.transposed)


def with_diagonal(A: S, d: Array | complex) -> S:
    A._check()
    size = min(A.shape)
    if _arguments.is_traced(A.pattern):  # a row with no slot at all could not be marked
        _entrywise.require_diagonal(size == 0 or A.layout.slots > 0)
    else:
        indices = _as_rows(A, np.asarray(A.pattern[0]))[:size]
        _entrywise.require_diagonal(bool((indices == np.arange(size)[:, None]).any(1).all()))
    return _set_diagonal(A, d)


@compiled
def _set_diagonal(A: S, d: Any) -> S:
    """Puts `d` in each row's first diagonal slot, and breaks a row that has none."""
    packed = _as_lines(A, whole(_entrywise.set_diagonal(A, d)))
    on_diagonal = _as_lines(A, _entrywise.diagonal_slots(A))
    repeated = on_diagonal & (on_diagonal.cumsum(0, dtype=jnp.int32) > 1)
    needed = jnp.arange(packed.shape[1]) < min(A.shape)
    broken = (needed & ~on_diagonal.any(0))[None]
    packed = jnp.where(broken, jnp.nan, jnp.where(repeated, 0, packed))
    words = jnp.where(broken, _OUT_OF_RANGE, _as_lines(A, A.pattern[0]))
    return dataclasses.replace(A, packed=packed.ravel(), pattern=(words.ravel(),))


def merge_duplicates(A: Storage, filler: float) -> Array:
    """`packed` with each entry's whole value in its first slot, and `filler` in its others."""
    first = _first_slots(A)
    return jnp.where(_is_first(first), jnp.zeros_like(A.packed).at[first].add(A.packed), filler)


def without_repeats(A: Storage, packed: Array) -> Array:
    """`packed` with zero in every slot of an entry but its first."""
    return jnp.where(_is_first(_first_slots(A)), packed, 0)


def _is_first(first_slots: Array) -> Array:
    return first_slots == jnp.arange(len(first_slots), dtype=first_slots.dtype)


def _first_slots(A: Storage) -> Array:
    """For each slot, the first of its row that has the same index."""
    indices = _as_lines(A, whole(A.pattern[0]))
    slots = _as_lines(A, jnp.arange(indices.size, dtype=indices.dtype))
    if len(indices) <= _MOST_SLOTS_IN_PAIRS:

        def meet(first: Array, line: tuple[Array, Array]) -> tuple[Array, None]:
            own_indices, own_slots = (part[None] for part in line)
            return jnp.where(indices == own_indices, own_slots, first), None

        return jax.lax.scan(meet, indices, (indices, slots), reverse=True, unroll=16)[0].ravel()
    ordered, origins = jax.lax.sort((indices, slots), 0, is_stable=True, num_keys=1)
    starts = jax.lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1, 0), slots, slots[:1]))
    return (
        jnp.zeros_like(indices)
        .ravel()
        .at[origins]
        .set(origins.ravel()[starts], unique_indices=True)
    )
