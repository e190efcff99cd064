"""`A + B`, `A - B`, `scale`, `with_diagonal` and `softmax`, against the dense matrix."""

import operator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import (
    DTYPES,
    assert_close,
    assert_equal,
    assert_same_derivatives,
    assert_same_when_mapped,
    dense_softmax,
    densifier,
    example,
    padding_of,
    random,
    with_random_values,
    with_row_lengths,
)

import jax_spgpu as spgpu
from jax_spgpu import ELL

# Not square, with its whole diagonal and an empty row.
SMALL = with_random_values(with_row_lengths([2, 0, 4, 1, 3, 0], 4) + sp.eye_array(6, 4))
SYMMETRIC = with_random_values(example("grid")[:200, :200])  # in its pattern only
to_dense = densifier(SMALL)
MASK = np.asarray(to_dense(np.ones(SMALL.nnz))) == 1


def from_rows(csr):
    """Each entry as two halves, out of order and among padding."""
    stored = np.arange(np.diff(csr.indptr).max())[None] < np.diff(csr.indptr)[:, None]
    indices = np.full(stored.shape, -1)
    indices[stored] = csr.indices

    def with_values(values):
        halves = jnp.zeros(stored.shape, values.dtype).at[stored].set(values / 2)
        both = jnp.hstack([halves[:, ::-1], halves]), np.hstack([indices[:, ::-1], indices])
        return ELL.from_rows(*both, csr.shape)

    return with_values


@pytest.fixture(params=["hell", "ell", "from_rows"])
def matrix_of(request):
    """From values in CSR order to a matrix with the pattern of SMALL and NaN in its padding."""
    if request.param == "from_rows":
        with_values = from_rows(SMALL)
    else:
        with_values = getattr(spgpu, request.param)(SMALL).with_values
    padding = padding_of(with_values(SMALL.data))

    def poisoned(values):
        A = with_values(values)
        return A.with_packed(A.packed + jnp.where(padding, jnp.nan, 0).astype(A.dtype))

    return poisoned


def dense_with_diagonal(a, d):
    return jnp.fill_diagonal(a, d, inplace=False)


# Each takes a 6 x 4 matrix, another, and a vector of length 6.
METHODS = {
    "add": (lambda A, B, r: A + B * r[0], lambda a, b, r: a + b * r[0]),
    "subtract": (lambda A, B, r: A.T - B.T * r[0], lambda a, b, r: a.T - b.T * r[0]),
    "scale": (
        lambda A, B, r: A.scale(r, B.diagonal()),
        lambda a, b, r: r[:, None] * a * b.diagonal()[None],
    ),
    "scale_transposed": (
        lambda A, B, r: A.T.scale(cols=r).scale(rows=B.diagonal()),
        lambda a, b, r: b.diagonal()[:, None] * a.T * r[None],
    ),
    "with_diagonal": (
        lambda A, B, r: A.with_diagonal(r[:4] * B.diagonal()),
        lambda a, b, r: dense_with_diagonal(a, r[:4] * b.diagonal()),
    ),
    "with_diagonal_transposed": (
        lambda A, B, r: A.T.with_diagonal(r[2:]) + B.T.with_diagonal(r[0]),
        lambda a, b, r: dense_with_diagonal(a.T + b.T, r[2:] + r[0]),
    ),
    "softmax": (
        lambda A, B, r: A.softmax().scale(r) + B.T.softmax(-2).T,
        lambda a, b, r: r[:, None] * dense_softmax(a, MASK, 1) + dense_softmax(b, MASK, 1),
    ),
    "softmax_of_columns": (
        lambda A, B, r: A.softmax(0).scale(r) + B.T.softmax(-1).T,
        lambda a, b, r: r[:, None] * dense_softmax(a, MASK, 0) + dense_softmax(b, MASK, 0),
    ),
}
SHAPES = [(SMALL.nnz,), (SMALL.nnz,), (6,)]
each_method = pytest.mark.parametrize("method", METHODS)


def of_values(method, matrix_of):
    """The method and its reference, each from two sets of values and a vector to a dense array."""
    ours, dense = METHODS[method]

    def by_product(first, second, vector):
        out = ours(matrix_of(first), matrix_of(second), vector)
        return out @ jnp.eye(out.shape[1], dtype=out.dtype)

    return by_product, lambda v, w, r: dense(to_dense(v), to_dense(w), r)


