"""The operations around `A @ x`, in float32. Each returns microseconds by contender."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax import Array

import jax_spgpu as spgpu
from benchmarks import contenders, running
from benchmarks.contenders import Times, gather
from benchmarks.timing import check_agreement, microseconds, time_calls

HEADS = 16
MOST_BATCHED_ENTRIES = 10_000_000
MOST_CPU_ELEMENTS = 500_000_000  # JAX's formats make an array of entries x columns on the CPU


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def links_for(elements: int) -> int:
    """Calls in one program: enough to hide its dispatch."""
    return 1 if on_cpu() else int(np.clip(600_000_000 // elements, 1, 8))


def normal(*shape: int, seed: int = 0) -> Array:
    return jax.block_until_ready(jax.random.normal(jax.random.key(seed), shape, np.float32))


@dataclass
class Layer:
    matrix: sp.csr_array

    @cached_property
    def hell(self) -> spgpu.HELL:
        return spgpu.hell(self.matrix)

    @cached_property
    def cusparse(self) -> Any:
        from benchmarks.cusparse_blocks import Cusparse

        return Cusparse(self.matrix)

    @cached_property
    def jax_formats(self) -> dict[str, Any]:
        return contenders.jax_matrices(self.matrix)

    @cached_property
    def ell_arrays(self) -> tuple[Array, Array]:
        """Padding points to many columns, or the gradient's atomics would all meet in one."""
        values, indices = contenders.ell_arrays(self.matrix)
        own = jnp.arange(values.shape[1], dtype=indices.dtype) % self.matrix.shape[1]
        return values, jnp.where(values == 0, own, indices)

    def dense(self, axis: int, k: int) -> Array:
        return normal(self.matrix.shape[axis], *[k] * (k > 1), seed=axis)

    def links(self, k: int) -> int:
        return links_for(self.matrix.nnz * (k + 2))

    def suits_jax(self, k: int) -> bool:
        return not on_cpu() or self.matrix.nnz * k <= MOST_CPU_ELEMENTS


def spmm(layer: Layer, k: int) -> Times:
    x, links = layer.dense(1, k), layer.links(k)
    time, y = time_calls(lambda A, x: A @ x, layer.hell, (x,), links)
    times = {"HELL": time}
    if running.has_cupy():
        times["cuSPARSE"] = layer.cusparse.spmm(x, y, links)
    if on_cpu():
        times["SciPy"] = _time_scipy(layer.matrix, x, y)
        if layer.suits_jax(k):
            times["BCSR"], theirs = time_calls(
                lambda A, x: A @ x, layer.jax_formats["BCSR"], (x,), links
            )
            check_agreement(theirs, y, "BCSR")
    return times


def sddmm(layer: Layer, k: int) -> Times:
    A, u, v, links = layer.hell, layer.dense(0, k), layer.dense(1, k), layer.links(k)
    time, packed = time_calls(lambda *operands: spgpu.sddmm(*operands).packed, A, (u, v), links)
    times = {"HELL": time}
    if running.has_cupy():
        times["cuSPARSE"] = layer.cusparse.sddmm(u, v, A.with_packed(packed).values, links)
    return times


def transposed(layer: Layer) -> Times:
    x, links = layer.dense(0, 1), layer.links(1)
    time, y = time_calls(lambda A, x: A.T @ x, layer.hell, (x,), links)
    times = {"HELL": time}
    if running.has_cupy():
        times["cuSPARSE"] = layer.cusparse.transposed(x, y, links)
    if on_cpu():
        times["SciPy"] = _time_scipy(layer.matrix.T, x, y)
    return times


def from_left(layer: Layer, k: int) -> Times:
    """A pruned layer's forward pass. XLA transposes the operand and the result."""
    x = normal(k, layer.matrix.shape[0])
    return {"HELL": time_calls(lambda A, x: x @ A, layer.hell, (x,), layer.links(k))[0]}


def _time_scipy(matrix: Any, x: Array, expected: Array) -> float:
    operand = np.asarray(x)
    check_agreement(matrix @ operand, expected, "SciPy")
    return microseconds(lambda: matrix @ operand, samples=3)


def bfloat16(layer: Layer) -> Times:
    x, links = layer.dense(1, 1), 2 * layer.links(1)
    matrices = {"HELL": layer.hell.astype(jnp.bfloat16), "float32": layer.hell}
    return {name: time_calls(lambda A, x: A @ x, A, (x,), links)[0] for name, A in matrices.items()}


