"""The solvers on sharded matrices, against SciPy and dense derivatives."""

from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, assert_equal, densifier, dominant, grid, poisson
from jax.sharding import AxisType
from meshes import assert_split, make_mesh, on_the_cpu  # noqa: F401
from scipy.sparse.linalg import spsolve

import jax_spgpu as spgpu
from jax_spgpu.linalg import Status, amg, bicgstab, cg, jacobi

# The devices, the type of their axis, and whether the user has set the mesh.
MESHES = {
    "one": (1, AxisType.Explicit, True),
    "auto": (3, AxisType.Auto, False),
    "explicit": (4, AxisType.Explicit, True),
    "unset": (3, AxisType.Explicit, False),
}


@pytest.fixture
def mesh(request):
    devices, axis_type, is_set = MESHES[request.param]
    mesh = make_mesh(devices, axis_type)
    with jax.set_mesh(mesh) if is_set else nullcontext():
        yield mesh


def on_meshes(*names):
    return pytest.mark.parametrize("mesh", names, indirect=True)


@on_meshes("one", "auto", "explicit")
def test_solutions_and_gradients_stay_split(solver, mesh, rng):
    csr = dominant(grid(7), hermitian=solver is cg)
    S, b = spgpu.shard(csr, mesh, "rows"), rng.standard_normal(49)
    padded = np.r_[b, [np.nan] * (S.padded_shape[0] - 49)]

    def loss(values, b, S):
        B = S.with_values(values)
        x, info = solver(B, b, x0=b, rtol=1e-12, M=jacobi(B))
        return x.sum(), (x, info)

    arguments = S.values, jax.device_put(padded, S.values.sharding), S
    program = jax.jit(jax.grad(loss, (0, 1), has_aux=True)).lower(*arguments).compile()
    (in_values, in_b), (x, info) = program(*arguments)
    assert "all-gather" not in program.as_text()
    for array in x, in_values, in_b:
        assert_split(array, mesh)

    A, (rows, cols) = spgpu.hell(csr), csr.tocoo().coords
    expected, adjoint = spsolve(csr, b), spsolve(csr.T, np.ones(49))
    assert_close((S.unpad(x), S.unpad(in_b)), (expected, adjoint), 1e-9)
    assert_close(np.asarray(in_values)[: csr.nnz], -adjoint[rows] * expected[cols], 1e-9)
    assert not np.asarray(x)[49:].any()
    assert not np.asarray(in_b)[49:].any()
    assert info.iterations == solver(A, b, x0=b, rtol=1e-12, M=jacobi(A))[1].iterations


@on_meshes("auto", "unset")
def test_blocks_transposes_and_vmap(solver, mesh, rng):
    csr = dominant(grid(5), "complex128", hermitian=solver is cg)
    S, B = spgpu.shard(csr, mesh, "rows"), rng.standard_normal((25, 2))
    X, info = jax.vmap(lambda c: solver(c * S.T, S.pad(B), rtol=1e-12))(jnp.array([1.0, 2]))
    expected = spsolve(csr.T, B)
    assert_close(S.unpad(X, axis=1), np.stack([expected, expected / 2]), 1e-9)
    assert_equal(info.converged, np.ones((2, 2)))


@on_meshes("explicit")
def test_functions_of_sharded_matrices(solver, mesh, rng):
    csr, b = poisson(5), rng.standard_normal(25)
    S = spgpu.shard(csr, mesh, "rows")
    diagonal = S.diagonal()  # whose padding makes NaN
    for A, M in (S, lambda r: r / diagonal), (lambda x: S @ x, jacobi(S)):
        x, _ = solver(A, S.pad(b), rtol=1e-12, M=M)
        assert_split(x, mesh)
        assert_close(S.unpad(x), spsolve(csr, b), 1e-9)


@pytest.mark.parametrize("rows_type", [AxisType.Auto, AxisType.Explicit])
def test_columns_split_over_another_axis_stay_split(solver, rows_type, rng):
    types = rows_type, AxisType.Explicit
    csr, B = poisson(5), rng.standard_normal((25, 4))
    mesh = jax.make_mesh((2, 2), ("rows", "batch"), types, devices=jax.devices("cpu"))
    with jax.set_mesh(mesh):
        S = spgpu.shard(csr, mesh, "rows")
        X, _ = solver(S, jax.device_put(S.pad(B), jax.P("rows", "batch")), rtol=1e-12)
        assert X.sharding.spec == jax.P("rows", "batch")
        assert_close(S.unpad(X), spsolve(csr, B), 1e-9)


@on_meshes("auto", "explicit")
def test_second_derivatives(mesh, rng):
    csr, b = dominant(grid(3)[:7, :7]), rng.standard_normal(7)
    S, to_dense = spgpu.shard(csr, mesh, "rows"), densifier(csr)

    def curvature(solve):
        gradient = jax.grad(lambda c: (solve(csr.data + c) ** 2).sum())
        return jax.jit(lambda c: (jax.grad(gradient)(c), jax.jvp(gradient, (c,), (c,))))(0.1)

    ours = curvature(lambda v: bicgstab(S.with_values(v), S.pad(b), rtol=1e-13)[0])
    assert_close(ours, curvature(lambda v: jnp.linalg.solve(to_dense(v), b)), 1e-9)


def test_failures_and_mistakes():
    S = spgpu.shard(poisson(5), make_mesh(4), "rows")
    x, info = cg(S, S.pad(np.ones(25)), maxiter=1)
    assert info.status == Status.MAXITER
    assert np.isnan(x).all()
    with pytest.raises(ValueError, match="adds the padding"):
        cg(S, np.ones(25))
    with pytest.raises(ValueError, match="square"):
        cg(spgpu.shard(np.ones((7, 8)), make_mesh(4), "rows"), np.ones(8))
    with pytest.raises(TypeError, match="got Sharded"):
        amg(S)