@each_method
def test_values_and_derivatives_to_second_order(matrix_of, method, rng):
    dtype = float if "softmax" in method else complex
    arguments = (random(rng, shape, dtype) for shape in SHAPES)
    assert_same_derivatives(*of_values(method, matrix_of), *arguments, compare=assert_close)


@each_method
def test_nested_vmap_with_gradients(matrix_of, method, rng):
    nestings = [(1, None, None), (None, 0, 0)]
    assert_same_when_mapped(*of_values(method, matrix_of), SHAPES, nestings, rng, assert_close)


@each_method
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_stay_half_and_the_padding_zero(build, method, dtype, rng):
    A, (ours, dense) = build(SMALL), METHODS[method]
    v, w, r = (random(rng, shape) for shape in SHAPES)
    with jax.numpy_dtype_promotion("strict"):
        out = ours(*(A.with_values(a.astype(dtype)) for a in (v, w)), jnp.asarray(r, dtype))
    assert (type(out), out.dtype) == (type(A), dtype)
    assert not np.asarray(out.packed)[padding_of(A)].any()
    assert_close(out.todense().astype(float), dense(to_dense(v), to_dense(w), r), 1e-2)


@each_method
def test_hell_never_adds_by_scatter(method):
    ours, _ = of_values(method, spgpu.hell(SMALL).with_values)
    hessian = jax.jacrev(jax.grad(lambda *a: (ours(*a) ** 2).sum(), (0, 1, 2)), (0, 1, 2))
    assert "scatter-add" not in str(jax.make_jaxpr(hessian)(*map(np.ones, SHAPES)))


@pytest.mark.parametrize("axis", [0, 1])
def test_hell_repeats_bit_for_bit(axis, rng):
    A = spgpu.hell(example("power_law"))
    arguments = [rng.normal(size=n).astype("float32") for n in (A.nnz, *A.shape)]

    def loss(values, rows, cols):
        probabilities = A.with_values(values).scale(rows, cols).softmax(axis)
        return (probabilities.values**2).sum()

    run = jax.jit(jax.value_and_grad(loss, (0, 1, 2)))
    first = run(*arguments)
    for _ in range(20):
        assert_equal(run(*arguments), first)


@pytest.mark.parametrize(
    "name", ["power_law", "few_long_rows", "few_long_columns", "mostly_empty", "wide_offsets"]
)
def test_awkward_patterns(build, name, rng):
    csr = example(name)
    A, (rows, cols) = build(csr), csr.tocoo().coords
    r, c = (random(rng, n) for n in csr.shape)
    assert_equal((A.scale(r, c) - A).values, (r[rows] * c[cols] - 1) * csr.data)
    weights = np.exp(csr.data)
    for axis, lines in enumerate((cols, rows)):
        assert_close(A.softmax(axis).values, weights / np.bincount(lines, weights)[lines])


@pytest.mark.parametrize(("shape", "k"), [((3, 4), 0), ((3, 4), 2), ((0, 4), 2), ((3, 0), 2)])
def test_matrices_without_entries(shape, k):
    padded = ELL.from_rows(np.ones((shape[0], k)), np.full((shape[0], k), -1), shape)

    def everything(packed, A):
        B = A.with_packed(packed)
        B = (B + B).scale(*map(np.ones, shape)).softmax(0).softmax(1)
        dense = (B if min(shape) else B.with_diagonal(np.ones(0))).todense()
        return dense.sum(), dense

    for A in (spgpu.hell(np.zeros(shape)), spgpu.ell(np.zeros(shape)), padded):
        results = jax.jit(jax.grad(everything, has_aux=True))(A.packed, A)
        assert_equal(results, (np.zeros(A.packed.shape), np.zeros(shape)))


