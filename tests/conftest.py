import itertools
import math
import os
import random

# Before JAX starts: test processes share the GPU, and the sharding tests need several devices.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")

import jax
import numpy as np
import pytest

import jax_spgpu as spgpu

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")


def pytest_addoption(parser):
    parser.addoption("--seeds", default="0:15", help="START:STOP, for the property tests")
    parser.addoption("--huge", action="store_true", help="also a matrix near the size limit")
    parser.addoption("--every", type=int, default=1, help="run one in so many cases of each test")


def pytest_collection_modifyitems(config, items):
    """Draws the cases, as a stride could meet only one value of a parameter. All runs agree."""
    kept = set()
    for _, group in itertools.groupby(items, lambda item: item.function):
        cases = list(group)
        count = math.ceil(len(cases) / config.option.every)
        kept.update(random.Random(cases[0].nodeid).sample(cases, count))
    items[:] = [item for item in items if item in kept]


def pytest_generate_tests(metafunc):
    if metafunc.module.__name__ == "test_properties":
        metafunc.parametrize("seed", range(*map(int, metafunc.config.option.seeds.split(":"))))


def pytest_report_header():
    return f"JAX {jax.__version__} on {jax.devices()[0].device_kind}"


@pytest.fixture(params=[spgpu.hell, spgpu.ell], ids=["hell", "ell"])
def build(request):
    return request.param


@pytest.fixture(params=["cg", "bicgstab", "gmres"])
def solver(request):
    return getattr(spgpu.linalg, request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="module")
def _drop_compiled_programs():
    """Each one holds memory mappings, of which a process has a limited number."""
    yield
    jax.clear_caches()
