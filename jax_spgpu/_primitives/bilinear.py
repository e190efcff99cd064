"""The product and the sampled product. The derivatives of each are made of the two."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import ad

from jax_spgpu import _dtypes
from jax_spgpu._layout import Layout, Pattern
from jax_spgpu._primitives.base import batch_shape, bind, conform, define
from jax_spgpu._primitives.folding import Folding, layout_attribute


def product(
    values: Array,
    x: Array,
    pattern: Pattern,
    scaling: Sequence[Array] = (),
    *,
    layout: Layout,
    transposed: bool,
    conjugate: bool = False,
) -> Array:
    """`alpha op(A) x + beta y`, in the type of `x`.

    `scaling` is `()`, `(alpha,)` or `(alpha, beta, y)`. The scalars have length 1 and the
    accumulator's type.
    """
    params = {"layout": layout, "transposed": transposed, "conjugate": conjugate}
    return bind(_product_p, values, x, *pattern, *scaling, **params)


def sample(
    u: Array,
    v: Array,
    pattern: Pattern,
    *,
    layout: Layout,
    summed: tuple[int, ...],
    dtype: np.dtype,
) -> Array:
    """`u[i] * v[j]` in the slot of each entry (i, j), summed over some batch axes."""
    return bind(_sample_p, u, v, *pattern, layout=layout, summed=summed, dtype=dtype)


def _split(rest: Sequence[Any], layout: Layout) -> tuple[Pattern, tuple[Any, ...]]:
    return tuple(rest[: len(layout.walks)]), tuple(rest[len(layout.walks) :])


def _times(array: Array, scalar: Array) -> Array:
    return array.astype(scalar.dtype) * scalar


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, ad.Zero)


def _product_result(_: Any, x: Any, *rest: Any, **params: Any) -> tuple[int, np.dtype]:
    return params["layout"].oriented(params["transposed"])[0], x.dtype


def _call_product(
    values: Array, x: Array, *rest: Array, layout: Layout, transposed: bool, conjugate: bool
) -> Array:
    pattern, scaling = _split(rest, layout)
    if _dtypes.is_complex(x.dtype) and not _dtypes.is_complex(values.dtype):
        # Real values multiply the real and imaginary parts as two columns.
        operands = (
            values[..., None, :],
            jnp.stack([x.real, x.imag], -2),
            *(p[..., None, :] for p in pattern),
        )
        parts = _call_product(*operands, layout=layout, transposed=transposed, conjugate=False)
        return _scale(jax.lax.complex(parts[..., 0, :], parts[..., 1, :]), *scaling)

    scalars, y = scaling[:2], scaling[2:]
    shared = batch_shape([values, *pattern, *scalars])
    folding = Folding([values, x, *rest], [axis for axis, n in enumerate(shared) if n == 1])

    rows = layout.oriented(transposed)[0]
    scatters = transposed and len(layout.walks) == 1
    direction = int(transposed and not scatters)
    walk = layout.walks[direction]
    workspace_rows = rows + 1 if scatters else walk.workspace_rows
    results = (
        folding.result(x.dtype, rows, folding.columns),
        folding.result(_dtypes.accumulator(x.dtype), workspace_rows, folding.columns),
    )
    out, _ = jax.ffi.ffi_call("spgpu_product", results)(
        folding.flat(pattern[direction]),
        folding.flat(values),
        folding.block(x),
        *map(folding.flat, scalars),
        *map(folding.block, y),
        layout=layout_attribute(walk),
        conjugate=conjugate,
        scatters=scatters,
    )
    return folding.unfold_block(out)


def _scale(out: Array, alpha: Any = None, beta: Any = None, y: Any = None) -> Array:
    """What the kernels do with these, for a result that no one kernel makes."""
    out = out if alpha is None else alpha * out
    return out if y is None else jnp.where(beta == 0, out, out + beta * y)


# d(alpha A x + beta y) = alpha dA x + alpha A dx + dalpha A x + dbeta y + beta dy
def _product_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    values, x, *rest = primals
    pattern, scaling = _split(rest, params["layout"])

    rules: tuple[Any, ...] = (
        lambda d_values: product(d_values, x, pattern, scaling[:1], **params),
        lambda d_x: product(values, d_x, pattern, scaling[:1], **params),
        *[None] * len(pattern),
        lambda d_alpha: _times(product(values, x, pattern, **params), d_alpha),
        lambda d_beta: _times(scaling[2], d_beta),
        lambda d_y: _times(d_y, scaling[1]),
    )
    return _with_tangent(_product_p.bind(*primals, **params), tangents, rules)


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
    pattern, scaling = _split(rest, layout)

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


_product_p = define("spgpu_product", _product_result, _call_product)
ad.primitive_jvps[_product_p] = _product_jvp
ad.primitive_transposes[_product_p] = _product_transpose


def _sample_result(*_: Any, layout: Layout, summed: Any, dtype: np.dtype) -> tuple[int, np.dtype]:
    return layout.slots, dtype


def _call_sample(
    u: Array, v: Array, *pattern: Array, layout: Layout, summed: tuple[int, ...], dtype: np.dtype
) -> Array:
    folding = Folding([u, v, *pattern], [axis + u.ndim for axis in summed])
    out = jax.ffi.ffi_call("spgpu_sample", folding.result(dtype, layout.slots))(
        folding.flat(pattern[0]),
        folding.block(u),
        folding.block(v),
        layout=layout_attribute(layout.walks[0]),
    )
    return folding.unfold_flat(out)


# d(u vᵀ) = du vᵀ + u dvᵀ
def _sample_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    u, v, *pattern = primals
    rules = (
        lambda d_u: sample(d_u, v, tuple(pattern), **params),
        lambda d_v: sample(u, d_v, tuple(pattern), **params),
    )
    return _with_tangent(_sample_p.bind(*primals, **params), tangents, rules)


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


_sample_p = define("spgpu_sample", _sample_result, _call_sample)
ad.primitive_jvps[_sample_p] = _sample_jvp
ad.primitive_transposes[_sample_p] = _sample_transpose
