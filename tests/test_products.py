"""The meaning of `@`, `spmv` and `sddmm`: shapes, types, special values and errors."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import DTYPES, assert_equal, example, grid, random, with_random_values

import jax_spgpu as spgpu


@pytest.mark.parametrize("batch", [(), (2,), (2, 1, 3), (0,)])
@pytest.mark.parametrize("k", [0, 1, 5])
def test_shapes_follow_matmul(build, batch, k, rng):
    csr = example("ragged")
    A, dense = build(csr), csr.toarray()
    right, left = random(rng, (*batch, 45, k)), random(rng, (*batch, k, 75))
    assert_equal((A @ right, left @ A), (dense @ right, left @ dense))
    assert_equal(jnp.asarray(left) @ A, left @ dense)


def test_infinity_meets_stored_zeros_but_not_absent_entries(build):
    x = np.array([np.inf, 1])
    assert_equal(build(np.array([[1.0, 2], [0, 3]])) @ x, [np.inf, 3])
    assert_equal(build(([1.0, 2, 0, 3], [0, 1, 0, 1], [0, 2, 4])) @ x, [np.inf, np.nan])


@pytest.mark.parametrize("shape", [(3, 0), (3, 3), (0, 3)])
def test_an_empty_matrix_leaves_beta_y(build, shape):
    A, x, y = build(sp.csr_array(shape)), np.ones(shape[1]), np.ones(shape[0])
    assert_equal((A @ x, spgpu.spmv(A, x, beta=2, y=y)), (0 * y, 2 * y))


@pytest.mark.parametrize("trans", ["N", "T", "H"])
@pytest.mark.parametrize(
    ("stored", "dtype"), [(float, float), (float, complex), (complex, complex)]
)
def test_spmv_scales_and_adds(build, trans, stored, dtype, rng):
    csr = example("ragged", stored)
    op = {"N": csr, "T": csr.T, "H": csr.conj().T}[trans]
    x, y = (random(rng, n, dtype) for n in op.shape[::-1])
    alpha, beta = (2 + 1j, 3j) if dtype is complex else (2.5, -0.5)

    def run(A, alpha, beta):
        scaled = spgpu.spmv(A, x, alpha=alpha, trans=trans)
        return scaled, spgpu.spmv(A, x, alpha=alpha, beta=beta, y=y, trans=trans)

    expected = alpha * (op @ x), alpha * (op @ x) + beta * y
    assert_equal(run(build(csr), alpha, beta), expected)
    assert_equal(jax.jit(run)(build(csr), alpha, beta), expected)


@pytest.mark.parametrize("trans", ["N", "T"])
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", ["ragged", "mostly_empty", "few_long_rows"])
def test_zero_beta_ignores_nan_in_y(build, name, dtype, trans, rng):
    csr = example(name)
    A, op = build(csr), csr.T if trans == "T" else csr
    x, y = random(rng, op.shape[1], dtype), np.full(op.shape[0], np.nan)

    def run(beta):
        return spgpu.spmv(A, x, beta=beta, y=y, trans=trans)

    assert_equal((run(0), jax.jit(run)(0.0)), (op @ x, op @ x))


def test_result_types_follow_jax_numpy():
    dense = np.array([[1, 2], [0, 3]])
    for stored, given in itertools.product(DTYPES, [*DTYPES, "int32", "bool"]):
        result = spgpu.hell(dense, dtype=stored) @ jnp.ones(2, given)
        assert result.dtype == jnp.promote_types(stored, given), (stored, given)
        assert_equal(result, [3, 3])


def test_values_and_vectors_promote_each_other(build):
    assert_equal(build(np.array([[2]])) @ np.array([0.5]), [1.0])
    assert_equal(build(np.array([[2]], np.float32)) @ np.array([1j]), [2j])


def test_python_scalars_neither_widen_nor_lose_precision(build):
    A, x = build(np.array([[1024]]), dtype="float16"), jnp.full(1, 1024, "float16")
    result = spgpu.spmv(A, x, alpha=2.0**-30)  # which is zero in float16
    assert result.dtype == jnp.float16
    assert_equal(result, [2.0**-10])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_convert_like_numpy(dtype):
    everything = np.arange(2**16, dtype=np.uint16).view(jnp.dtype(dtype))
    x = everything[~(np.abs(everything.astype(np.float32)) < 2.0**-100)]  # XLA may flush these
    A = spgpu.hell(sp.eye_array(len(x)), dtype=dtype)
    for alpha in (1, 0.75, 1.0009765625):
        with np.errstate(all="ignore"):
            expected = (np.float32(alpha) * x.astype(np.float32)).astype(x.dtype)
            assert_equal(spgpu.spmv(A, x, alpha=alpha), expected)


@pytest.mark.parametrize(("stored", "dtype"), [("bfloat16", "float32"), ("float32", "float64")])
def test_narrow_values_are_not_copied(build, stored, dtype):
    A = build(grid(100), dtype=stored)
    program = jax.jit(lambda A, x: A @ x).lower(A, jnp.ones(A.shape[1], dtype)).compile()
    assert program.memory_analysis().temp_size_in_bytes < A.nnz


def test_sddmm_takes_vectors_and_ignores_the_values(build, rng):
    csr = example("ragged")
    rows, cols = csr.tocoo().coords
    A = build(csr, dtype="float16") * np.nan
    u, v = random(rng, 75, complex), random(rng, 45, complex)
    assert_equal(spgpu.sddmm(A, u, v).values, u[rows] * v[cols])
    assert spgpu.sddmm(A, np.ones(75, int), np.ones(45, int)).dtype == float
    assert_equal(spgpu.sddmm(A, np.ones((75, 0)), np.ones((45, 0))).values, np.zeros(A.nnz))


@pytest.mark.parametrize("name", ["repeated_rows", "power_law", "few_long_rows"])
def test_hell_repeats_bit_for_bit(name, rng):
    A = spgpu.hell(example(name), dtype="float32")
    values = jnp.asarray(np.resize([1e8, 1, -1e8, 1], A.nnz), "float32")
    X, Z = (jnp.asarray(rng.uniform(1, 1.01, (n, 5)), "float32") for n in A.shape[::-1])

    @jax.jit
    def run(values, X, Z):
        B = A.with_values(values)
        gradients = jax.grad(lambda v, X: (Z * (A.with_values(v) @ X)).sum(), (0, 1))(values, X)
        return B @ X[:, 0], B.T @ Z[:, 0], B @ X, B.T @ Z, *gradients

    runs = {b"".join(np.asarray(a).tobytes() for a in run(values, X, Z)) for _ in range(100)}
    assert len(runs) == 1


def test_a_matrix_large_enough_for_every_thread(build, rng):
    csr = with_random_values(grid(1100))
    A, x = build(csr), random(rng, csr.shape[1])
    assert_equal((A @ x, x @ A, A.values), (csr @ x, x @ csr, csr.data))


def test_a_long_chain_replays_with_new_operands(build, rng):
    """On a GPU, XLA captures this many calls in a CUDA graph."""
    csr = example("power_law")
    A = build(csr)

    def chain(multiply, x, alpha):
        y = np.zeros(csr.shape[0])
        for step in range(8):
            y = multiply(x + step, alpha, y)
        return y

    @jax.jit
    def ours(A, x, alpha):
        return chain(lambda x, a, y: spgpu.spmv(A, x, alpha=a, beta=-1, y=y), x, alpha) @ A

    for alpha in (1.0, 2.0, -3.0, 4.0):
        x = random(rng, csr.shape[1])
        assert_equal(ours(A, x, alpha), chain(lambda x, a, y: a * (csr @ x) - y, x, alpha) @ csr)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: A @ np.ones(2), ValueError, "x must have length 3"),
        (lambda A: np.ones(3) @ A, ValueError, "x must have length 2"),
        (lambda A: A @ 1.0, ValueError, "x must have length 3"),
        (lambda A: A @ A.T, TypeError, "x must be a dense array"),
        (lambda A: A @ sp.eye_array(3), TypeError, "x must be a dense array"),
        (lambda A: A @ np.zeros(3, "V2"), TypeError, r"got ndarray of \|V2"),
        (lambda A: A * np.ones(3), ValueError, "factor must be a scalar"),
        (lambda A: A * A, ValueError, "factor must be a scalar"),
        (lambda A: spgpu.spmv(np.ones((2, 3)), np.ones(3)), TypeError, "A must be HELL or ELL"),
        (lambda A: spgpu.spmv(A, np.ones(3), trans="C"), ValueError, "trans must be"),
        (lambda A: spgpu.spmv(A, np.ones(3), alpha=np.ones(2)), ValueError, "alpha must be"),
        (lambda A: spgpu.spmv(A, np.ones(3), beta=1), ValueError, "beta needs y"),
        (lambda A: jax.jit(lambda b: spgpu.spmv(A, np.ones(3), beta=b))(0), ValueError, "needs y"),
        (lambda A: spgpu.spmv(A, np.ones(3), y=np.ones(3)), ValueError, r"y must .* \(2,\)"),
        (lambda A: spgpu.sddmm(A, np.ones(3), np.ones(3)), ValueError, "u must have shape"),
        (lambda A: spgpu.sddmm(A, np.ones((2, 4)), np.ones((3, 5))), ValueError, "v must have"),
    ],
)
def test_bad_operands_are_named(build, call, error, message):
    with pytest.raises(error, match=message):
        call(build(np.ones((2, 3))))
