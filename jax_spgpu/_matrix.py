"""The methods that HELL and ELL matrices share."""

import copy
import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jax_spgpu import _arguments, _dtypes, _entrywise
from jax_spgpu._addition import add
from jax_spgpu._entrywise import Operation, combine
from jax_spgpu._multiply import multiply
from jax_spgpu._primitives.base import whole
from jax_spgpu._softmax import softmax
from jax_spgpu._storage import Storage, compiled

if TYPE_CHECKING:
    from jax.experimental.sparse import BCOO


class Matrix(Storage):
    """An immutable sparse matrix, and a pytree whose one floating leaf is `packed`."""

    @property
    def nnz(self) -> int:
        """The number of stored entries, zeros included."""
        return self.layout.nnz

    def __repr__(self) -> str:
        dtype = getattr(self.packed, "dtype", type(self.packed).__name__)
        return (
            f"{type(self).__name__}(shape={self.shape}, dtype={dtype}, nnz={self.nnz}, "
            f"{self._describe_padding()})"
        )

    def _describe_padding(self) -> str:
        slots = self.layout.slots
        return f"padding={1 - self.nnz / slots if slots else 0:.1%}"

    # Entries

    @property
    def values(self) -> Array:
        """The `nnz` values in CSR order. This order is the same in every release."""
        return _values(self)

    @property
    def coords(self) -> tuple[Array, Array]:
        """The row and the column of each of `values`."""
        return _coords(self)

    def with_values(self, values: ArrayLike) -> Self:
        """This pattern with other values, given in the order of `values`. It takes their dtype."""
        values = _arguments.shaped(values, "values", (self.nnz,), "A.values")
        return dataclasses.replace(self, packed=_pack(self, values))

    def with_packed(self, packed: ArrayLike) -> Self:
        """Like `with_values`, but in storage order and so at no cost. The padding is ignored."""
        packed = _arguments.shaped(packed, "packed", (self.layout.slots,), "A.packed")
        return dataclasses.replace(
            self, packed=packed.astype(_dtypes.floating(packed.dtype, "packed"))
        )

    def _listed_coords(self) -> tuple[Array, Array]:
        rows, cols = (self._relayout(self._locate(axis), to_packed=False) for axis in (0, 1))
        return (cols, rows) if self.transposed else (rows, cols)

    # Arithmetic

    def __matmul__(self, x: ArrayLike) -> Array:
        """`A @ x` and `x @ A` follow the shape rules of `numpy.matmul`, for a dense `x`."""
        return multiply(self, _arguments.dense(x, "x"))

    def __rmatmul__(self, x: ArrayLike) -> Array:
        return multiply(self, _arguments.dense(x, "x"), from_left=True)

    def __mul__(self, factor: ArrayLike) -> Self:
        """`c * A`, `A * c`, `A / c` and `-A` scale the stored entries. `c` may be traced."""
        return self.with_packed(combine(self, jnp.multiply, _arguments.scalar(factor, "factor")))

    __rmul__ = __mul__

    def __truediv__(self, divisor: ArrayLike) -> Self:
        return self.with_packed(combine(self, jnp.divide, _arguments.scalar(divisor, "divisor")))

    def __neg__(self) -> Self:
        return dataclasses.replace(self, packed=-self.packed)

    def __add__(self, other: "Matrix") -> Self:
        """`A + B` and `A - B` need one pattern. The result has the format of `A`."""
        return self._add(jnp.add, self._addend(other))

    def __sub__(self, other: "Matrix") -> Self:
        return self._add(jnp.subtract, self._addend(other))

    def __radd__(self, other: Any) -> NoReturn:
        raise TypeError(
            f"a sparse matrix adds only to another HELL or ELL matrix, got {type(other).__name__}; "
            "use A.todense() for a dense sum, or A.with_values(A.values + c) for the stored entries"
        )

    __rsub__ = __radd__

    def _addend(self, other: Any) -> "Matrix":
        if not isinstance(other, Matrix):
            self.__radd__(other)
        if other.shape != self.shape:
            raise ValueError(
                f"A + B and A - B need matrices of one shape, got {self.shape} and {other.shape}"
            )
        return other

    def _add(self, operation: Operation, other: "Matrix") -> Self:
        return self.with_packed(add(self, operation, other))

    def scale(self, rows: ArrayLike | None = None, cols: ArrayLike | None = None) -> Self:
        """The matrix whose entry (i, j) is `rows[i] * A[i, j] * cols[j]`. None stands for ones."""
        if rows is not None:
            rows = _arguments.shaped(rows, "rows", self.shape[:1], "a column of A")
        if cols is not None:
            cols = _arguments.shaped(cols, "cols", self.shape[1:], "a row of A")
        return self.with_packed(_entrywise.scale(self, rows, cols))

    def with_diagonal(self, d: ArrayLike) -> Self:
        """This matrix with a vector or a scalar on its main diagonal, which must be stored."""
        return self._with_diagonal(_entrywise.diagonal_argument(self, d))

    def _with_diagonal(self, d: Array | complex) -> Self:
        fingerprint = self.layout.fingerprint
        _entrywise.require_diagonal(fingerprint is not None and fingerprint.has_diagonal)
        return self.with_packed(_entrywise.set_diagonal(self, d))

    def softmax(self, axis: int = 1) -> Self:
        """The softmax of the stored entries of each row (axis 1) or each column (axis 0).

        Absent entries take no part. An entry of -inf gets zero, even where all the others do too.
        """
        if axis not in (0, 1, -1, -2):
            raise ValueError(f"axis must be 0 or 1, got {axis!r}")
        return self.with_packed(softmax(self if axis % 2 else self.T))

    def conj(self) -> Self:
        """The complex conjugate."""
        return dataclasses.replace(self, packed=self.packed.conj())

    def astype(self, dtype: DTypeLike) -> Self:
        """The values in another floating or complex type. The pattern is shared."""
        return dataclasses.replace(
            self, packed=self.packed.astype(_dtypes.supported(dtype, "dtype"))
        )

    @compiled
    def diagonal(self) -> Array:
        """The main diagonal, with zeros where it stores nothing."""
        on_diagonal = jnp.where(_entrywise.diagonal_slots(self), self.packed, 0)
        sums = dataclasses.replace(self, packed=on_diagonal, transposed=False).sum(1)
        return sums[: min(self.shape)]

    @partial(compiled, static_argnames="axis")
    def sum(self, axis: int | None = None) -> Array:
        """The sum of each column (axis 0), of each row (axis 1), or of everything."""
        if axis not in (None, 0, 1, -1, -2):
            raise ValueError(f"axis must be 0, 1 or None, got {axis!r}")
        if _dtypes.is_complex(self.dtype):  # a complex product with 1 would turn Inf into NaN
            parts = (self.packed.real, self.packed.imag)
            return jax.lax.complex(*(self.with_packed(part).sum(axis) for part in parts))
        by_columns = self.transposed if axis is None else axis % 2 == 0
        oriented = self.T if by_columns else self
        with jax.numpy_dtype_promotion("standard"):
            sums = oriented @ jnp.ones(oriented.shape[1], _dtypes.accumulator(self.dtype))
        return (sums.sum() if axis is None else sums).astype(self.dtype)

    # Other formats

    @compiled
    def todense(self) -> Array:
        """The dense array, which alone takes memory for rows times columns."""
        rows, cols = self._locate(0), self._locate(1)
        dense = jnp.zeros(self.layout.shape, self.dtype)
        dense = dense.at[rows, cols].add(
            whole(self.packed), mode="drop", wrap_negative_indices=False
        )
        dense = self._mark_broken_rows(dense)
        return dense.T if self.transposed else dense

    def _mark_broken_rows(self, dense: Array) -> Array:
        return dense

    def to_scipy(self) -> sp.csr_array:
        """A `scipy.sparse.csr_array` with the same entries. Half types widen to float32."""
        if _arguments.is_traced(self):
            raise TypeError("a traced matrix has no host copy; call to_scipy outside jit and grad")
        with jax.ensure_compile_time_eval():
            values, (rows, cols) = jax.device_get((self.values, self.coords))
        for indices, size in zip((rows, cols), self.shape, strict=True):
            _arguments.check_range(indices, "the matrix's indices", -1, size)
        stored = cols != -1
        values = values[stored].astype(_dtypes.accumulator(self.dtype))
        return sp.csr_array((values, (rows[stored], cols[stored])), shape=self.shape)

    def to_bcoo(self) -> "BCOO":
        """A `jax.experimental.sparse.BCOO` with the same entries. It works under `jit`."""
        from jax.experimental.sparse import BCOO  # slow to import

        coords = jnp.stack(self.coords, axis=1)
        ends = jnp.array([self.shape], coords.dtype)
        stray = (coords < -1) | (coords >= ends)  # only traced indices can be
        # BCOO pads with indices past the end.
        coords = jnp.where(coords[:, 1:] == -1, ends, jnp.where(stray, 0, coords))
        clean = not self.layout.is_from_rows
        arrays = (jnp.where(stray.any(1), jnp.nan, self.values), coords)
        return BCOO(arrays, shape=self.shape, indices_sorted=clean, unique_indices=clean)

    # Pickles hold no layout, so every later release can open them.

    def __getstate__(self) -> dict[str, Any]:
        arrays = (self.T if self.transposed else self)._portable_arrays()
        state = {
            "shape": self.layout.shape,
            "dtype": self.dtype.name,
            "transposed": self.transposed,
        }
        return {"version": _PICKLE_VERSION, **state, **arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > _PICKLE_VERSION:
            raise ValueError("this matrix was pickled by a later jax_spgpu; upgrade to open it")
        vars(self).update(vars(self._rebuild(state)), transposed=state["transposed"])

    def _portable_arrays(self) -> dict[str, np.ndarray]:
        csr = self.to_scipy()
        return {"values": csr.data, "indices": csr.indices, "indptr": csr.indptr}

    @classmethod
    def _rebuild(cls, state: dict[str, Any]) -> "Matrix":
        raise NotImplementedError

    def __deepcopy__(self, memo: Any) -> Self:
        return jax.tree.map(partial(copy.deepcopy, memo=memo), self)


_PICKLE_VERSION = 1


@compiled
def _values(A: Matrix) -> Array:
    A._check()
    return A._relayout(A.packed, to_packed=False)


@compiled
def _coords(A: Matrix) -> tuple[Array, Array]:
    return A._listed_coords()


@compiled
def _pack(A: Matrix, values: Array) -> Array:
    A._check()
    return A._relayout(
        whole(values).astype(_dtypes.floating(values.dtype, "values")), to_packed=True
    )
