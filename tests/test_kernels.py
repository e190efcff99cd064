"""Every kernel on every awkward pattern, against SciPy. Run this file under a memory checker."""

import dataclasses
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import (
    DTYPES,
    PATTERNS,
    assert_equal,
    example,
    needs_gpu,
    padding_of,
    random,
    with_random_values,
)

import jax_spgpu as spgpu


def rounded(array, dtype):
    return np.asarray(array).astype(jnp.dtype(dtype))


@pytest.mark.parametrize("name", PATTERNS)
def test_products_match_scipy(build, name, rng):
    csr = example(name)
    m, n = csr.shape
    x, z, X, Z, Y = (random(rng, shape) for shape in (n, m, (n, 11), (m, 11), (m, 11)))

    @jax.jit
    def products(A, x, z, X, Z, Y):
        return A @ x, z @ A, A.T @ Z, spgpu.spmv(A, X, alpha=2.0, beta=-3.0, y=Y)

    expected = csr @ x, z @ csr, csr.T @ Z, 2 * csr @ X - 3 * Y
    assert_equal(products(build(csr), x, z, X, Z, Y), expected)


WIDTHS = [*range(2, 10), 12, 16, 17, 31, 32, 33, 36, 64, 65, 100, 129, 256, 1023, 1024]


def check_blocks(A, csr, widths, dtype, rng):
    """The product, its transpose and the sampled product, for blocks of each width."""
    blocks = [[random(rng, (n, k), dtype) for n in csr.shape] for k in widths]

    def products(A, Z, X):
        return A @ X, spgpu.spmv(A, Z, alpha=2, beta=-1, y=X, trans="H"), spgpu.sddmm(A, Z, X)

    results = jax.jit(lambda A, blocks: [products(A, *pair) for pair in blocks])(A, blocks)
    rows, cols = csr.tocoo().coords
    padding = padding_of(A)
    for (forward, adjoint, sampled), pair in zip(results, blocks, strict=True):
        Z, X = (rounded(block, csr.dtype) for block in pair)
        expected = csr @ X, 2 * csr.conj().T @ Z - X, np.einsum("ik,ik->i", Z[rows], X[cols])
        assert_equal((forward, adjoint, sampled.values), tuple(rounded(a, dtype) for a in expected))
        assert not np.asarray(sampled.packed)[padding].any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["ragged", "dense"])
def test_blocks_of_every_width(build, name, dtype, rng):
    csr = example(name, dtype)
    check_blocks(build(csr, dtype=dtype), csr, WIDTHS, dtype, rng)


@pytest.mark.parametrize("name", PATTERNS)
def test_blocks_on_every_pattern(build, name, rng):
    csr = example(name)
    widths = [2, 3, 8, 17, 68] if csr.nnz < 100_000 else [3, 36]
    check_blocks(build(csr, dtype="float32"), csr, widths, "float32", rng)


