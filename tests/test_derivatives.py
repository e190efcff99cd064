"""Derivatives of every order equal those of the dense matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import (
    assert_close,
    assert_equal,
    assert_same_derivatives,
    densifier,
    example,
    padding_of,
    random,
    with_random_values,
    with_row_lengths,
)

import jax_spgpu as spgpu

SMALL = with_random_values(with_row_lengths([2, 0, 4, 1, 3], 4))
to_dense = densifier(SMALL)


def dense_spmv(values, x, alpha, beta, y, trans="N"):
    a = to_dense(values)
    return alpha * ({"N": a, "T": a.T, "H": a.conj().T}[trans] @ x) + beta * y


@pytest.mark.parametrize("trans", ["N", "T", "H"])
@pytest.mark.parametrize(
    ("stored", "dtype", "k"),
    [
        (float, float, ()),
        (complex, complex, (3,)),
        (float, complex, ()),
        ("float32", float, (2,)),
        ("float32", complex, (2,)),
    ],
)
def test_spmv_in_all_five_operands(build, trans, stored, dtype, k, rng):
    A = build(SMALL)
    m, n = A.shape if trans == "N" else A.T.shape
    dense = [random(rng, shape, dtype) for shape in ((n, *k), (), (), (m, *k))]

    def ours(values, x, alpha, beta, y):
        return spgpu.spmv(A.with_values(values), x, alpha=alpha, beta=beta, y=y, trans=trans)

    assert_same_derivatives(
        ours, lambda *a: dense_spmv(*a, trans), random(rng, A.nnz, stored), *dense
    )


@pytest.mark.parametrize("linear", [(0,), (1,), (2,), (3,), (4,), (1, 4), (2, 3)])
@pytest.mark.parametrize("stored", [float, complex])
def test_linear_transpose_in_each_operand(build, linear, stored, rng):
    A = build(SMALL)
    operands = [random(rng, A.nnz, stored), *(random(rng, n, complex) for n in (5, (), (), 4))]
    cotangent = random(rng, 4, complex)

    def ours(values, x, alpha, beta, y):
        return spgpu.spmv(A.with_values(values), x, alpha=alpha, beta=beta, y=y, trans="H")

    def restricted(function):
        def run(*free):
            given = dict(zip(linear, free, strict=True))
            return function(*(given.get(i, operand) for i, operand in enumerate(operands)))

        return run

    free = [operands[i] for i in linear]
    expected = jax.vjp(restricted(lambda *a: dense_spmv(*a, "H")), *free)[1](cotangent)
    assert_equal(jax.linear_transpose(restricted(ours), *free)(cotangent), expected)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("k", [(), (3,)])
def test_sddmm_in_both_factors(build, dtype, k, rng):
    A, mask = build(SMALL).T, to_dense(np.ones(SMALL.nnz)).T
    assert_same_derivatives(
        lambda u, v: spgpu.sddmm(A, u, v).todense(),
        lambda u, v: mask * (u.reshape(4, -1) @ v.reshape(5, -1).T),
        random(rng, (4, *k), dtype),
        random(rng, (5, *k), dtype),
    )


def test_methods(build, rng):
    A = build(SMALL)
    by_columns = SMALL.T.tocsr().tocoo().coords

    def ours(values, c):
        B = -(c * A.with_values(values)).H / 2
        parts = B.diagonal(), B.sum(0), B.sum(1), B.values, B.with_values(values).todense().ravel()
        return jnp.concatenate(parts)

    def dense(values, c):
        b = -(c * to_dense(values)).conj().T / 2
        refilled = jnp.zeros_like(b).at[by_columns].set(values)
        return jnp.concatenate([b.diagonal(), b.sum(0), b.sum(1), b[by_columns], refilled.ravel()])

    assert_same_derivatives(ours, dense, random(rng, A.nnz, complex), np.complex128(2 + 1j))


def test_third_derivatives_in_reverse_mode(build, rng):
    A, x = build(SMALL), random(rng, 4)

    def third(matrix_of):
        def step(function):
            return lambda v: jnp.sin(jax.grad(function)(v)).sum()

        def loss(v):
            return jnp.tanh((matrix_of(v) @ x / 9) @ matrix_of(v) / 9).sum()

        return jax.jit(jax.grad(step(step(loss))))(SMALL.data)

    assert_close(third(A.with_values), third(to_dense))


def test_hessians_through_scan_and_checkpoint(build, rng):
    A, x = build(SMALL), random(rng, 4)

    def hessian(matrix_of):
        def loss(values, x):
            @jax.checkpoint
            def step(carry, _):
                B, x = carry
                return (0.5 * B, jnp.tanh(B @ x / 9) @ B), None

            return jax.lax.scan(step, (matrix_of(values), x), length=3)[0][1].sum()

        return jax.jit(jax.hessian(loss, (0, 1)))(SMALL.data, x)

    assert_close(hessian(A.with_values), hessian(to_dense))


@pytest.mark.parametrize("name", ["few_long_rows", "few_long_columns", "mostly_empty", "no_rows"])
def test_gradients_on_awkward_patterns(build, name, rng):
    csr = example(name)
    A, (rows, cols) = build(csr), csr.tocoo().coords
    x, z = (random(rng, n) for n in csr.shape[::-1])
    gradients = jax.jit(jax.grad(lambda v, x: z @ (A.with_values(v) @ x), (0, 1)))(csr.data, x)
    assert_equal(gradients, (z[rows] * x[cols], z @ csr))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("wide", [False, True])
def test_gradients_in_half_types(build, dtype, wide):
    A, x = build(np.array([[1, 2], [3, 0]]), dtype=dtype), jnp.array([3, 5], dtype)

    def loss(values, x, alpha):
        return spgpu.spmv(A.with_values(values), x, alpha=alpha).sum()

    x = x.astype("float32") if wide else x
    gradients = jax.grad(loss, (0, 1, 2))(A.values, x, 2.0)
    assert (gradients[0].dtype, gradients[1].dtype) == (dtype, x.dtype)
    assert_equal(gradients, ([6, 10, 6], [8, 4], 22))


def test_alpha_times_a_half_cotangent_does_not_overflow(build):
    A, x = build(np.ones((1, 1)), dtype="float16"), jnp.full(1, 2.0**-10, "float16")
    pull_back = jax.vjp(lambda v: spgpu.spmv(A.with_values(v), x, alpha=1024), A.values)[1]
    assert_equal(pull_back(jnp.full(1, 100, "float16")), ([100],))


def test_nan_in_the_padding_reaches_no_gradient(build):
    csr = example("ragged")
    A, x = build(csr), np.arange(45.0)
    padding = padding_of(A)

    def loss(packed, c):
        B = A.with_packed(packed)
        return ((c * B) @ x).sum() + (B / c).sum() + B.diagonal().sum() + B.todense().sum()

    packed, c = jax.grad(loss, (0, 1))(jnp.where(padding, jnp.nan, A.packed), 2.0)
    assert_equal(c, (csr @ x).sum() - csr.sum() / 4)
    assert np.isfinite(packed).all()
    assert not packed[padding].any()


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_gradient_in_beta_at_zero(build, dtype):
    A, x, y = build(np.eye(2)), np.ones(2, dtype), np.array([3.0, 4])
    assert jax.grad(lambda beta: spgpu.spmv(A, x, beta=beta, y=y).sum().real)(0.0) == 7


def test_a_stored_zero_keeps_its_gradient(build):
    A = build(([0.0, 2], [0, 1], [0, 2]))
    assert_equal(jax.grad(lambda v: (A.with_values(v) @ np.array([3.0, 5]))[0])(A.values), [3, 5])


def test_transposition_does_not_conjugate(build):
    A, x = build(np.array([[1 + 2j]])), np.array([3 + 4j])
    gradient = jax.grad(lambda a: (abs(A.with_values(a) @ x) ** 2).sum())(A.values)
    assert_close(gradient, np.array([50 - 100j]))


def test_the_gradient_in_a_whole_matrix(build):
    A = build(np.array([[1.0, 2], [3, 0]]))
    gradient = jax.grad(lambda A: (A @ np.array([3.0, 5])).sum(), allow_int=True)(A)
    assert_equal(A.with_packed(gradient.packed).values, [3, 5, 3])
    with pytest.raises(TypeError, match="only part of a matrix"):
        gradient.todense()


@pytest.mark.parametrize("trained", ["values", "packed"])
def test_adamw_follows_the_masked_dense_model(build, trained, rng):
    csr = example("ragged")
    A, mask = build(csr), densifier(csr)(np.ones(csr.nnz))
    X, target = rng.normal(size=(45, 6)), rng.normal(size=(75, 6))
    optimiser = optax.adamw(0.05, weight_decay=0.1)

    def train(weights, matrix_of):
        def step(carry, _):
            weights, state = carry
            loss, gradient = jax.value_and_grad(
                lambda w: ((matrix_of(w) @ X - target) ** 2).mean()
            )(weights)
            updates, state = optimiser.update(gradient, state, weights)
            return (optax.apply_updates(weights, updates), state), loss

        (weights, _), losses = jax.lax.scan(step, (weights, optimiser.init(weights)), length=50)
        return matrix_of(weights), losses

    B, losses = train(getattr(A, trained), getattr(A, f"with_{trained}"))
    dense, expected = train(jnp.asarray(csr.toarray()), lambda w: w * mask)
    assert losses[-1] < losses[0] / 4
    assert_close((B.todense(), losses), (dense, expected), 1e-8)
    assert_equal(B.coords, A.coords)