def test_types_are_promoted(build):
    A = build(np.eye(2), dtype="bfloat16")
    for dtype in DTYPES:
        ones = jnp.ones(2, dtype)
        results = A + A.astype(dtype), A.scale(ones), A.with_diagonal(ones)
        assert {B.dtype for B in results} == {jnp.promote_types(A.dtype, dtype)}
    weak = A.scale(), A.scale(cols=[1, 2]), A.with_diagonal(2.5), A.with_diagonal([1, 2])
    assert {B.dtype for B in weak} == {A.dtype}


# Sums


@pytest.mark.parametrize("build_other", [spgpu.hell, spgpu.ell])
def test_one_pattern_adds_in_any_format_and_orientation(build, build_other, rng):
    A, a = build(SYMMETRIC), SYMMETRIC.toarray()
    B = build_other(SYMMETRIC)
    assert_equal([C.todense() for C in (A + B, A - B.T, A.T - B)], [2 * a, a - a.T, a.T - a])

    A, B = build(SMALL), build_other(SMALL.T).T
    assert (type(A + B), (A + B).nnz) == (type(A), A.nnz)
    assert_same_derivatives(
        lambda v, w: (A.with_values(v).T - B.with_values(w).T).T.values,
        operator.sub,
        *random(rng, (2, A.nnz)),
    )


def test_different_patterns_are_never_added_slot_by_slot(build):
    A, B = build(np.array([[1.0, 2], [0, 3]])), build(np.array([[1.0, 0], [2, 3]]))
    E = ELL.from_rows([[1.0, 2], [3, 0]], [[0, 1], [1, -1]], (2, 2))
    for pair in ((A, A.T), (A, B), (A, E), (E, A), (E, E.T)):
        for operation in (operator.add, jax.jit(operator.sub)):
            with pytest.raises(ValueError, match=r"one pattern.*SciPy"):
                operation(*pair)


def test_two_from_rows_add_whatever_their_indices():
    A = ELL.from_rows([[1.0], [2]], [[0], [1]], (2, 3))
    B = ELL.from_rows([[3.0, 4], [5, np.nan]], [[2, 0], [0, -1]], (2, 3))
    for difference in (A - B, jax.jit(operator.sub)(A, B)):
        assert_equal(difference.todense(), [[-3, 0, -3], [-5, 2, 0]])
        assert_equal(difference.values, [1, -3, -4, 2, -5, 0])


# Scaling


def test_the_factor_of_an_empty_row_is_never_used(matrix_of):
    A = matrix_of(np.ones(SMALL.nnz))
    with np.errstate(divide="ignore"):
        means = 1 / MASK.sum(1)
    total, gradient = jax.value_and_grad(lambda c: A.scale(means, c).sum())(np.ones(4))
    assert_close((total, gradient), (np.float64(5), means[:5] @ MASK[:5]))


def test_half_factors_meet_in_float32(build):
    A, large = build([[2.0**-10]], dtype="float16"), np.full(1, 1024, "float16")
    assert_equal(A.scale(large, large).values, [1024])


# The diagonal


def test_the_diagonal_is_replaced_exactly(matrix_of):
    A = matrix_of(SMALL.data).with_diagonal(np.nan)
    d = np.array([complex(np.inf, 1), 0, 1e-300, 2j])
    assert_equal(A.with_diagonal(d).todense(), dense_with_diagonal(SMALL.toarray() + 0j, d))


def test_a_diagonal_entry_must_be_stored_if_only_as_zero(build):
    with pytest.raises(ValueError, match="every entry of the diagonal"):
        jax.jit(lambda A: A.with_diagonal(1))(build(np.array([[1.0, 2], [3, 0]])))
    assert_equal(build(([1.0, 0], ([0, 1], [0, 1]))).with_diagonal([5, 6]).values, [5, 6])


def test_an_absent_diagonal_entry_raises_or_if_traced_gives_nan():
    A = ELL.from_rows(np.ones((4, 1)), [[0], [0], [-1], [1]], (4, 3))
    with pytest.raises(ValueError, match="every entry of the diagonal"):
        A.with_diagonal(5)
    with_fives = jax.jit(lambda A: A.with_diagonal(5))
    assert_equal(with_fives(A) @ np.ones(3), [5, np.nan, np.nan, 1])
    with pytest.raises(ValueError, match="every entry of the diagonal"):
        with_fives(ELL.from_rows(np.ones((2, 0)), np.ones((2, 0), int), (2, 2)))


