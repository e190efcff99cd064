"""Which types the kernels take, and how other types become those."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_HALVES = (np.dtype(jnp.float16), np.dtype(jnp.bfloat16))
SUPPORTED = (*_HALVES, *map(np.dtype, ("float32", "float64", "complex64", "complex128")))


def supported(dtype: Any, name: str) -> np.dtype:
    """`dtype` itself, if a matrix can have it."""
    python_type = dtype is float or dtype is complex  # these stand for JAX's defaults
    dtype = jax.dtypes.canonicalize_dtype(dtype) if python_type else np.dtype(dtype)
    if dtype not in SUPPORTED:
        names = ", ".join(map(str, SUPPORTED))
        raise TypeError(f"{name} has type {dtype}; cast it to one of {names}")
    return dtype


def floating(dtype: Any, name: str) -> np.dtype:
    """The type that a matrix takes from data: integers and booleans become the default float."""
    dtype = np.dtype(dtype).newbyteorder("=")
    exact = jnp.issubdtype(dtype, jnp.integer) or dtype.kind == "b"
    return jax.dtypes.canonicalize_dtype(float if exact else supported(dtype, name))


def accumulator(dtype: Any) -> np.dtype:
    return np.dtype("float32" if dtype in _HALVES else dtype)


def is_complex(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.complexfloating)


def values_for(stored: np.dtype, dense: np.dtype) -> np.dtype:
    """The type in which values meet a wider vector: see `with_types` in csrc/handlers."""
    if is_complex(stored):
        return dense
    real = jnp.finfo(dense).dtype
    return stored if real.itemsize == 2 * stored.itemsize else real
