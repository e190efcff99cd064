"""Triplets whose pattern is analysed once, and whose values then come under `jit`."""

import copy
import dataclasses
import math
from functools import partial
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse as sp
from jax import Array
from jax.typing import ArrayLike

from jax_spgpu import _arguments, _dtypes, _native
from jax_spgpu._hell import HELL, hell
from jax_spgpu._layout import Walk
from jax_spgpu._primitives.base import whole
from jax_spgpu._primitives.sums import Sums, add_terms
from jax_spgpu._sources import Shape
from jax_spgpu._storage import compiled


@jax.tree_util.register_pytree_node_class
class Assembler:
    """Makes matrices of one pattern from values that come in the order of some triplets.

    It is a pytree of integer arrays. Pass it to `jit` as an argument, so that they do not become
    constants of the program.

    Args:
        rows, cols: Integer arrays that broadcast against each other. The triplets may be in any
            order, and may repeat. One with an index of -1 is dropped.
        shape: That of the matrices.
    """

    def __init__(self, rows: ArrayLike, cols: ArrayLike, shape: Shape) -> None:
        shape = _arguments.matrix_shape(shape)
        rows, cols = _triplet_indices(rows, cols, shape)
        self._values_shape = rows.shape
        with jax.ensure_compile_time_eval():
            matrix, owners = _find_slots(rows.ravel(), cols.ravel(), shape)
            self._sums, words = _plan_sums(owners, matrix.layout.slots)
            self._words, self._owners = jax.device_put((words, owners), may_alias=True)
        self._empty = jax.tree.map(_unless_floating, matrix)

    def __call__(self, values: ArrayLike) -> HELL:
        """The matrix with these values, which are shaped like the broadcast `rows` and `cols`.

        Duplicates are summed in a fixed order.
        """
        values = _arguments.shaped(values, "values", self._values_shape, "rows and cols")
        return dataclasses.replace(self._empty, packed=_assemble(self, values))

    @property
    def shape(self) -> Shape:
        """That of its matrices."""
        return self._empty.shape

    @property
    def nnz(self) -> int:
        """The number of distinct entries."""
        return self._empty.nnz

    def __repr__(self) -> str:
        triplets = math.prod(self._values_shape)
        return f"Assembler(shape={self.shape}, nnz={self.nnz}, triplets={triplets})"

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self._empty, self._words, self._owners), (self._sums, self._values_shape)

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> Self:
        self = object.__new__(cls)
        self._empty, self._words, self._owners = children
        self._sums, self._values_shape = static
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the triplets and no layout, so every later release can open it."""
        self._check()
        owners = np.asarray(self._owners).reshape(self._values_shape)
        coords = map(self(np.zeros(owners.shape, np.float32))._locate, (0, 1))
        rows, cols = (np.append(axis, np.int32(-1))[owners] for axis in coords)
        return type(self), (rows, cols, self.shape)

    def __copy__(self) -> Self:
        return jax.tree.map(lambda leaf: leaf, self)

    def __deepcopy__(self, memo: Any) -> Self:
        return jax.tree.map(partial(copy.deepcopy, memo=memo), self)

    def _check(self) -> None:
        leaves = (*self._empty.pattern, self._words, self._owners)
        walks = (*self._empty.layout.walks, self._sums.walk)
        lengths = (*(walk.words for walk in walks), math.prod(self._values_shape))
        for leaf, length in zip(leaves, lengths, strict=True):
            if getattr(leaf, "dtype", None) != np.int32 or leaf.shape != (length,):
                raise ValueError(
                    "this Assembler's int32 arrays were filtered out, cast, stacked or replaced; "
                    "use the one that Assembler(rows, cols, shape) made"
                )


@compiled
def _assemble(assembler: Assembler, values: Array) -> Array:
    assembler._check()
    terms = whole(values).astype(_dtypes.floating(values.dtype, "values")).ravel()
    return add_terms(terms, assembler._words, assembler._owners, sums=assembler._sums)


def _unless_floating(leaf: Array) -> Array | None:
    return leaf if leaf.dtype == np.int32 else None


def _indices(value: Any, name: str) -> np.ndarray:
    if _arguments.is_traced(value):
        raise TypeError(f"{name} cannot be traced; make the Assembler outside the transformation")
    array = _arguments.host_array(value, name, ndim=np.ndim(value))
    _arguments.check_integers(array, name)
    return array


def _triplet_indices(rows: Any, cols: Any, shape: Shape) -> tuple[np.ndarray, ...]:
    """Checked, in int32, and broadcast."""
    rows, cols = _indices(rows, "rows"), _indices(cols, "cols")
    try:
        common = np.broadcast_shapes(rows.shape, cols.shape)
    except ValueError:
        raise ValueError(
            f"rows and cols must broadcast against each other, got shapes {rows.shape} and "
            f"{cols.shape}; for elements, pass dofs[:, :, None] and dofs[:, None, :]"
        ) from None
    _arguments.check_count(math.prod(common), "rows and cols", "triplets")
    _arguments.check_range(rows, "rows", -1, shape[0])
    _arguments.check_range(cols, "cols", -1, shape[1])
    return np.broadcast_arrays(rows.astype(np.int32, copy=False), cols.astype(np.int32, copy=False))


def _find_slots(rows: np.ndarray, cols: np.ndarray, shape: Shape) -> tuple[HELL, np.ndarray]:
    """A matrix of the distinct entries, and each triplet's slot in it, or -1."""
    kept = (rows != -1) & (cols != -1)
    coords = rows[kept], cols[kept]
    entries = sp.csr_array((np.ones(len(coords[0]), bool), coords), shape=shape)
    matrix = hell(entries, dtype=np.float32)
    slots = jax.device_put(np.arange(matrix.layout.slots, dtype=np.int32))
    entries.data = np.array(matrix._relayout(slots, to_packed=False))
    owners = np.full(len(kept), -1, np.int32)
    if entries.nnz:
        owners[kept] = entries[coords]
    return matrix, owners


def _plan_sums(owners: np.ndarray, count: int) -> tuple[Sums, np.ndarray]:
    kept = np.flatnonzero(owners != -1)
    terms = sp.csr_array((np.ones(len(kept), bool), (owners[kept], kept)), (count, len(owners)))
    starts, indices = (array.astype(np.int32) for array in (terms.indptr, terms.indices))
    description, words = _native.cpu.analyse_sums(len(owners), starts, indices)
    return Sums(count, Walk(*description)), words
