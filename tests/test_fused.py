"""The recurrences' kernels against their JAX versions. Run this file under a memory checker.

A matrix inside a function takes the JAX version. With no GPU, only the lowerings are tested.
"""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import PATTERNS, assert_close, assert_equal, dominant, example, grid, needs_gpu, random

import jax_spgpu as spgpu
from jax_spgpu import _native
from jax_spgpu.linalg import _gmres, bicgstab, cg, jacobi

SOLVED_TOO_SOON = ("one_entry", "no_rows", "no_columns")
fused_solvers = pytest.mark.parametrize("solver", [cg, bicgstab])


def assert_same_steps(solver, A, b, tolerance=1e-9):
    """Four iterations, with Jacobi and without."""
    run = partial(solver, rtol=0, maxiter=4, on_failure="keep")

    @jax.jit
    def both(A, b):
        return [[run(a, b, M=M) for M in (None, jacobi(A))] for a in (A, lambda x: A @ x)]

    for (x, info), (expected, reference) in zip(*both(A, b), strict=True):
        assert_equal(info.iterations, reference.iterations)
        np.testing.assert_allclose(
            x, expected, atol=tolerance * abs(expected).max(), equal_nan=False
        )


@needs_gpu
@fused_solvers
@pytest.mark.parametrize("name", [n for n in PATTERNS if n not in SOLVED_TOO_SOON])
def test_every_pattern(solver, name, rng):
    A = spgpu.hell(dominant(example(name), hermitian=solver is cg))
    assert_same_steps(solver, A, rng.standard_normal(A.shape[0]), 1e-7)


TYPES = [("float16", "float32"), ("bfloat16", "float32"), ("float32", "float64")]
TYPES += [(name, name) for name in ("float32", "complex64", "complex128")]


@needs_gpu
@fused_solvers
@pytest.mark.parametrize(("stored", "dtype"), [*TYPES, ("float32", "complex64")])
@pytest.mark.parametrize("side", [9, 120])
def test_every_pair_of_types_in_a_block_and_in_a_grid(solver, stored, dtype, side, rng):
    A = spgpu.hell(dominant(grid(side), stored, hermitian=solver is cg), dtype=stored)
    assert_same_steps(solver, A.T, random(rng, side**2, dtype), 1000 * np.finfo(dtype).eps)


@needs_gpu
@fused_solvers
@pytest.mark.parametrize(("side", "members"), [(5, 70_000), (32, 300), (130, 40), (400, 2)])
def test_batches_in_shared_memory_in_global_memory_and_in_turn(solver, side, members, rng):
    A = spgpu.hell(dominant(grid(side), hermitian=solver is cg))
    assert_same_steps(solver, A, rng.standard_normal((side**2, members)), 1e-7)


@needs_gpu
@fused_solvers
def test_empty_rows_that_no_hack_holds(solver, rng):
    csr = sp.block_diag([sp.csr_array((5000, 5000)), dominant(grid(9), hermitian=True)])
    assert_same_steps(solver, spgpu.hell(csr), np.r_[np.zeros(5000), rng.standard_normal(81)])


@needs_gpu
@fused_solvers
def test_a_stack_of_patterns_is_one_batch(solver, rng):
    A, b = spgpu.hell(dominant(grid(9), hermitian=True)), rng.standard_normal(81)
    stack = jax.vmap(lambda c: c * A)(jnp.array([1.0, 2]))
    x = jax.vmap(lambda A: solver(A, b, rtol=1e-12)[0])(stack)
    assert_close((A @ x[0], 2 * A @ x[1]), (b, b))


@pytest.mark.parametrize(("depth", "limit", "tolerance"), [(30, 7, 0), (12, 99, 0), (30, 99, 1e-4)])
@pytest.mark.parametrize("outliers", [1, 1e4])
def test_gmres_in_bursts_ends_on_the_same_step(depth, limit, tolerance, outliers, rng):
    a = np.r_[np.linspace(1, 3, 58) + 1j, outliers, 2 * outliers]
    b = rng.standard_normal(60) + 0j
    cycle = partial(_gmres._cycle, lambda v, factor: factor * a * v, depth=depth)
    arguments = b / np.linalg.norm(b), tolerance, limit
    x, steps = jax.jit(partial(cycle, times=_gmres._fusible_gemv, burst=5))(*arguments)
    expected, expected_steps = jax.jit(partial(cycle, times=spgpu.gemv))(*arguments)
    assert steps == expected_steps
    assert_close(x, expected, 1e-9)


def test_a_solve_and_its_gradient_repeat_bit_for_bit(solver, rng):
    A = spgpu.hell(dominant(example("power_law"), hermitian=True), dtype="float32")
    b = rng.standard_normal(A.shape[0], "float32")
    run = jax.jit(jax.value_and_grad(lambda v, A: solver(A.with_values(v), b)[0].sum()))
    first = run(A.values, A)
    assert np.isfinite(first[1]).all()
    for _ in range(10):
        assert_equal(run(A.values, A), first)


@fused_solvers
@pytest.mark.parametrize("name", ["ragged", "few_long_rows"])
def test_an_overwritten_pattern_ends_and_stays_within_its_buffers(solver, name, rng):
    A = spgpu.hell(dominant(example(name), hermitian=True))
    b = rng.standard_normal(A.shape[0])
    for share, high in (0.02, 2**31), (0.3, 300), (1, 2**17):
        words = A.pattern[0]
        noise = rng.integers(-2, high, words.shape).astype(np.int32)
        pattern = jnp.where(rng.random(words.shape) < share, noise, words), A.pattern[1]
        _, info = solver(dataclasses.replace(A, pattern=pattern), b, maxiter=3)
        assert info.iterations <= 3
    assert solver(A, b)[1].converged


@pytest.mark.skipif(_native.cuda is None, reason="built without CUDA")
@fused_solvers
def test_a_batch_and_its_gradient_are_one_call_each(solver):
    def kernels(A, precondition):
        def loss(values):
            matrix = A.with_values(values)
            return solver(matrix, np.ones(9), M=precondition(matrix))[0].sum()

        traced = jax.jit(jax.vmap(jax.value_and_grad(loss))).trace(np.ones((5, A.nnz)))
        return traced.lower(lowering_platforms=("cuda",)).as_text().count("@spgpu_recurrence")

    assert (
        kernels(spgpu.hell(grid(3)), jacobi) == kernels(spgpu.hell(grid(3)).T, lambda _: None) == 2
    )
    assert kernels(spgpu.ell(grid(3)), jacobi) == kernels(spgpu.hell(grid(3)), lambda A: A) == 0
