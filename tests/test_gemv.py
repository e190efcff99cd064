"""The dense product against NumPy, and against `jax.numpy` under transformations."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import DTYPES, assert_close, assert_equal, needs_gpu, random
from jax.sharding import PartitionSpec as P

import jax_spgpu as spgpu

BLAS_TYPES = DTYPES[2:]


def op(a, trans):
    return a if trans == "N" else a.T if trans == "T" else a.conj().T


def ours(trans):
    return lambda a, x, alpha, beta, y: spgpu.gemv(a, x, alpha=alpha, beta=beta, y=y, trans=trans)


def plain(trans):
    return lambda a, x, alpha, beta, y: alpha * (op(a, trans) @ x) + beta * y


def operands(rng, trans, dtype, shape=(5, 7), batches=((),) * 5):
    m, n = shape if trans == "N" else shape[::-1]
    cores = (shape, (n,), (), (), (m,))
    return [random(rng, (*b, *core), dtype) for b, core in zip(batches, cores, strict=True)]


@pytest.mark.parametrize("trans", "NTH")
@pytest.mark.parametrize("dtype", DTYPES)
def test_matches_numpy(dtype, trans, rng):
    for shape in ((1, 1), (33, 70), (1, 300), (2000, 3)):
        given = operands(rng, trans, dtype, shape)
        a, x, alpha, _, _ = given
        wide = [array.astype(complex if np.iscomplexobj(a) else float) for array in given]
        bare = op(wide[0], trans) @ wide[1]
        results = (
            ours(trans)(*given),
            spgpu.gemv(a, x, trans=trans),
            spgpu.gemv(a, x, alpha=alpha, trans=trans),
            ours(trans)(a, x, 2, -1.0, given[4]),
        )
        expected = plain(trans)(*wide), bare, wide[2] * bare, 2 * bare - wide[4]
        assert {result.dtype.name for result in results} == {dtype}
        assert_equal(results, tuple(np.asarray(e).astype(a.dtype) for e in expected))


@pytest.mark.parametrize(
    ("stored", "dtype"),
    [
        ("bfloat16", "float32"),
        ("float32", "float64"),
        ("float64", "float32"),
        ("float32", "complex64"),
        ("float32", "complex128"),
        ("complex64", "float32"),
        ("complex64", "complex128"),
        ("int8", "float32"),
    ],
)
def test_types_follow_jax_numpy(stored, dtype, rng):
    a, x = jnp.asarray(random(rng, (5, 7), stored)), jnp.asarray(random(rng, 5, dtype))
    result, expected = spgpu.gemv(a, x, alpha=2, trans="H"), 2 * a.conj().T @ x
    assert result.dtype == expected.dtype
    assert_equal(result, expected)
    if stored != "int8":
        gradients = [
            jax.grad(lambda a, x, f=f: (f(a, x) ** 2).real.sum(), (0, 1))(a, x)
            for f in (lambda a, x: spgpu.gemv(a, x, trans="H"), lambda a, x: a.conj().T @ x)
        ]
        assert_equal(*gradients)


def test_integers_become_the_default_float():
    result = spgpu.gemv([[2]], [3])
    assert (result.dtype, result.tolist()) == (np.float64, [6])


def test_half_types_accumulate_in_float32():
    assert spgpu.gemv(jnp.ones((1, 1024), "bfloat16"), jnp.ones(1024, "bfloat16")) == 1024


@pytest.mark.parametrize("trans", "NTH")
@pytest.mark.parametrize("shape", [(3, 0), (0, 3), (0, 0)])
def test_empty_shapes_leave_beta_y(shape, trans, rng):
    given = operands(rng, trans, "complex64", shape)
    assert_equal(ours(trans)(*given), given[3] * given[4])
    assert_equal(spgpu.gemv(*given[:2], trans=trans), 0 * given[4])


def test_empty_batches(rng):
    a, x = random(rng, (5, 7)), random(rng, 7)
    assert jax.vmap(spgpu.gemv, (None, 0))(a, np.ones((0, 7))).shape == (0, 5)
    assert jax.vmap(spgpu.gemv, (0, None))(np.ones((0, 5, 7)), x).shape == (0, 5)


@pytest.mark.parametrize("trans", "NTH")
@pytest.mark.parametrize("dtype", BLAS_TYPES)
def test_zero_beta_keeps_out_nan(dtype, trans, rng):
    a, x, alpha, _, y = operands(rng, trans, dtype, (300, 700))
    expected = alpha * op(a, trans) @ x
    assert_equal(ours(trans)(a, x, alpha, 0, y * np.nan), expected)
    assert_equal(jax.jit(ours(trans))(a, x, alpha, 0.0, y * np.nan), expected)


@pytest.mark.parametrize("trans", "NTH")
def test_the_result_does_not_depend_on_what_its_buffer_held(trans, rng):
    """With alpha alone, cuBLAS reads a zero beta from the device."""
    for dtype, batch in itertools.product(BLAS_TYPES, ((), (3,))):
        a, x, *_ = operands(rng, trans, dtype, (64, 64), ((), batch, (), (), ()))
        product = jnp.vectorize(
            lambda x, a=a: spgpu.gemv(a, x, alpha=2.0, trans=trans), signature="(n)->(n)"
        )
        reusing = jax.jit(lambda x, _, f=product: f(x), donate_argnums=1, keep_unused=True)
        assert_equal(reusing(x, jnp.asarray(x * np.nan)), 2 * x @ op(a, trans).T)


def test_the_gradient_in_a_zero_beta_is_the_sum_of_y(rng):
    a, x, _, _, y = operands(rng, "N", "float64")
    assert jax.grad(lambda beta: spgpu.gemv(a, x, beta=beta, y=y).sum())(0.0) == y.sum()


@pytest.mark.parametrize("trans", "NTH")
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_derivatives_in_all_five(dtype, trans, rng):
    given, tangents = (tuple(operands(rng, trans, dtype)) for _ in range(2))

    def derivatives(f):
        gradient = jax.grad(lambda *args: (f(*args) ** 2).real.sum(), range(5))
        again = jax.grad(lambda *args: sum((g**2).real.sum() for g in gradient(*args)), range(5))
        return jax.jvp(f, given, tangents), jax.jvp(gradient, given, tangents), again(*given)

    assert_close(*(jax.jit(derivatives, static_argnums=0)(f(trans)) for f in (ours, plain)))


AXES = [axes for axes in itertools.product((None, 0), repeat=5) if 0 in axes]


@pytest.mark.parametrize("trans", "NTH")
def test_every_choice_of_batched_operands(trans, rng):
    def mapped(f, cases):
        return [jax.vmap(f, axes)(*given) for axes, given in zip(AXES, cases, strict=True)]

    batches = ([() if axis is None else (3,) for axis in axes] for axes in AXES)
    cases = [operands(rng, trans, "complex64", batches=batch) for batch in batches]
    assert_equal(*(jax.jit(mapped, static_argnums=0)(f(trans), cases) for f in (ours, plain)))


@pytest.mark.parametrize("seed", range(8))
def test_gradients_through_nested_batches(seed):
    rng = np.random.default_rng(seed)
    trans, dtype = "NTH"[seed % 3], ["float64", "complex128"][seed % 2]
    nest = [AXES[i] for i in rng.integers(len(AXES), size=3)]
    batches = [[2 + i for i, axes in enumerate(nest) if axes[k] == 0] for k in range(5)]
    given = operands(rng, trans, dtype, tuple(rng.integers(1, 9, 2)), batches)

    def run(f):
        for axes in reversed(nest):
            f = jax.vmap(f, axes)
        return jax.jit(jax.value_and_grad(lambda *a: (f(*a) ** 2).real.sum(), range(5)))(*given)

    assert_close(run(ours(trans)), run(plain(trans)))


SAME_PRECISION = [("float32",) * 2, ("complex64",) * 2, ("float32", "complex64")]
WIDENED = [("bfloat16",) * 2, ("float32", "float64")]


@pytest.mark.parametrize("trans", "NTH")
@pytest.mark.parametrize(
    ("types", "axes"),
    [
        *itertools.product(SAME_PRECISION, [None, (None, 0), (0, None), (0, 0)]),
        *itertools.product(WIDENED, [None, (0, 0)]),
    ],
    ids=str,
)
def test_the_matrix_is_not_copied(axes, types, trans):
    def product(a, x):
        return spgpu.gemv(a, x, trans=trans)

    batches = [() if axis is None else (4,) for axis in axes or (None, None)]
    a = jax.ShapeDtypeStruct((*batches[0], 4096, 4096), types[0])
    x = jax.ShapeDtypeStruct((*batches[1], 4096), types[1])
    program = jax.jit(jax.vmap(product, axes) if axes else product).lower(a, x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 16 << 20


def test_modes_hold_for_their_own_call(rng):
    a, xs = (rng.standard_normal(shape, np.float32) for shape in ((512, 512), (64, 512)))
    exact = xs.astype(float) @ a.T

    def run(**modes):
        return jax.vmap(lambda x: spgpu.gemv(a, x, **modes))(xs)

    first = run()
    assert_close(np.asarray(run(math="tf32", atomics=True), float), exact, 1e-2)
    assert_equal(run(), first)
    for result in (first, run(math="pedantic")):
        assert_close(np.asarray(result, float), exact, 3e-6)
    if jax.default_backend() == "gpu" and spgpu.runtime.device_info().compute_capability[0] >= 8:
        assert np.abs(run(math="tf32") - exact).max() > 10 * np.abs(first - exact).max()


def test_vectors_split_over_a_mesh_stay_there(rng):
    a, xs = random(rng, (8, 12)), random(rng, (4, 12))
    gradients = jax.value_and_grad(
        lambda a, xs: (jax.vmap(spgpu.gemv, (None, 0))(a, xs) ** 2).sum(), (0, 1)
    )
    out = xs @ a.T
    with jax.set_mesh(jax.make_mesh((4,), ("i",), devices=jax.devices("cpu"))):
        given = jax.device_put((a, xs), (P(), P("i")))
        program = jax.jit(gradients).lower(*given).compile()
        assert_equal(program(*given), ((out**2).sum(), (2 * out.T @ xs, 2 * out @ a)))
        for spec in (P("i"), P(None, "i")):  # a split matrix is gathered
            assert_equal(spgpu.gemv(jax.device_put(a, spec), xs[0]), out[0])
    assert "all-gather" not in program.as_text()


@needs_gpu
@pytest.mark.parametrize("shape", [(66_000, 33_000), (1, 2**31 + 5)], ids=str)
def test_more_than_2_to_the_31_elements(shape):
    if spgpu.runtime.device_info().memory_bytes < 60e9:
        pytest.skip("needs a GPU with 60 GB")
    m, n = shape

    @jax.jit
    def check():
        rows, columns = (jax.lax.broadcasted_iota(np.int64, shape, axis) for axis in (0, 1))
        a = ((rows == m - 1) & (columns >= n - 3)).astype(np.float32)
        forward = spgpu.gemv(a, (jnp.arange(n) - (n - 4)).astype(np.float32))
        backward = spgpu.gemv(a, jnp.full(m, 2, np.float32), trans="T")
        return forward[-1], forward.sum(), backward[-4:], backward.sum()

    assert_equal(check(), (6, 6, [0, 2, 2, 2], 6))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"a": np.ones(3)}, ValueError, "a must be a matrix"),
        ({"a": spgpu.hell(np.ones((2, 3)))}, TypeError, "use spmv"),
        ({"a": spgpu.hell(np.ones((2, 3))).to_scipy()}, TypeError, "use spmv"),
        ({"a": "text"}, TypeError, "a must be a dense array"),
        ({"x": np.ones((3, 1))}, ValueError, "use jax.vmap"),
        ({"x": np.ones(2)}, ValueError, "x must have length 3"),
        ({"y": np.ones(3)}, ValueError, r"y must have shape \(2,\)"),
        ({"beta": 1}, ValueError, "beta needs y"),
        ({"alpha": np.ones(2)}, ValueError, "alpha must be a scalar"),
        ({"trans": "C"}, ValueError, "trans must be one of"),
        ({"math": "fast"}, ValueError, "math must be one of"),
        ({"atomics": "no"}, ValueError, "atomics must be one of"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        spgpu.gemv(**{"a": np.ones((2, 3)), "x": np.ones(3)} | arguments)
