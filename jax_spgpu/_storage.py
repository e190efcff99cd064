"""What a matrix holds, and the check that it still holds that."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from jax import Array

from jax_spgpu import _dtypes
from jax_spgpu._layout import Layout, Pattern
from jax_spgpu._primitives.slots import locate, relayout

# One dispatch when called eagerly, and no trace of itself in an enclosing program.
compiled = partial(jax.jit, inline=True)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transposable:
    """What whole and sharded matrices have in common."""

    transposed: bool = dataclasses.field(default=False, kw_only=True, metadata={"static": True})

    ndim = 2
    __array_ufunc__ = None  # makes NumPy leave `x @ A` and `c * A` to us

    @property
    def nbytes(self) -> int:
        """The memory that the values and the pattern take, over all shards if there are any."""
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self))

    @property
    def T(self) -> Self:
        """The transpose. It shares every array with this matrix."""
        return dataclasses.replace(self, transposed=not self.transposed)

    @property
    def H(self) -> Self:
        """The conjugate transpose."""
        return self.conj().T

    if TYPE_CHECKING:

        def conj(self) -> Self: ...

    def __copy__(self) -> Self:
        return dataclasses.replace(self)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Storage(Transposable):
    """The fields of a matrix. JAX fills the leaves with anything, so they are checked on use."""

    packed: Array
    pattern: Pattern
    layout: Layout = dataclasses.field(metadata={"static": True})

    @classmethod
    def _from_host(
        cls, packed: np.ndarray, pattern: tuple[np.ndarray, ...], layout: Layout
    ) -> Self:
        """Takes ownership of the arrays."""
        with jax.ensure_compile_time_eval():
            on_device = jax.device_put((packed, pattern), may_alias=True)
        return cls(on_device[0], on_device[1], layout)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self.layout.oriented(self.transposed)

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return self.packed.dtype

    def _locate(self, axis: int) -> Array:
        """Each slot's row or column before any transposition. Padding has column -1."""
        self._check()
        return locate(self.pattern, layout=self.layout, axis=axis)

    def _relayout(self, elements: Array, *, to_packed: bool) -> Array:
        """Between storage order and the order of `values`."""
        direction = int(self.transposed and len(self.pattern) > 1)
        return relayout(
            elements, self.pattern, layout=self.layout, direction=direction, to_packed=to_packed
        )

    def _check(self) -> None:
        leaves = (self.packed, *self.pattern)
        if any(
            leaf is None or getattr(leaf, "dtype", None) == jax.dtypes.float0 for leaf in leaves
        ):
            raise TypeError(
                "this is only part of a matrix, such as a gradient or an optimiser's state; "
                "make a whole one with A.with_packed(part.packed), and store its values"
            )
        lengths = (self.layout.slots, *(walk.words for walk in self.layout.walks))
        for leaf, length in zip(leaves, lengths, strict=True):
            shape: tuple[int, ...] = getattr(leaf, "shape", ())
            if shape[1:] and shape[-1] == length:
                raise ValueError(
                    "this is a stack of matrices, such as jax.vmap returns; use it under jax.vmap, "
                    "or take one with jax.tree.map(lambda leaf: leaf[i], A)"
                )
            if shape != (length,):
                raise ValueError(
                    f"a leaf of the matrix has shape {shape} in place of {(length,)}, so it is "
                    "from another matrix or release; rebuild the matrix, and checkpoint A.values"
                )
        _dtypes.supported(self.packed.dtype, "the matrix")
        if any(words.dtype != np.int32 for words in self.pattern):
            raise TypeError(
                "the matrix's pattern is no longer int32. Cast with A.astype, not jax.tree.map, "
                "and differentiate with respect to A.values."
            )
