"""The product and the sampled product, for sparse and dense matrices alike.

The derivatives of each are made of the two. `sparse` and `dense` say how they are computed.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad

from jax_spgpu import _dtypes
from jax_spgpu._layout import Layout, Pattern
from jax_spgpu._primitives import dense, sparse
from jax_spgpu._primitives.base import batch_shape, bind, conform, define
from jax_spgpu._primitives.scaling import split_operands


def product(
    values: Array,
    x: Array,
    pattern: Pattern,
    scaling: Sequence[Array] = (),
    *,
    layout: Layout | dense.Dense,
    transposed: bool,
    conjugate: bool = False,
) -> Array:
    """`alpha op(A) x + beta y`, in the type of `x`.

    `scaling` is `()`, `(alpha,)` or `(alpha, beta, y)`. The scalars have length 1 and the
    accumulator's type.
    """
    params = {"layout": layout, "transposed": transposed, "conjugate": conjugate}
    return bind(_PRODUCTS[type(layout)], values, x, *pattern, *scaling, **params)


def sample(
    u: Array,
    v: Array,
    pattern: Pattern,
    *,
    layout: Layout | dense.Dense,
    summed: tuple[int, ...],
    dtype: np.dtype,
) -> Array:
    """`u[i] * v[j]` in the slot of each entry (i, j), summed over some batch axes."""
    return bind(_SAMPLES[type(layout)], u, v, *pattern, layout=layout, summed=summed, dtype=dtype)


def _times(array: Array, scalar: Array) -> Array:
    return array.astype(scalar.dtype) * scalar


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, ad.Zero)


def _product_result(_: Any, x: Any, *rest: Any, **params: Any) -> tuple[int, np.dtype]:
    return params["layout"].oriented(params["transposed"])[0], x.dtype


# d(alpha A x + beta y) = alpha dA x + alpha A dx + dalpha A x + dbeta y + beta dy
def _product_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    values, x, *rest = primals
    pattern, scaling = split_operands(rest, params["layout"])

    rules: tuple[Any, ...] = (
        lambda d_values: product(d_values, x, pattern, scaling[:1], **params),
        lambda d_x: product(values, d_x, pattern, scaling[:1], **params),
        *[None] * len(pattern),
        lambda d_alpha: _times(product(values, x, pattern, **params), d_alpha),
        lambda d_beta: _times(scaling[2], d_beta),
        lambda d_y: _times(d_y, scaling[1]),
    )
    return _with_tangent(product(values, x, pattern, scaling, **params), tangents, rules)


def _with_tangent(out: Array, tangents: Sequence[Any], rules: Sequence[Any]) -> tuple[Array, Any]:
    aval = jax.typeof(out).to_tangent_aval()
    pairs = zip(tangents, rules, strict=False)
    terms = [
        conform(rule(tangent), aval) for tangent, rule in pairs if rule and not _is_zero(tangent)
    ]
    return out, sum(terms[1:], terms[0]) if terms else ad.Zero(aval)


# With c the cotangent, and no conjugation of JAX's own:
#   A: alpha c xᵀ at the entries    x: alpha Aᵀ c    alpha: c · A x    beta: c · y    y: beta c
def _product_transpose(ct: Any, values: Any, x: Any, *rest: Any, **params: Any) -> list[Any]:
    operands = (values, x, *rest)
    if _is_zero(ct):
        return [None] * len(operands)
    layout, transposed = params["layout"], params["transposed"]
    pattern, scaling = split_operands(rest, layout)

    def for_values() -> Array:
        shared = batch_shape([values.aval, *pattern])
        summed = tuple(a - ct.ndim for a, n in enumerate(shared) if n == 1 != ct.shape[a])
        scaled = _times(ct, scaling[0]) if scaling else ct  # unrounded, for half types
        u, v = (a.astype(scaled.dtype) for a in ((x, scaled) if transposed else (scaled, x)))
        dtype = u.dtype if _dtypes.is_complex(u.dtype) else values.aval.dtype
        out = sample(u, v, pattern, layout=layout, summed=summed, dtype=dtype)
        return out.conj() if params["conjugate"] else out

    def for_x() -> Array:
        flipped: dict[str, Any] = params | {"transposed": not transposed}
        return product(values, ct, pattern, scaling[:1], **flipped)

    def dot(other: Array) -> Array:
        return _times(ct, other.astype(_dtypes.accumulator(ct.dtype)))

    rules = (
        for_values,
        for_x,
        *[None] * len(pattern),
        lambda: dot(product(values, x, pattern, **params)),
        lambda: dot(scaling[2]),
        lambda: _times(ct, scaling[1]),
    )
    return _cotangents(operands, rules)


def _cotangents(operands: Sequence[Any], rules: Sequence[Any]) -> list[Any]:
    return [
        conform(rule(), operand.aval) if ad.is_undefined_primal(operand) else None
        for operand, rule in zip(operands, rules, strict=False)
    ]


def _sample_result(*_: Any, layout: Any, summed: Any, dtype: np.dtype) -> tuple[int, np.dtype]:
    return layout.slots, dtype


# d(u vᵀ) = du vᵀ + u dvᵀ
def _sample_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    u, v, pattern = *primals[:2], tuple(primals[2:])
    rules = (
        lambda d_u: sample(d_u, v, pattern, **params),
        lambda d_v: sample(u, d_v, pattern, **params),
    )
    return _with_tangent(sample(u, v, pattern, **params), tangents, rules)


# With the cotangent as the values of a matrix C:   u: C v    v: Cᵀ u
def _sample_transpose(ct: Any, u: Any, v: Any, *pattern: Array, **params: Any) -> list[Any]:
    if _is_zero(ct):
        return [None] * (2 + len(pattern))
    rules = (
        lambda: product(ct, v, pattern, layout=params["layout"], transposed=False),
        lambda: product(ct, u, pattern, layout=params["layout"], transposed=True),
        *[None] * len(pattern),
    )
    return _cotangents((u, v, *pattern), rules)


_PRODUCTS: dict[type, Primitive] = {
    Layout: define("spgpu_product", _product_result, sparse.call_product),
    dense.Dense: define("spgpu_gemv", _product_result, dense.call_dot, on_gpu=dense.call_cublas),
}
_SAMPLES: dict[type, Primitive] = {
    Layout: define("spgpu_sample", _sample_result, sparse.call_sample),
    dense.Dense: define("spgpu_outer", _sample_result, dense.call_outer),
}
ad.primitive_jvps.update(dict.fromkeys(_PRODUCTS.values(), _product_jvp))
ad.primitive_jvps.update(dict.fromkeys(_SAMPLES.values(), _sample_jvp))
ad.primitive_transposes.update(dict.fromkeys(_PRODUCTS.values(), _product_transpose))
ad.primitive_transposes.update(dict.fromkeys(_SAMPLES.values(), _sample_transpose))
