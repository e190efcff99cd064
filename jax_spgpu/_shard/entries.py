"""Between a shard's two matrices and its part of `values`. These functions run inside `shard_map`.

Shards hold different numbers of entries, but JAX splits `values` evenly. So a shard's entries lie
in a pool: its own device's part of `values`, and then a message of each round.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu._hell import HELL
from jax_spgpu._shard.padding import part_length
from jax_spgpu._shard.product import receive
from jax_spgpu._shard.rounds import Round
from jax_spgpu._shard.storage import LISTED, Shards, fillers, take


def values(S: Shards) -> Array:
    return _listed(S, [matrix.values for matrix in S._matrices()], 0)


def coords(S: Shards, rows: Array, cols: Array) -> tuple[Array, Array]:
    labels = _labels(S, rows, cols)
    parts = [
        [label[indices] for label, indices in zip(pair, matrix.coords, strict=True)]
        for pair, matrix in zip(labels, S._matrices(), strict=True)
    ]
    first, second = (_listed(S, part, -1) for part in zip(*parts, strict=True))
    return first, second


def only_diagonal(S: Shards, rows: Array, cols: Array) -> Any:
    def keep(A: HELL, labels: tuple[Array, Array]) -> HELL:
        row, column = (label[A._locate(axis)] for axis, label in enumerate(labels))
        return A.with_packed(jnp.where(row == column, A.packed, 0))

    return S._with_matrices(keep, _labels(S, rows, cols))


def _labels(S: Shards, rows: Array, cols: Array) -> list[tuple[Array, Array]]:
    """The global numbers of each matrix's rows and columns, from those of the local one."""
    return [(rows, cols), (rows[S.halo.rows], receive(S, cols))] if S.halo else [(rows, cols)]


def with_values(S: Shards, part: Array) -> Any:
    if _is_whole(S):
        return S._with_matrices(HELL.with_values, [part])
    pool = [part]
    for round, at in _stretches(S):
        pool.append(round.reversed().send(take(part, at), S.plan.axis.name))
    taken = [take(jnp.concatenate(pool), at) for at in _places(S)]
    return S._with_matrices(HELL.with_values, taken)


def _listed(S: Shards, elements: Sequence[Array], filler: int) -> Array:
    """The inverse of `with_values`, from each matrix's elements in its CSR order."""
    if _is_whole(S):
        return elements[0]
    sizes = _pool_sizes(S)
    pool = jnp.full_like(elements[0], filler, shape=sum(sizes))
    for at, own in zip(_places(S), elements, strict=True):
        pool = pool.at[at].set(own, mode="drop", **LISTED)
    part, *messages = jax.lax.split(pool, sizes)
    for (round, at), message in zip(_stretches(S), messages, strict=True):
        part = part.at[at].set(round.send(message, S.plan.axis.name), mode="drop", **LISTED)
    return part


def _is_whole(S: Shards) -> bool:
    return S.plan.axis.size == 1 and S.plan.nnz > 0


def _pool_sizes(S: Shards) -> list[int]:
    return [part_length(S.plan.nnz, S.plan.axis.size), *(r.size for r in S.plan.value_rounds)]


def _stretches(S: Shards) -> Iterator[tuple[Round, Array]]:
    """Each round, with the places in this device's part that another shard's entries have."""
    spans = zip(S.spans.held_start[1:], S.spans.held_count[1:], strict=True)
    for round, (start, count) in zip(S.plan.value_rounds, spans, strict=True):
        ranks = jnp.arange(round.size, dtype=start.dtype)
        yield round, jnp.where(ranks < count, start + ranks, fillers(round.size))


def _places(S: Shards) -> Iterator[Array]:
    """Of each matrix's entries in the pool."""
    firsts = S.spans.held_start[0], *itertools.accumulate(_pool_sizes(S)[:-1])
    for positions in _positions(S):
        places = fillers(len(positions))
        for first, start, count in zip(firsts, S.spans.own_start, S.spans.own_count, strict=True):
            ranks = positions - start
            places = jnp.where((ranks >= 0) & (ranks < count), first + ranks, places)
        yield places


def _positions(S: Shards) -> list[Array]:
    """Of each matrix's entries in the shard's CSR order. The local ones fill the gaps."""
    if not S.halo:
        return [jnp.arange(S.local.nnz, dtype=jnp.int32)]
    taken = S.halo.positions
    following = taken - jnp.arange(len(taken), dtype=taken.dtype)  # local entry, for each of those
    steps = jnp.ones_like(taken, shape=S.local.nnz)
    steps = steps.at[following].add(1, mode="drop", wrap_negative_indices=False)
    return [steps.cumsum(dtype=taken.dtype) - 1, taken]
