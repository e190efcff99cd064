"""`vmap` in every operand, nested, and with gradients inside and outside it."""

import re

import jax
import numpy as np
import pytest
from helpers import assert_equal, assert_same_when_mapped, densifier, example, random

import jax_spgpu as spgpu

CSR = example("ragged")
to_dense = densifier(CSR)


@pytest.mark.parametrize(
    "nestings",
    [
        *([tuple(0 if i == j else None for j in range(5))] for i in range(5)),
        [(1, 1, 0, 0, 1)],
        [(0, None, None, None, None), (None, 0, None, None, None)],
        [(None, 2, None, None, 0), (0, 0, None, 0, None)],
        [(0, None, None, None, None), (0, 0, None, None, None), (None, None, 0, None, 1)],
    ],
    ids=str,
)
@pytest.mark.parametrize("trans", ["N", "T"])
def test_spmv_mapped_over_any_operands(build, trans, nestings, rng):
    A = build(CSR)
    m, n = A.shape if trans == "N" else A.T.shape

    def ours(values, x, alpha, beta, y):
        return spgpu.spmv(A.with_values(values), x, alpha=alpha, beta=beta, y=y, trans=trans)

    def dense(values, x, alpha, beta, y):
        return alpha * ((to_dense(values) if trans == "N" else to_dense(values).T) @ x) + beta * y

    assert_same_when_mapped(ours, dense, [(A.nnz,), (n, 2), (), (), (m, 2)], nestings, rng)


@pytest.mark.parametrize("nestings", [[(0, None)], [(2, 1)], [(0, None), (None, 0)]], ids=str)
def test_sddmm_mapped_over_either_factor(build, nestings, rng):
    A, coords = build(CSR), CSR.tocoo().coords
    ours, dense = (lambda u, v: spgpu.sddmm(A, u, v).values), (lambda u, v: (u @ v.T)[coords])
    assert_same_when_mapped(ours, dense, [(75, 3), (45, 3)], nestings, rng)


def test_a_gradient_for_each_example(build, rng):
    A, xs = build(CSR), random(rng, (4, 45))

    def gradients(matrix_of):
        gradient = jax.grad(lambda v, x: ((matrix_of(v) @ x) ** 2).sum(), (0, 1))
        return jax.vmap(gradient, (None, 0))(CSR.data, xs)

    assert_equal(gradients(A.with_values), gradients(to_dense))


def test_shared_values_sum_their_gradients(build):
    A, xs = build(np.diag([2.0, 4])), np.array([[1.0, 2], [3, 4]])
    gradient = jax.grad(lambda v: jax.vmap(lambda x: A.with_values(v) @ x)(xs).sum())(A.values)
    assert_equal(gradient, [4, 6])


def test_a_stack_of_matrices_works_only_under_vmap(build, rng):
    A, values, x = build(CSR), random(rng, (3, CSR.nnz)), random(rng, 45)
    stack, dense = jax.vmap(A.with_values)(values), jax.vmap(to_dense)(values)
    results = jax.vmap(lambda B: (B @ x @ B, B.T.todense(), (2 * B).values))(stack)
    assert_equal(results, (jax.vmap(lambda b: b @ x @ b)(dense), dense.mT, 2 * values))
    for use in (lambda B: B @ x, lambda B: B.values, lambda B: B.todense(), lambda B: 2 * B):
        with pytest.raises(ValueError, match="stack of matrices"):
            use(stack)


@pytest.mark.parametrize("size", [0, 70_000])
def test_batches_of_no_members_and_of_more_than_one_grid(build, size, rng):
    A, values = build(np.diag([2.0, 4])), random(rng, (size, 2))
    x = np.array([1.0, 3])
    assert_equal(jax.vmap(lambda v: A.with_values(v) @ x)(values), values * x[None])


@pytest.mark.parametrize("x_axis", [None, 0])
def test_a_batch_of_values_is_one_launch_and_so_is_each_gradient(build, x_axis):
    A = build(CSR)
    packed, x = np.ones((16, A.packed.size)), np.ones((45, 3) if x_axis is None else (16, 45, 3))
    mapped = jax.vmap(lambda packed, x: A.with_packed(packed) @ x, (0, x_axis))

    def launches(function):
        program = jax.jit(function).lower(packed, x).as_text()
        assert "stablehlo.while" not in program
        assert not re.search(r"tensor<16x[\dx]*i32>", program)  # a copy of the pattern for each
        return sorted(re.findall(r"custom_call @spgpu_(product|sample)", program))

    assert launches(mapped) == ["product"]
    assert launches(jax.grad(lambda *a: mapped(*a).sum(), 0)) == ["sample"]
    assert launches(jax.grad(lambda *a: mapped(*a).sum(), 1)) == ["product"]
