"""The awkward patterns that every format and back end must take, and dense references."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

DTYPES = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]

needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def random(rng, shape, dtype="float64"):
    """Small integers, whose products and sums are exact in any order."""
    values = rng.integers(-3, 4, shape)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        values = values + 1j * rng.integers(-3, 4, shape)
    return np.asarray(values).astype(jnp.dtype(dtype))


def with_row_lengths(lengths, columns, seed=0):
    rng = np.random.default_rng(seed)
    rows = [np.sort(rng.choice(columns, length, replace=False)) for length in lengths]
    indices, indptr = np.concatenate([[], *rows]).astype(int), np.cumsum([0, *lengths])
    return sp.csr_array((np.ones(len(indices)), indices, indptr), shape=(len(lengths), columns))


def grid(side):
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(side, side))
    return sp.kronsum(line, line, format="csr")


def _lengths(draw):
    return draw(np.random.default_rng(1)).tolist()


def _scattered(shape, count):
    rng = np.random.default_rng(2)
    return sp.coo_array((np.ones(count), [rng.integers(0, n, count) for n in shape]), shape=shape)


def _hot_columns():
    """A few columns, no two of them near, hold all entries."""
    hot = with_row_lengths([2100] + [300] * 2800, 20_000).tocoo()
    return sp.coo_array((hot.data, (hot.row, 16 * hot.col)), shape=(4000, 320_000))


PATTERNS = {
    "one_entry": lambda: sp.csr_array([[1.0]]),
    "no_entries": lambda: sp.csr_array((40, 70)),
    "no_entries_tall": lambda: sp.csr_array((5000, 3)),
    "no_rows": lambda: sp.csr_array((0, 3)),
    "no_columns": lambda: sp.csr_array((3, 0)),
    "ragged": lambda: with_row_lengths(_lengths(lambda r: r.integers(0, 14, 75)), 45),
    "every_depth": lambda: with_row_lengths([n for n in range(20) for _ in range(32)], 50),
    "grid": lambda: grid(47),
    "repeated_rows": lambda: sp.kron(
        with_row_lengths(_lengths(lambda r: r.integers(1, 25, 300)), 300), np.ones((3, 3)), "csr"
    ),
    "dense": lambda: sp.csr_array(np.ones((70, 100))),
    "power_law": lambda: with_row_lengths(
        _lengths(lambda r: np.minimum(r.zipf(1.7, 900) - 1, 2500)), 2500
    ),
    "few_long_rows": lambda: with_row_lengths([9000, 3, 8999, 0, 2049, 2048], 9000),
    "few_long_columns": lambda: with_row_lengths([9000, 3, 8999, 0, 2049], 9000).T,
    "mostly_empty": lambda: _scattered((30_000, 20_000), 300),
    "wide_offsets": lambda: _scattered((100, 200_000), 900),
    "hot_columns": _hot_columns,
    "hot_rows": lambda: _hot_columns().T,
}


@cache
def _pattern(name):
    csr = sp.csr_array(PATTERNS[name]())
    csr.sum_duplicates()
    return csr


def with_random_values(csr, dtype="float64", seed=3):
    values = random(np.random.default_rng(seed), csr.nnz, dtype)
    return sp.csr_array((values, csr.indices.copy(), csr.indptr.copy()), shape=csr.shape)


def example(name, dtype="float64"):
    """A SciPy matrix, of whose entries a seventh are stored zeros."""
    wide = "complex128" if jnp.issubdtype(dtype, jnp.complexfloating) else "float64"
    return with_random_values(_pattern(name), wide)


def unlike_blocks():
    """On four shards, each needs another part of the layout, or is empty."""
    blocks = [example(name).copy() for name in ("hot_columns", "few_long_rows", "grid")]
    blocks.append(sp.csr_array((1, 1)))
    for block in blocks:
        block.resize(4000, 320_000)
    return sp.block_diag(blocks, "csr")


def poisson(side):
    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return sp.kronsum(line, line, format="csr")


def dominant(pattern, dtype="float64", hermitian=False):
    """A square, diagonally dominant matrix around a pattern. A Hermitian one is definite."""
    links = with_random_values(sp.csr_array(pattern), np.result_type(jnp.dtype(dtype), float))
    links.resize((max(links.shape),) * 2)
    if hermitian:
        links = links + links.conj().T
    extra = 2 + np.arange(links.shape[0]) % 5
    matrix = sp.csr_array(links + sp.diags_array(abs(links).sum(1) + extra))
    matrix.sum_duplicates()
    return matrix


def densifier(csr):
    """From values in CSR order to the dense matrix, in plain JAX."""
    coords = csr.tocoo().coords
    return lambda values: jnp.zeros(csr.shape, values.dtype).at[coords].set(values)


def dense_softmax(a, mask, axis):
    return jax.nn.softmax(jnp.where(mask, a, -1e30), axis) * mask


def padding_of(A):
    return np.asarray(A.with_values(np.ones(A.nnz)).packed) == 0


def assert_equal(actual, expected):
    """Exact, with equal shapes, over pytrees. NaN equals NaN."""
    for got, wanted in zip(jax.tree.leaves(actual), _leaves(expected, actual), strict=True):
        got, wanted = (np.asarray(a).astype(np.complex128) for a in (got, wanted))
        np.testing.assert_array_equal(got, wanted, strict=True)


def _leaves(tree, like):
    return jax.tree.structure(like).flatten_up_to(tree)


def assert_close(actual, expected, tolerance=1e-11):
    for got, wanted in zip(jax.tree.leaves(actual), _leaves(expected, actual), strict=True):
        bound = tolerance * np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=bound, equal_nan=False, strict=True)


def _derivatives(function, arguments):
    """The value, both first derivatives, and a second."""

    def loss(*arguments):
        out = function(*arguments)
        return (out * out.conj()).real.sum() + out.imag.sum()

    gradient = jax.grad(loss, range(len(arguments)))
    tangents = tuple(a.conj() + 1 for a in arguments)
    return jax.jvp(function, arguments, tangents), jax.jvp(gradient, arguments, tangents)


def assert_same_derivatives(ours, dense, *arguments, compare=assert_equal):
    actual, expected = (
        jax.jit(_derivatives, static_argnums=0)(f, arguments) for f in (ours, dense)
    )
    assert [a.dtype for a in jax.tree.leaves(actual)] == [
        a.dtype for a in jax.tree.leaves(expected)
    ]
    compare(actual, expected)


def _value_and_gradients(function, arguments):
    def loss(*arguments):
        out = function(*arguments)
        return (out**2).sum(), out

    return jax.jit(jax.grad(loss, range(len(arguments)), has_aux=True))(*arguments)


def _stacked(rng, shapes, *nestings):
    """Operands for `vmap`s with these `in_axes`, from the innermost out."""
    for size, axes in enumerate(nestings, start=2):
        pairs = zip(shapes, axes, strict=True)
        shapes = [s if axis is None else (*s[:axis], size, *s[axis:]) for s, axis in pairs]
    return [random(rng, shape) for shape in shapes]


def assert_same_when_mapped(ours, dense, shapes, nestings, rng, compare=assert_equal):
    for axes in nestings:
        ours, dense = jax.vmap(ours, axes), jax.vmap(dense, axes)
    arguments = _stacked(rng, shapes, *nestings)
    compare(_value_and_gradients(ours, arguments), _value_and_gradients(dense, arguments))
