"""Matrices split by rows over 1, 3 and 4 CPU devices, against SciPy."""

import copy
import pickle
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import (
    DTYPES,
    PATTERNS,
    assert_equal,
    assert_same_derivatives,
    assert_same_when_mapped,
    densifier,
    example,
    random,
    unlike_blocks,
    with_random_values,
)
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from meshes import assert_split, make_mesh, on_the_cpu  # noqa: F401

import jax_spgpu as spgpu

CSR = example("ragged")


def with_nan_padding(S, x):
    padded = np.full((len(S.pad(x)), *x.shape[1:]), np.nan, x.dtype)
    padded[: len(x)] = x
    return padded


@jax.jit
def everything(S, x, y, values):
    def loss(values, x):
        return (S.with_values(values) @ x * jnp.nan_to_num(y)).sum()

    gradients = jax.grad(loss, (0, 1))(values, x)
    return S @ x, S.T @ y, S.with_values(values) @ x, *gradients, S.values, *S.coords, S.diagonal()


def assert_like_scipy(csr, mesh, rng, columns=()):
    S, (rows, cols) = spgpu.shard(csr, mesh, "rows"), csr.tocoo().coords
    x, y = (random(rng, (length, *columns)) for length in csr.shape[::-1])
    other = with_random_values(csr, seed=4)
    values = np.r_[other.data, [np.nan] * (len(S.values) - csr.nnz)]
    results = everything(S, with_nan_padding(S, x), with_nan_padding(S, y), values)
    sampled = (y[rows] * x[cols]).sum(tuple(range(1, x.ndim)))
    expected = csr @ x, csr.T @ y, other @ x, sampled, other.T @ y, csr.data, rows, cols
    for result, wanted in zip(results, (*expected, csr.diagonal()), strict=True):
        assert_split(result, mesh)
        result = np.asarray(result)
        assert_equal(result[: len(wanted)], wanted)
        assert (result[len(wanted) :] == (-1 if result.dtype.kind == "i" else 0)).all()
    return S


@pytest.mark.parametrize(("name", "devices"), [(n, 3 + i % 2) for i, n in enumerate(PATTERNS)])
def test_every_pattern(name, devices, rng):
    assert_like_scipy(example(name), make_mesh(devices), rng)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("devices", [1, 3, 4])
def test_blocks_on_every_mesh(devices, axis_type, rng):
    mesh = make_mesh(devices, axis_type)
    with jax.set_mesh(mesh):
        assert_like_scipy(CSR, mesh, rng, columns=(3,))


