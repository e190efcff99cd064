"""The solvers under every transformation, against a dense solve."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import (
    assert_close,
    assert_equal,
    assert_same_derivatives,
    assert_same_when_mapped,
    densifier,
    dominant,
    grid,
    poisson,
    random,
)
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from meshes import make_mesh

import jax_spgpu as spgpu
from jax_spgpu.linalg import bicgstab, cg, gmres, jacobi

D, B = np.diag([2.0, 4]), np.array([2.0, 4])
close = partial(assert_close, tolerance=1e-9)


def dense_solver(csr):
    return lambda values, b: jnp.linalg.solve(densifier(csr)(values), b)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_first_and_second_derivatives(solver, dtype, rng):
    csr = dominant(grid(3), dtype, hermitian=solver is cg)
    A = spgpu.hell(csr)

    def ours(values, b):
        matrix = A.with_values(values)
        return solver(matrix, b, b, rtol=1e-13, atol=1e-12, M=jacobi(matrix))[0]

    arguments = csr.data, random(rng, 9, dtype)
    assert_same_derivatives(ours, dense_solver(csr), *arguments, compare=close)


def test_reverse_mode_to_third_order(solver, rng):
    csr, b = dominant(grid(2), hermitian=True), random(rng, 4)
    A, dense = spgpu.hell(csr), dense_solver(csr)

    def derivatives(solve):
        def loss(c, d):
            return (solve(csr.data + c * (csr.data > 4), d * b) ** 2).sum()

        mixed = jax.grad(jax.grad(jax.grad(loss, 0), 1), 0)
        return jax.jit(lambda c, d: (mixed(c, d), jax.grad(jax.grad(loss, 1), 1)(c, d)))(1.0, 2.0)

    ours = derivatives(lambda v, b: solver(A.with_values(v), b, b, rtol=1e-13, atol=1e-12)[0])
    close(ours, derivatives(dense))


def test_the_hessian_of_cg_holds_for_unsymmetric_changes(rng):
    csr, b = dominant(grid(2), hermitian=True), random(rng, 4)
    A, dense = spgpu.ell(csr), dense_solver(csr)
    ours = jax.jit(jax.hessian(lambda v: cg(A.with_values(v), b, rtol=1e-13)[0].sum()))
    close(ours(csr.data), jax.hessian(lambda v: dense(v, b).sum())(csr.data))


@pytest.mark.parametrize("nestings", [[(0, None)], [(None, 1)], [(0, 0), (None, 0)]])
def test_nested_batches_and_their_gradients(nestings, rng):
    csr = dominant(grid(3))
    A, dense = spgpu.hell(csr), dense_solver(csr)
    assert_same_when_mapped(
        lambda v, b: bicgstab(A.with_values(csr.data + v / 10), b, rtol=1e-13)[0],
        lambda v, b: dense(csr.data + v / 10, b),
        [(csr.nnz,), (9, 2)],
        nestings,
        rng,
        compare=close,
    )


def test_a_function_is_differentiated_in_what_it_closes_over(solver, rng):
    a, b = dominant(grid(3), hermitian=solver is cg).toarray(), random(rng, 9)

    def ours(shift, b):
        return solver(lambda x: a @ x + shift * x, b, rtol=1e-13, M=lambda r: r / shift)[0] @ b

    def dense(shift, b):
        return jnp.linalg.solve(a + shift * np.eye(9), b) @ b

    close(jax.grad(jax.jit(ours), (0, 1))(2.0, b), jax.grad(dense, (0, 1))(2.0, b))


def test_a_transposed_solve_gets_the_transposed_preconditioner(rng):
    a, b = dominant(grid(3)).toarray(), random(rng, 9)
    inverse = np.linalg.inv(a)
    for M in spgpu.hell(inverse), lambda r: inverse @ r:
        solve = partial(gmres, spgpu.hell(a), M=M, maxiter=1)
        close(jax.linear_transpose(lambda b, solve=solve: solve(b)[0], b)(b), (b @ inverse,))


def test_a_solve_can_be_another_solves_operator(rng):
    csr, b = poisson(3), random(rng, 9)
    A = spgpu.hell(csr)

    def loss(values):
        return cg(lambda x: cg(A.with_values(values), x, rtol=1e-14)[0], b, rtol=1e-12)[0].sum()

    close(jax.jit(jax.grad(loss))(csr.data), b[csr.indices])


def test_derivatives_start_from_zero_and_ignore_atol(solver):
    A, b = spgpu.hell(D, dtype="float32"), np.float32(B)

    @jax.jit
    def gradients(scale, x0, atol):
        def loss(b, x0, M):
            return scale * solver(A, b, x0, atol=atol, M=M)[0].sum()

        return jax.grad(loss, (0, 1, 2))(b, x0, jacobi(A))

    for scale in np.float32([1e-25, 1e-6, 1, 1e20]):
        for x0, atol in [(0 * b, 0.0), (0 * b, 1e-4), (b / b, 0.0)]:
            in_b, in_x0, in_M = gradients(scale, x0, atol)
            np.testing.assert_allclose(in_b, scale * np.array([0.5, 0.25]), rtol=1e-5)
            assert_equal((in_x0, in_M.scales), ([0, 0], [0, 0]))
    _, tangent = jax.jvp(lambda b: solver(A, b, b, rtol=0, atol=1e-4)[0], (b,), (1e-9 * b,))
    np.testing.assert_allclose(tangent, 1e-9, rtol=1e-5)


@pytest.mark.parametrize("setting", ["x0", "rtol", "M", "function M"])
def test_the_derivative_in_a_setting_alone_is_zero(solver, setting):
    A = spgpu.hell(D)

    def solve(t):
        settings = {
            "x0": {"x0": t * B},
            "rtol": {"rtol": t * 1e-9},
            "M": {"M": t * A},
            "function M": {"M": lambda r: t * r},
        }
        return solver(A, B, **settings[setting])[0].sum()

    close(jax.jvp(solve, (1.0,), (1.0,)), (2.0, 0.0))
    assert jax.grad(solve)(1.0) == 0


def test_a_failed_derivative_is_nan(solver):
    x, pull_back = jax.vjp(lambda b: solver(spgpu.hell(D), b, maxiter=1)[0], np.array([2.0, 0]))
    assert_close(x, np.array([1.0, 0]))
    assert np.isnan(pull_back(np.ones(2))[0]).all()


def test_memory_does_not_grow_with_the_iterations(solver):
    A, b = spgpu.hell(poisson(60)), np.ones(3600)

    def loss(values, A):
        return solver(A.with_values(values), b, maxiter=10**6)[0].sum()

    compiled = jax.jit(jax.grad(loss)).lower(A.values, A).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100 * b.nbytes + (16 << 20)


def test_time_steps_under_scan_and_checkpoint(rng):
    csr, b = sp.csr_array(poisson(3) + sp.eye_array(9)), random(rng, 9)
    A = spgpu.hell(csr)

    def gradient(solve):
        def loss(values):
            step = jax.checkpoint(lambda x, _: (solve(values, x), None))
            return (jax.lax.scan(step, b, length=3)[0] ** 2).sum()

        return jax.jit(jax.grad(loss))(csr.data)

    ours = gradient(lambda v, x: cg(A.with_values(v), x, x, rtol=1e-13)[0])
    close(ours, gradient(dense_solver(csr)))


@pytest.mark.parametrize("varying", [0, 1])
def test_each_shard_solves_its_own_system(solver, varying, rng):
    csr = dominant(grid(3), hermitian=True)
    arguments = [csr.data, random(rng, 9)]
    arguments[varying] = np.concatenate([c * arguments[varying] for c in range(1, 5)])
    mesh = jax.make_mesh((4,), ("i",), (AxisType.Auto,), devices=jax.devices("cpu"))
    specs = tuple(P("i") if index == varying else P() for index in range(2))

    def gradients(solve):
        run = jax.shard_map(solve, mesh=mesh, in_specs=specs, out_specs=P("i"))
        return jax.jit(jax.value_and_grad(lambda *a: (run(*a) ** 2).sum(), (0, 1)))(*arguments)

    with jax.default_device(jax.devices("cpu")[0]):
        A = spgpu.hell(csr)
        ours = gradients(lambda v, b: solver(A.with_values(v), b, rtol=1e-13)[0])
        inverse = lambda v: jnp.linalg.inv(densifier(csr)(v))  # noqa: E731
        close(ours, gradients(lambda v, b: inverse(v) @ b))


def test_a_batch_sharded_over_an_explicit_mesh(solver, rng):
    csr, block = dominant(grid(3), hermitian=True), random(rng, (9, 8))
    mesh = make_mesh(4, AxisType.Explicit)
    with jax.default_device(jax.devices("cpu")[0]):
        A, diagonal = spgpu.hell(csr), spgpu.hell(np.diag([1.0, 2, 4, 8]))
    with jax.set_mesh(mesh):
        x, _ = solver(A, jax.device_put(block, P(None, "rows")), rtol=1e-13)
        y, _ = solver(diagonal, jax.device_put(np.ones(4), P("rows")))
    close(y, np.array([1, 0.5, 0.25, 0.125]))
    assert x.sharding.spec == P(None, "rows")
    close(csr @ np.asarray(x), block)


@pytest.mark.parametrize("split", ["A", "x0", "rtol"])
def test_a_batch_over_an_explicit_mesh_may_share_its_right_side(solver, split):
    mesh = make_mesh(4, AxisType.Explicit)
    with jax.default_device(jax.devices("cpu")[0]):
        A = spgpu.hell(D)
    scales = np.arange(1.0, 5)

    def solve(t):
        own = {"A": t * A, "x0": t * B, "rtol": t * 1e-12}
        return solver(**{"A": A, "b": B, split: own[split]})[0]

    with jax.set_mesh(mesh):
        x = jax.vmap(solve)(jax.device_put(scales, P("rows")))
    close(x, np.ones((4, 2)) / (scales[:, None] if split == "A" else 1))
