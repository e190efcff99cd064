"""How every contender is checked and timed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

import jax_spgpu as spgpu

WARM_UPS = 3  # XLA records its CUDA graph over the first calls
SAMPLES = 7
SAMPLE_SECONDS = 0.01


@dataclass
class Problem:
    matrix: sp.csr_array
    x: np.ndarray
    expected: np.ndarray

    @classmethod
    def of(cls, matrix: sp.csr_array, dtype: str) -> "Problem":
        x = np.random.default_rng(2).standard_normal(matrix.shape[1])
        return cls(matrix.astype(dtype), x.astype(dtype), matrix @ x)

    @cached_property
    def hell(self) -> spgpu.HELL:
        return spgpu.hell(self.matrix)

    @property
    def square(self) -> bool:
        return self.matrix.shape[0] == self.matrix.shape[1]

    @property
    def chain(self) -> int:
        """Products in one timed program: enough to hide its dispatch."""
        if jax.default_backend() == "cpu":
            return 2 if self.matrix.nnz > 1_000_000 else 8
        return 64 if self.matrix.nnz > 10_000_000 else 200

    def check(self, result: Any, name: str) -> None:
        error = np.abs(np.asarray(result) - self.expected).max()
        if not error <= 1000 * np.finfo(self.x.dtype).eps * np.abs(self.expected).max():
            raise RuntimeError(f"{name} computed a wrong product")


def seconds(call: Callable[[], Any], wait: Callable[[Any], Any] = jax.block_until_ready) -> float:
    """The time of one call and the wait for its result."""
    start = time.perf_counter()
    wait(call())
    return time.perf_counter() - start


def microseconds(
    call: Callable[[], Any],
    products: int = 1,
    wait: Callable[[Any], Any] = jax.block_until_ready,
    samples: int = SAMPLES,
) -> float:
    """The median time of one product, where a call does several.

    Calls run back to back. Each batch is queued before the wait for the one before it, so the
    device never idles while the host wakes up, and a sample is the time between two batches' ends.
    """
    warm = min(seconds(call, wait) for _ in range(WARM_UPS))
    calls = max(1, round(SAMPLE_SECONDS / warm))

    def batch() -> Any:
        for _ in range(calls - 1):
            call()
        return call()

    ends, pending = [], batch()
    for _ in range(samples + 1):
        following = batch()
        wait(pending)
        ends.append(time.perf_counter())
        pending = following
    wait(pending)
    return 1e6 * statistics.median(np.diff(ends)) / (calls * products)


def check_agreement(result: Any, expected: Any, name: str) -> None:
    """For results too large to check on the host: two contenders must agree."""
    for pair in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        if not _agree(*pair):
            raise RuntimeError(f"{name} and jax_spgpu disagree")


@jax.jit
def _agree(result: jax.Array, expected: jax.Array) -> jax.Array:
    return abs(result - expected).max() <= 1e-3 * abs(expected).max()


def time_calls(
    function: Callable[..., Any], fixed: Any, operands: tuple[Any, ...], links: int
) -> tuple[float, Any]:
    """The microseconds and the result of `function(fixed, *operands)` under `jit`.

    One program makes `links` calls, to hide its dispatch. It returns all their results, and a
    barrier makes each call wait for the one before, so XLA can neither drop nor merge them.
    """

    def chain(fixed: Any, operands: tuple[Any, ...]) -> list[Any]:
        results = [function(fixed, *operands)]
        for _ in range(links - 1):
            operands, results[-1] = jax.lax.optimization_barrier((operands, results[-1]))
            results.append(function(fixed, *operands))
        return results

    program = partial(jax.jit(chain), fixed, operands)
    # XLA deadlocks if many programs are queued for several CPU devices.
    waits = isinstance(fixed, spgpu.Sharded) and jax.default_backend() == "cpu"
    call = (lambda: jax.block_until_ready(program())) if waits else program
    return microseconds(call, links), program()[0]
