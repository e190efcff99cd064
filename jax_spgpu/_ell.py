"""Classic ELL: every row padded to one length, stored column-major. Its pattern may be traced."""

import os
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jax_spgpu import _arguments, _dtypes, _native
from jax_spgpu._layout import Fingerprint, Layout, Walk
from jax_spgpu._matrix import Matrix, compiled
from jax_spgpu._primitives.base import whole
from jax_spgpu._sources import to_csr

_pitch = _native.cpu.ell_pitch


@jax.tree_util.register_dataclass
class ELL(Matrix):
    """A sparse matrix whose rows have similar lengths. `ell` and `ELL.from_rows` build one."""

    @staticmethod
    def from_rows(values: ArrayLike, indices: ArrayLike, shape: tuple[int, int]) -> "ELL":
        """A matrix from `(rows, k)` arrays of values and columns, both of which may be traced.

        Index -1 is padding. Any other index out of range raises an error or, if it is traced, makes
        its row NaN. `nnz`, `values` and `coords` cover every slot, in the order given here.
        """
        shape = _arguments.matrix_shape(shape)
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
        return _from_rows(
            _arguments.shaped(values, "values", indices.shape, "indices"), indices, shape
        )

    def _as_rows(self, slots: Array) -> Array:
        rows = self.layout.shape[0]
        return slots.reshape(self.layout.row_slots, _pitch(rows)).T[:rows]

    def _relayout(self, elements: Array, *, to_packed: bool) -> Array:
        if self.layout.row_slots is not None:
            stored = self.pattern[0] != -1
            if to_packed:
                rows = elements.reshape(self.layout.shape[0], self.layout.row_slots)
                return jnp.where(stored, _as_slots(rows, 0), 0)
            return self._as_rows(jnp.where(stored, elements, 0)).ravel()
        if not self.transposed:
            return super()._relayout(elements, to_packed=to_packed)
        # There is no transposed pattern to walk, so sort the entries by column.
        order = jnp.argsort(self.T._relayout(self._locate(1), to_packed=False), stable=True)
        if to_packed:
            by_rows = jnp.zeros_like(elements).at[order].set(elements, unique_indices=True)
            return self.T._relayout(by_rows, to_packed=True)
        return self.T._relayout(elements, to_packed=False).at[order].get(unique_indices=True)

    def _listed_coords(self) -> tuple[Array, Array]:
        if self.layout.row_slots is None:
            return super()._listed_coords()
        rows, cols = (self._as_rows(self._locate(axis)).ravel() for axis in (0, 1))
        return (cols, jnp.where(cols == -1, -1, rows)) if self.transposed else (rows, cols)

    def _mark_broken_rows(self, dense: Array) -> Array:
        if self.layout.row_slots is None:
            return dense
        indices = self._as_rows(self.pattern[0])
        broken = (indices < -1) | (indices >= self.layout.shape[1])
        return jnp.where(broken.any(None if self.transposed else 1, keepdims=True), jnp.nan, dense)

    def _describe_padding(self) -> str:
        if self.layout.row_slots is None:
            return super()._describe_padding()
        indices = self.pattern[0]
        if _arguments.is_traced(indices) or not isinstance(indices, jax.Array):
            return "padding=unknown"
        return f"padding={np.count_nonzero(np.asarray(indices) == -1) / max(indices.size, 1):.1%}"

    def _portable_arrays(self) -> dict[str, np.ndarray]:
        if self.layout.row_slots is None:
            return super()._portable_arrays()
        shape = (self.shape[0], self.layout.row_slots)
        values = np.asarray(self.values, _dtypes.accumulator(self.dtype))
        return {
            "values": values.reshape(shape),
            "indices": np.reshape(np.asarray(self.coords[1]), shape),
        }

    @classmethod
    def _rebuild(cls, state: dict[str, Any]) -> "ELL":
        if "indptr" in state:
            arrays = (state["values"], state["indices"], state["indptr"])
            return ell(arrays, state["shape"], state["dtype"])
        values = jnp.asarray(state["values"], state["dtype"])
        return _from_rows(values, state["indices"], state["shape"])


def ell(source: Any, shape: tuple[int, int] | None = None, dtype: DTypeLike | None = None) -> ELL:
    """Pads every row to the longest. It takes the same arguments as `hell`, which is faster."""
    csr = to_csr(source, shape, dtype)
    rows, lengths = csr.shape[0], np.diff(csr.indptr)
    depth = int(lengths.max(initial=0))
    pitch = _pitch(rows)
    slots = pitch * depth
    if slots > _native.MAX_COUNT or slots * (5 + csr.values.itemsize) > _memory_limit():
        raise ValueError(
            f"source's longest row has {depth:,} entries, so ELL would pad its {len(csr.values):,} "
            f"entries to {slots:,} slots, which do not fit; use hell(source)"
        )
    # The pattern is the columns, then where each row starts in CSR order.
    words, packed = np.full(slots + pitch, -1, np.int32), np.zeros(slots, csr.values.dtype)
    words[slots:][:rows] = csr.indptr[:-1]
    stored = np.arange(depth) < lengths[:, None]
    words[:slots].reshape(depth, pitch).T[:rows][stored] = csr.indices
    packed.reshape(depth, pitch).T[:rows][stored] = csr.values
    walk = Walk(*_native.cpu.describe_ell(*csr.shape, depth, len(csr.values), True))
    fingerprint = Fingerprint.of_csr(csr.shape[1], csr.indptr, csr.indices)
    layout = Layout(csr.shape, len(csr.values), slots, (walk,), fingerprint=fingerprint)
    return ELL._from_host(packed, (words,), layout)


@partial(compiled, static_argnames="shape")
def _from_rows(values: Array, indices: Array, shape: tuple[int, int]) -> ELL:
    values, indices = whole(values).astype(_dtypes.floating(values.dtype, "values")), whole(indices)
    narrow = indices.astype(jnp.int32)
    # An index that the cast changed must stay out of range, and must not turn into padding.
    wrapped = (narrow.astype(indices.dtype) != indices) | ((narrow < 0) != (indices < 0))
    words = _as_slots(jnp.where(wrapped, _native.MAX_COUNT, narrow), -1)
    depth, nnz = indices.shape[1], indices.size
    walk = Walk(*_native.cpu.describe_ell(*shape, depth, nnz, False))
    layout = Layout(shape, nnz, words.size, (walk,), row_slots=depth)
    return ELL(jnp.where(words != -1, _as_slots(values, 0), 0), (words,), layout)


def _as_slots(rows: Array, padding: int) -> Array:
    extra = _pitch(len(rows)) - len(rows)
    return jnp.pad(rows.T, ((0, 0), (0, extra)), constant_values=padding).ravel()


def _memory_limit() -> int:
    """The host's memory or the device's, whichever is smaller."""
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(host, (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", host))
