"""Prints the build and the devices, for bug reports."""

import dataclasses
import platform
from importlib.metadata import version

import jax

from jax_spgpu import _native, runtime


def main() -> None:
    for package in ("jax-spgpu", "jax", "jaxlib", "numpy", "scipy"):
        print(f"{package}: {version(package)}")
    print(f"Python: {platform.python_version()} on {platform.platform()}")
    print(f"CPU module: {_native.cpu.BUILD}")
    print(f"CUDA module: {_native.cuda.BUILD if _native.cuda else 'not built'}")
    for device in jax.local_devices():
        print(f"Device {device}: {device.device_kind}")
        if device.platform == "gpu" and _native.cuda:
            for name, value in dataclasses.asdict(runtime.device_info(device)).items():
                print(f"  {name}: {value}")
    if jax.default_backend() != "gpu":
        print("JAX sees no GPU.")


if __name__ == "__main__":
    main()
