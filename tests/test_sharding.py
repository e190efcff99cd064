"""A replicated matrix beside sharded operands, on several CPU devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, assert_equal, densifier, example, random
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from meshes import on_the_cpu  # noqa: F401

import jax_spgpu as spgpu

CSR = example("ragged")
to_dense = densifier(CSR)


def make_mesh(*types):
    shape = (4,) if len(types) == 1 else (2, 2)
    return jax.make_mesh(shape, ("i", "j")[: len(types)], types, devices=jax.devices("cpu"))


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_scan_inside_shard_map(build, axis_type, check_vma):
    D, mesh = build(np.diag([2.0, 4])), make_mesh(axis_type)

    def twice(values, x):
        return jax.lax.scan(lambda x, _: (D.with_values(values) @ x, None), x, length=2)[0]

    run = jax.shard_map(
        twice, mesh=mesh, in_specs=(P(), P("i")), out_specs=P("i"), check_vma=check_vma
    )
    x = jax.device_put(np.ones(8), NamedSharding(mesh, P("i")))
    values = np.array([2.0, 4])
    with jax.set_mesh(mesh):
        assert_equal(jax.jit(run)(values, x), [4, 16] * 4)
        assert_equal(jax.jit(jax.grad(lambda v, x: run(v, x).sum()))(values, x), [16, 32])


def test_every_operation_inside_shard_map(build, rng):
    A, mesh = build(CSR), make_mesh(AxisType.Auto)
    values, X, y = CSR.data, random(rng, (45, 8)), random(rng, (75, 2))

    def ours(A, values, X, y):
        B = A.with_values(values)
        out = spgpu.spmv(B, X, alpha=values[0], beta=X[0, 0], y=y)
        return (spgpu.sddmm(B, out, X) * values[1]).T @ out + B.sum() + B.diagonal().sum()

    def dense(_, values, X, y):
        b = to_dense(values)
        out = values[0] * (b @ X) + X[0, 0] * y
        sampled = (out @ X.T) * to_dense(np.ones(CSR.nnz))
        return (sampled * values[1]).T @ out + b.sum() + b.diagonal().sum()

    def run(function):
        specs = {"in_specs": (P(), P(), P(None, "i"), P()), "out_specs": P(None, "i")}
        mapped = jax.shard_map(function, mesh=mesh, **specs)
        loss = jax.value_and_grad(lambda *a: mapped(A, *a).sum(), (0, 1, 2))
        return jax.jit(loss)(values, X, y)

    assert_equal(run(ours), run(dense))


CASES = {
    "columns": (lambda M, v, x: M(v) @ x, P(), (45, 8), P(None, "i")),
    "batch": (lambda M, v, x: M(v) @ x, P(), (4, 45, 2), P("j", None, "i")),
    "from_the_left": (lambda M, v, x: x @ M(v), P(), (8, 75), P(("i", "j"))),
    "vmap": (lambda M, v, x: jax.vmap(lambda x: M(v) @ x)(x), P(), (8, 45), P("i")),
    "values": (lambda M, v, x: jax.vmap(lambda v: M(v) @ x)(v), P("i"), (45, 2), P(None, "j")),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_operands(build, axis_type, case, rng):
    function, values_spec, shape, spec = CASES[case]
    A, mesh = build(CSR), make_mesh(axis_type, axis_type)
    values, x = random(rng, (*[4] * len(values_spec), A.nnz)), random(rng, shape)

    def gradients(matrix_of):
        return jax.value_and_grad(lambda v, x: (function(matrix_of, v, x) ** 2).sum(), (0, 1))

    expected = gradients(to_dense)(values, x)
    with jax.set_mesh(mesh):
        arguments = (A, jax.device_put(values, values_spec), jax.device_put(x, spec))
        program = jax.jit(lambda A, *a: gradients(A.with_values)(*a)).lower(*arguments).compile()
        assert_equal(program(*arguments), expected)
    if axis_type == AxisType.Explicit:
        assert "all-gather" not in program.as_text()


def test_a_vector_split_along_its_length_is_gathered(build, rng):
    dense, mesh = random(rng, (8, 12)), make_mesh(AxisType.Explicit)
    A, x = build(dense), jax.device_put(np.arange(12.0), NamedSharding(mesh, P("i")))
    with jax.set_mesh(mesh):
        value, gradient = jax.value_and_grad(lambda x: jnp.sum(A @ x))(x)
    assert_equal((value, gradient), ((dense @ np.arange(12)).sum(), dense.sum(0)))
    assert gradient.sharding.spec == P("i")


def test_values_and_indices_split_by_rows_are_gathered(build):
    dense, x = np.arange(1.0, 17).reshape(8, 2), np.array([1.0, 10])
    A = build(dense)
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        values, indices = jax.device_put((dense, np.tile([0, 1], (8, 1))), P("i"))
        E = spgpu.ELL.from_rows(values, indices, (8, 2))
        split = A.with_packed(jax.device_put(A.packed, P("i")))
        for B in (E, E.with_values(values.ravel()), A.with_values(values.ravel()), split):
            assert_equal((B @ x, B.todense(), B.values), (dense @ x, dense, dense.ravel()))


def test_values_with_a_reduced_spec(build, rng):
    A, X = build(CSR), random(rng, (45, 8))
    with jax.set_mesh(make_mesh(AxisType.Explicit)):

        def loss(values, X):
            return (A.with_values(jax.reshard(values, P(reduced={"i"}))) @ X).sum()

        gradient = jax.jit(jax.grad(loss))(*jax.device_put((CSR.data, X), (P(), P(None, "i"))))
    assert_equal(gradient, X.sum(1)[CSR.indices])


@pytest.mark.parametrize("format", ["hell", "ell", "from_rows"])
def test_entrywise_methods_with_operands_split_over_devices(format, rng):
    indices = np.arange(8)[:, None] + np.array([[0, 1, 3]])
    A = spgpu.ELL.from_rows(np.ones((8, 3)), indices % 8, (8, 8))
    A = A if format == "from_rows" else getattr(spgpu, format)(A)
    values, d = random(rng, (4, A.nnz)), random(rng, 8)

    def head(A, values, d):
        B = A.with_values(values)
        return (B.with_diagonal(d).softmax() - B.scale(d, d)).softmax(0) @ d

    heads = jax.vmap(head, (None, 0, None))

    def gradients(function, *arguments):
        return jax.jit(jax.grad(lambda *a: (function(*a) ** 2).sum(), (1, 2)))(*arguments)

    first = values[0]
    expected, expected_of_first = gradients(heads, A, values, d), gradients(head, A, first, d)
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        A, values = jax.device_put((A, values), (P(), P("i")))
        assert_close(gradients(heads, A, values, d), expected)
        mapped = jax.shard_map(heads, in_specs=(P(), P("i"), P()), out_specs=P("i"))
        assert_close(gradients(mapped, A, values, d), expected)
        assert_close(gradients(head, A, *jax.device_put((first, d), P("i"))), expected_of_first)
