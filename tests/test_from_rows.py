"""`ELL.from_rows`, whose pattern may be traced."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, assert_equal, assert_same_derivatives, dense_softmax, random

import jax_spgpu as spgpu
from jax_spgpu import ELL

VALUES = np.array([[1.0, 2, 3], [np.nan, 4, np.nan]])
INDICES = np.array([[2, 0, 2], [-1, 1, -1]])
DENSE = np.array([[2.0, 0, 4], [0, 4, 0]])


def dense_of(values, indices, columns):
    return (values[..., None] * (indices[..., None] == np.arange(columns)[None, None])).sum(1)


def test_unsorted_rows_with_duplicates_and_padding():
    A = ELL.from_rows(VALUES, INDICES, (2, 3))
    x, z = np.array([1.0, 10, 100]), np.array([1.0, 10])
    assert_equal((A @ x, z @ A, A.diagonal(), A.sum()), (DENSE @ x, z @ DENSE, [2, 4], 10))
    for B, dense in ((A, DENSE), (A.T, DENSE.T)):
        others = B.to_scipy().toarray(), B.to_bcoo().todense(), spgpu.hell(B).todense()
        assert_equal((B.todense(), *others), (dense,) * 4)


def test_values_and_coords_list_every_slot_in_the_callers_order():
    A = ELL.from_rows(VALUES, INDICES, (2, 3))
    assert (A.nnz, "padding=33.3%" in repr(A)) == (6, True)
    for B in (A, pickle.loads(pickle.dumps(A)), A.with_values(VALUES.ravel())):
        assert_equal(
            (B.values, B.coords), ([1, 2, 3, 0, 4, 0], ([0, 0, 0, 1, 1, 1], INDICES.ravel()))
        )
    assert_equal((A.T.values, A.T.coords), (A.values, (INDICES.ravel(), [0, 0, 0, -1, 1, -1])))


def test_padding_has_no_gradient():
    def loss(values):
        return (ELL.from_rows(values, [[0, 1], [0, -1]], (2, 2)) @ np.array([3.0, 5])).sum()

    assert_equal(jax.grad(loss)(np.array([[1.0, 2], [3, np.nan]])), [[3, 5], [3, 0]])


def test_new_indices_need_no_new_trace(rng):
    traces = []

    @jax.jit
    def multiply(A, x):
        traces.append(A)
        return A @ x

    for _ in range(3):
        values, indices, x = random(rng, (300, 3)), rng.integers(-1, 9, (300, 3)), random(rng, 9)
        A = ELL.from_rows(values, indices, (300, 9))
        assert_equal(multiply(A, x), dense_of(values, indices, 9) @ x)
        assert_equal((A.values, A.coords[1]), ((values * (indices >= 0)).ravel(), indices.ravel()))
    assert len(traces) == 1


@pytest.mark.parametrize("values_axis", [0, None])
@pytest.mark.parametrize("use", ["product", "transposed", "attention"])
def test_each_member_of_a_vmap_may_have_its_own_indices(use, values_axis, rng):
    values = random(rng, (4, 300, 3) if values_axis == 0 else (300, 3))
    indices, x, z = rng.integers(-1, 9, (4, 300, 3)), random(rng, (9, 2)), random(rng, (300, 2))

    def ours(values, indices, x, z):
        A = ELL.from_rows(values, indices, (300, 9))
        if use == "attention":
            A = (A + spgpu.sddmm(A, z, x)).softmax()
        return A @ x if use != "transposed" else A.T @ z

    def dense(values, indices, x, z):
        a, counts = dense_of(values, indices, 9), dense_of(np.ones((300, 3)), indices, 9)
        if use == "attention":
            a = dense_softmax(a + z @ x.T, counts > 0, 1)
        return a @ x if use != "transposed" else a.T @ z

    def over_members(function):
        mapped = jax.vmap(function, (values_axis, 0, None, None))
        return lambda values, x, z: mapped(values, indices, x, z)

    assert_same_derivatives(*map(over_members, (ours, dense)), values, x, z, compare=assert_close)


@pytest.mark.parametrize(
    ("index", "dtype"),
    [(3, "int32"), (-2, "int8"), (2**32, "int64"), (2**32 - 1, "int64"), (2**32 - 1, "uint32")],
)
def test_a_bad_index_raises_or_if_traced_gives_nan(index, dtype):
    values, indices = np.ones((2, 2)), np.array([[0, index], [1, 2]], dtype)
    with pytest.raises(ValueError, match="indices must lie in"):
        ELL.from_rows(values, indices, (2, 3))

    A = jax.jit(lambda indices: ELL.from_rows(values, indices, (2, 3)))(indices)
    nan = np.nan
    assert_equal((A @ np.ones(3), np.ones(2) @ A), ([nan, 2], [nan] * 3))
    assert_equal(A @ np.ones((3, 9)), [[nan] * 9, [2] * 9])
    assert_equal(A.todense(), [[nan] * 3, [0, 1, 1]])
    assert_equal(spgpu.sddmm(A, np.ones(2), np.ones(3)).values, [1, nan, 1, 1])
    assert_equal(A.to_bcoo() @ np.ones(3), [nan, 2])
    assert_equal(pickle.loads(pickle.dumps(A)) @ np.ones(3), [nan, 2])
    with pytest.raises(ValueError, match="indices must lie in"):
        A.to_scipy()


def test_64_bit_indices_do_not_wrap_in_32_bit_mode():
    with jax.enable_x64(False), pytest.raises(ValueError, match="indices must lie in"):
        ELL.from_rows([[1.0]], np.array([[2**32]]), (1, 1))


@pytest.mark.parametrize(("shape", "k"), [((3, 4), 0), ((0, 4), 2), ((3, 0), 2)])
def test_empty_shapes(shape, k):
    A = ELL.from_rows(np.ones((shape[0], k)), np.full((shape[0], k), -1), shape)
    results = A @ np.ones(shape[1]), np.ones(shape[0]) @ A, A.todense()
    assert_equal(results, (np.zeros(shape[0]), np.zeros(shape[1]), np.zeros(shape)))


@pytest.mark.parametrize(
    ("values", "indices", "error", "message"),
    [
        (np.ones((2, 2)), np.zeros((2, 2)), TypeError, "indices must be integers"),
        (np.ones((2, 3)), np.zeros((2, 2), int), ValueError, "values must have shape"),
        (np.ones((3, 2)), jnp.zeros((3, 2), int), ValueError, r"indices must have shape \(2, k\)"),
    ],
)
def test_bad_arrays_are_named(values, indices, error, message):
    with pytest.raises(error, match=message):
        ELL.from_rows(values, indices, (2, 2))


@pytest.mark.parametrize("slots", [5, 1100])
def test_a_column_that_a_row_repeats_is_one_entry(slots, rng):
    indices = rng.integers(-1, 4 + slots // 8, (3, slots))
    shape = (3, 4 + slots // 8)
    E = spgpu.ELL.from_rows(random(rng, indices.shape), indices, shape)
    u, v = (random(rng, (n, 2)) for n in shape)

    @jax.jit
    def results(A):
        scores = spgpu.sddmm(A, u, v)
        gradient = jax.grad(lambda u: spgpu.sddmm(A, u, v).sum())(u)
        return (
            scores.todense(),
            spgpu.sddmm(A.T, v, u).todense(),
            scores.softmax().todense(),
            gradient,
        )

    assert_close(results(E), results(spgpu.hell(E)))
