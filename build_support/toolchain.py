"""Decides whether to build for CUDA, and with which compiler.

Run as a script, it exits with 0 if this machine can use the `cuda` extra.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PYPI_TOOLCHAIN = [
    f"nvidia-{name}==13.0.*"
    for name in ("cuda-nvcc", "cuda-runtime", "cuda-crt", "cuda-cccl", "nvvm")
] + ["nvidia-cublas==13.1.*"]


def wants_cuda() -> bool:
    """Follows JAX_SPGPU_CUDA, or else the presence of an NVIDIA driver."""
    choice = os.environ.get("JAX_SPGPU_CUDA", "")
    if choice not in ("", "0", "1"):
        raise ValueError(f"JAX_SPGPU_CUDA must be 1 or 0, got {choice!r}")
    return choice == "1" if choice else has_driver()


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def find_nvcc() -> str | None:
    """The first usable compiler that comes with cuBLAS's headers.

    It tries the user's choice, the system's, then PyPI's.
    """
    candidates = [
        os.environ.get("CUDACXX", "nvcc"),
        f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc",
        *(f"{folder}/nvidia/cu13/bin/nvcc" for folder in sys.path),
    ]
    return next(filter(_is_usable, filter(None, map(shutil.which, candidates))), None)


def _is_usable(nvcc: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cu").write_text(
            "#include <cublas_v2.h>\nstatic_assert(__CUDACC_VER_MAJOR__ == 13);\n"
        )
        command = [nvcc, "-std=c++20", "-c", "probe.cu"]
        return subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode == 0


if __name__ == "__main__":
    sys.exit(not (wants_cuda() and has_driver()))
