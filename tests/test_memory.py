"""No nesting of `grad` and `vmap` builds an m x n or nnz x k array. Nothing here is run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import with_row_lengths

import jax_spgpu as spgpu

# At these sizes, either array is over 40 times the size of the values and the features together.
NODES, DEGREE, FEATURES, BATCH = 8192, 128, 64, 2

# Each takes a matrix, values for it, and a block of features.
OPERATIONS = {
    "product": lambda A, values, X: A.with_values(values) @ X,
    "transposed": lambda A, values, X: X.T @ A.with_values(values),
    "sddmm": lambda A, values, X: spgpu.sddmm(A, X, jnp.sin(X)).values * values,
    "softmax": lambda A, values, X: A.with_values(values).softmax() @ X,
}

# From the innermost out. A tuple is the `in_axes` of a `vmap` over the values and the features.
VALUES, BLOCKS, BOTH = (0, None), (None, 0), (0, 0)
NESTINGS = [
    (),
    ("grad",),
    ("grad", "grad"),
    *((axes,) for axes in (VALUES, BLOCKS, BOTH)),
    *((axes, "grad") for axes in (VALUES, BLOCKS, BOTH)),
    *(("grad", axes) for axes in (VALUES, BLOCKS, BOTH)),
    (VALUES, BLOCKS, "grad"),
    (BLOCKS, VALUES, "grad"),
    (BLOCKS, "grad", VALUES),
    (VALUES, "grad", BLOCKS, "grad"),
]


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def with_gradient(function):
    def loss(*arguments):
        return sum((out**2).sum() for out in jax.tree.leaves(function(*arguments)))

    return jax.grad(loss, (1, 2))


@pytest.fixture(scope="module", params=["hell", "ell", "from_rows"])
def graph(request):
    csr = with_row_lengths([DEGREE] * NODES, NODES).astype("float32")
    if request.param == "from_rows":
        rows = (array.reshape(NODES, DEGREE) for array in (csr.data, csr.indices))
        return spgpu.ELL.from_rows(*rows, csr.shape)
    return getattr(spgpu, request.param)(csr)


@pytest.mark.parametrize("nesting", NESTINGS, ids=str)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_temporaries_are_a_few_copies_of_the_operands(graph, operation, nesting):
    function, operands = OPERATIONS[operation], [floats(graph.nnz), floats(NODES, FEATURES)]
    members = 1
    for step in nesting:
        if step == "grad":
            function = with_gradient(function)
        else:
            function, members = jax.vmap(function, (None, *step)), members * BATCH
            pairs = zip(operands, step, strict=True)
            operands = [a if axis is None else floats(BATCH, *a.shape) for a, axis in pairs]

    one_copy = 4 * members * (graph.packed.size + NODES * FEATURES)
    copies = 8 + 4 * nesting.count("grad")  # about twice the CPU's need, for a GPU's workspace
    assert temporary_bytes(function, graph, *operands) < copies * one_copy


@pytest.mark.parametrize(("operation", "megabytes"), [("product", 50), ("softmax", 80)])
def test_attention_heads_need_tens_of_megabytes(build, operation, megabytes, rng):
    nodes, edges, heads = 20_000, 40_000, 8
    A = build((np.ones(edges, "float32"), rng.integers(0, nodes, (2, edges))), (nodes, nodes))
    gradient = with_gradient(jax.vmap(OPERATIONS[operation], (None, *VALUES)))
    assert temporary_bytes(gradient, A, floats(heads, A.nnz), floats(nodes, 8)) < megabytes * 1e6
