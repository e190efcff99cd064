"""`vmap` in every operand, nested, and with gradients inside and outside it."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import assert_equal, densifier, example, random

import jax_spgpu as spgpu

CSR = example("ragged")
to_dense = densifier(CSR)


def value_and_gradients(function, arguments):
    def loss(*arguments):
        out = function(*arguments)
        return (out**2).sum(), out

    return jax.jit(jax.grad(loss, range(len(arguments)), has_aux=True))(*arguments)


def stacked(rng, shapes, *nestings):
    """Operands for `vmap`s with these `in_axes`, from the innermost out."""
    for size, axes in enumerate(nestings, start=2):
        pairs = zip(shapes, axes, strict=True)
        shapes = [s if axis is None else (*s[:axis], size, *s[axis:]) for s, axis in pairs]
    return [random(rng, shape) for shape in shapes]


def assert_same_when_mapped(ours, dense, shapes, nestings, rng):
    for axes in nestings:
        ours, dense = jax.vmap(ours, axes), jax.vmap(dense, axes)
    arguments = stacked(rng, shapes, *nestings)
    assert_equal(value_and_gradients(ours, arguments), value_and_gradients(dense, arguments))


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


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def test_attention_heads_need_little_memory(build, rng):
    nodes, edges, heads = 20_000, 40_000, 8
    A = build((np.ones(edges, "float32"), rng.integers(0, nodes, (2, edges))), (nodes, nodes))

    def loss(values, A, X):
        return (jax.vmap(lambda v: A.with_values(v) @ X)(values) ** 2).sum()

    values, X = jnp.ones((heads, A.nnz), "float32"), jnp.ones((nodes, 8), "float32")
    assert temporary_bytes(jax.grad(loss), values, A, X) < 30e6


@pytest.mark.parametrize(
    "nestings", list(itertools.product([(None, 0), (0, None), (0, 0)], repeat=2))
)
def test_no_rule_copies_the_pattern_or_an_entry_for_each_column(nestings, rng):
    A = spgpu.hell(sp.random_array((300, 300), density=0.5, random_state=rng), dtype="float32")
    shapes = [A.packed.shape, (300, 16)]

    def loss(packed, X, A):
        def multiply(packed, X):
            return A.with_packed(packed) @ X

        for axes in nestings:
            multiply = jax.vmap(multiply, axes)
        return (multiply(packed, X) ** 2).sum()

    packed, X = (a.astype("float32") for a in stacked(rng, shapes, *nestings))
    results = 6 * 300 * 16 * 4
    assert temporary_bytes(jax.grad(loss, (0, 1)), packed, X, A) < packed.nbytes + 6 * results
