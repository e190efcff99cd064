"""JAX splits only lengths that the number of shards divides, so the others are padded."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding
from numpy.lib.array_utils import normalize_axis_index

from jax_spgpu import _arguments
from jax_spgpu._shard.devices import Axis
from jax_spgpu._storage import compiled


def part_length(length: int, shards: int) -> int:
    return max(-(-length // shards), 1)


def part_shape(shape: tuple[int, int], shards: int) -> tuple[int, int]:
    """A shard's rows, and its part of x."""
    rows, columns = (part_length(length, shards) for length in shape)
    if rows != columns or shape[0] == shape[1]:
        return rows, columns
    # Sides that differ stay different, so that a vector's length tells how to unpad it.
    return (rows + 1, columns) if columns * shards == shape[1] else (rows, columns + 1)


def resized(axis: Axis, x: Any, dimension: int, old: Sequence[int], new: Sequence[int]) -> Array:
    """Takes a dimension with one of the `old` lengths to the matching `new` one."""
    if not isinstance(x, np.ndarray) or x.dtype.kind not in "biufc":
        x = _arguments.dense(x, "the array")
    dimension = normalize_axis_index(dimension, x.ndim)
    if x.shape[dimension] not in old:
        lengths = " or ".join(map(str, dict.fromkeys(old)))
        raise ValueError(
            f"the array must have length {lengths} along axis {dimension}, got shape {x.shape}"
        )
    length = new[old.index(x.shape[dimension])]
    on_mesh = _arguments.is_traced(x) or isinstance(getattr(x, "sharding", None), NamedSharding)
    if on_mesh:
        return _resized(x, axis, dimension, length)
    if length < x.shape[dimension]:
        return jax.lax.slice_in_dim(jnp.asarray(x), 0, length, axis=dimension)
    # From the host, each device gets only its part.
    padded = np.pad(np.asarray(x), _widths(x, dimension, length))
    with jax.ensure_compile_time_eval():
        sharding = NamedSharding(axis.mesh, axis.spec(dimension))
        return jax.make_array_from_callback(padded.shape, sharding, padded.__getitem__)


@partial(compiled, static_argnums=(1, 2, 3))
def _resized(x: Array, axis: Axis, dimension: int, length: int) -> Array:
    if length < x.shape[dimension]:
        return jax.lax.slice_in_dim(axis.gather(x, dimension), 0, length, axis=dimension)
    if length > x.shape[dimension]:
        x = jnp.pad(x, _widths(x, dimension, length))
    return axis.split(x, dimension)


def _widths(x: Any, dimension: int, length: int) -> list[tuple[int, int]]:
    return [(0, length - size if d == dimension else 0) for d, size in enumerate(x.shape)]
