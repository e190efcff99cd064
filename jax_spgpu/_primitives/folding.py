"""Calls a handler, with any number of batch axes folded into the two kinds that it knows."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_spgpu._layout import Walk
from jax_spgpu._primitives.base import batch_shape


class Folding:
    """Sorts the batch axes of one call into columns and members.

    `column_axes` become the columns of dense blocks. Along the others, the members, any
    operand may vary. Neighbouring member axes merge if the same operands vary along them, which
    leaves one axis, and one launch, for all but mixed nestings of `vmap`.
    """

    def __init__(
        self, operands: Sequence[Array], column_axes: Sequence[int] = (), columns_last: bool = True
    ) -> None:
        self._batch = batch_shape(operands)
        self._column_axes = list(column_axes)
        self._member_axes = [a for a in range(len(self._batch)) if a not in column_axes]
        runs = itertools.groupby(
            (axis for axis in self._member_axes if self._batch[axis] != 1),
            key=lambda axis: [operand.shape[axis] == 1 for operand in operands],
        )
        self._groups = [list(axes) for _, axes in runs] or [[]]
        self._step = 1 if columns_last else -1
        first, second = ([len(self._batch)], self._column_axes)[:: self._step]
        self._block_order = (*self._member_axes, *first, *second)
        self.members = self._merged(self._batch)
        self.columns = math.prod(self._batch[axis] for axis in column_axes)

    def flat(self, operand: Array) -> Array:
        """As `(*members, length)`, for an operand that all columns share."""
        return operand.reshape(*self._merged(operand.shape), operand.shape[-1])

    def block(self, operand: Array) -> Array:
        """As `(*members, length, columns)`, or with those two swapped unless `columns_last`."""
        shape = [
            self._batch[a] if a in self._column_axes else n for a, n in enumerate(operand.shape)
        ]
        ordered = jnp.broadcast_to(operand, shape).transpose(self._block_order)
        return ordered.reshape(*self._merged(shape), *(shape[-1], self.columns)[:: self._step])

    def unfold_flat(self, result: Array) -> Array:
        batch = (1 if axis in self._column_axes else n for axis, n in enumerate(self._batch))
        return result.reshape(*batch, result.shape[-1])

    def unfold_block(self, result: Array) -> Array:
        shape = (*self._batch, result.shape[-2:][:: self._step][0])
        ordered = result.reshape([shape[axis] for axis in self._block_order])
        return ordered.transpose(np.argsort(self._block_order).tolist())

    def result(self, dtype: np.dtype, *core: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*self.members, *core), dtype)

    def _merged(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(math.prod(shape[axis] for axis in group) for group in self._groups)


def shared_axes(operands: Sequence[Array]) -> list[int]:
    """The batch axes along which none of these varies."""
    return [axis for axis, size in enumerate(batch_shape(operands)) if size == 1]


def handler(name: str, results: Any, **options: Any) -> Callable[..., Any]:
    """`jax.ffi.ffi_call`, between barriers that keep XLA from fusing slices into it on a GPU.

    It would run `x.at[:n].set(A @ x[:n])` in place, and fail to compile a call on `x` and `x[:n]`.
    """
    apart = partial(jax.tree.map, jax.lax.optimization_barrier)

    def call(*operands: Array, **attributes: Any) -> Any:
        return apart(jax.ffi.ffi_call(name, results, **options)(*apart(operands), **attributes))

    return call


def layout_attribute(walk: Walk) -> np.ndarray:
    return np.array(walk.sizes, np.int64)
