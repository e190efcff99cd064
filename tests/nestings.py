"""Random programs on a matrix, each beside the same program on the dense matrix."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P
from meshes import make_mesh

import jax_spgpu as spgpu


def either(ours, dense):
    """For a step that dense matrices spell differently. They come with a mask of the entries."""
    return lambda A, mask, *rest: ours(A, *rest) if mask is None else dense(A, mask, *rest)


def _softmax(a, mask, *_):
    return jax.nn.softmax(jnp.where(mask, a.real, -1e4), 1).astype(a.dtype) * mask


# Each takes a matrix, its mask or None, and blocks that follow its rows and its columns.
CHANGES = {
    "conj": lambda A, _, u, v: A.conj(),
    "times": lambda A, _, u, v: -A * v[0, 0],
    "sum": lambda A, _, u, v: A + 2 * A.conj(),
    "scale": either(
        lambda A, u, v: A.scale(u[:, 0], v[:, 0]), lambda a, _, u, v: a * u[:, :1] * v[:, :1].T
    ),
    "sddmm": either(spgpu.sddmm, lambda _, mask, u, v: u @ v.T * mask),
    "softmax": either(
        lambda A, *_: A.with_packed(A.packed.real).softmax().astype(A.dtype), _softmax
    ),
    "values": either(lambda A, *_: A.with_values(A.values * 3), lambda a, *_: a * 3),
}
RESULTS = {
    "vector": lambda A, _, u, v: A @ v[:, 0],
    "block": lambda A, _, u, v: A @ v,
    "batch": lambda A, _, u, v: A @ jnp.stack([v, 2 * v]),
    "left": lambda A, _, u, v: u.T @ A,
    "twice": lambda A, _, u, v: A.T @ (A @ v),
    "sums": lambda A, _, u, v: A.sum(0) * v[:, 0],
    "diagonal": lambda A, _, u, v: A.diagonal() * u[0, 0],
    "spmv": either(
        lambda A, u, v: spgpu.spmv(A, u, alpha=v[0, 0], beta=u[0, 0], y=v, trans="H"),
        lambda a, _, u, v: v[0, 0] * (a.conj().T @ u) + u[0, 0] * v,
    ),
    "gemv": either(
        lambda A, u, v: spgpu.gemv(A.todense(), u[:, 0], trans="T"),
        lambda a, _, u, v: a.T @ u[:, 0],
    ),
}


def _flat(tree):
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])


def _gradient(f):
    return lambda *xs: _flat(jax.grad(lambda *xs: jnp.sin(f(*xs).real / 8).sum(), (0, 1, 2))(*xs))


def _tangent(f):
    return lambda *xs: jax.jvp(f, xs, tuple(x.conj() / 2 for x in xs))[1]


def _transposed(f):
    def pull_back(*xs):
        y, linear = jax.linearize(f, *xs)
        return _flat(jax.linear_transpose(linear, *xs)(jnp.cos(y.real / 8).astype(y.dtype)))

    return pull_back


def _scanned(f):
    return lambda x, *xs: jax.lax.scan(lambda x, _: (x / 2, f(x, *xs)), x, length=2)[1]


def _stacked(xs, axes, count):
    pairs = zip(xs, axes, strict=True)
    return [x if a is None else jnp.stack([x / (i + 1) for i in range(count)], a) for x, a in pairs]


def _mapped(axes, f):
    return lambda *xs: jax.vmap(f, axes)(*_stacked(xs, axes, 2))


def _on_devices(axes, f):
    def member(*xs):
        return f(*(x if a is None else x[0] for x, a in zip(xs, axes, strict=True)))[None]

    specs = tuple(P() if axis is None else P("rows") for axis in axes)
    mapped = jax.shard_map(member, mesh=make_mesh(2), in_specs=specs, out_specs=P("rows"))
    return lambda *xs: mapped(*_stacked(xs, [a and 0 for a in axes], 2))


def random_nesting(rng):
    """Transformations by name, from the innermost out. Each takes and gives f(values, u, v)."""

    def axes():
        return tuple((0, 1, None)[i] for i in rng.permutation(rng.integers([2, 3, 3])))

    simple = {"jit": jax.jit, "checkpoint": jax.checkpoint, "scan": _scanned}
    simple |= {"grad": _gradient, "jvp": _tangent, "linear_transpose": _transposed}
    names = list(rng.choice([*simple, "grad", "vmap", "vmap"], rng.integers(1, 4)))
    if jax.default_backend() == "cpu" and rng.random() < 0.25:
        names.insert(rng.integers(len(names) + 1), "shard_map")
    mapping = {"vmap": _mapped, "shard_map": _on_devices}
    return [(name, simple.get(name) or partial(mapping[name], axes())) for name in names]


def random_format(rng, coords, shape):
    """Its name, and a function from values for these triplets, which may repeat, to a matrix."""
    name = rng.choice(["hell", "ell", "from_rows", "assembler"])
    assemble = spgpu.Assembler(*coords, shape)
    if name == "assembler":
        return name, assemble
    if name != "from_rows":
        A = getattr(spgpu, name)((np.ones(len(coords[0])), coords), shape)
        return name, lambda values: A.with_values(assemble(values).values)
    rows, cols = coords
    places = rows, np.array([(rows[:i] == row).sum() for i, row in enumerate(rows)], int)
    indices = np.full((shape[0], places[1].max(initial=0) + 1), -1)
    indices[places] = cols

    def from_rows(values):
        slots = jnp.full(indices.shape, jnp.nan, values.dtype).at[places].set(values)
        return spgpu.ELL.from_rows(slots, indices, shape)

    return name, from_rows
