"""Meshes of CPU devices, of which conftest.py asks for four."""

import jax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def make_mesh(devices, axis_type=AxisType.Auto):
    return jax.make_mesh((devices,), ("rows",), (axis_type,), devices=jax.devices("cpu")[:devices])


def assert_split(array, mesh):
    assert array.sharding.is_equivalent_to(NamedSharding(mesh, PartitionSpec("rows")), array.ndim)
