"""Seeded random patterns, types and programs, against SciPy and dense arrays.

conftest.py gives each test its seeds. For a long run, pass --seeds 0:3000.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import DTYPES, assert_equal, random
from nestings import CHANGES, RESULTS, random_format, random_nesting

import jax_spgpu as spgpu


def random_triplets(rng):
    """Shuffled, with duplicates, and anywhere from even to very skewed along each axis."""
    shape = tuple(int(10 ** rng.uniform(0, 5)) for _ in range(2))
    count = int(10 ** rng.uniform(0, 4.7))
    coords = tuple(
        (n * rng.random(count) ** rng.choice([1, 3, 12]) + rng.integers(n)).astype(int) % n
        for n in shape
    )
    dtype = rng.choice(["float32", "float64", "complex128"])
    return random(rng, count, dtype), coords, shape


def test_any_pattern_gives_scipys_products_and_gradients(seed):
    rng = np.random.default_rng(seed)
    values, coords, shape = random_triplets(rng)
    csr = sp.csr_array((values, coords), shape=shape)
    ell_fits = np.diff(csr.indptr).max() * shape[0] < 1e6
    A = (spgpu.ell if seed % 3 == 0 and ell_fits else spgpu.hell)((values, coords), shape)
    if rng.random() < 0.5:
        A, csr = A.T, csr.T.tocsr()
    k = rng.choice([1, 1, 2, 7, 16, 33])
    X, Z = (random(rng, (n, k), values.dtype) for n in csr.shape[::-1])

    @jax.jit
    def run(A, X, Z):
        out, pull_back = jax.vjp(lambda v, X: A.with_values(v) @ X, A.values, X)
        return A.values, A.coords, out, pull_back(Z)

    rows, cols = csr.tocoo().coords
    gradients = (Z[rows] * X[cols]).sum(1), csr.T @ Z
    assert_equal(run(A, X, Z), (csr.data, (rows, cols), csr @ X, gradients))


def test_any_program_gives_the_dense_matrixs_answer(seed):
    rng = np.random.default_rng(seed)
    dtype, shape = jnp.dtype(rng.choice(DTYPES)), tuple(rng.integers(1, 70, 2).tolist())
    count, k = int(rng.integers(1, 200)), rng.choice([1, 2, 5, 8])
    coords = tuple((n * rng.random(count) ** rng.choice([1, 4])).astype(int) for n in shape)
    form, build = random_format(rng, coords, shape)
    changes, result = rng.choice(list(CHANGES), rng.integers(3)), rng.choice(list(RESULTS))
    nesting, transposed = random_nesting(rng), rng.random() < 0.5
    mask = sp.coo_array((np.ones(count), coords), shape).toarray() > 0

    def run(build, mask, arguments):
        def program(values, u, v):
            A, own = build(values), mask
            if transposed:
                A, own, u, v = A.T, None if mask is None else mask.T, v, u
            for name in changes:
                A = CHANGES[name](A, own, u, v)
            return RESULTS[result](A, own, u, v)

        for _, transform in nesting:
            program = transform(program)
        return jax.jit(program)(*arguments)

    sizes = count, (shape[0], k), (shape[1], k)
    arguments = [(random(rng, size, dtype) / 4).astype(dtype) for size in sizes]
    exact = [x.astype(jnp.promote_types(dtype, "float64")) for x in arguments]
    actual = run(build, None, arguments)
    expected = run(
        lambda values: jnp.zeros(shape, values.dtype).at[coords].add(values), mask, exact
    )
    story = f"{form}, {dtype}, {changes}, {result}, {[str(name) for name, _ in nesting]}"
    assert actual.dtype == dtype, story
    size = float(abs(expected).max(initial=1))
    if size < jnp.finfo(dtype).max / 1000:  # or a sum on the way may overflow
        bound = min(1000 * float(jnp.finfo(dtype).eps), 0.1) * size
        actual = np.asarray(actual).astype(expected.dtype)
        np.testing.assert_allclose(actual, expected, 0, bound, False, story, strict=True)


def test_any_damage_to_the_leaves_raises_or_stays_within_the_buffers(seed):
    rng = np.random.default_rng(seed)
    values, coords, shape = random_triplets(rng)
    A = spgpu.hell((values, coords), shape)
    other = np.concatenate(spgpu.hell(random_triplets(rng)[:2]).pattern)
    X, Z = (random(rng, (n, rng.choice([1, 4])), values.dtype) for n in shape[::-1])

    @jax.jit
    def use(A):
        sampled = spgpu.sddmm(A, Z[:, 0], X[:, 0]).packed
        return A @ X, A.T @ Z, A.values, A.T.with_values(A.T.values).packed, A.coords, sampled

    def damaged(change):
        return jax.tree.map(lambda leaf: change(leaf) if leaf.dtype == np.int32 else leaf, A)

    expected = use(A)
    for overwrite in (
        lambda words: np.resize(other, words.shape),
        lambda words: np.roll(words, rng.integers(1, 9)),
        lambda words: (np.float32(words) * np.float32(0.999)).astype(np.int32),
        lambda words: words ^ (rng.random(len(words)) < 0.01) << rng.integers(32, dtype=np.int32),
    ):
        jax.block_until_ready(use(damaged(lambda words, f=overwrite: np.int32(f(words)))))
    for visible in lambda words: words[:-1], lambda words: words.astype(jnp.bfloat16):
        with pytest.raises((TypeError, ValueError), match="matrix"):
            use(damaged(visible))
    assert_equal(use(A), expected)
