"""One shard's part of a product. These functions run inside `shard_map`."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu import _dtypes
from jax_spgpu._multiply import multiply
from jax_spgpu._shard.rounds import with_stretches
from jax_spgpu._shard.storage import LISTED, Shards, along, take


def receive(S: Shards, x: Array, dimension: int = 0) -> Array:
    """The elements of other shards' `x` that the columns of the halo stand for."""
    assert S.halo
    name = S.plan.axis.name
    if S.plan.halo_rounds is None:
        return jax.lax.all_gather(x, name, axis=dimension, tiled=True)
    assert S.halo.sent is not None
    # One gather for all would transpose to a scatter whose sums have no fixed order.
    messages = [
        round.send(take(x, S.halo.sent[stretch], dimension), name)
        for round, stretch in with_stretches(S.plan.halo_rounds)
    ]
    return jnp.concatenate(messages, dimension)


def multiply_shard(S: Shards, x: Array, *, dimension: int, from_left: bool) -> Array:
    """`dimension` is the contracted one. The local product does not wait for any message."""
    transposed = S.transposed != from_left
    trans = "T" if S.transposed else "N"
    times: Callable[..., Array] = partial(multiply, trans=trans, from_left=from_left)
    if not S.halo:
        return times(S.local, x)

    dtype = _dtypes.supported(jnp.result_type(S.local.packed, x), "the product with x")
    with jax.numpy_dtype_promotion("standard"):
        x = x.astype(_dtypes.accumulator(dtype))  # so that half types round only the whole sum
        y = times(S.local, x)
        if transposed:
            back = times(S.halo.matrix, take(x, S.halo.rows, dimension))
            y += jax.linear_transpose(partial(receive, S, dimension=dimension), y)(back)[0]
        else:
            rest = times(S.halo.matrix, receive(S, x, dimension))
            y = y.at[along(dimension, S.halo.rows)].add(rest, mode="drop", **LISTED)
    return y.astype(dtype)
