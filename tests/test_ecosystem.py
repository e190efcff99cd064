"""Our matrices in Lineax, Diffrax and JAX's own iterative methods."""

import diffrax
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from helpers import assert_close, densifier, dominant, example, grid, poisson, random
from jax.experimental.sparse.linalg import lobpcg_standard

import jax_spgpu as spgpu
from jax_spgpu.linalg import as_lineax

TIGHT = {"rtol": 1e-12, "atol": 1e-12}
TALL = sp.csr_array(sp.vstack([dominant(grid(3), "complex128"), grid(3)[:4]]))
LINEAX_CASES = {
    "cg": (lx.CG(**TIGHT), dominant(grid(3), hermitian=True), lx.positive_semidefinite_tag),
    "bicgstab": (lx.BiCGStab(**TIGHT), dominant(grid(3)), ()),
    "gmres": (lx.GMRES(**TIGHT), dominant(grid(3), "complex128"), ()),
    "lsmr": (lx.LSMR(**TIGHT), TALL, ()),
    "normal_cg_on_a_wide_matrix": (lx.Normal(lx.CG(**TIGHT)), sp.csr_array(TALL.real.T), ()),
    "tridiagonal": (lx.Tridiagonal(), dominant(grid(3)[:3, :3]), [lx.tridiagonal_tag]),
}


@pytest.mark.parametrize("case", LINEAX_CASES)
def test_lineax_solves_and_differentiates(case, rng):
    method, csr, tags = LINEAX_CASES[case]
    csr.sum_duplicates()
    A, b = spgpu.hell(csr), random(rng, csr.shape[0], csr.dtype)

    def gradients(solve):
        loss = jax.value_and_grad(lambda *arguments: (abs(solve(*arguments)) ** 2).sum(), (0, 1))
        return jax.jit(loss)(csr.data, b)

    ours = gradients(
        lambda v, b: lx.linear_solve(as_lineax(A.with_values(v), tags), b, method).value
    )
    assert_close(ours, gradients(lambda v, b: jnp.linalg.pinv(densifier(csr)(v)) @ b), 1e-8)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("tag", [lx.diagonal_tag, lx.positive_semidefinite_tag, ()])
def test_tags_imply_what_they_do_in_lineax(tag, dtype):
    a = jnp.eye(3, dtype=dtype)
    for question in lx.is_symmetric, lx.is_tridiagonal, lx.is_diagonal:
        assert question(as_lineax(spgpu.hell(a), tag)) == question(lx.MatrixLinearOperator(a, tag))


def test_lineax_never_gets_a_dense_matrix():
    operator = as_lineax(spgpu.ell(example("ragged")))
    assert lx.materialise(operator) is operator
    with pytest.raises(TypeError, match="pass an iterative solver"):
        lx.linear_solve(operator, jnp.ones(75), lx.QR())


@pytest.mark.parametrize("method", ["cg", "bicgstab", "gmres"])
def test_jax_scipy_takes_a_matrix_as_it_is(method, rng):
    csr, b = dominant(grid(3), hermitian=True), random(rng, 9)
    A, solve = spgpu.hell(csr), getattr(jax.scipy.sparse.linalg, method)
    ours = jax.grad(lambda v: solve(A.with_values(v), b, tol=1e-12)[0].sum())
    dense = jax.grad(lambda v: jnp.linalg.solve(densifier(csr)(v), b).sum())
    assert_close(jax.jit(ours)(csr.data), dense(csr.data), 1e-8)


def test_lobpcg_finds_the_largest_eigenvalues(rng):
    csr = dominant(grid(6), hermitian=True)
    A = spgpu.hell(csr)
    values, _, _ = lobpcg_standard(lambda X: A @ X, rng.standard_normal((36, 3)))
    assert_close(values, np.linalg.eigvalsh(csr.toarray())[:-4:-1], 1e-8)


def test_diffrax_integrates_and_differentiates_diffusion(rng):
    csr, start = poisson(3), random(rng, 9)
    A = spgpu.hell(csr)

    def heat_left(rate):
        term = diffrax.ODETerm(lambda t, y, A: -A @ y)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.02, start, rate * A).ys.sum()

    end = scipy.linalg.expm(-csr.toarray()) @ start
    assert_close(jax.value_and_grad(heat_left)(1.0), (end.sum(), -(csr @ end).sum()), 1e-7)