@pytest.mark.parametrize("dtype", DTYPES)
def test_blocks_of_32_bytes_on_scattered_columns(dtype, rng):
    pattern = sp.random_array((70, 100_000), density=2e-4, format="csr", random_state=rng)
    csr = with_random_values(pattern, np.result_type(jnp.dtype(dtype), float))
    check_blocks(spgpu.hell(csr, dtype=dtype), csr, [32 // jnp.dtype(dtype).itemsize], dtype, rng)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", PATTERNS)
def test_entries_match_scipy(build, name, transposed, rng):
    csr = example(name)
    A = build(csr)
    if transposed:
        A, csr = A.T, csr.T.tocsr()
    rows, cols = csr.tocoo().coords
    u, v, new = (random(rng, s) for s in ((A.shape[0], 3), (A.shape[1], 3), A.nnz))

    @jax.jit
    def entries(A, u, v, new):
        return A.values, A.coords, A.with_values(new).values, spgpu.sddmm(A, u, v).values

    assert_equal(entries(A, u, v, new), (csr.data, (rows, cols), new, (u[rows] * v[cols]).sum(1)))
    assert_equal(
        spgpu.sddmm(A, u[:, 0], v[:, 0]).packed, A.with_values(u[rows, 0] * v[cols, 0]).packed
    )
    assert_equal(A.with_values(csr.data).packed, A.packed)


MIXED = [("float16", "float32"), ("bfloat16", "float32"), ("float32", "float64")]
TYPE_PAIRS = [*zip(DTYPES, DTYPES, strict=True), *MIXED]


@pytest.mark.parametrize(("stored", "dtype"), TYPE_PAIRS)
def test_every_pair_of_types_rounds_once(build, stored, dtype, rng):
    csr = example("power_law", stored)
    m, n = csr.shape
    x, z, X, Z = (random(rng, shape, dtype) for shape in (n, m, (n, 9), (m, 9)))

    @jax.jit
    def products(A, x, z, X, Z):
        adjoint = spgpu.spmv(A, Z, alpha=2, beta=-1, y=X, trans="H")
        return A @ x, z @ A, A @ X, adjoint, spgpu.sddmm(A, Z, X).values

    results = products(build(csr, dtype=stored), x, z, X, Z)
    x, z, X, Z = (rounded(a, csr.dtype) for a in (x, z, X, Z))
    rows, cols = csr.tocoo().coords
    expected = csr @ x, z @ csr, csr @ X, 2 * csr.conj().T @ Z - X, (Z[rows] * X[cols]).sum(1)
    assert {result.dtype.name for result in results} == {dtype}
    assert_equal(results, tuple(rounded(array, dtype) for array in expected))


@pytest.mark.parametrize("dtype", ["bfloat16", "complex64"])
def test_renumbered_columns_in_a_batch_of_narrow_and_wide_types(dtype, rng):
    csr = example("hot_columns", dtype)
    A, xs = spgpu.hell(csr, dtype=dtype), random(rng, (2, csr.shape[1]), dtype)
    assert A.layout.walks[0].workspace_rows > 20_000
    results = jax.vmap(lambda c, x: spgpu.spmv(A, x, alpha=c))(jnp.array([1, 2]), xs)
    assert_equal(results, rounded((csr @ xs.T.astype(csr.dtype)).T * [[1], [2]], dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_short_rows_in_every_type(build, dtype, rng):
    csr = example("grid", dtype)
    A, x = build(csr, dtype=dtype), random(rng, csr.shape[1], dtype)
    wide = x.astype(csr.dtype)
    assert_equal((A @ x, x @ A), (csr @ wide, wide @ csr))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_row_of_ones_sums_to_its_length(build, dtype):
    lengths = np.array([31, 32, 33, 513, 1024, 1025, 100_000])
    with np.errstate(over="ignore"):
        lengths = lengths[rounded(lengths, dtype).astype(complex) == lengths]
    A = build(np.arange(lengths.max()) < lengths[:, None], dtype=dtype)
    assert_equal(A @ jnp.ones(A.shape[1], dtype), lengths)


@pytest.mark.parametrize("span", [32_767, 32_768, 65_534, 65_535, 65_536])
def test_columns_at_the_edge_of_16_bits(build, span, rng):
    middle = 70_000
    rows, cols = [0, 0, 1, 40, 41, 41], np.array([0, span, 0, 0, -span, 0]) + middle
    csr = sp.csr_array((np.arange(1.0, 7), (rows, cols)), shape=(64, 2 * middle))
    x = rng.permutation(2 * middle).astype(float)
    assert_equal(build(csr) @ x, csr @ x)
    assert_equal(x @ build(csr.T), csr @ x)


@pytest.mark.parametrize("name", ["ragged", "repeated_rows", "few_long_rows", "mostly_empty"])
def test_nan_reaches_only_rows_that_store_its_column(build, name):
    csr = example(name)
    A = build(csr)
    A = A.with_packed(jnp.where(padding_of(A), jnp.nan, A.packed))
    x, z = (np.where(np.arange(n) % 17 == 0, np.nan, 1) for n in csr.shape[::-1])
    assert_equal((A @ x, z @ A), (csr @ x, z @ csr))


@pytest.mark.parametrize("name", ["ragged", "few_long_rows", "hot_columns"])
def test_batches_of_values_run_side_by_side(build, name, rng):
    csr = example(name)
    A = build(csr)
    values, xs, zs = (random(rng, (3, n)) for n in (A.nnz, *A.shape[::-1]))
    mapped = jax.jit(jax.vmap(lambda v, x, z: (A.with_values(v) @ x, z @ A.with_values(v))))
    members = [sp.csr_array((v, csr.indices, csr.indptr), shape=csr.shape) for v in values]
    expected = [(B @ x, z @ B) for B, x, z in zip(members, xs, zs, strict=True)]
    assert_equal(mapped(values, xs, zs), tuple(map(np.stack, zip(*expected, strict=True))))


def overwritten(A, rng):
    """Copies of a matrix with noise in its pattern."""

    def damage(words, share, low, high):
        noise = rng.integers(low, high, words.shape).astype(np.int32)
        return jnp.where(rng.random(words.shape) < share, noise, words)

    for share in (0.02, 0.3, 1):
        for low, high in ((-(2**31), 2**31), (0, 300), (-2, 2), (0, 2**17)):
            pattern = tuple(damage(words, share, low, high) for words in A.pattern)
            yield dataclasses.replace(A, pattern=pattern)


@pytest.mark.parametrize("name", ["repeated_rows", "power_law", "mostly_empty", "hot_columns"])
def test_an_overwritten_pattern_stays_within_its_buffers(build, name, rng):
    csr = example(name)
    A = build(csr)
    x, z = (random(rng, (n, 6)) for n in csr.shape[::-1])

    @jax.jit
    def use(A):
        products = A @ x, A @ x[:, 0], A.T @ z, A.T @ z[:, 0]
        moved = A.T.with_values(A.T.values).packed, A.with_values(A.values).packed
        sampled = spgpu.sddmm(A, z, x).packed, spgpu.sddmm(A, z[:, 0], x[:, 0]).packed
        return products, moved, A.coords, sampled

    for damaged in overwritten(A, rng):
        jax.block_until_ready(use(damaged))
    assert_equal(use(A)[0], (csr @ x, csr @ x[:, 0], csr.T @ z, csr.T @ z[:, 0]))


@cache
def large_graph():
    """Enough entries in hot columns to repay shared memory, and split and empty rows."""
    rng, size, entries = np.random.default_rng(0), 400_000, 10_000_000
    rows = 2 * (size / 2 * rng.random(entries) ** 2).astype(int)
    cols = rng.permutation(size)[rng.integers(np.where(rng.random(entries) < 0.8, 30_000, size))]
    return sp.csr_array((np.ones(entries), (rows, cols)), shape=(size, size))


@needs_gpu
@pytest.mark.parametrize(("stored", "dtype"), TYPE_PAIRS)
def test_hot_columns_of_a_large_graph(stored, dtype, rng):
    csr = with_random_values(large_graph(), np.result_type(jnp.dtype(stored), float))
    A = spgpu.hell(csr, dtype=stored)
    assert A.layout.walks[0].workspace_rows > 100_000
    x, y = (random(rng, n, dtype) for n in csr.shape)
    expected = 2 * (csr @ rounded(x, csr.dtype)) - rounded(y, csr.dtype)
    assert_equal(spgpu.spmv(A, x, alpha=2, beta=-1, y=y), rounded(expected, dtype))


@needs_gpu
def test_a_large_graph_whose_columns_all_fit_in_shared_memory(rng):
    shape = (70_000, 16 * 20_001)
    cols = 16 * rng.integers(20_001, size=(shape[0], 110))
    csr = sp.csr_array((np.ones(cols.size), cols.ravel(), 110 * np.arange(shape[0] + 1)), shape)
    A, x = spgpu.hell(csr, dtype="bfloat16"), random(rng, shape[1], "bfloat16")
    assert A.layout.walks[0].listed_columns == 20_001
    assert_equal(A @ x, rounded(csr @ rounded(x, float), "bfloat16"))


@needs_gpu
def test_an_overwritten_large_graph_stays_within_its_buffers(rng):
    csr = large_graph()
    A, x = spgpu.hell(csr), random(rng, csr.shape[1])
    for damaged in overwritten(A, rng):
        jax.block_until_ready(damaged @ x)
    assert_equal(A @ x, csr @ x)


@needs_gpu
@pytest.mark.parametrize("width", [3, 45])
def test_a_band_with_more_hacks_than_a_gpu_holds(build, width, rng):
    rows = 13_500_001 // (width + 3)
    pattern = sp.diags_array([1.0] * width, offsets=range(width), shape=(rows, rows))
    csr = with_random_values(pattern.tocsr(), "float32")
    A, x = build(csr, dtype="float32"), random(rng, rows, "float32")
    assert_equal((A @ x, x @ A), (rounded(csr @ x, "float32"), rounded(x @ csr, "float32")))

    # Links of a chain take turns in direction, which must not change a bit of a rounded sum.
    x = rng.standard_normal(rows, "float32")
    chained = jax.jit(lambda A, x: A @ (A @ (A @ (A @ x))))(A, x)
    assert np.array_equal(chained, A @ (A @ (A @ (A @ x))))