# Softmax


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_softmax_takes_the_largest_and_smallest_numbers(build, dtype):
    top = float(jnp.finfo(dtype).max)
    A = build(np.array([[top, top, -top], [-top, 0, -top]]), dtype=dtype)
    assert_equal(A.softmax().values, [0.5, 0.5, 0, 0.5, 0.5])


def test_softmax_of_a_long_half_row_sums_in_float32(build):
    assert_equal(build(np.ones((1, 1024)), dtype="bfloat16").softmax().values, [2.0**-10] * 1024)


def test_minus_infinity_masks_an_entry_and_nan_stays_in_its_row(build):
    A, inf, nan = build(np.ones((3, 3))), np.inf, np.nan
    logits = np.array([0, -inf, 0, -inf, -inf, -inf, 0, nan, 0])
    out, pull_back = jax.vjp(lambda v: A.with_values(v).softmax().values, logits)
    assert_equal(out, [0.5, 0, 0.5, 0, 0, 0, nan, nan, nan])
    assert_equal(pull_back(np.arange(9.0)), ([-0.5, 0, 0.5, 0, 0, 0, nan, nan, nan],))


def test_second_derivatives_of_softmax_through_a_scan(build, rng):
    """There JAX differentiates the code, not the rule. One row's sum is exactly its peak's 1."""
    A = build(np.tri(3))
    rows, cols = np.tril_indices(3)
    values, weights = rng.standard_normal((2, 6))

    def dense(v):
        return jax.nn.softmax(jnp.full((3, 3), -np.inf).at[rows, cols].set(v))[rows, cols]

    def curvature(softmax):
        def loss(v):
            v, _ = jax.lax.scan(lambda v, _: (v + weights * softmax(v), None), v, length=2)
            return (v**2).sum()

        return jax.jit(jax.grad(lambda v: jax.grad(loss)(v) @ weights))(values)

    assert_close(curvature(lambda v: A.with_values(v).softmax().values), curvature(dense))


# Bad input


def test_a_bad_traced_index_stays_nan():
    A = jax.jit(partial(ELL.from_rows, shape=(2, 2)))(np.ones((2, 2)), np.array([[0, 7], [0, 1]]))
    results = A + A, A.scale(np.ones(2), np.ones(2)), A.with_diagonal(1), A.softmax()
    assert_equal([B @ np.ones(2) for B in results], [[np.nan, n] for n in (4, 2, 2, 1)])
    assert np.isnan(A.softmax(0) @ np.ones(2)).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: A + A.T, ValueError, r"one shape, got \(6, 4\) and \(4, 6\)"),
        (lambda A: A + 1, TypeError, r"got int.*A.values \+ c"),
        (lambda A: A - SMALL, TypeError, "got csr_array"),
        (lambda A: np.ones((6, 4)) + A, TypeError, r"A.todense\(\)"),
        (lambda A: jnp.ones((6, 4)) - A, TypeError, r"A.todense\(\)"),
        (lambda A: A + jax.vmap(lambda c: c * A)(np.ones(2)), ValueError, "stack of matrices"),
        (lambda A: A.scale(np.ones(4)), ValueError, r"rows must have shape \(6,\)"),
        (lambda A: A.T.scale(cols=np.ones(4)), ValueError, r"cols must have shape \(6,\)"),
        (lambda A: A.with_diagonal(np.ones(6)), ValueError, r"d must have shape \(4,\)"),
        (lambda A: A.with_diagonal(A), TypeError, "d must be a dense array"),
        (lambda A: A.softmax(None), ValueError, "axis must be 0 or 1"),
        (lambda A: (1j * A).softmax(), TypeError, "softmax needs a real matrix"),
    ],
)
def test_misuse_is_explained(matrix_of, call, error, message):
    with pytest.raises(error, match=message):
        call(matrix_of(SMALL.data))


@pytest.mark.parametrize(("entry", "factor"), [(2.0**-100, 2.0**70), (2.0**100, 2.0**-80)])
def test_scale_overflows_only_where_the_result_does(build, entry, factor):
    factors = np.float32([factor])
    assert build(np.float32([[entry]])).scale(factors, factors).values == entry * factor**2
