"""A result that replaces its own operand. XLA is keen to make such an update in place on a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import assert_equal, random, with_random_values

import jax_spgpu as spgpu

ROWS = 2**18  # more than a GPU runs at once
DENSE_ROWS = 2048

# The second half reads the first in reverse, and most of the first is empty.
_rows = np.r_[np.arange(0, ROWS // 2, 16), ROWS // 2 : ROWS]
CSR = with_random_values(
    sp.csr_array((np.ones(len(_rows)), (_rows, ROWS - 1 - _rows)), (ROWS, ROWS))
)
FULL = sp.csr_array(sp.eye_array(ROWS // 2, ROWS) + sp.eye_array(ROWS // 2, ROWS, k=ROWS // 2))

# A matrix, our function of it and a vector, and the same by SciPy, or None for ours run alone.
UPDATES = {
    "product": (CSR, lambda A, x: A @ x, lambda x: CSR @ x),
    "transposed": (CSR, lambda A, x: A.T @ x, lambda x: CSR.T @ x),
    "beta": (CSR, lambda A, x: spgpu.spmv(A, x, beta=2, y=x), lambda x: CSR @ x + 2 * x),
    "relayout": (FULL, lambda A, x: A.with_values(x).packed, None),
    "sddmm": (FULL, lambda A, x: spgpu.sddmm(A, x[: ROWS // 2], x).packed, None),
}


def assert_updates(function, operator, rows, expected):
    def sliced(operator, x):
        return x.at[: rows.shape[1]].set(function(operator, x[: rows.shape[1]]))

    def looped(operator, rows):
        def update(i, rows):
            return jax.lax.dynamic_update_index_in_dim(rows, function(operator, rows[i]), i, 0)

        return jax.lax.fori_loop(0, len(rows), update, rows)

    results = np.stack([expected(row) for row in rows])
    donating = {"donate_argnums": 1}
    assert_equal(jax.jit(looped, **donating)(operator, jnp.array(rows)), results)
    updated = jax.jit(sliced, **donating)(operator, jnp.array(rows.ravel()))
    assert_equal(updated, np.r_[results[0], rows[1:].ravel()])


@pytest.mark.parametrize("name", UPDATES)
def test_sparse_operations(build, name, rng):
    csr, function, expected = UPDATES[name]
    A = build(csr)
    assert_updates(function, A, random(rng, (3, ROWS)), expected or (lambda x: function(A, x)))


@pytest.mark.parametrize("trans", "NT")
def test_gemv(trans, rng):
    a, rows = random(rng, (DENSE_ROWS,) * 2), random(rng, (3, DENSE_ROWS))
    oriented = a.T if trans == "T" else a
    assert_updates(lambda a, x: spgpu.gemv(a, x, trans=trans), a, rows, oriented.dot)
