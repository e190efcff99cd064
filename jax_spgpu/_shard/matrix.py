"""The methods of a sharded matrix."""

import dataclasses
import operator
from functools import partial
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jax_spgpu import _arguments, _dtypes
from jax_spgpu._hell import HELL
from jax_spgpu._shard import entries
from jax_spgpu._shard.padding import part_length, resized
from jax_spgpu._shard.product import multiply_shard
from jax_spgpu._shard.storage import Shards
from jax_spgpu._storage import compiled


@jax.tree_util.register_dataclass
class Sharded(Shards):
    """A sparse matrix whose rows are split over one axis of a mesh. `shard` builds one.

    It is a pytree. Its dense operands and results are padded, and split over the same axis.
    """

    @property
    def shape(self) -> tuple[int, int]:
        """That of the whole matrix, without padding."""
        return self.plan.shape[:: -1 if self.transposed else 1]  # type: ignore[return-value]

    @property
    def padded_shape(self) -> tuple[int, int]:
        """The lengths of `S @ x` and of `x`."""
        rows, columns = (self.plan.axis.size * length for length in self.plan.part_shape)
        return (columns, rows) if self.transposed else (rows, columns)

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return self.local.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries in all shards."""
        return self.plan.nnz

    def __repr__(self) -> str:
        plan, dtype = self.plan, getattr(self.local.packed, "dtype", None)
        exchange = "all-gather"
        if plan.halo_rounds is not None:
            exchange = f"{sum(r.size for r in plan.halo_rounds)} in {len(plan.halo_rounds)} rounds"
        return (
            f"Sharded(shape={self.shape}, dtype={dtype}, nnz={self.nnz}, "
            f"shards={plan.axis.size} over {plan.axis.name!r}, exchange={exchange})"
        )

    # Vectors

    def pad(self, x: ArrayLike, axis: int = 0) -> Array:
        """Appends zeros to an axis as long as either side of the matrix, and splits it."""
        return resized(self.plan.axis, x, axis, self.shape, self.padded_shape)

    def unpad(self, y: ArrayLike, axis: int = 0) -> Array:
        """Undoes `pad`. Unless there was no padding, the result is whole on every device."""
        return resized(self.plan.axis, y, axis, self.padded_shape, self.shape)

    def _without_padding(self, y: Array) -> Array:
        """A vector like `S @ x`, with zeros in its padding."""
        y = self.plan.axis.split(y)
        return y if len(y) == self.shape[0] else jnp.where(self._numbers(0) < self.shape[0], y, 0)

    def _numbers(self, axis: int) -> Array:
        return self.plan.axis.split(jnp.arange(self.padded_shape[axis], dtype=jnp.int32))

    # Arithmetic

    def __matmul__(self, x: ArrayLike) -> Array:
        """`S @ x` and `x @ S` follow the shape rules of `numpy.matmul`, for a padded `x`."""
        return self._multiply(_arguments.dense(x, "x"), from_left=False)

    def __rmatmul__(self, x: ArrayLike) -> Array:
        return self._multiply(_arguments.dense(x, "x"), from_left=True)

    @partial(compiled, static_argnames="from_left")
    def _multiply(self, x: Array, from_left: bool) -> Array:
        self.plan.axis.check_context()
        if x.ndim == 0:
            raise ValueError("x must be a vector or a block; for a scalar c, write c * S")
        dimension = x.ndim - 1 if from_left or x.ndim == 1 else x.ndim - 2
        length = self.padded_shape[not from_left]
        if x.shape[dimension] != length:
            raise ValueError(
                f"x must have length {length} along axis {dimension} to multiply a sharded matrix "
                f"of shape {self.shape}, got shape {x.shape}; S.pad(x) adds the padding"
            )
        function = partial(multiply_shard, dimension=dimension, from_left=from_left)
        return self.plan.axis.map(function, self, x, dimension=dimension)

    def __mul__(self, factor: ArrayLike) -> Self:
        """`c * S`, `S * c`, `S / c` and `-S` scale the stored entries. `c` may be traced."""
        return self._combine(operator.mul, _arguments.scalar(factor, "factor"))

    __rmul__ = __mul__

    def __truediv__(self, divisor: ArrayLike) -> Self:
        return self._combine(operator.truediv, _arguments.scalar(divisor, "divisor"))

    @partial(compiled, static_argnames="operation")
    def _combine(self, operation: Any, scalar: Any) -> Self:
        def combine(S: Self, scalar: Array) -> Self:
            return S._with_matrices(lambda A: operation(A, scalar))

        return self.plan.axis.map(combine, self, shared=[scalar])

    def __neg__(self) -> Self:
        return self._with_matrices(operator.neg)

    def conj(self) -> Self:
        """The complex conjugate."""
        return self._with_matrices(HELL.conj)

    def astype(self, dtype: DTypeLike) -> Self:
        """The values in another floating or complex type. The pattern is shared."""
        return self._with_matrices(lambda A: A.astype(dtype))

    # Entries

    @property
    def values(self) -> Array:
        """The `nnz` values in CSR order, then zeros up to a multiple of the number of shards."""
        return _values(self._as_built())

    @property
    def coords(self) -> tuple[Array, Array]:
        """The row and the column of each of `values`, and -1 for its padding."""
        return _coords(self._as_built())

    def with_values(self, values: ArrayLike) -> Self:
        """This pattern with other values, in the order of `values`, padded or not."""
        axis = self._as_built().plan.axis
        padded = part_length(self.nnz, axis.size) * axis.size
        if np.shape(values) not in ((self.nnz,), (padded,)):
            raise ValueError(
                f"values must have shape {(padded,)}, like S.values; got {np.shape(values)}"
            )
        return _with_values(self, resized(axis, values, 0, (padded, self.nnz), (padded, padded)))

    @compiled
    def diagonal(self) -> Array:
        """The main diagonal, with zeros where it stores nothing. It is padded."""
        S = self.T if self.transposed else self
        S = S.plan.axis.map(entries.only_diagonal, S, S._numbers(0), S._numbers(1))
        S = S.T if S.shape[0] > S.shape[1] else S

        def sums(part: Any) -> Array:
            real = S._with_matrices(lambda A: dataclasses.replace(A, packed=part(A.packed)))
            return real @ jnp.ones(S.padded_shape[1], real.dtype)

        # A complex product with 1 would turn Inf into NaN.
        if _dtypes.is_complex(S.dtype):
            return jax.lax.complex(sums(jnp.real), sums(jnp.imag))
        return sums(jnp.real)

    def to_scipy(self) -> sp.csr_array:
        """The whole matrix on this host. With several processes, all must call it."""
        if _arguments.is_traced(self):
            raise TypeError("a traced matrix has no host copy; call to_scipy outside jit and grad")
        if self.transposed:
            return self.T.to_scipy().T.tocsr()
        arrays = (self.values, *self.coords)
        values, *coords = (self.plan.axis.to_host(array)[: self.nnz] for array in arrays)
        return sp.csr_array((values.astype(_dtypes.accumulator(self.dtype)), coords), self.shape)

    def _as_built(self) -> Self:
        if self.transposed:
            raise ValueError(
                "a sharded transpose does not list its entries, as that would move them all "
                "between devices; use S.values and S.with_values(v).T"
            )
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a sharded matrix belongs to its devices, so it has no pickle; "
            "store S.values, or S.to_scipy()"
        )

    def __deepcopy__(self, memo: Any) -> Self:
        return jax.tree.map(jnp.copy, self)


@compiled
def _values(S: Sharded) -> Array:
    return S.plan.axis.map(entries.values, S)


@compiled
def _coords(S: Sharded) -> tuple[Array, Array]:
    return S.plan.axis.map(entries.coords, S, S._numbers(0), S._numbers(1))


@compiled
def _with_values(S: Sharded, values: Array) -> Any:
    return S.plan.axis.map(entries.with_values, S, values)
