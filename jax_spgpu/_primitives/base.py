"""What all our primitives share: binding, abstract evaluation, batching and sharding.

Every operand and result is `(*batch, length)`. Batch axes broadcast as in NumPy, and an operand of
size 1 along one is shared, never copied. The columns of a block are a batch axis like any other,
so `vmap` only ever adds an axis, and the axes stay apart, each with its own sharding, until the
lowering.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla
from jax.sharding import NamedSharding, PartitionSpec

from jax_spgpu import _dtypes, _native


def define(
    name: str,
    result: Callable[..., Any],
    call: Callable[..., Any],
    on_gpu: Callable[..., Any] | None = None,
    multiple_results: bool = False,
) -> Primitive:
    """Makes a primitive that lacks only its derivative rules.

    `result` gives the length and dtype of the result, and `call` computes it on one device,
    unless that is a GPU and there is `on_gpu`. All take the operands and the parameters. A
    parameter `summed` lists batch axes, counted from the end, over which the result is summed to
    size 1. With `multiple_results`, the functions return lists.
    """
    primitive = Primitive(name)
    primitive.multiple_results = multiple_results
    primitive.def_impl(partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(partial(_abstract_eval, result))
    batching.fancy_primitive_batchers[primitive] = partial(_batch, primitive)
    mlir.register_lowering(primitive, partial(_lower, call), platform="cpu")
    mlir.register_lowering(primitive, partial(_lower_cuda, on_gpu or call), platform="cuda")
    return primitive


def define_linear(
    name: str, result: Callable[..., tuple[int, np.dtype]], call: Callable[..., Array], flag: str
) -> Primitive:
    """Makes a primitive that is linear in its first operand, and whose others are integers.

    Negating the parameter named by `flag` gives its transpose.
    """
    primitive = define(name, result, call)

    def transpose(ct: Any, elements: Any, *integers: Array, **params: Any) -> list[Any]:
        if isinstance(ct, ad.Zero):
            return [None] * (1 + len(integers))
        back = bind(primitive, ct, *integers, **params | {flag: not params[flag]})
        return [conform(back, elements.aval), *[None] * len(integers)]

    ad.primitive_jvps[primitive] = linear_jvp(primitive)
    ad.primitive_transposes[primitive] = transpose
    return primitive


def linear_jvp(primitive: Primitive) -> Callable[..., tuple[Array, Array]]:
    def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Array, Array]:
        tangent = bind(primitive, ad.instantiate_zeros(tangents[0]), *primals[1:], **params)
        return primitive.bind(*primals, **params), tangent

    return jvp


def bind(primitive: Primitive, *operands: Array, **params: Any) -> Any:
    """Binds after giving the operands one rank, and one sharding for each batch axis."""
    rank = max(operand.ndim for operand in operands)
    operands = tuple(jax.lax.expand_dims(a, range(rank - a.ndim)) for a in operands)
    avals = [jax.typeof(operand) for operand in operands]
    sharding, varying = _common_sharding(avals), _varying(avals)
    return primitive.bind(*(_place(a, sharding, varying) for a in operands), **params)


def mesh_of(tree: Any) -> AbstractContextManager[Any]:
    """Under `jit`, puts new constants on the leaves' explicit mesh, even if the user set none."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None or not jax.sharding.get_abstract_mesh().empty:
        return nullcontext()
    return jax.sharding.use_abstract_mesh(mesh)


