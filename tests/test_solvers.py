"""What the solvers return, and how they say that they failed."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from helpers import assert_close, assert_equal, dominant, example, poisson, random

import jax_spgpu as spgpu
from jax_spgpu.linalg import Status, bicgstab, cg, gmres, jacobi

D, B = np.diag([2.0, 4]), np.array([2.0, 4])


def system(solver, dtype="float64"):
    return dominant(example("ragged"), dtype, hermitian=solver is cg)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_the_solution_matches_the_dense_one(solver, dtype, rng):
    csr, b = system(solver, dtype), random(rng, 75, dtype)
    rtol = 100 * np.finfo(dtype).eps
    x, info = solver(spgpu.hell(csr, dtype=dtype), b, rtol=rtol)
    assert (x.dtype, info.status.dtype) == (dtype, np.int32)
    assert info.converged
    assert info.status == Status.CONVERGED
    assert info.residual <= rtol * np.linalg.norm(b)
    assert_close(x, np.linalg.solve(csr.toarray(), b).astype(dtype), 10 * rtol)


def _by_callback(csr):
    return lambda x: jax.pure_callback(lambda x: csr @ np.asarray(x), x, x)


def _from_rows(csr):
    dense = csr.toarray()
    return spgpu.ELL.from_rows(dense, np.where(dense != 0, np.arange(len(dense)), -1), csr.shape)


OPERATORS = {
    "ell_and_jacobi": lambda csr: (spgpu.ell(csr), jacobi(spgpu.ell(csr))),
    "transposes": lambda csr: (
        spgpu.hell(csr.T).T,
        spgpu.ell(sp.diags_array(1 / csr.diagonal())).T,
    ),
    "from_rows": lambda csr: (_from_rows(csr), jacobi(_from_rows(csr))),
    "functions": lambda csr: (lambda x: csr.toarray() @ x, lambda r: r / csr.diagonal()),
    "callbacks": lambda csr: (_by_callback(csr), _by_callback(sp.diags_array(1 / csr.diagonal()))),
}


@pytest.mark.parametrize("kind", OPERATORS)
def test_every_kind_of_operator_takes_the_same_steps(solver, kind, rng):
    csr, b = system(solver), random(rng, 75)
    expected, reference = solver(spgpu.hell(csr), b, rtol=1e-9, M=jacobi(spgpu.hell(csr)))
    A, M = OPERATORS[kind](csr)
    x, info = solver(A, b, rtol=1e-9, M=M)
    assert info.iterations == reference.iterations
    assert_close(x, expected)
    assert_close(csr @ x, b, 1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_iteration_counts_match_scipy(solver, seed):
    rng = np.random.default_rng(seed)
    csr, steps = poisson(20) + sp.diags_array(rng.random(400) / 10), []
    b = rng.standard_normal(400)
    options = {"restart": 30, "callback_type": "pr_norm"} if solver is gmres else {}
    getattr(scipy.sparse.linalg, solver.__name__)(
        csr, b, rtol=1e-8, callback=steps.append, **options
    )
    slack = 5 if solver is bicgstab else 0  # which rounding steers, and SciPy ends in mid-step
    assert abs(solver(spgpu.hell(csr), b, rtol=1e-8)[1].iterations - len(steps)) <= slack


def test_the_columns_of_a_block_end_each_on_its_own(solver, rng):
    csr = system(solver)
    block = np.stack([random(rng, 75), np.zeros(75), np.full(75, np.nan)], 1)
    x, info = solver(spgpu.hell(csr), block, rtol=1e-12)
    assert_equal(info.status, [Status.CONVERGED, Status.CONVERGED, Status.NONFINITE])
    assert info.iterations[0] > 0 == info.iterations[1] == info.iterations[2]
    assert_close(csr @ x[:, :2], block[:, :2])
    assert np.isnan(x[:, 2]).all()
    assert str(info.status) == "[CONVERGED CONVERGED NONFINITE]"
    assert [str(status) for status in info.status[1:]] == ["CONVERGED", "NONFINITE"]
    assert Status(info.status[2]) in {info.status[2]}
    assert str(info.status + 1) == "[1 1 5]"


def test_too_few_iterations_give_nan_unless_the_iterate_is_kept(solver):
    A = spgpu.hell(D)
    x, info = solver(A, B)
    assert_close(x, np.ones(2))
    assert info.iterations == 2
    x, info = solver(A, B, maxiter=1)
    assert np.isnan(x).all()
    assert (info.converged, info.iterations, f"{info.status}") == (False, 1, "MAXITER")
    assert "status=MAXITER" in repr(info)
    x, info = solver(A, B, maxiter=1, on_failure="keep")
    assert_close(info.residual, np.linalg.norm(B - D @ x))
    assert not info.converged


def test_nothing_to_do_takes_no_iterations(solver):
    for b, x0, expected in [(B, [1, 1], [1, 1]), (0 * B, [1, 1], [0, 0]), (0 * B, None, [0, 0])]:
        x, info = solver(spgpu.hell(D), b, x0)
        assert_equal((x, info.iterations, info.converged), (expected, 0, True))
    x, info = solver(spgpu.hell(np.zeros((0, 0))), np.zeros(0))
    assert (x.shape, info.converged) == ((0,), True)


def test_traced_tolerances_stop_the_solve(solver, rng):
    A, b = spgpu.hell(system(solver)), random(rng, 75)
    run = jax.jit(jax.vmap(lambda r, a, n: solver(A, b, rtol=r, atol=a, maxiter=n)[1]))
    info = run(
        np.array([1e-3, 0, 1e-9, 0]), np.array([0, 1e-3, 0, 0]), np.array([99, 99, 2**40, 3])
    )
    assert_equal(info.converged, [True, True, True, False])
    assert info.iterations[3] < info.iterations[0] < info.iterations[1] < info.iterations[2]
    assert info.residual[1] <= 1e-3


def test_nan_in_any_input_harms_only_its_member(solver):
    A, nan = spgpu.hell(D), [np.nan, 1]
    good = [B, B, [0, 0], [1, 1]]
    members = [good, *([*good[:i], nan, *good[i + 1 :]] for i in range(4)), [nan, 0 * B, *good[2:]]]

    def run(values, b, x0, scales):
        return solver(A.with_values(values), b, x0, M=lambda r: scales * r)

    x, info = jax.vmap(run)(*np.array(members).swapaxes(0, 1))
    assert_close(x[0], np.ones(2))
    assert np.isnan(x[1:]).all()
    assert_equal(info.status, [Status.CONVERGED] + [Status.NONFINITE] * 5)


def test_members_count_their_own_iterations(solver):
    A, values = spgpu.hell(D), np.array([[2.0, 4], [1, 2], [2, 2]])
    x, info = jax.vmap(lambda v: solver(A.with_values(v), B))(values)
    assert_close(x, np.array([[1.0, 1], [2, 2], [1, 2]]))
    assert_equal(info.iterations, [2, 2, 1])


def test_float32_takes_any_scale(solver):
    for in_a, in_b in [(1, 1e-25), (1, 1e20), (1e-25, 1), (1e25, 1), (1e-30, 1e-30), (1e30, 1e37)]:
        x, info = solver(spgpu.hell(in_a * D, dtype="float32"), np.float32(in_b * B))
        assert info.converged
        np.testing.assert_allclose(x, in_b / in_a, rtol=1e-5)
    _, info = solver(spgpu.hell(1e-25 * D, dtype="float32"), np.float32(1e25 * B))
    assert info.status == Status.NONFINITE


def test_a_rotation_needs_two_dimensions():
    A, b = spgpu.hell([[0.0, 1], [-1, 0]]), np.array([1.0, 0])
    for x, info in gmres(A, b, restart=1), bicgstab(A, b):
        assert info.status == Status.BREAKDOWN
        assert np.isnan(x).all()
    assert_close(gmres(A, b, restart=2)[0], np.array([0.0, 1]))


def test_bicgstab_restarts_after_a_breakdown():
    """With b on a Dirichlet row alone, the second residual is orthogonal to the first."""
    a = poisson(6).toarray()
    a[0] = b = np.eye(36)[0]
    assert_close(bicgstab(spgpu.hell(a), b, rtol=1e-12)[0], np.linalg.solve(a, b))


def test_gmres_stays_orthogonal_beside_outliers(rng):
    A = spgpu.hell(sp.diags_array(np.r_[np.linspace(1, 2, 500), 1e3, 1e4, 1e5, 1e6]))
    assert gmres(A, rng.standard_normal(504), rtol=1e-10)[1].iterations <= 20


@pytest.mark.parametrize(
    ("a", "stored", "b", "dtype"),
    [
        ([[2, 1j], [-1j, 2]], "complex128", np.array([3.0, 0]), "complex128"),
        (D, "float32", np.complex64([2j, 4]), "complex64"),
        (D, "float32", B, "float64"),
        (D, "bfloat16", B.astype(jnp.bfloat16), "float32"),
        (D, "float32", [2, 4], "float32"),
    ],
)
def test_types_are_promoted(solver, a, stored, b, dtype):
    x, _ = solver(spgpu.hell(a, dtype=stored), b)
    assert_close(x, np.linalg.solve(a, np.asarray(b).astype(dtype)).astype(dtype), 1e-5)


def test_float32_poisson_ends_at_rounding_with_a_good_solution(solver):
    csr = poisson(300 if solver is not gmres else 100)
    A, b = spgpu.hell(csr, dtype="float32"), np.ones(csr.shape[0], "float32")
    exact = scipy.sparse.linalg.spsolve(csr.tocsc(), b.astype(float))
    x, pull_back, info = jax.vjp(partial(solver, A), b, has_aux=True)
    assert (info.status, info.converged) == (Status.ROUNDING, True)
    np.testing.assert_allclose(info.residual, np.linalg.norm(b - A @ x), rtol=1e-4)
    assert_close((x, *pull_back(b)), (exact.astype("float32"),) * 2, 1e-4)
    x, info = solver(A, b, rtol=1e-7)
    assert (info.status, info.converged) == (Status.ROUNDING, False)
    assert_close(x, exact.astype("float32"), 1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_singular_system_gives_nan(solver, seed):
    links = abs(poisson(12))
    links.data = np.random.default_rng(seed).uniform(1, 1 + seed, links.nnz)
    A = spgpu.hell(sp.csgraph.laplacian(links + links.T), dtype="float32")
    x, info = solver(A, np.ones(144, "float32"))
    assert np.isnan(x).all()
    assert info.status in (Status.BREAKDOWN, Status.MAXITER)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"A": D}, TypeError, r"pass hell\(A\)"),
        ({"A": spgpu.hell(np.ones((2, 3)))}, ValueError, r"A must have shape \(2, 2\)"),
        ({"A": lambda x: x[:1]}, ValueError, "A must map a vector"),
        ({"b": np.ones((2, 2, 2))}, ValueError, "b must have shape"),
        ({"x0": np.ones(3)}, ValueError, "x0 must have shape"),
        ({"x0": 1j * B}, TypeError, "x0 is complex"),
        ({"M": sp.eye_array(2)}, TypeError, r"pass hell\(M\)"),
        ({"M": lambda r: 1j * r}, TypeError, "M is complex"),
        ({"rtol": -1}, ValueError, "rtol must be zero or more"),
        ({"rtol": np.ones(2)}, TypeError, "rtol must be a number"),
        ({"atol": np.nan}, ValueError, "atol must be zero or more"),
        ({"maxiter": 1.5}, TypeError, "maxiter must be a real integer"),
        ({"on_failure": "raise"}, ValueError, "on_failure must be one of"),
        ({"restart": 0}, ValueError, "restart must be a constant integer"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        gmres(**{"A": spgpu.hell(D), "b": B} | change)