def test_shards_with_unlike_layouts_share_one_program(rng):
    S = assert_like_scipy(unlike_blocks(), make_mesh(4), rng)
    assert S.local.layout.walks[0].workspace_rows > S.local.layout.walks[0].listed_columns > 0


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes_with_empty_shards(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, (9, 60)[seed % 2], 2)
    kept = rng.random(shape) < rng.random() * (np.arange(shape[0]) > shape[0] // 3)[:, None]
    assert_like_scipy(with_random_values(sp.csr_array(kept)), make_mesh(3 + seed // 3), rng)


@pytest.fixture(params=["auto", "explicit", "explicit, not set"])
def mesh(request):
    mesh = make_mesh(4, AxisType.Auto if request.param == "auto" else AxisType.Explicit)
    with jax.set_mesh(mesh) if request.param == "explicit" else nullcontext():
        yield mesh


def test_methods_called_eagerly(mesh, rng):
    csr = example("ragged", "complex128")
    S, a = spgpu.shard(csr, mesh, "rows"), csr.toarray()
    x, y = random(rng, (2, 45, 3)), random(rng, (2, 75))
    assert (S.shape, S.padded_shape, S.T.shape, S.nnz) == ((75, 45), (76, 48), (45, 75), csr.nnz)
    assert_equal(S.unpad((2 * -S / 4) @ S.pad(x, axis=1), axis=-2), -a / 2 @ x)
    assert_equal(S.unpad(S.pad(y, axis=1) @ S, axis=1), y @ a)
    assert_equal(S.unpad(S.H @ S.pad(jnp.asarray(y[0]))), a.conj().T @ y[0])
    assert_equal(S.unpad(S.T.diagonal()), a.diagonal())
    assert_equal(copy.deepcopy(S).with_values(csr.data.real).T.to_scipy().toarray(), a.real.T)


def test_derivatives_and_vmap(mesh, rng):
    S, to_dense = spgpu.shard(CSR, mesh, "rows"), densifier(CSR)

    def ours(values, x):
        B = S.with_values(values) * x[0]
        return S.unpad(B.T @ (B @ S.pad(x)) + B.diagonal())

    def dense(values, x):
        b = to_dense(values) * x[0]
        return b.T @ (b @ x) + b.diagonal()

    assert_same_derivatives(ours, dense, CSR.data, random(rng, 45))
    assert_same_when_mapped(ours, dense, [(CSR.nnz,), (45,)], [(None, 1), (0, None)], rng)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_columns_split_over_another_axis(axis_type, rng):
    mesh = jax.make_mesh((2, 2), ("batch", "rows"), (axis_type,) * 2, devices=jax.devices("cpu"))
    X = random(rng, (45, 4))
    with jax.set_mesh(mesh):
        S = spgpu.shard(CSR, mesh, "rows")
        padded = jax.device_put(S.pad(X), P("rows", "batch"))
        loss = jax.value_and_grad(lambda v, X: ((S.with_values(v) @ X) ** 2).sum(), (0, 1))
        value, (_, gradient) = jax.jit(loss)(S.values, padded)
        assert_equal((value, S.unpad(gradient)), (((CSR @ X) ** 2).sum(), 2 * CSR.T @ (CSR @ X)))
        assert axis_type == AxisType.Auto or (S @ padded).sharding.spec == P("rows", "batch")


def test_a_matrix_moves_to_another_mesh_or_to_one_device(mesh):
    S = spgpu.shard(spgpu.shard(CSR, mesh, "rows"), make_mesh(3), "rows")
    with jax.set_mesh(None):
        assert_equal(spgpu.hell(S).values, CSR.data)


@pytest.mark.parametrize("dtype", DTYPES)
def test_types_are_those_of_an_unsharded_product(dtype, rng):
    csr, x = example("dense", dtype), random(rng, 100, dtype) * jnp.dtype(dtype).type(3)
    S, A = spgpu.shard(csr, make_mesh(4), "rows", dtype=dtype), spgpu.hell(csr, dtype=dtype)
    with jax.numpy_dtype_promotion("strict"):
        y = S.unpad(S @ x)
    assert y.dtype == S.dtype == S.values.dtype == dtype
    assert_equal(y, A @ x)


def test_inf_reaches_only_the_rows_that_store_its_column():
    csr = sp.csr_array(sp.eye_array(8, k=3) + sp.eye_array(8))
    S, x = spgpu.shard(csr, make_mesh(4), "rows"), np.r_[np.ones(4), np.inf, np.ones(3)]
    assert_equal((S @ x, S.T @ x), (csr @ x, csr.T @ x))


@pytest.mark.parametrize("shape", [(7, 8), (8, 7), (6, 7)])
def test_unpad_tells_sides_of_nearly_one_length_apart(shape):
    S = spgpu.shard(np.ones(shape), make_mesh(4), "rows")
    for length in shape:
        assert_equal(S.unpad(S.pad(np.arange(length))), np.arange(length))


def test_a_function_is_asked_for_each_block_once():
    asked = []

    def read(rows):
        asked.append((rows.start, rows.stop))
        coo = CSR[rows].tocoo()
        return np.tile(coo.data / 2, 2)[::-1], [np.tile(i, 2)[::-1] for i in coo.coords]

    S = spgpu.shard(read, make_mesh(4), "rows", shape=CSR.shape)
    assert asked == [(0, 19), (19, 38), (38, 57), (57, 75)]
    assert_equal(S.to_scipy().toarray(), CSR.toarray())


def in_shard_map(S):
    return jax.shard_map(
        lambda x: S @ x, mesh=S.plan.axis.mesh, in_specs=P("rows"), out_specs=P("rows")
    )(np.ones(48))


def mixed(rows):
    return CSR[rows].astype("float32" if rows.start else "float64")


MISTAKES = [
    (ValueError, "S.pad", lambda S: S @ np.ones(45)),
    (ValueError, "length 75 or 45", lambda S: S.pad(np.ones(46))),
    (ValueError, "length 76 or 48", lambda S: S.unpad(np.ones(75))),
    (ValueError, "like S.values", lambda S: S.with_values(np.ones(3))),
    (ValueError, "S.with_values", lambda S: S.T.values),
    (ValueError, "shard_map", in_shard_map),
    (ValueError, "stack", lambda S: jax.vmap(S.with_values)(np.ones((4, S.nnz))) @ np.ones(48)),
    (
        ValueError,
        "gradient",
        lambda S: jax.grad(lambda S: S.values.sum(), allow_int=True)(S).values,
    ),
    (ValueError, "outside", lambda _: jax.jit(lambda: spgpu.shard(CSR, make_mesh(4), "rows"))()),
    (ValueError, "scalar", lambda S: S @ 2.0),
    (TypeError, "S.to_scipy", pickle.dumps),
    (TypeError, "got Sharded", lambda S: spgpu.sddmm(S, np.ones(76), np.ones(48))),
    (TypeError, "mesh", lambda _: spgpu.shard(CSR, jax.devices(), "rows")),
    (ValueError, "axis_name", lambda _: spgpu.shard(CSR, make_mesh(4), "x")),
    (ValueError, "shape", lambda _: spgpu.shard(mixed, make_mesh(4), "rows")),
    (
        ValueError,
        "A must return",
        lambda _: spgpu.shard(lambda _: CSR, make_mesh(4), "rows", shape=(75, 45)),
    ),
    (TypeError, "dtype", lambda _: spgpu.shard(mixed, make_mesh(4), "rows", shape=(75, 45))),
]


@pytest.mark.parametrize(("error", "words", "mistake"), MISTAKES)
def test_mistakes_name_their_cure(error, words, mistake):
    with pytest.raises(error, match=words):
        mistake(spgpu.shard(CSR, make_mesh(4), "rows"))
