"""Seeded random patterns, types and block widths, against SciPy."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import assert_equal, random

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


@pytest.mark.parametrize("seed", range(30))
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
