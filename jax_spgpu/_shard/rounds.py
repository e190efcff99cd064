"""Sorts the messages between shards into rounds, each of which is one `ppermute`."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array


class Round(NamedTuple):
    """Every shard sends at most one message and gets at most one. All are padded to one size."""

    pairs: tuple[tuple[int, int], ...]  # of a sender and a receiver
    size: int

    def reversed(self) -> "Round":
        return Round(tuple(pair[::-1] for pair in self.pairs), self.size)

    def senders(self) -> dict[int, int]:
        """By receiver."""
        return {receiver: sender for sender, receiver in self.pairs}

    def send(self, message: Array, axis_name: str) -> Array:
        return jax.lax.ppermute(message, axis_name, self.pairs)


def with_stretches(rounds: Sequence[Round]) -> Iterator[tuple[Round, slice]]:
    """Where each round's message lies, when all are laid end to end."""
    for round, end in zip(rounds, itertools.accumulate(r.size for r in rounds), strict=True):
        yield round, slice(end - round.size, end)


def plan_rounds(counts: np.ndarray) -> tuple[Round, ...]:
    """For messages of `counts[sender, receiver]` elements, where no shard sends to itself.

    Each takes the first round in which both ends are free, and the long ones choose first. So
    there are under twice as many rounds as a shard has neighbours, and they pad little.
    """
    shards = len(counts)
    senders, receivers = np.nonzero(counts)
    # Among equals, going by distance fills each round.
    order = np.lexsort(((receivers - senders) % shards, -counts[senders, receivers]))
    sending, receiving = [0] * shards, [0] * shards  # a bit for each round
    rounds: dict[int, list[tuple[int, int]]] = {}
    for sender, receiver in zip(senders[order].tolist(), receivers[order].tolist(), strict=True):
        busy = sending[sender] | receiving[receiver]
        first_free = ~busy & (busy + 1)
        sending[sender] |= first_free
        receiving[receiver] |= first_free
        rounds.setdefault(first_free, []).append((sender, receiver))
    return tuple(Round(tuple(sorted(pairs)), int(counts[pairs[0]])) for pairs in rounds.values())
