"""A solve and its gradient under jax.distributed. test_shard_programs.py starts it twice."""

import sys

import jax
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import jax_spgpu as spgpu

address, processes, process = (argument.split("=")[1] for argument in sys.argv[1:])
jax.config.update("jax_enable_x64", True)
jax.distributed.initialize(address, int(processes), int(process), coordinator_bind_address=address)

from helpers import assert_close, dominant, example  # noqa: E402, which starts JAX

csr, b, asked = dominant(example("ragged")), np.arange(75.0), []
x, adjoint, (rows, cols) = spsolve(csr, b), spsolve(csr.T, np.ones(75)), csr.tocoo().coords


def read(rows):
    asked.append(rows.start)
    return csr[rows]


def loss(values, S, b):
    A = S.with_values(values)
    x, _ = spgpu.linalg.bicgstab(A, b, rtol=1e-12, M=spgpu.linalg.jacobi(A))
    return x.sum(), x


for source, axis_type in (read, jax.sharding.AxisType.Explicit), (csr, jax.sharding.AxisType.Auto):
    S = spgpu.shard(source, jax.make_mesh((4,), ("rows",), (axis_type,)), "rows", shape=(75, 75))
    gradient, solution = jax.jit(jax.grad(loss, has_aux=True))(S.values, S, S.pad(b))
    assert not solution.is_fully_addressable
    assert_close(np.asarray(S.unpad(solution)), x, 1e-9)
    expected = sp.coo_array((-adjoint[rows] * x[cols], (rows, cols))).toarray()
    assert_close(S.with_values(gradient).to_scipy().toarray(), expected, 1e-9)
print(f"read rows {asked}")
