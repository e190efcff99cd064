"""The CUDA lowerings and the handlers' own checks. Neither needs a GPU."""

import re

import jax
import numpy as np
import pytest
from helpers import example

import jax_spgpu as spgpu
from jax_spgpu import _native


def lower_for_cuda(A):
    assemble = spgpu.Assembler([0, 0, 1], 0, (2, 2))

    def loss(values, x):
        blocks = jax.vmap(lambda v: (2 * A.with_values(v)) @ x)(values)
        return (spgpu.gemv(blocks[0], x[0]) ** 2).sum() * assemble(x[0]).packed.sum()

    def with_solve(values, x):
        return loss(values, x) + spgpu.linalg.cg(assemble(x[0]), x[1, :2])[0].sum()

    traced = jax.jit(jax.grad(with_solve, (0, 1))).trace(np.ones((2, A.nnz)), np.ones((45, 3)))
    return traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.skipif(_native.cuda is None, reason="built without CUDA")
def test_cuda_lowerings_call_exactly_the_cuda_modules_targets(build):
    called = set(re.findall(r"custom_call @(\w+)", lower_for_cuda(build(example("ragged")))))
    assert called == set(_native.cuda.targets())


@pytest.mark.skipif(_native.cuda is None, reason="built without CUDA")
@pytest.mark.parametrize("trans", "NTH")
@pytest.mark.parametrize("axes", [(None, 0, None), (0, None, None), (0, 0, 0), (None, None, 0)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_a_batch_of_dense_products_is_one_cublas_call(dtype, axes, trans):
    def product(a, x, c):
        return spgpu.gemv(a, x, alpha=c, beta=c, y=x, trans=trans)

    cores = zip(axes, ((4, 4), (4,), ()), strict=True)
    a, x, c = (np.ones(core if axis is None else (3, *core), dtype) for axis, core in cores)
    lowered = jax.jit(jax.vmap(product, axes)).trace(a, x, c).lower(lowering_platforms=("cuda",))
    assert lowered.as_text().count("@spgpu_gemv") == (dtype != "float16")


def test_a_build_without_cuda_says_how_to_rebuild(build, monkeypatch):
    monkeypatch.setattr(_native, "cuda", None)
    with pytest.raises(RuntimeError, match="JAX_SPGPU_CUDA=1 pip install"):
        lower_for_cuda(build(example("ragged")))


def test_a_handler_checks_its_buffers_against_the_layout():
    A = spgpu.hell(example("ragged"))
    locate = jax.ffi.ffi_call("spgpu_locate", jax.ShapeDtypeStruct((1, A.packed.size), np.int32))
    attributes = {"layout": np.array(A.layout.walks[0].sizes), "axis": np.int64(0)}
    with pytest.raises(jax.errors.JaxRuntimeError, match="does not fit the layout"):
        locate(A.pattern[0][None, :-4], **attributes).block_until_ready()
    assert locate(A.pattern[0][None], **attributes).max() == 74
