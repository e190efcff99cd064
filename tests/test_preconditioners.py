"""Jacobi and multigrid."""

import pickle

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import assert_close, assert_equal, poisson

import jax_spgpu as spgpu
from jax_spgpu.linalg import amg, cg, gmres, jacobi


def test_jacobi_leaves_rows_without_a_diagonal_unscaled(build):
    A = build(([2.0, 0, 5], ([0, 1, 2], [0, 1, 0])), shape=(3, 3))
    assert_equal(jacobi(A)(np.ones(3)), [0.5, 1, 1])
    assert_equal(jax.jit(jacobi)(A)(np.ones((3, 2))), [[0.5, 0.5], [1, 1], [1, 1]])


def test_jacobi_undoes_bad_scaling(solver, rng):
    scales = sp.diags_array(10 ** rng.uniform(0, 2, 100))
    A, b = spgpu.hell(scales @ poisson(10) @ scales), rng.standard_normal(100)
    assert solver(A, b, maxiter=100, M=jacobi(A))[1].converged
    assert not solver(A, b, maxiter=100)[1].converged


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_multigrid_needs_few_iterations_at_any_size(dtype, rng):
    for side in 10, 150:
        A, b = spgpu.hell(poisson(side), dtype=dtype), rng.standard_normal(side**2).astype(dtype)
        x, info = cg(A, b, rtol=1e-4, M=amg(A))
        assert (info.converged, x.dtype) == (True, dtype)
        assert info.iterations <= 12


def test_the_cycle_of_a_hermitian_matrix_is_hermitian_definite_and_repeatable(build, rng):
    phases = sp.diags_array(np.exp(1j * rng.random(900)))
    A = build(phases @ poisson(30) @ phases.conj())
    state = np.random.get_state()[1].copy()
    cycle = np.asarray(amg(A)(np.eye(900)))
    assert_equal(np.random.get_state()[1], state)
    assert_close(cycle, cycle.conj().T)
    assert np.linalg.eigvalsh(cycle).min() > 0
    assert_equal(pickle.loads(pickle.dumps(amg(A)))(np.eye(900)), cycle)


def test_multigrid_serves_an_unsymmetric_solve_and_its_gradient(rng):
    csr = sp.csr_array(
        poisson(40) + sp.diags_array([-0.2, 0.2], offsets=[-1, 0], shape=(1600,) * 2)
    )
    A, b = spgpu.hell(csr.T).T, rng.standard_normal(1600)
    M = amg(A)
    gradient = jax.grad(lambda b: gmres(A, b, rtol=1e-10, maxiter=30, M=M)[0].sum())(b)
    assert_close(gradient @ csr, np.ones(1600), 1e-8)


@pytest.mark.parametrize(
    "csr",
    [sp.diags_array(np.arange(1.0, 2001)), sp.csgraph.laplacian(abs(poisson(40)))],
    ids=["nothing_to_coarsen", "singular"],
)
def test_multigrid_on_degenerate_matrices(csr, rng):
    A = spgpu.hell(csr)
    assert cg(A, csr @ rng.standard_normal(csr.shape[0]), maxiter=20, M=amg(A))[1].converged


def test_bad_matrices_are_refused():
    for make in jacobi, amg:
        with pytest.raises(ValueError, match="A must be square"):
            make(spgpu.hell(np.ones((2, 3))))
        with pytest.raises(TypeError, match=r"convert it with hell\(A\)"):
            make(poisson(2))
    A = spgpu.hell(poisson(2))
    with pytest.raises(TypeError, match="amg needs a concrete A"):
        jax.jit(amg)(A)
    with pytest.raises(ValueError, match="NaN or Inf"):
        amg(A * np.nan)
    with pytest.raises(ValueError, match=r"r must have shape \(4,\)"):
        jacobi(A)(np.ones(3))
