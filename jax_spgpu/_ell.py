"""Classic ELL: every row padded to one length, stored column-major. Its pattern may be traced."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jax_spgpu import _arguments, _from_rows, _native
from jax_spgpu._entrywise import Operation
from jax_spgpu._layout import Fingerprint, Layout, Walk
from jax_spgpu._matrix import Matrix
from jax_spgpu._sources import to_csr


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
        checked = _from_rows.checked_indices(indices, shape)
        values = _arguments.shaped(values, "values", checked.shape, "indices")
        return _from_rows.build(ELL, values, checked, shape)

    def _relayout(self, elements: Array, *, to_packed: bool) -> Array:
        if self.layout.is_from_rows:
            return _from_rows.relayout(self, elements, to_packed=to_packed)
        if not self.transposed:
            return super()._relayout(elements, to_packed=to_packed)
        # There is no transposed pattern to walk, so sort the entries by column.
        order = jnp.argsort(self.T._relayout(self._locate(1), to_packed=False), stable=True)
        if to_packed:
            by_rows = jnp.zeros_like(elements).at[order].set(elements, unique_indices=True)
            return self.T._relayout(by_rows, to_packed=True)
        return self.T._relayout(elements, to_packed=False).at[order].get(unique_indices=True)

    def _listed_coords(self) -> tuple[Array, Array]:
        return _from_rows.coords(self) if self.layout.is_from_rows else super()._listed_coords()

    def _add(self, operation: Operation, other: Matrix) -> Self:
        both_from_rows = self.layout.is_from_rows and other.layout.is_from_rows
        if both_from_rows and self.transposed == other.transposed:
            return _from_rows.add(self, operation, other)
        return super()._add(operation, other)

    def _with_diagonal(self, d: Array | complex) -> Self:
        if self.layout.is_from_rows:
            return _from_rows.with_diagonal(self, d)
        return super()._with_diagonal(d)

    def _mark_broken_rows(self, dense: Array) -> Array:
        return _from_rows.mark_broken_rows(self, dense) if self.layout.is_from_rows else dense

    def _describe_padding(self) -> str:
        if self.layout.is_from_rows:
            return _from_rows.describe_padding(self)
        return super()._describe_padding()

    def _portable_arrays(self) -> dict[str, np.ndarray]:
        if self.layout.is_from_rows:
            return _from_rows.portable_arrays(self)
        return super()._portable_arrays()

    @classmethod
    def _rebuild(cls, state: dict[str, Any]) -> "ELL":
        if "indptr" in state:
            arrays = (state["values"], state["indices"], state["indptr"])
            return ell(arrays, state["shape"], state["dtype"])
        values = jnp.asarray(state["values"], state["dtype"])
        return _from_rows.build(ELL, values, state["indices"], state["shape"])


def ell(source: Any, shape: tuple[int, int] | None = None, dtype: DTypeLike | None = None) -> ELL:
    """Pads every row to the longest. It takes the same arguments as `hell`, which is faster."""
    csr = to_csr(source, shape, dtype)
    rows, lengths = csr.shape[0], np.diff(csr.indptr)
    depth = int(lengths.max(initial=0))
    pitch = _native.cpu.ell_pitch(rows)
    slots = pitch * depth
    if slots > _native.MAX_COUNT or slots * (5 + csr.values.itemsize) > _arguments.memory_limit():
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
