"""Checks on arguments, with errors that name the argument and the cure."""

import operator
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_spgpu._native import MAX_COUNT


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_sparse(value: Any) -> bool:
    """Ours, SciPy's or JAX's."""
    return hasattr(value, "todense")


def dense(value: Any, name: str) -> Array:
    if isinstance(value, jax.Array):
        return value
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        cure = "; for two sparse operands, use SciPy or make one dense with todense()"
        of_dtype = f" of {value.dtype}" if isinstance(value, np.ndarray) else ""
        raise TypeError(
            f"{name} must be a dense array of numbers, got {type(value).__name__}{of_dtype}"
            + (cure if is_sparse(value) else "")
        ) from error


def host_indices(value: Any, name: str) -> np.ndarray:
    array = host_array(value, name)
    check_integers(array, name)
    return array


def host_array(value: Any, name: str, ndim: int = 1) -> np.ndarray:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} cannot be traced, because the pattern is analysed on the host. Build the "
            "matrix outside the transformation and call with_values inside, or use ELL.from_rows."
        )
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        cure = "; read files with scipy.io.mmread or scipy.sparse.load_npz"
        raise TypeError(
            f"{name} must be an array of numbers, got {type(value).__name__} of {array.dtype}"
            + (cure if isinstance(value, str | os.PathLike) else "")
        )
    if array.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-dimensional, got shape {array.shape}")
    return array


def scalar(value: Any, name: str) -> Array | complex:
    if type(value) in (int, float, complex):  # stays weakly typed, and off the device
        return value
    if shape := np.shape(value):
        raise ValueError(f"{name} must be a scalar, got shape {shape}")
    return dense(value, name)


def shaped(value: Any, name: str, shape: tuple[int, ...], like: str) -> Array:
    array = dense(value, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, like {like}; got {array.shape}")
    return array


def matrix_shape(shape: Any) -> tuple[int, int]:
    try:
        rows, columns = map(operator.index, shape)
    except (TypeError, ValueError):
        raise ValueError(f"shape must be two integers (rows, columns), got {shape!r}") from None
    if min(rows, columns) < 0:
        raise ValueError(f"shape must not be negative, got {shape!r}")
    check_count(max(rows, columns), "shape", "rows or columns")
    return rows, columns


def check_choice(value: Any, name: str, choices: tuple[Any, ...]) -> None:
    if is_traced(value) or np.ndim(value) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def check_count(count: int, name: str, things: str) -> None:
    if count > MAX_COUNT:
        raise ValueError(
            f"{name} has {count:,} {things}, but the limit is {MAX_COUNT:,}; "
            "split the matrix into blocks"
        )


def check_integers(indices: Array | np.ndarray, name: str) -> None:
    if indices.size and not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(f"{name} must be integers, got {indices.dtype}; cast them with astype(int)")


def check_range(
    indices: np.ndarray,
    name: str,
    start: int,
    stop: int,
    cure: str = "check the shape, and that indices count from 0",
) -> None:
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not start <= index < stop:
            raise ValueError(f"{name} must lie in [{start}, {stop}), got {index}; {cure}")


def memory_limit() -> int:
    """The host's memory or the device's, whichever is smaller."""
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    device: int = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return min(host, device) if device > 0 else host  # cuda_async may have no limit
