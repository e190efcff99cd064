"""The mesh axis that a matrix is split over, and how arrays get onto it and functions run on it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec


class Axis(NamedTuple):
    mesh: Mesh
    name: str

    @property
    def size(self) -> int:
        return self.mesh.shape[self.name]

    def spec(self, dimension: int = 0) -> PartitionSpec:
        return PartitionSpec(*[None] * dimension, self.name)

    def own_shards(self) -> list[int]:
        """Those on this process's devices."""
        indices = self._sharding().addressable_devices_indices_map((self.size,))
        return sorted({_start(index) for index in indices.values()})

    def join(self, parts: Mapping[int, np.ndarray]) -> Array:
        """The shards' equally shaped parts, end to end. Each goes straight to its devices."""
        length, *rest = next(iter(parts.values())).shape
        indices = self._sharding().addressable_devices_indices_map((self.size,))
        on_devices = [jax.device_put(parts[_start(i)], device) for device, i in indices.items()]
        shape = (self.size * length, *rest)
        return jax.make_array_from_single_device_arrays(shape, self._sharding(), on_devices)

    def share(self, parts: Mapping[int, Any]) -> np.ndarray:
        """Stacks each shard's few integers, on every process."""
        joined = self.join({shard: np.array([part], np.int32) for shard, part in parts.items()})
        return self.to_host(joined)

    def to_host(self, array: Array) -> np.ndarray:
        if not array.is_fully_addressable:
            array = jax.device_put(array, NamedSharding(self.mesh, PartitionSpec()))
        return np.asarray(array)

    def split(self, array: Array, dimension: int = 0) -> Array:
        return self._place(array, dimension, self.name)

    def gather(self, array: Array, dimension: int) -> Array:
        return self._place(array, dimension, None)

    def _place(self, array: Array, dimension: int, name: str | None) -> Array:
        """The other dimensions stay split over other axes."""
        self.check_context()
        if self.name in self.mesh.explicit_axes:
            return jax.reshard(array, self._sharding(self._spec_with(array, dimension, name)))
        free = PartitionSpec.UNCONSTRAINED if self.mesh.size > self.size else None
        spec = PartitionSpec(*(name if d == dimension else free for d in range(array.ndim)))
        return jax.lax.with_sharding_constraint(array, self._sharding(spec))

    def _spec_with(self, array: Array, dimension: int, name: str | None) -> PartitionSpec:
        spec = [
            tuple(other for other in jax.tree.leaves(names) if other != self.name) or None
            for names in jax.typeof(array).sharding.spec.partitions
        ]
        return PartitionSpec(*spec[:dimension], name, *spec[dimension + 1 :])

    def map(
        self,
        function: Callable[..., Any],
        tree: Any,
        *arrays: Array,
        dimension: int = 0,
        shared: Any = (),
    ) -> Any:
        """Runs `function` on each shard of a tree and of arrays, which it splits at `dimension`.

        The results are split like the first array. `shared` are further arguments, left whole.
        """
        self.check_context()
        for leaf in jax.tree.leaves(tree):
            if jnp.ndim(leaf) != 1 or not jnp.issubdtype(leaf.dtype, jnp.number):
                raise ValueError(
                    "this is a stack of sharded matrices, such as jax.vmap returns, or a gradient "
                    "of one; map over S.values, or differentiate in them, and call with_values"
                )
        arrays = tuple(self.split(array, dimension) for array in arrays)
        specs = [self._spec_with(array, dimension, self.name) for array in arrays]
        # Under vmap, an explicit axis that splits the batch is hidden and cannot be named. No
        # names mean all.
        named = {self.name, *jax.tree.leaves([list(spec) for spec in specs])}
        mapped = jax.shard_map(
            function,
            mesh=self.mesh,
            axis_names=named if self.mesh.auto_axes else set(),
            in_specs=(self.spec(), *specs, *[PartitionSpec()] * len(shared)),
            out_specs=specs[0] if specs else self.spec(),
        )
        return mapped(tree, *arrays, *shared)

    def check_context(self) -> None:
        """JAX cannot differentiate one `shard_map` inside another."""
        if jax.sharding.get_abstract_mesh().manual_axes:
            raise ValueError(
                "a sharded matrix cannot be used in a shard_map, as it runs its own; use it "
                "outside, and split any batch over an explicit axis"
            )

    def _sharding(self, spec: PartitionSpec | None = None) -> NamedSharding:
        return NamedSharding(self.mesh, self.spec() if spec is None else spec)


def _start(index: Any) -> int:
    return index[0].start or 0
