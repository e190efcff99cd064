"""`Assembler` against `numpy.add.at`, and against a dense scatter under transformations."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import DTYPES, assert_close, assert_equal, random
from jax.sharding import PartitionSpec as P

import jax_spgpu as spgpu


def triplets(rng, count, shape):
    return [rng.integers(-1, size, count) for size in shape]


def scatter(rows, cols, shape):
    """Index -1 lands in an extra row or column."""

    def dense(values):
        return jnp.zeros(np.add(shape, 1), values.dtype).at[rows, cols].add(values)[:-1, :-1]

    return dense


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("count", "shape"), [(3000, (40, 30)), (500, (900, 700)), (9000, (1, 2))])
def test_duplicates_are_summed_and_rounded_once(count, shape, dtype, rng):
    rows, cols = triplets(rng, count, shape)
    values = random(rng, count, dtype)
    A = jax.jit(lambda assemble, values: assemble(values))(
        spgpu.Assembler(rows, cols, shape), values
    )
    wide = values.astype(complex if np.iscomplexobj(values) else float)
    assert isinstance(A, spgpu.HELL)
    assert A.dtype == dtype
    assert_equal(A.todense(), scatter(rows, cols, shape)(wide).astype(dtype))


def test_element_arrays_broadcast_and_dirichlet_unknowns_drop_out():
    unknowns = np.array([-1, 0, 1, 2, -1])
    elements = np.stack([unknowns[:-1], unknowns[1:]], axis=1)
    assemble = spgpu.Assembler(elements[:, :, None], elements[:, None, :], (3, 3))
    A = assemble(np.broadcast_to([[1, -1], [-1, 1]], (4, 2, 2)))
    assert A.todense().tolist() == [[2, -1, 0], [-1, 2, -1], [0, -1, 2]]
    assert A.dtype == np.float64
    assert repr(assemble) == "Assembler(shape=(3, 3), nnz=7, triplets=16)"


def test_its_matrices_are_those_of_hell(rng):
    rows, cols = (rng.integers(0, 50, 400) for _ in range(2))
    values = random(rng, 400)
    A, B = (
        spgpu.Assembler(rows, cols, (50, 50))(values),
        spgpu.hell((values, (rows, cols)), (50, 50)),
    )
    assert jax.tree.structure(A) == jax.tree.structure(B)
    assert_equal(A, B)


def test_many_triplets_in_any_order(rng):
    shape, count = (3000, 3000), 300_000
    rows = rng.integers(0, 3000, count)
    cols = np.where(rng.random(count) < 0.5, rows, rng.integers(0, 3000, count))
    values = random(rng, count, "float32")
    A = spgpu.Assembler(rows, cols, shape)(values)
    assert_equal(A.values, sp.csr_array((values, (rows, cols)), shape).data)


@pytest.mark.parametrize(
    ("rows", "cols", "shape"),
    [([], [], (3, 4)), ([], [], (0, 0)), ([-1, 0], [0, -1], (1, 1)), ([-1], [-1], (0, 0))],
)
def test_no_entries(rows, cols, shape):
    assemble, values = spgpu.Assembler(rows, cols, shape), np.full(len(rows), np.nan)
    assert_equal(assemble(values).todense(), np.zeros(shape))
    assert_equal(jax.grad(lambda v: assemble(v).packed.sum())(values), np.zeros(len(rows)))


def test_nan_and_inf_stay_in_their_entries():
    assemble = spgpu.Assembler([0, -1, 1, 1], [0, 0, 1, 1], (2, 2))
    values = assemble(np.array([complex(np.inf, 1), np.nan, 2, 3])).values
    assert values.tolist() == [complex(np.inf, 1), 5]


@pytest.mark.parametrize("index_type", ["int8", "uint8", "uint64", ">i4"])
def test_any_index_type(index_type):
    indices = np.array([1, 0, 1], index_type)
    assert spgpu.Assembler(indices, indices, (2, 2))([1, 2, 3]).values.tolist() == [2, 4]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_batches_and_derivatives_match_the_dense_scatter(dtype, rng):
    shape = (12, 9)
    rows, cols = triplets(rng, (50, 3), shape)
    assemble, x = spgpu.Assembler(rows, cols, shape), random(rng, 9)
    batch, tangents = (random(rng, (2, 4, 50, 3), dtype) for _ in range(2))

    def derivatives(matrix):
        loss = jax.vmap(jax.vmap(lambda values: ((matrix(values) @ x) ** 3).real.sum()), 1)
        gradient = jax.grad(lambda batch: loss(batch).sum())
        again = jax.grad(lambda batch: (gradient(batch) ** 2).real.sum())
        return jax.jvp(loss, (batch,), (tangents,)), gradient(batch), again(batch)

    program = jax.jit(lambda: derivatives(assemble))
    assert_close(program(), derivatives(scatter(rows, cols, shape)))
    assert "scatter" not in program.lower().as_text().replace("scatters = false", "")


def test_the_order_of_the_sums_is_fixed(rng):
    rows, cols = triplets(rng, 40_000, (20, 2))
    assemble = spgpu.Assembler(rows, cols, (20, 2))
    values = jnp.asarray(np.tile(np.float32([1e8, 1, -1e8, 1]), 10_000))
    assert len({np.asarray(assemble(values).packed).tobytes() for _ in range(50)}) == 1


def test_on_a_mesh(rng):
    rows, cols = triplets(rng, 40, (5, 5))
    assemble, batch = spgpu.Assembler(rows, cols, (5, 5)), random(rng, (4, 40))

    def gradient(matrix):
        return jax.vmap(jax.grad(lambda values: ((matrix(values) @ jnp.ones(5)) ** 2).sum()))

    expected = np.asarray(gradient(scatter(rows, cols, (5, 5)))(batch))
    with jax.set_mesh(jax.make_mesh((4,), ("i",), devices=jax.devices("cpu"))):
        split, placed = jax.device_put(batch, P("i")), jax.device_put(assemble, P())
        assert_equal(jax.jit(lambda a, v: gradient(a)(v))(placed, split), expected)
        mapped = jax.shard_map(
            lambda a, v: gradient(a)(v), in_specs=(P(), P("i")), out_specs=P("i")
        )
        assert_equal(jax.jit(mapped)(placed, split), expected)


def test_it_holds_nothing_to_train_and_pickles_as_triplets(rng):
    rows, cols = triplets(rng, (30, 2), (6, 7))
    assemble, values = spgpu.Assembler(rows, cols, (6, 7)), random(rng, (30, 2))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(assemble)} == {"int32"}
    stored = pickle.dumps(assemble)
    assert b"jax_spgpu._" not in stored
    assert_equal(pickle.loads(stored)(values), assemble(values))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([2], [0], (2, 2)), ValueError, r"rows must lie in \[-1, 2\)"),
        (([0], [-2], (2, 2)), ValueError, r"cols must lie in \[-1, 2\)"),
        (([0], [2**32], (2, 2)), ValueError, "cols must lie in"),
        (([0.0], [0], (2, 2)), TypeError, "rows must be integers"),
        (([0, 1], [0, 1, 1], (2, 2)), ValueError, "must broadcast"),
        (([0], [0], 2), ValueError, "shape must be two integers"),
        ((np.zeros((50_000, 1), int), np.zeros(50_000, int), (2, 2)), ValueError, "the limit is"),
    ],
)
def test_bad_triplets_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        spgpu.Assembler(*arguments)


def test_traced_indices_and_misshapen_values_are_refused():
    with pytest.raises(TypeError, match="rows cannot be traced"):
        jax.jit(lambda rows: spgpu.Assembler(rows, 0, (2, 2)))(np.arange(2))
    with pytest.raises(ValueError, match=r"values must have shape \(2,\)"):
        spgpu.Assembler([0, 1], 0, (2, 2))(np.ones(3))


def test_copies_share_the_analysis_and_damaged_ones_are_refused():
    assemble = spgpu.Assembler([0, 1, 1], [1, 0, 0], (2, 2))
    for duplicate in (copy.copy, copy.deepcopy):
        assert_equal(jax.jit(lambda a, f=duplicate: f(a)(np.ones(3)).values)(assemble), [1, 2])
    for damage in (lambda _: None, lambda a: a.astype(float), lambda a: a[:-1]):
        damaged = copy.deepcopy(jax.tree.map(damage, assemble))
        for use in (lambda a: a(np.ones(3)), pickle.dumps):
            with pytest.raises(ValueError, match="filtered out, cast"):
                use(damaged)
