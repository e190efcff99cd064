"""Matrices at and past the size limit, and a device that runs out of memory."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_equal, example, needs_gpu

import jax_spgpu as spgpu

# Each has 2**31 or more of something, in arrays that take no memory.
PAST_THE_LIMIT = """
import resource, jax, numpy as np, pytest, jax_spgpu as spgpu

jax.numpy.ones(3).block_until_ready()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, resource.RLIM_INFINITY))
ones, zeros = np.broadcast_to(np.float32(1), 2**31), np.broadcast_to(np.int64(0), 2**31)
mesh = jax.make_mesh((1,), ("rows",))
for refused in (
    lambda: spgpu.hell((ones, zeros, [0, 2**31])),
    lambda: spgpu.hell(ones.reshape(2**16, -1)),
    lambda: spgpu.hell(([1.0], ([0], [2**31]))),
    lambda: spgpu.ell(([], ([], [])), (2**31, 1)),
    lambda: spgpu.shard(([], ([], [])), mesh, "rows", shape=(1, 2**31)),
    lambda: spgpu.Assembler(zeros, zeros, (1, 1)),
    lambda: spgpu.ELL.from_rows(ones.reshape(2**16, -1), zeros.reshape(2**16, -1), (2**16, 1)),
):
    with pytest.raises(ValueError, match="the limit is 2,147,483,647"):
        refused()
"""


def test_sizes_past_the_limit_are_refused_under_a_memory_cap(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    done = subprocess.run([sys.executable, "-c", PAST_THE_LIMIT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@needs_gpu
def test_running_out_of_device_memory_raises_and_the_next_call_works():
    csr = example("grid")
    A, x = spgpu.hell(csr), np.ones(csr.shape[1])
    tall = spgpu.hell(([1.0], ([0], [0])), (2**22, 1))
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.block_until_ready(tall @ jnp.ones((1, 2**16)))
    assert_equal(A @ x, csr @ x)


def test_a_matrix_near_the_limit(request):
    """A band with 99.7% of the most slots. It needs 80 GB on the host and 40 on the device."""
    if not request.config.option.huge:
        pytest.skip("needs --huge")
    rows, width = 2**26 - 200_000, 32
    indices = (
        np.arange(rows, dtype=np.int32)[:, None] + np.arange(width, dtype=np.int32)[None]
    ).ravel()
    values = np.tile(np.float32([1, 2, 3]), len(indices) // 3 + 1)[: len(indices)]
    A = spgpu.hell((values, indices, width * np.arange(rows + 1)))
    assert A.packed.size > 0.99 * 2**31
    x = (np.arange(A.shape[1]) % 7).astype(np.float32)
    # The entries repeat every 21 rows.
    period = values[: 21 * width].reshape(21, width)
    expected = (period * x[indices[: 21 * width]].reshape(21, width)).sum(1)[np.arange(rows) % 21]
    assert np.array_equal(A @ x, expected)
    assert np.array_equal((A @ np.stack([x, -x], 1))[:, 1], -expected)

    backward = np.asarray(np.ones(rows, np.float32) @ A)
    assert backward.sum(dtype=float) == values.sum(dtype=float)
    tail = slice(-100 * width, None)
    assert_equal(backward[-50:], np.bincount(indices[tail] - rows + 100, values[tail])[-50:])
    last = jax.jit(lambda A, x: (A.values[tail], spgpu.sddmm(A, x[:rows], x).values[tail]))(A, x)
    assert_equal(last, (values[tail], np.repeat(x[rows - 100 : rows], width) * x[indices[tail]]))
