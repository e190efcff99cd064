"""The GPUs, their limits, and the cuBLAS handles that `gemv` keeps.

A `device` is a `jax.Device`, an index into `jax.local_devices()`, or None for JAX's default. A CUDA
or cuBLAS failure is an exception with the status's name. Without a GPU, `device_info` and the
limits raise, and there are no handles. `python -m jax_spgpu` prints the build and the devices.
"""

import contextlib
import dataclasses
import operator
from typing import Any

import jax
import numpy as np

from jax_spgpu import _arguments, _native

__all__ = [
    "LIMITS",
    "DeviceInfo",
    "device_info",
    "get_limit",
    "handle_count",
    "release_handles",
    "set_limit",
    "synchronize",
]

LIMITS = (
    "stack_size",
    "printf_fifo_size",
    "malloc_heap_size",
    "dev_runtime_sync_depth",
    "dev_runtime_pending_launch_count",
    "max_l2_fetch_granularity",
    "persisting_l2_cache_size",
)
"""The names of CUDA's device limits, in the order of `cudaLimit`."""


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    """One GPU, from the record that also shapes the kernels' launches."""

    name: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    warp_size: int
    max_threads_per_multiprocessor: int
    max_threads_per_block: int
    max_block_shape: tuple[int, int, int]
    max_grid_shape: tuple[int, int, int]
    shared_bytes_per_block: int
    l2_bytes: int
    memory_bytes: int
    driver_version: tuple[int, int]  # the latest CUDA that the driver supports
    runtime_version: tuple[int, int]
    cublas_version: tuple[int, int, int]


def device_info(device: Any = None) -> DeviceInfo:
    """Describes a GPU."""
    ordinal = _ordinal(device)
    return DeviceInfo(**_native.require_cuda().describe_device(ordinal))


def synchronize(device: Any = None) -> None:
    """Waits for the programs that JAX has queued on a device, which may be a CPU."""
    # cudaDeviceSynchronize would break any CUDA graph that another thread is recording. A GPU runs
    # its programs in order, so one more marks their end. A CPU keeps only each thread's in order.
    device = _resolve(device)
    with jax.set_mesh(None):
        marker = -jax.device_put(np.zeros(1, np.int32), device)
    others = jax.live_arrays("cpu") if device.platform == "cpu" else []
    for array in others:
        with contextlib.suppress(RuntimeError):  # deleted meanwhile, or its owner's failure
            if device in array.devices():
                array.block_until_ready()
    marker.block_until_ready()


def get_limit(name: str, device: Any = None) -> int:
    """One of CUDA's device limits, which `LIMITS` names."""
    arguments = _limit(name, device)
    return int(_native.require_cuda().get_limit(*arguments))


def set_limit(name: str, value: int, device: Any = None) -> None:
    """Sets one of CUDA's `LIMITS` for the whole process. CUDA may round the value.

    It may wait for the device, so call it while no other thread runs programs.
    """
    if not isinstance(value, int | np.integer) or not 0 <= int(value) < 2**64:
        raise ValueError(f"value must be an integer in [0, 2**64), got {value!r}")
    arguments = _limit(name, device)
    _native.require_cuda().set_limit(*arguments, operator.index(value))


def handle_count() -> int:
    """How many cuBLAS handles this package holds. There are at most four for each GPU."""
    return int(_native.cuda.handle_count()) if _native.cuda else 0


def release_handles() -> None:
    """Frees this package's cuBLAS handles. Programs go on running, and make new ones.

    It briefly opens a CUDA context of its own on each GPU, which is slow and needs some free memory
    there. If there is none, or in exclusive-process mode, it raises and keeps the handles.
    """
    if _native.cuda:
        _native.cuda.release_handles()


def _limit(name: str, device: Any) -> tuple[int, int]:
    _arguments.check_choice(name, "name", LIMITS)
    return _ordinal(device), LIMITS.index(name)


def _resolve(device: Any) -> Any:
    device = jax.default_device.value if device is None else device
    if device is None or isinstance(device, str):  # the default may be a platform's name
        return jax.local_devices(backend=device)[0]
    local = jax.local_devices()
    if np.issubdtype(type(device), np.integer) and 0 <= device < len(local):
        return local[device]
    if not isinstance(device, jax.Device) or device.process_index != jax.process_index():
        raise ValueError(f"device must be one of jax.local_devices() or its index, got {device!r}")
    return device


def _ordinal(device: Any) -> int:
    """CUDA's number for a GPU."""
    device = _resolve(device)
    if device.platform != "gpu":
        raise RuntimeError(
            f"{device} is not a GPU; `python -m jax_spgpu` lists the devices that JAX sees"
        )
    return int(device.local_hardware_id)
