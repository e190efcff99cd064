"""Works out, once, what the shards send each other."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_spgpu._shard.devices import Axis
from jax_spgpu._shard.padding import part_length
from jax_spgpu._shard.rounds import Round, plan_rounds, with_stretches
from jax_spgpu._shard.storage import Spans, fillers, with_fillers
from jax_spgpu._sources import Csr


def plan_halo(
    axis: Axis, width: int, outers: Mapping[int, Csr]
) -> tuple[tuple[Round, ...] | None, Array | None, dict[int, Csr]]:
    """For each shard's entries in other shards' columns, of which each shard owns `width`.

    Returns the rounds and `Halo.sent`, both None for an all-gather, and the same entries with a
    column for each element that arrives, which leaves their rows unsorted.
    """
    needed = {i: np.unique(csr.indices) for i, csr in outers.items()}
    bounds = {i: np.searchsorted(needed[i], width * np.arange(axis.size + 1)) for i in outers}
    rounds = plan_rounds(axis.share({i: np.diff(bounds[i]) for i in outers}).T)
    if sum(r.size * len(r.pairs) for r in rounds) >= axis.size * (axis.size - 1) * width:
        return None, None, {i: _with_columns(outers[i], axis.size * width) for i in outers}

    requests, renumbered = {}, {}
    for i, csr in outers.items():
        places, lists = np.empty(len(needed[i]), np.int32), []
        for round, stretch in with_stretches(rounds):
            sender = round.senders().get(i, i)  # of which it needs nothing
            first, end = bounds[i][sender : sender + 2]
            places[first:end] = stretch.start + np.arange(end - first)
            lists.append(with_fillers(needed[i][first:end] - sender * width, round.size))
        requests[i] = np.concatenate(lists)
        indices = places[np.searchsorted(needed[i], csr.indices)]
        renumbered[i] = _with_columns(csr._replace(indices=indices), len(requests[i]))
    return rounds, _deliver(axis, rounds, axis.join(requests)), renumbered


def _with_columns(csr: Csr, columns: int) -> Csr:
    return csr._replace(shape=(csr.shape[0], columns))


def _deliver(axis: Axis, rounds: tuple[Round, ...], requests: Array) -> Array:
    """Takes each list of wanted elements to the shard that has them."""

    def deliver(requests: Array) -> Array:
        lists = []
        for round, stretch in with_stretches(rounds):
            # A shard that is asked for nothing gets zeros, which the second XOR turns into fillers.
            message = requests[stretch] ^ fillers(round.size)
            lists.append(round.reversed().send(message, axis.name) ^ fillers(round.size))
        return jnp.concatenate(lists)

    return jax.jit(lambda requests: axis.map(deliver, requests))(requests)


def plan_values(axis: Axis, entries: np.ndarray) -> tuple[tuple[Round, ...], Spans]:
    """From shards with these numbers of entries to equal parts."""
    shards, ends = len(entries), np.cumsum(entries)
    starts, part = ends - entries, part_length(ends[-1], shards)
    part_starts = part * np.arange(shards)
    firsts = np.maximum.outer(starts, part_starts)
    counts = np.maximum(np.minimum.outer(ends, part_starts + part) - firsts, 0)
    rounds = plan_rounds(counts - np.diag(counts.diagonal()))
    staying = [(i, i) for i in range(shards)]
    spans = Spans(*np.zeros((4, shards, 1 + len(rounds)), np.int32))
    for index, pairs in enumerate([staying, *(round.pairs for round in rounds)]):
        for owner, holder in pairs:
            if count := counts[owner, holder]:
                spans.own_start[owner, index] = firsts[owner, holder] - starts[owner]
                spans.held_start[holder, index] = firsts[owner, holder] - part_starts[holder]
                spans.own_count[owner, index] = spans.held_count[holder, index] = count
    return rounds, Spans(*(axis.join(dict(enumerate(table))) for table in spans))
