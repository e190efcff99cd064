"""The runtime functions, and cuBLAS handles beside threads, loops and CUDA graphs."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_equal, example, needs_gpu, random

import jax_spgpu as spgpu
from jax_spgpu import runtime


def test_the_report_names_the_build_and_the_devices():
    report = subprocess.check_output([sys.executable, "-m", "jax_spgpu"], text=True)
    assert f"jax-spgpu: {spgpu.__version__}" in report
    assert jax.devices()[0].device_kind in report
    assert ("cublas_version" if jax.default_backend() == "gpu" else "no GPU") in report


def test_a_cpu_has_no_record_and_no_limits():
    with jax.default_device(jax.devices("cpu")[0]):
        for call in (
            runtime.device_info,
            lambda: runtime.get_limit("stack_size"),
            lambda: runtime.set_limit("stack_size", 2048),
        ):
            with pytest.raises(RuntimeError, match="is not a GPU"):
                call()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="name must be one of 'stack_size'"):
        runtime.get_limit("stack")
    for value in (-1, 1.5, 2**64):
        with pytest.raises(ValueError, match="value must be an integer"):
            runtime.set_limit("stack_size", value)
    for device in (99, -1, 0.0, False):
        with pytest.raises(ValueError, match="device must be one of"):
            runtime.synchronize(device)


@pytest.mark.parametrize("device", [None, 0, np.int64(0), jax.devices()[0]])
def test_synchronize_waits_for_queued_programs(device):
    a = jnp.eye(1000, dtype=np.float32)
    slow = jax.jit(lambda a: jax.lax.scan(lambda x, _: (a @ x, None), a, length=8, unroll=True)[0])
    with ThreadPoolExecutor() as other_thread:
        results = [slow(a), *other_thread.map(slow, [a] * 3)]
    with jax.transfer_guard("disallow"):
        runtime.synchronize(device)
    assert all(result.is_ready() for result in results)


def test_synchronize_ignores_the_mesh():
    with jax.set_mesh(jax.make_mesh((4,), ("i",), devices=jax.devices("cpu"))):
        result = jnp.ones((500, 500)) @ jnp.ones((500, 500))
        runtime.synchronize(jax.devices("cpu")[0])
    assert result.addressable_shards[0].data.is_ready()


def test_handles_come_with_the_first_call_and_go_on_release():
    product = jax.jit(spgpu.gemv)
    for _ in range(2):
        runtime.release_handles()
        assert runtime.handle_count() == 0
        assert_equal(product(np.eye(2), np.arange(2.0)), [0, 1])
        assert runtime.handle_count() == (jax.default_backend() == "gpu")


@needs_gpu
def test_device_info_agrees_with_jax():
    device, info = jax.devices()[0], runtime.device_info()
    assert info == runtime.device_info(device) == runtime.device_info(0)
    assert info.name == device.device_kind
    assert ".".join(map(str, info.compute_capability)) == device.compute_capability
    assert (info.multiprocessors, info.warp_size) == (device.core_count, 32)
    assert info.l2_bytes < device.memory_stats()["bytes_limit"] < info.memory_bytes
    assert info.runtime_version[0] == info.cublas_version[0] == 13 <= info.driver_version[0]


@needs_gpu
def test_a_limit_is_set_and_a_refusal_names_its_status():
    before = runtime.get_limit("stack_size")
    with pytest.raises(RuntimeError, match="cudaError"):
        runtime.set_limit("stack_size", 2**40)
    runtime.set_limit("stack_size", before + 1024)
    assert runtime.get_limit("stack_size") == before + 1024
    runtime.set_limit("stack_size", before)
    assert_equal(spgpu.hell(np.eye(2)) @ np.arange(2.0), [0, 1])


@needs_gpu
def test_a_cublas_failure_names_its_status(monkeypatch):
    monkeypatch.setitem(spgpu._primitives.dense.MATH_MODES, "unknown", 1000)
    with pytest.raises(jax.errors.JaxRuntimeError, match="CUBLAS_STATUS_INVALID_VALUE"):
        spgpu.gemv(np.eye(2), np.ones(2), math="unknown").block_until_ready()
    assert_equal(spgpu.gemv(np.eye(2), np.ones(2)), [1, 1])


@needs_gpu
def test_a_release_leaves_queued_products_and_other_threads_graphs_alone():
    cupy = pytest.importorskip("cupy")
    a, x = jnp.ones((4096, 4096)), jnp.ones(4096)
    stream, scratch = cupy.cuda.Stream(non_blocking=True), cupy.zeros(1)
    queued = [spgpu.gemv(a, x, trans="T") for _ in range(100)]
    stream.begin_capture(cupy.cuda.runtime.streamCaptureModeThreadLocal)
    scratch.data.memset_async(0, 8, stream)
    with ThreadPoolExecutor() as other_thread:
        other_thread.submit(runtime.release_handles).result()
    stream.end_capture()  # raises if the release broke the recording
    assert runtime.handle_count() == 0
    assert (np.asarray(queued) == 4096).all()


ALL_COMMANDS = "FUSION,CUBLAS,CUSTOM_CALL,CONDITIONAL,WHILE"
COMMAND_BUFFERS = {
    "off": {"xla_gpu_enable_command_buffer": ""},
    "default": {},
    "while": {"xla_gpu_enable_command_buffer": ALL_COMMANDS, "xla_gpu_graph_min_graph_size": 1},
}


@pytest.mark.parametrize("options", COMMAND_BUFFERS)
def test_gemv_in_loops(options, rng):
    a, x = np.eye(40)[rng.permutation(40)], random(rng, 40)
    A = spgpu.hell(a)

    def step(x, i):
        return A @ spgpu.gemv(a, spgpu.gemv(a, x), alpha=i, beta=1, y=x, trans="T")

    def loops(x, steps):
        looped = jax.lax.while_loop(lambda s: s[1] < steps, lambda s: (step(*s), s[1] + 1), (x, 0))
        return looped[0], jax.lax.scan(lambda x, i: (step(x, i), None), x, np.arange(5))[0]

    program = jax.jit(loops, compiler_options=COMMAND_BUFFERS[options])
    for scale in range(1, 5):
        expected = 120 * scale * np.linalg.matrix_power(a, 5) @ x
        assert_equal(program(scale * x, 5), (expected, expected))
        if scale % 2 == 0:
            runtime.release_handles()


def test_threads_mix_products_and_releases(rng):
    """The long chain is a CUDA graph, which XLA records anew whenever its buffers move."""
    threads, calls = 8, 1000
    csr, a = example("ragged"), jnp.asarray(random(rng, (75, 45)))
    A, start = spgpu.hell(csr), threading.Barrier(threads)
    programs = (
        (lambda x: spgpu.gemv(a, x, alpha=2.0), 2 * np.asarray(a)),
        (lambda x: A @ x, csr),
        (jax.jit(lambda x: spgpu.gemv(a, x, beta=1, y=A @ x, atomics=True)), np.asarray(a) + csr),
        (jax.jit(lambda x: sum(A @ (x * c) for c in range(6))), 15 * csr),
    )

    def work(seed):
        own, most_handles = np.random.default_rng(seed), 0
        start.wait()
        for _ in range(calls):
            x, (program, matrix) = random(own, 45), programs[own.integers(len(programs))]
            result = program(x)
            if own.random() < 0.003:
                runtime.release_handles()
                runtime.synchronize()
            most_handles = max(most_handles, runtime.handle_count())
            np.testing.assert_array_equal(result, matrix @ x)
        return most_handles

    with ThreadPoolExecutor(threads) as pool:
        assert max(pool.map(work, range(threads))) <= 4
    runtime.release_handles()
    assert runtime.handle_count() == 0
