"""What sparse and dense products share on one device.

Their `scaling` is `()`, `(alpha,)` or `(alpha, beta, y)`.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu import _dtypes
from jax_spgpu._layout import Pattern


def split_operands(rest: Sequence[Any], layout: Any) -> tuple[Pattern, tuple[Any, ...]]:
    """The pattern and the scaling, which follow the values and `x`."""
    return tuple(rest[: len(layout.walks)]), tuple(rest[len(layout.walks) :])


def scaled(out: Array, alpha: Any = None, beta: Any = None, y: Any = None) -> Array:
    """What the kernels do with these, for a result that no one kernel makes."""
    out = out if alpha is None else alpha * out
    return out if y is None else jnp.where(beta == 0, out, out + beta * y.astype(out.dtype))


def in_real_parts(call: Callable[..., Array]) -> Callable[..., Array]:
    """Makes real values multiply the real and imaginary parts of `x` as two columns."""

    @wraps(call)
    def split(values: Array, x: Array, *rest: Array, **params: Any) -> Array:
        if _dtypes.is_complex(values.dtype) or not _dtypes.is_complex(x.dtype):
            return call(values, x, *rest, **params)
        pattern, scaling = split_operands(rest, params["layout"])
        values, *words = (operand[..., None, :] for operand in (values, *pattern))
        parts = call(values, jnp.stack([x.real, x.imag], -2), *words, **params)
        return scaled(jax.lax.complex(parts[..., 0, :], parts[..., 1, :]), *scaling)

    return split