def typed_alike(tree: Any, *others: Any) -> Any:
    """Puts every array on the mesh, varying wherever one of them or of `others` does."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        return tree
    varying = _varying([leaf for leaf in jax.tree.leaves((tree, others)) if not callable(leaf)])

    def place(leaf: Array) -> Array:
        if mesh.explicit_axes and jax.typeof(leaf).sharding.mesh.empty:
            leaf = jax.reshard(leaf, PartitionSpec())
        return _vary(leaf, varying)

    return jax.tree.map(lambda leaf: leaf if callable(leaf) else place(leaf), tree)


def conform(array: Array, aval: ShapedArray) -> Array:
    """Sums or broadcasts the axes of a tangent or cotangent until it has the type `aval`."""
    summed = [axis for axis, size in enumerate(aval.shape) if size == 1 != array.shape[axis]]
    if not _dtypes.is_complex(aval.dtype):
        array = array.real
    if summed:
        array = array.sum(summed, keepdims=True)
    return _place(
        jnp.broadcast_to(array.astype(aval.dtype), aval.shape),
        aval.sharding,
        aval.manual_axis_type.varying,
    )


def whole(array: Array) -> Array:
    """Gathers an array that is split over an explicit mesh."""
    mesh = jax.typeof(array).sharding.mesh
    return _place(array, NamedSharding(mesh, PartitionSpec(*[None] * array.ndim)), frozenset())


def placed_like(model: Any, array: Array) -> Array:
    """Splits an array over an explicit mesh as another is, or as a type says."""
    aval = model if isinstance(model, ShapedArray) else jax.typeof(model)
    if not _mesh_axes(aval.sharding.spec):
        return whole(array)
    return _place(array, aval.sharding, frozenset())


def batch_shape(operands: Sequence[Any]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(operand.shape[:-1] for operand in operands))


def _common_sharding(avals: Sequence[ShapedArray]) -> NamedSharding:
    """Keeps the first split of each batch axis on an explicit mesh. The last axis is whole."""
    spec: list[Any] = [None] * avals[0].ndim
    for aval in avals:
        for axis, names in enumerate(aval.sharding.spec.partitions[: aval.ndim - 1]):
            if spec[axis] is None and not _mesh_axes([names]) & _mesh_axes(spec):
                spec[axis] = names
    mesh = max((aval.sharding.mesh for aval in avals), key=lambda mesh: len(mesh.axis_names))
    return NamedSharding(mesh, PartitionSpec(*spec))


def _mesh_axes(spec: Any) -> set[Any]:
    return set(jax.tree.leaves(list(spec)))


def _fitted(sharding: NamedSharding, shape: Sequence[int]) -> NamedSharding:
    """The same, but with shared axes whole."""
    pairs = zip(shape, sharding.spec.partitions, strict=True)
    spec = (None if size == 1 else names for size, names in pairs)
    return NamedSharding(sharding.mesh, PartitionSpec(*spec))


def _place(array: Array, sharding: NamedSharding, varying: frozenset[Any]) -> Array:
    aval = jax.typeof(array)
    sharding = _fitted(sharding, aval.shape)
    if aval.sharding.spec != sharding.spec:
        array = jax.reshard(array, sharding)
    return _vary(array, varying)


def _varying(operands: Sequence[Any]) -> frozenset[Any]:
    avals = (a if isinstance(a, ShapedArray) else jax.typeof(a) for a in operands)
    return frozenset().union(*(aval.manual_axis_type.varying for aval in avals))


def _vary(array: Array, varying: frozenset[Any]) -> Array:
    missing = varying - _varying([array])
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


def _abstract_eval(result: Callable[..., Any], *avals: ShapedArray, **params: Any) -> Any:
    def typed(length: int, dtype: np.dtype) -> ShapedArray:
        shape = [*batch_shape(avals), length]
        for axis in params.get("summed", ()):
            shape[axis] = 1
        sharding = _fitted(_common_sharding(avals), shape)
        return avals[0].update(shape=tuple(shape), dtype=dtype, weak_type=False, sharding=sharding)

    out = result(*avals, **params)
    return [typed(*each) for each in out] if isinstance(out, list) else typed(*out)


def _batch(
    primitive: Primitive, _: Any, operands: Sequence[Array], axes: Sequence[Any], **params: Any
) -> tuple[Any, Any]:
    if all(axis is None for axis in axes):
        out, out_axis = primitive.bind(*operands, **params), None
    else:
        pairs = zip(operands, axes, strict=True)
        moved = (a if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in pairs)
        out, out_axis = bind(primitive, *moved, **params), 0
    return out, [out_axis] * len(out) if primitive.multiple_results else out_axis


def _lower_cuda(call: Callable[..., Array], ctx: Any, *operands: Any, **params: Any) -> Any:
    _native.require_cuda()
    return _lower(call, ctx, *operands, **params)


def _lower(call: Callable[..., Array], ctx: Any, *operands: Any, **params: Any) -> Any:
    sharding = _common_sharding(ctx.avals_in)

    def run(*parts: Array) -> list[Array]:
        return jax.tree.leaves(call(*parts, **params))

    mapped: Callable[..., list[Array]] = run
    if _mesh_axes(sharding.spec):
        # XLA would gather the operands of a bare custom call, so run it on each device's part.
        summed = _mesh_axes([sharding.spec[axis] for axis in params.get("summed", ())])
        mapped = jax.shard_map(
            lambda *parts: jax.lax.psum(run(*parts), tuple(sorted(summed))),
            mesh=sharding.mesh,
            axis_names=set(sharding.mesh.explicit_axes),
            in_specs=tuple(aval.sharding.spec for aval in ctx.avals_in),
            out_specs=[aval.sharding.spec for aval in ctx.avals_out],
            check_vma=False,
        )
    return mlir.lower_fun(mapped)(ctx, *operands)
