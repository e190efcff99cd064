"""What a sharded matrix holds.

Each leaf is the shards' equally long parts, end to end. So inside `shard_map` the same tree is one
shard's, and its matrices are whole HELL matrices. Lists of indices end in negative fillers.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_spgpu._hell import HELL
from jax_spgpu._shard.devices import Axis
from jax_spgpu._shard.rounds import Round
from jax_spgpu._storage import Transposable

LISTED: dict[str, Any] = {"unique_indices": True, "wrap_negative_indices": False}
"""How to index with one of the lists, whose fillers differ too."""


class Halo(NamedTuple):
    """A shard's entries in the columns of other shards."""

    matrix: HELL  # a row for each of `rows`, and a column for each element that arrives
    rows: Array  # the shard's rows that have such entries
    positions: Array  # of those entries, in the shard's CSR order
    sent: Array | None  # which elements of its part of x the shard sends in the rounds, if any


class Spans(NamedTuple):
    """An element for the entries that stay on their device, then one for each of `value_rounds`."""

    own_start: Any  # a stretch of the shard's CSR order
    own_count: Any
    held_start: Any  # a stretch of its device's part of `values`
    held_count: Any


class Plan(NamedTuple):
    axis: Axis
    shape: tuple[int, int]
    part_shape: tuple[int, int]  # a shard's rows, and its part of x
    nnz: int
    halo_rounds: tuple[Round, ...] | None  # None stands for an all-gather
    value_rounds: tuple[Round, ...]  # from the shards' own entries to equal parts of `values`


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Shards(Transposable):
    local: HELL  # the entries in the shard's own columns
    halo: Halo | None
    spans: Spans
    plan: Plan = dataclasses.field(metadata={"static": True})

    def _with_matrices(self, change: Any, *operands: Any) -> Any:
        """Applies `change(matrix, *operands)` to both matrices, with a pair for each operand."""
        local, *rest = (
            change(matrix, *(pair[i] for pair in operands))
            for i, matrix in enumerate(self._matrices())
        )
        halo = self.halo and self.halo._replace(matrix=rest[0])
        return dataclasses.replace(self, local=local, halo=halo)

    def _matrices(self) -> list[HELL]:
        return [self.local, self.halo.matrix] if self.halo else [self.local]


def fillers(count: int) -> Array:
    return -1 - jnp.arange(count, dtype=jnp.int32)


def with_fillers(indices: np.ndarray, length: int) -> np.ndarray:
    return np.concatenate([indices, -1 - np.arange(length - len(indices))], dtype=np.int32)


def along(dimension: int, indices: Array) -> tuple[slice | Array, ...]:
    return *[slice(None)] * dimension, indices


def take(x: Array, indices: Array, dimension: int = 0) -> Array:
    return x.at[along(dimension, indices)].get(mode="fill", fill_value=0, **LISTED)