Way = tuple[Callable[[Any, Array, Array], Array], Any, Array]
"""A product `f(pattern, values, x)`, with its pattern and values."""


def _ways(layer: Layer) -> dict[str, Way]:
    """Ours, through each array that can be trained, and JAX's own formats."""
    A = layer.hell

    def by_format(matrix: Any, values: Array, x: Array) -> Array:
        return contenders.with_first_leaf(matrix, values) @ x

    return {
        "HELL": (lambda A, packed, x: A.with_packed(packed) @ x, A, A.packed),
        "HELL values": (lambda A, values, x: A.with_values(values) @ x, A, A.values),
    } | {name: (by_format, matrix, matrix.data) for name, matrix in layer.jax_formats.items()}


def _handwritten_ways(layer: Layer) -> dict[str, Way]:
    def terms(values: Array, x: Array, columns: Array) -> Array:
        return values.reshape(*values.shape, *[1] * (x.ndim - 1)) * gather(x, columns)

    def by_segments(coords: Any, values: Array, x: Array) -> Array:
        rows = layer.matrix.shape[0]
        return jax.ops.segment_sum(
            terms(values, x, coords[1]),
            coords[0],
            rows,
            indices_are_sorted=True,
            mode="promise_in_bounds",
        )

    coo = layer.jax_formats["BCOO"]
    ways: dict[str, Way] = {"segment_sum": (by_segments, tuple(coo.indices.T), coo.data)}
    if contenders.suits_ell(layer.matrix):
        values, indices = layer.ell_arrays
        ways["XLA ELL"] = (
            lambda indices, values, x: terms(values, x, indices).sum(0),
            indices,
            values,
        )
    return ways


def _time_gradients(ways: dict[str, Way], x: Array, links: int) -> Times:
    """The value of a loss and its gradients in the values and in `x`."""
    times, results = {}, {}
    for name, (product, pattern, values) in ways.items():

        def loss(pattern: Any, values: Array, x: Array, product: Any = product) -> Array:
            return jnp.square(product(pattern, values, x)).sum()

        gradients = jax.value_and_grad(loss, (1, 2))
        times[name], (value, (_, in_x)) = time_calls(gradients, pattern, (values, x), links)
        results[name] = value, in_x
        check_agreement(results[name], results["HELL"], name)
    return times


def gradients(layer: Layer, k: int) -> Times:
    ways = _ways(layer) | _handwritten_ways(layer)
    ways = {name: way for name, way in ways.items() if layer.suits_jax(k) or "HELL" in name}
    return _time_gradients(ways, layer.dense(1, k), layer.links(4 * k + 8))


def heads(layer: Layer) -> Times:
    """Several sets of values under `vmap`, each with its own vector."""
    if layer.matrix.nnz > MOST_BATCHED_ENTRIES:
        return {}
    scales = 1 + jnp.arange(HEADS, dtype=np.float32)[:, None]
    ways: dict[str, Way] = {
        name: (jax.vmap(product, (None, 0, 0)), pattern, scales * values)
        for name, (product, pattern, values) in _ways(layer).items()
        if name != "BCSR"
    }
    return _time_gradients(ways, normal(HEADS, layer.matrix.shape[1]), layer.links(8 * HEADS))


def assembly(cells: np.ndarray) -> Times:
    """From one dense matrix for each cell of a mesh to the values in storage order."""
    rows, cols = np.broadcast_arrays(cells[:, :, None], cells[:, None, :])
    assemble = spgpu.Assembler(rows, cols, (int(cells.max()) + 1,) * 2)
    values, links = normal(*rows.shape), links_for(4 * rows.size)
    time, packed = time_calls(lambda assemble, v: assemble(v).packed, assemble, (values,), links)
    slots = contenders.triplet_places(lambda v: assemble(v).packed, values)

    def scatter(slots: Array, values: Array) -> Array:
        return jax.ops.segment_sum(values.ravel(), slots, len(packed), mode="promise_in_bounds")

    theirs, scattered = time_calls(scatter, slots, (values,), links)
    check_agreement(scattered, packed, "segment_sum")
    return {"HELL": time, "segment_sum": theirs}
